"""The table of studies, and the channels that each supports. torch is imported only when a study is run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from configs.errors import UserError
from processors.channels import Channel
from stats.errors import FIT_ERRORS

if TYPE_CHECKING:
    from tthcp.studies.context import StudyContext, StudyResult


@dataclass(frozen=True, kw_only=True)
class DecaySignature:
    """The final state that a paper analyses."""

    higgs_decay: str
    lepton_count: int

    def matches_channel(self, channel: Channel) -> bool:
        return channel.higgs_decay == self.higgs_decay and channel.lepton_count == self.lepton_count


_DILEPTON_BB = DecaySignature(higgs_decay="bb", lepton_count=2)  # arXiv:2405.16499
_SEMILEPTONIC_DIPHOTON = DecaySignature(higgs_decay="gammagamma", lepton_count=1)  # arXiv:2308.00027


@dataclass(frozen=True)
class Study:
    """One entry of the table.

    Attributes:
        description: The text that is logged, and stored as `about` in `numbers.json`.
        final_state: That of the study's paper. The study runs by default in a channel with this final state.
        needs_final_state: Whether it uses observables that only such a channel has, or suits no other.
    """

    description: str
    final_state: DecaySignature
    needs_final_state: bool = False

    def supports_channel(self, channel: Channel) -> bool:
        return not self.needs_final_state or self.final_state.matches_channel(channel)


STUDIES = {
    "cross_section": Study("P1 Fig. 2: the cross section over κ and α", _DILEPTON_BB, needs_final_state=True),
    "resolution": Study("P1 Fig. 3: the mass resolutions", _DILEPTON_BB, needs_final_state=True),
    "distributions": Study("P1 Fig. 4: the CP-sensitive angles", _DILEPTON_BB, needs_final_state=True),
    "roc": Study("ROC curves, and the AUC by angle, with b-tag scores and without", _DILEPTON_BB),
    "importance": Study("P1 Fig. 6: the inputs' permutation importance", _DILEPTON_BB),
    "significance": Study("P1 Fig. 7: the best cut, and eq. 26's significance", _DILEPTON_BB),
    "interpolation": Study("P1 Fig. 8: angles that the networks were not trained at", _DILEPTON_BB),
    "likelihood": Study(
        "P1 Fig. 9 and 10: eq. 27 beside the joint likelihood, and their coverage", _DILEPTON_BB, needs_final_state=True
    ),
    "toy": Study("P1 Fig. 11: the toy, beside the Bayes-optimal classifier", _DILEPTON_BB, needs_final_state=True),
    "overtraining": Study("scores on training events and on held-out ones", _DILEPTON_BB),
    "methods": Study(
        "the expected interval from cos θ*, from P1's methods and from the learned observables",
        _DILEPTON_BB,
        needs_final_state=True,
    ),
    "fisher": Study("P2 Fig. 2 and eq. 25: Fisher information", _SEMILEPTONIC_DIPHOTON),
    "shapes": Study("P2 Fig. 3: the shapes at parton level", _SEMILEPTONIC_DIPHOTON),
    "masses": Study("P2 Fig. 4: unfolded masses, with extra jets and without", _SEMILEPTONIC_DIPHOTON),
    "closure": Study("P2 Fig. 5: closure, coverage, resolution and likelihood", _SEMILEPTONIC_DIPHOTON),
    "dependence": Study("P2 Fig. 6: the training angle's bias, and its removal by iteration", _SEMILEPTONIC_DIPHOTON),
    "sensitivity": Study("P2 Fig. 7: χ² between 0° and 45°", _SEMILEPTONIC_DIPHOTON),
    "smeft": Study("P2 eq. 11: κ and α over the SMEFT coefficients", _SEMILEPTONIC_DIPHOTON),
}


def import_study_functions() -> dict[str, Callable[[StudyContext], StudyResult]]:
    """Return the function of each entry of `STUDIES`."""
    from tthcp.studies import classification, likelihoods, methods, shapes, significance, toy, truth_level, unfolded

    return {
        "cross_section": shapes.scan_cross_section,
        "resolution": shapes.measure_mass_resolutions,
        "distributions": shapes.compare_angular_distributions,
        "roc": classification.compare_classifiers,
        "importance": classification.measure_permutation_importance,
        "significance": significance.scan_significance,
        "interpolation": classification.check_interpolation,
        "likelihood": likelihoods.compare_likelihoods,
        "toy": toy.run_toy_study,
        "overtraining": classification.check_overtraining,
        "methods": methods.compare_methods,
        "fisher": truth_level.rank_by_fisher_information,
        "shapes": truth_level.compare_parton_shapes,
        "masses": unfolded.compare_mass_peaks,
        "closure": unfolded.check_closure,
        "dependence": unfolded.measure_prior_dependence,
        "sensitivity": unfolded.compare_sensitivities,
        "smeft": truth_level.scan_smeft_coefficients,
    }


def run_study(name: str, context: StudyContext) -> StudyResult:
    """Run one study.

    Args:
        name: A key of `STUDIES`.
        context: The events and the models. Studies that share it share the networks that they train.

    Returns:
        The study's numbers, plots and table.

    Raises:
        UserError: If the samples lack what the study needs, or are too small for its fits.
    """
    from inference.model_checks import report_mismatch

    function = import_study_functions()[name]
    try:
        with report_mismatch(name):
            return function(context)
    except UserError as error:
        raise UserError(f"the study '{name}' stopped: {error}") from error
    except FIT_ERRORS as error:
        raise UserError(f"the study '{name}' stopped: {error}. It needs more simulated events.") from error
