"""OpenVINO's ways of solving each problem: one compiled graph, with buffers bound beforehand."""

from collections.abc import Callable, Iterator

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import torch
from problem import Contender, Problem

LIBRARY = "OpenVINO"
CORE = ov.Core()
SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",
    "PERFORMANCE_HINT": "LATENCY",
    "ENABLE_CPU_PINNING": False,
    "ENABLE_HYPER_THREADING": True,  # Otherwise it may take fewer threads than it is given.
}
LONGEST_WITH_SCORES = 2048  # tokens; a longer prompt's whole score matrix is too slow to try

Graph = Callable[[Problem, ov.Node, ov.Node, ov.Node], ov.Node]


def contenders(p: Problem) -> Iterator[Contender]:
    if p.task not in ("prefill", "decode") or p.encoding not in ("none", "rope_adjacent"):
        return
    yield compiled("ScaledDotProductAttention", p, fused)
    if p.queries <= LONGEST_WITH_SCORES:
        yield compiled("MatMul and Softmax, which it fuses", p, spelled_out)


def is_masked(p: Problem) -> bool:
    return p.causal and p.queries > 1


def bias(p: Problem) -> ov.Node:
    return ops.constant(p.causal_bias(p.group)[None, None].numpy())


def fused(p: Problem, q: ov.Node, k: ov.Node, v: ov.Node) -> ov.Node:
    if is_masked(p) and (p.task == "decode" or p.group > 1):
        return ops.scaled_dot_product_attention(q, k, v, bias(p))
    return ops.scaled_dot_product_attention(q, k, v, causal=is_masked(p))


def spelled_out(p: Problem, q: ov.Node, k: ov.Node, v: ov.Node) -> ov.Node:
    scores = ops.matmul(ops.multiply(q, np.float32(p.scale)), k, False, True)
    if is_masked(p):
        scores = ops.add(scores, bias(p))
    return ops.matmul(ops.softmax(scores, 3), v, False, False)


def rotated(p: Problem, x: ov.Node) -> ov.Node:
    cos, sin = (table.repeat_interleave(2, -1).numpy() for table in p.cos_sin())
    sin[:, ::2] *= -1
    swapped = ops.gather(x, np.arange(p.dim) ^ 1, 3)
    return ops.add(ops.multiply(x, cos), ops.multiply(swapped, sin))


def compiled(method: str, p: Problem, graph: Graph) -> Contender:
    """The query heads that share a KV head go in as its rows."""
    arrays = [x.numpy() for x in (p.q, p.k.to(p.storage), p.v.to(p.storage))]
    inputs = [ops.parameter(x.shape, x.dtype) for x in arrays]
    q, k, v = (ops.convert(x, np.float32) for x in inputs)
    if p.encoding == "rope_adjacent":
        q, k = rotated(p, q), rotated(p, k)
    out = torch.zeros_like(p.as_rows(p.q))
    model = ov.Model([graph(p, ops.reshape(q, np.array(out.shape), False), k, v)], inputs)
    settings = SETTINGS | {"INFERENCE_NUM_THREADS": p.threads}
    request = CORE.compile_model(model, "CPU", settings).create_infer_request()
    for place, x in enumerate(arrays):
        request.set_input_tensor(place, ov.Tensor(x, shared_memory=True))
    request.set_output_tensor(0, ov.Tensor(out.numpy(), shared_memory=True))

    # The default argument keeps the arrays alive, as the request holds bare addresses.
    def run(_arrays: object = arrays) -> None:
        request.infer(share_outputs=True)

    return Contender(LIBRARY, method, run, lambda: [out])
