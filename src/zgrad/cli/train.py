"""Train a model from scratch: on a table with --target, or else on the bytes of text."""

import argparse

from zgrad.cli import arguments
from zgrad.training import train
from zgrad.training.options import TrainOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_data(parser, "a table, or text (default: Python's manual)")
    arguments.add_options(parser, TrainOptions)


def run(args: argparse.Namespace) -> None:
    train(args.data, **arguments.options_of(args, TrainOptions))
