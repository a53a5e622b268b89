"""Finds transformers' modules in a model, whatever a subclass of theirs is called."""

import functools
from typing import Any

from torch import nn

# Folders of transformers.models. python/tests compares a model of each with transformers.
ROTARY = """arcee cohere cohere2 ernie4_5 eurobert exaone4 gemma gemma2 gemma3 glm glm4 gpt_neox
gpt_oss granite gte helium jina_embeddings_v3 llama ministral ministral3 mistral mixtral modernbert
nomic_bert olmo olmo2 olmo3 olmoe phi phi3 qwen2 qwen2_moe qwen3 qwen3_moe seed_oss smollm3 stablelm
starcoder2""".split()  # noqa: SIM905
OTHERS = """bart bert bloom deberta deberta_v2 dinov2 distilbert electra gpt2 hubert mpnet mpt mt5
parakeet roberta sam swin t5 umt5 vit wav2vec2 wav2vec2_bert wav2vec2_conformer wavlm whisper
xlm_roberta""".split()  # noqa: SIM905
SPEECH = ("hubert", "parakeet", "wav2vec2", "wav2vec2_bert", "wav2vec2_conformer", "wavlm")
CROSS_ATTENTION = ("crossattention", "encoder_attn", "EncDecAttention")


@functools.lru_cache(maxsize=256)
def own_base(kind: Any) -> type | None:
    classes = (each for each in kind.__mro__ if "_own" not in vars(each))
    return next((k for k in classes if k.__module__.startswith("transformers.models.")), None)


def own_class(module: Any) -> Any:
    """The first of its classes that transformers' models define, or None."""
    kind: Any = type(module)
    return own_base(kind)


def own_name(module: nn.Module) -> str:
    return kind.__name__ if (kind := own_class(module)) else ""


def family_of(module: nn.Module) -> str | None:
    """Its folder in transformers.models."""
    return kind.__module__.split(".")[2] if (kind := own_class(module)) else None


def is_model(module: nn.Module) -> bool:
    return hasattr(type(module), "config_class")


def is_speech_encoder(module: nn.Module) -> bool:
    """These make their own masks, but are not models."""
    is_encoder = own_name(module).endswith(("Encoder", "EncoderStableLayerNorm"))
    return is_encoder and family_of(module) in SPEECH and not is_model(module)


def attention_layers(model: nn.Module) -> dict[str, nn.Module]:
    """The modules that compute attention, by name, without those that only hold one."""
    found = {name: part for name, part in model.named_modules() if "Attention" in own_name(part)}
    return {
        name: part
        for name, part in found.items()
        if sum("Attention" in own_name(inner) for inner in part.modules()) == 1
    }
