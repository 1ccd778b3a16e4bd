"""Render `report.html`: one self-contained file, which starts with the interval on α."""

import base64
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from string import Template
from typing import Self

import matplotlib
import yaml
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import math_to_image

from stats.diagnostic_records import Diagnostic
from stats.fit_results import FitResult
from tthcp.report import tables
from tthcp.report.plots import FILL_COLOURS
from tthcp.report.report_record import ChannelReport
from tthcp.report.residuals import has_relative_residual
from tthcp.storage.directory import OutputDirectory

type Images = Mapping[str, bytes]  # PNG files, by plot name


@dataclass(frozen=True, kw_only=True)
class ChannelSection:
    """The content of one channel's section of the page."""

    channel: str
    report: ChannelReport
    fit: FitResult | None
    images_by_topic: Mapping[str, Images]

    @classmethod
    def load(cls, directory: OutputDirectory, channel: str, report: ChannelReport) -> Self:
        """Read the fit and the plots that `report` refers to. Raise UserError if `fit.json` is damaged."""
        images_by_topic = {
            topic: {name: directory.read(f"{channel}/plots/{name}.png") for name in names}
            for topic, names in report.plot_names.items()
        }
        fit = FitResult.load(directory, f"{channel}/fit.json") if report.has_fit else None
        return cls(channel=channel, report=report, fit=fit, images_by_topic=images_by_topic)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The diagnostics of the fit, and then those of the datasets."""
        fit_diagnostics = () if self.fit is None else self.fit.diagnostics
        return fit_diagnostics + self.report.diagnostics


def _encode_data_url(image_format: str, content: bytes) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def typeset_label(label: str) -> str:
    """Return a mathtext label as the data URL of an SVG image."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "tthcp", "savefig.transparent": True}):
        math_to_image(label, buffer, FontProperties(size=11), format="svg")
    # The metadata contains the date, which would make the page differ between runs.
    head, _, tail = buffer.getvalue().partition(b"<metadata>")
    return _encode_data_url("svg+xml", head + tail.partition(b"</metadata>")[2])


def _render_row(cells: Iterable[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _render_table(rows: Sequence[Sequence[str]]) -> str:
    """Return the table, or nothing if it has only a header."""
    if len(rows) <= 1:
        return ""
    body = _render_row(rows[0], "th") + "".join(_render_row(row, "td") for row in rows[1:])
    return f'<div class="table"><table>{body}</table></div>'


def _render_images(images: Images) -> str:
    elements = (
        f'<img alt="{escape(name)}" title="{escape(name)}" src="{_encode_data_url("png", content)}">'
        for name, content in images.items()
    )
    return f'<div class="plots">{"".join(elements)}</div>'


def _render_diagnostics(diagnostics: Iterable[Diagnostic]) -> str:
    """Return the warnings as a highlighted list, followed by the notes as a collapsed one."""
    warnings: list[str] = []
    notes: list[str] = []
    for diagnostic in dict.fromkeys(diagnostics):
        items = warnings if diagnostic.is_warning else notes
        items.append(f"<li>{escape(diagnostic.format_text())}</li>")
    markup = f'<ul class="notes">{"".join(warnings)}</ul>' if warnings else ""
    if notes:
        markup += f"<details><summary>Notes on the inputs and the fit ({len(notes)})</summary>"
        markup += f"<ul>{''.join(notes)}</ul></details>"
    return markup


def _render_headline(fit: FitResult, source: str) -> str:
    """Return the 95% interval: the observed one if there is one, and otherwise the expected one."""
    scan = (fit.observed or fit.expected).kappa_fixed
    interval = tables.format_allowed_ranges(fit, scan)
    if interval.startswith("["):
        interval = f"α ∈ {interval}"
    kind = "Expected" if fit.observed is None else "Observed"
    data = "Standard Model Asimov data" if fit.observed is None else "collision data"
    return (
        f'<p class="answer">{interval}</p>'
        f"<p>{kind} at 95% CL, from {escape(source)}, for {data} at {fit.luminosity_fb:g} fb⁻¹. "
        f"Held fixed: {escape(scan.fixed_parameters)}.</p>"
    )


def _render_fit_tables(fit: FitResult) -> str:
    fit_tables = [
        tables.build_interval_table(fit),
        tables.build_breakdown_table(fit),
        tables.build_significance_table(fit),
        tables.build_channel_table(fit),
    ]
    return f'<div class="tables">{"".join(map(_render_table, fit_tables))}</div>'


def _render_summary(sections: Sequence[ChannelSection], combined_fit: FitResult | None, images: Images) -> str:
    """Return the top of the page: the combined result, or that of the only channel with a fit."""
    diagnostics = [] if combined_fit is None else list(combined_fit.diagnostics)
    diagnostics += [entry for section in sections for entry in section.diagnostics if entry.is_warning]
    channel_fits = {section.channel: section.fit for section in sections if section.fit is not None}
    if combined_fit is not None:
        fit = combined_fit
        source = f"the {' and '.join(combined_fit.channels or ())} channels together"
    elif channel_fits:
        channel, fit = next(iter(channel_fits.items()))
        source = f"the {channel} channel"
    else:
        return "<p>These inputs allow no fit.</p>" + _render_diagnostics(diagnostics)
    headline = _render_headline(fit, source)
    return headline + _render_diagnostics(diagnostics) + _render_fit_tables(fit) + _render_images(images)


def _render_resolutions(resolutions: Mapping[str, float]) -> str:
    rows = [["signal", "68% within"]]
    for name, resolution in resolutions.items():
        rows.append([name, f"{resolution:.1%}" if has_relative_residual(name) else f"{resolution:.3f}"])
    return _render_table(rows)


def _render_section(section: ChannelSection, *, show_fit_tables: bool) -> Iterator[str]:
    report = section.report
    name = escape(section.channel)
    yield f'<h2 id="{name}">The {name} channel</h2>{_render_diagnostics(section.diagnostics)}'
    yield f"<h3>Cutflow</h3>{_render_table(report.cutflow_table)}"
    if report.distributions:
        yield f'<h3>Distributions</h3><div class="live" data-channel="{name}"></div>'
    fit_tables = _render_fit_tables(section.fit) if section.fit is not None and show_fit_tables else ""
    for topic, title, markup in (
        ("reconstruction", "Reconstruction", _render_resolutions(report.resolutions)),
        ("networks", "Networks", _render_table(report.network_table)),
        ("unfolding", "Unfolding", ""),
        ("fit", "Scans and impacts", fit_tables),
    ):
        if images := section.images_by_topic.get(topic):
            yield f"<h3>{title}</h3>{markup}{_render_images(images)}"
    settings = yaml.safe_dump(report.changed_settings, allow_unicode=True) if report.changed_settings else "none"
    versions = ", ".join(f"{library} {version}" for library, version in report.versions.items())
    yield f"<h3>What produced it</h3>{_render_table(report.input_table)}"
    if len(report.correction_table) > 1:
        yield _render_table(report.correction_table)
    yield "<p>Settings that are not the defaults:</p>"
    yield f"<pre>{escape(settings)}</pre><p>{escape(versions)}.</p>"


def _encode_script_data(sections: Sequence[ChannelSection]) -> str:
    """Return the JSON that `page.js` reads. Every < is escaped, so that no name can close the script element."""
    channels = {
        section.channel: section.report.model_dump(mode="json", include={"luminosity_fb", "distributions"})
        for section in sections
    }
    return json.dumps({"fills": FILL_COLOURS, "channels": channels}, separators=(",", ":")).replace("<", "\\u003c")


def render_page(sections: Sequence[ChannelSection], combined_fit: FitResult | None, combined_images: Images) -> str:
    """Return the HTML of the report.

    Args:
        sections: One for each channel.
        combined_fit: The combination of the channels' fits, if there is one.
        combined_images: The PNG files of the combination, by plot name.
    """
    module_path = Path(__file__)
    names = [escape(section.channel) for section in sections]
    # Without a combination, the summary already shows the only fit's tables.
    show_fit_tables = combined_fit is not None
    fragments = [markup for section in sections for markup in _render_section(section, show_fit_tables=show_fit_tables)]
    return Template(module_path.with_suffix(".html").read_text("utf-8")).substitute(
        links=" · ".join(f'<a href="#{name}">{name}</a>' for name in names),
        answer=_render_summary(sections, combined_fit, combined_images),
        channels="\n".join(fragments),
        data=_encode_script_data(sections),
        script=module_path.with_suffix(".js").read_text("utf-8"),
    )
