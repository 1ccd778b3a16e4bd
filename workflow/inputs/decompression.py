"""Decompress the baskets and pages of a ROOT file.

LZMA and ZSTD go through libraries that are faster than the one that uproot calls. All else is left to uproot.
"""

import lzma
import struct
import threading
from typing import Any

import numpy as np
import uproot
import zstandard

# The algorithm, a method byte, and the compressed and uncompressed sizes in 3 bytes each.
_BLOCK_HEADER_SIZE = 9
_XZ_HEADER_SIZE = 12
_XZ_FOOTER_SIZE = 12
# The size of the checksum by the check ID in the stream's header: CRC-32, CRC-64 and SHA-256.
_XZ_CHECKSUM_SIZES = {1: 4, 4: 8, 10: 32}
# The header of an xz block whose one filter is LZMA2 with the smallest dictionary, and the header's CRC-32.
_XZ_BLOCK_HEADER = bytes.fromhex("0200210100000000372797d6")
_LZMA2_CHUNK_HEADER = struct.Struct(">BH")
_LZMA2_STORED_CHUNK = 1
_LZMA2_MAX_STORED_SIZE = 2**16


class _ZstdContext(threading.local):
    """This thread's decompressor. The standard library's cannot be reused, and creating one takes 10 µs."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()


_zstd_context = _ZstdContext()


def _matches_xz_checksum(stream: memoryview, content: bytes) -> bool:
    """Return whether `content` has the checksum that is stored in the one-block xz `stream`.

    The standard library has no CRC-64, so liblzma verifies a stream that holds `content` uncompressed.
    """
    checksum_size = _XZ_CHECKSUM_SIZES.get(stream[7])
    if checksum_size is None:
        return False
    index_size = 4 * (int.from_bytes(stream[-8:-4], "little") + 1)
    checksum_stop = len(stream) - _XZ_FOOTER_SIZE - index_size
    if checksum_stop < _XZ_HEADER_SIZE + checksum_size:
        return False
    parts: list[bytes | memoryview] = [stream[:_XZ_HEADER_SIZE], _XZ_BLOCK_HEADER]
    for start in range(0, len(content), _LZMA2_MAX_STORED_SIZE):
        chunk = memoryview(content)[start : start + _LZMA2_MAX_STORED_SIZE]
        parts += [_LZMA2_CHUNK_HEADER.pack(_LZMA2_STORED_CHUNK, len(chunk) - 1), chunk]
    # One zero ends the chunks, and up to three more align the checksum.
    padding_size = 4 - sum(map(len, parts)) % 4
    parts += [bytes(padding_size), stream[checksum_stop - checksum_size : checksum_stop]]
    try:
        lzma.LZMADecompressor(lzma.FORMAT_XZ).decompress(b"".join(parts))
    except lzma.LZMAError:
        return False
    return True


def _decompress_xz(stream: memoryview, size: int, expected_suffix: bytes) -> bytes | None:
    decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ)
    content = decompressor.decompress(stream, size - len(expected_suffix))
    if expected_suffix and _matches_xz_checksum(stream, expected := content + expected_suffix):
        return expected
    if not decompressor.eof:
        content += decompressor.decompress(b"", len(expected_suffix) + 1)
    return content if decompressor.eof else None


def _decompress_zstd(frame: memoryview, size: int) -> bytes | None:
    # The size in a frame's header, which is optional, decides how much memory is allocated.
    if zstandard.frame_content_size(frame) not in (size, -1):
        return None
    return _zstd_context.decompressor.decompress(frame, size, allow_extra_data=False)


def is_lzma(payload: memoryview) -> bool:
    """Return whether the compressed `payload` of a record uses LZMA."""
    return payload[:2].tobytes() == b"XZ"


def _decompress_block(payload: memoryview, size: int, expected_suffix: bytes) -> bytes | None:
    """Return the content of `payload`, or None if it is not one valid block of LZMA or ZSTD with `size` bytes."""
    body = payload[_BLOCK_HEADER_SIZE:]
    if int.from_bytes(payload[3:6], "little") != len(body) or int.from_bytes(payload[6:9], "little") != size:
        return None
    content = None
    try:
        if is_lzma(payload):
            content = _decompress_xz(body, size, expected_suffix)
        elif payload[:2].tobytes() == b"ZS":
            content = _decompress_zstd(body, size)
    except lzma.LZMAError, zstandard.ZstdError:
        return None
    return content if content is not None and len(content) == size else None


def decompress_payload(source: Any, payload: memoryview, size: int, expected_suffix: bytes = b"") -> bytes:
    """Decompress `payload`, and verify its checksum if it has one. uproot raises if it is damaged.

    Args:
        source: uproot's source of the file, for error messages.
        payload: The stored bytes of a basket after its key, or of a page.
        size: The uncompressed size.
        expected_suffix: What the content is expected to end with. If the checksum confirms it, LZMA does not decode it.
    """
    if len(payload) == size:
        return bytes(payload)
    if (content := _decompress_block(payload, size, expected_suffix)) is not None:
        return content
    chunk = uproot.source.chunk.Chunk.wrap(source, np.frombuffer(payload, np.uint8))
    return uproot.compression.decompress(chunk, uproot.Cursor(0), {}, len(payload), size).raw_data.tobytes()
