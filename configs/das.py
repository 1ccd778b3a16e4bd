"""The settings for dataset lists that hold DAS names."""

from pathlib import Path

from configs.documents import Section


class DasSettings(Section):
    """How the DAS names in a dataset list become files."""

    allow_sites: tuple[str, ...] = ()
    """The only sites to read from, in order of preference. Patterns such as `T2_DE_*` work. By default, all."""
    block_sites: tuple[str, ...] = ()
    """Sites, or patterns, never to read from. They take precedence over `allow_sites`."""
    file_list: Path | None = None
    """The `das_files.json` of another output directory, whose files are used in place of Rucio's."""
