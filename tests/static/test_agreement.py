"""mypy's shape and kind are the run time's: for every public operation, and on random programs."""

import itertools
import random
import re
import sys

import numpy as np
import pytest
from checking import PRELUDE, ROOT, annotation, example, written

import mushin_py as mu
from mushin_py import nn

sys.path.insert(0, str(ROOT / "tests" / "operations"))
from rows import Index, Mask, is_data, shape_of
from table import TABLE

NAMES = "xyz"
IMAGES, SIGNALS, STEPS, SCORES = (2, 4, 9, 12), (2, 4, 9), (5, 2, 4), (5, 7)
VOLUMES = (2, 4, 5, 6, 7)
SPACES = {1: SIGNALS, 2: IMAGES, 3: VOLUMES}
LABELS = Index((5,), 7)
ACTIVATIONS = "Identity ReLU SiLU Sigmoid Tanh Softplus LeakyReLU GELU Softmax LogSoftmax Dropout"
ACTIVATIONS += " ELU Mish Hardswish PReLU"
LAYERS = [
    *[(f"nn.{name}()", SIGNALS) for name in ACTIVATIONS.split()],
    ("nn.Linear(9, 3)", SIGNALS),
    ("nn.Embedding(7, 3)", LABELS),
    ("nn.Conv1d(4, 6, 3, 2, 1)", SIGNALS),
    ("nn.Conv2d(4, 6, (3, 2), stride=(1, 2), padding=(0, 1), dilation=2, groups=2)", IMAGES),
    ("nn.Conv2d(4, 6, 3, padding='same')", IMAGES),
    ("nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2)", IMAGES),
    ("nn.MaxPool1d(2)", SIGNALS),
    ("nn.MaxPool2d(3, 2, 1, dilation=2)", IMAGES),
    ("nn.AvgPool1d(3, stride=1)", SIGNALS),
    ("nn.AvgPool2d((2, 3))", IMAGES),
    ("nn.AdaptiveAvgPool1d(2)", SIGNALS),
    ("nn.AdaptiveAvgPool2d((3, 1))", IMAGES),
    ("nn.Flatten()", IMAGES),
    ("nn.Flatten(0, 2)", IMAGES),
    ("nn.LayerNorm(9)", SIGNALS),
    ("nn.LayerNorm((4, 9), elementwise_affine=True)", SIGNALS),
    ("nn.RMSNorm([9])", SIGNALS),
    ("nn.BatchNorm1d(4)", SIGNALS),
    ("nn.BatchNorm2d(4)", IMAGES),
    ("nn.LSTM(4, 3)", STEPS),
    ("nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)", STEPS),
    ("nn.GRU(7, 3, num_layers=2)", SCORES),
    ("nn.RNN(4, 3, 2, 'relu', False, True, bidirectional=True)", STEPS),
    ("nn.Conv3d(4, 6, 3, 2, [1, (0, 2), 0])", VOLUMES[1:]),
    ("nn.ConvTranspose1d(4, 6, 3, 2, [(1, 0)])", SIGNALS[1:]),
    ("nn.ConvTranspose3d(4, 6, 2, (1, 2, 3))", VOLUMES),
    ("nn.MaxPool3d(2, return_indices=True, ceil_mode=True)", VOLUMES),
    ("nn.AvgPool3d(2, 2, 1, ceil_mode=True)", VOLUMES),
    ("nn.AdaptiveAvgPool3d((2, None, 3))", VOLUMES),
    *[(f"nn.AdaptiveMaxPool{n}d(2, {n > 1})", shape) for n, shape in SPACES.items()],
    *[(f"nn.InstanceNorm{n}d(4)", shape) for n, shape in SPACES.items()],
    ("nn.BatchNorm3d(4)", VOLUMES),
    ("nn.GroupNorm(2, 4)", IMAGES),
    ("nn.GLU(1)", SIGNALS),
    ("nn.Upsample(scale_factor=(1.5, 0.3))", IMAGES),
    ("nn.Upsample(5, mode='linear')", SIGNALS),
    ("nn.PixelShuffle(2)", IMAGES),
    ("nn.PixelUnshuffle(3)", IMAGES),
    ("nn.EmbeddingBag(7, 3)", Index((5, 2), 7)),
    *[(f"nn.{name}Cell(7, 3)", SCORES) for name in ("RNN", "LSTM", "GRU")],
    ("nn.LSTM(4, 3, bidirectional=True, proj_size=2)", STEPS),
    ("nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2)", STEPS),
    ("nn.Sequential(nn.Conv1d(4, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(14, 1))", SIGNALS),
]
OTHERS = [
    *[(f"{layer}{frozen}(x)", shape) for layer, shape in LAYERS for frozen in ("", ".freeze()")],
    ("nn.GRU(4, 3)(x, y)", STEPS, (1, 2, 3)),
    ("nn.RNN(4, 3)(x, y)", STEPS, (1, 2, 3)),
    ("nn.LSTM(4, 3)(x, (y, y))", STEPS, (1, 2, 3)),
    ("nn.MultiheadAttention(4, 2)(x, y, y)", STEPS, (3, 2, 4)),
    (
        "nn.MultiheadAttention(4, 2, batch_first=True)(x, x, x, z, average_attn_weights=False)",
        STEPS,
        (),
        Mask((5, 2)),
    ),
    ("nn.MultiheadAttention(4, 2).freeze()(x, x, x, need_weights=False, attn_mask=y)", (5, 4), Mask((5, 5))),
    ("nn.scaled_dot_product_attention(x, y, z)", (2, 5, 4), (2, 3, 4), (1, 3, 6)),
    ("nn.scaled_dot_product_attention(x, y, y, is_causal=True, causal_offset=2)", (1, 4), (3, 4)),
    ("nn.conv2d(x, y, z, 2, padding=1)", IMAGES, (6, 4, 3, 3), (6,)),
    ("nn.max_pool2d(x, 2)", IMAGES),
    ("nn.avg_pool2d(x, 3, 2, 1)", IMAGES),
    *[
        (f"nn.{name}{n}d(x, y, stride=2)", shape, (4, 4, *[2] * n))
        for name in ("conv", "conv_transpose")
        for n, shape in SPACES.items()
    ],
    *[
        (f"nn.{name}_pool{n}d(x, 2)", shape)
        for name in ("max", "avg", "adaptive_max", "adaptive_avg")
        for n, shape in SPACES.items()
    ],
    ("nn.max_pool2d(x, 2, ceil_mode=True, return_indices=True)", IMAGES),
    ("nn.interpolate(x, scale_factor=0.5, mode='bicubic')", IMAGES),
    ("nn.interpolate(x, y.shape[2:])", IMAGES, (1, 1, 3, 20)),
    ("nn.grid_sample(x, y)", IMAGES, (2, 3, 5, 2)),
    ("nn.pixel_unshuffle(nn.pixel_shuffle(x, 2), 3)", IMAGES),
    ("nn.group_norm(nn.instance_norm(x, weight=y), 2, z)", IMAGES, (4,), (4,)),
    ("nn.prelu(nn.glu(x), y)", IMAGES, (4,)),
    ("nn.embedding_bag(x, y, z, include_last_offset=True)", LABELS, (7, 3), Index((3,), 1)),
    ("nn.LSTMCell(7, 3)(x, (y, y))", SCORES, (5, 3)),
    ("nn.MultiheadAttention(4, 2, kdim=6, vdim=7)(x, y, z)", STEPS, (3, 2, 6), (3, 2, 7)),
    (
        "nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8, batch_first=True), 2)"
        "(x, y, memory_mask=z)",
        *(STEPS, (5, 3, 4), Mask((2, 3))),
    ),
    ("nn.cosine_similarity(x, y)", SCORES, (7,)),
    ("nn.CosineSimilarity(0)(x, y)", SCORES, (7,)),
    ("nn.cosine_embedding_loss(x, y, z, reduction='none')", SCORES, SCORES, LABELS),
    ("nn.cross_entropy(x, y.freeze(), reduction='none')", SCORES, SCORES),
    ("nn.ctc_loss(x, y, [5, 4], z, reduction='none')", STEPS, Index((2, 3), 4), Index((2,), 3)),
    *[
        (f"nn.{loss}(x, y{options})", SCORES, SCORES)
        for loss in ("huber_loss", "smooth_l1_loss", "kl_div")
        for options in ("", ", reduction='none'")
    ],
    ("nn.layer_norm(x, 7, y, z)", SCORES, (7,), (7,)),
    ("nn.dropout(x, 0.5)", SCORES),
    ("nn.Buffer(x).freeze()", SCORES),
    ("nn.rotary_embedding(x, 3)", STEPS),
    ("nn.sample(x, top_k=2)", SCORES),
    ("nn.LoRA(nn.Linear(7, 3), 2)(x)", SCORES),
    *[
        (f"nn.{loss}(x, y{options})", SCORES, LABELS if loss in ("nll_loss", "cross_entropy") else SCORES)
        for loss in ("mse_loss", "l1_loss", "binary_cross_entropy_with_logits", "nll_loss", "cross_entropy")
        for options in ("", ", reduction='none'")
    ],
    ("mu.grad(lambda a, b: (a @ b).sum(), argnums=(1, 0))(x, y)", SCORES, (7,)),
    ("mu.value_and_grad(lambda a: a.sum())(x)", SCORES),
    ("mu.grad(lambda a, b: (a.sum(), b.T), has_aux=True)(x, y)", SCORES, SCORES),
    ("mu.value_and_grad(lambda a: (a.sum(), a.argmax(0)), has_aux=True)(x)", SCORES),
    ("mu.scan(lambda c, row: (c + row, (c, row.sum())), x, y.unfreeze())", (7,), SCORES),
    ("mu.while_loop(lambda c: c.sum() < 0, lambda c: c + y.unfreeze(), x)", SCORES, (7,)),
    ("mu.cond(x.sum() > 0, lambda a: a.sum(0), lambda a: y.unfreeze(), x)", SCORES, (7,)),
    ("nn.functional_call(nn.Linear(7, 3), {'bias': y.unfreeze()}, x)", SCORES, (3,)),
    ("mu.jacobian(lambda a: a.sum(0))(x)", (2, 3)),
    ("mu.hessian(lambda a: (a * a).sum())(x)", (2, 3)),
    ("mu.vmap(lambda a, b: a @ b, in_axes=(1, None), out_axes=1)(x, y)", STEPS, (4, 3)),
    ("mu.vmap(mu.grad(lambda a: a.sum()))(x)", STEPS),
    ("mu.jvp(lambda a: a.sum(1), (x,), (y,))", SCORES, SCORES),
    ("mu.vjp(lambda a: a.sum(1), x)[1](y)", SCORES, (5,)),
    ("mu.linearize(lambda a: a.sum(1), x)[1](y)", SCORES, SCORES),
    ("mu.linear_transpose(lambda a: a.sum(1), x)(y)", SCORES, (5,)),
    ("mu.hvp(lambda a: (a * a).sum(), x, y)", SCORES, SCORES),
    ("mu.Variable(x)", SCORES),
    ("mu.Constant([[1, 2, 3], [4, 5, 6]])",),
    ("x.unfreeze().grad", SCORES),
    ("x.assert_shape(5, 7)", SCORES),
]
# They give no tensor, or one whose shape comes from outside the program, or they keep a signature as it is.
NO_SHAPE = """
    CheckpointError LinAlgError DType DTypeError Device DeviceError JitError MushinError ShapeError
    Tape TapeNode Dim
    Batches batches Kernel Op Module Frozen checked jit device use_device seed get_rng_state set_rng_state
    load save load_checkpoint save_checkpoint detect_nan Tensor profile Profile KernelProfile synchronize
    recompute callback export_onnx ExportError
    autocast quantize skip_init KVCache freeze_parameters unfreeze_parameters
    with_lora with_saved_lora lora_state_dict merge_lora
    shape ndim size dtype numpy item tolist backward assign reset retain_grad has_grad is_leaf tape nonzero
"""


def cases():
    """A call, and the kind, shape and element type of each operand."""
    choose = random.Random(0).choice
    rows = [(row.call, sample, row.floating) for row in TABLE for sample in row.samples]
    for call, sample, floating in rows + [(call, sample, True) for call, *sample in OTHERS] * 2:
        operands = []
        for operand in sample:
            dtype = (
                mu.float32
                if is_data(operand) and floating
                else mu.bool
                if type(operand) is Mask
                else mu.int32
            )
            kind = choose(["Constant", "Variable"]) if dtype.is_floating else "Constant"
            operands.append((kind, shape_of(operand), dtype))
        yield call, tuple(operands)


def test_every_public_name_has_a_case():
    text = " ".join(call for call, _ in cases())
    functions = [name for module in (mu, nn) for name in module.__all__ if callable(getattr(module, name))]
    methods = [name for name in dir(mu.Variable) if not name.startswith("_")]
    untested = {name for name in functions + methods if not re.search(rf"\.{name}\b", text)}
    assert untested <= set(NO_SHAPE.split())


def test_every_operation_has_the_shape_and_kind_of_the_run_time(check, monkeypatch):
    monkeypatch.setattr("mushin_py.nn._normalization.commit", lambda changes: None)  # it would run kernels
    lines, results = PRELUDE.splitlines(), {}
    for number, (call, operands) in enumerate(dict.fromkeys(cases())):
        named = list(zip(NAMES, operands, strict=False))
        parameters = ", ".join(f"{name}: {annotation(kind, shape)}" for name, (kind, shape, _) in named)
        lines.append(f"def f{number}({parameters}) -> None: reveal_type({call})")
        result = eval(call, {"mu": mu, "nn": nn, "np": np, **{name: example(*one) for name, one in named}})
        results[len(lines)] = [written(result)]
    printed = check({"operations": "\n".join(lines)})["operations"]
    assert [(lines[n - 1], printed[n], want) for n, want in results.items() if printed[n] != want] == []


class Program:
    """A random function of two tensors, with what each line gives when it is run. Some lines fail."""

    def __init__(self, seed, symbolic):
        self.random = random.Random(seed)
        # Primes that divide no literal, so that a symbol never equals another size by chance.
        self.symbols = {"B": 11, "T": 13, "D": 17} if symbolic else {}
        self.values, self.lines = {"mu": mu, "nn": nn}, []
        parameters = []
        for name in "xy":
            kind = self.pick("Constant", "Variable")
            shape = [
                self.pick(1, 2, 3, 4, 6, *self.symbols, *self.symbols) for _ in range(self.pick(1, 2, 3, 4))
            ]
            self.values[name] = example(kind, [self.symbols.get(size, size) for size in shape])
            parameters.append(f"{name}: {annotation(kind, shape)}")
        self.header = f"def f{seed}({', '.join(parameters)}) -> None:"
        self.tensors = ["x", "y"]
        for _ in range(14):
            self.step()

    def pick(self, *choices):
        return self.random.choice(choices)

    def step(self):
        a, b = self.pick(*self.tensors[-4:]), self.pick(*self.tensors)
        expression, name = self.expression(a, b), f"v{len(self.lines)}"
        try:
            result = self.values[name] = eval(expression, self.values)
        except mu.ShapeError as error:
            if not self.symbols:  # with symbols, a size that fits for some values passes
                self.lines.append((expression, f"{error} [shape]"))
        else:
            if result.ndim <= 6 and 0 < result.size < 10**8:
                self.tensors.append(name)
                self.lines.append((f"{name} = reveal_type({expression})", written(result)))

    def expression(self, a, b):
        pick, rank = self.pick, self.values[a].ndim
        axis, other = (self.random.randint(-rank - pick(0, 0, 0, 1), max(rank - 1, 0)) for _ in range(2))
        size = f"{a}.shape[{self.random.randrange(rank)}]" if rank else "1"
        entries = [":", ":", "0", "-1", "None", "::2", "::-1", "mu.arange(2) * 0"]
        if not self.symbols:  # a bound that may lie beyond a symbolic size is taken to lie within it
            entries += ["1:", ":-1", "1:3", "5:0:-2", "-9:9"]
        letters = "ijklmn"[:rank]
        return pick(
            f"{a} {pick(*'+-*/')} {b}",
            f"{a} @ {b}",
            f"{a} @ {a}.T" if rank else f"{a}.T",
            f"mu.where({a} > 0, {b}, 1.0)",
            f"{a}.{pick('sum', 'mean', 'max', 'logsumexp')}(axis={axis}, keepdims={pick(True, False)})",
            f"{a}.{pick('softmax', 'cumsum', 'unsqueeze', 'flatten', 'flip')}({axis})",
            f"{a}.{pick('tanh', 'freeze', 'unfreeze')}()",
            f"{a}.{pick('transpose', 'embed_diag', 'trace')}({axis}, {other})",
            f"{a}.permute({', '.join(map(str, self.random.sample(range(rank), rank)))})",
            f"{a}.reshape({pick(size, '2', '1')}, -1)",
            f"{a}.repeat_interleave(2, {axis}).chunk(2, {axis})[1]",
            f"{a}.pad({[(pick(0, 1), pick(0, 2)) for _ in range(rank)]})",
            f"{a}[{', '.join(pick(*entries) for _ in range(max(1, min(rank, 3))))}]",
            f"{a}[..., {pick(*entries)}]",
            f"mu.{pick('concat', 'stack')}([{a}, {pick(a, b)}], {axis})",
            f"mu.einsum('{letters},{letters}->{letters[::-2]}', {a}, {pick(a, b)})",
            f"{a} + mu.zeros({size} * 2 - {size}, 1)",
            f"nn.Linear({size}, 5)({a})",
            f"nn.Conv1d({size}, 2, 3, stride=2, padding=1).freeze()({a})",
            f"nn.max_pool2d({a}, 3, 2, 1)",
        )

    def evaluated(self, text):
        """A revealed type with numbers for its symbols. Anything unknown in it stays, and fails the test."""

        class Arithmetic:
            def __init__(self, function):
                self.function = function

            def __getitem__(self, operands):
                return self.function(*operands)

        kind, _, sizes = text.partition("[")
        if not self.symbols or "Any" in text or kind not in ("Constant", "Variable"):
            return text
        names = {"Add": int.__add__, "Sub": int.__sub__, "Mul": int.__mul__, "Div": int.__floordiv__}
        shape = eval(
            f"[{sizes}", {name: Arithmetic(function) for name, function in names.items()} | self.symbols
        )
        return f"{kind}[{', '.join(map(str, shape))}]"


@pytest.mark.parametrize("symbolic", [False, True], ids=["literal", "symbolic"])
def test_random_programs_have_the_shapes_kinds_and_errors_of_the_run_time(check, request, symbolic):
    count = 6 * request.config.getoption("--programs")
    lines, results = PRELUDE.splitlines(), {}
    for program in map(Program, range(count), itertools.repeat(symbolic)):
        lines.append(program.header)
        for line, result in program.lines:
            lines.append(f"    {line}")
            results[len(lines)] = program, [result]
        lines.append("    pass")
    printed = check({"programs": "\n".join(lines)})["programs"]
    wrong = [
        (program.header, lines[number - 1], printed[number], want)
        for number, (program, want) in results.items()
        if [*map(program.evaluated, printed[number])] != want
    ]
    assert len(results) > 5 * count
    assert wrong == []
