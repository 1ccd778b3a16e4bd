"""The description of the diphoton channel: its observables, input fields and default binning."""

from collections.abc import Collection

import numpy as np

from configs import EXAMPLE_DIRECTORY
from configs.diphoton import DiphotonSettings
from configs.settings import Settings
from configs.statistics import AxisSettings
from processors.channel_description import Channel, list_fields
from processors.detector_observables import JET_COUNTS, define_detector_observable
from processors.events.opt_outs import OptOut, RequiredFields
from processors.samples.sample import Sample
from processors.skims.object_counts import ObjectCounts
from reco import inputs
from reco.observables import diphoton_observables
from reco.observables.definition import Parity

# Their formulas take a `DiphotonObjects`.
DETECTOR_OBSERVABLES = (
    *JET_COUNTS,
    define_detector_observable("met", r"$p_T^\mathrm{miss}$ [GeV]", (0, 400), lambda selected: np.hypot(*selected.met)),
    define_detector_observable(
        "phi_met",
        r"$\phi(p_T^\mathrm{miss})$",
        (-np.pi, np.pi),
        lambda selected: np.arctan2(selected.met[1], selected.met[0]),
        parity=Parity.NONE,
    ),
    define_detector_observable(
        "ht",
        "$H_T$ [GeV]",
        (100, 1300),
        lambda selected: selected.b_jets.sum_per_event("pt") + selected.other_jets.sum_per_event("pt"),
    ),
)


def _get_photon_fields(settings: Settings, sample: Sample, available: Collection[str]) -> RequiredFields:
    """Return the fields of the photon selection. The electron veto applies only to files that have it."""
    fields: RequiredFields = dict.fromkeys(list_fields("Photon", "pt", "eta", "phi", "id", "iso"))
    if "Photon_electronVeto" in available:
        fields["Photon_electronVeto"] = None
    if settings.diphoton.selection.photon.supercluster:
        opt_out = OptOut(assignments=("diphoton.selection.photon.supercluster=false",))
        fields["Photon_clusterEta"] = opt_out
        if "Photon_superclusterEta" not in available and "Photon_clusterEta" not in settings.branches:
            # Before NanoAOD v15, the supercluster's η is derived from the vertex.
            fields["PV_z"] = opt_out
    return fields


DIPHOTON = Channel(
    name="diphoton",
    processor_class="processors.diphoton.processor.DiphotonProcessor",
    settings_class=DiphotonSettings,
    observables=diphoton_observables.OBSERVABLES | {observable.name: observable for observable in DETECTOR_OBSERVABLES},
    other_columns=("solved_by", "met_scale", "lepton_charge"),
    leading_observables=("m_higgs", "pt_higgs", "m_tt", "theta_cs", "delta_eta_tt", "b4"),
    resolution_observables=("m_tt", "theta_cs"),
    inputs=inputs.DIPHOTON,
    higgs_decay="gammagamma",
    default_axes=(
        AxisSettings(observable="m_higgs", edges=(105, 121, 129, 145)),
        AxisSettings(observable="pt_higgs", edges=(0, 100, 200, 600)),
        AxisSettings(observable="delta_eta_tt", edges=(0, 1, 2, 3, 6)),
    ),
    get_extra_fields=_get_photon_fields,
    example=EXAMPLE_DIRECTORY / "diphoton.json",
    uses_photons=True,
    min_object_counts=ObjectCounts(leptons=1, photons=2, jets=4, b_jets=2),
)
