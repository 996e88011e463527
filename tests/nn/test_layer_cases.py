"""The calls of `layer_cases.py` beside PyTorch, in float64: plainly, under each transform, and exported."""

import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from batching import batched
from layer_cases import BASIC, OTHERS, SWEEP

import mushin_py as mu
from mushin_py import nn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
sys.path.insert(0, str(Path(__file__).parents[1] / "export"))


def pytest_generate_tests(metafunc):
    quick, rest = CHOICES[metafunc.function.__name__]
    metafunc.parametrize(
        "case", quick + rest if metafunc.config.getoption("--whole-table") else quick, ids=str
    )


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple) else [result]


class Pair:
    """A case in both libraries, with the same weights and operands."""

    def __init__(self, case, frozen=False):
        self.case, self.draws = case, np.random.default_rng(0)
        self.arrays = [
            self.draws.normal(size=one) if isinstance(one, tuple) else one for one in case.operands
        ]
        self.moving = [at for at, one in enumerate(case.operands) if isinstance(one, tuple)]
        self.point = [self.arrays[at] for at in self.moving]
        self.mine = self.other = None
        if case.layer:
            self.other = eval(case.layer, {"nn": torch.nn}).double()
            for parameter in self.other.parameters():
                parameter.data = torch.tensor(self.draws.normal(size=parameter.shape))
            self.mine = eval(case.layer, {"nn": nn}).astype(mu.float64)
            self.mine.load_state_dict(self.other.state_dict())
            if frozen:
                self.mine, self.other = self.mine.freeze(), self.other.eval()

    def _run(self, call, names, constant, given):
        given = dict(zip(self.moving, given, strict=True))
        operands = [given[at] if at in given else constant(one) for at, one in enumerate(self.arrays)]
        return leaves(eval(call, names | dict(zip("xyzuv", operands, strict=False))))

    def ours(self, *given, layer=None):
        return self._run(self.case.call, {"F": nn, "f": layer or self.mine}, exactly, given)

    def theirs(self, *given):
        names = {"F": torch.nn.functional, "f": self.other}
        return self._run(self.case.theirs or self.case.call, names, torch.tensor, given)

    def expected(self, point, parameters=()):
        """PyTorch's results, and its gradients of their energy."""
        given = [torch.tensor(array, requires_grad=True) for array in point]
        results = self.theirs(*given)
        gradients = torch.autograd.grad(energy(results), [*given, *parameters], materialize_grads=True)
        return [one.detach().numpy() for one in results], [one.numpy() for one in gradients]


def exactly(array):
    return mu.Constant(array, array.dtype)


def energy(results):
    return sum(result.sin().sum() for result in results if "float" in str(result.dtype))


def assert_all_close(found, expected, tolerance):
    for at, (one, other) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(one, other, tolerance, tolerance, err_msg=f"result {at}", strict=True)


@batched
def test_values_gradients_and_state(case):
    pair = Pair(case)
    own = dict(pair.mine.named_parameters()) if case.layer else {}

    def objective(given, parameters):
        call = pair.mine and partial(nn.functional_call, pair.mine, parameters)
        found = pair.ours(*given, layer=call)
        return energy(found), found

    point = list(map(exactly, pair.point))
    (by_operands, by_parameters), results = mu.grad(objective, (0, 1), has_aux=True)(point, own)
    state = {}
    if case.layer:
        pair.ours(*point)  # it moves the running statistics, which `functional_call` does not
        state = pair.mine.state_dict()
    found = yield [*results, *state.values(), *by_operands, *by_parameters.values()]

    values, gradients = pair.expected(pair.point, pair.other.parameters() if case.layer else ())
    theirs = pair.other.state_dict() if case.layer else {}
    assert list(state) == list(theirs)
    assert_all_close(found[: -len(gradients)], values + [one.numpy() for one in theirs.values()], 1e-8)
    assert_all_close(found[-len(gradients) :], gradients, 1e-8)


@batched
def test_second_derivatives_and_vmap_of_a_frozen_model(case):
    pair = Pair(case, frozen=True)
    direction, step = [pair.draws.normal(size=array.shape) for array in pair.point], 1e-6
    point, along, places = (
        tuple(map(exactly, pair.point)),
        tuple(map(exactly, direction)),
        range(len(direction)),
    )
    gradients = mu.grad(lambda *given: energy(pair.ours(*given)), tuple(places))

    def slope(*given):
        return mu.jvp(lambda *given: energy(pair.ours(*given)), given, along)[1]

    both = [exactly(np.stack(arrays)) for arrays in zip(pair.point, direction, strict=True)]
    found = yield [
        *mu.jvp(gradients, point, along)[1],
        *mu.grad(slope, tuple(places))(*point),
        *mu.vmap(gradients)(*both),
    ]
    ahead, behind = (
        pair.expected([x + by * v for x, v in zip(pair.point, direction, strict=True)])[1]
        for by in (step, -step)
    )
    curvature = [(one - other) / (2 * step) for one, other in zip(ahead, behind, strict=True)]
    each = map(np.stack, zip(pair.expected(pair.point)[1], pair.expected(direction)[1], strict=True))
    assert_all_close(found, [*curvature, *curvature, *each], 1e-6)


def test_jit_replays(case):
    pair = Pair(case, frozen=True)
    fast = mu.jit(lambda *given: pair.ours(*given))
    for scale in (1, -0.5):
        point = [scale * array for array in pair.point]
        expected = [one.detach().numpy() for one in pair.theirs(*map(torch.tensor, point))]
        assert_all_close([one.numpy() for one in fast(*map(exactly, point))], expected, 1e-8)


def test_export(case, tmp_path):
    pytest.importorskip("onnxruntime")
    from running import Exported

    pair, path = Pair(case, frozen=True), tmp_path / "model.onnx"
    pair.mine = pair.mine and pair.mine.unfreeze().astype(mu.float32).freeze()
    point = [array.astype(np.float32) for array in pair.point]
    mu.export_onnx(lambda *given: tuple(pair.ours(*given)), tuple(map(exactly, point)), path)
    found = Exported(path)(*point)
    expected = [one.detach().numpy() for one in pair.theirs(*map(torch.tensor, pair.point))]
    for one, other in zip(found if len(expected) > 1 else [found], expected, strict=True):
        np.testing.assert_allclose(one, other, 1e-4, 1e-4)


def split(cases, pattern):
    """The cases that a test always takes, and those that `--whole-table` adds."""
    quick = [case for case in cases if re.search(pattern, str(case))]
    return quick, [case for case in cases if not re.search(pattern, str(case))]


QUICK, SLOW = split(BASIC, "grid_sample|ctc_loss|'max'|InstanceNorm")
SMOOTH = [case for case in BASIC if any(isinstance(one, tuple) for one in case.operands)]
# Export compiles no kernel, so that is where the values of all but the sweep are always compared.
CHOICES = {
    "test_values_gradients_and_state": (QUICK, SLOW + OTHERS + SWEEP),
    "test_second_derivatives_and_vmap_of_a_frozen_model": split(SMOOTH, "Mish"),
    "test_jit_replays": split(BASIC, "Mish"),
    "test_export": (BASIC + OTHERS, SWEEP),
}
