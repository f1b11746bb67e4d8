"""Train a small byte-level language model from scratch."""

import argparse
import dataclasses
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from zgrad.backends.nnpa import modes
from zgrad.backends.profiler import profile
from zgrad.backends.simd.settings import get_isa, get_num_threads
from zgrad.cli.arguments import natural, positive_float, positive_int
from zgrad.cli.generate import DEFAULT_TEMPERATURE, DEFAULT_TOKENS, print_sample
from zgrad.cli.progress import follow
from zgrad.models.decoder import DecoderConfig
from zgrad.training.byte_model import VOCABULARY, ByteRun, Corpus, load_model, resume
from zgrad.training.loop import Diverged, Trainer, steps_in_epoch
from zgrad.training.run_folder import RunFolder
from zgrad.training.settings import TrainingSettings

_DEFAULT_SETTINGS = TrainingSettings(steps=500)
_DEFAULT_LAYERS, _DEFAULT_WIDTH, _DEFAULT_HEADS = 4, 128, 4
_UNIT = "nats a byte"

_SETTING_FLAGS = {
    "steps": (positive_int, "optimizer steps"),
    "batch_size": (positive_int, "windows of text in a batch"),
    "accumulate": (positive_int, "batches in a step"),
    "max_length": (positive_int, "bytes in a window"),
    "lr": (positive_float, "peak learning rate"),
    "seed": (natural, "seed of the weights and the data's order"),
    "eval_every": (positive_int, "steps between validations"),
    "save_every": (positive_int, "steps between checkpoints"),
}
_SIZE_FLAGS = {
    "layers": ("num_hidden_layers", f"default {_DEFAULT_LAYERS}"),
    "width": ("hidden_size", f"default {_DEFAULT_WIDTH}"),
    "heads": ("num_attention_heads", f"default {_DEFAULT_HEADS}"),
    "kv_heads": ("num_key_value_heads", "key-value heads (default: as many as --heads)"),
    "hidden": ("intermediate_size", "feed-forward width (default: about 8/3 of --width)"),
}
_FREE_ON_RESUME = ("eval_every", "save_every")  # they do not change the weights


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data", nargs="+", action="extend", metavar="FILE", help="text (default: Python's manual)"
    )
    add("--encoding", help="of the files (default: UTF-8, or what a byte-order mark says)")
    add("--out", type=Path, metavar="DIR", help="the run folder (default: a new one in runs/)")
    add("--resume", action="store_true", help="continue the run in --out, with its settings")
    add("--profile", action="store_true", help="print the time that each kernel took")
    add(
        "--nnpa",
        choices=modes.MODES,
        help="offload to IBM Z's accelerator (default: ZGRAD_NNPA, or auto)",
    )
    add("--nnpa-backward", action="store_true", help="offload the gradients' matmuls too")

    training = parser.add_argument_group("training")
    length = training.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=positive_float, metavar="N", help="passes over the data")
    for name, (kind, text) in _SETTING_FLAGS.items():
        (length if name == "steps" else training).add_argument(
            _flag(name),
            type=kind,
            metavar="N",
            help=f"{text} (default {getattr(_DEFAULT_SETTINGS, name)})",
        )
    size = parser.add_argument_group("model size")
    for name, (_, text) in _SIZE_FLAGS.items():
        size.add_argument(_flag(name), type=positive_int, metavar="N", help=text)


def run(args: argparse.Namespace) -> int:
    if args.encoding and not args.data and not args.resume:
        raise ValueError("--encoding needs --data")
    mode = args.nnpa or modes.default_mode
    found = modes.describe(mode)
    if args.nnpa_backward and not found["enabled"]:
        raise ValueError(f"--nnpa-backward needs an NNPA or a simulator, but {found['reason']}")
    with modes.offload(mode, backward=args.nnpa_backward) as counts:
        trainer, corpus = _resumed(args) if args.resume else _started(args)
        status = _train(trainer, corpus, args.profile)
    if found["enabled"]:
        tally = ", ".join(f"{count:,} {name}" for name, count in vars(counts).items())
        label = " (simulated)" if found["simulated"] else ""
        print(f"NNPA {found['generation']}{label}: {tally}")
    if status == 0:
        print("\nSample:")
        model, opening = load_model(trainer.folder), corpus.validation[:24].tobytes()
        with modes.offload(mode):
            prompt = opening.decode(errors="ignore")
            print_sample(model, prompt, DEFAULT_TOKENS, DEFAULT_TEMPERATURE, trainer.settings.seed)
    return status


def _train(trainer: Trainer, corpus: Corpus, profiled: bool) -> int:
    print(
        f"{sum(p.numel() for p in trainer.parameters):,} parameters; {len(corpus.training):,} bytes"
        f" to train on and {len(corpus.validation):,} held out;"
        f" {get_isa()}, {get_num_threads()} threads",
        file=sys.stderr,
    )
    with profile() if profiled else nullcontext() as kernel_times:
        try:
            status = follow(trainer, _UNIT)
        except Diverged as error:
            raise ValueError(f"{error}; try a lower --lr") from None
    if kernel_times:
        print(f"\n{kernel_times}")
    return status


def _settings(args: argparse.Namespace, base: TrainingSettings, corpus: Corpus) -> TrainingSettings:
    given = {name: value for name in _SETTING_FLAGS if (value := getattr(args, name)) is not None}
    settings = dataclasses.replace(base, **given)
    if args.epochs is None:
        return settings
    steps = args.epochs * steps_in_epoch(corpus.batches(settings), settings.accumulate)
    return dataclasses.replace(settings, steps=max(1, round(steps)))


def _started(args: argparse.Namespace) -> tuple[Trainer, Corpus]:
    corpus = Corpus(args.data or [], args.encoding)
    settings = _settings(args, _DEFAULT_SETTINGS, corpus)
    width, heads = args.width or _DEFAULT_WIDTH, args.heads or _DEFAULT_HEADS
    config = DecoderConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=args.hidden or -(-width // 12) * 32,
        num_hidden_layers=args.layers or _DEFAULT_LAYERS,
        num_attention_heads=heads,
        num_key_value_heads=args.kv_heads or heads,
        max_position_embeddings=settings.max_length,
    )
    folder = RunFolder(args.out) if args.out else RunFolder.numbered(Path("runs"), "train")
    description = ByteRun(config, settings, corpus.files, corpus.encoding, corpus.sha256)
    trainer = description.trainer(corpus, folder)
    description.create(folder)
    return trainer, corpus


def _resumed(args: argparse.Namespace) -> tuple[Trainer, Corpus]:
    if args.out is None:
        raise ValueError("--resume needs --out, the folder of the run to continue")
    folder = RunFolder(args.out)
    stored = ByteRun.read(folder)
    corpus = Corpus(args.data or stored.files, args.encoding or stored.encoding)
    if corpus.sha256 != stored.sha256:
        raise ValueError(f"the text differs from what the run in {folder.path} was started on")
    settings = _settings(args, stored.settings, corpus)

    pairs: dict[str, tuple[Any, Any]] = {
        **{
            name: (getattr(settings, name), getattr(stored.settings, name))
            for name in _SETTING_FLAGS
        },
        **{
            name: (getattr(args, name), getattr(stored.config, key))
            for name, (key, _) in _SIZE_FLAGS.items()
        },
    }
    for name, (asked, original) in pairs.items():
        if asked not in (None, original) and name not in _FREE_ON_RESUME:
            raise ValueError(f"the run in {folder.path} has {_flag(name)} {original}, not {asked}")
    trainer = dataclasses.replace(stored, settings=settings).trainer(corpus, folder)
    resume(trainer)
    return trainer, corpus
