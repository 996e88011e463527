"""The modules that a program imports from outside itself.

Only this library, NumPy's types and a few pure parts of the standard library are ever really used. A few more
have a rule here, and all the rest are unknown.
"""

from __future__ import annotations

import ast
import collections
import copy
import dataclasses
import importlib
import itertools
import json
import math
import re
import types
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np

from mushin_py._check import common_names, operators
from mushin_py._check.access import MISSING, call_numpy
from mushin_py._check.arguments import Parser
from mushin_py._check.arrays import Arrays
from mushin_py._check.builtin import CLASSES, fold, leave, rounding
from mushin_py._check.functions import SPREAD, Closure, hand_over
from mushin_py._check.heap import PROGRAM
from mushin_py._check.iteration import items_of, length, listed
from mushin_py._check.machine import Machine, Substitute
from mushin_py._check.managers import context_manager
from mushin_py._check.queues import deque
from mushin_py._check.values import (
    Ndarray,
    Opaque,
    Outside,
    Several,
    Sort,
    Stream,
    is_known,
    is_open,
    number,
)

#: The names that are really imported, besides the functions that `_is_operation` finds.
_REAL: Final = re.compile(
    r"""mushin_py\.(
        (fft|linalg|nn|sparse|typing)\.[A-Za-z]\w* | Tensor|Constant|Variable|Dim|DType|\w+Error
        | bool|b?float\d+|u?int\d+|complex\d+ | batches)
    | typing(_extensions)?\.(?!ForwardRef|Type[Aa]lias|TYPE_CHECKING)([A-Z]\w*)
    | collections\.(OrderedDict|defaultdict|abc\.[A-Z]\w*)
    | dataclasses\.(dataclass|field|fields|is_dataclass|InitVar|KW_ONLY)
    | enum\.(Enum|IntEnum|StrEnum|auto) | abc\.(ABC|ABCMeta) | types\.SimpleNamespace
    | functools\.cached_property | math\.(pi|e|tau|inf|nan) | string\.(ascii_\w+|digits|punctuation|printable)
    | numpy\.(pi|e|inf|nan|newaxis|ndarray|u?int(8|16|32|64)|float(16|32|64)|bool_?|intp)""",
    re.VERBOSE,
)
#: The modules of the functions of `mu` that only compute, and those among them that do more.
_OPERATIONS: Final = ("mushin_py._tensor.", "mushin_py._transforms.")
_EFFECTS: Final = ("autocast", "callback", "seed")
#: Asking for one of these would import the whole run time, which most checks can do without.
_PACKAGES: Final = ("distributed", "fft", "linalg", "nn", "optim", "sparse", "testing", "typing")
#: Calls that change none of their arguments.
_HARMLESS: Final = re.compile(
    r"(mushin_py|numpy|math|json|yaml|logging|warnings|pprint|time|os|pathlib|matplotlib|wandb|mlflow|sklearn"
    r"|pandas|scipy|pickle|tqdm|rich|statistics)\..*"
    r"|(.*\.)?(open|log\w*|info|debug|warning|error|write\w*|save\w*|dump\w*|print\w*|\w*plot|show|add_\w+"
    r"|set_postfix|set_description|format|join|step|watch|encode|decode|sample|choices?)"
)
_SETTINGS: Final = re.compile(
    r"(json|yaml|toml|tomli|tomllib)\.(safe_|full_)?loads?|omegaconf\.OmegaConf\.load"
)
_NUMBERS: Final = re.compile(r"time\.(time|perf_counter|monotonic)|random\.(random|uniform|gauss)")
_IDENTITIES: Final = (
    *("mushin_py.checked", "mushin_py.distributed.average", "abc.abstractmethod", "functools.cache"),
    *("typing.final", "typing.override", "typing_extensions.override", "typing.overload"),
)
_SCALAR: Final = re.compile(r"numpy\.(prod|sqrt|ceil|floor|log2?|exp|round|sum|max|min|abs|power)")


def is_harmless(name: str) -> bool:
    return bool(_HARMLESS.fullmatch(name))


def _is_operation(name: str) -> bool:
    """Whether this function of `mu` only makes tensors or transforms a function."""
    if hasattr(common_names, name):
        return not name.startswith("_")
    if name in _EFFECTS or f"mushin_py.{name}" in (*_RULES, *_IDENTITIES) or name in _PACKAGES:
        return False
    found = getattr(importlib.import_module("mushin_py"), name, None)
    return isinstance(found, types.FunctionType) and found.__module__.startswith(_OPERATIONS)


def member(m: Machine, module: Outside, name: str) -> Any:
    """What a foreign module has under `name`."""
    dotted = f"{module.name}.{name}"
    if name in module.stored:
        return module.stored[name]
    if _REAL.fullmatch(dotted) or (module.name == "mushin_py" and _is_operation(name)):
        is_common = module.name == "mushin_py" and hasattr(common_names, name)
        found = getattr(common_names if is_common else importlib.import_module(module.name), name, MISSING)
        return Opaque() if found is MISSING else found
    if dotted == "typing.TYPE_CHECKING":
        return False
    if rule := _rule(m, dotted):
        return Substitute(m, rule)
    part = module.parts.setdefault(name, Outside(name=dotted))
    part.holds = module.holds
    return part


def _rule(m: Machine, dotted: str) -> Callable[..., Any] | None:
    root, _, name = dotted.partition(".")
    if dotted in _RULES:
        return _RULES[dotted]
    if dotted in _IDENTITIES:
        return lambda m, value, *_, **__: value
    if _SETTINGS.fullmatch(dotted):
        return partial(_settings, dotted)
    if _NUMBERS.fullmatch(dotted):
        return lambda m, *_: number()
    if root == "numpy" and (rule := Arrays(m.sizes).rules.get(name)):
        return partial(_numpy, dotted, rule)
    if root == "math" and callable(getattr(math, name, None)) and not name.startswith("_"):
        return partial(_mathematics, getattr(math, name))
    return None


def _settings(dotted: str, m: Machine, source: Any, *more: Any, **options: Any) -> Any:
    if dotted == "json.loads" and isinstance(source, str) and not options:
        return json.loads(source)
    m.may_raise()
    for hook in options.values():
        hand_over(m, hook)
    return Opaque(Sort.DATA, free=True)


def _numpy(dotted: str, rule: Callable[..., Any], m: Machine, *arguments: Any, **options: Any) -> Any:
    """NumPy computes sizes too, as in `np.prod(shape)`."""
    if dotted == "numpy.prod" and isinstance(arguments[0], tuple | list) and not options:
        return _product(m, arguments[0])
    flat = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments
    if _SCALAR.fullmatch(dotted) and not options and all(type(each) in (int, float) for each in flat):
        with np.errstate(all="ignore"):
            result = getattr(np, dotted.partition(".")[2])(*arguments)
        if np.ndim(result) == 0:
            return result.item()
    return call_numpy(rule, MISSING, m, *arguments, **options)


def _mathematics(function: Callable[..., Any], m: Machine, *arguments: Any) -> Any:
    is_costly = function in (math.factorial, math.comb, math.perm)
    if all(type(each) in (int, float) and not (is_costly and each > 1000) for each in arguments):
        return function(*arguments)
    return number()


def _product(m: Machine, items: Any, start: Any = 1) -> Any:
    return fold(m, lambda a, b: operators.binary(m, ast.Mult(), a, b), listed(m, items), start)


def _reduce(m: Machine, function: Any, items: Any, *start: Any) -> Any:
    first, *rest = [*start, *listed(m, items)]
    return Opaque() if type(first) is Several else fold(m, partial(m.call, function), rest, first)


def _partial(m: Machine, function: Any, /, *given: Any, **options: Any) -> Substitute:
    return Substitute(m, lambda m, *more, **others: m.call(function, *given, *more, **(options | others)))


def _decorator(m: Machine, function: Any = None, *more: Any, **options: Any) -> Any:
    """One that changes no shape, and may be given options first."""
    return function if callable(function) else Substitute(m, _decorator)


def _jit(m: Machine, function: Any = None, **options: Any) -> Any:
    if function is None or isinstance(function, Closure):
        return _decorator(m, function)
    return _partial(m, function)


def _progress(m: Machine, iterable: Any = None, *more: Any, **options: Any) -> Any:
    if iterable is None or isinstance(iterable, Opaque):
        return Opaque() if iterable is None else iterable
    bar = Opaque()
    bar.items = items_of(m, iterable)
    bar.length = len(bar.items) if isinstance(bar.items, range) or not is_open(bar.items) else None
    return bar


def _namespace(m: Machine, /, **fields: Any) -> Any:
    spread = fields.pop(SPREAD, None)
    return types.SimpleNamespace(**fields) if spread is None else spread


def _named_tuple(m: Machine, typename: Any, field_names: Any, **options: Any) -> Any:
    options["module"] = PROGRAM
    return collections.namedtuple(typename, field_names, **options)


def _copy(deep: bool) -> Callable[..., Any]:
    def rule(m: Machine, value: Any) -> Any:
        return value if isinstance(value, Opaque) else (copy.deepcopy if deep else copy.copy)(value)

    return rule


def _replace(m: Machine, value: Any, /, **changes: Any) -> Any:
    fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
    return m.call(type(value), **(changes if SPREAD in changes else fields | changes))


def _pairwise(m: Machine, iterable: Any) -> Any:
    items = listed(m, iterable)
    return Opaque() if is_open(items) else Stream(itertools.pairwise(items))


def _cartesian(m: Machine, *iterables: Any) -> Any:
    columns = [listed(m, each) for each in iterables]
    is_plain = not any(map(is_open, columns)) and math.prod(map(len, columns)) <= 4096
    return Stream(itertools.product(*columns)) if is_plain else Opaque()


def _slice(m: Machine, iterable: Any, *bounds: Any) -> Any:
    items = listed(m, iterable)
    is_plain = is_known(bounds) and not is_open(items[: slice(*bounds).stop])
    return Stream(items[slice(*bounds)] if is_plain else [Several(m.heap.join_all(items[:32]))])


def _split_rows(
    m: Machine, *columns: Any, test_size: Any = 0.25, train_size: Any = None, **options: Any
) -> Any:
    """scikit-learn's `train_test_split`."""
    rows = next((length(m, column) for column in columns if isinstance(column, Ndarray)), None)
    sizes = m.sizes.vague(), m.sizes.vague()
    if type(rows) is int and train_size is None and type(test_size) in (int, float):
        held = test_size if type(test_size) is int else math.ceil(rows * test_size)
        sizes = rows - held, held
    return [
        Ndarray((size, *column.shape[1:]), column.dtype) if isinstance(column, Ndarray) else Opaque()
        for column in columns
        for size in sizes
    ]


def _shuffle(m: Machine, items: Any) -> None:
    if isinstance(items, list) and len(items) <= 1024 and not is_open(items):
        m.heap.touch(items)
        items[:] = [m.heap.join_all(items)] * len(items)
    else:
        m.heap.lose(items, deep=False)


def _choice(m: Machine, population: Any) -> Any:
    """Any one of the items, so that a change to it may reach each of them."""
    items = listed(m, population)
    return m.heap.join_all(items) if len(items) <= 4096 else Opaque()


def _sample(m: Machine, population: Any, k: Any, **counts: Any) -> Any:
    item = _choice(m, population)
    return m.heap.born([item] * k if type(k) is int and k <= 4096 else [Several(item)])


def _save(m: Machine, state: Any, path: Any, **options: Any) -> None:
    # Any other path may name the same file.
    m.files = {path: dict(state)} if isinstance(state, dict) and not m.uncertain else {}


def _operator(op: ast.AST) -> Callable[..., Any]:
    return lambda m, left, right: operators.binary(m, op, left, right)


_RULES: Final[dict[str, Callable[..., Any]]] = {
    "mushin_py.jit": _jit,
    "mushin_py.save": _save,
    "mushin_py.load": lambda m, path, **_: copy.copy(m.files.get(path, Opaque())),
    "mushin_py.distributed.shard": lambda m, batches: Opaque(),
    "math.prod": _product,
    "math.floor": rounding(math.floor),
    "math.ceil": rounding(math.ceil),
    "functools.partial": _partial,
    "functools.reduce": _reduce,
    "functools.lru_cache": _decorator,
    "functools.wraps": lambda m, wrapped: Substitute(m, _decorator),
    "operator.add": _operator(ast.Add()),
    "operator.mul": _operator(ast.Mult()),
    "typing.cast": lambda m, kind, value: value,
    "contextlib.contextmanager": context_manager,
    "collections.deque": deque,
    "collections.namedtuple": _named_tuple,
    "copy.copy": _copy(deep=False),
    "copy.deepcopy": _copy(deep=True),
    "dataclasses.replace": _replace,
    "dataclasses.asdict": lambda m, value: {
        f.name: getattr(value, f.name) for f in dataclasses.fields(value)
    },
    "itertools.pairwise": _pairwise,
    "itertools.product": _cartesian,
    "itertools.islice": _slice,
    "itertools.chain": lambda m, *parts: Stream(item for part in parts for item in listed(m, part)),
    "itertools.cycle": lambda m, items: Stream([*listed(m, items)[:1], *map(Several, listed(m, items)[:32])]),
    "itertools.count": lambda m, start=0: Stream([start, Several(start + m.sizes.vague(counter=True))]),
    "argparse.ArgumentParser": lambda m, *_, parents=(), **__: Opaque() if parents else Parser(m),
    "argparse.Namespace": _namespace,
    **dict.fromkeys(
        ("numpy.random.default_rng", "numpy.random.RandomState"), lambda m, *_, **__: m.load("numpy.random")
    ),
    **dict.fromkeys(("tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm", "rich.progress.track"), _progress),
    **dict.fromkeys(("tqdm.trange", "tqdm.auto.trange"), lambda m, *n, **_: _progress(m, m.call(range, *n))),
    **dict.fromkeys(("random.randint", "random.randrange"), lambda m, *_: m.sizes.vague()),
    "sklearn.model_selection.train_test_split": _split_rows,
    **dict.fromkeys(("random.shuffle", "numpy.random.shuffle"), _shuffle),
    "random.choice": _choice,
    "random.sample": _sample,
    "sys.exit": leave,
}
#: The modules whose functions and classes may be called, once the program holds them.
_TRUSTED: Final = (
    "typing",
    "typing_extensions",
    "collections",
    "collections.abc",
    "dataclasses",
    "enum",
    "abc",
)
_SUSPECT: Final = (
    *(types.ModuleType, types.CodeType, types.FrameType, types.TracebackType, types.MappingProxyType),
    *(types.BuiltinFunctionType, np.ndarray, np.generic),
)


def admit(value: Any) -> Any:
    """`value`, unless it could lead to a side effect."""
    if not issubclass(type(value), _SUSPECT):
        return value
    if isinstance(value, types.ModuleType):
        return value if value.__spec__ is None and "__file__" in vars(value) else Opaque()
    if isinstance(value, np.ndarray | np.generic):
        return Ndarray(value.shape, value.dtype) if value.shape else value.item()
    is_method = not isinstance(getattr(value, "__self__", None), types.ModuleType | None)
    return value if is_method else Opaque()


def may_call(function: Any) -> bool:
    """Whether a real function or class is one of the pure ones."""
    if isinstance(function, type) and (
        function in CLASSES or issubclass(function, BaseException) or function.__name__ == "cached_property"
    ):
        return True
    inner = getattr(function, "__func__", function)
    if isinstance(function, types.MethodWrapperType | types.WrapperDescriptorType):
        return function.__name__ in ("__init__", "__setattr__")
    if isinstance(getattr(function, "__self__", None), property) or type(function).__name__ == "NewType":
        return True
    return getattr(inner, "__module__", None) in _TRUSTED
