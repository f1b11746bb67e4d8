"""Direct preference optimization: favouring a chosen answer more than the base model does.

A row's *odds* are the log-probability of its chosen answer less that of its rejected one. Whatever
the two begin with cancels there, so only the tokens after they part are scored, and the prompt need
not be told from the answer. The loss is `-log sigmoid(beta * (odds - the base model's odds))`.
"""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.grad_mode import no_grad
from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.data.chat_layouts import PREFERENCES
from zgrad.data.layouts import Values
from zgrad.data.records import Record, Records
from zgrad.models import hub, runs
from zgrad.models.adapters import lora
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.chat import Chat, Passage
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.nn import functional as F
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.ops.tensor.creation import zeros
from zgrad.training import ranks
from zgrad.training.batches import Batch, in_parts
from zgrad.training.examples import Example
from zgrad.training.report import views
from zgrad.training.settings import Usage
from zgrad.training.tasks.generate import Generate, with_system
from zgrad.training.tasks.task import Scores

_BETA = 0.1


class Dpo(Generate):
    """An example has both sequences end to end. Its token types are 1 for the rejected one."""

    layouts = PREFERENCES
    options = (*Generate.options, "beta")
    tracked = ("accuracy", "margin")
    unit = "nats a row"
    needs_base = True

    def __init__(self, model: Pretrained, tokenizer: Tokenizer, usage: Usage) -> None:
        super().__init__(model, tokenizer, usage)
        self._beta = usage.data.beta or _BETA
        self._base_odds: dict[int, float] = {}  # by a row's `_key`
        self._base: Pretrained | None = None

    @classmethod
    def defaults(cls, model: Pretrained, tokenizer: Tokenizer, full: bool) -> dict[str, Any]:  # noqa: ARG003
        return {"lr": 1e-6 if full else 1e-4}

    def survey(self, model: Pretrained, records: Records) -> None:
        has_prompts = any("text" not in record.values for record in records)
        is_chat = self._has_template and has_prompts
        self.usage = self.usage.with_data(beta=self._beta).with_(is_chat=is_chat)

    def inputs(self, record: Record) -> Iterator[Sequence[str]]:
        chosen, rejected = _sides(record.values)
        if "messages" in chosen:
            said = chosen["messages"][: _common(chosen["messages"], rejected.get("messages", []))]
            yield [chosen["system"], *(message["content"] for message in said)]
        elif "text" in chosen:
            shared = chosen["text"][: _common(chosen["text"], rejected.get("text", ""))]
            yield [_prompt_of(shared)]
        else:
            yield [chosen["system"], chosen["prompt"]]

    def examples(self, record: Record) -> Iterator[Example]:
        text, length, sides = self.text, self.text.max_length, _sides(record.values)
        chosen, rejected = whole = [self._ids(side) for side in sides]
        common = _common(chosen[:length], rejected[:length])
        if not (chosen and rejected and common):
            text.notes = {"Skipped {} with an empty prompt or an empty answer"}
        elif common == length:
            text.notes = {f"Skipped {{}} whose answers differ only past --max-length {length}"}
        elif chosen == rejected:
            text.notes = {"Skipped {} whose two answers are the same"}
        else:
            _check_same_prompt(*(side.get("messages", []) for side in sides))
            if max(map(len, whole)) > length:
                text.note_truncation()
            first, second = (ids[:length] for ids in whole)
            targets = [
                x for ids in (first, second) for x in [IGNORED] * (common - 1) + ids[common:]
            ]
            types = [0] * (len(first) - 1) + [1] * (len(second) - 1)
            yield Example(first[:-1] + second[:-1], targets, types)

    def _ids(self, side: Values) -> list[int]:
        """Empty if there is no answer. As in TRL, a chat runs to the end of its template's text."""
        if "text" in side or not self._has_template:
            return next((ids for ids, _ in self.sequences(side)), [])
        tokenizer, messages = self.text.tokenizer, with_system(side)
        chat = Chat(tokenizer, messages, side["template_options"])
        if len(messages) - 1 not in chat.turns:
            return []
        return self._labelled(Passage(chat.prompt(prompting=False), []), tokenizer.chat_markers)[0]

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        chosen, rejected = _answers([example])
        common = list(chosen.targets).count(IGNORED) + 1
        yield "reads", self.text.decoded(chosen.tokens[:common])
        yield "learns", self.text.decoded(chosen.targets[common - 1 :])
        yield "and not", self.text.decoded(rejected.targets[common - 1 :])

    def weight(self, batch: Batch) -> int:
        return len(batch)

    def size(self, batch: Batch) -> int:
        return super().size(_answers(batch))

    def _odds(self, model: Any, batch: Batch) -> Tensor:
        """(rows), in float64, since each is the small difference of two large sums."""
        answers = _answers(batch)
        rows, targets = [x.tokens for x in answers], [x.targets for x in answers]
        losses = model._packed_losses(rows, targets, self._shares(answers)).double()
        owners = np.repeat(np.arange(len(answers)), [self.tokens([x]) for x in answers])
        sums = zeros(len(answers), dtype=losses.dtype).index_add(0, from_numpy(owners), losses)
        return sums[1::2] - sums[::2]

    def _base_of(self, model: Pretrained) -> Pretrained:
        if self._base is None and lora.adapters(model):
            self._base = lora.without_adapters(model)
        elif self._base is None:
            if self.usage.base is None:
                raise ValueError(f"the model's {hub.USAGE} does not name the base to compare it to")
            self._base = runs.load_base(self.usage.base, self.head)
        return self._base

    @no_grad()
    def _score_base(self, model: Pretrained, batches: Iterable[Batch]) -> None:
        """Of the rows that it has not scored yet. Every rank learns what the others found."""
        keys, odds = list[int](), list[float]()
        for batch in batches:
            if new := [row for row in batch if _key(row) not in self._base_odds]:
                keys += map(_key, new)
                odds += self._odds(self._base_of(model), new).tolist()
        everyones = ranks.gathered(np.array(keys, np.int64)), ranks.gathered(np.array(odds, float))
        self._base_odds.update(zip(*(x.tolist() for x in everyones), strict=True))

    def _margins(self, batch: Batch, odds: Tensor) -> Tensor:
        return self._beta * (odds - from_numpy(np.array([self._base_odds[_key(x)] for x in batch])))

    def state(self) -> dict[str, Any]:
        """A score's last bits depend on its batch, so a resumed run must not find it again."""
        keys, odds = np.array(list(self._base_odds), np.int64), list(self._base_odds.values())
        return {"rows": from_numpy(keys), "base_odds": from_numpy(np.array(odds, float))}

    def restore(self, state: dict[str, Any]) -> None:
        self._base_odds = dict(
            zip(state["rows"].tolist(), state["base_odds"].tolist(), strict=True)
        )

    def losses(
        self, model: Any, batches: Sequence[Batch], divisor: float
    ) -> list[Callable[[], Tensor]]:
        model.eval()  # the base's own dropout would be noise in the comparison
        for adapter in lora.adapters(model).values():
            adapter.train()
        self._score_base(model, in_parts(ranks.own_rows(batches), self.size))
        return super().losses(model, batches, divisor)

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        """Of rows that the base has scored."""
        return -F.logsigmoid(self._margins(batch, self._odds(model, batch))).sum().float() / divisor

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        self._score_base(model, batches := list(batches))
        found = [np.empty((0, 3))]
        for batch in batches:
            odds = self._odds(model, batch)
            columns = [x.row for x in batch], values_of(odds), values_of(self._margins(batch, odds))
            found.append(np.column_stack(columns))
        rows, all_odds, margins = ranks.gathered(np.concatenate(found)).T
        losses = np.logaddexp(0, -margins)
        return {
            "loss": float(losses.mean()),
            "accuracy": float(np.mean(margins > 0)),
            "margin": float(margins.mean()),
            "chosen_is_likelier": float(np.mean(all_odds > 0)),
            "rows": len(rows),
            "views": functools.partial(self._views, rows.astype(int), all_odds, margins, losses),
        }

    def _views(self, rows: Array, odds: Array, margins: Array, losses: Array) -> list[views.View]:
        title, before = "Log-odds of the chosen answer", odds - margins / self._beta
        return [
            views.Scatter(title, "base model", "this model", before, odds, diagonal=True),
            views.WorstRows("Worst rows", rows, losses, {"margin": margins}),
        ]


def _sides(values: Values) -> tuple[Values, Values]:
    shared = {name: values[name] for name in ("system", "template_options")}
    return values, values["rejected"] | shared


def _common(first: Sequence[Any], second: Sequence[Any]) -> int:
    """How many items they begin with alike."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))


def _prompt_of(shared: str) -> str:
    """Two answers may begin alike, so it ends at the last mark that can end a prompt."""
    for marks in (["Assistant:"], ":?\n", ".!"):
        if (end := max(map(shared.rfind, marks))) > 0:
            return shared[:end]
    return shared


def _check_same_prompt(*chats: list[Values]) -> None:
    answers = [chat[_common(*chats) :] for chat in chats]
    if all(answers) and any(answer[0]["role"] != "assistant" for answer in answers):
        raise ValueError("the chosen and the rejected chat differ before the assistant answers")
    if any(message.get("weight") == 0 for answer in answers for message in answer):
        raise ValueError("an answer has a message of weight 0, but answers are compared whole")


def _answers(batch: Batch) -> Batch:
    """Each row's chosen sequence, and then its rejected one."""
    cuts = (len(x.tokens) - int(np.count_nonzero(x.token_types)) for x in batch)
    return [
        Example(x.tokens[part], x.targets[part])
        for x, cut in zip(batch, cuts, strict=True)
        for part in (slice(cut), slice(cut, None))
    ]


def _key(example: Example) -> int:
    """The same on every host."""
    numbers = np.concatenate([example.tokens, example.targets]).astype("<i4")
    digest = hashlib.blake2b(numbers.tobytes(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
