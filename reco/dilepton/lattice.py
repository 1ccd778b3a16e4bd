"""The quadrature lattice of a top quark's momentum, for one lepton and one b jet.

The lattice covers the jet's scale factor and the neutrino's angle on its ellipse, so every point is a top on both mass
shells. One lattice serves every pairing that assigns this jet to this lepton. `lb` and `bb` are the Minkowski
products ℓ·b and b·b of the lepton ℓ and the jet b.
"""

import math

import numpy as np

from reco.arrays import Floats, Integers, allocate_aligned
from reco.compiled import Pointer, get_pointer, inline_kernel, kernel
from reco.dilepton.ellipse import compute_ellipse
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.response import MET_FRACTION, DetectorResponse
from reco.scalar_momentum import Momentum, combine_momenta, dot_minkowski, get_momentum, load_strided, store_strided

_SCALE_COUNT = 16
POINT_COUNT = 4 * _SCALE_COUNT
# Four angles for each scale factor, one in each quadrant, staggered by the golden ratio. Each angle's mirror image is
# included, so that an event and its CP image are treated alike.
_UPPER_ANGLES = (
    np.pi / 2 * np.concatenate([(0.3 + 0.618034 * np.arange(_SCALE_COUNT)) % 1 + quadrant for quadrant in (0, 1)])
)
COS_ANGLES = np.cos(np.r_[_UPPER_ANGLES, -_UPPER_ANGLES])
SIN_ANGLES = np.sin(np.r_[_UPPER_ANGLES, -_UPPER_ANGLES])

# Offsets of a lattice's single-precision rows, each with a value for every point.
PLUS = 0  # the top's E + pz
MINUS = POINT_COUNT  # the top's E − pz
PX = 2 * POINT_COUNT
PY = 3 * POINT_COUNT
SCALE = 4 * POINT_COUNT  # the jet's scale factor
MET_X = 5 * POINT_COUNT  # the top's contribution to the MET, times `inverse_met_width`
MET_Y = 6 * POINT_COUNT
SQRT_WEIGHT = 7 * POINT_COUNT  # the square root of the point's weight, times `S_HAT_UNIT`
LATTICE_SIZE = 8 * POINT_COUNT

# Offsets into the scratch array. Its rows have a value for each scale factor, and the first holds the scale factors.
_WEIGHT = _SCALE_COUNT
_CENTRE = 2 * _SCALE_COUNT  # 4 rows each: the centre and the axes of the top's ellipse
_MAJOR = 6 * _SCALE_COUNT
_MINOR = 10 * _SCALE_COUNT
_COS = 14 * _SCALE_COUNT  # a value for each point
_SIN = _COS + POINT_COUNT
_SCRATCH_SIZE = _SIN + POINT_COUNT

_TOP_PT_SCALE = 250.0  # in GeV; the production prior falls above it
S_HAT_UNIT = 1e6  # in GeV²; keeps weights within the range of single precision


@inline_kernel
def _compute_max_scale(lepton: Momentum, jet: Momentum, m_top: float, m_w: float) -> float:
    """Return the scale factor above which the lepton and the jet are too heavy to come from one top."""
    lb = dot_minkowski(lepton, jet)
    bb = max(dot_minkowski(jet, jet), 0.0)
    mass_gap = m_top * m_top - m_w * m_w
    linear_term = 2.0 * lb * lb + 0.5 * m_w * m_w * bb
    return 2.0 * mass_gap * lb / (linear_term + math.sqrt(linear_term * linear_term + 4.0 * bb * lb * lb * mass_gap))


@inline_kernel
def _fill_scales(scratch: Pointer, max_scale: float, centre: float, width: float, pulls: Floats) -> float:
    """Fill the first row with equally probable scale factors below `max_scale`, and return P(scale < max_scale)."""
    interval_count = len(pulls) - 1
    max_pull = (max_scale - centre) / width
    allowed_intervals = 0.0
    for interval in range(interval_count):
        fraction = (max_pull - pulls[interval]) / (pulls[interval + 1] - pulls[interval])
        allowed_intervals += min(max(fraction, 0.0), 1.0)
    for scale_index in range(_SCALE_COUNT):
        position = (allowed_intervals if allowed_intervals > 0.0 else 0.0) * (scale_index + 0.5) / _SCALE_COUNT
        interval = int(position)
        pull = pulls[interval] + (position - interval) * (pulls[interval + 1] - pulls[interval])
        scratch[scale_index] = centre + width * pull
    return allowed_intervals / interval_count


@inline_kernel
def _fill_top_ellipses(
    scratch: Pointer, allowed_probability: float, lepton: Momentum, jet: Momentum, m_top: float, m_w: float
) -> None:
    """Fill the weight and the top's ellipse for each scale factor. An unphysical one gets a weightless top at rest."""
    for scale_index in range(_SCALE_COUNT):
        b = combine_momenta(scratch[scale_index], jet, 0.0, jet)
        centre, major, minor = compute_ellipse(lepton, b, m_top, m_w)
        lb = dot_minkowski(lepton, b)
        # The V−A matrix element (t·ℓ)(b·ν), over the ℓ·b of the neutrino's phase space.
        decay_weight = (0.5 * m_w * m_w + lb) * (0.5 * (m_top * m_top - m_w * m_w - dot_minkowski(b, b)) - lb) / lb
        is_physical = (major[0] > 0.0) & (decay_weight > 0.0)
        zero = (0.0, 0.0, 0.0, 0.0)
        top = combine_momenta(1.0, centre, 1.0, combine_momenta(1.0, lepton, 1.0, b))
        scratch[_WEIGHT + scale_index] = 1e-4 * allowed_probability * decay_weight if is_physical else 0.0
        store_strided(scratch, _CENTRE + scale_index, _SCALE_COUNT, top if is_physical else (m_top, 0.0, 0.0, 0.0))
        store_strided(scratch, _MAJOR + scale_index, _SCALE_COUNT, major if is_physical else zero)
        store_strided(scratch, _MINOR + scale_index, _SCALE_COUNT, minor if is_physical else zero)


@inline_kernel
def _fill_points(
    lattice: Pointer, scratch: Pointer, quadrant: int, lepton: Momentum, jet: Momentum, inverse_met_width: float
) -> None:
    """Fill the lattice points of one quadrant of the ellipse."""
    for scale_index in range(_SCALE_COUNT):
        point = _SCALE_COUNT * quadrant + scale_index
        scale = scratch[scale_index]
        major = load_strided(scratch, _MAJOR + scale_index, _SCALE_COUNT)
        minor = load_strided(scratch, _MINOR + scale_index, _SCALE_COUNT)
        displacement = combine_momenta(scratch[_COS + point], major, scratch[_SIN + point], minor)
        centre = load_strided(scratch, _CENTRE + scale_index, _SCALE_COUNT)
        energy, px, py, pz = combine_momenta(1.0, centre, 1.0, displacement)
        # The MET gets the neutrino, and part of the b quark's momentum that the jet lacks.
        visible_scale = scale - MET_FRACTION * (scale - 1.0)
        met_x = (px - lepton[1] - visible_scale * jet[1]) * inverse_met_width
        met_y = (py - lepton[2] - visible_scale * jet[2]) * inverse_met_width
        weight = np.float32(scratch[_WEIGHT + scale_index]) / np.float32(1.0 + (px * px + py * py) * _TOP_PT_SCALE**-2)
        sqrt_weight = np.float32(S_HAT_UNIT) * np.sqrt(weight)
        store_strided(lattice, PLUS + point, POINT_COUNT, (energy + pz, energy - pz, px, py))
        store_strided(lattice, SCALE + point, POINT_COUNT, (scale, met_x, met_y, float(sqrt_weight)))


@kernel
def _fill_lattices(
    leptons: Floats,
    jets: Floats,
    jet_event: Integers,
    centres: Floats,
    widths: Floats,
    pulls: Floats,
    m_top: Floats,
    m_w: Floats,
    inverse_met_width: Floats,
    scratch_array: Floats,
    lattices: Floats,
) -> None:
    """Fill `lattices` with one lattice for each of `jets`, combined with its event's entry of `leptons`."""
    scratch = get_pointer(scratch_array, 0)
    for point in range(POINT_COUNT):
        scratch[_COS + point] = COS_ANGLES[point]
        scratch[_SIN + point] = SIN_ANGLES[point]
    for jet_index, event in enumerate(jet_event):
        lepton = get_momentum(leptons, event)
        jet = get_momentum(jets, jet_index)
        max_scale = _compute_max_scale(lepton, jet, m_top[event], m_w[event])
        allowed_probability = _fill_scales(scratch, max_scale, centres[jet_index], widths[jet_index], pulls)
        _fill_top_ellipses(scratch, allowed_probability, lepton, jet, m_top[event], m_w[event])
        for quadrant in range(4):
            lattice = get_pointer(lattices, jet_index * LATTICE_SIZE)
            _fill_points(lattice, scratch, quadrant, lepton, jet, inverse_met_width[event])


def build_lattices(
    objects: DileptonMeasurement, response: DetectorResponse, inverse_met_width: Floats
) -> tuple[Floats, Floats]:
    """Return the lattices of every b jet with the positive lepton, and with the negative one.

    Args:
        objects: N events with J b jets in all.
        response: The distribution of the jets' scale factors.
        inverse_met_width: The factor by which each event's MET contributions are multiplied, with shape (N,).

    Returns:
        Two flat float32 arrays, each with J × `LATTICE_SIZE` items.
    """
    centres = response.compute_centre(objects.jet_pt)
    widths = response.compute_width(objects.jet_pt)

    def build_for_lepton(leptons: Floats) -> Floats:
        lattices = allocate_aligned(len(centres) * LATTICE_SIZE, np.float32)
        _fill_lattices(
            leptons,
            objects.jets,
            objects.jet_event,
            centres,
            widths,
            response.pulls,
            objects.m_top,
            objects.m_w,
            inverse_met_width,
            allocate_aligned(_SCRATCH_SIZE),
            lattices,
        )
        return lattices

    return build_for_lepton(objects.lep_plus), build_for_lepton(objects.lep_minus)
