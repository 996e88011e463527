"""The arithmetic operators.

Each has one overload for every sort of right operand: a scalar keeps the shape and the kind, a Variable
gives a Variable, a Constant keeps the kind, and beside a tensor of unknown kind only a Variable stays one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, overload

from mushin_py._graph.cells import Stateful
from mushin_py._tensor import arithmetic
from mushin_py._tensor.base import Array, HasKind, HasKindBesideTensor, Kind, OfEitherKind, Scalar, TensorBase
from mushin_py._tensor.products import matmul
from mushin_py._tensor.pushing import push_elementwise, push_unary

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyVariable


class Operators(TensorBase):
    __slots__ = ()

    def __neg__(self) -> Self:
        return push_unary("neg", arithmetic.negate, self)

    def __pos__(self) -> Self:
        return push_unary("copy", lambda x: x, self)

    def __abs__(self) -> Self:
        return push_unary("abs", arithmetic.absolute, self)

    @overload
    def __add__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __add__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __add__(self: HasKind[Kind], other: AnyConstant | Array) -> Kind: ...
    @overload
    def __add__(self: HasKindBesideTensor[Kind], other: OfEitherKind) -> Kind: ...
    def __add__(self: Any, other: object) -> TensorBase:
        return push_elementwise("add", arithmetic.add, self, other)

    @overload
    def __radd__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __radd__(self: HasKind[Kind], other: Array) -> Kind: ...
    def __radd__(self: Any, other: object) -> TensorBase:
        return push_elementwise("add", arithmetic.add, other, self)

    @overload
    def __sub__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __sub__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __sub__(self: HasKind[Kind], other: AnyConstant | Array) -> Kind: ...
    @overload
    def __sub__(self: HasKindBesideTensor[Kind], other: OfEitherKind) -> Kind: ...
    def __sub__(self: Any, other: object) -> TensorBase:
        return push_elementwise("sub", arithmetic.subtract, self, other)

    @overload
    def __rsub__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __rsub__(self: HasKind[Kind], other: Array) -> Kind: ...
    def __rsub__(self: Any, other: object) -> TensorBase:
        return push_elementwise("sub", arithmetic.subtract, other, self)

    @overload
    def __mul__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __mul__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __mul__(self: HasKind[Kind], other: AnyConstant | Array) -> Kind: ...
    @overload
    def __mul__(self: HasKindBesideTensor[Kind], other: OfEitherKind) -> Kind: ...
    def __mul__(self: Any, other: object) -> TensorBase:
        return push_elementwise("mul", arithmetic.multiply, self, other)

    @overload
    def __rmul__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __rmul__(self: HasKind[Kind], other: Array) -> Kind: ...
    def __rmul__(self: Any, other: object) -> TensorBase:
        return push_elementwise("mul", arithmetic.multiply, other, self)

    @overload
    def __truediv__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __truediv__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __truediv__(self: HasKind[Kind], other: AnyConstant | Array) -> Kind: ...
    @overload
    def __truediv__(self: HasKindBesideTensor[Kind], other: OfEitherKind) -> Kind: ...
    def __truediv__(self: Any, other: object) -> TensorBase:
        return push_elementwise("div", arithmetic.divide, self, other, floating=True)

    @overload
    def __rtruediv__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __rtruediv__(self: HasKind[Kind], other: Array) -> Kind: ...
    def __rtruediv__(self: Any, other: object) -> TensorBase:
        return push_elementwise("div", arithmetic.divide, other, self, floating=True)

    @overload
    def __floordiv__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __floordiv__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __floordiv__(self: HasKind[Kind], other: AnyConstant | Array) -> Kind: ...
    @overload
    def __floordiv__(self: HasKindBesideTensor[Kind], other: OfEitherKind) -> Kind: ...
    def __floordiv__(self: Any, other: object) -> TensorBase:
        return push_elementwise("floordiv", arithmetic.floor_divide, self, other)

    @overload
    def __rfloordiv__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __rfloordiv__(self: HasKind[Kind], other: Array) -> Kind: ...
    def __rfloordiv__(self: Any, other: object) -> TensorBase:
        return push_elementwise("floordiv", arithmetic.floor_divide, other, self)

    @overload
    def __mod__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __mod__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __mod__(self: HasKind[Kind], other: AnyConstant | Array) -> Kind: ...
    @overload
    def __mod__(self: HasKindBesideTensor[Kind], other: OfEitherKind) -> Kind: ...
    def __mod__(self: Any, other: object) -> TensorBase:
        return push_elementwise("mod", arithmetic.remainder, self, other)

    @overload
    def __rmod__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __rmod__(self: HasKind[Kind], other: Array) -> Kind: ...
    def __rmod__(self: Any, other: object) -> TensorBase:
        return push_elementwise("mod", arithmetic.remainder, other, self)

    @overload
    def __pow__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __pow__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __pow__(self: HasKind[Kind], other: AnyConstant | Array) -> Kind: ...
    @overload
    def __pow__(self: HasKindBesideTensor[Kind], other: OfEitherKind) -> Kind: ...
    def __pow__(self: Any, other: object) -> TensorBase:
        return push_elementwise("pow", arithmetic.power_for(other), self, other)

    @overload
    def __rpow__(self, other: Scalar | complex) -> Self: ...
    @overload
    def __rpow__(self: HasKind[Kind], other: Array) -> Kind: ...
    def __rpow__(self: Any, other: object) -> TensorBase:
        return push_elementwise("pow", arithmetic.power, other, self)

    @overload
    def __matmul__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __matmul__(self: HasKind[Kind], other: AnyConstant | Array) -> Kind: ...
    @overload
    def __matmul__(self: HasKindBesideTensor[Kind], other: OfEitherKind) -> Kind: ...
    def __matmul__(self: Any, other: object) -> TensorBase:
        # A sparse matrix has a product of its own.
        return NotImplemented if isinstance(other, Stateful) else matmul(self, other)

    def __rmatmul__(self: HasKind[Kind], other: Array) -> Kind:
        return matmul(other, self)
