"""Kinds, edge cases and bad input of the layers and losses."""

import re

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn

ROWS, SEQUENCES, IMAGES = (3, 4), (2, 4, 4), (2, 4, 5, 5)
VOLUMES = (2, 4, 3, 3, 3)
LABELS = np.array([0, 3, 1])


def first(result):
    return result[0] if isinstance(result, tuple) else result


def self_attention(layer, x):
    return layer(x, x, x)


#: These promise a Variable.
TRAINED = [
    (nn.Linear, (4, 2), ROWS),
    (nn.Conv1d, (4, 2, 3), SEQUENCES),
    (nn.Conv2d, (4, 2, 3), IMAGES),
    (nn.ConvTranspose2d, (4, 2, 3), IMAGES),
    (nn.LayerNorm, (4,), ROWS),
    (nn.LayerNorm, (4, 1e-5, False), ROWS),
    (nn.RMSNorm, (4,), ROWS),
    (nn.RMSNorm, (4, None, False), ROWS),
    (nn.BatchNorm1d, (4, 1e-5, 0.1, False, False), ROWS),
    (nn.BatchNorm2d, (4, 1e-5, 0.1, True, False), IMAGES),
    (nn.MultiheadAttention, (4, 2), SEQUENCES),
    (nn.LSTM, (4, 2), SEQUENCES),
    (nn.GRU, (4, 2), SEQUENCES),
    (nn.RNN, (4, 2), SEQUENCES),
    (nn.ConvTranspose1d, (4, 2, 3), SEQUENCES),
    *[(kind, (4, 2, 3), VOLUMES) for kind in (nn.Conv3d, nn.ConvTranspose3d)],
    (nn.BatchNorm3d, (4, 1e-5, 0.1, True, False), VOLUMES),
    *[(kind, (4,), IMAGES) for kind in (nn.InstanceNorm2d, nn.PReLU)],
    (nn.InstanceNorm1d, (4,), SEQUENCES),
    (nn.InstanceNorm3d, (4, 1e-5, 0.1, True), VOLUMES),
    (nn.GroupNorm, (2, 4, 1e-5, False), IMAGES),
    *[(kind, (4, 2), ROWS) for kind in (nn.RNNCell, nn.LSTMCell, nn.GRUCell)],
    (nn.TransformerEncoderLayer, (4, 2, 3), SEQUENCES),
]
POOLS = ("Max", "Avg", "AdaptiveAvg", "AdaptiveMax")
KEEPING_THE_KIND = [
    *[getattr(nn, f"{name}Pool{rank}d")(2) for name in POOLS for rank in (1, 2, 3)],
    *[
        nn.ELU(),
        nn.Mish(),
        nn.Hardswish(),
        nn.GLU(),
        nn.Upsample(3),
        nn.PixelShuffle(1),
        nn.PixelUnshuffle(2),
    ],
    *[nn.Flatten(), nn.Dropout(), nn.Identity(), nn.ReLU(), nn.LeakyReLU(), nn.SiLU(), nn.GELU()],
    *[nn.Sigmoid(), nn.Tanh(), nn.Softplus(), nn.Softmax(), nn.LogSoftmax(), nn.Sequential(nn.ReLU())],
]


def test_every_layer_is_in_these_tables():
    exported = {getattr(nn, name) for name in nn.__all__}
    layers = {item for item in exported if isinstance(item, type) and issubclass(item, nn.Module)}
    listed = {row[0] for row in TRAINED} | set(map(type, KEEPING_THE_KIND))
    # LoRA wraps another layer, and has tests of its own.
    listed |= {nn.LoRA}
    # These take other operands. tests/static/test_agreement.py has their kinds.
    listed |= {nn.Embedding, nn.EmbeddingBag, nn.CosineSimilarity}
    listed |= {nn.TransformerDecoderLayer, nn.TransformerEncoder, nn.TransformerDecoder}
    assert layers - listed == {nn.Module}


@pytest.mark.parametrize("dtype", [mu.float32, mu.float64])
@pytest.mark.parametrize(("kind", "arguments", "shape"), TRAINED)
def test_a_layer_gives_a_variable_and_its_frozen_form_follows_the_input(kind, arguments, shape, dtype):
    layer, x = kind(*arguments, dtype=dtype), mu.ones(*shape, dtype=dtype)
    call = self_attention if kind is nn.MultiheadAttention else lambda layer, x: layer(x)
    frozen = layer.freeze()
    results = [call(layer, x), call(frozen, x), call(frozen, x.unfreeze()), call(frozen.unfreeze(), x)]
    assert [type(first(one)) for one in results] == [mu.Variable, mu.Constant, mu.Variable, mu.Variable]
    assert {first(one).dtype for one in results} | {weight.dtype for weight in layer.parameters()} == {dtype}


@pytest.mark.parametrize("layer", KEEPING_THE_KIND, ids=lambda layer: type(layer).__name__)
def test_a_layer_without_parameters_keeps_the_kind(layer):
    x = mu.ones(*(VOLUMES if type(layer).__name__.endswith("3d") else SEQUENCES))
    for form in (layer, layer.freeze()):
        assert (type(form(x)), type(form(x.unfreeze()))) == (mu.Constant, mu.Variable)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (nn.mse_loss, [ROWS] * 2),
        (nn.l1_loss, [ROWS] * 2),
        (nn.binary_cross_entropy_with_logits, [ROWS] * 2),
        (lambda x: nn.cross_entropy(x, LABELS), [ROWS]),
        (lambda x: nn.nll_loss(x, LABELS), [ROWS]),
        (nn.conv2d, [IMAGES, IMAGES, (2,)]),
        (lambda x, weight, bias: nn.layer_norm(x, 4, weight, bias), [ROWS, (4,), (4,)]),
        (nn.scaled_dot_product_attention, [SEQUENCES] * 4),
    ],
)
def test_a_function_gives_a_variable_if_any_operand_is_one(function, shapes):
    operands = [mu.ones(*shape) for shape in shapes]
    assert type(function(*operands)) is mu.Constant
    for at in range(len(operands)):
        result = function(*operands[:at], operands[at].unfreeze(), *operands[at + 1 :])
        assert type(result) is mu.Variable
        assert len(result.tape) == 1


def test_max_pooling_ignores_its_padding_and_gives_a_tie_to_the_first():
    x = mu.Variable([[-5, -3, -4], [2, 2, 2]])
    y = nn.MaxPool1d(2, stride=1, padding=1)(x)
    y.backward()
    assert y.tolist() == [[-5, -3, -3, -4], [2, 2, 2, 2]]
    assert x.grad.tolist() == [[1, 2, 1], [2, 1, 1]]
    np.testing.assert_array_equal(
        nn.MaxPool1d(2, 1, 1)([[1, np.nan, 2]] * np.ones((2, 1)))[0], [1, np.nan, np.nan, 2]
    )


def test_batch_norm_tracks_the_unbiased_variance_and_refuses_a_single_value():
    layer = nn.BatchNorm1d(1)
    layer(mu.Constant([[1.0], [5.0]]))
    with pytest.raises(mu.ShapeError, match=r"more than one value.*freeze"):
        layer(mu.Constant([[1.0]]))
    assert [tensor.item() for tensor in layer.state_dict().values()] == pytest.approx([1, 0, 0.3, 1.7, 1])
    assert layer.freeze()(mu.Constant([[1.0]])).item() == pytest.approx(0.7 / 1.7**0.5, rel=1e-5)


def test_normalization_survives_a_large_offset():
    x = np.float32(10_000) + np.array([[0, 1, 2, 3]] * 3, np.float32)
    np.testing.assert_allclose(nn.layer_norm(x, 4)[0], np.array([-3, -1, 1, 3]) / 5**0.5, rtol=1e-4)


def test_dropout_at_its_extremes():
    x = mu.Variable([1, -2, np.inf])
    nothing = nn.dropout(x, 1.0)
    nothing.backward()
    assert (nothing.tolist(), x.grad.tolist()) == ([0, 0, 0], [0, 0, 0])
    assert nn.dropout(x, 0.0).tolist() == x.tolist()


def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask():
    mu.seed(0)
    x, layer = mu.Variable(np.ones(20_000)), nn.Dropout(0.2)
    y = layer(x)
    y.backward()
    assert set(y.tolist()) == {0, 1.25}
    assert y.numpy().mean() == pytest.approx(1, abs=0.015)
    np.testing.assert_array_equal(x.grad.numpy(), y.numpy())
    assert layer(x).tolist() != y.tolist()
    assert nn.dropout(x, seed=1).tolist() == nn.dropout(x, seed=1).tolist() != nn.dropout(x, seed=2).tolist()


def test_dropout_inside_attention_and_between_recurrent_layers():
    x = mu.Constant(np.ones((2, 4)))
    assert not nn.scaled_dot_product_attention(x, x, x, dropout_p=1.0).numpy().any()
    attention = nn.MultiheadAttention(4, 1, dropout=1.0)
    assert not attention(x, x, x)[1].numpy().any()
    np.testing.assert_allclose(attention.freeze()(x, x, x)[1], 0.5, rtol=1e-5)
    # Without biases, a layer that gets zeros gives zeros.
    gru = nn.GRU(4, 4, num_layers=2, bias=False, dropout=1.0)
    assert gru(x[:1])[1].numpy().any(axis=1).tolist() == [True, False]
    assert gru.freeze()(x[:1])[1].numpy().all()


def test_cross_entropy_with_infinite_and_huge_logits():
    logits = mu.Variable([[0, -np.inf, 0, -np.inf], [1000, 0, 0, -1000], [0, 0, 0, 0]])
    losses = nn.cross_entropy(logits, LABELS, reduction="none")
    losses.backward()
    np.testing.assert_allclose(losses.numpy(), [np.log(2), 2000, np.log(4)], rtol=1e-6)
    np.testing.assert_allclose(logits.grad[:2], [[-0.5, 0, 0.5, 0], [1, 0, 0, -1]], atol=1e-6)


def test_a_batch_of_ignored_labels_has_no_mean_and_no_gradient():
    logits = mu.Variable(np.ones(ROWS))
    loss = nn.cross_entropy(logits, np.full(3, -100))
    loss.backward()
    assert np.isnan(loss.item())
    assert not logits.grad.numpy().any()


@pytest.mark.parametrize("label", [4, -1, 2**32])
def test_a_label_out_of_range_is_an_error_and_leaves_no_gradient(label):
    logits, labels = mu.Variable(np.ones(ROWS)), np.array([0, label, 1])
    with pytest.raises(IndexError, match=f"label {label} is out of range for 4 classes"):
        nn.cross_entropy(logits, labels).backward()
    assert not logits.has_grad
    with pytest.raises(IndexError, match=f"index {label} is out of range for 4 embeddings"):
        nn.Embedding(4, 2)(labels).numpy()


def test_binary_cross_entropy_does_not_overflow_or_cancel():
    losses = nn.binary_cross_entropy_with_logits(
        mu.Constant([-200.0, 200, 20]), mu.Constant([1.0, 1, 1]), reduction="none"
    )
    np.testing.assert_allclose(losses.numpy(), [200, 0, np.exp(-20)], rtol=1e-5)


def test_an_empty_batch_goes_through():
    model = nn.Sequential(
        nn.Conv2d(4, 2, 3, 2), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(2), nn.Linear(2, 4)
    )
    logits = model(mu.zeros(0, 4, 5, 5))
    assert logits.numpy().shape == (0, 4)
    nn.cross_entropy(logits, LABELS[:0], reduction="sum").backward()
    assert not any(weight.grad.numpy().any() for weight in model.parameters())


def test_the_padding_row_of_an_embedding_starts_at_zero():
    assert nn.Embedding(3, 2, padding_idx=-1).weight.numpy().any(axis=1).tolist() == [True, True, False]


ones = mu.ones
attend = nn.scaled_dot_product_attention
BAD = [
    (
        lambda: nn.Linear(128, 10)(ones(32, 784)),
        mu.ShapeError,
        "cannot multiply [32, 784] by [128, 10]: 784 != 128",
    ),
    (lambda: nn.Linear(4.0, 2), TypeError, "in_features is a whole number"),
    (lambda: nn.Linear(-4, 2), mu.ShapeError, "in_features=-4"),
    (lambda: nn.Linear(4, 2, dtype=mu.int32), mu.DTypeError, "needs a floating type"),
    (lambda: nn.Embedding(4, 2)(ones(3)), mu.DTypeError, "must be integers"),
    (lambda: nn.Embedding(4, 2, padding_idx=4), IndexError, "padding_idx=4"),
    (lambda: nn.Conv2d(3, 4, 3)(ones(*IMAGES)), mu.ShapeError, "4 != 3 channels"),
    (lambda: nn.Conv2d(4, 4, 7)(ones(*IMAGES)), mu.ShapeError, "a window of 7 does not fit in 5"),
    (lambda: nn.Conv2d(3, 4, 3, groups=2), mu.ShapeError, "does not divide in_channels=3"),
    (lambda: nn.Conv2d(4, 4, 3, stride=0), mu.ShapeError, "stride=0"),
    (lambda: nn.Conv2d(4, 4, 3, 2, "same")(ones(*IMAGES)), mu.ShapeError, "needs a stride of 1"),
    (lambda: nn.Conv2d(4, 4, 3, padding_mode="edge"), ValueError, "not 'edge'"),
    (
        lambda: nn.Conv1d(4, 4, 3, 1, 4, padding_mode="reflect")(ones(*SEQUENCES)),
        mu.ShapeError,
        "shorter than 5",
    ),
    (lambda: nn.Softplus(0), ValueError, "must not be 0"),
    (lambda: nn.dropout(ones(3), 0.5, False), TypeError, "not training=False"),
    (lambda: nn.ConvTranspose2d(4, 4, 3, output_padding=1)(ones(*IMAGES)), mu.ShapeError, "output_padding"),
    (lambda: nn.max_pool2d(ones(*IMAGES), 2, padding=2), mu.ShapeError, "more than half the window"),
    (lambda: nn.Flatten(2, 1)(ones(*IMAGES)), mu.ShapeError, "axis 2 comes after axis 1"),
    (lambda: nn.LayerNorm(5)(ones(*ROWS)), mu.ShapeError, "4 != 5"),
    (lambda: nn.BatchNorm2d(4)(ones(*ROWS)), mu.ShapeError, "it needs 4 axes"),
    (lambda: nn.BatchNorm1d(1).freeze()(ones(*ROWS)), mu.ShapeError, "4 != 1"),
    (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1, not 1.5"),
    (lambda: nn.dropout(ones(3), float("nan")), ValueError, "between 0 and 1, not nan"),
    (
        lambda: attend(ones(1, 4), ones(3, 4), ones(3, 4), is_causal=True),
        mu.ShapeError,
        "needs causal_offset",
    ),
    (lambda: attend(*[ones(3, 4)] * 3, causal_offset=1), ValueError, "is_causal=True"),
    (
        lambda: attend(*[ones(3, 4)] * 3, np.ones((3, 3), int)),
        mu.DTypeError,
        "attn_mask is boolean, or floats",
    ),
    (lambda: attend(*[ones(3, 4)] * 3, ones(3, 4)), mu.ShapeError, "4 != 3"),
    (lambda: nn.MultiheadAttention(10, 4), mu.ShapeError, "does not divide evenly"),
    (
        lambda: nn.MultiheadAttention(4, 2)(*[ones(*SEQUENCES)] * 3, ones(2, 4)),
        mu.ShapeError,
        "key_padding_mask",
    ),
    (lambda: nn.LSTM(4, 2)(ones(*SEQUENCES), ones(2, 4, 2)), TypeError, "is a pair"),
    (lambda: nn.GRU(4, 2)(ones(*SEQUENCES), ones(4, 2)), mu.ShapeError, "[4, 2] where [1, 4, 2] is needed"),
    (lambda: nn.GRU(4, 2)(ones(0, 2, 4)), mu.ShapeError, "the sequence is empty"),
    (lambda: nn.mse_loss(ones(3, 1), ones(3)), mu.ShapeError, "a prediction [3, 1] with a target [3]"),
    (lambda: nn.l1_loss(ones(3), ones(3), reduction="avg"), ValueError, "not 'avg'"),
    (lambda: nn.cross_entropy(ones(*ROWS), ones(3)), mu.DTypeError, "class labels must be integers"),
    (lambda: nn.cross_entropy(ones(*ROWS), LABELS[:, None]), mu.ShapeError, "against labels [3, 1]"),
    (lambda: nn.cross_entropy(ones(*ROWS), LABELS, ones(3)), mu.ShapeError, "class weights [3] where [4]"),
    (lambda: nn.nll_loss(ones(*ROWS), LABELS, ones(4).unfreeze()), TypeError, "weight is a Constant"),
    (lambda: nn.cross_entropy(ones(*ROWS), LABELS, label_smoothing=2), ValueError, "label_smoothing"),
    (lambda: nn.binary_cross_entropy_with_logits(ones(3, 1), ones(3, 1), ones(3)), mu.ShapeError, "[3]"),
    (lambda: nn.Frozen(len), TypeError, "only an nn.Module"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD, ids=[row[2] for row in BAD])
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=re.escape(message)):
        call()
