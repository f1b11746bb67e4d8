"""One vector for a whole text, made as sentence-transformers makes it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from zgrad import nn
from zgrad.backends.context import in_phase
from zgrad.backends.dtypes import DType
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.formats.json_files import JsonObject, read_object_if_any
from zgrad.formats.mapped import StoredTensor
from zgrad.models import hub, sentence_folder
from zgrad.models.config_fields import naming_faults
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.layers import Linear, place
from zgrad.models.families.packing import Packing, Rows, tokens_at
from zgrad.models.pretrained import RECIPE, HeadConfig, Pretrained
from zgrad.models.sentence_folder import Dense, Recipe
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import ones_like
from zgrad.ops.tensor.joining import cat, stack

_DENSE = "dense_modules"


class EmbedderOutput(NamedTuple):
    embedding: Tensor  # (batch, width)


class Embedder(Pretrained):
    """A backbone whose states are pooled. As in its checkpoints, its names have no prefix."""

    _name, _architecture, _peft_task = "embedding", "Model", "FEATURE_EXTRACTION"
    _stored_apart = (f"{_DENSE}.",)
    _output_name = "embedding"
    _recipe = Recipe()

    def __init__(self, backbone: Backbone, head: HeadConfig) -> None:
        super().__init__(backbone, head)
        delattr(self, backbone._name)
        vars(self)[backbone._name] = backbone  # no submodule, since its parts become this one's
        for name, part in backbone.named_children():
            self.add_module(name, part)
        self._dense_source: hub.Source | None = None

    @classmethod
    def _fits(cls, backbone: Backbone) -> bool:  # noqa: ARG003
        return True

    def _complete(self, adapter: hub.Source | None) -> None:
        base, config = self._origin.source, self._origin.config
        found = [x for x in (adapter, base) if x and (x.folder / hub.MODULES).exists()]
        if not found and RECIPE in config:
            with naming_faults(base.name, hub.CONFIG):
                recipe = Recipe.of(config[RECIPE], lambda name: f"{RECIPE}.{name}")
        else:
            self._dense_source = found[0] if found else None
            recipe = sentence_folder.read(found[0]) if found else _usual_recipe(config)
            has_pooler = any("pooler.dense." in name for name in base.weights())
            recipe = recipe.with_(has_pooler=has_pooler)
        self._recipe, width = recipe, self._backbone._width
        if recipe.has_pooler:
            place(self, "pooler.dense", Linear(width, width))
        width *= len(recipe.pooling)
        for number, dense in enumerate(x for x in recipe.steps if isinstance(x, Dense)):
            if dense.in_features != width:
                raise ValueError(
                    f"{base.name}: a Dense module takes {dense.in_features} numbers, but is given"
                    f" {width}"
                )
            place(self, f"{_DENSE}.{number}", Linear(width, dense.out_features, dense.bias))
            width = dense.out_features
        self._width = width

    @property
    def _embedding_width(self) -> int:
        """As in sentence-transformers, `truncate_dim` does not apply in training."""
        limit = None if self.training else self._recipe.truncate_dim
        return min(self._width, limit or self._width)

    def _dense_layers(self) -> dict[str, nn.Module]:
        return {path: m for path, m in self.named_modules() if path.startswith(self._stored_apart)}

    def _trained_beside_adapters(self) -> list[str]:
        return list(self._dense_layers())

    def _read_apart(self) -> dict[str, StoredTensor]:
        stored = sentence_folder.dense_weights(self._dense_source) if self._dense_source else ()
        return {f"{_DENSE}.{n}.{k}": x for n, each in enumerate(stored) for k, x in each.items()}

    def _write_apart(self, folder: Path, dtype: DType) -> None:
        """The export of a run cuts texts where the run did."""
        length = read_object_if_any(folder / hub.USAGE).get("max_length", self._recipe.max_length)
        layers = (layer.state_dict() for layer in self._dense_layers().values())
        weights = [{name: x.to(dtype) for name, x in layer.items()} for layer in layers]
        recipe = self._recipe.with_(max_length=length)
        sentence_folder.write(folder, recipe, self._backbone._width, weights)

    def _current_config(self) -> JsonObject:
        architecture = self._origin.family.name + self._architecture
        own = {"architectures": [architecture], RECIPE: self._recipe.model_dump()}
        return super()._current_config() | own

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        *,
        token_type_ids: Tensor | None = None,
        prompt_length: int | Tensor = 0,
    ) -> EmbedderOutput:
        """Each is (batch, length). Each row's first `prompt_length` tokens are a prompt's."""
        states = self._states(input_ids, attention_mask, token_type_ids)
        present = ones_like(input_ids) if attention_mask is None else (attention_mask != 0).long()
        numbers = present.cumsum(1) * present
        if not self._recipe.include_prompt:
            numbers = numbers * (numbers > prompt_length)
        return EmbedderOutput(self._embedding(states, numbers))

    def _further_inputs(self, ids: Tensor) -> dict[str, Tensor]:
        prompt = {} if self._recipe.include_prompt else {"prompt_length": ids.new_zeros(())}
        return super()._further_inputs(ids) | prompt

    def _packed(self, rows: Rows, prompt_lengths: list[int]) -> Tensor:
        """As `forward` of the padded rows, but with no work that cannot change it."""
        recipe = self._recipe
        packing = Packing.of(rows, max(map(len, rows)) <= self._backbone._longest_shared)
        numbers = np.zeros((len(rows), len(packing.tokens)), np.float32)
        for row, places, prompt in zip(numbers, packing.places, prompt_lengths, strict=True):
            read = np.arange(len(places))[0 if recipe.include_prompt else prompt :]
            read = read if len(read) else np.array([len(places) - 1])
            read = read[[0, -1]] if set(recipe.pooling) <= {"cls", "lasttoken"} else read
            read = read[:1] if recipe.pooling == ["cls"] else read
            row[places[read]] = read + 1
        if len(wanted := np.flatnonzero(numbers.any(0))) < len(packing.tokens):
            packing, numbers = packing._replace(wanted=wanted), numbers[:, wanted]
        return self._embedding(self._states(packing.ids, packing, None)[0], from_numpy(numbers))

    def _embedding(self, states: Tensor, numbers: Tensor) -> Tensor:
        recipe, layers = self._recipe, iter(self._dense_layers().values())
        with in_phase("step"):  # so that no sum of states is rounded, by autocast or by the NNPA
            x = cat([_pooled(mode, states.float(), numbers.float()) for mode in recipe.pooling], 1)
        for step in recipe.steps:
            if isinstance(step, Dense):
                x = getattr(nn, step.activation)()(next(layers)(x)).float()
            else:
                x = F.normalize(x, dim=1)
        return x[:, : self._embedding_width]


def _usual_recipe(config: JsonObject) -> Recipe:
    """What sentence-transformers gives a model that has no modules.json."""
    is_decoder = "CausalLM" in str(config.get("architectures"))
    return Recipe(pooling=["lasttoken" if is_decoder else "mean"])


def _pooled(mode: str, states: Tensor, numbers: Tensor) -> Tensor:
    """`numbers` (rows, tokens) counts each row's tokens from 1, and is 0 for those left out.

    `states` is (rows, tokens, width), or (tokens, width) if the rows are packed.
    """
    counted = numbers > 0
    if mode == "max":
        if states.ndim == 3:
            highest: Tensor = states.masked_fill(~counted[..., None], -np.inf).max(1).values
            return highest
        places = (np.flatnonzero(row) for row in counted.numpy())
        return stack([tokens_at(states, own).max(0).values for own in places])
    if mode == "cls":
        counted = numbers == numbers.masked_fill(~counted, np.inf).amin(1, keepdim=True)
    elif mode == "lasttoken":
        counted = counted & (numbers == numbers.amax(1, keepdim=True))
    weights = numbers if mode == "weightedmean" else counted.float()
    total = weights.sum(1, keepdim=True).clamp(min=1e-9)
    sums = weights @ states if states.ndim == 2 else (weights[:, None] @ states)[:, 0]
    pooled: Tensor = sums / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
    return pooled
