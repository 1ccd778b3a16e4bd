"""Find the integrated luminosity of some files of one stream, from the luminosity blocks that they hold."""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from configs.errors import BadFileError, UserError
from configs.transfers import TransferSettings
from processors.samples.dataset import InputFile
from tthcp.storage import digests
from workflow.inputs import reading
from workflow.opendata.portal import Portal

RECORD_ID = 1059
TABLE_NAME = "pp_2016lumibyls.csv"
_BLOCK_TREE = "LuminosityBlocks"
_RECORDED_COLUMN = 6

type Block = tuple[int, int]  # the run and the luminosity block


def parse_luminosity_table(path: Path) -> dict[Block, float]:
    """Return the recorded luminosity of each block in a CSV file of `brilcalc lumi --byls`, in the file's unit."""
    luminosities = {}
    for line_number, line in enumerate(path.read_text(errors="replace").splitlines(), start=1):
        if not line.strip() or line.startswith("#"):
            continue
        try:
            cells = line.split(",")
            # The first two cells are RUN:FILL and BLOCK:BLOCK.
            run, block = (int(cell.partition(":")[0]) for cell in cells[:2])
            luminosities[run, block] = float(cells[_RECORDED_COLUMN])
        except (ValueError, IndexError) as error:
            raise UserError(
                f"line {line_number} of {path} is not a row of brilcalc's table. Leave out --max-files."
            ) from error
    return luminosities


def _read_blocks(root_file: reading.OpenFile) -> list[Block]:
    if _BLOCK_TREE not in root_file.tree_paths:
        raise UserError(
            f"{root_file.location} has no tree {_BLOCK_TREE}, so its luminosity is unknown. Leave out --max-files."
        )
    runs, blocks = (reading.read_branch(root_file[_BLOCK_TREE], name).to_list() for name in ("run", "luminosityBlock"))
    return list(zip(runs, blocks, strict=True))


def _list_blocks(portal: Portal, file: InputFile, transfers: TransferSettings) -> list[Block]:
    """Return the luminosity blocks of a file, from the cache if possible. A published file never changes."""
    name = f"blocks/{digests.compute_digest(file.location)[:16]}.json"
    try:
        return [(run, block) for run, block in json.loads(portal.read_cached_file(name) or "")]
    except ValueError, TypeError:
        pass
    try:
        blocks = reading.read_with_retries(file, None, transfers, _read_blocks)
    except BadFileError as error:
        raise UserError(f"can't read {error.location}: {error.reason}. Try again later.") from error
    finally:
        reading.close_file()
    portal.write_cached_file(name, json.dumps(blocks).encode())
    return blocks


def compute_luminosity_fraction(
    portal: Portal, files: Iterable[InputFile], run_ranges: Sequence[tuple[int, int]], transfers: TransferSettings
) -> float:
    """Return the fraction of the certified luminosity in `run_ranges` that `files`, all of one stream, hold.

    Raises:
        UserError: A file or the table can't be read, or the files hold no certified block.
    """
    # The table lists only the certified blocks.
    table = parse_luminosity_table(portal.download_file(RECORD_ID, TABLE_NAME))
    runs = {run for run, _ in table}
    selected_runs = {run for run in runs if any(first <= run <= last for first, last in run_ranges)}
    luminosities = {block: value for block, value in table.items() if block[0] in selected_runs}
    blocks = {block for file in files for block in _list_blocks(portal, file, transfers)}
    luminosity = math.fsum(luminosities.get(block, 0.0) for block in blocks)
    if not luminosity > 0:
        raise UserError("the selected files of collision data hold no certified luminosity. Raise --max-files.")
    return luminosity / math.fsum(luminosities.values())
