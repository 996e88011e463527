"""The layers of a model, as the text of `repr(model)` and as a table for notebooks."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator

from mushin_py import _display as display
from mushin_py._shapes import format_shape
from mushin_py._tensor import Tensor
from mushin_py._transforms.wrappers import Wrapper, bare
from mushin_py.nn._buffer import Buffer, FrozenParameter
from mushin_py.nn._tree import is_holder, is_parameter, named_state, parts


def summary(model: object) -> str:
    lines = []
    for label, call, shapes, counts in _rows(model, "", (id(model),)):
        details = "; ".join(filter(None, [shapes, counts]))
        lines.append(f"{label}{': ' * bool(label)}{call}{'  # ' * bool(details)}{details}")
    return "\n".join(lines)


def summary_table(model: object) -> str:
    return display.table(("name", "layer", "tensors", "size"), _rows(model, "", (id(model),)))


def _rows(holder: object, label: str, above: tuple[int, ...]) -> Iterator[tuple[str, str, str, str]]:
    inside = list(_contents(holder, "", above))
    shapes = [f"{name} {format_shape(part.shape)}" for name, part in inside if isinstance(part, Tensor)]
    yield label, _call(holder), ", ".join(shapes), _counts(holder)
    for name, part in inside:
        if not isinstance(part, Tensor):
            yield from _rows(part, "  " * len(above) + name, (*above, id(part)))


def _contents(item: object, prefix: str, above: tuple[int, ...]) -> Iterator[tuple[str, object]]:
    """The tensors and submodules of `item`, through its lists and dicts."""
    for name, part in parts(item):
        part = bare(part)
        if id(part) in above:
            continue
        if is_holder(part) or is_parameter(part) or isinstance(part, Buffer):
            yield prefix + name, part
        else:
            yield from _contents(part, f"{prefix}{name}.", (*above, id(part)))


def _call(holder: object) -> str:
    """The constructor's call, as far as attributes named after its arguments tell it."""
    if isinstance(holder, Wrapper):
        return f"Frozen {_call(bare(holder._module))}"
    arguments = []
    for name, parameter in inspect.signature(type(holder).__init__).parameters.items():
        value = getattr(holder, "__dict__", {}).get(name)
        if isinstance(value, tuple) and value and all(map(_is_size, value)):
            is_one = len(set(value)) == 1 and isinstance(value[0], int) and name != "normalized_shape"
            value = value[0] if is_one else list(value)
        elif not isinstance(value, int | float | str):
            continue
        if value != parameter.default:
            arguments.append(f"{name}={value!r}")
    return f"{type(holder).__name__}({', '.join(arguments)})"


def _is_size(item: object) -> bool:
    """A number, or a pair of paddings."""
    return all(isinstance(part, int) for part in (item if isinstance(item, tuple) else (item,)))


def _counts(holder: object) -> str:
    tensors = {tensor for _, tensor in named_state(holder)}
    trained = sum(math.prod(tensor.shape) for tensor in tensors if not isinstance(tensor, Buffer))
    frozen = sum(math.prod(tensor.shape) for tensor in tensors if isinstance(tensor, FrozenParameter))
    counts = {"parameter": trained, "frozen parameter": frozen}
    return ", ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)
