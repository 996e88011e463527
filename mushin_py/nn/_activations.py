"""Activations as layers, for use in a `Sequential`."""

from __future__ import annotations

from typing import Generic, Literal, cast

from mushin_py._dtypes import FloatType, float32
from mushin_py._graph.tape import Value
from mushin_py._ops import activations
from mushin_py._ops import elementwise as each
from mushin_py._ops.movement import slice_axis
from mushin_py._ops.structure import reshape
from mushin_py._shapes import channels
from mushin_py._tensor import AnyTensor, AnyVariable, HasKind, Kind, Variable, as_tensor
from mushin_py.nn._common import In, Input, Options, Same, apply, count, number
from mushin_py.nn._initial_values import filled
from mushin_py.nn._module import Module


def _tensor(x: Same) -> Same:
    """Like any other layer, these take an array too."""
    return cast(Same, as_tensor(x))


class Identity(Module):
    """Its input, as it is. It takes the place of a layer that is not wanted."""

    def __call__(self, x: Same) -> Same:
        # Not `x` itself: if that is a leaf, a later step would change this result too.
        return _tensor(x).copy()


class ReLU(Module):
    """`max(x, 0)`."""

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` changes nothing: tensors are immutable, and the compiler reuses memory."""

    def __call__(self, x: Same) -> Same:
        return _tensor(x).relu()


class SiLU(Module):
    """`x * sigmoid(x)`."""

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` changes nothing: tensors are immutable, and the compiler reuses memory."""

    def __call__(self, x: Same) -> Same:
        return _tensor(x).silu()


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def __call__(self, x: Same) -> Same:
        return _tensor(x).sigmoid()


class Tanh(Module):
    """The hyperbolic tangent."""

    def __call__(self, x: Same) -> Same:
        return _tensor(x).tanh()


class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`. It does not overflow, so it needs no threshold."""

    def __init__(self, beta: float = 1.0) -> None:
        if beta == 0:
            raise ValueError("the beta of a Softplus must not be 0")
        self.beta = beta

    def __call__(self, x: Same) -> Same:
        def compute(x: Value) -> Value:
            beta = number(self.beta, x)
            return each.divide(each.softplus(each.multiply(x, beta)), beta)

        return apply("softplus", compute, x)


class LeakyReLU(Module):
    """`x` where it is positive, and `negative_slope * x` elsewhere. `inplace` changes nothing."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def __call__(self, x: Same) -> Same:
        return _tensor(x).leaky_relu(self.negative_slope)


class ELU(Module):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere. `inplace` changes nothing."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def __call__(self, x: Same) -> Same:
        return apply("elu", lambda x: activations.elu(x, number(self.alpha, x)), x)


class Mish(Module):
    """`x * tanh(softplus(x))`."""

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` changes nothing."""

    def __call__(self, x: Same) -> Same:
        return apply("mish", activations.mish, x)


class Hardswish(Module):
    """`x * clamp(x + 3, 0, 6) / 6`."""

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` changes nothing."""

    def __call__(self, x: Same) -> Same:
        return apply("hardswish", activations.hardswish, x)


def _prelu(x: Value, weight: Value) -> Value:
    channels.prelu(x.shape, weight.shape)
    shared = weight.shape in ((), (1,))
    return activations.prelu(x, reshape(weight, () if shared else weight.shape + (1,) * (len(x.shape) - 2)))


def prelu(x: Input, weight: Input) -> AnyTensor:
    """`x` where it is positive, and `weight * x` elsewhere: one weight, or one for each channel on axis 1."""
    return apply("prelu", _prelu, x, weight)


class PReLU(Module, Generic[In]):
    """`prelu` with `num_parameters` weights, which start at `init`."""

    weight: Variable[In]

    def __init__(
        self,
        num_parameters: In = 1,  # type: ignore[assignment]
        init: float = 0.25,
        *,
        dtype: FloatType = float32,
    ) -> None:
        self.num_parameters = count(num_parameters, "num_parameters")
        self.init = init
        self.weight = filled((self.num_parameters,), init, dtype)

    def __call__(self, x: Input) -> AnyVariable:
        return apply("prelu", _prelu, x, self.weight)


def glu(x: HasKind[Kind], dim: int = -1) -> Kind:
    """The first half of the axis `dim`, times the sigmoid of the second."""

    def compute(x: Value) -> Value:
        half, axis = channels.glu(x.shape, dim)[dim], dim % len(x.shape)
        return each.multiply(slice_axis(x, axis, 0, half), each.sigmoid(slice_axis(x, axis, half, half)))

    return apply("glu", compute, x)


class GLU(Module, Generic[Options]):
    """`glu` as a layer."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def __call__(self, x: HasKind[Kind]) -> Kind:
        return glu(x, self.dim)


class GELU(Module):
    """`x` times the normal distribution function of `x`. "tanh" picks GPT-2's form."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        self.approximate = approximate

    def __call__(self, x: Same) -> Same:
        return _tensor(x).gelu(self.approximate)


class Softmax(Module):
    """Probabilities along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def __call__(self, x: Same) -> Same:
        return _tensor(x).softmax(self.dim)


class LogSoftmax(Module):
    """Log-probabilities along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def __call__(self, x: Same) -> Same:
        return _tensor(x).log_softmax(self.dim)
