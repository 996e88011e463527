"""Reporting, through mypy, what the evaluator finds by following a module's values."""

from __future__ import annotations

import os
import site
import sysconfig
from typing import Final

from mypy.errorcodes import ErrorCode
from mypy.errors import Errors
from mypy.nodes import MypyFile
from mypy.options import Options

from mushin_py._check import without_blas_threads
from mushin_py._check.findings import Finding, Note, Site, Verdict
from mushin_py._sources import fingerprint, roots_of
from mushin_py.mypy_plugin._reports import (
    ASSUMED,
    BROADCAST,
    FAULT,
    SHAPE,
    SHAPE_UNKNOWN,
    SPELLING,
    Claim,
    claims,
    sizes_in,
    unwatched,
)
from mushin_py.mypy_plugin._types import PACKAGE

_CODES: Final = {code.code: code for code in (SHAPE, ASSUMED, BROADCAST, SPELLING)}
_INSTALLED: Final = (*site.getsitepackages(), sysconfig.get_path("stdlib") + os.sep)
#: The notebook extension follows its cells itself, from their real values.
_CELLS: Final = "__cells__"


class Follower:
    def __init__(self, options: Options) -> None:
        given = [*options.mypy_path, *os.environ.get("MYPYPATH", "").split(os.pathsep)]
        self._roots = [os.path.abspath(root) for root in given if root]
        self._shadows = {os.path.abspath(real): shadow for real, shadow in options.shadow_file or ()}
        self._verdicts: dict[str, tuple[int, Verdict]] = {}

    def version(self, module: str, path: str) -> int | None:
        """What a module's verdict depends on, or None if it needs none."""
        path = os.path.abspath(path)
        is_ours = f"{module}.".startswith(PACKAGE) or module == _CELLS
        if is_ours or not path.endswith(".py") or path.startswith(_INSTALLED):
            return None
        return fingerprint(self._shadows.get(path, path), [*roots_of(path), *self._roots])

    def _verdict(self, path: str, version: int) -> Verdict:
        # Only now, since it takes NumPy and the run time, which a warm run can do without.
        with without_blas_threads():
            from mushin_py._check.program import check

        if path not in self._verdicts or self._verdicts[path][0] != version:
            with open(self._shadows.get(path, path), "rb") as file:
                self._verdicts[path] = version, check(path, file.read(), self._roots)
        return self._verdicts[path][1]

    def report(self, tree: MypyFile, errors: Errors, options: Options) -> None:
        claims[tree.path] = []
        version = self.version(tree.fullname, tree.path)
        if version is None or options.ignore_errors or tree.path in errors.ignored_files:
            return
        path = os.path.abspath(tree.path)
        verdict = self._verdict(path, version)

        def say(place: Site, code: ErrorCode, message: str, notes: list[str], lines: set[int]) -> None:
            known = len(errors.error_info_map.get(tree.path, ()))
            with unwatched(errors):
                for text, severity in [(message, "error"), *[(note, "note") for note in notes]]:
                    errors.report(place.line, place.column, text, code, severity=severity)
            records = errors.error_info_map.get(tree.path, [])[known:]
            claims[tree.path].append(Claim(code, place.line, lines, sizes_in(message), notes, records))

        for finding in verdict.findings:
            code, place = _CODES[finding.code], finding.place_in(path)
            if place is None or not errors.is_error_code_enabled(code) or self._is_told(finding, path):
                continue
            places = [finding.place, *[note.place for note in (*finding.calls, *finding.origins)]]
            places = [at for at in places if at.path == path]
            # A `type: ignore` on any line that has a part in it silences it.
            silenced = [at for at in places if _ignores(tree, at.line, finding.code)]
            place = silenced[0] if silenced else place
            lines = {line for at in places for line in range(at.line, at.end_line + 1)}
            say(place, code, finding.message, _notes(finding, place), lines)
        if errors.is_error_code_enabled(SHAPE_UNKNOWN):
            for line, reason in (verdict.lost | ({1: verdict.stopped} if verdict.stopped else {})).items():
                say(Site(path, line), SHAPE_UNKNOWN, f"shapes are lost here: {reason}", [], set())
        with unwatched(errors):
            for fault in verdict.faults:
                errors.report(fault.place.line if fault.place.path == path else 1, 0, fault.text, FAULT)

    def _is_told(self, finding: Finding, path: str) -> bool:
        """Whether mypy reports it anyway: as a wrong result, or in the module where it fails."""
        if finding.message.startswith("cannot return"):
            return True
        home = finding.place.path
        if home == path or (version := self.version("", home)) is None:
            return False
        return any(
            own.place == finding.place and own.code == finding.code
            for own in self._verdict(home, version).findings
        )


def _ignores(tree: MypyFile, line: int, code: str) -> bool:
    return line in tree.ignored_lines and code in (tree.ignored_lines[line] or [code])


def _notes(finding: Finding, place: Site) -> list[str]:
    notes = [Note(finding.place, "it fails here")] * (finding.place != place)
    notes += [note for note in finding.notes if note.place != place or note in finding.origins]
    return [f"{f'line {at.line}' if at.path == place.path else at}: {text}" for at, text in notes]
