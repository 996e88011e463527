"""Small programs, written as text, that read Python's state in every way. They share a few kernels.

Each of `SETTINGS` has its set-up, an expression that gives a number, and a statement that sets it to `v`.
"""

import sys
import types

import numpy as np

import mushin_py as mu

PRELUDE = """
import argparse, collections, contextvars, dataclasses, enum, functools, itertools, operator, os, queue
import random, sys, threading, time, types, weakref
import numpy as np
import mushin_py as mu
from mushin_py import nn, optim
"""

SETTINGS = {
    "global": ("a = 2.0", "a", "a = v"),
    "globals()": ("a0 = 2.0", "globals()['a0']", "a0 = v"),
    "eval": ("a1 = 2.0", "eval('a1')", "a1 = v"),
    "metaclass": ("class Meta(type): n = 2.0\nclass A2(metaclass=Meta): pass", "A2.n", "Meta.n = v"),
    "view": ("a3 = {'n': 2.0}; a4 = a3.values()", "sum(a4)", "a3['n'] = v"),
    "template": ("a5 = argparse.Namespace(zz=2.0)", "float('{0.zz}'.format(a5))", "a5.zz = v"),
    "proxy": ("a6 = argparse.Namespace(n=2.0); a7 = weakref.proxy(a6)", "a7.n", "a6.n = v"),
    "match": (
        "@dataclasses.dataclass\nclass A8: p: float\na8 = A8(2.0)\n"
        "def a9():\n match a8:\n  case A8(n): return n",
        "a9()",
        "a8.p = v",
    ),
    "integer": ("b = 2", "b", "b = int(v)"),
    "global of a helper": ("c = 2.0\ndef c1(): return c\ndef c2(): return c1()", "c2()", "c = v"),
    "swapped helper": ("def d(): return 2.0", "d()", "d = functools.partial(float, v)"),
    "closure": (
        "def pair(n):\n def put(m):\n  nonlocal n; n = m\n return (lambda: n), put\ne, put_e = pair(2.0)",
        "e()",
        "put_e(v)",
    ),
    "default": ("def g(n=2.0): return n", "g()", "g.__defaults__ = (v,)"),
    "mutable default": ("h = [2.0]\ndef h1(*, n=h): return n[0]", "h1()", "h[0] = v"),
    "attribute of a function": ("def fa(): return fa.n\nfa.n = 2.0", "fa()", "fa.n = v"),
    "namespace": ("i = argparse.Namespace(scale=2.0)", "i.scale", "i.scale = v"),
    "replaced namespace": ("j = argparse.Namespace(n=2.0)", "j.n", "j = argparse.Namespace(n=v)"),
    "vars": ("k = argparse.Namespace(kk=2.0)", "sum(vars(k).values())", "k.kk = v"),
    "getattr": ("l = types.SimpleNamespace()", "getattr(l, 'late', 2.0)", "l.late = v"),
    "computed name": ("m = types.SimpleNamespace(w1=2.0)", "getattr(m, 'w%d' % len('a'))", "m.w1 = v"),
    "attrgetter": (
        "ag = types.SimpleNamespace(deep=2.0)\nget_ag = operator.attrgetter('deep')",
        "get_ag(ag)",
        "ag.deep = v",
    ),
    "module": ("config = module('config', 'scale = 2.0')", "config.scale", "config.scale = v"),
    "helper in a module": (
        "tools = module('tools', 'N = 2.0\\ndef n(): return N')",
        "tools.n()",
        "tools.N = v",
    ),
    "local import": (
        "late = module('late_config', 'n = 2.0')\ndef n1():\n from late_config import n\n return n",
        "n1()",
        "late.n = v",
    ),
    "class": ("class O: scale = 2.0", "O.scale", "O.scale = v"),
    "inherited": ("class P0: n = 2.0\nclass P(P0): pass\np = P()", "p.n", "P0.n = v"),
    "shadowed": ("class Q: n = 2.0\nq = Q()", "q.n", "q.n = v"),
    "property": ("class R:\n _n = 2.0\n @property\n def n(self): return self._n\nr = R()", "r.n", "r._n = v"),
    "slots": ("class S: __slots__ = ('n',)\ns = S(); s.n = 2.0", "s.n", "s.n = v"),
    "dataclass": ("@dataclasses.dataclass\nclass T: n: float\nt = T(2.0)", "t.n", "t.n = v"),
    "frozen dataclass": (
        "@dataclasses.dataclass(frozen=True, slots=True)\nclass U: n: float\nu = U(2.0)",
        "dataclasses.astuple(u)[0]",
        "u = U(v)",
    ),
    "named tuple": ("NT = collections.namedtuple('NT', 'n s')\nnt = NT(2.0, '')", "nt.n", "nt = NT(v, '')"),
    "item": ("w1 = {'scale': 2.0}", "w1['scale']", "w1['scale'] = v"),
    "nested": ("w2 = {'a': [0, {'b': 2.0}]}", "w2['a'][1]['b']", "w2['a'][1]['b'] = v"),
    "get": ("w3 = {}", "w3.get('n', 2.0)", "w3['n'] = v"),
    "in": ("w4 = {2}", "max(n for n in range(9) if n in w4)", "w4.clear(); w4.add(int(v))"),
    "iteration": ("w5 = [2.0]", "sum(n for n in w5)", "w5.append(v - sum(w5))"),
    "len": ("w6 = [0, 0]", "len(w6)", "w6[:] = [0] * int(v)"),
    "last": ("w7 = collections.deque([2.0], 3)", "w7[-1]", "w7.append(v)"),
    "keywords": ("w8 = {'n': 2.0}", "(lambda n: n)(**w8)", "w8['n'] = v"),
    "long list": ("w9 = [2.0] * 300", "w9[len(w9) - 2]", "w9[298] = v"),
    "attribute dict": (
        "class AD(dict): __getattr__ = dict.__getitem__\nad = AD(n=2.0)",
        "ad.n",
        "ad['n'] = v",
    ),
    "user dict": ("ud = collections.UserDict(n=2.0)", "ud['n']", "ud['n'] = v"),
    "chain map": ("cm = collections.ChainMap({}, {'n': 2.0})", "cm['n']", "cm.maps[1]['n'] = v"),
    "object as key": (
        "class Key: pass\nkeys = [Key() for _ in range(9)]\nby = dict(zip(keys, range(9)))\nkey = keys[2]",
        "by[key]",
        "key = keys[int(v)]",
    ),
    "enum": ("E = enum.Enum('E', 'a b c d e f g h')\nen = E(2)", "en.value", "en = E(int(v))"),
    "array": ("y1 = np.full(2, 2.0, np.float32)", "y1", "y1[:] = v"),
    "replaced array": ("y2 = np.full(2, 2.0, np.float32)", "y2", "y2 = np.full(2, v, np.float32)"),
    "array in NumPy": ("y3 = np.full((2, 3), 2.0).T", "float(np.median(y3))", "y3[:] = v"),
    "shape": ("y4 = np.zeros(2)", "y4.shape[0]", "y4 = np.zeros(int(v))"),
    "tensor": ("y5 = {'t': mu.Constant([2.0, 2.0]), 's': ''}", "y5['t']", "y5['t'] = mu.Constant([v, v])"),
    "partial": ("z1 = functools.partial(lambda n: n, n=2.0)", "z1()", "z1.keywords['n'] = v"),
    "bound method": (
        "class Z:\n def get(self): return self.n\nz = Z(); z.n = 2.0; z2 = z.get",
        "z2()",
        "z.n = v",
    ),
    "builtin method": ("z3 = {'n': 2.0}; z4 = z3.get", "z4('n')", "z3['n'] = v"),
    "callable": ("class C:\n def __call__(self): return self.n\nz5 = C(); z5.n = 2.0", "z5()", "z5.n = v"),
    "replaced method": (
        "class RM:\n def n(self): return 2.0\nrm = RM()",
        "rm.n()",
        "RM.n = lambda self, v=v: v",
    ),
    "cached getter": (
        "@functools.cache\ndef cg(): return argparse.Namespace(n=2.0)\ncg()",
        "cg().n",
        "cg().n = v",
    ),
    "array of a Module": (
        "class M1(nn.Module):\n def __call__(self): return self.n\nm1 = M1(); m1.n = np.full(2, 2.0, 'f')",
        "m1()",
        "m1.n[:] = v",
    ),
    "long list of a Module": (
        "class M2(nn.Module):\n def __call__(self): return self.n[299]\nm2 = M2(); m2.n = [2.0] * 300",
        "m2()",
        "m2.n[299] = v",
    ),
    "class of a Module": (
        "class M3(nn.Module):\n n = 2.0\n def __call__(self, x): return self.n\nm3 = nn.Sequential(M3())",
        "m3(None)",
        "M3.n = v",
    ),
    "float of a Module": (
        "class M4(nn.Module):\n def __call__(self): return self.n\nm4 = M4(); m4.n = 2.0",
        "m4()",
        "m4.n = v",
    ),
    "settings of a Module": (
        "m5 = nn.Module(); m5.own = argparse.Namespace(n=2.0)",
        "m5.own.n",
        "m5.own.n = v",
    ),
    "environment": ("environ['SCALE'] = '2'", "float(os.environ['SCALE'])", "environ['SCALE'] = str(v)"),
    "whole environment": (
        "environ['WHOLE'] = '2'\ndef of(mapping): return mapping['WHOLE']",
        "float(of(os.environ))",
        "environ['WHOLE'] = str(v)",
    ),
    "context variable": ("cv = contextvars.ContextVar('cv')", "cv.get(2.0)", "cv.set(v)"),
    "thread local": ("tl = threading.local(); tl.n = 2.0", "tl.n", "tl.n = v"),
    "nested jit": ("nj = 2.0\ninner = jit(lambda: nj)", "inner()", "nj = v"),
}

#: The same for what a replay cannot repeat, with a part of the warning in the place of the statement.
EFFECTS = {
    "generator": ("g1 = (float(n) for n in range(99))", "next(g1)", "advances `g1`"),
    "iterator": ("g2 = iter(range(99))", "next(g2)", "advances `g2`"),
    "cycle": ("g3 = itertools.cycle([1.0, 2.0, 3.0])", "next(g3)", "advances `g3`"),
    "slice": ("g4 = itertools.count()", "sum(itertools.islice(g4, 2))", "advances `g4`"),
    "queue": ("g5 = queue.Queue(); [g5.put(n) for n in range(99)]", "g5.get()", "advances `g5`"),
    "pop": ("g6 = list(range(99))", "g6.pop()", "changes `g6"),
    "Python's random": ("random.seed(0)", "random.random()", "random numbers"),
    "NumPy's random": ("np.random.seed(0)", "np.random.rand()", "NumPy's random numbers"),
    "generator of NumPy": ("g7 = np.random.default_rng(0)", "g7.normal()", "random numbers from `g7`"),
    "item": (
        "stats = {'n': 0}\ndef g8(): stats['n'] += 1; return stats['n']",
        "g8()",
        "changes `stats['n']`",
    ),
    "attribute": (
        "class G:\n n = 0.0\n def __call__(self): self.n += 1; return self.n\ng9 = G()",
        "g9()",
        "changes `g9.n`",
    ),
    "global": ("g0 = 0\ndef ga():\n global g0; g0 += 1; return g0", "ga()", "changes `g0`"),
    "array": ("gb = np.zeros(1)\ndef gc(): gb[0] += 1; return gb[0]", "gc()", "changes `gb`"),
    "list": ("gd = []", "(gd.append(1) or len(gd))", "changes `gd`"),
}

X = mu.Constant([1.0, 2.0])


class World:
    """The globals of one program. Its source is in no file, as at a prompt."""

    def __init__(self, source, jit, patch):
        """`patch` is pytest's, or a stand-in for it."""

        def module(name, text):
            made = types.ModuleType(name)
            exec(text, vars(made))
            patch.setitem(sys.modules, name, made)
            return made

        class Environment:
            def __setitem__(self, key, value):
                patch.setenv(key, value)

        self.names = {"__name__": "__main__", "jit": jit, "module": module, "environ": Environment(), "X": X}
        self.run(PRELUDE)
        self.run(source)

    def run(self, source, **names):
        self.names.update(names)
        exec(compile(source, "<program>", "exec"), self.names)

    def value(self, expression):
        return np.asarray(eval(expression, self.names)).tolist()
