"""Loading a model by its name or its folder, which may be a run's."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import ConfigDict, Field

from zgrad import nn
from zgrad.backends.choices import check_choice
from zgrad.formats import state
from zgrad.formats.json_files import read_object
from zgrad.formats.mapped import sampled_fingerprint
from zgrad.formats.run_folder import BYTE_DECODER, FINETUNE, Checkpoint, RunFolder, must_belong
from zgrad.formats.settings import Positive, Probability, Settings
from zgrad.models import hub, loading
from zgrad.models.adapters.compression import compress_base
from zgrad.models.adapters.lora import adapters, add_lora
from zgrad.models.config_fields import MOST_WIDTH
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import build_decoder
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.models.token_rows import train_tokens
from zgrad.ops.shapes import whole_number

if TYPE_CHECKING:
    BaseDtype = str
else:
    BaseDtype = Literal[loading.BASE_DTYPES]


class Base(Settings):
    """The pretrained model that a run starts from."""

    name: str  # on the hub, or an absolute path
    revision: str | None
    fingerprint: str | None
    dtype: BaseDtype = "fp32"  # in which it is held in memory, if it is frozen

    def moved_to(self, name: str | None) -> "Base":
        return self.with_(name=name) if name else self


class Lora(Settings):
    rank: Annotated[int, Field(gt=0, le=MOST_WIDTH)]
    alpha: Positive
    dropout: Probability
    targets: list[str] | None
    tokens: list[int] = Field(default_factory=list)  # whose rows learn too


class _Start(Settings):
    """The part of a fine-tuning run's description that says what its model is."""

    model_config = ConfigDict(extra="ignore")
    base: Base
    lora: Lora | None


def load(
    name_or_dir: str | os.PathLike[str], num_labels: int | None = None, *, base_dtype: str = "fp32"
) -> Pretrained:
    """A Hugging Face model, a PEFT adapter on its base or a run's model, in eval mode.

    `model(input_ids, attention_mask=None, labels=None)` takes tensors of (batch, length), and
    returns `.loss` and `.logits` as in transformers. A decoder's logits are (batch, length,
    vocabulary). A classifier's are (batch, labels), and it takes one label for each row. A tagger's
    are (batch, length, labels).

    Args:
        name_or_dir: A name on the Hugging Face hub, or the folder of a model, an adapter or a
            run. A run has its own labels and its own `base_dtype`.
        num_labels: The model gets a new, random classifier unless it has one for so many labels.
            A trained head of another kind or size gives way only to this, and with a warning.
        base_dtype: With "bf16", "int8" or "int4", all but a classifier's head is frozen, and its
            matrices stay compressed in memory. `add_lora` then gives it something to train.

    Example:
        >>> model = zgrad.models.load("bert-base-uncased", num_labels=3)
        >>> model(zgrad.tensor([[5, 6, 7], [8, 9, 10]])).logits.shape
        zgrad.Size([2, 3])
    """
    if (
        num_labels is not None
        and not 0 < whole_number("load", "num_labels", num_labels) < MOST_WIDTH
    ):
        raise ValueError(f"load: num_labels must be from 1 to {MOST_WIDTH - 1}, got {num_labels}")
    check_choice("load", "base_dtype", base_dtype, loading.BASE_DTYPES)
    if (folder := RunFolder(Path(name_or_dir).expanduser())).description_file.exists():
        if num_labels is not None or base_dtype != "fp32":
            raise ValueError(
                f"load: {name_or_dir} is a run, which has its own labels and base_dtype"
            )
        return load_run_model(folder, None)
    labels = None if num_labels is None else int(num_labels)
    model = loading.load_from(hub.locate(name_or_dir), labels, base_dtype=base_dtype)
    if model._dropped_head:
        warnings.warn(f"{name_or_dir}: a new head replaces {model._dropped_head}", stacklevel=2)
    return model


def starting_model(
    source: hub.Source, head: HeadConfig, lora: Lora | None, base_dtype: str
) -> Pretrained:
    model = loading.load_from(source, head, base_dtype=base_dtype)
    if lora is not None:
        add_lora(model, lora.rank, lora.alpha, lora.targets, lora.dropout)
        train_token_rows(model, lora.tokens)
    return model


def train_token_rows(model: Pretrained, tokens: Sequence[int]) -> None:
    if not all(0 <= id < model._vocabulary for id in tokens):
        raise ValueError(f"the run trains the tokens {tokens}, which the model does not have")
    if tokens:
        train_tokens(model, dict.fromkeys(model._token_paths(), tokens))


def kept_files(folder: RunFolder) -> hub.Source:
    """The config and the tokenizer that a fine-tuning run keeps."""
    return hub.Source(folder.read(FINETUNE, _Start.of).base.name, None, folder.model_folder)


def model_for_checkpoint(
    folder: RunFolder, moved_base: str | None, held_as: str | None = None
) -> Pretrained:
    """A model that a checkpoint will complete, or else that is ready for the run's first step."""
    if folder.description()["kind"] == BYTE_DECODER:
        if moved_base is not None:
            raise ValueError(f"{folder.path} was trained from scratch, and needs no --model")
        return build_decoder(
            folder.read(BYTE_DECODER, lambda stored: DecoderConfig(**stored["model"]))
        )
    start, kept = folder.read(FINETUNE, _Start.of), kept_files(folder)
    unloaded = loading.build(kept)
    if start.lora is None and folder.checkpoints() and moved_base is None:
        return unloaded
    source = _locate(start.base.moved_to(moved_base), str(folder.path), bool(moved_base))
    dtype = held_as if held_as and start.lora else start.base.dtype
    model = starting_model(source, unloaded._head, start.lora, dtype)
    same_config = model._current_config() == read_object(kept.folder / hub.CONFIG)
    is_sampled = folder.description()["format_version"] < 3
    found = sampled_fingerprint(source.weights().values()) if is_sampled else None
    if (found or model._origin.fingerprint) != start.base.fingerprint or not same_config:
        raise ValueError(
            f"{source.name} is not the model that {folder.path} started from: its"
            f" {'weights differ' if same_config else 'config.json differs'}"
        )
    model._origin = model._origin._replace(tokenizer_sources=(kept,))
    return model


def _locate(base: Base, user: str, has_moved: bool = False) -> hub.Source:
    try:
        source = hub.locate(base.name, base.revision)
    except ValueError as error:
        hint = "" if has_moved else "; if it has moved, name it with --model"
        raise ValueError(f"{user} needs the model that it started from: {error}{hint}") from None
    if source.has_adapter():
        raise ValueError(f"{source.name} differs from {user}'s base: it has an adapter")
    return source


def load_base(base: Base, head: HeadConfig) -> Pretrained:
    """Frozen, and held as the run held it."""
    model = loading.load_from(_locate(base, "this model"), head, base_dtype=base.dtype)
    if model._origin.fingerprint != base.fingerprint:
        raise ValueError(f"{base.name} is not what this model started from: its weights differ")
    return model.requires_grad_(False)


def trained_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """What a checkpoint holds of the model."""
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def restore_parameters(model: nn.Module, checkpoint: dict[str, Any]) -> None:
    for name in sorted(trained_parameters(model).keys() ^ set(checkpoint["model"])):
        raise RuntimeError(f"only one of the two has {name}")
    model.load_state_dict(checkpoint.pop("model"), strict=False)  # and free that copy


def restore_best(model: nn.Module, folder: RunFolder, step: int) -> bool:
    """Whether the checkpoint of that step could be read. If not, it warns."""
    try:
        best = state.read(path := folder.checkpoint_file(step), ["model"])
    except (ValueError, FileNotFoundError) as error:
        warnings.warn(f"the best checkpoint is lost ({error}); using the last one", stacklevel=4)
        return False
    with must_belong(path):
        restore_parameters(model, best)
    return True


def restore_result(
    model: nn.Module, folder: RunFolder, checkpoint: Checkpoint | None = None
) -> None:
    """The run's best weights if it keeps those, or else its last. It says which, if they differ."""
    steps, kept = folder.read(
        None, lambda x: (int(x["training"]["steps"]), x["training"].get("checkpoint", "last"))
    )
    if checkpoint == "best" != kept:
        raise ValueError(f"{folder.path} did not keep its best checkpoint, but only its last ones")
    if not (found := folder.newest_checkpoint(["model", "step", "best", "stopped_early"])):
        raise ValueError(f"{folder.path} has no checkpoint yet, and stands at step 0 of {steps}")
    path, newest = found
    with must_belong(path):
        restore_parameters(model, newest)
        step = last = newest["step"]
        best = newest.get("best") if (checkpoint or kept) == "best" else None
        if best and best["step"] != last and restore_best(model, folder, best["step"]):
            step = best["step"]
            print(
                f"Using the best checkpoint, from step {step} (validation loss {best['loss']:.4f});"
                f" --checkpoint last uses step {last}.",
                file=sys.stderr,
            )
        if last < steps and not newest.get("stopped_early"):
            warnings.warn(
                f"{folder.path} is unfinished: this is its model at step {step} of {steps};"
                " --resume continues it",
                stacklevel=4,
            )


def load_run_model(
    folder: RunFolder,
    moved_base: str | None,
    base_dtype: str | None = None,
    checkpoint: Checkpoint | None = None,
) -> Pretrained:
    """In eval mode.

    `base_dtype` replaces the run's own, and also compresses a model that was trained in full.
    """
    model = model_for_checkpoint(folder, moved_base, base_dtype)
    restore_result(model, folder, checkpoint)
    model._finish()
    if base_dtype and base_dtype != "fp32" and not adapters(model):
        compress_base(model, base_dtype)
    return model.eval()
