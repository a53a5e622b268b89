"""The checker's verdicts, on dumps from transformers and from the formulas in rope_engine.py."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import transformers
from posenc.check_rope import main
from rope_engine import (
    FAMILIES,
    SHORT_FACTORS,
    Engine,
    block,
    config,
    divided,
    linear,
    llama3,
    ntk,
    rounded,
    yarn,
)

RIGHT, WRONG, BAD_INPUT, INCONCLUSIVE = range(4)
TYPES = ["float32", "float16", "bfloat16", "float64"]
LLAMA_CONFIG, _, LLAMA = FAMILIES["llama3"]


def spread(length):
    return np.unique(np.r_[0:3, np.geomspace(5, length - 1, 9).round().astype(int)])


LONG = spread(131072)


def inputs(dim, tokens, kind="float32", batch=1):
    return rounded(np.random.default_rng(0).normal(size=(batch, 2, tokens, dim)), kind)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command on a config in an empty folder, and gives its status and text."""
    monkeypatch.chdir(tmp_path)

    def run(keys, *arguments):
        (tmp_path / "config.json").write_text(json.dumps(keys))
        try:
            status = main(["config.json", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def check(run):
    def check(keys, before, after, positions, *flags):
        np.save("before.npy", before)
        np.save("after.npy", after)
        np.save("positions.npy", positions)
        where = ["--positions", "positions.npy"] if np.ndim(positions) else ["--start", positions]
        return run(keys, "before.npy", "after.npy", *where, *flags)

    return check


@pytest.fixture
def plant(check):
    """Checks a family's engine with some settings changed. Narrow values are saved widened."""

    def plant(family, kind="float32", positions=None, flags=(), **changes):
        keys, layer, engine = FAMILIES[family]
        positions = spread(keys["max_position_embeddings"]) if positions is None else positions
        x = inputs(engine.dim, len(positions), kind)
        y = replace(engine, **changes).rotate(x, positions, kind)
        return check(keys, x, y, positions, "--layer", layer, "--layout", "bhtd", *flags)

    return plant


def assert_names(result, *mistakes):
    """The report has just these mistakes, each given by how its line starts."""
    status, text = result
    named = re.findall(r"^  ([a-z]+: .*)", text, re.MULTILINE)
    assert status == WRONG and len(named) == len(mistakes), text
    assert all(map(str.startswith, named, mistakes)), text


def assert_says(result, status, words=""):
    assert result[0] == status and words in result[1], result[1]


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_right_engine_is_right(plant, family, kind):
    assert_says(plant(family, kind), RIGHT)


def planted_mistakes(engine):
    yield (
        f"pairing: {'halves' if engine.adjacent else 'adjacent'},",
        {"adjacent": not engine.adjacent},
    )
    if engine.width < engine.dim:
        yield f"width: {engine.dim} channels", {"width": engine.dim}
        yield f"place: the {'first' if engine.at_end else 'last'}", {"at_end": not engine.at_end}
    elif engine.dim == 64:  # LongRoPE's factors fit only one width.
        yield "width: 32 channels", {"width": 32}
    yield "base: 25000,", {"base": 25000}
    if engine.scaling:
        yield "scaling: missing", {"scaling": None, "amplitude": 1}
    yield "scaling: linear x3", {"scaling": linear(3), "amplitude": 1}
    yield "amplitude: 1.5,", {"amplitude": 1.5}
    yield "offset: +1 ", {"offset": 1}
    yield "precision: angles rounded to bfloat16", {"angle_type": "bfloat16"}


# The types take turns, so that each meets every mistake and every family.
@pytest.mark.parametrize(
    ("family", "kind", "mistake", "changes"),
    [
        (family, TYPES[(row + column) % 4], mistake, changes)
        for row, (family, (_, _, engine)) in enumerate(FAMILIES.items())
        for column, (mistake, changes) in enumerate(planted_mistakes(engine))
    ],
)
def test_each_mistake_is_named_with_its_value(plant, family, kind, mistake, changes):
    assert_names(plant(family, kind, **changes), mistake)


@pytest.mark.parametrize(
    ("family", "changes", "mistakes"),
    [
        ("llama3", {"scaling": llama3(32, 8192)}, ["scaling: Llama 3 x32 from 8192"]),
        ("llama3", {"scaling": ntk(4)}, ["scaling: NTK x4"]),
        ("llama3", {"scaling": yarn(5, 3000, fast=4)}, ["scaling: an unknown one"]),
        ("llama3", {"scaling": None, "base": 1e4}, ["scaling: missing", "base: 10000,"]),
        ("llama3", {"position_type": "float16"}, ["precision: positions rounded to float16"]),
        ("llama3", {"frequency_type": "bfloat16"}, ["precision: frequencies rounded to bfloat16"]),
        ("llama3", {"table_type": "float16"}, ["precision: cos and sin rounded to float16"]),
        ("llama3", {"base": 1e4, "offset": -937}, ["base: 10000,", "offset: -937 "]),
        ("qwen_yarn", {"amplitude": 1}, ["amplitude: 1, not 1.1386"]),
        ("qwen_yarn", {"scaling": yarn(4, 131072)}, ["scaling: YaRN x4 from 131072"]),
        ("phi3", {"scaling": divided(SHORT_FACTORS)}, ["scaling: the frequencies for short"]),
        ("gpt_neox", {"adjacent": True, "base": 5e4}, ["pairing: adjacent", "base: 50000,"]),
        ("cohere", {"scaling": linear(-1)}, ["direction"]),
        ("gemma3_local", {"base": 1e6, "scaling": linear(8)}, ["layer: it rotates as layer 5"]),
    ],
)
def test_subtler_mistakes_and_two_at_once(plant, family, changes, mistakes):
    assert_names(plant(family, **changes), *mistakes)


@pytest.mark.parametrize("positions", [np.array([100001]), np.arange(100001, 100013)])
def test_values_are_found_from_far_positions_alone(plant, positions):
    assert_says(plant("llama3", "bfloat16", positions), RIGHT)
    assert_names(plant("llama3", "bfloat16", positions, base=1e6), "base: 1000000,")
    assert_names(plant("llama3", "bfloat16", positions, offset=-100001), "offset: -100001 ")


def test_float32_angles_are_too_narrow_far_past_the_models_length(plant):
    positions = np.r_[0:4, 30000001:30000005]
    assert_names(plant("gemma3_local", positions=positions), "precision: angles formed in float32")


def test_no_rotation_and_a_gain_on_every_channel(check):
    keys, _, engine = FAMILIES["gpt_neox"]
    x, positions = inputs(96, 12), spread(2048)
    assert_names(check(keys, x, x, positions), "width: no channel rotates")
    scaled = engine.rotate(x, positions) / 8
    assert_names(check(keys, x, scaled, positions), "amplitude: 0.125 on the rotated channels")


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_one_bad_value_is_wrong_and_unexplained(check, error):
    x = inputs(64, 100)
    y = LLAMA.rotate(x, np.arange(5000, 5100))
    y[0, 1, 50, 63] += error
    result = check(LLAMA_CONFIG, x, y, 5000)
    assert_says(result, WRONG, "unexplained")
    assert "head 1 at position 5050" in result[1]


def test_small_positions_are_no_proof_and_those_asked_for_are(plant):
    result = plant("llama3", "bfloat16", np.arange(6), scaling=None)
    assert_says(result, INCONCLUSIVE, "scaling: missing (needs positions")
    enough = max(map(int, re.findall(r"up to (\d+)", result[1])))
    assert_says(plant("llama3", "bfloat16", spread(enough + 1)), RIGHT)
    assert_names(plant("llama3", "bfloat16", spread(enough + 1), scaling=None), "scaling: missing")
    assert_says(plant("llama3", positions=np.arange(512)), INCONCLUSIVE, "precision")
    assert_says(plant("cohere", positions=np.array([0]), adjacent=False), INCONCLUSIVE, "pairing")


def test_a_short_sequence_does_not_prove_longrope(plant):
    short = {"positions": spread(4096), "scaling": divided(SHORT_FACTORS)}
    assert_says(plant("phi3", **short), INCONCLUSIVE, "whatever the length (needs positions")
    assert_says(plant("phi3", positions=spread(4096), flags=["--length", 5000]), RIGHT)
    assert_names(plant("phi3", positions=spread(4096)), "scaling: the frequencies for long")


@pytest.mark.parametrize("silent", [slice(None), [31, 63]])
def test_zeros_are_no_proof(check, silent):
    x = inputs(64, len(LONG))
    x[..., silent] = 0
    assert_says(check(LLAMA_CONFIG, x, LLAMA.rotate(x, LONG), LONG), INCONCLUSIVE, "not zero")


def test_inputs_rounded_after_the_engine_read_them_raise_no_alarm(check):
    x = inputs(64, len(LONG))
    y = LLAMA.rotate(x, LONG)
    assert_says(check(LLAMA_CONFIG, x.astype(np.float16), y, LONG), RIGHT)
    assert_says(check(LLAMA_CONFIG, rounded(x, "bfloat16"), y, LONG), INCONCLUSIVE, "inputs")


def test_an_ambiguous_layout_is_no_proof(check):
    x = inputs(64, 4)
    y = LLAMA.rotate(x, np.arange(9001, 9005))
    assert_says(check(LLAMA_CONFIG, x, y, 9001), INCONCLUSIVE, "--layout")
    assert_says(check(LLAMA_CONFIG, x, y, 9001, "--layout", "bhtd"), RIGHT)
    assert_says(check(LLAMA_CONFIG, x, y, 9001, "--layout", "bthd"), WRONG)


def test_layouts(check):
    positions = np.stack([LONG, LONG[::-1]])
    x = inputs(64, len(LONG), batch=2)
    y = LLAMA.rotate(x, positions[:, None])
    for arrange in (
        lambda z: z,
        lambda z: z.swapaxes(1, 2),
        lambda z: z.transpose(2, 0, 1, 3),
        lambda z: z.swapaxes(1, 2).reshape(2, -1, 128),
    ):
        assert_says(check(LLAMA_CONFIG, arrange(x), arrange(y), positions), RIGHT)
        assert_says(check(LLAMA_CONFIG, arrange(x), y, positions), RIGHT)
    for shape in (-1, 2, 64), (-1, 128):
        flat = [z.swapaxes(1, 2).reshape(shape) for z in (x, y)]
        assert_says(check(LLAMA_CONFIG, *flat, positions.ravel()), RIGHT)
    flags = "--layout", "dthb", "--after-layout", "bhtd"
    assert_says(check(LLAMA_CONFIG, x.T, y, positions, *flags), RIGHT)


def test_an_engine_may_reorder_its_weights(plant):
    assert_says(plant("llama3", adjacent=True, flags=["--pairing", "adjacent"]), RIGHT)


@pytest.mark.parametrize("kind", TYPES)
def test_safetensors(run, kind):
    x = inputs(64, len(LONG), kind)
    values = {"before": x, "after": LLAMA.rotate(x, LONG, kind)}
    values["bad"] = replace(LLAMA, offset=2).rotate(x, LONG, kind)
    tensors = {name: torch.tensor(z).to(getattr(torch, kind)) for name, z in values.items()}
    file = "dump.safetensors"
    safetensors.torch.save_file(tensors | {"positions": torch.tensor(LONG)}, file)
    assert_says(run(LLAMA_CONFIG, file, file, "--positions", file), RIGHT)
    assert_names(run(LLAMA_CONFIG, file, f"{file}:bad", "--positions", file), "offset: +2 ")
    assert_says(run(LLAMA_CONFIG, file, f"{file}:k"), BAD_INPUT, "after, bad, before, positions")


def test_bfloat16_in_npy_files(check):
    x = inputs(64, len(LONG), "bfloat16")
    both = np.stack([x, LLAMA.rotate(x, LONG, "bfloat16")]).astype(np.float32)
    bits = (both.view(np.uint32) >> 16).astype(np.uint16)
    assert_says(check(LLAMA_CONFIG, *bits.view("V2"), LONG), RIGHT)
    assert_says(check(LLAMA_CONFIG, *bits, LONG, "--bits", "bfloat16"), RIGHT)
    assert_says(check(LLAMA_CONFIG, *bits, LONG), BAD_INPUT, "--bits")


def transformers_rotation(keys, name, x, positions, *layer_type, apply="apply_rotary_pos_emb"):
    rotary = getattr(transformers.models, name[0])
    module = getattr(rotary, f"modeling_{name[0]}")
    settings = transformers.AutoConfig.for_model(**json.loads(json.dumps(keys)))
    tables = getattr(module, f"{name[1]}RotaryEmbedding")(settings)
    return getattr(module, apply)(x, x, *tables(x, torch.tensor(positions), *layer_type))[0]


DYNAMIC = config("llama", 64, 4096, rope_scaling={"rope_type": "dynamic", "factor": 2.0})


@pytest.mark.parametrize(
    ("keys", "name", "dim", "length", "layer_type"),
    [
        (LLAMA_CONFIG, ("llama", "Llama"), 64, 131072, []),
        (DYNAMIC, ("llama", "Llama"), 64, 9000, []),
        (FAMILIES["qwen_yarn"][0], ("qwen2", "Qwen2"), 64, 131072, []),
        (FAMILIES["phi3"][0], ("phi3", "Phi3"), 48, 131072, []),
        (FAMILIES["gpt_neox"][0], ("gpt_neox", "GPTNeoX"), 96, 2048, []),
        (FAMILIES["cohere"][0], ("cohere", "Cohere"), 64, 8192, []),
        (FAMILIES["gemma3_global"][0], ("gemma3", "Gemma3"), 64, 131072, ["full_attention"]),
        (config("nanochat", 64, 4096), ("nanochat", "NanoChat"), 64, 4096, []),
    ],
)
def test_transformers_is_right(check, keys, name, dim, length, layer_type):
    positions = spread(length)[None]
    for kind in TYPES[:3]:
        x = torch.tensor(inputs(dim, positions.size)).to(getattr(torch, kind))
        y = transformers_rotation(keys, name, x, positions, *layer_type)
        assert_says(check(keys, x.float(), y.float(), positions, "--layer", 5), RIGHT)


def test_transformers_deepseek_rotates_its_part_alone_and_regroups_it(check):
    keys, name = FAMILIES["deepseek"][0], ("deepseek_v3", "DeepseekV3")
    x = torch.tensor(inputs(32, len(LONG))).float()
    y = transformers_rotation(keys, name, x, LONG[None], apply="apply_rotary_pos_emb_interleave")
    assert_says(check(keys, x, y, LONG), RIGHT, "regrouped")


def test_positions_with_three_axes(check):
    sections = {"type": "mrope", "mrope_section": [8, 12, 12]}
    keys = config("qwen2_vl", 64, 32768, rope_theta=1e6, rope_scaling=sections)
    positions = np.stack([np.roll(spread(32768), shift) for shift in range(3)])
    x = inputs(64, positions.shape[1])
    by_axis = [Engine(64, 64, 1e6).rotate(x, axis) for axis in positions]
    y = np.choose(np.tile(np.repeat([0, 1, 2], [8, 12, 12]), 2), by_axis)
    assert_says(check(keys, x, y, positions[:, None]), RIGHT)
    assert_names(check(keys, x, by_axis[0], positions), "axes")
    assert_says(check(keys, x, by_axis[0], positions[0]), RIGHT, "holds for text")
    swapped = np.choose(np.tile(np.repeat([0, 2, 1], [8, 12, 12]), 2), by_axis)
    assert_says(check(keys, x, swapped, positions[:, None]), WRONG, "axes 1 and 2 are swapped")

    # Where two axes have the same positions, either may stand for the other.
    positions[2] = positions[1]
    y = np.choose(np.tile(np.repeat([0, 1, 1], [8, 12, 12]), 2), by_axis)
    assert_says(check(keys, x, y, positions[:, None]), INCONCLUSIVE, "axis 2 follow axis 1")


@pytest.mark.parametrize("family", FAMILIES)
def test_vectors_are_right_and_are_proof_in_bfloat16(run, check, family):
    keys, layer, engine = FAMILIES[family]
    assert run(keys, "--layer", layer, "--write-vectors", "set")[0] == 0
    x, y, positions = (np.load(f"set/{name}.npy") for name in ("before", "after", "positions"))
    exact = replace(engine, frequency_type="float64", angle_type="float64")
    np.testing.assert_allclose(y, exact.rotate(x.astype(float), positions, "float64"), atol=1e-6)
    narrow = engine.rotate(x, positions, "bfloat16")
    assert_says(check(keys, x, narrow, positions, "--layer", layer), RIGHT)


def test_vectors_have_a_short_set_where_the_length_matters(run):
    assert run(DYNAMIC, "--write-vectors", "set.safetensors")[0] == 0
    tensors = safetensors.numpy.load_file("set.safetensors")
    for prefix, length, scaling in ("short_", 4096, None), ("", 8192, ntk(3)):
        x, y, positions = (tensors[prefix + name] for name in ("before", "after", "positions"))
        engine = Engine(64, 64, 1e4, False, False, scaling, 1, 0, *["float64"] * 3)
        assert positions.max() == length - 1
        np.testing.assert_allclose(y, engine.rotate(x, positions), atol=1e-6)


def test_vectors_overwrite_nothing(run, tmp_path):
    (tmp_path / "old.safetensors").write_text("mine")
    for target in "old.safetensors", ".":
        assert_says(run(LLAMA_CONFIG, "--write-vectors", target), BAD_INPUT, "exists")
    assert_says(run(FAMILIES["gemma3_local"][0], "--write-vectors", "new"), BAD_INPUT, "--layer")
    assert sorted(os.listdir()) == ["config.json", "old.safetensors"]
    assert (tmp_path / "old.safetensors").read_text() == "mine"


X = inputs(64, 5)


@pytest.mark.parametrize(
    ("keys", "before", "positions", "flags", "words"),
    [
        (LLAMA_CONFIG, X[..., :60], 0, [], "(1, 2, 5, 60)"),
        (LLAMA_CONFIG, X * np.nan, 0, [], "NaN"),
        (LLAMA_CONFIG, X[:0], 0, [], "empty"),
        (LLAMA_CONFIG, X.astype(np.int8), 0, [], "int8"),
        (LLAMA_CONFIG, X.astype(object), 0, [], "before.npy: not a valid .npy file of numbers"),
        (LLAMA_CONFIG, X, np.arange(7), [], "positions have shape (7,)"),
        (LLAMA_CONFIG, X, np.full(5, np.inf), [], "finite"),
        (LLAMA_CONFIG, X, 0, ["--layer", 6], "0 to 5"),
        (LLAMA_CONFIG, X, 9, ["--length", 4], "--length is 4"),
        (LLAMA_CONFIG, X, 0, ["--layout", "bhtt"], "each once"),
        (LLAMA_CONFIG, X, 0, ["--part", "vision_config"], "vision_config"),
        (config("bert", 64, 512, num_key_value_heads=4), X, 0, [], "no single RoPE"),
        ({"model_type": "unheard_of"}, X, 0, [], "unheard_of"),
    ],
)
def test_bad_input_names_its_cause(check, keys, before, positions, flags, words):
    assert_says(check(keys, before, X, positions, *flags), BAD_INPUT, words)


@pytest.mark.parametrize("name", ["cut.npy", "cut.safetensors"])
def test_damaged_and_missing_files(run, tmp_path, name):
    assert_says(run(LLAMA_CONFIG, name, name), BAD_INPUT, f"{name}: No such file")
    np.save("cut.npy", X)
    safetensors.numpy.save_file({"x": X}, "cut.safetensors")
    os.truncate(name, 300)
    assert_says(run(LLAMA_CONFIG, name, name), BAD_INPUT, f"{name}: not a valid")


def test_the_module_runs_without_torch(plant):
    plant("cohere", offset=1)
    arguments = ["config.json", "before.npy", "after.npy", "--positions", "positions.npy"]
    command = [sys.executable, "-X", "importtime", "-m", "posenc.check_rope", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert_names((result.returncode, result.stdout), "offset: +1 ")
    assert not re.search(r"\| +(torch|transformers|safetensors)$", result.stderr, re.MULTILINE)


def test_a_faint_amplitude_needs_a_float32_dump(check):
    keys = config("qwen2", 64, 8192, rope_scaling=block("yarn", 4096, factor=1.05))
    engine, positions = Engine(64, 64, 1e4, scaling=yarn(1.05, 4096)), spread(8192)
    x = inputs(64, len(positions), "bfloat16")
    narrow = check(keys, x, engine.rotate(x, positions, "bfloat16"), positions)
    assert_says(narrow, INCONCLUSIVE, "amplitude: missing (needs a float32 dump)")
    assert_names(check(keys, x, engine.rotate(x, positions), positions), "amplitude: 1, not 1.0049")


def test_a_tower_that_gives_each_axis_half_of_the_head(check):
    tower = config("gemma4_vision", 64, 131072, head_dim=64, rope_theta=100)
    keys = config(
        "gemma4", 64, 4096, text_config=config("gemma4_text", 64, 4096), vision_config=tower
    )
    rows, columns = np.divmod(np.arange(0, 4096, 199), 64)
    x, half = inputs(64, len(rows)), Engine(32, 32, 100)
    for engine, verdict, words in (
        (half, RIGHT, ""),
        (replace(half, base=1e4), WRONG, "base: 10000"),
    ):
        y = np.dstack([engine.rotate(x[0, ..., :32], columns), engine.rotate(x[0, ..., 32:], rows)])
        result = check(keys, x[0], y, np.stack([rows, columns]), "--part", "vision_config")
        assert_says(result, verdict, words)


def test_an_offset_that_also_lengthens_dynamic_ntk(check):
    x, positions = inputs(64, 12), spread(8000)
    y = Engine(64, 64, 1e4, scaling=ntk(3), offset=192).rotate(x, positions)
    assert_names(check(DYNAMIC, x, y, positions), "offset: +192 ")
