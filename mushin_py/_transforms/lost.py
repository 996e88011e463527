"""Noticing that a function reached its argument's values by a way that derivatives cannot follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mushin_py._errors import MushinError, user_line, warn_at
from mushin_py._graph.cells import current
from mushin_py._graph.tape import Value, ancestors, between, tracked_inputs

_REMEDY = "To run a model on given tensors, use `nn.functional_call(model, state, x)`"


@contextmanager
def noting_assignments() -> Iterator[dict[Value, Value]]:
    """Gets each new Value of a leaf, with the tracked one that it was cut off from."""
    outer, own = current.assignments, dict[Value, Value]()
    try:
        current.assignments = own
        yield own
    finally:
        current.assignments = outer
        if outer is not None:
            outer.update(own)


def require_derivatives(
    name: str,
    given: Sequence[Value],
    sources: Sequence[Value],
    results: Sequence[Value],
    assigned: dict[Value, Value],
    several: bool,
) -> None:
    """`sources` stood for the `given` tensors of the argument, in the call that gave `results`."""
    if not (assigned or (sources and several) or any(value.gradient is not None for value in given)):
        return
    inside = ancestors(results, tracked_inputs, min([source.id for source in sources], default=0))
    reached = {
        *results,
        *inside,
        *[parent for value in set(inside).difference(sources) for parent in value.inputs],
    }
    origins = [origin for leaf, origin in assigned.items() if leaf in reached]
    if between(sources, origins, tracked_only=True) or not set(sources).isdisjoint(origins):
        raise MushinError(
            f"{user_line()}: {name} cannot follow its argument through `load_state_dict` or `assign`, which "
            f"start a new tape, so the derivative would be zero. {_REMEDY}"
        )
    leaves = [value for value in reached if value.gradient is not None and value.tracked]
    cells, nodes = {leaf.gradient for leaf in leaves}, {leaf.node for leaf in leaves}
    bypassed = [source for value, source in zip(given, sources, strict=True) if value.gradient in cells]
    # A state dict shares only its elements with the model, as a copy of that model does too.
    if reached.isdisjoint(sources):
        bypassed += [source for source in sources if source.node in nodes]
    message = f"{name} was given parameters, but the function uses a model's own in their place"
    if several and any(source not in reached for source in bypassed):
        raise MushinError(f"{user_line()}: {message}, so their derivative would be zero. {_REMEDY}")
    if bypassed and (several or reached.isdisjoint(sources)):
        text = f"{message}, and those uses add nothing to the derivative. {_REMEDY}; or freeze them"
        warn_at(user_line(), text)
