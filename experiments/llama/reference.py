"""What transformers computes for a prompt, for `llama check` to compare with."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM


@torch.no_grad()
def write_reference(folder: Path, prompt: list[int], count: int, output: Path) -> None:
    """Saves the prompt, its logits, and the `count` tokens that greedy decoding adds."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    step = model(torch.tensor([prompt]))
    logits = step.logits[0]
    greedy = []
    for _ in range(count):
        greedy.append(step.logits[0, -1].argmax())
        step = model(greedy[-1].view(1, 1), past_key_values=step.past_key_values)
    tensors = {"tokens": torch.tensor(prompt), "logits": logits, "greedy": torch.stack(greedy)}
    save_file(tensors, output)
