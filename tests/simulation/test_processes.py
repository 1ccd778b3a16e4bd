from dataclasses import replace

import pytest

from configs.errors import UserError
from processors.channels import DILEPTON
from simulation.processes import get_generator_setup


def test_setup_is_independent_of_channel_name():
    assert get_generator_setup(replace(DILEPTON, name="boosted")) is get_generator_setup(DILEPTON)


def test_unsupported_final_state_is_rejected():
    with pytest.raises(UserError, match=r"no generator process for the toy channel \(H → mumu with 2 lepton"):
        get_generator_setup(replace(DILEPTON, name="toy", higgs_decay="mumu"))
