"""Tails, empty and bad input, varying sizes, and PyTorch's habits, for the layers of `layer_cases.py`."""

import math
import pickle
import re

import numpy as np
import pytest
from batching import batched

import mushin_py as mu
from mushin_py import nn

INF, NAN = math.inf, math.nan
ones = mu.ones


def with_slope(function, *operands):
    """The result, and the gradient of its sum by the first operand."""
    given = [mu.Constant(one) for one in operands]
    return [function(*given), mu.grad(lambda *given: function(*given).sum())(*given)]


def assert_relative(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-6)


@batched
def test_activations_keep_their_tails():
    x, small = [-INF, -60.0, -1e-20, 60.0, 1e30, INF, NAN], math.exp(-60)
    found = yield [one for layer in (nn.ELU(), nn.Mish(), nn.Hardswish()) for one in with_slope(layer, x)]
    assert_relative(found[:2], [[-1, -1, -1e-20, 60, 1e30, INF, NAN], [0, small, 1, 1, 1, 1, NAN]])
    mish = [0, -60 * small, -0.6e-20, 60, 1e30, INF, NAN], [0, -59 * small, 0.6, 1, 1, 1, NAN]
    assert_relative(found[2:4], mish)
    assert_relative(found[4:], [[0, 0, -0.5e-20, 60, 1e30, INF, NAN], [0, 0, 0.5, 1, 1, 1, NAN]])


@batched
def test_losses_with_infinite_and_badly_scaled_operands():
    logits, shares = [[1, 0, -INF]], [[0.75, 0.25, 0]]
    found = yield [
        *with_slope(nn.cross_entropy, logits, shares),
        *with_slope(lambda x, y: nn.kl_div(x, y, reduction="none"), logits, shares),
        *with_slope(lambda x: nn.huber_loss(x, mu.zeros(3), "none"), [1e-15, 1e30, -INF]),
        nn.cosine_similarity(mu.Constant([[3e30, 4e30], [0, 0]]), mu.Constant([[4e-6, 3e-6]])),
        nn.cosine_embedding_loss(mu.Constant([1e4, 0]), mu.Constant([1e4, 1]), 1),
    ]
    first = 1 / (1 + math.exp(-1))
    np.testing.assert_allclose(found[0], 0.56326, rtol=1e-5)
    np.testing.assert_allclose(found[1], [[first - 0.75, 0.75 - first, 0]], rtol=1e-4)
    divergence = [[0.75 * (math.log(0.75) - 1), 0.25 * math.log(0.25), 0]]
    assert_relative(found[2:4], [divergence, [[-0.75, -0.25, 0]]])
    assert_relative(found[4:], [[5e-31, 1e30, INF], [1e-15, 1, -1], [0.96, 0], 5e-9])


@batched
def test_ctc_with_impossible_and_empty_targets():
    logs = np.log(np.full((2, 4, 2), 0.5))
    logs[:, 2, 1], logs[1, 3] = -INF, NAN
    targets = np.array([[1, 1], [9, 9], [1, 9], [1, 9]])

    def loss(logs):
        return nn.ctc_loss(logs, targets, [2, 2, 2, 1], [2, 0, 1, 1], reduction="none")

    losses, gradient = yield with_slope(loss, logs)
    assert_relative([losses], [[INF, math.log(4), INF, math.log(2)]])
    assert gradient.tolist() == [[[0, 0], [-1, 0], [0, 0], [0, -1]], [[0, 0], [-1, 0], [0, 0], [0, 0]]]


@batched
def test_sampling_far_outside_and_on_a_long_axis():
    image, grid = mu.Constant([[[[1.0, INF]]]]), mu.Constant([[[[-INF, 0], [1e30, 0], [NAN, 0], [-0.5, 0]]]])
    length = 2**20 + 1
    stripes = (mu.arange(length) % 2).reshape(1, 1, -1)
    sampled, end, labels = yield [
        nn.grid_sample(image, grid, "nearest"),
        nn.interpolate(stripes, 3 * length - 2, mode="linear", align_corners=True)[0, 0, -4:],
        nn.interpolate(mu.Constant([[[2**40 + 1, 7]]]), 3),
    ]
    assert_relative([sampled.ravel(), end], [[0, 0, NAN, 1], [1, 2 / 3, 1 / 3, 0]])
    assert labels.tolist() == [[[2**40 + 1, 2**40 + 1, 7]]]


def test_empty_operands_give_empty_results_or_zeros():
    images, nothing = mu.zeros(0, 4, 5, 6), np.zeros(0, int)
    layers = [nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, track_running_stats=True), nn.PixelShuffle(2)]
    for layer in [*layers, nn.Upsample(3, mode="bicubic"), nn.AdaptiveMaxPool2d(4), nn.PReLU(4)]:
        assert layer(images).numpy().shape[0] == 0
    assert nn.grid_sample(images, mu.zeros(0, 2, 3, 2)).numpy().shape == (0, 4, 2, 3)
    for mode in ("sum", "mean", "max"):
        assert nn.EmbeddingBag(3, 1, mode=mode)(nothing, np.zeros(2, int)).tolist() == [[0], [0]]
    assert nn.ctc_loss(mu.zeros(3, 0, 2), nothing, nothing, nothing, reduction="none").shape == (0,)


def test_one_recording_serves_every_size():
    calls = []

    def resized(x):
        calls.append(None)
        pooled = nn.avg_pool1d(x, 3, 2, 1, ceil_mode=True)
        return nn.interpolate(pooled, x.shape[2], mode="linear")

    fast = mu.jit(resized, dynamic_axes=[{2: "time"}])
    signals = [mu.Constant(np.arange(2.0 * length).reshape(1, 2, length)) for length in (8, 11)]
    found = [fast(x).numpy() for x in signals]
    assert len(calls) == 1
    assert_relative(found, [resized(x).numpy() for x in signals])


def test_a_stack_has_copies_of_its_layer_and_a_frozen_one_drops_nothing():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=1.0)
    stack = nn.TransformerEncoder(layer, 2)
    assert len({*stack.parameters(), *layer.parameters()}) == 3 * len(list(layer.parameters()))
    assert type(stack.freeze()(ones(3, 4))) is mu.Constant


def bag(offsets, indices=(0, 1, 2), **options):
    return nn.embedding_bag(np.array(indices), ones(3, 2), np.array(offsets), mode="sum", **options).numpy()


def aligned(targets, steps, lengths):
    return nn.ctc_loss(mu.zeros(2, 1, 3), np.array(targets), steps, lengths).item()


IMAGES = ones(2, 4, 5, 6)
BAD = [
    (lambda: nn.GroupNorm(3, 4), mu.ShapeError, "does not divide 4 channels"),
    (lambda: nn.GroupNorm(2, 6, affine=False)(IMAGES), mu.ShapeError, "4 != 6"),
    (lambda: nn.InstanceNorm2d(5)(IMAGES), mu.ShapeError, "4 != 5"),
    (lambda: nn.InstanceNorm1d(4)(ones(2, 4, 1)), mu.ShapeError, "more than one value"),
    (lambda: nn.PReLU(6)(IMAGES), mu.ShapeError, "4 != 6 channels"),
    (lambda: nn.glu(IMAGES, 2), mu.ShapeError, "5 does not split into two halves"),
    (lambda: nn.Conv1d(4, 4, 3, padding=(1, 2)), mu.ShapeError, "as in [(1, 2)]"),
    (lambda: nn.Conv3d(4, 4, 3)(ones(4, 5, 6)), mu.ShapeError, "or 4 without a batch"),
    (lambda: nn.max_pool2d(IMAGES, 2, 1, [(0, 2), 0]), mu.ShapeError, "fills a whole window"),
    (lambda: nn.pixel_shuffle(IMAGES, 3), mu.ShapeError, "4 channels do not divide"),
    (lambda: nn.pixel_unshuffle(IMAGES, 2), mu.ShapeError, "5 does not divide"),
    (lambda: nn.interpolate(IMAGES), mu.ShapeError, "either size or scale_factor"),
    (lambda: nn.interpolate(IMAGES, 2, 2), mu.ShapeError, "give either size"),
    (lambda: nn.interpolate(IMAGES, 2, mode="linear"), mu.ShapeError, 'mode="linear" needs 3 axes'),
    (lambda: nn.interpolate(IMAGES, scale_factor=0.1), mu.ShapeError, "neither may be empty"),
    (lambda: nn.interpolate(IMAGES, scale_factor=NAN), mu.ShapeError, "positive and finite"),
    (lambda: nn.Upsample(2, align_corners=True), ValueError, "align_corners means nothing"),
    (lambda: nn.Upsample(2, mode="cubic"), ValueError, "not 'cubic'"),
    (lambda: nn.grid_sample(IMAGES, ones(2, 3, 3, 3)), mu.ShapeError, "3 != 2 coordinates"),
    (lambda: nn.grid_sample(IMAGES, ones(1, 3, 3, 2)), mu.ShapeError, "2 != 1 in the batch"),
    (lambda: nn.GRUCell(4, 3)(ones(2, 4), ones(1, 3)), mu.ShapeError, "[1, 3] where [2, 3] is needed"),
    (lambda: nn.LSTM(4, 3, proj_size=3), mu.ShapeError, "less than hidden_size=3"),
    (lambda: nn.MultiheadAttention(4, 2, kdim=3)(*[ones(2, 4)] * 3), mu.ShapeError, "4 != 3"),
    (lambda: nn.TransformerEncoderLayer(4, 2, activation="swish"), ValueError, "not 'swish'"),
    (lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer, 2), TypeError, "is made of a layer"),
    (lambda: nn.huber_loss(ones(3, 1), ones(3)), mu.ShapeError, "rank 2 != rank 1"),
    (lambda: nn.huber_loss(ones(3), ones(3), delta=0), ValueError, "delta must be positive"),
    (lambda: nn.cross_entropy(ones(3, 4), ones(3, 1)), mu.ShapeError, "against probabilities [3, 1]"),
    (lambda: nn.cross_entropy(ones(3, 4), ones(3, 4), ignore_index=0), ValueError, "for class numbers"),
    (lambda: nn.cosine_embedding_loss(ones(2), ones(2), 0).item(), IndexError, "neither 1 nor -1"),
    (lambda: nn.EmbeddingBag(3, 2)(np.arange(3)), mu.ShapeError, "1 axis and offsets"),
    (lambda: nn.EmbeddingBag(3, 2)(np.eye(2, dtype=int), None, ones(2, 2)), ValueError, 'needs mode="sum"'),
    (lambda: bag([1, 2, 2]), IndexError, "the first offset must be 0, not 1"),
    (lambda: bag([0, 2, 1]), IndexError, "must not decrease"),
    (lambda: bag([0, 2, 4]), IndexError, "offset 4 lies outside"),
    (lambda: bag([0, 1, 2], [0, -1, 2]), IndexError, "index -1 is out of range for 3 embeddings"),
    (lambda: aligned([[1]], [3], [1]), IndexError, "input length 3"),
    (lambda: aligned([[1]], [2], [2]), IndexError, "target length 2"),
    (lambda: aligned([[3]], [2], [1]), IndexError, "label 3 is out of range for 3 classes"),
    (lambda: aligned([[0]], [2], [1]), IndexError, "holds the blank"),
    (lambda: aligned([[1]], [2, 2], [1]), mu.ShapeError, "input_lengths [2] where [1] is needed"),
]
HABITS = [
    (lambda: nn.Linear(2, 2).eval(), AttributeError, "`model.freeze()`"),
    (lambda: nn.Linear(2, 2).freeze().cuda(), AttributeError, "one device"),
    (lambda: nn.Module().register_buffer, AttributeError, "`nn.Buffer`"),
    (lambda: nn.Parameter, AttributeError, "`mu.Variable(data)`"),
    (lambda: nn.CrossEntropyLoss, AttributeError, "`nn.cross_entropy`"),
    (lambda: nn.softmax, AttributeError, "`x.softmax(...)`"),
    (lambda: nn.ZeroPad2d, AttributeError, "`x.pad(...)`"),
    (lambda: exec("from mushin_py.nn import ModuleList"), ImportError, "a plain list"),
    (
        lambda: nn.Conv2d(1, 1, 1, device="cpu"),
        TypeError,
        "Conv2d() got an unexpected keyword argument 'device':",
    ),
    (lambda: nn.GELU(inplace=True), TypeError, "tensors never change"),
    (lambda: nn.LSTMCell(2, 2, batch_first=True), TypeError, "takes the batch first"),
    (lambda: nn.ReLU().zero_grad(set_to_none=True), TypeError, "always drops the gradients"),
    (lambda: nn.dropout(IMAGES, training=False), TypeError, "there are no modes"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD + HABITS, ids=[row[2] for row in BAD + HABITS])
def test_an_error_names_the_cause_or_the_spelling(call, error, message):
    with pytest.raises(error) as caught:
        call()
    assert message in str(caught.value)


def test_advice_changes_nothing_else():
    assert not any([hasattr(nn, "Parameter"), hasattr(nn, "absent"), hasattr(nn.ReLU(), "training")])
    assert pickle.loads(pickle.dumps(nn.dropout)) is nn.dropout
    with pytest.raises(TypeError, match=re.escape("unexpected keyword argument 'colour'") + "$"):
        nn.Linear(2, 2, colour=1)
