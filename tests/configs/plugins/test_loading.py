import codecs
import os
import pickle
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder

import pytest

from configs import settings
from configs.errors import UserError
from configs.networks import NETWORK_KINDS
from configs.plugins import loading
from processors.channels import resolve_channel
from tests.support import ROOT

CUT = "@tthcp.event_cut\ndef {}(jets): return True\n"
NETWORK_KIND = """
from configs.networks import NetworkKind, NetworkOptions, register_network_kind

class Options(NetworkOptions):
    depth: int = {}

register_network_kind(NetworkKind(name="custom", options_class=Options, learner_class="learner:Learner"))
"""


def list_function_names(loaded_settings):
    return [function.name for function in loaded_settings.list_plugin_functions()]


def test_config_paths_start_at_the_config_file(write_plugin, tmp_path):
    write_plugin(CUT.format("first"), "my cuts.py")
    (tmp_path / "config.yaml").write_text("plugins: [plugins/my cuts.py]")
    loaded = settings.load(tmp_path / "config.yaml", plugins=write_plugin(CUT.format("second")))
    assert list_function_names(loaded) == ["first", "second"]
    assert list(loaded.plugins) == ["my_cuts", "plugin"]


def test_function_applies_only_to_its_channels(write_plugin):
    loaded = settings.load(plugins=write_plugin('@tthcp.weight(channels="diphoton")\ndef factor(): return 2'))
    assert list_function_names(loaded) == []
    assert list_function_names(loaded.select_channel("diphoton")) == ["factor"]


def test_file_with_byte_order_mark_and_crlf_loads(write_plugin):
    path = write_plugin(CUT.format("veto"))
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert list_function_names(settings.load(plugins=path)) == ["veto"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def broken(:", ["SyntaxError", "plugin.py, line 4"]),
        ("import absent_library", ["No module named 'absent_library'", "plugin.py, line 4"]),
        ("raise SystemExit(0)", ["SystemExit", "plugin.py, line 4"]),
        ("def undecorated(events): pass", ["adds nothing"]),
        (CUT.format("veto") * 2, ["two plugin functions are named 'veto'"]),
        (CUT.format("selected"), ["'selected'", "Rename the event cut"]),
        (CUT.format("HT"), ["'HT'", "pattern"]),
        ("@tthcp.observable(range=(0, 1))\ndef m_higgs(): pass", ["'m_higgs'", "Rename the observable"]),
        ("@tthcp.weight\ndef lumi(): pass", ["'lumi'", "Rename the weight"]),
        ("@tthcp.observable\ndef ht(): pass", ["needs the range", "line 4"]),
        ("@tthcp.observable(range=(1, 0))\ndef ht(): pass", ["strictly increasing"]),
        ("@tthcp.observable((0, 1))\ndef ht(): pass", ["by keyword"]),
        ("@tthcp.event_cut\ndef veto(objects): pass", ["argument 'objects'", "b_jets"]),
        ("@tthcp.event_cut(channels=['dileptn'])\ndef veto(): pass", ["did you mean 'dilepton'"]),
        ("@tthcp.object_cut\ndef veto(events): pass", ["needs its collection"]),
        ("@tthcp.object_cut('FatJet')\ndef veto(events): pass", ["FatJet"]),
        ("@tthcp.object_cut('Muon')\ndef veto(jets): pass", ["argument 'jets'"]),
    ],
)
def test_invalid_plugin_is_refused(write_plugin, source, expected):
    with pytest.raises(UserError) as error:
        resolve_channel(settings.load(plugins=write_plugin(source)))
    assert [text for text in ["plugin.py", *expected] if text not in str(error.value)] == []
    assert "tthcp-plugin-" not in str(error.value)


def test_missing_file_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no plugin file .*absent\.py"):
        settings.load(plugins=tmp_path / "absent.py")


def test_plugins_of_one_name_are_refused(write_plugin):
    paths = [write_plugin(CUT.format(name), f"{name}/cuts.py") for name in "ab"]
    with pytest.raises(UserError, match="have the same name"):
        settings.load(plugins=paths)


def test_plugin_hides_no_module_of_its_name(write_plugin):
    loading.load_plugin(write_plugin(CUT.format("veto"), "models.py"))
    assert PathFinder.find_spec("models").origin == str(ROOT / "models/__init__.py")


def test_edited_helper_takes_effect_in_the_same_process(write_plugin):
    path = write_plugin("import cut_values\n@tthcp.weight\ndef factor(): return cut_values.FACTOR")
    results = []
    for value in (1, 2):
        write_plugin(f"FACTOR = {value}", "cut_values.py")
        results.append(loading.load_plugin(path).functions[0].function())
    assert results == [1, 2]


def test_file_outside_the_cache_key_cannot_be_read(write_plugin):
    path = write_plugin("from pathlib import Path\n(Path(__file__).parent / ('sf' + '.json')).read_text()")
    path.with_name("sf.json").write_text("1")
    with pytest.raises(UserError, match="if its name is in the source"):
        loading.load_plugin(path)


def test_edited_plugin_replaces_its_network_kind(write_plugin):
    for depth in (1, 2):
        loaded = settings.load(None, ["networks.mine.kind=custom"], plugins=write_plugin(NETWORK_KIND.format(depth)))
        assert loaded.networks["mine"].depth == depth
    loading.unload_plugins()
    assert "custom" not in NETWORK_KINDS


def test_stored_layers_with_a_network_kind_ask_for_the_plugin(write_plugin):
    stack = settings.read_layers([], ["networks.mine.kind=custom"], [write_plugin(NETWORK_KIND.format(1))])
    loading.unload_plugins()
    with pytest.raises(UserError, match=r"kind of network 'custom' needs .* pass --plugin .*plugin\.py again"):
        settings.resolve_layers(stack)


def test_pickled_settings_carry_every_file(write_plugin):
    write_plugin("", "learner.py").with_name("depth.txt").write_text("7")
    write_plugin(
        "from pathlib import Path\nDEPTH = int(Path(__file__).with_name('depth.txt').read_text())", "depths.py"
    )
    path = write_plugin("import depths" + NETWORK_KIND.format("depths.DEPTH"))
    pickled = pickle.dumps(settings.load(None, ["networks.mine.kind=custom"], plugins=path))
    shutil.rmtree(loading.load_plugin(path).snapshot_root)
    shutil.rmtree(path.parent)
    script = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer).networks['mine'])(kind='custom').depth)"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output([sys.executable, "-c", script], input=pickled, env=environment) == b"7\n"
