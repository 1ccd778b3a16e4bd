"""Keep two runs out of one output directory, on any file system and over XRootD.

Each run leaves a claim, and then looks for those of others. A claim is dead when its process on this
machine is gone or, for another machine, when it has not been renewed for a while.
"""

import os
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
from pydantic import PositiveInt, TypeAdapter

from configs.errors import OutputError, UserError
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.event_store import WORK

_CLAIMS = f"{WORK}/claims"
RENEW_SECONDS = 20
EXPIRE_SECONDS = 180


@dataclass(frozen=True)
class _Claim:
    host: str
    pid: PositiveInt
    started: float


_CLAIM_ADAPTER = TypeAdapter(_Claim)


def _is_running(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        return bool(abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _check_other_claims(directory: OutputDirectory, claim_path: str) -> None:
    claims = directory.list_files(_CLAIMS)
    for path, entry in claims.items():
        if path == claim_path or not path.endswith(".json"):
            continue
        try:
            other = _CLAIM_ADAPTER.validate_json(directory.read(path))
        except ValueError:  # claims are written whole, so a damaged one belongs to no live run
            directory.remove(path)
            continue
        is_local = other.host == socket.gethostname()
        # Both times are the file server's, so the machines' clocks need not agree.
        age_seconds = claims[claim_path].modified - entry.modified
        is_alive = _is_running(other.pid, other.started) if is_local else age_seconds < EXPIRE_SECONDS
        if is_alive:
            remedy = "Wait for it" if is_local else f"Wait for it (or {EXPIRE_SECONDS} s, if it was killed)"
            raise UserError(
                f"another run (process {other.pid} on {other.host}) is writing to {directory.location}. "
                f"{remedy}, or choose another --output."
            )
        directory.remove(path)


@contextmanager
def hold_lock(directory: OutputDirectory) -> Iterator[None]:
    """Hold the lock of `directory` during the block, or raise UserError if another run holds it."""
    claim_path = f"{_CLAIMS}/{uuid.uuid4().hex}.json"
    is_released = threading.Event()
    claim = _CLAIM_ADAPTER.dump_json(_Claim(socket.gethostname(), os.getpid(), psutil.Process().create_time()))

    def renew_claim() -> None:
        while not is_released.wait(RENEW_SECONDS):
            with suppress(OutputError):
                directory.write(claim_path, claim)

    directory.write(claim_path, claim)
    renewal_thread = threading.Thread(target=renew_claim, daemon=True)
    renewal_thread.start()
    try:
        _check_other_claims(directory, claim_path)
        yield
    finally:
        is_released.set()
        renewal_thread.join()
        with suppress(OutputError):
            directory.remove(claim_path)
