"""The default jet assignment: a small neural network that scores each pairing.

The first layer is applied to each top's features together with the shared ones, and the two activations are added.
The score is therefore symmetric in the top and the antitop, and can't fake a CP asymmetry.
"""

import numpy as np

from reco.arrays import Booleans, Floats, Integers, allocate_aligned, copy_aligned
from reco.compiled import Pointer, get_pointer, inline_kernel, kernel
from reco.dilepton.calibration import HIDDEN_WIDTHS, NetworkParameters
from reco.dilepton.pairing_features import compute_pairing_features
from reco.dilepton.pairings import DileptonMeasurement, Method, Solution, find_best_rows
from reco.dilepton.posterior import Posterior
from reco.dilepton.response import DetectorResponse
from reco.partons import LOG_PRIOR_COLUMN, MOMENTUM_COLUMNS, Partons
from reco.scalar_momentum import load_strided

_FIRST_WIDTH, _SECOND_WIDTH = HIDDEN_WIDTHS
_MAX_STANDARDISED_INPUT = 6.0  # in standard deviations
_MIN_LISTED_LOG_PROBABILITY = np.log(1e-3)

# The features that are stored with each assignment, since they can't be computed from its momenta.
_STORED_SIDE_FEATURES = (
    "edge",
    "other_lepton_mass",
    "tag",
    "thickness",
    "closeness",
    "scale",
    "higgs_jet_mass",
    "b_pair_mass",
)
_STORED_SHARED_FEATURES = (
    "evidence",
    "higgs_mass",
    "higgs_pull",
    "higgs_peak",
    "higgs_delta_r",
    "higgs_delta_eta",
    "higgs_b1_tag",
    "higgs_b2_tag",
    "higgs_b1_pt",
    "higgs_b2_pt",
    "higgs_b1_thickness",
    "higgs_b2_thickness",
    "higgs_b1_untagged_peak",
    "higgs_b2_untagged_peak",
    "higgs_closeness",
    "higgs_neighbour_peak",
    "higgs_spare_peak",
)
ASSIGNMENT_COLUMNS = (
    *MOMENTUM_COLUMNS,
    LOG_PRIOR_COLUMN,
    *(f"b_{top}_{name}" for top in (1, 2) for name in _STORED_SIDE_FEATURES),
    *_STORED_SHARED_FEATURES,
)


def compute_network_inputs(
    objects: DileptonMeasurement, response: DetectorResponse, posterior: Posterior
) -> tuple[Floats, Floats]:
    """Return the network's inputs for P pairings: both tops' with shape (2, 23, P), and the shared with (31, P)."""
    pairing_features = compute_pairing_features(objects, response, posterior)
    return pairing_features.sides, pairing_features.shared


def standardise_inputs(inputs: Floats, mean: Floats, spread: Floats) -> Floats:
    """Standardise and clip `inputs` of shape (..., features, P). NaN, such as a missing tag score, gives 0."""
    scaled = inputs - mean[:, None]
    scaled *= 1.0 / spread[:, None]
    np.clip(scaled, -_MAX_STANDARDISED_INPUT, _MAX_STANDARDISED_INPUT, out=scaled)
    scaled[np.isnan(scaled)] = 0.0
    return scaled


@inline_kernel
def _accumulate_product(
    output: Pointer, inputs: Pointer, input_stride: int, input_count: int, weights: Pointer, width: int
) -> None:
    """Add inputs · weights to `output`, for `weights` of shape (input_count, width).

    Eight inputs are summed at a time, which shortens the dependency chain of each output.
    """
    for row in range(0, input_count - 7, 8):
        x = load_strided(inputs, row * input_stride, input_stride)
        y = load_strided(inputs, (row + 4) * input_stride, input_stride)
        for unit in range(width):
            u = load_strided(weights, row * width + unit, width)
            v = load_strided(weights, (row + 4) * width + unit, width)
            output[unit] += (x[0] * u[0] + x[1] * u[1] + x[2] * u[2] + x[3] * u[3]) + (
                y[0] * v[0] + y[1] * v[1] + y[2] * v[2] + y[3] * v[3]
            )
    for row in range(input_count - input_count % 8, input_count):
        value = inputs[row * input_stride]
        for unit in range(width):
            output[unit] += value * weights[row * width + unit]


@kernel
def _evaluate_network(
    sides: Floats,
    shared: Floats,
    is_possible: Booleans,
    scratch: Floats,
    first_weights: Floats,
    first_bias: Floats,
    second_weights: Floats,
    second_bias: Floats,
    last_weights: Floats,
) -> Floats:
    """Return the network's output for each pairing's standardised features, or −∞ where it isn't possible."""
    row_count = len(is_possible)
    side_count = sides.shape[1]
    zero = np.float32(0.0)
    scores = np.full(row_count, -np.inf)
    top = get_pointer(scratch, 0)
    antitop = get_pointer(scratch, _FIRST_WIDTH)
    hidden = get_pointer(scratch, 2 * _FIRST_WIDTH)
    side_weights = get_pointer(first_weights, 0)
    shared_weights = get_pointer(first_weights, side_count * _FIRST_WIDTH)
    for row in range(row_count):
        if not is_possible[row]:
            continue
        for unit in range(_FIRST_WIDTH):
            top[unit] = first_bias[unit]
        _accumulate_product(top, get_pointer(shared, row), row_count, len(shared), shared_weights, _FIRST_WIDTH)
        for unit in range(_FIRST_WIDTH):
            antitop[unit] = top[unit]
        top_inputs = get_pointer(sides, row)
        _accumulate_product(top, top_inputs, row_count, side_count, side_weights, _FIRST_WIDTH)
        antitop_inputs = get_pointer(sides, side_count * row_count + row)
        _accumulate_product(antitop, antitop_inputs, row_count, side_count, side_weights, _FIRST_WIDTH)
        # The sum of both ReLU activations overwrites the top's.
        for unit in range(_FIRST_WIDTH):
            top[unit] = (top[unit] if top[unit] > zero else zero) + (antitop[unit] if antitop[unit] > zero else zero)
        for unit in range(_SECOND_WIDTH):
            hidden[unit] = second_bias[unit]
        _accumulate_product(hidden, top, 1, _FIRST_WIDTH, get_pointer(second_weights, 0), _SECOND_WIDTH)
        score = zero
        for unit in range(_SECOND_WIDTH):
            score += last_weights[unit] * (hidden[unit] if hidden[unit] > zero else zero)
        scores[row] = score
    return scores


def score_pairings(network: NetworkParameters, sides: Floats, shared: Floats, is_possible: Booleans) -> Floats:
    """Return each pairing's log probability, up to a constant for each event, or −∞ where it isn't possible.

    This uses a kernel and not BLAS, because the rounding of a BLAS product depends on its number of rows.
    """
    side_count = sides.shape[1]
    return _evaluate_network(
        standardise_inputs(sides, network.mean[:side_count], network.spread[:side_count]),
        standardise_inputs(shared, network.mean[side_count:], network.spread[side_count:]),
        is_possible,
        allocate_aligned(2 * _FIRST_WIDTH + _SECOND_WIDTH, np.float32),
        copy_aligned(network.first),
        network.first_bias,
        copy_aligned(network.second),
        network.second_bias,
        network.last,
    )


class ScoredPairings:
    """Every pairing of some events, with its posterior, its features and its probability.

    Attributes:
        best_pairing: The most probable row of each event, or −1 if none is possible.
        log_probability: The log probability of each pairing among those of its event.
    """

    def __init__(self, posterior: Posterior, network: NetworkParameters, response: DetectorResponse) -> None:
        objects = posterior.objects
        self.objects = objects
        self.posterior = posterior
        self.pairing_features = compute_pairing_features(objects, response, self.posterior)
        scores = score_pairings(
            network, self.pairing_features.sides, self.pairing_features.shared, self.posterior.is_possible
        )
        self.best_pairing = find_best_rows(scores, objects.pairings.offsets)
        event_index = objects.pairings.event
        scores -= scores[self.best_pairing[event_index]]
        self.log_probability = scores - np.log(np.bincount(event_index, np.exp(scores), len(objects)))[event_index]

    def choose_solution(self) -> Solution:
        """Return each event's most probable pairing, with typical neutrinos, and its probability as the score."""
        is_solved = self.best_pairing >= 0
        rows = self.best_pairing[is_solved]
        solution = Solution.create_unsolved(len(self.objects))
        solution.pairing[:] = self.best_pairing
        solution.method[is_solved] = Method.POSTERIOR
        solution.score[is_solved] = np.exp(self.log_probability[rows])
        top_decay, antitop_decay = self.posterior.find_typical_decays(rows)
        solution.nu[:, is_solved], solution.b_scale[is_solved] = top_decay
        solution.nubar[:, is_solved], solution.bbar_scale[is_solved] = antitop_decay
        return solution

    def _build_mean_partons(self, rows: Integers) -> Partons:
        """Return the posterior mean momenta of the pairings `rows`, in single precision."""
        objects = self.objects
        pairings = objects.pairings
        jets = objects.jets.astype(np.float32)
        decay_products = []
        sides = ((objects.lep_plus, pairings.b), (objects.lep_minus, pairings.bbar))
        for side, (leptons, jet_index) in enumerate(sides):
            top, scale = self.posterior.mean(side)
            b = scale[rows] * jets.take(jet_index[rows], 1)
            lepton = leptons.astype(np.float32).take(pairings.event[rows], 1)
            decay_products += [b, lepton, top.take(rows, 1) - b - lepton]
        higgs = jets.take(pairings.higgs_1[rows], 1) + jets.take(pairings.higgs_2[rows], 1)
        return Partons.from_momenta(*decay_products, higgs)

    def list_assignments(self, chosen_pairings: Integers) -> tuple[Integers, dict[str, Floats]]:
        """Return the event indices and the `ASSIGNMENT_COLUMNS` of all pairings with a probability above 0.001.

        `chosen_pairings` has a row for each event, or −1. Those rows are listed whatever their probability.
        """
        event_index = self.objects.pairings.event
        is_listed = (self.log_probability > _MIN_LISTED_LOG_PROBABILITY) & (self.best_pairing[event_index] >= 0)
        is_listed[chosen_pairings[chosen_pairings >= 0]] = True
        rows = np.flatnonzero(is_listed)
        columns = self._build_mean_partons(rows).to_columns()
        columns[LOG_PRIOR_COLUMN] = np.fmax(self.log_probability[rows], _MIN_LISTED_LOG_PROBABILITY)
        inputs = self.pairing_features
        for side in (0, 1):
            for name in _STORED_SIDE_FEATURES:
                columns[f"b_{side + 1}_{name}"] = inputs.sides[side, inputs.side_names.index(name), rows]
        for name in _STORED_SHARED_FEATURES:
            columns[name] = inputs.shared[inputs.shared_names.index(name), rows]
        return event_index[rows], columns
