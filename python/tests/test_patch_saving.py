"""A patched model is saved, copied and sent to other processes as what it is."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import posenc
import pytest
import torch
import transformers as tf
from posenc import scaling
from posenc.transformers import from_pretrained, patch, unpatch
from posenc.transformers._classes import Patched
from small_models import ALL, small_inputs, small_model
from test_patch import assert_agree

IDS = small_inputs("llama")["input_ids"]
LM = tf.AutoModelForCausalLM


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def learned_bias():
    table = torch.nn.Parameter(torch.linspace(-2, 2, 36).view(9, 4).sin())
    return lambda rope: posenc.Compose(rope, posenc.DistanceBias(table, left=8))


@pytest.mark.parametrize("name", ALL)
def test_a_pickle_or_a_copy_is_patched_too(name):
    model, inputs = patch(small_model(name)), small_inputs(name, "right")
    twins = [copy.deepcopy(model)]
    if "Parametrized" not in str(model):  # torch refuses to pickle those.
        twins.append(pickle.loads(pickle.dumps(model)))
    for twin in twins:
        assert [*map(type, twin.modules())] == [*map(type, model.modules())]
        assert twin(**inputs)[0].equal(model(**inputs)[0])
        assert not any(isinstance(part, Patched) for part in unpatch(twin).modules())


def test_swaps_load_in_another_process(tmp_path):
    models = [
        patch(small_model("phi3"), lambda rope: posenc.ReRope(rope, 4)),
        patch(small_model("llama"), learned_bias()),
        patch(small_model("mpnet")),
    ]
    torch.save([(model, IDS, model(IDS)[0]) for model in models], tmp_path / "models")
    script = """import torch
for model, ids, out in torch.load("models", weights_only=False):
    torch.testing.assert_close(model(ids)[0], out)"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("name", ["llama", "llama:yarn", "gpt_neox", "gemma3_text", "smollm3"])
@pytest.mark.parametrize(
    "new",
    [
        scaling.Yarn(5, 16),
        scaling.Yarn(3, 32, beta_fast=2, truncate=False, attention_factor=1.5),
        scaling.Linear(3),
        scaling.Llama3(8, 16),
        scaling.Ntk(4),
        scaling.DynamicNtk(4, 16, 2**21),
    ],
    ids=repr,
)
def test_transformers_alone_loads_a_scaling(name, new, tmp_path):
    model = small_model(name, hidden_size=64)
    before, own = model.config.to_dict(), model(IDS)[0]
    patch(model, lambda rope: rope.with_scaling(new)).save_pretrained(tmp_path)
    assert (model(IDS)[0] - own).abs().max() > 1e-2
    assert_agree(LM.from_pretrained(tmp_path)(IDS)[0], model(IDS)[0])
    assert model.config.to_dict() == before


@pytest.mark.parametrize(
    ("name", "swap"),
    [
        ("llama", lambda rope: posenc.ReRope(rope, 4)),
        ("llama", learned_bias()),
        ("llama", posenc.Alibi(torch.tensor([1, 0.5, 0.25, 0.1]))),
        ("llama", lambda rope: rope.with_scaling(scaling.Truncated(16))),
        ("llama", posenc.Rope(8, posenc.Pairing.adjacent)),
        ("gemma3_text", lambda rope: posenc.SelfExtend(rope, 2, 2)),
        ("phi3", lambda rope: posenc.ReRope(rope, 4)),
        ("phi3", posenc.NoEncoding()),
        ("ministral3", lambda rope: rope.with_scaling(scaling.Yarn(4, 8))),
    ],
)
def test_any_other_swap_loads_only_through_posenc(name, swap, tmp_path):
    model = patch(small_model(name), swap)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    for kind in (LM, type(model)):
        with pytest.raises(Exception, match="posenc.transformers.from_pretrained"):
            kind.from_pretrained(tmp_path)
    loaded = from_pretrained(LM, tmp_path)
    assert loaded(IDS)[0].equal(model(IDS)[0])
    assert dict(loaded.named_parameters()).keys() == dict(model.named_parameters()).keys()
    unpatch(loaded).save_pretrained(tmp_path / "plain")
    assert_agree(LM.from_pretrained(tmp_path / "plain")(IDS)[0], small_model(name)(IDS)[0])


def test_options_reach_transformers(tmp_path):
    patch(small_model("llama"), posenc.Alibi(4)).save_pretrained(tmp_path)
    options = {"dtype": torch.bfloat16, "attn_implementation": "eager", "use_cache": False}
    loaded = from_pretrained(LM, tmp_path, **options)
    assert (loaded.dtype, loaded.config._attn_implementation) == (torch.bfloat16, "eager")
    assert not loaded.config.use_cache
    patch(small_model("llama"), learned_bias()).save_pretrained(tmp_path, variant="mine")
    loaded, _ = from_pretrained(
        LM, tmp_path, dtype="auto", variant="mine", output_loading_info=True
    )
    assert loaded(IDS)[0].equal(patch(small_model("llama"), learned_bias())(IDS)[0])
    config = json.loads((tmp_path / "config.json").read_text())
    config["posenc"]["layers"][0]["template"] = "__import__('os').getcwd()"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="does not know"):
        from_pretrained(LM, tmp_path, variant="mine")


def test_a_swap_saved_in_version_1():
    """It holds the small Llama under ReRope with a window of 4, and a bias that is learned."""
    loaded = from_pretrained(LM, Path(__file__).parents[2] / "tests/fixtures/swap")
    stored = torch.linspace(-2, 2, 36).view(9, 4).sin()
    twin = patch(
        copy.deepcopy(loaded),
        lambda rope: posenc.Compose(posenc.ReRope(rope, 4), posenc.DistanceBias(stored, 8)),
    )
    assert loaded(IDS)[0].equal(twin(IDS)[0])


def test_a_model_that_only_holds_a_swapped_one_is_not_saved(tmp_path):
    model = small_model("llama")
    patch(model.model, posenc.Alibi(4))
    with pytest.raises(ValueError, match="patch the whole model"):
        model.save_pretrained(tmp_path)
    assert not any(tmp_path.glob("*.safetensors"))
