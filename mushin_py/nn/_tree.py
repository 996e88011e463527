"""A model as a tree: the names of its parts, and copies of it with other tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from types import MethodType
from typing import Any, TypeGuard

from mushin_py._tape.state import Stateful
from mushin_py._tensor import AnyTensor, AnyVariable, Tensor, Variable
from mushin_py.nn._buffer import Buffer


class Wrapper(Stateful):
    """Stands for the object in `_module`, and adds nothing to the names of its parts."""

    _module: Any


def is_holder(item: object) -> TypeGuard[Stateful]:
    """Whether the tensors in the attributes of `item` belong to the model. An optimizer's do not."""
    return isinstance(item, Stateful) and getattr(type(item), "_holds_parameters", True)


def is_parameter(item: object) -> TypeGuard[AnyVariable]:
    return isinstance(item, Variable) and item.is_leaf


def parts(item: object) -> list[tuple[str, Any]]:
    """What `item` directly holds, by name, in PyTorch's order: parameters, buffers, then the rest."""
    found: Any
    if isinstance(item, Wrapper):
        return parts(item._module)
    if is_holder(item):
        found = getattr(item, "__dict__", {}).items()
    elif isinstance(item, dict):
        found = item.items()
    elif isinstance(item, list | tuple):
        found = enumerate(item)
    else:
        return []
    kept = [(str(key), part) for key, part in found if isinstance(part, _WORTH_A_LOOK)]
    return sorted(kept, key=lambda pair: not isinstance(pair[1], Tensor))


_WORTH_A_LOOK = (Variable, Buffer, Stateful, dict, list, tuple)


def named_state(
    item: object, prefix: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, AnyTensor]]:
    """Each parameter and buffer under each of its keys. A reference back to a parent is not followed."""
    above = (*above, id(item))
    for name, part in parts(item):
        if isinstance(part, Buffer) or is_parameter(part):
            yield prefix + name, part
        elif id(part) not in above:
            yield from named_state(part, f"{prefix}{name}.", above)


def rebuilt(
    root: Any, convert: Callable[[AnyTensor, bool], AnyTensor], mark: Callable[[Any, bool], None]
) -> Any:
    """A copy of the tree, in which what was shared is still shared.

    Tensors go through `convert`, and each new holder through `mark`. Both are told whether they are
    inside a Wrapper.
    """
    copies: dict[tuple[int, bool], Any] = {}

    def visit(item: Any, wrapped: bool) -> Any:
        key = (id(item), wrapped)
        if key in copies:
            return copies[key]
        if isinstance(item, Tensor):
            result: Any = convert(item, wrapped)
        elif is_holder(item) and hasattr(item, "__dict__"):
            result = copies[key] = object.__new__(type(item))
            inside = wrapped or isinstance(item, Wrapper)
            vars(result).update({name: visit(part, inside) for name, part in vars(item).items()})
            mark(result, wrapped)
        elif isinstance(item, dict):
            result = copies[key] = copy.copy(item)
            result.update(
                {name: new for name, old in item.items() if (new := visit(old, wrapped)) is not old}
            )
        elif isinstance(item, list):
            result = copies[key] = copy.copy(item)
            result[:] = [visit(part, wrapped) for part in item]
        elif isinstance(item, tuple):
            result = like(item, [visit(part, wrapped) for part in item])
        elif isinstance(item, MethodType) and is_holder(item.__self__):
            result = MethodType(item.__func__, visit(item.__self__, wrapped))
        elif type(item) is partial:
            old = (item.func, *item.args, *item.keywords.values())
            function, *rest = new = [visit(part, wrapped) for part in old]
            if like(old, new) is old:
                return item
            count = len(item.args)
            result = partial(function, *rest[:count], **dict(zip(item.keywords, rest[count:], strict=True)))
        else:
            return item
        copies[key] = result
        return result

    return visit(root, False)


def like(original: list[Any] | tuple[Any, ...], items: list[Any]) -> Any:
    """`items` in a sequence of the type of `original`, or that very one if they are its own."""
    if all(new is old for new, old in zip(items, original, strict=True)):
        return original
    return getattr(original, "_make", type(original))(items)
