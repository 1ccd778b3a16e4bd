"""Checks of a file's branches before processing."""

import pytest

from configs.errors import UserError
from tests import support
from tests.workflow.inputs.planning import plan_files


def test_wrong_factor_count_is_refused_before_processing(tmp_path):
    cp = {"angle": 0, "weights": "LHEReweightingWeight", "angles": [90, 45]}
    with pytest.raises(UserError, match=r"holds 3 factors, but cp\.angles lists 2"):
        plan_files(tmp_path, [str(support.EXAMPLE / "tth_bb.root")], cp=cp)
