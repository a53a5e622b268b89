"""A call takes what it leaves out from its encoding. The formulas here are written out in NumPy."""

import json

import numpy as np
import posenc
import pytest
from posenc import Compose, Mask, Needs, Pairing, T5Direction

RANDOM = np.random.default_rng(0)
Q, K, V = RANDOM.normal(size=(3, 2, 2, 9, 8))
DISTANCES = np.arange(9) - np.arange(9)[:, None]
PAST = DISTANCES <= 0
WINDOW = PAST & (DISTANCES > -3)
REAL = np.array([[1] * 9, [1] * 7 + [0] * 2])
TABLE = RANDOM.normal(size=(32, 2))
T5_BIAS = TABLE[np.maximum(-DISTANCES, 0)].transpose(2, 0, 1)  # Near keys have their own buckets.
SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}


def plain(q=Q, k=K, scale=8**-0.5, softcap=None, bias=0, visible=True):
    scores = scale * q @ k.swapaxes(2, 3)
    scores = scores if softcap is None else softcap * np.tanh(scores / softcap)
    weights = np.exp(np.where(visible, scores + bias, -np.inf))
    return weights / weights.sum(3, keepdims=True) @ V


def rotated(x, base=1e4):
    turns = np.exp(1j * np.outer(np.arange(9), base ** -(np.arange(4) / 4)))
    turned = (x[..., :4] + 1j * x[..., 4:]) * turns
    return np.concatenate([turned.real, turned.imag], 3)


def assert_gives(expected, encoding, **options):
    np.testing.assert_allclose(posenc.attention(Q, K, V, encoding, **options), expected, atol=1e-10)


def config(**keys):
    return posenc.parse_config(json.dumps(keys))


def test_what_a_call_sets_wins():
    needs = Compose(posenc.NoEncoding(), Needs(mask=Mask.sliding(3), scale=1, softcap=2))
    assert_gives(plain(scale=1, softcap=2, visible=WINDOW), needs)
    assert_gives(plain(scale=1, softcap=2, visible=WINDOW), needs, scale=None, causal=True)
    assert_gives(plain(scale=0.5), needs, scale=0.5, softcap=np.inf, mask=Mask.none())
    mask = Mask.none()
    mask &= Mask.causal()
    assert_gives(plain(scale=1, softcap=2, visible=PAST), needs, mask=mask)


def test_a_t5_layer_brings_its_scale_and_mask_to_every_call():
    t5 = config(model_type="t5", d_model=16, d_kv=8, num_heads=2, num_layers=1)
    encoding = t5.decoder().layer(0, 9, TABLE).encoding
    expected = plain(scale=1, bias=T5_BIAS, visible=PAST)
    assert_gives(expected, encoding)
    assert_gives(expected, Compose(posenc.NoEncoding(), encoding), causal=True)
    np.testing.assert_allclose(posenc.attention_weights(Q, K, encoding) @ V, expected, atol=1e-10)
    cache = posenc.KvCache(batch=2, heads=2, tokens=9, dim=8, dtype="float64")
    cache.append(K, V, encoding)
    np.testing.assert_allclose(cache.attention(Q), expected, atol=1e-10)
    paged = posenc.PagedKvCache(heads=2, tokens=9, dim=8, dtype="float64")
    paged.append([(0, 9)], K[:1], V[:1], encoding)
    np.testing.assert_allclose(paged.attention(Q[:1], [(0, 9)]), expected[:1], atol=1e-10)


@pytest.mark.parametrize("mask", [Mask.padding(REAL), REAL[:, None, None], REAL[:, None, None] > 0])
def test_padding_leaves_a_layer_its_window(mask):
    layer = config(model_type="mistral", num_hidden_layers=1, sliding_window=3, **SIZES).layer(0, 9)
    expected = plain(rotated(Q), rotated(K), visible=WINDOW & (REAL[:, None, None] > 0))
    assert_gives(expected, layer.encoding, **layer.options | {"mask": mask})


def test_the_encodings_own_needs():
    t5 = posenc.T5Bias(TABLE, T5Direction.causal)
    assert_gives(plain(bias=T5_BIAS, visible=PAST), t5)
    assert_gives(plain(bias=T5_BIAS), t5, mask=Mask.none(), causal=False)
    assert_gives(plain(visible=PAST), posenc.Forgetting(), key_data=np.zeros((2, 2, 9, 1)))
    np.testing.assert_allclose(posenc.attention(Q, K, V, posenc.XPos(8))[:, :, 0], V[:, :, 0])
    zeros = np.zeros((8, 16))
    assert_gives(plain(scale=24**-0.5), posenc.Deberta(2, zeros, zeros))
    assert_gives(plain(scale=16**-0.5), posenc.Deberta(2, None, zeros))


def test_keys_encoded_under_a_scaling_that_changes_with_the_length():
    rope = posenc.Rope(8, Pairing.halves, scaling=posenc.scaling.DynamicNtk(2, 4, 9))
    base = 1e4 * (2 * 9 / 4 - 1) ** (8 / 6)
    k = rotated(K, base)
    out = posenc.attention(Q, k, V, rope, keys_encoded=True, keys_encoded_at=9)
    np.testing.assert_allclose(out, plain(rotated(Q, base), k), atol=1e-10)
    with pytest.raises(ValueError, match="keys_encoded_at"):
        posenc.attention(Q, k, V, rope, keys_encoded=True)
    with pytest.raises(ValueError, match="encoded at 8"):
        posenc.attention(Q, k, V, rope, keys_encoded=True, keys_encoded_at=8)


def test_self_attention_padded_on_the_right_needs_both_lengths():
    lengths = REAL.sum(1)
    with pytest.raises(ValueError, match="only key_"):
        posenc.attention(Q, K, V, causal=True, key_lengths=lengths)
    out = posenc.attention(Q, K, V, causal=True, key_lengths=lengths, query_lengths=lengths)
    np.testing.assert_allclose(out[:, :, :7], plain(visible=PAST)[:, :, :7], atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: posenc.attention(Q, K, V, Needs(sinks=True)), "needs sinks"),
        (lambda: posenc.attention(Q, K, V, Compose(Needs(scale=1), Needs(scale=2))), "different"),
        (lambda: posenc.attention(Q, K, V, posenc.XPos(8), causal=False), "encoding is causal"),
        (lambda: posenc.attention(Q, K, V, mask=REAL), "Mask.padding or Mask.boolean"),
        (lambda: Mask.boolean((REAL - 1) * 10000), "only 0 and 1"),
        (lambda: Needs(mask=Mask.padding(REAL)), "belong to a call"),
        (lambda: Needs(mask=Mask.causal().with_blocks([(0, 0, 2)])), "belong to a call"),
    ],
)
def test_what_cannot_be_told_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
