"""What every rule needs: axes, comparison of shapes, and the wording of errors."""

from collections.abc import Iterable, Sequence
from operator import index

from mushin_py._errors import ShapeError
from mushin_py._shapes.sizes import UNKNOWN, Shape, Size, vagueness

MAX_RANK = 16


def format_shape(shape: Iterable[object]) -> str:
    """A shape as errors show it: `[32, 784]`."""
    return f"[{', '.join(map(str, shape))}]"


def refuse(action: str, reason: str, *shapes: Iterable[object]) -> ShapeError:
    """The error `cannot <action>: <reason>`, with a shape in place of each `{}` of the action."""
    return ShapeError(f"cannot {action.format(*map(format_shape, shapes))}: {reason}")


def normalize_axis(shape: Sequence[Size], axis: int, name: str = "use", extra: int = 0) -> int:
    """`axis` counted from the front. `extra` is the number of axes that the operation `name` inserts."""
    rank = len(shape) + extra
    if -rank <= axis < rank:
        return index(axis) % rank
    allowed = f"the axes are {-rank} to {rank - 1}" if rank else "a scalar has no axes"
    raise refuse(f"{name} {{}} along axis {axis}", allowed, shape)


def normalize_axes(
    shape: Sequence[Size], axis: int | Sequence[int] | None, name: str = "use"
) -> tuple[int, ...]:
    """The distinct axes that `axis` names, in increasing order. None names them all."""
    if axis is None:
        return tuple(range(len(shape)))
    if isinstance(axis, int) or not isinstance(axis, Sequence):
        return (normalize_axis(shape, axis, name),)
    axes = sorted({normalize_axis(shape, one, name) for one in axis})
    if len(axes) != len(axis):
        raise refuse(f"{name} {{}} along axes {tuple(axis)}", "an axis is repeated", shape)
    return tuple(axes)


def require_rank(shape: Sequence[Size], least: int, name: str) -> None:
    """Refuse a shape with fewer than `least` axes."""
    if len(shape) < least:
        raise refuse(f"{name} {{}}", f"it needs at least {least} {'axis' if least == 1 else 'axes'}", shape)


def limit_rank(shape: Shape) -> Shape:
    """`shape`, unless it has too many axes."""
    if len(shape) > MAX_RANK:
        raise refuse("make a tensor of shape {}", f"it has more than {MAX_RANK} axes", shape)
    return shape


def mismatch(a: Sequence[Size], b: Sequence[Size]) -> str | None:
    """Why the two shapes are certainly not the same, if they are not."""
    if len(a) != len(b):
        return f"rank {len(a)} != rank {len(b)}"
    for left, right in zip(a, b, strict=True):
        if left != right:
            return f"{left} != {right}"
    return None


def better(a: Size, b: Size) -> Size:
    """Of two sizes that must be equal, the one that says more."""
    return b if vagueness(b) < vagueness(a) else a


def replace(shape: Shape, axis: int, size: Size) -> Shape:
    """`shape` with another size at `axis`, which is counted from the front."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def product(sizes: Iterable[Size]) -> Size:
    """The number of elements."""
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def smaller(a: Size, b: Size) -> Size:
    """The minimum, which is unknown unless the two can be compared."""
    return a if a <= b else b if b <= a else UNKNOWN
