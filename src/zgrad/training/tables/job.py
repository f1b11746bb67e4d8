"""A table's job for the training loop: its defaults, and the run that it starts or resumes."""

import math
from pathlib import Path
from typing import Any

from zgrad.core.generator import manual_seed
from zgrad.data.columns import Table
from zgrad.data.folders import split_files
from zgrad.data.reading import Reading
from zgrad.data.sources.opening import files_of
from zgrad.formats.run_folder import TABLE
from zgrad.models.tables.config import TableConfig
from zgrad.models.tables.model import TableModel
from zgrad.training import ranks
from zgrad.training.engine import fitting
from zgrad.training.engine.job import names_of
from zgrad.training.engine.memory import WouldNotFit, gigabytes, memory_limit
from zgrad.training.options import TrainOptions
from zgrad.training.printing import tell
from zgrad.training.settings import Offload, TableDescription, TableSettings, TrainingSettings
from zgrad.training.tables import preparing
from zgrad.training.tables.measuring import giveaways, measured_config
from zgrad.training.tables.outputs import ROWS_AT_ONCE
from zgrad.training.tables.preparing import Split
from zgrad.training.tables.rows import ShuffledRows
from zgrad.training.tables.task import TableTask
from zgrad.training.tasks.labels import listed

_SIZES = ("members", "layers", "width", "dropout")
_FOR_TEXT = "max_length heads kv_heads hidden checkpoint_activations offload_activations"
_FEWEST_STEPS, _MOST_EPOCHS, _FEWEST_EPOCHS = 1000, 60, 2
_USUAL_ROWS = 2_000_000  # that a large table's steps take in all


def train_table(data: Any, given: TrainOptions) -> Path | None:
    """Returns the run's folder, which a dry run does not have."""
    given.refuse(_FOR_TEXT.split(), "it is for text, and not for a table")
    folder = fitting.run_to_resume(given, has_more=data is not None)
    stored = folder.read(TABLE, TableDescription.of) if folder else None
    if folder and stored:
        source, seed = stored.data, stored.training.seed
        originals = source.model_dump(exclude={"reading"}) | source.reading.model_dump()
        originals |= {name: getattr(stored.model, name) for name in _SIZES}
        if given.chosen(["copybook"]):  # which may have moved, as the data may
            source = source.with_(reading=source.reading.with_(copybook=_reading(given).copybook))
            del originals["copybook"]
        fitting.check_unchanged(folder, given, originals)
    else:
        source, seed = source_of(given), given.seed or 0
    if data is None and not (data := source.files):
        raise ValueError("--target needs --data, the table to learn from")
    split = _read(data, source, seed)
    fingerprint = split.training.fingerprint()[:32] + split.validation.fingerprint()[:32]
    ranks.check_alike("table", fingerprint)
    if folder and stored:
        if fingerprint != stored.sha256:
            raise ValueError(f"the table differs from what the run in {folder.path} was started on")
        batches = ShuffledRows(len(split.training), stored.training.batch_size, seed)
        description = fitting.resumed(folder, given, stored, batches)
    else:
        description = TableDescription(
            data=source.with_(files=[str(Path(file).resolve()) for file in files_of(data)]),
            sha256=fingerprint,
            columns=split.training.table.description,
            model=config_of(split, source, given),
            training=settings_of(split, given),
            offload=fitting.offload_of(given),
        )

    telling = list(giveaways(split.training, description.model))
    tell(f"{giveaway(name)}, leave it out with --ignore" for name in telling)
    job = job_of(split, description.model, description.training, description.offload)
    if not folder:
        job = job._replace(create=lambda x: x.create(TABLE, description.model_dump()))
    return fitting.fit(job._replace(facts=_facts(description, split, telling)), given, "train")


def giveaway(name: str) -> str:
    return f"The column {name!r} gives the target away. If it is not known when a row is scored"


def _reading(given: TrainOptions) -> Reading:
    return given.reading.with_(copybook=str(given.copybook.resolve()) if given.copybook else None)


def source_of(given: TrainOptions) -> TableSettings:
    return TableSettings.of(given.chosen(TableSettings.model_fields) | {"reading": _reading(given)})


def _read(data: Any, source: TableSettings, seed: int) -> Split:
    training, validation = split_files(files_of(data))
    if validation and (source.validation_share or source.group_column or source.time_column):
        raise ValueError(
            f"{validation[0]} has the rows to validate on, so --validation-share, --group-column"
            " and --time-column do not apply"
        )
    table, target = preparing.read_columns(training or data, source), source.target or ""
    preparing.recognise_target(table, source, target)
    _list_columns(table, target)
    answers, is_known = preparing.answers_of(table, target)
    labels = table.description[target].categories
    split = preparing.split_table(table, source, answers, is_known, labels, seed, validation)
    if labels:
        counts = [int((split.training.targets == n).sum()) for n in range(len(labels))]
        tell([listed("Labels, with their training rows", labels, counts)])
    return split


def _list_columns(table: Table, target: str) -> None:
    own = table.description[target]
    lines = zip(table.description.columns, table.listing(), strict=True)
    tell([f"{len(table):,} rows, with these columns:"])
    tell(f"  {line}{'; the target' * (column is own)}" for column, line in lines)


def config_of(split: Split, source: TableSettings, given: TrainOptions) -> TableConfig:
    time = split.training.table.description[source.time_column].name if source.time_column else None
    return measured_config(split.training, split.inputs, split.labels, time, **given.chosen(_SIZES))


def settings_of(split: Split, given: TrainOptions) -> TrainingSettings:
    """The steps are the most that a run takes, and what else is left open follows from them."""
    rows = len(split.training)
    size = min(max(2 ** round(math.log2(4 * math.sqrt(rows))), 32), 512)
    epochs = min(max(_USUAL_ROWS / rows, _FEWEST_EPOCHS), _MOST_EPOCHS)
    settings = TrainingSettings(steps=1, batch_size=size).with_(
        **given.chosen(["batch_size", "accumulate"])
    )
    batches = ShuffledRows(rows, settings.batch_size, 0)
    steps = fitting.for_epochs(settings, given.epochs or epochs, batches).steps
    steps = given.steps or max(steps, 1 if given.epochs else _FEWEST_STEPS)
    # Validating a row costs a third of training on one, and should take little of the time.
    period = max(steps // 32, 2 * len(split.validation) // settings.batch_size, 1)
    defaults = settings.with_(
        steps=steps,
        lr=0.015,
        weight_decay=100 / max(steps, _FEWEST_STEPS),
        warm_up_share=0.02,
        final_lr_share=0.05,
        averaging=max(0.0, 1 - 30 / steps),
        eval_every=period,
        save_every=max(period, 250),
        checkpoint="best",
        patience=8,
    )
    return fitting.given_settings(given, defaults).with_(**given.chosen(["checkpoint"]))


def job_of(
    split: Split, config: TableConfig, settings: TrainingSettings, offload: Offload
) -> fitting.Job:
    training, validation = split.training, split.validation
    inputs, width = len(config.owners) * config.embedding, config.width
    activations = config.members * (inputs + 3 * config.layers * width + len(config.labels))
    weights = (inputs + (config.layers - 1) * width) * width
    floats = 6 * weights + 2 * min(settings.batch_size, len(training)) * activations
    memory = 4 * floats + training.numbers.nbytes + training.codes.nbytes
    if memory > (limit := memory_limit()).bytes:
        raise WouldNotFit(
            f"this run needs at least {gigabytes(memory)} of memory, but {limit.setter} has"
            f" {gigabytes(limit.bytes)}; lower --width, --layers, --members or --batch-size"
        )
    manual_seed(settings.seed)
    model = TableModel(config)
    return fitting.Job(
        model,
        TableTask(config, training, validation, calibrates=True),
        ShuffledRows(len(training), settings.batch_size, settings.seed),
        lambda: validation.batches(ROWS_AT_ONCE),
        settings,
        offload,
        f"{sum(p.numel() for p in model.parameters()):,} parameters; {len(training):,} rows to"
        f" train on and {len(validation):,} held out",
        memory,
        records=(training.records(config.columns), validation.records(config.columns)),
    )


def _facts(description: TableDescription, split: Split, telling: list[str]) -> dict[str, Any]:
    source, config = description.data, description.model
    unused = [x for x in description.columns.columns if x.kind == "unused"]
    return {
        "task": "classify" if config.labels else "regress",
        "data": names_of(source.files) or "rows that were given in Python",
        "data_fingerprint": description.sha256,
        **source.model_dump(include={"target", "group_column", "time_column"}),
        "columns_left_out": ", ".join(f"{x.name} ({x.reason})" for x in unused) or None,
        "columns_that_give_the_target_away": ", ".join(telling) or None,
        "training_rows": len(split.training),
        "validation_rows": len(split.validation),
        **{name: getattr(config, name) for name in _SIZES},
        "max_length": None,
    }
