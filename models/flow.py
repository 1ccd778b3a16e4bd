"""A conditional normalizing flow of spline coupling layers, on real and periodic dimensions (arXiv:2308.00027).

Points have shape (dimensions, N), and conditions (features, N). The latent density is a standard normal in the real
dimensions, and uniform on [−π, π] in the periodic ones.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from models.layers import ColumnLinear
from models.splines import RationalQuadraticSpline, count_parameters, wrap_angle

# The MINSTD linear congruential generator, whose sequence doesn't depend on any library's version.
_MINSTD_MULTIPLIER = 48271
_MINSTD_MODULUS = 2**31 - 1
_MAX_LOG_SCALE = 1.5  # of one coupling layer's affine map


class _AffineSpline:
    """A shift and a scaling, followed by a spline. A periodic dimension is not scaled.

    A spline alone must move all its knots to follow the mean of a narrow conditional density, which it learns slowly.

    Args:
        parameters: Those of a `RationalQuadraticSpline` without rotation, then the shift and the raw log scale.
        periodic: Whether each dimension is periodic, of shape (D, 1).
    """

    def __init__(self, parameters: Tensor, periodic: Tensor) -> None:
        spline_parameters, shift, raw_log_scale = parameters.split([len(parameters) - 2, 1, 1])
        self._spline = RationalQuadraticSpline(spline_parameters, periodic)
        self._periodic = periodic
        self._shift = shift.squeeze(0)
        self._log_scale = raw_log_scale.squeeze(0).tanh() * (_MAX_LOG_SCALE * ~periodic)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return y, of shape (D, N), and the log-determinant of the Jacobian, of shape (N,)."""
        y, log_determinant = self._spline.forward((x + self._shift) * self._log_scale.exp())
        return y, log_determinant + self._log_scale.sum(dim=0)

    def inverse(self, y: Tensor) -> Tensor:
        """Return x, of shape (D, N)."""
        x = self._spline.inverse(y) / self._log_scale.exp() - self._shift
        return torch.where(self._periodic, wrap_angle(x), x)


class CouplingLayer(nn.Module):
    """A layer that transforms the dimensions in `mask`, by splines that depend on the others and on the condition."""

    transformed_indices: Tensor
    real_input_indices: Tensor
    periodic_input_indices: Tensor
    periodic: Tensor

    def __init__(
        self,
        mask: Tensor,
        periodic: Tensor,
        *,
        condition_width: int,
        widths: Sequence[int],
        bin_count: int,
        prior_log_variance: float | None,
        is_affine: bool,
        is_gated: bool,
    ) -> None:
        super().__init__()
        self._bijection_class = _AffineSpline if is_affine else RationalQuadraticSpline
        self.register_buffer("transformed_indices", mask.nonzero()[:, 0], persistent=False)
        self.register_buffer("real_input_indices", (~mask & ~periodic).nonzero()[:, 0], persistent=False)
        self.register_buffer("periodic_input_indices", (~mask & periodic).nonzero()[:, 0], persistent=False)
        self.register_buffer("periodic", periodic[mask, None], persistent=False)
        input_width = len(self.real_input_indices) + 2 * len(self.periodic_input_indices) + condition_width
        parameter_count = count_parameters(bin_count, with_rotation=not is_affine) + 2 * is_affine
        output_width = parameter_count * len(self.transformed_indices)
        self.hidden = nn.ModuleList(
            ColumnLinear(*sizes, prior_log_variance=prior_log_variance) for sizes in pairwise((input_width, *widths))
        )
        self.last = ColumnLinear(widths[-1], output_width, prior_log_variance=prior_log_variance, zero_init=True)
        self.gate = (
            ColumnLinear(condition_width, widths[0], prior_log_variance=prior_log_variance) if is_gated else None
        )

    def _compute_spline_parameters(self, x: Tensor, condition: Tensor) -> Tensor:
        """Evaluate the conditioner network on `condition` and the dimensions of `x` that the layer leaves unchanged."""
        angles = x.index_select(0, self.periodic_input_indices)
        hidden = torch.cat([x.index_select(0, self.real_input_indices), angles.cos(), angles.sin(), condition])
        for index, layer in enumerate(self.hidden):
            hidden = layer(hidden)
            gate = self.gate if index == 0 else None
            hidden = hidden.relu_() if gate is None else hidden * (1 + gate(condition))
        return self.last(hidden).to(x.dtype).unflatten(0, (-1, len(self.transformed_indices)))

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Return the transformed points, and the (N,) log-determinant of the Jacobian."""
        parameters = self._compute_spline_parameters(x, condition)
        with torch.autocast(x.device.type, enabled=False):
            bijection = self._bijection_class(parameters, self.periodic)
            transformed, log_determinant = bijection.forward(x.index_select(0, self.transformed_indices))
        return x.index_copy(0, self.transformed_indices, transformed), log_determinant

    def inverse(self, y: Tensor, condition: Tensor) -> Tensor:
        """Return the points that `forward` maps to `y`."""
        parameters = self._compute_spline_parameters(y, condition)
        with torch.autocast(y.device.type, enabled=False):
            bijection = self._bijection_class(parameters, self.periodic)
            transformed = bijection.inverse(y.index_select(0, self.transformed_indices))
        return y.index_copy(0, self.transformed_indices, transformed)


def _build_coupling_masks(dimension_count: int, block_count: int) -> list[Tensor]:
    """Return each block's mask: a pseudo-random half of the dimensions, then its complement, and so on.

    Saved flows don't store their masks, so they depend on this exact sequence.
    """
    masks = []
    state = 1
    for _ in range(0, block_count, 2):
        sort_keys = []
        for _ in range(dimension_count):
            state = state * _MINSTD_MULTIPLIER % _MINSTD_MODULUS
            sort_keys.append(state)
        mask = torch.tensor(sort_keys).argsort().argsort() < dimension_count // 2
        masks += [mask, ~mask]
    return masks[:block_count]


class SplineFlow(nn.Module):
    """A conditional normalizing flow, which is the identity when initialised.

    Args:
        periodic: Whether each dimension is an angle in [−π, π].
        condition_width: The number of features of the condition.
        block_count: The number of coupling layers.
        widths: The widths of each coupling layer's hidden layers.
        bin_count: The number of bins of each spline.
        prior_log_variance: The log variance of the weights' Gaussian prior, or None for deterministic weights.
        is_affine: Whether each spline follows a shift and a scaling.
        is_gated: Whether each first hidden layer is multiplied by a linear function of the condition, in place of its
            ReLU. The correlations of the dimensions then depend directly on the condition.
    """

    periodic: Tensor

    def __init__(
        self,
        periodic: Sequence[bool],
        condition_width: int,
        block_count: int,
        widths: Sequence[int],
        bin_count: int,
        prior_log_variance: float | None = None,
        *,
        is_affine: bool = False,
        is_gated: bool = False,
    ) -> None:
        super().__init__()
        periodic_mask = torch.tensor(periodic)
        self.register_buffer("periodic", periodic_mask[:, None], persistent=False)
        self.couplings = nn.ModuleList(
            CouplingLayer(
                mask,
                periodic_mask,
                condition_width=condition_width,
                widths=widths,
                bin_count=bin_count,
                prior_log_variance=prior_log_variance,
                is_affine=is_affine,
                is_gated=is_gated,
            )
            for mask in _build_coupling_masks(len(periodic), block_count)
        )

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent points, and the (N,) log-determinant of the Jacobian."""
        total_log_determinant = x.new_zeros(x.shape[1])
        for coupling in self.couplings:
            x, log_determinant = coupling(x, condition)
            total_log_determinant = total_log_determinant + log_determinant
        return x, total_log_determinant

    def inverse(self, latent: Tensor, condition: Tensor) -> Tensor:
        """Return the points that `forward` maps to `latent`."""
        x = latent
        for coupling in reversed(self.couplings):
            assert isinstance(coupling, CouplingLayer)
            x = coupling.inverse(x, condition)
        return x

    def compute_log_density(self, x: Tensor, condition: Tensor) -> Tensor:
        """Return log p(x | condition), of shape (N,)."""
        latent, log_determinant = self(x, condition)
        log_normal = -0.5 * (latent.square() + math.log(2 * math.pi))
        log_uniform = -math.log(2 * math.pi)
        return torch.where(self.periodic, log_uniform, log_normal).sum(dim=0) + log_determinant

    def sample(self, uniform: Tensor, condition: Tensor) -> Tensor:
        """Transform `uniform`, (dimensions, N) random numbers in (0, 1), to samples of p(x | condition)."""
        normal = torch.special.ndtri(uniform.clamp(1e-7, 1 - 1e-7))
        return self.inverse(torch.where(self.periodic, (2 * uniform - 1) * math.pi, normal), condition)
