"""Operations on a single four-momentum, held as a tuple (E, px, py, pz), for use inside kernels."""

from reco.arrays import Floats
from reco.compiled import Pointer, inline_kernel

Momentum = tuple[float, float, float, float]


@inline_kernel
def get_momentum(momenta: Floats, index: int) -> Momentum:
    """Return column `index` of a (4, N) array."""
    return momenta[0, index], momenta[1, index], momenta[2, index], momenta[3, index]


@inline_kernel
def load_strided(pointer: Pointer, start: int, stride: int) -> Momentum:
    """Load four values that lie `stride` items apart."""
    return pointer[start], pointer[start + stride], pointer[start + 2 * stride], pointer[start + 3 * stride]


@inline_kernel
def store_strided(pointer: Pointer, start: int, stride: int, values: Momentum) -> None:
    """Store four values `stride` items apart."""
    pointer[start], pointer[start + stride], pointer[start + 2 * stride], pointer[start + 3 * stride] = values


@inline_kernel
def dot_minkowski(p: Momentum, q: Momentum) -> float:
    """Return p·q in the metric (+, −, −, −)."""
    return p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3]


@inline_kernel
def combine_momenta(x: float, p: Momentum, y: float, q: Momentum) -> Momentum:
    """Return the linear combination x p + y q."""
    return x * p[0] + y * q[0], x * p[1] + y * q[1], x * p[2] + y * q[2], x * p[3] + y * q[3]
