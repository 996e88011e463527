"""What a check finds, and how that is printed."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Final, NamedTuple

SHAPE: Final = "shape"
ASSUMED: Final = "shape-assumed"
BROADCAST: Final = "broadcast"
SPELLING: Final = "spelling"


class Site(NamedTuple):
    path: str
    line: int
    #: In bytes of UTF-8, from 0, as `ast` counts.
    column: int = 0
    end_line: int = 0
    end_column: int = 0

    def __str__(self) -> str:
        return f"{shown_path(self.path)}:{self.line}"


class Note(NamedTuple):
    place: Site
    text: str


class Finding(NamedTuple):
    place: Site
    code: str
    message: str
    #: Where the sizes came from.
    origins: tuple[Note, ...] = ()
    #: The calls that led here, the innermost first.
    calls: tuple[Note, ...] = ()

    @property
    def notes(self) -> tuple[Note, ...]:
        """Of a long chain of calls, only the two ends."""
        return (*self.origins, *self.calls[:2], *self.calls[2:][-1:])

    def place_in(self, path: str) -> Site | None:
        """The last line of that file on the way to the error."""
        places = [self.place, *[call.place for call in self.calls]]
        return next((place for place in places if place.path == path), None)

    def __str__(self) -> str:
        notes = [f"{note.place}: note: {note.text}" for note in self.notes]
        return "\n".join([f"{self.place}: error: {self.message}  [{self.code}]", *notes])


@dataclass
class Verdict:
    """All that is learnt of one file."""

    path: str
    findings: list[Finding] = field(default_factory=list)
    #: For each line, the different shapes that it gave.
    shapes: dict[int, list[str]] = field(default_factory=dict)
    #: The shapes of the names that were read or bound.
    names: dict[Site, list[str]] = field(default_factory=dict)
    #: The lines at which a tensor's shape was lost, each with the reason.
    lost: dict[int, str] = field(default_factory=dict)
    #: The codes in the `# type: ignore` of each line that has one.
    ignored: dict[int, list[str]] = field(default_factory=dict)
    #: Why part of the file was not looked at.
    stopped: str | None = None
    #: Faults of the checker itself.
    faults: list[Note] = field(default_factory=list)

    def unsilenced(self) -> list[Finding]:
        """Those with no `# type: ignore` for their code, on their own line or on one that led to it."""

        def is_silenced(finding: Finding, place: Site) -> bool:
            codes = self.ignored.get(place.line) if place.path == self.path else None
            return codes is not None and (not codes or finding.code in codes)

        return [
            finding
            for finding in self.findings
            if not any(
                is_silenced(finding, at) for at in (finding.place, *[call.place for call in finding.calls])
            )
        ]

    def remark(self, line: int) -> str:
        """What to show beside a line."""
        lost = [f"? {self.lost[line]}"] if line in self.lost else []
        return " | ".join([*self.shapes.get(line, ()), *lost])


def shown_path(path: str) -> str:
    here = os.getcwd() + os.sep
    return path.removeprefix(here)
