import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import BaseSchema, NanoAODSchema, NanoEventsFactory

from configs import settings
from configs.errors import UserError
from processors.channels import create_processor
from tests import support
from tools import nanoaod

pytestmark = pytest.mark.filterwarnings("ignore:Missing cross-reference")

METADATA = {"dataset": "sample", "process": "ttbb", "isMC": True, "xsec": 1, "sum_of_weights": 1, "year": "example"}
OBSERVABLE = "@tthcp.observable(range=(0, 1))\ndef {}: return {}\n"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """By channel, a short file with branches that the analysis does not read."""
    paths = {}
    for channel, name in (("dilepton", "tth_bb"), ("diphoton", "ttaa")):
        branches, _ = nanoaod.read_branches([support.EXAMPLE / f"{name}.root"])
        branches = nanoaod.add_cms_branches(nanoaod.take_events(branches, slice(80)))
        branches["Muon_jetIdx"] = ak.zeros_like(branches["Muon_pt"], dtype=np.int32)
        # These identify each object by its stored pT.
        branches |= {f"{kind}_label": branches[f"{kind}_pt"] for kind in ("Jet", "Electron", "Muon", "Photon")}
        paths[channel] = nanoaod.write_file(tmp_path_factory.mktemp(channel) / "events.root", branches)
    return paths


@pytest.fixture
def process_file(files, write_plugin, tmp_path):
    """Return a function that runs a plugin's source on NanoEvents, and returns the output and the event table."""

    def process(source, *assignments, channel="dilepton", modify=lambda events: events, metadata=None, **options):
        assignments = [f"channel={channel}", f"{channel}.models=[]", "corrections.off=[b_tagging,theory]", *assignments]
        processor = create_processor(settings.load(None, assignments, plugins=write_plugin(source) if source else ()))
        processor.tables = tmp_path / f"tables{len(list(tmp_path.iterdir()))}" / channel
        options = {"schemaclass": NanoAODSchema, "mode": "virtual", "metadata": metadata or METADATA} | options
        with uproot.open(files[channel]) as file:
            events = NanoEventsFactory.from_root(file, treepath="Events", **options).events()
            output = processor.process(modify(events))["sample"]
        return output, support.read_table(processor.tables.parent, "sample", channel=channel)

    return process


def get_variation_sum(output, observable, variation):
    """Return the sum of the weights times the bin index, which changes if the observable does."""
    histograms = output.other_histograms["signal", variation] if variation else output.histograms
    sums = histograms.sums[list(histograms.axes).index(observable), :, 0, 0]
    return sums @ np.arange(len(sums))


@pytest.mark.parametrize(
    ("collection", "channel", "assignment"),
    [
        ("Jet", "dilepton", "selection.jet.pt=45"),
        ("Electron", "dilepton", "selection.electron.pt=45"),
        ("Muon", "dilepton", "selection.muon.pt=45"),
        ("Tau", "dilepton", "selection.tau.pt=45"),
        ("Photon", "diphoton", "selection.photon.pt=45"),
    ],
)
def test_object_cut_equals_the_setting_under_every_shift(process_file, collection, channel, assignment):
    source = f"@tthcp.object_cut('{collection}')\ndef hard(events): return events.{collection}.pt > 45"
    actual_output, actual_table = process_file(source, channel=channel)
    expected_output, expected_table = process_file("", f"{channel}.{assignment}", channel=channel)
    assert len(expected_table["event"]) > 5
    np.testing.assert_equal(actual_table, expected_table)
    assert actual_output.cutflow.steps == expected_output.cutflow.steps
    assert any("jes" in variation for _, variation in expected_output.other_histograms)
    for key, expected in expected_output.other_histograms.items():
        np.testing.assert_allclose(actual_output.other_histograms[key].sums, expected.sums, rtol=1e-12)


def test_selected_objects_have_their_own_stored_fields(process_file):
    source = "".join(
        OBSERVABLE.format(f"offset_{name}({name})", f"ak.sum(abs({name}.label / {name}.pt - 1), axis=1)")
        for name in ("jets", "b_jets", "all_jets", "leptons", "electrons", "muons")
    )
    source += OBSERVABLE.format("count(b_jets)", "ak.num(b_jets)")
    source += OBSERVABLE.format("sorted(leptons)", "leptons.pt[:, 0] >= leptons.pt[:, 1]")
    source += OBSERVABLE.format("same_met(met, columns)", "met.pt / columns.met")

    def modify_events(events):
        events = events[::-1][events.event[::-1] % 3 > 0]
        return ak.with_field(events, ak.mask(events.Jet, events.Jet.eta > -2), "Jet")

    _, table = process_file(source, modify=modify_events)
    assert len(table["event"]) > 5
    assert [name for name, values in table.items() if name.startswith("offset_") and values.any()] == []
    assert table["sorted"].all()
    np.testing.assert_array_equal(table["count"], table["n_b_jets"])
    np.testing.assert_allclose(table["same_met"], 1, rtol=1e-6)


def test_events_are_shifted_and_stored_events_are_not(process_file):
    checks = {
        "met": "abs(events.MET.pt - met.pt) + abs(events.MET.delta_phi(met))",
        "raw": "ak.sum(abs(events.Jet.pt * (1 - events.Jet.rawFactor) - jet.pt * (1 - jet.rawFactor)), axis=1)",
        "all": "ak.sum(abs(events.Jet.pt - all_jets.pt), axis=1)",
        "stored": "ak.sum(abs(jet.pt - jet.label), axis=1)",
    }
    source = f"""
        @tthcp.observable(range=(0, 0.03))
        def jes(events, stored_events, met, all_jets):
            jet = stored_events.Jet
            assert ak.all({" + ".join(checks.values())} < 1e-3)
            return abs(ak.sum(events.Jet.pt, axis=1) / ak.sum(ak.values_astype(jet.pt, float), axis=1) - 1)
    """
    output, table = process_file(source)
    assert table["jes"].max() < 1e-12
    assert get_variation_sum(output, "jes", "jes_exampleUp") > 5 * get_variation_sum(output, "jes", "")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (OBSERVABLE.format("x(events)", "events.PuppiMET.pt"), "PuppiMET.pt is read as the file stores it"),
        (OBSERVABLE.format("x(muons)", "ak.sum(muons.matched_jet.pt, axis=1)"), "Use the argument `all_jets`"),
        (
            "@tthcp.object_cut('Muon')\ndef x(events): return events.Muon.pt > events.MET.pt",
            "Cuts on leptons run before the corrections",
        ),
    ],
)
def test_unshifted_momentum_is_refused(process_file, source, expected):
    with pytest.raises(UserError, match=expected):
        process_file(source)


def test_unshifted_momentum_is_refused_without_a_schema(process_file):
    with pytest.raises(UserError, match="Use the argument `all_jets`"):
        process_file(OBSERVABLE.format("x(events)", "ak.sum(events.Jet_pt, axis=1)"), schemaclass=BaseSchema)


def test_cross_references_give_unshifted_fields(process_file):
    source = """
        @tthcp.observable(range=(0, 1))
        def offset(events, muons):
            events = events[events.event >= 0]
            return ak.sum(abs(muons.matched_jet.label - events.Jet.label[:, 0]), axis=1)
        @tthcp.observable(range=(0, 1))
        def response(jets):
            return ak.fill_none(ak.max(jets.matched_gen.pt / jets.pt, axis=1), 1)
    """
    _, table = process_file(source)
    assert not table["offset"].any()
    assert 0.6 < table["response"].min() < table["response"].max() < 1.3


def test_only_touched_branches_are_read(process_file):
    access_logs = [[], []]
    process_file("", access_log=access_logs[0])
    source = OBSERVABLE.format(
        "x(events, jets, leptons)", "events.Pileup.nTrueInt + jets.area[:, 0] + leptons.pt[:, 0]"
    )
    process_file(source, access_log=access_logs[1])
    without_plugin, with_plugin = ({access.branch for access in log} for log in access_logs)
    assert with_plugin - without_plugin == {"Pileup_nTrueInt", "Jet_area"}


def test_function_gets_only_the_events_that_pass_earlier_cuts(process_file):
    source = "@tthcp.event_cut\ndef six_jets(jets): return ak.num(jets) >= 6\n"
    source += OBSERVABLE.format("sixth_pt(jets)", "jets.pt[:, 5]")
    _, table = process_file(source, "dilepton.observables.log_pt={formula: log(sixth_pt), range: [0, 9]}")
    _, all_events = process_file("")
    np.testing.assert_array_equal(
        table["event"], all_events["event"][all_events["n_b_jets"] + all_events["n_other_jets"] >= 6]
    )
    assert table["log_pt"].min() > np.log(30)


def test_columns_hold_every_observable_under_shifts(process_file):
    output, table = process_file(OBSERVABLE.format("copied(columns)", "np.sin(columns.eta_top) ** 2"))
    np.testing.assert_allclose(table["copied"], np.sin(table["eta_top"]) ** 2, atol=1e-6)
    assert get_variation_sum(output, "copied", "jes_exampleUp") > 0


def test_function_is_not_called_without_events(process_file):
    source = "@tthcp.event_cut\ndef nothing(met): return met.pt < 0\n@tthcp.weight(variations=True)\ndef fails(): 1 / 0"
    output, table = process_file(source)
    assert len(table["event"]) == 0
    assert ("signal", "failsUp") in output.other_histograms


def test_weight_with_the_name_of_a_systematic_is_refused(process_file):
    with pytest.raises(UserError, match=r"plugin weight 'jes_example'"):
        process_file("@tthcp.weight\ndef jes_example(): return 1")


@pytest.mark.parametrize(
    ("decorator", "expression", "expected"),
    [
        ("observable(range=(0, 1))", "met.pt[1:]", r"\d+ values for \d+ events"),
        ("observable(range=(0, 1))", "met.pt / 0", r"non-finite values .* is event \d+"),
        ("observable(range=(0, 1))", "ak.firsts(events.Jet.pt[:, 7:])", "non-finite values or None"),
        ("observable(range=(0, 1))", "events.Jet.pt", r"of type \d+ \* var"),
        ("observable(range=(0, 1))", "ak.sum(events.Jet.pt)", "axis=1"),
        ("observable(range=(0, 1))", "['text'] * len(met)", "not real numbers"),
        ("observable(range=(0, 1))", "None", "`return` missing"),
        ("event_cut", "met.pt", "must return booleans"),
        ("event_cut", "ak.firsts(events.Jet.pt[:, 7:]) > 0", "ak.fill_none"),
        ("object_cut('Jet')", "events.Jet.pt[:, :2] > 0", "lists of the wrong length"),
        ("object_cut('Jet')", "met.pt > 0", "one value for each object"),
        ("weight", "met.pt, met.pt, met.pt", "variations=True"),
        ("weight", "ak.prod(met.pt)", "axis=1"),
        ("weight(variations=True)", "met.pt", r"\(nominal, up, down\)"),
        ("weight(variations=True)", "1, met.pt * np.nan, 1", "non-finite"),
    ],
)
def test_invalid_result_is_refused_by_name(process_file, decorator, expression, expected):
    with pytest.raises(UserError, match=rf"(?s)'faulty' .* returned .*({expected}).*plugins/plugin\.py, line 4"):
        process_file(f"@tthcp.{decorator}\ndef faulty(events, met): return {expression}")


@pytest.mark.parametrize(
    ("decorator", "expression"),
    [
        ("observable(range=(0, 1))", "met.pt[1:]"),
        ("observable(range=(0, 1))", "met.pt / 0"),
        ("observable(range=(0, 1))", "events.Jet.pt > 0"),
        ("event_cut", "ak.firsts(events.Jet.pt[:, 7:]) > 0"),
    ],
)
def test_invalid_result_on_blind_data_is_refused_without_a_count(process_file, decorator, expression):
    with pytest.raises(UserError, match="'faulty'") as error:
        process_file(
            f"@tthcp.{decorator}\ndef faulty(events, met): return {expression}",
            "dilepton.regions.three_b={b_jets: [3, 3], signal: true}",
            metadata={"dataset": "sample", "isMC": False, "year": "example"},
        )
    problem = str(error.value).partition(" returned ")[2].splitlines()[0]
    assert problem
    assert not any(map(str.isdigit, problem))
