"""Fine-tune a pretrained model on your own data."""

import argparse
import dataclasses
import functools
import itertools
import sys
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from zgrad.cli import arguments, folders, nnpa, runs, savings
from zgrad.cli.arguments import fraction, positive_float, positive_int, probability
from zgrad.data.folders import split_files
from zgrad.data.layouts import ROLES
from zgrad.models import hub, loading
from zgrad.models.heads.sequence_classification import SequenceClassifier
from zgrad.models.pretrained import Pretrained
from zgrad.training import finetune, team
from zgrad.training.batches import rows_at_once
from zgrad.training.finetune import Base, FinetuneRun, Lora
from zgrad.training.prepare import DEFAULT_WINDOW, Data, DataChoices, prepare
from zgrad.training.run_folder import RunFolder
from zgrad.training.settings import TrainingSettings

_EPOCHS, _RANK, _VALIDATION_SHARE, _LORA_LR, _FULL_LR = 3, 8, 0.1, 1e-3, 5e-5
_DEFAULTS = TrainingSettings(steps=1, batch_size=8, weight_decay=0.01, save_every=100)
_LORA_FLAGS = ("lora_rank", "lora_alpha", "lora_dropout", "lora_targets")
_MOST_LABELS_SHOWN = 20

Prepared = tuple[FinetuneRun, Pretrained, Data, int]  # the last is its memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="NAME|DIR", help="a name on the Hugging Face hub, or a folder")
    add("--data", nargs="+", action="extend", metavar="FILE|DIR", help="text, JSON, CSV or TSV")
    add(
        "--validation-share",
        type=fraction,
        metavar="X",
        help=f"held out, if there is no validation file (default {_VALIDATION_SHARE})",
    )
    arguments.add_no_chat_template(parser)
    add("--class-weights", metavar="W", help="'balanced', or a list such as fraud=20,other=1")
    explained = {
        "steps": f"{_EPOCHS} epochs",
        "max_length": f"whole rows, up to the model's context; windows of {DEFAULT_WINDOW}",
        "lr": f"{_LORA_LR} with LoRA, or else {_FULL_LR}",
    }
    runs.add_arguments(parser, dataclasses.asdict(_DEFAULTS) | explained)
    add = parser.add_argument_group("what learns").add_argument
    add("--full", action="store_true", help="every weight (the default for encoders)")
    add(
        "--lora-rank", type=positive_int, metavar="R", help=f"adapters (decoders' default: {_RANK})"
    )
    add("--lora-alpha", type=positive_float, metavar="X", help="default: twice the rank")
    add("--lora-dropout", type=probability, metavar="P", help="default 0")
    add(
        "--lora-targets",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="such as q_proj (default: all projections)",
    )
    add(
        "--base-dtype",
        choices=loading.BASE_DTYPES,
        help="how the adapters' frozen base is held in memory (default fp32)",
    )
    arguments.add_columns(parser)


def run(args: argparse.Namespace) -> int:
    if args.full:
        arguments.refuse_given(args, _LORA_FLAGS, "--full trains every weight")
    resumed = folders.run_to_resume(args, ["model", "data"])
    description, model, data, memory = _resumed(args, resumed) if resumed else _started(args)
    team.check_alike("data and model", (description.sha256, description.base.fingerprint))
    create = None if resumed else functools.partial(description.create, model=model)
    with folders.claimed(args, create) as folder:
        trainer = description.trainer(model, data, folder, savings.savings_of(args, folder))
        if resumed:
            trainer.resume()

        trained, total = (
            sum(p.numel() for p in x) for x in (trainer.parameters, model.parameters())
        )
        print(
            *data.remarks,
            *_label_counts(data, model),
            *description.remarks(model),
            f"Training {trained:,} of {total:,} parameters; {len(data.training):,} examples to"
            f" train on and {len(data.validation):,} held out; {runs.resources(memory)}",
            sep="\n",
            file=sys.stderr,
        )
        unit = "nats a row" if data.labels else "nats a token"
        return runs.train(trainer, unit, description.offload, args.profile, baseline=True)


def _label_counts(data: Data, model: Pretrained) -> list[str]:
    """A mistyped label shows up here as a class of its own."""
    if not data.labels or not isinstance(model, SequenceClassifier):
        return []
    counts = np.bincount(data.training.targets, minlength=len(data.labels)).tolist()
    rarest = sorted(range(len(data.labels)), key=counts.__getitem__)[:_MOST_LABELS_SHOWN]
    shown = ", ".join(f"{data.labels[number]!r} ({counts[number]:,})" for number in sorted(rarest))
    more = len(data.labels) - len(rarest)
    head = "a new head" if model._new_modules else "the model's own head"
    return [f"Labels of {head}, with their rows: {shown}" + f", and {more} commoner" * (more > 0)]


def _lora(args: argparse.Namespace, outline: Pretrained) -> Lora | None:
    asked = any(getattr(args, name) is not None for name in _LORA_FLAGS)
    if args.full or (isinstance(outline, SequenceClassifier) and not asked):
        return None
    rank = args.lora_rank or _RANK
    return Lora(rank, args.lora_alpha or 2 * rank, args.lora_dropout or 0.0, args.lora_targets)


def _check_fits(
    args: argparse.Namespace,
    outline: Pretrained,
    lora: Lora | None,
    base_dtype: str,
    data: Data,
    settings: TrainingSettings,
) -> int:
    longest = int(data.training.lengths().max())
    shape = rows_at_once(min(settings.batch_size, len(data.training)), longest), longest
    adapters: dict[str, Any] = (
        {"lora_rank": lora.rank, "lora_targets": lora.targets} if lora else {}
    )
    return savings.check_fits(
        args, outline, *shape, settings.precision, base_dtype=base_dtype, **adapters
    )


def _started(args: argparse.Namespace) -> Prepared:
    if not args.model or not args.data:
        raise ValueError("finetune needs --model and --data (see zgrad finetune --help)")
    offload, source = nnpa.offload_of(args), hub.locate(args.model)
    source.check_no_adapter()
    source.check_tokenizer_files()
    outline = loading.build(source)
    if isinstance(outline, SequenceClassifier):
        arguments.refuse_given(args, ["no_chat_template"], "the model is a classifier")
    lora, base_dtype = _lora(args, outline), args.base_dtype or "fp32"
    if lora is None and base_dtype != "fp32":
        raise ValueError(
            "--base-dtype is for the frozen base of adapters, but this run trains every weight;"
            " choose adapters with --lora-rank"
        )
    defaults = dataclasses.replace(
        _DEFAULTS,
        max_length=outline._context_length,
        lr=_LORA_LR if lora else _FULL_LR,
    )
    settings = runs.given_settings(args, defaults)
    choices = DataChoices(
        args.data,
        args.encoding,
        arguments.columns_of(args),
        args.validation_share or _VALIDATION_SHARE,
        not args.no_chat_template,
        args.class_weights,
        team.ask_leader(lambda: datetime.now().isoformat(timespec="seconds")),
        args.ignore or [],
        None if args.max_length else min(DEFAULT_WINDOW, outline._context_length),
        strict=True,
    )
    data = prepare(outline, choices, settings)
    if data.has_validation_file:
        arguments.refuse_given(args, ["validation_share"], "the data has a validation file")
    epochs = None if args.steps else args.epochs or _EPOCHS
    memory = _check_fits(args, outline, lora, base_dtype, data, settings)
    model = finetune.starting_model(source, data.labels, lora, settings.seed, base_dtype)
    if lora:
        tokenizer = choices.tokenizer(source.folder)
        lora = finetune.with_untrained_tokens(model, lora, tokenizer, data.training)
    choices = dataclasses.replace(
        choices,
        files=[str(Path(file).resolve()) for file in args.data],
        columns=({"text_pair": "text_pair"} if data.has_pairs else {}) | choices.columns,
        has_class_numbers=data.has_class_numbers,
    )
    description = FinetuneRun(
        Base(source.name, source.revision, model._origin.fingerprint, base_dtype),
        lora,
        choices,
        data.sha256(),
        data.labels,
        data.is_chat,
        runs.lasting(settings, epochs, data.batches(settings)),
        offload,
    )
    return description, model, data, memory


def _check_only_read_otherwise(
    folder: RunFolder, choices: DataChoices, originals: list[str]
) -> None:
    """Versions 1 and 2 made wrong tokens of some rows, and kept no digest of the files."""
    files = itertools.chain(*split_files(choices.files, strict=False))
    started = folder.description_file.stat().st_mtime
    are_same = [Path(file).resolve() for file in choices.files] == list(map(Path, originals))
    if choices.strict or not are_same or any(file.stat().st_mtime > started for file in files):
        raise ValueError(f"the data differs from what the run in {folder.path} was started on")
    warnings.warn(
        f"the data's files are older than {folder.path}, but give other tokens than an earlier"
        " zgrad made of them; the run continues on these",
        stacklevel=2,
    )


def _resumed(args: argparse.Namespace, folder: RunFolder) -> Prepared:
    stored = FinetuneRun.read(folder)
    choices, settings = stored.data, runs.given_settings(args, stored.training)
    pairs = {
        **runs.setting_pairs(settings, stored.training),
        "full": (args.full or None, stored.lora is None),
        "base_dtype": (args.base_dtype, stored.base.dtype),
        "validation_share": (args.validation_share, choices.validation_share),
        "no_chat_template": (args.no_chat_template or None, not choices.chat_template),
        "ignore": (args.ignore, choices.ignored or None),
        "class_weights": (args.class_weights, choices.class_weights),
    }
    for name in _LORA_FLAGS:
        pairs[name] = getattr(args, name), getattr(stored.lora, name.removeprefix("lora_"), None)
    for role in ROLES:
        pairs[f"{role}_column"] = getattr(args, f"{role}_column"), choices.columns.get(role, role)
    runs.check_unchanged(folder, pairs)

    moved = dataclasses.replace(
        choices, files=args.data or choices.files, encoding=args.encoding or choices.encoding
    )
    outline = stored.outline(folder)
    data = prepare(outline, moved, settings)
    if data.sha256() != stored.sha256:
        _check_only_read_otherwise(folder, moved, choices.files)
    asked = runs.lasting(settings, args.epochs, data.batches(settings))
    runs.check_unchanged(folder, runs.setting_pairs(asked, stored.training))
    offload = nnpa.offload_of(args, stored.offload)
    description = dataclasses.replace(stored, training=settings, offload=offload)
    memory = _check_fits(args, outline, stored.lora, stored.base.dtype, data, settings)
    return description, stored.model(folder, args.model), data, memory
