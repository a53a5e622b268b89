"""Tensors, and gradients against finite differences."""

import json

import posenc
import pytest
import torch
from posenc import Pairing, PatchGrid
from torch.nn.functional import scaled_dot_product_attention

ROPE = posenc.Rope(4, Pairing.halves, scaling=posenc.scaling.Yarn(4, 16))
GRID = PatchGrid(2, 3)
ON_GRID = {"key_positions": posenc.grid_ids(GRID)}
ANGLES = torch.arange(12.0).view(6, 2)
INKLING = {"model_type": "inkling_text", "hidden_size": 8, "num_hidden_layers": 1, "d_rel": 2}
INKLING |= {"num_attention_heads": 2, "swa_num_attention_heads": 2, "swa_num_key_value_heads": 1}
INKLING |= {"swa_head_dim": 4, "sliding_window_size": 3}


def inkling_layer(table, r):
    layer = posenc.parse_config(json.dumps(INKLING)).layer(0, 6, table)
    return layer.encoding, layer.options | {"query_data": r}


# The shapes of what is learned besides q, k and v, and the encoding and options made of it.
CASES = {
    "rope": ([], lambda: (ROPE, {"causal": True, "softcap": 2.0})),
    "axial": ([], lambda: (posenc.axial_rope(4, Pairing.halves), ON_GRID)),
    "grid rope": ([], lambda: (posenc.GridRope(4, GRID), ON_GRID)),
    "table rope": (
        [],
        lambda: (posenc.TableRope(4, Pairing.halves, ANGLES.cos(), ANGLES.sin()), {}),
    ),
    "rerope": ([], lambda: (posenc.ReRope(ROPE, 2), {})),
    "self-extend": ([], lambda: (posenc.SelfExtend(ROPE, 2, 2), {"causal": True})),
    "dual chunk": ([], lambda: (posenc.DualChunk(ROPE, 4, 1), {"causal": True})),
    "xpos": ([], lambda: (posenc.XPos(4), {"causal": True})),
    "query scales": (
        [],
        lambda: (posenc.Compose(posenc.LogNQueryScale(2), posenc.SteppedQueryScale(2, 0.5)), {}),
    ),
    "dropout": ([], lambda: (posenc.Alibi(2), {"dropout": 0.3, "seed": 5})),
    "bias and sinks": ([(6, 6), (2,)], lambda bias, sinks: (None, {"bias": bias, "sinks": sinks})),
    "t5": (
        [(4, 2)],
        lambda t: (posenc.Compose(ROPE, posenc.T5Bias(t, posenc.T5Direction.causal)), {}),
    ),
    "distances": ([(5, 2)], lambda t: (posenc.DistanceBias(t.sin(), 3), {})),
    "kerple": ([(2, 2)], lambda t: (posenc.Kerple(t.sigmoid(), posenc.KerpleForm.power), {})),
    "shaw": ([(4, 4)] * 2, lambda *t: (posenc.Shaw(2, 1, *t), {})),
    "deberta": ([(8, 8)] * 2, lambda *t: (posenc.Deberta(2, *t), {})),
    "half of deberta": ([(8, 8)], lambda t: (posenc.Deberta(2, None, t), {})),
    "conformer": ([(11, 8), (2, 4), (2, 4)], lambda *t: (posenc.TransformerXl(*t), {})),
    "swin": ([(15, 2)], lambda t: (posenc.GridBias(GRID, t), ON_GRID)),
    "sam": ([(3, 4), (5, 4)], lambda *t: (posenc.GridVectors(GRID, *t), ON_GRID)),
    "wavlm": ([(4, 2), (1, 2, 6, 1)], lambda t, g: (posenc.GatedT5Bias(t), {"query_data": g})),
    "inkling": ([(3, 2), (1, 2, 6, 2)], lambda t, r: (posenc.Inkling(t), {"query_data": r})),
    "inkling's config": ([(2, 3), (1, 2, 6, 2)], inkling_layer),
    "forgetting": (
        [(1, 2, 6, 1)],
        lambda g: (posenc.Forgetting(), {"key_data": -g.exp(), "causal": True}),
    ),
}


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name):
    shapes, make = CASES[name]

    def call(q, k, v, *learned):
        encoding, options = make(*learned)
        return posenc.attention(q, k, v, encoding, **options)

    assert torch.autograd.gradcheck(call, leaves((1, 2, 6, 4), (1, 1, 6, 4), (1, 1, 6, 4), *shapes))


def test_gradcheck_of_the_stages():
    def call(x, table):
        embedded = posenc.embed(x, posenc.Absolute(table, offset=1), [3, 0, 3])
        return posenc.encode_keys(embedded[:, None], ROPE, 5)

    assert torch.autograd.gradcheck(call, leaves((2, 3, 4), (5, 4)))


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]
)
def test_results_and_gradients_are_torchs(dtype, error):
    exact = [x.transpose(1, 2) for x in leaves(*[(2, 40, 3, 16)] * 3)]
    narrow = [x.detach().to(dtype).requires_grad_() for x in exact]
    expected = scaled_dot_product_attention(*exact, is_causal=True)
    out = posenc.attention(*narrow, causal=True)
    assert out.dtype == dtype
    got = (out, *torch.autograd.grad(out.sum(), narrow))
    for one, other in zip(
        got, (expected, *torch.autograd.grad(expected.sum(), exact)), strict=True
    ):
        assert (one - other).abs().max() < error * other.abs().max()


def test_an_optimisers_step_reaches_the_next_call():
    q, table = leaves((1, 2, 6, 4), (5, 2))
    encoding = posenc.DistanceBias(table, 2)
    before = posenc.attention(q, q, q, encoding)
    before.square().sum().backward()
    torch.optim.SGD([table], lr=1).step()
    after = posenc.attention(q, q, q, encoding)
    assert not after.equal(before)
    assert after.equal(posenc.attention(q, q, q, posenc.DistanceBias(table.clone(), 2)))


def test_what_cannot_be_served_is_refused():
    [q] = leaves((1, 2, 6, 4))
    with pytest.raises(ValueError, match="on the CPU, but is on meta"):
        posenc.attention(q.to("meta"), q, q)
    with pytest.raises(ValueError, match="no gradients"):
        posenc.KvCache(heads=2, tokens=8, dim=4).append(q, q)
    with pytest.raises(ValueError, match="float32"):
        posenc.attention(*[q.detach().to(torch.complex64)] * 3)
