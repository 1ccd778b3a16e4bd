"""Scale factors on the event weight: pile-up, L1 prefiring, leptons and photons."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from processors.corrections.counts import OUT_OF_RANGE, record_count
from processors.corrections.lookup import OBJECT_INPUTS, CorrectionTable, InputGetter, build_object_inputs
from processors.events.event_objects import EventObjects
from processors.events.objects import ObjectCollection
from processors.selection import PHOTON, add_photon_cluster_eta
from reco.arrays import Floats

PILEUP_INPUT = "numtrueinteractions"
VETO_INPUTS = (*OBJECT_INPUTS, "r9")


class ScaleFactor(Protocol):
    """A factor on each event's weight."""

    def evaluate(self, objects: EventObjects, diagnostic_counts: Counter[str], *, with_variations: bool) -> Floats:
        """Return the nominal factors (1, N) or, `with_variations`, the nominal, up and down factors (3, N).

        An object outside a table takes the nearest bin's value, and is counted in `diagnostic_counts`.
        """


def multiply_per_event(collection: ObjectCollection, factors: Floats) -> Floats:
    """Return the product (..., N) of `factors` (..., objects) over each event's objects, or 1 if it has none."""
    offsets = collection.compute_offsets()
    products = np.ones((*factors.shape[:-1], collection.event_count))
    non_empty_events = np.flatnonzero(np.diff(offsets))
    products[..., non_empty_events] = np.multiply.reduceat(factors, offsets[non_empty_events], axis=-1)
    return products


def _count_rows(*, with_variations: bool) -> int:
    return 3 if with_variations else 1


def evaluate_table(
    name: str,
    table: CorrectionTable,
    inputs: InputGetter,
    diagnostic_counts: Counter[str],
    *,
    object_count: int,
    with_variations: bool,
) -> Floats:
    """Return the values (1 or 3, object_count) of the correction `name`, and count the objects out of range."""
    record_count(diagnostic_counts, f"{name}: {OUT_OF_RANGE}", table.find_out_of_range(inputs, object_count))
    evaluate = table.bind_inputs(inputs)
    keys = table.spec.keys or (None, None, None)
    keys_in_use = keys[: _count_rows(with_variations=with_variations)]
    # A table without numeric inputs returns one number.
    return np.array([np.broadcast_to(evaluate(key), object_count) for key in keys_in_use])


def build_cluster_inputs(collection: ObjectCollection) -> InputGetter:
    """Return the table inputs of leptons or photons. The η of an electron or a photon is that of its supercluster."""
    return build_object_inputs(
        collection,
        eta=lambda: collection["clusterEta"],
        abseta=lambda: np.abs(collection["clusterEta"]),
        r9=lambda: collection["r9"],
    )


@dataclass(frozen=True)
class PileupFactor:
    """Reweights the true number of interactions to its distribution in data."""

    table: CorrectionTable

    def evaluate(self, objects: EventObjects, diagnostic_counts: Counter[str], *, with_variations: bool) -> Floats:
        inputs = {PILEUP_INPUT: objects.get_scalar("Pileup_nTrueInt")}
        return evaluate_table(
            "pileup",
            self.table,
            inputs.__getitem__,
            diagnostic_counts,
            object_count=len(objects),
            with_variations=with_variations,
        )


class PrefiringFactor:
    """The L1 prefiring weight that NanoAOD stores."""

    def evaluate(self, objects: EventObjects, diagnostic_counts: Counter[str], *, with_variations: bool) -> Floats:
        suffixes = ("Nom", "Up", "Dn") if with_variations else ("Nom",)
        return np.array([objects.get_scalar(f"L1PreFiringWeight_{suffix}") for suffix in suffixes], np.float64)


@dataclass(frozen=True)
class ObjectFactor:
    """The product of the scale factors of the leptons of one flavour, or of the photons.

    Each of `tables` applies to the objects in its ranges of pT and |η|.
    """

    name: str
    flavour: int
    tables: Sequence[CorrectionTable]

    def evaluate(self, objects: EventObjects, diagnostic_counts: Counter[str], *, with_variations: bool) -> Floats:
        if self.flavour == PHOTON:
            collection = add_photon_cluster_eta(objects.photons, objects.events)
        else:
            collection = objects.leptons.filter(objects.leptons["flavour"] == self.flavour)
        event_factors = np.ones((_count_rows(with_variations=with_variations), len(objects)))
        for table in self.tables:
            min_pt, max_pt = table.spec.pt or (0, np.inf)
            in_range = collection.filter((collection["pt"] >= min_pt) & (collection["pt"] < max_pt))
            if table.spec.abs_eta:
                abs_eta = np.abs(in_range["clusterEta"])
                in_range = in_range.filter((abs_eta >= table.spec.abs_eta[0]) & (abs_eta < table.spec.abs_eta[1]))
            object_factors = evaluate_table(
                self.name,
                table,
                build_cluster_inputs(in_range),
                diagnostic_counts,
                object_count=len(in_range),
                with_variations=with_variations,
            )
            event_factors *= multiply_per_event(in_range, object_factors)
        return event_factors
