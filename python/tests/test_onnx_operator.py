"""Single nodes in ONNX Runtime, against attention in NumPy."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx_sessions import onnx, session_of

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/onnx"
HEADS, DIM, LEFT, RIGHT = 3, 8, 4, 2
SHAW = json.dumps({"type": "shaw", "left": LEFT, "right": RIGHT})
ATTRIBUTES = {"version": 1, "encoding": SHAW, "heads": HEADS, "scale": 0.25}
ATTRIBUTES |= {"causal": 0, "pads_queries": 0}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def inputs(batch=2, tokens=9, seed=0):
    q, k, v = normal(3, batch, tokens, HEADS * DIM, seed=seed)
    return {"q": q, "k": k, "v": v, "table": normal(LEFT + RIGHT + 1, DIM, seed=seed + 1)}


def model_of(given, constants=(), **changes):
    """One node on those arrays. Their shapes are left open, and None leaves an attribute out."""
    helper = onnx.helper
    names = [name if name in given else "" for name in ("q", "k", "v", "padding", "positions")]
    names += [name for name in given if name.startswith("table")]
    while not names[-1]:
        names.pop()
    node = helper.make_node("Attention", names, ["out"], domain="ai.posenc", **ATTRIBUTES | changes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for name, x in given.items()
        if name not in constants
    ]
    out = helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, None)
    held = [onnx.numpy_helper.from_array(given[name], name) for name in constants]
    graph = helper.make_graph([node], "one node", declared, [out], held)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.posenc", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def run(session, given):
    return session.run(None, {x.name: given[x.name] for x in session.get_inputs()})[0]


def expected(given, causal=0, pads_queries=0):
    batch, tokens, _ = given["q"].shape
    q, k, v = (given[name].reshape(batch, tokens, HEADS, -1).astype(float) for name in "qkv")
    at = given.get("positions", np.tile(np.arange(tokens), (batch, 1)))
    rows = given["table"][np.clip(at[:, None] - at[:, :, None], -LEFT, RIGHT) + LEFT]
    scores = np.einsum("bihd,bjhd->bhij", q, k) + np.einsum("bihd,bijd->bhij", q, rows)
    real = given.get("padding", np.ones((batch, tokens), bool))[:, None]
    visible = real[:, :, None] & (real[..., None] | (not pads_queries))
    visible = visible & (np.tri(tokens, dtype=bool) | (not causal))
    scores = np.where(visible, scores * ATTRIBUTES["scale"], -1e300)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    weights /= weights.sum(3, keepdims=True)
    return np.einsum("bhij,bjhd->bihd", weights, v).reshape(batch, tokens, -1)


def assert_close(found, right):
    np.testing.assert_allclose(found, right, rtol=0, atol=1e-5)


@pytest.mark.parametrize("pads_queries", [0, 1])
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("tokens", [1, 9, 150])
def test_padding_at_either_end_in_the_middle_and_throughout(tokens, causal, pads_queries):
    at = np.arange(tokens)
    padding = np.stack([at >= 0, at < tokens // 2, at > tokens // 3, at % 3 != 1, at < 0])
    given = inputs(5, tokens) | {"padding": padding}
    session = session_of(model_of(given, ["table"], causal=causal, pads_queries=pads_queries))
    assert_close(run(session, given), expected(given, causal, pads_queries))


def test_positions_and_values_of_another_width():
    positions = np.random.default_rng(0).integers(1, 3, (2, 9)).cumsum(1)
    given = inputs() | {"positions": positions, "v": normal(2, 9, HEADS * 5)}
    assert_close(run(session_of(model_of(given)), given), expected(given))


@pytest.mark.parametrize("batch, tokens", [(0, 4), (2, 0)])
def test_no_tokens_give_an_empty_output(batch, tokens):
    given = inputs(batch, tokens) | {"padding": np.ones((batch, tokens), bool)}
    assert run(session_of(model_of(given)), given).shape == (batch, tokens, HEADS * DIM)


def test_a_node_needs_no_table():
    given = inputs()
    bare = {name: given[name] for name in "qkv"}
    found = run(session_of(model_of(bare, encoding='{"type": "none"}')), bare)
    assert_close(found, expected(given | {"table": given["table"] * 0}))


def test_a_run_may_override_an_initialiser():
    given = inputs()
    model = onnx.load_from_string(model_of(given))
    model.graph.initializer.append(onnx.numpy_helper.from_array(given["table"] * 0, "table"))
    assert_close(session_of(model.SerializeToString()).run(None, given)[0], expected(given))


def test_threads_do_not_change_the_result():
    given = inputs(1, 400)
    results = [run(session_of(model_of(given), threads), given) for threads in (1, 2, 5)]
    assert_close(results[0], expected(given))
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it reads Linux's list of threads")
def test_the_work_goes_to_the_threads_of_the_session():
    def threads():
        return set(Path("/proc/self/task").iterdir())

    def has_worked(thread):
        return int((thread / "stat").read_text().rpartition(")")[2].split()[11]) >= 3  # Ticks.

    given, others = inputs(1, 2000), threads()
    session = session_of(model_of(given, ["table"]), threads=2)
    (worker,) = threads() - others
    deadline = time.monotonic() + 20
    while not has_worked(worker) and time.monotonic() < deadline:
        run(session, given)
    assert has_worked(worker)
    assert threads() - others == {worker}


@pytest.mark.parametrize("constants", [[], ["table"]])
def test_runs_of_one_session_may_overlap(constants):
    first = inputs()
    session = session_of(model_of(first, constants), threads=2)
    held = {name: first[name] for name in constants}
    cases = [inputs(1 + seed % 2, 100 + 17 * seed, seed) | held for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda given: [run(session, given) for _ in range(20)], cases))
    for given, found in zip(cases, results, strict=True):
        assert_close(found, [expected(given)] * 20)


@pytest.mark.parametrize(
    "changes, message",
    [
        *(({name: None}, "needs the attribute " + name) for name in ATTRIBUTES),
        ({"version": 2}, "of version 2"),
        ({"heads": 3.0}, "heads, as an int"),
        ({"heads": 0}, "heads is 0"),
        ({"scale": 1}, "scale, as a float"),
        ({"scale": 0.0}, "scale is 0"),
        ({"scale": float("nan")}, "scale is nan"),
        ({"causal": 2}, "causal is 2"),
        ({"pads_queries": -1}, "pads_queries is -1"),
        ({"encoding": 5}, "encoding, as a string"),
        ({"encoding": "shaw"}, "settings"),
        ({"encoding": '{"type": "sure"}'}, "must be one of"),
        ({"encoding": SHAW.replace("4", "5")}, "Shaw"),
        ({"encoding": '{"type": "alibi", "heads": 3}'}, "there are 1 tables"),
    ],
)
def test_a_wrong_attribute_fails_the_session(changes, message):
    with pytest.raises(Exception, match=message):
        session_of(model_of(inputs(), ["table"], **changes))


@pytest.mark.parametrize("name", ["q", "k", "v", "padding", "positions", "table"])
def test_a_wrong_type_fails_the_session(name):
    with pytest.raises(Exception, match="Type Error"):
        session_of(model_of(inputs() | {name: np.ones((2, 9), np.int32)}))


@pytest.mark.parametrize(
    "name, shape, message",
    [
        ("q", (9, 24), r"q is \[9, 24\], but must be \[batch, tokens, 3 heads"),
        ("k", (2, 9, 25), r"k is \[2, 9, 25\]"),
        ("v", (2, 9, 0), r"v is \[2, 9, 0\]"),
        ("k", (2, 9, 12), "only v's width may differ"),
        ("k", (2, 8, 24), "only v's width may differ"),
        ("v", (1, 9, 24), "only v's width may differ"),
        ("padding", (9, 2), r"padding is \[9, 2\], but must be \[2, 9\]"),
        ("positions", (9,), r"positions is \[9\]"),
        ("table", (56,), "must be a matrix"),
        ("table", (6, 8), "Shaw"),
        ("table", (7, 4), "key table has width 4"),
    ],
)
def test_a_wrong_shape_fails_only_that_run(name, shape, message):
    given = inputs() | {"padding": np.ones((2, 9), bool), "positions": np.arange(18).reshape(2, 9)}
    session = session_of(model_of(given))
    with pytest.raises(Exception, match=message):
        run(session, given | {name: np.ones(shape, given[name].dtype)})
    assert_close(run(session, given), expected(given))


def test_a_model_of_version_1_still_runs():
    stored = np.load(FIXTURES / "version_1.npz")
    session = session_of(FIXTURES / "version_1.onnx")
    names = [x.name for x in session.get_outputs()]
    assert names == ["t5", "deberta", "transformer_xl", "shaw", "alibi"]
    found = session.run(None, {x.name: stored[x.name] for x in session.get_inputs()})
    for name, output in zip(names, found, strict=True):
        assert_close(output, stored[name])
