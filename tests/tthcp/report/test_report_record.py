"""The typed record of `report.json`."""

import json

import pytest

from stats.fit_results import FitResult
from tests import support
from tthcp.report.page import ChannelSection, render_page
from tthcp.report.report_record import ChannelReport
from tthcp.storage.directory import OutputDirectory


@pytest.mark.slow
def test_version_1_report_loads_without_loss(tmp_path):
    support.extract_version_1(tmp_path)
    paths = sorted(tmp_path.glob("output/*/report.json"))
    assert paths
    for path in paths:
        channel = path.parent.name
        directory = OutputDirectory(str(path.parent.parent))
        report = ChannelReport.load(directory, f"{channel}/report.json")
        stored = json.loads(path.read_text())
        del stored["format_version"]
        document = report.to_document()
        assert {key: document[key] for key in stored} == stored
        assert [diagnostic.message for diagnostic in report.diagnostics] == stored["notes"]
        fit = FitResult.load(directory, f"{channel}/fit.json")
        section = ChannelSection(channel=channel, report=report, fit=fit, images_by_topic={})
        assert f"The {channel} channel" in render_page([section], None, {})
