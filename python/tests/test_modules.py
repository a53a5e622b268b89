"""Encodings as torch's modules, and inside them."""

import copy
import pickle
import subprocess
import sys

import posenc
import pytest
import torch
from test_torch import CASES, leaves
from torch import nn
from torch.func import functional_call
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

GENERATOR = torch.Generator().manual_seed(0)
Q, OLD, NEW = (torch.randn(shape, generator=GENERATOR) for shape in ((1, 2, 6, 4), (5, 2), (5, 2)))
DISTANCES = torch.arange(6) - torch.arange(6)[:, None]


def expected(table, q=Q):
    bias = table[(DISTANCES + 2).clamp(0, 4)].permute(2, 0, 1)
    return scaled_dot_product_attention(q, q, q, bias)


class Layer(nn.Module):
    def __init__(self, kind="parameter"):
        super().__init__()
        table = OLD.clone() if kind == "buffer" else nn.Parameter(OLD.clone())
        if kind == "registered later":
            self.encoding = posenc.DistanceBias(table, 2)
        self.inner = nn.Module()
        if kind == "buffer":
            self.inner.register_buffer("table", table)
        else:
            self.inner.table = table
        if kind == "of a copy":
            self.inner = copy.deepcopy(self.inner)
        if kind != "registered later":
            self.encoding = posenc.DistanceBias(self.inner.table, 2)
        if kind == "composed":
            self.encoding = posenc.Compose(posenc.NoEncoding(), self.encoding)

    def forward(self, q):
        return posenc.attention(q, q, q, self.encoding)


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize(
    "kind", ["parameter", "buffer", "registered later", "of a copy", "composed"]
)
def test_an_encoding_follows_its_module(kind, is_copied):
    original = Layer(kind)
    layer = copy.deepcopy(original) if is_copied else original
    new = NEW.clone().requires_grad_()
    out = functional_call(layer, {"inner.table": new}, Q)
    torch.testing.assert_close(out, expected(new))
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), new) for x in (out, expected(new))))
    torch.testing.assert_close(layer(Q), expected(OLD))
    layer.load_state_dict(dict.fromkeys(layer.state_dict(), NEW.clone()), assign=True)
    torch.testing.assert_close(layer(Q), expected(NEW))
    torch.testing.assert_close(original(Q), expected(OLD if is_copied else NEW))


@pytest.mark.parametrize("assign", [False, True])
def test_what_is_copied_follows_its_module_too(assign):
    layer = Layer()
    layer.register_buffer("slopes", torch.ones(2))
    layer.encoding = posenc.Compose(posenc.Alibi(layer.slopes), posenc.NoEncoding())
    slopes = torch.tensor([0.5, 0.25])
    layer.load_state_dict({"slopes": slopes}, strict=False, assign=assign)
    bias = -slopes[:, None, None] * DISTANCES.abs()
    torch.testing.assert_close(layer(Q), scaled_dot_product_attention(Q, Q, Q, bias))


def test_a_view_of_a_parameter_follows_it():
    layer = Layer()
    layer.inner.table = nn.Parameter(torch.cat([OLD.T * 0, OLD.T]))
    layer.encoding = posenc.DistanceBias(layer.inner.table[2:].T, 2)
    torch.testing.assert_close(layer(Q), expected(OLD))
    new = torch.cat([OLD.T, NEW.T])
    torch.testing.assert_close(functional_call(layer, {"inner.table": new}, Q), expected(NEW))
    layer.inner.table = nn.Parameter(new)
    torch.testing.assert_close(layer(Q), expected(NEW))


def owning_layer(device="cpu"):
    layer = Layer()
    del layer.inner
    table = nn.Parameter(OLD.clone().to(device))
    layer.encoding = posenc.Compose(posenc.NoEncoding(), posenc.DistanceBias(table, 2))
    return layer


def test_an_encodings_table_is_among_the_parameters():
    layer = owning_layer()
    assert list(dict(layer.named_parameters())) == list(layer.state_dict()) == ["encoding.1.table"]
    layer(Q).square().sum().backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    table = OLD.clone().requires_grad_()
    [gradient] = torch.autograd.grad(expected(table).square().sum(), table)
    torch.testing.assert_close(layer(Q), expected(OLD - gradient))
    torch.testing.assert_close(functional_call(layer, {"encoding.1.table": NEW}, Q), expected(NEW))
    assert layer.double().encoding.tables[0].dtype == torch.float64
    with pytest.raises(RuntimeError, match="Missing key"):
        layer.load_state_dict({})


@pytest.mark.parametrize("kind", ["parameter", "buffer", "composed"])
def test_a_table_with_an_owner_is_saved_once_and_follows_that(kind):
    layer, other = Layer(kind).to("meta").to_empty(device="cpu"), Layer(kind)
    layer.inner.table.data.copy_(NEW)
    torch.testing.assert_close(layer(Q), expected(NEW))
    assert list(layer.state_dict()) == ["inner.table"] and len([*layer.parameters()]) <= 1
    own, layer.inner.table = layer.inner.table, other.inner.table
    torch.testing.assert_close(layer(Q), expected(OLD))
    layer.inner.table = own
    torch.testing.assert_close((layer(Q), other(Q)), (expected(NEW), expected(OLD)))


def test_a_table_whose_owner_is_outside_the_model():
    outside, layer = nn.Embedding.from_pretrained(OLD.clone(), freeze=False), owning_layer()
    layer.encoding = posenc.DistanceBias(outside.weight, 2)
    assert list(layer.state_dict()) == ["encoding.table"]
    torch.testing.assert_close(functional_call(layer, {"encoding.table": NEW}, Q), expected(NEW))
    layer.load_state_dict({"encoding.table": NEW}, assign=True)
    torch.testing.assert_close(layer(Q), expected(NEW))


def test_torchs_recipe_for_ensembles():
    layers = [Layer(), Layer()]
    layers[1].load_state_dict({"inner.table": NEW})
    weights, _ = torch.func.stack_module_state(layers)
    base = copy.deepcopy(layers[0]).to("meta")
    out = torch.vmap(lambda each: functional_call(base, each, Q))(weights)
    torch.testing.assert_close(out, torch.stack([expected(OLD), expected(NEW)]))
    with pytest.raises(ValueError, match="is on meta"):
        torch.vmap(base)(Q[None])


def test_waves_that_a_loader_fills_later():
    cosines, sines, rope = (
        torch.ones(6, 2),
        torch.zeros(6, 2),
        posenc.Rope(4, posenc.Pairing.halves),
    )
    table_rope = posenc.Compose(posenc.TableRope(4, posenc.Pairing.halves, cosines, sines))
    angles = torch.arange(6)[:, None] * torch.tensor([1, 0.01])
    posenc.attention(Q, Q, Q, table_rope)
    cosines.data.copy_(angles.cos())
    sines.data.copy_(angles.sin())
    torch.testing.assert_close(*(posenc.attention(Q, Q, Q, each) for each in (table_rope, rope)))
    keys = posenc.encode_keys(Q, table_rope)
    torch.testing.assert_close(
        posenc.attention(Q, keys, Q, table_rope, keys_encoded=True), posenc.attention(Q, Q, Q, rope)
    )
    assert list(table_rope.state_dict()) == ["0.cosines", "0.sines"]
    table_rope.load_state_dict({})


def test_torch_can_still_swap_a_parameters_contents():
    layer = Layer()
    torch.utils.swap_tensors(layer.inner.table, nn.Parameter(NEW.clone()))
    torch.testing.assert_close(layer(Q), expected(NEW))


def test_a_module_made_on_the_meta_device():
    layer = owning_layer("meta")
    layer.load_state_dict({"encoding.1.table": NEW}, assign=True)
    torch.testing.assert_close(layer(Q), expected(NEW))


def test_a_mode_that_only_watches_is_let_through():
    cache = posenc.KvCache(heads=2, tokens=6, dim=4)
    with FlopCounterMode(display=False):
        out = Layer()(Q)
        cache.append(Q, Q)
    torch.testing.assert_close(out, expected(OLD))
    assert cache.size() == 6


@pytest.mark.parametrize("name", CASES)
def test_pickles_and_copies_give_the_same_bits(name):
    shapes, make = CASES[name]
    q, *learned = (x.detach() for x in leaves((1, 2, 6, 4), *shapes))
    made = make(*learned)
    own = posenc.attention(q, q, q, made[0], **made[1])
    for encoding, options in (pickle.loads(pickle.dumps(made)), copy.deepcopy(made)):
        assert posenc.attention(q, q, q, encoding, **options).equal(own)


def test_repr_shows_the_settings():
    rope = posenc.Rope(8, posenc.Pairing.halves, scaling=posenc.scaling.Linear(4))
    assert repr(posenc.ReRope(rope, 32)) == (
        "ReRope(rope=Rope(rotary_dim=8, pairing=Pairing.halves, base=10000.0, "
        "scaling=Linear(factor=4), placement=RopePlacement.start, axes=None), window=32, leak=inf, "
        "log_n_length=None)"
    )
    assert "DistanceBias(table=<5 x 2>, left=2)" in repr(Layer())
    mask = posenc.Mask.sliding(9).with_first(2) & posenc.Mask.padding([[1, 0]])
    assert repr(mask) == "Mask.sliding(9).with_first(2) & Mask.padding(<1 x 2>)"
    assert repr(pickle.loads(pickle.dumps(mask))) == repr(mask)


def test_numpy_alone_and_torch_later():
    program = """
import pickle, sys, numpy as np, posenc
encoding = pickle.loads(pickle.dumps(posenc.Compose(posenc.DistanceBias(np.ones((3, 1)), 1))))
assert posenc.attention(*[np.ones((1, 1, 2, 4))] * 3, encoding).sum() == 8
assert "torch" not in sys.modules
import importlib.util
assert importlib.util.find_spec("torch")
import torch
assert torch.ops.posenc.attention
assert not torch.nn.ModuleList([encoding]).double().state_dict()
assert posenc.attention(*[torch.ones(1, 1, 2, 4)] * 3, encoding).sum() == 8
"""
    subprocess.run([sys.executable, "-c", program], check=True)
