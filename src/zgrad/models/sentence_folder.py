"""The files in which sentence-transformers says how a model turns a text into one vector."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from zgrad.core.tensor import Tensor
from zgrad.formats import safetensors
from zgrad.formats.json_files import JsonObject, parse_json, read_object_if_any, write_object
from zgrad.formats.mapped import StoredTensor, map_file
from zgrad.formats.settings import Count, Settings
from zgrad.models import hub
from zgrad.models.config_fields import MOST_ROWS, MOST_WIDTH, Fields, naming_faults

Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
Activation = Literal["Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid"]

# In older versions each pooling was a flag, and their results were joined in this order.
_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_SETTINGS = "config_sentence_transformers.json"
_TEXT_SETTINGS = [f"sentence_{x}_config.json" for x in ("bert", "roberta", "distilbert")]
_TEXT_SETTINGS.append("sentence_xlm-roberta_config.json")
_PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
_SIMILARITIES = "cosine", "dot", "euclidean", "manhattan"


class Dense(Settings):
    in_features: Annotated[int, Field(gt=0, le=MOST_WIDTH)]
    out_features: Annotated[int, Field(gt=0, le=MOST_WIDTH)]
    bias: bool
    activation: Activation


class Recipe(Settings):
    """From a text to its embedding. A run and its exports keep this in config.json."""

    pooling: list[Pooling] = Field(default=["mean"], min_length=1)  # whose results are joined
    include_prompt: bool = True  # in the pooling
    steps: list[Dense | Literal["normalize"]] = Field(default_factory=list)  # that follow it
    truncate_dim: Count | None = None
    similarity: str = "cosine"
    prompts: dict[str, str] = Field(default_factory=dict)
    default_prompt_name: str | None = None
    max_length: Count | None = None
    lowercase: bool = False
    has_pooler: bool = False  # BERT's own, which takes no part, but which transformers expects

    @property
    def default_prompt(self) -> str:
        return self.prompts.get(self.default_prompt_name or "", "")

    @property
    def query_prompt(self) -> str:
        return self.prompts.get("query") or self.default_prompt

    @property
    def document_prompt(self) -> str:
        named = map(self.prompts.get, ("document", "passage", "corpus"))
        return next(filter(None, named), self.default_prompt)


def _modules(source: hub.Source) -> list[tuple[str, str]]:
    """The class and the folder of each one that modules.json lists."""
    with naming_faults(source.name, hub.MODULES):
        listed = parse_json((source.folder / hub.MODULES).read_bytes())
        if not isinstance(listed, list) or not all(isinstance(x, dict) for x in listed):
            raise ValueError("there must be a list of objects")
        return [(_kind(str(x.get("type"))), str(x.get("path"))) for x in listed]


def _kind(name: str) -> str:
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def is_embedder(source: hub.Source) -> bool:
    """Whether it pools, and has no further head. A cross-encoder has a modules.json too."""
    if not (source.folder / hub.MODULES).exists() or source.head_file():
        return False
    return any(kind == "Pooling" for kind, _ in _modules(source))


def read(source: hub.Source) -> Recipe:
    """Of a folder with a modules.json. What would change an embedding is followed or refused."""
    source.check_files(hub.SENTENCE_FILES)
    modules = _modules(source)
    for number, (kind, path) in enumerate(modules):
        allowed = (["Transformer"], ["Pooling"], ["Dense", "Normalize"])[min(number, 2)]
        if kind not in allowed or len(modules) < 2:
            alone = ", and is the last" * (len(modules) < 2)
            raise ValueError(
                f"{source.name}: zgrad runs a Transformer, a Pooling, and then Dense and Normalize"
                f" modules, but module {number} in {hub.MODULES} is {kind[:80]}{alone}"
            )
        if not re.fullmatch(r"[\w-]+" if number else "", path):
            raise ValueError(f"{source.name}: zgrad reads no {kind} from {path!r:.80}")
    text = next((x for x in _TEXT_SETTINGS if (source.folder / x).exists()), _TEXT_SETTINGS[0])
    readers = {_SETTINGS: _read_settings, text: _read_text_settings}
    readers |= {f"{path}/{hub.CONFIG}": _MODULE_READERS[kind] for kind, path in modules[1:]}
    values: dict[str, Any] = {"steps": []}
    for file, reader in readers.items():
        if reader in (_read_pooling, _read_dense):
            source.fetch(file)
            if not (source.folder / file).exists():
                raise ValueError(f"{source.name} lacks {file}, which its {hub.MODULES} calls for")
        fields = Fields(read_object_if_any(source.folder / file))
        with naming_faults(source.name, file):
            reader(fields, values)
            for name in fields.unread():
                fields.absent_or(name, False, {}, [])
    return Recipe.of(values)


def _read_settings(fields: Fields, values: dict[str, Any]) -> None:
    fields.skip("__version__ requirements")
    fields.absent_or("model_type", "SentenceTransformer")
    prompts = fields.get("prompts", {})
    if not isinstance(prompts, dict) or not all(isinstance(x or "", str) for x in prompts.values()):
        raise fields.refusal("prompts", "but must be an object of texts")
    values["prompts"] = {name: prompt or "" for name, prompt in prompts.items()}
    values["default_prompt_name"] = fields.choice("default_prompt_name", (None, *prompts))
    values["similarity"] = fields.choice("similarity_fn_name", _SIMILARITIES, "cosine")
    if fields.get("truncate_dim") is not None:
        values["truncate_dim"] = fields.count("truncate_dim")


def _read_text_settings(fields: Fields, values: dict[str, Any]) -> None:
    fields.skip("unpad_inputs")
    fields.absent_or("transformer_task", "feature-extraction")
    fields.absent_or("modality_config", _PLAIN_TEXT)
    fields.absent_or("module_output_name", "token_embeddings")
    values["lowercase"] = fields.flag("do_lower_case", False)
    if fields.get("max_seq_length") is not None:
        values["max_length"] = fields.count("max_seq_length", most=MOST_ROWS)


def _read_pooling(fields: Fields, values: dict[str, Any]) -> None:
    fields.skip("word_embedding_dimension embedding_dimension")
    flagged = [mode for mode, flag in _FLAGS.items() if fields.flag(flag, False)]
    values["pooling"] = fields.list_of("pooling_mode", Pooling, ", ".join(_FLAGS)) or flagged
    values["pooling"] = values["pooling"] or ["mean"]
    values["include_prompt"] = fields.flag("include_prompt", True)


def _read_normalize(fields: Fields, values: dict[str, Any]) -> None:
    _check_on_the_embedding(fields)
    values["steps"].append("normalize")


def _read_dense(fields: Fields, values: dict[str, Any]) -> None:
    _check_on_the_embedding(fields)
    given = str(fields.get("activation_function", "torch.nn.Tanh"))
    named = re.fullmatch(r"torch\.nn\.(?:modules\.\w+\.)?(\w+)", given)
    sizes = {name: fields.count(name) for name in ("in_features", "out_features")}
    found = {"bias": fields.flag("bias", True), "activation": named[1] if named else given}
    values["steps"].append(Dense.of(sizes | found))


def _check_on_the_embedding(fields: Fields) -> None:
    fields.absent_or("module_input_name", "sentence_embedding")
    fields.absent_or("module_output_name", "sentence_embedding")


_MODULE_READERS = {"Pooling": _read_pooling, "Dense": _read_dense, "Normalize": _read_normalize}


def dense_weights(source: hub.Source) -> Iterator[dict[str, StoredTensor]]:
    """The `weight` and the `bias` of each Dense module."""
    for kind, path in _modules(source):
        if kind == "Dense":
            stored = map_file(source.weights_file(f"{path}/{hub.WEIGHTS}"))[0]
            yield {key.removeprefix("linear."): tensor for key, tensor in stored.items()}


def write(folder: Path, recipe: Recipe, width: int, weights: list[dict[str, Tensor]]) -> None:
    """With the names that old and new versions both read. `weights` are as `dense_weights`."""
    pooling: JsonObject = {flag: mode in recipe.pooling for mode, flag in _FLAGS.items()}
    if recipe.pooling != [mode for mode in _FLAGS if mode in recipe.pooling]:
        pooling = {"pooling_mode": recipe.pooling}
    pooling |= {"word_embedding_dimension": width, "include_prompt": recipe.include_prompt}
    modules = [("Transformer", {}), ("Pooling", pooling), *map(_module_of, recipe.steps)]
    listed, remaining = [], iter(weights)
    for number, (kind, config) in enumerate(modules):
        path, name = f"{number}_{kind}" if number else "", f"sentence_transformers.models.{kind}"
        listed.append({"idx": number, "name": str(number), "path": path, "type": name})
        if config:
            (folder / path).mkdir()
            write_object(folder / path / hub.CONFIG, config)
        if kind == "Dense":
            tensors = {f"linear.{key}": tensor for key, tensor in next(remaining).items()}
            with (folder / path / hub.WEIGHTS).open("wb") as file:
                safetensors.write(file, tensors, {"format": "pt"})
    (folder / hub.MODULES).write_text(f"{json.dumps(listed, indent=2)}\n")
    text = {"max_seq_length": recipe.max_length, "do_lower_case": recipe.lowercase}
    write_object(folder / _TEXT_SETTINGS[0], text)
    # `encode_query` and `encode_document` look under these names alone.
    used = {"query": recipe.query_prompt, "document": recipe.document_prompt}
    settings = {
        "prompts": recipe.prompts | {name: prompt for name, prompt in used.items() if prompt},
        "default_prompt_name": recipe.default_prompt_name,
        "similarity_fn_name": recipe.similarity,
        "truncate_dim": recipe.truncate_dim,
    }
    write_object(folder / _SETTINGS, settings)


def _module_of(step: Dense | str) -> tuple[str, JsonObject]:
    if not isinstance(step, Dense):
        return "Normalize", {}
    activation = {"activation_function": f"torch.nn.{step.activation}"}
    return "Dense", step.model_dump(exclude={"activation"}) | activation
