"""The functions of einops. They are pure, so the installed ones run on stand-ins, as the library's do."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from mushin_py._check.functions import SPREAD, hand_over
from mushin_py._check.library import attempt, unfollowed
from mushin_py._check.machine import Machine
from mushin_py._check.stand_ins import Source, shaped
from mushin_py._check.values import Ndarray, Opaque, Several, Sort, Undecided
from mushin_py._errors import ShapeError
from mushin_py._shapes import format_shape
from mushin_py._tensor import Tensor

_FUNCTIONS: Final = frozenset({"rearrange", "reduce", "repeat", "einsum", "pack", "unpack", "parse_shape"})
#: The parameters that take no size.
_NOT_SIZES: Final = frozenset({"tensor", "tensors", "x", "pattern", "reduction", "packed_shapes"})


def einops_rule(module: str, name: str) -> Callable[..., Any] | None:
    if module not in ("einops", "einops.einops", "einops.packing") or name not in _FUNCTIONS:
        return None
    try:
        return partial(_apply, getattr(importlib.import_module("einops"), name))
    except (ImportError, AttributeError):
        return None


def _apply(function: Callable[..., Any], m: Machine, /, *given: Any, **options: Any) -> Any:
    name, everything = function.__name__, (*given, *options.values())
    operands = shaped(everything)
    if name == "reduce":
        given, options = _with_a_sum(m, given, options)
    try:
        if SPREAD in options or not m.stand_ins.spoilt.keys().isdisjoint(map(id, operands)):
            raise Undecided
        arguments = [_stand_in(m, each) for each in given]
        keywords = {
            key: _stand_in(m, each) if key in _NOT_SIZES else m.sizes.size_of(each)
            for key, each in options.items()
        }
    except Undecided:
        is_tensor = (
            name not in ("pack", "unpack", "parse_shape") and operands and isinstance(operands[0], Tensor)
        )
        return unfollowed(m, name, everything, Sort.TENSOR if is_tensor else Sort.ANY)

    def run() -> Any:
        try:
            return function(*arguments, **keywords)
        except RuntimeError as error:
            if isinstance(error, NotImplementedError | RecursionError) or m.is_caught(error):
                raise
            pattern = next((each for each in everything if isinstance(each, str)), "")
            shapes = ", ".join(format_shape(each.shape) for each in operands[:3])
            reason = re.sub(r"^\s*(Shape mismatch, |Wrong shape: )?", "", str(error).splitlines()[-1])
            raise ShapeError(f"cannot {name} {shapes} by {pattern!r}: {reason}") from None

    source = Source(m.place(), name)
    result = attempt(m, name, run, operands, source)
    if operands and isinstance(operands[0], Ndarray):
        result = _as_arrays(m, result)
    # A pattern spells out each axis, so one of size 1 is meant.
    m.stand_ins.derive(result, operands, source, expanded=True)
    return m.heap.born(result) if type(result) in (list, dict) else result


def _with_a_sum(m: Machine, given: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, Any]:
    """In the place of the program's own reduction, or of one that is not known. A mean has the same shape."""
    reduction = given[2] if len(given) > 2 else options.get("reduction", "")
    if isinstance(reduction, str) and reduction != "mean":
        return given, options
    hand_over(m, reduction)
    return given[:2], options | {"reduction": lambda x, axes: x.sum(axes)}


def _stand_in(m: Machine, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_stand_in(m, item) for item in value])
    if isinstance(value, Ndarray):
        return m.stand_ins.from_array(value)
    if isinstance(value, Opaque):
        if type(value) is Several or value.sort is not Sort.NUMBER:
            raise Undecided
        return m.sizes.size_of(value)
    return value


def _as_arrays(m: Machine, result: Any) -> Any:
    if type(result) in (list, tuple):
        return type(result)([_as_arrays(m, item) for item in result])
    return Ndarray(result.shape, None) if isinstance(result, Tensor) else result
