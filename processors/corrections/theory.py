"""Scale, PDF, α_s and parton shower variations from the generator's weights. Without them, the factor is 1."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from processors.corrections.counts import ZERO_NOMINAL, record_count
from processors.corrections.pdf_members import MEMBER_COLUMNS, PDF_SOURCE, compute_direction
from processors.events.objects import EventView
from reco.arrays import Floats, Integers

PDF_FIELD = "LHEPdfWeight"
SHOWER_FIELD = "PSWeight"
FIELDS = ("LHEScaleWeight", PDF_FIELD, SHOWER_FIELD)
# The fields whose layout is stated in their branch's title.
TITLED_FIELDS = (PDF_FIELD, SHOWER_FIELD)
# Each process has its own nuisance parameter for these sources.
PER_PROCESS_SOURCES = ("muR", "muF", "isr", "fsr")
SOURCES = (*PER_PROCESS_SOURCES, PDF_SOURCE, "alphas")

type PdfKind = Literal["eigenvectors", "replicas"]
type _WeightIndices = dict[str, tuple[int, int]]  # by source, the indices of its up and down weights

# By the length of the list. Eight scale weights lack the nominal one.
_SCALE_INDICES: dict[int, _WeightIndices] = {9: {"muR": (7, 1), "muF": (5, 3)}, 8: {"muR": (6, 1), "muF": (4, 3)}}
# The order of Ultra Legacy and later samples. Up doubles the shower's renormalisation scale.
_DEFAULT_SHOWER_INDICES: _WeightIndices = {"isr": (0, 2), "fsr": (1, 3)}
_SHOWER_WEIGHT_COUNT = 4
_SHOWER_TITLE_ENTRY = re.compile(r"\[([0-3])\] is ISR=(\d+(?:\.\d+)?) FSR=(\d+(?:\.\d+)?)")
_PDF_TITLE = re.compile(r"LHA IDs (\d+)")


class _PdfLayout(NamedTuple):
    """A list of PDF weights: the central member if it has one, the members, and α_s down and up if it has them."""

    has_central: bool
    member_count: int
    has_alphas: bool
    default_kind: PdfKind | None


# By the length of the list. Sets of both kinds have 101 entries, and confusing them is an error of a factor of ten.
_PDF_LAYOUTS = {
    31: _PdfLayout(has_central=True, member_count=30, has_alphas=False, default_kind="eigenvectors"),
    33: _PdfLayout(has_central=True, member_count=30, has_alphas=True, default_kind="eigenvectors"),
    100: _PdfLayout(has_central=False, member_count=100, has_alphas=False, default_kind="replicas"),
    101: _PdfLayout(has_central=True, member_count=100, has_alphas=False, default_kind=None),
    102: _PdfLayout(has_central=False, member_count=100, has_alphas=True, default_kind="replicas"),
    103: _PdfLayout(has_central=True, member_count=100, has_alphas=True, default_kind="eigenvectors"),
}
# The NNPDF sets that NanoAOD stores, by the LHAPDF ID of their central member.
_PDF_KINDS: dict[int, PdfKind] = {
    **dict.fromkeys((304400, 306000, 325300, 325500), "eigenvectors"),
    **dict.fromkeys((260000, 262000, 292000, 292200, 316200, 320900), "replicas"),
}


class PdfWeights(NamedTuple):
    """The PDF weights of N events.

    Attributes:
        deviations: Each member's relative change of the weight, with shape (N, member) and padded with 0. They are
            scaled so that the uncertainty of any yield is the quadrature sum of the members' changes of that yield.
        alphas: The up and down ratios of α_s, with shape (2, N).
    """

    deviations: Floats
    alphas: Floats


def parse_pdf_set_id(title: str) -> int | None:
    """Return the LHAPDF ID of the set that the `title` of LHEPdfWeight names, or None."""
    match = _PDF_TITLE.search(title)
    # A list without the central member starts at the next ID.
    return int(match[1]) - int(match[1]) % 10 if match else None


def parse_shower_indices(title: str) -> _WeightIndices:
    """Return the indices of the shower weights, from the `title` of PSWeight if it states all four."""
    index_by_scales = {(float(isr), float(fsr)): int(index) for index, isr, fsr in _SHOWER_TITLE_ENTRY.findall(title)}
    if index_by_scales.keys() != {(2, 1), (0.5, 1), (1, 2), (1, 0.5)}:
        return _DEFAULT_SHOWER_INDICES
    return {
        "isr": (index_by_scales[2, 1], index_by_scales[0.5, 1]),
        "fsr": (index_by_scales[1, 2], index_by_scales[1, 0.5]),
    }


def _find_pdf_kinds(events: EventView, pdf_101: PdfKind | None) -> dict[int, PdfKind]:
    """Return the kind of the file's PDF set for each list length for which it is known."""
    titled_kind = _PDF_KINDS.get(parse_pdf_set_id(events.branch_mapping.titles.get(PDF_FIELD, "")) or 0)
    kinds = {length: titled_kind or layout.default_kind or pdf_101 for length, layout in _PDF_LAYOUTS.items()}
    return {length: kind for length, kind in kinds.items() if kind}


def _get_nominal(field: str, weights: Floats, *, has_replicas: bool) -> Floats:
    """Return the entry that each row of `weights` is relative to. It is 0 where the row holds no usable weights."""
    length = weights.shape[1]
    if field == "LHEScaleWeight" and length == 9:
        return weights[:, 4]
    if field == PDF_FIELD and _PDF_LAYOUTS[length].has_central:
        return weights[:, 0]
    if has_replicas:
        return weights[:, : _PDF_LAYOUTS[length].member_count].mean(axis=1)
    # These lists have no nominal entry, and are stored as ratios already.
    return weights.any(axis=1).astype(np.float64)


def _read_ratios(
    events: EventView,
    rows: Integers,
    field: str,
    known_lengths: Collection[int],
    diagnostic_counts: Counter[str],
    *,
    replica_lengths: Collection[int] = (),
) -> Iterator[tuple[int, Integers, Floats]]:
    """Yield each list length, the indices in `rows` with usable weights of that length, and their ratios."""
    is_absent = np.ones(len(rows), bool)
    has_zero_nominal = np.zeros(len(rows), bool)
    if events.has_field(field):
        values, offsets = events.get_lists(field)
        lengths = offsets[rows + 1] - offsets[rows]
        for length in np.intersect1d(lengths, list(known_lengths)).tolist():
            indices = np.flatnonzero(lengths == length)
            weights = np.lib.stride_tricks.sliding_window_view(values, length)[offsets[rows[indices]]]
            is_finite = np.isfinite(weights).all(axis=1)
            indices = indices[is_finite]
            weights = weights[is_finite].astype(np.float64)
            nominal = _get_nominal(field, weights, has_replicas=length in replica_lengths)
            is_usable = nominal != 0
            is_absent[indices] = False
            has_zero_nominal[indices] = ~is_usable
            yield length, indices[is_usable], weights[is_usable] / nominal[is_usable, None]
    record_count(diagnostic_counts, f"{field}: absent or of an unknown layout, factor 1", is_absent)
    record_count(diagnostic_counts, f"{field}: {ZERO_NOMINAL}", has_zero_nominal)


def read_pdf_weights(
    events: EventView, rows: Integers, pdf_101: PdfKind | None, diagnostic_counts: Counter[str]
) -> PdfWeights:
    """Return the PDF weights of the events `rows`. `pdf_101` is the era's setting for sets of 101 entries."""
    kinds = _find_pdf_kinds(events, pdf_101)
    replica_lengths = [length for length, kind in kinds.items() if kind == "replicas"]
    deviations = np.zeros((len(rows), len(MEMBER_COLUMNS)))
    alphas = np.ones((2, len(rows)))
    for length, indices, ratios in _read_ratios(
        events, rows, PDF_FIELD, kinds, diagnostic_counts, replica_lengths=replica_lengths
    ):
        has_central, member_count, has_alphas, _ = _PDF_LAYOUTS[length]
        members = ratios[:, int(has_central) : int(has_central) + member_count]
        if length in replica_lengths:
            # The quadrature sum is then the replicas' standard deviation.
            centred_members = members - members.mean(axis=1, keepdims=True)
            deviations[indices, :member_count] = centred_members / np.sqrt(member_count - 1)
        else:
            deviations[indices, :member_count] = members - 1.0
        if has_alphas:
            alphas[:, indices] = ratios[:, [-1, -2]].T
    return PdfWeights(deviations, alphas)


def compute_pdf_direction(events: EventView, rows: Integers, deviations: Floats) -> Floats:
    """Return the unit vector in the space of PDF members along which the yield of the events `rows` rises most."""
    return compute_direction(events.get_scalar("genWeight")[rows].astype(np.float64) @ deviations)


def compute_variations(
    events: EventView,
    rows: Integers,
    diagnostic_counts: Counter[str],
    *,
    pdf_101: PdfKind | None = None,
    pdf_direction: Sequence[float] | None = None,
) -> dict[str, Floats]:
    """Compute the theory variations of N events.

    Args:
        events: The chunk.
        rows: The N events.
        diagnostic_counts: Receives the numbers of events without usable weights.
        pdf_101: The era's setting for PDF sets of 101 entries. If neither it nor the title gives the kind of such a
            set, the factor is 1.
        pdf_direction: The dataset's `compute_pdf_direction`, along which `pdf` varies. By default, that of `rows`.

    Returns:
        The up and down ratios to the nominal weight, of shape (2, N), for each of `SOURCES`.
    """
    variations = {source: np.ones((2, len(rows))) for source in PER_PROCESS_SOURCES}
    shower_indices = parse_shower_indices(events.branch_mapping.titles.get(SHOWER_FIELD, ""))
    layouts = {"LHEScaleWeight": _SCALE_INDICES, SHOWER_FIELD: {_SHOWER_WEIGHT_COUNT: shower_indices}}
    for field, indices_by_length in layouts.items():
        for length, indices, ratios in _read_ratios(events, rows, field, indices_by_length, diagnostic_counts):
            for source, weight_indices in indices_by_length[length].items():
                variations[source][:, indices] = ratios[:, weight_indices].T
    deviations, alphas = read_pdf_weights(events, rows, pdf_101, diagnostic_counts)
    direction = compute_pdf_direction(events, rows, deviations) if pdf_direction is None else np.array(pdf_direction)
    # The last bit of a matrix product would depend on the chunk size.
    change = (deviations * direction).sum(axis=1)
    return variations | {PDF_SOURCE: np.array([1.0 + change, 1.0 - change]), "alphas": alphas}
