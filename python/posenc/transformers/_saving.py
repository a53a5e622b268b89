"""`save_pretrained` for a model with a swapped encoding, so that it never loads as another.

A RoPE that transformers has goes into the config as transformers writes it. Any other swap goes
under the key "posenc", and the config gets a type of RoPE that no other loader accepts.
"""

import copy
import dataclasses
import json
from pathlib import Path
from typing import Any

from torch import nn

import posenc
from posenc import scaling
from posenc._descriptions import evaluated
from posenc._encoding import Described
from posenc._natives import SETTING_NAMES, native_setting
from posenc.transformers._classes import unpatched_class
from posenc.transformers._rotary import layer_types, posenc_config, require_match
from posenc.transformers._shadow import noise
from posenc.transformers._swap import FAR
from posenc.transformers._swapped import OWN_ROPE, ModelSwap, SwappedRotary

FORMAT_VERSION = 1
UNKNOWN_TYPE = "swapped; load this model with posenc.transformers.from_pretrained"
ROPE_TYPES: dict[Any, str] = {
    scaling.Linear: "linear",
    scaling.Yarn: "yarn",
    scaling.Llama3: "llama3",
}
SCALING_KEYS = """attention_factor beta_fast beta_slow factor high_freq_factor long_factor
low_freq_factor mscale mscale_all_dim short_factor truncate type""".split()  # noqa: SIM905
NAMES = SETTING_NAMES | {
    name: getattr(scaling, name) for name in SETTING_NAMES if hasattr(scaling, name)
}
NAMES |= {"Rope": lambda *settings: settings}


def rope_parameters(template: str, own: dict[str, Any]) -> dict[str, Any] | None:
    """A guess at how transformers would say it, which the caller checks."""
    if not template.startswith("Rope("):
        return own if template == OWN_ROPE else None
    if "llama_4_scaling_beta" in own:  # Its queries' scale reads the scaling's trained length.
        return None
    rotary_dim, _, base, scaled, *_ = evaluated(template, NAMES)
    found = {key: value for key, value in own.items() if key not in SCALING_KEYS}
    found |= {"rope_type": "default", "rope_theta": float(base)}
    if isinstance(scaled, scaling.Ntk):
        return found | {"rope_theta": base * scaled.factor ** (rotary_dim / (rotary_dim - 2))}
    if type(scaled) not in ROPE_TYPES:
        return found if scaled is None else found | as_factors(template, rotary_dim, base)
    fields = dataclasses.asdict(scaled) | {"rope_type": ROPE_TYPES[type(scaled)]}
    if "trained_length" in fields:
        fields["original_max_position_embeddings"] = fields.pop("trained_length")
    fields = {key: value for key, value in fields.items() if value or value is False}
    return found | fields | {"factor": float(fields["factor"])}


def as_factors(rope: str, rotary_dim: int, base: float) -> dict[str, Any]:
    """LongRoPE's factors can say any frequencies but zero, for which the check fails."""
    values, amplitude, *_ = native_setting(rope).frequencies()
    factors = [base ** (-2 * i / rotary_dim) / (value or 1) for i, value in enumerate(values)]
    found = {"rope_type": "longrope", "short_factor": factors, "long_factor": factors}
    return found | {"attention_factor": amplitude, "factor": 1.0}


def stock_parameters(config: Any, rotary: Any) -> dict[str, Any] | None:
    """The `rope_parameters` with which transformers alone computes the same, if there are any."""
    swap: ModelSwap = rotary.posenc_swap
    types = layer_types(config, rotary)
    templates = {(types[i], layer.template) for i, layer in enumerate(swap.layers) if layer}
    if len(dict(templates)) < len(templates):
        return None
    own = config.rope_parameters
    each = {name: rope_parameters(text, own[name] if name else own) for name, text in templates}
    if None in each.values():
        return None
    candidate = copy.deepcopy(config)
    candidate.rope_parameters = each[None] if None in each else own | each
    try:
        loaded = type(config).from_dict(json.loads(candidate.to_json_string()))
        require_match(unpatched_class(rotary)(loaded), loaded)
        is_same = has_the_swaps_ropes(loaded, swap)
    except Exception:  # Each family's config has its own limits, and its own errors for them.
        return None
    return candidate.rope_parameters if is_same else None


def has_the_swaps_ropes(loaded: Any, swap: ModelSwap) -> bool:
    ours, ids = posenc_config(loaded), [1, 1000, FAR - 1]
    for index, layer in enumerate(swap.layers):
        if layer is not None and layer.template != OWN_ROPE:
            x = noise("saved", 1, 1, len(ids), ours.layer_info(index).head_dim).double()
            ropes: Any = ours.rope(index, FAR), Described(layer.template, {})
            got, expected = (posenc.encode_keys(x, rope, ids) for rope in ropes)
            if not got.allclose(expected, atol=1e-8):
                return False
    return True


def swap_entries(config: Any, rotary: Any, prefix: str) -> dict[str, Any]:
    """What the saved config has in place of the model's."""
    if (parameters := stock_parameters(config, rotary)) is not None:
        return {"rope_parameters": parameters}
    own, types = config.rope_parameters, set(layer_types(config, rotary))
    unknown = {"rope_type": UNKNOWN_TYPE}
    layers = [layer and dataclasses.asdict(layer) for layer in rotary.posenc_swap.layers]
    names = [f"posenc_table_{number}" for number in range(rotary.posenc_swap.tables)]
    saved = {"version": FORMAT_VERSION, "rope_parameters": own, "layers": layers}
    saved["tables"] = [f"{prefix}.{name}" for name in names]
    saved["parameters"] = [i for i, name in enumerate(names) if name in rotary._parameters]
    marked = own | unknown if None in types else own | {name: own[name] | unknown for name in types}
    return {"rope_parameters": marked, "posenc": saved}


class Saving:
    saves_swap = True

    def save_pretrained(self: Any, *args: Any, **kwargs: Any) -> Any:
        own = self.config
        found = [
            (name, part) for name, part in self.named_modules() if isinstance(part, SwappedRotary)
        ]
        if len(found) != 1 or not hasattr(own, "rope_parameters"):
            if not found:
                return self._own.save_pretrained(self, *args, **kwargs)
            raise ValueError(f"posenc cannot write a swap into the config of {type(self).__name__}")
        [(prefix, rotary)] = found
        entries, saved = swap_entries(own, rotary, prefix), copy.copy(own)

        def to_json_file(path: Any, use_diff: bool = True) -> None:
            """transformers would not validate the unknown type, so that enters only here."""
            del saved.to_json_file
            whole = json.loads(saved.to_json_string(use_diff)) | entries
            Path(path).write_text(json.dumps(whole, indent=2, sort_keys=True) + "\n", "utf-8")

        saved.to_json_file = to_json_file
        self.config = saved
        try:
            return self._own.save_pretrained(self, *args, **kwargs)
        finally:
            self.config = own


NOTE = " with a swapped encoding: load the adapter into a model that posenc has patched"


class BaseName(str):
    """PEFT reads the base's config by this name, but writes a deep copy of it to its files."""

    def __deepcopy__(self, _: Any) -> str:
        return self + NOTE


def mark_base_name(model: nn.Module) -> None:
    """An adapter's files only name their base model. Under a swap, that name must not load."""
    for module in [part for part in model.modules() if "name_or_path" in vars(part)]:
        is_swapped = any(isinstance(part, SwappedRotary) for part in module.modules())
        adapters = vars(module).get("peft_config", {}).values()
        names = [
            (module, "name_or_path"),
            *((each, "base_model_name_or_path") for each in adapters),
        ]
        for owner, key in names:
            if name := getattr(owner, key, None):
                own = str(name).removesuffix(NOTE)
                setattr(owner, key, BaseName(own) if is_swapped else own)
