"""Each operation's kind and shape, at run time and in mypy. Nothing here computes an element."""

import ast
import inspect
import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rows import NAMES, constant, shape_of
from sampling import cases, select, single
from table import TABLE

import mushin_py as mu

NODE_KINDS = {"V": "unary", "VV": "varvar", "VC": "varconst", "CV": "constvar"}


def mixes(case, letters):
    """Each way of giving the operands a kind, as a letter for each. An index or a mask is a Constant."""
    free = case.data if case.dtype.is_floating else []
    return itertools.product(*[letters if at in free else "C" for at in range(len(case.sample))])


def operands_of(case, mix):
    makers = {"C": constant, "V": lambda array: constant(array).unfreeze(), "A": lambda array: array}
    return [makers[letter](array) for letter, array in zip(mix, case.arrays(), strict=True)]


def on_the_tape(case, mix):
    letters = dict(zip(NAMES, mix, strict=False))
    names = NAMES[: len(mix)] if case.row.node is None else case.row.node
    return "".join(letters.get(name, "C") for name in names).replace("A", "C")


@cases(single, every=True)
def test_the_kind_table_holds_at_run_time(case):
    expected = case.expect(case.arrays())
    for mix in mixes(case, "CVA"):
        # Where no tensor has a say, the operation is NumPy's own.
        call = case.row.call
        if not call.startswith("mu.") and mix[0] == "A" and (set(mix) == {"A"} or call[1] in ".["):
            continue
        result, pattern = case.row.run(*operands_of(case, mix)), on_the_tape(case, mix)
        assert (result.shape, result.dtype.numpy) == (expected.shape, expected.dtype), mix
        if "V" in pattern and result.dtype.is_floating:
            assert type(result) is mu.Variable, mix
            # A row whose result is complex goes on to take a part of it.
            (node,) = result.tape[:-1] if re.search(r"\)\.(real|imag)$", call) else result.tape
            assert (node.kind, node.shape) == (NODE_KINDS.get(pattern, "nary"), expected.shape), mix
        else:
            assert type(result) is mu.Constant, mix


CLASSES = {"C": "Constant", "V": "Variable", "T": "Tensor"}


def static_cases():
    for case in select(single, lambda case: True, whole=True):
        # The kind does not depend on the shapes, so one sample of a row tries every mix.
        for mix in mixes(case, "CVT" if case.sample is case.row.samples[0] else "V"):
            yield case, mix


def static_kind(case, mix):
    pattern = on_the_tape(case, mix)
    if case.expect(case.arrays()).dtype.kind != "f" or set(pattern) <= {"C"}:
        return "Constant"
    return "Variable" if "V" in pattern else "Tensor"


def annotation(letter, shape):
    return f"mu.{CLASSES[letter]}[{', '.join(f'L[{size}]' for size in shape) or '()'}]"


def revealed(directory, settings):
    """The type that mypy gives to each of `static_cases`."""
    lines = ["from typing import Literal as L", "import mushin_py as mu"]
    for number, (case, mix) in enumerate(static_cases()):
        parameters = [
            f"{name}: {annotation(letter, shape_of(operand))}"
            for name, letter, operand in zip(NAMES, mix, case.sample, strict=False)
        ]
        lines.append(f"def case_{number}({', '.join(parameters)}) -> None: reveal_type({case.row.call})")
    (directory / "table.py").write_text("\n".join(lines))
    root = Path(__file__).parents[2]
    (directory / "mypy.ini").write_text(f"[mypy]\nfollow_imports = silent\nmypy_path = {root}\n{settings}")
    command = [sys.executable, "-m", "mypy", "--cache-dir", "cache", "table.py"]
    finished = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stdout[-4000:] + finished.stderr
    return re.findall(r'Revealed type is "(?:\w+\.)*(\w+)(.*)"', finished.stdout)


@pytest.mark.parametrize("plugin", [True, False], ids=["with the plugin", "without it"])
def test_mypy_agrees_with_the_run_time(tmp_path, plugin):
    types = revealed(tmp_path, "plugins = mushin_py.mypy_plugin" if plugin else "")
    wrong = []
    for (case, mix), (kind, arguments) in zip(static_cases(), types, strict=True):
        shape = case.row.run(*map(constant, case.arrays())).shape
        sizes = re.sub(r"Literal\[(\d+)\]\??", r"\1", arguments)
        exact = sizes == (str(list(shape)) if shape else "[()]")
        # Overloads cannot find one Variable among any number of operands. Only the plugin can.
        variadic = not plugin and len(set(mix)) > 1 and re.match(r"mu\.(concat|stack|einsum)", case.row.call)
        kinds = {static_kind(case, mix), "Tensor"} if variadic else {static_kind(case, mix)}
        if kind not in kinds or not (exact or (not plugin and sizes == "[*tuple[Any, ...]]")):
            wrong.append(f"{case} {''.join(mix)}: {kind}{sizes}, not {static_kind(case, mix)}{list(shape)}")
    assert not wrong, "\n".join(wrong)


OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
NOT_OPERATIONS = {
    "assert_shape", "autocast", "dtype", "freeze", "item", "ndim", "numpy", "seed", "shape", "size", "tolist",
    "unfreeze", "nonzero",
}  # fmt: skip


def operation_in(call):
    match ast.parse(call, mode="eval").body:
        case ast.BinOp(op=symbol) | ast.UnaryOp(op=symbol) | ast.Compare(ops=[symbol]):
            return f"__{OPERATORS[type(symbol)]}__"
        case ast.Subscript(value=ast.Name()):
            return "__getitem__"
        case ast.Call(func=ast.Name(id=name)):
            return f"__{name}__"
    return re.match(r"\w+\.((?:linalg\.|fft\.|sparse\.)?\w+)", call)[1]


def test_every_public_operation_has_a_row():
    members = {name: getattr(mu, name) for name in mu.__all__}
    functions = {
        name
        for name, member in members.items()
        if inspect.isfunction(member) and member.__module__.startswith("mushin_py._tensor")
    }
    for family in ("linalg", "fft"):
        module = getattr(mu, family)
        functions |= {f"{family}.{n}" for n in module.__all__ if inspect.isfunction(getattr(module, n))}
    functions.add("sparse.from_indices")
    methods = {name for name in dir(mu.Tensor) if not name.startswith("_")}
    operators = {f"__{name}__" for name in (*OPERATORS.values(), "abs", "getitem", "lshift", "rshift")}
    public = (functions | methods | (operators & set(dir(mu.Tensor)))) - NOT_OPERATIONS
    assert public == {operation_in(row.call) for row in TABLE}
