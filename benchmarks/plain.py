"""The dilepton analysis in plain awkward and numpy, with no kernels: the benchmarks' baseline and the tests' reference.

It shares with tthcp only what is plain numpy there too: the network's inputs and the observables.
"""

from types import SimpleNamespace

import awkward as ak
import hist
import numpy as np
import uproot
import vector

from processors.channels import DILEPTON
from reco import dilepton_observables
from reco.dilepton import assignment, calibration
from reco.dilepton.calibration import CalibrationFold
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.reconstruction import DileptonEvents
from reco.dilepton.response import DetectorResponse
from reco.identity import fold_of

vector.register_awkward()
M_TOP = 172.5
M_W = 80.4
METRIC = np.array([1.0, -1, -1, -1])
_UPPER_ANGLES = np.pi / 2 * np.concatenate([(0.3 + 0.618034 * np.arange(16)) % 1 + quadrant for quadrant in (0, 1)])
LATTICE_ANGLES = np.r_[_UPPER_ANGLES, -_UPPER_ANGLES]
BATCH_SIZE = 25  # the number of pairings whose 64 × 64 grids fit in the CPU cache


def compute_minkowski_product(p, q):
    """Return the Minkowski product of momenta whose components are on the last axis."""
    return (p * q) @ METRIC


def compute_ellipse(lepton, b):
    """Return the centre and the two axes of the neutrino's ellipse. Components are on the last axis."""
    ll = compute_minkowski_product(lepton, lepton)
    lb = compute_minkowski_product(lepton, b)
    bb = compute_minkowski_product(b, b)
    nu_dot_lepton = (M_W**2 - ll) / 2
    nu_dot_b = (M_TOP**2 - M_W**2 - bb) / 2 - lb
    gram = lb**2 - ll * bb
    lepton_coefficient = (nu_dot_b * lb - nu_dot_lepton * bb) / gram
    b_coefficient = (nu_dot_lepton * lb - nu_dot_b * ll) / gram
    centre = lepton_coefficient[..., None] * lepton + b_coefficient[..., None] * b
    normal = np.cross(lepton[..., 1:], b[..., 1:])
    normal_squared = (normal**2).sum(-1, keepdims=True)
    in_plane = np.cross(lepton[..., :1] * b[..., 1:] - b[..., :1] * lepton[..., 1:], normal)
    major = np.concatenate([normal_squared, in_plane], -1)
    minor = np.concatenate([0 * normal_squared, normal], -1)
    length = np.sqrt(compute_minkowski_product(centre, centre)[..., None] / normal_squared)
    return centre, major * length / np.sqrt(gram)[..., None], minor * length


def solve_neutrinos(lep_plus, lep_minus, b, bbar, met):
    """Return both neutrinos (event, root, component), from the eigenvalues of the quartic's companion matrix."""
    with np.errstate(all="ignore"):
        c1, a1, b1 = compute_ellipse(lep_plus, b)
        c2, a2, b2 = compute_ellipse(lep_minus, bbar)
        right_side = np.stack([met - c1[:, 1:3] - c2[:, 1:3], -a1[:, 1:3], -b1[:, 1:3]], -1)
        adjugate = np.stack([np.stack([b2[:, 2], -b2[:, 1]], -1), np.stack([-a2[:, 2], a2[:, 1]], -1)], 1)
        determinant = a2[:, 1] * b2[:, 2] - a2[:, 2] * b2[:, 1]
        # The antineutrino's (cos, sin) on its ellipse is p + q cos(angle) + r sin(angle), and has unit length.
        p, q, r = (adjugate @ right_side / determinant[:, None, None]).transpose(2, 0, 1)
        low = p + q
        high = p - q
        terms = [high * high, 4 * high * r, 2 * low * high + 4 * r * r, 4 * low * r, low * low]
        coefficients = np.stack([term.sum(-1) for term in terms], -1) - [1, 0, 2, 0, 1]
        is_finite = np.isfinite(coefficients).all(-1)
        companion = np.tile(np.eye(4, k=-1), (is_finite.sum(), 1, 1))
        companion[:, 0] = -coefficients[is_finite, 1:] / coefficients[is_finite, :1]
        roots = np.full((len(met), 4), np.nan, complex)
        roots[is_finite] = np.linalg.eigvals(companion)
        angle = 2 * np.arctan(np.where(roots.imag == 0, roots.real, np.nan))[..., None]
        nubar_direction = p[:, None] + q[:, None] * np.cos(angle) + r[:, None] * np.sin(angle)
        return (
            c1[:, None] + a1[:, None] * np.cos(angle) + b1[:, None] * np.sin(angle),
            c2[:, None] + a2[:, None] * nubar_direction[..., :1] + b2[:, None] * nubar_direction[..., 1:],
        )


def build_lattice(lepton, jet, response: DetectorResponse):
    """Sample one top quark's b-jet scale and neutrino angle at 64 points.

    Returns:
        The neutrinos (jet, point, component), and a float32 array (quantity, jet, point). The quantities are the top's
        E + pz, E − pz, px and py, the jet's scale, the x and y components of the implied MET, and the prior weight.
    """
    lb = compute_minkowski_product(lepton, jet)
    bb = compute_minkowski_product(jet, jet)
    mass_gap = M_TOP**2 - M_W**2
    pt = np.hypot(jet[:, 1], jet[:, 2])
    linear = 2 * lb**2 + M_W**2 * bb / 2
    max_scale = 2 * mass_gap * lb / (linear + np.sqrt(linear**2 + 4 * bb * lb**2 * mass_gap))
    max_pull = (max_scale - response.compute_centre(pt)) / response.compute_width(pt)
    max_quantile = np.interp(max_pull, response.pulls, np.linspace(0, 1, 33))
    scale = response.compute_scale_quantile(pt[:, None], max_quantile[:, None] * (np.arange(16) + 0.5) / 16)
    b = scale[..., None] * jet[:, None]
    lepton = lepton[:, None]
    centre, major, minor = (np.tile(part, (1, 4, 1)) for part in compute_ellipse(lepton, b))
    lb = compute_minkowski_product(lepton, b)
    decay = np.tile(
        1e-4 * max_quantile[:, None] * (M_W**2 / 2 + lb) * ((mass_gap - compute_minkowski_product(b, b)) / 2 - lb) / lb,
        4,
    )
    nu = centre + major * np.cos(LATTICE_ANGLES)[:, None] + minor * np.sin(LATTICE_ANGLES)[:, None]
    b = np.tile(b, (1, 4, 1))
    is_valid = np.isfinite(nu[..., 0]) & (decay > 0)
    e, x, y, z = np.moveaxis(np.where(is_valid[..., None], nu + lepton + b, [M_TOP, 0, 0, 0]), -1, 0)
    missing = np.nan_to_num(nu + 0.6 * (b - jet[:, None]))
    weight = np.where(is_valid, decay / (1 + (x * x + y * y) / 250**2), 0)
    return nu, np.array([e + z, e - z, x, y, np.tile(scale, 4), missing[..., 1], missing[..., 2], weight], np.float32)


def compute_grid_weights(top, antitop, context):
    """Return the posterior weight (pairing, top's point, antitop's point) of each pair of lattice points."""
    top = top[..., None]
    antitop = antitop[:, :, None]
    met_x, met_y, higgs_plus, higgs_minus, met_precision = context[..., None, None]
    x = met_x - top[5] - antitop[5]
    y = met_y - top[6] - antitop[6]
    plus = higgs_plus + top[0] + antitop[0]
    minus = higgs_minus + top[1] + antitop[1]
    suppression = (1 + (x * x + y * y) * met_precision) * (1 + plus / 4000) * (1 + minus / 4000)
    return top[7] * antitop[7] * (1e6 / (suppression * suppression * plus * minus)) ** 2


def list_pairings(visible: DileptonMeasurement):
    """Return every ordered pair of b jets for the top quarks. The two hardest other b jets are the Higgs boson's."""
    jets = ak.unflatten(np.arange(len(visible.jet_pt)), np.diff(visible.offsets))
    pairs = ak.cartesian({"b": jets, "bbar": jets})
    pairs = pairs[pairs.b != pairs.bbar]
    jets_by_pt = jets[ak.argsort(ak.unflatten(visible.jet_pt, ak.num(jets)), ascending=False)]
    pair, jet = ak.unzip(ak.cartesian([pairs, jets_by_pt], nested=True))
    unassigned = jet[(jet != pair.b) & (jet != pair.bbar)]
    columns = {"b": pairs.b, "bbar": pairs.bbar, "higgs_1": unassigned[:, :, 0], "higgs_2": unassigned[:, :, 1]}
    counts = ak.to_numpy(ak.num(pairs))
    return SimpleNamespace(
        offsets=np.r_[0, np.cumsum(counts)],
        event=np.repeat(np.arange(len(visible)), counts),
        **{name: ak.to_numpy(ak.flatten(values)) for name, values in columns.items()},
    )


def _integrate_posterior(top_lattice, antitop_lattice, pairs, context):
    """Return each pairing's evidence, and its posterior means (side, quantity, pairing)."""
    pairing_count = len(pairs.event)
    evidence = np.empty(pairing_count, np.float32)
    means = np.empty((2, 5, pairing_count), np.float32)
    for start in range(0, pairing_count, BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        lattices = (top_lattice[:, pairs.b[rows]], antitop_lattice[:, pairs.bbar[rows]])
        weights = compute_grid_weights(*lattices, context[:, rows])
        evidence[rows] = weights.sum((1, 2))
        for side, axis in enumerate((2, 1)):
            means[side][:, rows] = (lattices[side][:5] * weights.sum(axis)).sum(-1) / (evidence[rows] + 1e-30)
    return evidence, means


def _score_pairings(visible: DileptonMeasurement, fold: CalibrationFold, pairs, evidence, means):
    """Return the assignment network's score of each pairing."""

    def get_mean(side):
        plus, minus, x, y, scale = means[side]
        return np.stack([(plus + minus) / 2, x, y, (plus - minus) / 2]), scale

    jets = visible.jets.T
    event = pairs.event
    nu, _ = solve_neutrinos(
        visible.lep_plus.T[event], visible.lep_minus.T[event], jets[pairs.b], jets[pairs.bbar], visible.met.T[event]
    )
    # Fill the cached properties, so that the network's inputs run no kernel.
    vars(visible).update(pairings=pairs, root_counts=np.isfinite(nu[..., 0]).sum(1))
    posterior = SimpleNamespace(evidence=evidence, mean=get_mean)
    side_inputs, shared_inputs = assignment.compute_network_inputs(visible, fold.response, posterior)
    network = fold.network
    inputs = np.concatenate([side_inputs, [shared_inputs, shared_inputs]], 1)
    inputs = assignment.standardise_inputs(inputs, network.mean, network.spread)
    hidden = np.maximum(inputs.transpose(0, 2, 1) @ network.first + network.first_bias, 0).sum(0)
    scores = np.maximum(hidden @ network.second + network.second_bias, 0) @ network.last
    return np.where(evidence > 1e-25, scores, -np.inf)


def _find_central_points(lattices, means, context):
    """Return each event's most probable pair of lattice points near the posterior mean."""
    proximities = []
    for lattice, (plus, minus, x, y, _) in zip(lattices, means, strict=True):
        distance = (
            ((lattice[2] - x) ** 2 + (lattice[3] - y) ** 2) / (plus * minus)
            + (lattice[0] / plus - 1) ** 2
            + (lattice[1] / minus - 1) ** 2
        )
        proximities.append((1 + distance / 0.04) ** -4)
    flat_indices = []
    for start in range(0, context.shape[1], BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        weights = compute_grid_weights(lattices[0][:, rows], lattices[1][:, rows], context[:, rows])
        weights = weights * proximities[0][rows, :, None] * proximities[1][rows, None]
        flat_indices.append(weights.reshape(len(weights), -1).argmax(1))
    return np.divmod(np.concatenate(flat_indices), 64)


def _reconstruct_fold(visible: DileptonMeasurement, fold: CalibrationFold):
    """Return the momenta of ν, ν̄, b, b̄ and the Higgs boson's jets, and the indices of the b and b̄ jets."""
    pairs = list_pairings(visible)
    jets = visible.jets.T
    nu, top_lattice = build_lattice(visible.lep_plus.T[visible.jet_event], jets, fold.response)
    nubar, antitop_lattice = build_lattice(visible.lep_minus.T[visible.jet_event], jets, fold.response)
    higgs = jets[pairs.higgs_1] + jets[pairs.higgs_2]
    met_precision = 1 / (6 * fold.response.compute_met_width(visible.ht[pairs.event]) ** 2)
    context = np.array(
        [*visible.met[:, pairs.event], higgs[:, 0] + higgs[:, 3], higgs[:, 0] - higgs[:, 3], met_precision], np.float32
    )
    evidence, means = _integrate_posterior(top_lattice, antitop_lattice, pairs, context)
    scores = _score_pairings(visible, fold, pairs, evidence, means)
    best = pairs.offsets[:-1] + ak.to_numpy(ak.argmax(ak.unflatten(scores, np.diff(pairs.offsets)), axis=1))
    b = pairs.b[best]
    bbar = pairs.bbar[best]
    lattices = (top_lattice[:, b], antitop_lattice[:, bbar])
    top_point, antitop_point = _find_central_points(lattices, means[:, :, best, None], context[:, best])
    momenta = np.array(
        [
            nu[b, top_point],
            nubar[bbar, antitop_point],
            top_lattice[4, b, top_point, None] * jets[b],
            antitop_lattice[4, bbar, antitop_point, None] * jets[bbar],
            jets[pairs.higgs_1[best]],
            jets[pairs.higgs_2[best]],
        ]
    )
    return np.where(np.isfinite(scores[best])[:, None], momenta, np.nan), np.array([b, bbar]) - visible.offsets[:-1]


def reconstruct_events(visible: DileptonMeasurement) -> tuple[DileptonEvents, np.ndarray]:
    """Return the reconstructed events, and the indices of their b and b̄ jets."""
    folds = calibration.load_bundled_calibration().folds
    momenta = np.empty((6, len(visible), 4))
    jet_indices = np.empty((2, len(visible)), int)
    with np.errstate(all="ignore"):
        for index, fold in enumerate(folds):
            fold_rows = np.flatnonzero(fold_of(visible.event, len(folds)) == index)
            if len(fold_rows) == 0:
                continue
            for rows in np.array_split(fold_rows, len(fold_rows) // 1000 + 1):
                momenta[:, rows], jet_indices[:, rows] = _reconstruct_fold(visible.take(rows), fold)
        particles = (visible.lep_plus, visible.lep_minus, *momenta.transpose(0, 2, 1))
        return DileptonEvents.from_decay_products(*particles, met=visible.met, ht_b=visible.ht), jet_indices


def _zip_collection(events, name, **extra_fields):
    fields = {field: ak.values_astype(events[f"{name}_{field}"], float) for field in ("pt", "eta", "phi")}
    fields["mass"] = ak.values_astype(events[f"{name}_mass"], float) if name != "Tau" else 0 * fields["pt"]
    return ak.zip(fields | extra_fields, with_name="Momentum4D")


def to_components(vectors):
    """Return (4, N) the energy and momentum of awkward `vectors`, with NaN for None."""
    return np.array([ak.to_numpy(ak.fill_none(getattr(vectors, name), np.nan)) for name in ("E", "px", "py", "pz")])


def _remove_overlap(objects, leptons):
    candidate, lepton = ak.unzip(ak.cartesian([objects, leptons], nested=True))
    return objects[ak.all(candidate.deltaR(lepton) > 0.4, axis=-1)]


def _compute_offsets(jets):
    return np.r_[0, np.cumsum(ak.to_numpy(ak.num(jets)))]


def select_events(events) -> tuple[ak.Array, DileptonMeasurement, ak.Array]:
    """Return the selected events, the input of their reconstruction, and their b jets."""
    electrons, muons = (
        _zip_collection(events, name, charge=events[f"{name}_charge"], iso=events[f"{name}_pfRelIso03_all"])
        for name in ("Electron", "Muon")
    )
    in_gap = (abs(electrons.eta) > 1.44) & (abs(electrons.eta) < 1.57)
    leptons = ak.concatenate([electrons[(events.Electron_cutBased >= 4) & ~in_gap], muons[events.Muon_tightId]], axis=1)
    leptons = leptons[(leptons.pt > 25) & (abs(leptons.eta) < 2.4) & (leptons.pt * leptons.iso < 10)]
    has_lepton_pair = (ak.num(leptons) == 2) & (ak.sum(leptons.charge, axis=1) == 0)
    events = events[has_lepton_pair]
    leptons = leptons[has_lepton_pair]

    taus = _zip_collection(events, "Tau")
    taus = taus[(taus.pt > 30) & (abs(taus.eta) < 2.5) & (events.Tau_idDeepTau2018v2p5VSjet >= 5)]
    taus = _remove_overlap(taus, leptons)
    jets = _zip_collection(events, "Jet", tag=events.Jet_btagDeepFlavB)
    jets = _remove_overlap(jets[(jets.pt > 30) & (abs(jets.eta) < 2.4) & (events.Jet_jetId & 2 > 0)], leptons)
    is_selected = (ak.num(taus) == 0) & (ak.sum(jets.tag > 0.5, axis=1) >= 4) & (events.MET_pt > 30)
    events = events[is_selected]
    leptons = leptons[is_selected]
    jets = jets[is_selected]

    b_jets = jets[jets.tag > 0.5]
    other_jets = jets[jets.tag <= 0.5]
    met_pt, met_phi = (ak.to_numpy(events[name]).astype(float) for name in ("MET_pt", "MET_phi"))
    visible = DileptonMeasurement(
        lep_plus=to_components(leptons[leptons.charge > 0][:, 0]),
        lep_minus=to_components(leptons[leptons.charge < 0][:, 0]),
        jets=to_components(ak.flatten(b_jets)),
        tags=ak.to_numpy(ak.flatten(b_jets.tag)).astype(float),
        offsets=_compute_offsets(b_jets),
        other_jets=to_components(ak.flatten(other_jets)),
        other_offsets=_compute_offsets(other_jets),
        met=met_pt * np.array([np.cos(met_phi), np.sin(met_phi)]),
        event=ak.to_numpy(events.event),
        m_top=np.full(len(met_pt), M_TOP),
        m_w=np.full(len(met_pt), M_W),
    )
    return events, visible, b_jets


def find_true_particles(events):
    """Return the generator particles by the field names of `DileptonEvents`, with None where an event has none."""
    particles = _zip_collection(events, "GenPart", id=events.GenPart_pdgId)
    mother_ids = ak.where(events.GenPart_genPartIdxMother >= 0, particles.id[events.GenPart_genPartIdxMother], 0)

    def find_daughter(mother_id, *pdg_ids):
        has_id = sum(particles.id == pdg_id for pdg_id in pdg_ids) > 0
        return ak.firsts(particles[(mother_ids == mother_id) & has_id])

    return {
        "lep_plus": find_daughter(24, -11, -13, -15),
        "lep_minus": find_daughter(-24, 11, 13, 15),
        "nu": find_daughter(24, 12, 14, 16),
        "nubar": find_daughter(-24, -12, -14, -16),
        "b": find_daughter(6, 5),
        "bbar": find_daughter(-6, -5),
        "higgs_b1": find_daughter(25, 5),
        "higgs_b2": find_daughter(25, -5),
        "top": find_daughter(0, 6),
        "antitop": find_daughter(0, -6),
        "higgs": find_daughter(0, 25),
    }


def _build_truth_columns(events, b_jets, jet_indices):
    particles = find_true_particles(events)
    truth = DileptonEvents.from_decay_products(**{name: to_components(values) for name, values in particles.items()})
    columns = {f"truth_{name}": values for name, values in dilepton_observables(truth).items()}
    is_matched = []
    for name, jet_index in zip(("b", "bbar"), jet_indices, strict=True):
        delta_r = b_jets.deltaR(particles[name])
        is_matched.append((ak.argmin(delta_r, axis=1) == jet_index) & (ak.min(delta_r, axis=1) < 0.4))
    columns["truth_right_assignment"] = ak.to_numpy(ak.fill_none(is_matched[0] & is_matched[1], False))
    return columns


def _build_table(chunk, *, is_signal):
    """Return the columns of a chunk's reconstructed events, and the names of the weight columns."""
    events, visible, b_jets = select_events(chunk)
    reconstructed, jet_indices = reconstruct_events(visible)
    table = dilepton_observables(reconstructed)
    tag_scores = ak.sort(b_jets.tag, ascending=False)
    table |= {f"btag_{rank + 1}": ak.to_numpy(tag_scores[:, rank]) for rank in range(4)}
    table |= {"n_b_jets": np.diff(visible.offsets), "n_other_jets": np.diff(visible.other_offsets)}
    nominal = ak.to_numpy(events.genWeight).astype(float)
    weights = {"weight": nominal}
    if is_signal:
        odd, mixed, _ = nominal * ak.to_numpy(events.LHEReweightingWeight).T
        weights |= {"weight_even": nominal, "weight_odd": odd, "weight_int": 2 * mixed - odd - nominal}
        table |= _build_truth_columns(events, b_jets, jet_indices)
    is_solved = np.isfinite(reconstructed.nu[0])
    return {name: values[is_solved] for name, values in (table | weights).items()}, list(weights)


def process_files(files, branches, output_directory, *, chunksize=50_000):
    """Write the tables and histograms of `files`. They are a signal if `branches` include generator particles."""
    histograms = {}
    trees = dict.fromkeys(map(str, files), "Events")
    for index, chunk in enumerate(uproot.iterate(trees, filter_name=list(branches), step_size=chunksize)):
        table, weight_columns = _build_table(chunk, is_signal="GenPart_pdgId" in branches)
        for name, observable in DILEPTON.observables.items():
            for weight in weight_columns:
                axis = hist.axis.Regular(40, observable.low, observable.high)
                histogram = histograms.setdefault((name, weight), hist.Hist(axis, storage=hist.storage.Weight()))
                histogram.fill(table[name], weight=table[weight])
        ak.to_parquet(ak.Array(table), output_directory / f"{index}.parquet", compression=None)
    with uproot.recreate(output_directory / "histograms.root") as file:
        file.update({f"{weight}/{name}": histogram for (name, weight), histogram in histograms.items()})
