"""ONNX Runtime's ways of solving each problem: one operator, with every buffer bound beforehand."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from unittest.mock import patch

import onnxruntime
import torch
from onnx import helper
from problem import Contender, Problem
from torch import Tensor
from torch.nn.functional import pad

LIBRARY = "ONNX Runtime"
GQA = "GroupQueryAttention"
MHA = "MultiHeadAttention"
LARGEST_SCORE_MATRIX = 1 << 30  # bytes; kernels that build one are left out beyond this


@dataclass
class Operator:
    """Arguments go by their place in the operator's signature. None leaves one out."""

    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, float]
    environment: dict[str, str] = field(default_factory=dict)

    def bind(self, method: str, result: Tensor, threads: int) -> Contender:
        """`result` is a view of the first output, shaped like q."""
        inputs = {f"input{i}": x for i, x in enumerate(self.inputs) if x is not None}
        outputs = {f"output{i}": x for i, x in enumerate(self.outputs)}
        session = self._session(inputs, outputs, threads)
        binding = session.io_binding()
        for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, x in tensors.items():
                bind(name, "cpu", 0, x.numpy().dtype, x.shape, x.data_ptr())
        # The binding holds bare addresses, so the tensors must live as long as it does.
        session.bound_operator = self
        return Contender(
            LIBRARY, method, lambda: session.run_with_iobinding(binding), lambda: [result]
        )

    def _session(
        self, inputs: dict[str, Tensor], outputs: dict[str, Tensor], threads: int
    ) -> onnxruntime.InferenceSession:
        places = ["" if x is None else f"input{i}" for i, x in enumerate(self.inputs)]
        node = helper.make_node(self.name, places, list(outputs), domain="com.microsoft")
        node.attribute.extend(helper.make_attribute(*item) for item in self.attributes.items())
        declared_inputs, declared_outputs = (
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.numpy().dtype), None
                )
                for name, x in tensors.items()
            ]
            for tensors in (inputs, outputs)
        )
        model = helper.make_model(
            helper.make_graph([node], self.name, declared_inputs, declared_outputs),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        with patch.dict(os.environ, self.environment):
            return onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )


def contenders(p: Problem) -> Iterator[Contender]:
    if p.task == "rotate":
        yield rotary_embedding(p)
    elif not p.causal:
        yield multi_head_attention(p)
    elif p.task != "train":
        yield group_query_attention(p, flash=True)
        if 4 * p.heads * p.queries * p.tokens <= LARGEST_SCORE_MATRIX:
            yield group_query_attention(p, flash=False)
            if p.storage == torch.float32 and p.encoding != "rope_adjacent":
                yield multi_head_attention(p)


def token_major(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2).contiguous()


def head_major(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def attention_inputs(p: Problem) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = p.q, p.k, p.v
    if p.encoding == "alibi":
        # These operators take a bias only as a whole [head, query, key] array. A key-only bias
        # fits in one more channel, which costs less. Widths must be multiples of 8.
        q, k, v = (pad(x, (0, 8)) for x in (q, k, v))
        q[..., -1] = 1 / p.scale
        k[0, ..., -1] = p.key_only_alibi()
    return q.to(p.storage), k.to(p.storage), v.to(p.storage)


def group_query_attention(p: Problem, flash: bool) -> Contender:
    q, k, v = attention_inputs(p)
    new = [token_major(x[:, :, -p.queries :]) for x in (q, k, v)]
    cache = [k.clone(), v.clone()]  # past and present share these buffers
    lengths = [torch.tensor([n], dtype=torch.int32) for n in (p.tokens - 1, p.tokens)]
    out = torch.zeros_like(new[0])
    operator = Operator(
        GQA,
        [*new, *cache, *lengths],
        [out, *cache],
        {"num_heads": p.heads, "kv_num_heads": p.kv_heads, "scale": p.scale},
        {"ORT_GQA_DISABLE_FLASH_ATTENTION": "0" if flash else "1"},
    )
    if p.encoding == "rope_adjacent":
        operator.inputs += p.cos_sin()
        operator.attributes |= {"do_rotary": 1, "rotary_interleaved": 1}
    elif p.encoding == "t5":
        operator.inputs += [None, None, None, p.t5_bias()]
    method = GQA if flash else f"{GQA}, flash kernel off"
    return operator.bind(method, head_major(out, p.heads)[..., : p.dim], p.threads)


def multi_head_attention(p: Problem) -> Contender:
    q, k, v = attention_inputs(p)
    # A KV head's query heads become its rows.
    rows = token_major(q.view(p.batch, p.kv_heads, -1, q.shape[-1]))
    out = torch.zeros_like(rows)
    operator = Operator(
        MHA,
        [rows, k, v],
        [out],
        {"num_heads": p.kv_heads, "scale": p.scale},
    )
    if p.task == "prefill":
        operator.attributes["unidirectional"] = int(p.causal)
    elif p.queries > 1:
        operator.inputs += [None, None, p.causal_bias(p.group)[None, None]]
    if p.encoding == "t5":
        operator.inputs += [None, None, p.t5_bias()]
    method = f"{MHA}, query heads as rows" if p.task == "decode" else MHA
    return operator.bind(method, head_major(out, p.kv_heads)[..., : p.dim], p.threads)


def rotary_embedding(p: Problem) -> Contender:
    x = p.q.clone()
    first_position = torch.zeros(1, dtype=torch.int64)
    operator = Operator(
        "RotaryEmbedding",
        [x, first_position, *p.cos_sin()],
        [x],
        {"interleaved": int(p.encoding == "rope_adjacent")},
    )
    return operator.bind(f"{operator.name} in place", x, p.threads)
