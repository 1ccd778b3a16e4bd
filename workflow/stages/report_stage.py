"""The `report` stage: each channel's plots and `report.json`, and the page that joins the output's channels.

matplotlib is imported only if a result is out of date.
"""

import logging
from collections.abc import Iterator, Mapping

from stats.fit_results import FitResult
from tthcp.report.report_record import REPORT_FILE, ChannelReport
from workflow.outputs.records import COMBINED, PAGE
from workflow.run import Results, Run
from workflow.stages import cache_keys

logger = logging.getLogger(__name__)


def _generate_report_files(run: Run, results: Results, fingerprint: str) -> Iterator[tuple[str, bytes]]:
    from tthcp.report.channel_report import build_channel_report

    rendered = build_channel_report(
        results.store,
        run.settings,
        training=results.training,
        unfolding=results.unfolding,
        fit=results.fit,
        fingerprint=fingerprint,
    )
    yield from rendered.list_files(run.channel.name)


def publish_report(run: Run, results: Results) -> None:
    """Write the channel's plots and its `report.json`, unless they are up to date."""
    inputs = (results.store.summary, results.training, results.unfolding, results.fit)
    input_fingerprints = [None if result is None else result.fingerprint for result in inputs]
    fingerprint = cache_keys.compute_key("report", run.settings, input_fingerprints)
    if run.outputs.is_current("report", fingerprint):
        logger.info("report: up to date")
    else:
        run.outputs.publish_stage("report", fingerprint, _generate_report_files(run, results, fingerprint))


def _generate_page_files(
    run: Run, reports: Mapping[str, ChannelReport], combined_fit: FitResult | None
) -> Iterator[tuple[str, bytes]]:
    from tthcp.report import fit_plots
    from tthcp.report.page import ChannelSection, render_page
    from tthcp.report.plots import Caption, list_plot_files

    sections = [ChannelSection.load(run.outputs.directory, channel, record) for channel, record in reports.items()]
    combined_plots = {}
    if combined_fit is not None:
        caption = Caption(run.settings.plots.label, is_simulation=True, luminosity_fb=combined_fit.luminosity_fb)
        combined_plots = fit_plots.render_fit_plots(combined_fit, caption)
    yield from list_plot_files(f"{COMBINED}/plots", combined_plots)
    combined_images = {name: files["png"] for name, files in combined_plots.items()}
    yield PAGE, render_page(sections, combined_fit, combined_images).encode()


def publish_page(run: Run, combined_fit: FitResult | None) -> None:
    """Write `report.html` from every channel that has a report, with the combination's plots, unless up to date.

    Raises:
        UserError: If a channel's `report.json` or `fit.json`, which an earlier run may have written, is damaged.
    """
    reports = {
        channel: ChannelReport.load(run.outputs.directory, f"{channel}/{REPORT_FILE}")
        for channel in run.outputs.list_channels_with(REPORT_FILE)
    }
    report_fingerprints = [record.fingerprint for record in reports.values()]
    combined_fingerprint = None if combined_fit is None else combined_fit.fingerprint
    fingerprint = cache_keys.compute_key("page", run.settings, report_fingerprints, combined_fingerprint)
    outputs = run.outputs.get_channel_outputs(COMBINED)
    if not outputs.is_current("report", fingerprint):
        outputs.publish_stage("report", fingerprint, _generate_page_files(run, reports, combined_fit))
