"""Answer or continue a prompt with a trained model."""

import argparse
import itertools

from zgrad.cli import arguments
from zgrad.training import load_run
from zgrad.training.options import GenerateOptions
from zgrad.training.printing import print_pieces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trained_model(parser)
    parser.add_argument("--prompt", default="", metavar="TEXT", help="to answer or to continue")
    arguments.add_options(parser, GenerateOptions)


def run(args: argparse.Namespace) -> None:
    trained, options = load_run(args.name, args.model), arguments.options_of(args, GenerateOptions)
    pieces = trained.stream(args.prompt, **options)
    opening = "" if trained._chats(GenerateOptions.given(options)) else args.prompt
    print_pieces(itertools.chain([opening], pieces, ["\n"]))
