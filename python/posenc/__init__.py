"""Positional encodings and fused attention for the CPU, on NumPy arrays and torch tensors.

    out = posenc.attention(q, k, v, posenc.Alibi(8), causal=True)

Names are those of the C++ library. Bad input raises ValueError.
"""

import importlib

import posenc._core as _core
from posenc import scaling
from posenc._after_import import after_import
from posenc._attention import attention, attention_weights, merge
from posenc._caches import KvCache, PagedKvCache
from posenc._config import Config, Layer, LayerInfo, TableInfo, parse_config, read_config
from posenc._convolution import PositionalConvolution
from posenc._core import (
    GridLayout,
    KerpleForm,
    Pairing,
    PoolFull,
    Resampling,
    RopePlacement,
    SinusoidalLayout,
    T5Direction,
    active_instruction_set,
)
from posenc._encoding import Compose, Encoding, Needs, NoEncoding
from posenc._encodings.additive import (
    Absolute,
    Alibi,
    DistanceBias,
    Fire,
    Forgetting,
    GatedT5Bias,
    Inkling,
    Kerple,
    Sinusoidal,
    T5Bias,
    alibi_slopes,
)
from posenc._encodings.grids import (
    GridBias,
    GridRope,
    GridSinusoidal,
    GridVectors,
    PatchGrid,
    grid_ids,
    resample_table,
)
from posenc._encodings.rotary import (
    DualChunk,
    LearnedRope,
    ReRope,
    Rope,
    RopeAxes,
    SelectiveRope,
    SelfExtend,
    TableRope,
    XPos,
    axial_rope,
)
from posenc._encodings.scales import (
    LogNQueryScale,
    QkGain,
    QkNorm,
    ScalableSoftmax,
    SteppedQueryScale,
)
from posenc._encodings.vectors import Cope, Deberta, Shaw, TransformerXl
from posenc._mask import Mask
from posenc._sdpa import scaled_dot_product_attention
from posenc._stages import embed, encode_keys, encode_queries, shift_keys

__version__ = ".".join(map(str, _core.version))

after_import("torch", lambda: importlib.import_module("posenc._torch"))

# fmt: off
__all__ = [
    "Absolute", "Alibi", "Compose", "Config", "Deberta", "DistanceBias", "DualChunk", "Encoding",
    "Forgetting", "GatedT5Bias", "GridBias", "GridLayout", "GridRope", "GridSinusoidal",
    "GridVectors", "Inkling", "Kerple", "KerpleForm", "KvCache", "Layer", "LayerInfo",
    "LogNQueryScale", "Mask", "NoEncoding", "PagedKvCache", "Pairing", "PatchGrid", "PoolFull",
    "ReRope", "Rope", "RopeAxes", "RopePlacement", "SelfExtend", "Shaw", "Sinusoidal",
    "SinusoidalLayout", "SteppedQueryScale", "T5Bias", "T5Direction", "TableInfo", "TableRope",
    "TransformerXl", "XPos", "active_instruction_set", "alibi_slopes", "attention",
    "attention_weights", "axial_rope", "embed", "encode_keys", "encode_queries", "grid_ids",
    "parse_config", "read_config", "scaling", "Needs", "PositionalConvolution", "Resampling",
    "merge", "resample_table", "scaled_dot_product_attention", "shift_keys", "Cope", "Fire",
    "LearnedRope", "QkGain", "QkNorm", "ScalableSoftmax", "SelectiveRope",
]
# fmt: on
