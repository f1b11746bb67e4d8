"""zgrad's conversions for the NNPA, in elements a second, beside `memcpy` of as many floats."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness.timing import describe_host, markdown

import zgrad
from zgrad.backends.nnpa import conversion
from zgrad.backends.nnpa.calibration import best_seconds

MATRICES = [(512, 576), (1024, 1536), (16384, 1536)]
HEADER = (
    "Matrix",
    "Threads",
    "`memcpy`, 10^9 floats/s",
    "In",
    "Out",
    "In, bfloat16",
    "In, transposed",
)


def copy_seconds(source: np.ndarray, threads: int) -> float:
    """Of `memcpy`, with a share of the floats for each thread."""
    target, rounds = np.ones_like(source), max(1, 2**27 // source.nbytes)
    size = source.nbytes // threads

    def copy(share: int) -> None:
        addresses = target.ctypes.data + share * size, source.ctypes.data + share * size
        for _ in range(rounds):
            ctypes.memmove(*addresses, size)

    with ThreadPoolExecutor(threads) as pool:
        return best_seconds(lambda: list(pool.map(copy, range(threads))), 0.1) / rounds


def row(shape: tuple[int, int], threads: int) -> list[str]:
    zgrad.set_num_threads(threads)
    x = zgrad.randn(1, *shape)
    plain, narrow, transposed = (conversion.both_ways(y._array) for y in (x, x.bfloat16(), x.mT))
    copy = copy_seconds(x._array, threads)
    runs = plain["stick"], plain["unstick"], narrow["stick"], transposed["stick"]
    ratios = (f"{copy / best_seconds(run, 0.1):.2f}x" for run in runs)
    return [f"{shape[0]} x {shape[1]}", str(threads), f"{x.numel() / copy / 1e9:.1f}", *ratios]


def main() -> None:
    print(f"{describe_host()}\n")
    print(markdown(HEADER, (row(shape, threads) for shape in MATRICES for threads in (1, 2))))


if __name__ == "__main__":
    main()
