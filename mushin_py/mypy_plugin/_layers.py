"""A layer's type holds the arguments of its constructor, which its rule is then given."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Final

from mypy.expandtype import expand_type
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import TypeInfo
from mypy.types import CallableType, Instance, Type, get_proper_type

from mushin_py import _shapes as shapes
from mushin_py._shapes import UNKNOWN, channels
from mushin_py._shapes.variadic import ANY_AXES, ANY_SHAPE
from mushin_py.mypy_plugin._calls import Call, Rule, apply_rule
from mushin_py.mypy_plugin._layer_rules import FUNCTIONAL, LAYERS, per_group
from mushin_py.mypy_plugin._modules import kind_following
from mushin_py.mypy_plugin._types import ANY, PACKAGE
from mushin_py.mypy_plugin._values import as_size

__all__ = ["FUNCTIONAL", "LAYERS", "call_layer", "construct_layer", "layer_of", "without_sizes"]


#: The arguments of constructors of which the second must divide the first.
_DIVISIONS: Final = (
    (shapes.heads, "embed_dim", "num_heads"),
    (shapes.heads, "d_model", "nhead"),
    (per_group, "in_channels", "groups"),
    (per_group, "out_channels", "groups"),
    (channels.per_group, "num_channels", "num_groups"),
)


def layer_of(info: TypeInfo) -> TypeInfo | None:
    """The library's layer whose `__call__` a class has, if it is one in the table."""
    caller = info.get_containing_type_info("__call__")
    if caller and caller.fullname.startswith(PACKAGE):
        return next(
            (c for c in info.mro if c.name in LAYERS and c.fullname.startswith(f"{PACKAGE}nn.")), None
        )
    return None


@cache
def _settings(rule: Rule) -> list[inspect.Parameter]:
    return [p for p in inspect.signature(rule).parameters.values() if p.kind is p.KEYWORD_ONLY]


def _size_count(info: TypeInfo) -> int:
    return sum(name != "Options" for name in info.type_vars)


def without_sizes(signature: CallableType) -> CallableType:
    """A layer's constructor with no variables for mypy to solve, since to it `2 * width` is only `int`."""
    values = {variable.id: variable.upper_bound for variable in signature.variables}
    return expand_type(signature.copy_modified(variables=[]), values)


def construct_layer(call: Call, layer: Instance) -> Type:
    """A new layer, with its sizes and options in its type."""
    if stacked := call.expression("encoder_layer") or call.expression("decoder_layer"):
        return _stack_of(get_proper_type(call.evaluator.type(stacked)), layer)
    count = _size_count(layer.type)
    settings = _settings(LAYERS[layer.type.name].rule)
    values = {setting.name: call.value(setting.name, setting.default) for setting in settings}
    if "width" in values:
        values["width"] = values["normalized_shape"]
    if scale_factor := call.expression("scale_factor"):
        values["scale_factor"] = call.evaluator.factors(scale_factor)
    for rule, whole, parts in _DIVISIONS:
        if whole in values and parts in values:
            rule(as_size(values[whole]), as_size(values[parts]))
    given = tuple(values.values())
    sizes = [call.evaluator.types.size_type(as_size(size)) for size in given[:count]]
    options = [call.evaluator.encode(given[count:])] if count < len(layer.args) else []
    return layer.copy_modified(args=sizes + options)


def _stack_of(item: Type, stack: Instance) -> Type:
    """A stack has the sizes and options of its layer, if that is the library's."""
    if isinstance(item, Instance) and (own := layer_of(item.type)) and own.name == f"{stack.type.name}Layer":
        return stack.copy_modified(args=list(map_instance_to_supertype(item, own).args))
    return stack.copy_modified(args=[ANY] * len(stack.args))


def call_layer(call: Call, layer: Instance) -> Type:
    """The result of calling one of the library's layers."""
    rule, fixed = LAYERS[layer.type.name]
    count, names = _size_count(layer.type), [setting.name for setting in _settings(rule)]
    options = call.evaluator.from_type(layer.args[-1]) if count < len(layer.args) else ()
    if not isinstance(options, tuple) or len(options) != len(names) - count:
        options = (UNKNOWN,) * (len(names) - count)  # as in a layer whose type the user wrote
    options = tuple(UNKNOWN if isinstance(one, tuple) and ANY_AXES in one else one for one in options)
    settings = dict(zip(names, (*map(call.evaluator.types.size, layer.args[:count]), *options), strict=True))
    types = call.evaluator.types
    if settings.get("return_indices") is True:
        call.declared = types.tuple([call.declared, types.tensor("Constant", ANY_SHAPE)])
    if layer.type.name == "CosineSimilarity":
        kind = kind_following(call.evaluator.type(argument.expression) for argument in call.given)
        call.declared = types.tensor(kind, ANY_SHAPE)
    return types.with_shape(call.declared, apply_rule(call, rule, fixed | settings))
