"""Calls of functions and classes whose annotations hold shapes.

mypy would compare such shapes by itself, but it cannot do arithmetic and its errors are hard to read. So
the shapes are taken out of the signature before mypy sees it, and matched here afterwards.
"""

from __future__ import annotations

from typing import NamedTuple

from mypy.expandtype import expand_type
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import ARG_STAR, ARG_STAR2, Expression, ListExpr, TupleExpr
from mypy.types import (
    CallableType,
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
    is_named_instance,
)

from mushin_py._shapes.binding import Bindings
from mushin_py._shapes.variadic import ANY_SHAPE
from mushin_py.mypy_plugin._calls import Call
from mushin_py.mypy_plugin._types import ANY, Translator, is_formula, is_tensor, map_tensors, tensors_in, walk
from mushin_py.mypy_plugin._values import as_size


class Erased(NamedTuple):
    """A signature as it was declared, and those of its variables that stand for sizes."""

    original: CallableType
    variables: list[TypeVarLikeType]


def is_dimension(variable: Type) -> bool:
    """Whether a type variable has the bound `Dim`."""
    bound = get_proper_type(variable.upper_bound) if isinstance(variable, TypeVarType) else None
    if not isinstance(bound, UnionType) or len(bound.items) != 2:
        return False
    zero, integer = map(get_proper_type, bound.items)
    return isinstance(zero, LiteralType) and zero.value == 0 and zero.fallback == integer


def erase(signature: CallableType, types: Translator) -> tuple[CallableType, Erased] | None:
    """`signature` without its shapes, or None if it has none or is better left to mypy."""
    in_shapes: set[TypeVarId] = set()
    in_callables: set[TypeVarId] = set()
    has_shapes = False
    for part in (part for formal in signature.arg_types for part in walk(formal)):
        if isinstance(part, TypeAliasType):
            continue
        if isinstance(part, Instance) and is_tensor(part):
            has_shapes = has_shapes or types.sizes(part.args) != ANY_SHAPE
            in_shapes |= _variables(part)
        elif isinstance(part, FunctionLike):
            in_callables |= _variables(part)
    variables = [v for v in signature.variables if v.id in in_shapes or is_dimension(v)]
    if not (has_shapes or variables) or any(variable.id in in_callables for variable in variables):
        return None
    blanks = {v.id: types.tuple_of(ANY) if isinstance(v, TypeVarTupleType) else ANY for v in variables}

    def blank(formal: Type) -> Type:
        proper = get_proper_type(formal)
        if isinstance(proper, TypeVarType) and proper.id in blanks:
            return proper.upper_bound
        return expand_type(types.with_shape(formal, ANY_SHAPE), blanks)

    erased = signature.copy_modified(
        arg_types=[blank(formal) for formal in signature.arg_types],
        variables=[variable for variable in signature.variables if variable.id not in blanks],
    )
    return erased, Erased(signature, variables)


def _variables(type_: Type) -> set[TypeVarId]:
    return {part.id for part in walk(type_) if isinstance(part, TypeVarLikeType)}


class Solver:
    """Binds the size variables of a signature to the arguments of one call."""

    def __init__(self, call: Call, erased: Erased) -> None:
        self._call = call
        self._erased = erased
        self._types = call.evaluator.types
        self._free = {variable.id for variable in erased.variables}
        self._bindings = Bindings()

    def match(self) -> None:
        """Raise `ShapeError` unless the arguments fit."""
        signature = self._erased.original
        for formal, name, given in zip(
            signature.arg_types, signature.arg_names, self._call.arguments.values(), strict=False
        ):
            action = f"pass {{}} to {self._call.name}, whose {name or 'argument'} is {{}}"
            for expression, kind, _ in given:
                if kind not in (ARG_STAR, ARG_STAR2):
                    self._match_expression(formal, expression, action)
        self._bindings.check()

    def result(self) -> Type:
        """The declared result, with the sizes that were found and the unknown size for the rest."""
        values: dict[TypeVarId, Type] = {}
        for variable in self._erased.variables:
            if isinstance(variable, TypeVarTupleType):
                shape = self._bindings.apply(self._types.sizes([UnpackType(variable)], self._free))
                values[variable.id] = self._types.tuple(self._types.size_types(shape))
            else:
                shape = self._bindings.apply((self._types.size(variable, self._free),))
                values[variable.id] = self._types.size_types(shape)[0]
        return simplify(expand_type(self._call.declared, values), self._types)

    def _match_expression(self, formal: Type, expression: Expression, action: str) -> None:
        evaluator = self._call.evaluator
        proper = _without_none(formal)
        choices = proper.items if isinstance(proper, UnionType) else [proper]
        if variable := next((c for c in choices if isinstance(c, TypeVarType) and c.id in self._free), None):
            self._match_size(variable, as_size(evaluator.value(expression)), action)
        elif isinstance(expression, TupleExpr) and isinstance(proper, TupleType) and _is_fixed(proper):
            if len(expression.items) == len(proper.items):
                for part, item in zip(proper.items, expression.items, strict=True):
                    self._match_expression(part, item, action)
        elif isinstance(expression, ListExpr) and isinstance(proper, Instance) and len(proper.args) == 1:
            for item in expression.items:
                self._match_expression(proper.args[0], item, action)
        else:
            self._match_type(formal, evaluator.type(expression), action)

    def _match_size(self, formal: Type, size: int, action: str) -> None:
        self._bindings.match((self._types.size(formal, self._free),), (size,), action)

    def _match_type(self, formal: Type, actual: Type, action: str) -> None:
        if is_formula(formal) or (isinstance(formal, TypeVarType) and formal.id in self._free):
            self._match_size(formal, self._types.size(actual), action)
            return
        want, have = _without_none(formal), _without_none(actual)
        if isinstance(want, UnionType):
            # `Variable[B] | Constant[B]` and `Tensor[B] | float` have one shape to match.
            tensors = [
                t for t in map(get_proper_type, want.items) if isinstance(t, Instance) and is_tensor(t)
            ]
            if len({tensor.args for tensor in tensors}) == 1:
                self._match_type(tensors[0], actual, action)
        elif isinstance(want, Instance) and is_tensor(want):
            if any(tensors_in(have)) and not isinstance(have, TupleType | FunctionLike):
                self._bindings.match(
                    self._types.sizes(want.args, self._free), self._types.shape(have), action
                )
        elif isinstance(want, TupleType) and isinstance(have, TupleType):
            if _is_fixed(want) and _is_fixed(have) and len(want.items) == len(have.items):
                for part, item in zip(want.items, have.items, strict=True):
                    self._match_type(part, item, action)
        elif isinstance(want, Instance) and isinstance(have, TupleType) and len(want.args) == 1:
            for item in have.items:
                self._match_type(want.args[0], item, action)
        elif (
            isinstance(want, Instance)
            and isinstance(have, Instance)
            and have.type.has_base(want.type.fullname)
        ):
            arguments = map_instance_to_supertype(have, want.type).args
            if want.type.has_type_var_tuple_type:
                if any(isinstance(part, TypeVarLikeType) and part.id in self._free for part in walk(want)):
                    self._bindings.match(
                        self._types.sizes(want.args, self._free), self._types.sizes(arguments), action
                    )
            else:
                for part, item in zip(want.args, arguments, strict=False):
                    self._match_type(part, item, action)


def simplify(type_: Type, types: Translator) -> Type:
    """`type_` with the arithmetic in its shapes carried out, and the unknown size for a plain `int`."""

    def simplified(tensor: Instance) -> Type:
        if not any(is_formula(size) or is_named_instance(size, "builtins.int") for size in tensor.args):
            return tensor
        return Instance(tensor.type, types.size_types(types.sizes(tensor.args)))

    return map_tensors(type_, simplified)


def _is_fixed(items: TupleType) -> bool:
    return not any(isinstance(item, UnpackType) for item in items.items)


def _without_none(type_: Type) -> ProperType:
    proper = get_proper_type(type_)
    if isinstance(proper, UnionType):
        kept = [item for item in proper.items if not isinstance(get_proper_type(item), NoneType)]
        return get_proper_type(UnionType.make_union(kept))
    return proper
