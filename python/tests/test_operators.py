"""The calls under torch's tracers and transforms, against the same calls run eagerly."""

import subprocess
import sys

import posenc
import pytest
import torch
from posenc import Mask, Pairing
from test_modules import NEW, OLD, Layer, Q, expected
from test_torch import CASES, GRID, ROPE, leaves
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.func import functional_call, grad, jacrev, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

SHAPES = (1, 2, 6, 4), (1, 1, 6, 4), (1, 1, 6, 4)
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def case(name):
    shapes, make = CASES[name]

    def call(q, k, v, *learned):
        encoding, options = make(*learned)
        return posenc.attention(q, k, v, encoding, **options)

    return call, leaves(*SHAPES, *shapes)


def with_gradients(call, inputs):
    out = call(*inputs)
    return out, *torch.autograd.grad(out.sin().sum(), inputs)


def other_kernels(x, table):
    larger = posenc.PatchGrid(3, 3)
    table = posenc.resample_table(table, GRID, larger, posenc.Resampling.cubic)
    x = posenc.encode_keys(posenc.embed(x, posenc.Absolute(table), 2)[:, None], ROPE, [4, 0, 9])
    return posenc.attention_weights(x, posenc.shift_keys(x, ROPE, 3), posenc.Alibi(1))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "posenc":
            self.calls.append((function, args))
        return function(*args, **kwargs or {})


def test_opcheck():
    with Recorder() as recorder:
        with_gradients(*case("conformer"))
        with_gradients(other_kernels, leaves((2, 3, 4), (6, 4)))
    calls = dict(reversed(recorder.calls))
    assert len(calls) == 6
    for operator, (tensors, *texts) in calls.items():
        learns = "backward" not in operator.name()
        tensors = [x.detach().requires_grad_(learns and x.is_floating_point()) for x in tensors]
        torch.library.opcheck(operator, (tensors, *texts))


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"inkling's config"}))
def test_one_graph_with_the_encoding_made_in_it(name):
    call, inputs = case(name)
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
    assert_close(with_gradients(compiled, inputs), with_gradients(call, inputs))


def test_the_other_kernels_in_one_graph():
    inputs = leaves((2, 3, 4), (6, 4))
    compiled = torch.compile(other_kernels, backend="aot_eager", fullgraph=True)
    assert_close(with_gradients(compiled, inputs), with_gradients(other_kernels, inputs))
    assert torch.autograd.gradcheck(other_kernels, inputs)


def test_one_graph_serves_every_layer_length_and_position():
    def call(layer, q, real, start):
        mask = Mask.sliding(5) & Mask.padding(real)
        encoding = posenc.Compose(layer.encoding, posenc.SelfExtend(ROPE, 2, 2))
        return posenc.attention(q, q, q, encoding, mask=mask, key_positions=start)

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(call, backend=counter, fullgraph=True, dynamic=True)
    for tokens in (7, 9, 40):
        layer, q = Layer(), torch.randn(3, tokens, 2, 4).transpose(1, 2)
        layer.load_state_dict({"inner.table": OLD * tokens}, assign=True)
        inputs = layer, q, torch.rand(3, tokens) < 0.8, 3 * tokens
        assert_close(compiled(*inputs), call(*inputs))
    assert counter.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_in_another_process(strict, tmp_path):
    shapes = ({2: torch.export.Dim("tokens", min=2)},)
    program = torch.export.export(
        Layer(), (torch.randn(1, 2, 9, 4),), dynamic_shapes=shapes, strict=strict
    )
    assert_close(program.run_decompositions().module()(Q), expected(OLD))
    if strict:
        return
    torch.export.save(program, tmp_path / "layer.pt2")
    torch.save((Q, expected(OLD)), tmp_path / "data")
    script = """import posenc, torch
q, out = torch.load("data")
torch.testing.assert_close(torch.export.load("layer.pt2").module()(q), out)"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize(
    "trace",
    [
        lambda layer, q: torch.jit._trace.trace(layer, q),
        lambda layer, q: make_fx(layer)(q),
        lambda layer, q: make_fx(layer, pre_dispatch=True)(q),
        lambda layer, q: make_fx(layer, tracing_mode="symbolic", _allow_non_fake_inputs=True)(q),
        lambda layer, q: torch.func.functionalize(layer),
    ],
)
def test_a_trace_computes_on_other_inputs(trace):
    assert_close(trace(Layer(), Q + 1)(Q), expected(OLD))


def test_fake_tensors_give_shapes():
    with FakeTensorMode():
        q = torch.empty(2, 3, 5, 4)
        assert posenc.attention(q, q, q[..., :2], ROPE, causal=True).shape == (2, 3, 5, 2)


@pytest.mark.parametrize("name", CASES)
def test_gradients_for_each_sample(name):
    call, inputs = case(name)
    q, *rest = (x.detach() for x in inputs)
    each = tuple(range(len(inputs)))
    gradients = grad(lambda *given: call(*given).sin().sum(), each)
    found = vmap(gradients, (2, *[None] * len(rest)))(torch.stack([2 * q, q], 2), *rest)
    assert_close([x[1] for x in found], with_gradients(call, inputs)[1:])


def test_torch_func_within_a_graph():
    layer = Layer().requires_grad_(False)
    gradients = vmap(grad(lambda q: layer(q).sin().sum()))
    found = torch.compile(gradients, backend="aot_eager", fullgraph=True)(Q[None])
    assert_close(found[0], grad(lambda q: expected(OLD, q).sin().sum())(Q))


def test_a_batch_of_gradients():
    jacobian = torch.autograd.functional.jacobian
    assert_close(jacobian(Layer(), Q, vectorize=True), jacobian(lambda q: expected(OLD, q), Q))


def test_an_ensemble_and_a_jacobian():
    layer, tables = Layer(), torch.stack([OLD, NEW])
    out = vmap(lambda table: functional_call(layer, {"inner.table": table}, Q))(tables)
    assert_close(out, torch.stack([expected(OLD), expected(NEW)]))
    assert_close(
        jacrev(layer)(Q), torch.autograd.functional.jacobian(lambda q: expected(OLD, q), Q)
    )


@pytest.mark.parametrize(
    "transform",
    [torch.func.jacfwd, torch.func.hessian, lambda f: grad(lambda q: grad(f)(q).sum())],
)
def test_a_derivative_that_posenc_lacks_raises(transform):
    with pytest.raises((ValueError, NotImplementedError), match="forward|second"):
        transform(lambda q: posenc.attention(q, q, q).sin().sum())(Q)


@pytest.mark.parametrize("trace", [lambda f: make_fx(f)(Q), lambda f: vmap(f)(Q[None])])
def test_a_cache_cannot_be_traced(trace):
    cache = posenc.KvCache(heads=2, tokens=6, dim=4)
    with pytest.raises(ValueError, match="a cache needs real values"):
        trace(lambda q: cache.append(q, q))
    assert cache.size() == 0


def test_a_cache_runs_between_compiled_graphs():
    rope = posenc.Rope(4, Pairing.halves)

    def step(cache, q):
        cache.append(q * 2, q, rope)
        return cache.attention(q) + 1

    found = torch.compile(step, backend="aot_eager")(posenc.KvCache(heads=2, tokens=6, dim=4), Q)
    assert_close(found, posenc.attention(Q, Q * 2, Q, rope) + 1)
