"""Optimizers, learning-rate schedules, gradient clipping and loss scaling, with PyTorch's arguments."""

from mushin_py.optim import lr_scheduler
from mushin_py.optim._algorithms import SGD, Adam, AdamW, RAdam, RMSprop
from mushin_py.optim._clipping import clip_grad_norm_
from mushin_py.optim._groups import ParameterGroup
from mushin_py.optim._lbfgs import LBFGS
from mushin_py.optim._optimizer import Optimizer
from mushin_py.optim._scaling import GradScaler

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "GradScaler",
    "Optimizer",
    "ParameterGroup",
    "RAdam",
    "RMSprop",
    "clip_grad_norm_",
    "lr_scheduler",
]
