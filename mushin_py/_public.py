"""The names of the package itself."""

import mushin_py.distributed as distributed
import mushin_py.fft as fft
import mushin_py.linalg as linalg
import mushin_py.nn as nn
import mushin_py.optim as optim
import mushin_py.sparse as sparse
import mushin_py.testing as testing
from mushin_py._batches import Batches, batches
from mushin_py._checked import checked
from mushin_py._checkpoint import get_rng_state, load, load_checkpoint, save, save_checkpoint, set_rng_state
from mushin_py._custom.kernel import Kernel
from mushin_py._custom.op import Op
from mushin_py._dtypes import (
    DType,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
)
from mushin_py._dtypes import boolean as bool
from mushin_py._errors import (
    CheckpointError,
    DeviceError,
    DTypeError,
    ExportError,
    JitError,
    LinAlgError,
    MushinError,
    ShapeError,
)
from mushin_py._export.export import export_onnx
from mushin_py._jit.decorator import jit
from mushin_py._runtime.devices import Device, device, synchronize, use_device
from mushin_py._runtime.nans import detect_nan
from mushin_py._runtime.profiling import KernelProfile, Profile, profile
from mushin_py._tensor import Constant, Tape, TapeNode, Tensor, Variable
from mushin_py._tensor.arranging import meshgrid
from mushin_py._tensor.autocast import autocast
from mushin_py._tensor.constructors import arange, eye, full, linspace, ones, ones_like, zeros, zeros_like
from mushin_py._tensor.distributions import beta, dirichlet, gamma, poisson
from mushin_py._tensor.elementwise import maximum, minimum, where
from mushin_py._tensor.indexing import scatter_add
from mushin_py._tensor.movement import concat, stack
from mushin_py._tensor.products import einsum, gemm, outer
from mushin_py._tensor.random import categorical, rand, randint, randn, randperm, seed
from mushin_py._tensor.ranking import bincount, searchsorted
from mushin_py._tensor.special import atan2, logaddexp, xlogy
from mushin_py._transforms.batching import vmap
from mushin_py._transforms.calls import callback, recompute
from mushin_py._transforms.control import cond, scan, while_loop
from mushin_py._transforms.derivatives import grad, hvp, jvp, linearize, value_and_grad, vjp
from mushin_py._transforms.jacobians import hessian, jacobian
from mushin_py._transforms.transposition import linear_transpose
from mushin_py.typing import Dim

__all__ = [
    "Batches",
    "CheckpointError",
    "Constant",
    "DType",
    "DTypeError",
    "Device",
    "DeviceError",
    "Dim",
    "ExportError",
    "JitError",
    "Kernel",
    "KernelProfile",
    "LinAlgError",
    "MushinError",
    "Op",
    "Profile",
    "ShapeError",
    "Tape",
    "TapeNode",
    "Tensor",
    "Variable",
    "arange",
    "atan2",
    "autocast",
    "batches",
    "beta",
    "bfloat16",
    "bincount",
    "bool",
    "callback",
    "categorical",
    "checked",
    "complex64",
    "complex128",
    "concat",
    "cond",
    "detect_nan",
    "device",
    "dirichlet",
    "distributed",
    "einsum",
    "export_onnx",
    "eye",
    "fft",
    "float16",
    "float32",
    "float64",
    "full",
    "gamma",
    "gemm",
    "get_rng_state",
    "grad",
    "hessian",
    "hvp",
    "int8",
    "int32",
    "int64",
    "jacobian",
    "jit",
    "jvp",
    "linalg",
    "linear_transpose",
    "linearize",
    "linspace",
    "load",
    "load_checkpoint",
    "logaddexp",
    "maximum",
    "meshgrid",
    "minimum",
    "nn",
    "ones",
    "ones_like",
    "optim",
    "outer",
    "poisson",
    "profile",
    "rand",
    "randint",
    "randn",
    "randperm",
    "recompute",
    "save",
    "save_checkpoint",
    "scan",
    "scatter_add",
    "searchsorted",
    "seed",
    "set_rng_state",
    "sparse",
    "stack",
    "synchronize",
    "testing",
    "uint8",
    "use_device",
    "value_and_grad",
    "vjp",
    "vmap",
    "where",
    "while_loop",
    "xlogy",
    "zeros",
    "zeros_like",
]
