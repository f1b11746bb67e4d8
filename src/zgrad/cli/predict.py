"""Print each row's labels, score, entities or embedding."""

import argparse

from zgrad.cli import arguments
from zgrad.training.options import PredictOptions
from zgrad.training.printing import print_pieces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trained_model(parser)
    arguments.add_data(parser, "or a folder", required=True)
    arguments.add_options(parser, PredictOptions)


def run(args: argparse.Namespace) -> None:
    options = arguments.options_of(args, PredictOptions)
    printed, predictions = arguments.trained_model(args)._predictions(args.data, options)
    print_pieces((f"{line}\n" for line in printed(predictions)), flush=False)
