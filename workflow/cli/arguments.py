"""Define and parse the command line. This module imports nothing heavy, so that `--help` is quick."""

import argparse
import logging
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from configs.errors import UserError
from tthcp import __version__
from workflow.stage_table import ANALYSIS_STAGES, STAGES


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The command line. An option that was not given is None or empty.

    Attributes:
        inputs: The ROOT files, the output directories of `compare`, or the CSV files of `sync`.
        studies: The studies of `reproduce`.
        assignments: The `KEY=VALUE` words of `--set`.
    """

    stage: str | None
    inputs: list[str]
    studies: list[str]
    channel: str | None
    era: str | None
    datasets: list[str]
    configs: list[Path]
    assignments: list[str]
    plugins: list[Path]
    executor: str
    cluster: str | None
    workers: int | None
    chunksize: int | None
    output: str | None
    overwrite: bool
    resolve: bool
    opendata: bool
    max_files: int | None
    lazy: bool
    dry_run: bool
    events: list[str]
    shift: str | None
    rtol: float | None
    atol: float | None
    log_level: int
    debug: bool

    @property
    def has_input(self) -> bool:
        return bool(self.inputs or self.datasets or self.opendata)

    @property
    def compares_sync_files(self) -> bool:
        """Whether the command is `sync` on text files."""
        return self.stage == "sync" and any(name.lower().endswith((".csv", ".tsv", ".txt")) for name in self.inputs)


class _StoreOnce(argparse.Action):
    """Store an option's value, and refuse a second, different one, since it would replace the first in silence."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: Any, option: str | None = None
    ) -> None:
        previous = getattr(namespace, self.dest)
        if previous not in (None, value):
            parser.error(f"{option} is given twice, as {previous} and as {value}. Remove one.")
        setattr(namespace, self.dest, value)


def _parse_positive_integer(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number of at least 1, not '{text}'")
    return int(text)


def _parse_tolerance(text: str) -> float:
    try:
        tolerance = float(text)
    except ValueError:
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise argparse.ArgumentTypeError(f"give a number of at least 0, not '{text}'")
    return tolerance


def _format_stages(names: Iterable[str]) -> str:
    return "\n".join(f"  {name:<11}{STAGES[name].description}" for name in names)


def _format_epilog() -> str:
    return f"""\
stages (each first runs those that it needs, unless they are up to date):
{_format_stages(ANALYSIS_STAGES)}
other commands:
{_format_stages(name for name in STAGES if name not in ANALYSIS_STAGES)}

With no stage, all run that the inputs allow. With no input, the analysis in --output
continues with its datasets and settings; where there is none, the bundled example runs.
Channels that are run into one --output are combined."""


def _add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input and settings").add_argument
    add("inputs", nargs="*", metavar="FILE.root", help="files to process as they are, with no normalisation")
    add("--channel", action=_StoreOnce, metavar="NAME", help="dilepton (default) or diphoton; for the example, both")
    add(
        "--era", action=_StoreOnce, metavar="NAME", help="for inspect: show this era's corrections, and what is missing"
    )
    add(
        "--datasets",
        action="append",
        default=[],
        metavar="FILE",
        help="a dataset list in coffea's layout, as JSON or YAML; several merge",
    )
    add(
        "--config",
        action="append",
        default=[],
        type=Path,
        dest="configs",
        metavar="FILE",
        help="YAML settings, laid over the defaults; several merge in order",
    )
    add(
        "--plugin",
        action="append",
        default=[],
        type=Path,
        dest="plugins",
        metavar="FILE.py",
        help="Python code that adds observables, cuts, weights, a channel or a network; may be repeated",
    )
    add(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        dest="assignments",
        metavar="KEY=VALUE",
        help="settings, such as luminosity=300",
    )
    add("--opendata", action="store_true", help="run on CMS's 2016 Open Data, which needs no account")
    add(
        "--max-files",
        action=_StoreOnce,
        type=_parse_positive_integer,
        metavar="N",
        help="with --opendata: read N files of each dataset, and scale simulation to their luminosity",
    )
    add("--resolve", action="store_true", help="ask Rucio or the Open Data portal again for remembered lists of files")


def _add_execution_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("execution").add_argument
    add(
        "--executor",
        action=_StoreOnce,
        choices=("iterative", "futures", "dask"),
        help="default: iterative; futures with --workers; dask with --cluster",
    )
    add(
        "--cluster",
        action=_StoreOnce,
        metavar="NAME",
        help="local (default), lxplus, condor, slurm, a site of your own, or tcp://HOST:PORT",
    )
    add(
        "--workers",
        action=_StoreOnce,
        type=_parse_positive_integer,
        metavar="N",
        help="default: every core; on a batch system, the site's limit",
    )
    add(
        "--chunksize",
        action=_StoreOnce,
        type=_parse_positive_integer,
        metavar="N",
        help="events in a chunk (default: 50000 to 400000, by how many pass)",
    )
    add("--lazy", action="store_true", help="process as a dask-awkward task graph (needs the 'lazy' extra)")
    add("--dry-run", action="store_true", help="print the plan, the job file and whatever would stop the run")


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    add = group.add_argument
    add("--output", action=_StoreOnce, metavar="DIR", help="a directory or a root:// URL (default: output)")
    add("--overwrite", action="store_true", help="replace the results of other input in --output")
    verbosity = group.add_mutually_exclusive_group()
    for flag, level, description in (
        ("--verbose", logging.DEBUG, "also print each stage's time, and why it runs again"),
        ("--quiet", logging.WARNING, "print only warnings and errors"),
    ):
        verbosity.add_argument(
            flag, action="store_const", const=level, default=logging.INFO, dest="log_level", help=description
        )
    add("--debug", action="store_true", help="print the traceback of an error")


def _add_sync_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sync").add_argument
    add(
        "--events",
        action="extend",
        nargs="+",
        default=[],
        metavar="RUN:LUMI:EVENT",
        help="the events to write, or files that list them (default: all)",
    )
    add("--shift", action=_StoreOnce, metavar="NAME", help="a systematic shift, such as jes_2018Up (default: nominal)")
    for flag, description in (("--rtol", "relative tolerance (default: 1e-5)"), ("--atol", "absolute tolerance")):
        add(flag, action=_StoreOnce, type=_parse_tolerance, metavar="X", help=f"for A.csv B.csv: the {description}")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tthcp",
        usage="%(prog)s [STAGE] [FILE.root ...] [options]",
        description="Measure the CP phase of the top-Higgs coupling in ttH events.",
        epilog=_format_epilog(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"tthcp {__version__}")
    _add_input_options(parser)
    _add_execution_options(parser)
    _add_output_options(parser)
    _add_sync_options(parser)
    return parser


def _is_positional(word: str) -> bool:
    """Return whether a word after `--set` or `--events`, which take several values, is a stage or a file."""
    return word in STAGES or ("=" not in word and word.endswith(".root"))


def _check_sync_arguments(arguments: Arguments) -> None:
    has_tolerance = arguments.rtol is not None or arguments.atol is not None
    if has_tolerance and not arguments.compares_sync_files:
        raise UserError("--rtol and --atol apply only to `tthcp sync A.csv B.csv`.")
    if (arguments.events or arguments.shift) and (arguments.stage != "sync" or arguments.compares_sync_files):
        raise UserError("--events and --shift apply only to `tthcp sync` on ROOT files or datasets.")
    if arguments.compares_sync_files and len(arguments.inputs) != 2:
        raise UserError(f"sync compares two CSV files, not {len(arguments.inputs)}. Give a list of events as --events.")


def _check_open_data_arguments(arguments: Arguments) -> None:
    if arguments.max_files and not arguments.opendata:
        raise UserError("--max-files applies only to --opendata.")
    if arguments.opendata and (arguments.inputs or arguments.stage == "compare"):
        raise UserError("--opendata gives the input, so it takes no files or directories. Remove them.")


def _check_arguments(arguments: Arguments) -> None:
    _check_open_data_arguments(arguments)
    _check_sync_arguments(arguments)
    if arguments.era is not None and arguments.stage != "inspect":
        raise UserError("--era applies only to `tthcp inspect`. Give a dataset a 'year', or use --set era=NAME.")
    if arguments.stage == "simulate" and arguments.has_input:
        raise UserError("simulate takes no input. Its settings are under 'simulation'.")
    for word in arguments.inputs:
        if word.isalpha() and not os.path.exists(word):
            raise UserError(f"'{word}' is neither a file nor a stage. The stages are {', '.join(STAGES)}.")
    if arguments.inputs and arguments.datasets:
        raise UserError("give either ROOT files or --datasets, not both.")
    if arguments.cluster and arguments.executor != "dask":
        raise UserError("--cluster needs --executor dask.")
    if arguments.workers and arguments.executor == "iterative":
        raise UserError("--executor iterative runs in this process. Leave out --workers, or choose another executor.")
    if arguments.workers and "://" in (arguments.cluster or ""):
        raise UserError("a running scheduler has its own workers. Leave out --workers.")
    if arguments.output is not None and not arguments.output.strip():
        raise UserError("--output is empty. Give a directory or a root:// URL.")


def parse_arguments(argv: Sequence[str] | None) -> Arguments:
    """Parse `argv`, or the process's own arguments. Raise UserError for options that contradict each other."""
    options = vars(_build_parser().parse_intermixed_args(argv))
    words = options["inputs"]
    for key in ("assignments", "events"):
        words = words + list(filter(_is_positional, options[key]))
        options[key] = [word for word in options[key] if not _is_positional(word)]
    stages = [word for word in words if word in STAGES]
    if len(stages) > 1:
        raise UserError(f"give one stage, not {' and '.join(stages)}. Each runs those that it needs first.")
    stage = next(iter(stages), None)
    operands = [word for word in words if word not in STAGES]
    options["inputs"] = [] if stage == "reproduce" else operands
    options["studies"] = operands if stage == "reproduce" else []
    if options["executor"] is None:
        options["executor"] = "dask" if options["cluster"] else "futures" if options["workers"] else "iterative"
    arguments = Arguments(stage=stage, **options)
    _check_arguments(arguments)
    return arguments
