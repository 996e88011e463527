"""Loops such as `for layer in layers: h = layer(h)`, in which a shape may change at each turn."""

from __future__ import annotations

from mypy import nodes
from mypy.binder import CurrentType
from mypy.literals import literal_hash
from mypy.types import Type, UnionType, get_proper_type

from mushin_py._shapes.variadic import generalize
from mushin_py.mypy_plugin._calls import Call
from mushin_py.mypy_plugin._types import map_tensors, tensors_in


def is_one_of_several(call: Call) -> bool:
    """Whether the callee runs over a tuple of layers, each of which may be given another shape."""
    callee = _loop_variable(call)
    found = call.evaluator.checker.lookup_type_or_none(callee) if callee else None
    return isinstance(get_proper_type(found), UnionType)


def blur_argument(call: Call, result: Type) -> None:
    """Keep of the shape that `h` enters the loop with only what it shares with the layer's result.

    To mypy a loop may not run at all, so that shape would stay as one choice, and `return h` would fail.
    """
    evaluator, binder, types = call.evaluator, call.evaluator.checker.binder, call.evaluator.types
    if not (_loop_variable(call) and call.given and binder.continue_frames and binder.bind_all):
        return
    name, function = call.given[0].expression, evaluator.checker.scope.current_function()
    variable, key = getattr(name, "node", None), literal_hash(name)
    if not (
        isinstance(variable, nodes.Var) and variable.type and (variable.is_inferred or variable.is_argument)
    ):
        return
    if not (function and key and name in evaluator.scope(function).passed_on):
        return
    start, *inner = binder.frames[binder.continue_frames[-1] :]
    old, new = evaluator.type(name), next(tensors_in(result), result)
    if any(key in one.types for one in inner) or types.shape(old) == types.shape(new):
        return
    shared = generalize([types.shape(old), types.shape(new)])
    start.types[key] = CurrentType(types.with_shape(old, shared), True)
    # mypy would find the old shape again among all the types that the name has had.
    had = [*tensors_in(old)]
    variable.type = map_tensors(
        variable.type, lambda one: types.with_shape(one, shared) if one in had else one
    )
    binder.declarations[key] = variable.type


def _loop_variable(call: Call) -> nodes.NameExpr | None:
    callee = getattr(call.context.context, "callee", None)
    is_index = isinstance(callee, nodes.NameExpr) and getattr(callee.node, "is_index_var", False)
    return callee if is_index else None
