"""The diagnostics of an analysis: one record type for the terminal, the page and every export."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

Severity = Literal["warning", "note"]


@dataclass(frozen=True)
class Diagnostic:
    """One finding about the inputs, the model or the fit.

    Attributes:
        kind: A stable identifier, such as `out_of_range` or `goodness_of_fit`.
        severity: `warning` if it can change the result, and otherwise `note`.
        message: A sentence that includes the size.
        source: The channel and dataset that it is about. It is empty for the fit as a whole.
        size: The count, p-value or number of events that `message` quotes.
        total: The number that `size` is a part of.
    """

    kind: str
    severity: Severity
    message: str
    source: str = ""
    size: int | float | None = None
    total: int | float | None = None

    @property
    def is_warning(self) -> bool:
        """Whether the finding can change the result."""
        return self.severity == "warning"

    def format_text(self) -> str:
        """Return the source and the message as one line. Line breaks and control characters are escaped."""
        text = f"{self.source}: {self.message}" if self.source else self.message
        return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

    def format_line(self) -> str:
        """Return `format_text` with the severity before it."""
        return f"{self.severity}: {self.format_text()}"


def sort_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return the distinct diagnostics: the warnings and then the notes, each in their original order."""
    return sorted(dict.fromkeys(diagnostics), key=lambda diagnostic: not diagnostic.is_warning)


def encode_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[dict[str, Any]]:
    """Return the distinct diagnostics as JSON objects, warnings first."""
    return [asdict(diagnostic) for diagnostic in sort_diagnostics(diagnostics)]


def convert_notes(notes: Iterable[str]) -> list[Diagnostic]:
    """Return a warning for each remark on the model."""
    return [Diagnostic("model", "warning", note) for note in notes]
