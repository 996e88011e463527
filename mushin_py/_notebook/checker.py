"""Running mypy on each cell, before IPython runs it."""

from __future__ import annotations

import ast
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import platformdirs

from mushin_py._notebook.history import History, with_original_names

# The errors that are off are those of a program, which a notebook is not: magics bind names, for one.
_SETTINGS: Final = """\
[mypy]
plugins = mushin_py.mypy_plugin
allow_redefinition = True
local_partial_types = True
check_untyped_defs = True
ignore_missing_imports = True
follow_imports = silent
disable_error_code = name-defined, no-redef, top-level-await, used-before-def, var-annotated
cache_dir = {cache}
"""


class Checker:
    """Listens to one IPython shell."""

    def __init__(self, shell: Any) -> None:
        if importlib.util.find_spec("mypy") is None:
            raise ModuleNotFoundError("checking cells needs mypy: run `%pip install mypy`", name="mypy")
        self._shell = shell
        self._history = History()
        self._identities = self._identities_now()
        # The last input is the one that is loading the extension, and it is heard of when it ends.
        for number, cell in enumerate(shell.history_manager.input_hist_raw[:-1]):
            if number not in shell.history_manager.exceptions:
                self._history.add(self._parse(cell))

    def pre_run_cell(self, info: Any) -> None:
        self._identities = self._identities_now()
        if statements := self._parse(info.raw_cell):
            context = self._history.context(statements)
            for report in _check(context, self._source(info.raw_cell)):
                print(report, file=sys.stderr, flush=True)

    def post_run_cell(self, result: Any) -> None:
        # An interrupted cell has no result.
        if result is not None and result.success and not result.info.raw_cell.lstrip().startswith("%%"):
            self._history.add(self._parse(result.info.raw_cell))
        else:
            now = self._identities_now()
            self._history.forget(name for name in now if now[name] != self._identities.get(name))

    def _identities_now(self) -> dict[str, int]:
        return {name: id(value) for name, value in self._shell.user_ns.items()}

    def _source(self, cell: str) -> str:
        """The cell as Python, with each line where it was. IPython drops the blank ones at the top."""
        blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
        return "\n" * blank_lines + str(self._shell.transform_cell(cell))

    def _parse(self, cell: str) -> list[ast.stmt]:
        try:
            return ast.parse(self._source(cell)).body
        except SyntaxError:
            return []  # IPython reports it.


def _check(context: str, cell: str) -> Iterator[str]:
    """What mypy says of the lines of `cell`, when they follow `context`."""
    with tempfile.TemporaryDirectory() as folder:
        program, settings = Path(folder, "__cells__.py"), Path(folder, "mypy.ini")
        program.write_text(context + cell, encoding="utf-8")
        cache = platformdirs.user_cache_path("mushin-py-mypy")
        settings.write_text(_SETTINGS.format(cache=cache), encoding="utf-8")
        # In a process of its own, since mypy retunes the garbage collector and the recursion limit.
        command = [
            sys.executable,
            "-m",
            "mypy",
            "--config-file",
            str(settings),
            "--output=json",
            str(program),
        ]
        done = subprocess.run(command, capture_output=True, text=True)
    lines = cell.split("\n")
    for output in filter(None, done.stdout.splitlines() + done.stderr.splitlines()):
        if not output.startswith("{"):
            yield f"mypy: {output}"
            continue
        found = json.loads(output)
        number = found["line"] - context.count("\n")
        message = with_original_names("\n".join(filter(None, [found["message"], found["hint"]])))
        if Path(found["file"]).name != program.name:
            yield f"mypy, {found['file']}:{found['line']}: {message}"
        elif number > 0:
            code = f"  [{found['code']}]" if found["severity"] == "error" else ""
            yield f"mypy, line {number}: {message}{code}\n    {lines[number - 1].strip()}"


_checkers: dict[Any, Checker] = {}


def start(shell: Any) -> None:
    checker = _checkers[shell] = Checker(shell)
    shell.events.register("pre_run_cell", checker.pre_run_cell)
    shell.events.register("post_run_cell", checker.post_run_cell)


def stop(shell: Any) -> None:
    checker = _checkers.pop(shell)
    shell.events.unregister("pre_run_cell", checker.pre_run_cell)
    shell.events.unregister("post_run_cell", checker.post_run_cell)
