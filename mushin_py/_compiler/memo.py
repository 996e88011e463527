"""Do not lower or print again what differs only in the numbers of its buffers.

A model's layers repeat, and from one sequence length to the next most of its kernels stay the same.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple, TypeVar

from mushin_py._compiler.expression import Stored
from mushin_py._compiler.fuse import Group
from mushin_py._compiler.launch import Launch
from mushin_py._compiler.lower import Lowering
from mushin_py._compiler.stage import Buffer, Stage
from mushin_py._compiler.target import Target

Remembered = TypeVar("Remembered")
_MOST_ENTRIES = 2048


class _Recipe(NamedTuple):
    """What lowering one value added. Its buffers are numbered after those that it read."""

    buffers: list[Buffer]
    stages: list[Stage]
    stored: Stored


_recipes: dict[Hashable, _Recipe] = {}
_launches: dict[Hashable, Launch] = {}


def _remember(memory: dict[Hashable, Remembered], key: Hashable, value: Remembered) -> None:
    if len(memory) >= _MOST_ENTRIES:
        memory.clear()
    memory[key] = value


def _outline(lowering: Lowering, root: int, numbers: dict[int, int]) -> Hashable:
    """The instructions from `root` down to stored values, whose buffers are put in `numbers`."""
    places, outline = {root: 0}, list[Hashable]()
    queue = [root]
    for position in queue:
        kind, sources, shape, dtype, argument = lowering.instructions[position]
        if stored := lowering.stored.get(position):
            outline.append((numbers.setdefault(stored.buffer, len(numbers)), stored[1:], shape, dtype))
            continue
        for source in sources:
            if source not in places:
                places[source] = len(places)
                queue.append(source)
        outline.append((kind, tuple([places[source] for source in sources]), shape, dtype, argument))
    return tuple(outline)


def store(lowering: Lowering, root: int, dense: bool) -> None:
    """`lowering.store(root, dense)`."""
    if root in lowering.stored or lowering.instructions[root][0] == "result":
        lowering.store(root, dense)
        return
    numbers: dict[int, int] = {}
    key = (_outline(lowering, root, numbers), dense, lowering.target.cpu)
    first_buffer, first_stage = len(lowering.buffers), len(lowering.stages)
    if recipe := _recipes.get(key):
        actual = [*numbers, *range(first_buffer, first_buffer + len(recipe.buffers))].__getitem__
        lowering.buffers += recipe.buffers
        lowering.stages += [stage.renumbered(actual) for stage in recipe.stages]
        lowering.stored[root] = recipe.stored._replace(buffer=actual(recipe.stored.buffer))
        return
    copies = lowering.copies
    stored = lowering.store(root, dense)
    # A copy that was made on the way is shared with other values, which a recipe cannot say.
    if lowering.copies == copies:
        added = range(first_buffer, len(lowering.buffers))
        numbers.update({buffer: number for number, buffer in enumerate(added, len(numbers))})
        stages = [
            each.renumbered(numbers.__getitem__)
            for each in lowering.stages[first_stage:]
            if type(each) is Stage
        ]
        stored = stored._replace(buffer=numbers[stored.buffer])
        _remember(_recipes, key, _Recipe(lowering.buffers[first_buffer:], stages, stored))


def printed(
    print_kernel: Callable[[Group, Sequence[Buffer], Collection[int], Target], Launch],
    group: Group,
    buffers: Sequence[Buffer],
    needed: Collection[int],
    target: Target,
) -> Launch:
    """`print_kernel(group, buffers, needed, target)`."""
    numbers: dict[int, int] = {}
    members = [
        (stage.renumbered(lambda buffer: numbers.setdefault(buffer, len(numbers))), phase, per_row)
        for stage, phase, per_row in group.members.values()
    ]
    key = (*members, *[(buffers[buffer], buffer in needed) for buffer in numbers], target)
    if launch := _launches.get(key):
        return launch.renumbered(list(numbers).__getitem__)
    launch = print_kernel(group, buffers, needed, target)
    _remember(_launches, key, launch.renumbered(numbers.__getitem__))
    return launch
