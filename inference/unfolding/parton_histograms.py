"""Draw parton-level observables from a flow's posterior, and histogram them."""

from collections.abc import Iterable, Sequence

import numpy as np
from torch import nn

from inference.features import Batch, FeatureDict
from inference.model import Model
from inference.training.tensor_batches import TensorBatch
from inference.unfolding.iteration import BinnedDraws, find_bin_indices
from reco.arrays import Floats
from reco.observables import parton_level_observables

# The iteration always updates the prior in these observables, since they depend on α.
PRIOR_OBSERVABLES = (*parton_level_observables.LEADING_OBSERVABLES, "m_tt", "pt_higgs")


def draw_observables(model: Model, batch: Batch, names: Sequence[str], draw_count: int) -> FeatureDict:
    """Return the parton-level observables `names` with shape (events, draws). An unphysical draw is NaN."""
    learner = model.require_posterior_learner()

    def draw_chunk(members: Sequence[nn.Module], chunk: Batch, tensors: TensorBatch) -> FeatureDict:
        partons = learner.draw_partons(members[0], chunk, tensors, draw_count)
        observables = parton_level_observables.compute_parton_observables(partons, names)
        return {name: values.reshape(len(chunk), draw_count) for name, values in observables.items()}

    return model.apply_by_fold(draw_chunk, batch)


def draw_with_weight_samples(model: Model, batch: Batch, names: Sequence[str], sample_count: int) -> list[FeatureDict]:
    """Return one draw of each event for each sample of the Bayesian weights, or no sample if the model has none.

    The latent random numbers are the same in every sample, so only the weights change the draws.
    """
    learner = model.require_posterior_learner()
    if not learner.is_bayesian:
        return []
    networks = [network for members in model.folds for network in members]
    samples = []
    try:
        for sample_index in range(sample_count):
            for network_index, network in enumerate(networks):
                learner.set_weight_sample(network, sample_index * len(networks) + network_index)
            samples.append(draw_observables(model, batch, names, 1))
    finally:
        for network in networks:
            learner.set_weight_sample(network, None)
    return samples


def bin_draws(
    observables: FeatureDict, edges: FeatureDict, weights: Floats, signal_probability: Floats | None = None
) -> BinnedDraws:
    """Bin the draws of each observable in `edges`. By default every event is signal."""
    bin_indices = np.array([find_bin_indices(observables[name], bin_edges) for name, bin_edges in edges.items()])
    return BinnedDraws(
        bin_indices=bin_indices.reshape(len(edges), len(weights), -1),
        bin_count=len(next(iter(edges.values()))) - 1,
        weights=weights,
        signal_probability=np.ones(len(weights)) if signal_probability is None else signal_probability,
    )


def histogram_draws(observables: FeatureDict, edges: FeatureDict, weights: Floats) -> Floats:
    """Return histograms of shape (observables, bins), in which each event counts once, however many draws it has."""
    binned_draws = bin_draws(observables, edges, weights)
    return binned_draws.fill_histograms(binned_draws.compute_draw_weights())


def compute_uniform_edges(names: Iterable[str], bin_count: int) -> FeatureDict:
    """Return the edges of `bin_count` uniform bins over the range of each parton-level observable."""
    edges = {}
    for name in names:
        observable = parton_level_observables.OBSERVABLES[name]
        edges[name] = np.linspace(observable.low, observable.high, bin_count + 1)
    return edges
