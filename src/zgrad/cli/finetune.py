"""Fine-tune a pretrained model on your own data."""

import argparse

from zgrad.cli import arguments
from zgrad.training import finetune
from zgrad.training.options import FinetuneOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="NAME|DIR", help="a name on the Hugging Face hub, or a folder")
    arguments.add_data(parser, "text, JSON, CSV or TSV; or a folder of train and valid files")
    arguments.add_options(parser, FinetuneOptions)


def run(args: argparse.Namespace) -> None:
    finetune(args.model, args.data, **arguments.options_of(args, FinetuneOptions))
