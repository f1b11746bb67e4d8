"""Score a trained model: its loss, and its task's metrics."""

import argparse
import json
import math

from zgrad.cli import arguments
from zgrad.training.options import EvaluateOptions
from zgrad.training.printing import figure, printable
from zgrad.training.tasks.task import Scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trained_model(parser)
    arguments.add_data(parser, "or a folder", required=True)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments.add_options(parser, EvaluateOptions)


def run(args: argparse.Namespace) -> None:
    options = arguments.options_of(args, EvaluateOptions)
    scores = arguments.trained_model(args).evaluate(args.data, **options)
    if args.json:
        unwritable = [k for k, x in scores.items() if isinstance(x, float) and not math.isfinite(x)]
        print(json.dumps(scores | dict.fromkeys(unwritable), indent=2))
    else:
        _print(scores)


def _print(scores: Scores) -> None:
    classes = scores.pop("classes", {})
    if "macro_f1" in scores:  # which says more than its other name
        del scores["f1"]
    width = max(10, *map(len, scores))
    for name, value in scores.items():
        shown = figure(value) if isinstance(value, float) else value
        print(f"{name.replace('_f1', ' F1'):{width}} {shown}")
    if classes:
        print(f"\n{'precision':>9} {'recall':>7} {'F1':>7} {'rows':>7}  label")
    for label, row in classes.items():
        figures = f"{row['precision']:9.4f} {row['recall']:7.4f} {row['f1']:7.4f} {row['rows']:7}"
        print(f"{figures}  {printable(label)}")
