"""The batches of all shifts, against a loop that selects and reconstructs the whole chunk for each shift."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from configs import settings as settings_files
from configs.errors import UserError
from configs.metadata import DatasetMetadata
from processors import shifts
from processors.dilepton import DileptonProcessor
from processors.diphoton import DiphotonProcessor
from processors.events.objects import EventView
from processors.samples.sample import Sample
from reco.partons import LOG_PRIOR_COLUMN
from tests import support
from tools import nanoaod
from tthcp.storage.event_store import ASSIGNMENTS, SHIFTED

pytestmark = pytest.mark.slow

CLASSICAL_FIT = "dilepton.models=[]"
# A fifth of the events have no unclustered energy, so that the shift doesn't move them.
EXAMPLE_ERA = ("eras.example.unclustered=true",)


def read_columns(file):
    file.seek(0)
    table = pq.read_table(pa.BufferReader(file.read()))
    return {name: table[name].to_numpy() for name in table.column_names}


class Chunk:
    """A processor, and 400 events of the example with CMS's branches."""

    def __init__(self, processor_class, branches, *assignments, year="example"):
        branches = nanoaod.add_cms_branches(nanoaod.take_events(branches, slice(400)))
        is_moved = np.arange(400) % 5 > 0
        branches |= {
            name: values * is_moved for name, values in branches.items() if "Unclust" in name and "Delta" in name
        }
        self.arrays = ak.Array(branches)
        self.processor = processor_class(settings_files.load(None, [*EXAMPLE_ERA, *assignments]))
        settings = self.processor.settings
        sample = Sample.from_unresolved_metadata(DatasetMetadata(year=year), settings, default_is_mc=True)
        mapping = self.processor.channel.resolve_branches(settings, sample, "test", self.arrays.fields)
        self.events = EventView(
            self.arrays.__getitem__, 400, mapping, {"filename": "test"}, load_nano_events=lambda: self.arrays
        )
        self.corrections = self.processor.get_corrections(sample)
        sums = self.processor.count_b_tags(self.events, sample)[1]
        self.sample = replace(sample, b_tagging=self.corrections.b_tagging.compute_measurement(sums))

    def build_shifted_tables(self):
        """Return the table of shifted events, and that of their assignments or None."""
        chunk_tables = self.processor.build_tables(self.events, self.sample)
        files = [chunk_tables.files.get(kind) for kind in (SHIFTED, ASSIGNMENTS[SHIFTED])]
        return [file and read_columns(file) for file in files]

    def iter_expected_columns(self):
        """Yield each shift's name, and the columns of its solved events in all regions."""
        passes = self.processor.iter_selected_objects(self.events, self.sample, with_shifts=True)
        next(passes)
        for index, (shift, objects, selection) in enumerate(passes):
            shift_index = np.full(len(objects), index)
            selection.multiply_weights(
                self.corrections.compute_b_tag_factor(
                    objects, self.sample, selection.diagnostic_counts, shift_index=shift_index
                )
            )
            result = self.processor.reconstruct_events(objects, self.sample, selection, False)
            rows = objects.rows[result.event_indices]
            columns = result.columns | {
                "event": self.events.get_scalar("event")[rows],
                "weight": selection.weights[rows],
            }
            yield shift, {name: values[result.is_solved] for name, values in columns.items() if values is not None}

    def assert_matches_loop(self, *required_columns):
        table, _ = self.build_shifted_tables()
        for shift, expected in self.iter_expected_columns():
            assert len(expected["event"]) > 10
            rows = table["shift"] == shift
            np.testing.assert_allclose(table["weight"][rows], expected.pop("weight"), rtol=1e-14)
            for name in {"event", *required_columns} | (table.keys() & expected.keys()):
                np.testing.assert_array_equal(table[name][rows], expected[name], err_msg=f"{shift}: {name}")


@pytest.fixture
def split_2018(shared_directory):
    return (f"corrections.folder={shared_directory}/public/pog", "systematics.split_jes=true")


@pytest.mark.parametrize(
    "assignments",
    [
        (),
        ("systematics.columns=all",),
        (CLASSICAL_FIT,),
        (CLASSICAL_FIT, "systematics.exact=true"),
        ("dilepton.reconstruction.method=likelihood", "dilepton.reconstruction.smearings=5"),
        ("dilepton.regions.three_tags.b_jets=[3, 3]", "dilepton.selection.b_tag=0.8"),
        ("dilepton.regions.low_met.met=[0, 30]",),
    ],
)
def test_dilepton_batches_match_loop(example_branches, assignments):
    Chunk(DileptonProcessor, example_branches["tth_bb"][0], *assignments).assert_matches_loop("m_tt")


def test_diphoton_batches_match_loop():
    branches, _ = nanoaod.read_branches([support.EXAMPLE / "tth_aa.root"])
    chunk = Chunk(DiphotonProcessor, branches, "eras.example.photon_energy.uncertainty=0.1")
    assert "photon_scale_exampleUp" in chunk.corrections.shifts
    chunk.assert_matches_loop("m_higgs")


def test_26_shifts_match_loop(example_branches, split_2018):
    no_vetoes = "dilepton.selection={z_veto: null, low_mass_veto: null}"
    chunk = Chunk(DileptonProcessor, example_branches["tth_bb"][0], *split_2018, CLASSICAL_FIT, no_vetoes, year="2018")
    assert len(chunk.corrections.shifts) == 26
    chunk.assert_matches_loop("m_tt")


def test_assignments_match_loop_for_moved_events(example_branches):
    chunk = Chunk(DileptonProcessor, example_branches["tth_bb"][0])
    table, assignments = chunk.build_shifted_tables()
    row_numbers = dict(zip(chunk.arrays["event"].tolist(), range(400), strict=True))
    for shift, expected in chunk.iter_expected_columns():
        is_moved = np.array([row_numbers[event] % 5 > 0 or "jes" in shift for event in expected["event"].tolist()])
        actual = assignments[LOG_PRIOR_COLUMN][table["shift"][assignments["row"]] == shift]
        np.testing.assert_array_equal(actual, expected["assignments"][is_moved].columns[LOG_PRIOR_COLUMN])


def test_tables_are_independent_of_batch_size(example_branches, monkeypatch):
    chunk = Chunk(DileptonProcessor, example_branches["tth_bb"][0])
    expected = chunk.build_shifted_tables()
    monkeypatch.setattr(shifts, "MAX_BATCH_SIZE", 150)
    np.testing.assert_equal(chunk.build_shifted_tables(), expected)


class BranchCutProcessor(DileptonProcessor):
    """Cuts on a branch that it indexes with `selection.rows`, and weights events by a column that is not stored."""

    def select_objects(self, objects, selection):
        pileup = ak.to_numpy(objects.events.nano_events["Pileup_nTrueInt"][selection.rows])
        return super().select_objects(objects.take_events(selection.apply_cut("pile-up", pileup < 40)), selection)

    def reconstruct_events(self, objects, sample, selection, with_truth):
        result = super().reconstruct_events(objects, sample, selection, with_truth)
        selection.multiply_weights(2 + np.nan_to_num(result.columns["c_kk"]), objects.rows[result.event_indices])
        return result


class LooseTagProcessor(DileptonProcessor):
    """Tags every jet, and so selects events that its base class's `find_candidate_events` rejects."""

    def select_objects(self, objects, selection):
        jets = objects.jets.with_fields(btag=np.ones(len(objects.jets)))
        return super().select_objects(replace(objects, jets=jets), selection)


@pytest.mark.parametrize("processor_class", [BranchCutProcessor, LooseTagProcessor])
def test_subclass_hooks_match_loop(example_branches, processor_class):
    Chunk(processor_class, example_branches["tth_bb"][0], "dilepton.selection.b_tag=0.8").assert_matches_loop("m_tt")


def test_split_jes_without_sources_is_refused(example_branches):
    with pytest.raises(UserError, match=r"eras\.example\.jet_energy\.sources is empty"):
        Chunk(DileptonProcessor, example_branches["tth_bb"][0], "systematics.split_jes=true")


@pytest.mark.parametrize("is_exact", [False, True])
def test_only_assignment_score_depends_on_pruning(example_branches, is_exact):
    assignments = (CLASSICAL_FIT, "systematics.columns=all", f"systematics.exact={is_exact}")
    chunk = Chunk(DileptonProcessor, example_branches["tth_bb"][0], *assignments)
    table, _ = chunk.build_shifted_tables()
    shift, expected = next(chunk.iter_expected_columns())
    actual = {name: values[table["shift"] == shift] for name, values in table.items()}
    assert np.array_equal(actual["assignment_score"], expected["assignment_score"]) == is_exact
    np.testing.assert_allclose(actual["assignment_score"], expected.pop("assignment_score"), atol=0.05)
    del expected["weight"]
    np.testing.assert_equal({name: actual[name] for name in expected}, expected)
