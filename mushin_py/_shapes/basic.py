"""Rules for constructors, elementwise operations, reductions and operations along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index

from mushin_py._shapes.axes import (
    better,
    limit_rank,
    mismatch,
    normalize_axes,
    normalize_axis,
    product,
    refuse,
    replace,
)
from mushin_py._shapes.sizes import UNKNOWN, Shape, Size, Symbolic, Undecidable

_ACTIONS = {
    "add": "add {} and {}",
    "sub": "subtract {1} from {0}",
    "mul": "multiply {} and {} elementwise",
    "div": "divide {} by {}",
    "truediv": "divide {} by {}",
    "floordiv": "divide {} by {}",
    "mod": "divide {} by {}",
    "pow": "raise {} to {}",
    "maximum": "take the maximum of {} and {}",
    "minimum": "take the minimum of {} and {}",
    "where": "choose between {} and {}",
    "clamp": "clamp {} to {}",
    "and": "combine {} and {}",
    "or": "combine {} and {}",
    "xor": "combine {} and {}",
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), "compare {} with {}"),
}


def whole(size: Size) -> Size:
    """A NumPy integer as a plain one. A float is a `TypeError`."""
    if type(size) is int or isinstance(size, Symbolic):
        return size
    # A size that varies under jit stays so.
    return size.as_size() if hasattr(type(size), "as_size") else index(size)  # type: ignore[attr-defined]


def differ(a: Size, b: Size) -> bool:
    """`a != b`. Under jit, varying sizes may be equal by their example, as 2 * (T // 2) and T are."""
    return a != b and not any(hasattr(x, "assume_equal") and x.assume_equal(y) for x, y in ((a, b), (b, a)))


def create(*sizes: Size) -> Shape:
    """`zeros`, `ones`, `full` and the random constructors."""
    sizes = tuple([whole(size) for size in sizes])
    for size in sizes:
        if size < 0:
            raise refuse("make a tensor of shape {}", f"{size} is negative", sizes)
    return limit_rank(sizes)


def eye(n: Size, m: Size | None = None) -> Shape:
    """`[n, m]`, square by default."""
    return create(n, n if m is None else m)


def arange(start: Size, stop: Size | None = None, step: Size = 1) -> Shape:
    """The length of a range of integers."""
    if stop is None:
        start, stop = 0, start
    if 0 <= step <= 0:  # unlike `==`, this guards a varying step
        raise refuse("make a range", "the step is 0")
    length = (start - stop - step - 1) // -step if step < 0 else (stop - start + step - 1) // step
    return (0 if length < 0 else length,)


def assert_shape(shape: Shape, *sizes: Size) -> Shape:
    """`sizes`, which `shape` must equal. This is how a program says that two symbols are the same size."""
    if shape != sizes:
        numbers = (
            [UNKNOWN if isinstance(size, Symbolic) else size for size in one] for one in (shape, sizes)
        )
        if reason := mismatch(*numbers):
            raise refuse("take {} as {}", reason, shape, sizes)
    return sizes


def same(a: Shape, b: Shape, action: str = "match {} with {}") -> Shape:
    """The one shape of two operands that do not broadcast."""
    if a == b:
        return a
    if reason := mismatch(a, b):
        raise refuse(action, reason, a, b)
    return tuple([better(left, right) for left, right in zip(a, b, strict=True)])


def broadcast(a: Shape, b: Shape, name: str = "broadcast") -> Shape:
    """Two operands of the elementwise operation `name`: `add`, `sub`, `mul`, `div`, `lt`, `maximum`..."""
    if a == b or not b:
        return a
    if not a:
        return b
    result = try_broadcast(a, b)
    if isinstance(result, str):
        raise refuse(_ACTIONS.get(name, "broadcast {} with {}"), result, a, b)
    return result


def try_broadcast(a: Shape, b: Shape) -> Shape | str:
    """The broadcast shape, or the reason why there is none."""
    result = list(a if len(a) >= len(b) else b)
    for axis in range(-1, -1 - min(len(a), len(b)), -1):
        left, right = a[axis], b[axis]
        if left == right or right == 1:
            result[axis] = left
        elif left == 1:
            result[axis] = right
        elif left != right:
            return f"{left} != {right}"
        elif left != 1 or right != 1:
            result[axis] = better(left, right) if left != 1 and right != 1 else left if left != 1 else right
        else:
            result[axis] = UNKNOWN
    return tuple(result)


def broadcast_all(*shapes: Shape, name: str = "broadcast") -> Shape:
    """Any number of operands of an elementwise operation."""
    result: Shape = ()
    for shape in shapes:
        result = broadcast(result, shape, name)
    return result


def where(condition: Shape, a: Shape, b: Shape) -> Shape:
    """All three broadcast."""
    return broadcast(condition, broadcast(a, b, "where"))


def reduce(
    shape: Shape,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    name: str = "reduce",
) -> Shape:
    """`sum`, `mean`, `prod`, `logsumexp`, `norm`, `any`, `all`, `var` and `std`."""
    if axis is None:
        return (1,) * len(shape) if keepdims else ()
    axes = normalize_axes(shape, axis, name)
    if keepdims:
        return tuple([1 if position in axes else size for position, size in enumerate(shape)])
    return tuple([size for position, size in enumerate(shape) if position not in axes])


def extremum(
    shape: Shape,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    name: str = "reduce",
) -> Shape:
    """`max`, `min`, `argmax` and `argmin`, which have no value over no elements."""
    for position in normalize_axes(shape, axis, name):
        if shape[position] < 1:
            raise refuse(f"{name} {{}} along axis {position}", "it is empty", shape)
    return reduce(shape, axis, keepdims, name)


def along(shape: Shape, axis: int = -1, name: str = "work on") -> Shape:
    """`softmax`, `log_softmax`, `sort` and `argsort`: the shape is kept."""
    normalize_axis(shape, axis, name)
    return shape


def cumsum(shape: Shape, axis: int | None = None, name: str = "cumsum") -> Shape:
    """Also `cumprod`. The shape is kept, but without an axis the tensor is flattened first."""
    return (product(shape),) if axis is None else along(shape, axis, name)


def topk(shape: Shape, k: Size, axis: int = -1) -> Shape:
    """The shape of both the values and the indices."""
    axis = normalize_axis(shape, axis, "take the top of")
    if k < 0 or k > shape[axis]:
        raise refuse(f"take the top {k} of {{}} along axis {axis}", f"it has {shape[axis]} elements", shape)
    return replace(shape, axis, whole(k))


def categorical(logits: Shape, axis: int = -1) -> Shape:
    """One draw for each row of logits."""
    return extremum(logits, axis, name="sample from")


def count_rows(*columns: Shape) -> Size:
    """The length of a data set, whose columns `batches` cuts alike."""
    if () in columns or len({shape[0] for shape in columns}) > 1:
        listed = " with ".join(["{}"] * len(columns))
        raise refuse(f"batch {listed}", "each needs a first axis, and of the same length", *columns)
    return columns[0][0]


def item(shape: Shape) -> Shape:
    """Reading one number needs one element."""
    for size in shape:
        if size != 1:
            raise refuse("read {} as one number", f"{size} != 1", shape)
    return ()


def require_known(size: Size) -> None:
    """Give up where the rank of a result depends on an unknown size."""
    if size is UNKNOWN or not (size == 1 or size != 1):
        raise Undecidable
