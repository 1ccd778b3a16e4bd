"""Evaluate the observables and scale factors that a user's configuration adds to a channel."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from configs import eras, expressions
from configs.additions import UserScaleFactor
from configs.cuts import Condition
from configs.errors import UserError
from configs.settings import Settings
from processors.corrections.counts import OUT_OF_RANGE, ZERO_NOMINAL, record_count
from processors.corrections.lookup import CorrectionFiles, CorrectionTable, normalise_input_name
from processors.corrections.theory import PER_PROCESS_SOURCES
from processors.input_columns import OBJECT_FACTOR, select_factors
from processors.samples.sample import Sample
from reco.arrays import Booleans, Floats

type Columns = Mapping[str, Floats]


def _load_lookup(key: str, factor: UserScaleFactor) -> CorrectionTable | None:
    """Load the correctionlib table of the factor at the settings key `key`, if it has one."""
    if factor.file is None or factor.correction is None:
        return None
    spec = eras.LookupSettings(file=factor.file.name, name=factor.correction, fixed=factor.fixed, keys=factor.keys)
    if not factor.file.is_file():
        raise UserError(f"{key}.file: there is no file {factor.file}. Check the path.")
    try:
        lookup = CorrectionTable.load(
            CorrectionFiles(factor.file.parent, None), spec, list(map(normalise_input_name, factor.inputs))
        )
    except UserError as error:
        raise UserError(f"{key}: {error}") from error
    numeric_names = [name for name, kind in lookup.inputs if kind != "string"]
    for name in factor.inputs:
        if normalise_input_name(name) not in map(normalise_input_name, numeric_names):
            raise UserError(
                f"{key}.inputs: correction '{spec.name}' has no numeric input '{name}'. "
                f"Its numeric inputs are: {', '.join(numeric_names) or 'none'}. A string input belongs in 'fixed'."
            )
    return lookup


class UserAdditions:
    """The user's `observables` and `factors`. It holds their correctionlib tables, so workers need no files."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._channel_settings = settings.analysis
        self._channel_name = settings.channel
        self._plugin_weights = settings.list_plugin_functions("weight")
        self._lookups = {
            name: lookup
            for name, factor in self._channel_settings.factors.items()
            if (lookup := _load_lookup(f"{self._channel_name}.factors.{name}", factor))
        }

    def check_finite(self, key: str, formula: str, values: Floats) -> None:
        """Raise UserError unless the `values` of the `formula` at the settings key `key` are finite."""
        if np.isfinite(values).all():
            return
        advice = "Guard it with where, isfinite or clip."
        if any(name.startswith("gen_") for name in expressions.list_column_names(formula)):
            advice += " A gen_ column is NaN if an event lacks its particle, so a factor may need 'processes'."
        raise UserError(f"{self._channel_name}.{key}: '{formula}' is not finite for every event. {advice}")

    def evaluate_formula(self, key: str, formula: str, columns: Columns, is_required: Booleans) -> Floats:
        """Evaluate the `formula` at the settings key `key`, which must be finite where `is_required` is true."""
        values = expressions.evaluate_formula(formula, columns) + np.zeros(len(is_required))
        self.check_finite(key, formula, values[is_required])
        return values

    def apply_cut(self, key: str, cut: str | None, columns: Columns, mask: Booleans) -> Booleans:
        """Return `mask` without the rows that fail the optional `cut` of the setting `key`."""
        if cut is None:
            return mask
        return mask & Condition(f"{self._channel_name}.{key}.cut", key, cut).evaluate(columns, mask)

    def add_observables(self, columns: Columns, is_solved: Booleans) -> dict[str, Floats]:
        """Return `columns` with the user's observables, and the truth value of each whose inputs all have one."""
        extended = dict(columns)
        for name, observable in self._channel_settings.observables.items():
            if observable.objects is not None:
                continue
            extended[name] = self.evaluate_formula(f"observables.{name}", observable.formula, extended, is_solved)
            truth_inputs = {
                source: extended.get(f"truth_{source}") for source in expressions.list_column_names(observable.formula)
            }
            if truth_inputs and all(values is not None for values in truth_inputs.values()):
                extended[f"truth_{name}"] = expressions.evaluate_formula(observable.formula, truth_inputs)
        return extended

    def check_factor_names(self, variations: Collection[str], sample: Sample) -> None:
        """Raise UserError if a factor would overwrite one of the era's `variations`, which end in Up or Down."""
        reserved_names = {name.removesuffix("Up") for name in variations if name.endswith("Up")}
        reserved_names |= {f"{name}_{sample.process}" for name in reserved_names & set(PER_PROCESS_SOURCES)}
        for name in self._channel_settings.factors:
            if name in reserved_names:
                raise UserError(
                    f"{self._channel_name}.factors: era '{sample.era}' already has a systematic '{name}'. "
                    "Choose another name."
                )
        for weight in self._plugin_weights:
            if weight.name in reserved_names:
                raise UserError(f"plugin weight '{weight.name}': era '{sample.era}' has that systematic. Rename it.")

    def evaluate_factor(self, name: str, columns: Columns, mask: Booleans, diagnostic_counts: Counter[str]) -> Floats:
        """Return the factor `name` of each row of `columns`, which are events or objects, with shape (variation, row).

        The variations are the nominal one, then up and down if it has them. Rows outside `mask` or its cut get 1.
        """
        key = f"factors.{name}"
        factor = self._channel_settings.factors[name]
        mask = self.apply_cut(key, factor.cut, columns, mask)
        row_count = int(mask.sum())

        def evaluate_rows(formula: str) -> Floats:
            return self.evaluate_formula(key, formula, columns, mask)[mask]

        if lookup := self._lookups.get(name):
            inputs = {normalise_input_name(source): evaluate_rows(text) for source, text in factor.inputs.items()}
            is_outside = lookup.find_out_of_range(inputs.__getitem__, row_count)
            record_count(diagnostic_counts, f"{name}: {OUT_OF_RANGE}", is_outside)
            evaluate = lookup.bind_inputs(inputs.__getitem__)
            variations = [evaluate(variation_key) for variation_key in factor.keys or (None,)]
        else:
            variations = [evaluate_rows(text) for text in (factor.nominal, factor.up, factor.down) if text]
        values = np.ones((len(variations), len(mask)))
        for row, variation in zip(values, variations, strict=True):
            row[mask] = variation
        return values

    def compute_factors(
        self, sample: Sample, columns: Columns, is_solved: Booleans, diagnostic_counts: Counter[str]
    ) -> dict[str, Floats]:
        """Return the scale factors that apply to `sample`, by name, as `evaluate_factor` does for the solved events.

        A factor of objects is in `columns` already, under shifts without its variations.
        """
        factors = {}
        for name, factor in select_factors(self._settings, sample).items():
            if factor.objects is None:
                factors[name] = self.evaluate_factor(name, columns, is_solved, diagnostic_counts)
            else:
                stored_names = [OBJECT_FACTOR + name + suffix for suffix in ("", "Up", "Down")]
                factors[name] = np.array([columns[column] for column in stored_names if column in columns])
            if len(factors[name]) > 1:
                record_count(diagnostic_counts, f"{name}: {ZERO_NOMINAL}", factors[name][0][is_solved] == 0)
        return factors
