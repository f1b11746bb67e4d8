"""Score a trained model: loss and perplexity, or accuracy and F1."""

import argparse
import json
import math
import sys

from zgrad.cli import arguments
from zgrad.cli.nnpa import offloading
from zgrad.cli.printing import printable
from zgrad.data.layouts import ROLES
from zgrad.models.heads.sequence_classification import SequenceClassifier
from zgrad.training.objectives import Scores
from zgrad.training.results import ByteResult, open_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trained_model(parser)
    arguments.add_test_data(parser)
    arguments.add_no_chat_template(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments.add_columns(parser)


def run(args: argparse.Namespace) -> int:
    result = open_result(args.name, args.model)
    with offloading(args.nnpa):
        if isinstance(result, ByteResult):
            for_rows = ["no_chat_template", "ignore", *(f"{role}_column" for role in ROLES)]
            arguments.refuse_given(args, for_rows, "a byte-level model reads plain text")
            scores = result.scores(args.data, args.encoding, args.max_length, args.batch_size)
        else:
            if isinstance(result.model, SequenceClassifier):
                arguments.refuse_given(args, ["no_chat_template"], "the model is a classifier")
            columns = arguments.columns_of(args)
            rows = result.read(args.data, args.encoding, columns, args.ignore or [], labelled=True)
            chat = result.allows_chat and not args.no_chat_template
            examples, remarks = result.encode(rows, args.max_length, chat)
            for remark in remarks:
                print(remark, file=sys.stderr)
            scores = result.scores(examples, args.batch_size)
    if args.json:
        unwritable = {
            k: None for k, x in scores.items() if isinstance(x, float) and not math.isfinite(x)
        }
        print(json.dumps(scores | unwritable, indent=2))
    else:
        _print(scores)
    return 0


def _print(scores: Scores) -> None:
    classes = scores.pop("classes", {})
    for name, value in scores.items():
        print(
            f"{name.replace('_f1', ' F1'):11}{value:{'.4f' if isinstance(value, float) else 'd'}}"
        )
    if classes:
        print(f"\n{'precision':>9} {'recall':>7} {'F1':>7} {'rows':>7}  label")
    for label, row in classes.items():
        figures = f"{row['precision']:9.4f} {row['recall']:7.4f} {row['f1']:7.4f} {row['rows']:7}"
        print(f"{figures}  {printable(label)}")
