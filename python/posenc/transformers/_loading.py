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


def saved_tensor(path: Any, key: str, hub: dict[str, Any]) -> Tensor:
    index = cached_file(
        path, SAFE_WEIGHTS_INDEX_NAME, _raise_exceptions_for_missing_entries=False, **hub
    )
    shards = json.loads(Path(index).read_bytes())["weight_map"] if index else {}
    file = cached_file(path, shards.get(key, SAFE_WEIGHTS_NAME), **hub)
    with safetensors.safe_open(file, "pt") as tensors:
        if key not in tensors.keys():  # noqa: SIM118
            raise ValueError(f"{file} lacks {key}, a table of the swapped encoding")
        return tensors.get_tensor(key)


def from_pretrained(kind: Any, path: str | os.PathLike[str], **options: Any) -> Any:
    """`kind.from_pretrained(path, **options)`, patched with any swap that the model was saved with.

    `kind` is a class such as `AutoModelForCausalLM`.
    """
    hub = {name: options[name] for name in HUB_OPTIONS if name in options}
    entries, _ = transformers.PreTrainedConfig.get_config_dict(path, **hub)
    if (saved := entries.pop("posenc", None)) is None:
        return patch(kind.from_pretrained(path, **options))
    if saved.get("version") != FORMAT_VERSION:
        raise ValueError(f"{path} has a swap of version {saved.get('version')}; update posenc")
    entries["rope_parameters"] = saved["rope_parameters"]
    config, options = transformers.CONFIG_MAPPING[entries["model_type"]].from_dict(
        entries, return_unused_kwargs=True, **options
    )
    model = kind.from_pretrained(path, config=config, **options | {"dtype": config.dtype})

    layers = [LayerSwap(**layer) for layer in saved["layers"] if layer]
    tables = [saved_tensor(path, key, hub) for key in saved["tables"]]
    tables = [nn.Parameter(x) if i in saved["parameters"] else x for i, x in enumerate(tables)]
    return patch(model, Restoring(layers, tables))
