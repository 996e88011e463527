"""Runs an ONNX graph on this library's functions, or says without running it why that cannot be done.

A counterpart takes an operator's inputs by position and its attributes by name, so an attribute that it does
not name is an option that we lack. One that names `outputs` is told how many the node has.
"""

import functools
import inspect

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

import mushin_py as mu

TYPES = {
    TensorProto.BOOL: mu.bool,
    TensorProto.INT8: mu.int8,
    TensorProto.UINT8: mu.uint8,
    TensorProto.INT32: mu.int32,
    TensorProto.INT64: mu.int64,
    TensorProto.BFLOAT16: mu.bfloat16,
    TensorProto.FLOAT16: mu.float16,
    TensorProto.FLOAT: mu.float32,
    TensorProto.DOUBLE: mu.float64,
}
COUNTERPARTS = {}
#: For some operators, a function of the attributes and the graph's arrays that names what we lack, if any.
LACKS = {}


def counterpart(*operators, lacks=None):
    def register(function):
        for operator in operators:
            COUNTERPARTS[operator], LACKS[operator] = function, lacks
        return function

    return register


def in_wide_type(function):
    """For a formula of several steps, which would otherwise round to a half type after each."""

    @functools.wraps(function)
    def rounded_once(*tensors, **attributes):
        widened = [each.astype(each.dtype.wide) for each in tensors]
        return function(*widened, **attributes).astype(tensors[0].dtype)

    return rounded_once


def listed(given):
    """Sizes or axes, which were attributes in early versions of many operators, and are now inputs."""
    return given.tolist() if isinstance(given, mu.Tensor) else given


def array_of(given):
    return numpy_helper.to_array(given) if isinstance(given, TensorProto) else np.asarray(given)


def tensor_of(given):
    array = array_of(given)
    return mu.Constant(array, dtype=TYPES[helper.np_dtype_to_tensor_dtype(array.dtype)])


def why_not(graph, inputs=()):
    """What the graph needs and we lack, or None. It never sees a result, ours or the expected one."""
    for value in (*graph.input, *graph.output):
        if value.type.WhichOneof("value") not in ("tensor_type", None):
            return "type: sequence or optional"
        if reason := _lacking_type(value.type.tensor_type.elem_type):
            return reason
    arrays = {value.name: array_of(given) for value, given in zip(graph.input, inputs, strict=False)}
    return next(filter(None, (_lacking_in(node, arrays) for node in graph.node)), None)


def _lacking_type(code):
    return f"type: {TensorProto.DataType.Name(code).lower()}" if code and code not in TYPES else None


def _lacking_in(node, arrays):
    if node.op_type not in COUNTERPARTS:
        return f"operator: {node.op_type}"
    attributes = _attributes(node)
    for name, value in attributes.items():
        if name not in _parameters(node.op_type):
            return f"option: {node.op_type} with {name}"
        if isinstance(value, GraphProto) and (reason := why_not(value)):
            return reason
        code = value.data_type if isinstance(value, TensorProto) else value if name == "to" else None
        if reason := _lacking_type(code):
            return reason
    lacks = LACKS[node.op_type]
    option = lacks and lacks(*map(arrays.get, node.input), **attributes)
    return f"option: {node.op_type} with {option}" if option else None


@functools.cache
def _parameters(operator):
    return inspect.signature(COUNTERPARTS[operator]).parameters


def _attributes(node):
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def run(graph, outer, *inputs):
    """The graph's results. It may read the tensors of the `outer` graph by name."""
    tensors = {**outer, **{each.name: tensor_of(each) for each in graph.initializer}}
    tensors.update(zip([each.name for each in graph.input], inputs, strict=True))
    for node in graph.node:
        attributes = {
            name: functools.partial(run, value, tensors) if isinstance(value, GraphProto) else value
            for name, value in _attributes(node).items()
        }
        if "outputs" in _parameters(node.op_type):
            attributes["outputs"] = len(node.output)
        results = COUNTERPARTS[node.op_type](*[tensors[n] if n else None for n in node.input], **attributes)
        tensors.update(
            zip(node.output, [results] if isinstance(results, mu.Tensor) else results, strict=False)
        )
    return [tensors[each.name] for each in graph.output]


@counterpart("If")
def branch(condition, *, then_branch, else_branch):
    # The branches may differ in shape, which those of `mu.cond` may not.
    return then_branch() if condition.item() else else_branch()


@counterpart("Scan", lacks=lambda *given, **_: given[0] is None and given[-1] is not None and "a batch axis")
def scan(*tensors, body, num_scan_inputs):
    count = len(tensors) - num_scan_inputs

    def step(carry, items):
        results = body(*carry, *items)
        return results[:count], results[count:]

    carry, sequences, rows = list(tensors[:count]), list(tensors[count:]), []
    if not {"Reshape", "Squeeze", "Unsqueeze"} & {node.op_type for node in body.args[0].node}:
        carry, stacked = mu.scan(step, carry, sequences)
        return [*carry, *stacked]
    # Those take their sizes as tensors, which cannot be read inside `mu.scan`.
    for items in zip(*sequences, strict=True):
        carry, row = step(carry, items)
        rows.append(row)
    return [*carry, *map(mu.stack, zip(*rows, strict=True))]
