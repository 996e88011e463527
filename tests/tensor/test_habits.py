"""A PyTorch habit gets Python's own error, with the spelling here, at run time and from the checker."""

import ast
import copy
import inspect
import math
import pickle
import re

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn, optim
from mushin_py._check.program import check
from mushin_py._tensor import spellings

PRELUDE = "import mushin_py as mu; x = mu.Variable(mu.ones(2, 3)); "
HABITS = {
    AttributeError: {
        "x.detach()": "x.freeze()",
        "x.view(6)": "x.reshape(",
        "x.numel()": "x.size",
        "x.float()": "x.astype(mu.float32)",
        "x.to('cuda')": "x.astype(dtype)",
        "x.cpu()": "one device",
        "x.contiguous()": "leave it out",
        "x.requires_grad": "isinstance(x, mu.Variable)",
        "x.masked_fill(x > 0, 0)": "mu.where(mask, value, x)",
        "x.gather(0, x)": "take_along_axis",
        "x.expand(4, 2, 3)": "broadcast_to",
        "x.add_(1)": "x + y",
        "x.relu_()": "x.assign(result)",
        "x.data": "x.freeze()",
        "x.grad = None": "zero_grad",
        "x.data = x": "x.assign(value)",
        "x.requires_grad = False": "freeze_parameters",
        "x.topk(1).indices": "values, indices = x.topk(k)",
        "x.sort().values": "x.argsort(axis)",
        "mu.tensor([1])": "mu.Constant(data)",
        "mu.cat([x, x])": "mu.concat",
        "mu.no_grad()": "model.freeze()",
        "mu.matmul(x, x.T)": "x @ y",
        "mu.exp(x)": "x.exp(",
        "mu.manual_seed(0)": "mu.seed(n)",
        "mu.long": "mu.int64",
    },
    TypeError: {
        "x.size(0)": "x.shape[0]",
        "x.sum(dim=0)": "`axis=`",
        "x.mean(0, keepdim=True)": "`keepdims=`",
        "x.softmax(dim=-1)": "`axis=`",
        "x.flatten(start_dim=1)": "`start=`",
        "x.std(unbiased=True)": "ddof=1",
        "x.min(1)": "x.min(axis=axis)",
        "x.sum().backward(retain_graph=True)": "leave it out",
        "mu.concat([x, x], dim=1)": "`axis=`",
        "mu.randn(3, requires_grad=True)": "x.unfreeze()",
        "mu.zeros(3, device='cpu')": "one device",
        "mu.Constant([1.0], requires_grad=True)": "mu.Variable(data)",
    },
}


def findings(source):
    verdict = check("program.py", source)
    assert not verdict.faults
    return verdict.findings


@pytest.mark.parametrize(("kind", "code"), [(kind, code) for kind in HABITS for code in HABITS[kind]])
def test_the_error_gives_the_spelling(kind, code):
    with pytest.raises(kind, match=re.escape(HABITS[kind][code])) as caught:
        exec(PRELUDE + code, {})
    (finding,) = findings(PRELUDE + code)
    assert caught.type is kind and finding.code == "spelling" and HABITS[kind][code] in finding.message


def test_the_checker_finds_habits_in_a_model_that_nothing_calls():
    source = """from mushin_py import nn
class Net(nn.Module):
    def __init__(self):
        self.a = nn.Linear(3, 4)
    def __call__(self, x):
        self.a(x).view(-1)
        self.a(x).size(0)
        return self.a(x).sum(dim=1)
"""
    assert [finding.place.line for finding in findings(source)] == [6, 7, 8]


@pytest.mark.parametrize(
    "code",
    [
        "y = x.detach() if hasattr(x, 'detach') else getattr(x, 'data', x)",
        "\ntry:\n    x.cpu()\nexcept AttributeError:\n    pass",
        "y = mu.cat([x]) if hasattr(mu, 'cat') else x",
        "import torch\nif isinstance(x, torch.Tensor):\n    x.detach()",
        "import torch\ndef f(x):\n    if not torch.is_tensor(x):\n        return x\n    return x.cpu()\nf(x)",
        "import torch; torch.ones(2).view(2).size(0); x.numpy().view(); x.numpy().data",
    ],
)
def test_the_checker_lets_guarded_habits_pass(code):
    assert findings(PRELUDE + code) == []


def test_what_worked_is_as_it_was():
    x = mu.ones(2, 3)
    assert not hasattr(x, "view") and not hasattr(mu, "cat") and not {"view", "data"} & set(dir(x))
    assert type(x.size) is int and list(inspect.signature(x.sum).parameters) == ["axis", "keepdims"]
    assert pickle.loads(pickle.dumps(mu.stack)) is mu.stack and type(copy.copy(x.topk(1))) is tuple
    with pytest.raises(AttributeError, match=r"^'Constant' object has no attribute 'absent'$"):
        _ = x.absent
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'absent'$"):
        x.sum(absent=1)
    with pytest.raises(AttributeError, match="does not depend on any Variable"):
        x.backward()


def suggestions():
    tables = spellings.ATTRIBUTES, spellings.ASSIGNMENTS, spellings.NAMES, spellings.KEYWORDS
    advice = [text for table in tables for text in table.values()]
    advice += [spellings.SIZE_CALLED, spellings.PAIR_NAMED, spellings.EXTREMUM]
    return {code for text in advice for code in re.findall("`(.*?)`", text)}


def test_every_suggested_spelling_exists_and_takes_those_arguments():
    x, model = mu.Variable(mu.ones(2, 3)), nn.Linear(1, 1)
    known = {"x": x, "y": x, "mu": mu, "nn": nn, "optim": optim, "np": np, "math": math, "model": model}
    known |= {"optimizer": optim.SGD([x]), "index": 0, "p": 1}
    for code in suggestions():
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Attribute):
                eval(ast.unparse(node), known)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                keywords = dict.fromkeys(keyword.arg for keyword in node.keywords)
                inspect.signature(eval(ast.unparse(node.func), known)).bind(*node.args, **keywords)
    assert len(suggestions()) > 100


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("mu.fft.rfft(x, dim=-1)", "`axis=`"),
        ("mu.fft.rfft2(x, dim=(0, 1))", "`axes=`"),
        ("mu.linalg.solve_triangular(x, x, upper=False)", "`lower=True`"),
        ("mu.linalg.norm(x)", "x.norm"),
        ("x.logdet()", "slogdet"),
        ("mu.cfloat", "complex64"),
        ("x @ sparse.eye(2).tocsr()", "from_scipy"),
        ("nn.Linear(2, 2)(mu.sparse.from_scipy(sparse.eye(2)))", "layer.weight.T"),
    ],
)
def test_scientific_habits(code, advice):
    from scipy import sparse

    with pytest.raises((TypeError, AttributeError), match=advice):
        eval(code, {"mu": mu, "nn": nn, "x": mu.eye(2), "sparse": sparse})
