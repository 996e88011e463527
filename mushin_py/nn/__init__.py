"""Modules, layers and losses, with PyTorch's arguments, initial values, layouts and keys."""

from mushin_py.nn._buffer import Buffer
from mushin_py.nn._linear import Embedding, Linear
from mushin_py.nn._losses import binary_cross_entropy_with_logits, cross_entropy, l1_loss, mse_loss, nll_loss
from mushin_py.nn._module import Frozen, Module

__all__ = [
    "Buffer",
    "Embedding",
    "Frozen",
    "Linear",
    "Module",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "l1_loss",
    "mse_loss",
    "nll_loss",
]
