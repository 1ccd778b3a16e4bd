"""Generate exact top decays with `vector`, independently of the code under test."""

import numpy as np
import vector

from reco.partons import Partons
from reco.semileptonic.reconstruction import SemileptonicMeasurement


def to_vectors(components):
    """Convert an (N, 4) array of (E, px, py, pz) to a `vector` array."""
    return vector.array(dict(zip(("E", "px", "py", "pz"), np.array(components).T, strict=True)))


def to_array(momenta):
    """Convert a `vector` array to an (N, 4) array of (E, px, py, pz)."""
    return np.stack([momenta.E, momenta.px, momenta.py, momenta.pz], axis=-1)


def generate_particles(rng, count, mass, pt=150.0):
    """Draw `count` particles of the given `mass`, whose mean transverse momentum is `pt`."""
    return vector.array(
        {
            "pt": rng.gamma(2, pt / 2, count),
            "phi": rng.uniform(-np.pi, np.pi, count),
            "eta": rng.normal(0, 1.3, count),
            "M": np.resize(mass, count),
        }
    )


def generate_decay(rng, parent, mass_1, mass_2):
    """Return the two products of an isotropic decay of `parent`."""
    m = parent.mass
    direction = rng.normal(size=(3, len(parent)))
    p = np.sqrt((m**2 - (mass_1 + mass_2) ** 2) * (m**2 - (mass_1 - mass_2) ** 2)) / (2 * m)
    px, py, pz = direction / np.linalg.norm(direction, axis=0) * p
    return [
        vector.array({"px": sign * px, "py": sign * py, "pz": sign * pz, "E": np.hypot(p, mass)}).boost_p4(parent)
        for sign, mass in ((1, mass_1), (-1, mass_2))
    ]


def generate_dilepton_events(seed, count, m_top=172.5, m_w=80.4, pt=150.0, m_lepton=0.0):
    """Return dilepton events as (N, 4) arrays by the field names of `DileptonEvents`, and their (N, 2) MET."""
    rng = np.random.default_rng(seed)
    particles = {}
    for lepton, neutrino, quark in (("lep_plus", "nu", "b"), ("lep_minus", "nubar", "bbar")):
        w, particles[quark] = generate_decay(rng, generate_particles(rng, count, m_top, pt), m_w, 4.8)
        particles[lepton], particles[neutrino] = generate_decay(rng, w, m_lepton, 0.0)
    particles["higgs_b1"], particles["higgs_b2"] = generate_decay(rng, generate_particles(rng, count, 125.0), 4.8, 4.8)
    momenta = {name: to_array(particle) for name, particle in particles.items()}
    return momenta, (momenta["nu"] + momenta["nubar"])[:, 1:3]


def generate_partons(seed, count) -> Partons:
    """Return events with the fermion masses of `phase_space`, and with top and W masses spread around their peaks."""
    rng = np.random.default_rng(seed)
    particles = []
    for _ in range(2):
        top = generate_particles(rng, count, rng.normal(172.5, 3, count))
        w, b = generate_decay(rng, top, rng.normal(80.4, 3, count), 4.7)
        particles += [b, *generate_decay(rng, w, 0.0, 0.0)]
    particles.append(generate_particles(rng, count, 125.0))
    return Partons(np.array([to_array(particle).T for particle in particles]))


def simulate_semileptonic_objects(truth: Partons, seed) -> SemileptonicMeasurement:
    """Decay the Higgs boson to photons, add two jets, and smear the jets by 10% and the MET by 15 GeV."""
    rng = np.random.default_rng(seed)
    count = truth.momenta.shape[2]
    b_1, lepton, nu, b_2, down, up, higgs = truth.momenta
    jets = np.array([down, up, *(to_array(generate_particles(rng, count, 5.0, 50.0)).T for _ in range(2))])
    flat_jets = (jets * rng.normal(1, 0.1, (len(jets), 1, count))).transpose(1, 2, 0).reshape(4, -1)
    photons = np.array([to_array(photon).T for photon in generate_decay(rng, to_vectors(higgs.T), 0.0, 0.0)])
    return SemileptonicMeasurement(
        lepton=lepton.copy(),
        photons=photons,
        b_jets=np.array([b_2, b_1]),
        b_tags=np.ones((2, count)),
        jets=flat_jets.copy(),
        tags=np.zeros(flat_jets.shape[1]),
        offsets=np.arange(count + 1) * len(jets),
        met=nu[1:3] + rng.normal(0, 15.0, (2, count)),
    )


def flip_components(momenta, signs=(1, -1, -1, -1)):
    """Multiply the components of (..., 4, N) momenta by `signs`. The default is the parity transformation."""
    return momenta * np.array(signs)[:, None]
