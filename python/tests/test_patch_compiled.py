"""Patched models as single graphs."""

import posenc
import pytest
import torch
from posenc.transformers import KvCache, patch
from small_models import ALL, small_inputs, small_model
from test_patch import assert_agree
from test_patch_modes import GREEDY, IDS, PACKED, SWAPS
from torch._dynamo.testing import CompileCounter

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = ["llama", "gemma3_text", "bloom", "mpnet", "deberta-v2", "t5", "swin", "parakeet_encoder"]


def some_slow(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", some_slow(ALL, QUICK))
@torch.no_grad()
def test_one_graph(name):
    model, inputs = small_model(name), small_inputs(name, "right")
    expected, graphs = model(**inputs)[0], []
    compiled = torch.compile(
        patch(model), backend=lambda g, _: graphs.append(g) or g, fullgraph=True
    )
    assert_agree(compiled(**inputs)[0], expected)
    assert "posenc.attention" in graphs[0].code


@pytest.mark.parametrize("name", ["mistral", "t5", "deberta-v2"])
@torch.no_grad()
def test_no_graph_for_each_length_or_mask(name):
    stock, counter = small_model(name, use_cache=False), CompileCounter()
    compiled = torch.compile(
        patch(small_model(name, use_cache=False)), backend=counter, fullgraph=True, dynamic=True
    )
    for tokens, padding in ((20, "left"), (13, "right"), (3, "right")):
        inputs = {key: x[:, :tokens].clone() for key, x in small_inputs(name, padding).items()}
        if name == "t5":
            inputs["decoder_input_ids"] = inputs["decoder_input_ids"][:, 1:].clone()
        assert_agree(compiled(**inputs)[0], stock(**inputs)[0])
    assert counter.frame_count == 1


@pytest.mark.parametrize("swap", some_slow(SWAPS, ["rerope", "yarn"]))
def test_packed_training(swap):
    model = patch(small_model("llama"), SWAPS[swap]).train()

    def results(forward):
        loss = forward(IDS, position_ids=PACKED, use_cache=False, labels=IDS).loss
        return loss, *torch.autograd.grad(loss, model.get_input_embeddings().weight)

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for got, own in zip(results(compiled), results(model), strict=True):
        assert_agree(got, own)


@pytest.mark.parametrize("swap", some_slow(SWAPS, ["rerope"]))
def test_generating_with_a_static_cache(swap):
    model, inputs = patch(small_model("llama"), SWAPS[swap]), small_inputs("llama", "left") | GREEDY
    expected, counter = model.generate(**inputs), CompileCounter()
    model.forward = torch.compile(model.forward, backend=counter, fullgraph=True)
    assert model.generate(**inputs, cache_implementation="static").equal(expected)
    assert counter.frame_count == 2  # The prompt's, and every step's.


@pytest.mark.slow
def test_posencs_cache_runs_between_graphs():
    model, inputs = patch(small_model("llama"), SWAPS["rerope"]), small_inputs("llama") | GREEDY
    expected = model.generate(**inputs)
    model.forward = torch.compile(model.forward, backend="eager")
    assert model.generate(**inputs, cache=KvCache("float32")).equal(expected)


@pytest.mark.parametrize("name", ["llama", "mpnet", "deberta-v2", "llama:rerope"])
@torch.no_grad()
def test_export_for_any_batch_and_length(name):
    name, _, swap = name.partition(":")
    model, inputs = (
        patch(small_model(name, use_cache=False), SWAPS.get(swap)),
        small_inputs(name, "right"),
    )
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, (), inputs, dynamic_shapes=dict.fromkeys(inputs, free))
    other = {key: x[[0, 1, 0], 9:] for key, x in inputs.items()}
    assert_agree(program.module()(**other)[0], model(**other)[0])
    assert "posenc.attention" in str(program.graph)


def test_gradients_for_each_sample():
    table = torch.nn.Parameter(torch.zeros(9, 4))
    model = patch(small_model("llama"), lambda r: posenc.Compose(r, posenc.DistanceBias(table, 8)))
    weights = dict(model.named_parameters())

    def loss(weights, ids):
        options = {"labels": ids[None], "use_cache": False}
        return torch.func.functional_call(model, weights, ids[None], options).loss

    found = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, IDS)
    loss(weights, IDS[1]).backward()
    for key, parameter in weights.items():
        assert_agree(found[key][1], parameter.grad, 1e-3)
