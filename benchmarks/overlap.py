"""A step of eight micro-batches on a simulated NNPA, with and without their overlap.

The device's times are a model's, and say nothing of IBM Z's speed.
"""

import argparse
import ctypes
from contextlib import nullcontext
from itertools import product
from statistics import median

import numpy as np
from harness.timing import describe_host, markdown
from workloads.jobs import Job, encoder, language_model, llama

import zgrad
from zgrad.autograd import backward, overlap_backward
from zgrad.backends import nnpa
from zgrad.backends.nnpa.library import simulator_path
from zgrad.backends.profiler import OffloadProfile

MICRO_BATCHES = 8
HEADER = "Job", "Simulator", "Backward on", "Device, s", "Cores, s", "Step, s", "Over the larger"


def jobs() -> dict[str, Job]:
    """Each with the shape of one micro-batch."""
    random = np.random.default_rng(0)
    return {
        "llama": llama(zgrad, random, rows=2),
        "encoder": encoder(zgrad, random, rows=4),
        "lora": language_model(zgrad, random, 8, (1, 128)),
    }


def step(job: Job, optimizer: zgrad.optim.Optimizer, overlaps: bool) -> OffloadProfile:
    with zgrad.profile() as profile:
        optimizer.zero_grad()
        with overlap_backward() if overlaps else nullcontext(backward) as go_back:
            for _ in range(MICRO_BATCHES):
                go_back(job.loss())
        optimizer.step()
    return profile.offload


def figures(job: Job, optimizer: zgrad.optim.Optimizer) -> tuple[float, ...]:
    """The device's time and the cores' are those of the step without overlap."""
    serial, seconds = step(job, optimizer, False), step(job, optimizer, True).seconds
    device, cores = serial.seconds - serial.device_waited, serial.seconds - serial.cores_waited
    return device, cores, seconds, seconds / max(device, cores)


def row(name: str, job: Job, generation: str, offloads_backward: bool, rounds: int) -> list[str]:
    optimizer = zgrad.optim.AdamW([p for p in job.model.parameters() if p.requires_grad], 1e-5)
    with nnpa.offload(f"sim-{generation}", backward=offloads_backward):
        step(job, optimizer, True)
        runs = [figures(job, optimizer) for _ in range(rounds)]
    *seconds, ratio = (f"{median(each):.2f}" for each in zip(*runs, strict=True))
    return [name, generation, ["cores", "device"][offloads_backward], *seconds, f"{ratio}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hold", type=float, default=1, help="times the model's")
    parser.add_argument("--rounds", type=int, default=3)
    args, generations = parser.parse_args(), ("z16", "z17")
    for generation in generations:
        ctypes.CDLL(simulator_path(generation)).zdnn_sim_hold(ctypes.c_double(args.hold))
    zgrad.set_num_threads(1)  # the simulator's arithmetic takes the other core
    print(f"{describe_host()}\n")
    cases = product(jobs().items(), generations, (False, True))
    print(markdown(HEADER, (row(*job, *rest, args.rounds) for job, *rest in cases)))


if __name__ == "__main__":
    main()
