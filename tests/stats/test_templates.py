import hist
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stats import templates
from stats.templates import Template


def test_fill_matches_hist_with_flow_in_outer_bins():
    rng = np.random.default_rng(0)
    columns = {"x": np.r_[rng.normal(size=500), 1.0, 0.0], "y": rng.normal(size=502), "weight": rng.normal(1, 1, 502)}
    axes = {"x": [-1, 0, 0.5, 1], "y": [-1, 0, 1]}
    histogram = hist.new.Var(axes["x"]).Var(axes["y"]).Weight()
    histogram.fill(columns["x"], columns["y"], weight=columns["weight"])
    template = templates.fill_template(axes, columns)
    np.testing.assert_allclose(
        template.compute_yields_and_variances(), templates.from_histogram(histogram).compute_yields_and_variances()
    )
    assert template.values.sum() == pytest.approx(columns["weight"].sum())


@given(kappa=st.floats(0.1, 2), alpha=st.floats(-90, 90))
def test_to_hist_matches_histogram_of_morphed_weights(kappa, alpha):
    x, even, odd, interference = np.random.default_rng(0).uniform(-1, 1, size=(4, 50))
    edges = [-1, 0.2, 1]
    columns = {"x": x, "weight_even": even, "weight_odd": odd, "weight_int": interference}
    template = templates.fill_template({"x": edges}, columns, ("even", "odd", "int"))
    cos_alpha = np.cos(np.radians(alpha))
    sin_alpha = np.sin(np.radians(alpha))
    weights = kappa**2 * (cos_alpha**2 * even + sin_alpha**2 * odd + sin_alpha * cos_alpha * interference)
    expected = hist.new.Var(edges).Weight().fill(x, weight=weights)
    np.testing.assert_allclose(
        template.compute_yields_and_variances(kappa, alpha), [expected.values(), expected.variances()], atol=1e-10
    )
    actual = template.to_hist(kappa, alpha, edges=edges)
    np.testing.assert_allclose(
        [actual.values(), actual.variances()], template.compute_yields_and_variances(kappa, alpha)
    )
    assert actual.axes[0].edges.tolist() == edges


def test_to_hist_round_trips_with_default_axis():
    template = Template(np.array([[3.0, 5.0, 7.0]]), np.array([[[1.0, 2.0, 4.0]]]))
    np.testing.assert_array_equal(
        templates.from_histogram(template.to_hist()).compute_yields_and_variances(), [[3, 5, 7], [1, 2, 4]]
    )


def test_to_hist_rejects_wrong_edge_count():
    with pytest.raises(ValueError, match="2 bins need 3 edges"):
        Template(np.ones((1, 2)), np.ones((1, 1, 2))).to_hist(edges=[0, 1])


def test_from_samples_reproduces_each_sample():
    samples = {
        angle: Template(np.array([[value]]), np.array([[[value / 7]]]))
        for angle, value in ((0, 9.0), (90, 4.0), (30, 8.0))
    }
    for angle, sample in samples.items():
        np.testing.assert_allclose(
            templates.from_samples(samples).compute_yields_and_variances(1, angle),
            sample.compute_yields_and_variances(),
        )


def test_from_samples_keeps_histogram_variations():
    def fill_histogram(mean, weight):
        return hist.new.Reg(4, -2, 2).Weight().fill(np.random.default_rng(0).normal(mean, 1, 2000), weight=weight)

    samples = {}
    for angle, mean in ((0, 0.0), (90, 1.0), (45, 0.7)):
        variations = {"scale": (fill_histogram(mean, 0.11), fill_histogram(mean, 0.08))}
        samples[angle] = templates.from_histogram(fill_histogram(mean, 0.1), variations)
    signal = templates.from_samples(samples)
    np.testing.assert_allclose(signal.shifts["scale"], [0.1 * signal.values, -0.2 * signal.values], atol=1e-9)
    np.testing.assert_allclose(
        signal.compute_yields_and_variances(1.0, 45.0), samples[45].compute_yields_and_variances()
    )
