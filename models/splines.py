"""Monotonic rational-quadratic splines (arXiv:1906.04032), optionally periodic (arXiv:2308.00027, section 2.2).

The symbols are those of section 3.1 of arXiv:1906.04032. Bin k runs from the knot (x_k, y_k) to (x_{k+1}, y_{k+1}),
with the derivatives δ_k and δ_{k+1} there. Its width is w, its height h, its mean slope s = h / w, and the position
within it is ξ = (x − x_k) / w. The bins cover the unit square, to which each dimension's interval is scaled.

Events are on the last axis, so that every operation is vectorised over them.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

TAIL_BOUND = 5.0  # B in the paper
_MIN_BIN_SIZE = 1e-3
_MIN_DERIVATIVE = 1e-3
# With this offset, an unconstrained parameter of 0 gives a derivative of 1.
_DERIVATIVE_OFFSET = math.log(math.expm1(1.0 - _MIN_DERIVATIVE))
_X_AXIS = 0
_Y_AXIS = 1


def wrap_angle(angle: Tensor) -> Tensor:
    """Return the equivalent angle in [−π, π)."""
    return torch.remainder(angle + math.pi, 2 * math.pi) - math.pi


def count_parameters(bin_count: int, *, with_rotation: bool = True) -> int:
    """Return the parameter count of one dimension: widths, heights, derivatives, and a periodic one's rotation."""
    return 3 * bin_count + with_rotation


class _Bin(NamedTuple):
    """The bin that contains each point. Every field has shape (D, N)."""

    w: Tensor
    h: Tensor
    x_k1: Tensor  # x_{k+1}
    y_k1: Tensor  # y_{k+1}
    delta_k: Tensor
    delta_k1: Tensor  # δ_{k+1}
    s: Tensor
    delta_excess: Tensor  # δ_{k+1} + δ_k − 2s, which is 0 for a linear bin


def _evaluate_forward(bin_k: _Bin, xi: Tensor, xi_product: Tensor, denominator: Tensor) -> Tensor:
    """Return y (eq. 4), given `xi_product` = ξ(1 − ξ) and that equation's `denominator`."""
    y_k = bin_k.y_k1 - bin_k.h
    return y_k + bin_k.h * (bin_k.s * xi * xi + bin_k.delta_k * xi_product) / denominator


def _evaluate_log_derivative(bin_k: _Bin, xi: Tensor, xi_product: Tensor, denominator: Tensor) -> Tensor:
    """Return log(dy/dx) (eq. 5), from the same arguments as `_evaluate_forward`."""
    prefactor = (bin_k.s / denominator).square()
    polynomial = bin_k.delta_k1 * xi * xi + 2 * bin_k.s * xi_product + bin_k.delta_k * (1 - xi).square()
    return (prefactor * polynomial).log()


def _evaluate_inverse(bin_k: _Bin, y: Tensor) -> Tensor:
    """Return x, from the root ξ = 2c / (−b − √(b² − 4ac)) of aξ² + bξ + c = 0 (eqs. 6 to 8, divided by h)."""
    relative_y = (y - (bin_k.y_k1 - bin_k.h)) / bin_k.h
    b = bin_k.delta_k - relative_y * bin_k.delta_excess
    a = bin_k.s - b
    # c = −s × relative_y
    discriminant = b * b + 4 * a * bin_k.s * relative_y
    xi = (2 * bin_k.s * relative_y / (b + discriminant.clamp(min=0).sqrt())).clamp(0.0, 1.0)
    return bin_k.x_k1 - bin_k.w * (1 - xi)


class RationalQuadraticSpline:
    """An element-wise bijection of (D, N) points, with its own parameters for each element.

    A periodic dimension maps the circle [−π, π] to itself, with equal derivatives at both ends, and may be rotated.
    A real dimension maps [−B, B] to itself, with derivative 1 at both ends, and is the identity outside.

    Args:
        parameters: The unconstrained parameters, of shape (`count_parameters(…)`, D, N).
        periodic: Whether each dimension is periodic, of shape (D, 1).
    """

    def __init__(self, parameters: Tensor, periodic: Tensor) -> None:
        self._periodic = periodic
        self._bin_count, rotation_count = divmod(len(parameters), 3)
        row_counts = [2 * self._bin_count, self._bin_count, 1][: 2 + rotation_count]
        size_logits, self._raw_derivatives, *rotation = parameters.split(row_counts)
        self._half_range = torch.where(periodic, parameters.new_full((), math.pi), TAIL_BOUND)
        self._rotation = rotation[0][0] * periodic if rotation else None

        # The sizes and upper edges of the bins, on the x and the y axis, have shape (2, bin_count, D, N).
        fractions = size_logits.unflatten(0, (2, self._bin_count)).softmax(dim=1)
        self._sizes = fractions * (1.0 - _MIN_BIN_SIZE * self._bin_count) + _MIN_BIN_SIZE
        cumulative_sum_matrix = parameters.new_ones(self._bin_count, self._bin_count).tril()
        self._upper_edges = (cumulative_sum_matrix @ self._sizes.flatten(2)).view_as(self._sizes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return y, of shape (D, N), and the log-determinant of the Jacobian, of shape (N,)."""
        unit_x, in_range = self._scale_to_unit_interval(torch.where(self._periodic, wrap_angle(x), x))
        bin_k = self._find_bin(unit_x, _X_AXIS)
        xi = (unit_x - (bin_k.x_k1 - bin_k.w)) / bin_k.w
        xi_product = xi * (1 - xi)
        denominator = bin_k.s + bin_k.delta_excess * xi_product
        y = self._scale_from_unit_interval(_evaluate_forward(bin_k, xi, xi_product, denominator))
        log_derivative = _evaluate_log_derivative(bin_k, xi, xi_product, denominator)
        y = torch.where(in_range, y, x)
        if self._rotation is not None:
            y = torch.where(self._periodic, wrap_angle(y + self._rotation), y)
        return y, (log_derivative * in_range).sum(dim=0)

    def inverse(self, y: Tensor) -> Tensor:
        """Return x, of shape (D, N)."""
        unrotated = y if self._rotation is None else torch.where(self._periodic, wrap_angle(y - self._rotation), y)
        unit_y, in_range = self._scale_to_unit_interval(unrotated)
        x = self._scale_from_unit_interval(_evaluate_inverse(self._find_bin(unit_y, _Y_AXIS), unit_y))
        return torch.where(in_range, x, y)

    def _scale_to_unit_interval(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return `values` scaled and clamped to [0, 1], and whether each is within the spline's range."""
        in_range = self._periodic | (values.detach().abs() < TAIL_BOUND)
        return (values / (2 * self._half_range) + 0.5).clamp(0.0, 1.0), in_range

    def _scale_from_unit_interval(self, unit_values: Tensor) -> Tensor:
        return (unit_values - 0.5) * (2 * self._half_range)

    def _find_bin(self, unit_values: Tensor, axis: int) -> _Bin:
        """Return the bin that contains each of `unit_values` on `axis`."""
        inner_edges = self._upper_edges.detach()[axis, :-1]
        k = (unit_values.detach() - inner_edges).sign_().relu_().sum(dim=0).long()
        k_on_both_axes = k.expand(2, 1, -1, -1)
        w, h = self._sizes.gather(1, k_on_both_axes)[:, 0]
        x_k1, y_k1 = self._upper_edges.gather(1, k_on_both_axes)[:, 0]
        # The last knot shares the first knot's derivative, which is fixed to 1 in a real dimension.
        knot_indices = torch.stack([k, (k + 1) % self._bin_count])
        raw_derivatives = self._raw_derivatives.gather(0, knot_indices) * (self._periodic | (knot_indices > 0))
        delta_k, delta_k1 = _MIN_DERIVATIVE + nn.functional.softplus(raw_derivatives + _DERIVATIVE_OFFSET)
        s = h / w
        return _Bin(w, h, x_k1, y_k1, delta_k, delta_k1, s, delta_excess=delta_k + delta_k1 - 2 * s)
