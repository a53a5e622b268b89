"""Each gradient is right, or raises. The expected values come from attention written in torch."""

import numpy as np
import posenc
import pytest
import torch
from posenc import Mask, Pairing, scaling
from torch.autograd import forward_ad, grad
from torch.utils.checkpoint import checkpoint

ROPE = posenc.Rope(4, Pairing.halves)
GRID = posenc.PatchGrid(2, 3)
SLOPES = torch.tensor([2.0**-4, 2.0**-8], dtype=torch.float64)[:, None, None]


def leaves(*shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def plain(q, k, v, bias=0):
    return (q @ k.mT / q.shape[3] ** 0.5 + bias).softmax(3) @ v


def hiding(visible):
    return torch.where(torch.as_tensor(visible) != 0, 0.0, -torch.inf).double()


def alibi(queries, keys):
    return -SLOPES * (torch.as_tensor(keys) - torch.as_tensor(queries)[:, None]).abs()


def assert_same_gradients(out, expected, inputs, error=1e-10):
    pairs = zip(*(grad(x.square().sum(), inputs) for x in (out, expected)), strict=True)
    for got, right in pairs:
        torch.testing.assert_close(got, right, rtol=0, atol=error)


IDS, REAL, TRIANGLE = [0, 3, 4, 9, 20, 21], [[1, 1, 1, 1, 0, 0]], np.tri(6, dtype=bool)
BIAS = np.random.default_rng(0).normal(size=(6, 6))

# An array, the arguments that borrow it, and the bias that these amount to.
BORROWED = {
    "ids": (IDS, lambda x: {"encoding": posenc.Alibi(2), "key_positions": x}, alibi(IDS, IDS)),
    "padding": (np.array(REAL, bool), lambda x: {"mask": Mask.padding(x)}, hiding(REAL)),
    "lengths": ([4], lambda x: {"key_lengths": x, "diagonal": 0}, hiding(REAL)),
    "offsets": ([0, 6], lambda x: {"query_offsets": x, "key_offsets": x}, 0),
    "boolean": (TRIANGLE, lambda x: {"mask": x}, hiding(TRIANGLE)),
    "bias": (BIAS, lambda x: {"bias": x}, torch.tensor(BIAS)),
    "scale": (0.5, lambda x: {"scale": x}, 0),
    "sinks": ([-np.inf] * 2, lambda x: {"sinks": x}, 0),
}


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize("name", BORROWED)
def test_an_array_changed_before_backward(name, as_tensor):
    values, arguments, bias = BORROWED[name]
    array = torch.tensor(np.array(values)) if as_tensor else np.array(values)
    inputs = leaves(*[(1, 2, 6, 4)] * 3)
    out = posenc.attention(*inputs, **arguments(array))
    array[...] = 1
    if as_tensor and name in ("boolean", "bias", "sinks"):
        with pytest.raises(RuntimeError, match="inplace"):
            out.sum().backward()
    else:
        assert_same_gradients(out, plain(*inputs, bias), inputs)


def test_the_stages_keep_their_ids():
    x, table = leaves((1, 3, 4), (5, 4))
    ids = torch.tensor([3, 0, 4])
    out = posenc.encode_keys(posenc.embed(x, posenc.Absolute(table), ids)[:, None], ROPE, ids)
    angles = ids[:, None] * torch.tensor([1, 0.01], dtype=torch.float64)
    turned = torch.complex(*(x + table[ids.clone()]).chunk(2, -1)) * (1j * angles).exp()
    ids += 1
    assert_same_gradients(out.exp(), torch.cat([turned.real, turned.imag], -1).exp(), [x, table])


def test_expanded_tensors():
    q, k, v, bias = inputs = leaves((2, 2, 1, 4), (2, 1, 6, 4), (1, 1, 6, 1), (6,))
    q, k, v, bias = (
        q.expand(2, 2, 6, 4),
        k.expand(2, 2, 6, 4),
        v.expand(2, 2, 6, 4),
        bias.expand(2, 2, 6, 6),
    )
    mask = torch.tensor(TRIANGLE).expand(2, 2, 6, 6)
    out = posenc.attention(q, k, v, bias=bias, mask=mask)
    assert_same_gradients(out.sum(2), plain(q, k, v, bias + hiding(mask)).sum(2), inputs)


@pytest.mark.parametrize(
    "options",
    [
        {"mask": Mask.padding(REAL)},
        {"mask": Mask.padding(torch.tensor(REAL * 3))},
        {"mask": torch.tensor(REAL)[:, None, None]},
        {"key_lengths": [4], "query_positions": IDS},
    ],
)
def test_beams_share_one_batch_of_keys(options):
    inputs = leaves((3, 2, 6, 4), (1, 2, 6, 4), (1, 2, 6, 4))
    ids = torch.tensor([IDS], dtype=torch.int32)
    out = posenc.attention(*inputs, posenc.Alibi(2), key_positions=ids, **options)
    expected = plain(*inputs, alibi(IDS, IDS) + hiding(REAL))
    torch.testing.assert_close(out, expected)
    assert_same_gradients(out, expected, inputs)


def test_borrowed_waves_changed_before_backward():
    q, table = inputs = leaves((1, 2, 6, 4), (1, 2))
    cosines, sines = np.cos(BIAS[:, :2]), np.sin(BIAS[:, :2])
    rope = posenc.TableRope.borrowing(4, Pairing.halves, cosines, sines)
    out = posenc.attention(q, q, q, posenc.Compose(rope, posenc.DistanceBias(table, 0)))
    turned = torch.complex(*q.chunk(2, -1)) * torch.tensor(cosines + 1j * sines)
    rotated = torch.cat([turned.real, turned.imag], -1)
    cosines[:] = 0
    assert_same_gradients(out, plain(rotated, rotated, q, table.view(2, 1, 1)), inputs)


def test_checkpointing_gives_the_same_gradients():
    *inputs, bias = leaves(*[(1, 2, 6, 4)] * 3, (6, 6))

    def call(*qkv):
        return posenc.attention(*qkv, bias=bias.sin())

    out = checkpoint(call, *inputs, use_reentrant=False)
    assert_same_gradients(out, plain(*inputs, bias.sin()), [*inputs, bias])


def test_alibi_with_keys_a_million_away():
    inputs = leaves(*[(1, 2, 6, 4)] * 3, dtype=torch.float32)
    out = posenc.attention(*inputs, posenc.Alibi(2), query_positions=10**6)
    expected = plain(*(x.double() for x in inputs), alibi(10**6 + np.arange(6), np.arange(6)))
    assert_same_gradients(out, expected, inputs, error=1e-5)


@pytest.mark.parametrize("name", ["scale", "softcap"])
def test_a_number_that_needs_a_gradient(name):
    q, x = leaves((1, 2, 6, 4), ())
    x = x * 0 + {"scale": 0.5, "softcap": 1e9}[name]
    assert_same_gradients(posenc.attention(q, q, q, **{name: x}), plain(q, q, q), [q])
    for y in (q, q.detach()):
        with pytest.raises(ValueError, match=f"no gradient for {name}"):
            posenc.attention(y, y, y, **{name: x}).sum().backward()
    cache = posenc.KvCache(heads=2, tokens=6, dim=4, dtype="float64")
    cache.append(q.detach(), q.detach())
    with pytest.raises(ValueError, match="no gradients"):
        cache.attention(q.detach(), **{name: x})


@pytest.mark.parametrize(
    "make",
    [
        lambda x: posenc.Rope(4, Pairing.halves, base=x),
        lambda x: posenc.axial_rope(4, Pairing.halves, base=x),
        lambda x: posenc.GridRope(4, GRID, base=x),
        lambda x: posenc.Sinusoidal(4, base=x),
        lambda x: posenc.GridSinusoidal(4, GRID, posenc.GridLayout.detr, base=x),
        lambda x: posenc.XPos(4, scale_base=x),
        lambda x: posenc.ReRope(ROPE, 2, leak=x),
        lambda x: posenc.SteppedQueryScale(2, x),
        lambda x: posenc.Inkling(np.ones((3, 2)), log_scaling_alpha=x),
        lambda x: posenc.Alibi(2, max_bias=x),
        lambda x: posenc.Alibi(x.expand(2)),
        lambda x: posenc.TableRope(2, Pairing.halves, x.view(1, 1).cos(), x.view(1, 1).sin()),
        lambda x: scaling.Linear(x),
        lambda x: scaling.Yarn(4, 16, attention_factor=x),
        lambda x: scaling.LongRope(2, 8, 8, [1, x], [1, 1]),
    ],
)
def test_a_setting_that_needs_a_gradient(make):
    make(torch.tensor(8.0))
    with pytest.raises(ValueError, match="detach"):
        make(torch.tensor(8.0, requires_grad=True))


def test_a_loss_on_the_weights():
    q, k, table = inputs = leaves((1, 2, 6, 4), (1, 1, 6, 4), (11, 2))
    weights = posenc.attention_weights(q, k, posenc.DistanceBias(table, 5), causal=True)
    bias = table[torch.arange(6) - torch.arange(6)[:, None] + 5].permute(2, 0, 1)
    expected = (q @ k.mT / 2 + bias + hiding(TRIANGLE)).softmax(3)
    torch.testing.assert_close(weights, expected)
    assert_same_gradients(weights, expected, inputs)


def test_the_log_sum_exp_has_no_gradient():
    [q] = leaves((1, 2, 6, 4))
    out, sums = posenc.attention(q, q, q, log_sum_exp=True)
    torch.testing.assert_close(sums, (q @ q.mT / 2).logsumexp(3))
    assert_same_gradients(out, plain(q, q, q), [q])
    with pytest.raises(ValueError, match="log-sum-exp has no gradient"):
        sums.sum().backward()


def test_a_convolutions_learned_weights():
    v, g, bias = leaves((4, 2, 3), (3,), (4,))
    x = torch.randn(1, 5, 4, dtype=torch.float64)
    out = posenc.PositionalConvolution(v, g, bias).add_to(x)
    weight = g * v / v.square().sum((0, 1)).sqrt()
    positions = torch.conv1d(x.mT, weight, bias, padding=1, groups=2).mT
    torch.testing.assert_close(out, x + torch.nn.functional.gelu(positions))
    with pytest.raises(ValueError, match="no gradient for its weights"):
        (out.sum() + bias.sum()).backward()


@pytest.mark.parametrize("of", range(2))
@pytest.mark.parametrize("wrt", range(2))
def test_a_second_derivative(of, wrt):
    q, table = inputs = leaves((1, 2, 6, 4), (5, 2))
    out = posenc.attention(q, q, q, posenc.DistanceBias(table, 2))
    [first] = grad(out.sum(), inputs[of], create_graph=True)
    with pytest.raises(ValueError, match="no second derivatives"):
        grad(first.square().sum() + inputs[wrt].sum(), inputs[wrt])


def test_second_derivatives_of_the_stages():
    x, table = leaves((1, 1, 3, 4), (5, 4))
    assert torch.autograd.gradgradcheck(lambda x: posenc.encode_keys(x, ROPE, 5), [x])
    loss = posenc.embed(x[0], posenc.Absolute(table)).square().sum()
    [first] = grad(loss, table, create_graph=True)
    with pytest.raises(ValueError, match="no second derivatives"):
        (first.sum() + loss).backward()


X = torch.ones(1, 2, 6, 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda one: posenc.attention(X, X, X * one),
        lambda one: posenc.attention(X, X, X, scale=one),
        lambda one: posenc.attention(X, X, X, sinks=one.expand(2)),
        lambda one: posenc.attention(X, X, X, bias=one.expand(6)),
        lambda one: posenc.attention(X, X, X, posenc.DistanceBias(one.expand(3, 2), 1)),
        lambda one: posenc.attention_weights(X * one, X),
        lambda one: posenc.encode_keys(X * one, ROPE),
        lambda one: posenc.Rope(4, Pairing.halves, base=100 * one),
        lambda one: posenc.KvCache(heads=2, tokens=6, dim=4).append(X * one, X),
    ],
)
def test_forward_mode(call):
    with forward_ad.dual_level(), pytest.raises(ValueError, match="forward-mode"):
        call(forward_ad.make_dual(torch.tensor(1.0), torch.tensor(1.0)))
