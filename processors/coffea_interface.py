"""coffea's `ProcessorABC`, loaded without the rest of `coffea.processor`.

That package imports NanoEvents, vector and SymPy, which takes a fifth of a short run and which the command doesn't use.
A later `import coffea.processor` finds the module in `sys.modules`, so both have the same class.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import coffea

_MODULE_NAME = "coffea.processor.processor"


def _load_processor_module() -> ModuleType:
    path = Path(coffea.__file__).parent / "processor" / "processor.py"
    spec = importlib.util.spec_from_file_location(_MODULE_NAME, path)
    if "coffea.processor" in sys.modules or not path.is_file() or spec is None or spec.loader is None:
        return importlib.import_module("coffea.processor")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Another thread may have imported the module meanwhile.
    return sys.modules.setdefault(_MODULE_NAME, module)


if TYPE_CHECKING:
    from coffea.processor import ProcessorABC as ProcessorABC
else:
    ProcessorABC = _load_processor_module().ProcessorABC
