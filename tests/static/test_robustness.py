"""Whatever the arguments, mypy finishes and the plugin does not give up."""

import inspect
import random

from checking import PRELUDE

import mushin_py as mu
from mushin_py import nn

HEADER = """\
def f{}(
    x: Variable[B, T, D], y: Constant[*Batch, L[3]], u: Tensor, e: Constant[L[0], L[2]], o: Any, n: int,
    either: Variable[B] | Constant[L[2], T] | None, numbers: list[int], options: dict[str, Any],
) -> Tensor[B]:"""
VALUES = [
    "x", "x", "x", "y", "y", "u", "e", "o", "n", "either", "numbers", "x.shape", "y.shape", "x.shape[9]",
    "0", "1", "2", "-1", "-1", "3", "99", "-99", "10**30", "2**2**9", "1 // 0", "n % 0", "n * n - n", "-n",
    "1.5", "True", "None", "...", "'same'", "''", "'{}'", "'ij,jk->{0}'", "b''", "slice(0, 1)", "{}",
    "{'a': x}", "()", "(0, 0)", "(1, None)", "(n, (2, 'a'))", "[]", "[x, y]", "[x, *o]", "[[1], [2, 3]]",
    "[(1, 1)]", "(x,)", "[n] * 10**9", "np.zeros(3)", "nn.ReLU()", "nn.Linear", "nn.Linear(3, n).freeze()",
    "len", "mu.maximum", "(lambda: 0)", "(lambda a: a)", "(lambda *a, k=1: (a, k))", "mu.grad(o)", "missing",
]  # fmt: skip
STARRED = ["*numbers", "*y.shape", "*x.shape", "*o", "*[x, u]"]
SLICES = ["1:", "::0", "::n", "n:-n", "'a':", "None:None:-1", ":x", "...", "10**30::-10**30"]
RECEIVERS = ["x", "y", "u", "e", "either"]


def callables():
    """The text that calls each public callable, and the names of its parameters."""
    owners = [("mu", mu, mu.__all__), ("nn", nn, nn.__all__)]
    owners += [(None, mu.Variable, [name for name in dir(mu.Variable) if not name.startswith("_")])]
    for prefix, owner, names in owners:
        for name in names:
            member = getattr(owner, name)
            if inspect.isfunction(member) or (inspect.isclass(member) and not issubclass(member, Exception)):
                yield prefix, name, [*inspect.signature(member).parameters][prefix is None :]


def calls(seed, rounds):
    generator = random.Random(seed)
    pick = generator.choice

    def arguments(names):
        count = generator.randint(0, min(len(names), 4) + 1)
        given = [pick(VALUES + STARRED) for _ in range(count)]
        if names[count:] and generator.random() < 0.4:
            given.append(f"{pick(names[count:])}={pick(VALUES)}")
        return ", ".join(given + ["**options"] * (generator.random() < 0.05))

    for _ in range(rounds):
        for prefix, name, names in callables():
            call = f"{prefix or pick(RECEIVERS)}.{name}({arguments(names)})"
            yield call
            if prefix:  # layers and transforms give something that is called in turn
                yield f"{call}{pick(['', '', '.freeze()', '[0]', '[1]'])}({arguments(['x'])})"
        for _ in range(30):
            yield f"{pick(RECEIVERS)}[{pick(VALUES + STARRED + SLICES * 4)}, {pick(VALUES + SLICES * 4)}]"
            yield f"({pick(VALUES)}) {pick(['+', '@', '<', '**', '&'])} ({pick(VALUES)})"


def test_no_arguments_break_the_plugin(check, request):
    lines = ["# mypy: enable-error-code=shape-unknown", *PRELUDE.splitlines()]
    for number, call in enumerate(calls(0, max(1, request.config.getoption("--programs") // 3))):
        lines += [*HEADER.format(number).splitlines(), f"    return {call}"]
    printed = check({"nonsense": "\n".join(lines)})["nonsense"]
    assert sum(message.endswith("[shape]") for found in printed.values() for message in found) > 20
    faults = [
        (lines[n - 1], text) for n, found in printed.items() for text in found if "plugin failed" in text
    ]
    assert faults == []
