"""Classify texts, and print each row's label and probabilities as CSV."""

import argparse
import csv
import sys

from zgrad.cli import arguments
from zgrad.cli.nnpa import offloading
from zgrad.cli.printing import as_cell, printable
from zgrad.training.results import ByteResult, open_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trained_model(parser)
    arguments.add_test_data(parser)
    arguments.add_columns(parser, ["text"])


def run(args: argparse.Namespace) -> int:
    result = open_result(args.name, args.model)
    if isinstance(result, ByteResult):
        raise ValueError(f"{args.name} generates text, and does not classify it")
    labels, columns = result.labels(), arguments.columns_of(args)
    rows = result.read(args.data, args.encoding, columns, labelled=False)
    examples, remarks = result.encode(rows, args.max_length)
    for remark in remarks:
        print(remark, file=sys.stderr)
    with offloading(args.nnpa):
        probabilities = result.probabilities(examples, args.batch_size)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["row", "label", *(printable(f"p({label})") for label in labels), "text"])
    for number, (row, chances) in enumerate(zip(rows, probabilities, strict=True), 1):
        label = as_cell(labels[chances.argmax()])
        writer.writerow(
            [number, label, *(f"{chance:.6f}" for chance in chances), as_cell(row.text)]
        )
    return 0
