"""Fit the constants of the dilepton reconstruction on truth-matched signal events."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from configs.errors import UserError
from inference.training.event_numbers import describe_degeneracy
from inference.training.loop import use_single_thread
from models.assignment import AssignmentNetwork
from reco import kinematics
from reco.arrays import Floats, Integers
from reco.dilepton import assignment, likelihood
from reco.dilepton.calibration import HIDDEN_WIDTHS, Calibration, CalibrationFold, NetworkParameters
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.posterior import Posterior
from reco.dilepton.reconstruction import DileptonEvents
from reco.dilepton.response import MET_FRACTION, DetectorResponse
from reco.identity import fold_of

FOLDS = 8
MIN_EVENTS = 1000
MAX_EVENTS = 200_000
_MAX_JETS = 5  # in training, which pads every event to the same number of pairings
_SCALER_EVENTS = 20_000
_EPOCHS = 20
_BATCH_SIZE = 128
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.8
_DROPOUT = 0.25


@dataclass(frozen=True)
class _LabelledPairings:
    """The training data of the assignment network, with every event padded to the same number of pairings.

    Attributes:
        features: The inputs, with shape (events, pairings, tops, features).
        is_allowed: Whether each pairing exists and is kinematically possible, with shape (events, pairings).
        labels: The index of each event's true pairing.
        weights: The event weights.
    """

    features: Floats
    is_allowed: Floats
    labels: Integers
    weights: Floats


def _fit_response(visible: DileptonMeasurement, truth: DileptonEvents, b_jets: Floats) -> DetectorResponse:
    """Fit the jet and MET response. `b_jets` are the momenta of the matched jets, with shape (4, 2, N)."""
    # A b quark is the top minus its W's decay products, since the W recoils against the b's radiation.
    b_quarks = np.stack([truth.top - truth.lep_plus - truth.nu, truth.antitop - truth.lep_minus - truth.nubar], axis=1)
    jet_pt = kinematics.get_pt(b_jets)
    met_residual = visible.met - truth.met - MET_FRACTION * (b_quarks - b_jets)[1:3].sum(axis=1)
    return DetectorResponse.fit(
        jet_pt.ravel(), (kinematics.get_pt(b_quarks) / jet_pt).ravel(), visible.ht, met_residual
    )


def _label_pairings(
    visible: DileptonMeasurement, response: DetectorResponse, matched_jets: Integers, weights: Floats
) -> _LabelledPairings:
    """Return the training data of the events whose true pairing is allowed."""
    pairings = visible.pairings
    posterior = Posterior.from_objects(visible, response)
    with np.errstate(all="ignore"):
        top_features, shared_features = assignment.compute_network_inputs(visible, response, posterior)
    features = np.concatenate([top_features, np.stack([shared_features, shared_features])], axis=1).transpose(2, 0, 1)
    rows = pairings.offsets[:-1, None] + np.arange(_MAX_JETS * (_MAX_JETS - 1))
    is_padding = rows >= pairings.offsets[1:, None]
    rows = np.where(is_padding, 0, rows)
    is_allowed = ~is_padding & posterior.is_possible[rows]
    b_index, bbar_index = (visible.offsets[:-1] + matched_jets)[:, :, None]
    is_true = is_allowed & (pairings.b[rows] == b_index) & (pairings.bbar[rows] == bbar_index)
    has_label = is_true.any(axis=1)
    return _LabelledPairings(
        features=features[rows[has_label]],
        is_allowed=is_allowed[has_label],
        labels=is_true[has_label].argmax(axis=1),
        weights=weights[has_label],
    )


def _estimate_moments(pairings: _LabelledPairings) -> tuple[Floats, Floats]:
    """Return each feature's mean and standard deviation over the allowed pairings of the first events."""
    features = pairings.features[:_SCALER_EVENTS][pairings.is_allowed[:_SCALER_EVENTS]]
    sample = np.ma.masked_invalid(features.reshape(-1, features.shape[-1]))
    mean = np.ma.filled(sample.mean(axis=0), 0.0).astype(np.float32)
    standard_deviation = np.ma.filled(sample.std(axis=0), 0.0).astype(np.float32)
    # A constant feature, such as a binary b tag, is scaled to 0 whatever its later values.
    standard_deviation[standard_deviation < 1e-6] = np.inf
    return mean, standard_deviation


def _train_assignment_network(pairings: _LabelledPairings, seed: int) -> NetworkParameters:
    """Train the network that picks the true pairing, and return its weights as numpy arrays."""
    mean, standard_deviation = _estimate_moments(pairings)
    features = torch.from_numpy(
        assignment.standardise_inputs(pairings.features[..., None], mean, standard_deviation)[..., 0]
    )
    is_forbidden = torch.from_numpy(~pairings.is_allowed)
    labels = torch.from_numpy(pairings.labels)
    # Square roots of the weights follow the sample's kinematics at half the loss of effective events.
    absolute_weights = np.abs(pairings.weights)
    loss_weights = torch.from_numpy(np.sqrt(absolute_weights / absolute_weights.mean()).astype(np.float32))
    batch_count = max(1, len(features) // _BATCH_SIZE)
    with use_single_thread(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = AssignmentNetwork(features.shape[-1], HIDDEN_WIDTHS, _DROPOUT)
        optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=_EPOCHS * batch_count)
        for _ in range(_EPOCHS):
            for rows in torch.randperm(len(features)).tensor_split(batch_count):
                logits = network(features[rows]).masked_fill(is_forbidden[rows], -1e4)
                optimiser.zero_grad()
                losses = torch.nn.functional.cross_entropy(logits, labels[rows], reduction="none")
                (losses * loss_weights[rows]).mean().backward()
                optimiser.step()
                scheduler.step()
    return export_network(network, mean, standard_deviation)


def export_network(network: AssignmentNetwork, mean: Floats, standard_deviation: Floats) -> NetworkParameters:
    """Convert a torch network and its input scaling to the numpy form that the reconstruction evaluates."""
    parameters = (
        network.first.weight.T,
        network.first.bias,
        network.second.weight.T,
        network.second.bias,
        network.last.weight[0],
    )
    arrays = [parameter.detach().numpy().copy() for parameter in parameters]
    return NetworkParameters(mean, standard_deviation, *arrays)


def _fit_fold(
    visible: DileptonMeasurement, truth: DileptonEvents, matched_jets: Integers, weights: Floats, seed: int
) -> CalibrationFold:
    b_jets = visible.jets[:, visible.offsets[:-1] + matched_jets]
    response = _fit_response(visible, truth, b_jets)
    densities = likelihood.fit_densities(
        truth.nu, truth.nubar, visible.lep_plus, visible.lep_minus, b_jets[:, 0], b_jets[:, 1]
    )
    network = _train_assignment_network(_label_pairings(visible, response, matched_jets, weights), seed)
    return CalibrationFold(response, densities, network)


def fit_calibration(
    visible: DileptonMeasurement,
    truth: DileptonEvents,
    matched_jets: Integers,
    weights: Floats,
    *,
    on_fold_done: Callable[[], object] = lambda: None,
) -> Calibration:
    """Fit the detector response, the kinematic densities and the assignment network, in `FOLDS` folds.

    Args:
        visible: The measured objects of N selected signal events.
        truth: Their generated particles.
        matched_jets: The index among each event's b jets of the true b and b̄, or −1, with shape (2, N).
        weights: The event weights. The network's loss uses their magnitudes; the other fits are unweighted.
        on_fold_done: Called after each fold.

    Returns:
        For each fold, the constants that were fitted on the events outside it.

    Raises:
        UserError: Fewer than `MIN_EVENTS` events are matched, or their event numbers can't fill the folds.
        ValueError: One of the fits fails on these events.
    """
    is_usable = (matched_jets >= 0).all(axis=0) & np.isfinite(truth.met).all(axis=0)
    is_usable &= np.diff(visible.offsets) <= _MAX_JETS
    if is_usable.sum() < MIN_EVENTS:
        raise UserError(
            f"can't calibrate: only {is_usable.sum()} selected events have both top b jets matched; {MIN_EVENTS} are "
            "needed. Add signal events, or loosen the selection."
        )
    if problem := describe_degeneracy([visible.event[is_usable]], fold_count=FOLDS):
        raise UserError(
            f"can't calibrate on the signal datasets: {problem}, and folds are chosen by event number. Write distinct "
            "numbers to the files' event branch, or name a branch that has them with branches.event."
        )
    event_folds = fold_of(visible.event, FOLDS)
    folds = []
    for fold in range(FOLDS):
        rows = np.flatnonzero(is_usable & (event_folds != fold))
        folds.append(_fit_fold(visible.take(rows), truth.take(rows), matched_jets[:, rows], weights[rows], seed=fold))
        on_fold_done()
    return Calibration(tuple(folds))
