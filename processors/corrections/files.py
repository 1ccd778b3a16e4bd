"""Find an era's correctionlib files in either of CMS's directory layouts, and find corrections in them by pattern."""

import copy
import fnmatch
import gzip
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from configs import eras
from configs.documents import suggest_name
from configs.errors import UserError
from processors.corrections.file_index import CorrectionIndex, build_invalid_file_error

# The campaigns of the files that apply to every era, each with its POG. They are keys of `versions`, like a POG.
_SHARED_CAMPAIGNS = {"JER-Smearing": "JME"}
_MAX_LISTED_MATCHES = 6


class MissingFileError(UserError):
    """A correction file is in no directory of its era, in any version."""


class FileLocation(NamedTuple):
    """The path of a correction file, and its version if the directory layout has versions."""

    path: Path
    version: str | None


class CorrectionFiles:
    """Finds and parses an era's correctionlib files.

    Args:
        root_directory: Holds `POG/CAMPAIGN/VERSION/`, or else the eras' directories, directly or under each POG.
        era_directory: The name of the era's directory, an absolute path, or None for `root_directory` itself.
        campaign: The era's directory in the layout with versions.
        versions: The version of each POG's files in that layout.
        era_name: The era's name, for error messages.

    Attributes:
        resolved_names: By file name, the corrections that `find_name` has returned.
    """

    def __init__(
        self,
        root_directory: Path,
        era_directory: str | None,
        *,
        campaign: str | None = None,
        versions: Mapping[str, str] | None = None,
        era_name: str = "NAME",
    ) -> None:
        self._root_directory = root_directory
        self._era_directory = era_directory or ""
        self._campaign = campaign
        self._versions = versions or {}
        self._era_name = era_name
        self._locations: dict[str, FileLocation] = {}
        self._corrections_by_file: dict[str, CorrectionIndex] = {}
        self.resolved_names: dict[str, set[str]] = {}

    @classmethod
    def from_era(cls, root_directory: Path, era: eras.Era, era_name: str) -> CorrectionFiles:
        """Return the files of `era` under `root_directory`."""
        return cls(root_directory, era.directory, campaign=era.campaign, versions=era.versions, era_name=era_name)

    def create_view(self) -> CorrectionFiles:
        """Return an instance that shares the parsed files with this one, and has empty `resolved_names`."""
        view = copy.copy(self)
        view.resolved_names = {}
        return view

    def _iter_campaign_directories(self) -> Iterator[tuple[str, Path]]:
        """Yield each directory that holds versions of the era's files, with its key in `versions`."""
        if self._campaign is None:
            return
        if not Path(self._era_directory).is_absolute():
            for pog_directory in sorted(self._root_directory.glob("*/")):
                yield pog_directory.name, pog_directory / self._campaign
        for campaign, pog in _SHARED_CAMPAIGNS.items():
            yield campaign, self._root_directory / pog / campaign

    def _find_versioned_file(self, file_name: str) -> FileLocation | None:
        """Return the pinned version of a file, or None if no version has it. Another version is never substituted."""
        directories = dict(self._iter_campaign_directories())
        for key, version in self._versions.items():
            if key in directories and (directories[key] / version / file_name).is_file():
                # `latest` may be a symbolic link to a date.
                resolved_version = (directories[key] / version).resolve().name
                return FileLocation(directories[key] / version / file_name, resolved_version)
        for key, directory in directories.items():
            present_versions = sorted(path.name for path in directory.glob("*/") if (path / file_name).is_file())
            if present_versions:
                pinned_version = f"the pinned version {self._versions[key]}" if key in self._versions else "a pin"
                raise UserError(
                    f"{file_name} under {directory} lacks {pinned_version}. The versions present are "
                    f"{', '.join(present_versions)}. Set eras.{self._era_name}.versions.{key} to one of them."
                )
        return None

    def _find_unversioned_file(self, file_name: str) -> FileLocation | None:
        root = self._root_directory
        parents = [root, *sorted(root.glob("*/")), *sorted(root.glob("POG/*/"))]
        candidates = [parent / name / file_name for name in self._era_directory.split("|") for parent in parents]
        # A file that applies to every era is stored beside the eras' directories.
        candidates.append(root / file_name)
        candidates += [parent / file_name for parent in parents if parent.name == "JME"]
        return next((FileLocation(path, None) for path in candidates if path.is_file()), None)

    def _search_file(self, file_name: str) -> FileLocation | None:
        if self._era_directory == eras.BUNDLED:
            return FileLocation(Path(eras.__file__).parents[1] / "example" / file_name, None)
        # An absolute `file_name` or `directory` is the user's own, and takes precedence over CMS's versions.
        explicit_path = Path(self._era_directory) / file_name
        if explicit_path.is_absolute() and explicit_path.is_file():
            return FileLocation(explicit_path, None)
        return self._find_versioned_file(file_name) or self._find_unversioned_file(file_name)

    def describe_directories(self) -> str:
        """Return the directories in which the era's files are searched, for a message."""
        if Path(self._era_directory).is_absolute():
            return self._era_directory
        names = [f"{name}/" for name in self._era_directory.split("|") if name]
        if self._campaign:
            names.insert(0, f"POG/{self._campaign}/VERSION/")
        return f"{' or '.join(names)} under {self._root_directory}" if names else str(self._root_directory)

    def locate_file(self, file_name: str) -> FileLocation:
        """Return the path and the version of the file `file_name`.

        Raises:
            MissingFileError: If the file is not found.
            UserError: If it is found only in other versions than the pinned one.
        """
        location = self._locations.get(file_name) or self._search_file(file_name)
        if location is None:
            raise MissingFileError(
                f"there is no {file_name} in {self.describe_directories()}. Set corrections.folder to the directory "
                "of CMS's correctionlib files, or list the correction in corrections.off."
            )
        self._locations[file_name] = location
        return location

    def find_file(self, file_name: str) -> Path:
        """Return the path of the file `file_name`, or raise UserError if it is not found."""
        return self.locate_file(file_name).path

    def read_corrections(self, file_name: str) -> Mapping[str, Any]:
        """Return the JSON of the file's corrections and compound corrections, by name. Each is parsed once."""
        if file_name not in self._corrections_by_file:
            file_path = self.find_file(file_name)
            open_file = gzip.open if file_path.suffix == ".gz" else open
            try:
                with open_file(file_path, "rb") as stream:
                    content = stream.read()
            except (OSError, EOFError, zlib.error) as error:
                raise build_invalid_file_error(file_path, error) from error
            self._corrections_by_file[file_name] = CorrectionIndex(content, file_path)
        return self._corrections_by_file[file_name]

    def find_name(self, file_name: str, pattern: str) -> str | None:
        """Return the name of the one correction in the file that matches `pattern`, or None if none does.

        A pattern has the wildcards of a shell. Of alternatives that `|` separates, the first with a match is used.

        Raises:
            UserError: If several corrections match.
        """
        corrections = self.read_corrections(file_name)
        for alternative in [pattern] if pattern in corrections else pattern.split("|"):
            matches = [alternative] if alternative in corrections else fnmatch.filter(corrections, alternative)
            if len(matches) > 1:
                raise UserError(
                    f"'{alternative}' matches {len(matches)} corrections of {self.find_file(file_name)}: "
                    f"{', '.join(matches[:_MAX_LISTED_MATCHES])}. Give the full name of one in the era's settings."
                )
            if matches:
                self.resolved_names.setdefault(file_name, set()).add(matches[0])
                return matches[0]
        return None

    def resolve_name(self, file_name: str, pattern: str) -> str:
        """Return the result of `find_name`, or raise UserError if no correction matches."""
        name = self.find_name(file_name, pattern)
        if name is None:
            suggestion = suggest_name(pattern, self.read_corrections(file_name))
            raise UserError(f"{self.find_file(file_name)} has no correction '{pattern}'; {suggestion}")
        return name
