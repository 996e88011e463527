"""One call that mypy is checking, and how a shape rule is applied to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from mypy.nodes import ARG_STAR, ARG_STAR2, ArgKind, Expression, StarExpr, TempNode
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import Type

from mushin_py._shapes.sizes import UNKNOWN, Undecidable
from mushin_py._shapes.variadic import ANY_SHAPE, Axes, Result, at_any_rank
from mushin_py.mypy_plugin._values import Evaluator, is_concrete

Rule = Callable[..., Any]
RECEIVER = "self"


class Passed(NamedTuple):
    """An expression that was passed, and how."""

    expression: Expression
    kind: ArgKind
    name: str | None


@dataclass(slots=True)
class Call:
    """The arguments of a call, by the name of the parameter that takes them."""

    name: str  # the callee, as the user wrote it
    context: FunctionContext | MethodContext
    evaluator: Evaluator
    receiver: Type | None
    arguments: dict[str, list[Passed]]
    declared: Type  # the result, as far as the annotations tell it

    @classmethod
    def of(
        cls,
        callee: str,
        context: FunctionContext | MethodContext,
        evaluator: Evaluator,
        receiver: Type | None,
    ) -> Call:
        """Gather what mypy tells a hook."""
        arguments = {}
        for place, name in enumerate(context.callee_arg_names):
            given = zip(context.args[place], context.arg_kinds[place], context.arg_names[place], strict=True)
            # mypy repeats a starred tuple for each of its items.
            arguments[name or str(place)] = list(dict.fromkeys(Passed(*one) for one in given))
        return cls(callee, context, evaluator, receiver, arguments, context.default_return_type)

    @property
    def given(self) -> list[Passed]:
        """All the arguments, in the order of the parameters."""
        return list(dict.fromkeys(argument for group in self.arguments.values() for argument in group))

    def expression(self, name: str) -> Expression | None:
        """The one expression passed for a parameter, or None where the default holds."""
        if name == RECEIVER and self.receiver:
            return TempNode(self.receiver)
        given = self.arguments.get(name)
        if given and given[0].kind in (ARG_STAR, ARG_STAR2):
            raise Undecidable
        return given[0].expression if given else None

    def value(self, name: str, default: object = None) -> Any:
        """The value passed for a parameter that is not a tensor."""
        expression = self.expression(name)
        return default if expression is None else self.evaluator.value(expression)

    def spread(self, name: str) -> list[Expression]:
        """The expressions passed for `*name`."""
        return [StarExpr(e) if kind == ARG_STAR else e for e, kind, _ in self.arguments[name]]


class Parameter(NamedTuple):
    """What a rule's annotation asks for."""

    name: str
    role: str  # tensor, tensors, key, factors, size or option
    is_variadic: bool
    default: object


@cache
def parameters(rule: Rule) -> tuple[Parameter, ...]:
    """The parameters of a rule. The annotations, which are strings, tell tensors from sizes and options."""
    roles = {
        "Sequence[Shape]": "tensors",
        "Shape": "tensor",
        "Index": "key",
        "Size": "size",
        "PerAxis": "size",
        "Factors": "factors",
    }
    return tuple(
        Parameter(
            parameter.name,
            next((role for text, role in roles.items() if text in parameter.annotation), "option"),
            parameter.kind is parameter.VAR_POSITIONAL,
            parameter.default,
        )
        for parameter in inspect.signature(rule).parameters.values()
    )


def apply_rule(call: Call, rule: Rule, fixed: dict[str, object]) -> Result:
    """Run `rule` on the arguments of `call`, apart from those that are `fixed`.

    A parameter of the rule takes the argument of the same name. One that has no namesake, and is a tensor or
    has no default, takes the first argument that is left, starting with the receiver.
    """
    wanted = parameters(rule)
    names = {parameter.name for parameter in wanted}
    unclaimed = iter([n for n in ([RECEIVER] if call.receiver else []) + [*call.arguments] if n not in names])
    spread = any(parameter.is_variadic for parameter in wanted)
    positional: list[object] = []
    keywords: dict[str, object] = {}
    for parameter in wanted:
        source: str | None = parameter.name
        if source not in fixed and source not in call.arguments:
            source = next(unclaimed, None) if parameter.default is inspect.Parameter.empty else None
        if parameter.is_variadic:
            sources = [source] if source else []
            if parameter.role == "tensor":  # overloads may give the first few a name of their own
                sources = sorted([*sources, *unclaimed], key=[*call.arguments].index)
            positional += _spread(call, parameter, sources)
            spread = False
            continue
        value = fixed[parameter.name] if parameter.name in fixed else _read(call, parameter, source)
        if parameter.role == "option" and not is_concrete(value):
            raise Undecidable
        if spread:
            positional.append(value)
        else:
            keywords[parameter.name] = value
    try:
        return at_any_rank(rule, positional, keywords)
    except (TypeError, AttributeError):  # such as a string for an axis, which mypy reports by itself
        raise Undecidable from None


def _spread(call: Call, parameter: Parameter, sources: list[str]) -> tuple[object, ...]:
    evaluator = call.evaluator
    expressions = [expression for source in sources for expression in call.spread(source)]
    if parameter.role == "tensor":
        return evaluator.items(expressions, evaluator.shape)
    values = evaluator.items(expressions, evaluator.value)
    if len(values) == 1 and isinstance(values[0], tuple):
        values = values[0]
    elif len(values) == 1 and values[0] is UNKNOWN:
        values = values if evaluator.shape(expressions[0]) == () else ANY_SHAPE  # it may be a whole shape
    if parameter.role == "option" and not is_concrete(values):
        raise Undecidable
    if not all(isinstance(value, Axes) or type(value) is int or not is_concrete(value) for value in values):
        raise Undecidable
    return values


def _read(call: Call, parameter: Parameter, source: str | None) -> object:
    evaluator = call.evaluator
    expression = call.expression(source) if source else None
    if expression is None:
        if parameter.default is inspect.Parameter.empty:
            raise Undecidable
        return parameter.default
    if parameter.role == "key":
        return evaluator.key(expression)
    if parameter.role == "factors":
        return evaluator.factors(expression)
    if parameter.role in ("tensor", "tensors"):
        if parameter.default is not inspect.Parameter.empty and evaluator.may_be_none(expression):
            return parameter.default
        return evaluator.shape(expression) if parameter.role == "tensor" else evaluator.shapes(expression)
    value = evaluator.value(expression)
    if value is UNKNOWN and evaluator.shape(expression) != ():
        raise Undecidable  # not even a number: it may be None, a pair or a string
    return value
