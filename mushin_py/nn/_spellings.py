"""What to write in the place of PyTorch's names that are missing from `nn` on purpose."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Final


def _table(advice: dict[str, str]) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


_ONE_DEVICE: Final = "a process has one device, which `mu.use_device` chooses, so leave this out"
_NO_MODES: Final = "there are no modes, and dropout is off by itself inside `model.freeze()`"

MEMBERS: Final = _table(
    {
        "eval": "there are no modes, and `model.freeze()` returns the model for inference",
        "train": "there are no modes. A model is always in training, and `freeze()` leaves it so",
        "training": _NO_MODES,
        "requires_grad_": "call `nn.freeze_parameters(model)` or `nn.unfreeze_parameters(model)`",
        "half bfloat16 float double type": "`model.astype(dtype)` returns a copy",
        "to": f"{_ONE_DEVICE}. For another type, `model.astype(dtype)` returns a copy",
        "cpu cuda xpu device share_memory": _ONE_DEVICE,
        "to_empty": "make the model under `nn.skip_init()`",
        "register_buffer": "set an attribute to an `nn.Buffer`",
        "register_parameter": "set an attribute to a `mu.Variable`",
        "add_module register_module": "set an attribute to the layer",
        "forward": "call the model itself, and define `__call__`",
        "apply children named_children": "loop over `model.modules()` or `model.named_modules()`",
        "get_submodule": "write `dict(model.named_modules())[name]`",
        "get_parameter": "write `dict(model.named_parameters())[name]`",
        "buffers named_buffers get_buffer": "`model.state_dict()` has the Buffers",
        "reset_parameters": "make a new layer, or call the functions of `nn.init` on its parameters",
        "flatten_parameters": "a recurrent layer needs no such call",
        "compile": "decorate the training step with `mu.jit`",
        "append extend insert": "a Sequential is fixed. Make another, as `nn.Sequential(*layers, last)`",
        "register_forward_hook register_forward_pre_hook": "there are no hooks. Wrap the layer in a module",
        "register_backward_hook register_full_backward_hook": (
            "there are no hooks. Call `retain_grad()` on a result, or write a `mu.Op`"
        ),
    }
)

KEYWORDS: Final = _table(
    {
        "device": _ONE_DEVICE,
        "inplace": "tensors never change and the compiler reuses memory, so leave this out",
        "training": _NO_MODES,
        "set_to_none": "`zero_grad()` always drops the gradients, so leave this out",
        "batch_first": "only attention and the recurrent layers have it. This takes the batch first",
        "dim": "this works on fixed axes, so move yours there with `x.transpose` or `x.permute`",
        "axis": "a layer that takes an axis calls it `dim`, as in PyTorch",
        "input": "pass the input by position",
        "recurse": "`vars(model)` has a module's own attributes",
        "keep_vars": "`dict(model.named_parameters())` has the Variables",
        "prefix": "add the prefix to the keys of the result",
        "threshold": "softplus does not overflow, so leave this out",
        "sparse": "gradients are dense, so leave this out",
        "max_norm norm_type": "scale the rows after each step, with `layer.weight.assign`",
        "_weight": "call `layer.weight.assign` on the new layer",
        "add_bias_kv add_zero_attn": "join the extra key and value on with `mu.concat`",
        "antialias": 'to shrink without aliasing, use `mode="area"`',
        "running_mean running_var use_input_stats momentum": "only the normalization layers keep statistics",
    }
)

_NAMES: Final = _table(
    {
        "Parameter": "set an attribute to `mu.Variable(data)`",
        "ModuleList ParameterList": "use a plain list, whose parameters are found",
        "ModuleDict ParameterDict": "use a plain dict, whose parameters are found",
        "functional F": "functions are in `nn` itself, as `nn.cross_entropy`, or methods, as `x.relu()`",
        "utils": "`optim.clip_grad_norm_` clips gradients",
        "DataParallel parallel SyncBatchNorm": "see `mushin_py.distributed`",
        "BCELoss binary_cross_entropy": "drop the sigmoid, and call `nn.binary_cross_entropy_with_logits`",
        "Transformer": "call an `nn.TransformerDecoder` on the result of an `nn.TransformerEncoder`",
        "Dropout1d Dropout2d Dropout3d dropout1d dropout2d dropout3d": (
            "multiply by `nn.dropout` of ones with a length of 1 along each spatial axis"
        ),
        "UpsamplingNearest2d UpsamplingBilinear2d upsample": "use `nn.Upsample` or `nn.interpolate`",
        "ReLU6 Hardtanh relu6 hardtanh": "write `x.clamp(low, high)`",
        "LogSigmoid logsigmoid": "write `-(-x).softplus()`",
        "Unflatten": "write `x.reshape(...)`",
        "Unfold": "write `x.unfold(...)` for each axis",
        "linear": "write `x @ weight.T + bias`",
        "embedding": "write `weight[indices]`",
        "normalize": "write `x / x.norm(axis, keepdims=True)`",
        "batch_norm rms_norm": "use the layer, such as `nn.BatchNorm2d` or `nn.RMSNorm`",
        "pad": "write `x.pad(...)`, with a pair for each axis from the first",
    }
)
_LOSSES: Final = {
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "CosineEmbeddingLoss": "cosine_embedding_loss",
    "CrossEntropyLoss": "cross_entropy",
    "CTCLoss": "ctc_loss",
    "HuberLoss": "huber_loss",
    "KLDivLoss": "kl_div",
    "L1Loss": "l1_loss",
    "MSELoss": "mse_loss",
    "NLLLoss": "nll_loss",
    "SmoothL1Loss": "smooth_l1_loss",
}


def for_name(name: str, methods: Collection[str]) -> str | None:
    """For a name that the package lacks, given the `methods` of tensors."""
    if name in _NAMES:
        return _NAMES[name]
    if name in _LOSSES:
        return f"a loss is a function, so call `nn.{_LOSSES[name]}` with its operands and options"
    if re.fullmatch(r"(Zero|Constant|Reflection|Replication|Circular)Pad\dd", name):
        return _NAMES["pad"]
    if re.fullmatch(r"Lazy[A-Z]\w+", name):
        return f"give `nn.{name.removeprefix('Lazy')}` its sizes. The shape checker tells those that fit"
    if name in methods and not name.startswith("_"):
        return f"an operation on one tensor is a method, so write `x.{name}(...)`"
    return None
