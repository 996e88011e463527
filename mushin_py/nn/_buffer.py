"""State that is not trained."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from mushin_py._graph.cells import Cell
from mushin_py._graph.tape import Value
from mushin_py._tensor import AnyTensor, Array, Constant, Scalar, Tensor, assign, value_of
from mushin_py._tensor.base import Shape


class _Inherited(Cell[Value]):
    """That of a Buffer which is one only because it came of `+=` on another."""

    __slots__ = ("origin",)

    #: The id of that other's Cell.
    origin: int


def after_in_place(old: Any, new: Any) -> Any:
    """What a module's attribute is to be, which was `old` and is set to `new`.

    `self.count += 1` assigns to the Buffer, which jit can replay. No other attribute becomes state by `+=`.
    """
    if not (isinstance(new, Buffer) and type(new._cell) is _Inherited):
        return new
    is_own = isinstance(old, Buffer) and old._cell.id == new._cell.origin
    if is_own and (old.shape, old.dtype) == (new.shape, new.dtype):
        old.assign(new)
        return old
    return new.freeze()


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    """`buffer += x` gives a new Buffer, so that a list or a dict which held the old one still holds state."""

    def method(self: Any, other: Any) -> Any:
        result = getattr(self, f"__{name}__")(other)
        if type(result) is Constant:
            result = holding(result, type(self))
            result._cell = _Inherited(result._cell.content)
            result._cell.origin = self._cell.id
        return result

    return method


class Buffer(Constant[*Shape]):
    """A Constant that can be replaced, such as a running mean. A module's `state_dict` includes it."""

    __slots__ = ()

    def assign(self, value: Tensor[*Shape] | Array | Scalar | Sequence[Any]) -> None:
        """Replace the elements, by others of the same shape and type. Earlier results keep the old ones."""
        assign(self, value)

    if not TYPE_CHECKING:
        __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "sub", "mul", "truediv"))
        __ifloordiv__, __imod__, __ipow__, __imatmul__ = map(_in_place, ("floordiv", "mod", "pow", "matmul"))
        __iand__, __ior__, __ixor__ = map(_in_place, ("and", "or", "xor"))


class FrozenParameter(Buffer[*Shape]):
    """What stands in a model where a leaf was before it was frozen, and can become one again."""

    __slots__ = ()
    _was_leaf = True


class PackedBuffer(Buffer[*Shape]):
    """Part of a quantized weight, whose type `model.astype` leaves alone."""

    __slots__ = ()


class PackingRecord(PackedBuffer[*Shape]):
    """The bits, the group size and the width of a quantized weight, which a loaded state must agree with."""

    __slots__ = ()


AnyBuffer = TypeVar("AnyBuffer", bound=Buffer)


def snapshot(tensor: AnyTensor, kind: type[AnyBuffer]) -> AnyBuffer:
    """The elements of `tensor` as they stand, uncopied, in a buffer of their own."""
    return holding(tensor.freeze(), kind)


def holding(constant: AnyTensor, kind: type[AnyBuffer]) -> AnyBuffer:
    """Like `snapshot`, but a loop's carry that comes to depend on Variables keeps its derivative."""
    result = object.__new__(kind)
    result._cell = Cell(value_of(constant))
    return result
