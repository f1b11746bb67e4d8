"""Answer or continue a prompt, or each one in a file, with a trained model."""

import argparse
import itertools

from zgrad.cli import arguments
from zgrad.training.options import GenerateOptions
from zgrad.training.printing import json_line, print_pieces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trained_model(parser)
    parser.add_argument("--prompt", metavar="TEXT", help="to answer or to continue")
    arguments.add_data(parser, "prompts, as lines of text or a table's rows; prints JSON Lines")
    arguments.add_options(parser, GenerateOptions)


def run(args: argparse.Namespace) -> None:
    if args.data and args.prompt is not None:
        raise ValueError("give either --prompt or --data, and not both")
    trained, options = arguments.trained_model(args), arguments.options_of(args, GenerateOptions)
    if args.data:
        rows = trained._completions(args.data, options)
        print_pieces(f"{json_line(row)}\n" for row in rows)
        return
    pieces = trained.stream(prompt := args.prompt or "", **options)
    is_chat = trained._held_as(args.base_dtype)._chats(GenerateOptions.given(options))
    print_pieces(itertools.chain(["" if is_chat else prompt], pieces, ["\n"]))
