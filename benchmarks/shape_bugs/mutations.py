"""Every small change of a few kinds to a program, found from its syntax alone."""

import ast
import copy
from collections.abc import Iterator
from typing import NamedTuple

# For each operation, the places of the positional arguments that are axes.
AXIS_PLACES = {
    **dict.fromkeys(("transpose", "permute", "flatten", "squeeze", "unsqueeze", "extract_diag"), range(16)),
    **dict.fromkeys(("sum", "mean", "prod", "argmax", "softmax", "log_softmax", "cumsum"), range(1)),
    **dict.fromkeys(("concat", "stack", "chunk", "split", "topk", "take_along_axis"), range(1, 2)),
}
DROPPED = {
    **dict.fromkeys(("transpose", "permute", "T"), "drop a transpose"),
    **dict.fromkeys(("flatten", "reshape", "squeeze", "unsqueeze"), "drop a flatten or reshape"),
    **dict.fromkeys(("sum", "mean", "prod", "argmax", "max", "logsumexp", "norm"), "drop a reduction"),
}


class Mutant(NamedTuple):
    kind: str
    line: int
    change: str
    source: str


Change = tuple[str, ast.AST, ast.AST]  # the kind, a node, and what takes its place


def mutants(source: str) -> Iterator[Mutant]:
    """Each distinct program that one change gives."""
    tree = ast.parse(source)
    seen = {ast.unparse(tree)}
    for kind, old, new in list(changes(tree)):
        text = ast.unparse(copy.deepcopy(tree, {id(old): new}))  # the memo makes the copy hold `new`
        if text not in seen:
            seen.add(text)
            yield Mutant(kind, getattr(old, "lineno", 0), f"{ast.unparse(old)}  ->  {ast.unparse(new)}", text)


def changes(tree: ast.Module) -> Iterator[Change]:
    constants = [
        s for s in tree.body if isinstance(s, ast.AnnAssign) and "Final" in ast.unparse(s.annotation)
    ]
    for constant in constants:
        yield from (change for node in code(constant) for change in _numbers(node, set()))
    for owner in [tree, *(s for s in tree.body if isinstance(s, ast.ClassDef))]:
        layers = _layers(owner)
        for function in (s for s in owner.body if isinstance(s, ast.FunctionDef)):
            nodes = [node for statement in function.body for node in code(statement)]
            axes = {id(axis) for node in nodes for axis in _axes(node)}
            sizes = _sizes(function, [ast.unparse(constant.target) for constant in constants])
            for node in nodes:
                yield from _numbers(node, axes)
                yield from _size_names(node, sizes)
                yield from _swaps(node)
                yield from _layer_changes(node, layers)
                yield from _drops(node)
                yield from _freezes(node, function)


def code(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run: annotations are left alone."""
    yield node
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from code(child)


def _changed(node: ast.AST, **fields: object) -> ast.AST:
    new = copy.copy(node)
    vars(new).update(fields)
    return new


def _name(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _axes(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.Call):
        given = [value for place, value in enumerate(node.args) if place in AXIS_PLACES.get(_name(node), ())]
        given += [keyword.value for keyword in node.keywords if keyword.arg == "axis"]
        yield from (part for value in given for part in ast.walk(value))
    elif isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "shape":
        yield from ast.walk(node.slice)


def _numbers(node: ast.AST, axes: set[int]) -> Iterator[Change]:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        if id(node) in axes:
            yield from (("change an axis", node, ast.Constant(node.value + step)) for step in (1, -1))
        else:
            yield "change a size", node, ast.Constant(node.value + 1)


def _sizes(function: ast.FunctionDef, constants: list[str]) -> list[str]:
    """The names of sizes in a function: constants, parameters of a constructor, and parts of a shape."""
    names = [argument.arg for argument in function.args.args[1:] if function.name == "__init__"]
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and ".shape" in ast.unparse(node.value)[-10:]:
            names += [part.id for part in ast.walk(node.targets[0]) if isinstance(part, ast.Name)]
    return [name for name in dict.fromkeys(names + constants) if name != "_"]


def _size_names(node: ast.AST, sizes: list[str]) -> Iterator[Change]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in sizes:
        yield "use another size", node, ast.Name(sizes[sizes.index(node.id) - 1])
        yield "change a size", node, ast.BinOp(ast.Constant(2), ast.Mult(), node)


def _swaps(node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        yield "swap arguments", node, _changed(node, left=node.right, right=node.left)
    field = "args" if isinstance(node, ast.Call) else "elts"
    items = getattr(node, field, [])
    kind = "swap layers" if isinstance(node, ast.Call) and _name(node) == "Sequential" else "swap arguments"
    for at in range(len(items) - 1):
        yield kind, node, _changed(node, **{field: [*items[:at], items[at + 1], items[at], *items[at + 2 :]]})


def _layers(owner: ast.Module | ast.ClassDef) -> list[str]:
    """The attributes of a class that its methods call."""
    methods = {s.name for s in owner.body if isinstance(s, ast.FunctionDef)}
    calls = (n for n in ast.walk(owner) if isinstance(n, ast.Call) and isinstance(n.func, ast.Attribute))
    return sorted({_name(c) for c in calls if ast.unparse(c.func) == f"self.{_name(c)}"} - methods)


def _layer_changes(node: ast.AST, layers: list[str]) -> Iterator[Change]:
    if not isinstance(node, ast.Call):
        return
    if _name(node) in layers and ast.unparse(node.func) == f"self.{_name(node)}":
        yield "swap layers", node.func, _changed(node.func, attr=layers[layers.index(_name(node)) - 1])
        if len(node.args) == 1:
            yield "drop a layer", node, node.args[0]
    if _name(node) == "Sequential":
        for at in range(len(node.args)):
            yield "drop a layer", node, _changed(node, args=node.args[:at] + node.args[at + 1 :])


def _drops(node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.Attribute) and node.attr == "T":
        yield DROPPED["T"], node, node.value
    if isinstance(node, ast.Call):
        if (
            isinstance(node.func, ast.Attribute)
            and _name(node) in DROPPED
            and ast.unparse(node.func.value) != "self"
        ):
            yield DROPPED[_name(node)], node, node.func.value
        for keyword in node.keywords:
            kind = {"keepdims": "drop keepdims", "axis": "change an axis"}.get(
                keyword.arg or "", "drop an option"
            )
            yield (
                kind,
                node,
                _changed(node, keywords=[other for other in node.keywords if other is not keyword]),
            )


def _freezes(node: ast.AST, function: ast.FunctionDef) -> Iterator[Change]:
    loss = None
    if (isinstance(node, ast.Attribute) and node.attr == "backward") or (
        isinstance(node, ast.Return) and function.returns and ast.unparse(function.returns) == "Variable[()]"
    ):
        loss = node.value
    if loss:
        yield "freeze the loss", loss, ast.Call(ast.Attribute(loss, "freeze"), [], [])
