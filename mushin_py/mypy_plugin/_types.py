"""From mypy's types to sizes and shapes, and back."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import reduce
from typing import Final, cast

from mypy.checker import TypeChecker
from mypy.nodes import FuncItem, TypeInfo
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    Overloaded,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    flatten_nested_tuples,
    get_proper_type,
)

from mushin_py._shapes.binding import FREE
from mushin_py._shapes.sizes import UNKNOWN, Atom, Size, Symbol, Symbolic, as_symbol, symbol
from mushin_py._shapes.variadic import ANY_AXES, ANY_SHAPE, Axes, OpenShape, Result, generalize, split_shape

PACKAGE: Final = "mushin_py."
FORMULAS: Final = "mushin_py._formulas"
UNTOLD: Final = f"{FORMULAS}.Untold"
KINDS: Final = "mushin_py._tensor.kinds."
ANY: Final = AnyType(TypeOfAny.special_form)  # unlike an explicit Any, it leaves overloads unambiguous
_OPERATORS: Final[dict[str, Callable[[Size, Size], Size]]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: UNKNOWN if b == 0 else a // b,
}
_ARITHMETIC: Final = {
    f"{m}.{name}": f for m in (FORMULAS, "mushin_py.typing") for name, f in _OPERATORS.items()
}
_WITH_ITEMS: Final = (TupleType, UnionType, Overloaded)
_TENSORS: Final = ("Tensor", "Variable", "Constant", "Buffer")


def is_ours(info: TypeInfo, *names: str) -> bool:
    """Whether `info` is one of the library's classes of these names."""
    return info.name in names and info.fullname.startswith(PACKAGE)


def enclosing_class(checker: TypeChecker) -> TypeInfo | None:
    """The innermost class around the code that is being checked."""
    return next((scope for scope in reversed(checker.scope.stack) if isinstance(scope, TypeInfo)), None)


def is_tensor(instance: Instance) -> bool:
    """Whether the arguments of `instance` are a shape."""
    return is_ours(instance.type, *_TENSORS)


def is_formula(type_: Type) -> bool:
    """Whether `type_` is a size that mypy cannot compare by itself."""
    if isinstance(type_, TypeAliasType):
        return type_.alias is not None and type_.alias.fullname in _ARITHMETIC
    return isinstance(type_, Instance) and type_.type.module_name == FORMULAS


def walk(type_: Type, into_tensors: bool = True) -> list[Type]:
    """`type_` and every type inside it, the operands of size arithmetic included."""
    found: list[Type] = []
    pending = [type_]
    while pending:
        part = pending.pop()
        if isinstance(part, TypeAliasType) and not (is_formula(part) or part.is_recursive):
            part = get_proper_type(part)
        found.append(part)
        if type(part) is Instance:
            pending += part.args[::-1] if into_tensors or not is_tensor(part) else ()
        elif isinstance(part, _WITH_ITEMS):
            pending += part.items[::-1]
        elif type(part) is TypeAliasType:
            pending += part.args[::-1]
        elif type(part) is UnpackType:
            pending.append(part.type)
        elif type(part) is CallableType:
            pending += [part.ret_type, *part.arg_types[::-1]]
    return found


def tensors_in(type_: Type) -> Iterator[Instance]:
    """Every tensor type inside `type_`."""
    return (part for part in walk(type_, into_tensors=False) if type(part) is Instance and is_tensor(part))


def map_tensors(type_: Type, change: Callable[[Instance], Type]) -> Type:
    """`type_` with each tensor changed, through unions, tuples and the arguments of other classes."""
    if isinstance(type_, TypeAliasType) and (is_formula(type_) or type_.is_recursive):
        return type_
    proper = get_proper_type(type_)
    if isinstance(proper, Instance) and is_tensor(proper):
        return change(proper)
    if isinstance(proper, Instance) and proper.args:
        return proper.copy_modified(args=[map_tensors(argument, change) for argument in proper.args])
    if isinstance(proper, TupleType):
        return proper.copy_modified(items=[map_tensors(item, change) for item in proper.items])
    if isinstance(proper, UnionType):
        return UnionType([map_tensors(item, change) for item in proper.items])
    if isinstance(proper, UnpackType):
        return UnpackType(map_tensors(proper.type, change))
    return type_


class Translator:
    """Reads and writes the sizes of one call, and remembers the type that each symbol came from."""

    def __init__(self, checker: TypeChecker) -> None:
        self.checker = checker
        self._origins: dict[Symbol | Axes, Type] = {}

    def size(self, type_: Type, free: Collection[TypeVarId] = ()) -> Size:
        """The size that a type stands for. Type variables in `free` are those that the call binds."""
        if type(type_) is LiteralType:
            return type_.value if type(type_.value) is int else UNKNOWN
        if isinstance(type_, TypeAliasType) and type_.alias and not type_.is_recursive:
            if type_.alias.fullname in _ARITHMETIC:
                return self._compute(type_.alias.fullname, type_.args, free)
            return self.size(type_._expand_once(), free)  # one step, since the next may be arithmetic
        proper = get_proper_type(type_)
        if isinstance(proper, Instance) and proper.last_known_value:
            proper = proper.last_known_value
        if isinstance(proper, LiteralType):
            return self.size(proper)
        if isinstance(proper, TypeVarType) and not proper.id.is_meta_var():
            return self._remember(Symbol(proper.name, _key(proper, free)), proper)
        if not isinstance(proper, Instance):
            return UNKNOWN
        if proper.type.is_newtype and proper.type.has_base("builtins.int"):
            return self._remember(Symbol(proper.type.name, proper.type.fullname), proper)
        if proper.type.fullname in _ARITHMETIC:
            return self._compute(proper.type.fullname, proper.args, free)
        if proper.type.fullname == f"{FORMULAS}.Named":
            name, owner = (getattr(get_proper_type(argument), "value", "") for argument in proper.args)
            if name and owner in self._owners():
                return self.named(name, owner)
        return UNKNOWN

    def named(self, name: str, owner: str) -> Size:
        """The size that a plain `int` holds."""
        return symbol(name, owner, rigid=False)

    def sizes(self, types: Collection[Type], free: Collection[TypeVarId] = ()) -> OpenShape:
        """The shape that the arguments of a tensor, or the items of a tuple, spell."""
        shape: list[Size | Axes] = []
        if UnpackType in map(type, types):
            types = flatten_nested_tuples(list(types))
        for type_ in types:
            if not isinstance(type_, UnpackType):
                shape.append(self.size(type_, free))
            elif (
                isinstance(axes := get_proper_type(type_.type), TypeVarTupleType)
                and not axes.id.is_meta_var()
            ):
                shape.append(key := Axes(axes.name, _key(axes, free)))
                self._origins[key] = type_
            else:
                shape.append(ANY_AXES)
        return tuple(shape)

    def shape(self, type_: Type) -> OpenShape:
        """The shape of an operand: a tensor, a number, or a union of them, which gives what they share."""
        proper = get_proper_type(type_)
        if isinstance(proper, UnionType):
            return generalize([self.shape(item) for item in proper.items] or [ANY_SHAPE])
        if isinstance(proper, TypeVarType):
            return self.shape(proper.upper_bound)
        if isinstance(proper, LiteralType):
            proper = proper.fallback
        if isinstance(proper, Instance):
            if is_tensor(proper):
                return self.sizes(proper.args)
            if any(map(proper.type.has_base, ("builtins.int", "builtins.float", "numpy.generic"))):
                return ()
        return ANY_SHAPE

    def size_type(self, size: Size) -> Type:
        """The type that stands for a size."""
        if not isinstance(size, Symbolic):
            return self.literal(size)
        if size is UNKNOWN:
            return ANY
        if alone := as_symbol(size):
            return self._atom_type(alone)
        total: Type | None = None
        for monomial, coefficient in size.terms:
            factors = [self._atom_type(atom) for atom in monomial]
            scale = coefficient if total is None else abs(coefficient)
            if scale != 1 or not factors:
                factors.insert(0, self.literal(scale))
            term = reduce(lambda a, b: self._formula("Mul", a, b), factors)
            total = term if total is None else self._formula("Add" if coefficient > 0 else "Sub", total, term)
        return total or ANY

    def size_types(self, shape: OpenShape) -> list[Type]:
        """The type arguments that spell a shape."""
        before, axes, after = split_shape(shape)
        middle = [self._origins.get(axes) or UnpackType(self.tuple_of(ANY))] if axes else []
        return [*map(self.size_type, before), *middle, *map(self.size_type, after)]

    def with_shape(self, type_: Type, result: Result) -> Type:
        """`type_` with the shape `result` in its tensors. A list of shapes goes item by item into a tuple."""
        proper = get_proper_type(type_)
        if isinstance(proper, TupleType) and proper.partial_fallback.type.is_named_tuple:
            # A field that is read by its name has the type of the class's argument in its place.
            shapes = result if isinstance(result, list) else [result] * len(proper.items)
            items = list(map(self.with_shape, proper.items, shapes))
            if len(proper.partial_fallback.args) == len(items):
                return TupleType(items, proper.partial_fallback.copy_modified(args=items))
        if isinstance(result, tuple):
            arguments = self.size_types(result)
            return map_tensors(proper, lambda tensor: Instance(tensor.type, arguments))
        if isinstance(proper, TupleType) and len(proper.items) == len(result):
            return proper.copy_modified(items=list(map(self.with_shape, proper.items, result)))
        if isinstance(proper, Instance) and proper.type.fullname == "builtins.tuple":
            return self.tuple([self.with_shape(proper.args[0], item) for item in result])
        return self.with_shape(type_, generalize([s if isinstance(s, tuple) else ANY_SHAPE for s in result]))

    def tensor(self, kind: str, shape: OpenShape) -> Type:
        """`Tensor`, `Variable` or `Constant`, of the given shape."""
        return self.instance(KINDS + kind, self.size_types(shape))

    def instance(self, fullname: str, arguments: Sequence[Type]) -> Type:
        """One of the library's classes, with type arguments."""
        module, _, name = fullname.rpartition(".")
        found = self.checker.modules[module].names.get(name) if module in self.checker.modules else None
        return Instance(found.node, list(arguments)) if found and isinstance(found.node, TypeInfo) else ANY

    def literal(self, value: int | str) -> LiteralType:
        """`Literal[value]`."""
        info = self.checker.modules["builtins"].names[type(value).__name__].node
        return LiteralType(value, Instance(cast(TypeInfo, info), []))

    def tuple_of(self, item: Type) -> Instance:
        """`tuple[item, ...]`."""
        return self.checker.named_generic_type("builtins.tuple", [item])

    def tuple(self, items: list[Type]) -> TupleType:
        """`tuple[*items]`."""
        return TupleType(items, self.tuple_of(ANY))

    def _compute(self, name: str, operands: Collection[Type], free: Collection[TypeVarId]) -> Size:
        return (
            _ARITHMETIC[name](*(self.size(one, free) for one in operands)) if len(operands) == 2 else UNKNOWN
        )

    def _remember(self, atom: Symbol, origin: Type) -> Size:
        self._origins[atom] = origin
        return symbol(*atom)

    def _owners(self) -> list[str]:
        """The full names of the module, classes and functions around the call."""
        scopes = self.checker.scope.stack
        return [
            scope.fullname for scope in scopes if not isinstance(scope, FuncItem) or scope.name != "<lambda>"
        ]

    def _atom_type(self, atom: Atom) -> Type:
        if not isinstance(atom, Symbol):
            return self._formula("Div", self.size_type(atom.dividend), self.size_type(atom.divisor))
        if atom.rigid:
            return self._origins.get(atom, ANY)
        return self._formula("Named", self.literal(atom.name), self.literal(atom.key))

    def _formula(self, name: str, left: Type, right: Type) -> Type:
        return self.instance(f"{FORMULAS}.{name}", [left, right])


def _key(variable: TypeVarLikeType, free: Collection[TypeVarId]) -> str:
    return f"{FREE if variable.id in free else ''}{variable.id.namespace} {variable.id.raw_id}"
