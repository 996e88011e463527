"""Modules, layers and losses, with PyTorch's arguments, initial values, layouts and keys."""

from typing import TYPE_CHECKING

from mushin_py.nn import _habits, init
from mushin_py.nn._activations import (
    ELU,
    GELU,
    GLU,
    Hardswish,
    Identity,
    LeakyReLU,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    glu,
    prelu,
)
from mushin_py.nn._adapters import lora_state_dict, merge_lora, with_lora, with_saved_lora
from mushin_py.nn._adaptive_pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from mushin_py.nn._attention import MultiheadAttention
from mushin_py.nn._bags import EmbeddingBag, embedding_bag
from mushin_py.nn._buffer import Buffer
from mushin_py.nn._cache import KVCache
from mushin_py.nn._cells import GRUCell, LSTMCell, RNNCell
from mushin_py.nn._containers import Flatten, Sequential
from mushin_py.nn._convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from mushin_py.nn._convolving import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from mushin_py.nn._ctc import ctc_loss
from mushin_py.nn._distances import (
    CosineSimilarity,
    cosine_embedding_loss,
    cosine_similarity,
    huber_loss,
    kl_div,
    smooth_l1_loss,
)
from mushin_py.nn._dot_product import scaled_dot_product_attention
from mushin_py.nn._dropout import Dropout, dropout
from mushin_py.nn._freezing import freeze_parameters, unfreeze_parameters
from mushin_py.nn._functional import functional_call
from mushin_py.nn._grid_sampling import grid_sample
from mushin_py.nn._group_normalization import (
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    group_norm,
    instance_norm,
)
from mushin_py.nn._initial_values import skip_init
from mushin_py.nn._interpolation import Upsample, interpolate
from mushin_py.nn._linear import Embedding, Linear
from mushin_py.nn._lora import LoRA
from mushin_py.nn._losses import binary_cross_entropy_with_logits, cross_entropy, l1_loss, mse_loss, nll_loss
from mushin_py.nn._module import Frozen, Module
from mushin_py.nn._normalization import BatchNorm1d, BatchNorm2d, BatchNorm3d, LayerNorm, RMSNorm, layer_norm
from mushin_py.nn._pixels import PixelShuffle, PixelUnshuffle, pixel_shuffle, pixel_unshuffle
from mushin_py.nn._pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)
from mushin_py.nn._quantization import quantize
from mushin_py.nn._recurrent import GRU, LSTM, RNN
from mushin_py.nn._rotary import rotary_embedding
from mushin_py.nn._sampling import sample
from mushin_py.nn._transformer import (
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from mushin_py.nn._window_pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)

__all__ = [
    "ELU",
    "GELU",
    "GLU",
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Buffer",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "CosineSimilarity",
    "Dropout",
    "Embedding",
    "EmbeddingBag",
    "Flatten",
    "Frozen",
    "GRUCell",
    "GroupNorm",
    "Hardswish",
    "Identity",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "KVCache",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LoRA",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Mish",
    "Module",
    "MultiheadAttention",
    "PReLU",
    "PixelShuffle",
    "PixelUnshuffle",
    "RMSNorm",
    "RNNCell",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Upsample",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "ctc_loss",
    "dropout",
    "embedding_bag",
    "freeze_parameters",
    "functional_call",
    "glu",
    "grid_sample",
    "group_norm",
    "huber_loss",
    "init",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "lora_state_dict",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "merge_lora",
    "mse_loss",
    "nll_loss",
    "pixel_shuffle",
    "pixel_unshuffle",
    "prelu",
    "quantize",
    "rotary_embedding",
    "sample",
    "scaled_dot_product_attention",
    "skip_init",
    "smooth_l1_loss",
    "unfreeze_parameters",
    "with_lora",
    "with_saved_lora",
]

if not TYPE_CHECKING:
    __getattr__ = _habits.missing_name
    _habits.advise_on_keywords(globals())
