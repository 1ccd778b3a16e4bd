"""coffea's base class of processors, loaded without its package."""

import subprocess
import sys

import pytest

from tests.support import ROOT

SCRIPT = """
import sys
from processors.coffea_interface import ProcessorABC
assert "coffea.nanoevents" not in sys.modules
import coffea.processor
assert coffea.processor.ProcessorABC is ProcessorABC
"""


@pytest.mark.slow
def test_later_import_of_coffea_has_same_class():
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, check=True)
