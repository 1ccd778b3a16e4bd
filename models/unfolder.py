"""The unfolding model: a conditional flow, with the networks that compute its condition."""

import torch
from torch import Tensor, nn

from models.flow import SplineFlow
from models.layers import AssignmentLayer, ColumnLinear, repeat_by_event, sum_by_event
from models.normalization import ConditionalNormalization

EMBEDDING_WIDTH = 64
_ASSIGNMENT_WIDTH = 48
_HIDDEN_WIDTH = 192
_MAX_LOGIT = 10


class AssignmentClassifier(nn.Module):
    """A classifier for which of an event's assignments, and which of its variants, is nearest to the truth."""

    def __init__(
        self, top_feature_count: int, shared_feature_count: int, tops_exchangeable: bool, variant_count: int
    ) -> None:
        super().__init__()
        self.first = AssignmentLayer(
            top_feature_count, shared_feature_count, _ASSIGNMENT_WIDTH, tops_exchangeable=tops_exchangeable
        )
        self.second = nn.Linear(_ASSIGNMENT_WIDTH, _ASSIGNMENT_WIDTH)
        self.last = nn.Linear(_ASSIGNMENT_WIDTH, variant_count)

    def forward(
        self, even_features: Tensor, log_prior: Tensor, event_index: Tensor, event_count: int
    ) -> tuple[Tensor, Tensor]:
        """Classify the assignments of each event.

        Args:
            even_features: The CP-even features, of shape (assignments, features).
            log_prior: The logarithm of each assignment's prior probability, of shape (assignments, 1).
            event_index: The index of each assignment's event, of shape (assignments,).
            event_count: The number of events.

        Returns:
            The (assignments, variant_count) log probabilities, and an (event_count, width) summary that is invariant
            under permutations of the assignments.
        """
        dtype = even_features.dtype
        hidden = nn.functional.silu(self.second(self.first(even_features).sum(dim=1))).to(dtype)
        logits = _MAX_LOGIT * (self.last(hidden).to(dtype) / _MAX_LOGIT).tanh() + log_prior
        weights = logits.exp().sum(dim=1, keepdim=True)
        sums = sum_by_event(torch.cat([weights, weights * hidden], dim=1), event_index, event_count)
        log_probabilities = logits - repeat_by_event(sums[:, :1].log(), event_index)
        summary = sums[:, 1:] / sums[:, :1]
        return log_probabilities, summary


class Unfolder(nn.Module):
    """The density p(x | condition) of parton-level coordinates x, of shape (dimensions, N).

    Args:
        flow: The flow on the normalised coordinates.
        assignment_classifier: If not None, the condition describes one assignment, and is embedded first.
        feature_count: The number of features of the condition, without the classifier's summary.
        prior_log_variances: The log variances of the weights' priors, in the last embedding layer and in the
            earlier ones. None gives deterministic weights.
        reweighting_size: The length of the buffer `tilt`, which stores the posterior reweighting's coefficients for
            the code that samples from this model.
    """

    tilt: Tensor

    def __init__(
        self,
        flow: SplineFlow,
        assignment_classifier: AssignmentClassifier | None,
        feature_count: int,
        prior_log_variances: tuple[float | None, ...],
        reweighting_size: int,
    ) -> None:
        super().__init__()
        self.register_buffer("tilt", torch.zeros(reweighting_size))
        self.flow = flow
        self.chooser = assignment_classifier
        self.centring = ConditionalNormalization(flow.periodic, EMBEDDING_WIDTH if assignment_classifier else 0)
        if assignment_classifier:
            last_prior, hidden_prior = prior_log_variances
            input_width = feature_count + _ASSIGNMENT_WIDTH
            self.hidden = ColumnLinear(input_width, _HIDDEN_WIDTH, prior_log_variance=hidden_prior)
            self.narrow = ColumnLinear(_HIDDEN_WIDTH, EMBEDDING_WIDTH, prior_log_variance=hidden_prior)
            self.embedding = ColumnLinear(EMBEDDING_WIDTH, EMBEDDING_WIDTH, prior_log_variance=last_prior)

    def embed_condition(self, condition: Tensor) -> Tensor:
        """Return the embedding of the (features, N) `condition`. Without a classifier, that is `condition` itself."""
        if self.chooser is None:
            return condition
        bottleneck = self.narrow(nn.functional.silu(self.hidden(condition)))
        return (bottleneck + self.embedding(nn.functional.silu(bottleneck))).to(condition.dtype)

    def compute_log_density(self, x: Tensor, estimate: Tensor, embedding: Tensor) -> Tensor:
        """Return log p(x | condition), of shape (N,). `estimate` holds the reconstructed values of `x`."""
        normalised, log_determinant = self.centring(x, estimate, embedding)
        return self.flow.compute_log_density(normalised, embedding) + log_determinant

    def sample(self, uniform: Tensor, estimate: Tensor, embedding: Tensor) -> Tensor:
        """Transform `uniform`, (dimensions, N) random numbers in (0, 1), to samples of p(x | condition)."""
        return self.centring.inverse(self.flow.sample(uniform, embedding), estimate, embedding)

    def _get_bayesian_layers(self) -> list[ColumnLinear]:
        return [module for module in self.modules() if isinstance(module, ColumnLinear) and module.is_bayesian]

    def compute_kl_divergence(self) -> Tensor | float:
        """Return the Kullback-Leibler divergence of all Bayesian weights from their priors."""
        return sum((layer.compute_kl_divergence() for layer in self._get_bayesian_layers()), 0.0)

    def sample_weights(self, seed: int | None) -> None:
        """Fix one sample of the Bayesian weights for evaluation. If `seed` is None, restore their means."""
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        for layer in self._get_bayesian_layers():
            layer.sample_weights(generator)
