"""Encodings inside torch's modules, and the ways in which torch runs a module."""

import copy

import posenc
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.func import functional_call
from torch.fx.experimental.proxy_tensor import make_fx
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
    layer.load_state_dict({"inner.table": NEW.clone()}, assign=True)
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


def test_a_table_that_cannot_be_followed_is_refused():
    viewed, shared, removed = Layer(), Layer(), Layer()
    viewed.encoding = posenc.DistanceBias(viewed.inner.table[:], 2)
    shared.table = shared.inner.table
    shared.encoding = posenc.DistanceBias(shared.table, 2)
    torch.testing.assert_close(functional_call(shared, {"table": NEW}, Q), expected(NEW))
    for layer in (viewed, shared):
        layer.inner.table = nn.Parameter(NEW)
    del removed.inner.table
    for layer, cause in ((viewed, "a view"), (shared, "different"), (removed, "no longer")):
        with pytest.raises(ValueError, match=f"module's 'table', but .*{cause}"):
            layer(Q)


def with_fake_tensors(call):
    with FakeTensorMode(allow_non_fake_inputs=True):
        call(Q)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (lambda call: torch.jit._get_trace_graph(call, Q), "ONNX export"),
        (lambda call: make_fx(call)(Q), "make_fx"),
        (lambda call: make_fx(call, pre_dispatch=True)(Q), "make_fx"),
        (lambda call: make_fx(call, tracing_mode="symbolic")(Q), "make_fx"),
        (with_fake_tensors, "fake tensors"),
        (lambda call: call(FakeTensorMode().from_tensor(Q)), "FakeTensor"),
        (lambda call: torch.func.vmap(call)(Q[None]), "torch.func"),
        (lambda call: torch.func.jvp(call, (Q,), (Q,)), "torch.func"),
        (lambda call: torch.func.functionalize(call)(Q), "torch.func"),
    ],
)
def test_tracing_is_refused(trace, cause):
    cache = posenc.KvCache(heads=2, tokens=6, dim=4)
    for call in (
        lambda q: posenc.attention(q, q, q),
        lambda q: posenc.encode_keys(q, posenc.Rope(4, posenc.Pairing.halves)),
        lambda q: cache.append(q, q),
    ):
        with pytest.raises(ValueError, match=cause):
            trace(call)
    assert cache.size() == 0


def test_a_mode_that_only_watches_is_let_through():
    with FlopCounterMode(display=False):
        out = Layer()(Q)
    torch.testing.assert_close(out, expected(OLD))


@pytest.mark.filterwarnings("ignore")
def test_torch_compile_leaves_the_call_out_of_its_graphs():
    layer = Layer()
    compiled = torch.compile(layer, backend="eager")
    torch.testing.assert_close(compiled(Q), expected(OLD))
    layer.load_state_dict({"inner.table": NEW.clone()}, assign=True)
    torch.testing.assert_close(compiled(2 * Q), expected(NEW, 2 * Q))
