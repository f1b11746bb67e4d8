"""Write a trained model for other tools: transformers, PEFT or llama.cpp."""

import argparse
import sys
from pathlib import Path

from zgrad.cli import arguments
from zgrad.cli.printing import printable
from zgrad.formats import gguf
from zgrad.training.exporting import FOLDER_DTYPES, export
from zgrad.training.results import ByteResult, open_result

_DTYPES = {"hf": tuple(FOLDER_DTYPES), "peft": ("f32",), "gguf": gguf.DTYPES}


def _short_dtype(name: str) -> str:
    return name.lower().replace("float", "f").replace("fp", "f")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    arguments.add_trained_model(parser)
    add("--format", choices=_DTYPES, required=True, help="a merged folder, an adapter, or GGUF")
    add("--to", type=Path, required=True, metavar="PATH", help="a new folder or, for GGUF, file")
    add(
        "--dtype",
        type=_short_dtype,
        default="f32",
        metavar="D",
        help="f32 (the default), f16, bf16 (hf only) or q8_0 (gguf only)",
    )
    add(
        "--byte-order",
        choices=("big", "little"),
        help="of GGUF; IBM Z's is big (default: this host's)",
    )


def run(args: argparse.Namespace) -> int:
    if args.dtype not in _DTYPES[args.format]:
        allowed = ", ".join(_DTYPES[args.format])
        raise ValueError(
            f"--dtype for --format {args.format} must be one of {allowed}; got {args.dtype}"
        )
    if args.format != "gguf":
        arguments.refuse_given(args, ["byte_order"], "safetensors is little-endian on every host")
    elif args.to.exists():
        raise ValueError(f"{args.to} already exists; choose another name")
    result = open_result(args.name, args.model)
    if isinstance(result, ByteResult):
        raise ValueError(f"{args.name} is a byte-level model, and has no tokenizer for other tools")
    order = args.byte_order or sys.byteorder
    for remark in export(result, args.format, args.to, args.dtype, order):
        print(printable(remark), file=sys.stderr)
    print(f"Wrote {args.to}")
    return 0
