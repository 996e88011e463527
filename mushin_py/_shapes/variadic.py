"""Shapes of unknown rank, such as `[*Batch, 64]`.

The rules know nothing of them. A rule is run at several ranks, and what all the results share is kept.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mushin_py._errors import ShapeError
from mushin_py._shapes.axes import MAX_RANK
from mushin_py._shapes.indexing import Gather
from mushin_py._shapes.sizes import UNKNOWN, Size, Symbolic, Undecidable, symbol, symbols_in


@dataclass(frozen=True, slots=True)
class Axes:
    """Any number of axes. With no name, nothing is known about them."""

    name: str = ""
    key: str = ""

    def __repr__(self) -> str:
        return f"*{self.name}" if self.name else "..."


@dataclass(frozen=True, slots=True)
class Repeated:
    """Stands in a list for one or more tensors of this shape."""

    shape: OpenShape


OpenShape: TypeAlias = tuple[Size | Axes, ...]
Result: TypeAlias = "OpenShape | list[Result]"  # a list stands for a tuple of tensors
ANY_AXES = Axes()
ANY_SHAPE: OpenShape = (ANY_AXES,)
_PLACEHOLDER = "axis of "


def split_shape(shape: OpenShape) -> tuple[tuple[Size, ...], Axes | None, tuple[Size, ...]]:
    """The sizes before the variadic part, that part, and the sizes after it."""
    sizes = tuple([size for size in shape if not isinstance(size, Axes)])
    if len(sizes) == len(shape):
        return sizes, None, ()
    places = [place for place, size in enumerate(shape) if isinstance(size, Axes)]
    axes = shape[places[0]]
    middle = axes if len(places) == 1 and isinstance(axes, Axes) else ANY_AXES
    return sizes[: places[0]], middle, sizes[places[-1] + 1 - len(places) :]


def generalize(shapes: Sequence[OpenShape]) -> OpenShape:
    """The most exact shape that covers all of `shapes`."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    parts = [split_shape(shape) for shape in shapes]

    def agree(rows: Sequence[Sequence[Size]]) -> list[Size]:
        columns = zip(*rows, strict=False)
        return [sizes[0] if all(size == sizes[0] for size in sizes) else UNKNOWN for sizes in columns]

    front = agree([before for before, _, _ in parts])
    if len({(len(before), axes, len(after)) for before, axes, after in parts}) == 1:
        middle = parts[0][1]
        return (*front, middle, *agree([after for _, _, after in parts])) if middle else tuple(front)
    back = agree([(after if axes else before)[::-1] for before, axes, after in parts])
    while back and back[-1] is UNKNOWN:
        back.pop()
    del front[min(len(before) + len(after) for before, _, after in parts) - len(back) :]
    while front and front[-1] is UNKNOWN:
        front.pop()
    return (*front, ANY_AXES, *reversed(back))


def at_any_rank(rule: Callable[..., Any], arguments: Sequence[object], options: dict[str, object]) -> Result:
    """`rule(*arguments, **options)` for shapes that may hold `Axes`. An error stands only if no rank fits."""
    values = (tuple(arguments), tuple(options.values()))
    found = list(_variadics(values))
    if not found:
        result: Result = rule(*arguments, **options)
        return result
    named = list(dict.fromkeys(part for part in found if isinstance(part, Axes) and part.name))
    unnamed = sum(part not in named for part in found)
    results: list[Result] = []
    nameless: list[Result] = []
    error: ShapeError | None = None
    for counts in _rank_choices(len(named), unnamed, results):
        runs = {axes: _placeholders(axes, count) for axes, count in zip(named, counts, strict=False)}
        positional, keyword = _expand(values, runs, iter(counts[len(named) :]))
        try:
            result = rule(*positional, **dict(zip(options, keyword, strict=True)))
        except ShapeError as failure:
            if error is None or set(counts) == {1}:  # one placeholder each reads as the user wrote it
                error = failure
            if results and len(counts) == 1 and not named:  # the ranks that a rule takes have no gaps
                break
        else:
            results.append(_collapse(result, runs))
            nameless.append(_collapse(result, {}) if runs else results[-1])
    if results:
        # In `x.reshape(-1, d)` the -1 looks like `*Batch` where that is one axis, and only there.
        return results[0] if all(other == results[0] for other in results) else _merge(nameless)
    raise error if error and len(named) + unnamed <= 2 else Undecidable


def _rank_choices(named: int, unnamed: int, results: list[Result]) -> Iterator[tuple[int, ...]]:
    """How many axes to try for each variadic part, until there are enough results to tell what varies."""
    least = [1] * named + [0] * unnamed
    if len(least) == 2:
        yield from itertools.product(*(range(start, 5) for start in least))
    for count in range(MAX_RANK + 1):
        if len(results) >= 4:
            return
        if count or unnamed:
            yield tuple([max(start, count) for start in least])


def _variadics(values: Sequence[Any]) -> Iterator[Axes | Repeated]:
    for value in values:
        kind = type(value)
        if kind is Axes or kind is Repeated:
            yield value
        if kind is tuple or kind is list:
            yield from _variadics(value)
        elif kind is Gather or kind is Repeated:
            yield from _variadics(value.shape)


def _placeholders(axes: Axes, count: int) -> tuple[Size, ...]:
    return tuple([symbol(repr(axes), f"{_PLACEHOLDER}{axes.key} {n}", bool(axes.name)) for n in range(count)])


def _expand(value: Any, runs: dict[Axes, tuple[Size, ...]], counts: Iterator[int]) -> Any:
    if isinstance(value, Gather):
        return Gather(_expand(value.shape, runs, counts), value.is_mask)
    if not isinstance(value, tuple | list):
        return value
    items: list[object] = []
    for item in value:
        if isinstance(item, Repeated):
            count = next(counts) + 1
            items += [_expand(item.shape, runs, counts)] * count
        elif isinstance(item, Axes):
            items += runs[item] if item.name else _placeholders(Axes(key=str(id(value))), next(counts))
        else:
            items.append(_expand(item, runs, counts))
    return type(value)(items)


def _collapse(result: Result, runs: dict[Axes, tuple[Size, ...]]) -> Result:
    """Put each named part back where its placeholders still stand together, and forget the others."""
    if isinstance(result, list):
        return [_collapse(item, runs) for item in result]
    for axes, run in runs.items():
        for start in range(len(result)):
            if result[start : start + len(run)] == run:
                result = (*result[:start], axes, *result[start + len(run) :])
                break
    return tuple([UNKNOWN if _is_placeholder(size) else size for size in result])


def _is_placeholder(size: Size | Axes) -> bool:
    return isinstance(size, Symbolic) and any(atom.key.startswith(_PLACEHOLDER) for atom in symbols_in(size))


def _merge(results: Sequence[Result]) -> Result:
    lists = [result for result in results if isinstance(result, list)]
    if not lists:
        return generalize([result for result in results if isinstance(result, tuple)])
    if len(set(map(len, lists))) > 1:
        raise Undecidable
    return [_merge(column) for column in zip(*lists, strict=True)]
