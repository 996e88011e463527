"""`mu.detect_nan`."""

import inspect
import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import mushin_py as mu
from mushin_py import optim


def root(x):
    return x.sqrt()


ROOT = re.escape(f"{__file__}:{inspect.getsourcelines(root)[1] + 1}: ")
NEGATIVE = mu.Constant([-1.0, 4.0])


@pytest.mark.parametrize("compile", [lambda function: function, mu.jit])
def test_it_names_the_line_that_made_a_nan(compile):
    function = compile(lambda x: root(x * 1.0) * 2.0)
    assert math.isnan(function(NEGATIVE).tolist()[0])
    with pytest.raises(FloatingPointError, match=ROOT + "`sqrt` made a NaN"), mu.detect_nan():
        function(NEGATIVE)
    assert math.isnan(function(NEGATIVE).tolist()[0])


@pytest.mark.parametrize("differentiate", [lambda f, w: f(w).backward(), lambda f, w: mu.grad(f)(w)])
def test_a_nan_in_the_backward_pass_names_the_forward_line(differentiate):
    w = mu.Variable(0.0)
    with pytest.raises(FloatingPointError, match=ROOT + "the derivative of `sqrt`"), mu.detect_nan():
        differentiate(lambda w: root(w * 1.0) * 0.0, w)
    assert not w.has_grad


def test_a_nan_in_the_data_is_told_apart():
    with pytest.raises(FloatingPointError, match=ROOT + "`sqrt` was given a NaN"), mu.detect_nan():
        root(mu.Constant([math.nan, 4.0]))


def test_a_step_that_would_store_a_nan_changes_nothing():
    w = mu.Variable(math.inf)
    w.backward(math.inf)
    with pytest.raises(FloatingPointError, match="nothing was changed"), mu.detect_nan():
        optim.SGD([w], lr=1.0).step()
    assert w.item() == math.inf


def test_infinities_and_other_threads_are_left_alone():
    with mu.detect_nan(), ThreadPoolExecutor() as pool:
        assert root(mu.Constant([math.inf, 4.0])).tolist() == [math.inf, 2]
        assert math.isnan(pool.submit(lambda: root(NEGATIVE).tolist()).result()[0])


def test_it_is_refused_where_there_are_no_values():
    @mu.jit
    def inside(x):
        with mu.detect_nan():
            return root(x)

    with pytest.raises(mu.MushinError, match="put it around the call"):
        inside(NEGATIVE)
