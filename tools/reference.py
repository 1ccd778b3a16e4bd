"""Write the reference pages from the code: python -m tools.reference"""

import json
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from configs.additions import AddedObservable, Factor
from configs.eras import Era
from configs.networks import Classifier, Flow, Network, Optimal
from configs.settings import Settings
from configs.sites import Site
from processors.channels import CHANNELS

MADE = "<!-- Made by `python -m tools.reference`. -->"


def _rows(section, values=None, prefix="", skip=()):
    for name, field in section.model_fields.items():
        if name in skip:
            continue
        default = getattr(values, name) if values else field.default
        if isinstance(default, BaseModel):
            yield from _rows(type(default), default, f"{prefix}{name}.")
            continue
        plain = field.is_required() or field.default_factory
        shown = "" if plain else f"`{json.dumps(to_jsonable_python(default), ensure_ascii=False)}`"
        yield f"| `{prefix}{name}` | {shown} | {' '.join(field.description.split()).replace('|', chr(92) + '|')} |"


def _settings():
    head = ["| Key | Default | Meaning |", "|---|---|---|"]
    return [
        "# Settings", "", MADE, "",
        "Each `--config FILE` lays a YAML file over these defaults, and `--set key.path=value` lays values over those.",
        "Mappings merge key by key, and lists are replaced whole. Paths in a file start at that file. Unknown and",
        "repeated keys are refused, and so is a file of more than 64 MB or 20 levels.", "",
        "`null` empties a list or a mapping (`dilepton.cuts=null`), removes one entry",
        "(`dilepton.cuts.m_higgs=null`), or unsets an optional setting (`eras.2018.pileup=null`). Any other setting",
        "refuses it. A group with no keys under it changes nothing.", "",
        *head, *_rows(Settings), "",
        "## Sites", "", "Each entry of `sites` has these keys. [Clusters](clusters.md) shows how to use them.", "",
        *head, *_rows(Site), "",
        "## Eras", "", "Each entry of `eras` has these keys. `configs/eras.yaml` holds the presets.", "",
        *head, *_rows(Era), "",
        "## Additions", "", "[Extending](extending.md) shows how to use them.",
        "Each entry of a channel's `observables`:", "",
        *head, *_rows(AddedObservable), "", "Each entry of a channel's `factors`:", "", *head, *_rows(Factor), "",
        "## Networks", "", "Each entry of `networks` has a `kind` and these keys.",
        "`configs/networks.yaml` holds the presets, which change some of these defaults.", "",
        *head, *_rows(Network),
        *(
            line
            for kind, title in ((Classifier, "`mlp` and `gcn` add"), (Optimal, "`optimal` adds"), (Flow, "`flow` adds"))
            for line in ("", f"{title}:", "", *head, *_rows(kind, skip={"kind", *Network.model_fields}))
        ),
    ]  # fmt: skip


def _observables():
    lines = [
        "# Observables", "", MADE, "",
        "Each is a column of the event tables and a histogram, but for the groups `learned` and `unfolded`, which are",
        "columns of the scores. The dilepton groups `cp`, `low-level` and `high-level` are the",
        "103 inputs of arXiv:2405.16499. [Physics](physics.md) gives the definitions.",
    ]  # fmt: skip
    for channel in CHANNELS.values():
        lines += [
            "",
            f"## {channel.name.capitalize()}",
            "",
            "| Name | Label | Range | CP parity | Group |",
            "|---|---|---|---|---|",
        ]
        lines += [
            f"| `{entry.name}` | {entry.label.replace('|', chr(92) + 'vert ')} | "
            f"{entry.low:.4g} to {entry.high:.4g} | {entry.parity} | {entry.group} |"
            for entry in channel.with_models(Settings()).observables.values()
        ]
    return lines


def pages():
    return {"settings.md": "\n".join(_settings()) + "\n", "observables.md": "\n".join(_observables()) + "\n"}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parents[1] / "docs" / name).write_text(text)
