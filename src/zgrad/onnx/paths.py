"""Making sure that one graph serves every size of the dynamic axes.

Whenever the model compares a dynamic size, it is traced again with the other answer. That must
either give the same graph, or raise an error at once, as a check of the input does.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from zgrad.onnx.callers import culprit
from zgrad.onnx.nodes import Unexportable
from zgrad.onnx.trace import Question, Trace

_MOST_TRACES = 200


def only_graph(
    new_trace: Callable[[Mapping[str, bool]], Trace], run: Callable[[Trace], Any], key: Any
) -> Any:
    """`run`'s result for the example inputs. `key` of it tells one graph from another."""
    try:
        result = run(trace := new_trace({}))
    except (Unexportable, Exception) as error:
        reason = str(error) if isinstance(error, Unexportable) else "has no ONNX form"
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        raise NotImplementedError(f"export: {culprit(frames)} {reason}") from error
    pending = list(_other_paths(trace, 0))
    for _ in range(_MOST_TRACES):
        if not pending:
            return result
        question, answers = pending.pop()
        try:
            is_harmless = key(run(trace := new_trace(answers))) == key(result)
        except Unexportable:
            is_harmless = False
        except Exception:
            is_harmless = trace.steps == trace.questions[question.text].steps
        if not is_harmless:
            raise NotImplementedError(
                f"export: {question.asker} depends on whether `{question.text}`, so no one graph"
                " serves every size; take that axis out of dynamic_axes, or use tensor ops"
            )
        pending += _other_paths(trace, len(answers))
    raise NotImplementedError("export: the model tests its dynamic sizes in too many ways")


def _other_paths(trace: Trace, settled: int) -> Iterator[tuple[Question, dict[str, bool]]]:
    answers: dict[str, bool] = {}
    for number, question in enumerate(trace.questions.values()):
        if number >= settled:
            yield question, answers | {question.text: not question.answer}
        answers[question.text] = question.answer
