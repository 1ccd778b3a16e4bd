"""Tests of loading, merging and validating the settings."""

import pickle

import pytest

from configs import settings
from configs.errors import UserError


def load_config(tmp_path, content, *assignments):
    path = tmp_path / "config.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return settings.load(path, assignments)


def test_layers_change_only_their_keys(tmp_path):
    text = "luminosity: 3e2\nplots:\n"
    text += "dilepton: {selection: {jet: {pt: 040}, met: 5}, reconstruction: {calibration: a.npz}}\n"
    loaded = load_config(tmp_path, text, "dilepton.selection.met=7", "sites.lxplus.job_flavour=workday")
    selection = loaded.dilepton.selection
    assert (loaded.luminosity, selection.jet.pt, selection.jet.eta, selection.met) == (300, 40, 2.4, 7)
    assert loaded.dilepton.reconstruction.calibration == tmp_path / "a.npz"
    assert (loaded.sites["lxplus"].job_flavour, loaded.sites["lxplus"].port) == ("workday", 8786)


def test_keyword_ignores_letter_case(tmp_path):
    loaded = load_config(tmp_path, "dilepton: {reconstruction: {method: Likelihood}}")
    assert loaded.dilepton.reconstruction.method == "likelihood"


def test_empty_config_gives_defaults(tmp_path):
    assert load_config(tmp_path, "# nothing\n") == settings.Settings()


def test_config_files_merge_in_order(tmp_path):
    (tmp_path / "a.yaml").write_text("luminosity: 138\nbins: 10")
    (tmp_path / "b.yaml").write_text("bins: 20")
    loaded = settings.load([tmp_path / "a.yaml", str(tmp_path / "b.yaml")])
    assert (loaded.luminosity, loaded.bins) == (138, 20)


CONFIG_WITH_CUTS = "dilepton: {cuts: {m_higgs: [100, 140], m_tt: [0, 900]}}"


@pytest.mark.parametrize(
    ("assignment", "get_value", "expected"),
    [
        ("dilepton.cuts=null", lambda loaded: loaded.dilepton.cuts, {}),
        ("dilepton.cuts={}", lambda loaded: loaded.dilepton.cuts, {}),
        ("dilepton.cuts=", lambda loaded: loaded.dilepton.cuts, {}),
        ("dilepton.cuts.m_higgs=null", lambda loaded: list(loaded.dilepton.cuts), ["m_tt"]),
        ("dilepton={cuts: }", lambda loaded: list(loaded.dilepton.cuts), ["m_higgs", "m_tt"]),
        ("dilepton.models=null", lambda loaded: loaded.dilepton.models, ()),
        ("dilepton.selection.electron={gap: }", lambda loaded: loaded.dilepton.selection.electron.gap, None),
        ("eras.2018.pileup=null", lambda loaded: loaded.eras["2018"].pileup, None),
        ("eras.2018.muon_id=~", lambda loaded: loaded.eras["2018"].muon_id, ()),
        (
            "eras.2018.streams.EGamma=null",
            lambda loaded: list(loaded.eras["2018"].streams),
            ["SingleMuon", "DoubleMuon", "MuonEG"],
        ),
        ("eras={}", lambda loaded: "2018" in loaded.eras, True),
        ("networks.mlp.joined_widths=null", lambda loaded: loaded.networks["mlp"].joined_widths, ()),
        ("metadata.ttbb.year=null", lambda loaded: loaded.metadata, {"ttbb": {"year": None}}),
    ],
)
def test_null_clears_setting(tmp_path, assignment, get_value, expected):
    assert get_value(load_config(tmp_path, CONFIG_WITH_CUTS, assignment)) == expected
    assert get_value(load_config(tmp_path, CONFIG_WITH_CUTS, assignment, assignment)) == expected


def test_explicit_default_value_is_given(tmp_path):
    loaded = load_config(tmp_path, "luminosity: 3000").select_channel("diphoton")
    assert loaded.is_given("luminosity")
    assert not loaded.is_given("dilepton.fit.axes")
    assert settings.Settings(bins=3).is_given("bins")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_is_read_in_each_encoding(tmp_path, encoding):
    assert load_config(tmp_path, "plots:\r\n  label: Zürich\r\n".encode(encoding)).plots.label == "Zürich"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("luminocity: 3", "unknown key 'luminocity'; did you mean 'luminosity'"),
        ("dilepton: {selection: {jet: {ptt: 3}}}", r"dilepton.selection.jet: unknown key 'ptt'; did you mean 'pt'"),
        ("b_tag: 0.7", "did you mean 'dilepton.selection.b_tag'"),
        ("luminosity: 1\nluminosity: 2", "'luminosity' is listed twice"),
        ("luminosity: yes", "luminosity: Input should be a valid number"),
        ("luminosity: nan", "finite"),
        ("uncertainties: {background: 20}", "less than or equal to 1"),
        ("dilepton: {fit: {axes: [{observable: met, edges: [2, 1]}]}}", "strictly increasing"),
        ("sites: {lxplus: {job_flavour: lunch}}", "'longlunch'"),
        ('sites: {condor: {directives: {a: "b\\nqueue 9"}}}', "single line"),
        ("sites: {slurm: {spool: true}}", "for condor sites"),
        ("- 1", "must be a mapping"),
        ("luminosity: 1e300", "less than or equal"),
        ("unblind: !!bool maybe", "unblind: Input should be a valid boolean"),
        ("bins: !!int 4x", "bins: Input should be a valid integer"),
        ("bins: !!timestamp x", "not valid YAML"),
        ("bins: !!omap [a: 1]", "not valid YAML"),
        ("a: &a [x]\n? *a\n: 1", "not plain text"),
        ("a: &a {x: 1}\nb: {<<: {? *a : 1}}", "not plain text"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "expand to more than"),
        ("dilepton: {selection: {tau: null}}", "dilepton.selection.tau is a group of settings"),
        ("dilepton: {selection: {met: null}}", "met: Input should be a valid number"),
        ("eras: {2018: {streams: {EGama: null}}}", "no entry 'EGama' to remove; did you mean 'EGamma'"),
        ("a: [", "not valid YAML"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("plots: {label: Zürich}".encode("latin-1"), "UTF-8"),
        ("[" * 5000, "nested"),
        ("a: &a [*a]", "nested"),
        ("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)), "more than"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else None,
)
def test_invalid_config_is_reported_with_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=f"config.yaml.*{message}"):
        load_config(tmp_path, content)


def test_other_kind_replaces_preset_network(tmp_path):
    assert load_config(tmp_path, "networks: {mlp: {kind: optimal}}").networks["mlp"].truth_weight > 0
    assert load_config(tmp_path, "networks: {p1_mlp: {kind: mlp}}").networks["p1_mlp"].batch == 500


def test_region_rejects_reversed_b_jet_range(tmp_path):
    with pytest.raises(UserError, match="minimum, maximum"):
        load_config(tmp_path, "dilepton: {regions: {a: {b_jets: [3, 2]}}}")


def test_is_given_reaches_a_field_named_keys(tmp_path):
    loaded = load_config(tmp_path, "eras: {2018: {pileup: {name: other}}}")
    assert loaded.is_given("eras.2018.pileup.name")
    assert not loaded.is_given("eras.2018.pileup.keys")


def test_settings_survive_pickling(tmp_path):
    loaded = load_config(tmp_path, "luminosity: 3000").select_channel("diphoton")
    restored = pickle.loads(pickle.dumps(loaded))
    assert restored == loaded
    assert restored.is_given("luminosity")
    assert restored.analysis is restored.diphoton
