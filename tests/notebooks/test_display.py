"""How tensors, models and tapes show in a notebook."""

import copy
import pickle
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn

AWKWARD = ["<b>a & b</b>", '<<i>">', "\\N \\l &lt; end\\", '"]; x -> y', "größe {a|b}"]


def texts(markup, tag):
    elements = ElementTree.fromstring(markup).iter()
    return ["".join(each.itertext()).strip() for each in elements if each.tag.rpartition("}")[2] == tag]


def named(name, x):
    class Same(mu.Op):
        def forward(self, x):
            return x

        def backward(self, cotangent, output, x):
            return cotangent

    Same.name = name
    return Same()(x)


def chain(length):
    y = mu.Variable([1.0, 2.0])
    for _ in range(length):
        y = y.reshape(2)
    return y


def picture(tape):
    """Each arrow of the drawing: the first line of its source, its label, and that of its target."""
    groups = [group for group in ElementTree.fromstring(tape.to_svg()).iter() if group.get("class")]
    lines = [(group.get("class"), group[0].text, group.findtext("{*}text", "").strip()) for group in groups]
    boxes = {title: text for role, title, text in lines if role == "node"}
    arrows = [(*title.split("->"), text) for role, title, text in lines if role == "edge"]
    return sorted((boxes[source], text, boxes[target]) for source, target, text in arrows)


def test_a_tensor_shows_its_kind_shape_type_and_values():
    assert texts(mu.Constant([[1, 2]])._repr_html_(), "div") == ["Constant [1, 2] int64[[1 2]]"]
    assert texts(mu.Variable(0.5)._repr_html_(), "div") == ["Variable [] float32, a leaf0.5"]
    assert "[2] float32, from reshape" in chain(1)._repr_html_()
    assert len(mu.Constant(np.ones((500, 500)))._repr_html_()) < 1000


def test_a_stand_in_shows_without_being_read():
    shown = []
    mu.vmap(lambda x: shown.append(x._repr_html_()) or x)(mu.ones(3, 2))
    assert texts(shown[0], "div") == ["Constant [2] float32no elements yet"]


def test_a_model_shows_its_layers():
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU())
    row = ["0", "Linear(in_features=2, out_features=3)", "weight [3, 2], bias [3]", "9 parameters"]
    assert texts(model._repr_html_(), "td")[4:] == [*row, "1", "ReLU()", "", ""]
    assert "9 frozen parameters" in model.freeze()._repr_html_()


@pytest.mark.parametrize("text", AWKWARD)
def test_names_stay_text_in_html(text):
    model = nn.Module()
    model.parts = {text: nn.ReLU()}
    assert f"parts.{text}" in texts(model._repr_html_(), "td")
    result = named(text, mu.Variable(1.0))
    assert f"from {text}" in texts(result._repr_html_(), "div")[0]
    assert text in texts(result.tape._table(), "td")


def test_a_tape_is_a_sequence_that_can_be_copied():
    tape = chain(3).tape
    assert isinstance(tape, mu.Tape) and tape[1:] == (mu.TapeNode("reshape", "unary", (2,)),) * 2
    for other in (copy.deepcopy(tape), pickle.loads(pickle.dumps(tape))):
        assert (other, other._arrows) == (tape, tape._arrows)


@pytest.mark.parametrize("absent", ["package", "program"])
def test_without_graphviz_a_tape_is_a_bounded_table(absent, monkeypatch):
    if absent == "package":
        monkeypatch.setitem(sys.modules, "graphviz", None)
    else:
        monkeypatch.setenv("PATH", "")
    cells = texts(chain(2000).tape._repr_mimebundle_()["text/html"], "td")
    assert (cells[1], cells[-4:]) == ("1,970 earlier operations", ["1999", "reshape", "unary", "[2]"])
    assert len(cells) == 4 * 31


def test_importing_loads_nothing_that_only_notebooks_need():
    code = "import sys, mushin_py as mu; mu.Variable(1.0).tape; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mushin_py._tensor.tape" in loaded
    assert [name for name in loaded if re.match(r"graphviz|IPython|mypy\b|mushin_py._notebook", name)] == []


@pytest.mark.notebooks
def test_a_picture_has_the_operands_and_their_shapes():
    x, w = mu.ones(3, 2), mu.Variable([1.0, 2.0])
    tape = ((x @ w - 1).sum() * w).tape
    assert list(tape._repr_mimebundle_()) == ["image/svg+xml"]
    assert picture(tape) == [
        ("Constant", "[3, 2]", "matmul"),
        ("Variable", "[2]", "matmul"),
        ("Variable", "[2]", "mul"),
        ("matmul", "[3]", "sub"),
        ("mul", "[2]", "result"),
        ("number", "", "sub"),
        ("sub", "[3]", "sum"),
        ("sum", "[]", "mul"),
    ]
    assert picture(w.tape) == [("Variable", "[2]", "result")]
    assert ("exp", "[2]", "sum") in picture(mu.grad(lambda v: v.sum().square())(w.exp()).tape)


@pytest.mark.notebooks
def test_a_picture_is_bounded():
    long = picture(chain(5000).tape)
    assert len(long) == 31 and ("4,970 earlier operations", "[2]", "reshape") in long
    wide = picture(mu.stack([mu.Variable(1.0) for _ in range(200)]).tape)
    assert len(wide) == 7 and ("195 more operands", "", "stack") in wide


@pytest.mark.notebooks
def test_names_stay_text_in_a_picture():
    y = mu.Variable(1.0)
    for name in [*AWKWARD, "a\0b\n", "x" * 1000]:
        y = named(name, y)
    assert {*AWKWARD, r"'a\x00b\n'", "x" * 40 + "…"} <= set(texts(y.tape.to_svg(), "text"))
