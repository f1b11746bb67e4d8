"""The commands that use a trained model, as methods."""

import errno
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast, overload

from zgrad.data.records import (
    Data,
    PathName,
)
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.pretrained import Pretrained
from zgrad.models.text import generation
from zgrad.training.options import (
    ExportOptions,
    GenerateOptions,
)
from zgrad.training.printing import tell
from zgrad.training.tasks.task import Prediction, Scores
from zgrad.training.trained import exporting, predicting, replying
from zgrad.training.trained.prompts import (
    Prompts,
)
from zgrad.training.trained.replying import Replier, each_offloaded
from zgrad.training.trained.stored import StoredModel


class Run(StoredModel):
    """A trained model with the way that it reads text. `train`, `finetune` and `load_run` give one.

    Its methods are the commands of the same names, and take their flags as keywords. They read the
    model from the disk when they first need it.

    Args:
        path: The run's folder, which it keeps as `path`.
        model: The base of a LoRA run, if that has moved.
        checkpoint: "best" or "last". By default it is the one that the run ended on.

    Example:
        >>> run = zgrad.training.finetune("bert-base-uncased", "claims.csv", "runs/claims", steps=2,
        ...                               text_column="description", label_column="outcome")
        Validation loss at the start: ...
        >>> run.path.name, len(run.metrics)
        ('claims', 2)
    """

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
        return predicting.scores(self, data, options)

    def predict(self, data: Data, **options: Any) -> list[Prediction]:
        """Label, score, tag or embed texts, as `zgrad predict` does.

        Args:
            data: A file, a sequence of texts, or a sequence of dicts. In a sequence, a `str` is a
                text and a `Path` is a file.
            **options: The command's flags, such as `batch_size=32` or `text_column="body"`.

        Returns:
            For each row, in order: its `row` number, its task's fields, and its `text`. A
            classifier's fields are the likeliest `label` and the probability `p(LABEL)` of each.

        Example:
            >>> rows = [{"text": f"Claim {n}", "label": "ab"[n % 2]} for n in range(20)]
            >>> run = zgrad.training.finetune("bert-base-uncased", rows, "runs/ab", steps=2)
            Validation loss at the start: ...
            >>> [round(row["p(a)"] + row["p(b)"], 3) for row in run.predict(["One", "Two"])]
            [1.0, 1.0]
        """
        return list(self._predictions(data, options))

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
        return each_offloaded(generation.stream(cast(CausalLm, run._model), reply), given.nnpa)

    def export(self, format: str, to: PathName, **options: Any) -> Path:
        """Write the model for other tools, as `zgrad export` does.

        Args:
            format: "hf" for a merged folder, "peft" for the adapter alone, "gguf" for llama.cpp,
                or "onnx".
            to: A new folder or, for GGUF and ONNX, a new file.
            **options: The command's flags: `dtype`, `byte_order` and `kv_cache`.

        Returns:
            The path that it wrote.

        Example:
            >>> run = zgrad.training.load_run("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> (run.export("hf", "half", dtype="bf16") / "model.safetensors").exists()
            True
        """
        given, target = ExportOptions.given(options), Path(to)
        exporting.check_options(format, target, given)
        try:
            tell(self._export(format, target, given))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EFBIG) or error.filename == str(target):
                raise
            raise OSError(error.errno, f"{error.strerror} in TMPDIR", str(target)) from None
        return target

    def _export(self, format: str, to: Path, given: ExportOptions) -> list[str]:
        task, usage = self._task_class, self._usage
        self._check_trained()
        return exporting.export(self._model, task, usage, format, to, given)

    def _predictions(self, data: Data, options: Mapping[str, Any]) -> Iterator[Prediction]:
        return predicting.predictions(self, data, options)

    def _completions(self, prompts: Prompts, options: Mapping[str, Any]) -> Iterator[Prediction]:
        given = GenerateOptions.given(options)
        run = self._held_as(given.base_dtype)
        return replying.completions(run, run._replier(given, "its text"), prompts, given)

    def _replier(self, given: GenerateOptions, prompt_name: str, /) -> Replier:
        return replying.text_replier(self, given, prompt_name)
