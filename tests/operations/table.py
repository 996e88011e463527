"""Every public operation, with its NumPy reference and sample shapes. All the checks come from these rows."""

import numpy as np
import table_everyday
import table_fft
import table_linalg
from rows import INTEGERS, Index, Mask, Row
from scipy import special
from shorthands import (
    ANY,
    CUBES,
    FILLED,
    MATRICES,
    NOTHING,
    PAIRS,
    VECTORS,
    binary,
    each,
    quietly,
    real,
    summing,
    unary,
)

UPDATES = [
    ((4,), Index((9,), 4), (9,)), ((4, 3), Index((2, 2), 4), (3,)), ((4, 3), Index((0,), 4), ()),
    ((3, 2), Index((), 3), (2,)), ((5, 2), Index((3, 4), 5), (3, 4, 2)),
]  # fmt: skip
COMBINATIONS = {"set": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def log_softmax(x, axis):
    centred = x - x.max(axis, keepdims=True, initial=-np.inf)
    return centred - np.log(np.exp(centred).sum(axis, keepdims=True))


def descending(x, axis):
    """A stable order with NaN first, which negating cannot give."""
    return np.flip(x.shape[axis] - 1 - np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def embed_diag(x, a, b):
    stretched = np.expand_dims(x, b)
    a, b = a % x.ndim, b % stretched.ndim
    grid = np.indices((*x.shape[:b], x.shape[a], *x.shape[b:]))
    return np.where(grid[a + (b <= a)] == grid[b], stretched, x.dtype.type(0))


def extract_diag(x, a, b):
    a, b = a % x.ndim, b % x.ndim
    return np.moveaxis(np.diagonal(x, 0, a, b), -1, a - (b < a))


def scatter_add(target, indices, updates, axis):
    shape = list(target.shape)
    shape[axis] = indices.shape[axis]
    where = list(np.indices(shape))
    where[axis] = np.broadcast_to(indices, shape)
    result = target.copy()
    np.add.at(result, tuple(where), updates)
    return result


def updated(combine, key):
    """`key` makes the index from the operand `y`."""

    def reference(x, y, z):
        result = x.copy()
        if combine:
            combine.at(result, key(y), z)
        else:
            result[key(y)] = z
        return result

    return reference


def saturated(x, dtype):
    limits = np.iinfo(dtype)
    if x.dtype.kind != "f":
        return x.astype(dtype)
    inside = np.where(np.abs(x) < limits.max, x, 0).astype(dtype)
    return np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, inside)).astype(dtype)


def gelu_tanh(x):
    return x * special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


OPERATORS = [
    binary("x + y"),
    binary("x - y"),
    binary("x * y"),
    binary("x / y"),
    binary("x // y"),
    binary("x % y"),
    binary("x ** y", positive="xy"),
    unary("x + 3", node="x.", exact=INTEGERS),
    unary("2.5 - x", node=".x"),
    unary("x * -1.5", node="x."),
    unary("3 / x", node=".x"),
    unary("7 // x", node=".x", exact=INTEGERS),
    unary("x % -3", node="x.", exact=INTEGERS),
    unary("2.0 ** x", node=".x"),
    *[unary(f"x ** {power}", node="x.", exact=INTEGERS) for power in (0, 1, 2, 3, 4, 5)],
    *[unary(f"x ** {power}", node="x.") for power in (-1.0, -2.0)],
    unary("x ** 0.5", real(np.sqrt), node="x.", positive="x"),
    unary("x ** 1.5", node="x.", positive="x"),
    unary("-x"),
    unary("+x", exact=INTEGERS),
    unary("abs(x)"),
    *[binary(f"x {symbol} y") for symbol in ("==", "!=", "<", "<=", ">", ">=")],
    unary("x > 1"),
    *[binary(f"x {symbol} y", floating=False) for symbol in "&|^"],
    unary("~x", floating=False),
]

ELEMENTWISE = [
    unary("x.copy()"),
    unary("x.abs()", np.abs),
    unary("x.neg()", np.negative),
    unary("x.sign()", np.sign, exact=INTEGERS),
    unary("x.floor()", lambda x: np.floor(x) if x.dtype.kind == "f" else x),
    unary("x.square()", np.square),
    unary("x.reciprocal()", lambda x: 1 / x),
    unary("x.sqrt()", np.sqrt, positive="x"),
    unary("x.rsqrt()", lambda x: 1 / np.sqrt(x), positive="x"),
    unary("x.exp()", np.exp),
    unary("x.expm1()", np.expm1),
    unary("x.log()", np.log, positive="x"),
    unary("x.log1p()", np.log1p, positive="x"),
    unary("x.sin()", np.sin),
    unary("x.cos()", np.cos),
    unary("x.atan()", np.arctan),
    unary("x.tanh()", np.tanh),
    unary("x.erf()", real(special.erf)),
    unary("x.relu()", lambda x: np.maximum(x, x.dtype.type(0)), signed_zeros=False),
    unary("x.leaky_relu(0.25)", lambda x: np.where(x > 0, x, 0.25 * x)),
    unary("x.sigmoid()", real(special.expit)),
    unary("x.silu()", real(lambda x: x * special.expit(x)), vanishing=True),
    unary("x.softplus()", real(lambda x: np.logaddexp(x, 0))),
    unary("x.gelu()", real(lambda x: x * special.ndtr(x)), vanishing=True),
    unary("x.gelu(approximate='tanh')", real(gelu_tanh)),
    unary("x.clamp(min=-1, max=2)", lambda x: np.clip(x, -1, 2), exact=INTEGERS),
    unary("x.clamp(min=0.5)", lambda x: np.maximum(x, 0.5)),
    unary("x.clamp(max=0.5)", lambda x: np.minimum(x, 0.5)),
    unary("x.astype(mu.float64)"),
    unary("x.astype(mu.int32)", lambda x: saturated(x, np.int32)),
    unary("x.astype(mu.int64)", lambda x: saturated(x, np.int64)),
    unary("x.astype(mu.bool)"),
    binary("mu.maximum(x, y)", signed_zeros=False),
    binary("mu.minimum(x, y)", signed_zeros=False),
    Row("mu.where(x, y, z)", [(Mask(b), a, b) for a, b in PAIRS] + [(Mask((3, 1)), (5,), ())]),
    Row("mu.where(x, y, 0.5)", [(Mask(a), b) for a, b in PAIRS], node="xy."),
]

REDUCTIONS = [
    summing("x.sum()", ANY),
    summing("x.sum(0)", MATRICES),
    summing("x.sum(axis=-1, keepdims=True)", VECTORS),
    summing("x.sum(axis=(0, 2))", CUBES),
    summing("x.mean()", ANY, quietly(np.mean)),
    summing("x.mean(axis=-2, keepdims=True)", MATRICES, quietly(lambda x: x.mean(-2, keepdims=True))),
    Row("x.prod()", each((), (0,), (1,), (7,), (2, 3)), vanishing=True),
    Row("x.prod(axis=1, keepdims=True)", each((2, 0), (3, 1), (3, 5), (2, 3, 2))),
    summing("x.var(axis=0)", MATRICES, quietly(lambda x: x.var(0))),
    summing("x.std(axis=-1, ddof=1)", VECTORS, quietly(lambda x: x.std(-1, ddof=1))),
    summing("x.norm()", ANY, real(lambda x: np.sqrt(np.sum(x * x)))),
    summing("x.norm(axis=1)", MATRICES, lambda x: np.linalg.norm(x, axis=1)),
    summing("x.logsumexp(axis=-1)", VECTORS, real(lambda x: np.logaddexp.reduce(x, -1))),
    summing("x.max()", [*each(()), *FILLED]),
    summing("x.max(axis=-1)", [*each((0, 3)), *FILLED]),
    summing("x.min(axis=(0, 1), keepdims=True)", FILLED),
    Row("x.argmax()", [*each(()), *FILLED]),
    Row("x.argmax(-1)", [*each((0, 3)), *FILLED]),
    Row("x.argmin(axis=0, keepdims=True)", FILLED),
    Row("x.any(axis=0)", MATRICES),
    Row("x.all(axis=-1)", VECTORS),
]

ALONG_AN_AXIS = [
    summing("x.softmax()", VECTORS, real(lambda x: np.exp(log_softmax(x, -1)))),
    summing("x.softmax(axis=0)", MATRICES, real(lambda x: np.exp(log_softmax(x, 0)))),
    summing("x.log_softmax(axis=1)", MATRICES, real(lambda x: log_softmax(x, 1))),
    summing("x.cumsum()", ANY),
    summing("x.cumsum(axis=0)", MATRICES),
    Row("x.sort()", VECTORS, lambda x: np.sort(x, kind="stable")),
    Row("x.sort(0, descending=True)", MATRICES, lambda x: np.take_along_axis(x, descending(x, 0), 0)),
    Row("x.argsort(axis=0)", MATRICES, lambda x: np.argsort(x, 0, kind="stable")),
    Row(
        "x.topk(2)[0]",
        each((2,), (0, 3), (3, 18), (2, 3, 5)),
        lambda x: np.take_along_axis(x, descending(x, -1)[..., :2], -1),
    ),
    Row("x.topk(1, 0, largest=False)[1]", FILLED, lambda x: np.argsort(x, 0, kind="stable")[:1]),
]

MOVEMENT = [
    Row("x.reshape(-1, 3)", each((3,), (0, 2), (2, 3, 5), (3, 7))),
    Row("x.flatten()", ANY),
    Row("x.flatten(1)", MATRICES, lambda x: x.reshape(len(x), np.prod(x.shape[1:]))),
    Row("x.transpose(0, -1)", VECTORS, lambda x: x.swapaxes(0, -1)),
    Row("x.T", MATRICES, lambda x: x.mT),
    Row("x.permute(1, -1, 0)", CUBES[:3], lambda x: x.transpose(1, 2, 0)),
    Row("x.squeeze()", ANY),
    Row("x.squeeze(1)", each((1, 1), (0, 1), (3, 1, 5))),
    Row("x.unsqueeze(-1)", ANY, lambda x: x[..., None]),
    Row(
        "x.broadcast_to(2, 3, 5)", each((), (5,), (3, 1), (2, 1, 5)), lambda x: np.broadcast_to(x, (2, 3, 5))
    ),
    Row("x.flip()", ANY, np.flip),
    Row("x.flip(-1)", VECTORS, lambda x: np.flip(x, -1)),
    Row("x.tril()", MATRICES, np.tril),
    Row("x.triu(1)", MATRICES, lambda x: np.triu(x, 1)),
    Row("x.pad([(1, 0), (2, 3)])", MATRICES[:5], lambda x: np.pad(x, [(1, 0), (2, 3)])),
    Row("x.pad([(2, 1)], value=7)", VECTORS[:3], lambda x: np.pad(x, (2, 1), constant_values=7)),
    Row("x.chunk(3, axis=1)[2]", each((1, 3), (0, 6), (2, 21, 2)), lambda x: np.split(x, 3, 1)[2]),
    Row("x.split([1, 0, 4], -1)[2]", each((5,), (0, 5), (3, 5)), lambda x: x[..., 1:]),
    Row("x.repeat_interleave(3, axis=0)", VECTORS, lambda x: x.repeat(3, 0)),
    Row("x.repeat_interleave(2)", ANY, lambda x: x.repeat(2)),
    Row("mu.concat([x, y])", [((1,), (1,)), ((0,), (3,)), ((19,), (21,)), ((2, 3), (4, 3))]),
    Row(
        "mu.concat([x, y, z], axis=-1)",
        [((2, 3), (2, 0), (2, 17)), ((0, 1), (0, 2), (0, 3)), ((4,), (1,), (2,))],
    ),
    Row("mu.stack([x, y], axis=-1)", [(shape, shape) for (shape,) in ANY]),
    Row("mu.stack([x])", ANY),
]

INDEXING = [
    Row("x[-1]", FILLED),
    Row("x[1:]", VECTORS),
    Row("x[..., ::-3]", VECTORS),
    Row("x[None, 1:-1:2, ..., 0, None]", FILLED),
    Row("x[5:2, 100:]", MATRICES),
    Row("x[()]", ANY),
    Row("x[[2, 0, -1]]", each((3,), (4, 19), (3, 0)), node="x."),
    Row(
        "x[y]",
        [
            ((4,), Index((), 4)),
            ((4, 19), Index((2, 3), 4)),
            ((4, 3), Index((0,), 4)),
            ((1,), Index((37,), 1)),
        ],
    ),
    Row("x[:, y]", [((3, 4), Index((7,), 4)), ((2, 4, 3), Index((2, 2), 4)), ((0, 4), Index((2,), 4))]),
    Row("x[y, z]", [((3, 4), Index((7,), 3), Index((7,), 4)), ((3, 4, 2), Index((2, 1), 3), Index((5,), 4))]),
    Row(
        "x[y, ::-1, z]",
        [((3, 5, 4), Index((2,), 3), Index((), 4)), ((3, 2, 4, 2), Index((3, 1), 3), Index((2,), 4))],
    ),
    Row("x[1, :, y]", [((2, 3, 4), Index((5,), 4))]),
    Row("x[None, 1:, 0, y]", [((3, 2, 4, 2), Index((5,), 4))]),
    Row(
        "x.take_along_axis(y, -1)",
        [
            ((5,), Index((19,), 5)),
            ((3, 5), Index((3, 1), 5)),
            ((1, 5), Index((3, 2), 5)),
            ((3, 5), Index((3, 0), 5)),
        ],
        lambda x, y: np.take_along_axis(x, y, -1),
    ),
    Row(
        "x.take_along_axis(y, axis=1)",
        [((2, 4, 3), Index((2, 5, 3), 4)), ((2, 4, 3), Index((1, 2, 1), 4))],
        lambda x, y: np.take_along_axis(x, y, 1),
    ),
    summing(
        "mu.scatter_add(x, y, z)",
        [((4,), Index((19,), 4), (19,)), ((4, 3), Index((6, 1), 4), (6, 3)), ((4,), Index((0,), 4), ())],
        lambda x, y, z: scatter_add(x, y, z, 0),
    ),
    summing(
        "mu.scatter_add(x, y, z, axis=-1)",
        [((3, 4), Index((3, 5), 4), ()), ((2, 1, 4), Index((1, 1, 5), 4), (2, 1, 5))],
        lambda x, y, z: scatter_add(x, y, z, -1),
    ),
    *[
        summing(f"x.at[y].{name}(z)", UPDATES, updated(combine, lambda y: y), node="x.z", regrouped=True)
        for name, combine in COMBINATIONS.items()
    ],
    Row(
        "x.at[::-2, y, None, 1].set(z)",
        [((3, 4, 2), Index((3,), 4), (2, 1)), ((5, 4, 3, 2), Index((2, 3), 4), (3, 3, 1, 2))],
        updated(None, lambda y: np.s_[::-2, y, None, 1]),
        node="x.z",
    ),
]

DIAGONALS = [
    Row("x.extract_diag()", MATRICES, lambda x: extract_diag(x, 0, 1)),
    Row("x.extract_diag(-1, 0)", CUBES, lambda x: extract_diag(x, -1, 0)),
    Row("x.embed_diag(-1, 0)", each((0,), (1,), (19,), (2, 3)), lambda x: embed_diag(x, -1, 0)),
    Row("x.embed_diag(0, 2)", MATRICES, lambda x: embed_diag(x, 0, 2)),
    Row(
        "x.pad_to_match(y, 1)",
        [((2, 3), (5, 7)), ((2, 0), (2, 2)), ((1, 3), (1, 3))],
        lambda x, y: np.pad(x, [(0, 0), (0, y.shape[1] - x.shape[1])]),
        node="x",
    ),
    summing("x.trace()", MATRICES),
    summing("x.trace(2, 0)", CUBES, lambda x: x.trace(0, 2, 0)),
]

# Plain; batch by batch; a shared matrix on either side; a batch of 1; batches that broadcast; empty.
MODES = [
    ((3, 5), (5, 19)), ((2, 3, 4), (2, 4, 5)), ((3, 2, 4), (4, 5)), ((3, 4), (2, 4, 5)),
    ((1, 3, 4), (2, 4, 2)), ((2, 1, 2, 3), (3, 3, 2)), ((1, 1), (1, 1)), ((2, 0), (0, 3)),
    ((0, 2, 3), (3, 2)),
]  # fmt: skip


def swapped(shape):
    return (*shape[:-2], shape[-1], shape[-2])


def over_batch(products):
    return products.sum(tuple(range(products.ndim - 2)), products.dtype)


PRODUCTS = [
    summing("x @ y", [*MODES, ((19,), (19,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,))]),
    summing("mu.gemm(x, y, trans_b=True)", [(a, swapped(b)) for a, b in MODES], lambda x, y: x @ y.mT),
    summing(
        "mu.gemm(x, y, z, alpha=0.5, beta=-2, trans_a=True)",
        [(swapped(a), b, b[-1:]) for a, b in MODES],
        real(lambda x, y, z: 0.5 * (x.mT @ y) - 2 * z),
    ),
    summing(
        "mu.gemm(x, y, trans_a=True, trans_b=True, reduce_batch=True)",
        [(swapped(a), swapped(b)) for a, b in MODES],
        lambda x, y: over_batch(x.mT @ y.mT),
        regrouped=True,
    ),
    summing("mu.einsum('ij->ji', x)", MATRICES[:5]),
    summing("mu.einsum('ii', x)", each((0, 0), (1, 1), (5, 5))),
    summing("mu.einsum('ijii->ji', x)", each((3, 2, 3, 3))),
    summing("mu.einsum('i,j', x, y)", [((3,), (19,)), ((0,), (1,))]),
    summing("mu.einsum('...i,...i->...', x, y)", [((5,), (5,)), ((2, 1, 5), (3, 5)), ((2, 5), (2, 1))]),
    summing(
        "mu.einsum('bhqd,bkhd->bqhk', x, y)", [((2, 3, 2, 4), (2, 5, 3, 4)), ((1, 3, 2, 4), (2, 1, 3, 4))]
    ),
    summing("mu.einsum('iij,kjl->k', x, y)", [((2, 2, 3), (4, 3, 2))]),
    summing(
        "mu.einsum('ij,jk,kl', x, y, z)",
        [((2, 3), (3, 4), (4, 1)), ((1, 3), (3, 4), (4, 5)), ((2, 0), (0, 2), (2, 2))],
    ),
    summing("mu.einsum('bi,oij,bj->ob', x, y, z)", [((2, 3), (2, 3, 4), (2, 4))]),
]


# Out of order, with a duplicate and an empty row.
ENTRIES = [[2, 0, 2, 0, 2], [1, 1, 3, 1, 0]]


def sparse_product(x, y, rows, columns, height):
    """Entry by entry, since one that is not stored adds nothing even to a NaN."""
    dense = y[:, None] if y.ndim == 1 else y
    result = np.zeros((*dense.shape[:-2], height, dense.shape[-1]), x.dtype)
    np.add.at(result, (..., rows, slice(None)), x[:, None] * dense[..., columns, :])
    return result[:, 0] if y.ndim == 1 else result


def sparse(call, samples, reference):
    return summing(call, samples, reference, exact=(), regrouped=True)


SPARSE = [
    sparse(
        f"mu.sparse.from_indices({ENTRIES}, x, (3, 4)) @ y",
        [((5,), shape) for shape in [(4, 19), (4,), (2, 4, 3), (4, 0)]],
        lambda x, y: sparse_product(x, y, *ENTRIES, 3),
    ),
    sparse(
        f"x @ mu.sparse.from_indices({ENTRIES}, y, (3, 4))",
        [((19, 3), (5,)), ((2, 2, 3), (5,))],
        lambda x, y: sparse_product(y, x.mT, *ENTRIES[::-1], 4).mT,
    ),
    sparse(
        f"mu.sparse.from_indices({ENTRIES}, x, (3, 4)).to_dense()",
        each((5,)),
        lambda x: updated(np.add, tuple)(np.zeros((3, 4), x.dtype), ENTRIES, x),
    ),
]


def made(call, array, **options):
    return Row(call, NOTHING, lambda: array, exact=(), **options)


def drawn(call, shape, dtype):
    return made(call, np.empty(shape, dtype), random=True)


CONSTRUCTORS = [
    made("mu.zeros(2, 3)", np.zeros((2, 3), np.float32)),
    made("mu.zeros()", np.zeros((), np.float32)),
    made("mu.ones(19, dtype=mu.bool)", np.ones(19, bool)),
    made("mu.full((2, 3), 0.5)", np.full((2, 3), 0.5, np.float32)),
    made("mu.full((0, 3), 7)", np.full((0, 3), 7)),
    made("mu.full((3,), 2**62 + 1)", np.full(3, 2**62 + 1)),
    made("mu.eye(3)", np.eye(3, dtype=np.float32)),
    made("mu.eye(2, 19, dtype=mu.int32)", np.eye(2, 19, dtype=np.int32)),
    made("mu.arange(19)", np.arange(19)),
    made("mu.arange(9, -4, -3, dtype=mu.float64)", np.arange(9.0, -4, -3)),
    made("mu.arange(3, 3)", np.arange(3, 3)),
    made("mu.linspace(-1, 2, 7)", np.linspace(-1, 2, 7, dtype=np.float32)),
    made("mu.linspace(0, 1, 4, endpoint=False, dtype=mu.float64)", np.linspace(0, 1, 4, endpoint=False)),
    made("mu.linspace(3, 5, 1)", np.linspace(3, 5, 1, dtype=np.float32)),
    Row("mu.zeros_like(x)", ANY, node=""),
    Row("mu.ones_like(x)", ANY, node=""),
    drawn("mu.rand(3, 19)", (3, 19), np.float32),
    drawn("mu.randn(19, dtype=mu.float64)", (19,), np.float64),
    drawn("mu.randint(-3, 9, (2, 19))", (2, 19), np.int64),
    drawn("mu.randperm(19)", (19,), np.int64),
    Row("mu.categorical(x)", FILLED, lambda x: x.argmax(-1), random=True, exact=()),
]

TABLE = [
    *OPERATORS, *ELEMENTWISE, *REDUCTIONS, *ALONG_AN_AXIS, *MOVEMENT, *INDEXING, *DIAGONALS, *PRODUCTS,
    *SPARSE, *CONSTRUCTORS, *table_everyday.ROWS, *table_linalg.ROWS, *table_fft.ROWS,
]  # fmt: skip
