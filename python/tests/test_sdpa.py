"""The drop-in gives what torch's function gives, and refuses what that refuses."""

import random

import posenc
import pytest
import torch
from posenc import scaled_dot_product_attention as ours
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as torchs
from torch.testing import assert_close


def strided(draw, shape):
    """A leaf, and a view of it with that shape, whose axes may be swapped or expanded."""
    order = draw.sample(range(len(shape)), len(shape))
    stored = [1 if draw.random() < 0.1 else shape[axis] for axis in order]
    leaf = torch.randn(stored, dtype=torch.float64, requires_grad=True)
    return leaf, leaf.permute([order.index(axis) for axis in range(len(shape))]).expand(shape)


@pytest.mark.parametrize("seed", range(300))
def test_random_calls(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    queries, keys, is_grouped = draw.randint(1, 9), draw.randint(1, 9), draw.random() < 0.3
    outer = [draw.randint(1, 3) for _ in range(draw.randint(0, 2))] + [4]

    def some_of(sizes, least=0):
        sizes = [draw.choice([size, size, 1]) for size in sizes]
        return sizes[draw.choice([0, 0, draw.randint(0, len(sizes) - least)]) :]

    lead = [some_of(outer, is_grouped) for _ in "qkv"]
    if is_grouped:
        lead[0][-1], lead[1][-1], lead[2][-1] = 4, draw.choice([1, 2, 4]), draw.choice([1, 2, 4])
    ends = (queries, 5), (keys, 5), (keys, 3)
    leaves, inputs = zip(
        *(strided(draw, [*a, *b]) for a, b in zip(lead, ends, strict=True)), strict=True
    )
    options = {"enable_gqa": is_grouped, "scale": draw.choice([None, 0.3])}
    leaf, mask = strided(draw, some_of([*lead[0], queries, keys], 2))
    match draw.randrange(4):
        case 0:
            options["is_causal"] = True
        case 1:
            options["attn_mask"] = mask > -0.5
        case 2:
            options["attn_mask"], leaves = mask, (*leaves, leaf)
    results = [call(*inputs, **options) for call in (ours, torchs)]
    assert_close(*results)
    assert_close(
        *(torch.autograd.grad(x.sum(-2).sin().sum(), leaves, retain_graph=True) for x in results)
    )


Q, K = torch.randn(2, 2, 4, 7, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("bias", [causal_lower_right, causal_upper_left])
def test_torchs_causal_biases(bias):
    inputs = Q[:, :, :3], K, K, bias(3, 7)
    assert_close(ours(*inputs), torchs(*inputs))


def test_a_row_of_the_lowest_number_as_transformers_masks_have():
    mask = torch.full((7, 7), torch.finfo(torch.float32).min).triu()
    assert_close(ours(Q, K, K, mask), torchs(Q, K, K, mask))
    assert_close(torch.tensor(ours(*(x.numpy() for x in (Q, K, K, mask)))), torchs(Q, K, K, mask))


def test_where_queries_stand_under_an_encoding():
    alibi, slopes = posenc.Alibi(4), 4.0 ** -torch.arange(1, 5)[:, None, None]
    distances = torch.arange(7) - torch.arange(7)[:, None]
    bias = -slopes * distances.abs()
    q = Q[:, :, :3]
    assert_close(ours(q, K, K, encoding=alibi), torchs(q, K, K, bias[:, -3:]))
    causal = bias.masked_fill(distances > 0, -torch.inf)
    assert_close(ours(q, K, K, is_causal=True, encoding=alibi), torchs(q, K, K, causal[:, :3]))


def test_dropout_follows_the_generator():
    ones = torch.ones(1, 1, 400, 1)
    torch.manual_seed(0)
    first, second = (ours(ones, ones, ones, dropout_p=0.5) for _ in range(2))
    torch.manual_seed(0)
    assert ours(ones, ones, ones, dropout_p=0.5).equal(first) and not first.equal(second)
    # Each output is a mean of 400 draws of 0 or 2.
    assert abs(first.mean() - 1) < 0.01 and abs(first.std() - 0.05) < 0.01
    assert not ours(ones, ones, ones, dropout_p=1).any()


def test_autocast_and_compiling():
    with torch.autocast("cpu"):
        assert_close(ours(Q, K.bfloat16(), K), torchs(Q, K.bfloat16(), K), atol=0.02, rtol=0)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(
        compiled(Q, K[0], K[0], Q[0, 0, :, :7] > 0), torchs(Q, K[0], K[0], Q[0, 0, :, :7] > 0)
    )


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ((Q, K[:, :2], K[:, :2]), "enable_gqa"),
        ((Q, K, K.double()), "dtype"),
        ((Q, K, K, torch.ones(6, 7)), "does not broadcast"),
        ((Q, K, K, torch.ones(7, 7, dtype=torch.long)), "float"),
        ((Q, K, K, torch.ones(7, 7), 0.0, True), "with is_causal"),
        ((Q[0, 0, 0], K, K), "axis of tokens"),
    ],
)
def test_what_torch_refuses(inputs, cause):
    with pytest.raises(RuntimeError):
        torchs(*inputs)
    with pytest.raises(ValueError, match=cause):
        ours(*inputs)
