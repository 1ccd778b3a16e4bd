"""Full reconstruction of dileptonic tt̄H events with H → bb̄."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from reco import kinematics
from reco.arrays import (
    Booleans,
    Floats,
    Integers,
    check_equal_lengths,
    flatten_lists,
    take_lists,
    to_event_values,
    to_float64,
    to_four_momenta,
    to_transverse_momenta,
)
from reco.compiled import run_in_threads
from reco.dilepton import likelihood
from reco.dilepton.assignment import ASSIGNMENT_COLUMNS, ScoredPairings
from reco.dilepton.calibration import Calibration, CalibrationFold, load_bundled_calibration
from reco.dilepton.pairings import MIN_B_JETS, DileptonMeasurement, Method, Solution
from reco.dilepton.posterior import Posterior
from reco.dilepton.pruning import PairingRanking, PrunedPairings
from reco.identity import fold_of
from reco.partons import M_TOP, M_W, Assignments

_BATCH_SIZE = 1000  # events at once, so that their pairings stay in the CPU cache

# The event indices and the columns of some rows of an assignment table.
type _AssignmentRows = tuple[Integers, dict[str, Floats]]


@dataclass(frozen=True)
class DileptonEvents:
    """N reconstructed or true dilepton events, in GeV. Each momentum is (E, px, py, pz), with shape (4, N).

    Attributes:
        lep_plus: The positive lepton, from the top quark.
        lep_minus: The negative lepton, from the top antiquark.
        nu: The neutrino.
        nubar: The antineutrino.
        b: The b quark of the top quark.
        bbar: The b̄ quark of the top antiquark.
        higgs_b1: The Higgs boson's jet of higher pT.
        higgs_b2: The Higgs boson's jet of lower pT.
        top: The top quark.
        antitop: The top antiquark.
        higgs: The Higgs boson.
        met: The missing transverse momentum (px, py), with shape (2, N).
        ht_b: The scalar sum of the pT of all b jets, with shape (N,).
    """

    lep_plus: Floats
    lep_minus: Floats
    nu: Floats
    nubar: Floats
    b: Floats
    bbar: Floats
    higgs_b1: Floats
    higgs_b2: Floats
    top: Floats
    antitop: Floats
    higgs: Floats
    met: Floats
    ht_b: Floats

    @classmethod
    def from_decay_products(
        cls,
        lep_plus: Floats,
        lep_minus: Floats,
        nu: Floats,
        nubar: Floats,
        b: Floats,
        bbar: Floats,
        higgs_b1: Floats,
        higgs_b2: Floats,
        **overrides: Floats,
    ) -> DileptonEvents:
        """Build events from the eight decay products, each of shape (4, N). The other fields are their sums.

        Args:
            lep_plus: The positive lepton.
            lep_minus: The negative lepton.
            nu: The neutrino.
            nubar: The antineutrino.
            b: The b quark of the top quark.
            bbar: The b̄ quark of the top antiquark.
            higgs_b1: Either decay product of the Higgs boson.
            higgs_b2: The other one.
            **overrides: Values for `top`, `antitop`, `higgs`, `met` or `ht_b`, which replace the sums.

        Returns:
            The events, with the Higgs boson's decay products ordered by descending pT.

        Raises:
            TypeError: If `overrides` has another key.
        """
        higgs_b1_pt = kinematics.get_pt(higgs_b1)
        higgs_b2_pt = kinematics.get_pt(higgs_b2)
        is_ordered = higgs_b1_pt >= higgs_b2_pt
        sums = {
            "top": lep_plus + nu + b,
            "antitop": lep_minus + nubar + bbar,
            "higgs": higgs_b1 + higgs_b2,
            "met": (nu + nubar)[1:3],
            "ht_b": (kinematics.get_pt(b) + kinematics.get_pt(bbar)) + (higgs_b1_pt + higgs_b2_pt),
        }
        return cls(
            lep_plus=lep_plus,
            lep_minus=lep_minus,
            nu=nu,
            nubar=nubar,
            b=b,
            bbar=bbar,
            higgs_b1=np.where(is_ordered, higgs_b1, higgs_b2),
            higgs_b2=np.where(is_ordered, higgs_b2, higgs_b1),
            **(sums | overrides),
        )

    def take(self, rows: Integers | Booleans) -> DileptonEvents:
        """Select events.

        Args:
            rows: Event indices, or a boolean mask of shape (N,).

        Returns:
            A copy of the selected events.
        """
        return DileptonEvents(*(np.ascontiguousarray(getattr(self, field.name)[..., rows]) for field in fields(self)))


@dataclass(frozen=True)
class DileptonResult:
    """The reconstruction of all N input events. Unsolved events have NaN momenta and jet indices of −1.

    Attributes:
        events: The reconstructed momenta.
        jets: The indices, among each event's b jets, of the b, the b̄ and the two Higgs jets, with shape (4, N).
        method: The `Method` that solved each event.
        roots: The number of exact roots of the chosen jets as measured. A solved event with 0 was recovered by
            smearing or by the posterior.
        score: The assignment's probability (`posterior`), or the logarithm of eq. 10 of arXiv:2405.16499
            (`likelihood`).
        b_scale: The ratio of `events.b` to its measured jet.
        bbar_scale: The ratio of `events.bbar` to its measured jet.
        assignments: All probable assignments with their posterior means, if they were requested.
        ranking: The scores of all pairings, if they were requested.
    """

    events: DileptonEvents
    jets: Integers
    method: Integers
    roots: Integers
    score: Floats
    b_scale: Floats
    bbar_scale: Floats
    assignments: Assignments | None = None
    ranking: PairingRanking | None = None

    @property
    def solved(self) -> Booleans:
        """Whether each event has a solution."""
        return np.not_equal(self.method, Method.UNSOLVED.value)


def _find_valid_events(objects: DileptonMeasurement) -> Booleans:
    """Return whether each event has finite leptons and MET, and at least four b jets, all finite with E > 0."""
    is_finite = np.isfinite(np.concatenate([objects.lep_plus, objects.lep_minus, objects.met])).all(axis=0)
    is_valid_jet = np.isfinite(objects.jets).all(axis=0) & (objects.jets[0] > 0.0)
    invalid_jet_counts = np.bincount(objects.jet_event[~is_valid_jet], minlength=len(objects))
    return is_finite & (invalid_jet_counts == 0) & (np.diff(objects.offsets) >= MIN_B_JETS)


def _iter_batches(events: slice, is_valid: Booleans, fold_indices: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield the valid ones of `events` in batches of one fold, as the fold index and the event indices."""
    for fold_index in np.flatnonzero(np.bincount(fold_indices[events])):
        rows = events.start + np.flatnonzero(is_valid[events] & (fold_indices[events] == fold_index))
        for start in range(0, len(rows), _BATCH_SIZE):
            yield int(fold_index), rows[start : start + _BATCH_SIZE]


def _get_jet_indices(batch: DileptonMeasurement, rows: Integers) -> Integers:
    """Return the indices within their events of the four jets of one pairing for each event, with shape (4, N)."""
    pairings = batch.pairings
    jet_indices = np.stack([pairings.b[rows], pairings.bbar[rows], pairings.higgs_1[rows], pairings.higgs_2[rows]])
    return jet_indices - batch.offsets[:-1]


@dataclass(frozen=True)
class _Solver:
    """Solves batches of `objects`, and fills its other fields in place. Threads must solve different events."""

    objects: DileptonMeasurement
    solution: Solution
    jet_indices: Integers
    root_counts: Integers
    assignment_batches: list[_AssignmentRows] | None
    ranking: PairingRanking | None

    def solve_by_likelihood(self, rows: Integers, fold: CalibrationFold, *, smearings: int) -> None:
        """Solve the events `rows` by the method `likelihood`."""
        batch = self.objects.take(rows)
        solution = likelihood.choose_solution(batch, fold.densities, fold.response, smearings=smearings)
        self._store_solution(rows, batch, solution)
        if self.assignment_batches is not None:
            scored = ScoredPairings(Posterior.from_objects(batch, fold.response), fold.network, fold.response)
            self._store_assignments(rows, scored, solution)

    def solve_by_posterior(self, rows: Integers, fold: CalibrationFold, *, pruned: PrunedPairings | None) -> None:
        """Solve the events `rows` by the method `posterior`, among all pairings or those that `pruned` keeps."""
        batch = self.objects.take(rows)
        pairing_rows, _ = take_lists(self.objects.pairing_offsets, rows)
        if pruned is not None:
            kept_rows = np.flatnonzero(pruned.is_kept[pairing_rows])
            batch = batch.select_pairings(kept_rows)
            pairing_rows = pairing_rows[kept_rows]
        posterior = Posterior.from_objects(batch, fold.response)
        # A third of all pairings have no physical point, and need no features. The first row stays, since the index
        # −1 of an unsolved event must be valid.
        physical_rows = np.flatnonzero((posterior.evidence != 0) | (np.arange(len(pairing_rows)) == 0))
        scored = ScoredPairings(posterior.select_pairings(physical_rows), fold.network, fold.response)
        solution = scored.choose_solution()
        self._store_solution(rows, scored.objects, solution)
        self._store_assignments(rows, scored, solution)
        if self.ranking is not None:
            self.ranking.store_scores(pairing_rows[physical_rows], scored)
        if pruned is not None:
            self.solution.score[rows] *= pruned.kept_probability[rows]
            has_dropped_rows = np.diff(batch.pairings.offsets) < np.diff(batch.pairing_offsets)
            if len(retried_rows := rows[(solution.pairing < 0) & has_dropped_rows]):
                self.solve_by_posterior(retried_rows, fold, pruned=None)

    def _store_solution(self, rows: Integers, batch: DileptonMeasurement, solution: Solution) -> None:
        self.solution.set_events(rows, solution)
        self.jet_indices[:, rows] = _get_jet_indices(batch, solution.pairing)
        self.root_counts[rows] = batch.root_counts[solution.pairing]

    def _store_assignments(self, rows: Integers, scored: ScoredPairings, solution: Solution) -> None:
        if self.assignment_batches is not None:
            index_in_batch, columns = scored.list_assignments(solution.pairing)
            self.assignment_batches.append((rows[index_in_batch], columns))


def _build_events(objects: DileptonMeasurement, solution: Solution, jet_indices: Integers) -> DileptonEvents:
    """Return the momenta of `solution`, with NaN where `jet_indices` is −1."""
    padded_jets = np.c_[objects.jets, np.full(4, np.nan)]
    padded_indices = np.where(jet_indices < 0, -1, objects.offsets[:-1] + jet_indices)
    b, bbar, higgs_b1, higgs_b2 = (padded_jets.take(indices, 1) for indices in padded_indices)
    with np.errstate(all="ignore"):
        return DileptonEvents.from_decay_products(
            lep_plus=objects.lep_plus,
            lep_minus=objects.lep_minus,
            nu=solution.nu,
            nubar=solution.nubar,
            b=solution.b_scale * b,
            bbar=solution.bbar_scale * bbar,
            higgs_b1=higgs_b1,
            higgs_b2=higgs_b2,
            met=objects.met,
            ht_b=objects.ht,
        )


def _merge_assignments(batches: Sequence[_AssignmentRows], event_count: int) -> Assignments:
    """Merge the assignment rows of any number of `batches`, in any order, into one table."""
    empty_batch = np.empty(0, np.int64), dict.fromkeys(ASSIGNMENT_COLUMNS, np.empty(0, np.float32))
    event_indices, tables = zip(empty_batch, *batches, strict=True)
    columns = {name: np.concatenate([table[name] for table in tables]) for name in ASSIGNMENT_COLUMNS}
    return Assignments.from_rows(np.concatenate(event_indices), event_count, columns)


def reconstruct_events(
    objects: DileptonMeasurement,
    method: Literal["posterior", "likelihood"] = "posterior",
    calibration: Calibration | None = None,
    smearings: int = 100,
    *,
    threads: int = 1,
    list_assignments: bool = False,
    rank_pairings: bool = False,
    pruned: PrunedPairings | None = None,
) -> DileptonResult:
    """Assign the b jets and find both neutrinos.

    Args:
        objects: The measured objects of N events.
        method: As for `reconstruct_dilepton`.
        calibration: The fitted constants. The default is the bundled calibration.
        smearings: The number of smeared copies that `likelihood` solves for an event without a real root.
        threads: The maximum number of threads.
        list_assignments: Whether to fill the result's `assignments`.
        rank_pairings: Whether `posterior` fills the result's `ranking`.
        pruned: The pairings that `posterior` considers. The default is all. An event with no solution among them is
            solved again with all.

    Returns:
        The reconstruction of all N events.

    Raises:
        ValueError: If `method` is unknown, or `threads` is below 1.
    """
    if method not in ("posterior", "likelihood"):
        raise ValueError(f"method must be 'posterior' or 'likelihood', not {method!r}")
    folds = (calibration or load_bundled_calibration()).folds
    event_count = len(objects)
    is_valid = _find_valid_events(objects)
    fold_indices = fold_of(objects.event, len(folds))
    solution = Solution.create_unsolved(event_count)
    jet_indices = np.full((4, event_count), -1)
    root_counts = np.zeros(event_count, np.int8)
    assignment_batches: list[_AssignmentRows] | None = [] if list_assignments else None
    ranking = PairingRanking.create_empty(objects) if rank_pairings and method == "posterior" else None
    solver = _Solver(objects, solution, jet_indices, root_counts, assignment_batches, ranking)

    def solve_slice(events: slice) -> None:
        # Impossible pairings pass through the formulas too, and are dropped afterwards.
        with np.errstate(all="ignore"):
            for fold_index, rows in _iter_batches(events, is_valid, fold_indices):
                if method == "posterior":
                    solver.solve_by_posterior(rows, folds[fold_index], pruned=pruned)
                else:
                    solver.solve_by_likelihood(rows, folds[fold_index], smearings=smearings)

    run_in_threads(solve_slice, event_count=event_count, threads=threads)
    is_unsolved = ~np.isfinite(solution.nu + solution.nubar).all(axis=0)
    solution.method[is_unsolved] = Method.UNSOLVED
    jet_indices[:, is_unsolved] = -1
    root_counts[is_unsolved] = 0
    return DileptonResult(
        events=_build_events(objects, solution, jet_indices),
        jets=jet_indices,
        method=solution.method,
        roots=root_counts,
        score=solution.score,
        b_scale=solution.b_scale,
        bbar_scale=solution.bbar_scale,
        assignments=_merge_assignments(assignment_batches, event_count) if assignment_batches is not None else None,
        ranking=ranking,
    )


def reconstruct_dilepton(
    lep_plus: Any,
    lep_minus: Any,
    b_jets: Any,
    met: Any,
    *,
    b_tags: Any = None,
    other_jets: Any = None,
    event: Any = None,
    m_top: Any = M_TOP,
    m_w: Any = M_W,
    method: Literal["posterior", "likelihood"] = "posterior",
    calibration: Calibration | None = None,
    smearings: int = 100,
    threads: int = 1,
) -> DileptonResult:
    """Assign the b jets of N dileptonic tt̄H events to the tops and the Higgs boson, and find both neutrinos.

    All values are in GeV. Momenta are numpy arrays with (E, px, py, pz) on the last axis, or awkward or `vector`
    four-vectors.

    Args:
        lep_plus: The positive lepton, with shape (N, 4).
        lep_minus: The negative lepton, with shape (N, 4).
        b_jets: The b jets, with shape (N, jets, 4), or as awkward lists. An event with fewer than four is unsolved.
        met: The missing transverse momentum (px, py), with shape (N, 2).
        b_tags: The b-tag score in [0, 1] of each of `b_jets`. It improves the assignment.
        other_jets: The untagged jets, in the same form as `b_jets`. They improve the assignment.
        event: The event numbers, with shape (N,). They seed the smearing, and select the calibration fold that was
            fitted without the event. The default is 0 for all events.
        m_top: The top mass: one number, or one for each event.
        m_w: The W mass: one number, or one for each event.
        method: `posterior` integrates over the detector response and scores each assignment with a network.
            `likelihood` takes the exact root that maximises eq. 10 of arXiv:2405.16499.
        calibration: The fitted constants. The default is the bundled calibration.
        smearings: The number of smeared copies that `likelihood` solves for an event without a real root.
        threads: The maximum number of threads. Results don't depend on it.

    Returns:
        A record with an entry for every input event: the mask `solved`; the `DileptonEvents` `events`, whose momenta
        are NaN where unsolved; `jets`, the (4, N) indices into `b_jets` of the b, the b̄ and both Higgs jets; and
        `method`, `roots`, `score`, `b_scale` and `bbar_scale`.

    Raises:
        ValueError: If an input has the wrong shape, the inputs differ in length, `b_tags` doesn't match `b_jets`,
            `method` is unknown, or `threads` is below 1.
    """
    lep_plus = to_four_momenta(lep_plus, "lep_plus")
    lep_minus = to_four_momenta(lep_minus, "lep_minus")
    met = to_transverse_momenta(met, "met")
    event_count = len(lep_plus)
    flat_b_jets, offsets = flatten_lists(b_jets, "b_jets")
    if other_jets is None:
        other_jets = np.empty((event_count, 0, 4))
    flat_other_jets, other_offsets = flatten_lists(other_jets, "other_jets")
    if b_tags is None:
        flat_tags = np.full(offsets[-1], np.nan)
    else:
        flat_tags, tag_offsets = flatten_lists(b_tags, "b_tags")
        if not np.array_equal(offsets, tag_offsets):
            raise ValueError("b_tags must hold one score for each of b_jets")
    event_numbers = np.zeros(event_count, np.uint64) if event is None else np.asarray(event)
    check_equal_lengths(
        {
            "lep_plus": lep_plus,
            "lep_minus": lep_minus,
            "met": met,
            "b_jets": offsets[1:],
            "other_jets": other_offsets[1:],
            "event": event_numbers,
        }
    )
    objects = DileptonMeasurement(
        lep_plus=np.ascontiguousarray(lep_plus.T),
        lep_minus=np.ascontiguousarray(lep_minus.T),
        jets=np.ascontiguousarray(to_four_momenta(flat_b_jets, "b_jets").T),
        tags=to_float64(flat_tags),
        offsets=offsets,
        other_jets=np.ascontiguousarray(to_four_momenta(flat_other_jets, "other_jets").T),
        other_offsets=other_offsets,
        met=np.ascontiguousarray(met.T),
        event=event_numbers,
        m_top=np.resize(to_event_values(m_top, event_count, "m_top"), event_count),
        m_w=np.resize(to_event_values(m_w, event_count, "m_w"), event_count),
    )
    return reconstruct_events(objects, method, calibration, smearings, threads=threads)
