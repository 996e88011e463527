"""Differentiable programs whose shapes mypy checks, on fused OpenCL kernels."""

from mushin_py import nn
from mushin_py._dtypes import DType, float32, float64, int32, int64
from mushin_py._dtypes import boolean as bool
from mushin_py._errors import CheckpointError, DeviceError, DTypeError, JitError, MushinError, ShapeError
from mushin_py._runtime.devices import Device
from mushin_py._runtime.session import device, use_device
from mushin_py._tensor import Constant, TapeNode, Tensor, Variable
from mushin_py._tensor.constructors import arange, eye, full, linspace, ones, ones_like, zeros, zeros_like
from mushin_py._tensor.elementwise import maximum, minimum, where
from mushin_py._tensor.indexing import scatter_add
from mushin_py._tensor.movement import concat, stack
from mushin_py._tensor.products import einsum, gemm
from mushin_py._tensor.random import categorical, rand, randint, randn, randperm, seed
from mushin_py._transforms.batching import vmap
from mushin_py._transforms.derivatives import grad, hvp, jvp, linearize, value_and_grad, vjp
from mushin_py._transforms.jacobians import hessian, jacobian
from mushin_py._transforms.transposition import linear_transpose
from mushin_py.typing import Dim

__all__ = [
    "CheckpointError",
    "Constant",
    "DType",
    "DTypeError",
    "Device",
    "DeviceError",
    "Dim",
    "JitError",
    "MushinError",
    "ShapeError",
    "TapeNode",
    "Tensor",
    "Variable",
    "arange",
    "bool",
    "categorical",
    "concat",
    "device",
    "einsum",
    "eye",
    "float32",
    "float64",
    "full",
    "gemm",
    "grad",
    "hessian",
    "hvp",
    "int32",
    "int64",
    "jacobian",
    "jvp",
    "linear_transpose",
    "linearize",
    "linspace",
    "maximum",
    "minimum",
    "nn",
    "ones",
    "ones_like",
    "rand",
    "randint",
    "randn",
    "randperm",
    "scatter_add",
    "seed",
    "stack",
    "use_device",
    "value_and_grad",
    "vjp",
    "vmap",
    "where",
    "zeros",
    "zeros_like",
]
