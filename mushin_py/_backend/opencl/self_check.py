"""Tensor cores are used only once they have given right products on this very device and driver."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from mushin_py._backend.opencl.gemm_tensor import HALVES
from mushin_py._backend.opencl.session import Session
from mushin_py._compile.plan import Options
from mushin_py._dtypes import float32
from mushin_py._errors import DeviceError
from mushin_py._graph.function import Function
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.elementwise import widened
from mushin_py._ops.sources import padded_copy
from mushin_py._trace.tracer import trace

if TYPE_CHECKING:
    from mushin_py._backend.opencl.executable import Executable

#: Rows, terms and columns, for the largest tile with vector loads and the smallest without.
_SIZES = ((136, 72, 132), (21, 37, 19))


def try_tensor_cores(session: Session, build: Callable[[Function, Options, Session], Executable]) -> None:
    """Turn them on in the session's target, or else warn."""
    session.untried_tensor_cores, before = False, session.target
    # Small integers, so that every order of summation gives the same result.
    random, types = np.random.default_rng(0), [dtype for dtype in HALVES for _ in range(2 * len(_SIZES))]
    arrays = [random.integers(-3, 4, sizes[at : at + 2]) for _ in HALVES for sizes in _SIZES for at in (0, 1)]
    function = trace(
        "products",
        lambda *x: [matrix_product(widened(a), widened(b)) for a, b in zip(x[::2], x[1::2], strict=True)],
        [(array.shape, dtype) for array, dtype in zip(arrays, types, strict=True)],
    ).function
    try:
        # With one core, no tile is too large to keep the device busy.
        session.target = before._replace(tensor_cores=True, cores=1)
        inputs = [session.upload(padded_copy(*pair)) for pair in zip(arrays, types, strict=True)]
        results = build(function, Options(), session).compute(inputs)
        for result, a, b in zip(results, arrays[::2], arrays[1::2], strict=True):
            if not np.array_equal(session.read(result, len(a) * len(b.T), float32), (a @ b).ravel()):
                raise DeviceError("a product came out wrong")
        before = before._replace(tensor_cores=True)
    except DeviceError as error:
        reason = str(error)[:300]
        warnings.warn(
            f"{session.device.name}'s tensor cores failed a check, and are not used: {reason}", stacklevel=1
        )
    finally:
        session.target = before
