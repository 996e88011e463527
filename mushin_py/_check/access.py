"""Attributes and subscripts: reading them, and storing to them."""

from __future__ import annotations

import math
import re
import types
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from mushin_py import nn
from mushin_py._check.arrays import METHODS, Arrays
from mushin_py._check.findings import SHAPE
from mushin_py._check.functions import Closure
from mushin_py._check.habits import misassigned, misnamed, misread
from mushin_py._check.heap import hold, is_own
from mushin_py._check.library import call_library, unfollowed
from mushin_py._check.machine import Frame, Machine, Substitute, explained
from mushin_py._check.queues import Deque, attribute_of_deque
from mushin_py._check.stand_ins import Source, shaped
from mushin_py._check.values import (
    REST,
    Ndarray,
    Opaque,
    Outside,
    Several,
    Sort,
    Undecided,
    is_known,
    is_open,
)
from mushin_py._errors import ShapeError
from mushin_py._graph.sizes import VaryingSize
from mushin_py._tensor import Tensor, Variable

#: Any other special attribute could lead from plain data to real modules and frames.
_SPECIAL: Final = re.compile(r"__(init|post_init|call|class|name|dict|len|[gs]etitem|iter|enter|setattr)__")
MISSING: Final = object()


class _At:
    """`tensor.at`, and once it has been indexed, what that index reads."""

    def __init__(self, tensor: Any, selected: Any = None) -> None:
        self.tensor, self.selected = tensor, selected


def _updated(m: Machine, places: _At, name: str, values: Any) -> Any:
    """The values must fit what the index reads, and the result has the tensor's shape whatever they are."""
    if isinstance(places.selected, Tensor):
        call_library(m, getattr(places.selected.at[...], name), (values,), {})
    tensor = places.tensor
    is_tracked = tensor.dtype.is_floating and isinstance(values, Variable | Opaque)
    return call_library(m, tensor.unfreeze if is_tracked else tensor.copy, (), {})


def attribute(m: Machine, value: Any, name: str, default: Any = MISSING) -> Any:
    if isinstance(value, Outside):
        is_ours = value.name == "mushin_py" and default is MISSING and name not in value.stored
        habit = misnamed(m, name) if is_ours else None
        return m.member(value, name) if habit is None else habit
    if default is MISSING and (habit := misread(m, value, name)) is not None:
        return habit
    if isinstance(value, Opaque):
        if name == "shape" and value.last is not None:
            return (Several(Opaque(Sort.NUMBER)), value.last)
        return value.part(name)
    if isinstance(value, Ndarray):
        return _of_array(m, value, name)
    if name not in ("__name__", "__call__") and _is_function(value):
        return Opaque()  # its real attributes lead to the evaluator itself
    if type(value) is _At:
        is_method = value.selected is not None and name in ("set", "add", "mul", "max", "min")
        return Substitute(m, lambda m, values: _updated(m, value, name, values)) if is_method else Opaque()
    if type(value) is Deque:
        return attribute_of_deque(m, value, name)
    if isinstance(value, VaryingSize) or (
        name.startswith("__") and name.endswith("__") and not _SPECIAL.fullmatch(name)
    ):
        return Opaque()
    if isinstance(value, Tensor):
        if id(value) in m.stand_ins.spoilt or name.startswith("_") or name in ("tape", "has_grad", "is_leaf"):
            return explained()
        if name == "size":
            return math.prod(value.shape)
        if name == "at":
            return _At(value)
        if name == "T":
            return call_library(m, value.transpose, (), {})
        if name == "dtype" and m.stand_ins.pedigree(value).untyped:
            return Opaque()
    if isinstance(value, types.ModuleType) and name not in vars(value):
        with m.inside(Frame(str(value.__file__), {})):
            return m.load(name, 1) if str(value.__file__).endswith("__init__.py") else Opaque()
    if isinstance(value, nn.Frozen) and not hasattr(nn.Frozen, name):
        found = value._run(attribute, m, value._module, name, default)
        is_method = isinstance(found, types.MethodType)
        return Substitute(m, lambda m, *a, **k: value._run(m.call, found, *a, **k)) if is_method else found
    try:
        return m.admit(getattr(value, name))
    except AttributeError as error:
        fields = getattr(value, "__dict__", {})
        if REST in fields or hasattr(value, REST):
            return Opaque()
        return m.fail(error) if default is MISSING else default
    except Exception as error:
        return m.fail(error)


def _is_function(value: Any) -> bool:
    function = value.__func__ if type(value) is types.MethodType else value
    return issubclass(type(function), (Closure, Substitute))


def _of_array(m: Machine, array: Ndarray, name: str) -> Any:
    rules = Arrays(m.sizes).rules
    if name not in ("shape", "ndim", "size", "dtype"):
        array.distinct = None  # a method may change it, or give a view that does
    if name in METHODS or name == "T":
        method = Substitute(m, partial(call_numpy, rules[name if name != "T" else "transpose"], array))
        return method() if name == "T" else method
    if name == "resize":
        m.stand_ins.spoilt[id(array)] = array
    if name == "tolist":
        return Substitute(m, lambda m: Opaque(Sort.DATA))
    known = {"shape": array.shape, "ndim": len(array.shape), "size": math.prod(array.shape)}
    return array.dtype if name == "dtype" and array.dtype is not None else known.get(name, Opaque())


def call_numpy(rule: Callable[..., Any], first: Any, m: Machine, *rest: Any, **options: Any) -> Any:
    arguments = rest if first is MISSING else (first, *rest)
    try:
        result = rule(*arguments, **options)
    except ShapeError as error:
        return misfit_of_arrays(m, error, arguments)
    except Exception:
        return Opaque()
    m.stand_ins.derive(result, shaped(arguments), Source(m.place(), "array"))
    return result


def misfit_of_arrays(m: Machine, error: ShapeError, operands: tuple[Any, ...]) -> Any:
    """Only two known sizes that differ are an error: in other things NumPy allows more than our rules do."""
    is_certain = all(is_known(each.shape) for each in shaped(operands))
    if is_certain and re.search(r": \d+ (!= \d+|elements do not divide)", str(error)):
        m.fail(error)
        m.report(SHAPE, str(error))
    return explained()


def set_attribute(m: Machine, target: Any, name: str, value: Any) -> None:
    if misassigned(m, target, name) is not None:
        return
    if isinstance(target, nn.Frozen):
        target = target._module
    if isinstance(target, Opaque):
        for each in target.aliases:
            set_attribute(m, each, name, Opaque())
        # An object of unknown class may do anything with what it is given.
        _store(m, target, name, value)
        m.muted += isinstance(target, Outside) and target.name.startswith("mushin_py")
    elif isinstance(target, Ndarray):
        m.stand_ins.spoilt[id(target)] = target
    elif isinstance(target, type):
        # Only the program's own classes may change, and a class has no journal.
        is_method = isinstance(value, Closure) and not m.uncertain and name in ("__call__", "__init__")
        if is_own(target) and (is_method or not name.startswith("__")):
            old = vars(target).get(name, value)
            setattr(target, name, m.heap.join(old, value) if m.uncertain else value)
        else:
            m.muted += name not in ("__name__", "__doc__")  # the class is no longer the one that is run here
    elif is_own(type(target)) or isinstance(target, nn.Module | types.SimpleNamespace | types.ModuleType):
        m.heap.touch(getattr(target, "__dict__", {}), names=True)
        try:
            setattr(target, name, value)
        except Exception as error:
            m.fail(error)


def _store(m: Machine, target: Opaque, key: str | int, value: Any) -> None:
    m.heap.touch(target.stored)
    target.stored[key] = value if target.free else Opaque()
    if not target.free:
        m.heap.lose(tuple(target.holds))
        hold(target, [value])


def subscript(m: Machine, value: Any, key: Any) -> Any:
    if isinstance(value, Tensor | Ndarray):
        return _index(m, value, key)
    if type(value) is _At:
        return _At(value.tensor, _index(m, value.tensor, key))
    if isinstance(value, Outside) and value.name == "numpy.c_":
        return call_numpy(Arrays(m.sizes).column_stack, key if type(key) is tuple else (key,), m)
    if isinstance(value, Opaque):
        if value.sort is Sort.TENSOR:
            return unfollowed(m, "this index", (value,), Sort.TENSOR)
        return value.part(key) if type(key) in (str, int) else Opaque(_item_sort(value))
    if isinstance(value, nn.Frozen):
        return value._run(subscript, m, value._module, key)
    if isinstance(value, nn.Sequential) and type(value).__getitem__ is nn.Sequential.__getitem__:
        found = subscript(m, list(nn.Sequential.__iter__(value)), key)
        return nn.Sequential(*found) if isinstance(key, slice) and isinstance(found, list) else found
    if isinstance(value, list | tuple):
        m.spend(len(value) // 256)
    if isinstance(value, list | tuple) and (is_open(value) or not is_known(key)):
        return _from_open(m, value, key)
    if isinstance(value, dict) and not is_known(key):
        return m.heap.join_all(value.values())
    if isinstance(value, dict) and REST in value and key not in value:
        return Opaque()
    try:
        if isinstance(value, dict) and key not in value:
            m.heap.touch(value)  # a defaultdict grows
        return m.admit(value[key])
    except Undecided:
        return Opaque()
    except Exception as error:
        return m.fail(error)


def _item_sort(value: Opaque) -> Sort:
    return Sort.DATA if value.sort is Sort.DATA else Sort.ANY


def _from_open(m: Machine, items: Any, key: Any) -> Any:
    """An item or a slice, where the position or the length is not known."""
    marks = [at for at, item in enumerate(items) if type(item) is Several]
    front, back = (marks[0], len(items) - 1 - marks[-1]) if marks else (0, 0)
    if type(key) is int and -back <= key < front:
        return items[key]
    if not isinstance(key, slice):
        if type(key) is int and marks:
            return m.heap.join_all(items[front:] if key >= 0 else items[: len(items) - back])
        is_later = type(key) is VaryingSize and m.sizes.sign(key) == 1 and front > 0
        return m.heap.join_all(items[is_later:]) if len(items) <= 64 else Opaque()
    if is_known(key):
        start, stop = key.start or 0, key.stop
        if key.step is None and -back <= start <= front and (stop is None or -back <= stop <= front):
            return items[key]
        if key == slice(None, None, -1):
            return items[key]
    rest = [Several(m.heap.join_all(items[:64]) if len(items) <= 64 else Opaque())]
    return rest if isinstance(items, list) else tuple(rest)


def _index(m: Machine, value: Any, key: Any) -> Any:
    try:
        entries = tuple([_entry(m, entry) for entry in (key if type(key) is tuple else (key,))])
    except (Undecided, ValueError):
        return unfollowed(m, "this index", (key,), Sort.TENSOR) if isinstance(value, Tensor) else Opaque()
    spans = [entry for entry in entries if isinstance(entry, slice)]
    m.sizes.slicing = not is_known(spans)
    try:
        if isinstance(value, Ndarray):
            value.distinct = None if spans or len(value.shape) > 1 else value.distinct
            result = call_numpy(Arrays(m.sizes).index, value, m, entries)
        else:
            entries = tuple([m.stand_ins.from_array(e) if type(e) is Ndarray else e for e in entries])
            result = call_library(m, value.__getitem__, (entries,), {})
    finally:
        m.sizes.slicing = False
    if isinstance(result, Tensor) and not is_known(result.shape):
        result = m.stand_ins.tidied(result, value)
    if any(entry is None for entry in entries) and isinstance(result, Tensor | Ndarray):
        m.stand_ins.mark(result, expanded=True)
    return result


def _entry(m: Machine, entry: Any) -> Any:
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        return slice(*[None if bound is None else _bound(m, bound) for bound in bounds])
    if isinstance(entry, VaryingSize) or (isinstance(entry, Opaque) and entry.sort is Sort.NUMBER):
        return 0
    if isinstance(entry, Opaque):
        raise Undecided
    if isinstance(entry, list | range) and (len(entry) > 64 or not is_known(entry)):
        return Arrays(m.sizes).array(entry)
    return entry


def _bound(m: Machine, bound: Any) -> int:
    return m.sizes.vague() if isinstance(bound, Tensor) else m.sizes.size_of(bound)


def set_item(m: Machine, target: Any, key: Any, value: Any) -> None:
    if isinstance(target, Opaque):
        if type(key) in (str, int) and not target.aliases:
            _store(m, target, key, value)
        else:
            m.heap.lose(target)
            hold(target, [value])
    elif isinstance(target, Ndarray):
        target.distinct = None
    elif (isinstance(target, list | dict) and not is_known(key)) or (
        isinstance(target, list)
        and (is_open(target) or (isinstance(value, Opaque | Ndarray) and isinstance(key, slice)))
    ):
        m.heap.lose(target, deep=False)
    elif isinstance(target, list | dict) or is_own(type(target)):
        if isinstance(target, list | dict):
            m.heap.touch(target)
        try:
            target[key] = value
        except Exception as error:
            m.fail(error)
