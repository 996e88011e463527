"""The elementwise primitives as nodes. Any other is ONNX's operator of its name, or its expansion."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from mushin_py._dtypes import DType, boolean, float32, int32
from mushin_py._export.graph import OPSET, OnnxGraph, Wire
from mushin_py._ops.expansions import expansion
from mushin_py._ops.terms import TESTS, Term, steps_of

_RENAMED = {
    "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negate": "Neg", "maximum": "Max",
    "minimum": "Min", "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual", "power": "Pow",
}  # fmt: skip
_BITWISE = {"and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor"}
#: From here on erf rounds to 1 in float64, and up to here its series needs this many terms.
_ERF_SATURATES, _ERF_TERMS = 6, 100


def _not_equal(graph: OnnxGraph, a: Wire, b: Wire | float) -> Wire:
    return graph.test("Not", graph.test("Equal", a, b))


def _changes_side(graph: OnnxGraph, rest: Wire, divisor: Wire) -> Wire:
    """Whether a division that rounds toward zero, and leaves `rest`, has rounded up."""
    opposite = graph.test("Xor", graph.test("Less", rest, 0), graph.test("Less", divisor, 0))
    return graph.test("And", opposite, _not_equal(graph, rest, 0))


def _remainder(graph: OnnxGraph, a: Wire, b: Wire) -> Wire:
    rest = graph.map("Mod", a, b, fmod=1)
    return graph.where(_changes_side(graph, rest, b), graph.map("Add", rest, b), rest)


def _floor_divide(graph: OnnxGraph, a: Wire, b: Wire) -> Wire:
    # The floor of the rounded quotient would make 10 of 1 // 0.1.
    rest = graph.map("Mod", a, b, fmod=1)
    whole = graph.map("Round", graph.map("Div", graph.map("Sub", a, rest), b))
    whole = graph.map("Sub", whole, graph.cast(_changes_side(graph, rest, b), a.dtype))
    return graph.where(graph.test("Equal", b, 0), graph.map("Div", a, b), whole)


def _traps(graph: OnnxGraph, divisor: Wire) -> Wire:
    """A processor stops at an integer division by 0, and at that of the least integer by -1."""
    return graph.test("Or", graph.test("Equal", divisor, 0), graph.test("Equal", divisor, -1))


def _integer_remainder(graph: OnnxGraph, a: Wire, b: Wire) -> Wire:
    return graph.map("Mod", a, graph.where(_traps(graph, b), 1, b))


def _integer_floor_divide(graph: OnnxGraph, a: Wire, b: Wire) -> Wire:
    divisor = graph.where(_traps(graph, b), 1, b)
    whole = graph.map("Div", a, divisor)
    rest = graph.map("Sub", a, graph.map("Mul", whole, divisor))
    whole = graph.map("Sub", whole, graph.cast(_changes_side(graph, rest, divisor), a.dtype))
    return graph.where(_traps(graph, b), graph.map("Mul", a, b), whole)


def _integer_power(graph: OnnxGraph, a: Wire, b: Wire) -> Wire:
    # By squaring, because ONNX Runtime's `Pow` goes through float64.
    bits = 8 * b.dtype.itemsize - 1 if b.number is None or b.number < 0 else b.number.bit_length()
    product, base = graph.constant(1, a.dtype), a
    for bit in range(bits):
        is_clear = graph.test("Equal", graph.map("BitwiseAnd", b, 1 << bit), 0)
        product = graph.where(is_clear, product, graph.map("Mul", product, base))
        base = graph.map("Mul", base, base)
    is_fraction = graph.test("And", graph.test("Less", b, 0), _not_equal(graph, graph.map("Abs", a), 1))
    return graph.where(is_fraction, 0, product)


def _expm1(graph: OnnxGraph, x: Wire) -> Wire:
    # Near 0, `x / log(exp(x))` undoes the rounding of `exp` (Kahan).
    power = graph.map("Exp", x)
    plain = graph.map("Sub", power, 1)
    mended = graph.map("Mul", plain, graph.map("Div", x, graph.map("Log", power)))
    small = graph.where(graph.test("Equal", power, 1), x, mended)
    return graph.where(graph.test("Less", graph.map("Abs", x), 1), small, plain)


def _log1p(graph: OnnxGraph, x: Wire) -> Wire:
    # Near 0, `x / ((1 + x) - 1)` undoes the rounding of the sum.
    total = graph.map("Add", x, 1)
    plain = graph.map("Log", total)
    mended = graph.map("Mul", plain, graph.map("Div", x, graph.map("Sub", total, 1)))
    small = graph.where(graph.test("Equal", total, 1), x, mended)
    return graph.where(graph.test("Less", graph.map("Abs", x), 1), small, plain)


def _softplus(graph: OnnxGraph, x: Wire) -> Wire:
    if x.dtype is float32:
        return graph.map("Softplus", x)
    small = graph.map("Exp", graph.map("Neg", graph.map("Abs", x)))
    return graph.map("Add", graph.map("Relu", x), _log1p(graph, small))


def _erf(graph: OnnxGraph, x: Wire) -> Wire:
    if x.dtype is float32:
        return graph.map("Erf", x)
    # ONNX Runtime has no other, so: 2 / sqrt(pi) * x * exp(-x^2) * the sum of (2 x^2)^n / (2 n + 1)!!.
    near = graph.test("Less", graph.map("Abs", x), _ERF_SATURATES)
    square, first = graph.map("Mul", x, x), 2 / math.sqrt(math.pi)
    total = graph.constant(first, x.dtype)
    for term in range(_ERF_TERMS, 0, -1):
        total = graph.map("Add", graph.map("Div", graph.map("Mul", total, square), term + 0.5), first)
    series = graph.map("Mul", graph.map("Mul", total, graph.map("Exp", graph.map("Neg", square))), x)
    return graph.where(near, series, graph.map("Sign", x))


def _trunc(graph: OnnxGraph, x: Wire) -> Wire:
    return graph.where(graph.test("Less", x, 0), graph.map("Ceil", x), graph.map("Floor", x))


def _expanded(graph: OnnxGraph, formula: Callable[..., Term], operands: Sequence[Wire]) -> Wire:
    wires, dtype = list(operands), operands[-1].dtype
    for name, places in steps_of(formula, len(operands), dtype is float32):
        given = [wires[at] if type(at) is int else graph.constant(at, dtype) for at in places]
        if name == "multiply_add":
            name, given = "add", [graph.map("Mul", *given[:2]), given[2]]
        made = elementwise_nodes(graph, name, given, boolean if name in TESTS else dtype)
        assert made is not None
        wires.append(made)
    return wires[-1]


_FLOATING: dict[str, Callable[..., Wire]] = {
    "not_equal": _not_equal,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "expm1": _expm1,
    "log1p": _log1p,
    "softplus": _softplus,
    "erf": _erf,
    "trunc": _trunc,
    "log2": lambda graph, x: graph.map("Div", graph.map("Log", x), math.log(2)),
    "log10": lambda graph, x: graph.map("Div", graph.map("Log", x), math.log(10)),
}
_INTEGER: dict[str, Callable[..., Wire]] = {
    "not_equal": _not_equal,
    "remainder": _integer_remainder,
    "floor_divide": _integer_floor_divide,
    "power": _integer_power,
    "floor": lambda graph, x: x,
    "relu": lambda graph, x: graph.map("Max", x, 0),
}


def converted(graph: OnnxGraph, x: Wire, dtype: DType) -> Wire:
    """`Cast` is undefined for NaN and beyond an integer type's limits, where ours gives 0 and the limit."""
    if not x.dtype.is_floating or dtype.is_floating or dtype is boolean:
        return graph.cast(x, dtype)
    limits = np.iinfo(dtype.numpy)
    bound = -float(limits.min)
    inside = graph.cast(graph.where(graph.test("Less", graph.map("Abs", x), bound), x, 0), dtype)
    not_above = graph.where(graph.test("LessOrEqual", x, -bound), limits.min, inside)
    return graph.where(graph.test("GreaterOrEqual", x, bound), limits.max, not_above)


def elementwise_nodes(graph: OnnxGraph, name: str, operands: Sequence[Wire], result: DType) -> Wire | None:
    """The primitive `name` of `operands`, which broadcast, or None if ONNX lacks it."""
    dtype = operands[-1].dtype
    if name == "cast":
        return converted(graph, operands[0], result)
    if dtype is boolean and name not in _BITWISE:
        # ONNX does no arithmetic on booleans, and ONNX Runtime does not even choose between them.
        kept = int(name == "where")
        counted = [*operands[:kept], *[graph.cast(operand, int32) for operand in operands[kept:]]]
        is_test = name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
        made = elementwise_nodes(graph, name, counted, boolean if is_test else int32)
        return made and graph.cast(made, result)
    if rule := (_FLOATING if dtype.is_floating else _INTEGER).get(name):
        return rule(graph, *operands)
    operator = (dtype is not boolean and _BITWISE.get(name)) or _RENAMED.get(name) or name.capitalize()
    has_operator = onnx.defs.has(operator, OPSET)
    # ONNX Runtime has few of the rarer operators in float64.
    if (formula := expansion(name)) and not (has_operator and dtype is float32):
        return _expanded(graph, formula, operands)
    return graph.map(operator, *operands, result=result) if has_operator else None
