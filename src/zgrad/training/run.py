"""Using a trained model: a run's, a pretrained one, or an adapter on its base."""

import errno
import functools
import itertools
import math
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any, cast, overload

from zgrad.backends.nnpa import modes
from zgrad.core.generator import Generator
from zgrad.core.grad_mode import no_grad
from zgrad.data.folders import files_to_test
from zgrad.data.layouts import Layout, RowReader, Values
from zgrad.data.records import (
    Data,
    PathName,
    Records,
    by_line,
    files_and_rows,
    given_records,
    read_records,
)
from zgrad.formats.run_folder import BYTE_DECODER, FINETUNE, RunFolder
from zgrad.models import hub, loading
from zgrad.models.config_fields import Fields
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.pretrained import Pretrained
from zgrad.models.runs import load_run_model
from zgrad.models.text import generation
from zgrad.models.text.chat import Chat
from zgrad.models.text.generation import Reply, Sampling, byte_reply, text_reply
from zgrad.models.text.generation_config import (
    DEFAULT_TOKENS,
    read_generation_config,
    sampling_choices,
)
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.models.text.tokenizer_files import merged_tokenizer_folder, tokenizer_files
from zgrad.training import exporting
from zgrad.training.batches import by_length, consecutive_windows, in_order_of_length
from zgrad.training.corpus import read_texts
from zgrad.training.examples import Examples
from zgrad.training.options import (
    DEFAULT_REPLIES,
    ROLES,
    EvaluateOptions,
    ExportOptions,
    GenerateOptions,
    Options,
    PredictOptions,
)
from zgrad.training.printing import printable
from zgrad.training.prompts import (
    Prompts,
    check_encoding,
    conversation,
    own_text,
    plain_prompt,
    read_prompts,
)
from zgrad.training.settings import (
    DEFAULT_WINDOW,
    DataSettings,
    FinetuneDescription,
    TrainDescription,
    Usage,
)
from zgrad.training.tasks import TASKS, usual_task
from zgrad.training.tasks.generate import NextToken
from zgrad.training.tasks.task import Prediction, Scores, Task

_ROWS_AT_ONCE = 1 << 14  # whose predictions wait in memory to be put in order
_SEED_STEP = 0xD1B54A32D192ED03  # large and odd, so that nearby seeds share no prompt's numbers
Replier = Callable[[Values, int], Reply]  # from a row and its number, counted from zero


def load_run(path: PathName, model: PathName | None = None) -> "Run":
    """Open a trained model, to score it, to use it on text or to export it.

    Args:
        path: A run's folder, a model's or an adapter's, or a name on the Hugging Face hub.
        model: The base of a LoRA run or of an adapter, if that has moved.

    Example:
        >>> run = zgrad.training.load_run("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> sorted(run.evaluate([{"prompt": "Hello", "completion": "Good morning"}]))
        ['loss', 'perplexity', 'tokens']
    """
    folder = RunFolder(Path(path))
    is_bytes = folder.description_file.exists() and folder.description()["kind"] == BYTE_DECODER
    return (ByteRun if is_bytes else Run)(path, model)


def refuse_other_tasks_options(task: type[Task], given: Options) -> None:
    for name, other in TASKS.items():
        given.refuse(set(other.options) - set(task.options), f"it is for the task {name!r}")


def _offloading(mode: str | None) -> AbstractContextManager[object]:
    return modes.offload(mode) if mode else nullcontext()


class Run:
    """A trained model with the way that it reads text. `train`, `finetune` and `load_run` give one.

    Its methods are the commands of the same names, and take their flags as keywords. They read the
    model from the disk when they first need it.

    Args:
        path: The run's folder, which it keeps as `path`.
        model: The base of a LoRA run, if that has moved.

    Example:
        >>> run = zgrad.training.finetune("bert-base-uncased", "claims.csv", "runs/claims", steps=2,
        ...                               text_column="description", label_column="outcome")
        Validation loss at the start: ...
        >>> run.path.name, len(run.metrics)
        ('claims', 2)
    """

    def __init__(self, path: PathName, model: PathName | None = None) -> None:
        self.path, self._name, self._base = (
            Path(path),
            path,
            None if model is None else os.fspath(model),
        )
        self._folder = RunFolder(self.path)
        self._base_dtype: str | None = None
        self._variant: Run | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`: for each step its `loss`, and at times its `val_loss`.

        Example:
            >>> run = zgrad.training.train("notes.txt", steps=2, layers=1, width=16)
            Validation loss: ...
            >>> ["val_loss" in row for row in run.metrics]
            [False, True]
        """
        return self._folder.metrics()

    def load(self) -> Pretrained:
        """A new copy of the model in eval mode, as `zgrad.models.load` gives it.

        Example:
            >>> model = zgrad.training.load_run("HuggingFaceTB/SmolLM2-135M-Instruct").load()
            >>> model(zgrad.tensor([[5, 6, 7]])).logits.shape[:2]
            zgrad.Size([1, 3])
        """
        return self._loaded(None)

    def evaluate(self, data: Data, **options: Any) -> Scores:
        """Score the model on rows that have their answers, as `zgrad eval --json` does.

        Args:
            data: A file or a folder, several of them, or a sequence of dicts.
            **options: The command's flags, such as `batch_size=32` or `text_column="body"`.

        Returns:
            The mean `loss`, and the task's other scores, such as `accuracy` or `perplexity`.

        Example:
            >>> run = zgrad.training.load_run("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> run.evaluate("notes.txt", max_length=64)["perplexity"] > 1
            True
        """
        given = EvaluateOptions.given(options)
        task = self._task(given)
        examples = _tokenized(task, _read(task, task.layouts, data, given))
        with _offloading(given.nnpa):
            return task.evaluate(self._model, in_order_of_length(examples, given.batch_size))

    def predict(self, data: Data, **options: Any) -> list[Prediction]:
        """Classify texts, as `zgrad predict` does.

        Args:
            data: A file, a sequence of texts, or a sequence of dicts. In a sequence, a `str` is a
                text and a `Path` is a file.
            **options: The command's flags, such as `batch_size=32` or `text_column="body"`.

        Returns:
            For each row, in order: its `row` number, its likeliest `label`, the probability
            `p(LABEL)` of each label, and its `text`.

        Example:
            >>> rows = [{"text": f"Claim {n}", "label": "ab"[n % 2]} for n in range(20)]
            >>> run = zgrad.training.finetune("bert-base-uncased", rows, "runs/ab", steps=2)
            Validation loss at the start: ...
            >>> [round(row["p(a)"] + row["p(b)"], 3) for row in run.predict(["One", "Two"])]
            [1.0, 1.0]
        """
        return list(self._predictions(data, options)[1])

    @overload
    def generate(self, prompt: str = "", **options: Any) -> str: ...
    @overload
    def generate(self, prompt: Prompts, **options: Any) -> list[str]: ...

    def generate(self, prompt: str | Prompts = "", **options: Any) -> str | list[str]:
        """Answer or continue a prompt, or many in batches, as `zgrad generate` does.

        Args:
            prompt: The user's message if the model is a chat model, or else the text to continue.
                For many, give a sequence of texts, a sequence of dicts, or a file's `Path`.
            **options: The command's flags, such as `temperature=0` or `system="Be brief."`.

        Returns:
            What the model wrote, without the prompt. For many prompts, a list in their order.

        Example:
            >>> run = zgrad.training.load_run("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> reply = run.generate("Where is my salary?", temperature=0, max_tokens=8)
            >>> reply == run.generate(["Hello", "Where is my salary?"], top_k=1, max_tokens=8)[1]
            True
        """
        if isinstance(prompt, str):
            return "".join(self.stream(prompt, **options))
        return [row["completion"] for row in self._completions(prompt, options)]

    def stream(self, prompt: str = "", **options: Any) -> Iterator[str]:
        """As `generate`, but gives the text a piece at a time, as the model writes it.

        Args:
            prompt: The user's message if the model is a chat model, or else the text to continue.
            **options: The flags of `zgrad generate`.

        Example:
            >>> run = zgrad.training.load_run("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> pieces = run.stream("Hello", max_tokens=8, seed=1)
            >>> "".join(pieces) == run.generate("Hello", max_tokens=8, seed=1)
            True
        """
        given = GenerateOptions.given(options)
        given.refuse([*given.for_files, "batch_size"], "there is just one prompt")
        run = self._held_as(given.base_dtype)
        reply = run._replier(given, "--prompt")({"text": prompt}, 0)
        return _each_offloaded(generation.stream(cast(CausalLm, run._model), reply), given.nnpa)

    def export(self, format: str, to: PathName, **options: Any) -> Path:
        """Write the model for other tools, as `zgrad export` does.

        Args:
            format: "hf" for a merged folder, "peft" for the adapter alone, or "gguf" for llama.cpp.
            to: A new folder or, for GGUF, a new file.
            **options: The command's flags: `dtype`, and for GGUF `byte_order`.

        Returns:
            The path that it wrote.

        Example:
            >>> run = zgrad.training.load_run("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> (run.export("hf", "half", dtype="bf16") / "model.safetensors").exists()
            True
        """
        given, target = ExportOptions.given(options), Path(to)
        exporting.check_options(format, target, given)
        task, usage = self._task_class, self._usage
        self._check_trained()
        try:
            _tell(exporting.export(self._model, task, usage, format, target, given))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EFBIG) or error.filename == str(target):
                raise
            raise OSError(error.errno, f"{error.strerror} in TMPDIR", str(target)) from None
        return target

    def _loaded(self, base_dtype: str | None) -> Pretrained:
        if self._folder.description_file.exists():
            return load_run_model(self._folder, self._base, base_dtype)
        return loading.load_from(hub.locate(self._name), None, self._base, base_dtype or "fp32")

    @functools.cached_property
    def _model(self) -> Pretrained:
        return self._loaded(self._base_dtype)

    def _held_as(self, base_dtype: str | None) -> "Run":
        """This run with a model of its own, so that the other methods' results stay as they are."""
        if base_dtype in (None, self._base_dtype):
            return self
        if self._variant is None or self._variant._base_dtype != base_dtype:
            self._variant = type(self)(self._name, self._base)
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

    def _task(self, given: PredictOptions) -> Task:
        """The run's way of reading data is the default."""
        kind, model = self._task_class, self._model
        refuse_other_tasks_options(kind, given)
        self._check_trained()
        if not kind.suits(model._head):
            raise ValueError(
                f"{self._name} gives scores, and does not choose one class for each text"
            )
        context, now = model._context_length, datetime.now().isoformat()
        plain = DataSettings(date=now, window=min(DEFAULT_WINDOW, context))
        usage = self._usage or Usage(data=plain, max_length=context, is_chat=False)
        data = usage.data.with_(
            chat_template=usage.data.chat_template and not given.chosen(["no_chat_template"]),
            window=given.max_length or usage.data.window,
            strict=True,
        )
        return kind(model, self._tokenizer, usage.with_(data=data, **given.chosen(["max_length"])))

    def _predictions(
        self, data: Data, options: Mapping[str, Any]
    ) -> tuple[Task, Iterator[Prediction]]:
        given = PredictOptions.given(options)
        if (layout := self._task_class.input_layout) is None:
            raise ValueError(f"{self._name} generates text, and does not classify it")
        task = self._task(given)
        if isinstance(data, str) and not os.path.exists(data):
            raise FileNotFoundError(f"there is no file {data!r:.60}; put a single text in a list")
        if not isinstance(data, str | os.PathLike) and not hasattr(data, "keys"):
            role = next(iter(layout.columns))
            name = given.columns.get(role, task.usage.data.columns.get(role, role))
            items: list[Any] = [
                x if isinstance(x, Mapping | os.PathLike) else {name: x} for x in data
            ]
            data = items
        records = by_line(_read(task, [layout], data, given))
        examples = _tokenized(task, records)
        shown = [
            x for x in layout.roles if x in layout.columns or any(r.values.get(x) for r in records)
        ]
        has_files = records[0].file != records[-1].file
        found = zip(records, _predicted(task, self._model, examples, given), strict=True)
        return task, (
            {"row": record.number, **prediction}
            | {role: record.values.get(role, "") for role in shown}
            | ({"file": record.file} if has_files else {})
            for record, prediction in found
        )

    def _chats(self, given: GenerateOptions) -> bool:
        if not self._task_class.generates:
            raise ValueError(
                "this model classifies text, and does not generate it; use `zgrad predict`"
            )
        is_chat = (
            self._usage.is_chat if self._usage else self._tokenizer.template_source is not None
        )
        return is_chat and not given.no_chat_template

    def _completions(self, prompts: Prompts, options: Mapping[str, Any]) -> Iterator[Prediction]:
        given = GenerateOptions.given(options)
        run = self._held_as(given.base_dtype)
        reply_to = run._replier(given, "its text")
        records = read_prompts(prompts, given, run._usage.data if run._usage else None)

        def replies() -> Iterator[Reply]:
            for number, record in enumerate(records):
                try:
                    yield reply_to(record.values, number)
                except ValueError as error:
                    raise ValueError(f"{record.place}: {error}") from None

        deque(replies(), 0)  # a bad row is refused before any time goes into the others
        model, batch_size = cast(CausalLm, run._model), given.batch_size or DEFAULT_REPLIES
        texts = _each_offloaded(generation.write(model, replies(), batch_size), given.nnpa)
        has_files = bool(records) and records[0].file != records[-1].file
        return (
            {"row": record.number}
            | ({} if (prompt := own_text(record.values)) is None else {"prompt": prompt})
            | {"completion": text}
            | ({"file": record.file} if has_files else {})
            for record, text in zip(records, texts, strict=True)
        )

    def _replier(self, given: GenerateOptions, prompt_name: str, /) -> Replier:
        if not (chats := self._chats(given)):
            given.refuse(["system"], "no chat template is in use")
        check_encoding("--system", given.system)
        model, tokenizer = cast(CausalLm, self._model), self._tokenizer
        sampling = _samplings(given, config := read_generation_config(tokenizer.folder))

        def reply_to(values: Values, number: int) -> Reply:
            check_encoding(prompt_name, own_text(values))
            variables = values.get("template_options", {})
            start = (
                Chat(tokenizer, conversation(values, given.system), variables)
                if chats
                else plain_prompt(values)
            )
            return text_reply(model, tokenizer, start, given.max_tokens, sampling(number), config)

        return reply_to


class NextByte(NextToken):
    unit = "nats a byte"


class ByteRun(Run):
    """A run of `train`, whose model reads bytes and has no tokenizer."""

    _usage = None

    def _loaded(self, base_dtype: str | None) -> Pretrained:
        self._folder.read(BYTE_DECODER, TrainDescription.of)
        return super()._loaded(base_dtype)

    def evaluate(self, data: Data, **options: Any) -> Scores:
        given = EvaluateOptions.given(options)
        for_rows = ["no_chat_template", "ignore", *(f"{role}_column" for role in ROLES)]
        given.refuse(for_rows, "a byte-level model reads plain text")
        model, texts = self._model, read_texts(data, given.encoding)
        if len(tokens := texts[0].spool.mapped("uint8")) < 2:
            raise ValueError(f"{texts[0].path}: there is no byte to predict")
        length = given.max_length or model._context_length
        with _offloading(given.nnpa):
            return NextByte().evaluate(model, consecutive_windows(tokens, length, given.batch_size))

    @property
    def _task_class(self) -> type[Task]:
        raise ValueError(
            f"{self._name} is a byte-level model: it does not classify, and has no tokenizer for"
            " other tools"
        )

    def _chats(self, given: GenerateOptions) -> bool:
        given.refuse(["no_chat_template"], "a byte-level model has none")
        return False

    def _replier(self, given: GenerateOptions, _prompt_name: str, /) -> Replier:
        self._chats(given)
        given.refuse(["system"], "no chat template is in use")
        count = DEFAULT_TOKENS if given.max_tokens is None else given.max_tokens
        sampling = _samplings(given, Fields({}))
        return lambda values, number: byte_reply(plain_prompt(values), count, sampling(number))


def _tell(remarks: Iterable[str]) -> None:
    for remark in remarks:
        print(printable(remark), file=sys.stderr)


def _read(task: Task, layouts: Sequence[Layout], data: Data, given: PredictOptions) -> Records:
    usual, (files, rows) = task.usage.data, files_and_rows(data)
    kin = {role for x in layouts if given.columns.keys() <= set(x.roles) for role in x.roles}
    columns = {role: name for role, name in usual.columns.items() if role in kin} | given.columns
    ignored = [*(given.ignore or ()), *(set(usual.ignored) - set(columns.values()))]
    reader = RowReader(layouts, columns, ignored)
    paths = [path for file in files for path in files_to_test(Path(file))]
    return given_records(rows, reader) if rows else read_records(paths, given.encoding, reader)


def _tokenized(task: Task, records: Records) -> Examples:
    if not (examples := task.tokenized(records)):
        raise ValueError(f"no row is left. {'; '.join(task.text.remarks())}")
    _tell(task.text.remarks())
    return examples


def _predicted(
    task: Task, model: Pretrained, examples: Examples, given: PredictOptions
) -> Iterator[Prediction]:
    """In the examples' order, though batches hold those of about one length."""
    lengths = examples.lengths()
    for first in range(0, len(examples), _ROWS_AT_ONCE):
        found: dict[int, Prediction] = {}
        with no_grad(), _offloading(given.nnpa):
            for group in by_length(lengths[first : first + _ROWS_AT_ONCE], given.batch_size):
                batch = [examples[first + number] for number in group]
                found.update(zip(group.tolist(), task.predict(model, batch), strict=True))
        values = itertools.chain.from_iterable(map(dict.values, found.values()))
        if not all(math.isfinite(x) for x in values if isinstance(x, float)):
            raise ValueError("the model's output is not finite, so its training must have diverged")
        yield from map(found.pop, range(len(found)))


def _samplings(given: GenerateOptions, config: Fields) -> Callable[[int], Sampling]:
    """For a prompt's number. Each draws its own numbers, whichever others share its batch."""
    seed = Generator().seed() if given.seed is None else given.seed
    choices = sampling_choices(config, given.temperature, given.top_k, given.top_p)
    return lambda n: Sampling(Generator().manual_seed((seed + n * _SEED_STEP) % 2**64), *choices)


def _each_offloaded(pieces: Iterator[str], mode: str | None) -> Iterator[str]:
    """The caller's own ops, between two pieces, stay as it has set them."""
    while True:
        with _offloading(mode):
            piece = next(pieces, None)
        if piece is None:
            return
        yield piece
