"""The rows of rounding, trigonometry, the special functions, repeating, ranking and counting."""

import numpy as np
from rows import INTEGERS, Index, Row
from scipy import special
from shorthands import ANY, FILLED, MATRICES, PAIRS, VECTORS, binary, each, quietly, real, summing, unary


def inside(call, reference, prepare=lambda x: x / 2.5):
    """A function with a narrow domain. test_accuracy.py tries it beyond that."""
    return unary(call, real(reference), prepare=prepare, exact=())


def whole(function):
    return lambda x: function(x) if x.dtype.kind == "f" else x


def at_infinities(function, value):
    """SciPy does not give the limits there."""
    return real(lambda x: np.where(np.isinf(x), value, function(x)))


def windows(x, axis, size, step):
    return np.lib.stride_tricks.sliding_window_view(x, size, axis).take(
        np.arange(0, x.shape[axis] - size + 1, step), axis % x.ndim
    )


def quantile(x, q, axis):
    """NumPy's own makes NaN of an infinity."""
    x = np.sort(x.astype(float), axis)
    places = np.asarray(q) * (x.shape[axis] - 1)
    below, above = (np.moveaxis(x, axis, 0)[end(places).astype(int)] for end in (np.floor, np.ceil))
    share = (places % 1).reshape(places.shape + (1,) * (x.ndim - 1))
    return np.where(
        np.isnan(x).any(axis), np.nan, np.where(share, below * (1 - share) + above * share, below)
    )


def searched(x, y):
    rows = [np.searchsorted(x[at], y[at], "right") for at in np.ndindex(x.shape[:-1])]
    return np.reshape(rows, y.shape).astype(np.int64)


def binned(y, x):
    hot = abs(y[..., None]) == np.arange(5)
    return np.where(hot, x[..., None], x.dtype.type(0)).sum(-2)


ELEMENTWISE = [
    unary("x.ceil()", whole(np.ceil)),
    unary("x.trunc()", whole(np.trunc)),
    unary("x.round()", whole(np.round)),
    unary("x.isnan()", np.isnan),
    unary("x.isinf()", np.isinf),
    unary("x.isfinite()", np.isfinite),
    unary("x.nan_to_num(2, 3, -4)", lambda x: np.nan_to_num(x, nan=2, posinf=3, neginf=-4)),
    inside("x.tan()", np.tan, lambda x: x / 2),
    inside("x.asin()", np.arcsin),
    inside("x.acos()", np.arccos),
    unary("x.sinh()", np.sinh),
    unary("x.cosh()", np.cosh),
    unary("x.asinh()", np.arcsinh),
    inside("x.acosh()", np.arccosh, lambda x: abs(x) + 1),
    inside("x.atanh()", np.arctanh),
    unary("x.log2()", np.log2, positive="x"),
    unary("x.log10()", np.log10, positive="x"),
    unary("x.erfc()", real(special.erfc)),
    inside("x.erfinv()", special.erfinv),
    inside("x.lgamma()", special.gammaln, lambda x: np.where(x < 0, x / 4 - 1.2, 5 * x)),
    inside("x.digamma()", special.digamma, lambda x: np.where(x < 0, x / 4 - 1.2, 5 * x)),
    unary("x.i0()", at_infinities(special.i0, np.inf)),
    unary("x.elu(0.5)", lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    unary("x.mish()", lambda x: np.maximum(x, -1e3) * np.tanh(np.logaddexp(x, 0)), signed_zeros=False),
    unary("x.hardswish()", lambda x: np.maximum(x, -3) * (np.clip(x + 3, 0, 6) / 6), signed_zeros=False),
    binary("mu.atan2(x, y)", real(np.arctan2)),
    binary("mu.logaddexp(x, y)", real(np.logaddexp)),
    binary("mu.xlogy(x, y)", real(special.xlogy), positive="y", signed_zeros=False),
]

ARRANGING = [
    Row("x.roll(-7)", ANY, lambda x: np.roll(x, -7)),
    Row("x.roll((1, 2), axis=(0, -1))", MATRICES, lambda x: np.roll(x, (1, 2), (0, -1))),
    Row("x.tile(2, 3)", ANY, lambda x: np.tile(x, (2, 3))),
    Row("x.unfold(1, 3, 2)", each((1, 3), (0, 4), (2, 8), (2, 5, 3)), lambda x: windows(x, 1, 3, 2)),
    Row("x.pad([(-1, 2), (1, -1)])", FILLED[:4], lambda x: np.pad(x[1:, :-1], [(0, 2), (1, 0)])),
    *[
        Row(
            f"x.pad([(1, 0), (2, 3)], mode='{mode}')",
            FILLED[:4],
            lambda x, mode=mode: np.pad(x, [(1, 0), (2, 3)], mode),
        )
        for mode in ("reflect", "edge", "wrap")
    ],
    Row("mu.outer(x, y)", [((3,), (19,)), ((0,), (2,)), ((), (2, 3))]),
    Row("mu.meshgrid(x, y)[0]", [((3,), (5,)), ((0,), (2,)), ((), (2, 3))], node="x"),
]

RANKING = [
    Row("x.cumprod(-1)", each((0,), (1,), (7,), (3, 5), (2, 3, 2)), vanishing=True),
    summing("x.median(0)", FILLED, quietly(lambda x: np.median(x, 0))),
    summing("x.quantile([0.3, 1], -1)", [*each((0, 3)), *FILLED], lambda x: quantile(x, [0.3, 1], -1)),
    Row(
        "mu.searchsorted(x, y, 'right')",
        [((5,), (2, 3)), ((2, 8), (2, 3)), ((0,), (2,))],
        searched,
        prepare=np.sort,
    ),
    summing(
        "mu.bincount(y.abs(), x, length=5)",
        [(shape, Index(shape, 4)) for (shape,) in VECTORS],
        lambda x, y: binned(y, x),
        node=".x",
        regrouped=True,
    ),
    Row(
        "x.one_hot(4)",
        each((), (0,), (19,), (2, 3)),
        lambda x: np.eye(4)[x.astype(int)],
        floating=False,
        exact=INTEGERS,
        prepare=lambda x: x % 4,
    ),
]


def sampled(call, samples, reference, **options):
    return Row(call, samples, reference, positive="xy", random=True, exact=(), **options)


DRAWS = [
    sampled("mu.gamma(x, y)", PAIRS, np.add),
    sampled("mu.beta(x, y, seed=1)", PAIRS, np.add),
    sampled("mu.dirichlet(x, (2, 3))", each((5,), (3, 4)), lambda x: np.broadcast_to(x, (2, 3, x.shape[-1]))),
    sampled("mu.poisson(x)", ANY, lambda x: x.astype(np.int64)),
]

ROWS = [*ELEMENTWISE, *ARRANGING, *RANKING, *DRAWS]
