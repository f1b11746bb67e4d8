"""Answer or continue a prompt with a trained model."""

import argparse
import io
import itertools
import re
import sys
from collections.abc import Iterable

from zgrad.cli import arguments
from zgrad.cli.arguments import natural, non_negative_float, positive_int
from zgrad.cli.nnpa import offloading
from zgrad.cli.printing import printable
from zgrad.core.generator import Generator
from zgrad.models.config_fields import Fields
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.text.chat import Chat
from zgrad.models.text.generation import Sampling, generate_bytes, generate_text
from zgrad.models.text.generation_config import (
    DEFAULT_TEMPERATURE,
    DEFAULT_TOKENS,
    read_generation_config,
    sampling_choices,
)
from zgrad.training.results import ByteResult, open_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    arguments.add_trained_model(parser)
    add("--prompt", default="", metavar="TEXT", help="the text to answer or to continue")
    add("--system", metavar="TEXT", help="a chat's system message")
    arguments.add_no_chat_template(parser)
    add(
        "--max-tokens",
        type=natural,
        metavar="N",
        help=f"default: the model's own, or {DEFAULT_TOKENS}",
    )
    add(
        "--temperature",
        type=non_negative_float,
        metavar="T",
        help=f"0 takes the likeliest token (default: the model's own, or {DEFAULT_TEMPERATURE})",
    )
    add("--top-k", type=positive_int, metavar="N", help="sample only the N likeliest tokens")
    add(
        "--top-p",
        type=arguments.share,
        metavar="P",
        help="sample only the likeliest tokens whose chances add up to P",
    )
    add("--seed", type=natural, metavar="N", help="makes the sample repeatable")
    arguments.add_nnpa(parser)


def run(args: argparse.Namespace) -> int:
    result = open_result(args.name, args.model)
    chat = not isinstance(result, ByteResult) and result.is_chat and not args.no_chat_template
    if not chat:
        arguments.refuse_given(args, ["system"], "no chat template is in use")
    if isinstance(result, ByteResult):
        arguments.refuse_given(args, ["no_chat_template"], "a byte-level model has none")
        count = DEFAULT_TOKENS if args.max_tokens is None else args.max_tokens
        pieces = generate_bytes(result.model, args.prompt, count, _sampling(args, Fields({})))
    elif isinstance(result.model, CausalLm):
        tokenizer = result.tokenizer
        config, messages = read_generation_config(tokenizer.folder), _messages(args)
        prompt = Chat(tokenizer, messages, {}) if chat else args.prompt
        sampling = _sampling(args, config)
        pieces = generate_text(result.model, tokenizer, prompt, args.max_tokens, sampling, config)
    else:
        raise ValueError(
            "this model classifies text, and does not generate it; use `zgrad predict`"
        )
    with offloading(args.nnpa):
        print_stream("" if chat else args.prompt, pieces)
    return 0


def _messages(args: argparse.Namespace) -> list[dict[str, str]]:
    for name in ("system", "prompt"):
        if re.search("[\ud800-\udfff]", getattr(args, name) or ""):
            raise ValueError(f"--{name} is not valid {sys.getfilesystemencoding()}")
    said = {"system": args.system, "user": args.prompt}
    return [{"role": role, "content": text} for role, text in said.items() if text is not None]


def _sampling(args: argparse.Namespace, config: Fields) -> Sampling:
    seed = Generator().seed() if args.seed is None else args.seed
    choices = sampling_choices(config, args.temperature, args.top_k, args.top_p)
    return Sampling(Generator().manual_seed(seed), *choices)


def print_stream(opening: str, pieces: Iterable[str]) -> None:
    """A file or a pipe gets every character, in UTF-8; only a terminal would obey some."""
    is_terminal = sys.stdout.isatty()
    if not is_terminal and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    for piece in itertools.chain([opening], pieces):
        print(printable(piece) if is_terminal else piece, end="", flush=True)
    print()
