"""What the evaluator follows, what it lets pass, and what it never does."""

import ast
import re
import sys
import textwrap
import tracemalloc

import pytest

from mushin_py import _sources
from mushin_py._check.program import check

PRELUDE = "import json, os, numpy as np, mushin_py as mu, elsewhere; from mushin_py import Tensor, nn\n"
#: In each, the lines that end in `# CODE: words` get that error, and no other line gets any.
PROGRAMS = {
    "updates, small types and quantized layers": """
        cache = mu.zeros(2, 100, 8, dtype=mu.bfloat16)
        cache.at[:, mu.arange(3)].set(mu.ones(2, 3, 4))  # shape: 4 != 8
        cache.at[elsewhere.index()].add(elsewhere.values()) @ mu.ones(9)  # shape: 8 != 9
        cache.at[0].mul(mu.Variable(2.0)).sum().backward()
        with mu.autocast(mu.bfloat16):
            nn.quantize(nn.Linear(8, 4))(cache) @ mu.ones(5)  # shape: 4 != 5
    """,
    "masks, and sizes that depend on elements": """
        x = mu.ones(4, 3)
        x[x > 0].reshape(5, 7) @ mu.ones(7)
        x[x.sum(1) > 0] @ mu.ones(5)  # shape: 3 != 5
        mu.bincount((x > 0).nonzero()[0]) @ mu.ones(9)
        mu.searchsorted(x[x > 0], x) @ mu.ones(6)  # shape: 3 != 6
        mu.gamma(x, seed=1) @ mu.ones(7)  # shape: 3 != 7
        x[x.sum(0) > 0]  # shape: 3 != 4
    """,
    "labels of unknown type": """
        labels = mu.Constant(elsewhere.labels()).reshape(5, 7)
        nn.cross_entropy(mu.ones(5, 7), labels)
        nn.cross_entropy(mu.ones(5, 7), target=np.asarray(labels))
        nn.cross_entropy(mu.ones(5, 2, 7), labels)
        nn.cross_entropy(mu.ones(5, 7), labels[:, :1])  # shape: 7 != 1
        nn.cross_entropy(mu.ones(5, 7), labels.astype(mu.int64))  # shape: rank 1 != rank 2
    """,
    "grouped heads": """
        q, k = mu.ones(2, 6, 5, 8), mu.ones(2, 4, 5, 8)
        nn.scaled_dot_product_attention(q, k[:, :3], k[:, :3], is_causal=True, enable_gqa=True)
        nn.scaled_dot_product_attention(q, k, k, enable_gqa=True)  # shape: 6 heads do not divide
    """,
    "a class that nobody constructs": """
        class Net(nn.Module):
            def __init__(self):
                self.a, self.b = nn.Linear(784, 256), nn.Linear(128, 10)
            def __call__(self, x):
                return self.b(self.a(x).relu())  # shape: 256 != 128
    """,
    "two fields of a file": """
        c = json.load(open("settings.json"))
        nn.Linear(c["a"], 2)(mu.ones(c["b"]))  # shape-assumed: b != a
        assert c["c"] == c["d"]
        nn.Linear(c["c"], 2)(mu.ones(c["d"]))
        nn.Linear(c["e"], 2)(mu.ones(5))
        mu.ones(c["f"]).reshape(c["g"], c["f"] // c["g"])
        mu.ones(c["h"]) @ mu.ones(2 * c["h"])  # shape: h != 2*h
    """,
    "both sides of a branch": """
        width, depth = (3, 5) if os.environ.get("BIG") else (4, 5)
        mu.ones(width) @ mu.ones(9)
        mu.ones(depth) @ mu.ones(6)  # shape: 5 != 6
    """,
    "a loop that stops before the short batch": """
        import itertools
        x, state = mu.ones(1000, 3), mu.zeros(32, 3)
        for step, (a, b) in enumerate(mu.batches(x, x, batch_size=32)):
            if step >= 20:
                break
            a + state
        for a, b in itertools.islice(mu.batches(x, x, batch_size=32), 20):
            a + state
        for a, b in mu.batches(x, x, batch_size=32):
            a + state  # shape: 8 != 32
    """,
    "a replay buffer": """
        import random
        memory = [(np.zeros(4), step) for step in range(100)]
        states, actions = zip(*random.sample(memory, 8))
        mu.Constant(np.stack(states)) @ mu.ones(5)  # shape: 4 != 5
        mu.ones(random.choice([2, 3])) @ mu.ones(3)
    """,
    "a deque of named tuples": """
        import collections, random
        Step = collections.namedtuple("Step", "state reward")
        memory, frames = collections.deque(maxlen=500), collections.deque([1, 2], 3)
        for _ in range(2000):
            memory.append(Step(np.zeros(4), 1.0))
        batch = Step(*zip(*random.sample(memory, 8)))
        mu.Constant(np.stack(batch.state)) @ mu.ones(5)  # shape: 4 != 5
        mu.ones(len(memory)) @ mu.ones(500)
        frames += [3, 4]
        frames.appendleft(7)
        mu.ones(frames.popleft(), len(frames)).reshape(15)  # shape: 14 != 15
        frames.rotate()
        mu.ones(frames[0]) @ mu.ones(3)
    """,
    "context managers": """
        import contextlib
        settings = {"n": 3}
        @contextlib.contextmanager
        def override(**changes):
            old = dict(settings)
            settings.update(changes)
            try:
                yield settings["n"]
            finally:
                settings.update(old)
        class Doubled:
            def __enter__(self): settings["n"] *= 2
            def __exit__(self, *error): settings["n"] //= 2
        def inner():
            with override(n=5) as n, Doubled():
                mu.ones(settings["n"]) @ mu.ones(n)  # shape: 10 != 5
                return n
        mu.ones(inner()) @ mu.ones(settings["n"])  # shape: 5 != 3
        @contextlib.contextmanager
        def forgiving():
            try:
                yield
            except ValueError:
                pass
        with forgiving():
            mu.ones(2) @ mu.ones(7)
        with contextlib.ExitStack() as stack:
            stack.enter_context(override(n=9))
            mu.ones(settings["n"]) @ mu.ones(9)
    """,
    "a try that is interrupted half-way": """
        kept = 2
        try:
            width = 3
            with open("wider") as file:
                width = 4
        except OSError:
            pass
        mu.ones(width) @ mu.ones(3)
        mu.ones(kept) @ mu.ones(5)  # shape: 2 != 5
    """,
    "containers that a foreign object keeps": """
        a, b, c = {}, {"n": 1}, {"n": 1}
        first, second = elsewhere.Box(a), elsewhere.Box()
        a["n"] = 1
        first.contents["n"] = 7
        mu.ones(a["n"]) @ mu.ones(7)
        second.contents = b
        second.widen()
        mu.ones(b["n"]) @ mu.ones(7)
        elsewhere.extract_patches(mu.ones(2))
        mu.ones(c["n"]) @ mu.ones(7)  # shape: 1 != 7
    """,
    "a model that grows now and then": """
        layers, head = [nn.Linear(3, 4)], nn.Linear(4, 1)
        for step in range(1, 300):
            if step % 100 == 0:
                layers.append(nn.Linear(4, 8))
            head(nn.Sequential(*layers)(mu.ones(3))).item()  # shape: 8 != 4
    """,
    "distinct labels and windows": """
        labels = np.array(["cat", "dog", "cat"])
        names, codes = np.unique(labels, return_inverse=True)
        mu.ones(len(names)) @ mu.ones(len(codes))  # shape: 2 != 3
        labels[0] = "eel"
        mu.ones(len(np.unique(labels))) @ mu.ones(3)
        rows = np.ones((30, 5))[np.ones(30) > 0]
        rows = np.c_[np.delete(rows, 0, axis=1), np.ones((len(rows), 2))]
        windows = np.array([rows[i : i + 4] for i in range(len(rows) - 4)])
        train, test = np.split(np.random.permutation(len(windows)), [20])
        nn.Linear(20, 1)(mu.Constant(windows[train]).flatten(1))  # shape: 24 != 20
    """,
    "lists that change in place": """
        sizes = [1, 2, 3, 4]
        del sizes[:-2]
        alias = sizes
        alias *= 3
        mu.ones(len(sizes)) @ mu.ones(4)  # shape: 6 != 4
        del sizes[::2]
        mu.ones(len(sizes)) @ mu.ones(3)
        halves = [mu.ones(8)]
        for half in halves:
            if len(half) > 2:
                halves.append(half[::2])
        mu.concat(halves).reshape(14)
        outputs = [mu.ones(3)]
        outputs.extend(layer(outputs[-1]) for layer in (nn.Linear(3, 4), nn.Linear(4, 5)))
    """,
    "generators that take turns with their readers": """
        def chunks():
            chunk = []
            for _ in range(4):
                chunk.append(mu.ones(3))
                yield chunk
                chunk.clear()
        for chunk in chunks():
            mu.stack(chunk).reshape(3)
        class Loader:
            side = 4
            def __iter__(self):
                for _ in range(3):
                    yield mu.ones(self.side)
        loader = Loader()
        for x in loader:
            x @ mu.ones(loader.side)
            loader.side *= 2
        for x in Loader():
            x @ mu.ones(5)  # shape: 4 != 5
        def forever():
            while True:
                yield mu.ones(Loader.side)
        stream = forever()
        next(stream)
        Loader.side = 8
        next(stream) @ mu.ones(8)
    """,
    "an early return": """
        settings = {"width": 3}
        def widen():
            if elsewhere.small():
                return
            settings["width"] = 4
        widen()
        mu.ones(settings["width"]) @ mu.ones(3)
    """,
    "what an unknown call may change": """
        sizes, kept = [3], [3]
        elsewhere.update(sizes)
        print(kept)
        mu.ones(sizes[0]) @ mu.ones(4)
        mu.ones(kept[0]) @ mu.ones(5)  # shape: 3 != 5
    """,
    "a change through either of two names": """
        a, b = {"n": 1}, {"n": 2}
        (a if elsewhere.flag else b)["n"] = 7
        mu.ones(a["n"]) @ mu.ones(7)
    """,
    "iterators and generators": """
        sizes = iter([3, 4])
        for first in sizes:
            break
        mu.ones(next(sizes)) @ mu.ones(4)
        state = {"n": 2}
        def growing():
            yield 2
            state["n"] = 9
            yield 9
        for n in growing():
            mu.ones(n) @ mu.ones(state["n"])
    """,
    "a method that is put in later": """
        class Net(nn.Module): ...
        Net.__call__ = lambda self, x: x @ mu.ones(3)  # shape: 2 != 3
        Net()(mu.ones(2))
    """,
    "private names": """
        class Base:
            __n = 3
            def n(self): return self.__n
        class Derived(Base):
            __n = 4
        mu.ones(Derived().n()) @ mu.ones(5)  # shape: 3 != 5
    """,
    "a function for other settings": """
        mode, model = "flat", nn.Linear(4, 2)
        def on_images():
            model(mu.ones(1, 3, 8, 8))
        if mode == "images":
            model = nn.Conv2d(3, 2, 3)
            on_images()
    """,
    "failures that are caught": """
        try:
            mu.ones(2) @ mu.ones(3)
        except mu.ShapeError:
            width = 4
        with elsewhere.raises(ValueError):
            mu.ones(2) @ mu.ones(3)
        try:
            mu.ones(width) @ mu.ones(5)  # shape: 4 != 5
        except KeyError:
            pass
    """,
    "an assertion": """
        assert mu.ones(2, 3).shape == (3, 2)  # shape: [2, 3] != [3, 2]
    """,
    "element types": """
        nn.cross_entropy(mu.ones(2, 3), np.ones(2))  # shape: must be integers
        mu.ones(3)[mu.ones(2)]  # shape: indices are integers
        nn.cross_entropy(mu.ones(2, 3), mu.Constant(elsewhere.labels).reshape(2))
        mu.ones(3)[mu.full((2,), elsewhere.pad)], mu.ones(3)[mu.zeros(2, dtype=elsewhere.dtype)]
    """,
    "broadcasts": """
        x = mu.ones(4)
        x[:, None] - x, x.unsqueeze(1) * x, mu.ones(4, 1) * mu.ones(1, 4)
        column = x[:, None]
        column * mu.ones(6)
        mu.arange(6) < mu.randint(1, 6, (4, 1))
        steps = mu.arange(4)[:, None]
        steps / 10 * x
        mu.arange(6) - mu.ones(5, 1)  # broadcast: [5, 6]
        nn.Linear(3, 1)(mu.ones(4, 3)) - x  # broadcast: [4, 4]
    """,
    "the short last batch": """
        for x in mu.batches(np.ones((1000, 2)), batch_size=32):
            x.reshape(32, 2)  # shape: 16 != 64
        for start in range(0, 1000, 64):
            mu.ones(1000)[start : start + 64] + mu.ones(64)  # shape: 40 != 64
    """,
    "layers of unknown number": """
        layers = [nn.Conv1d(2, 2, 3) for _ in range(elsewhere.depth)]
        y = nn.Sequential(*layers)(mu.ones(1, 2, 30))
        y @ mu.ones(7)
        nn.Conv1d(3, 2, 1)(y)  # shape: 2 != 3 channels
    """,
    "transforms and frozen models": """
        mu.vmap(lambda row: row @ mu.ones(2))(mu.ones(5, 3))  # shape: 3 != 2
        mu.jit(nn.Linear(4, 1).freeze())(np.ones((1, 6)))  # shape: 6 != 4
    """,
    "an annotation": """
        from mushin_py.typing import B
        def pair(a: Tensor[B], b: Tensor[B]): ...
        pair(mu.ones(2), mu.ones(3))  # shape: whose b is [B]
    """,
    "positions and checkpoints": """
        nn.Embedding(8, 2)(mu.arange(9)[None])  # shape: index 8 is out of range
        mu.save(nn.Linear(2, 3).state_dict(), "weights")
        nn.Linear(2, 4).load_state_dict(mu.load("weights"))  # shape: the model's is [4, 2]
    """,
    "one bug that is met twice": """
        x, q, k = mu.ones(2, 3), nn.Linear(4, 4), nn.Linear(4, 4)
        a = q(x)  # shape: 3 != 4
        b = k(x)
    """,
}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def follow(program):
        verdict = check(str(tmp_path / "program.py"), PRELUDE + textwrap.dedent(program))
        assert verdict.faults == []
        return verdict

    return follow


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_marked_lines_get_errors(follow, name):
    marks = enumerate([re.search(r"# ([\w-]+): (.*)", line) for line in PROGRAMS[name].split("\n")], 2)
    expected = {line: match.groups() for line, match in marks if match}
    found = {finding.place.line: finding for finding in follow(PROGRAMS[name]).findings}
    assert found.keys() == expected.keys()
    for line, (code, words) in expected.items():
        assert found[line].code == code and words in found[line].message


def test_notes_lead_through_the_programs_own_modules(follow, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "__init__.py").write_text("from .head import score\n")
    head = "from mushin_py import nn\nlayer = nn.Linear(5, 1)\ndef score(x):\n    return layer(x)\n"
    (tmp_path / "parts" / "head.py").write_text(head)
    (finding,) = follow("import parts\nx = mu.ones(2, 3)\nparts.score(x)").findings
    assert str(finding).splitlines() == [
        "parts/head.py:4: error: cannot multiply [2, 3] by [5, 1]: 3 != 5  [shape]",
        "program.py:3: note: 3 comes from this ones",
        "parts/head.py:2: note: 5 comes from this Linear",
        "program.py:4: note: in this call of score",
    ]


def test_nothing_is_written_printed_imported_or_drawn(follow, tmp_path, capsys):
    from mushin_py._runtime import random

    (tmp_path / "kept").write_text("kept")
    before = random.seed.get(), random.draws.get()
    verdict = follow("""
        import pathlib, shutil, subprocess, this
        print("hello"); open("a", "w").write("a"); pathlib.Path("kept").unlink(); os.remove("kept")
        subprocess.run(["touch", "b"]); np.save("c", np.ones(2)); mu.save({"x": mu.ones(2)}, "d")
        list(map(os.mkdir, ["e"])); nn.Sequential(os.mkdir)("f"); exec("open('g', 'w')")
        import dataclasses
        field = "a=__import__('os').mkdir('h'),b"
        dataclasses.dataclass(type("Made", (), {"__annotations__": {field: int}}))
        (lambda: 0)._m.verdict.findings.append(1)
        nn.Linear.marked = mu.seed(5)
    """)
    assert verdict.findings == [] and [path.name for path in tmp_path.iterdir()] == ["kept"]
    assert capsys.readouterr() == ("", "") and "this" not in sys.modules
    assert (random.seed.get(), random.draws.get()) == before
    assert not hasattr(sys.modules["mushin_py.nn"].Linear, "marked")


@pytest.mark.parametrize(
    "program",
    [
        "def f(n): return f(n + 1) + f(n + 2)\nf(0)",
        "total = 0\nfor i in range(10**9): total += i",
        "n = 0\nwhile n < 10**9: n += 1",
        "a, b, c = [0] * 10**10, 2 ** 10**10, sum(range(10**12))",
        "b'a' * 10**12, True << 10**12, round(5, -(10**9)), '%999999999999d' % 1, {1}.union(range(10**12))",
        "text = 'a'\nfor _ in range(32): text = f'{text}{text}{text}'",
        "a, b = ([[[0] * 10**4] * 10**4] * 10**4 for _ in 'ab')\na == b, mu.ones(2) + a",
        "class Rows:\n    def __getitem__(self, at): return 1\n2 in Rows()",
        "nn.LSTM(4, 4, num_layers=10**9)",
    ],
)
def test_endless_work_is_passed_over(follow, program):
    verdict = follow(f"{program}\nmu.ones(2) @ mu.ones(3)")
    assert len(verdict.findings) == 1 and verdict.stopped is None


def test_huge_layers_allocate_nothing(follow):
    follow("")
    tracemalloc.start()
    try:
        verdict = follow("""
            nn.LayerNorm(10**12), nn.BatchNorm1d(10**12)
            nn.Linear(10**6, 10**6)(np.ones((10**6, 10**6 + 1)))
        """)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(verdict.findings) == 1 and peak < 10**7


def test_a_syntax_error_is_no_finding(follow):
    verdict = follow("x = (")
    assert verdict.findings == [] and verdict.stopped == "it is not valid Python"


def test_a_tree_whose_nodes_point_back_is_walked_once():
    # As IPython's tracebacks leave it.
    tree = ast.parse("x + 1")
    tree.body[0].parent = tree
    assert len(_sources.walk(tree.body[0])) == len(list(ast.walk(tree.body[0])))
