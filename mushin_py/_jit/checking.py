"""`check=True`: a plain call that is taken back, and then the replay, which must agree with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mushin_py._errors import JitError
from mushin_py._graph.cells import Cell, replacing
from mushin_py._graph.tape import Value
from mushin_py._jit.arguments import is_array
from mushin_py._jit.places import is_atom
from mushin_py._runtime.state import compute, read
from mushin_py._tensor import Tensor, as_array, value_of
from mushin_py._transforms.calls import muted
from mushin_py._transforms.trees import leaves

#: By the bytes of an element: how far fused kernels may round apart, as a share of a tensor's largest one.
_TOLERANCES = {1: 0.25, 2: 0.05, 4: 1e-3, 8: 1e-7}
#: A gradient this much smaller than the largest is rounding noise, which Adam scales up to a whole step.
_NOISE = 1e-4


def checked(
    name: str, cells: Sequence[Cell[Any]], plain: Callable[[], Any], replay: Callable[[], Any]
) -> Any:
    """`replay()`. If that differs from `plain()`, in its result or in `cells`, those stay as they were."""
    # While this holds the old Values, nothing overwrites their memory.
    before = [cell.content for cell in cells]
    restore = [replacing(list(cells), before) for _ in range(2)]
    try:
        muted.on = True
        expected = _elements(leaves(plain()))
        wanted = [cell.content for cell in cells]
    finally:
        muted.on = False
        restore[0]()
    result = replay()
    changed = [at for at, cell in enumerate(cells) if not (cell.content is wanted[at] is before[at])]
    fault = _in_results(_elements(leaves(result)), expected) or _in_state(
        [cells[at] for at in changed], [wanted[at] for at in changed]
    )
    if fault:
        restore[1]()
        raise JitError(
            f"a replay of the jitted function `{name}` differs from a plain call: {fault}. Neither has "
            "changed any tensor. The function depends on something that jit does not see: pass that as an "
            "argument"
        )
    return result


def _elements(things: list[Any]) -> list[Any]:
    things = [value_of(each) if isinstance(each, Tensor) else each for each in things]
    compute([each for each in things if type(each) is Value])
    return [
        read(each) if type(each) is Value else np.array(as_array(each)) if _is_numeric(each) else each
        for each in things
    ]


def _is_numeric(thing: object) -> bool:
    kind: type = type(thing)
    return is_array(kind) or isinstance(thing, int | float | np.number | np.bool_)


def _in_results(found: list[Any], expected: list[Any]) -> str | None:
    if len(found) != len(expected):
        return f"it returns {len(found)} values, and not {len(expected)}"
    faults = (_difference(*pair) for pair in zip(found, expected, strict=True))
    return next((f"result {at} {fault}" for at, fault in enumerate(faults) if fault), None)


def _in_state(cells: list[Cell[Any]], wanted: list[Any]) -> str | None:
    found, expected = _elements([cell.content for cell in cells]), _elements(wanted)
    by_cell: dict[object, Any] = dict(zip(cells, expected, strict=True))
    gradients = [by_cell.get(each.gradient) if type(each) is Value else None for each in wanted]
    floor = _NOISE * max([_largest(each) for each in gradients if each is not None], default=0.0)
    for new, old, gradient in zip(found, expected, gradients, strict=True):
        if gradient is not None and np.shape(new) == old.shape:
            new = np.where(np.abs(gradient) < floor, old, new)
        if fault := _difference(new, old, floor):
            return f"a part of the state, of shape {list(np.shape(old))}, {fault}"
    return None


def _largest(array: np.ndarray[Any, Any]) -> float:
    sizes = np.abs(array.astype(np.result_type(array.dtype, np.float64)))
    return float(sizes.max(initial=0.0, where=np.isfinite(sizes)))


def _difference(found: Any, expected: Any, floor: float = 0.0) -> str | None:
    if not (isinstance(found, np.ndarray) and isinstance(expected, np.ndarray)):
        is_same = type(found) is type(expected) and (not is_atom(found) or found == expected)
        return None if is_same else f"is {found!r}, and not {expected!r}"
    if found.shape != expected.shape:
        return f"has the shape {list(found.shape)}, and not {list(expected.shape)}"
    if found.dtype.kind in "biu" and expected.dtype.kind in "biu":
        agree = found == expected
    else:
        widths = [each.real.itemsize for each in (found, expected) if each.dtype.kind not in "biu"]
        allowed = max(_TOLERANCES[min(widths)] * _largest(expected), floor)
        found, expected = (each.astype(np.result_type(each.dtype, np.float64)) for each in (found, expected))
        agree = np.isclose(found, expected, rtol=0, atol=allowed, equal_nan=True)
    if agree.all():
        return None
    at = np.argmin(agree)
    return f"holds {found.flat[at]:.7g} where that has {expected.flat[at]:.7g}"
