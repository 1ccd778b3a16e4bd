"""Errors that the user can correct. The command line prints them without a traceback."""


class UserError(Exception):
    """An error in the user's input, settings or environment. The message names the cause and the remedy."""


class BadFileError(UserError):
    """An input file can't be opened or read. With `skip_bad_files`, a run continues without it."""

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(location, reason)
        self.location = location
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"can't read {self.location}: {self.reason}. Check the path or replace the file; "
            "--set skip_bad_files=true continues without it."
        )


class OutputError(UserError):
    """The output directory can't be read or written."""


class MissingPluginError(UserError):
    """A step needs the code of a plugin that a stored run declares, and the user has not passed it."""
