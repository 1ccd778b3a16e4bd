"""What can be known at launch is refused before any event is processed, and by --dry-run."""

import json

import pytest

from tests import support

TABLE = support.EXAMPLE / "corrections.json"


@pytest.fixture
def assert_refused_at_launch(run_tthcp, monkeypatch):
    monkeypatch.setattr(
        "workflow.execution.chunks.ChunkTask.process_arrays", lambda *_: pytest.fail("a chunk was processed")
    )

    def check(arguments, *words):
        dry_run = run_tthcp(*arguments, "--dry-run")
        assert dry_run.status == 1
        assert all(word in dry_run.stdout + dry_run.stderr for word in words)
        run_tthcp(*arguments).assert_user_error(*words)

    return check


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("dilepton.fit.free_backgrounds=[ttb]", ["free_backgrounds", "did you mean 'ttbb'"]),
        ("dilepton.factors.f={nominal: 2, processes: [ttb]}", ["factors.f", "did you mean 'ttbb'"]),
        ("metadata.ttbb.year=example", ["tth_bb", "no 'year'"]),
        ("metadata={ttbb: {year: example}, tth_bb: {year: samples}}", ["lacks a simulated signal or background"]),
        (f"dilepton.factors.f={{file: {TABLE}, correction: absent}}", ["absent"]),
        (f"dilepton.reconstruction.calibration={TABLE}", ["not a calibration"]),
    ],
)
def test_setting_is_refused_at_launch(small_datasets, assert_refused_at_launch, assignment, words):
    assert_refused_at_launch(["--datasets", small_datasets, "--set", assignment], *words)


def test_axis_without_interference_is_refused_at_launch(two_angle_datasets, assert_refused_at_launch):
    axes = "dilepton.fit.axes=[{observable: eta_top, edges: [-5, 0, 5]}]"
    assert_refused_at_launch(["--datasets", two_angle_datasets, "--set", axes], "eta_top", "interference")


@pytest.mark.parametrize("stage", ["fit", "train"])
def test_stage_without_a_signal_is_refused_at_launch(small_datasets, assert_refused_at_launch, tmp_path, stage):
    background = support.write_dataset_list(tmp_path, {"ttbb": json.loads(small_datasets.read_text())["ttbb"]})
    assert_refused_at_launch([stage, "--datasets", background], "signal")


def test_luminosity_at_its_default_value_is_refused_where_it_has_no_effect(small_datasets, run_tthcp):
    run_tthcp("process", "--datasets", small_datasets, "--set", "era=2018", "luminosity=3000").assert_user_error(
        "eras.2018.luminosity"
    )
