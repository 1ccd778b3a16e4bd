"""Lookups in small correctionlib files: bin edges, and the checks at load."""

import numpy as np
import pytest
from hypothesis import example as hypothesis_example
from hypothesis import given
from hypothesis import strategies as st

from configs import eras
from configs.errors import UserError
from processors.corrections.lookup import CorrectionTable
from tests.processors.corrections.small_tables import build_processor, write_corrections
from tools.example_corrections import build_binning, build_category, build_correction

FLAT = build_binning("pt", [0, 1000], [1.0])
VARIED = build_category({"nominal": FLAT, "up": 1.1, "down": 0.9})
KEYS = ("nominal", "up", "down")


def load_table(directory, inputs, data, **options):
    files = write_corrections(directory, build_correction("table", inputs, data))
    return CorrectionTable.load(files, eras.LookupSettings(file="table.json", name="table", **options))


@given(
    low=st.floats(-1e4, 1e4),
    width=st.floats(1e-2, 1e5),
    bin_count=st.integers(1, 200),
    is_uniform=st.booleans(),
    flow=st.sampled_from(["error", "clamp", 7.0]),
    form=st.sampled_from(["binning", "multibinning", "compound", "formula"]),
)
@hypothesis_example(low=-2.0, width=4.0, bin_count=4, is_uniform=True, flow="clamp", form="binning")
@hypothesis_example(low=-2.0, width=4.0, bin_count=4, is_uniform=True, flow="error", form="formula")
@hypothesis_example(low=-2.0, width=4.0, bin_count=4, is_uniform=True, flow="error", form="multibinning")
def test_lookup_clamps_to_edge_bins(tmp_path_factory, low, width, bin_count, is_uniform, flow, form):
    high = low + width
    edges = {"n": bin_count, "low": low, "high": high} if is_uniform else np.linspace(low, high, bin_count + 1).tolist()
    content = [float(index) for index in range(1, bin_count + 1)]
    if form == "formula":
        content = [
            {"nodetype": "formula", "expression": str(value), "parser": "TFormula", "variables": []}
            for value in content
        ]
    data = {"nodetype": "binning", "input": "eta", "edges": edges, "content": content, "flow": flow}
    if form == "multibinning":
        data = {"nodetype": "multibinning", "inputs": ["pt", "eta"], "edges": [[0.0, 1.0, 2.0], edges], "flow": flow}
        data["content"] = content + [-1.0] * bin_count
    table = build_correction("table", "pt eta", data)
    compound = {key: table[key] for key in ("inputs", "output")} | {"name": "compound", "stack": ["table"]}
    compound |= {"inputs_update": [], "input_op": "*", "output_op": "*"}
    files = write_corrections(tmp_path_factory.mktemp("table"), table, compounds=[compound])
    lookup = CorrectionTable.load(
        files, eras.LookupSettings(file="table.json", name="compound" if form == "compound" else "table")
    )
    doubles = np.array([low - 1, low, np.nextafter(high, low), high, high + 1])
    singles = np.array([low - 1, high + 1], np.float32)
    for eta, expected in ((doubles, [1, 1, bin_count, bin_count, bin_count]), (singles, [1, bin_count])):
        assert lookup({"eta": eta, "pt": np.full(len(eta), 0.5)}.__getitem__).tolist() == expected


def test_lookup_clamps_each_branch_to_its_range(tmp_path):
    rows = [build_binning("pt", [0, 100, 200], [1, 2]), build_binning("pt", [0, 300, 900], [3, 4])]
    lookup = load_table(tmp_path, "eta pt", build_binning("eta", [0, 1, 2], []) | {"content": rows})
    assert lookup({"eta": np.array([0.5, 1.5]), "pt": np.array([500.0, 500.0])}.__getitem__).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("inputs", "data", "options", "message"),
    [
        ("pt", FLAT, {"keys": KEYS}, "would equal the nominal"),
        ("systematic pt", FLAT, {"keys": KEYS}, "would equal the nominal"),
        ("systematic pt", VARIED | {"default": 1.0}, {"keys": ("nominal", "Up", "down")}, "no key 'Up'"),
        ("systematic pt", VARIED | {"default": 1.0}, {"keys": ("nom", "up", "down")}, "no key 'nom'"),
        ("systematic pt", VARIED, {}, "needs a value for its string input 'systematic'"),
        ("systematic pt", VARIED, {"keys": KEYS, "fixed": {"year": "2018"}}, "no string input 'year'"),
        ("systematic pt", VARIED | {"default": 1.0}, {"fixed": {"systematic": "tight"}}, "no key 'tight'"),
        ("pt charge", FLAT, {}, "needs the input 'charge'"),
        ("eta", FLAT, {}, "not valid correctionlib"),
    ],
)
def test_load_refuses_unusable_correction(tmp_path, inputs, data, options, message):
    with pytest.raises(UserError, match=message):
        load_table(tmp_path, inputs, data, **options)


def test_load_accepts_nominal_as_default(tmp_path):
    lookup = load_table(
        tmp_path, "systematic pt", build_category({"up": 1.1, "down": 0.9}) | {"default": FLAT}, keys=KEYS
    )
    assert [lookup(lambda _: np.array([50.0]), key).item() for key in KEYS] == [1.0, 1.1, 0.9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"pt": "pt_tt"}, "keys": KEYS}, "would equal the nominal"),
        ({"inputs": {}}, "needs the input 'pt'"),
        ({"inputs": {"pt": "pt_tt", "mass": "m_tt"}}, "no numeric input 'mass'"),
    ],
)
def test_constructor_refuses_unusable_factor(tmp_path, options, message):
    write_corrections(tmp_path, build_correction("table", "pt", FLAT))
    factor = {"file": str(tmp_path / "table.json"), "correction": "table"} | options
    with pytest.raises(UserError, match=f"dilepton.factors.custom.*{message}"):
        build_processor(tmp_path, {"dilepton": {"factors": {"custom": factor}}})
