"""The pseudorapidity of a photon's supercluster, which NanoAOD stores only in its latest versions.

`Photon_eta` is the direction from the primary vertex. The ECAL's acceptance and CMS's corrections are defined by the
direction from the centre of the detector, which differs from it by up to 0.1.
"""

import numpy as np

from reco.arrays import Floats

# The position of a shower's centroid, in cm. These are the medians of NanoAOD's `Photon_{x,y,z}_calo`.
_BARREL_RADIUS = 138.0
_ENDCAP_Z = 325.0
# The |η| ranges of `isScEtaEB`, of the gap, of `isScEtaEE` and beyond it. They are narrowed so that no value is on the
# edge of a cut or of a bin: CMS's tables end the barrel at 1.444, and the flag at 1.4442.
_BARREL = (0.0, 1.4439)
_GAP = (1.4443, 1.5659)
_ENDCAP = (1.5661, 2.4999)
_FORWARD = (2.5001, np.inf)


def extrapolate_to_ecal(eta: Floats, vertex_z: Floats) -> Floats:
    """Return the η of the point at which a photon with direction `eta` from `vertex_z`, in cm, showers in the ECAL."""
    slope = np.sinh(eta.astype(np.float64))
    barrel_slope = slope + vertex_z / _BARREL_RADIUS
    endcap_slope = slope / (1 - np.sign(slope) * vertex_z / _ENDCAP_Z)
    return np.arcsinh(np.where(np.abs(barrel_slope) * _BARREL_RADIUS < _ENDCAP_Z, barrel_slope, endcap_slope))


def clip_to_flags(cluster_eta: Floats, is_barrel: Floats, is_endcap: Floats) -> Floats:
    """Move each approximate `cluster_eta` into the part of the ECAL that NanoAOD's exact flags give."""
    abs_eta = np.abs(cluster_eta.astype(np.float64))
    conditions = [is_barrel != 0, is_endcap != 0, abs_eta < np.mean(_ENDCAP)]
    clipped = [np.clip(abs_eta, *limits) for limits in (_BARREL, _ENDCAP, _GAP)]
    return np.copysign(np.select(conditions, clipped, np.clip(abs_eta, *_FORWARD)), cluster_eta)


def derive_cluster_eta(eta: Floats, vertex_z: Floats, is_barrel: Floats, is_endcap: Floats) -> Floats:
    """Return the supercluster η of photons from their direction, the primary vertex and NanoAOD's flags."""
    return clip_to_flags(extrapolate_to_ecal(eta, vertex_z), is_barrel, is_endcap)
