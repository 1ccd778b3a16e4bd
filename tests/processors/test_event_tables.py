"""The schema of the event tables, and their use as checkpoints."""

import json

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.processors.event_files import (
    SIGNAL_NAMES,
    read_signal,
    remove_branches,
    write_dataset_list,
    write_rows,
)
from tthcp.storage import tables
from tthcp.storage.chunk_metadata import Cutflow


@pytest.mark.parametrize("channel", SIGNAL_NAMES)
def test_tables_of_dataset_share_one_schema(channel, run_tthcp, tmp_path):
    branches = read_signal(channel)
    doubles = {name: ak.values_astype(branches[name], np.float64) for name in branches if name.endswith("_pt")}
    files = [
        write_rows(tmp_path / "default.root", branches, slice(101)),
        write_rows(tmp_path / "rejected.root", branches | {"Jet_pt": branches["Jet_pt"] * 0}, slice(300, 310)),
        write_rows(tmp_path / "doubles.root", remove_branches(branches, "lumi") | doubles, slice(101, 200)),
        write_rows(tmp_path / "no_truth.root", remove_branches(branches, "GenPart"), slice(200, 300)),
    ]
    datasets = write_dataset_list(tmp_path, files, cp=support.SIGNAL["cp"])
    region = f"{channel}.regions.control.b_jets=[3, 3]"
    run = run_tthcp("process", "--datasets", datasets, "--channel", channel, "--chunksize", 100, "--set", region)
    assert run.status == 0, run.stderr
    for kind in ("events", "assignments", "region_events", "region_assignments"):
        schemas = [pq.read_schema(path) for path in (run.output / channel / kind / "sample").glob("*.parquet")]
        assert len(schemas) == len(files) + 1
        assert all(schema.equals(schemas[0]) for schema in schemas)


@pytest.mark.parametrize(
    "damage", ["truncated", "invalid JSON", "missing key", "changed count", "renamed", "edited", "foreign"]
)
def test_decode_checkpoint_detects_damage(damage):
    stored = bytes(tables.encode_table({"weight": np.ones(3)}, Cutflow({"read": (12345, 1.0, 1.0)})))
    assert tables.decode_checkpoint(stored).cutflow.steps["read"][0] == 12345
    foreign = pa.BufferOutputStream()
    pq.write_table(pa.table({"weight": [1.0]}, metadata={"tthcp": json.dumps({})}), foreign)
    edited = pa.BufferOutputStream()
    metadata = pq.read_metadata(pa.BufferReader(stored)).metadata
    pq.write_table(pa.table({"weight": [1.0, 0.5, 1.0]}, metadata=metadata), edited)
    damaged = {
        "edited": bytes(edited.getvalue()),
        "truncated": stored[:-20],
        "invalid JSON": stored.replace(b'{"format', b'["format'),
        "missing key": stored.replace(b"tally", b"tallx"),
        "changed count": stored.replace(b"12345", b"12346"),
        "renamed": stored.replace(b"weight", b"height"),
        "foreign": bytes(foreign.getvalue()),
    }
    assert tables.verify_checksum(stored)
    assert not tables.verify_checksum(damaged[damage])
    with pytest.raises(tables.DamagedTableError):
        tables.decode_checkpoint(damaged[damage])
