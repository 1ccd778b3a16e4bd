"""Decompressing a basket, with and without a known suffix."""

import lzma

import numpy as np
import pytest

from workflow.inputs import decompression

CHECKS = [lzma.CHECK_CRC32, lzma.CHECK_CRC64, lzma.CHECK_SHA256]
SUFFIX = np.random.default_rng(0).integers(16, size=4000, dtype=np.uint8).tobytes()


def compress_block(content, check):
    stream = lzma.compress(content, check=check, preset=0)
    return bytearray(b"XZ\0" + len(stream).to_bytes(3, "little") + len(content).to_bytes(3, "little") + stream)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("prefix_size", [0, 1, 2, 3, 2**16 - len(SUFFIX), 150_001])
def test_confirmed_suffix_is_not_decoded(check, prefix_size):
    content = bytes(prefix_size) + SUFFIX
    payload = compress_block(content, check)
    payload[-500] ^= 0xFF
    with pytest.raises(lzma.LZMAError):
        lzma.decompress(payload[9:])
    assert decompression.decompress_payload(None, memoryview(payload), len(content), SUFFIX) == content


@pytest.mark.parametrize("check", [*CHECKS, lzma.CHECK_NONE])
def test_wrong_suffix_gives_stored_content(check):
    content = bytes(100) + SUFFIX
    payload = memoryview(compress_block(content, check))
    assert decompression.decompress_payload(None, payload, len(content), SUFFIX[:-1] + b"\xff") == content


@pytest.mark.parametrize("check", CHECKS)
def test_wrong_checksum_is_refused(check):
    content = bytes(100) + SUFFIX
    payload = compress_block(content, check)
    index_size = 4 * (int.from_bytes(payload[-8:-4], "little") + 1)
    payload[-12 - index_size - 1] ^= 1
    with pytest.raises(Exception, match="lzma data error"):
        decompression.decompress_payload(None, memoryview(payload), len(content), SUFFIX)
