"""Finding correction files in CMS's directory layouts, and corrections in them by pattern."""

import pytest

from configs import settings as settings_files
from configs.errors import UserError
from processors.corrections.files import CorrectionFiles, MissingFileError
from tests.processors.corrections.small_tables import write_corrections
from tools.example_corrections import build_correction

CAMPAIGN = "Run2-2018-UL-NanoAODv9"
FILE_NAME = "puWeights.json.gz"


def create_files(root, *relative_paths):
    for relative_path in relative_paths:
        (root / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (root / relative_path).touch()


def locate_file(root, *assignments, file_name=FILE_NAME):
    era = settings_files.load(None, assignments).eras["2018"]
    return CorrectionFiles.from_era(root, era, "2018").locate_file(file_name)


@pytest.mark.parametrize("directory", ["2018_UL", "LUM/2018_UL", "POG/LUM/2018_UL"])
def test_file_is_found_in_layout_without_versions(tmp_path, directory):
    create_files(tmp_path, f"{directory}/{FILE_NAME}", f"LUM/2017_UL/{FILE_NAME}")
    assert locate_file(tmp_path) == (tmp_path / directory / FILE_NAME, None)


def test_pinned_version_precedes_newer_ones(tmp_path):
    versions = ("2021-09-10", "2030-01-01", "latest")
    create_files(tmp_path, *(f"LUM/{CAMPAIGN}/{version}/{FILE_NAME}" for version in versions))
    assert locate_file(tmp_path) == (tmp_path / f"LUM/{CAMPAIGN}/2021-09-10/{FILE_NAME}", "2021-09-10")


def test_latest_link_is_recorded_as_its_date(tmp_path):
    create_files(tmp_path, f"LUM/{CAMPAIGN}/2030-01-01/{FILE_NAME}")
    (tmp_path / f"LUM/{CAMPAIGN}/latest").symlink_to("2030-01-01")
    assert locate_file(tmp_path, "eras.cms.versions.LUM=latest").version == "2030-01-01"


def test_missing_pinned_version_is_refused_with_those_present(tmp_path):
    create_files(tmp_path, *(f"LUM/{CAMPAIGN}/{version}/{FILE_NAME}" for version in ("2030-01-01", "latest")))
    create_files(tmp_path, f"2018_UL/{FILE_NAME}")
    with pytest.raises(UserError, match=r"2021-09-10.* 2030-01-01, latest\. Set eras\.2018\.versions\.LUM"):
        locate_file(tmp_path)


def test_smearing_file_is_found_in_its_shared_campaign(tmp_path):
    create_files(tmp_path, "JME/JER-Smearing/2025-11-03/jer_smear.json.gz", "JME/JER-Smearing/latest/jer_smear.json.gz")
    assert locate_file(tmp_path, file_name="jer_smear.json.gz").version == "2025-11-03"


@pytest.mark.parametrize("is_directory", [True, False])
def test_absolute_path_precedes_the_pinned_version(tmp_path, is_directory):
    create_files(tmp_path, f"cms/LUM/{CAMPAIGN}/2021-09-10/{FILE_NAME}", f"custom/{FILE_NAME}")
    explicit_path = tmp_path / "custom" / FILE_NAME
    if is_directory:
        location = locate_file(tmp_path / "cms", f"eras.2018.directory={explicit_path.parent}")
    else:
        location = locate_file(tmp_path / "cms", file_name=str(explicit_path))
    assert location == (explicit_path, None)


def test_file_of_another_era_is_not_used(tmp_path):
    create_files(tmp_path, f"LUM/Run2-2017-UL-NanoAODv9/2021-09-10/{FILE_NAME}", f"2017_UL/{FILE_NAME}")
    with pytest.raises(MissingFileError, match=CAMPAIGN):
        locate_file(tmp_path)


@pytest.fixture
def tagged_files(tmp_path):
    names = ("A_V2_MC", "A_V2_DATA", "A_V3_DATA", "B[1]")
    return write_corrections(tmp_path, *(build_correction(name, "pt", 1.0) for name in names))


@pytest.mark.parametrize(
    ("pattern", "expected"), [("A_V*_MC", "A_V2_MC"), ("C*|A_V3*|A_V2_MC", "A_V3_DATA"), ("B[1]", "B[1]")]
)
def test_pattern_resolves_to_its_only_match(tagged_files, pattern, expected):
    assert tagged_files.resolve_name("table.json", pattern) == expected
    assert tagged_files.resolved_names == {"table.json": {expected}}


@pytest.mark.parametrize(("pattern", "message"), [("A_V*_DATA", "A_V2_DATA, A_V3_DATA"), ("C*", "has no correction")])
def test_pattern_without_one_match_is_refused(tagged_files, pattern, message):
    with pytest.raises(UserError, match=message):
        tagged_files.resolve_name("table.json", pattern)
