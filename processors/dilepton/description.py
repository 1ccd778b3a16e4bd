"""The description of the dilepton channel: its observables, input fields and default binning."""

from collections.abc import Collection

from configs import EXAMPLE_DIRECTORY
from configs.dilepton import DileptonSettings
from configs.settings import Settings
from configs.statistics import AxisSettings
from processors.channel_description import Channel, list_fields
from processors.detector_observables import JET_COUNTS, LEPTON_PAIR, define_detector_observable
from processors.events import formats
from processors.events.opt_outs import OptOut, RequiredFields
from processors.samples.sample import Sample
from processors.skims.object_counts import ObjectCounts
from reco import inputs
from reco.observables import dilepton_observables
from reco.observables.definition import Observable


def _define_b_tag_score(rank: int) -> Observable:
    """Return the observable of each event's `rank`-th highest b-tag score."""
    return define_detector_observable(
        f"btag_{rank}", f"b-tag score, rank {rank}", (0, 1), lambda selected: selected.top_b_tag_scores[rank - 1]
    )


# Their formulas take a `DileptonObjects`.
DETECTOR_OBSERVABLES = (*map(_define_b_tag_score, (1, 2, 3, 4)), *JET_COUNTS, *LEPTON_PAIR)


def _get_tau_fields(settings: Settings, sample: Sample, available: Collection[str]) -> RequiredFields:
    """Return the fields that the tau veto needs."""
    has_taus = formats.detect_format(available) == "Delphes" or any(name.startswith("Tau_") for name in available)
    # A bare file that was slimmed of all its tau branches runs without the veto, and the output says so.
    is_slimmed_bare_file = not sample.corrected and not has_taus
    if is_slimmed_bare_file or not settings.dilepton.selection.tau.veto:
        return {}
    opt_out = OptOut(assignments=("dilepton.selection.tau.veto=false",))
    return dict.fromkeys(list_fields("Tau", "pt", "eta", "phi", "id"), opt_out)


DILEPTON = Channel(
    name="dilepton",
    processor_class="processors.dilepton.processor.DileptonProcessor",
    settings_class=DileptonSettings,
    observables=dilepton_observables.OBSERVABLES | {observable.name: observable for observable in DETECTOR_OBSERVABLES},
    other_columns=("solved_by", "n_roots", "assignment_score", "b_scale", "bbar_scale"),
    leading_observables=("m_higgs", "pt_higgs", "m_tt", "cos_theta_star", "delta_phi_ll", "btag_4"),
    resolution_observables=("m_tt", "cos_theta_star"),
    inputs=inputs.DILEPTON,
    higgs_decay="bb",
    default_axes=(
        AxisSettings(observable="btag_4", edges=(0.5, 0.7, 0.8, 1)),
        AxisSettings(observable="m_higgs", edges=(0, 100, 135, 400)),
        AxisSettings(observable="pt_higgs", edges=(0, 120, 220, 600)),
        AxisSettings(observable="abs_cos_theta_star", edges=(0, 0.6, 1)),
    ),
    get_extra_fields=_get_tau_fields,
    example=EXAMPLE_DIRECTORY / "dilepton.json",
    has_calibration=True,
    min_object_counts=ObjectCounts(leptons=2, jets=4, b_jets=4),
)
