from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

class OptimizeResult:
    x: npt.NDArray[np.float64]
    jac: npt.NDArray[np.float64]
    fun: float
    nit: int
    success: bool
    message: str

def minimize(
    fun: Callable[..., Any],
    x0: npt.ArrayLike,
    args: tuple[Any, ...] = ...,
    *,
    method: str = ...,
    jac: bool = ...,
    hessp: Callable[..., Any] = ...,
    callback: Callable[..., Any] = ...,
) -> OptimizeResult: ...
