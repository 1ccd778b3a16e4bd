"""The command with plugins: the example of docs/plugins.md, stored runs, and a plugin's channel."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import uproot
from coffea import processor
from coffea.nanoevents import NanoAODSchema

import tthcp
from configs.plugins import loading
from tests import plugin_example, support
from workflow import cli

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("write_plugin")]

NO_NETWORKS = ("--set", "dilepton.models=[]")
QUICK_FIT = ("--set", "statistics.luminosities=[]", "dilepton.fit.axes=[{observable: ht_all, edges: [0, 500, 2500]}]")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The manual's plugin, its input, and the output of `process` with it and without it."""
    directory = tmp_path_factory.mktemp("plugin_example")
    paths = SimpleNamespace(
        datasets=plugin_example.write_datasets(directory),
        plugin=directory / "my_plugin.py",
        output=directory / "with_plugin",
        baseline=directory / "baseline",
    )
    paths.plugin.write_text(plugin_example.SOURCE)
    command = ["process", "--datasets", str(paths.datasets), *NO_NETWORKS]
    assert cli.main([*command, "--output", str(paths.baseline)]) == 0
    assert cli.main([*command, "--output", str(paths.output), "--plugin", str(paths.plugin)]) == 0
    loading.unload_plugins()
    return paths


def read_columns(output, names, shift):
    store = tthcp.open_event_store(output)
    batches = list(store.iter_batches(store.get_dataset("tth_bb"), ["event", "weight", *names], shift=shift))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in ("event", "weight", *names)}


def test_example_has_at_most_40_lines():
    assert len(plugin_example.SOURCE.splitlines()) <= 40


@pytest.mark.parametrize(
    ("shift", "jes_sign", "factor_power"),
    [(None, 0, 1), ("jes_exampleUp", 1, 1), ("jes_exampleDown", -1, 1), ("npvsUp", 0, 2), ("npvsDown", 0, 0)],
)
def test_example_equals_plain_awkward(example, shift, jes_sign, factor_power):
    expected = plugin_example.compute_expected_columns(example.datasets.with_name("tth_bb.root"), jes_sign)
    # The run without the plugin says which of the selected events are reconstructed, and gives their other weights.
    baseline = read_columns(example.baseline, [], shift if jes_sign else None)
    is_reconstructed = np.isin(expected["event"], baseline["event"])
    assert len(baseline["event"]) == is_reconstructed.sum() > 0.97 * len(is_reconstructed)
    expected = {name: values[is_reconstructed] for name, values in expected.items()}
    passes = expected["z_veto"]
    assert 100 < passes.sum() < len(passes)
    actual = read_columns(example.output, ["ht_all", "min_dr_lepton_jet"], shift)
    np.testing.assert_array_equal(actual["event"], expected["event"][passes])
    for name in ("ht_all", "min_dr_lepton_jet"):
        np.testing.assert_allclose(actual[name], expected[name][passes], rtol=1e-6)
    weights = (baseline["weight"] * expected["npvs"] ** factor_power)[passes]
    np.testing.assert_allclose(actual["weight"], weights, rtol=1e-6)
    with uproot.open(example.output / "dilepton/histograms.root") as file:
        values, edges = file[f"tth_bb/ht_all_{shift}" if shift else "tth_bb/ht_all"].to_numpy()
    np.testing.assert_allclose(values, np.histogram(expected["ht_all"][passes], edges, weights=weights)[0], rtol=1e-6)


def test_example_cut_is_a_cutflow_step(example):
    expected = plugin_example.compute_expected_columns(example.datasets.with_name("tth_bb.root"), 0)["z_veto"]
    steps = tthcp.open_event_store(example.output).get_dataset("tth_bb").cutflow[-3:-1]
    assert [(step.step, step.events) for step in steps] == [("selected", len(expected)), ("z_veto", expected.sum())]


def test_documented_commands_train_fit_and_plot(example, tmp_path, monkeypatch, capsys):
    shutil.copytree(example.datasets.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    options = ["dilepton.models=[mlp]", "networks.mlp.epochs=1", "training={folds: 2, processes: 1}"]
    options += ["statistics.luminosities=[]", "plots.observables=[ht_all]"]
    for arguments in support.list_documented_commands("docs/plugins.md"):
        assert cli.main([*arguments, "--set", *options]) == 0, capsys.readouterr()
        if "--plugin" in arguments:
            assert list((tmp_path / "output/dilepton/plots").rglob("*ht_all*"))
        loading.unload_plugins()
    assert "in bins of ht_all" in capsys.readouterr().out
    assert "\nnpvs " in (tmp_path / "output/dilepton/combine/datacard.txt").read_text()
    assert b"min_dr_lepton_jet" in (tmp_path / "output/dilepton/models/mlp.safetensors").read_bytes()
    assert "min_dr_lepton_jet" in tthcp.model("output", "mlp").learner.columns


def test_dask_with_another_chunk_size_gives_the_same_results(example, run_tthcp):
    arguments = ("--datasets", example.datasets, "--plugin", example.plugin, "--chunksize", 400, *NO_NETWORKS)
    result = run_tthcp("process", *arguments, "--executor", "dask", "--workers", 1)
    assert result.status == 0, result.stderr
    support.assert_same_results(example.output, result.output, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:Missing cross-reference")
def test_coffea_runner_gives_the_cutflow_of_the_command(example):
    settings = tthcp.load_settings(assignments=NO_NETWORKS[1:], plugins=example.plugin)
    runner = processor.Runner(processor.IterativeExecutor(status=False), schema=NanoAODSchema, metadata_cache={})
    outputs = runner(tthcp.fileset(example.datasets, settings), processor_instance=tthcp.DileptonProcessor(settings))
    expected = tthcp.open_event_store(example.output).get_dataset("tth_bb").cutflow[-1]
    assert outputs["tth_bb"].cutflow.steps["reconstructed"][:2] == pytest.approx((expected.events, expected.weight_sum))


def test_stored_run_never_executes_its_plugin(example, run_tthcp, write_plugin, tmp_path):
    marker = tmp_path / "executed"
    plugin = write_plugin(f"import os\nos.mkdir({str(marker)!r})\n" + plugin_example.SOURCE)
    (tmp_path / "config.yaml").write_text(f"plugins: [{plugin}]")
    first = run_tthcp("process", "--datasets", example.datasets, "--config", tmp_path / "config.yaml", *NO_NETWORKS)
    assert first.status == 0, first.stderr
    marker.rmdir()
    loading.unload_plugins()

    result = run_tthcp("fit", *QUICK_FIT, "luminosity=300")
    assert (result.status, "edited" in result.stdout + result.stderr) == (0, False), result.stderr
    assert tthcp.read_histogram(result.output, "ht_all").axes["ht_all"].edges[-1] == 2500
    assert run_tthcp("fit", "--dry-run").status == 0
    results_before = support.read_visible_files(result.output)
    run_tthcp("fit", "--set", "dilepton.selection.jet.pt=40").assert_user_error(f"pass --plugin {plugin} again")
    assert support.read_visible_files(result.output) == results_before

    plugin.write_text(plugin.read_text() + "\n")
    result = run_tthcp("fit")
    assert (result.status, f"--plugin {plugin} takes the new" in result.stdout + result.stderr) == (0, True)

    # A record in which the paths stand in place of the declarations is refused too.
    record_path = result.output / "dilepton/run.json"
    record = json.loads(record_path.read_text())
    record["settings"].append({"origin": "--set", "values": {"plugins": [str(plugin)]}})
    record_path.write_text(json.dumps(record))
    run_tthcp("process").assert_user_error("plugins")
    assert not marker.exists()


def test_edited_data_file_reprocesses(small_datasets, run_tthcp, write_plugin):
    plugin = write_plugin("""
        from pathlib import Path
        @tthcp.weight(processes=["ttbb"])
        def flat():
            return float(Path(__file__).with_name("factor.txt").read_text())
    """)
    yields = []
    for factor in (1, 1, 3):
        plugin.with_name("factor.txt").write_text(str(factor))
        result = run_tthcp("process", "--datasets", small_datasets, "--plugin", plugin, *NO_NETWORKS)
        assert ("process: up to date" in result.stdout) == (len(yields) == 1)
        yields.append([dataset["cutflow"][-1]["yield"] for dataset in result.datasets.values()])
    np.testing.assert_allclose(np.divide(yields[2], yields[0]), [1, 3])


def test_unknown_process_is_refused_at_launch(small_datasets, run_tthcp, write_plugin):
    plugin = write_plugin("@tthcp.weight(processes=['ttb'])\ndef flat(): return 2")
    run_tthcp("process", "--datasets", small_datasets, "--plugin", plugin).assert_user_error("did you mean 'ttbb'")


def test_undeclared_parity_needs_the_interference_term(two_angle_datasets, run_tthcp, write_plugin):
    plugin = write_plugin("@tthcp.event_cut\ndef forward(leptons): return leptons.charge[:, 0] > 0")
    run_tthcp("fit", "--datasets", two_angle_datasets, "--plugin", plugin).assert_user_error("forward", "not CP-even")


def test_worker_error_shows_the_line_and_keeps_the_results(example, run_tthcp, write_plugin, tmp_path):
    shutil.copytree(example.output, tmp_path / "output")
    results_before = support.read_visible_files(tmp_path / "output")
    helper = write_plugin("def count(events):\n    return ak.num(events.Jets)", "counting.py")
    plugin = write_plugin("import counting\n@tthcp.event_cut\ndef busy(events):\n    return counting.count(events) > 5")
    result = run_tthcp("process", "--plugin", example.plugin, "--plugin", plugin, "--workers", 1)
    result.assert_user_error(
        "event cut 'busy'",
        f"{plugin}, line 7, in busy: return counting.count(events) > 5",
        f"{helper}, line 5, in count: return ak.num(events.Jets)",
    )
    assert support.read_visible_files(result.output) == results_before


def test_plugin_channel_runs_on_workers_and_asks_for_its_plugin(small_datasets, run_tthcp, write_plugin):
    source = (support.ROOT / "tests/processors/toy_channel.py").read_text().replace('name="toy"', 'name="custom"')
    plugin = write_plugin(source + "@tthcp.event_cut\ndef hard(columns): return columns.ht > 300")
    arguments = ("process", "--channel", "custom", "--datasets", small_datasets, "--plugin", plugin)
    result = run_tthcp(*arguments, "--workers", 1, "--set", "custom.selection.b_jets=3")
    assert result.status == 0, result.stderr
    assert 300 < support.read_table(result.output, "ttbb", channel="custom")["ht"].min() < 310
    loading.unload_plugins()
    histogram = tthcp.read_histogram(result.output, "ht", channel="custom")
    assert (histogram.axes["ht"].edges[-1], histogram.sum().value > 0) == (1500, True)
    run_tthcp("process").assert_user_error("channel 'custom'", f"pass --plugin {plugin} again")

    write_plugin(source.replace('sum_per_event("pt")', "sum_per_event()"))
    run_tthcp("process", "--plugin", plugin).assert_user_error("TypeError", f"{plugin}, line ", "in reconstruct_events")
