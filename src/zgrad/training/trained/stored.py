"""A trained model on the disk, with the way that it reads text."""

import functools
import os
import weakref
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from zgrad.backends.choices import check_choice
from zgrad.backends.nnpa import modes
from zgrad.data.folders import files_to_test
from zgrad.data.layouts import RowReader
from zgrad.data.records import Data, PathName, Records, files_and_rows, given_records, read_records
from zgrad.formats.json_files import read_object_if_any
from zgrad.formats.run_folder import FINETUNE, Checkpoint, RunFolder
from zgrad.models import hub, loading, sentence_folder
from zgrad.models.heads import EMBEDDING, HeadConfig
from zgrad.models.pretrained import Pretrained
from zgrad.models.runs import load_run_model
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.models.text.tokenizer_files import merged_tokenizer_folder, tokenizer_files
from zgrad.training.options import GenerateOptions, Options, RowOptions
from zgrad.training.printing import tell
from zgrad.training.settings import (
    DEFAULT_WINDOW,
    DataSettings,
    FinetuneDescription,
    Usage,
)
from zgrad.training.tasks import TASKS, usual_task
from zgrad.training.tasks.task import Task

if TYPE_CHECKING:
    from typing_extensions import Self


def refuse_other_tasks_options(task: type[Task], given: Options) -> None:
    for option in sorted({x for other in TASKS.values() for x in other.options} - {*task.options}):
        takers = [repr(name) for name, other in TASKS.items() if option in other.options]
        given.refuse([option], f"it is for the task {' or '.join(takers)}")


def read_data(data: Data, reader: RowReader, given: RowOptions | GenerateOptions) -> Records:
    files, rows = files_and_rows(data)
    paths, copybook = files_to_test(files), given.read_copybook(rows)
    if rows:
        records = given_records(rows, reader)
    else:
        records = read_records(paths, given.encoding, reader, copybook=copybook)
    for name, columns in given.chosen(["ignore", "keep"]).items():
        reader.check_found(f"--{name}", columns)
    return records


def offloading(mode: str | None) -> AbstractContextManager[object]:
    return modes.offload(mode) if mode else nullcontext()


class StoredModel:
    """Reads each of its parts when that is first needed."""

    def __init__(
        self, path: PathName, model: PathName | None = None, checkpoint: Checkpoint | None = None
    ) -> None:
        self.path, self._name = Path(path), path
        self._base = None if model is None else os.fspath(model)
        self._folder = RunFolder(self.path)
        if checkpoint is not None:
            check_choice("load_run", "checkpoint", checkpoint, get_args(Checkpoint))
            if not self._folder.description_file.exists():
                raise ValueError(f"--checkpoint does not apply: {path} is not a run's folder")
        self._checkpoint = checkpoint
        self._base_dtype: str | None = None
        self._variant: Self | None = None

    def _loaded(self, base_dtype: str | None) -> Pretrained:
        if self._folder.description_file.exists():
            return load_run_model(self._folder, self._base, base_dtype, self._checkpoint)
        source, base = hub.locate(self._name), self._base
        if not source.has_adapter() and read_object_if_any(source.folder / hub.USAGE).get("base"):
            base = None  # which is then for its task
        head = HeadConfig(EMBEDDING) if sentence_folder.is_embedder(source) else None
        return loading.load_from(
            source, head, base, base_dtype or "fp32", keeps_pretraining_head=True
        )

    @functools.cached_property
    def _model(self) -> Pretrained:
        return self._loaded(self._base_dtype)

    def _held_as(self, base_dtype: str | None) -> "Self":
        """This run with a model of its own, so that the other methods' results stay as they are."""
        if base_dtype in (None, self._base_dtype):
            return self
        if self._variant is None or self._variant._base_dtype != base_dtype:
            self._variant = type(self)(self._name, self._base, self._checkpoint)
            self._variant._base_dtype = base_dtype
        return self._variant

    @functools.cached_property
    def _usage(self) -> Usage | None:
        """A run's own, or the one that an export keeps of its run."""
        if self._folder.description_file.exists():
            return self._folder.read(FINETUNE, FinetuneDescription.of).usage
        path = tokenizer_files(self._model._origin.tokenizer_sources).get(hub.USAGE)
        return Usage.read(path) if path else None

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        read = self._usage.data.tokenizer if self._usage else Tokenizer
        first, *others = sources = self._model._origin.tokenizer_sources
        if not others:
            first.check_tokenizer_files()
            return read(first.folder)
        with ExitStack() as stack:
            tokenizer = read(stack.enter_context(merged_tokenizer_folder(sources)).folder)
            weakref.finalize(tokenizer, stack.pop_all().close)
        return tokenizer

    def _check_trained(self) -> None:
        model = self._model
        if model._has_new_head and not self._folder.description_file.exists():
            raise ValueError(
                f"{self._name} has no trained classifier; give it one with `zgrad finetune`"
            )

    @property
    def _task_class(self) -> type[Task]:
        usage = self._usage
        name = usage.task if usage and usage.task else usual_task(self._model._head)
        if name not in TASKS:
            raise ValueError(f"{self._name} does the task {name!r}; upgrade zgrad")
        return TASKS[name]

    @property
    def _prints_json(self) -> bool:
        return self._task_class.prints_json

    def _chats(self, given: GenerateOptions) -> bool:
        if not self._task_class.generates:
            raise ValueError("this model does not generate text; use `zgrad predict`")
        is_chat = self._usage.is_chat if self._usage else bool(self._tokenizer.template_sources)
        return is_chat and not given.no_chat_template

    def _task(self, given: RowOptions) -> Task:
        """The run's way of reading data is the default."""
        kind, model = self._task_class, self._model
        refuse_other_tasks_options(kind, given)
        self._check_trained()
        if not kind.suits(model._head):
            raise ValueError(f"{self._name} gives several numbers for a text, which no task does")
        context, now = model._context_length, datetime.now().isoformat()
        plain = DataSettings(date=now, window=min(DEFAULT_WINDOW, context))
        length = kind.defaults(model, self._tokenizer, True).get("max_length", context)
        usage = self._usage or Usage(data=plain, max_length=length, is_chat=False)
        usage = usage.with_(base=usage.base and usage.base.moved_to(self._base))
        usage = usage.with_data(
            chat_template=usage.data.chat_template and not given.chosen(["no_chat_template"]),
            window=given.max_length or usage.data.window,
            strict=True,
        )
        task = kind(model, self._tokenizer, usage.with_(**given.chosen(["max_length"])))
        if given.threshold is not None:
            tell(task.decide_at(given.threshold))
        if given.prompt_name is not None:
            task.use_prompt(given.prompt_name)
        return task
