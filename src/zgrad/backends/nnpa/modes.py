"""Turning offload on and off. What drives a device is imported late, since most hosts have none."""

import functools
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from zgrad.backends.choices import check_choice
from zgrad.backends.context import context
from zgrad.backends.nnpa.counts import OffloadCounts
from zgrad.backends.nnpa.problems import Unavailable

if TYPE_CHECKING:
    from zgrad.backends.nnpa.accelerator import Accelerator
    from zgrad.backends.nnpa.device import Device

SIMULATORS = ("sim-z16", "sim-z17")
MODES = ("auto", "off", "require", *SIMULATORS)
POLICIES = ("cost", "all")

default_mode = "auto"
_library_path: str | None = None  # in place of the system's libzdnn


@functools.cache
def _device_at(path: str) -> "Device":
    from zgrad.backends.nnpa.device import Device
    from zgrad.backends.nnpa.library import Library

    return Device(Library(path))


def device_for(mode: str) -> "Device":
    """Raises Unavailable, with the reason, if this mode has no device."""
    if mode == "off":
        raise Unavailable("offload is turned off")
    if mode not in SIMULATORS and _library_path is None and platform.machine() != "s390x":
        raise Unavailable(f"this machine is {platform.machine()}, not IBM Z, and has no libzdnn")
    from zgrad.backends.nnpa import abi, library

    if mode in SIMULATORS:
        return _device_at(library.simulator_path(mode.removeprefix("sim-")))
    return _device_at(_library_path or abi.SONAME)


def _accelerator(mode: str, policy: str | None, backward: bool) -> "Accelerator | None":
    try:
        device = device_for(mode)
    except Unavailable as reason:
        if mode in ("auto", "off"):
            return None
        raise Unavailable(f"NNPA mode {mode!r} cannot be met: {reason}") from None
    from zgrad.backends.nnpa.accelerator import Accelerator
    from zgrad.backends.nnpa.cost import costs_for

    weighs = policy == "cost" or (policy is None and mode not in SIMULATORS)
    return Accelerator(device, costs_for(device.library.generation) if weighs else None, backward)


def check_available(mode: str) -> None:
    """Raises Unavailable if `offload(mode)` would."""
    _accelerator(mode, None, False)


def set_process_default(source: str, mode: str, library_path: str | None) -> None:
    """Choose the mode of every thread that is outside any `offload` block."""
    global default_mode, _library_path
    check_choice(source, "mode", mode, MODES)
    default_mode, _library_path = mode, library_path
    type(context).accelerator = _accelerator(mode, None, False)


@contextmanager
def offload(
    mode: str = "auto", policy: str | None = None, backward: bool = False
) -> Iterator[OffloadCounts]:
    """Send this thread's forward products, pooling and activations to the NNPA in a `with` block.

    An op that the accelerator cannot take runs on the CPU, and `zgrad.profile` says why.

    Args:
        mode: "auto" uses the hardware if there is any, "require" raises if there is none, and "off"
            uses only the CPU. "sim-z16" and "sim-z17" simulate the accelerator on any machine.
        policy: "cost" offloads what is estimated to gain, and is the default on hardware. "all"
            offloads whatever it can, and is the default on a simulator.
        backward: Whether a backward pass inside the block offloads its matmuls too.

    Returns:
        A context manager, which gives the block's `OffloadCounts`.

    Example:
        >>> x = zgrad.ones(2, 4)
        >>> with zgrad.backends.nnpa.offload("sim-z16") as counts:
        ...     y = x @ x.T
        >>> y.tolist(), counts.ops
        ([[4.0, 4.0], [4.0, 4.0]], 1)
    """
    check_choice("offload", "mode", mode, MODES)
    check_choice("offload", "policy", "all" if policy is None else policy, POLICIES)
    accelerator, outer = _accelerator(mode, policy, backward), context.accelerator
    context.accelerator = accelerator
    try:
        yield accelerator.counts if accelerator else OffloadCounts()
    finally:
        context.accelerator = outer


def describe(mode: str | None = None) -> dict[str, Any]:
    """Report what an offload mode finds on this machine, and why it is on or off.

    Args:
        mode: One of the modes of `offload`. The default is that of `ZGRAD_NNPA`, or else "auto".

    Returns:
        A dict with the keys "mode", "enabled" and "reason". If the mode is enabled, it also has
        "simulated", "generation", "library", "library_version", "functions", "limits",
        "conversion" and "costs".

    Example:
        >>> found = zgrad.backends.nnpa.describe("sim-z17")
        >>> found["enabled"], found["reason"]
        (True, 'found a simulated z17 accelerator')
    """
    mode = mode or default_mode
    check_choice("describe", "mode", mode, MODES)
    try:
        device = device_for(mode)
    except Unavailable as reason:
        return {"mode": mode, "enabled": False, "reason": str(reason)}
    from zgrad.backends.nnpa import abi, cost

    library = device.library
    kind = "a simulated" if library.is_simulator else "a"
    return {
        "mode": mode,
        "enabled": True,
        "reason": f"found {kind} {library.generation} accelerator",
        "simulated": library.is_simulator,
        "generation": library.generation,
        "library": library.path,
        "library_version": library.version_text,
        "functions": [name for name in abi.FUNCTIONS if name in library.functions],
        "limits": library.limits._asdict(),
        "conversion": "zgrad's" if device.converts_itself else "libzdnn's, since zgrad's differs",
        "costs": cost.costs_for(library.generation).source,
    }
