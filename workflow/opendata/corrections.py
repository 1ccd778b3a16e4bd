"""Unpack the correctionlib files that CMS publishes with its Open Data."""

import gzip
import json
import re
import tarfile
from pathlib import Path
from typing import Any

from configs.errors import UserError
from workflow.opendata.portal import Portal

RECORD_ID = 12508
ARCHIVE_NAME = "jsonpog-integration-2016post.tar"
_SMEARING_FILE = "POG/JME/jer_smear.json.gz"
# Only such members are unpacked, so that no name can leave the cache.
_MEMBER_NAME = re.compile(r"(?:\./)?(POG/\w+/(?:\w+/)?\w+\.json(?:\.gz)?)")


def _build_formula(expression: str, *variables: str) -> dict[str, Any]:
    return {"nodetype": "formula", "parser": "TFormula", "expression": expression, "variables": variables}


def encode_smearing_file() -> bytes:
    """Return a correctionlib file with the hybrid JER smearing as `JERSmear`. It is a formula without measured values.

    A jet with a generator jet is scaled toward it. Any other, whose `GenPt` is negative, is smeared at random.
    """
    # A transform node can only replace an input, so `GenPt` carries the random number.
    stochastic_smearing = {
        "nodetype": "transform",
        "input": "GenPt",
        "rule": {"nodetype": "hashprng", "distribution": "normal", "inputs": ["JetPt", "JetEta", "Rho", "EventID"]},
        "content": _build_formula("1 + sqrt(max(z*z - 1, 0)) * y * x", "GenPt", "JER", "JERSF"),
    }
    scaling = _build_formula("1 + (z - 1) * (y - x) / y", "GenPt", "JetPt", "JERSF")
    input_names = ("JetPt", "JetEta", "GenPt", "Rho", "EventID", "JER", "JERSF")
    correction = {
        "name": "JERSmear",
        "version": 1,
        "inputs": [{"name": name, "type": "int" if name == "EventID" else "real"} for name in input_names],
        "output": {"name": "factor", "type": "real"},
        "data": {
            "nodetype": "binning",
            "input": "GenPt",
            "edges": [-1.0, 0.0, 1.0],
            "content": [stochastic_smearing, scaling],
            "flow": "clamp",
        },
    }
    return gzip.compress(json.dumps({"schema_version": 2, "corrections": [correction]}).encode(), mtime=0)


def download_corrections(portal: Portal) -> Path:
    """Return the directory of the correction files, after downloading and unpacking any that the cache lacks."""
    archive_path = portal.download_file(RECORD_ID, ARCHIVE_NAME)
    contents = {_SMEARING_FILE: encode_smearing_file()}  # The archive's own, if it has one, replaces this.
    try:
        with tarfile.open(archive_path) as archive:
            for member in archive:
                match = _MEMBER_NAME.fullmatch(member.name)
                if match and member.isfile() and (stream := archive.extractfile(member)):
                    contents[match[1]] = stream.read()
    except (tarfile.TarError, EOFError) as error:
        raise UserError(f"{archive_path} is not a tar archive. Set corrections.folder to CMS's files.") from error
    for name, content in contents.items():
        portal.write_cached_file(name, content)
    return portal.cache_directory / "POG"
