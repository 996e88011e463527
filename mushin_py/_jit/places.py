"""A place in Python's state, and telling whether what it holds has changed."""

from __future__ import annotations

import operator
import queue
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

from mushin_py._graph.cells import Cell
from mushin_py._jit.usage import package_of
from mushin_py._tensor import Tensor

#: What an empty place holds.
MISSING: Any = type("Missing", (), {})()
ATOMS = frozenset({bool, int, float, complex, str, bytes, range, type(None), type(...), type(MISSING)})


class Slot(NamedTuple):
    #: As the user would write it, and the last name in that.
    path: str
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None
    #: The same for this place in every call, though its holder may be another.
    site: object = None


def is_atom(thing: object) -> bool:
    return type(thing) in ATOMS or issubclass(type(thing), np.generic)


def atom_key(atom: object) -> tuple[type, object]:
    # NaN does not equal itself, and 0.0 equals -0.0.
    return type(atom), repr(atom) if isinstance(atom, float | complex | np.generic) else atom


def item_or_missing(container: Any, key: object) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError):
        return MISSING


def or_missing(read: Callable[..., Any], *arguments: object) -> Any:
    """For an empty closure cell, slot or context variable."""
    try:
        return read(*arguments)
    except (ValueError, AttributeError, LookupError, ReferenceError):
        return MISSING


@lru_cache(maxsize=1024)
def has_elements(kind: type) -> bool:
    """Whether it is an array in memory, which can change in place."""
    packages = {package_of(base.__module__) for base in kind.__mro__}
    is_foreign = hasattr(kind, "__array__") and not packages.isdisjoint(("pandas", "torch"))
    return is_foreign or issubclass(kind, np.ndarray | bytearray | memoryview) or "array" in packages


def layout_of(array: Any) -> tuple[object, ...]:
    labels = [tuple(axis) for axis in getattr(array, "axes", ())]
    return type(array), np.shape(array), getattr(type(array), "dtype", None) and array.dtype, *labels


def elements_of(array: Any) -> object:
    """Something that stays equal for as long as the elements do."""
    if hasattr(array, "detach"):
        array = array.detach().cpu().to_dense()
        array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
    elif isinstance(array, np.ndarray):
        if not array.flags.writeable and not (
            isinstance(array.base, np.ndarray) and array.base.flags.writeable
        ):
            return id(array)
        if hasattr(array, "mask"):
            return array.tobytes()
    array = np.asarray(array)
    return repr(array.tolist()) if array.dtype.hasobject else array.tobytes()


def has_bytes(array: np.ndarray[Any, Any], shape: object, dtype: object, elements: bytes) -> bool:
    """Without a copy, for a contiguous array."""
    return array.shape == shape and array.dtype is dtype and elements.startswith(array)  # type: ignore[arg-type]


def progress_of(thing: Any) -> object:
    """How far a random generator, an iterator or a queue has come. None if that cannot be told.

    For a generator it is its frame, which is seen when it runs.
    """
    kind = type(thing)
    if kind is GeneratorType:
        return thing.gi_frame
    if issubclass(kind, random.Random):
        with suppress(NotImplementedError):
            return thing.getstate()
        return object()
    if issubclass(kind, queue.Queue | queue.SimpleQueue):
        return thing.qsize()
    if kind.__module__.startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState"):
        state = thing.bit_generator.state if kind.__name__ == "Generator" else thing.get_state(legacy=False)
        parts = [*state["state"].values(), *[part for key, part in state.items() if key != "state"]]
        return [part.tobytes() if isinstance(part, np.ndarray) else part for part in parts]
    if package_of(kind.__module__) == "torch" and kind.__name__ == "Generator":
        return thing.get_state().numpy().tobytes()
    return operator.length_hint(thing) if hasattr(kind, "__length_hint__") else None


def global_generators() -> dict[str, object]:
    """Those that functions such as `np.random.rand` draw from."""
    homes = {
        "Python's": ("random", "_inst"),
        "NumPy's": ("numpy.random.mtrand", "_rand"),
        "PyTorch's": ("torch", "default_generator"),
    }
    found = {owner: getattr(sys.modules.get(module), name, None) for owner, (module, name) in homes.items()}
    return {owner: generator for owner, generator in found.items() if generator is not None}


def is_unchanged(old: Any, new: Any, is_spare: Callable[[Cell[Any], Cell[Any]], bool]) -> bool:
    """`is_spare` says whether one tensor may have been replaced by the other, without replays minding."""
    kind = type(old)
    if old is new:
        return True
    if issubclass(kind, Tensor) and issubclass(type(new), Tensor):
        return is_spare(old._cell, new._cell)
    if kind is not type(new):
        return False
    if issubclass(kind, dict):
        old, new = [*old, *old.values()], [*new, *new.values()]
    elif not issubclass(kind, tuple | list):
        return is_atom(old) and atom_key(old) == atom_key(new)
    return len(old) == len(new) and all(is_unchanged(*pair, is_spare) for pair in zip(old, new, strict=True))
