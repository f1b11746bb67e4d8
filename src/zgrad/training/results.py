"""Using a model that is already trained: a run's, a pretrained one, or an adapter on its base."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.grad_mode import no_grad
from zgrad.core.interop import values_of
from zgrad.data import records
from zgrad.data.folders import files_to_test
from zgrad.data.layouts import RowReader
from zgrad.data.records import Records
from zgrad.models import hub, loading
from zgrad.models.heads.sequence_classification import SINGLE_LABEL, SequenceClassifier
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.models.text.tokenizer_files import merged_tokenizer_folder, tokenizer_files
from zgrad.training import byte_model
from zgrad.training.batches import consecutive_windows
from zgrad.training.examples import Examples
from zgrad.training.finetune import FinetuneRun
from zgrad.training.loop import load_newest_parameters
from zgrad.training.objectives import Classification, NextToken, Scores, evaluate, logits_of
from zgrad.training.prepare import DEFAULT_WINDOW, encoder_for, layouts_for
from zgrad.training.run_folder import BYTE_DECODER, RunFolder
from zgrad.training.usage import Usage


class ByteResult:
    """A run of `zgrad train`."""

    def __init__(self, folder: RunFolder) -> None:
        self.model = byte_model.load_model(folder)

    def scores(
        self, files: Sequence[str], encoding: str | None, max_length: int | None, batch_size: int
    ) -> Scores:
        data = byte_model.read_joined(files, encoding)[0].spool.mapped("uint8")
        if len(data) < 2:
            raise ValueError(f"{', '.join(files)}: there is no byte to predict")
        length = max_length or self.model._context_length
        windows = consecutive_windows(data, length, batch_size)
        return evaluate(NextToken(), self.model, windows)


class Result:
    """A model with a tokenizer, and how it was last shown its data."""

    def __init__(self, model: Pretrained, run: FinetuneRun | None) -> None:
        self.model, self._run = model.eval(), run

    @functools.cached_property
    def usage(self) -> Usage | None:
        """A run's own, or the one that an export keeps of its run."""
        if run := self._run:
            return Usage(run.data, run.training.max_length, run.is_chat)
        path = tokenizer_files(self.model._origin.tokenizer_sources).get(hub.USAGE)
        return Usage.read(path) if path else None

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        read = self.usage.data.tokenizer if self.usage else Tokenizer
        first, *others = sources = self.model._origin.tokenizer_sources
        if not others:
            first.check_tokenizer_files()
            return read(first.folder)
        with ExitStack() as stack:
            tokenizer = read(stack.enter_context(merged_tokenizer_folder(sources)).folder)
            weakref.finalize(tokenizer, stack.pop_all().close)
        return tokenizer

    @property
    def is_chat(self) -> bool:
        return self.usage.is_chat if self.usage else self.tokenizer.template_source is not None

    @property
    def allows_chat(self) -> bool:
        return self.usage is None or self.usage.data.chat_template

    def check_trained(self) -> None:
        model, name = self.model, self.model._origin.source.name
        if isinstance(model, SequenceClassifier) and model._new_modules and not self._run:
            raise ValueError(f"{name} has no trained classifier; give it one with `zgrad finetune`")

    def labels(self) -> tuple[str, ...]:
        model, name = self.model, self.model._origin.source.name
        if not isinstance(model, SequenceClassifier):
            raise ValueError(f"{name} generates text, and does not classify it")
        self.check_trained()
        if len(model._head.labels) < 2 or model._head.problem_type not in (None, SINGLE_LABEL):
            raise ValueError(f"{name} gives scores, and does not choose one class for each text")
        return model._head.labels

    def read(
        self,
        files: Sequence[str],
        encoding: str | None,
        columns: Mapping[str, str],
        ignored: Sequence[str],
        labelled: bool,
    ) -> Records:
        """The run's columns are the default. Without labels, a plain text has a row a line."""
        layouts = layouts_for(self.model) if labelled else [records.TEXT]
        own = columns.keys() - {"text_pair"}
        kin = {role for layout in layouts if own <= set(layout) for role in (*layout, "text_pair")}
        usual = self.usage.data.columns if self.usage else {}
        named = {role: name for role, name in usual.items() if role in kin} | dict(columns)
        usually_ignored = set(self.usage.data.ignored if self.usage else ()) - set(named.values())
        reader = RowReader(layouts, named, [*ignored, *usually_ignored])
        paths = [path for file in files for path in files_to_test(Path(file))]
        rows = records.read_records(paths, encoding, reader)
        return rows if labelled else records.by_line(rows)

    def encode(
        self, rows: Records, max_length: int | None, chat: bool = False
    ) -> tuple[Examples, list[str]]:
        """The examples, and remarks on the rows that did not fit."""
        model = self.model
        labels = self.labels() if rows[0].layout == records.LABELLED else None
        usual = self.usage.max_length if self.usage else model._context_length
        window = self.usage.data.window if self.usage else min(DEFAULT_WINDOW, usual)
        by_number = not self.usage or self.usage.data.has_class_numbers
        encoder = encoder_for(
            model,
            self.tokenizer,
            max_length or usual,
            chat,
            labels,
            max_length or window,
            by_number,
        )
        if not (examples := encoder.encode(rows)):
            raise ValueError(f"no row is left. {'; '.join(encoder.remarks())}")
        return examples, encoder.remarks()

    def scores(self, examples: Examples, batch_size: int) -> Scores:
        classifies = isinstance(self.model, SequenceClassifier)
        objective = Classification(self.labels()) if classifies else NextToken()
        return evaluate(objective, self.model, examples.in_order_of_length(batch_size))

    @no_grad()
    def probabilities(self, examples: Examples, batch_size: int) -> Array:
        """(rows, labels), in the file's order."""
        chances = np.empty((len(examples), len(self.labels())), np.float32)
        for group in examples.groups_by_length(batch_size):
            batch = examples.batch(group)
            chances[group] = values_of(logits_of(self.model, batch).softmax(1))
        if not np.isfinite(chances).all():
            raise ValueError("the model's output is not finite, so its training must have diverged")
        return chances


def open_result(name: str, moved_base: str | None) -> ByteResult | Result:
    """`name` is a run's folder, a model's or an adapter's, or a name on the hub."""
    folder = RunFolder(Path(name))
    if not folder.description_file.exists():
        return Result(loading.load_from(hub.locate(name), base=moved_base), None)
    if folder.description()["kind"] == BYTE_DECODER:
        if moved_base is not None:
            raise ValueError(f"{name} was trained from scratch, and needs no --model")
        return ByteResult(folder)
    run = FinetuneRun.read(folder)
    model = run.model(folder, moved_base)
    load_newest_parameters(model, folder)
    return Result(model, run)
