"""The public tokenizer, in the words of transformers' AutoTokenizer."""

import os
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from zgrad.core.tensor import Tensor
from zgrad.formats.json_files import read_object_if_any
from zgrad.models import hub
from zgrad.models.adapters.stored_adapter import StoredAdapter
from zgrad.models.config_fields import Fields
from zgrad.models.families import FAMILIES
from zgrad.models.families.packing import padded
from zgrad.models.text import tokenizer
from zgrad.models.text.chat import Chat
from zgrad.models.text.long_text import encode_end, encode_start
from zgrad.models.text.tokenizer_files import merged_tokenizer_folder
from zgrad.ops.shapes import whole_number


def load_tokenizer(name_or_dir: str | os.PathLike[str]) -> "Tokenizer":
    """Load the tokenizer that goes with a model.

    Args:
        name_or_dir: A name on the Hugging Face hub, or the folder of a model, an adapter, an export
            or a fine-tuning run. A run's chat template sees the date that it saw in training.

    Example:
        >>> tokenizer = zgrad.models.load_tokenizer("bert-base-uncased")
        >>> model = zgrad.models.load("bert-base-uncased", num_labels=3)
        >>> model(**tokenizer(["My card was stolen", "Thanks"])).logits.shape
        zgrad.Size([2, 3])
    """
    source = hub.locate(name_or_dir)
    sources, notes = [source], source.folder / "run.json"
    if notes.exists():
        sources = [source._replace(folder=source.folder / "pretrained")]
        if not sources[0].folder.is_dir():
            raise ValueError(f"{name_or_dir} is a run whose model reads bytes, with no tokenizer")
    elif source.has_adapter():
        sources.insert(0, StoredAdapter(source).locate_base(None))
    with merged_tokenizer_folder(sources) as merged:
        notes = notes if notes.exists() else merged.folder / hub.USAGE
        data = Fields(read_object_if_any(notes), f"{notes}: ").nested("data")
        now = datetime.fromisoformat(str(data.get("date"))) if "date" in data else None
        lenient = notes.exists() and not data.flag("strict", False)
        inner = tokenizer.Tokenizer(merged.folder, now, lenient=lenient)
    family = FAMILIES.get(str(inner.config.get("model_type")))
    types = getattr(family and family.read_config(Fields(inner.config)), "token_types", 0)
    return Tokenizer(inner, inner.gives_token_types and types > 1)


class Tokenizer:
    """Turns text into a model's token ids, and back. `load_tokenizer` gives one.

    It gives the ids that transformers does, except that text always stays text: one that spells a
    control token, such as `</s>`, gets the tokens of those characters.

    Attributes:
        eos_token_id: The token that ends a text, or None if the model has none.
        pad_token_id: The token for padding, or None. Batches are then padded with token 0.

    Example:
        >>> tokenizer = zgrad.models.load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> typed = tokenizer.decode([tokenizer.eos_token_id])
        >>> tokenizer.eos_token_id in tokenizer.encode(typed)
        False
    """

    def __init__(self, inner: tokenizer.Tokenizer, gives_token_types: bool) -> None:
        self._inner, self._gives_token_types = inner, gives_token_types
        self.eos_token_id = inner.special_ids.get("eos_token")
        self.pad_token_id = inner.special_ids.get("pad_token")

    def __call__(
        self,
        texts: str | Sequence[str],
        text_pair: str | Sequence[str] | None = None,
        max_length: int | None = None,
    ) -> dict[str, Tensor]:
        """Make a batch for `model(**batch)`, with the special tokens that go around each text.

        Args:
            texts: A text, or several.
            text_pair: A second text for each, which the model reads with the first.
            max_length: The most tokens in a row. Of a pair, the longer text loses tokens first.

        Returns:
            `input_ids` and `attention_mask`, and `token_type_ids` if the model takes them. Each is
            (texts, the longest row's tokens), padded on the right.

        Example:
            >>> tokenizer = zgrad.models.load_tokenizer("bert-base-uncased")
            >>> batch = tokenizer(["a much longer text than fits", "a"], max_length=5)
            >>> batch["attention_mask"].tolist()
            [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]
        """
        columns = [_texts(texts), *(() if text_pair is None else [_texts(text_pair)])]
        if not 0 < len(columns[0]) == len(columns[-1]):
            counts = " and ".join(str(len(column)) for column in columns)
            raise ValueError(f"tokenizer: expected texts, and as many in text_pair; got {counts}")
        if max_length is not None:
            whole_number("tokenizer", "max_length", max_length)
        rows = (self._ids(row, max_length) for row in zip(*columns, strict=True))
        return self._batch(list(map(self._inner.framed, rows)))

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """The ids of one text.

        Args:
            text: The text.
            add_special_tokens: Whether to add those that go around a text, such as BERT's `[CLS]`.

        Example:
            >>> tokenizer = zgrad.models.load_tokenizer("bert-base-uncased")
            >>> tokenizer.encode("a")[1:-1] == tokenizer.encode("a", add_special_tokens=False)
            True
        """
        ids = self._ids(_texts([text]), None)
        return self._inner.framed(ids)[0] if add_special_tokens else ids[0]

    def decode(self, token_ids: Sequence[int] | Tensor, skip_special_tokens: bool = False) -> str:
        """The text of some ids.

        Args:
            token_ids: A list of ids, or a tensor of shape (length,).
            skip_special_tokens: Whether to leave out the special tokens, such as padding.

        Example:
            >>> tokenizer = zgrad.models.load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> tokenizer.decode(tokenizer.encode("Good morning"), skip_special_tokens=True)
            'Good morning'
        """
        listed = token_ids.tolist() if isinstance(token_ids, Tensor) else token_ids
        ids = [whole_number("decode", "each id", id) for id in listed]
        for id in (id for id in ids if not 0 <= id < 2**32):
            raise ValueError(f"decode: {id} is no token's id")
        return str(self._inner.backend.decode(ids, skip_special_tokens=skip_special_tokens))

    def apply_chat_template(
        self,
        conversation: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = False,
        tokenize: bool = True,
        **variables: Any,
    ) -> dict[str, Tensor] | str:
        """Put a chat in the model's template. Anything that the template would drop is refused.

        Args:
            conversation: The messages, each with a `role` and its `content`.
            add_generation_prompt: Whether to end where the assistant is to speak.
            tokenize: If false, the result is the text. That is only for reading: to `encode`, the
                template's control tokens would be ordinary text.
            **variables: For the template, such as `tools`.

        Returns:
            A batch for `model(**batch)`, whose tensors are (1, length).

        Example:
            >>> tokenizer = zgrad.models.load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> chat = [{"role": "user", "content": "Hello"}]
            >>> sorted(tokenizer.apply_chat_template(chat, add_generation_prompt=True))
            ['attention_mask', 'input_ids']
        """
        for message in conversation or [{}]:
            said = isinstance(message, Mapping) and (message.get("role"), message.get("content"))
            if not (said and isinstance(said[0], str) and isinstance(said[1], str | None)):
                raise TypeError(
                    "apply_chat_template: expected messages whose role and content are texts, got"
                    f" {message!r:.80}"
                )
        chat = Chat(self._inner, list(map(dict, conversation)), variables)
        text, markers = chat.prompt(add_generation_prompt), self._inner.chat_markers
        if not tokenize:
            return markers.spelled(text)[0]
        ids = markers.encode(text).ids
        return self._batch([(ids, [0] * len(ids))])

    def _ids(self, texts: Sequence[str], max_length: int | None) -> list[list[int]]:
        inner, markers = self._inner, self._inner.markers
        room = sys.maxsize if max_length is None else inner.room(max_length, len(texts))
        encode = encode_end if inner.keeps_end else encode_start
        parts = (encode(markers.encode, markers.checked(text), room + 1) for text in texts)
        return inner.truncated([[id for part in x for id in part.ids()] for x in parts], room)

    def _batch(self, rows: Sequence[tuple[list[int], list[int]]]) -> dict[str, Tensor]:
        ids, types = zip(*rows, strict=True)
        batch = {
            "input_ids": padded(ids, self._inner.pad_id),
            "attention_mask": padded([[1] * len(row) for row in ids], 0),
        }
        return batch | ({"token_type_ids": padded(types, 0)} if self._gives_token_types else {})


def _texts(given: str | Sequence[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else list(given)
    for text in (text for text in texts if not isinstance(text, str)):
        raise TypeError(f"tokenizer: expected texts, got {type(text).__name__}")
    return texts
