"""The shifts of the lepton momenta in the batches, in skims and in plugins, against one pass for each shift."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

from processors import shifts
from processors.skims import conditions
from processors.skims.selection import compute_skim_mask
from tests import support
from tests.processors.corrections.lepton_events import LeptonEvents, load_settings, write_scale_smearing_file
from tests.processors.test_shifts import read_columns
from tools import nanoaod
from tthcp.storage.event_store import SHIFTED

pytestmark = pytest.mark.slow

CORRECTIONS = ("electron_energy", "muon_momentum", "electron_id", "muon_id", "trigger", "unclustered")


@pytest.fixture(scope="module")
def branches(example_branches):
    """Signal events, whose positive leptons are within their corrections of the cut at 40 GeV."""
    branches = nanoaod.add_cms_branches(nanoaod.take_events(example_branches["tth_bb"][0], slice(240)))
    for kind in ("Electron", "Muon"):
        pt = branches[f"{kind}_pt"]
        branches[f"{kind}_pt"] = ak.where(branches[f"{kind}_charge"] > 0, 39.7 + pt % 1, pt + 20)
    return branches


@pytest.fixture(scope="module")
def assignments(shared_directory, tmp_path_factory):
    path = write_scale_smearing_file(tmp_path_factory.mktemp("muons") / "muon_scalesmearing.json")
    return (
        f"corrections.folder={shared_directory}/public/pog",
        f"eras.2022.muon_momentum.file={path}",
        "dilepton={models: [], selection: {electron: {pt: 40}, muon: {pt: 40}}}",
        "systematics.exact=true",
    )


@pytest.fixture(scope="module")
def events(branches, assignments):
    return LeptonEvents(load_settings(CORRECTIONS, *assignments), "2022", branches)


def build_shifted_table(events):
    return read_columns(events.processor.build_tables(events.events, events.sample).files[SHIFTED])


def test_batches_match_one_pass_for_each_shift(events):
    table = build_shifted_table(events)
    processor = events.processor.bind_era("2022")
    selected_events = {}
    for shift, objects, selection in processor.iter_selected_objects(events.events, events.sample, with_shifts=True):
        result = processor.reconstruct_events(objects, events.sample, selection, False)
        mass = result.columns["m_ll"]
        is_kept = result.is_solved & ((result.columns["lepton_flavours"] == 24) | (mass > 20) & (abs(mass - 91) > 15))
        rows = objects.rows[result.event_indices][is_kept]
        selected_events[shift] = set(rows)
        if shift:
            has_shift = table["shift"] == shift
            np.testing.assert_array_equal(table["event"][has_shift], events.events.get_scalar("event")[rows])
            np.testing.assert_allclose(table["weight"][has_shift], selection.weights[rows], rtol=1e-14)
            for name in ("m_ll", "m_tt"):
                np.testing.assert_array_equal(table[name][has_shift], result.columns[name][is_kept], err_msg=shift)
    assert len(selected_events) == 11
    migrations = [selected_events[shift] for shift in events.corrections.lepton_shifts]
    assert any(rows - selected_events[None] for rows in migrations)
    assert any(selected_events[None] - rows for rows in migrations)


def test_table_does_not_depend_on_batch_size(events, monkeypatch):
    expected = build_shifted_table(events)
    monkeypatch.setattr(shifts, "MAX_BATCH_SIZE", 300)
    for name, values in build_shifted_table(events).items():
        np.testing.assert_array_equal(values, expected[name], err_msg=name)


def describe_conditions(events):
    processor = events.processor
    return conditions.describe_analysis(
        processor.channel, processor.settings, events.sample, events.events.branch_mapping
    )


def test_skim_keeps_events_of_every_shift(events):
    skim = replace(describe_conditions(events), triggers=())
    skim = replace(skim, min_counts=replace(skim.min_counts, jets=0, b_jets=0))
    is_kept = compute_skim_mask(
        events.processor, events.events, events.sample, skim, available_branches=frozenset(), measured_count=0
    )
    assert not is_kept.all()
    for shift in (None, *events.corrections.lepton_shifts):
        assert is_kept[events.apply_lepton_cuts(shift)[0].rows].all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("dilepton.selection.electron.dz=[0.1, 0.3]", "electron.dz"),
        ("dilepton.selection.electron.supercluster=false", "electron.supercluster"),
        ("dilepton.selection.muon.pf_isolation=loose", "muon.pf_isolation"),
        ("eras.2022.electron_energy.smearing=EGMSmearAndSyst_ElePT_2022", "electron_energy"),
        ("dilepton.selection.electron.dz=[0.05, 0.2]", None),
        ("dilepton.selection.muon.isolation=5", None),
    ],
)
def test_skim_rejects_only_looser_leptons(events, branches, assignments, change, message):
    later = LeptonEvents(load_settings(CORRECTIONS[:2], *assignments, change), "2022", branches)
    reasons = conditions.iter_looser_conditions(
        describe_conditions(events), describe_conditions(later), later.processor.settings
    )
    assert [message in reason for reason in reasons] == ([True] if message else [])


def test_plugin_reads_shifted_leptons(branches, assignments, write_plugin, run_tthcp, tmp_path):
    plugin = write_plugin(
        """
        @tthcp.object_cut("Muon")
        def hard_muons(events):
            return events.Muon.pt > 40

        @tthcp.observable(range=(0, 500))
        def max_muon_pt(events):
            return ak.fill_none(ak.max(events.Muon.pt, axis=1), 0)

        @tthcp.observable(range=(0, 500))
        def max_selected_pt(muons):
            return ak.fill_none(ak.max(muons.pt, axis=1), 0)
        """
    )
    file = nanoaod.write_file(tmp_path / "events.root", branches, {"genEventSumw": 1.0})
    dataset_list = support.write_single_dataset(tmp_path, [file], year=2022, xsec=1)
    off_names = ", ".join(load_settings(CORRECTIONS[:2]).corrections.off)
    options = (*assignments, f"corrections.off=[{off_names}]", "dilepton.selection.muon.pt=15")
    run = run_tthcp("process", "--datasets", dataset_list, "--plugin", plugin, "--set", *options)
    assert run.status == 0, run.stderr
    table = support.read_table(run.output, "sample", kind=SHIFTED)
    has_muon = table["max_selected_pt"] > 0
    assert 40 < table["max_selected_pt"][has_muon].min() < 40.2
    assert (table["max_muon_pt"][has_muon] == table["max_selected_pt"][has_muon]).mean() > 0.97
    counts = {direction: (table["shift"] == f"muon_scale_2022{direction}").sum() for direction in ("Up", "Down")}
    assert counts["Up"] > counts["Down"]
