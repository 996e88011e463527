"""Tensor, and its two kinds."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final, Generic, Literal, NoReturn, Self, TypeAlias, overload

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, ExactType, FloatType
from mushin_py._errors import DeviceError, DTypeError, JitError, MushinError, user_line
from mushin_py._graph.cells import Cell
from mushin_py._graph.numbers import live
from mushin_py._graph.tape import Value, thread
from mushin_py._ops.sources import from_array, leaf, literal, rounded, stop_gradient, zeros_like
from mushin_py._runtime import gradients
from mushin_py._runtime.devices import is_forked
from mushin_py._runtime.state import read
from mushin_py._tensor import state
from mushin_py._tensor.base import Array, Kind, Kinds, Scalar, Shape, Unknown, shape_of, spelled_out, value_of
from mushin_py._tensor.comparisons import Comparisons
from mushin_py._tensor.complex import ComplexMethods
from mushin_py._tensor.elementwise import ElementwiseMethods
from mushin_py._tensor.indexing import Indexing
from mushin_py._tensor.intake import as_dtype, as_floating
from mushin_py._tensor.movement import Movement
from mushin_py._tensor.operands import cast_whole, checked, common_dtype, converted, operand_shape
from mushin_py._tensor.operators import Operators
from mushin_py._tensor.pushing import push_unary, wrap
from mushin_py._tensor.reading import Reading
from mushin_py._tensor.reductions import Reductions
from mushin_py._tensor.sequences import Sequences
from mushin_py._tensor.tape import Tape, tape_of
from mushin_py._tensor.updates import Indexer


class Tensor(
    Operators,
    Comparisons[*Shape],
    ElementwiseMethods,
    ComplexMethods,
    Reductions,
    Sequences[*Shape],
    Movement,
    Indexing,
    Reading,
    Generic[*Shape],
):
    """An immutable array on the device, of either kind: annotate with it where the kind does not matter."""

    __slots__ = ()

    def __init__(self, data: object, dtype: DType | None = None) -> None:
        raise TypeError("a Tensor is of one kind or the other: make a mu.Constant or a mu.Variable")

    if TYPE_CHECKING:

        @property
        def _kind(self) -> AnyTensor: ...
        @property
        def _kind_beside_tensor(self) -> AnyTensor: ...
        @property
        def _kind_is_known(self) -> Literal[False]: ...

    @property
    def shape(self) -> tuple[*Shape]:
        """The size of each axis."""
        shape = shape_of(self)
        return shape if thread.sized is None else tuple(map(live, shape))  # type: ignore[return-value]

    @property
    def at(self) -> Indexer[Self]:
        """`x.at[index].set(values)` is a new tensor, as are `add`, `mul`, `max` and `min`.

        `index` is anything that `x[index]` takes. When nothing else can read the old elements, as in
        `buffer.assign(buffer.at[index].set(values))`, no copy is made.
        """
        return Indexer(self)

    def freeze(self) -> Constant[*Shape]:
        """The same elements as a Constant, which derivatives stop at. Nothing is copied."""
        return wrap(stop_gradient(value_of(self)))

    def unfreeze(self) -> Variable[*Shape]:
        """The same elements as a new leaf Variable. Nothing is copied."""
        if not self.dtype.is_floating:
            raise DTypeError(f"cannot unfreeze {self.dtype}: a Variable is floating, so use `astype` first")
        return wrap(leaf(value_of(self)))

    @overload
    def astype(self, dtype: FloatType) -> Self: ...
    @overload
    def astype(self, dtype: ExactType) -> Constant[*Shape]: ...
    @overload
    def astype(self, dtype: DType) -> Tensor[*Shape]: ...
    def astype(self, dtype: DType) -> Tensor[*Shape]:
        """The elements in another type. An integer or boolean result is a Constant.

        Floats round toward zero and stop at the integer type's limits, and NaN becomes 0.
        """
        return push_unary("astype", cast_whole, self, as_dtype(dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        value = value_of(self)
        gradient = _gradient(value)
        try:
            arrays = read(value), gradient and read(gradient)
        except DeviceError as error:
            if not is_forked() or threading.current_thread() is threading.main_thread():
                raise
            # A queue's own thread would drop the error, and leave the receiver waiting for ever.
            return _raise, (error,)
        return _unpickle, (type(self), *arrays), getattr(self, "__dict__", None)

    def __copy__(self) -> Self:
        # Values never change, so a copy can share the elements.
        value = value_of(self)
        return _restored(type(self), stop_gradient(value), _gradient(value))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()


class Constant(Tensor[*Shape]):
    """A tensor that is on no tape: data, labels, masks, and whatever is computed from such alone."""

    __slots__ = ()

    def __init__(self, data: object, dtype: DType | None = None) -> None:
        """Copy a number, nested list, array or tensor.

        Floating data becomes float32 unless `dtype` says otherwise, but a tensor keeps its type.
        """
        ready = checked(data)
        value = rounded(converted(ready, common_dtype((ready,)) if dtype is None else as_dtype(dtype)))
        self._cell = Cell(stop_gradient(value) if value.tracked or value.scope else value)

    if TYPE_CHECKING:

        @property
        def _kind(self) -> AnyConstant: ...
        @property
        def _kind_is_known(self) -> Literal[True]: ...  # type: ignore[override]
        def astype(self, dtype: DType) -> Self: ...

    else:

        def __array_function__(self, function, types, arguments, options):
            # Otherwise `np.mean(x)` would call our `mean` with NumPy's options. A Variable is left to fail
            # there, since its derivative would be lost.
            arrays = tuple(np.asarray(each) if isinstance(each, Tensor) else each for each in arguments)
            return np.empty(0).__array_function__(function, (np.ndarray,), arrays, options)


class Variable(Tensor[*Shape]):
    """A floating tensor that is tracked on a tape, so that it can be differentiated."""

    __slots__ = ()

    def __init__(self, data: object, dtype: FloatType | None = None) -> None:
        """Copy a number, nested list, array or tensor into a new leaf.

        It is float32 unless `dtype` says otherwise, but a floating tensor keeps its type.
        """
        ready = checked(data)
        chosen = (
            common_dtype((ready,), floating=True)
            if dtype is None
            else as_floating(dtype, "a Variable", or_complex=True)
        )
        self._cell = Cell(leaf(converted(ready, chosen)))

    if TYPE_CHECKING:

        @property
        def _kind(self) -> AnyVariable: ...
        @property
        def _kind_is_known(self) -> Literal[True]: ...  # type: ignore[override]
        @property
        def _kind_beside_tensor(self) -> AnyVariable: ...
        @property
        def dtype(self) -> FloatType: ...

    def backward(self, cotangent: Tensor[*Shape] | Array | Scalar | None = None) -> None:
        """Add to the gradient of every leaf that this depends on. `cotangent` defaults to ones."""
        value = value_of(self)
        if cotangent is None:
            if value.dtype.is_complex:
                raise DTypeError(f"backward needs a real loss, not {value.dtype}: take `.abs()` or `.real`")
            gradients.backward(value, literal(1, value.dtype, value.shape))
            return
        ready = checked(cotangent)
        shapes.same(value.shape, operand_shape(ready), "differentiate {} with a cotangent of {}")
        gradients.backward(value, stop_gradient(converted(ready, value.dtype)))

    @property
    def grad(self) -> Constant[*Shape]:
        """A snapshot of the gradient so far: zeros while `has_grad` is false."""
        value = value_of(self)
        if value.gradient is None:
            raise MushinError(
                "this Variable is not a leaf, so it keeps no gradient: call retain_grad() before backward()"
            )
        return wrap(value.gradient.get() or zeros_like(value))

    @property
    def has_grad(self) -> bool:
        """Whether `backward` has left a gradient here since it was last cleared."""
        return _gradient(value_of(self)) is not None

    @property
    def is_leaf(self) -> bool:
        """Whether a tape starts here. Only a leaf can be assigned to."""
        return state.is_leaf(value_of(self))

    def retain_grad(self) -> None:
        """Make later calls of `backward` keep this Variable's gradient, as they do a leaf's."""
        value = value_of(self)
        if value.gradient is None:
            value.gradient = Cell(None)

    def reset(self) -> None:
        """Clear the gradient of every leaf that this depends on."""
        gradients.reset(value_of(self))

    def assign(self, value: Tensor[*Shape] | Array | Scalar | Sequence[Any]) -> None:
        """Replace this leaf's elements, and keep its gradient. Earlier results keep the old elements."""
        if not self.is_leaf:
            raise MushinError("cannot assign to a Variable that is the result of an operation: it is no leaf")
        state.assign(self, value)

    @property
    def tape(self) -> Tape:
        """The operations that led here, oldest first."""
        return tape_of(value_of(self))

    if not TYPE_CHECKING:

        def _in_place(self, other):
            if self.is_leaf:
                raise TypeError(
                    "an in-place operator on a leaf would only rebind the name, and train nothing: write "
                    "`w.assign(w - step)` to change the leaf, or `y = w - step` for a new result"
                )
            return NotImplemented

        __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = _in_place
        __imod__ = __ipow__ = __imatmul__ = _in_place


#: For a ufunc, the method of its first operand, and that of its second, that does the same.
_UFUNC_METHODS: Final = {
    "add": ("__add__", "__radd__"),
    "subtract": ("__sub__", "__rsub__"),
    "multiply": ("__mul__", "__rmul__"),
    "divide": ("__truediv__", "__rtruediv__"),
    "floor_divide": ("__floordiv__", "__rfloordiv__"),
    "remainder": ("__mod__", "__rmod__"),
    "power": ("__pow__", "__rpow__"),
    "matmul": ("__matmul__", "__rmatmul__"),
    "bitwise_and": ("__and__", "__rand__"),
    "bitwise_or": ("__or__", "__ror__"),
    "bitwise_xor": ("__xor__", "__rxor__"),
    "equal": ("__eq__", "__eq__"),
    "not_equal": ("__ne__", "__ne__"),
    "less": ("__lt__", "__gt__"),
    "less_equal": ("__le__", "__ge__"),
    "greater": ("__gt__", "__lt__"),
    "greater_equal": ("__ge__", "__le__"),
    "absolute": ("abs", ""),
    **{name: (name, "") for name in ("cos", "exp", "expm1", "log", "log1p", "sin", "sqrt", "square", "tanh")},
}


class ArrayInput(Constant[*Shape]):
    """What jit passes in the place of a NumPy array: it combines with tensors as that array would."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            if method == "__call__" and not options and ufunc.__name__ in _UFUNC_METHODS:
                own, reflected = _UFUNC_METHODS[ufunc.__name__]
                if inputs[0] is self:
                    return getattr(self, own)(*inputs[1:])
                return getattr(self, reflected)(inputs[0])
            raise JitError(
                f"{user_line()}: np.{ufunc.__name__} cannot run on an argument of a jitted function: call it "
                "outside, or use the operations of mu.Constant(array)"
            )

        # These two mean something else to NumPy.
        @property
        def T(self):
            return self.transpose()

        def transpose(self, *axes):
            return self.permute(*(spelled_out(axes) or reversed(range(len(shape_of(self))))))


Kinds.Variable, Kinds.Constant, Kinds.ArrayInput = Variable, Constant, ArrayInput

AnyTensor: TypeAlias = Tensor[*tuple[Unknown, ...]]
AnyConstant: TypeAlias = Constant[*tuple[Unknown, ...]]
AnyVariable: TypeAlias = Variable[*tuple[Unknown, ...]]
#: What counts as a Constant in the kind table, and all that may stand beside a tensor.
ConstantLike: TypeAlias = AnyConstant | Array | Scalar
Operand: TypeAlias = AnyTensor | Array | Scalar


def _gradient(value: Value) -> Value | None:
    return None if value.gradient is None else value.gradient.get()


def _restored(kind: type[Kind], value: Value, gradient: Value | None) -> Kind:
    """A copy of a Variable is a leaf, with the original's gradient but not its tape."""
    if issubclass(kind, Variable):
        value = leaf(value)
        value.gradient = Cell(gradient)
    tensor = object.__new__(kind)
    tensor._cell = Cell(value)
    return tensor


def _raise(error: Exception) -> NoReturn:
    raise error


def _unpickle(kind: type[Any], elements: Array, gradient: Array | None) -> Any:
    dtype = as_dtype(elements.dtype)
    return _restored(
        kind, from_array(elements, dtype), None if gradient is None else from_array(gradient, dtype)
    )
