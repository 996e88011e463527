"""Live state, derivatives of results, and what a jitted function may not do."""

import inspect
import math

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn, optim

X = mu.Constant([1.0, 2.0])


def weight():
    return mu.Variable([3.0, 4.0])


def test_the_learning_rate_is_live():
    w, calls = mu.Variable(1.0), []
    sgd = optim.SGD([w], lr=0.1)

    @mu.jit
    def step():
        calls.append(None)
        sgd.zero_grad()
        w.backward()
        sgd.step()

    seen = []
    for sgd.lr in (0.1, 0.2, 0.3, 0):
        step()
        seen.append(w.item())
    assert seen == pytest.approx([0.9, 0.7, 0.4, 0.4])
    assert len(calls) == 1


def test_gradients_accumulate_and_may_be_absent():
    w, unused = weight(), weight()
    accumulate = mu.jit(lambda x: (w * x).backward())
    look = mu.jit(lambda: (w.has_grad, w.grad, unused.has_grad))
    for _ in range(2):
        assert (look()[0], look()[1].tolist()) == (False, [0, 0])
        for count in (1, 2, 3):
            accumulate(X)
            assert w.grad.tolist() == look()[1].tolist() == [count, 2 * count]
        assert look()[::2] == (True, False)
        mu.jit(w.reset)()


def test_a_leaf_among_the_arguments_gets_its_own_gradient():
    a, b = weight(), weight()
    accumulate = mu.jit(lambda w, x: (w * x).backward())
    for w in (a, b, b):
        accumulate(w, X)
    assert (a.grad.tolist(), b.grad.tolist()) == ([1, 2], [2, 4])


def test_assign_is_repeated_and_earlier_results_keep_the_old_value():
    total = nn.Buffer([1.0, 1.0])

    @mu.jit
    def grow(x):
        before = total.freeze()
        total.assign(total * x)
        return before, total.freeze()

    results = [grow(X) for _ in range(3)]
    assert [[each.tolist()[1] for each in pair] for pair in results] == [[1, 2], [2, 4], [4, 8]]
    total.assign([5.0, 5.0])
    assert grow(X)[1].tolist() == total.tolist() == [5, 10]


def test_a_returned_leaf_is_still_that_leaf():
    @mu.jit
    def grow(w):
        w.assign(w * X)
        return w

    original = w = weight()
    for _ in range(3):
        w = grow(w)
    assert w.is_leaf
    assert w.tolist() == original.tolist() == [3, 32]


def test_draws_are_fresh_and_those_of_the_plain_function():
    def draws(function):
        mu.seed(3)
        return [function().tolist(), mu.rand(2).tolist(), function().tolist(), function().tolist()]

    jitted = draws(mu.jit(lambda: mu.rand(2)))
    assert jitted == draws(lambda: mu.rand(2))
    assert len(set(map(tuple, jitted))) == 4


def test_a_result_can_be_differentiated_twice_and_after_later_calls():
    w = weight()
    square = mu.jit(lambda x, a: x * x * a)
    first, _ = square(w, 2.0), square(w, 5.0)
    w.assign([0.0, 0.0])
    first.backward()
    first.backward()
    assert w.grad.tolist() == [24, 32]
    assert mu.grad(mu.grad(square))(3.0, 7.0).item() == 14
    assert mu.jvp(lambda x: square(x, 7.0), (3.0,), (1.0,))[1].item() == 42


def test_a_tape_goes_on_through_an_argument_and_a_closure():
    w, v = weight(), weight()
    times_v = mu.jit(lambda x: x * v)
    times_v(v * X)
    times_v(w * X).backward()
    assert w.grad.tolist() == v.grad.tolist() == [3, 8]


def test_a_derivative_sees_the_draws_of_its_own_call():
    w = weight()
    noisy = mu.jit(lambda: (w * (noise := mu.rand(2)), noise))
    (result, noise), _ = noisy(), noisy()
    result.backward()
    assert w.grad.tolist() == noise.tolist()


@pytest.mark.parametrize("new", [lambda w: w * X, lambda w: [3.0, 8.0]])
@pytest.mark.parametrize("named", [True, False])
def test_a_result_made_after_an_assignment_reaches_the_leaf(new, named):
    box = type("Box", (), {})

    @mu.jit
    def update(w=None):
        w = box.w if w is None else w
        w.assign(new(w))
        return w * w

    box.w = w = weight()
    for _ in range(2):
        w = box.w = weight() if named else w
        w.assign([3.0, 4.0])
        w.reset()
        update(*[w] * named).backward()
        assert w.grad.tolist() == [6, 16]


def test_a_result_may_depend_on_a_gradient_made_inside():
    w = weight()

    @mu.jit
    def times_gradient(x):
        w.reset()
        (w * x).backward()
        return w * w.grad

    times_gradient(X * 5)
    times_gradient(X).backward()
    assert w.grad.tolist() == [2, 4]


@pytest.mark.parametrize("start", [lambda x: x.unfreeze(), lambda x: mu.Variable([1.0, 2.0])])
def test_a_leaf_made_inside_keeps_its_gradient_and_its_tape(start):
    @mu.jit
    def fresh(x):
        leaf = start(x)
        (leaf * x).backward()
        return leaf, leaf * leaf

    (earlier, _), (leaf, square) = fresh(X), fresh(X)
    square.backward()
    assert (earlier.grad.tolist(), leaf.grad.tolist()) == ([1, 2], [3, 6])


def test_transforms_work_on_either_side_of_jit():
    square = mu.jit(lambda x: x * x)
    assert mu.vmap(square)(X).tolist() == [1, 4]
    slopes = mu.jit(mu.vmap(mu.grad(square)))
    assert [slopes(x).tolist() for x in (X, X * X)] == [[2, 4], [2, 8]]


def test_empty_tensors_pass_through():
    doubled = mu.jit(lambda x, a: x * a)
    w = mu.Variable(np.zeros((0, 3)))
    for a in (1.0, 2.0):
        doubled(w, a).backward()
    assert w.grad.numpy().shape == (0, 3)


@pytest.mark.parametrize("read", [lambda x: x.item(), bool, float, np.asarray, lambda x: X.tolist()])
def test_reading_a_value_names_the_line_and_changes_nothing(read):
    w, lines = weight(), []

    @mu.jit
    def step(x):
        w.assign(w * X)
        lines.append(inspect.currentframe().f_lineno + 1)
        read(x.sum())

    with pytest.raises(mu.JitError) as caught:
        step(X)
    line = read.__code__.co_firstlineno if inspect.isfunction(read) else lines[0]
    assert str(caught.value).startswith(f"{__file__}:{line}: ")
    assert w.tolist() == [3, 4]


@pytest.mark.parametrize(
    "use", [lambda x: x.numpy(), lambda x: x + 1, mu.jit(lambda x: x * X), lambda x: weight().assign(x)]
)
def test_a_tensor_that_escaped_cannot_be_used(use):
    kept = []
    mu.jit(lambda x: kept.append(x * X))(X)
    with pytest.raises(mu.JitError, match="left it other than"):
        use(kept[0])


def test_state_kept_in_a_plain_attribute_is_refused_on_the_next_call():
    model = nn.Module()
    model.hidden = X

    @mu.jit
    def advance():
        model.hidden = model.hidden * X
        return model.hidden

    assert advance().tolist() == [1, 4]
    with pytest.raises(mu.JitError, match="left it other than"):
        advance()


def test_a_tensor_put_into_an_argument_must_be_returned():
    def extend(cache, x):
        cache.append(x * X)
        return cache

    with pytest.raises(mu.JitError, match="the caller would never see it"):
        mu.jit(lambda cache, x: len(extend(cache, x)))([], X)
    assert mu.jit(extend)([], X)[0].tolist() == [1, 4]


def test_an_iterator_cannot_be_returned():
    with pytest.raises(mu.JitError, match="returned an iterator"):
        mu.jit(lambda x: (each for each in [x]))(X)


def test_backward_does_not_stop_silently_at_the_functions_edge():
    with pytest.raises(mu.JitError, match="computed outside it"):
        mu.jit(lambda hidden: hidden.backward())(weight() * X)


def test_a_bad_index_changes_no_state_and_the_next_step_is_as_if_it_had_not_been():
    def run(indices):
        w = weight()
        adam = optim.Adam([w], lr=0.5)

        @mu.jit
        def step(index):
            adam.zero_grad()
            w[index].backward()
            adam.step()

        for index in indices:
            if index < 2:
                step(mu.Constant([index]))
            else:
                with pytest.raises(IndexError):
                    step(mu.Constant([index]))
        return w.tolist(), w.grad.tolist(), {key: each.tolist() for key, each in adam.state_dict().items()}

    clean = run([0, 1, 0])
    assert run([2, 0, 1, 7, 0, 2]) == clean
    assert clean[0] != [3, 4]


def test_a_function_that_fails_as_it_records_can_be_called_again():
    rooted = mu.jit(lambda x, a: x * math.sqrt(a))
    with pytest.raises(ValueError, match="domain|nonnegative"):  # noqa: RUF043
        rooted(X, -1.0)
    assert rooted(X, 4.0).tolist() == [2, 4]


@pytest.mark.parametrize("retains_inside", [False, True])
def test_a_result_that_another_came_from_keeps_its_gradient(retains_inside):
    w = mu.Variable([1.0, 2.0])

    @mu.jit
    def network(x):
        features = w * x
        if retains_inside:
            features.retain_grad()
        return (3 * features + w * w).sum(), features, features

    for _ in range(2):
        score, features, again = network(X)
        if not retains_inside:
            features.retain_grad()
        score.reset()
        (score + again.sum()).backward()
        assert (features.grad.tolist(), w.grad.tolist()) == ([4, 4], [6, 12])


def test_results_that_come_from_one_another_have_second_derivatives():
    def powers(x):
        square = x * x
        return square * x, square, x

    def total(function):
        return lambda x: sum(function(x * 2))

    for function in (powers, mu.jit(powers)):
        assert mu.grad(mu.grad(total(function)))(1.0).item() == 56
        assert mu.jvp(total(function), (1.0,), (1.0,))[1].item() == 34
