"""The value of each kind of expression."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any, Final

from mushin_py._check import operators
from mushin_py._check.access import attribute, subscript
from mushin_py._check.findings import SHAPE
from mushin_py._check.functions import SPREAD, define
from mushin_py._check.habits import size_called
from mushin_py._check.iteration import follow, items_of, listed
from mushin_py._check.layers import read
from mushin_py._check.machine import Frame, Machine
from mushin_py._check.values import LONGEST, REST, Opaque, Several, Sort, Stream, is_known, is_open, number
from mushin_py._shapes import format_shape
from mushin_py._tensor import Tensor

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def _items(m: Machine, nodes: Sequence[ast.expr]) -> list[Any]:
    items: list[Any] = []
    for node in nodes:
        items += listed(m, m.evaluate(node.value)) if isinstance(node, ast.Starred) else [m.evaluate(node)]
    return items


def mapping(m: Machine, pairs: Sequence[Any]) -> dict[Any, Any]:
    """A dict of these keys and values."""
    result: dict[Any, Any] = m.heap.born({})
    for pair in pairs:
        if type(pair) is Several or not isinstance(pair, tuple | list) or not is_known(pair[0]):
            result.update({key: Opaque() for key in (*result, REST)})
        else:
            result[pair[0]] = pair[1]
    return result


def pairs_of(m: Machine, value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return listed(m, value)
    known = [pair for pair in value.items() if pair[0] is not REST]
    return [Several((Opaque(), Opaque())), *known] if REST in value else known


def as_set(items: list[Any]) -> set[Any]:
    return set(items) if is_known(items) else {Several(Opaque())}


def _dict(m: Machine, node: ast.Dict) -> Any:
    pairs: list[Any] = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is not None:
            pairs.append((m.evaluate(key), m.evaluate(value)))
        elif isinstance(spread := m.evaluate(value), Opaque) and spread.free and value is node.values[-1]:
            return spread  # any of the defaults before it may be replaced
        else:
            pairs += pairs_of(m, spread)
    return mapping(m, pairs)


def _comprehension(m: Machine, node: Comprehension) -> Any:
    results: list[Any] = m.heap.born([])
    first = m.evaluate(node.generators[0].iter)

    def loop(depth: int) -> None:
        clause = node.generators[depth]

        def go_on(tests: Sequence[ast.expr]) -> None:
            if tests:
                m.branch(m.evaluate(tests[0]), lambda: go_on(tests[1:]), lambda: None)
            elif depth + 1 < len(node.generators):
                loop(depth + 1)
            else:
                is_dict = isinstance(node, ast.DictComp)
                parts = [
                    m.evaluate(getattr(node, name)) for name in (("key", "value") if is_dict else ("elt",))
                ]
                m.heap.touch(results)
                results.append(tuple(parts) if is_dict else parts[0])

        def one(item: Any) -> None:
            m.assign(clause.target, item)
            go_on(clause.ifs)

        follow(m, items_of(m, m.evaluate(clause.iter) if depth else first), one)

    outer = m.frame
    with m.inside(Frame(outer.path, m.heap.born({}), outer, outer.function, outer.receiver)):
        loop(0)
    if isinstance(node, ast.DictComp):
        spread = first.entries_of if isinstance(first, Opaque) else None
        is_copy = isinstance(node.value, ast.Name) and isinstance(node.key, ast.Name)
        return spread if spread is not None and is_copy else mapping(m, results)
    if isinstance(node, ast.SetComp):
        return as_set(results)
    return m.heap.born(Stream(results)) if isinstance(node, ast.GeneratorExp) else results


def _extends_from_itself(node: ast.Call) -> bool:
    """In `outputs.extend(f(outputs[-1]) for f in layers)`, each item sees those before it."""
    match node:
        case ast.Call(ast.Attribute(receiver, "extend"), [ast.GeneratorExp() as items]):
            return ast.dump(receiver) in ast.dump(items)
    return False


def _call(m: Machine, node: ast.Call) -> Any:
    if isinstance(node.func, ast.Attribute) and node.func.attr == "size":
        receiver, m.node = m.evaluate(node.func.value), node
        if (habit := size_called(m, receiver)) is not None:
            return habit
        function = attribute(m, receiver, "size")
    else:
        function = m.evaluate(node.func)
    arguments = [Opaque()] if _extends_from_itself(node) else _items(m, node.args)
    keywords: dict[str, Any] = {}
    for keyword in node.keywords:
        value = m.evaluate(keyword.value)
        if keyword.arg is not None:
            keywords[keyword.arg] = value
        elif isinstance(value, dict):
            keywords.update({key: each for key, each in value.items() if key is not REST})
            keywords.update({SPREAD: Opaque()} if REST in value else {})
        else:
            keywords[SPREAD] = value if isinstance(value, Opaque) else Opaque()
    m.node = node
    return m.call(function, *arguments, **keywords)


def _boolean(m: Machine, node: ast.BoolOp, position: int = 0) -> Any:
    value = m.evaluate(node.values[position])
    if position + 1 == len(node.values):
        return value
    is_and, known = isinstance(node.op, ast.And), m.truth(value)
    if known is not None:
        return _boolean(m, node, position + 1) if known == is_and else value
    side = m.side(lambda: _boolean(m, node, position + 1), value, is_and)
    m.heap.merge({}, side.changes)
    if side.jump is None and m.truth(side.value) is (not is_and) and isinstance(side.value, bool):
        return side.value
    result = m.heap.join(value, side.value)
    result = Opaque(result.sort) if isinstance(result, Opaque) else result
    if isinstance(result, Opaque):
        field = "if_true" if is_and else "if_false"
        facts = [getattr(each, field) for each in (value, side.value) if isinstance(each, Opaque)]
        setattr(result, field, sum(facts, ()))
    return result


def _compare(m: Machine, node: ast.Compare) -> Any:
    operands = [node.left, *node.comparators]
    left, verdicts = m.evaluate(node.left), []
    for at, op in enumerate(node.ops):
        right = m.evaluate(operands[at + 1])
        m.node = node
        verdicts.append(operators.compare(m, op, left, right, tuple(operands[at : at + 2])))
        m.compared = left, op, right
        if verdicts[-1] is False:
            return False
        left = right
    unknown = [verdict for verdict in verdicts if verdict is not True]
    if len(unknown) <= 1:
        return unknown[0] if unknown else True
    result = number()
    result.if_true = tuple([pair for each in unknown if isinstance(each, Opaque) for pair in each.if_true])
    return result


def _text(m: Machine, node: ast.JoinedStr) -> Any:
    parts = [m.evaluate(part) for part in node.values]
    is_plain = all(isinstance(part, str) for part in parts) and sum(map(len, parts)) <= LONGEST
    return "".join(parts) if is_plain else Opaque(Sort.DATA)


def _formatted(m: Machine, node: ast.FormattedValue) -> Any:
    value = m.evaluate(node.value)
    form = "" if node.format_spec is None else m.evaluate(node.format_spec)
    if isinstance(value, Tensor) and node.format_spec is not None and node.conversion < 0:
        read(m, value, "item")
    is_plain = type(value) in (int, float, str, bool, tuple) and is_known((value, form))
    if not is_plain or re.search(r"\d{4}", form) or len(form) > 16:
        return Opaque()
    return format(repr(value) if node.conversion == ord("r") else value, form)


def _subscript(m: Machine, node: ast.Subscript, value: Any, key: Any) -> Any:
    is_shape = getattr(node.value, "attr", "") == "shape" and type(value) is tuple and not is_open(value)
    if (
        is_shape
        and type(key) is int
        and not -len(value) <= key < len(value)
        and not m.is_caught(IndexError())
    ):
        m.report(SHAPE, f"cannot take axis {key} of the shape {format_shape(value)}", cause=str(value))
    return subscript(m, value, key)


def _named(m: Machine, node: ast.NamedExpr) -> Any:
    m.assign(node.target, value := m.evaluate(node.value))
    return value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Any:
    value = None if node.value is None else m.evaluate(node.value)
    if m.frame.at_yield:
        return m.frame.at_yield(value)
    m.heap.touch(m.frame.yielded)
    parts = value if type(value) is tuple else [value]
    m.frame.lent += [(part, list(part)) for part in parts if type(part) is list]
    m.frame.yielded += listed(m, value) if isinstance(node, ast.YieldFrom) else [value]
    return Opaque()


def _applied(parts: tuple[str, ...], rule: Callable[..., Any]) -> Callable[[Machine, Any], Any]:
    """Evaluates the named parts of a node, and then applies `rule` at the node's own place."""

    def evaluate(m: Machine, node: Any) -> Any:
        values = [m.evaluate(getattr(node, part)) for part in parts]
        m.node = node
        return rule(m, node, *values)

    return evaluate


EXPRESSIONS: Final[dict[type, Callable[[Machine, Any], Any]]] = {
    ast.Constant: lambda m, node: node.value,
    ast.Attribute: _applied(("value",), lambda m, node, value: attribute(m, value, node.attr)),
    ast.Subscript: _applied(("value", "slice"), _subscript),
    ast.BinOp: _applied(
        ("left", "right"), lambda m, node, a, b: operators.binary(m, node.op, a, b, (node.left, node.right))
    ),
    ast.UnaryOp: _applied(("operand",), lambda m, node, value: operators.unary(m, node.op, value)),
    ast.Slice: lambda m, node: slice(
        *[part and m.evaluate(part) for part in (node.lower, node.upper, node.step)]
    ),
    ast.Tuple: lambda m, node: tuple(_items(m, node.elts)),
    ast.List: lambda m, node: m.heap.born(_items(m, node.elts)),
    ast.Set: lambda m, node: as_set(_items(m, node.elts)),
    ast.Dict: _dict,
    ast.Call: _call,
    ast.Lambda: define,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: lambda m, node: m.branch(
        m.evaluate(node.test), lambda: m.evaluate(node.body), lambda: m.evaluate(node.orelse)
    ),
    ast.JoinedStr: _text,
    ast.FormattedValue: _formatted,
    ast.NamedExpr: _named,
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _yield),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), _comprehension),
}
