"""What each of the library's callables is handed to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple

from mypy import nodes
from mypy.maptype import map_instance_to_supertype
from mypy.types import CallableType, Instance, Type, get_proper_type, is_named_instance

from mushin_py._shapes import Undecidable
from mushin_py._shapes.variadic import ANY_SHAPE
from mushin_py.mypy_plugin import _fft, _linalg, _sparse
from mushin_py.mypy_plugin import _modules as modules
from mushin_py.mypy_plugin._calls import Call, apply_rule
from mushin_py.mypy_plugin._control import CONTROL, functional_call
from mushin_py.mypy_plugin._invoking import accepting_anything
from mushin_py.mypy_plugin._layers import (
    FUNCTIONAL,
    LAYERS,
    call_layer,
    construct_layer,
    layer_of,
    without_sizes,
)
from mushin_py.mypy_plugin._operations import FUNCTIONS, METHODS, BoundRule
from mushin_py.mypy_plugin._transforms import TRANSFORMED, TRANSFORMS, call_transformed, loosen
from mushin_py.mypy_plugin._types import ANY, KINDS, PACKAGE, UNTOLD, is_ours, is_tensor

_FROZEN_OWN: Final = frozenset(
    (
        "freeze",
        "unfreeze",
        "parameters",
        "named_parameters",
        "state_dict",
        "load_state_dict",
        "_module",
        "_inference",
    )
)
_FUNCTIONS_IN: Final = {
    **dict.fromkeys(("_tensor", "nn"), FUNCTIONAL | FUNCTIONS),
    "fft": _fft.FUNCTIONS,
    "linalg": _linalg.FUNCTIONS,
    "sparse": _sparse.FUNCTIONS,
}
_OP: Final = f"{PACKAGE}_custom.op.Op"


class Route(NamedTuple):
    """How to find the result of a call, and the signature that mypy is to check it against, if another."""

    result: Callable[[Call], Type]
    signature: Callable[[CallableType], CallableType] | None = None


def is_frozen_member(name: str) -> bool:
    """Whether a frozen model takes this attribute from its module."""
    return name in ("__call__", "__getitem__", "__iter__") or not (
        name in _FROZEN_OWN or name.startswith("__")
    )


def has_own_signature(fullname: str) -> bool:
    """Whether the signature of one of the library's callables holds shapes, or stands for another."""
    owner, _, name = fullname.rpartition(".")
    tables = TRANSFORMS, CONTROL, LAYERS, ("assign", "backward")
    return any(name in table for table in tables) or owner == modules.FROZEN


def find_route(fullname: str, receiver: Type | None) -> Route | None:
    """None for a callee of which only the annotations are known, as with all of the user's own."""
    module, _, name = fullname.rpartition(".")
    owner = get_proper_type(receiver)
    if owner is None:
        return _function_route(module, name) if module.startswith(PACKAGE) else None
    return _method_route(owner, name) if isinstance(owner, Instance) else None


def _function_route(module: str, name: str) -> Route | None:
    package = module.split(".")[1]
    if package == "_transforms" and name in TRANSFORMS:
        return Route(lambda call: TRANSFORMS[name](call, name), loosen)
    if package == "_transforms" and name in CONTROL:
        return Route(CONTROL[name], loosen)
    if package == "nn" and name == "functional_call":
        return Route(functional_call)
    if package == "nn" and name in LAYERS:
        return Route(lambda call: construct_layer(call, _constructed(call)), without_sizes)
    if package == "nn" and name == "Sequential":
        return Route(lambda call: modules.construct_sequential(call, _constructed(call)))
    operation = _FUNCTIONS_IN.get(package, {}).get(name)
    return Route(lambda call: _apply_among_equals(call, operation)) if operation else None


def _method_route(owner: Instance, name: str) -> Route | None:
    if is_tensor(owner):
        operation = METHODS.get(name)
        return operation and Route(lambda call: _apply(call, operation))
    if owner.type.fullname == modules.FROZEN and is_frozen_member(name):
        return Route(lambda call: modules.call_frozen(call, owner, name), accepting_anything)
    if is_ours(owner.type, "Sequential") and name in ("__call__", "__getitem__"):
        handler = modules.call_sequential if name == "__call__" else modules.index_sequential
        return Route(lambda call: handler(call, owner))
    if name != "__call__":
        return None
    if owner.type.fullname == TRANSFORMED:
        return Route(lambda call: call_transformed(call, owner))
    if layer := layer_of(owner.type):
        return Route(lambda call: call_layer(call, map_instance_to_supertype(owner, layer)))
    caller = owner.type.get_containing_type_info(name)
    if caller and caller.fullname == modules.MODULE:
        return Route(lambda call: call.evaluator.types.instance(UNTOLD, []))
    return Route(lambda call: modules.call_op(call, owner)) if caller and caller.fullname == _OP else None


def _apply(call: Call, operation: BoundRule) -> Type:
    return call.evaluator.types.with_shape(call.declared, apply_rule(call, *operation))


def _constructed(call: Call) -> Instance:
    result = get_proper_type(call.declared)
    if not isinstance(result, Instance):
        raise Undecidable
    return result


def _apply_among_equals(call: Call, operation: BoundRule) -> Type:
    """Overloads cannot see one Variable in a list, and two may fit if a size is `Any`. So settle the kind."""
    if is_named_instance(call.declared, f"{KINDS}Tensor"):
        given = [argument.expression for argument in call.given]
        items = [item for one in given for item in (one.items if isinstance(one, nodes.ListExpr) else [one])]
        types = (ANY if isinstance(item, nodes.StarExpr) else call.evaluator.type(item) for item in items)
        call.declared = call.evaluator.types.tensor(modules.kind_following(types), ANY_SHAPE)
    return _apply(call, operation)
