"""Matching shapes against a signature's annotations, for the mypy plugin and for `checked`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mushin_py._errors import ShapeError
from mushin_py._shapes.axes import better, format_shape
from mushin_py._shapes.sizes import UNKNOWN, Size, Symbol, Symbolic, as_symbol, substitute, symbol, symbols_in
from mushin_py._shapes.variadic import ANY_AXES, ANY_SHAPE, Axes, OpenShape, split_shape

FREE = "free "  # the key of a variable that a call may bind starts with this


def align(expected: OpenShape, actual: OpenShape) -> list[tuple[Size, Size]] | str:
    """The sizes that certainly face each other, or why the ranks cannot agree."""
    (front, axes, back), (before, middle, after) = split_shape(expected), split_shape(actual)
    want, have = len(front) + len(back), len(before) + len(after)
    if (have < want and not middle) or (have > want and not axes):
        return f"rank {have}{' or more' if middle else ''} != rank {want}{' or more' if axes else ''}"
    pairs = list(zip(front, before, strict=False))
    if axes or middle:
        pairs += zip(reversed(back if axes else front), reversed(after if middle else before), strict=False)
    return pairs


def conflict(expected: OpenShape, actual: OpenShape) -> str | None:
    """Why two shapes are certainly different, if they are."""
    if expected == actual:
        return None
    pairs = align(expected, actual)
    if isinstance(pairs, str):
        return pairs
    for want, have in pairs:
        if have != want:
            return f"{have} != {want}"
    (_, axes, _), (_, middle, _) = split_shape(expected), split_shape(actual)
    if axes and axes.name and axes == middle and len(expected) != len(actual):
        return "the ranks differ"
    return None


class Bindings:
    """The values that one call gives to the variables of a signature."""

    def __init__(self) -> None:
        self.sizes: dict[Symbol, Size] = {}
        self.axes: dict[Axes, OpenShape] = {}
        self._matched: list[tuple[OpenShape, OpenShape, str]] = []

    def __copy__(self) -> Bindings:
        other = Bindings()
        other.sizes, other.axes = dict(self.sizes), dict(self.axes)
        return other

    def match(self, expected: OpenShape, actual: OpenShape, action: str) -> None:
        """Bind the variables of `expected`. `action` words an error, with `{}` for each of the two shapes."""
        self._matched.append((expected, actual, action))
        pairs = align(expected, actual)
        if isinstance(pairs, str):
            return
        for want, have in pairs:
            if (variable := as_symbol(want)) and variable.key.startswith(FREE):
                known = self.sizes.setdefault(variable, have)
                if known is not have:
                    self.sizes[variable] = known if known != have else better(known, have)
        front, axes, back = split_shape(expected)
        before, middle, after = split_shape(actual)
        if axes and axes.key.startswith(FREE) and ANY_AXES in self.axes.get(axes, ANY_SHAPE):
            inside = not middle or (len(before) >= len(front) and len(after) >= len(back))
            self.axes[axes] = actual[len(front) : len(actual) - len(back)] if inside else ANY_SHAPE

    def check(self) -> None:
        """Raise for the first shape, of those matched since the last check, that does not fit."""
        matched, self._matched = self._matched, []
        for expected, actual, _ in matched:
            pairs = align(expected, actual)
            for want, have in () if isinstance(pairs, str) else pairs:
                if isinstance(want, Symbolic) and not as_symbol(want):
                    self._solve(want, have)
        for expected, actual, action in matched:
            if reason := conflict(self.apply(expected), actual):
                shapes = format_shape(actual), format_shape(expected)
                raise ShapeError(
                    f"cannot {action.format(*shapes)}: {reason}{self._explain(expected, actual)}"
                )

    def apply(self, shape: OpenShape) -> OpenShape:
        """`shape` with each variable replaced by its value, or by the unknown if it has none."""
        result: list[Size | Axes] = []
        for size in shape:
            if isinstance(size, Axes):
                result += self.axes.get(size, ANY_SHAPE) if size.key.startswith(FREE) else (size,)
            elif not isinstance(size, Symbolic):
                result.append(size)
            else:
                result.append(substitute(size, {atom: self.sizes.get(atom, UNKNOWN) for atom in _free(size)}))
        return tuple(result)

    def _solve(self, want: Size, have: Size) -> None:
        """Bind the one unbound variable of a linear size, such as `2*H`."""
        unbound = {atom for atom in _free(want) if atom not in self.sizes}
        if len(unbound) == 1:
            (variable,) = unbound
            at = [substitute(want, {**self.sizes, variable: x}) for x in (0, 1, symbol(*variable))]
            slope = at[1] - at[0]
            if slope != 0 and at[2] == at[0] + slope * symbol(*variable):
                self.sizes[variable] = (have - at[0]) // slope

    def _explain(self, expected: OpenShape, actual: OpenShape) -> str:
        """The values of the variables at fault, where the annotation alone does not show them."""
        pairs = align(expected, actual)
        if isinstance(pairs, str):
            return ""
        at_fault: Iterable[Symbol] = [
            atom for want, have in pairs if conflict(self.apply((want,)), (have,)) for atom in _free(want)
        ]
        values = {atom.name: str(self.sizes[atom]) for atom in at_fault if atom in self.sizes}
        axes = split_shape(expected)[1]
        if not values and axes in self.axes:
            values[repr(axes)] = format_shape(self.axes[axes])
        told = [f"{name} is {value}" for name, value in values.items() if name != value]
        return f" ({', '.join(told)})" if told else ""


def _free(size: Size) -> Iterator[Symbol]:
    if isinstance(size, Symbolic):
        yield from (atom for atom in symbols_in(size) if atom.key.startswith(FREE))
