"""Counterparts of ONNX's elementwise operators, reductions, products and transforms."""

import functools
import math
import operator

import numpy as np
from onnx_graphs import TYPES, counterpart, in_wide_type, listed

import mushin_py as mu

METHODS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Log Log1p
    Mish Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"""
for name in METHODS.split():
    counterpart(name)(getattr(mu.Constant, name.lower()))

FORMULAS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "MatMul": operator.matmul,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And BitwiseAnd": operator.and_,
    "Or BitwiseOr": operator.or_,
    "Xor BitwiseXor": operator.xor,
    "Not BitwiseNot": operator.invert,
    "Where": mu.where,
    "Det": mu.linalg.det,
    "Pow": lambda x, y: (x**y).astype(x.dtype),
    "Mod": lambda x, y, fmod=0: x.abs() % y.abs() * x.sign() if fmod else x % y,
    "Max": lambda *tensors: functools.reduce(mu.maximum, tensors),
    "Min": lambda *tensors: functools.reduce(mu.minimum, tensors),
    "Sum": lambda *tensors: functools.reduce(operator.add, tensors),
    "Mean": lambda *tensors: functools.reduce(operator.add, tensors) / len(tensors),
    "Clip": lambda x, low=None, high=None: x if low is None and high is None else x.clamp(low, high),
    # Saturation and the mode of rounding only bear on 8-bit floats.
    "Cast": lambda x, to, saturate=1, round_mode="up": x.astype(TYPES[to]),
    "CastLike": lambda x, like, saturate=1, round_mode="up": x.astype(like.dtype),
    "Elu": lambda x, alpha=1.0: x.elu(alpha),
    "Celu": in_wide_type(lambda x, alpha=1.0: alpha * (x / alpha).elu()),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * x.elu(alpha),
    "Gelu": lambda x, approximate="none": x.gelu(approximate),
    "GeGLU": in_wide_type(lambda gate, x, approximate="none": gate.gelu(approximate) * x),
    "Swish": in_wide_type(lambda x, alpha=1.0: (alpha * x).silu() / alpha),
    "SwiGLU": in_wide_type(lambda gate, x, alpha=1.0: gate * (alpha * gate).sigmoid() * x),
    "LeakyRelu": lambda x, alpha=0.01: x.leaky_relu(alpha),
    # ONNX's slope broadcasts from the last axis, and that of `nn.prelu` lies along the channels.
    "PRelu": lambda x, slope: mu.where(x < 0, slope * x, x),
    "ThresholdedRelu": lambda x, alpha=1.0: mu.where(x > alpha, x, 0),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "Shrink": lambda x, lambd=0.5, bias=0.0: mu.where(x.abs() > lambd, x - bias * x.sign(), 0),
    "Softsign": lambda x: x / (1 + x.abs()),
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "Einsum": lambda *tensors, equation: mu.einsum(equation, *tensors),
}
for names, formula in FORMULAS.items():
    counterpart(*names.split())(formula)


@counterpart("Div")
def divide(x, y):
    if x.dtype.is_floating:
        return x / y
    floored = x // y
    return mu.where((floored < 0) & (x % y != 0), floored + 1, floored)


@counterpart("IsInf")
def is_infinite(x, detect_negative=1, detect_positive=1):
    return x.isinf() & mu.where(x < 0, bool(detect_negative), bool(detect_positive))


def reduction(reduce):
    def over_axes(x, axes=None, keepdims=1, noop_with_empty_axes=0):
        axes = listed(axes) or ([] if noop_with_empty_axes else range(x.ndim))
        return reduce(x, axis=tuple(axis % x.ndim for axis in axes), keepdims=bool(keepdims)).astype(x.dtype)

    return over_axes


def _not_empty(x, axes, identity):
    """An extreme of nothing is an error here, as in NumPy, and the identity in ONNX."""
    identity = identity > 0 if x.dtype is mu.bool else identity
    widths = [(0, int(axis in axes and size == 0)) for axis, size in enumerate(x.shape)]
    return x if x.size else x.pad(widths, identity)


REDUCTIONS = {
    "Sum": mu.Constant.sum,
    "Mean": mu.Constant.mean,
    "Prod": mu.Constant.prod,
    "L2": mu.Constant.norm,
    "LogSumExp": mu.Constant.logsumexp,
    "Max": lambda x, **how: _not_empty(x, how["axis"], -math.inf).max(**how),
    "Min": lambda x, **how: _not_empty(x, how["axis"], math.inf).min(**how),
    "L1": lambda x, **how: x.abs().sum(**how),
    "LogSum": lambda x, **how: x.sum(**how).log(),
    "SumSquare": lambda x, **how: x.square().sum(**how),
}
for name, reduce in REDUCTIONS.items():
    counterpart(f"Reduce{name}")(reduction(reduce))


def position(find, x, axis=0, keepdims=1, select_last_index=0):
    if select_last_index:
        return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
    return find(x, axis, bool(keepdims))


def running(accumulate, identity, x, axis, exclusive=0, reverse=0):
    axis = axis.item() % x.ndim
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = x.pad([(1, -1) if at == axis else (0, 0) for at in range(x.ndim)], identity)
    result = accumulate(x, axis).astype(x.dtype)
    return result.flip(axis) if reverse else result


counterpart("ArgMax")(functools.partial(position, mu.Constant.argmax))
counterpart("ArgMin")(functools.partial(position, mu.Constant.argmin))
counterpart("CumSum")(functools.partial(running, mu.Constant.cumsum, 0))
counterpart("CumProd")(functools.partial(running, mu.Constant.cumprod, 1))


@counterpart("LogCumSumExp")
@in_wide_type
def running_logsumexp(x, axis=0):
    rows = x.transpose(0, axis)
    nothing = mu.full(rows.shape[1:], -math.inf, dtype=x.dtype)
    _, totals = mu.scan(lambda total, row: (mu.logaddexp(total, row),) * 2, nothing, rows)
    return totals.transpose(0, axis)


@counterpart("Hardmax")
def hardmax(x, axis=-1):
    return x.transpose(axis, -1).argmax(-1).one_hot(x.shape[axis], x.dtype).transpose(axis, -1)


@counterpart("TopK")
def top(x, k, axis=-1, largest=1, sorted=1):
    return x.topk(k.item(), axis, largest=bool(largest))


@counterpart("Gemm")
def gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    if a.ndim == 1:
        return gemm(a[None], b, c, alpha, beta, 0, transB)[0]
    return mu.gemm(a, b, c, alpha, beta, trans_a=bool(transA), trans_b=bool(transB))


@counterpart("GroupedMatMul")
def grouped_product(x, weights, groups, bias=None, transB=0):
    product = mu.einsum("mk,msnk->msn" if transB else "mk,mskn->msn", x, weights[groups])
    return product if bias is None else product + bias[groups]


@counterpart("MatMulInteger")
def integer_product(a, b, a_zero, b_zero):
    return (a.astype(mu.int32) - a_zero.reshape(-1, 1)) @ (b.astype(mu.int32) - b_zero)


def _spread(parameter, x, axis, block_size):
    """A scale or zero point, which serves all of `x`, each slice along `axis`, or each block."""
    if block_size:
        return parameter.repeat_interleave(block_size, axis)
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if parameter.ndim else parameter


@counterpart("QuantizeLinear")
def quantize(x, scale, zero, axis=1, block_size=0):
    levels = (x / _spread(scale, x, axis, block_size)).round() + _spread(zero, x, axis, block_size)
    return levels.astype(zero.dtype)


@counterpart("DequantizeLinear")
def dequantize(x, scale, zero, axis=1, block_size=0):
    return (x.astype(scale.dtype) - _spread(zero, x, axis, block_size)) * _spread(scale, x, axis, block_size)


def _cosines(weights, size, periodic):
    angles = mu.arange(size.item()) * (2 * np.pi / (size.item() - (not periodic)))
    return sum(weight * (order * angles).cos() for order, weight in enumerate(weights))


@counterpart("HannWindow")
def hann(size, periodic=1):
    return _cosines([0.5, -0.5], size, periodic)


@counterpart("BlackmanWindow")
def blackman(size, periodic=1):
    return _cosines([0.42, -0.5, 0.08], size, periodic)


def _pairs(z):
    return mu.stack([z.real, z.imag], axis=-1)


@counterpart("DFT")
def fourier(x, length=None, axis=1, inverse=0, onesided=0):
    signal = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
    transform = [[mu.fft.fft, mu.fft.rfft], [mu.fft.ifft, mu.fft.irfft]][inverse][onesided]
    result = transform(signal, listed(length), listed(axis) % x.ndim)
    return _pairs(result) if result.dtype.is_complex else result[..., None]


@counterpart("STFT")
def short_time_fourier(x, step, window=None, length=None):
    length = len(window) if length is None else length.item()
    return _pairs(mu.fft.stft(x[..., 0], length, step.item(), window=window, center=False).T)
