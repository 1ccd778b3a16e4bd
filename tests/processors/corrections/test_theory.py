"""Scale, PDF, α_s and parton shower variations."""

from collections import Counter

import awkward as ak
import numpy as np
import pytest
import uproot

from processors.corrections import counts, theory
from processors.events.format_sources import list_sources
from processors.events.formats import BranchMapping
from processors.events.objects import EventView

OLD_SHOWER_TITLE = "PS weights; [0] is ISR=0.5 FSR=1; [1] is ISR=1 FSR=0.5; [2] is ISR=2 FSR=1; [3] is ISR=1 FSR=2 "
NEW_SHOWER_TITLE = "PS weights;   [0] is ISR=2 FSR=1; [1] is ISR=1 FSR=2[2] is ISR=0.5 FSR=1; [3] is ISR=1 FSR=0.5;"


def build_events(branches, **titles):
    event_count = len(next(iter(branches.values())))
    arrays = {"genWeight": ak.Array(np.ones(event_count))} | {
        name: ak.Array(values) for name, values in branches.items()
    }
    mapping = BranchMapping("NanoAOD", {name: list_sources(name)[0] for name in arrays}, titles)
    return EventView(arrays.__getitem__, event_count, mapping, {})


def compute_variations(events, diagnostic_counts=None, **options):
    diagnostic_counts = Counter() if diagnostic_counts is None else diagnostic_counts
    return theory.compute_variations(events, np.arange(len(events)), diagnostic_counts, **options)


def test_scale_layout_is_detected_by_length():
    scale_lists = [[0.7, 0.8, 1.0, 0.9, 2.0, 1.1, 1.0, 1.2, 1.3], [0.7, 0.8, 1.0, 0.9, 1.1, 1.0, 1.2, 1.3], []]
    diagnostic_counts = Counter()
    actual = compute_variations(build_events({"LHEScaleWeight": scale_lists}), diagnostic_counts)
    np.testing.assert_allclose(actual["muR"], [[0.6, 1.2, 1], [0.4, 0.8, 1]])
    np.testing.assert_allclose(actual["muF"], [[0.55, 1.1, 1], [0.45, 0.9, 1]])
    assert diagnostic_counts["LHEScaleWeight: absent or of an unknown layout, factor 1"] == 1


def test_variations_are_ratios_to_nominal_entry():
    nominal = np.array([0.0, 0.5, 2.0])[:, None]
    weights = {
        "LHEScaleWeight": nominal * [0.7, 0.8, 1.0, 0.9, 1.0, 1.1, 1.0, 1.2, 1.3],
        "LHEPdfWeight": np.hstack([nominal, np.where(nominal, nominal, 1.0) * [*[1.01] * 100, 0.97, 1.02]]),
        "PSWeight": np.where(nominal > 0, [1.1, 1.2, 0.9, 0.8], 0.0),
    }
    diagnostic_counts = Counter()
    actual = compute_variations(
        build_events({name: values.tolist() for name, values in weights.items()}), diagnostic_counts
    )
    expected = {"muR": (1.2, 0.8), "muF": (1.1, 0.9), "pdf": (1.1, 0.9), "alphas": (1.02, 0.97), "fsr": (1.2, 0.8)}
    for source, factors in expected.items():
        np.testing.assert_allclose(actual[source].T, [(1, 1), factors, factors])
    for field in weights:
        assert diagnostic_counts[f"{field}: {counts.ZERO_NOMINAL}"] == 1


@pytest.mark.parametrize(
    ("title", "isr", "fsr"),
    [(OLD_SHOWER_TITLE, [3, 1], [4, 2]), (NEW_SHOWER_TITLE, [1, 3], [2, 4]), ("PSWeight/F", [1, 3], [2, 4])],
)
def test_shower_order_follows_title(title, isr, fsr):
    actual = compute_variations(build_events({"PSWeight": [[1.0, 2.0, 3.0, 4.0]]}, PSWeight=title))
    assert (actual["isr"][:, 0].tolist(), actual["fsr"][:, 0].tolist()) == (isr, fsr)


@pytest.mark.parametrize(
    ("length", "first_id", "pdf_101", "kind"),
    [
        (33, 91400, None, "eigenvectors"),
        (100, None, None, "replicas"),
        (102, 292201, None, "replicas"),
        (102, 306001, None, "eigenvectors"),
        (103, None, None, "eigenvectors"),
        (103, 292200, None, "replicas"),
        (101, 320900, "eigenvectors", "replicas"),
        (101, 325500, None, "eigenvectors"),
        (101, None, "replicas", "replicas"),
        (101, None, None, None),
    ],
)
def test_pdf_uncertainty_is_that_of_summed_members(length, first_id, pdf_101, kind):
    rng = np.random.default_rng(length)
    weights = rng.normal(1, 0.01, (50, length))
    first_member = length % 2
    members = slice(first_member, first_member + (30 if length == 33 else 100))
    if first_member:
        weights[:, 0] = 1
    elif kind == "replicas":
        weights /= weights[:, members].mean(axis=1, keepdims=True)
    generator_weights = rng.normal(1, 1, 50)
    title = f"LHE pdf variation weights (w_var / w_nominal) for LHA IDs {first_id} - 0" if first_id else ""
    events = build_events({"genWeight": generator_weights, "LHEPdfWeight": weights.tolist()}, LHEPdfWeight=title)
    total = generator_weights.sum()
    member_yields = generator_weights @ weights[:, members]
    expected = {"eigenvectors": np.linalg.norm(member_yields - total), "replicas": member_yields.std(ddof=1), None: 0}
    actual = compute_variations(events, pdf_101=pdf_101)["pdf"] @ generator_weights - total
    np.testing.assert_allclose(actual, [expected[kind], -expected[kind]], atol=1e-12)


def test_real_ttbar_has_known_uncertainties(shared_directory):
    with uproot.open(shared_directory / "public/nanoaod/nano_tt_v15.root") as file:
        branches = file["Events"].arrays(["genWeight", "LHEPdfWeight"], how=dict)
    weights = branches["genWeight"].to_numpy().astype(float)
    variations = compute_variations(build_events(branches))
    percent = {source: 100 * (variations[source] @ weights / weights.sum() - 1) for source in ("pdf", "alphas")}
    assert percent["pdf"].round(2).tolist() == [0.90, -0.90]
    assert percent["alphas"].round(1).tolist() == [2.7, -2.6]
