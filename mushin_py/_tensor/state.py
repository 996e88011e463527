"""The one way in which a tensor changes: a leaf or a buffer is given a new value."""

from __future__ import annotations

from mushin_py import _shapes as shapes
from mushin_py._dtypes import boolean
from mushin_py._errors import DTypeError
from mushin_py._graph.cells import current
from mushin_py._graph.tape import Value, tracked_inputs
from mushin_py._ops.sources import detached
from mushin_py._runtime.state import commit
from mushin_py._tensor.base import HasValue, TensorBase, value_of
from mushin_py._tensor.operands import checked, common_dtype, converted, is_tensor, operand_shape


def is_leaf(value: Value) -> bool:
    return value.gradient is not None and not (value.inputs and tracked_inputs(value))


def replacement(target: HasValue, data: object) -> Value:
    """What to `commit` to the cell of `target` for it to hold `data`. A leaf keeps its gradient.

    The shape must be the same, and so must a tensor's type. Other data is converted, but never to a
    lesser sort: floats to integers, or integers to booleans.
    """
    old, new = value_of(target), checked(data)
    shapes.same(operand_shape(new), old.shape, "assign {} to {}")
    dtype = common_dtype((new,))
    if is_tensor(new):
        fits = dtype is old.dtype
    else:
        fits = old.dtype.is_floating or dtype is boolean or not (dtype.is_floating or old.dtype is boolean)
    if not fits:
        raise DTypeError(f"cannot assign {dtype} to {old.dtype}: convert it with `astype` first")
    return detached(converted(new, old.dtype), like=old)


def note_assignment(new: Value, data: object) -> None:
    """Tell a transform that is running of a leaf whose tape has been cut off from that of `data`."""
    if current.assignments is not None and new.tracked and isinstance(data, TensorBase):
        current.assignments[new] = value_of(data)


def assign(target: HasValue, data: object) -> None:
    note_assignment(new := replacement(target, data), data)
    commit({target._cell: new})
