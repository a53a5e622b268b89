"""Times whole models with and without `posenc.transformers.patch`, interleaved in one run.

The stock time is that of transformers' fastest attention for the model. Only t5-small and SmolLM2
download; the others have a checkpoint's shape and random weights.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers as tf
from posenc.transformers import patch
from torch.profiler import profile

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEBERTA_V3 = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
DEBERTA_V3 |= {"intermediate_size": 3072, "position_buckets": 256, "vocab_size": 1000}
RELATIVE = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["p2c", "c2p"]}
RELATIVE |= {"position_biased_input": False}
FOUR_LAYERS = {"num_hidden_layers": 4}
Run = Callable[[Any], object]


class Case(NamedTuple):
    load: Callable[..., Any]
    runs: dict[str, Run]


def ids(tokens: int) -> dict[str, Any]:
    return {"input_ids": torch.arange(tokens)[None] % 900 + 5}


def prompts(*lengths: int) -> dict[str, Run]:
    return {f"{n} tokens": lambda model, n=n: model.base_model(**ids(n)) for n in lengths}  # type: ignore[misc]


def decoding(prompt: int) -> dict[str, Run]:
    options = {"min_new_tokens": 24, "max_new_tokens": 24, "do_sample": False}
    return {f"{prompt} tokens + 24": lambda model: model.generate(**ids(prompt), **options)}


def packed(model: Any) -> object:
    positions = torch.arange(2048)[None] % 128
    return model.base_model(**ids(2048), position_ids=positions, use_cache=False)


def padded(model: Any) -> object:
    real = torch.arange(1024) < torch.tensor([1024, 64, 64, 64])[:, None]
    return model.base_model(ids(1024)["input_ids"].repeat(4, 1), attention_mask=real)


def signal(*shape: int) -> Run:
    return lambda model: model(torch.randn(shape).to(model.dtype))


def shaped(kind: str, auto: Any = tf.AutoModel, **settings: Any) -> Callable[..., Any]:
    return lambda **how: auto.from_config(tf.AutoConfig.for_model(kind, **settings), **how)


def downloaded(auto: Any, name: str) -> Callable[..., Any]:
    return lambda **how: auto.from_pretrained(name, **how)


def transcribe(model: Any) -> object:
    sound = torch.randn(1, 80, 3000).to(model.dtype)
    return model.generate(sound, min_new_tokens=24, max_new_tokens=24)


LM = tf.AutoModelForCausalLM
SMALL_LM = {"hidden_size": 512, "num_attention_heads": 8, "vocab_size": 1000} | FOUR_LAYERS
SMALL_LLAMA = shaped("llama", LM, **SMALL_LM, intermediate_size=1536)
IMAGE = {"an image": signal(1, 3, 224, 224)}
CASES = {
    "t5-encoder": Case(downloaded(tf.T5EncoderModel, "google-t5/t5-small"), prompts(16, 512, 2048)),
    "t5": Case(downloaded(tf.AutoModelForSeq2SeqLM, "google-t5/t5-small"), decoding(16)),
    "deberta": Case(shaped("deberta-v2", **DEBERTA_V3 | RELATIVE), prompts(16, 512, 2048)),
    "smollm2": Case(downloaded(LM, SMOL), prompts(16, 2048) | decoding(16)),
    "llama": Case(SMALL_LLAMA, prompts(16, 2048)),
    "packed": Case(SMALL_LLAMA, {"16 x 128": packed}),
    "padded": Case(shaped("nomic_bert", **FOUR_LAYERS), {"1024, 3 x 64": padded}),
    "padded-skipping": Case(shaped("nomic_bert", **FOUR_LAYERS), {"1024, 3 x 64": padded}),
    "nomic": Case(shaped("nomic_bert", **FOUR_LAYERS), prompts(2048)),
    "umt5": Case(shaped("umt5", tf.AutoModelForTextEncoding, vocab_size=1000), prompts(2048)),
    "parakeet": Case(shaped("parakeet_encoder", **FOUR_LAYERS), {"80 s": signal(1, 8000, 80)}),
    "bloom": Case(shaped("bloom", LM, **SMALL_LM), prompts(512) | decoding(16)),
    "mpt": Case(shaped("mpt", LM, **SMALL_LM), prompts(512) | decoding(16)),
    "gpt2": Case(shaped("gpt2", LM, **SMALL_LM), prompts(512) | decoding(16)),
    "bert": Case(shaped("bert", **FOUR_LAYERS), prompts(16, 512)),
    "mpnet": Case(shaped("mpnet", **FOUR_LAYERS), prompts(16, 500)),
    "modernbert": Case(shaped("modernbert", **FOUR_LAYERS), prompts(16, 1024)),
    "vit": Case(shaped("vit", **FOUR_LAYERS), IMAGE),
    "swin": Case(shaped("swin"), IMAGE),
    "sam": Case(
        shaped("sam_vision_model", image_size=512, num_hidden_layers=3),
        {"an image": signal(1, 3, 512, 512)},
    ),
    "whisper": Case(shaped("whisper", tf.AutoModelForSpeechSeq2Seq), {"30 s + 24": transcribe}),
    "wavlm": Case(shaped("wavlm", **FOUR_LAYERS), {"10 s": signal(1, 160_000)}),
    "conformer": Case(shaped("wav2vec2-conformer", **FOUR_LAYERS), {"10 s": signal(1, 160_000)}),
}


def seconds(run: Run, model: Any) -> float:
    start = time.perf_counter()
    run(model)
    return time.perf_counter() - start


def peak_megabytes(run: Run, model: Any) -> float:
    """Of torch's tensors. posenc's own scratch memory is linear in the length, and not counted."""
    with profile(profile_memory=True) as profiler:
        run(model)
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak / 2**20


def contenders(name: str, dtype: Any, compiles: bool) -> list[Any]:
    """The stock model under each kind of attention, and then the patched one."""
    models = [CASES[name].load(dtype=dtype, attn_implementation="eager").eval()]
    if models[0]._supports_sdpa:
        models.append(CASES[name].load(dtype=dtype, attn_implementation="sdpa").eval())
    models.append(patch(copy.deepcopy(models[-1]), skip_padding=name.endswith("skipping")))
    for model in models if compiles else ():
        model.base_model.compile(fullgraph=True, dynamic=False)
    return models


def compare(name: str, models: list[Any], rounds: int, memory: bool) -> None:
    for label, run in CASES[name].runs.items():
        if label.endswith("+ 24") and models[-1].base_model._compiled_call_impl:
            continue  # Each step has a new length, and so a new graph.
        torch.compiler.reset()
        for model in models:
            run(model)
        times: list[list[float]] = []
        # Short runs are noisy, so they get more rounds.
        while len(times) < rounds or sum(sum(row) for row in times) < 3 * rounds:
            times.append([seconds(run, model) for model in models])
        *others, ours = (statistics.median(column) for column in zip(*times, strict=True))
        best = min(others)
        line = f"{name:15} {label:15} {best * 1e3:9.1f} {ours * 1e3:9.1f} {best / ours:6.2f}x"
        if memory:
            peaks = [peak_megabytes(run, model) for model in models[-2:]]
            line += f" {peaks[0]:7.0f} MB {peaks[1]:5.0f} MB"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=CASES, default=CASES, metavar="MODEL", help=", ".join(CASES)
    )
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=3, help="at least this many are timed")
    parser.add_argument("--compile", action="store_true", help="all under torch.compile")
    parser.add_argument("--memory", action="store_true", help="also the peak of extra memory")
    arguments = parser.parse_args()
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    print(f"{arguments.dtype}, {torch.get_num_threads()} threads: stock ms, patched ms, ratio")
    with torch.no_grad():
        for name in arguments.models:
            models = contenders(name, getattr(torch, arguments.dtype), arguments.compile)
            compare(name, models, arguments.rounds, arguments.memory)


if __name__ == "__main__":
    main()
