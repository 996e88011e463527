"""The parts of complex numbers. A real tensor has them too."""

from __future__ import annotations

from typing import Self

from mushin_py._graph.tape import Value
from mushin_py._ops import complex as complex_numbers
from mushin_py._ops import special
from mushin_py._tensor.base import TensorBase
from mushin_py._tensor.pushing import push_unary


class ComplexMethods(TensorBase):
    __slots__ = ()

    @property
    def real(self) -> Self:
        """The real part."""
        return push_unary("real", complex_numbers.real, self)

    @property
    def imag(self) -> Self:
        """The imaginary part, which for a real tensor is zeros."""
        return push_unary("imag", complex_numbers.imaginary, self)

    def conj(self) -> Self:
        """The complex conjugate."""
        return push_unary("conj", complex_numbers.conjugate, self)

    def angle(self) -> Self:
        """The phase, from -π to π, with a derivative of 0 at 0."""
        return push_unary("angle", _angle, self, floating=True)


def _angle(z: Value) -> Value:
    x, y = complex_numbers.parts(z)
    return special.atan2(y, x)
