"""The models that can be exported: how to load one, and inputs for it."""

from typing import Any

import torch
import transformers
from torch import Tensor

T5 = ("t5", "mt5", "umt5")
TEXT = (*T5, "mpnet", "deberta", "deberta-v2", "bloom", "mpt")
SPEECH = ("wav2vec2-conformer", "wav2vec2-bert", "parakeet_encoder", "parakeet_ctc")


def require_served(config: Any) -> None:
    if config.model_type not in TEXT + SPEECH:
        served = ", ".join(TEXT + SPEECH)
        raise ValueError(f"posenc cannot export {config.model_type}; it exports {served}")


def load(name: str, with_head: bool) -> Any:
    """The encoder of a checkpoint, or the whole of the class that it was saved from."""
    config = transformers.AutoConfig.from_pretrained(name)
    require_served(config)
    kind: Any = transformers.AutoModel
    if with_head:
        kind = getattr(transformers, (config.architectures or ["None"])[0], None)
        if kind is None:
            raise ValueError(f"{name} names no class of transformers', so its head is not known")
    elif config.model_type in T5:
        kind = transformers.AutoModelForTextEncoding
    model, report = kind.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    # transformers fills these with random numbers. The graph leaves the pooler's output out.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"{name} lacks {len(missing)} weights, such as {missing[0]}")
    return model.encoder if config.model_type == "parakeet_ctc" and not with_head else model


def most_tokens(config: Any) -> int | None:
    """The limit of a model that also has a table of absolute positions, or a ready-made bias."""
    if config.model_type == "mpnet":
        return config.max_position_embeddings - 2
    if getattr(config, "position_biased_input", False):
        return config.max_position_embeddings
    return config.max_seq_len if config.model_type == "mpt" else None


def example(config: Any, batch: int, tokens: int) -> dict[str, Tensor]:
    """Random inputs with no padding, of which attention sees about so many tokens."""
    config, random = getattr(config, "encoder_config", config), torch.Generator().manual_seed(0)
    if config.model_type in TEXT:
        name = "input_ids"
        main = torch.randint(config.vocab_size, (batch, tokens), generator=random)
    elif config.model_type == "wav2vec2-conformer":
        samples = tokens
        for kernel, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
            samples = (samples - 1) * stride + kernel
        name, main = "input_values", torch.randn(batch, samples, generator=random)
    else:
        if config.model_type == "wav2vec2-bert":
            shape = batch, tokens, config.feature_projection_input_dim
        else:
            shape = batch, tokens * config.subsampling_factor, config.num_mel_bins
        name, main = "input_features", torch.randn(shape, generator=random)
    inputs = {name: main, "attention_mask": torch.ones(main.shape[:2], dtype=torch.int64)}
    if getattr(config, "type_vocab_size", 0) > 0:
        inputs["token_type_ids"] = main % config.type_vocab_size
    return inputs
