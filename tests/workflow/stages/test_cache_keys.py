"""Every setting either changes the cache key of each stage that reads it, or is refused.

Which stage reads which setting is not taken from the keys' own table. It is traced in a run of all stages.
"""

import functools
import json
import random
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest

from configs.channel_settings import ChannelSettings
from configs.documents import Section
from configs.errors import UserError
from configs.layers import Layer
from configs.settings import read_layers, resolve_layers
from processors import base as base_module
from processors import channel_description, regions
from processors.base import ChannelProcessor
from processors.channels import CHANNELS, Channel
from processors.corrections import applied
from processors.corrections.lookup import CorrectionFiles
from processors.derivation import TableDeriver
from processors.input_columns import InputColumns
from processors.samples import stitching
from processors.samples.sample import Sample
from tests import support
from tthcp.executors import Executor
from tthcp.storage.directory import OutputDirectory
from workflow import cli
from workflow.execution import stored_chunks
from workflow.inputs import datasets, plan
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.run import Run
from workflow.stages import (
    cache_keys,
    fit_stage,
    infer_stage,
    process_stage,
    report_stage,
    table_keys,
    train_stage,
    unfold_stage,
)

# With an entry in each mapping that is empty by default, so that the entries' settings are covered too.
ADDITIONS = """{
    observables: {gap: {formula: m_tt - m_higgs, range: [0, 900]}},
    cuts: {m_tt: [0, 5000]},
    factors: {tilt: {up: '1.1', down: '0.9'}},
    regions: {few_b: {b_jets: [1, 1]}},
    models: [mlp, gcn, optimal, unfolded],
    fit: {effective_events: 1}
}"""
CANDIDATES = [
    *(True, False, None, 0, 1, 2, 3, 0.25, 0.75, 30, 300, "", "2", "m_tt", "changed"),
    *(
        [],
        [0.2, 0.6],
        [1, 3],
        ["m_tt"],
        ["ttbb"],
        ["mlp"],
        ["pileup"],
        [7],
        ["a", "b", "c"],
        [{"file": "a", "name": "b"}],
    ),
    *([{"observable": "m_tt", "edges": [0, 500, 900]}], {"file": "a", "name": "b"}, {"file": "a"}, {"triggers": ["a"]}),
    *({"tth": 2}, {"a": "b"}, {"muon": 20}, {"a": {"triggers": ["a"]}}, {"Jet_pt": "Jet_mass"}, "cpu", "samples"),
]
# Settings that the code of a stage reads, but that can't change its result.
WITHOUT_EFFECT = {
    "transfers": "how often a file is asked for",
    "sites": "where the workers run",
    "skip_bad_files": "the files that were read are in the key",
    "training.processes": "how many networks train at once",
    "training.on_workers": "where the networks train",
    "training.keep": "which of the keys applies",
    "training.load": "the models' content is in the key",
    "corrections.folder": "the files' content is in the key",
    "luminosity": "the era of these datasets has its own",
    "era": "these datasets name theirs",
}
# These reach `process` only through the kinds of table that it writes, its histograms, or collision data.
WITHOUT_EFFECT_ON_TABLES = ("models", "kind", "unblind", "range", "label", "parity", "network_input")


def trace_reads(arguments):
    """Run the command, and return the (section class, field) pairs that each stage read."""
    reads = defaultdict(set)
    stack = []

    def get_attribute(section, name):
        if stack and name in type(section).__pydantic_fields__:
            reads[stack[-1]].add((type(section), name))
        return object.__getattribute__(section, name)

    def trace(stage, function):
        @functools.wraps(function)
        def traced(*args, **kwargs):
            stack.append(stage)
            try:
                return function(*args, **kwargs)
            finally:
                stack.pop()

        return traced

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Section, "__getattribute__", get_attribute)
        for stage, owner, name in (
            ("key", cache_keys, "compute_key"),
            # A key holds the results of these functions, in place of the settings that they read.
            ("key", InputColumns, "from_sample"),
            *(("key", module, "has_user_pileup_id_factor") for module in (applied, base_module, table_keys)),
            ("key", regions, "list_selection_names"),
            ("key", regions, "list_score_columns"),
            *(
                ("key", module, "select_shifted_columns")
                for module in (base_module, channel_description, infer_stage, stored_chunks, table_keys)
            ),
            ("key", ChannelSettings, "check_inverted_cuts"),  # it can only refuse the settings
            ("candidates", ChannelProcessor, "build_tables"),
            ("candidates", Channel, "resolve_branches"),
            ("tables", ChannelProcessor, "load_corrections"),
            ("tables", TableDeriver, "__init__"),
            ("tables", TableDeriver, "add_nominal_candidates"),
            ("tables", TableDeriver, "add_shifted_candidates"),
            ("process", process_stage, "process_datasets"),
            ("train", train_stage, "run_training"),
            ("train", infer_stage, "run_inference"),
            ("unfold", unfold_stage, "run_unfolding"),
            ("fit", fit_stage, "fit_channel"),
            ("report", report_stage, "publish_report"),
        ):
            patch.setattr(owner, name, trace(stage, getattr(owner, name)))
        assert cli.main(list(map(str, arguments))) == 0
    del reads["key"]
    return reads


def iter_settings(value, path=()):
    """Yield the path of each setting, with its section's class and its field."""
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from iter_settings(entry, (*path, name))
    elif isinstance(value, Section):
        for name, child in value:
            if name == "inherits":  # it is resolved into the era's other keys
                continue
            descendants = list(iter_settings(child, (*path, name)))
            yield from descendants or [((*path, name), (type(value), name))]


def build_layer(path, value):
    for key in reversed(path):
        value = {key: value}
    return Layer("test", value)


def get_literal_choices(section_class, field):
    schema = json.dumps(section_class.model_json_schema()["properties"][field])
    return [word for word in schema.split('"') if word.isidentifier()] if "enum" in schema else []


def find_other_settings(base_layers, base, path, field, rng):
    """Return settings that differ from `base` at `path`, after checking that no value is accepted and then ignored."""
    current = functools.reduce(lambda values, key: values[key], path, base.model_dump(mode="json"))
    scaled = [current * 0.9] if isinstance(current, float) else [current + 1] if type(current) is int else []
    candidates = rng.sample(CANDIDATES, len(CANDIDATES))
    for value in [*scaled, *get_literal_choices(*field), *candidates]:
        try:
            settings = resolve_layers([*base_layers, build_layer(path, value)]).select_channel(base.channel)
        except UserError:
            continue
        if settings.model_dump() != base.model_dump():
            return settings
        assert (
            str(value).lower() in {str(current).lower(), str(current).removesuffix(".0")}
            or not (value or current)
            or value == current
        ), (path, value)
    return None


@pytest.mark.slow
@pytest.mark.parametrize("channel", CHANNELS)
def test_setting_changes_key_of_each_stage_that_reads_it(channel, tmp_path, monkeypatch):
    dataset_list = support.write_short_example(tmp_path, channel)
    assignments = [f"{channel}={ADDITIONS}", "eras.example.luminosity=3000", "statistics.luminosities=[]"]
    assignments += [
        "plots.observables=[m_tt]",
        *(f"networks.{name}.epochs=1" for name in ("mlp", "gcn", "optimal", "unfolded")),
    ]
    arguments = [
        "--channel",
        channel,
        "--datasets",
        dataset_list,
        "--config",
        support.QUICK,
        "--output",
        tmp_path / "output",
    ]
    reads = trace_reads([*arguments, "--set", *assignments])
    assert reads.keys() == {"candidates", "tables", "process", "train", "unfold", "fit", "report"}

    base_layers = read_layers([support.QUICK], assignments)
    base = resolve_layers(base_layers).select_channel(channel)
    listed = stitching.resolve_dataset_metadata(datasets.read_list(dataset_list), base)
    run = Run(
        CHANNELS[channel], base, listed, ChannelOutputs(OutputDirectory(str(tmp_path)), channel), Executor(), 1000
    )
    file_metadata = process_stage.preprocess_files(run)
    # A changed path stands for a file with other content.
    monkeypatch.setattr(table_keys, "_compute_file_digest", lambda path, key: str(path))
    monkeypatch.setattr(CorrectionFiles, "find_file", lambda files, name: name)

    def compute_keys(settings):
        plans = plan.build_plans(listed, file_metadata, settings)
        chunks = process_stage.list_chunks(replace(run, settings=settings), plans)
        keys = {
            "candidates": [chunk.candidate_key for chunk in chunks],
            "tables": [chunk.table_names for chunk in chunks],
        }
        for stage, source in {"process": "tables", "train": "process", "unfold": "train", "fit": "train"}.items():
            keys[stage] = cache_keys.compute_key(stage, settings, keys[source])
        return keys | {"report": cache_keys.compute_key("report", settings, keys["fit"])}

    base_keys = compute_keys(base)
    unused = {(name,) for name in CHANNELS if name != channel} | {("channel",)}
    unused |= {("eras", name) for name in base.eras if name != "example"}
    unused |= {("networks", name) for name in base.networks if name not in base.models}
    rng = random.Random(0)
    refused = []
    stale = []
    checked_count = 0
    for path, field in iter_settings(base):
        if path[:1] in unused or path[:2] in unused:
            continue
        settings = find_other_settings(base_layers, base, path, field, rng)
        if settings is None:
            refused.append(".".join(path))
            continue
        if {path[0], ".".join(path)} & WITHOUT_EFFECT.keys():
            continue
        try:
            keys = compute_keys(settings)
        except UserError:  # the value names no observable
            refused.append(".".join(path))
            continue
        for stage in (stage for stage in reads if field in reads[stage]):
            checked_count += 1
            is_exempt = stage in ("candidates", "tables") and path[-1] in WITHOUT_EFFECT_ON_TABLES
            # `process` needs only the kinds of table, and the names of the networks' outputs to check the cuts.
            is_exempt |= stage == "process" and path[0] == "networks"
            if keys[stage] == base_keys[stage] and not is_exempt:
                stale.append((".".join(path), stage))
    assert not stale, str(stale)
    assert checked_count > 200
    assert len(refused) < 0.25 * checked_count, refused  # those that are valid only together with another setting


def test_order_of_regions_changes_the_key():
    first, second = "dilepton.regions.a={b_jets: [2, 3]}", "dilepton.regions.b={b_jets: [3, 3]}"
    orders = [resolve_layers(read_layers([], order)) for order in ([first, second], [second, first])]
    assert len({cache_keys.compute_key("tables", settings) for settings in orders}) == 2


def test_factor_that_replaces_top_pt_changes_candidate_key(monkeypatch):
    """Stored candidates have the era's factor in their weights, so the user's would come on top of it."""
    monkeypatch.setattr(table_keys, "_list_auxiliary_files", lambda *_: {})

    def compute_key(factor_name):
        assignments = [f"dilepton.factors.{factor_name}.nominal=exp(-pt_top / 2000)", "corrections.off=[b_tagging]"]
        settings = resolve_layers(read_layers([], assignments))
        sample = Sample.from_chunk_metadata({"year": "2018", "dataset": "ttbar"}, settings, default_is_mc=True)
        return table_keys.compute_candidate_key(settings, SimpleNamespace(sample=replace(sample, may_be_ttbar=True)))

    assert compute_key("tilt") == compute_key("slope") != compute_key("top_pt")
