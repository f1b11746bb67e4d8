"""A run of `train` on text, whose model reads bytes."""

from pathlib import Path
from typing import Any

from zgrad.data.records import (
    Data,
)
from zgrad.formats.run_folder import BYTE_DECODER
from zgrad.models.config_fields import Fields
from zgrad.models.export.onnx import write_graph
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.generation import byte_reply
from zgrad.models.text.generation_config import (
    DEFAULT_TOKENS,
)
from zgrad.training.batches import consecutive_windows
from zgrad.training.data.corpus import read_texts
from zgrad.training.options import (
    ROLES,
    EvaluateOptions,
    ExportOptions,
    GenerateOptions,
)
from zgrad.training.settings import (
    TrainDescription,
)
from zgrad.training.tasks.generate import NextToken
from zgrad.training.tasks.task import Scores, Task
from zgrad.training.trained.prompts import (
    plain_prompt,
)
from zgrad.training.trained.replying import Replier, samplings
from zgrad.training.trained.run import Run
from zgrad.training.trained.stored import offloading


class NextByte(NextToken):
    unit = "nats a byte"

    def _decoded(self, ids: list[int]) -> str:
        return bytes(ids).decode(errors="replace")


class ByteRun(Run):
    """A run of `train`, whose model reads bytes and has no tokenizer."""

    _usage = None

    def _loaded(self, base_dtype: str | None) -> Pretrained:
        self._folder.read(BYTE_DECODER, TrainDescription.of)
        return super()._loaded(base_dtype)

    def evaluate(self, data: Data, **options: Any) -> Scores:
        given = EvaluateOptions.given(options)
        given.refuse_those_for_tables()
        for_rows = ["no_chat_template", "ignore", *(f"{role}_column" for role in ROLES)]
        given.refuse([*for_rows, "copybook", "cobol"], "a byte-level model reads plain text")
        given.refuse(["threshold", "prompt_name"], "a byte-level model only predicts bytes")
        model, texts = self._model, read_texts(data, given.encoding)
        if len(tokens := texts[0].spool.mapped("uint8")) < 2:
            raise ValueError(f"{texts[0].path}: there is no byte to predict")
        length = given.max_length or model._context_length
        with offloading(given.nnpa):
            return NextByte().evaluate(model, consecutive_windows(tokens, length, given.batch_size))

    @property
    def _task_class(self) -> type[Task]:
        raise ValueError(
            f"{self._name} is a byte-level model: it does not classify, and exports only as ONNX,"
            " since it has no tokenizer for other tools"
        )

    def _export(self, format: str, to: Path, given: ExportOptions) -> list[str]:
        if format != "onnx":
            return super()._export(format, to, given)
        write_graph(self._model, to, given.kv_cache, {})
        return ["The model has no tokenizer: its input_ids are the bytes of UTF-8 text"]

    def _chats(self, given: GenerateOptions) -> bool:
        given.refuse(["no_chat_template"], "a byte-level model has none")
        return False

    def _replier(self, given: GenerateOptions, _prompt_name: str, /) -> Replier:
        self._chats(given)
        given.refuse(["system"], "no chat template is in use")
        count = DEFAULT_TOKENS if given.max_tokens is None else given.max_tokens
        sampling = samplings(given, Fields({}))
        return lambda values, number: byte_reply(plain_prompt(values), count, sampling(number))
