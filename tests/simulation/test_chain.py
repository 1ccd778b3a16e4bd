"""Tests of the chain with the real generators."""

import json

import awkward as ak
import numpy as np
import pytest
import uproot

from tests import support
from tests.simulation.installed import require_generators
from workflow import cli

pytestmark = [pytest.mark.generators, pytest.mark.slow]


def test_signal_at_45_degrees_matches_settings(run_tthcp):
    """The cross section is the mean of those at 0° and 90°, which are 0.4277 and 0.1806 pb."""
    result = run_tthcp(
        "simulate",
        "--set",
        "simulation.events={tth: 400, ttbb: 0, ttjj: 0}",
        "simulation.angles=[45]",
        "simulation.multiple_interactions=false",
        "simulation.m_top=172.5",
        f"simulation.generators={require_generators().prefix}",
    )
    assert result.status == 0, result.stderr
    list_path = result.output / "dilepton/simulation/datasets.json"
    metadata = json.loads(list_path.read_text())["tth_bb_45"]["metadata"]
    assert metadata["xsec"] == pytest.approx(0.30415 * 0.02746, rel=0.03)

    branches = uproot.concatenate(f"{list_path.parent}/tth_bb_45/*.root:Delphes")
    is_top = (abs(branches["Particle.PID"]) == 6) & (branches["Particle.Status"] == 22)
    assert np.median(ak.ravel(branches["Particle.Mass"][is_top])) == pytest.approx(172.5, abs=0.2)
    tags = ak.to_numpy(ak.ravel(branches["Jet.BTag"]))
    is_b_jet = ak.to_numpy(ak.ravel(branches["Jet.Flavor"])) == 5
    assert tags[is_b_jet].mean() == pytest.approx(0.85, abs=0.04)
    assert tags[~is_b_jet].mean() == pytest.approx(0.10, abs=0.04)

    summary = run_tthcp("process", "--datasets", list_path).datasets["tth_bb_45"]
    assert summary["read"] == 400
    assert summary["terms"] == ["even", "odd", "int"]
    assert summary["reconstructed"] > 5


def test_documented_commands_analyse_generated_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = [
        f"simulation.generators={require_generators().prefix}",
        "simulation.events={tth: 300, ttaa: 0}",
        "simulation.multiple_interactions=false",
    ]
    for arguments in support.list_documented_commands("docs/simulation.md"):
        assert cli.main([*arguments, "--set", *overrides]) == 0
    summary = json.loads((tmp_path / "output/diphoton/summary.json").read_text())["datasets"]["tth_aa"]
    assert summary["xsec_pb"] == pytest.approx(0.00030528, rel=0.03)
    assert summary["reconstructed"] > 10
