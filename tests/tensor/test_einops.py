"""einops on tensors, at run time and in the checker."""

import subprocess
import sys

import numpy as np
import pytest
from batching import batched

import mushin_py as mu
from mushin_py._check.program import check

einops = pytest.importorskip("einops")
X = np.random.default_rng(0).integers(-3, 4, (2, 4, 6)).astype(np.float32)
CALLS = [
    "rearrange(x, 'b t (h d) -> (b h) d t', h=3)",
    "rearrange([x, x], 'n ... d -> d 1 (n ...)')",
    "reduce(x, 'b (t 2) d -> d t', 'max')",
    "reduce(x, 'b t d -> b 1', 'sum')",
    "reduce(x, 'b t d -> d b', 'mean')",
    "reduce(x, 'b t d -> t', lambda x, axes: x.sum(axes))",
    "repeat(x, 'b t d -> r (t 2) b d', r=3)",
    "einsum(x, x, 'b i depth, b j depth -> b i j')",
    "pack([x, x[:, 0]], 'b * d')[0]",
    "unpack(x, [[], [-1, 1]], 'b * d')[1]",
    "unpack(*pack([x[:, 0], x], 'b * d'), 'b * d')[1]",
    "rearrange(x.reshape(8, 6), '(b t) d -> t b d', **parse_shape(x, 'b _ d'))",
]


def function(code):
    return eval(f"lambda x: {code}", dict(vars(einops)))


def findings(code):
    verdict = check("program.py", f"import json, numpy as np, mushin_py as mu; from einops import *; {code}")
    assert not verdict.faults
    return [finding.message for finding in verdict.findings]


@pytest.mark.parametrize("code", CALLS)
@batched
def test_values_are_numpys(code):
    (found,) = yield [function(code)(mu.Variable(X))]
    np.testing.assert_array_equal(found, function(code)(X), strict=True)


@batched
def test_gradients_and_vmap():
    def loss(x):
        return einops.reduce(einops.repeat(x, "t d -> d (t 3)").square(), "d t -> ", "sum")

    (found,) = yield [mu.vmap(mu.grad(loss))(mu.Constant(X))]
    np.testing.assert_array_equal(found, 6 * X)


def test_one_recording_serves_all_sizes():
    recordings, plain = (
        [],
        function("pack([repeat(x, 'b t (h d) -> b h (t d)', h=2), x[:, :2, 0]], 'b h *')[0]"),
    )
    jitted = mu.jit(lambda x: (recordings.append(None), plain(x))[1], dynamic_axes=[{1: "time"}])
    for time in (4, 3, 2):
        np.testing.assert_array_equal(jitted(mu.Constant(X[:, :time])), plain(X[:, :time]))
    assert len(recordings) == 1


@pytest.mark.parametrize("imports", ["import einops; x = mu.ones(2, 3)", "x = mu.ones(2, 3); import einops"])
def test_either_may_be_imported_first(imports):
    code = f"import sys, mushin_py as mu; {imports}; assert einops.rearrange(x, 'a b -> b a').shape == (3, 2)"
    code = code.replace("; import einops", "; assert 'einops' not in sys.modules; import einops")
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("code", CALLS)
@pytest.mark.parametrize("maker", ["mu.ones", "np.ones"])
def test_the_checker_knows_the_shape(code, maker):
    (message,) = findings(f"x = {maker}((2, 4, 6)); mu.ones(99) @ ({code})")
    assert f"by {list(function(code)(X).shape)}: 99 != " in message


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("rearrange(x, 'b t (h d) -> b h t d', h=4)", "length 6 in chunks of 4"),
        ("rearrange(x, 'b t d -> b d t', d=5)", "6 != 5"),
        ("reduce(x, 'b d -> b', 'sum')", "expected 2 dims"),
        ("repeat(x, 'b t d -> b t d r')", "Specify sizes"),
        ("einsum(x, x, 'b i j, b j k -> b i k')", "!="),
        ("pack([x, x.T], 'b * d')", "!="),
        ("unpack(x, [[3], [3]], 'b * d')", "could not split"),
        ("parse_shape(x, 'b t')", "number of dimensions"),
        ("rearrange(mu.ones(c['n'], 8), 'n (h d) -> n h d', h=2) @ mu.ones(5)", "4 != 5"),
        ("rearrange(mu.ones(3, c['n']), 'b (h d) -> h d b', h=c['h']) @ mu.ones(5)", "3 != 5"),
        ("rearrange(mu.ones(3, c['n']), 'b (h d) -> b h d', h=4)", None),
        ("rearrange(c['x'], 'a -> a').view(2); rearrange(x, c['pattern']); repeat(x, 'a -> a r', **c)", None),
        ("\ntry:\n    rearrange(x, 'a -> a')\nexcept RuntimeError:\n    pass", None),
    ],
)
def test_the_checker_reports_mismatches(code, words):
    found = findings(f"x, c = mu.ones(2, 4, 6), json.load(open('c')); {code}")
    assert [words in message for message in found] == ([True] if words else [])
