"""The parts of this library that need more than a call: they read elements, or take what is not known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from mushin_py import _shapes as shapes
from mushin_py import nn
from mushin_py._batches import batches
from mushin_py._check.arrays import Arrays
from mushin_py._check.contents import check_positions, load_state
from mushin_py._check.library import attempt, call_library, label, unfollowed
from mushin_py._check.machine import Machine, explained
from mushin_py._check.stand_ins import Source
from mushin_py._check.values import (
    Ndarray,
    Opaque,
    Several,
    Sort,
    Undecided,
    bare,
    is_number,
    is_open,
    number,
)
from mushin_py._dtypes import float32
from mushin_py._graph.sizes import VaryingSize
from mushin_py._tensor import Constant, Tensor, Variable
from mushin_py._tensor.elementwise import ElementwiseMethods
from mushin_py._tensor.movement import concat, stack
from mushin_py._tensor.special import SpecialMethods

#: The methods that keep a shape, whatever it is.
_KEEPING: Final = {
    *vars(ElementwiseMethods),
    *vars(SpecialMethods),
    *("freeze", "unfreeze", "astype", "softmax", "log_softmax", "roll", "isnan", "isinf", "isfinite"),
} - {"clamp"}
_KEEPING_LAYERS: Final = (
    *(nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.LeakyReLU, nn.Softplus, nn.ELU, nn.Mish),
    *(nn.Hardswish, nn.PReLU, nn.Dropout, nn.Identity, nn.Softmax, nn.LogSoftmax),
)
#: The layers that take one rank only, if a convolution is given a batch.
_RANKS: Final = {
    **dict.fromkeys((nn.Conv1d, nn.ConvTranspose1d), 3),
    **dict.fromkeys((nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d), 4),
    **dict.fromkeys((nn.Conv3d, nn.ConvTranspose3d, nn.BatchNorm3d), 5),
}
#: Where each layer's constructor has `num_layers`.
_DEPTH_AT: Final[dict[Any, int]] = {
    **dict.fromkeys((nn.RNN, nn.GRU, nn.LSTM), 2),
    **dict.fromkeys((nn.TransformerEncoder, nn.TransformerDecoder), 1),
}
_MOST_LAYERS: Final = 1000
#: Methods whose work has no bearing on shapes.
_SKIPPED: Final = frozenset({"backward", "reset", "retain_grad", "zero_grad", "load_state_dict"})


def call_ours(m: Machine, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    receiver, name = getattr(function, "__self__", None), label(function)
    if isinstance(receiver, nn.Module) and name == "call" and type(receiver).__call__ is function.__func__:
        function = receiver
    if isinstance(function, nn.Frozen):
        return function._run(m.call, function._module, *arguments, **keywords)
    if isinstance(receiver, nn.Module) and name == "load_state_dict":
        return load_state(m, receiver, *arguments, **keywords)
    if isinstance(function, nn.Embedding) and arguments:
        check_positions(m, function, arguments[0])
    if isinstance(receiver, Tensor | nn.Module | nn.Frozen) and name in _SKIPPED:
        m.trained += 1
        return Opaque()
    if isinstance(receiver, Tensor) and name in ("item", "numpy", "tolist"):
        return read(m, receiver, name)
    if function is nn.Sequential or getattr(function, "__func__", None) is nn.Sequential.__init__:
        return _sequence(m, function, arguments)
    if len(arguments) == 1 and not keywords:
        if isinstance(receiver, nn.Sequential) and name == "call":
            return _thread(m, receiver, arguments[0])
        if isinstance(function, nn.Sequential):
            return _thread(m, function, arguments[0])
        if isinstance(function, nn.Module) and isinstance(arguments[0], Opaque):
            return _on_unknown(m, function, arguments[0])
    if isinstance(function, type) and (at := _DEPTH_AT.get(function)):
        depth = arguments[at] if len(arguments) > at else keywords.get("num_layers")
        if type(depth) is int and depth > _MOST_LAYERS:
            return m.lost(f"{name} has too many layers")
    if function in (nn.interpolate, nn.Upsample):
        sizes = (*arguments[function is nn.interpolate :][:1], keywords.get("size"))
        if any(isinstance(size, Opaque) and (not is_number(size) or "shape" in size.name) for size in sizes):
            return unfollowed(m, name, sizes)  # it may be one size, or one for each axis
    if function is batches:
        return _batches(m, *arguments, **keywords)
    if function in (Constant, Variable, nn.Buffer) and arguments:
        return _make(m, function, arguments, keywords)
    if (
        function in (concat, stack)
        and arguments
        and isinstance(arguments[0], list | tuple)
        and is_open(arguments[0])
    ):
        return _join_many(m, function, *arguments, **keywords)
    if name == "assert_shape" and isinstance(receiver, Tensor):
        return _asserted(m, receiver, arguments)
    return call_library(m, function, arguments, keywords)


def read(m: Machine, tensor: Any, how: str) -> Any:
    m.trained += 1
    if how == "numpy":
        return m.stand_ins.to_array(tensor)
    if how == "tolist" and tensor.shape:
        items = Opaque(Sort.DATA)
        items.length = tensor.shape[0]
        return items
    if id(tensor) not in m.stand_ins.spoilt:
        attempt(m, how, lambda: shapes.item(tensor.shape), [tensor], Source(m.place(), how))
    return number()


def _sequence(m: Machine, function: Any, layers: tuple[Any, ...]) -> Any:
    try:
        return function(*layers)
    except TypeError as error:
        return m.fail(error)


def _thread(m: Machine, layers: nn.Sequential, x: Any) -> Any:
    for layer in nn.Sequential.__iter__(layers):
        result = m.call(bare(layer), x)
        x = m.heap.join(result, x) if type(layer) is Several else result
    return x


def _open_tensor(last: int | None) -> Opaque:
    result = explained(Sort.TENSOR)
    result.last = last
    return result


def _on_unknown(m: Machine, layer: Any, x: Opaque) -> Any:
    """A layer says something of its result whatever it is given, and that is what the next one meets."""
    if x.is_spoilt:
        return x
    if type(layer) in _RANKS:
        unfollowed(m, label(layer), (x,))
        shape = [m.sizes.vague() for _ in range(_RANKS[type(layer)])]
        return call_library(m, layer, (m.stand_ins.tensor(shape, float32),), {})
    if isinstance(layer, _KEEPING_LAYERS):
        return x if x.sort is Sort.TENSOR else unfollowed(m, label(layer), (x,), Sort.TENSOR)
    unknown = unfollowed(m, label(layer), (x,))
    is_norm = isinstance(layer, nn.LayerNorm | nn.RMSNorm) and len(layer.normalized_shape) == 1
    if isinstance(layer, nn.Embedding):
        shape = [m.sizes.leading()]
    elif isinstance(layer, nn.Linear) or is_norm:
        shape = [m.sizes.leading(), m.sizes.vague() if x.last is None else x.last]
    else:
        return unknown
    operand = m.stand_ins.tensor(shape, None)
    if id(x) in m.stand_ins.layers:
        m.stand_ins.derive(operand, (), m.stand_ins.layers[id(x)][1])
    result = call_library(m, layer, (operand,), {})
    opened = _open_tensor(result.shape[-1] if isinstance(result, Tensor) else None)
    if id(layer) in m.stand_ins.layers:
        m.stand_ins.layers[id(opened)] = opened, m.stand_ins.layers[id(layer)][1]
    return opened


def method_of_unknown(m: Machine, x: Opaque, name: str, arguments: tuple[Any, ...]) -> Any:
    """A method of a tensor whose shape is not known."""
    if name in _KEEPING:
        return x
    if name in ("item", "backward"):
        m.trained += 1
        return number()
    sizes = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments
    is_spelled = len(sizes) > 1 or all(type(size) is int for size in sizes)
    if name in ("reshape", "assert_shape", "broadcast_to") and is_spelled and not is_open(sizes):
        shape = [m.sizes.size_of(size) for size in sizes]
        shape = [m.sizes.vague() if type(size) is int and size < 0 else size for size in shape]
        result = m.stand_ins.tensor(shape, None)
        m.stand_ins.derive(result, (), Source(m.place(), name))
        return result
    is_tensor = name not in ("numpy", "tolist", "chunk", "split", "topk", "sort")
    return unfollowed(m, name, (x,), Sort.TENSOR if is_tensor else Sort.ANY)


def _asserted(m: Machine, tensor: Any, arguments: tuple[Any, ...]) -> Any:
    result = call_library(m, tensor.assert_shape, arguments, {})
    sizes = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments
    if not isinstance(result, Tensor):
        return result
    shape = [m.sizes.size_of(size) for size in sizes]
    m.assume(tuple([pair for pair in zip(tensor.shape, shape, strict=True) if pair[0] != pair[1]]))
    return (
        m.stand_ins.blend(tensor, tensor, tuple(shape)) if VaryingSize in map(type, tensor.shape) else tensor
    )


def _make(m: Machine, kind: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    data, *rest = arguments
    if isinstance(data, list | tuple | range):
        try:
            data = Arrays(m.sizes).array(data)
        except (Undecided, ValueError):
            data = Opaque()
    if isinstance(data, Opaque) and data.sort is not Sort.NUMBER:
        return unfollowed(m, kind.__name__, (data,), Sort.TENSOR)
    if isinstance(data, Opaque):
        data = Ndarray((), None)
    result = call_library(m, kind, (data, *rest), keywords)
    if isinstance(result, Tensor) and (rest or keywords):
        m.stand_ins.retype(result, known=not any(isinstance(v, Opaque) for v in (*rest, *keywords.values())))
    return result


def _join_many(m: Machine, join: Callable[..., Any], tensors: Any, axis: Any = 0) -> Any:
    result = call_library(m, join, ([bare(tensor) for tensor in tensors], axis), {})
    if not isinstance(result, Tensor):
        return result
    shape = list(result.shape)
    shape[axis] = m.sizes.vague()
    return m.stand_ins.blend(result, result, tuple(shape))


def _batches(m: Machine, *data: Any, batch_size: Any, drop_last: Any = False, **options: Any) -> Any:
    known = [column for column in data if isinstance(column, Tensor | Ndarray)]
    counts = [column.shape[0] for column in known if column.shape and type(column.shape[0]) is int]
    source = Source(m.place(), "batches")
    if len(set(counts)) > 1 or any(not column.shape for column in known):
        attempt(m, "batches", lambda: shapes.count_rows(*[column.shape for column in known]), known, source)
        return explained()

    def batch(rows: int) -> Any:
        tensors = []
        for column in data:
            if isinstance(column, Tensor | Ndarray):
                part = Ndarray((rows, *column.shape[1:]), column.dtype) if type(column) is Ndarray else None
                whole = (
                    part if part is not None else m.stand_ins.blend(column, column, (rows, *column.shape[1:]))
                )
                m.stand_ins.derive(whole, (column,), source)
                tensors.append(call_library(m, Constant, (whole,), {}))
            else:
                tensors.append(unfollowed(m, "batches", (column,), Sort.TENSOR))
        return tuple(tensors) if len(tensors) > 1 else tensors[0]

    epoch = Opaque()
    if not counts or type(batch_size) is not int or batch_size < 1:
        # With enough rows the first batch is full. Whether the last is, nobody knows.
        is_given = is_number(batch_size) and (drop_last is True or not counts)
        epoch.items = [Several(batch(m.sizes.size_of(batch_size) if is_given else m.sizes.vague()))]
        return epoch
    full, rest = divmod(counts[0], batch_size)
    epoch.items = [batch(batch_size) for _ in range(full if full <= 3 else 1)]
    epoch.items += [Several(batch(batch_size))] if full > 3 else []
    if rest and drop_last is False:
        source = Source(m.place(), "batches, whose last batch is short")
        epoch.items.append(batch(rest))
    epoch.length = None if isinstance(drop_last, Opaque) else full + bool(rest and not drop_last)
    return epoch
