"""The settings of the corrections and the systematic variations that apply to all eras."""

from pathlib import Path
from typing import Literal

from configs.documents import Section

CorrectionName = Literal[
    "pileup",
    "prefiring",
    "electron_reco",
    "electron_id",
    "electron_energy",
    "muon_momentum",
    "muon_reco",
    "muon_id",
    "muon_iso",
    "trigger",
    "b_tagging",
    "jet_scale",
    "jet_resolution",
    "jet_veto",
    "jet_id",
    "pileup_jet_id",
    "met_xy",
    "unclustered",
    "theory",
    "top_pt",
    "photon_id",
    "photon_electron_veto",
    "photon_energy",
]


class CorrectionSettings(Section):
    """The options of the corrections that apply to all eras."""

    folder: Path = Path("/cvmfs/cms-griddata.cern.ch/cat/metadata")
    """The directory of CMS's correctionlib files, in [either layout](eras.md#correction-files). Only the machine that
    starts the run reads it."""
    b_tagging: Literal["shape", "working_point"] = "shape"
    """The b-tag scale factors: `shape` or `working_point`. The default fit and reconstruction use the b-tag scores,
    which needs `shape`. An era that has working points only, such as 2024, always uses those."""
    off: tuple[CorrectionName, ...] = ()
    """Corrections to disable, by the names in [Corrections](corrections.md)."""


class SystematicsSettings(Section):
    """The options of the systematic variations."""

    enabled: bool = True
    """Compute the weight variations and the shifts of the objects. The nominal result doesn't depend on this."""
    split_jes: bool = False
    """Vary the jet energy scale by CMS's 11 regrouped sources, or by the era's `jet_energy.sources`, in place of its
    total uncertainty."""
    exact: bool = False
    """Score every jet pairing again under each shift. Otherwise, if the fit needs only the best pairing, those far
    below the nominal best one are skipped. [Corrections](corrections.md#shifts) gives the accuracy."""
    observables: tuple[str, ...] | None = None
    """The observables whose varied histograms are stored; by default, the channel's leading ones and the plugins'. The
    fit can use any observable."""
    columns: Literal["all"] | tuple[str, ...] = ()
    """Observables and network outputs to store under each shift, beyond [the default ones](outputs.md#shifts); or
    `all`. Storing a column in advance saves reading the ROOT files again when a later cut or fit needs it."""
