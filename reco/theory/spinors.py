"""Dirac algebra for numba kernels, in the chiral basis.

A four-vector is a tuple (E, x, y, z). A spinor ψ is a tuple of four complex numbers, the two left-handed ones first.
"""

import math

from reco.compiled import inline_kernel

FourVector = tuple[float, float, float, float]
Spinor = tuple[complex, complex, complex, complex]


@inline_kernel
def contract_vectors(p: FourVector, q: FourVector) -> float:
    """Return the Minkowski product p·q, with the metric (+, −, −, −)."""
    return p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3]


@inline_kernel
def combine_vectors(a: float, p: FourVector, b: float, q: FourVector) -> FourVector:
    """Return the linear combination a p + b q."""
    return a * p[0] + b * q[0], a * p[1] + b * q[1], a * p[2] + b * q[2], a * p[3] + b * q[3]


@inline_kernel
def add_spinors(psi: Spinor, chi: Spinor) -> Spinor:
    return psi[0] + chi[0], psi[1] + chi[1], psi[2] + chi[2], psi[3] + chi[3]


@inline_kernel
def _scale_complex(x: float, z: complex) -> complex:
    """Return x z. The operator `*` would first convert `x` to complex, which doubles the multiplications."""
    return complex(x * z.real, x * z.imag)


@inline_kernel
def apply_slash(p: FourVector, psi: Spinor) -> Spinor:
    """Return p̸ ψ."""
    p_plus = p[0] + p[3]
    p_minus = p[0] - p[3]
    p_perp = complex(p[1], p[2])
    return (
        _scale_complex(p_minus, psi[2]) - p_perp.conjugate() * psi[3],
        _scale_complex(p_plus, psi[3]) - p_perp * psi[2],
        _scale_complex(p_plus, psi[0]) + p_perp.conjugate() * psi[1],
        _scale_complex(p_minus, psi[1]) + p_perp * psi[0],
    )


@inline_kernel
def apply_projector(p: FourVector, mass: float, psi: Spinor, factor: float) -> Spinor:
    """Return factor × (p̸ + m) ψ."""
    p_slash_psi = apply_slash(p, psi)
    return (
        _scale_complex(factor, p_slash_psi[0] + _scale_complex(mass, psi[0])),
        _scale_complex(factor, p_slash_psi[1] + _scale_complex(mass, psi[1])),
        _scale_complex(factor, p_slash_psi[2] + _scale_complex(mass, psi[2])),
        _scale_complex(factor, p_slash_psi[3] + _scale_complex(mass, psi[3])),
    )


@inline_kernel
def apply_propagator(p: FourVector, mass: float, psi: Spinor) -> Spinor:
    """Return (p̸ + m) ψ / (p² − m²)."""
    return apply_projector(p, mass, psi, 1.0 / (contract_vectors(p, p) - mass * mass))


@inline_kernel
def apply_i_gamma_5(psi: Spinor) -> Spinor:
    """Return iγ₅ ψ."""
    return (
        complex(psi[0].imag, -psi[0].real),
        complex(psi[1].imag, -psi[1].real),
        complex(-psi[2].imag, psi[2].real),
        complex(-psi[3].imag, psi[3].real),
    )


@inline_kernel
def contract_spinors(chi: Spinor, psi: Spinor) -> complex:
    """Return the scalar bilinear χ̄ ψ."""
    return (
        chi[2].conjugate() * psi[0]
        + chi[3].conjugate() * psi[1]
        + chi[0].conjugate() * psi[2]
        + chi[1].conjugate() * psi[3]
    )


@inline_kernel
def build_right_handed_spinor(p: FourVector) -> Spinor:
    """Return the right-handed spinor of a massless particle of momentum `p`, up to a phase."""
    norm = math.sqrt(p[0] + abs(p[3]))
    large_component = complex(norm, 0.0)
    small_component = complex(p[1] / norm, p[2] / norm)
    if p[3] >= 0:
        return 0j, 0j, large_component, small_component
    return 0j, 0j, small_component.conjugate(), large_component


@inline_kernel
def compute_current(chi: Spinor, psi: Spinor, factor: complex) -> FourVector:
    """Return the real part of factor × χ̄ γ^μ ψ."""
    return (
        (factor * contract_spinors(chi, apply_slash((1.0, 0.0, 0.0, 0.0), psi))).real,
        (factor * contract_spinors(chi, apply_slash((0.0, -1.0, 0.0, 0.0), psi))).real,
        (factor * contract_spinors(chi, apply_slash((0.0, 0.0, -1.0, 0.0), psi))).real,
        (factor * contract_spinors(chi, apply_slash((0.0, 0.0, 0.0, -1.0), psi))).real,
    )
