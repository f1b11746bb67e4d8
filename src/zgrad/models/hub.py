"""Finding a model's files: in a folder, or on the Hugging Face hub."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.formats import pytorch
from zgrad.formats.extras import hf_library
from zgrad.formats.json_files import read_object
from zgrad.formats.mapped import StoredTensor, map_file

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
PYTORCH_WEIGHTS, PYTORCH_INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
GENERATION_CONFIG, MODULES = "generation_config.json", "modules.json"
USAGE = "zgrad.json"  # of an export: how its run was shown its data
TEMPLATES = "chat_template.jinja", "additional_chat_templates/*.jinja"
_MODEL_FILES = CONFIG, INDEX, ADAPTER_CONFIG
_READ_TOKENIZER_FILES = (
    TOKENIZER, TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json", *TEMPLATES,
    GENERATION_CONFIG, USAGE,
)  # fmt: skip
TOKENIZER_FILES = *_READ_TOKENIZER_FILES, "tokenizer.model", "vocab.txt", "vocab.json", "merges.txt"
SENTENCE_FILES = (
    MODULES, "config_sentence_transformers.json", "sentence_*_config.json", "[0-9]*_*/config.json",
)  # fmt: skip
_HEAD_FILES = "model_head.pkl", "value_head.safetensors"  # SetFit's, and a reward model's
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


class Source(NamedTuple):
    name: str  # a hub name, or an absolute path
    revision: str | None  # the hub's commit; None for a folder
    folder: Path
    is_partial: bool = False  # the hub is out of reach, and its cache lacks some small files

    def fetch(self, *patterns: str) -> None:
        """Make sure that the folder has those of these files that the model has."""
        if self.revision and not all((self.folder / name).exists() for name in patterns):
            _download(self.name, self.revision, patterns)

    def check_tokenizer_files(self) -> None:
        self.check_files(_READ_TOKENIZER_FILES)

    def check_files(self, patterns: Sequence[str]) -> None:
        """One that was never downloaded must not pass for one that the model does not have."""
        if self.is_partial:
            _download(self.name, self.revision, patterns, local_files_only=True)

    def has_model(self) -> bool:
        has_weights = any((self.folder / name).exists() for name in (WEIGHTS, INDEX))
        pickled = any(self.folder.glob("pytorch_model*.bin"))
        return (self.folder / CONFIG).exists() and (has_weights or pickled)

    def has_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).exists()

    def check_no_adapter(self) -> None:
        """For a base, whose own adapter would otherwise be left out."""
        if self.has_adapter():
            raise ValueError(
                f"{self.name} has an adapter; merge it first, with `zgrad export --format hf`"
            )

    def separate_head(self) -> str | None:
        """Describes a trained head that lies outside the file of the weights."""
        if (path := self.folder / MODULES).exists() and b'Dense"' in path.read_bytes():
            return f"the trained Dense head of sentence-transformers that {MODULES} lists"
        return self.head_file()

    def head_file(self) -> str | None:
        found = (name for name in _HEAD_FILES if (self.folder / name).exists())
        return next((f"the trained head in {name}" for name in found), None)

    def weights(self) -> dict[str, StoredTensor]:
        name = self._weights_name()
        shards = _shard_names(self.folder / name) if name.endswith(".json") else [name]
        self.fetch(*shards)
        tensors: dict[str, StoredTensor] = {}
        for shard in shards:
            path = self.weights_file(shard)
            found = pytorch.map_weights(path) if path.suffix == ".bin" else map_file(path)[0]
            for name in found.keys() & tensors.keys():
                raise ValueError(f"{self.name}: tensor {name} is in two shards")
            tensors |= found
        return tensors

    def _weights_name(self) -> str:
        """Of their file or their index. PyTorch's are fetched only if there are no others."""
        for name in (WEIGHTS, INDEX, PYTORCH_WEIGHTS):
            if (self.folder / name).exists():
                return name
        for name in (WEIGHTS, PYTORCH_WEIGHTS, PYTORCH_INDEX):
            self.fetch(name)
            if (self.folder / name).exists():
                return name
        return WEIGHTS

    def weights_file(self, name: str) -> Path:
        self.fetch(name)
        if (self.folder / name).exists():
            return self.folder / name
        files = os.listdir(self.folder)
        if self.revision:
            with _asking_for(f"{name} of {self.name}") as library:
                files = library.list_repo_files(self.name, revision=self.revision)
        # A trainer leaves other pickles, such as its arguments, beside any weights.
        if not (pickles := sorted(x for x in files if x.endswith(_PICKLES) and "model" in x)):
            raise ValueError(f"{self.name} has no {name}")
        raise ValueError(
            f"{self.name} has no {name}, only {pickles[0]}; read that with zgrad.load, and write"
            f" its tensors to {name} with zgrad.save"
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
    try:
        folder = _download(
            str(name), revision, (*_MODEL_FILES, *SENTENCE_FILES, *TOKENIZER_FILES), quiet=True
        )
        return Source(str(name), folder.name, folder)
    except ValueError as error:
        try:
            folder = _download(str(name), revision, _MODEL_FILES, local_files_only=True)
        except ValueError:
            raise error from None
        return Source(str(name), folder.name, folder, is_partial=True)


def _download(
    name: str, revision: str | None, patterns: Sequence[str], quiet: bool = False, **options: Any
) -> Path:
    """With the hub out of reach, the library falls back to what it has cached."""
    from tqdm import tqdm

    class NoProgressBar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **options: Any) -> None:
            options["disable"] = True
            super().__init__(*args, **options)

    options |= {"allow_patterns": list(patterns), "tqdm_class": NoProgressBar if quiet else None}
    with _asking_for(name) as library:
        return Path(library.snapshot_download(name, revision=revision, **options))


@contextmanager
def _asking_for(what: str) -> Iterator[Any]:
    """The hub's library, whose failures become one line."""
    library, errors = hf_library("huggingface_hub"), hf_library("huggingface_hub.errors")
    try:
        yield library
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise ValueError(
            f"{what} is neither a folder nor a model that the hub offers you; a gated or private"
            " one needs `hf auth login`"
        ) from None
    except Exception as error:  # each release of the library raises its HTTP client's own kinds
        if isinstance(error, OSError) and error.errno:
            raise
        names_files = hasattr(error, "snapshot_path")  # those that the cache lacks
        cause = str(error if names_files else error.__cause__ or error).strip().partition("\n")[0]
        raise ValueError(
            f"{what} is not on this machine, and the Hugging Face hub is out of reach ({cause});"
            " download the model elsewhere and give its folder"
        ) from None


def _shard_names(index: Path) -> list[str]:
    places = read_object(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise ValueError(f"{index} has no weight_map from tensors to files")
    shards = sorted(set(places.values()))
    for shard in shards:
        if not re.fullmatch(r"\w[\w.-]*\.(safetensors|bin)", shard):
            raise ValueError(f"{index}: {shard!r} is not a file of weights in the model's folder")
    return shards
