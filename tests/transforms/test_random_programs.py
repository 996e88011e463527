"""Random programs of up to 30 operations: their values against NumPy, and each mode against the other.

`--programs N` runs N of them, and `--fused-programs N` says how many of those are compiled with fusion.
The rest get a kernel for each primitive, which programs share, so they compile far less.
"""

import math

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import mushin_py as mu
from mushin_py._runtime.realize import realize
from mushin_py._tensor import value_of

PROGRAMS_PER_BATCH = 25


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def same(function):
    return function, function


def rows(x, axis):
    return np.arange(4) ** 2 % x.shape[axis] - 1


def mask(x):
    return np.arange(x.size).reshape(x.shape) % 3 == 0


# Our spelling and NumPy's. All are continuous, so that a rounding error cannot change a branch's value.
UNARY = {
    "neg": same(lambda x, _: -x),
    "abs": same(lambda x, _: abs(x)),
    "affine": same(lambda x, _: 0.75 * x + 0.3),
    "cube": same(lambda x, _: x**3),
    "sin": (lambda x, _: x.sin(), lambda x, _: np.sin(x)),
    "tanh": (lambda x, _: x.tanh(), lambda x, _: np.tanh(x)),
    "exp": (lambda x, _: x.clamp(max=2).exp(), lambda x, _: np.exp(np.minimum(x, 2))),
    "log": (lambda x, _: x.square().log1p(), lambda x, _: np.log1p(x * x)),
    "sqrt": (lambda x, _: (abs(x) + 1).sqrt(), lambda x, _: np.sqrt(abs(x) + 1)),
    "sigmoid": (lambda x, _: x.sigmoid(), lambda x, _: 1 / (1 + np.exp(-x))),
    "softplus": (lambda x, _: x.softplus(), lambda x, _: np.logaddexp(x, 0)),
    "leaky_relu": (lambda x, _: x.leaky_relu(0.1), lambda x, _: np.where(x > 0, x, 0.1 * x)),
    "sum": same(lambda x, axis: x.sum(axis=axis, keepdims=True)),
    "mean": same(lambda x, axis: x.mean(axis=axis)),
    "max": same(lambda x, axis: x.max(axis=axis)),
    "prod": same(lambda x, axis: x.prod(axis=axis, keepdims=True)),
    "centre": same(lambda x, axis: x - x.mean(axis=axis, keepdims=True) + x.var(axis=axis, keepdims=True)),
    "cumsum": same(lambda x, axis: x.cumsum(axis)),
    "softmax": (lambda x, axis: x.softmax(axis), softmax),
    "logsumexp": (lambda x, axis: x.logsumexp(axis), np.logaddexp.reduce),
    "sort": (lambda x, axis: x.sort(axis), np.sort),
    "reshape": same(lambda x, axis: x.reshape(-1, x.shape[axis])),
    "unsqueeze": (lambda x, axis: x.unsqueeze(axis), np.expand_dims),
    "transpose": (lambda x, axis: x.transpose(axis, -1), lambda x, axis: x.swapaxes(axis, -1)),
    "flip": (lambda x, axis: x.flip(axis), np.flip),
    "slice": same(lambda x, axis: x[(slice(None),) * axis + (slice(None, None, -2),)]),
    "gather": same(lambda x, axis: x[(slice(None),) * axis + (rows(x, axis),)]),
    "repeat": (lambda x, axis: x.repeat_interleave(2, axis), lambda x, axis: x.repeat(2, axis)),
    "pad": (
        lambda x, axis: x.pad([(0, 0)] * (x.ndim - 1) + [(axis, 1)]),
        lambda x, axis: np.pad(x, [(0, 0)] * (x.ndim - 1) + [(axis, 1)]),
    ),
    "embed_diag": (
        lambda x, _: x.embed_diag(x.ndim - 1, x.ndim),
        lambda x, _: x[..., None] * np.eye(x.shape[-1]),
    ),
    "extract_diag": (
        lambda x, _: x[None].extract_diag(x.ndim - 1, x.ndim),
        lambda x, _: x[None].diagonal(0, -2, -1),
    ),
}
# The second operand is an earlier value, brought to the shape of the first, or of its last axes.
BINARY = {
    "add": same(lambda x, y, _: x + y),
    "subtract": same(lambda x, y, _: y - 0.5 * x),
    "multiply": same(lambda x, y, _: x * y),
    "divide": same(lambda x, y, _: x / (y * y + 1)),
    "maximum": (lambda x, y, _: mu.maximum(x, y), lambda x, y, _: np.maximum(x, y)),
    "where": (lambda x, y, _: mu.where(mask(x), y, x), lambda x, y, _: np.where(mask(x), y, x)),
    "concat": (
        lambda x, y, axis: mu.concat([x, y.broadcast_to(*x.shape)], axis),
        lambda x, y, axis: np.concatenate([x, np.broadcast_to(y, x.shape)], axis),
    ),
    "matmul": (
        lambda x, y, _: x @ y.reshape(-1, y.shape[-1]).T,
        lambda x, y, _: x @ y.reshape(-1, y.shape[-1]).T,
    ),
    "einsum": (
        lambda x, y, _: mu.einsum("...i,...j->...ji", x, y),
        lambda x, y, _: np.einsum("...i,...j->...ji", x, y),
    ),
}

shapes = st.lists(st.sampled_from([3, 2, 5, 1, 9]), min_size=1, max_size=3).map(tuple)
steps = st.tuples(st.sampled_from([*UNARY, *BINARY, *BINARY]), st.integers(0, 11), st.integers(0, 31))
lengths = st.sampled_from(range(30, 0, -1))
programs = st.tuples(shapes, shapes, lengths.flatmap(lambda n: st.tuples(*[steps] * n)))


def draw(count):
    """`count` different programs. They are collected first, so that many compile together."""
    found = {}

    @settings(
        max_examples=2 * count + 10,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs, st.integers())
    def collect(program, _):
        found[program] = None

    collect()
    assert len(found) >= count
    return list(found)[-count:]


def step(side, values, name, axis, earlier):
    x = values[-1] if values[-1].ndim else values[-1].reshape(1)
    axis %= x.ndim
    if name in UNARY:
        return UNARY[name][side](x, axis)
    y, shape = values[earlier % len(values)], x.shape[axis:]
    if y.shape != shape:
        y = y.reshape(-1)[np.arange(math.prod(shape)).reshape(shape) % y.size]
    return BINARY[name][side](x, y, axis)


def run_in_numpy(inputs, instructions):
    """The result, and the instructions less those whose result is too large in size or in value."""
    values, kept = list(inputs), []
    for instruction in instructions:
        result = np.asarray(step(1, values, *instruction))
        if result.size <= 1000 and result.ndim <= 5 and np.abs(result).max() <= 30:
            values.append(result)
            kept.append(instruction)
    return values[-1], kept


def start(number, program):
    generator = np.random.default_rng(number)
    inputs, v = ([generator.normal(size=shape) for shape in program[:2]] for _ in range(2))
    expected, instructions = run_in_numpy(inputs, program[2])
    w = generator.normal(size=expected.shape)

    def function(*values):
        for instruction in instructions:
            values += (step(0, values, *instruction),)
        return values[-1]

    value, tangent = mu.jvp(function, inputs, v)
    tensors = [value, tangent, *mu.vjp(function, *inputs)[1](w)]

    def check():
        value, tangent, *cotangents = (tensor.numpy() for tensor in tensors)
        note = f"program {number} on {program[:2]}: {instructions}"
        np.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-10, strict=True, err_msg=note)
        forward = (tangent * w).ravel()
        backward = np.concatenate([(a * b).ravel() for a, b in zip(cotangents, v, strict=True)])
        scale = np.abs(forward).sum() + np.abs(backward).sum()
        assert abs(forward.sum() - backward.sum()) <= 1e-10 * scale + 1e-12, note

    return tensors, check


def run(numbered, fuse):
    for first in range(0, len(numbered), PROGRAMS_PER_BATCH):
        started = [start(*each) for each in numbered[first : first + PROGRAMS_PER_BATCH]]
        realize([value_of(tensor).node for tensors, _ in started for tensor in tensors], fuse=fuse)
        for _, check in started:
            check()


def test_random_programs(request):
    count, fused = request.config.getoption("--programs"), request.config.getoption("--fused-programs")
    numbered = list(enumerate(draw(count)))
    run(numbered[fused:], fuse=False)
    run(numbered[:fused], fuse=True)
