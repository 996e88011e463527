"""New initial values for a parameter or a Buffer, under PyTorch's names.

Each function assigns to its first argument, and returns it. `mu.seed` repeats the draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Final, Literal, TypeVar

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType
from mushin_py._errors import DTypeError
from mushin_py._graph.cells import current
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.sources import from_array
from mushin_py._ops.structure import reshape
from mushin_py._runtime import random
from mushin_py._runtime.state import read
from mushin_py._tensor import (
    AnyVariable,
    Array,
    Tensor,
    Unknown,
    Variable,
    assign,
    from_number,
    value_of,
    wrap,
)
from mushin_py.nn._buffer import Buffer
from mushin_py.nn._common import number
from mushin_py.nn._initial_values import stays_unloaded

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_Target = TypeVar("_Target", bound="AnyVariable | Buffer[*tuple[Unknown, ...]]")

_GAINS: Final = {
    **dict.fromkeys(("linear", "sigmoid", "conv1d", "conv2d", "conv3d"), 1.0),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that makes up for an activation. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"there is no gain for {nonlinearity!r}: use one of {', '.join(_GAINS)}, leaky_relu")
    return _GAINS[nonlinearity]


def constant_(tensor: _Target, val: float) -> _Target:
    """`val` everywhere."""
    if _has_elements(tensor, floating=isinstance(val, float) and not val.is_integer()):
        assign(tensor, wrap(from_number(val, tensor.dtype, tensor.shape)))
    return tensor


def zeros_(tensor: _Target) -> _Target:
    """0 everywhere."""
    return constant_(tensor, 0)


def ones_(tensor: _Target) -> _Target:
    """1 everywhere."""
    return constant_(tensor, 1)


def eye_(tensor: _Target) -> _Target:
    """The identity, for a matrix that need not be square."""
    if len(shape := _matrix_shape(tensor)) != 2:
        raise shapes.refuse("make an identity of {}", "it needs exactly 2 axes", shape)
    return _fill(tensor, lambda size, dtype: from_array(np.eye(shape[0], shape[1]), dtype))


def uniform_(tensor: _Target, a: float = 0.0, b: float = 1.0) -> _Target:
    """Spread evenly from `a` to `b`."""
    if not -math.inf < a <= b < math.inf:
        raise ValueError(f"cannot draw evenly from a={a} to b={b}: they must be finite and in order")
    return _fill(tensor, lambda size, dtype: _stretched(random.uniform((size,), dtype), b - a, a))


def normal_(tensor: _Target, mean: float = 0.0, std: float = 1.0) -> _Target:
    """Normally distributed."""
    if not (math.isfinite(mean) and 0 <= std < math.inf):
        raise ValueError(
            f"cannot draw with mean={mean} and std={std}: both must be finite, and std at least 0"
        )
    return _fill(tensor, lambda size, dtype: _stretched(random.normal((size,), dtype), std, mean))


def trunc_normal_(
    tensor: _Target, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> _Target:
    """The part of a normal distribution from `a` to `b`, which are values and not multiples of `std`.

    It is drawn on the host, so it cannot be used inside jit.
    """
    if not (math.isfinite(mean) and 0 < std < math.inf and a < b):
        raise ValueError(
            f"cannot draw with mean={mean} and std={std} from a={a} to b={b}: the first two must be finite, "
            "std above 0, and a below b"
        )

    def draw(size: int, dtype: DType) -> Value:
        standard = _normal_between((a - mean) / std, (b - mean) / std, size)
        return from_array(np.clip(mean + std * standard, a, b), dtype)

    return _fill(tensor, draw)


def xavier_uniform_(tensor: _Target, gain: float = 1.0) -> _Target:
    """Even about 0, with a variance of `2 * gain**2 / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""
    bound = math.sqrt(3) * _spread(tensor, gain, "both")
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: _Target, gain: float = 1.0) -> _Target:
    """Normal, with the variance of `xavier_uniform_`."""
    return normal_(tensor, 0.0, _spread(tensor, gain, "both"))


def kaiming_uniform_(
    tensor: _Target,
    a: float = 0,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    nonlinearity: str = "leaky_relu",
) -> _Target:
    """Even about 0, with a variance of `calculate_gain(nonlinearity, a)**2 / fan` (He and others, 2015)."""
    bound = math.sqrt(3) * _spread(tensor, calculate_gain(nonlinearity, a), _checked_mode(mode))
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: _Target,
    a: float = 0,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    nonlinearity: str = "leaky_relu",
) -> _Target:
    """Normal, with the variance of `kaiming_uniform_`."""
    return normal_(tensor, 0.0, _spread(tensor, calculate_gain(nonlinearity, a), _checked_mode(mode)))


def orthogonal_(tensor: _Target, gain: float = 1) -> _Target:
    """`gain` times a random matrix with orthonormal rows or columns. Axes after the first count as one.

    It is drawn on the host, so it cannot be used inside jit.
    """
    rows = _matrix_shape(tensor)[0]

    def draw(size: int, dtype: DType) -> Value:
        columns = size // rows
        basis, triangle = np.linalg.qr(_generator().normal(size=(max(rows, columns), min(rows, columns))))
        # The factorization favours some signs, which would bias the draw.
        basis *= np.copysign(gain, gain * np.diag(triangle))
        return from_array(basis if rows >= columns else basis.T, dtype)

    return _fill(tensor, draw)


def _require_target(tensor: object) -> None:
    if not (isinstance(tensor, Buffer) or (isinstance(tensor, Variable) and tensor.is_leaf)):
        found = "a Constant or the result of an operation" if isinstance(tensor, Tensor) else repr(tensor)
        raise TypeError(f"only a parameter or an nn.Buffer can be initialized, not {found:.60}")


def _is_only_checked() -> bool:
    """The shape checker's tensors have no elements, and their sizes may be symbols."""
    return current.recorder is not None and current.recorder.shapes_only


def _has_elements(tensor: Any, floating: bool) -> bool:
    _require_target(tensor)
    if floating and (tensor.dtype.is_complex or not tensor.dtype.is_floating):
        raise DTypeError(f"these initial values need a real floating type, not {tensor.dtype}")
    return not _is_only_checked() and 0 not in tensor.shape


def _fill(tensor: _Target, make: Callable[[int, DType], Value]) -> _Target:
    if _has_elements(tensor, floating=True) and not stays_unloaded(value_of(tensor)):
        values = make(math.prod(tensor.shape), tensor.dtype.wide)
        assign(tensor, wrap(reshape(each.cast(values, tensor.dtype), tensor.shape)))
    return tensor


def _stretched(draws: Value, scale: float, shift: float) -> Value:
    return each.add(each.multiply(draws, number(scale, draws)), number(shift, draws))


def _matrix_shape(tensor: Any) -> tuple[int, ...]:
    _require_target(tensor)
    shape: tuple[int, ...] = tensor.shape
    if len(shape) < 2:
        raise shapes.refuse("initialize {} as a weight", "it needs at least 2 axes", shape)
    return shape


def _checked_mode(mode: str) -> str:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f'mode is "fan_in" or "fan_out", not {mode!r}')
    return mode


def _spread(tensor: object, gain: float, mode: str) -> float:
    """The standard deviation, for a weight `[out, in, *kernel]`."""
    outputs, inputs, *kernel = _matrix_shape(tensor)
    if _is_only_checked():
        return 1.0
    fan = {"fan_in": inputs, "fan_out": outputs, "both": (inputs + outputs) / 2}[mode] * math.prod(kernel)
    return gain / math.sqrt(fan or 1)


def _generator() -> np.random.Generator:
    return np.random.default_rng(read(random.bits((2,))).view(np.uint64))


def _normal_between(low: float, high: float, size: int) -> Array:
    """Standard normal draws by rejection, which keeps many of its proposals wherever the bounds are."""
    if high <= 0:
        return -_normal_between(-high, -low, size)
    generator, kept, missing = _generator(), [], size
    while missing:
        if low < 0 and high - low > 1:
            draws = generator.normal(size=missing)
            good = (low <= draws) & (draws <= high)
        else:
            # An exponential from `low`, at the rate that fits the tail best (Robert, 1995).
            rate = low / 2 + math.hypot(low / 2, 1)
            draws = low - np.log1p(generator.random(missing) * math.expm1(-rate * (high - low))) / rate
            good = ~(generator.random(missing) > np.exp(-0.5 * (draws - rate) ** 2))
        kept.append(draws[good])
        missing -= len(kept[-1])
    return np.concatenate(kept)
