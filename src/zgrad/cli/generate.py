"""Answer or continue a prompt with a trained model."""

import argparse
import itertools
from collections.abc import Iterable

from zgrad.autograd.generator import Generator
from zgrad.cli import arguments
from zgrad.cli.arguments import natural, non_negative_float, positive_int
from zgrad.cli.nnpa import offloading
from zgrad.cli.printing import printable
from zgrad.models.generation import Sampling, generate_bytes, generate_text
from zgrad.models.language_model import LanguageModel
from zgrad.training.results import ByteResult, open_result

DEFAULT_TOKENS, DEFAULT_TEMPERATURE = 300, 0.7


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    arguments.add_trained_model(parser)
    add("--prompt", default="", metavar="TEXT", help="the text to answer or to continue")
    add("--system", metavar="TEXT", help="a chat's system message")
    arguments.add_no_chat_template(parser)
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
    add("--top-k", type=positive_int, metavar="N", help="sample only the N likeliest tokens")
    add(
        "--top-p",
        type=arguments.share,
        default=1.0,
        metavar="P",
        help="sample only the likeliest tokens whose chances add up to P",
    )
    add("--seed", type=natural, metavar="N", help="makes the sample repeatable")
    arguments.add_nnpa(parser)


def run(args: argparse.Namespace) -> int:
    result = open_result(args.name, args.model)
    seed = Generator().seed() if args.seed is None else args.seed
    sampling = Sampling(Generator().manual_seed(seed), args.temperature, args.top_k, args.top_p)
    chat = not isinstance(result, ByteResult) and result.is_chat and not args.no_chat_template
    if not chat:
        arguments.refuse_given(args, ["system"], "no chat template is in use")
    if isinstance(result, ByteResult):
        pieces = generate_bytes(result.model, args.prompt, args.max_tokens, sampling)
    elif isinstance(result.model, LanguageModel):
        pieces = generate_text(
            result.model,
            result.tokenizer,
            args.prompt,
            args.max_tokens,
            sampling,
            chat,
            args.system,
        )
    else:
        raise ValueError(
            "this model classifies text, and does not generate it; use `zgrad predict`"
        )
    with offloading(args.nnpa):
        print_stream("" if chat else args.prompt, pieces)
    return 0


def print_stream(opening: str, pieces: Iterable[str]) -> None:
    for piece in itertools.chain([opening], pieces):
        print(printable(piece), end="", flush=True)
    print()
