"""The window stage written in PyTorch, as a baseline for window.rs. Needs `pip install torch`.

    cargo bench -p servesim-actors --bench window -- --save "$PWD/target/events.bin"
    python benches/window_torch.py target/events.bin

It does less than servesim: the grid's size is known in advance, sums have 64 bits, and it keeps no maxima.
"""

import argparse
import time
from pathlib import Path

import torch

EVENTS = 200_000_000
METRICS = 5
BINS = 55 << 10
# The grid of window.rs: an hour of one workload on 64 replicas.
WIDTH_NS = 30_000_000_000
WINDOWS = 121
ROWS = (1 + 64) * METRICS
# Short enough for a CPU to cache the temporaries, and long enough for a GPU to need few launches.
BATCH = {"cpu": 1 << 16, "cuda": 1 << 24}


def fold(events: torch.Tensor, grid: torch.Tensor, bins: torch.Tensor) -> None:
    """Add rows of (time, value, packed fields) to the grid's events, errors and sums, and to the HDR bins."""
    at, value, packed = events.unbind(1)
    weight, replica, metric = packed & 0xFFFF_FFFF, (packed >> 32) & 0xFFFF, packed >> 56
    errors = weight * (value < 0)
    value = value.clamp(min=0)
    workload_cell = metric * WINDOWS + at // WIDTH_NS
    replica_cell = workload_cell + (1 + replica) * (METRICS * WINDOWS)
    for totals, amounts in zip(grid, (weight, errors, value * weight), strict=True):
        totals.index_add_(0, workload_cell, amounts)
        totals.index_add_(0, replica_cell, amounts)
    shift = (torch.frexp(value.double()).exponent.long() - 11).clamp(min=0)
    index = metric * BINS + (shift << 10) + (value >> shift)
    counts = torch.bincount(index, weights=(weight - errors).double())
    bins[: len(counts)] += counts


def seconds_to_fold(events: torch.Tensor, passes: int) -> float:
    grid = torch.zeros(3, ROWS * WINDOWS, dtype=torch.int64, device=events.device)
    bins = torch.zeros(METRICS * BINS, dtype=torch.float64, device=events.device)
    start = time.perf_counter()
    for _ in range(passes):
        for batch in torch.split(events, BATCH[events.device.type]):
            fold(batch, grid, bins)
    samples = int(bins.sum())  # waits for a GPU
    seconds = time.perf_counter() - start
    expected = passes * int(((events[:, 2] & 0xFFFF_FFFF) * (events[:, 1] >= 0)).sum())
    assert samples == expected and int((grid[0] - grid[1]).sum()) == 2 * expected
    return seconds


def report(name: str, events: torch.Tensor) -> None:
    passes = EVENTS // len(events)
    rate = passes * len(events) / min(seconds_to_fold(events, passes) for _ in range(3))
    print(f"{name:<42}{1e9 / rate:>9.3f} ns/event{rate / 1e6:>9.0f} M events/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path, help="a file that window.rs saved")
    path: Path = parser.parse_args().events
    events = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.int64).view(-1, 3)
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        report(f"torch, cpu, threads: {threads}", events)
    if torch.cuda.is_available():
        report("torch, cuda, resident events", events.cuda())


if __name__ == "__main__":
    main()
