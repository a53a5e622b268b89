"""The calls that an engine needs beside attention: shards, moved keys, and the caches' upkeep."""

import numpy as np
import posenc
import pytest
import torch
from numpy.testing import assert_allclose
from posenc import Mask, Pairing, PatchGrid, Resampling
from test_attention import DISTANCES, SLOPES, K, Q, V, plain, rotated

ROPE = posenc.Rope(8, Pairing.halves)
SIZES = {"heads": 2, "dim": 8, "dtype": "float64"}


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_shards_merge(kind):
    q, k, v = map(kind, (Q, K, V))
    shards = [
        posenc.attention(
            q,
            k[:, :, part],
            v[:, :, part],
            ROPE,
            query_positions=20,
            key_positions=part.start,
            log_sum_exp=True,
        )
        for part in (slice(0, 50), slice(50, 90))
    ]
    out, sums = posenc.merge(*shards[0], *shards[1])
    scores = rotated(Q, 20) @ rotated(K, 0).repeat(2, 1).swapaxes(2, 3) / np.sqrt(8)
    assert_allclose(out, plain(rotated(Q, 20), rotated(K, 0)), atol=1e-12)
    assert_allclose(sums, np.log(np.exp(scores).sum(3)), atol=1e-12)
    with pytest.raises(ValueError, match="log-sum-exps are"):
        posenc.merge(out, sums, out, sums[:1])


def test_keys_are_shifted():
    assert_allclose(posenc.shift_keys(rotated(K, 100), ROPE, -93), rotated(K, 7), atol=1e-12)


@pytest.mark.parametrize(
    ("method", "how"),
    [
        (Resampling.cubic, {"mode": "bicubic"}),
        (Resampling.linear_antialiased, {"mode": "bilinear", "antialias": True}),
        (Resampling.linear_corners, {"mode": "bilinear", "align_corners": True}),
    ],
)
def test_a_table_is_resampled_as_torch_does(method, how):
    table = K[0, 0, :21]
    image = torch.tensor(table[1:]).T.reshape(1, 8, 4, 5)
    expected = torch.nn.functional.interpolate(image, (7, 3), **how).reshape(8, 21).T
    found = posenc.resample_table(table, PatchGrid(4, 5, 1), PatchGrid(7, 3, 1), method)
    assert_allclose(found, np.concatenate([table[:1], expected]), atol=1e-12)


def test_a_cache_of_rows():
    cache = posenc.KvCache(batch=2, tokens=100, **SIZES)
    cache.append(K, V, ROPE)
    assert cache.fits(10) and not cache.fits(11) and cache.keys_encoded()
    cache.reorder([1, 1])
    cache.erase(0, 10)
    k, v = cache.read(5)
    assert_allclose(k, rotated(K[[1, 1], :, 15:], 5), atol=1e-12)
    assert_allclose(v, V[[1, 1], :, 15:])
    out, sums = cache.attention(Q, log_sum_exp=True)
    scores = rotated(Q, 10) @ rotated(K[[1, 1], :, 10:], 0).repeat(2, 1).swapaxes(2, 3) / np.sqrt(8)
    assert_allclose(cache.attention_weights(Q), np.exp(scores - sums[..., None]), atol=1e-12)
    with pytest.raises(ValueError, match="layer 3"):
        cache.load(cache.save("layer 3"), "layer 4")
    cache.clear()
    assert (cache.size(), cache.capacity(), cache.evicted()) == (0, 100, 0)


def test_a_pool_with_a_window_goes_back_as_far_as_it_was_told():
    pool = posenc.PagedKvCache(tokens=128, page_size=1, window=8, rollback=5, **SIZES)
    assert pool.fits([(4, 128)]) and not pool.fits([(4, 129)])
    for token in range(90):
        pool.append([(4, 1)], K[:1, :, token : token + 1], V[:1, :, token : token + 1])
    with pytest.raises(ValueError, match="truncate"):
        pool.truncate(4, 80)
    pool.truncate(4, 85)
    out = pool.attention(Q[:1, :, 64:65], [(4, 1)], mask=Mask.sliding(8))
    assert_allclose(
        out, plain(visible=(DISTANCES <= 0) & (DISTANCES > -8))[:1, :, 64:65], atol=1e-12
    )


def test_a_pool_with_a_slice_of_the_heads_and_swapped_sequences():
    pool = posenc.PagedKvCache(tokens=256, first_kv_head=1, **SIZES | {"heads": 1})
    for row in range(2):
        pool.append([(row, 90)], K[row : row + 1, 1:], V[row : row + 1, 1:], posenc.Alibi(4))
    pool.fork([0, 1], [1, 0])
    expected = plain(bias=-SLOPES[:, None, None] * abs(DISTANCES))[1:, 2:]
    assert_allclose(pool.attention(Q[1:, 2:], [(0, 70)], first_head=2), expected, atol=1e-12)
    assert_allclose(pool.read(1)[1], V[:1, 1:])
    assert pool.sequences() == [0, 1]
    pool.clear()
    assert pool.free_tokens() == pool.capacity() == 256
