"""The command `tthcp inspect`."""

import pytest


@pytest.mark.slow
def test_inspect_describes_each_file(shared_directory, run_tthcp):
    names = ("nanoaod/nano_tt_v12.root", "nanoaod/nano_dimuon.root", "delphes/bad_delphes.root")
    run = run_tthcp("inspect", *(shared_directory / "public" / name for name in names))
    assert run.status == 1
    for expected in (
        "like v12",
        "200 of simulation",
        "likely preset   2022",
        "no branch Tau_pt",
        "315267, of 2018",
        "it holds no tree",
    ):
        assert expected in run.stdout
    assert not run.output.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("EGamma_F_Skim", "2022EE, by its run numbers"),
        ("ttH_M125_2017", "2017, by its triggers"),
        ("nano_dy", "2018, by its triggers; the preset's corrections are for NanoAOD v9"),
        ("nano_tt_v15", "2024, by its triggers"),
        ("nanoAOD_2015_CMS_Open_Data_ttbar", "none, by its triggers"),
    ],
)
def test_inspect_names_the_era_of_a_real_file(shared_directory, run_tthcp, tmp_path, name, expected):
    (tmp_path / "a.root").symlink_to(shared_directory / f"public/nanoaod/{name}.root")
    assert f"likely preset   {expected}" in run_tthcp("inspect", tmp_path / "a.root").stdout
