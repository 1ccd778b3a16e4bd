"""Fixtures for the tests of the inference package."""

import pytest

import tthcp as api
from tests import support


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """The directory of the analysis that the first release wrote."""
    return support.extract_version_1(tmp_path_factory.mktemp("version_1"))


@pytest.fixture(scope="session")
def quick_settings():
    """Settings with a tiny classifier, learned observables and flow."""
    assignments = [
        "dilepton.models=[mlp, optimal, unfolded]",
        "networks.mlp={epochs: 2, widths: [8], batch: 64}",
        "networks.optimal={epochs: 2, members: 1, widths: [8, 8], batch: 64}",
        "networks.unfolded={epochs: 1, blocks: 2, widths: [8], draws: 2}",
        "training={folds: 2, processes: 1, device: cpu}",
        "unfolding={draws: 2, weight_samples: 2, iterations: 1}",
        "dilepton.regions.three_b={b_jets: [3, 3]}",
        "dilepton.regions.two_b={b_jets: [2, 2]}",
        "systematics.enabled=false",
    ]
    return api.load_settings(assignments=assignments)


@pytest.fixture(scope="session")
def small_store(small_datasets, quick_settings, tmp_path_factory):
    """The processed events of the small dataset list, without models or scores."""
    return api.process_datasets(small_datasets, tmp_path_factory.mktemp("small_store"), quick_settings)


@pytest.fixture(scope="session")
def quick_models(small_store, quick_settings):
    """The models of `quick_settings`, trained on `small_store`."""
    return api.train_models(small_store, quick_settings)
