"""A step of eight micro-batches on a simulated NNPA, with and without their overlap.

The device's times are a model's, and say nothing of IBM Z's speed.
"""

import argparse
import ctypes
from contextlib import nullcontext
from itertools import product

from timing import describe_host, markdown

import zgrad
from zgrad.autograd import backward, overlap_backward
from zgrad.backends import nnpa
from zgrad.backends.nnpa.library import simulator_path
from zgrad.backends.profiler import OffloadProfile
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.loading import random_decoder

CONFIG, MICRO_BATCHES = DecoderConfig(4096, 256, 704, 4, 4, 2, 256), (8, 2, 256)
HEADER = "Simulator", "Backward on", "Hold", "Device, s", "Cores, s", "Step, s", "Over the larger"


def step(model: CausalLm, batches: zgrad.Tensor, overlaps: bool) -> OffloadProfile:
    optimizer = zgrad.optim.AdamW(model.parameters(), 1e-5)
    with zgrad.profile() as profile:
        optimizer.zero_grad()
        with overlap_backward() if overlaps else nullcontext(backward) as go_back:
            for ids in batches:
                go_back(model(ids, labels=ids).loss)
        optimizer.step()
    return profile.offload


def row(generation: str, offloads_backward: bool, hold: float) -> list[str]:
    """The device's time and the cores' are those of the step without overlap."""
    model, batches = random_decoder(CONFIG), zgrad.randint(4096, MICRO_BATCHES)
    ctypes.CDLL(simulator_path(generation)).zdnn_sim_hold(ctypes.c_double(hold))
    with nnpa.offload(f"sim-{generation}", backward=offloads_backward):
        step(model, batches[:2], True)
        serial, overlapped = step(model, batches, False), step(model, batches, True)
    device, cores = serial.seconds - serial.device_waited, serial.seconds - serial.cores_waited
    seconds = (f"{x:.2f}" for x in (device, cores, overlapped.seconds))
    ratio, place = overlapped.seconds / max(device, cores), ["cores", "device"][offloads_backward]
    return [generation, place, f"{hold:g}x", *seconds, f"{ratio:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hold", type=float, nargs="+", default=[1], help="times the model's")
    holds = parser.parse_args().hold
    zgrad.set_num_threads(1)  # the simulator's arithmetic takes the other core
    print(f"{describe_host()}\n")
    print(markdown(HEADER, (row(*case) for case in product(("z16", "z17"), (False, True), holds))))


if __name__ == "__main__":
    main()
