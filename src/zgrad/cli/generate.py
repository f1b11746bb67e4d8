"""Continue a prompt with a trained model."""

import argparse
import sys
import unicodedata
from pathlib import Path

from zgrad.autograd.generator import Generator
from zgrad.cli.arguments import natural, non_negative_float
from zgrad.models.decoder import Decoder
from zgrad.models.generation import generate_text
from zgrad.training.byte_model import load_model
from zgrad.training.run_folder import RunFolder

DEFAULT_TOKENS, DEFAULT_TEMPERATURE = 300, 0.7


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", type=Path, help="a folder that `zgrad train` wrote")
    add("--prompt", default="", metavar="TEXT", help="the text to continue")
    add(
        "--max-tokens",
        type=natural,
        default=DEFAULT_TOKENS,
        metavar="N",
        help="default %(default)s",
    )
    add(
        "--temperature",
        type=non_negative_float,
        default=DEFAULT_TEMPERATURE,
        metavar="T",
        help="0 always takes the likeliest token (default %(default)s)",
    )
    add("--seed", type=natural, metavar="N", help="makes the sample repeatable")


def run(args: argparse.Namespace) -> int:
    model = load_model(RunFolder(args.folder))
    seed = Generator().seed() if args.seed is None else args.seed
    print_sample(model, args.prompt, args.max_tokens, args.temperature, seed)
    return 0


def print_sample(model: Decoder, prompt: str, tokens: int, temperature: float, seed: int) -> None:
    print(_printable(prompt), end="")
    for piece in generate_text(model, prompt, tokens, temperature, Generator().manual_seed(seed)):
        print(_printable(piece), end="", flush=True)
    print()


def _printable(text: str) -> str:
    """A young model emits any byte at all, and a terminal would obey the control characters."""
    shown = "".join(
        "\ufffd" if unicodedata.category(c) == "Cc" and c not in "\n\t" else c for c in text
    )
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "replace").decode(encoding)
