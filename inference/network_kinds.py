"""Resolve the import paths in a `NetworkKind`, and identify the code that they name."""

import sys
import uuid
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import tthcp
from configs.networks import NetworkKind
from tthcp.storage import digests


def resolve_class(reference: type | str) -> Any:
    """Return `reference` if it is a class, or else the class at that import path."""
    return resolve_name(reference) if isinstance(reference, str) else reference


def compute_source_digest(reference: Callable[..., Any] | str) -> str:
    """Return a digest of the code that defines a class or function, without importing it.

    For one of tthcp's, it covers all that its module imports. For a user's, it covers that module alone. One without a
    source file, as in a notebook, gets a random digest, so that no stored result is reused for it.
    """
    module_name = reference.partition(":")[0] if isinstance(reference, str) else reference.__module__
    if module_name.partition(".")[0] in tthcp.PACKAGES:
        return digests.compute_code_digest(module_name)
    if module_name in sys.modules:
        path = getattr(sys.modules[module_name], "__file__", None)
    else:
        path = getattr(find_spec(module_name), "origin", None)
    if path is None or not Path(path).is_file():
        return uuid.uuid4().hex
    return digests.compute_file_digest(Path(path))


def compute_kind_digest(kind: NetworkKind) -> str:
    """Return a digest of all the code that a kind names. Scanning imports can't find it, since import paths name it."""
    references = (kind.options_class, kind.learner_class, kind.observables, kind.onnx_graph_class)
    return digests.compute_digest(
        [compute_source_digest(reference) for reference in references if reference is not None]
    )
