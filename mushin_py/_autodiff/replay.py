"""Run the primitives that were applied to stand-ins again, on real Values or on a batch of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mushin_py._tape.value import Value, between


def replay(
    substitutes: Mapping[Value, Value], results: Sequence[Value], batch: bool = False
) -> list[Value | None]:
    """`results` as they would be with `substitutes`; None for one that does not depend on any.

    With `batch`, each substitute has a new first axis, and so has each result.
    """
    known = dict(substitutes)
    for value in between(substitutes, results, tracked_only=False):
        assert value.primitive is not None
        inputs = tuple([known.get(parent, parent) for parent in value.inputs])
        if batch:
            known[value] = value.primitive.batch(value, inputs, [parent in known for parent in value.inputs])
        else:
            known[value] = value.primitive.bind(inputs, value.parameter)
    return [known.get(result) for result in results]
