"""Train a small byte-level language model from scratch."""

import argparse
import dataclasses
import sys

from zgrad.cli import folders, nnpa, runs, savings
from zgrad.cli.arguments import flag, positive_int, refuse_given
from zgrad.cli.generate import print_stream
from zgrad.core.generator import Generator
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import build_decoder
from zgrad.models.text.generation import Sampling, generate_bytes
from zgrad.models.text.generation_config import DEFAULT_TEMPERATURE, DEFAULT_TOKENS
from zgrad.training import team
from zgrad.training.byte_model import VOCABULARY, ByteRun, Corpus
from zgrad.training.run_folder import RunFolder
from zgrad.training.settings import TrainingSettings

_DEFAULT_SETTINGS = TrainingSettings(steps=500)
_DEFAULT_LAYERS, _DEFAULT_WIDTH, _DEFAULT_HEADS = 4, 128, 4
_SIZE_FLAGS = {
    "layers": ("num_hidden_layers", f"default {_DEFAULT_LAYERS}"),
    "width": ("hidden_size", f"default {_DEFAULT_WIDTH}"),
    "heads": ("num_attention_heads", f"default {_DEFAULT_HEADS}"),
    "kv_heads": ("num_key_value_heads", "key-value heads (default: as many as --heads)"),
    "hidden": ("intermediate_size", "feed-forward width (default: about 8/3 of --width)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", nargs="+", action="extend", metavar="FILE", help="text (default: Python's manual)"
    )
    runs.add_arguments(parser, dataclasses.asdict(_DEFAULT_SETTINGS))
    size = parser.add_argument_group("model size")
    for name, (_, text) in _SIZE_FLAGS.items():
        size.add_argument(flag(name), type=positive_int, metavar="N", help=text)


def run(args: argparse.Namespace) -> int:
    resumed = folders.run_to_resume(args, ["data", *_SIZE_FLAGS])
    description, corpus = _resumed(args, resumed) if resumed else _started(args)
    team.check_alike("text", corpus.sha256)
    settings = description.settings
    shape = corpus.batches(settings).largest_shape()
    memory = savings.check_fits(
        args, build_decoder(description.config), *shape, settings.precision, pretrained=False
    )
    model = description.starting_model()
    with folders.claimed(args, None if resumed else description.create) as folder:
        trainer = description.trainer(model, corpus, folder, savings.savings_of(args, folder))
        if resumed:
            trainer.resume()
        print(
            f"{sum(p.numel() for p in trainer.parameters):,} parameters; {len(corpus.training):,}"
            f" bytes to train on and {len(corpus.validation):,} held out; {runs.resources(memory)}",
            file=sys.stderr,
        )
        status = runs.train(trainer, "nats a byte", description.offload, args.profile)
    if status == 0 and team.leads():
        print("\nSample:")
        prompt = corpus.validation[:24].tobytes().decode(errors="ignore")
        sampling = Sampling(Generator().manual_seed(settings.seed), DEFAULT_TEMPERATURE)
        with nnpa.offloading(description.offload.mode):
            print_stream(prompt, generate_bytes(model.eval(), prompt, DEFAULT_TOKENS, sampling))
    return status


def _settings(args: argparse.Namespace, base: TrainingSettings, corpus: Corpus) -> TrainingSettings:
    settings = runs.given_settings(args, base)
    return runs.lasting(settings, args.epochs, corpus.batches(settings))


def _started(args: argparse.Namespace) -> tuple[ByteRun, Corpus]:
    if args.encoding and not args.data:
        raise ValueError("--encoding needs --data")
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
    offload = nnpa.offload_of(args)
    return ByteRun(config, settings, corpus.files, corpus.encoding, corpus.sha256, offload), corpus


def _resumed(args: argparse.Namespace, folder: RunFolder) -> tuple[ByteRun, Corpus]:
    stored = ByteRun.read(folder)
    if not (args.data or stored.files):
        refuse_given(args, ["encoding"], "the run reads no file")
    corpus = Corpus(args.data or stored.files, args.encoding or stored.encoding)
    if corpus.sha256 != stored.sha256:
        raise ValueError(f"the text differs from what the run in {folder.path} was started on")
    settings = _settings(args, stored.settings, corpus)
    sizes = {
        name: (getattr(args, name), getattr(stored.config, key))
        for name, (key, _) in _SIZE_FLAGS.items()
    }
    runs.check_unchanged(folder, runs.setting_pairs(settings, stored.settings) | sizes)
    offload = nnpa.offload_of(args, stored.offload)
    return dataclasses.replace(stored, settings=settings, offload=offload), corpus
