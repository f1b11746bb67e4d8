"""Classify texts, and print each row's label and probabilities as CSV."""

import argparse
import sys

from zgrad.cli import arguments
from zgrad.cli.nnpa import offloading
from zgrad.cli.printing import print_csv
from zgrad.training.results import ByteResult, open_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trained_model(parser)
    arguments.add_test_data(parser)
    arguments.add_columns(parser, ["text", "text_pair"])


def run(args: argparse.Namespace) -> int:
    result = open_result(args.name, args.model)
    if isinstance(result, ByteResult):
        raise ValueError(f"{args.name} generates text, and does not classify it")
    labels, columns = result.labels(), arguments.columns_of(args)
    rows = result.read(args.data, args.encoding, columns, args.ignore or [], labelled=False)
    examples, remarks = result.encode(rows, args.max_length)
    for remark in remarks:
        print(remark, file=sys.stderr)
    with offloading(args.nnpa):
        probabilities = result.probabilities(examples, args.batch_size)

    more = ["text_pair"] * any(row.text_pair for row in rows) + ["file"] * (
        rows[0].file != rows[-1].file
    )
    print_csv([["row", "label", *(f"p({label})" for label in labels), "text", *more]])
    print_csv(
        [row.number, labels[chances.argmax()], *(f"{chance:.6f}" for chance in chances)]
        + [getattr(row, name) for name in ("text", *more)]
        for row, chances in zip(rows, probabilities, strict=True)
    )
    return 0
