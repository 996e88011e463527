"""Formulas for one element, written once, which a back end prints as one function and export as nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

Operand: TypeAlias = "Term | float"
#: The steps whose result is a truth value.
TESTS = frozenset({"less", "greater", "equal", "not_equal", "and", "or"})


class TermStep(NamedTuple):
    #: An elementwise primitive's, or "multiply_add".
    name: str
    #: An int is the position of an input or, counting on from those, of a step. A float is itself.
    operands: tuple[int | float, ...]


class Derivation:
    def __init__(self, inputs: int, single: bool) -> None:
        self._inputs = inputs
        #: Whether it is for float32, where fewer terms will do.
        self.single = single
        self.steps: list[TermStep] = []

    def add(self, name: str, operands: Sequence[Operand]) -> Term:
        places = [each.position if isinstance(each, Term) else float(each) for each in operands]
        self.steps.append(TermStep(name, tuple(places)))
        return Term(self, self._inputs + len(self.steps) - 1)


def _binary(name: str, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    return lambda self, other: call(name, other, self) if reflected else call(name, self, other)


class Term:
    """An input or a step of a Derivation."""

    def __init__(self, formula: Derivation, position: int) -> None:
        self.formula, self.position, self.single = formula, position, formula.single

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __lt__, __gt__, equals = _binary("less"), _binary("greater"), _binary("equal")
    __and__, __or__ = _binary("and"), _binary("or")

    def __neg__(self) -> Term:
        return call("negate", self)

    def __abs__(self) -> Term:
        return call("abs", self)


def call(name: str, *operands: Operand) -> Term:
    return next(each for each in operands if isinstance(each, Term)).formula.add(name, operands)


def where(condition: Term, a: Operand, b: Operand) -> Term:
    return call("where", condition, a, b)


def at_most(x: Term, limit: float) -> Term:
    """NaN stays NaN."""
    return where(x > limit, limit, x)


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Horner's form. There are at least two coefficients, from the constant term up."""
    total = call("multiply_add", x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = call("multiply_add", x, total, coefficient)
    return total


def steps_of(function: Callable[..., Term], inputs: int, single: bool) -> list[TermStep]:
    """The last one gives the result."""
    formula = Derivation(inputs, single)
    function(*[Term(formula, position) for position in range(inputs)])
    return formula.steps
