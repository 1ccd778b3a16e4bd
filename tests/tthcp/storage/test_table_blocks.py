"""Tables that are written and read in blocks."""

import gc
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

from tthcp.storage import tables
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.labels import Labels, iter_groups
from tthcp.storage.table_blocks import TableReader, TableWriter, redirect_tables

SHIFTS = ("unused", "up", "down")


def write_blocks(row_counts):
    generator = np.random.default_rng(0)
    blocks = [
        {"weight": generator.random(count), "shift": Labels(generator.integers(1, 3, count), SHIFTS)}
        for count in row_counts
    ]
    writer = TableWriter()
    for block in blocks:
        writer.append_block(block)
    return blocks, writer.close_table()


@pytest.mark.parametrize("row_counts", [[0], [5], [0, 0], [3, 0, 1000, 0]])
def test_blocks_round_trip(row_counts):
    blocks, file = write_blocks(row_counts)
    for actual, expected in zip(TableReader(file).iter_verified_blocks(), blocks, strict=True):
        np.testing.assert_equal(actual["weight"], expected["weight"])
        np.testing.assert_equal(actual["shift"].find_indices(SHIFTS), expected["shift"].codes)
    expected_shifts = [SHIFTS[code] for block in blocks for code in block["shift"].codes]
    assert pq.read_table(file)["shift"].to_pylist() == expected_shifts
    assert TableReader(file).read_rows()["shift"].to_numpy().tolist() == expected_shifts


def test_changed_label_fails_checksum():
    _, file = write_blocks([10, 10])
    file.seek(0)
    stored = file.read()
    assert tables.verify_checksum(stored)
    assert not tables.verify_checksum(stored.replace(b"down", b"dawn"))


def test_groups_keep_row_order_and_skip_negative_indices():
    groups = [(index, rows.tolist()) for index, rows in iter_groups(np.array([2, -1, 0, 2, 0]))]
    assert groups == [(0, [2, 4]), (2, [0, 3])]


def test_redirected_table_is_renamed_and_equals_spooled_table(tmp_path):
    directory = OutputDirectory(str(tmp_path))
    directory.write("spooled.parquet", write_blocks([3, 1000])[1])
    with redirect_tables(partial(directory.create_pending_file, "")):
        _, file = write_blocks([3, 1000])
        (pending_path,) = tmp_path.glob(".*.part")
        inode = pending_path.stat().st_ino
        directory.write("redirected.parquet", file)
    assert (tmp_path / "redirected.parquet").stat().st_ino == inode
    assert directory.read("redirected.parquet") == directory.read("spooled.parquet")
    assert not list(tmp_path.glob(".*"))


def test_unfinished_redirected_table_is_deleted(tmp_path):
    with redirect_tables(partial(OutputDirectory(str(tmp_path)).create_pending_file, "")):
        writer = TableWriter()
        writer.append_block({"weight": np.ones(3)})
        assert list(tmp_path.iterdir())
    # A finaliser that wrote to the closed file would fail this test with a warning.
    del writer
    gc.collect(0)
    assert not list(tmp_path.iterdir())


def test_redirected_table_of_one_block_equals_buffer(tmp_path):
    directory = OutputDirectory(str(tmp_path))
    table = {"weight": np.arange(5.0)}
    with redirect_tables(partial(directory.create_pending_file, "")):
        directory.write("redirected.parquet", tables.encode_table(table))
    assert directory.read("redirected.parquet") == bytes(tables.encode_table(table))
