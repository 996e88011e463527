"""`recompute` and `callback`: functions that run at another time than where they are written."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from mushin_py._composite import callback as callbacks
from mushin_py._composite.call import call
from mushin_py._graph.cells import Stateful, StateScope
from mushin_py._graph.numbers import is_live
from mushin_py._graph.tape import Scope, Value, opens_scopes, thread
from mushin_py._ops.sources import stop_gradient, track, untracked
from mushin_py._runtime.state import compute, read
from mushin_py._tensor import Tensor, push, value_of, wrap
from mushin_py._transforms import trees
from mushin_py._transforms.bodies import Body, store
from mushin_py._transforms.differentiation import taken_in, wrapping
from mushin_py._transforms.stale import refuse_stale
from mushin_py._transforms.wrappers import UnderTransform

Callee = TypeVar("Callee", bound=Callable[..., Any])


def recompute(f: Callee) -> Callee:
    """`f`, with its intermediate values computed again in the backward pass, rather than kept until then.

    That trades time for memory. Each call runs `f` once, on stand-ins. Its random draws repeat in the
    backward pass, and what it assigns to Buffers is assigned once. A module keeps its parameters, methods and
    attributes, so the result can take its place in a model.
    """
    is_module = isinstance(f, Stateful) and callable(f)
    return cast(Callee, UnderTransform(f, _recomputing) if is_module else _recomputing(f))


def _recomputing(f: Callable[..., Any]) -> Callable[..., Any]:
    @opens_scopes
    def recomputed(*arguments: Any, **keywords: Any) -> Any:
        with Body("a function under mu.recompute") as body:
            returned = f(*arguments, **keywords)
            leaves = trees.leaves(returned)
            made = {at: value_of(leaf) for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        function, captured, _ = body.finish((), [*made.values(), *body.writes.values()])
        results = call(function, captured)
        store(body.writes, results[len(made) :])
        for (at, own), result in zip(made.items(), results, strict=False):
            # The kind is the one that the function gave, whatever else went in.
            leaves[at] = (
                push("recompute", track(result), captured) if own.tracked else wrap(untracked(result))
            )
        return trees.rebuild(returned, leaves)

    return wrapping(f, recomputed)


class _Muted(threading.local):
    #: Set during the plain call that `jit(check=True)` compares with, so that callbacks are called once.
    on = False


muted = _Muted()


def _has_elements(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biuf"
    return hasattr(type(leaf), "__array__")


def callback(f: Callable[..., object], *tensors: object) -> None:
    """Call `f` with a NumPy array for each of `tensors`: to print or log from where values cannot be read.

    Under jit that happens on every replay, in a loop on every round, and under vmap for every example. Calls
    keep their order, and derivatives repeat none. What `f` returns is dropped.

    Strings, numbers and other objects are passed as they are. Under jit `f` may not close over the jitted
    function's tensors, float arguments or varying sizes: pass those too.
    """
    if not callable(f):
        raise TypeError(f"mu.callback takes the function first, not {type(f).__name__}")
    if muted.on:
        return
    structure, leaves = trees.outline(tensors), trees.leaves(tensors)
    values: list[Value] = []
    #: For each leaf that is read from the device, whether it is a number.
    is_number: dict[int, bool] = {}
    for at, leaf in enumerate(leaves):
        if is_live(leaf) or _has_elements(leaf):
            values.append(stop_gradient(taken_in(leaf, "mu.callback")))
            is_number[at], leaves[at] = is_live(leaf), None
    if any(isinstance(scope, StateScope) and scope.replays for scope in thread.scopes):
        refuse_stale(f, leaves)

    def called(*arrays: Any) -> None:
        given = list(leaves)
        for at, array in zip(is_number, arrays, strict=True):
            given[at] = array.item() if is_number[at] else array
        f(*trees.rebuild(structure, given))

    tracers: list[Scope] = [scope for scope in thread.scopes if scope.effects is not None]
    if tracers:
        callbacks.callback(called, values, [scope.position for scope in tracers if scope.position])
    else:
        compute(values)
        called(*map(read, values))
