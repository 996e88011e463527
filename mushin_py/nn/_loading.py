"""Putting a state dict into a model, whole or not at all."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mushin_py._dtypes import int8, int32, int64, uint8
from mushin_py._errors import CheckpointError, DTypeError, ShapeError
from mushin_py._graph.cells import Cell, current, replacing
from mushin_py._graph.tape import Value
from mushin_py._ops.sources import detached, leaf
from mushin_py._runtime.pieces import pieces
from mushin_py._runtime.state import commit, read
from mushin_py._shapes import format_shape
from mushin_py._tensor import AnyTensor, Tensor, Variable, replacement, value_of
from mushin_py._tensor.operands import as_value, cast_whole, checked, operand_shape
from mushin_py._tensor.state import note_assignment
from mushin_py.nn._buffer import FrozenParameter, PackedBuffer, PackingRecord
from mushin_py.nn._initial_values import is_unloaded


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load(
    targets: Mapping[str, AnyTensor], state: Mapping[str, object], strict: bool, assign: bool
) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"a state dict maps names to tensors, as mu.load gives: not a {type(state).__name__}")
    changes: dict[Cell[Any], Value] = {}
    sources: dict[AnyTensor, str] = {}
    problems = []
    for key, target in targets.items():
        if key not in state:
            continue
        first = sources.setdefault(target, key)
        try:
            new = _fitted(target, state[key], assign)
        except (ShapeError, DTypeError, OverflowError) as error:
            problems.append(f"{key}: {error}")
            continue
        note_assignment(new, state[key])
        if _differ(changes.setdefault(target._cell, new), new):
            problems.append(f"{key}: the model ties it to {first}, but the two hold different values")
    # A file holds tied weights under only one of their keys.
    missing = [key for key, target in targets.items() if target not in sources]
    unexpected = [key for key in state if key not in targets]
    if strict:
        named = {"missing": missing, "unexpected": unexpected}
        problems[:0] = [f"{sort} keys: {', '.join(map(str, keys))}" for sort, keys in named.items() if keys]
    nested = [
        key for key in unexpected if isinstance(inner := state[key], Mapping) and set(missing) & set(inner)
    ]
    if (
        advice := f"the weights are one level down: load `state[{nested[0]!r}]`"
        if nested
        else _misplaced(missing, unexpected)
    ):
        if strict:
            problems.insert(0, advice)
        elif len(missing) == len(targets):
            warnings.warn(f"nothing was loaded: {advice}", stacklevel=3)
    if problems:
        raise CheckpointError(
            "\n  ".join(["the state does not fit the model, which is unchanged:", *problems])
        )
    if unloaded := [key for key in missing if is_unloaded(value_of(targets[key]))]:
        warnings.warn(
            f"these were made under nn.skip_init, and cannot be used until loaded: {', '.join(unloaded)}",
            stacklevel=3,
        )
    # A snapshot from before a model was loaded can be put back too, though there is nothing to compute.
    empty = {cell: new for cell, new in changes.items() if current.recorder is None and is_unloaded(new)}
    commit({cell: new for cell, new in changes.items() if cell not in empty})
    replacing(list(empty), list(empty.values()))()
    return IncompatibleKeys(missing, unexpected)


def _misplaced(missing: list[str], unexpected: list[str]) -> str | None:
    """What to do if the keys only differ by a prefix, as those of a wrapped model do."""
    given = set(map(str, unexpected))
    for longer, shorter in ((given, set(missing)), (set(missing), given)):
        example = min(shorter, default="")
        for prefix in sorted(key.removesuffix(example) for key in longer if key.endswith(f".{example}")):
            if all(prefix + key in longer for key in shorter):
                if longer is given:
                    wrapper = ", as PyTorch's DistributedDataParallel leaves them" * (prefix == "module.")
                    remedy = f"{{key.removeprefix({prefix!r}): value for key, value in state.items()}}"
                    return f"the state's keys begin with {prefix!r}{wrapper}: load `{remedy}`"
                return f"the model's keys begin with {prefix!r}: load the state into that part of it"
    return None


def _fitted(target: AnyTensor, data: object, assign: bool) -> Value:
    ready = checked(data)
    if (shape := operand_shape(ready)) != target.shape:
        raise ShapeError(
            f"its shape is {format_shape(shape)}, and the model's is {format_shape(target.shape)}"
        )
    if isinstance(target, PackingRecord) and current.recorder is None:
        given, own = np.asarray(ready).tolist(), target.tolist()
        if given != own:
            words = "bits={}, group_size={} and a width of {}"
            raise ShapeError(f"it was quantized with {words.format(*given)}, not {words.format(*own)}")
    if isinstance(target, PackedBuffer) and getattr(ready, "dtype", None) is not target.dtype:
        # Plain `mu.load` widens codes and scales, which must be small again.
        assign = False
    if not isinstance(ready, Tensor):
        return _taken(target, as_value(ready)) if assign else replacement(target, ready)
    value = value_of(ready)
    if assign:
        return _taken(target, value)
    if target.dtype.is_floating or (value.dtype in (int8, uint8) and target.dtype in (int32, int64)):
        # As in PyTorch, the model decides the precision.
        return detached(cast_whole(value, target.dtype), like=value_of(target))
    if target.dtype in (int8, uint8) and value.dtype.is_integer and value.dtype is not target.dtype:
        # Plain `mu.load` widens bytes. As an array they are checked, so that none wraps around.
        return replacement(target, read(value))
    return replacement(target, ready)


def _taken(target: AnyTensor, value: Value) -> Value:
    """`value` as it is, to be stored in the cell of `target`."""
    old = value_of(target)
    if value.dtype is old.dtype:
        return detached(value, like=old)
    if isinstance(target, Variable | FrozenParameter) and not value.dtype.is_floating:
        raise DTypeError(f"it is {value.dtype}, and a parameter is floating")
    if current.recorder is not None:
        raise DTypeError(f"cannot turn {old.dtype} into {value.dtype} inside {current.recorder.name}")
    # The gradient so far is of the old type, so it stays behind.
    return leaf(value) if old.tracked else detached(value)


def _differ(first: Value, second: Value) -> bool:
    """Whether two Values are known to differ. While jit records, their elements are not known."""
    if first.node is second.node or current.recorder is not None or all(map(is_unloaded, (first, second))):
        return False
    pairs = zip(pieces(first), pieces(second), strict=True)
    return first.dtype is not second.dtype or not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
