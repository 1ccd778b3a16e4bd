"""Symmetry transformations of a batch's jet assignments."""

from dataclasses import replace

import numpy as np

from inference.features import Batch
from reco.partons import Assignments, Partons


def transform_assignments(batch: Batch, signs, *, exchange_tops=False) -> Batch:
    """Multiply the components (E, px, py, pz) of every momentum by `signs`, and optionally exchange the tops."""
    assignments = batch.require_assignments()
    columns = dict(assignments.columns)
    momenta = assignments.partons.momenta
    if exchange_tops:
        columns = {
            name.replace("b_1_", "b_x_").replace("b_2_", "b_1_").replace("b_x_", "b_2_"): values
            for name, values in columns.items()
        }
        momenta = momenta[[3, 4, 5, 0, 1, 2, 6]]
    columns |= Partons(momenta * np.array(signs, np.float32)[:, None]).to_columns()
    return replace(batch, assignments=Assignments(assignments.offsets, columns))
