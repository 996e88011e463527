"""The values of arguments, as far as their types and their syntax tell."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Final

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression, FuncItem, MemberExpr, MypyFile, NameExpr, TypeInfo, Var
from mypy.types import (
    Instance,
    LiteralType,
    NoneType,
    TupleType,
    Type,
    UnionType,
    UnpackType,
    get_proper_type,
)

from mushin_py._shapes.indexing import Gather
from mushin_py._shapes.sizes import UNKNOWN, Size, Symbolic, Undecidable
from mushin_py._shapes.variadic import ANY_AXES, ANY_SHAPE, Axes, OpenShape, Repeated, generalize, split_shape
from mushin_py.mypy_plugin._scopes import Definition, ScopeIndex, is_self, methods
from mushin_py.mypy_plugin._types import ANY, Translator, is_tensor

_ARITHMETIC: Final[dict[str, Callable[[Any, Any], Any]]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_DEPTH: Final = 12  # names followed in a row, which also ends a definition that refers to itself
_LARGEST: Final = 2**63


class Evaluator:
    """Evaluates to Python values: sizes, booleans, strings, `None`, and tuples of these.

    What cannot be followed is `UNKNOWN`. A name is followed to its definition only if it has exactly one.
    """

    def __init__(
        self,
        checker: TypeChecker,
        scopes: dict[FuncItem | MypyFile, ScopeIndex],
        captured: dict[nodes.Context, list[str]],
    ) -> None:
        self.checker = checker
        self.captured = captured  # the errors of the calls that the plugin makes itself
        self.types = Translator(checker)
        self._scopes = scopes
        self._stack: Sequence[object] = checker.scope.stack
        self._depth = 0

    def scope(self, node: FuncItem | MypyFile) -> ScopeIndex:
        """The index of a function or module, which is built on first use."""
        if node not in self._scopes:
            self._scopes[node] = ScopeIndex(node)
        return self._scopes[node]

    def type(self, expression: Expression) -> Type:
        """The type that mypy found for an expression."""
        if isinstance(expression, nodes.TempNode):
            return expression.type
        if expression in self.checker.expr_checker.type_overrides and isinstance(expression, nodes.RefExpr):
            return expression.accept(self.checker.expr_checker)  # the whole of a union that mypy took apart
        if found := self.checker.lookup_type_or_none(expression):
            return found
        if not self._depth:
            with self.checker.msg.filter_errors():
                return self.checker.expr_checker.accept(expression)
        variable = expression.node if isinstance(expression, NameExpr) else None
        return variable.type if isinstance(variable, Var) and variable.type else ANY

    def value(self, expression: Expression) -> Any:
        """The value of an argument that is not a tensor."""
        if isinstance(expression, nodes.IntExpr | nodes.StrExpr):
            return expression.value
        if isinstance(expression, nodes.TupleExpr | nodes.ListExpr):
            return self.items(expression.items, self.value)
        if isinstance(expression, nodes.OpExpr):
            return _compute(expression.op, self.value(expression.left), self.value(expression.right))
        if isinstance(expression, nodes.UnaryExpr) and expression.op in "+-":
            return _compute(expression.op, 0, self.value(expression.expr))
        if isinstance(expression, MemberExpr) and expression.name in ("shape", "ndim"):
            shape = self._tensor_shape(expression.expr)
            if shape is not None:
                return (
                    shape if expression.name == "shape" else UNKNOWN if split_shape(shape)[1] else len(shape)
                )
        if isinstance(expression, nodes.IndexExpr):
            index = expression.index
            part = self._slice(index) if isinstance(index, nodes.SliceExpr) else self.value(index)
            if (item := _select(self.value(expression.base), part)) is not UNKNOWN:
                return item
        if (
            isinstance(expression, nodes.CallExpr)
            and getattr(expression.callee, "fullname", "") == "builtins.len"
        ):
            shape = self._tensor_shape(expression.args[0]) if expression.args else None
            return _select(shape, 0)
        typed = self.from_type(self.type(expression))
        if isinstance(expression, NameExpr | MemberExpr) and not is_known(typed):
            followed = self._follow(expression)
            return typed if followed is UNKNOWN else followed
        return typed

    def factors(self, expression: Expression) -> Any:
        """Like `value`, but a float that is written out is kept: as text, which a type can hold."""
        if isinstance(expression, nodes.TupleExpr | nodes.ListExpr):
            return self.items(expression.items, self.factors)
        source = self.source(expression)
        return repr(source.value) if isinstance(source, nodes.FloatExpr) else self.value(expression)

    def from_type(self, type_: Type) -> Any:
        """The value that a type alone implies."""
        proper = get_proper_type(type_)
        if isinstance(proper, Instance) and proper.last_known_value:
            proper = proper.last_known_value
        if isinstance(proper, LiteralType) and not proper.is_enum_literal():
            return proper.value
        if isinstance(proper, NoneType):
            return None
        if isinstance(proper, TupleType):
            items = proper.items
            return tuple(
                self.types.sizes([i])[0] if isinstance(i, UnpackType) else self.from_type(i) for i in items
            )
        if isinstance(proper, Instance) and proper.type.has_base("typing.Sequence"):
            return UNKNOWN if proper.type.has_base("builtins.str") else ANY_SHAPE
        return self.types.size(type_)

    def encode(self, value: object) -> Type:
        """The type from which `from_type` gets `value` back."""
        if value is None:
            return NoneType()
        if isinstance(value, bool | str):
            return self.types.literal(value)
        if isinstance(value, tuple) and not any(isinstance(item, Axes) for item in value):
            return self.types.tuple([self.encode(item) for item in value])
        return self.types.size_type(as_size(value))

    def source(self, expression: Expression) -> Expression:
        """The expression that a name was bound to, if there is only one, and otherwise the name itself."""
        found = self._definition(expression) if isinstance(expression, NameExpr) else None
        return found[0].value if found and found[0].value and found[0].part is None else expression

    def may_be_none(self, expression: Expression) -> bool:
        """Whether an optional tensor may have been left out."""
        proper = get_proper_type(self.type(expression))
        choices = proper.items if isinstance(proper, UnionType) else [proper]
        return any(isinstance(get_proper_type(choice), NoneType) for choice in choices)

    def items(self, expressions: Sequence[Expression], read: Callable[[Expression], Any]) -> tuple[Any, ...]:
        """The items of a display, with each `*item` spread."""
        items: list[object] = []
        for expression in expressions:
            if isinstance(expression, nodes.StarExpr):
                spread = self.shapes(expression.expr) if read == self.shape else self.value(expression.expr)
                items += spread if isinstance(spread, tuple) else ANY_SHAPE
            else:
                items.append(read(expression))
        return tuple(items)

    def shape(self, expression: Expression) -> OpenShape:
        """The shape of a tensor, a number or a nested list."""
        if isinstance(expression, nodes.ListExpr | nodes.TupleExpr):
            if any(isinstance(item, nodes.StarExpr) for item in expression.items):
                return ANY_SHAPE
            return (len(expression.items), *generalize([*map(self.shape, expression.items)] or [()]))
        return self.types.shape(self.type(expression))

    def shapes(self, expression: Expression) -> tuple[OpenShape | Repeated, ...]:
        """The shapes in a list of tensors. Its type would only tell what they share."""
        if isinstance(expression, nodes.ListExpr | nodes.TupleExpr):
            return self.items(expression.items, self.shape)
        if isinstance(expression, nodes.OpExpr) and expression.op == "+":
            return self.shapes(expression.left) + self.shapes(expression.right)
        proper = get_proper_type(self.type(expression))
        if isinstance(proper, TupleType) and not any(isinstance(item, UnpackType) for item in proper.items):
            return tuple(map(self.types.shape, proper.items))
        if isinstance(proper, Instance) and len(proper.args) == 1 and proper.type.has_base("typing.Sequence"):
            return (Repeated(self.types.shape(proper.args[0])),)
        return (Repeated(ANY_SHAPE),)

    def key(self, expression: Expression) -> list[object]:
        """What stands between the brackets of `x[...]`."""
        entries: list[object] = []
        for item in expression.items if isinstance(expression, nodes.TupleExpr) else [expression]:
            if isinstance(item, nodes.SliceExpr):
                entries.append(self._slice(item))
            elif isinstance(item, nodes.EllipsisExpr):
                entries.append(...)
            elif isinstance(item, nodes.StarExpr):
                raise Undecidable
            else:
                entries.append(self._entry(item))
        return entries

    def _entry(self, item: Expression) -> object:
        proper = get_proper_type(self.type(item))
        if isinstance(proper, NoneType):
            return None
        choices = [
            get_proper_type(one) for one in (proper.items if isinstance(proper, UnionType) else [proper])
        ]
        if isinstance(item, nodes.ListExpr) or all(isinstance(c, Instance) and is_tensor(c) for c in choices):
            return Gather(self.shape(item), self._is_mask(item))  # type: ignore[arg-type]
        if isinstance(proper, Instance):
            if proper.type.fullname == "builtins.slice":
                return slice(UNKNOWN)
            if proper.type.fullname == "builtins.list":
                return Gather((UNKNOWN, *self.types.shape(proper.args[0])))  # type: ignore[arg-type]
            if proper.type.fullname == "numpy.ndarray":
                return Gather(ANY_SHAPE)  # type: ignore[arg-type]
        if self.types.shape(proper) != ():
            raise Undecidable
        return as_size(self.value(item))

    def _is_mask(self, item: Expression, depth: int = _DEPTH) -> bool:
        """A tensor's type does not hold its element type, so this goes by how it was made."""
        item = self.source(item)
        if isinstance(item, nodes.CallExpr) and isinstance(item.callee, MemberExpr):
            is_bool = any(getattr(argument, "name", "") == "bool" for argument in item.args)
            return is_bool or item.callee.name in ("isnan", "isinf", "isfinite", "any", "all")
        if isinstance(item, nodes.UnaryExpr):
            parts = [item.expr]
        elif isinstance(item, nodes.OpExpr):
            parts = [item.left, item.right] if item.op in ("&", "|", "^") else []
        elif isinstance(item, nodes.ListExpr):
            parts = item.items[:1]
        else:
            return isinstance(item, nodes.ComparisonExpr) or _is_instance(self.type(item), "builtins.bool")
        return depth > 0 and any(self._is_mask(part, depth - 1) for part in parts)

    def _slice(self, expression: nodes.SliceExpr) -> slice:
        parts = (expression.begin_index, expression.end_index, expression.stride)
        values = [None if part is None else self.value(part) for part in parts]
        return slice(*(None if value is None else as_size(value) for value in values))

    def _tensor_shape(self, expression: Expression) -> OpenShape | None:
        proper = get_proper_type(self.type(expression))
        choices = [
            get_proper_type(one) for one in (proper.items if isinstance(proper, UnionType) else [proper])
        ]
        return (
            self.types.shape(proper)
            if all(isinstance(c, Instance) and is_tensor(c) for c in choices)
            else None
        )

    def _follow(self, expression: NameExpr | MemberExpr) -> Any:
        """The value of a name by its definition, or else a symbol for an `int` that never changes."""
        variable = expression.node
        if isinstance(variable, Var) and type(variable.final_value) in (int, bool, str):
            return variable.final_value
        found = self._definition(expression)
        if found and found[0].value and self._depth < _DEPTH:
            definition, stack = found
            outer, self._stack = self._stack, stack
            self._depth += 1
            try:
                value = self.value(definition.value or expression)
            finally:
                self._stack = outer
                self._depth -= 1
            value = value if definition.part is None else _select(value, definition.part)
            # A list may have grown since.
            is_list = definition.part is None and _is_instance(self.type(expression), "builtins.list")
            if value is not UNKNOWN and not is_list:
                return value
        path = self._path(expression)
        if not path or self.types.shape(self.type(expression)) != ():
            return UNKNOWN
        return self.types.named(*path)

    def _definition(self, expression: Expression) -> tuple[Definition, Sequence[object]] | None:
        """The only definition of a name or of an attribute of `self`, and the scopes around it."""
        if isinstance(expression, NameExpr) and isinstance(expression.node, Var):
            for depth, node in reversed(list(enumerate(self._stack, 1))):
                if isinstance(node, FuncItem | MypyFile) and self.scope(node).binds(expression.node):
                    definition = self.scope(node).definition(expression.node)
                    return (definition, self._stack[:depth]) if definition else None
        elif isinstance(expression, MemberExpr) and is_self(expression.expr):
            for depth, node in reversed(list(enumerate(self._stack, 1))):
                if isinstance(node, TypeInfo):
                    scopes = {function.name: self.scope(function) for function in methods(node)}
                    writes = sum(scope.attribute_writes[expression.name] for scope in scopes.values())
                    first = scopes.get("__init__")
                    if writes == 1 and first and expression.name in first.attributes:
                        return first.attributes[expression.name], [*self._stack[:depth], first.node]
                    return None
        return None

    def _path(self, expression: Expression) -> tuple[str, str] | None:
        """A name such as `config.width` for a value that is fixed, and the scope in which it is."""
        if not isinstance(expression, NameExpr | MemberExpr):
            return None
        if found := self._definition(expression):
            definition, stack = found
            owner = stack[-2] if getattr(stack[-1], "name", "") == "__init__" else stack[-1]
            if definition.in_loop or isinstance(owner, nodes.LambdaExpr):
                return None
            alias = isinstance(definition.value, NameExpr) and definition.part is None
            name = getattr(definition.value, "name", "") if alias else ""
            own = expression.name if isinstance(expression, NameExpr) else name or f"self.{expression.name}"
            return own, getattr(owner, "fullname", "")
        if isinstance(expression, MemberExpr) and not is_self(expression.expr):
            scopes = [self.scope(node) for node in self._stack if isinstance(node, FuncItem | MypyFile)]
            if not any(scope.attribute_writes[expression.name] for scope in scopes):
                base = self._path(expression.expr)
                return base and (f"{base[0]}.{expression.name}", base[1])
        return None


def is_known(value: object) -> bool:
    """Whether nothing in `value` is unknown."""
    if isinstance(value, tuple | list):
        return all(map(is_known, value))
    return value is not UNKNOWN and not (isinstance(value, Axes) and value == ANY_AXES)


def is_concrete(value: object) -> bool:
    """Whether `value` is a plain Python value, as an axis or a flag must be."""
    if isinstance(value, tuple | list):
        return all(map(is_concrete, value))
    return not isinstance(value, Symbolic | Axes)


def as_size(value: object) -> Size:
    """`value` if it is a size, and the unknown size otherwise."""
    return value if type(value) is int or isinstance(value, Symbolic) else UNKNOWN


def _is_instance(type_: Type, fullname: str) -> bool:
    proper = get_proper_type(type_)
    return isinstance(proper, Instance) and proper.type.fullname == fullname


def _compute(sign: str, left: Any, right: Any) -> Any:
    if isinstance(left, tuple) and sign == "+":
        return left + (right if isinstance(right, tuple) else ANY_SHAPE)
    if isinstance(left, tuple) and sign == "*":
        return left * right if type(right) is int and len(left) * right <= 256 else ANY_SHAPE
    left, right = as_size(left), as_size(right)
    if sign == "**" and type(right) is int and 0 <= right <= 64 and type(left) is int:
        result = left**right
    elif sign == "**" and right == 2:
        result = left * left
    elif sign in _ARITHMETIC and not (right == 0 and sign in ("//", "%")):
        result = _ARITHMETIC[sign](left, right)
    else:
        return UNKNOWN
    small = len(result.terms) <= 16 if isinstance(result, Symbolic) else abs(result) < _LARGEST
    return result if small and len(repr(result)) < 400 else UNKNOWN


def _select(items: object, part: object) -> Any:
    """`items[part]`, where `items` may hold any number of unknown axes."""
    if not isinstance(items, tuple):
        return UNKNOWN
    before, axes, after = split_shape(items)
    if type(part) is int:
        side = after if axes and part < 0 else before
        return side[part] if -len(side) <= part < len(side) else UNKNOWN
    if not isinstance(part, slice) or not is_concrete([part.start, part.stop, part.step]) or part.step == 0:
        return UNKNOWN
    reachable = all(bound is None or -len(after) <= bound <= len(before) for bound in (part.start, part.stop))
    return items[part] if not axes or (reachable and part.step is None) else ANY_SHAPE
