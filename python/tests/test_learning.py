"""Encodings that learn, and real positions, against their formulas in torch and its autograd."""

import copy
import pickle

import numpy as np
import posenc
import pytest
import torch
import transformers
from posenc import Pairing
from torch.autograd import grad
from torch.testing import assert_close

HEADS, KV_HEADS, TOKENS, DIM = 4, 2, 150, 16
AT = torch.arange(TOKENS, dtype=torch.float64)
SECONDS = (AT * 0.37 + AT.sin() + 1).abs()
GRID = torch.stack([AT // 10 + 0.25, AT % 10 * 1.5, SECONDS])[None]
FUTURE = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)


def ladder(width):
    return 1e4 ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)


def for_queries(x):
    return x.repeat_interleave(HEADS // x.shape[-3], -3)


def turned(x, angles, adjacent=False):
    pairs = (x[..., ::2], x[..., 1::2]) if adjacent else x.chunk(2, -1)
    z = torch.complex(*pairs) * torch.exp(1j * angles)
    return torch.view_as_real(z).flatten(-2) if adjacent else torch.cat([z.real, z.imag], -1)


def products(q, k):
    return (q @ for_queries(k).mT / DIM**0.5).masked_fill(FUTURE, -torch.inf)


def rotated(q, k, angles, adjacent=False):
    return products(turned(q, for_queries(angles), adjacent), turned(k, angles, adjacent))


def hunyuan(q, k, query_gain, key_gain):
    q, k = (turned(x, AT[:, None] * ladder(DIM)) for x in (q, k))
    q, k = (x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    return products(q * query_gain, k * key_gain)


def fire(q, k, hidden_weight, hidden_bias, output_weight, output_bias, c, threshold):
    reach = torch.maximum(AT, (70 * threshold).abs())[:, None]
    x = (c * (AT[:, None] - AT)).abs().log1p() / ((c * reach).abs().log1p() + 1e-6)
    bias = (x[..., None] @ hidden_weight.T + hidden_bias).relu() @ output_weight.T + output_bias
    return products(q, k) + bias.permute(2, 0, 1)


def cope(q, k, table):
    scores = products(q, k)
    counts = scores.sigmoid().flip(-1).cumsum(-1).flip(-1).clamp(max=len(table) - 1)
    # Each row's weight is a tent around its own number.
    tents = (1 - (counts[..., None] - torch.arange(len(table))).abs()).relu()
    return scores + torch.einsum("bhijp,bhip->bhij", tents, q @ table.T / 4)


ANGLES = (1, KV_HEADS, TOKENS, DIM // 2)
ROPE = posenc.Rope(DIM, Pairing.halves)

# The shapes of what learns, the call's arguments from those, and the scores.
CASES = {
    "learned rope": (
        [(1, 1, DIM // 2)],
        lambda f: {"encoding": posenc.LearnedRope(f, Pairing.halves), "key_positions": SECONDS},
        lambda q, k, f: rotated(q, k, SECONDS[:, None] * f),
    ),
    "rope-mixed": (
        [(KV_HEADS, 3, DIM // 2)],
        lambda f: {"encoding": posenc.LearnedRope(f, Pairing.adjacent), "key_positions": GRID},
        lambda q, k, f: rotated(q, k, GRID.mT @ f, True),
    ),
    "ladders": (
        [],
        lambda: {"encoding": posenc.axial_rope([4, 6, 6], Pairing.adjacent), "key_positions": GRID},
        lambda q, k: rotated(
            q, k, GRID.mT @ torch.block_diag(ladder(4), ladder(6), ladder(6)), True
        ),
    ),
    "selective rope": (
        [ANGLES],
        lambda a: {"encoding": posenc.SelectiveRope(DIM, Pairing.halves), "key_data": a},
        lambda q, k, a: rotated(q, k, a.cumsum(2)),
    ),
    "own angles": (
        [(1, HEADS, TOKENS, DIM // 2), ANGLES],
        lambda a, b: {
            "encoding": posenc.SelectiveRope(DIM, Pairing.halves, summed=False),
            "query_data": a,
            "key_data": b,
        },
        lambda q, k, a, b: products(turned(q, a), turned(k, b)),
    ),
    "scalable softmax": (
        [(HEADS,)],
        lambda s: {"encoding": posenc.ScalableSoftmax(s / 4)},
        lambda q, k, s: products(q * s[:, None, None] / 4 * AT.log1p()[:, None], k),
    ),
    "hunyuan": (
        [(DIM,), (DIM,)],
        lambda *g: {"encoding": posenc.Compose(ROPE, posenc.QkNorm(), posenc.QkGain(*g))},
        hunyuan,
    ),
    "fire": (
        [(32, 1), (32,), (HEADS, 32), (HEADS,), (), ()],
        lambda *tables: {"encoding": posenc.Fire(*tables[:5], 70 * tables[5])},
        fire,
    ),
    "cope": ([(24, DIM)], lambda table: {"encoding": posenc.Cope(table / 4)}, cope),
    "alibi in seconds": (
        [],
        lambda: {"encoding": posenc.Alibi([0.5] * HEADS), "key_positions": SECONDS},
        lambda q, k: products(q, k) - (SECONDS[:, None] - SECONDS).abs() / 2,
    ),
}


def inputs_of(name, dtype):
    torch.manual_seed(0)
    shapes = [(1, heads, TOKENS, DIM) for heads in (HEADS, KV_HEADS, KV_HEADS)] + CASES[name][0]
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def expected_of(name):
    q, k, v, *rest = inputs = inputs_of(name, torch.float64)
    out = CASES[name][2](q, k, *rest).softmax(-1) @ for_queries(v)
    return out, grad(out.sin().sum(), inputs)


def attend(name, q, k, v, *rest):
    return posenc.attention(q, k, v, causal=True, **CASES[name][1](*rest))


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-10), (torch.float32, 1e-5)])
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients(name, dtype, error):
    inputs, (expected, gradients) = inputs_of(name, dtype), expected_of(name)
    out = attend(name, *inputs)
    assert_close(out.double(), expected, rtol=0, atol=error)
    for got, right in zip(grad(out.sin().sum(), inputs), gradients, strict=True):
        # A table's gradient is a sum over all the pairs, and so is its rounding.
        assert_close(
            got.double(), right, rtol=0, atol=10 * error * max(1, right.abs().max().item())
        )


@pytest.mark.parametrize("name", CASES)
def test_compiles_in_one_graph(name):
    torch.compiler.reset()
    inputs, (expected, gradients) = inputs_of(name, torch.float64), expected_of(name)
    out = torch.compile(attend, fullgraph=True, backend="aot_eager")(name, *inputs)
    assert_close(out, expected)
    assert_close(grad(out.sin().sum(), inputs), gradients)


@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_token_by_token_through_a_saved_cache(name, paged):
    q, k, v, *rest = inputs_of(name, torch.float64)
    expected = CASES[name][2](q, k, *rest).softmax(-1) @ for_queries(v)
    given = CASES[name][1](*rest)
    encoding = pickle.loads(pickle.dumps(given["encoding"]))
    kind, sequence = (posenc.PagedKvCache, [7]) if paged else (posenc.KvCache, [])
    cache = None
    for begin, end in [(0, 100), *((i, i + 1) for i in range(100, TOKENS))]:
        if begin in (0, 120):
            old, cache = cache, kind(heads=KV_HEADS, tokens=256, dim=DIM, dtype="float64")
        if begin == 120:
            cache.load(*sequence, old.save(*sequence))
        step, now = [[(7, end - begin)]] if paged else [], np.s_[:, :, begin:end]
        data = {
            key: given[key][now] if key in given else None for key in ("query_data", "key_data")
        }
        positions = given["key_positions"][..., begin:end] if "key_positions" in given else None
        cache.append(
            *step, k[now], v[now], encoding, positions=positions, key_data=data["key_data"]
        )
        out = cache.attention(q[now], *step, encoding, causal=True, query_data=data["query_data"])
        assert_close(out, expected[now])


def test_a_cache_notices_an_optimiser_step():
    q, k, v, frequencies = inputs_of("learned rope", torch.float32)
    rope = posenc.LearnedRope(torch.nn.Parameter(frequencies), Pairing.halves)
    cache = posenc.KvCache(heads=KV_HEADS, tokens=TOKENS, dim=DIM)
    with torch.no_grad():
        cache.append(k, v, rope)
        before = copy.deepcopy(rope)
    posenc.attention(q, k, v, rope).square().sum().backward()
    torch.optim.SGD(rope.parameters(), 1e-4).step()
    with torch.no_grad():
        assert_close(cache.attention(q, before), posenc.attention(q, k, v, before))
        with pytest.raises(ValueError, match="encoded in another way"):
            cache.attention(q, rope)


def test_no_gradient_is_left_out_quietly():
    q, k, v, frequencies = inputs_of("learned rope", torch.float32)
    with pytest.raises(ValueError, match="no gradient for positions"):
        posenc.attention(q, k, v, ROPE, key_positions=SECONDS.clone().requires_grad_())
    both = posenc.Compose(ROPE, posenc.LearnedRope(frequencies, Pairing.halves))
    with pytest.raises(ValueError, match="no gradient for the encoding's tables"):
        posenc.encode_keys(k.detach(), both).sum().backward()


def test_real_positions_in_the_stages():
    [x] = inputs = inputs_of("ladders", torch.float64)[:1]
    out, expected = (
        posenc.encode_queries(x, ROPE, SECONDS),
        turned(x, SECONDS[:, None] * ladder(DIM)),
    )
    assert_close(out, expected)
    assert_close(grad(out.sin().sum(), inputs), grad(expected.sin().sum(), inputs))
    waves = posenc.embed(np.zeros((1, 2, 2)), posenc.Sinusoidal(2), [0.5, -7.25])
    assert_close(waves[0], np.stack([np.sin([0.5, -7.25]), np.cos([0.5, -7.25])], 1))


ONES = np.ones((1, 2, 3, 4), np.float32)
T5 = posenc.T5Bias(np.ones((32, 2)), posenc.T5Direction.causal)


@pytest.mark.parametrize(
    ("encoding", "positions", "cause"),
    [
        (T5, [0, 0.5, 1], "not a whole number"),
        (posenc.Alibi(2), [0, np.nan, 1], "must be finite"),
        (posenc.Alibi(2), np.arange(3, dtype=np.float16), "too coarse"),
        (posenc.Alibi(2), 0.5, "does not convert"),
        (posenc.LearnedRope(np.ones((3, 1, 2)), Pairing.halves), None, "has 3 KV heads"),
        (posenc.LearnedRope(np.ones((1, 2, 2)), Pairing.halves), None, "with 2 axes"),
        (posenc.ScalableSoftmax([1.0]), None, "has 1 heads"),
        (posenc.Cope(np.ones((4, 5))), None, "has width 5"),
    ],
)
def test_a_call_that_does_not_fit(encoding, positions, cause):
    with pytest.raises(ValueError, match=cause):
        posenc.attention(ONES, ONES, ONES, encoding, key_positions=positions)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: posenc.LearnedRope(np.ones((2, 4)), Pairing.halves), "kv_heads or 1, axes, pairs"),
        (lambda: posenc.ScalableSoftmax(np.ones((2, 2))), "must have 1"),
        (lambda: posenc.QkGain(np.ones(4), np.ones(3)), "one number for each channel"),
        (lambda: posenc.Fire(np.ones(3), np.ones(3), np.ones((3, 2)), np.ones(2)), "3 heads x 2"),
        (lambda: posenc.Cope(np.ones(4)), "must have 2"),
        (lambda: posenc.axial_rope([4, 3], Pairing.halves), "positive even"),
    ],
)
def test_a_table_of_the_wrong_shape(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


ALPHA = {
    "rope_parameters": {"rope_type": "dynamic", "alpha": 1e3, "factor": 1.0, "rope_theta": 1e4}
}


@pytest.mark.parametrize(("kind", "extra"), [("hunyuan_v1_dense", ALPHA), ("nanochat", {})])
def test_a_norm_after_rope_from_its_config(kind, extra):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "head_dim": DIM, "num_hidden_layers": 1, "vocab_size": 8}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "intermediate_size": 8}
    config = transformers.AutoConfig.for_model(kind, max_position_embeddings=32, **sizes, **extra)
    model = transformers.AutoModel.from_config(config, attn_implementation="sdpa")
    layer, x = model.layers[0].self_attn, torch.randn(1, 60, 64)
    gains = [torch.nn.init.normal_(p) for name, p in layer.named_parameters() if "norm" in name]
    expected = layer(x, model.rotary_emb(x, torch.arange(60)[None]), None)[0]

    own = posenc.parse_config(config.to_json_string())
    q, k, v = (
        getattr(layer, f"{n}_proj")(x).unflatten(2, (-1, DIM)).transpose(1, 2) for n in "qkv"
    )
    out = posenc.attention(q, k, v, own.layer(0, 60, *gains).encoding)
    out = layer.o_proj(out.transpose(1, 2).flatten(2))
    assert_close(out, expected, rtol=0, atol=1e-5)
    inputs = [layer.k_proj.weight, *gains]
    assert_close(grad(out.square().sum(), inputs), grad(expected.square().sum(), inputs))
    assert own.rope(0, 60) is None
