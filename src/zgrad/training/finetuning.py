"""Fine-tuning a pretrained model, whole or through adapters, on a user's data."""

import functools
import itertools
import os
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, overload

from zgrad.core.generator import manual_seed
from zgrad.data.folders import split_files
from zgrad.data.records import Data, PathName, files_and_rows
from zgrad.formats.json_files import write_object
from zgrad.formats.run_folder import FINETUNE, RunFolder
from zgrad.models import hub, loading, runs
from zgrad.models.adapters.compression import STREAMED
from zgrad.models.heads import HEADS
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.tokenizer_files import copy_tokenizer_files
from zgrad.models.token_rows import untrained_rows
from zgrad.training import ranks
from zgrad.training.batches import GroupedByLength, in_order_of_length
from zgrad.training.config import configured
from zgrad.training.data.prepare import PreparedData, Rows, prepare
from zgrad.training.engine import fitting
from zgrad.training.engine.job import names_of
from zgrad.training.options import ROLES, FinetuneOptions
from zgrad.training.settings import (
    DEFAULT_WINDOW,
    DataSettings,
    FinetuneDescription,
    TrainingSettings,
    Usage,
)
from zgrad.training.tasks import TASKS, usual_task
from zgrad.training.tasks.choice import chosen_task
from zgrad.training.tasks.task import Task
from zgrad.training.trained.run import Run
from zgrad.training.trained.stored import refuse_other_tasks_options

_EPOCHS, _RANK, _LORA_LR, _FULL_LR = 3, 8, 1e-3, 5e-5
_TASK_OPTIONS = ("class_weights", "beta", "scale")  # that a run keeps with its data
_LORA_OPTIONS = ("lora_rank", "lora_alpha", "lora_dropout", "lora_targets")


@overload
def finetune(
    model: PathName | None = None,
    data: Data | None = None,
    out: PathName | None = None,
    *,
    dry_run: Literal[True],
    **options: Any,
) -> None: ...
@overload
def finetune(
    model: PathName | None = None,
    data: Data | None = None,
    out: PathName | None = None,
    **options: Any,
) -> Run: ...


def finetune(
    model: PathName | None = None,
    data: Data | None = None,
    out: PathName | None = None,
    **options: Any,
) -> Run | None:
    """Fine-tune a pretrained model on your own data, as `zgrad finetune` does.

    Args:
        model: A name on the Hugging Face hub, or a folder. A resumed run needs it only if the
            model has moved.
        data: A file or a folder, several of them, or a sequence of dicts that are the rows. A run
            that was given dicts needs them again to resume.
        out: The run folder. By default it is a new one in `runs/`.
        **options: Any other flag of the command as a keyword, such as `batch_size=4`,
            `lora_targets=["q_proj"]` or `resume=True`.

    Returns:
        The finished run, or None for a dry run. If a signal stops it, the run is saved, and then
        Ctrl-C raises `KeyboardInterrupt` and any other signal raises `SystemExit`.

    Example:
        >>> rows = [{"text": f"Claim {n}", "label": "odd" if n % 2 else "even"} for n in range(20)]
        >>> run = zgrad.training.finetune("bert-base-uncased", rows, "runs/claims", steps=2)
        Validation loss at the start: ...
        >>> list(run.predict(["Claim 21"])[0])
        ['row', 'label', 'p(even)', 'p(odd)', 'text']
    """
    options = configured(FinetuneOptions, options, model=model, data=data, out=out)
    model, data = options.pop("model", None), options.pop("data", None)
    given = FinetuneOptions.given(options)
    if given.full:
        given.refuse(_LORA_OPTIONS, "--full trains every weight")
    (files, rows), base = files_and_rows(data), None if model is None else os.fspath(model)
    with fitting.as_a_command():
        if folder := fitting.run_to_resume(given, has_more=bool(base or files or rows)):
            job = _resumed(folder, base, files, rows, given)
        elif base and (files or rows):
            job = _started(hub.locate(model or base), files, rows, given)
        else:
            raise ValueError("finetune needs --model and --data (see zgrad finetune --help)")
        path = fitting.fit(job, given, "finetune")
    return Run(path, base if folder else None) if path else None


def _started(
    source: hub.Source, files: list[str], rows: Rows, given: FinetuneOptions
) -> fitting.Job:
    offload = fitting.offload_of(given)
    if RunFolder(source.folder).description_file.exists():
        raise ValueError(f"{source.name} is a run; merge it first, with `zgrad export --format hf`")
    source.check_no_adapter()
    source.check_tokenizer_files()
    unloaded = loading.build(source)
    context, base_dtype = unloaded._context_length, given.base_dtype or "fp32"
    lora = _lora(unloaded, given)
    if lora is None and base_dtype != "fp32":
        raise ValueError(
            "--base-dtype is for the frozen base of adapters, but this run trains every weight;"
            " choose adapters with --lora-rank"
        )
    choices = DataSettings(
        files=files,
        columns=given.columns,
        chat_template=not given.no_chat_template,
        date=ranks.from_leader(lambda: datetime.now().isoformat(timespec="seconds")),
        ignored=given.ignore or [],
        window=None if given.max_length else min(DEFAULT_WINDOW, context),
        strict=True,
        copybook=given.read_copybook(rows),
        **given.chosen(["encoding", "validation_share", *_TASK_OPTIONS]),
    )
    name = given.task or chosen_task(unloaded, choices, rows)
    refuse_other_tasks_options(kind := TASKS[name], given)
    if not any(head._has_labels for head in HEADS if head._name == kind.head.name):
        unloaded = loading.build(source, kind.head)  # the data cannot change such a head
    tokenizer = choices.tokenizer(source.folder)
    lr = _LORA_LR if lora else _FULL_LR
    defaults = TrainingSettings(
        steps=1,
        batch_size=8,
        max_length=context,
        lr=lr,
        save_every=100,
        weight_decay=0.01,
        checkpoint="best",
    )
    settings = fitting.given_settings(
        given, defaults.with_(**kind.defaults(unloaded, tokenizer, not lora))
    )
    usage = Usage(data=choices, max_length=settings.max_length, is_chat=False, task=name)
    task = kind(unloaded, tokenizer, usage)
    data = prepare(task, unloaded, rows, settings.seed, is_named=bool(given.task), is_new=True)
    if data.names_its_validation:
        given.refuse(["validation_share"], "the data has a validation file")
    task.check_settings(settings, data.training)
    batches = _batches(task, data, settings)
    settings = fitting.for_epochs(
        settings, None if given.steps else given.epochs or _EPOCHS, batches
    )
    unloaded = loading.build(source, task.head)
    memory = fitting.check_fits(given, unloaded, task, batches, settings, offload, lora, base_dtype)

    manual_seed(settings.seed)
    model = runs.starting_model(source, task.head, lora, _held_as(base_dtype, lora, settings))
    if lora:
        lora = lora.with_(tokens=_untrained_tokens(model, task, data))
        runs.train_token_rows(model, lora.tokens)
    description = FinetuneDescription(
        task=name,
        base=runs.Base(
            name=source.name,
            revision=source.revision,
            fingerprint=model._origin.fingerprint,
            dtype=base_dtype,
        ),
        lora=lora,
        data=task.usage.data.with_(files=[str(Path(file).resolve()) for file in files]),
        sha256=data.sha256(),
        labels=data.labels,
        is_chat=task.usage.is_chat,
        training=settings,
        offload=offload,
    )
    task.usage = task.usage.with_(base=description.base)
    data.remarks.extend(_head_remarks(model, data))
    return _job(description, model, task, data, memory)._replace(
        create=functools.partial(_create, description, model)
    )


def _head_remarks(model: Pretrained, data: PreparedData) -> list[str]:
    if model._dropped_head:
        purpose = "the data's labels" if data.labels else "this task"
        return [f"A new head, for {purpose}, replaces {model._dropped_head}"]
    remark = "Training a new head" if model._has_new_head else "Keeping the model's own head"
    return [remark] if model._head_paths else []


def _batches(task: Task, data: PreparedData, settings: TrainingSettings) -> GroupedByLength:
    size, seed = settings.batch_size, settings.seed
    return GroupedByLength(data.training, size, seed, task.varied, task.groups_by_length)


def _lora(model: Pretrained, given: FinetuneOptions) -> runs.Lora | None:
    if given.full or not (model._backbone._is_causal or given.chosen(_LORA_OPTIONS)):
        return None
    rank, dropout = given.lora_rank or _RANK, given.lora_dropout or 0.0
    alpha, targets = given.lora_alpha or 2 * rank, given.lora_targets
    fields = {"rank": rank, "alpha": alpha, "dropout": dropout, "targets": targets}
    return runs.Lora.of(fields, lambda name: f"--lora-{name}")


def _held_as(base_dtype: str, lora: runs.Lora | None, settings: TrainingSettings) -> str:
    """Steps in int8 need only a frozen base's codes, so its exact values can stay in their file."""
    is_streamed = lora and base_dtype == "fp32" and settings.precision == "int8"
    return STREAMED if is_streamed else base_dtype


def _untrained_tokens(model: Pretrained, task: Task, data: PreparedData) -> list[int]:
    """Those control tokens that the data has and the base never learned."""
    tokenizer = task.text.tokenizer
    used = data.training.among({*tokenizer.backend.get_added_tokens_decoder(), *tokenizer.stop_ids})
    weights = {model.get_parameter(f"{path}.weight") for path in model._token_paths() if used}
    return sorted({id for weight in weights for id in untrained_rows(weight, used)})


def _create(description: FinetuneDescription, model: Pretrained, folder: RunFolder) -> None:
    def keep_all_but_weights(target: Path) -> None:
        write_object(target / hub.CONFIG, model._current_config())
        copy_tokenizer_files(model._origin.tokenizer_sources, target)

    folder.create(FINETUNE, description.model_dump(), keep_all_but_weights)


def _resumed(
    folder: RunFolder, base: str | None, files: list[str], rows: Rows, given: FinetuneOptions
) -> fitting.Job:
    stored = folder.read(FINETUNE, FinetuneDescription.of)
    choices, lora, kept = stored.data, stored.lora, runs.kept_files(folder)
    unloaded = loading.build(kept)
    name = stored.task or usual_task(unloaded._head)
    originals = {
        "task": name,
        "full": lora is None,
        "base_dtype": stored.base.dtype,
        "validation_share": choices.validation_share,
        "no_chat_template": not choices.chat_template,
        "ignore": choices.ignored or None,
        **{name: getattr(choices, name) for name in _TASK_OPTIONS},
        **{x: getattr(lora, x.removeprefix("lora_"), None) for x in _LORA_OPTIONS},
        **{f"{role}_column": choices.columns.get(role, role) for role in ROLES},
    }
    fitting.check_unchanged(folder, given, originals | stored.training.model_dump())
    if not (files or rows or choices.files):
        raise ValueError(f"the run in {folder.path} was given its rows in Python; give them again")

    files = [] if rows else [str(Path(file).resolve()) for file in files] or choices.files
    moved = choices.with_(
        files=files,
        copybook=given.read_copybook(rows, choices.copybook),
        **given.chosen(["encoding"]),
    )
    usage = stored.usage.with_(data=moved, base=stored.base.moved_to(base))
    task = TASKS[name](unloaded, moved.tokenizer(kept.folder), usage)
    data = prepare(task, unloaded, rows, stored.training.seed)
    if data.sha256() != stored.sha256:
        _check_only_tokenized_otherwise(folder, choices, files)
    batches = _batches(task, data, stored.training)
    description = fitting.resumed(folder, given, stored, batches)
    settings = description.training
    memory = fitting.check_fits(
        given, unloaded, task, batches, settings, description.offload, lora, stored.base.dtype
    )
    manual_seed(settings.seed)
    model = runs.model_for_checkpoint(folder, base, _held_as(stored.base.dtype, lora, settings))
    return _job(description, model, task, data, memory)


def _check_only_tokenized_otherwise(
    folder: RunFolder, stored: DataSettings, files: list[str]
) -> None:
    """Versions 1 and 2 made wrong tokens of some rows, and kept no digest of the files."""
    started = folder.description_file.stat().st_mtime
    times = (x.stat().st_mtime for x in itertools.chain(*split_files(files, strict=False)))
    if stored.strict or files != stored.files or max(times) > started:
        raise ValueError(f"the data differs from what the run in {folder.path} was started on")
    warnings.warn(
        f"the data's files are older than {folder.path}, but give other tokens than an earlier"
        " zgrad made of them; the run continues on these",
        stacklevel=2,
    )


def _job(
    description: FinetuneDescription, model: Pretrained, task: Task, data: PreparedData, memory: int
) -> fitting.Job:
    ranks.check_alike("data and model", (description.sha256, description.base.fingerprint))
    settings, lora, remarks = description.training, description.lora, list(data.remarks)
    if description.task:
        remarks.insert(0, f"Task: {description.task}")
    if lora and lora.tokens:
        names = ", ".join(
            repr(task.text.tokenizer.backend.id_to_token(x)) for x in lora.tokens[:12]
        )
        more = ", ..." * (len(lora.tokens) > 12)
        remarks.append(f"The base never learned {names}{more}; each gets its own row trained")
    trained = sum(p.numel() for p in runs.trained_parameters(model).values())
    remarks.append(
        f"Training {trained:,} of {sum(p.numel() for p in model.parameters()):,} parameters;"
        f" {len(data.training):,} examples to train on and {len(data.validation):,} held out"
    )
    return fitting.Job(
        model,
        task,
        _batches(task, data, settings),
        lambda: in_order_of_length(data.validation, settings.batch_size),
        settings,
        description.offload,
        "\n".join(remarks),
        memory,
        is_pretrained=True,
        facts={
            "task": description.task,
            "base_model": names_of([description.base.name]),
            "base_revision": description.base.revision,
            "base_dtype": description.base.dtype,
            "data": names_of(description.data.files) or "rows that were given in Python",
            "data_fingerprint": description.sha256,
            "training_examples": len(data.training),
            "validation_examples": len(data.validation),
            **{name: getattr(description.data, name) for name in _TASK_OPTIONS},
            "trained_parameters": trained,
            **{f"lora_{name}": x for name, x in lora or () if name != "tokens"},
        },
        records=data.records,
        lengths=data.training.lengths(),
    )
