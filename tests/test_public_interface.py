"""A snapshot of the public names and signatures. Programs rely on each line, so none may change or go.

After adding to the interface, run this file as a script to add the new lines to the snapshot.
"""

import ast
import importlib
import inspect
import itertools
import re
import subprocess
import sys
from pathlib import Path
from typing import TypeVar

import pytest

import mushin_py

SNAPSHOT = Path(__file__).with_name("public_interface.txt")
TABLE = Path(__file__).parent / "operations" / "table.py"
MODULES = ["", ".distributed", ".fft", ".linalg", ".nn", ".nn.init", ".optim", ".optim.lr_scheduler"]
MODULES += [".sparse", ".testing", ".typing"]
PLUMBING = {"__init_subclass__", "__class_getitem__", "__getattribute__", "__getnewargs__", "__repr__"}
#: Later versions of Python generate these.
PLUMBING |= {"__replace__", "__annotate__", "__annotate_func__"}


def signature(function):
    """Without annotations, which may be refined without breaking a caller."""
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def members(owner):
    ours = [base for base in reversed(owner.__mro__) if base.__module__.startswith("mushin_py")]
    for name, member in sorted(
        {name: member for base in ours for name, member in vars(base).items()}.items()
    ):
        if name in ("__getattr__", "__setattr__") and member.__module__ == "mushin_py._tensor.habits":
            continue  # they only word errors
        if inspect.isfunction(member) and name.startswith("__") and name not in PLUMBING | {"__new__"}:
            yield name + (signature(member) if name in ("__init__", "__call__") else "")
        elif not name.startswith("_"):
            yield name + (signature(member) if inspect.isfunction(member) else "")


def interface():
    lines, listed = [], {}
    for suffix in MODULES:
        module = importlib.import_module(f"mushin_py{suffix}")
        for name in sorted(module.__all__):
            thing, full = getattr(module, name), f"mu{suffix}.{name}"
            if inspect.isclass(thing):
                listed[thing] = full
            else:
                lines.append(full + (signature(thing) if inspect.isfunction(thing) else ""))
    for owner, full in listed.items():
        bases = [base for base in owner.__mro__[1:-1] if base in listed or base.__module__ == "builtins"]
        inherited = {member for base in bases for member in members(base)}
        lines.append(f"class {full}({', '.join(listed.get(base, base.__name__) for base in bases)})")
        lines += [f"{full}.{member}" for member in members(owner) if member not in inherited]
    return lines


def has_grown(line, now):
    """Whether the signature is still there, with new defaults or with optional parameters after its own."""
    name, _, own = line.removesuffix(")").partition("(")
    kept = ", ".join(re.escape(part) + "(=[^,]+)?" * ("=" not in part) for part in own.split(", "))
    return any(re.fullmatch(rf"{re.escape(name)}\({kept}(, \*|, \w+=[^,]+)*\)", each) for each in now)


def test_nothing_released_has_changed_and_nothing_new_is_unlisted():
    released, now = set(SNAPSHOT.read_text().splitlines()), set(interface())
    assert sorted(line for line in released - now if not has_grown(line, now)) == [], (
        "these have changed or gone, which breaks programs"
    )
    # A new method of tensors is declared by its row in the table of operations.
    tabled = tuple(f"mu.Tensor.{name}(" for name in re.findall(r'"x\.(\w+)\(', TABLE.read_text()))
    unlisted = sorted(line for line in now - released if not line.startswith(tabled))
    assert unlisted == [], f"these are new: if that is meant, run python {__file__}"


def undocumented(owner):
    """A method may leave its docstring to the one that it overrides."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("mushin_py")]
    for name in {name for base in ours for name in vars(base) if not name.startswith("_")}:
        versions = [vars(base)[name] for base in ours if name in vars(base)]
        if inspect.isroutine(versions[0]) or isinstance(versions[0], property):
            if not any(version.__doc__ for version in versions):
                yield name
        elif not (name in described_by(ours) or any(f"`{name}`" in (base.__doc__ or "") for base in ours)):
            yield name


def described_by(owners):
    """The names that these modules or classes assign, with a docstring after the assignment."""
    bodies = [ast.parse(inspect.getsource(owner)).body for owner in owners]
    bodies = [
        body if inspect.ismodule(owner) else body[0].body for owner, body in zip(owners, bodies, strict=True)
    ]
    return {
        ast.unparse(first.target if isinstance(first, ast.AnnAssign) else first.targets[0])
        for body in bodies
        for first, second in itertools.pairwise(body)
        if isinstance(first, ast.Assign | ast.AnnAssign)
        and isinstance(second, ast.Expr)
        and isinstance(second.value, ast.Constant)
    }


def test_every_public_name_has_a_docstring():
    values = described_by([mushin_py.typing, mushin_py._dtypes])
    missing = []
    for suffix in MODULES:
        module = importlib.import_module(f"mushin_py{suffix}")
        for name in module.__all__:
            thing, full = getattr(module, name), f"mu{suffix}.{name}"
            if inspect.isclass(thing) or inspect.isfunction(thing) or inspect.ismodule(thing):
                missing += [] if thing.__doc__ else [full]
            # The dimension variables are all alike, and the reference describes them together.
            elif not isinstance(thing, TypeVar) and {"bool": "boolean"}.get(name, name) not in values:
                missing.append(full)
            if inspect.isclass(thing):
                missing += [f"{full}.{member}" for member in undocumented(thing)]
    assert missing == []


@pytest.mark.parametrize("module", ["nn", "optim", "distributed", "testing", "typing", "mypy_plugin"])
def test_any_module_can_be_the_first_to_be_imported(module):
    code = f"""
import sys, mushin_py.{module}
assert {module!r} != "mypy_plugin" or "numpy" not in sys.modules
from mushin_py import *
assert (Variable(2.0) * 3).shape == () and "jit" in dir(mushin_py) and not hasattr(mushin_py, "absent")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    known = SNAPSHOT.read_text().splitlines()
    SNAPSHOT.write_text("\n".join(known + [line for line in interface() if line not in known]) + "\n")
