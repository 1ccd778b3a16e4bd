"""The records of a dataset list: a dataset and its input files."""

from dataclasses import dataclass

from configs.metadata import DatasetMetadata

SIGNAL_PROCESS = "ttH"


@dataclass(frozen=True)
class InputFile:
    """A ROOT file that a dataset list names.

    Attributes:
        location: The absolute path or URL, or a logical file name. Until a list is resolved, it may be a DAS name.
        tree: The path of the event tree, or None for the format's default tree.
        replicas: Other locations of the same file.
        size: The size in bytes. It is set once the file has been opened, and every replica must then have it.
    """

    location: str
    tree: str | None = None
    replicas: tuple[str, ...] = ()
    size: int | None = None


@dataclass(frozen=True)
class Dataset:
    """A named list of input files, with validated metadata.

    Attributes:
        from_command_line: Whether the files were named without a list, and so are neither normalised nor corrected.
        has_year: Whether the list or the settings gave a `year`, which is otherwise filled in later.
        ignored_keys: The keys of the dataset list that have no effect.
        unused_variations: The systematic variations that the list gives, and that are not processed.
        das_names: The simulated datasets that the files came from, if the metadata says so.
        extensions: The names of the list's other datasets, which extend this sample and whose files it includes.
    """

    name: str
    files: tuple[InputFile, ...]
    metadata: DatasetMetadata
    from_command_line: bool = False
    has_year: bool = False
    ignored_keys: frozenset[str] = frozenset()
    unused_variations: frozenset[str] = frozenset()
    das_names: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()

    @property
    def process(self) -> str:
        """The name of the physics process. Datasets of one process are added up."""
        return self.metadata.process or (SIGNAL_PROCESS if self.metadata.cp else self.name)
