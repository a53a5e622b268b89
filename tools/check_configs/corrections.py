"""Where posenc follows a model's authors, and not transformers. The manual lists them."""

from typing import Any

from torch import nn

# A change to one of these keys is expected to differ.
KNOWN_DIFFERENCES: dict[str, list[str]] = {
    "gpt_neox": ["rope_theta", "partial_rotary_factor"],
    "gpt_neox_japanese": ["rope_theta", "partial_rotary_factor"],
    "modernbert": ["rope_theta"],
    "modernbert-decoder": ["rope_theta"],
    "olmo3": ["rope_theta"],
}


def correct(module: nn.Module) -> None:
    """Phi-3.5-MoE's code in transformers never switches to the long factors."""
    if type(module).__name__ != "PhimoeRotaryEmbedding" or module.rope_type == "default":
        return
    frequencies = module.rope_init_fn

    def tell_length(_: nn.Module, args: Any, kwargs: Any) -> None:
        length = int((args[1] if args[1:] else kwargs["position_ids"]).max()) + 1
        module.rope_init_fn = lambda config: frequencies(config, seq_len=length)

    module.register_forward_pre_hook(tell_length, with_kwargs=True)
