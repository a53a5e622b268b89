"""The calls on NumPy arrays, against formulas written out here. These need no torch."""

import copy
import json
import threading

import numpy as np
import posenc
import pytest
from posenc import Mask, Pairing

RANDOM = np.random.default_rng(0)
Q, K, V = (RANDOM.normal(size=(2, heads, n, 8)) for heads, n in ((4, 70), (2, 90), (2, 90)))
DISTANCES = np.arange(90) - np.arange(20, 90)[:, None]
SLOPES = 2.0 ** -np.array([2, 4, 6, 8])


def plain(q=Q, k=K, v=V, bias=0, visible=True):
    scores = q @ k.repeat(2, 1).swapaxes(2, 3) / np.sqrt(8) + bias
    weights = np.exp(np.where(visible, scores, -np.inf))
    return weights / weights.sum(3, keepdims=True) @ v.repeat(2, 1)


def rotated(x, first):
    angles = np.outer(np.arange(first, first + x.shape[2]), 1e4 ** -(np.arange(4) / 4))
    turned = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], 3)


@pytest.mark.parametrize(
    ("dtype", "error"), [("float64", 1e-12), ("float32", 1e-5), ("float16", 4e-3)]
)
def test_causal_alibi_puts_the_last_query_on_the_last_key(dtype, error):
    out = posenc.attention(*(x.astype(dtype) for x in (Q, K, V)), posenc.Alibi(4), causal=True)
    assert out.dtype == dtype
    expected = plain(bias=SLOPES[:, None, None] * DISTANCES, visible=DISTANCES <= 0)
    np.testing.assert_allclose(out, expected, atol=error)


def test_rope_at_far_positions():
    rope = posenc.Rope(8, Pairing.halves)
    out = posenc.attention(Q, K, V, rope, key_positions=10**6 + np.arange(90))
    np.testing.assert_allclose(out, plain(rotated(Q, 20), rotated(K, 0)), atol=1e-9)
    np.testing.assert_allclose(posenc.encode_keys(K, rope, 7), rotated(K, 7), atol=1e-12)


def test_a_pair_must_pass_every_mask():
    padding, pairs = RANDOM.random((2, 90)) < 0.8, RANDOM.random((70, 90)) < 0.8
    padding[:, 0] = pairs[:, 0] = True
    mask = Mask.sliding(9).with_first(1) & Mask.padding(padding) & Mask.boolean(pairs)
    window = (DISTANCES <= 0) & ((DISTANCES > -9) | (np.arange(90) == 0))
    expected = plain(visible=window & padding[:, None, None] & pairs)
    np.testing.assert_allclose(posenc.attention(Q, K, V, mask=mask), expected, atol=1e-12)
    out = posenc.attention(Q, K, V, mask=pairs, causal=True)
    np.testing.assert_allclose(out, plain(visible=pairs & (DISTANCES <= 0)), atol=1e-12)


def test_a_table_by_distance_is_read_at_each_call():
    table = np.zeros((12, 4))
    encoding = posenc.DistanceBias(table, left=8)
    table += RANDOM.normal(size=table.shape)
    bias = table[np.clip(DISTANCES + 8, 0, 11)].transpose(2, 0, 1)
    np.testing.assert_allclose(posenc.attention(Q, K, V, encoding), plain(bias=bias), atol=1e-12)
    np.testing.assert_allclose(posenc.attention(Q, K, V, bias=bias), plain(bias=bias), atol=1e-12)
    weights = posenc.attention_weights(Q, K, encoding)
    np.testing.assert_allclose(weights @ V.repeat(2, 1), plain(bias=bias), atol=1e-12)


def test_a_copy_of_an_encoding_reads_its_own_tables():
    original = posenc.Compose(posenc.NoEncoding(), posenc.DistanceBias(np.ones((3, 4)), 1))
    twin = copy.deepcopy(original)
    original.tables[0][0] = 5
    np.testing.assert_allclose(posenc.attention(Q, K, V, twin), plain(), atol=1e-12)


def test_many_parts_add_up():
    parts = [posenc.Alibi(SLOPES / 48) for _ in range(48)]
    expected = plain(bias=-SLOPES[:, None, None] * abs(DISTANCES))
    np.testing.assert_allclose(
        posenc.attention(Q, K, V, posenc.Compose(*parts)), expected, atol=1e-12
    )


def test_borrowed_waves_are_read_at_each_call():
    cosines, sines = np.ones((90, 4)), np.zeros((90, 4))
    rope = posenc.Compose(posenc.TableRope.borrowing(8, Pairing.halves, cosines, sines))
    np.testing.assert_allclose(posenc.attention(Q, K, V, rope), plain(), atol=1e-12)
    angles = np.outer(np.arange(90), 1e4 ** -(np.arange(4) / 4))
    cosines[:], sines[:] = np.cos(angles), np.sin(angles)
    expected = plain(rotated(Q, 20), rotated(K, 0))
    np.testing.assert_allclose(posenc.attention(Q, K, V, rope), expected, atol=1e-12)
    narrow = (x.astype(np.float32) for x in (Q, K, V))
    np.testing.assert_allclose(posenc.attention(*narrow, rope), expected, atol=1e-5)


def test_beams_share_one_batch_of_keys():
    real = np.arange(90) < 80
    expected, mask = plain(k=K[:1], v=V[:1], visible=real), Mask.padding(real[None])
    np.testing.assert_allclose(posenc.attention(Q, K[:1], V[:1], mask=mask), expected, atol=1e-12)
    weights = posenc.attention_weights(Q, np.broadcast_to(K[:1], K.shape), mask=real)
    np.testing.assert_allclose(weights @ V[:1].repeat(2, 1), expected, atol=1e-12)
    cache = posenc.KvCache(heads=2, tokens=90, dim=8, dtype="float64")
    cache.append(K[:1], V[:1])
    np.testing.assert_allclose(cache.attention(Q, mask=mask), expected, atol=1e-12)


def test_any_layout_gives_the_same_result():
    frozen = K.copy()
    frozen.flags.writeable = False
    for k in (np.asfortranarray(K), K[:, :, ::-1].copy()[:, :, ::-1], K.astype(">f8"), frozen):
        np.testing.assert_allclose(posenc.attention(Q, k, V), plain(), atol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "error"), [("float64", 1e-12), ("bfloat16", 0.03), ("int8", 0.03)]
)
def test_both_caches_decode_and_survive_saving(dtype, error):
    rope, sizes = (
        posenc.Rope(8, Pairing.halves),
        {"heads": 2, "tokens": 256, "dim": 8, "dtype": dtype},
    )
    expected = plain(rotated(Q, 20), rotated(K, 0), visible=DISTANCES <= 0)
    cache, loaded = (posenc.KvCache(batch=2, **sizes) for _ in range(2))
    for part in (slice(0, 89), slice(89, 90)):
        cache.append(K[:, :, part], V[:, :, part], rope)
    loaded.load(cache.save())
    np.testing.assert_allclose(loaded.attention(Q, rope, causal=True), expected, atol=error)

    paged = posenc.PagedKvCache(**sizes)
    paged.append([(7, 90)], K[1:], V[1:], rope)
    paged.load(8, paged.save(7))
    out = paged.attention(Q[1:], [(8, 70)], rope, causal=True)
    np.testing.assert_allclose(out, expected[1:], atol=error)
    with pytest.raises(posenc.PoolFull):
        paged.append([(9, 90)], K[1:], V[1:], rope)


def test_a_cache_attends_with_the_encoding_that_it_was_given():
    sizes = {"heads": 2, "tokens": 512, "dim": 8, "dtype": "float64"}
    expected = plain(bias=-SLOPES[:, None, None] * abs(DISTANCES))
    cache = posenc.KvCache(batch=2, **sizes)
    cache.append(K, V, posenc.Alibi(4))
    np.testing.assert_allclose(cache.attention(Q), expected, atol=1e-12)
    np.testing.assert_allclose(cache.attention(Q, posenc.NoEncoding()), plain(), atol=1e-12)
    cache.truncate(0)
    cache.append(K, V)
    np.testing.assert_allclose(cache.attention(Q), plain(), atol=1e-12)

    paged = posenc.PagedKvCache(raw_keys=True, **sizes)
    paged.append([(0, 90)], K[:1], V[:1], posenc.Rope(8, Pairing.halves))
    paged.append([(1, 90)], K[:1], V[:1])
    paged.fork(0, 2)
    for sequence, right in ((2, plain(rotated(Q, 20), rotated(K, 0))), (1, plain())):
        np.testing.assert_allclose(paged.attention(Q[:1], [(sequence, 70)]), right[:1], atol=1e-12)
    with pytest.raises(ValueError, match="appended with different ones"):
        paged.attention(Q[:1], [(0, 35), (1, 35)])
    paged.load(3, paged.save(0))
    with pytest.raises(ValueError, match="saved keys do not record theirs"):
        paged.attention(Q[:1], [(3, 70)])


def test_erasing_a_span_closes_the_gap():
    rope = posenc.Rope(8, Pairing.halves)
    cache = posenc.PagedKvCache(heads=2, tokens=256, dim=8, dtype="float64")
    cache.append([(0, 90)], K[:1], V[:1], rope)
    cache.erase(0, 10, 20, rope)
    k, v = (np.delete(x[:1], range(10, 30), 2) for x in (K, V))
    expected = plain(rotated(Q[:1], 0), rotated(k, 0), v)
    np.testing.assert_allclose(cache.attention(Q[:1], [(0, 70)], rope), expected, atol=1e-12)


def test_threads_may_share_a_cache():
    cache = posenc.KvCache(heads=2, tokens=400, dim=8, batch=2)

    def append():
        for _ in range(100):
            cache.append(K[:, :, :1], V[:, :, :1])

    workers = [threading.Thread(target=append) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert cache.size() == 400


def test_a_config_gives_a_layer(tmp_path):
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = sizes | {"model_type": "mistral", "num_hidden_layers": 1, "sliding_window": 9}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = posenc.read_config(tmp_path)
    assert model.layer_info(0).window == 9
    layer = model.layer(0, 90)
    expected = plain(rotated(Q, 20), rotated(K, 0), visible=(DISTANCES <= 0) & (DISTANCES > -9))
    out = posenc.attention(Q, K, V, layer.encoding, **layer.options)
    np.testing.assert_allclose(out, expected, atol=1e-12)


def test_sinusoids_are_added_to_a_copy():
    x = np.ones((1, 4, 2))
    out = posenc.embed(x, posenc.Sinusoidal(2))
    np.testing.assert_allclose(out[0, 3], [1 + np.sin(3), 1 + np.cos(3)])
    assert (x == 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: posenc.attention(Q[0], K, V), "q has 3 axes"),
        (lambda: posenc.attention(Q, K.astype("f4"), V), "k must have the same dtype"),
        (lambda: posenc.attention(Q.astype(int), K, V), "q is of int64"),
        (lambda: posenc.attention(Q > 0, K > 0, V > 0), "must be float32"),
        (lambda: posenc.attention(Q, K, V[:, :, :5]), "attention: "),
        (lambda: posenc.attention(Q, K, V, posenc.Alibi(3)), "Alibi"),
        (lambda: posenc.attention(Q, K, V, key_positions=[np.nan] * 90), "must be finite"),
        (lambda: posenc.attention(Q, K, V, key_positions=[1, 2]), "has ids for 1 x 2"),
        (lambda: posenc.attention(Q, K, V, mask=np.zeros((70, 90))), "pass numbers as bias="),
        (lambda: posenc.attention(Q, K, V, mask=Mask.padding(np.ones((90, 2), int))), "padding"),
        (lambda: posenc.attention(Q, K, V, sinks=[1.0]), "sinks"),
        (lambda: posenc.attention(Q, K, V, key_lengths=[91, 1]), "length of 91"),
        (lambda: posenc.attention(Q, K, V, dropout=0.5), "needs a seed"),
        (lambda: posenc.Rope(7, Pairing.halves), "7"),
        (lambda: posenc.T5Bias(np.zeros(32), posenc.T5Direction.causal), "must have 2"),
        (lambda: posenc.KvCache(heads=1, tokens=4, dim=2).load(b"junk"), "load"),
        (lambda: posenc.KvCache(heads=1, tokens=4, dim=2, dtype="int4"), "int4"),
        (lambda: posenc.parse_config('{"model_type": "x"}'), "not a supported family"),
    ],
)
def test_bad_input_is_a_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_mistyped_option_is_refused():
    with pytest.raises(TypeError, match="is_causal"):
        posenc.attention(Q, K, V, is_causal=True)


def test_products_of_integers_are_as_accurate_as_half():
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 200, 32), np.float32)
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(32)
    expected = np.exp(scores) / np.exp(scores).sum(3, keepdims=True) @ v
    for products, allowed in (("int16", 3e-4), ("floats", 1e-6)):
        found = posenc.attention(q, k, v, products=products)
        assert np.linalg.norm(found - expected) < allowed * np.linalg.norm(expected)
    with pytest.raises(ValueError, match="must be 'int16' or 'floats'"):
        posenc.attention(q, k, v, products="int8")


def test_encoding_in_place_changes_the_array_or_is_refused():
    rope = posenc.Rope(2, posenc.Pairing.halves)
    k = np.array([[[[1, 0], [1, 0]]]], np.float32)
    assert posenc.encode_keys(k, rope, in_place=True) is k
    np.testing.assert_allclose(k[0, 0], [[1, 0], [np.cos(1), np.sin(1)]], atol=1e-6)
    for unfit in (np.broadcast_to(k, (2, 1, 2, 2)), k.swapaxes(2, 3)):
        with pytest.raises(ValueError, match="in_place needs"):
            posenc.encode_keys(unfit, rope, in_place=True)
