"""Calls that read the same here and in PyTorch, each with its operands.

In a call, `nn` holds the layers and `F` the functions, and the operands are `x`, `y`, `z`, `u` and `v`. A
shape stands for normal draws in float64, which are differentiated, and an array for itself. If a layer is
given, it is `f`. `BASIC` has each family once, `OTHERS` the rest, and `SWEEP` the options crossed.
"""

from itertools import product
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    layer: str | None
    call: str
    operands: tuple
    #: Where PyTorch has to say it in another way.
    theirs: str | None = None

    def __str__(self):
        shapes = [one if isinstance(one, tuple) else one.shape for one in self.operands]
        return f"{self.layer or ''} {self.call} {shapes}".strip()


def layer(made, *operands, call=None, theirs=None):
    return Case(f"nn.{made}", call or f"f({', '.join('xyzuv'[: len(operands)])})", operands, theirs)


def function(call, *operands, theirs=None):
    return Case(None, f"F.{call}", operands, theirs and f"F.{theirs}")


ROWS, SIGNALS, IMAGES, VOLUMES = (5, 6), (2, 4, 7), (2, 4, 5, 7), (2, 4, 3, 5, 4)
TARGETS, SOURCES = (3, 2, 4), (5, 2, 4)
WEIGHTS = np.linspace(0.5, 2, 6)
SIGNS = np.array([1, -1, -1, 1, -1])
INDICES, OFFSETS = np.array([1, 2, 4, 2, 2, 0, 6, 1, 2]), np.array([0, 3, 3, 5, 9])
LABELS = np.array([[1, 1, 2], [3, 0, 0], [0, 0, 0], [2, 2, 2]])
STEPS, LENGTHS = np.array([7, 5, 3, 4]), np.array([3, 1, 0, 3])
FUTURE, PADDING = np.triu(np.ones((3, 3), bool), 1), np.arange(5) >= np.array([[5], [3]])
CTC = "ctc_loss(x.log_softmax(-1), y, z, u, {})"

BASIC = [
    layer("ELU(0.7)", ROWS),
    layer("Mish()", ROWS),
    layer("Hardswish()", ROWS, call="f(3 * x)"),
    layer("PReLU(4)", SIGNALS),
    layer("GLU(1)", SIGNALS),
    layer("GroupNorm(2, 4)", SIGNALS),
    layer("InstanceNorm1d(4, affine=True, track_running_stats=True)", SIGNALS),
    layer("Conv3d(4, 2, 2, (1, 2, 1), (1, 0, 1))", VOLUMES[1:]),
    function(
        "conv_transpose1d(x, y, None, 2, [(2, 1)])",
        *(SIGNALS, (4, 3, 3)),
        theirs="conv_transpose1d(x, y, None, 2)[..., 2:-1]",
    ),
    layer("MaxPool2d(3, 3, 1, return_indices=True, ceil_mode=True)", (2, 4, 5, 6)),
    layer("AvgPool1d(3, 2, 1, ceil_mode=True)", (2, 4, 6)),
    layer("AdaptiveMaxPool1d(3, return_indices=True)", SIGNALS),
    layer("PixelShuffle(2)", IMAGES),
    layer("Upsample((8, 3), mode='bicubic')", IMAGES),
    function("interpolate(x, scale_factor=(2, 0.7), mode='nearest-exact')", IMAGES),
    function("grid_sample(x, y, 'bilinear', 'zeros', False)", IMAGES, (2, 3, 6, 2)),
    layer("EmbeddingBag(7, 3, padding_idx=2)", INDICES, OFFSETS),
    layer("EmbeddingBag(7, 3, mode='max', include_last_offset=True)", INDICES, OFFSETS),
    layer("GRUCell(6, 3)", ROWS, (5, 3)),
    function("huber_loss(x, y, 'none', 0.8)", ROWS, ROWS),
    function("kl_div(x, y.exp(), reduction='batchmean')", ROWS, ROWS),
    function("cosine_embedding_loss(x, y, z, -0.2)", ROWS, ROWS, SIGNS),
    function("cross_entropy(x, y.exp(), z, label_smoothing=0.1)", ROWS, ROWS, WEIGHTS),
    function(CTC.format("zero_infinity=True"), (7, 4, 5), LABELS, STEPS, LENGTHS),
    layer("MultiheadAttention(4, 2, kdim=3, vdim=6)", TARGETS, (5, 2, 3), (5, 2, 6)),
    layer("LSTM(4, 5, 2, proj_size=3)", TARGETS),
    layer(
        "TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0.0), 2, nn.LayerNorm(4), False)",
        *(SOURCES, PADDING),
        call="f(x, src_key_padding_mask=y)",
    ),
    layer(
        "TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, 0.0, 'gelu', norm_first=True), 2)",
        *(TARGETS, SOURCES, FUTURE, PADDING),
        call="f(x, y, z, memory_key_padding_mask=u)",
    ),
]

SPACES = {1: SIGNALS, 2: IMAGES, 3: VOLUMES}
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
FLAGS = (False, True)
OTHERS = [
    layer("PReLU()", (6,)),
    function("prelu(x, y)", ROWS, (6,)),
    function("glu(x)", ROWS),
    function("group_norm(x, 3, y, z, 0.1)", ROWS, (6,), (6,)),
    function("instance_norm(x, weight=y, bias=z)", IMAGES, (4,), (4,)),
    layer("GroupNorm(1, 4, affine=False)", VOLUMES),
    layer("InstanceNorm2d(4, momentum=0.3, track_running_stats=True)", IMAGES[1:]),
    layer("InstanceNorm3d(4, momentum=None, track_running_stats=True)", VOLUMES),
    layer("BatchNorm3d(4)", VOLUMES),
    layer("Conv1d(4, 2, 4, padding='same', padding_mode='reflect')", SIGNALS[1:]),
    layer("Conv3d(4, 6, (2, 3, 2), padding='same', dilation=(1, 2, 1), groups=2)", VOLUMES),
    layer("Conv3d(4, 32, 3, 2, 1, padding_mode='circular')", VOLUMES),
    layer("ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2, dilation=2)", SIGNALS[1:]),
    layer("ConvTranspose3d(4, 2, (2, 3, 2), (2, 1, 3), (0, 1, 1), (1, 0, 2))", VOLUMES),
    function(
        "conv2d(x, y, z, 2, [(0, 2), 1])",
        *(IMAGES, (3, 4, 3, 2), (3,)),
        theirs="conv2d(F.pad(x, (1, 1, 0, 2)), y, z, 2)",
    ),
    function(
        "max_pool1d(x, 2, 1, [(0, 1)])", SIGNALS, theirs="max_pool1d(F.pad(x, (0, 1), value=-99), 2, 1)"
    ),
    function("avg_pool1d(x, 3, 2, [(2, 0)])", SIGNALS, theirs="avg_pool1d(F.pad(x, (2, 0)), 3, 2)"),
    function("avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=5)", (4, 6, 6)),
    layer("MaxPool3d(2, return_indices=True, ceil_mode=True)", VOLUMES),
    layer("AvgPool3d(2, 2, (1, 0, 1), ceil_mode=True)", VOLUMES),
    layer("AdaptiveAvgPool3d((2, None, 7))", VOLUMES),
    layer("AdaptiveMaxPool3d((2, None, 7), True)", VOLUMES[1:]),
    function("adaptive_max_pool2d(x, (3, 4), True)", IMAGES),
    layer("PixelUnshuffle(2)", (3, 4, 6)),
    layer("LSTMCell(6, 3)", ROWS, (5, 3), (5, 3), call="f(x, (y, z))"),
    layer("LSTMCell(6, 3, bias=False)", (6,)),
    layer("RNNCell(6, 3, nonlinearity='relu')", ROWS, (5, 3)),
    layer(
        "LSTM(4, 5, bias=False, batch_first=True, bidirectional=True, proj_size=3)",
        *(TARGETS, (2, 3, 3), (2, 3, 5)),
        call="f(x, (y, z))",
    ),
    layer(
        "TransformerEncoderLayer(4, 2, 6, 0.0, lambda x: x.tanh(), 0.1, True, True, False)",
        *((2, 3, 4), FUTURE),
        call="f(x, is_causal=True)",
        theirs="f(x, y, is_causal=True)",
    ),
    layer("TransformerDecoderLayer(4, 2, 6, 0.0)", (3, 4), (5, 4)),
    layer("EmbeddingBag(7, 3, mode='sum', padding_idx=1)", INDICES, OFFSETS, (9,)),
    layer("CosineSimilarity(-1)", (2, 1, 6), ROWS),
    function("cosine_similarity(x, y)", (5, 1), ROWS),
    function("cosine_embedding_loss(x, y, z, reduction='none')", (6,), (6,), np.array(1)),
    *[function(f"smooth_l1_loss(x, y, beta={beta})", ROWS, ROWS) for beta in (0.0, 0.6)],
    function("kl_div(x, y, reduction='sum', log_target=True)", ROWS, ROWS),
    function("cross_entropy(x, y.exp(), reduction='none')", SIGNALS, SIGNALS),
    function("cross_entropy(x, y.exp())", (6,), (6,)),
    function(CTC.format("4, 'sum', True"), (7, 4, 5), np.array([1, 1, 2, 3, 2, 2, 2]), STEPS, LENGTHS),
    function(CTC.format("reduction='none'"), (7, 5), LABELS[0], np.array(6), np.array(3)),
    function("interpolate(x, scale_factor=1.7, mode='bilinear', recompute_scale_factor=True)", IMAGES),
    function("interpolate(x, (4, 3, 9), mode='area')", VOLUMES),
    function("grid_sample(x, y, 'bicubic', 'reflection', True)", IMAGES, (2, 3, 6, 2)),
]
SWEEP = [
    *[
        function(f"{kind}_pool1d(x, {size}, {stride}, {padding}, {option}, ceil_mode=True)", (2, 4, length))
        for kind, option in [
            ("max", "dilation=2, return_indices=True"),
            ("avg", "count_include_pad=True"),
            ("avg", "count_include_pad=False"),
        ]
        for size, stride, padding, length in [
            (2, 2, 1, 5),
            (3, 2, 0, 8),
            (3, 4, 1, 7),
            (2, 3, 0, 6),
            (4, 3, 2, 4),
        ]
    ],
    *[
        function(f"interpolate(x, {size}, mode='{mode}', align_corners={aligned})", SPACES[spatial])
        for spatial, sizes in {
            1: ["1", "11", "scale_factor=0.6", "scale_factor=1.1", "scale_factor=3"],
            2: ["(1, 12)", "scale_factor=(1.7, 0.5)", "scale_factor=(1.1, 2.1)"],
            3: ["(5, 3, 8)"],
        }.items()
        for size in sizes
        for mode, aligned in [
            *product(["nearest", "nearest-exact", "area"], [None]),
            *product([LINEAR[spatial], *["bicubic"] * (spatial == 2)], FLAGS),
        ]
        if (size, mode) != ("scale_factor=1.1", "nearest")
    ],
    # PyTorch's gradient fails its own gradcheck here, so the places that it picks are taken by indexing.
    function("interpolate(x, scale_factor=1.1)", SIGNALS)._replace(
        theirs="x[..., F.interpolate(x.new_tensor([[range(7)]]), scale_factor=1.1)[0, 0].long()]"
    ),
    *[
        function(f"grid_sample(x, 2 * y, '{mode}', '{outside}', {aligned})", shape, grid)
        for shape, grid in [(IMAGES, (2, 3, 6, 2)), (VOLUMES, (2, 2, 3, 6, 3))]
        for mode in ["bilinear", "nearest", *["bicubic"] * (len(shape) == 4)]
        for outside, aligned in product(["zeros", "border", "reflection"], FLAGS)
    ],
    *[
        layer(f"EmbeddingBag(7, 3, mode='{mode}', padding_idx={padding})", *operands)
        for mode, padding in product(["sum", "mean", "max"], [None, 2])
        for operands in [(INDICES, OFFSETS), (np.array([[1, 2, 4], [2, 2, 2], [0, 6, 0]]),)]
    ],
]
