"""How a run shows text to its model, and carrying that over into an export."""

import json
import re
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from zgrad.formats.fields import check_field_types
from zgrad.formats.json_files import JsonObject, read_object, read_object_if_any, write_object
from zgrad.models import hub
from zgrad.models.text.generation_config import read_generation_config
from zgrad.training.prepare import DataChoices

FORMAT_VERSION = 1
_DATE_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])([^"'\\]*)\1\s*\)""")
# transformers takes these from config.json only where there is no generation_config.json.
_GENERATION_FIELDS = """
    bos_token_id eos_token_id pad_token_id do_sample temperature top_k top_p repetition_penalty
    max_length min_length num_beams length_penalty no_repeat_ngram_size typical_p bad_words_ids
    suppress_tokens begin_suppress_tokens forced_bos_token_id forced_eos_token_id
"""


@dataclass(frozen=True)
class Usage:
    data: DataChoices
    max_length: int
    is_chat: bool

    @classmethod
    def read(cls, path: Path) -> "Usage":
        stored = read_object(path)
        if (version := stored.get("format_version")) != FORMAT_VERSION:
            raise ValueError(f"{path} has format version {version!r}; upgrade zgrad")
        try:
            usage = cls(DataChoices(**stored["data"]), stored["max_length"], stored["is_chat"])
            check_field_types(usage)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        return usage

    def impose(self, folder: Path, classifies: bool) -> None:
        """Rewrites the tokenizer's files there, so that other tools read a text as the run did."""
        settings = read_object_if_any(folder / hub.TOKENIZER_CONFIG)
        self._impose_templates(folder, settings)
        self._impose_length(folder, settings, classifies)
        write_object(folder / hub.TOKENIZER_CONFIG, settings)
        if not classifies:
            tokenizer = self.data.tokenizer(folder)
            _add_stops(folder, tokenizer.reply_ending_ids if self.is_chat else tokenizer.stop_ids)
        public = replace(self, data=replace(self.data, files=[], class_weights=None))
        write_object(folder / hub.USAGE, {"format_version": FORMAT_VERSION, **asdict(public)})

    def _impose_templates(self, folder: Path, settings: JsonObject) -> None:
        date = datetime.fromisoformat(self.data.date)

        def dated(value: Any) -> Any:
            """A template, or any list or object of them, that writes the date that the run saw."""
            if isinstance(value, list):
                return list(map(dated, value))
            if isinstance(value, dict):
                return {key: dated(item) for key, item in value.items()}
            return value and _DATE_CALL.sub(lambda x: json.dumps(date.strftime(x[2])), str(value))

        for path in (path for pattern in hub.TEMPLATES for path in list(folder.glob(pattern))):
            if not self.data.chat_template:
                path.unlink()
            elif self.is_chat:
                source = path.read_bytes().decode(errors="surrogateescape")
                path.write_bytes(dated(source).encode(errors="surrogateescape"))
        if not self.data.chat_template:
            settings.pop("chat_template", None)
        elif self.is_chat and "chat_template" in settings:
            settings["chat_template"] = dated(settings["chat_template"])

    def _impose_length(self, folder: Path, settings: JsonObject, classifies: bool) -> None:
        """A classifier's texts are cut where the run cut them. A decoder's are left whole."""
        description = read_object_if_any(folder / hub.TOKENIZER)
        side = self.data.tokenizer(folder).settings["truncation_side"].lower()
        for stale in ("max_length", "max_len", "stride", "truncation_strategy"):
            settings.pop(stale, None)
        description |= {"truncation": None, "padding": None}
        if classifies:
            settings |= {
                "model_max_length": self.max_length,
                "truncation_side": side,
                "padding_side": "right",
                "split_special_tokens": True,  # a text that spells one stays text
            }
            description["truncation"] = {
                "direction": side.title(),
                "max_length": self.max_length,
                "strategy": "LongestFirst",
                "stride": 0,
            }
        elif isinstance(stated := settings.get("model_max_length"), int):
            settings["model_max_length"] = max(stated, self.max_length)
        if (folder / hub.TOKENIZER).exists():
            write_object(folder / hub.TOKENIZER, description)


def stops_of(folder: Path) -> list[Any]:
    """The tokens at which transformers stops."""
    stops = read_generation_config(folder).get("eos_token_id")
    return stops if isinstance(stops, list) else [stops] * (stops is not None)


def _add_stops(folder: Path, ids: list[int]) -> None:
    if any(id not in stops_of(folder) for id in ids):
        fields, path = read_generation_config(folder), folder / hub.GENERATION_CONFIG
        kept = {x: fields.get(x) for x in _GENERATION_FIELDS.split() if fields.get(x) is not None}
        write_object(path, kept | read_object_if_any(path) | {"eos_token_id": ids})
