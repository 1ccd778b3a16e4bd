"""The ellipse of neutrino momenta that put a W boson and a top quark on their mass shells."""

import math

from reco.compiled import inline_kernel
from reco.scalar_momentum import Momentum, combine_momenta, dot_minkowski

# The relative tolerance between two forms of |ℓ × b|². Rounding exceeds it for collinear or huge input.
_CONSISTENCY_TOLERANCE = 1e-6


@inline_kernel
def compute_ellipse(lepton: Momentum, b: Momentum, m_top: float, m_w: float) -> tuple[Momentum, Momentum, Momentum]:
    """Return (C, A, B), such that the neutrino is ν = C + A cos θ + B sin θ. A and B are NaN if there is none.

    The mass shells fix the Minkowski products ν·ℓ and ν·b (`nu_l`, `nu_b`), and so ν's part C = x ℓ + y b in the plane
    of ℓ and b. The remainder is orthogonal to both, with the length that makes ν massless. θ is the azimuth in the
    rest frame of ℓ + b, so phase space is uniform in it. `ll`, `lb` and `bb` are ℓ·ℓ, ℓ·b and b·b.
    """
    ll = dot_minkowski(lepton, lepton)
    lb = dot_minkowski(lepton, b)
    bb = dot_minkowski(b, b)
    gram = lb * lb - ll * bb
    inverse_gram = 1.0 / gram
    nu_l = 0.5 * (m_w * m_w - ll)
    nu_b = 0.5 * (m_top * m_top - m_w * m_w - bb) - lb
    x = (nu_b * lb - nu_l * bb) * inverse_gram
    y = (nu_l * lb - nu_b * ll) * inverse_gram
    centre = combine_momenta(x, lepton, y, b)

    # A is along u ℓ + v b − (1, 0, 0, 0), where u ℓ + v b is the time axis projected on the plane. A and C nearly
    # cancel for a soft neutrino, and so do their rounding errors, as long as both come from the same three products.
    lepton_energy, lx, ly, lz = lepton
    b_energy, bx, by, bz = b
    u = (b_energy * lb - lepton_energy * bb) * inverse_gram
    v = (lepton_energy * lb - b_energy * ll) * inverse_gram
    time_component = u * lepton_energy + v * b_energy - 1.0
    # B is along the spatial normal n = ℓ × b.
    nx = ly * bz - lz * by
    ny = lz * bx - lx * bz
    nz = lx * by - ly * bx
    normal_squared = nx * nx + ny * ny + nz * nz
    is_consistent = abs(gram * time_component - normal_squared) < _CONSISTENCY_TOLERANCE * normal_squared
    is_physical = is_consistent & (lepton_energy > 0.0) & (b_energy > 0.0) & (centre[0] > 0.0)
    major_scale = math.sqrt((x * nu_l + y * nu_b if is_physical else math.nan) / time_component)
    minor_scale = major_scale * math.sqrt(inverse_gram)
    _, ax, ay, az = combine_momenta(major_scale * u, lepton, major_scale * v, b)
    major = (major_scale * time_component, ax, ay, az)
    minor = (0.0, minor_scale * nx, minor_scale * ny, minor_scale * nz)
    return centre, major, minor
