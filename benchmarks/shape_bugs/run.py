"""How many of the bugs that a script plants in typed models does mypy find?

    python benchmarks/shape_bugs/run.py [--misses] [--sample N] [MODEL.py ...]

Each mutant is run, and kept if it raises. mypy then checks all that were kept, in one go.
"""

import argparse
import ast
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from mutations import Mutant, mutants

import mushin_py as mu

HERE = Path(__file__).parent
SETTINGS = f"""
[mypy]
strict = True
plugins = mushin_py.mypy_plugin
allow_redefinition = True
local_partial_types = True
mypy_path = {HERE.resolve().parents[1]}
follow_imports = silent
"""


def failure(source: str) -> str | None:
    """The exception that a program's `main` raises. Shapes are checked at once, so no kernel need run."""
    namespace = {"__name__": "mutant"}
    try:
        # These two, the second for BatchNorm's statistics, are all that would compute values.
        with mock.patch.object(mu.Variable, "backward"), mock.patch("mushin_py.nn._normalization.commit"):
            exec(source + "\nmain()", namespace)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def mypy_errors(sources: list[str], cache: Path | None) -> list[list[str]]:
    """The errors in each program."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mypy.ini").write_text(SETTINGS)
        for number, source in enumerate(sources):
            Path(folder, f"m{number}.py").write_text(source)
        command = [sys.executable, "-m", "mypy", "--cache-dir", str(cache or "cache"), "."]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    errors: list[list[str]] = [[] for _ in sources]
    for line in done.stdout.splitlines():
        name, _, message = line.partition(".py:")
        # This one says that a type was lost, and nothing about the bug.
        if ": error: " in message and not message.endswith("[no-any-return]"):
            errors[int(name[1:])].append(message)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, default=sorted(HERE.glob("*/*.py")))
    parser.add_argument("--misses", action="store_true", help="list the mutants that mypy lets through")
    parser.add_argument("--sample", type=int, help="take a seeded sample of this many mutants")
    parser.add_argument("--cache", type=Path, help="an absolute path for mypy's cache")
    arguments = parser.parse_args()

    # Laid out as their mutants will be, so that one change is all that tells the two apart.
    originals = {path.stem: ast.unparse(ast.parse(path.read_text())) for path in arguments.models}
    for name, source in originals.items():
        if error := failure(source):
            sys.exit(f"{name} fails as it stands: {error}")
    planted = [(path.stem, mutant) for path in arguments.models for mutant in mutants(path.read_text())]
    if arguments.sample:
        planted = random.Random(0).sample(planted, min(arguments.sample, len(planted)))
    kept: list[tuple[str, Mutant, str]] = [(n, m, error) for n, m in planted if (error := failure(m.source))]

    errors = mypy_errors([*originals.values(), *(mutant.source for _, mutant, _ in kept)], arguments.cache)
    if alarms := [f"{name}:{e}" for name, found in zip(originals, errors, strict=False) for e in found]:
        sys.exit("\n".join(["False alarms:", *alarms]))
    failing: Counter[str] = Counter()
    rejected: Counter[str] = Counter()
    for (name, mutant, error), found in zip(kept, errors[len(originals) :], strict=True):
        failing.update([mutant.kind, f"in {name}", "all"])
        if found:
            rejected.update([mutant.kind, f"in {name}", "all"])
        elif arguments.misses:
            print(f"{name}:{mutant.line}: {mutant.change}\n    {error}")

    once = sum(len(found) == 1 for found in errors)
    print(f"{len(planted)} mutants, of which {len(kept)} fail when run. {once} get exactly one error.\n")
    print(f"{'':28}{'fail':>6}{'rejected':>10}")
    for row in sorted(failing, key=lambda row: (row == "all", row.startswith("in "), row)):
        print(f"{row:28}{failing[row]:6}{rejected[row]:10}{rejected[row] / failing[row]:8.1%}")


if __name__ == "__main__":
    main()
