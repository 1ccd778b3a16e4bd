import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stats import export
from stats.model import Model
from stats.templates import Template
from tests.stats.models import build_exact_template
from tests.stats.readers import PyhfReference, export_datacard, predict_total_yields

CLASHING_NAMES = [
    "ttH_cp0",
    "ttH_cp0_scaleUp",
    "data_obs",
    "rate",
    "bin",
    "kappa",
    "alpha",
    "r",
    "mu_0",
    "mu_even",
    "a",
    "a\nimax 7",
    "$CHANNEL",
]
NAMES = (st.text(max_size=6) | st.sampled_from(CLASHING_NAMES)).filter(lambda name: name not in ("ttH", "scale"))
NAME_PAIRS = st.lists(NAMES, min_size=2, max_size=2, unique=True)


def test_negative_bins_are_raised_with_diagnostic():
    yields = {"a": [9.0, 9.0], "b": [-1.0, 2.0], "c": [-1.0, 0.0]}
    exported = export.prepare(Model({name: Template(np.array([yields[name]]), np.ones((1, 1, 2))) for name in yields}))
    actual = {shape.name: shape.values.tolist() for shape in exported.channels["channel"].shapes}
    assert actual == {"a": [9, 9], "b": [0, 2]}  # `c` is empty, and is left out
    messages = [diagnostic.message.partition(";")[0] for diagnostic in exported.diagnostics]
    assert messages == ["b is negative in bins [0]", "c is negative in bins [0]"]


@pytest.mark.parametrize(("deficit", "severity"), [(0.0002, "note"), (5.0, "warning")])
def test_negative_template_severity_follows_size(deficit, severity):
    small = build_exact_template([1, 1], shift=[[0, 0], [-1 - deficit, 0]])
    (diagnostic,) = export.prepare(Model({"large": build_exact_template([100, 100]), "small": small})).diagnostics
    assert diagnostic.severity == severity
    assert diagnostic.size == pytest.approx(deficit)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:jsonschema.RefResolver is deprecated")
@settings(max_examples=25)
@given(processes=NAME_PAIRS, channels=NAME_PAIRS, nuisances=NAME_PAIRS)
def test_exports_are_valid_for_arbitrary_names(shape_model: Model, processes, channels, nuisances):
    model = Model(
        templates=dict(zip(["ttH", *processes], shape_model.templates.values(), strict=True)),
        rates={nuisances[0]: {processes[0]: 1.2}},
        channels=dict(zip(channels, (4, 2), strict=True)),
        free={nuisances[1]: processes[1:]},
    )
    expected = model.compute_total_yields(1.0, 30.0)
    datacard_model = export_datacard(model).to_model(1.0, 30.0)
    np.testing.assert_allclose(predict_total_yields(datacard_model, 1.0, 0.0, {}), expected)
    assert (len(datacard_model.constrained_nuisances), len(datacard_model.free)) == (3, 2)
    reference = PyhfReference(model, model.compute_total_yields())
    parameters, _ = reference.build_parameters(1.0, 30.0)
    assert reference.pdf.expected_actualdata(parameters).sum() == pytest.approx(expected.sum())
