"""Write a trained model for other tools: transformers, PEFT, llama.cpp or an ONNX runtime."""

import argparse

from zgrad.cli import arguments
from zgrad.training.options import ExportOptions
from zgrad.training.trained.exporting import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    arguments.add_trained_model(parser)
    add("--format", choices=FORMATS, required=True, help="a merged folder, an adapter, or a file")
    add("--to", required=True, metavar="PATH", help="a new folder or, for GGUF and ONNX, file")
    arguments.add_options(parser, ExportOptions)


def run(args: argparse.Namespace) -> None:
    options = arguments.options_of(args, ExportOptions)
    print(f"Wrote {arguments.trained_model(args).export(args.format, args.to, **options)}")
