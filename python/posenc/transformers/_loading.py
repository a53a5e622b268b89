"""Loads what `save_pretrained` wrote, with its swapped encodings."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import transformers
from torch import Tensor, nn
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from posenc.transformers._patch import patch
from posenc.transformers._saving import FORMAT_VERSION
from posenc.transformers._swap import Restoring
from posenc.transformers._swapped import LayerSwap

HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")


def saved_tensor(path: Any, key: str, variant: str | None, hub: dict[str, Any]) -> Tensor:
    whole, sharded = (
        f".{variant}".join(os.path.splitext(name)) if variant else name
        for name in (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)
    )
    index = cached_file(path, sharded, _raise_exceptions_for_missing_entries=False, **hub)
    shards = json.loads(Path(index).read_bytes())["weight_map"] if index else {}
    file = cached_file(path, shards.get(key, whole), **hub)
    with safetensors.safe_open(file, "pt") as tensors:
        if key not in tensors.keys():  # noqa: SIM118
            raise ValueError(f"{file} lacks {key}, a table of the swapped encoding")
        return tensors.get_tensor(key)


def from_pretrained(
    kind: Any, path: str | os.PathLike[str], *, skip_padding: bool = False, **options: Any
) -> Any:
    """`kind.from_pretrained(path, **options)`, patched with any swap that the model was saved with.

    `kind` is a class such as `AutoModelForCausalLM`.
    """
    hub = {name: options[name] for name in HUB_OPTIONS if name in options}
    entries, _ = transformers.PreTrainedConfig.get_config_dict(path, **hub)
    swap = None
    if (saved := entries.pop("posenc", None)) is not None:
        if saved.get("version") != FORMAT_VERSION:
            raise ValueError(f"{path} has a swap of version {saved.get('version')}; update posenc")
        if "config" in options:
            raise ValueError("a model with a swap takes no config; pass its settings as keywords")
        entries["rope_parameters"] = saved["rope_parameters"]
        config = transformers.CONFIG_MAPPING[entries["model_type"]].from_dict(entries)
        for name in [name for name in options if hasattr(config, name) and "dtype" not in name]:
            setattr(config, name, options.pop(name))
        options["config"] = config
        tables = [saved_tensor(path, key, options.get("variant"), hub) for key in saved["tables"]]
        tables = [nn.Parameter(x) if i in saved["parameters"] else x for i, x in enumerate(tables)]
        swap = Restoring([LayerSwap(**layer) for layer in saved["layers"] if layer], tables)
    loaded = kind.from_pretrained(path, **options)
    patch(loaded[0] if isinstance(loaded, tuple) else loaded, swap, skip_padding=skip_padding)
    return loaded
