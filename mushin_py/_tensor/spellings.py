"""How this library spells what PyTorch's users type. In the advice, `x` is the tensor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, Final

from mushin_py._tensor.kinds import Variable


def _by_name(rows: dict[str, str]) -> dict[str, str]:
    return {name: advice for names, advice in rows.items() for name in names.split()}


_ONE_DEVICE: Final = "leave it out, since a process has one device, which `mu.use_device` chooses"
_TO_TRAIN: Final = "`mu.Variable(data)` and `x.unfreeze()` give a leaf to train, and `x.freeze()` a Constant"
_IN_PLACE: Final = (
    "tensors are immutable: use the operation's result, and `x.assign(result)` to change a leaf or a Buffer"
)
_POSITIONS: Final = "`x.argmax(axis)`, `x.argmin(axis)` and `x.argsort(axis)` give the positions"
_TYPES: Final = _by_name(
    {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
    | {"cfloat": "complex64", "cdouble": "complex128"}
    | {"bool": "bool", "bfloat16": "bfloat16", "byte": "uint8", "char": "int8"}
)
_OPERATORS: Final = _by_name(
    {"add": "x + y", "sub subtract": "x - y", "mul multiply": "x * y", "div divide true_divide": "x / y"}
    | {"floor_divide": "x // y", "remainder": "x % y", "pow": "x ** y", "matmul mm bmm mv dot": "x @ y"}
    | {"eq": "x == y", "ne": "x != y", "lt less": "x < y", "le": "x <= y", "gt greater": "x > y"}
    | {"ge": "x >= y", "logical_and bitwise_and": "x & y", "logical_or bitwise_or": "x | y"}
    | {"logical_xor bitwise_xor": "x ^ y", "logical_not bitwise_not": "~x"}
)
_CALLS: Final = _by_name(
    {
        "detach": "x.freeze()",
        "view": "x.reshape(sizes)",
        "view_as reshape_as": "x.reshape(y.shape)",
        "unflatten": "x.reshape(sizes)",
        "expand": "x.broadcast_to(sizes)",
        "expand_as": "x.broadcast_to(y.shape)",
        "clone": "x.copy()",
        "numel nelement": "x.size",
        "dim ndimension": "x.ndim",
        "t mT": "x.T",
        "swapaxes swapdims": "x.transpose(a, b)",
        "movedim moveaxis": "x.permute(axes)",
        "ravel": "x.flatten()",
        "type": "x.astype(dtype)",
        "type_as": "x.astype(y.dtype)",
        "is_floating_point": "x.dtype.is_floating",
        "element_size": "x.dtype.itemsize",
        "masked_fill": "mu.where(mask, value, x)",
        "where": "mu.where(condition, x, y)",
        "maximum": "mu.maximum(x, y)",
        "minimum": "mu.minimum(x, y)",
        "gather take_along_dim": "x.take_along_axis(index, axis)",
        "index_select": "x[:, index]",
        "narrow": "x[:, start:stop]",
        "scatter index_put index_copy index_fill": "x.at[index].set(values)",
        "index_add": "x.at[index].add(values)",
        "scatter_add": "mu.scatter_add(x, index, values, axis)",
        "clip": "x.clamp(low, high)",
        "clamp_min": "x.clamp(min=low)",
        "clamp_max": "x.clamp(max=high)",
        "amax": "x.max(axis=axis)",
        "amin": "x.min(axis=axis)",
        "diagonal": "x.extract_diag(a, b)",
        "diag_embed": "x.embed_diag(-1, -1)",
        "repeat": "x.tile(repeats)",
        "unbind": "list(x)",
        "lerp": "x + weight * (y - x)",
        "addmm baddbmm": "mu.gemm(a, b, x)",
        "equal": "(x == y).all()",
        "allclose": "np.allclose(x.numpy(), y.numpy())",
        "new_zeros": "mu.zeros(sizes, dtype=x.dtype)",
        "new_ones": "mu.ones(sizes, dtype=x.dtype)",
        "new_full": "mu.full(sizes, value, dtype=x.dtype)",
        "new_tensor": "mu.Constant(data, x.dtype)",
        "multinomial": "mu.categorical(x.log())",
        "bernoulli": "mu.rand(x.shape) < x",
        "to_sparse": "mu.sparse.from_indices(indices, values, shape)",
        "grad_fn": "x.tape",
        "copy_": "x.assign(y)",
        "zero_": "x.assign(mu.zeros_like(x))",
        "fill_": "x.assign(mu.zeros_like(x) + value)",
        "normal_": "nn.init.normal_(x)",
        "uniform_": "nn.init.uniform_(x)",
        "inverse": "mu.linalg.inv(x)",
        "pinverse": "mu.linalg.pinv(x)",
        "logdet": "mu.linalg.slogdet(x)[1]",
        "cholesky_solve": "mu.linalg.solve(y @ y.T, x)",
        **{
            name: f"mu.linalg.{name}(x)" for name in ("cholesky", "det", "slogdet", "qr", "svd", "matrix_exp")
        },
        "stft": "mu.fft.stft(x, n)",
        "nansum": "mu.where(x.isnan(), 0, x).sum(axis)",
        "nanmean": "mu.where(x.isnan(), 0, x).sum(axis) / (~x.isnan()).sum(axis)",
        "nanquantile": "x[~x.isnan()].quantile(q)",
        "cdist": "(x.unsqueeze(-2) - y.unsqueeze(-3)).norm(axis=-1)",
        "view_as_real": "mu.stack([x.real, x.imag], -1)",
        "view_as_complex": "x[..., 0] + 1j * x[..., 1]",
    }
    | _OPERATORS
    | {name: f"x.astype(mu.{dtype})" for name, dtype in _TYPES.items()}
)
#: Attributes of a tensor.
ATTRIBUTES: Final = {name: f"write `{code}`" for name, code in _CALLS.items()} | _by_name(
    {
        "cpu cuda device is_cuda pin_memory": _ONE_DEVICE,
        "to": "write `x.astype(dtype)` for a type. A device needs no call, since a process has one",
        "contiguous is_contiguous stride": "leave it out: every operation takes every layout",
        "requires_grad": f"ask `isinstance(x, mu.Variable)`. {_TO_TRAIN}",
        "requires_grad_": _TO_TRAIN,
        "data": "`x.freeze()` reads it without derivatives, and `x.assign(value)` changes a leaf",
        "values indices": f"a reduction or a sort gives the values alone. {_POSITIONS}",
        "diag": "write `x.extract_diag()` for the diagonal of a matrix, and `x.embed_diag()` to make one",
        "register_hook": "give the step a derivative of its own with `mu.Op`, or call `x.retain_grad()`",
    }
)
#: Attributes that are assigned to.
ASSIGNMENTS: Final = {
    "grad": "`optimizer.zero_grad()` and `x.reset()` clear a gradient, and `optim.clip_grad_norm_` scales it",
    "data": "write `x.assign(value)`",
    "requires_grad": f"`nn.freeze_parameters(model, pattern)` stops training in place. {_TO_TRAIN}",
}
#: Attributes that a Variable has, and a Constant lacks.
OF_VARIABLES: Final = dict.fromkeys(
    ("backward", "grad", "retain_grad"), f"it does not depend on any Variable. {_TO_TRAIN}"
)
#: Names of the package.
NAMES: Final = {
    name: f"write `{code}`"
    for name, code in _by_name(
        {
            "tensor as_tensor from_numpy asarray FloatTensor LongTensor": "mu.Constant(data)",
            "Parameter": "mu.Variable(data)",
            "cat concatenate": "mu.concat(tensors, axis)",
            "manual_seed": "mu.seed(n)",
            "empty": "mu.zeros(sizes)",
            "empty_like": "mu.zeros_like(x)",
            "full_like": "mu.full(x.shape, value, dtype=x.dtype)",
            "randn_like": "mu.randn(x.shape, dtype=x.dtype)",
            "rand_like": "mu.rand(x.shape, dtype=x.dtype)",
            "normal": "mean + std * mu.randn(sizes)",
            "is_tensor": "isinstance(x, mu.Tensor)",
            "complex": "x + 1j * y",
            "polar": "x * (1j * y).exp()",
            "Size": "tuple",
            "dtype": "mu.DType",
            "finfo": "np.finfo(x.dtype.numpy)",
            "compile": "mu.jit(function)",
            "autograd func": "mu.grad(function)",
            "onnx": "mu.export_onnx(model, examples, path)",
            "amp": "mu.autocast(dtype)",
            "sparse_coo_tensor": "mu.sparse.from_indices(indices, values, shape)",
            **{name: f"math.{name}" for name in ("pi", "inf", "nan")},
            **{name: f"mu.{dtype}" for name, dtype in _TYPES.items()},
        }
    ).items()
} | _by_name(
    {
        "no_grad inference_mode set_grad_enabled enable_grad": (
            "`model.freeze()` gives a model that records no derivatives, and `x.freeze()` such a tensor. "
            "Change a leaf with `x.assign(value)`"
        ),
        "utils": "`mu.batches(x, y, batch_size=n)` is the data loader, and `mu.recompute(f)` the checkpoint",
    }
)
#: Keywords, and the parameters that do the same if the function has them.
RENAMED: Final = _by_name(
    {
        "dim dims": "axis axes",
        "keepdim": "keepdims",
        "start_dim": "start",
        "end_dim": "end",
        "dim0 dim1": "a b",
    }
    | {"diagonal": "k", "chunks": "count", "gradient": "cotangent", "size": "shape", "fill_value": "value"}
    | {"steps": "num", "end": "stop", "index": "indices", "generator": "seed", "split_size": "sizes"}
)
#: Other keywords.
KEYWORDS: Final = _by_name(
    {
        "requires_grad": _TO_TRAIN,
        "device pin_memory": _ONE_DEVICE,
        "out inplace": _IN_PLACE,
        "unbiased correction": "pass `ddof=1` to divide by n - 1. The default here divides by n",
        "dtype": "convert with `x.astype(dtype)`",
        "p": "this norm is the Euclidean one. For another, write `(x.abs() ** p).sum() ** (1 / p)`",
        "retain_graph": "leave it out: `x.backward()` may be called again",
        "create_graph": "nest `mu.grad(function)` for derivatives of higher order",
        "upper": "pass `lower=True` for a lower triangle",
        "check_finite overwrite_a overwrite_b": "leave it out",
        "size": "pass the sizes by position",
    }
)
SIZE_CALLED: Final = "`x.size` is the number of elements: write `x.shape`, or `x.shape[0]` for one axis"
PAIR_NAMED: Final = "unpack it, as in `values, indices = x.topk(k)`"
EXTREMUM: Final = (
    f"write `x.max(axis=axis)` for the values or `mu.maximum(x, y)` for two tensors. {_POSITIONS}"
)


def for_attribute(name: str) -> str | None:
    """Advice for a name that no tensor has."""
    if name in ATTRIBUTES or name.startswith("_") or not name.endswith("_"):
        return ATTRIBUTES.get(name)
    if name[:-1] in ATTRIBUTES:
        return f"{_IN_PLACE}. For the operation, {ATTRIBUTES[name[:-1]]}"
    return _IN_PLACE if hasattr(Variable, name[:-1]) or name in ("addcmul_", "addcdiv_") else None


def for_name(name: str) -> str | None:
    """Advice for a name that the package lacks."""
    if name not in NAMES and not name.startswith("_") and inspect.isfunction(getattr(Variable, name, None)):
        return f"an operation on one tensor is a method: write `x.{name}(...)`"
    return NAMES.get(name) or ATTRIBUTES.get(name)


def for_linalg(name: str) -> str | None:
    """Advice for a name that `mu.linalg` lacks."""
    own = {"norm": "x.norm(axis)", "vector_norm": "x.norm(axis)", "matrix_norm": "x.norm((-2, -1))"}
    if name.endswith("_ex"):
        return "catch `mu.LinAlgError` where the result is read"
    return f"write `{own[name]}`" if name in own else ATTRIBUTES.get(name)


def for_call(
    function: Callable[..., Any], arguments: Sequence[object], keywords: Collection[str]
) -> str | None:
    """What is wrong with a call and what to write, if it is a habit. `arguments` begins with any `self`."""
    name = function.__name__ if function.__name__ != "__init__" else function.__qualname__.partition(".")[0]
    parameters = inspect.signature(function).parameters
    for keyword in keywords:
        if keyword not in parameters:
            own = [f"`{each}=`" for each in RENAMED.get(keyword, "").split() if each in parameters]
            if advice := f"write {' and '.join(own)}" if own else KEYWORDS.get(keyword):
                return f"{name}() got an unexpected keyword argument {keyword!r}: {advice}"
    if name in ("max", "min") and len(arguments) > 1:
        return f"{name}() takes no positional argument: {EXTREMUM.replace('.max', f'.{name}')}"
    return None
