"""Training from scratch: a table's model, or a small decoder that predicts the bytes of text."""

import itertools
from pathlib import Path
from typing import Any, Literal, overload

from zgrad.core.generator import manual_seed
from zgrad.data.records import Data, PathName, files_and_rows
from zgrad.formats.run_folder import BYTE_DECODER, TABLE, RunFolder
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import build_decoder, random_decoder
from zgrad.training import ranks
from zgrad.training.batches import ShuffledWindows, consecutive_windows
from zgrad.training.config import configured
from zgrad.training.data.corpus import Corpus, read_texts
from zgrad.training.engine import fitting
from zgrad.training.engine.job import names_of
from zgrad.training.options import TableOptions, TrainOptions
from zgrad.training.printing import print_pieces
from zgrad.training.settings import CorpusSettings, TrainDescription, TrainingSettings
from zgrad.training.tables.job import train_table
from zgrad.training.trained.byte_run import ByteRun, NextByte
from zgrad.training.trained.run import Run
from zgrad.training.trained.table_run import TableRun

SAMPLE_TOKENS = 300  # that a finished run prints
_MUON_LR = 0.01
_SIZES = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "hidden": "intermediate_size",
}
_STORED_FIELDS = (
    *_SIZES.values(),
    "vocab_size",
    "max_position_embeddings",
    "rms_norm_eps",
    "rope_theta",
)


@overload
def train(
    data: Data | None = None,
    out: PathName | None = None,
    *,
    dry_run: Literal[True],
    **options: Any,
) -> None: ...
@overload
def train(data: Data | None = None, out: PathName | None = None, **options: Any) -> Run: ...


def train(data: Data | None = None, out: PathName | None = None, **options: Any) -> Run | None:
    """Train a model from scratch, as `zgrad train` does.

    With `target=COLUMN` it predicts that column of a table. Otherwise it is a small byte-level
    language model.

    Args:
        data: A text file, several of them, or a sequence of dicts that each have a `text`. By
            default it is Python's own manual. A table is files, a list of dicts or a data frame.
        out: The run folder. By default it is a new one in `runs/`.
        **options: Any other flag of the command as a keyword, such as `steps=100`, `width=256` or
            `resume=True`.

    Returns:
        The finished run, or None for a dry run. If a signal stops it, the run is saved, and then
        Ctrl-C raises `KeyboardInterrupt` and any other signal raises `SystemExit`.

    Example:
        >>> run = zgrad.training.train("notes.txt", "runs/notes", steps=3, layers=1, width=16)
        Validation loss: ...
        >>> [row["step"] for row in run.metrics]
        [1, 2, 3]
    """
    options = configured(TrainOptions, options, data=data, out=out)
    data, given = options.pop("data", None), TrainOptions.given(options)
    if given.target or (given.resume and given.out and RunFolder(given.out).kind() == TABLE):
        with fitting.as_a_command():
            path = train_table(data, given)
        return TableRun(path) if path else None
    return _train_on_text(data, given)


def _train_on_text(data: Data | None, given: TrainOptions) -> Run | None:
    given.refuse(TableOptions.model_fields, "it is for a table, which needs --target")
    files, rows = files_and_rows(data)
    given.refuse(["report_text"], "plain text has no rows to show")
    given.refuse(["copybook", "cobol"], "records are a table, which needs --target")
    with fitting.as_a_command():
        folder = fitting.run_to_resume(given, has_more=bool(files or rows or given.chosen(_SIZES)))
        stored = folder.read(BYTE_DECODER, TrainDescription.of) if folder else None
        encoding = given.encoding or (stored.data.encoding if stored else None)
        files = files or (stored.data.files if stored and not rows else [])
        corpus = Corpus(read_texts(rows or files or None, encoding))
        ranks.check_alike("text", corpus.sha256)
        if folder and stored:
            description = _resumed(folder, stored, corpus, given)
        else:
            paths = [str(Path(file).resolve()) for file in files]
            source = CorpusSettings(files=paths, encoding=encoding, sha256=corpus.sha256)
            description = _started(source, corpus, given)
        job = _job(description, corpus, given)
        if not folder:
            job = job._replace(create=lambda x: x.create(BYTE_DECODER, description.model_dump()))
        if not (path := fitting.fit(job, given, "train")):
            return None
        run = ByteRun(path)
        if ranks.leads():
            prompt = corpus.validation[:24].tobytes().decode(errors="ignore")
            seed, mode = description.training.seed, description.offload.mode
            sample = run.stream(prompt, seed=seed, nnpa=mode, max_tokens=SAMPLE_TOKENS)
            print_pieces(itertools.chain(["\nSample:\n", prompt], sample, ["\n"]))
    return run


def _windows(corpus: Corpus, settings: TrainingSettings) -> ShuffledWindows:
    return ShuffledWindows(corpus.training, settings.max_length, settings.batch_size, settings.seed)


def _started(source: CorpusSettings, corpus: Corpus, given: TrainOptions) -> TrainDescription:
    usual = TrainingSettings(steps=500)
    if given.optimizer in (None, "muon"):
        usual = usual.with_(optimizer="muon", lr=_MUON_LR)
    settings = fitting.given_settings(given, usual)
    width, heads = given.width or 128, given.heads or 4
    config = DecoderConfig(
        vocab_size=256,
        hidden_size=width,
        intermediate_size=given.hidden or -(-width // 12) * 32,
        num_hidden_layers=given.layers or 4,
        num_attention_heads=heads,
        num_key_value_heads=given.kv_heads or heads,
        max_position_embeddings=settings.max_length,
    )
    return TrainDescription(
        model={name: getattr(config, name) for name in _STORED_FIELDS},
        training=fitting.for_epochs(settings, given.epochs, _windows(corpus, settings)),
        data=source,
        offload=fitting.offload_of(given),
    )


def _resumed(
    folder: RunFolder, stored: TrainDescription, corpus: Corpus, given: TrainOptions
) -> TrainDescription:
    if corpus.sha256 != stored.data.sha256:
        raise ValueError(f"the text differs from what the run in {folder.path} was started on")
    fitting.check_unchanged(folder, given, {k: stored.model.get(v) for k, v in _SIZES.items()})
    return fitting.resumed(folder, given, stored, _windows(corpus, stored.training))


def _job(description: TrainDescription, corpus: Corpus, given: TrainOptions) -> fitting.Job:
    settings, config = description.training, DecoderConfig(**description.model)
    windows = _windows(corpus, settings)
    memory = fitting.check_fits(
        given, build_decoder(config), NextByte(), windows, settings, description.offload
    )
    manual_seed(settings.seed)
    model = random_decoder(config)
    size = sum(p.numel() for p in model.parameters())
    return fitting.Job(
        model,
        NextByte(),
        windows,
        lambda: consecutive_windows(corpus.validation, settings.max_length, settings.batch_size),
        settings,
        description.offload,
        f"{size:,} parameters; {len(corpus.training):,} bytes"
        f" to train on and {len(corpus.validation):,} held out",
        memory,
        facts={
            "data": names_of(description.data.files) or None,
            "data_fingerprint": corpus.sha256,
            "training_bytes": len(corpus.training),
            "validation_bytes": len(corpus.validation),
            "trained_parameters": size,
            **{name: description.model.get(field) for name, field in _SIZES.items()},
        },
    )
