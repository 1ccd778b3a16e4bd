"""Solve for both neutrinos of a dileptonic top pair from the mass shells and the MET (arXiv:2405.16499, eq. 7, 8).

Each neutrino lies on an ellipse, C + A cos θ + B sin θ. Let (c, s) be the cosine and sine of the first ellipse's angle,
and (u, v) those of the second's. The MET makes the second an affine function of the first:

    u = u0 + uc c + us s,    v = v0 + vc c + vs s.

The constraint u² + v² = 1 is then a quartic in the tangent of half the first angle. Its residual is u² + v² − 1.

Events are solved in blocks. One scratch array holds a row for each quantity, with a lane for each event of the block.
All loops over lanes are short and free of branches, so that LLVM vectorises them.
"""

import math
from typing import Any

from reco.arrays import (
    Floats,
    allocate_aligned,
    check_equal_lengths,
    to_event_values,
    to_four_momenta,
    to_transverse_momenta,
)
from reco.compiled import Pointer, get_pointer, inline_kernel, kernel, prefetch_item, run_in_threads
from reco.dilepton import quartic
from reco.dilepton.ellipse import compute_ellipse
from reco.partons import M_TOP, M_W
from reco.scalar_momentum import Momentum, load_strided, store_strided

_BLOCK = 32  # events in a block, and so lanes in a row

# Offsets into the scratch array. As constants, they prove to LLVM that the rows don't overlap.
_ELLIPSE = 0  # 12 rows for each top: C, A, B
_AFFINE_MAP = 24 * _BLOCK  # 6 rows: u0, uc, us, v0, vc, vs
_SIGN = 30 * _BLOCK  # −1 where the first angle is measured from π
_SWAPPED = 31 * _BLOCK  # 1 where the antineutrino's ellipse is the first
_QUARTIC = 32 * _BLOCK  # 4 rows: shift, p, q, r
_CUBIC = 36 * _BLOCK  # 3 rows: m, n, w; the resolvent's root z then replaces m
_TANGENT = 39 * _BLOCK  # 1 row for each root
_ANGLES = 43 * _BLOCK  # 4 rows for each root: the neutrino's cosine and sine, then the antineutrino's
_MASSES = 59 * _BLOCK  # 2 rows: m_top and m_w, where all events share a mass
_SCRATCH_SIZE = 61 * _BLOCK

_MAX_SERIAL_EVENTS = 20_000  # solving these takes less time than starting a thread

# Limits on the absolute residual, which is the only constraint that a root can violate.
_MAX_UNREFINED_RESIDUAL = 1e-9
_MAX_ACCEPTED_RESIDUAL = 1e-7


@inline_kernel
def _store_rows(scratch: Pointer, start: int, values: Momentum) -> None:
    """Store four values in one lane of four consecutive rows."""
    store_strided(scratch, start, _BLOCK, values)


@inline_kernel
def _load_rows(scratch: Pointer, start: int) -> Momentum:
    """Load one lane of four consecutive rows."""
    return load_strided(scratch, start, _BLOCK)


@inline_kernel
def _fill_ellipses(
    scratch: Pointer, side: int, leptons: Pointer, b_jets: Pointer, m_top: Pointer, m_w: Pointer, lane_count: int
) -> None:
    """Fill the `_ELLIPSE` rows of the top (`side` 0) or the antitop (1)."""
    start = _ELLIPSE + 12 * _BLOCK * side
    for lane in range(lane_count):
        lepton = load_strided(leptons, 4 * lane, 1)
        b = load_strided(b_jets, 4 * lane, 1)
        centre, major, minor = compute_ellipse(lepton, b, m_top[lane], m_w[lane])
        _store_rows(scratch, start + lane, centre)
        _store_rows(scratch, start + 4 * _BLOCK + lane, major)
        _store_rows(scratch, start + 8 * _BLOCK + lane, minor)


@inline_kernel
def _load_transverse_axes(scratch: Pointer, start: int) -> Momentum:
    """Load (Ax, Ay, Bx, By) of the ellipse at `start`."""
    return (
        scratch[start + 5 * _BLOCK],
        scratch[start + 6 * _BLOCK],
        scratch[start + 9 * _BLOCK],
        scratch[start + 10 * _BLOCK],
    )


@inline_kernel
def _fill_affine_map(scratch: Pointer, met: Pointer, lane_count: int) -> None:
    """Fill the `_AFFINE_MAP` and `_SWAPPED` rows.

    With the transverse axes a, b of the first ellipse and c, d of the second, and (x, y) the MET less both centres,
    this solves c u + d v = (x, y) − a cos θ − b sin θ for u and v.
    """
    for lane in range(lane_count):
        nu_axes = _load_transverse_axes(scratch, _ELLIPSE + lane)
        nubar_axes = _load_transverse_axes(scratch, _ELLIPSE + 12 * _BLOCK + lane)
        nu_area = nu_axes[0] * nu_axes[3] - nu_axes[1] * nu_axes[2]
        nubar_area = nubar_axes[0] * nubar_axes[3] - nubar_axes[1] * nubar_axes[2]
        # Inverting the ellipse with the larger transverse area keeps the roots apart.
        is_swapped = abs(nu_area) > abs(nubar_area)
        ax, ay, bx, by = nubar_axes if is_swapped else nu_axes
        cx, cy, dx, dy = nu_axes if is_swapped else nubar_axes
        inverse_area = 1.0 / (nu_area if is_swapped else nubar_area)
        x = met[2 * lane] - scratch[_ELLIPSE + _BLOCK + lane] - scratch[_ELLIPSE + 13 * _BLOCK + lane]
        y = met[2 * lane + 1] - scratch[_ELLIPSE + 2 * _BLOCK + lane] - scratch[_ELLIPSE + 14 * _BLOCK + lane]
        scratch[_AFFINE_MAP + lane] = (dy * x - dx * y) * inverse_area
        scratch[_AFFINE_MAP + _BLOCK + lane] = (dx * ay - dy * ax) * inverse_area
        scratch[_AFFINE_MAP + 2 * _BLOCK + lane] = (dx * by - dy * bx) * inverse_area
        scratch[_AFFINE_MAP + 3 * _BLOCK + lane] = (cx * y - cy * x) * inverse_area
        scratch[_AFFINE_MAP + 4 * _BLOCK + lane] = (cy * ax - cx * ay) * inverse_area
        scratch[_AFFINE_MAP + 5 * _BLOCK + lane] = (cy * bx - cx * by) * inverse_area
        scratch[_SWAPPED + lane] = 1.0 if is_swapped else 0.0


@inline_kernel
def _load_affine_map(scratch: Pointer, lane: int) -> tuple[float, float, float, float, float, float]:
    """Load (u0, uc, us, v0, vc, vs)."""
    u0, uc, us, v0 = _load_rows(scratch, _AFFINE_MAP + lane)
    return u0, uc, us, v0, scratch[_AFFINE_MAP + 4 * _BLOCK + lane], scratch[_AFFINE_MAP + 5 * _BLOCK + lane]


@inline_kernel
def _fill_tangents(scratch: Pointer) -> None:
    """Build and solve the quartic, and fill the `_TANGENT` rows with its roots, or NaN."""
    for lane in range(_BLOCK):
        u0, uc, us, v0, vc, vs = _load_affine_map(scratch, lane)
        # The leading coefficient is the residual at the angle π. Measure the angle from the end of the major axis
        # that makes it the larger in magnitude.
        projection = u0 * uc + v0 * vc
        sign = -math.copysign(1.0, projection * (u0 * u0 + v0 * v0 + uc * uc + vc * vc - 1.0))
        u_at_pi = u0 - sign * uc
        v_at_pi = v0 - sign * vc
        u_at_zero = u0 + sign * uc
        v_at_zero = v0 + sign * vc
        depressed = quartic.depress_quartic(
            u_at_pi * u_at_pi + v_at_pi * v_at_pi - 1.0,
            4.0 * sign * (u_at_pi * us + v_at_pi * vs),
            2.0 * (u_at_pi * u_at_zero + v_at_pi * v_at_zero - 1.0) + 4.0 * (us * us + vs * vs),
            4.0 * sign * (u_at_zero * us + v_at_zero * vs),
            u_at_zero * u_at_zero + v_at_zero * v_at_zero - 1.0,
        )
        _store_rows(scratch, _QUARTIC + lane, depressed)
        scratch[_SIGN + lane] = sign
    for lane in range(_BLOCK):
        _, p, q, r = _load_rows(scratch, _QUARTIC + lane)
        m, n, w = quartic.estimate_resolvent_root(p, q, r)
        scratch[_CUBIC + lane] = m
        scratch[_CUBIC + _BLOCK + lane] = n
        scratch[_CUBIC + 2 * _BLOCK + lane] = w
    for _step in range(2):
        for index in range(_CUBIC, _CUBIC + _BLOCK):
            w = quartic.apply_halley_step(scratch[index], scratch[index + _BLOCK], scratch[index + 2 * _BLOCK])
            scratch[index + 2 * _BLOCK] = w
    for lane in range(_BLOCK):
        _, p, q, r = _load_rows(scratch, _QUARTIC + lane)
        scratch[_CUBIC + lane] = quartic.refine_resolvent_root(p, q, r, scratch[_CUBIC + 2 * _BLOCK + lane])
    for lane in range(_BLOCK):
        shift, p, q, r = _load_rows(scratch, _QUARTIC + lane)
        y0, y1, y2, y3 = quartic.solve_quadratic_factors(p, q, r, scratch[_CUBIC + lane])
        _store_rows(scratch, _TANGENT + lane, (y0 + shift, y1 + shift, y2 + shift, y3 + shift))


@inline_kernel
def _compute_angles(scratch: Pointer, lane: int, tangent: float) -> tuple[Momentum, float]:
    """Return (c, s, u, v) and the residual, for the `tangent` of half the first angle."""
    u0, uc, us, v0, vc, vs = _load_affine_map(scratch, lane)
    scale = scratch[_SIGN + lane] / (1.0 + tangent * tangent)
    c = (1.0 - tangent * tangent) * scale
    s = 2.0 * tangent * scale
    u = u0 + uc * c + us * s
    v = v0 + vc * c + vs * s
    return (c, s, u, v), u * u + v * v - 1.0


@inline_kernel
def _store_angles(scratch: Pointer, root: int, lane: int, angles: Momentum) -> None:
    """Store (c, s, u, v) in the `_ANGLES` rows, with the neutrino's pair first."""
    c, s, u, v = angles
    _store_rows(scratch, _ANGLES + 4 * _BLOCK * root + lane, (u, v, c, s) if scratch[_SWAPPED + lane] > 0.0 else angles)


@inline_kernel
def _fill_angles(scratch: Pointer, root: int) -> int:
    """Fill the `_ANGLES` rows of one root, and return the number of lanes that need refinement."""
    inaccurate_count = 0
    for lane in range(_BLOCK):
        angles, residual = _compute_angles(scratch, lane, scratch[_TANGENT + _BLOCK * root + lane])
        _store_angles(scratch, root, lane, angles)
        inaccurate_count += abs(residual) > _MAX_UNREFINED_RESIDUAL
    return inaccurate_count


@inline_kernel
def _refine_angles(scratch: Pointer, root: int) -> None:
    """Apply Newton's method to the few inaccurate roots. Those that don't converge are spurious, and become NaN."""
    for lane in range(_BLOCK):
        tangent = scratch[_TANGENT + _BLOCK * root + lane]
        angles, residual = _compute_angles(scratch, lane, tangent)
        if abs(residual) > _MAX_UNREFINED_RESIDUAL:
            _, uc, us, _, vc, vs = _load_affine_map(scratch, lane)
            for _step in range(4):
                c, s, u, v = angles
                slope = 4.0 * (u * (us * c - uc * s) + v * (vs * c - vc * s)) / (1.0 + tangent * tangent)
                tangent -= residual / slope
                angles, residual = _compute_angles(scratch, lane, tangent)
            has_converged = abs(residual) < _MAX_ACCEPTED_RESIDUAL
            _store_angles(scratch, root, lane, angles if has_converged else (math.nan, math.nan, math.nan, math.nan))


@inline_kernel
def _write_neutrinos(scratch: Pointer, side: int, root: int, output: Pointer, lane_count: int) -> None:
    """Write (E, px, py, pz) of one root's neutrino (`side` 0) or antineutrino (1) for each lane."""
    for lane in range(lane_count):
        ellipse_start = _ELLIPSE + 12 * _BLOCK * side + lane
        centre = _load_rows(scratch, ellipse_start)
        major = _load_rows(scratch, ellipse_start + 4 * _BLOCK)
        minor = _load_rows(scratch, ellipse_start + 8 * _BLOCK)
        angle_start = _ANGLES + (4 * root + 2 * side) * _BLOCK + lane
        cosine = scratch[angle_start]
        sine = scratch[angle_start + _BLOCK]
        output[4 * lane] = centre[0] + major[0] * cosine
        output[4 * lane + 1] = centre[1] + major[1] * cosine + minor[1] * sine
        output[4 * lane + 2] = centre[2] + major[2] * cosine + minor[2] * sine
        output[4 * lane + 3] = centre[3] + major[3] * cosine + minor[3] * sine


@inline_kernel
def _prefetch_next_block(block: Pointer, component_count: int) -> None:
    """Prefetch the block after `block`, so that memory access overlaps with arithmetic."""
    for cache_line in range(component_count * _BLOCK // 8):
        prefetch_item(block, component_count * _BLOCK + 8 * cache_line)


@kernel
def _solve_events(
    lep_plus: Floats,
    lep_minus: Floats,
    b: Floats,
    bbar: Floats,
    met: Floats,
    m_top: Floats,
    m_w: Floats,
    scratch_array: Floats,
    output: Floats,
    event_start: int,
    event_stop: int,
) -> None:
    """Solve the events `event_start:event_stop` into `output`, whose axes are (side, root, event, component)."""
    scratch = get_pointer(scratch_array, 0)
    event_count = len(met)
    scratch_array[:] = math.nan
    for lane in range(_BLOCK):
        scratch[_MASSES + lane] = m_top[0]
        scratch[_MASSES + _BLOCK + lane] = m_w[0]
    for start in range(event_start, event_stop, _BLOCK):
        lane_count = min(_BLOCK, event_stop - start)
        top_masses = get_pointer(m_top, start) if len(m_top) > 1 else get_pointer(scratch_array, _MASSES)
        w_masses = get_pointer(m_w, start) if len(m_w) > 1 else get_pointer(scratch_array, _MASSES + _BLOCK)
        lep_plus_block = get_pointer(lep_plus, 4 * start)
        b_block = get_pointer(b, 4 * start)
        _fill_ellipses(scratch, 0, lep_plus_block, b_block, top_masses, w_masses, lane_count)
        _prefetch_next_block(lep_plus_block, 4)
        _prefetch_next_block(b_block, 4)
        lep_minus_block = get_pointer(lep_minus, 4 * start)
        bbar_block = get_pointer(bbar, 4 * start)
        _fill_ellipses(scratch, 1, lep_minus_block, bbar_block, top_masses, w_masses, lane_count)
        _prefetch_next_block(lep_minus_block, 4)
        met_block = get_pointer(met, 2 * start)
        _fill_affine_map(scratch, met_block, lane_count)
        _prefetch_next_block(bbar_block, 4)
        _prefetch_next_block(met_block, 2)
        _fill_tangents(scratch)
        for root in range(4):
            if _fill_angles(scratch, root):
                _refine_angles(scratch, root)
            for side in range(2):
                output_block = get_pointer(output, 4 * ((4 * side + root) * event_count + start))
                _write_neutrinos(scratch, side, root, output_block, lane_count)
                _prefetch_next_block(output_block, 4)


def solve_dilepton(
    lep_plus: Any,
    lep_minus: Any,
    b: Any,
    bbar: Any,
    met: Any,
    m_top: Any = M_TOP,
    m_w: Any = M_W,
    *,
    threads: int = 1,
) -> tuple[Floats, Floats]:
    """Solve t → b ℓ⁺ ν and t̄ → b̄ ℓ⁻ ν̄ for the neutrinos (arXiv:2405.16499, eq. 7 and 8).

    All values are in GeV. Each momentum is an (N, 4) array of (E, px, py, pz), or N awkward or `vector` four-vectors.

    Args:
        lep_plus: The positive lepton.
        lep_minus: The negative lepton.
        b: The b jet of the top quark.
        bbar: The b jet of the top antiquark.
        met: The missing transverse momentum, as an (N, 2) array of (px, py), or N awkward or `vector` vectors.
        m_top: The top mass: one number, or one for each event.
        m_w: The W mass: one number, or one for each event.
        threads: The maximum number of threads. Results don't depend on it.

    Returns:
        The neutrino and the antineutrino, each of shape (N, 4, 4), with the axes (event, root, component). Roots are
        unordered, and unused entries are NaN. A degenerate event has no root: one with a lepton collinear with its b
        jet; with a zero, missing or non-finite momentum; or with energies so large that rounding hides the masses.

    Raises:
        ValueError: If an input has the wrong shape, the inputs differ in length, or `threads` is below 1.
    """
    arrays = {
        "lep_plus": to_four_momenta(lep_plus, "lep_plus"),
        "lep_minus": to_four_momenta(lep_minus, "lep_minus"),
        "b": to_four_momenta(b, "b"),
        "bbar": to_four_momenta(bbar, "bbar"),
        "met": to_transverse_momenta(met, "met"),
    }
    check_equal_lengths(arrays)
    event_count = len(arrays["met"])
    masses = to_event_values(m_top, event_count, "m_top"), to_event_values(m_w, event_count, "m_w")
    output = allocate_aligned(2 * 4 * event_count * 4).reshape(2, 4, event_count, 4)

    def solve_slice(events: slice) -> None:
        arguments: Any = *arrays.values(), *masses, allocate_aligned(_SCRATCH_SIZE), output, events.start, events.stop
        _solve_events(*arguments)

    if event_count <= _MAX_SERIAL_EVENTS:
        threads = min(threads, 1)
    if event_count:
        run_in_threads(solve_slice, event_count=event_count, threads=threads)
    nu, nubar = output.transpose(0, 2, 1, 3)
    return nu, nubar
