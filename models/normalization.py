"""The first transformation of an unfolding flow, which brings the coordinates to zero mean and unit scale."""

import torch
from torch import Tensor, nn

from models.layers import ColumnLinear
from models.splines import wrap_angle

_LINEAR_RANGE = 2.0  # in units of the scale; larger residuals are compressed logarithmically
_MAX_LOG_SCALE = 4
_MIN_SCALE = 1e-4
_MAD_TO_SIGMA = 1.48  # a Gaussian's standard deviation over its median absolute deviation


def _compute_median(x: Tensor) -> Tensor:
    """Return each row's median. `Tensor.median` also computes indices, which is not deterministic on a GPU."""
    return x.quantile(0.5, dim=1, keepdim=True, interpolation="lower")


class ConditionalNormalization(nn.Module):
    """A bijection from (D, N) coordinates to their residuals from an initial estimate, in units of the resolution.

    A real coordinate is shifted and scaled. A periodic one is rotated, and scaled by a Möbius transformation.

    Args:
        periodic: Whether each coordinate is periodic, of shape (D, 1).
        embedding_width: The width of the event's embedding, on which the shift and the scale depend. If it is 0,
            they are constants, the estimate is not used, and the tails are not compressed.

    Attributes:
        follows: 1 for each coordinate from which the estimate is subtracted, and otherwise 0.
        centre: The location of each coordinate's residuals in the training events.
        spread: Their scale.
        lowest: The lower bound on the output of `inverse`.
        highest: Its upper bound.
    """

    periodic: Tensor
    follows: Tensor
    centre: Tensor
    spread: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, periodic: Tensor, embedding_width: int) -> None:
        super().__init__()
        self.register_buffer("periodic", periodic, persistent=False)
        for name, value in (("follows", 0.0), ("centre", 0.0), ("spread", 1.0), ("lowest", -1e9), ("highest", 1e9)):
            self.register_buffer(name, torch.full(periodic.shape, value))
        self.layer = ColumnLinear(embedding_width, 2 * len(periodic), zero_init=True) if embedding_width else None

    def _compute_robust_statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return a location and a scale for each row of `x` that are insensitive to outliers."""
        circular_mean = torch.atan2(x.sin().mean(dim=1, keepdim=True), x.cos().mean(dim=1, keepdim=True))
        location = torch.where(self.periodic, circular_mean, _compute_median(x))
        residual = x - location
        deviation = torch.where(self.periodic, (0.5 * residual).tan().abs(), _MAD_TO_SIGMA * residual.abs())
        return location, _compute_median(deviation).clamp(min=_MIN_SCALE)

    def fit_statistics(self, x: Tensor, estimate: Tensor) -> None:
        """Set the buffers from training events. `estimate` is subtracted where that reduces the scale by 10%."""
        minimum = x.amin(dim=1, keepdim=True)
        maximum = x.amax(dim=1, keepdim=True)
        margin = 0.25 * (maximum - minimum)
        self.lowest.copy_(minimum - margin)
        self.highest.copy_(maximum + margin)
        if self.layer is None:
            self.centre.copy_(x.mean(dim=1, keepdim=True) * ~self.periodic)
            self.spread.copy_(torch.where(self.periodic, 1.0, x.std(dim=1, keepdim=True).clamp(min=_MIN_SCALE)))
            return
        _, raw_scale = self._compute_robust_statistics(x)
        _, residual_scale = self._compute_robust_statistics(x - estimate)
        self.follows.copy_(residual_scale < 0.9 * raw_scale)
        location, scale = self._compute_robust_statistics(x - self.follows * estimate)
        self.centre.copy_(location)
        self.spread.copy_(scale)

    def _compute_location_and_scale(self, estimate: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        if self.layer is None:
            return self.centre, self.spread
        shift, log_scale = self.layer(embedding).to(estimate.dtype).chunk(2)
        location = self.centre + self.follows * estimate + shift * self.spread
        scale = self.spread * (_MAX_LOG_SCALE * (log_scale / _MAX_LOG_SCALE).tanh()).exp()
        return location, scale

    def forward(self, x: Tensor, estimate: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normalised coordinates, and the (N,) log-determinant of the Jacobian."""
        location, scale = self._compute_location_and_scale(estimate, embedding)
        residual = (x - location) / scale
        real_derivative = 1 / scale
        real = residual
        if self.layer is not None:
            real = _LINEAR_RANGE * (residual / _LINEAR_RANGE).asinh()
            real_derivative = real_derivative * (1 + (residual / _LINEAR_RANGE).square()).rsqrt()
        half_angle = 0.5 * wrap_angle(x - location)
        sine = half_angle.sin()
        scaled_cosine = scale * half_angle.cos()
        derivative = torch.where(self.periodic, scale / (sine.square() + scaled_cosine.square()), real_derivative)
        y = torch.where(self.periodic, 2 * torch.atan2(sine, scaled_cosine), real)
        return y, derivative.log().sum(dim=0)

    def inverse(self, y: Tensor, estimate: Tensor, embedding: Tensor) -> Tensor:
        """Return the coordinates that `forward` maps to `y`.

        Real ones are clamped near the training events' range. Far outside it, rounding errors corrupt the momenta.
        """
        location, scale = self._compute_location_and_scale(estimate, embedding)
        residual = y if self.layer is None else _LINEAR_RANGE * (y / _LINEAR_RANGE).sinh()
        real = location + scale * residual
        angle = wrap_angle(location + 2 * torch.atan2(scale * (0.5 * y).sin(), (0.5 * y).cos()))
        return torch.where(self.periodic, angle, real.clamp(self.lowest, self.highest))
