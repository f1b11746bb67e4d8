"""Finding a model's files: in a folder, or on the Hugging Face hub."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.formats.extras import hf_library
from zgrad.formats.json_files import read_object
from zgrad.formats.mapped import StoredTensor, map_file

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
GENERATION_CONFIG = "generation_config.json"
# What travels with a model, beside its config and its weights.
COMPANIONS = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "tokenizer.model", "vocab.txt", "vocab.json", "merges.txt", "chat_template.jinja",
    GENERATION_CONFIG,
)  # fmt: skip
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


class Source(NamedTuple):
    name: str  # a hub name, or an absolute path
    revision: str | None  # the hub's commit; None for a folder
    folder: Path

    def fetch(self, *patterns: str) -> None:
        """Make sure that the folder has those of these files that the model has."""
        if self.revision and not all((self.folder / name).exists() for name in patterns):
            _download(self.name, self.revision, patterns)

    def weights(self) -> dict[str, StoredTensor]:
        if not (self.folder / INDEX).exists():
            self.fetch(WEIGHTS)
        if (self.folder / WEIGHTS).exists():
            return map_file(self.folder / WEIGHTS)[0]
        if not (self.folder / INDEX).exists():
            raise self.no_weights(WEIGHTS)
        shards = _shard_names(self.folder / INDEX)
        self.fetch(*shards)
        tensors: dict[str, StoredTensor] = {}
        for shard in shards:
            found = map_file(self.folder / shard)[0]
            for name in found.keys() & tensors.keys():
                raise ValueError(f"{self.name}: tensor {name} is in two shards")
            tensors |= found
        return tensors

    def no_weights(self, expected: str) -> ValueError:
        pickles = sorted(path.name for path in self.folder.iterdir() if path.suffix in _PICKLES)
        only = f", only {pickles[0]}" if pickles else ""
        return ValueError(
            f"{self.name} has no {expected}{only}; zgrad never loads pickled weights, which can run"
            " code, so convert them to safetensors"
        )


def locate(name: str | os.PathLike[str], revision: str | None = None) -> Source:
    """A folder that has the model's small files. Its weights are fetched when they are needed."""
    path = Path(name).expanduser()
    if path.is_dir():
        return Source(str(path.resolve()), None, path.resolve())
    if path.exists():
        raise ValueError(f"{name} is a file; give the folder that holds the model")
    is_hub_name = isinstance(name, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)
    if not is_hub_name or (len(path.parts) > 1 and path.parent.is_dir()):
        raise ValueError(f"there is no folder {name}")
    folder = _download(
        str(name), revision, (CONFIG, INDEX, ADAPTER_CONFIG, *COMPANIONS), quiet=True
    )
    return Source(str(name), folder.name, folder)


def _download(
    name: str, revision: str | None, patterns: Sequence[str], quiet: bool = False
) -> Path:
    """With the hub out of reach, the library falls back to what it has cached."""
    from tqdm import tqdm

    class NoProgressBar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **options: Any) -> None:
            options["disable"] = True
            super().__init__(*args, **options)

    hub, errors = hf_library("huggingface_hub"), hf_library("huggingface_hub.errors")
    options = {"allow_patterns": list(patterns), "tqdm_class": NoProgressBar if quiet else None}
    try:
        return Path(hub.snapshot_download(name, revision=revision, **options))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise ValueError(
            f"{name} is neither a folder nor a model that the hub offers you; a gated or private"
            " one needs `hf auth login`"
        ) from None
    except Exception as error:  # each release of the library raises its HTTP client's own kinds
        if isinstance(error, OSError) and error.errno:
            raise
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ValueError(
            f"{name} is not a folder, and the Hugging Face hub is out of reach ({cause}); download"
            " the model elsewhere and give its folder"
        ) from None


def _shard_names(index: Path) -> list[str]:
    places = read_object(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise ValueError(f"{index} has no weight_map from tensors to files")
    shards = sorted(set(places.values()))
    for shard in shards:
        if not re.fullmatch(r"\w[\w.-]*\.safetensors", shard):
            raise ValueError(f"{index}: {shard!r} is not a safetensors file in the model's folder")
    return shards
