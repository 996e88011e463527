"""What a row of the table is, and the data that its cases run on."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import mushin_py as mu

NAMES = "xyz"
EXACT = (mu.int32, mu.int64, mu.bool)
INTEGERS = (mu.int32, mu.int64)


class Index(NamedTuple):
    """An operand that holds positions, of either sign, on an axis of `size`."""

    shape: tuple
    size: int


class Mask(NamedTuple):
    shape: tuple


@dataclass(frozen=True, eq=False)
class Row:
    #: One operation on `x`, `y` and `z`. It is text so that mypy can be given the very same code.
    call: str
    #: For each sample, the shape of each operand.
    samples: list
    #: On arrays. By default it is `call` itself, with NumPy for `mu`.
    reference: Callable | None = None
    #: The operands that must be above zero.
    positive: str = ""
    #: The operands that the tape sees, with "." for a number or an index; by default all, in order.
    node: str | None = None
    floating: bool = True
    exact: tuple = EXACT
    #: Each element of the result comes from the same position of the operands.
    elementwise: bool = False
    #: Whether NumPy says which zero the result holds.
    signed_zeros: bool = True
    #: A result near zero has cancelled or underflowed on the way, so it is only accurate beside 1.
    vanishing: bool = False
    #: It groups its terms otherwise than the reference, which can decide between NaN and an infinity.
    regrouped: bool = False
    #: The reference only gives the shape and the type.
    random: bool = False
    #: Makes of the array that was drawn for `x` one that suits, such as a well-conditioned matrix. Such a
    #: row is not tried on NaN, infinities and zeros.
    prepare: Callable | None = None
    #: Whether ONNX has the operators for it. If not, export must say so.
    exported: bool = True
    #: A half type gives float32, since no complex type is smaller than complex64.
    widens: bool = False

    def run(self, *operands):
        return eval(self.call, {"mu": mu, **dict(zip(NAMES, operands, strict=False))})

    def expect(self, *arrays):
        with np.errstate(all="ignore"):
            if self.reference:
                return np.asarray(self.reference(*arrays))
            return np.asarray(eval(self.call, {"mu": np, **dict(zip(NAMES, arrays, strict=False))}))

    def generator(self, purpose=""):
        return np.random.default_rng(zlib.crc32(f"{self.call} {purpose}".encode()))


def is_data(operand):
    """Whether an operand of a sample is a plain shape, whose type and kind the tests choose."""
    return not isinstance(operand, Index | Mask)


def shape_of(operand):
    return operand if is_data(operand) else operand.shape


@dataclass(frozen=True, eq=False)
class Case:
    row: Row
    sample: tuple
    dtype: mu.DType = mu.float32

    def __repr__(self):
        shapes = ["x".join(map(str, shape_of(operand))) or "scalar" for operand in self.sample]
        return " ".join([self.row.call, "|", *shapes, self.dtype.name])

    @property
    def data(self):
        """The positions of the operands that are not indices or masks."""
        return [position for position, operand in enumerate(self.sample) if is_data(operand)]

    def arrays(self, purpose=""):
        generator, arrays = self.row.generator(purpose), []
        for name, operand in zip(NAMES, self.sample, strict=False):
            positive = name in self.row.positive
            if isinstance(operand, Index):
                array = generator.integers(-operand.size, max(operand.size, 1), operand.shape)
            elif isinstance(operand, Mask):
                array = generator.random(operand.shape) < 0.5
            elif self.dtype.is_floating:
                signs = 1 if positive else generator.choice([-1, 1], operand)
                array = np.asarray(generator.uniform(0.3, 2.2, operand) * signs, self.dtype.numpy)
            else:
                low, high = (0, 2) if self.dtype is mu.bool else (1 if positive else -4, 5)
                array = np.asarray(generator.integers(low, high, operand), self.dtype.numpy)
            if name == "x" and self.row.prepare:
                array = self.row.prepare(array).astype(array.dtype)
            arrays.append(np.asarray(array))
        return arrays

    def expect(self, arrays):
        """The reference, worked out in float64, in the type that our result must have."""
        wide = [array.astype(np.float64) if array.dtype.kind in "fV" else array for array in arrays]
        result = self.row.expect(*wide)
        if result.dtype.kind == "f" and self.sample and "astype" not in self.row.call:
            if not self.dtype.is_floating:
                # NumPy would work on booleans in half precision.
                result = self.row.expect(
                    *[a.astype(float) if at in self.data else a for at, a in enumerate(wide)]
                )
            with np.errstate(over="ignore"):
                return result.astype(self.dtype.numpy if self.dtype.is_floating else np.float32)
        return result.astype(np.int32) if result.dtype == np.int8 else result


def constant(array):
    return mu.Constant(array, dtype=getattr(mu, array.dtype.name))


def variables(case, arrays):
    """Operands for `case`, with a leaf for each that can be one."""
    return [constant(a).unfreeze() if at in case.data else constant(a) for at, a in enumerate(arrays)]


def assert_matches(actual, expected, absolute=True):
    """The same shape and type, and the same elements up to rounding.

    Sums that cancel need an `absolute` allowance: operands are of the order of 1, so it is the relative one.
    """
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    limits = np.finfo(expected.dtype)
    tolerance = 32 * limits.eps
    floor = tolerance if absolute else 4 * limits.smallest_subnormal
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor, equal_nan=True)
