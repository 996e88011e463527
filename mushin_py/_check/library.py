"""Calling this library's real code on stand-ins, and turning its errors into findings."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Final

from mushin_py._check.contents import note_positions
from mushin_py._check.findings import ASSUMED, SHAPE, Note
from mushin_py._check.heap import is_own
from mushin_py._check.machine import Exhausted, Machine, Raising, explained
from mushin_py._check.stand_ins import Source, shaped
from mushin_py._check.values import (
    LONGEST,
    Ndarray,
    Opaque,
    Several,
    Sort,
    Undecided,
    is_known,
    is_number,
    shape_text,
    volume,
)
from mushin_py._dtypes import float32
from mushin_py._errors import DTypeError, ShapeError
from mushin_py._graph.sizes import VaryingSize
from mushin_py._graph.tape import ids
from mushin_py._tensor import Tensor
from mushin_py.nn import Module, cross_entropy

#: Parameters that never change a shape, and a value for each where it has no default.
_IMMATERIAL: Final[dict[str, Any]] = {
    **dict.fromkeys(("bias", "affine", "elementwise_affine", "shuffle", "track_running_stats"), True),
    **dict.fromkeys(("seed", "padding_idx", "ignore_index", "low", "causal_offset"), 0),
    **dict.fromkeys(("approximate", "nonlinearity", "descending", "is_causal"), None),
    "high": 2,
    "dtype": float32,
}
_AXES: Final = frozenset({"axis", "axes", "a", "b", "start_dim", "end_dim", "dim", "in_axes", "out_axes"})
_OPERAND: Final = re.compile(r"Input|Tensor|Operand|HasKind|Fixed|Constant|Variable|Same|object|Unknown")
_SIZE: Final = re.compile(r"\b(int|In|Out|Sizes|Dim)\b")
#: Each attempt after the first assumes that one more pair of symbols is equal.
_ATTEMPTS: Final = 8


def call_library(m: Machine, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    name = label(function)
    receiver = getattr(function, "__self__", None)
    given, has_unknown_type = (*arguments, *keywords.values()), isinstance(keywords.get("dtype"), Opaque)
    if any(volume(each) > LONGEST for each in given if type(each) in (list, tuple)):
        return unfollowed(m, name, given)
    operands = shaped(receiver) + shaped(given)
    if not m.stand_ins.spoilt.keys().isdisjoint(map(id, operands)):
        return explained()
    has_stand_ins = _has_stand_ins(given)
    try:
        if has_stand_ins and name != "index":
            arguments, keywords = _prepared(m, function, arguments, keywords)
        if function is cross_entropy:
            arguments, keywords = _with_soft_labels(m, arguments, keywords)
    except (Undecided, TypeError, ValueError):
        return unfollowed(m, name, given)
    source = Source(m.place(), name)
    if isinstance(function, Module):
        source = m.stand_ins.layers.get(id(function), (None, source))[1]
    result = attempt(m, name, lambda: function(*arguments, **keywords), operands, source)
    if name == "reshape" and isinstance(result, Tensor) and not is_known(result.shape):
        result = _simplified(m, result, operands[0])
    if isinstance(result, Module):
        m.stand_ins.layers.setdefault(id(result), (result, source))
    untyped = has_stand_ins and any(
        isinstance(each, Opaque) and each.sort is not Sort.NUMBER for each in given
    )
    expanded = name == "unsqueeze" or (
        name == "reshape" and any(type(s) is int and s == 1 for s in arguments)
    )
    m.stand_ins.derive(result, operands, source, untyped and bool(operands), expanded)
    if isinstance(result, Tensor) and (
        has_unknown_type or (name == "full" and isinstance(given[-1], Opaque))
    ):
        m.stand_ins.retype(result, known=False)
    note_positions(m, name, arguments, operands, result)
    if name == "astype" and isinstance(result, Tensor):
        m.stand_ins.retype(result, known=not untyped)
    return result


def _simplified(m: Machine, result: Any, operand: Any) -> Any:
    """What -1 stood for is often a size of the operand, in disguise."""
    shape = [
        next((old for old in operand.shape if "//" in str(new) and old == new), new) for new in result.shape
    ]
    result = m.stand_ins.blend(result, result, tuple(shape))
    return m.stand_ins.tidied(result, operand)


def unfollowed(m: Machine, name: str, given: tuple[Any, ...], sort: Sort = Sort.ANY) -> Opaque:
    """The result of an operation that has an unknown operand."""
    if any(isinstance(each, Opaque) and each.explained for each in given):
        return explained(sort)
    result = m.lost(f"an argument of {name} is not known")
    result.sort = sort
    return result


def label(function: Any) -> str:
    name = type(function).__name__ if isinstance(function, Module) else getattr(function, "__name__", "")
    return str(name).strip("_").replace("getitem", "index") or "a function"


def attempt(m: Machine, name: str, run: Callable[[], Any], operands: list[Any], source: Source) -> Any:
    for _ in range(_ATTEMPTS):
        m.sizes.begin()
        first = next(ids)
        try:
            result = run()
        except (ShapeError, DTypeError) as error:
            pair = m.sizes.at_fault(str(error))
            code = m.sizes.judge(*pair) if pair else SHAPE
            if not pair and not _is_certain(m, error, operands):
                break
            if code == SHAPE and m.is_caught(error):
                raise Raising(error) from None
            # Two symbols that are confused once tend to be confused all the way down.
            if (
                code
                and not m.is_caught(error)
                and not (pair and code == ASSUMED and m.sizes.is_blamed(*pair))
            ):
                _report(m, code, str(error), operands, source)
            if pair and code != SHAPE:
                m.sizes.equate(*pair)
                continue
            m.stand_ins.spoilt.update({id(each): each for each in operands[:1] if not m.muted})
            failed = explained()
            failed.is_spoilt = True
            return failed
        except Undecided:
            break
        except Exception as error:
            m.fail(error)
            break
        else:
            m.spend(4 + (next(ids) - first) // 2)
            return result
    if m.steps > m.limit:
        raise Exhausted
    return m.lost(f"{name} cannot be followed with these arguments")


def _is_certain(m: Machine, error: Exception, operands: list[Any]) -> bool:
    """Whether an error that is not about two symbols holds whatever they are."""
    if isinstance(error, DTypeError):
        is_about_types = re.search(r"\b(float|int)(32|64)\b|\bbool\b", str(error))
        if m.stand_ins.has_guessed and "int64" in str(error).partition(": convert")[0]:
            return False  # a transform does not pass on that a type was guessed
        return bool(is_about_types) and not any(m.stand_ins.pedigree(each).untyped for each in operands)
    reason = str(error).rpartition(": ")[2]
    if re.search(r"\b(axes|rank|scalar)\b|(?<![\w*] )(?<![\w*])\d+ != \d+(?![\w*]| [-+/])", reason):
        return True
    return not m.sizes.guessed and not m.sizes.has_doubts_in(str(error))


def _report(m: Machine, code: str, message: str, operands: list[Any], source: Source) -> None:
    message = re.sub(r"^(.+?:\d+|<unknown line>): ", "", message)  # the line of whatever runs the check
    match = re.search(
        r": (?:rank )?(.+?) != (?:rank )?(.+?)(?: elements| channels| in the| \(the|,|$)", message
    )
    sizes = match.groups() if match and ": rank " not in message else ()
    tables = [m.stand_ins.pedigree(operand).sources for operand in operands]
    notes = []
    for size in sizes:
        found = next((table[size] for table in tables if size in table), source)
        if found.place != m.place():
            notes.append(Note(found.place, f"{size} comes from this {found.name}"))
    if len(notes) == 2 and notes[0].place == notes[1].place:
        notes = [Note(notes[0].place, f"{sizes[0]} and {notes[1].text.replace('comes', 'come')}")]
    if not sizes:
        for operand, table in list(zip(operands, tables, strict=True))[:2]:
            if (found := table.get("", source)).place[:2] != m.place()[:2]:
                notes.append(Note(found.place, f"{shape_text(operand)} comes from this {found.name}"))
    if code == ASSUMED:
        message += ", and nothing asserts that they are equal"
    m.report(code, message, notes, frozenset(sizes) or message)


def _prepared(
    m: Machine, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with something that the library accepts in the place of each unknown."""
    target: Any = inspect.getattr_static(function, "__init__") if isinstance(function, type) else function
    target = type(function).__call__ if isinstance(function, Module) else target
    is_bound = target is not function or inspect.ismethod(function)
    signature = _signature(getattr(target, "__func__", target))
    bound = signature.bind(*[None] * is_bound, *arguments, **keywords)
    for name, value in list(bound.arguments.items()):
        parameter = signature.parameters[name]
        # It could be a whole shape.
        if (
            parameter.kind is parameter.VAR_POSITIONAL
            and len(value) == 1
            and isinstance(value[0], Opaque)
            and (not is_number(value[0]) or "shape" in value[0].name)
        ):
            raise Undecided
        bound.arguments[name] = _argument(m, label(function), parameter, value)
    return bound.args[is_bound:], bound.kwargs


def _with_soft_labels(
    m: Machine, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A target of unknown type stands in as integers, but with the logits' axes it holds probabilities."""
    bound = _signature(cross_entropy).bind(*arguments, **keywords)
    logits, target = bound.args[:2]
    if m.stand_ins.pedigree(target).untyped and target.ndim == getattr(logits, "ndim", None):
        bound.arguments["target"] = m.stand_ins.tensor(target.shape, float32)
    return bound.args, bound.kwargs


_signature = cache(inspect.signature)


def _has_stand_ins(items: Sequence[Any], depth: int = 3) -> bool:
    for kind, item in zip(map(type, items), items, strict=True):
        if issubclass(kind, (Opaque, Ndarray, VaryingSize)) or (
            kind in (tuple, list) and depth and _has_stand_ins(item, depth - 1)
        ):
            return True
    return False


def _argument(m: Machine, callee: str, parameter: inspect.Parameter, value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_argument(m, callee, parameter, item) for item in value])
    if isinstance(value, Ndarray):
        return m.stand_ins.from_array(value)
    if not isinstance(value, Opaque | VaryingSize):
        return value
    name, hint = parameter.name, str(parameter.annotation)
    if isinstance(value, Opaque) and value.tensor is not None:
        return value.tensor
    if (
        type(value) is Several
        or name in _AXES
        or (callee, name) in (("flatten", "start"), ("flatten", "end"))
    ):
        raise Undecided
    if _OPERAND.search(hint):
        if not is_number(value) or (name == "data" and getattr(value, "sort", None) is Sort.DATA):
            raise Undecided
        return 2
    if name in _IMMATERIAL:
        has_default = parameter.default is not parameter.empty and name != "causal_offset"
        return parameter.default if has_default else _IMMATERIAL[name]
    if callee == "arange":
        is_whole = not isinstance(value, Opaque) or value.sort is not Sort.NUMBER
        return m.sizes.size_of(value) if is_whole else m.sizes.vague()
    if "Scalar" in hint:
        return 2
    if re.search(r"\bfloat\b", hint):
        return parameter.default if isinstance(parameter.default, float) else 0.5
    if name == "k" and callee in ("tril", "triu"):
        return 0
    if not _SIZE.search(hint) or (isinstance(value, Opaque) and value.sort is Sort.TENSOR):
        raise Undecided
    if name == "normalized_shape" and isinstance(value, Opaque) and "shape" in value.name:
        raise Undecided
    return m.sizes.size_of(value)


def is_library(value: Any) -> bool:
    """Whether calling `value` runs this library's code first."""
    if isinstance(value, type):
        return value.__module__.startswith("mushin_py.") and not is_own(value)
    if isinstance(value, Module):
        return inspect.isfunction(type(value).__call__)
    return str(getattr(getattr(value, "__func__", value), "__module__", "")).startswith("mushin_py.")
