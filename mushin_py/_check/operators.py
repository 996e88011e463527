"""Arithmetic and comparisons, on numbers, sizes, arrays, tensors and unknowns."""

from __future__ import annotations

import ast
import operator
import re
from typing import Any, Final

from mushin_py._check.access import misfit_of_arrays
from mushin_py._check.arrays import Arrays
from mushin_py._check.findings import BROADCAST, Note
from mushin_py._check.heap import is_own
from mushin_py._check.library import call_library, unfollowed
from mushin_py._check.machine import Machine
from mushin_py._check.sparse import sparse_product
from mushin_py._check.stand_ins import Source
from mushin_py._check.values import (
    LONGEST,
    REST,
    Ndarray,
    Opaque,
    Several,
    Sort,
    Undecided,
    bare,
    is_known,
    is_number,
    is_open,
    is_size,
    number,
    volume,
)
from mushin_py._errors import ShapeError
from mushin_py._graph.sizes import VaryingSize
from mushin_py._shapes import format_shape
from mushin_py._tensor import Tensor
from mushin_py.sparse import SparseMatrix

#: The name of each operator in `operator`, and of a function in NumPy with the same shape and type.
_NAMES: Final[dict[type, tuple[str, str]]] = {
    ast.Add: ("add", "add"),
    ast.Sub: ("sub", "subtract"),
    ast.Mult: ("mul", "multiply"),
    ast.Div: ("truediv", "divide"),
    ast.FloorDiv: ("floordiv", "floor_divide"),
    ast.Mod: ("mod", "mod"),
    ast.Pow: ("pow", "power"),
    ast.MatMult: ("matmul", "matmul"),
    ast.BitAnd: ("and", "bitwise_and"),
    ast.BitOr: ("or", "bitwise_or"),
    ast.BitXor: ("xor", "bitwise_xor"),
    ast.LShift: ("lshift", "left_shift"),
    ast.RShift: ("rshift", "right_shift"),
    ast.Eq: ("eq", "equal"),
    ast.NotEq: ("ne", "equal"),
    ast.Lt: ("lt", "less"),
    ast.LtE: ("le", "less"),
    ast.Gt: ("gt", "less"),
    ast.GtE: ("ge", "less"),
}
_MIRRORED: Final = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_LARGEST_BITS: Final = 4096


def binary(m: Machine, op: ast.AST, left: Any, right: Any, written: tuple[ast.expr, ...] = ()) -> Any:
    name, ufunc = _NAMES[type(op)]
    try:
        if name == "matmul" and SparseMatrix in (type(left), type(right)):
            return sparse_product(m, left, right)
        if isinstance(left, Tensor) or isinstance(right, Tensor):
            return _on_tensors(m, name, left, right, written)
        if isinstance(left, Ndarray) or isinstance(right, Ndarray):
            arrays = Arrays(m.sizes)
            result = (
                arrays.matmul(left, right) if name == "matmul" else arrays.elementwise(ufunc, left, right)
            )
            m.stand_ins.derive(result, (left, right), Source(m.place(), "array"))
            return result
        if isinstance(left, bytes) or isinstance(right, bytes):
            return Opaque()
        if isinstance(left, list | tuple | str) or isinstance(right, list | tuple | str):
            return _on_sequences(m, name, left, right)
        if isinstance(left, Opaque | VaryingSize) or isinstance(right, Opaque | VaryingSize):
            return _on_unknowns(m, name, left, right)
        if isinstance(left, int) and isinstance(right, int) and name in ("pow", "lshift", "mul"):
            bits = {"pow": left.bit_length() * right, "lshift": right}.get(name, left.bit_length())
            if bits > _LARGEST_BITS:
                return number()
        return getattr(operator, f"__{name}__")(left, right)
    except Undecided:
        return Opaque()
    except ShapeError as error:
        return misfit_of_arrays(m, error, (left, right))
    except Exception as error:
        return m.fail(error)


def _on_tensors(m: Machine, name: str, left: Any, right: Any, written: tuple[ast.expr, ...]) -> Any:
    if isinstance(left, Tensor):
        method, other = getattr(left, f"__{name}__"), right
    else:
        method, other = getattr(right, f"__{_MIRRORED.get(name, 'r' + name)}__"), left
    if isinstance(other, Opaque) and not is_number(other):
        return unfollowed(m, "this operator", (other,), Sort.TENSOR)
    if other is None or isinstance(other, str):
        return Opaque()
    if isinstance(other, Opaque | VaryingSize):
        result = call_library(m, method, (2,), {})
        if isinstance(other, Opaque) and isinstance(result, Tensor) and result.dtype.numpy.kind == "i":
            m.stand_ins.retype(result, known=False)
        return result
    result = call_library(m, method, (other,), {})
    is_meant = name == "matmul" or any(_makes_table(m, name, each) for each in (left, right))
    if isinstance(result, Tensor) and isinstance(other, Tensor | Ndarray) and not is_meant:
        _check_broadcast(m, left, right, result, written)
    return Opaque() if result is NotImplemented else result


def _makes_table(m: Machine, name: str, operand: Any) -> bool:
    """Positions are compared with lengths or labels for a mask, and scaled by rates for an encoding."""
    pedigree = m.stand_ins.pedigree(operand)
    made_by = {size: source.name for size, source in pedigree.sources.items()}
    if name in _MIRRORED:
        return made_by.get("") == "arange"
    return name in ("mul", "truediv", "pow") and pedigree.expanded and "arange" in made_by.values()


def _check_broadcast(m: Machine, left: Any, right: Any, result: Any, written: tuple[ast.expr, ...]) -> None:
    if len(left.shape) == len(right.shape):
        return
    tall, short = (left, right) if len(left.shape) > len(right.shape) else (right, left)
    grown = [new for old, new in zip(tall.shape, result.shape, strict=True) if old == 1 and new != 1]
    extra = [size for size in result.shape[: -len(short.shape)] if size != 1] if short.shape else []
    if not grown or not extra or any(map(_adds_axis, written)) or _is_against_itself(written):
        return
    # A column that was made on purpose, beside a row of another length, is a table that was meant.
    if m.stand_ins.pedigree(tall).expanded and not any(size == other for size in grown for other in extra):
        return
    shapes = [format_shape(each.shape) for each in (left, right, result)]
    message = "{} and {} broadcast to {}, which is larger than both".format(*shapes)
    source = m.stand_ins.pedigree(tall).sources.get("1")
    notes = [Note(source.place, f"the axis of size 1 comes from this {source.name}")] if source else []
    hint = ": drop the axis of size 1, or add it right here with `None` if that is meant"
    m.report(BROADCAST, message + hint, notes, id(tall))
    m.stand_ins.spoilt[id(result)] = result


def _is_against_itself(written: tuple[ast.expr, ...]) -> bool:
    """As in `labels.reshape(-1, 1) == labels`, which asks for all pairs."""
    texts = sorted(map(ast.unparse, written), key=len)
    return len(texts) == 2 and texts[1].startswith(f"{texts[0]}.reshape(")


def _adds_axis(node: ast.expr) -> bool:
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and part.attr in ("unsqueeze", "newaxis", "expand_dims"):
            return True
        if isinstance(part, ast.Subscript) and any(
            isinstance(each, ast.Constant) and each.value is None for each in ast.walk(part.slice)
        ):
            return True
    return False


def _on_sequences(m: Machine, name: str, left: Any, right: Any) -> Any:
    sequence, other = (left, right) if isinstance(left, list | tuple | str) else (right, left)
    if name == "mod":
        is_short = isinstance(left, str) and not re.search(r"\d{4}", left)
        given = right if type(right) is tuple else (right,)
        is_plain = all(
            type(each) in (int, float) or (type(each) is str and len(each) < 200) for each in given
        )
        return left % right if is_plain and is_short and len(left) < 200 and "*" not in left else Opaque()
    if isinstance(other, Opaque | VaryingSize):
        if isinstance(sequence, str) or name not in ("add", "mul"):
            return Opaque()
        kind = list if isinstance(sequence, list) else tuple
        if name == "mul":
            return kind([Several(item) for item in sequence])
        more = Several(Opaque(Sort.DATA))
        return kind([*sequence, more] if sequence is left else [more, *sequence])
    length = len(sequence) * other if type(other) is int else len(sequence)
    if name in ("add", "mul") and length > LONGEST:
        return [Several(m.heap.join_all(sequence[:8]))] if isinstance(sequence, list) else Opaque()
    if name in _MIRRORED and volume(sequence) > LONGEST:
        return Opaque()
    if name in _MIRRORED and not (is_known(left) and is_known(right)):
        return _compare_shapes(m, name, left, right)
    m.spend(max(length, 0) // 16)
    result = getattr(operator, f"__{name}__")(left, right)
    return m.heap.born(result) if type(result) is list else result


def _compare_shapes(m: Machine, name: str, left: Any, right: Any) -> Any:
    if name not in ("eq", "ne") or type(left) is not type(right) or is_open((*left, *right)):
        return Opaque()
    verdicts = [binary(m, ast.Eq(), a, b) for a, b in zip(left, right, strict=False)]
    if len(left) != len(right) or any(verdict is False for verdict in verdicts):
        return name == "ne"
    if all(verdict is True for verdict in verdicts):
        return name == "eq"
    equal = Opaque()
    equal.if_true = tuple([pair for verdict in verdicts for pair in getattr(verdict, "if_true", ())])
    return equal if name == "eq" else negated(equal)


def _on_unknowns(m: Machine, name: str, left: Any, right: Any) -> Any:
    for tensor, other in ((left, right), (right, left)):
        if isinstance(tensor, Opaque) and tensor.sort is Sort.TENSOR:
            if name != "matmul" and is_number(other):
                return tensor
            return unfollowed(m, "this operator", (left, right), Sort.TENSOR)
    numbers = is_number(left) and is_number(right)
    result = number() if numbers else Opaque()
    result.explained = any(getattr(each, "explained", False) is True for each in (left, right))
    if name == "pow" and type(right) is int and 1 <= right <= 4:
        return left if right == 1 else _on_unknowns(m, "mul", left, _on_unknowns(m, name, left, right - 1))
    if not all(is_size(each) or (isinstance(each, Opaque) and _may_be_size(each)) for each in (left, right)):
        return result
    a, b = m.sizes.size_of(left), m.sizes.size_of(right)
    if name in _MIRRORED:
        if (sign := m.sizes.sign(a - b)) is not None:
            return getattr(operator, name)(sign, 0)
        if name in ("eq", "ne"):
            result.if_true = ((a, b),)
        return negated(result) if name == "ne" else result
    if name in ("add", "sub", "mul") or (name in ("floordiv", "mod") and b != 0):
        size = getattr(operator, name)(a, b)
        if name == "mod" and (type(size) is not int or size):
            return m.sizes.vague()
        if not m.sizes.is_small(size):
            return result
        if numbers:
            return size
        result.size = size
    elif name == "truediv" and b != 0:
        # `int(width / heads)` is common.
        result.rounded = a // b
    return result


def _may_be_size(value: Opaque) -> bool:
    return value.sort is not Sort.NUMBER or value.size is not None


def negated(value: Opaque) -> Opaque:
    result = number()
    result.if_true, result.if_false, result.opposite = value.if_false, value.if_true, value
    return result


def unary(m: Machine, op: ast.unaryop, value: Any) -> Any:
    if isinstance(op, ast.Not):
        known = m.truth(value)
        return not known if known is not None else negated(value) if isinstance(value, Opaque) else number()
    name = {ast.USub: "__neg__", ast.UAdd: "__pos__", ast.Invert: "__invert__"}[type(op)]
    if isinstance(value, Ndarray) or (isinstance(value, Opaque) and value.sort is Sort.TENSOR):
        return value
    if isinstance(value, Opaque | VaryingSize):
        return binary(m, ast.Mult(), value, -1) if name == "__neg__" else Opaque()
    if isinstance(value, int | float):
        return getattr(value, name)()
    return m.call(getattr(value, name)) if hasattr(value, name) else Opaque()


def compare(m: Machine, op: ast.cmpop, left: Any, right: Any, written: tuple[ast.expr, ...]) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        verdict = _identical(left, right)
    elif isinstance(op, ast.In | ast.NotIn):
        verdict = _contains(right, left)
    elif isinstance(op, ast.Eq | ast.NotEq) and isinstance(left, Opaque) and isinstance(right, str):
        verdict = left.part(f"== {right}")
    else:
        return binary(m, op, left, right, written)
    return unary(m, ast.Not(), verdict) if isinstance(op, ast.IsNot | ast.NotIn | ast.NotEq) else verdict


def _identical(left: Any, right: Any) -> Any:
    for unknown, other in ((left, right), (right, left)):
        if isinstance(unknown, Opaque):
            if other is None:
                return False if unknown.sort in (Sort.TENSOR, Sort.NUMBER) else unknown.part("is None")
            return Opaque()
    return left is right


def _contains(container: Any, item: Any) -> Any:
    if not is_known(item) or isinstance(container, Opaque | Ndarray | Tensor) or isinstance(item, Tensor):
        return Opaque()
    if is_own(type(container)) and not hasattr(container, "__contains__"):
        return Opaque()  # Python would read items until one is refused
    try:
        if isinstance(container, dict):
            return Opaque() if REST in container else item in container
        if isinstance(container, list | tuple | set) and not is_known(container):
            return any(type(each) is type(item) and bare(each) == item for each in container) or Opaque()
        return Opaque() if isinstance(container, range) and type(item) is not int else item in container
    except Exception:
        return Opaque()
