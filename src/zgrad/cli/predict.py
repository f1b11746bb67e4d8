"""Print each row's labels, score, entities or embedding."""

import argparse

from zgrad.cli import arguments
from zgrad.training.options import PredictOptions
from zgrad.training.printing import csv_lines, json_line, print_pieces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trained_model(parser)
    arguments.add_data(parser, "or a folder", required=True)
    arguments.add_options(parser, PredictOptions)


def run(args: argparse.Namespace) -> None:
    trained = arguments.trained_model(args)
    predictions = trained._predictions(args.data, arguments.options_of(args, PredictOptions))
    lines = map(json_line, predictions) if trained._prints_json else csv_lines(predictions)
    print_pieces((f"{line}\n" for line in lines), flush=False)
