"""What the scripts of tests/vllm and tests/sglang share: a case's files, random traffic, and the command line."""

from __future__ import annotations

import argparse
import itertools
import json
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Case = tuple[str, Row, list[Row]]  # name, settings, trace
ModernCase = tuple[str, Row, list[Row], Row]  # name, settings, trace, config.json

STEP_MS = 10
TRACE_BLOCK_SIZE = 16  # in the named cases


@dataclass(frozen=True)
class TraceLine:
    """The fields that every line of trace.jsonl has."""

    timestamp: int
    input_length: int
    output_length: int
    hash_ids: list[int]


@dataclass
class Step:
    """One line of steps.jsonl."""

    step: int
    start_ms: int
    scheduled: list[tuple[int, int]]
    preempted: list[int]
    finished: list[int]
    free_blocks: int


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def request(at: int, prompt: int, output: int, ids: list[int], **more: Any) -> Row:
    return vars(TraceLine(at, prompt, output, ids)) | more


def text_ids(text: int, prompt: int) -> list[int]:
    """The hash ids of the first `prompt` tokens of text number `text`."""
    return [100 * text + i for i in range(ceil_div(prompt, TRACE_BLOCK_SIZE))]


def random_prompts(rng: random.Random, id_size: int, block: int, longest: int) -> Iterator[tuple[int, list[int]]]:
    """Lengths and hash ids of conversations that start from a few shared openings, grow, and sometimes repeat."""
    fresh = itertools.count()

    def extend(length: int, ids: list[int], extra: int) -> tuple[int, list[int]]:
        total = length + extra
        if rng.random() < 0.15:
            total = ceil_div(total, block) * block
        total = min(total, longest)
        kept = ids[: length // id_size]  # as in Mooncake, a partial last block gets a new id
        return total, kept + [next(fresh) for _ in range(ceil_div(total, id_size) - len(kept))]

    half = longest // 2
    openings = [(0, [])] + [extend(0, [], rng.randint(min(id_size, half), half)) for _ in range(2)]
    recent: list[tuple[int, list[int]]] = []
    while True:
        kind = rng.random()
        if recent and kind < 0.12:
            prompt = rng.choice(recent)
        elif recent and kind < 0.55:
            prompt = extend(*recent.pop(rng.randrange(len(recent))), rng.randint(1, longest // 5))
        else:
            prompt = extend(*rng.choice(openings), rng.randint(1, longest // rng.choice([2, 8])))
        if prompt[0] < longest:
            recent = recent[-5:] + [prompt]
        yield prompt


class Waves:
    """Arrival times in waves, chosen so that no arrival falls on a step boundary.

    A wave's first request finds the engine idle and so fixes the phase of the step grid.
    The others avoid that phase and arrive while some request must still be generating.
    Each wave draws its mean gap from `gaps_ms`. An arrival starts a new wave early with chance `break_chance`.
    """

    def __init__(self, rng: random.Random, gaps_ms: list[float], break_chance: float, step_ms: int = STEP_MS) -> None:
        self.rng, self.gaps_ms, self.break_chance, self.step_ms = rng, gaps_ms, break_chance, step_ms
        self.now = self.wave_start = self.busy_until = self.idle_by = 0
        self.mean_gap = gaps_ms[0]

    def add_work(self, prompt: int, generated: int, most_per_step: int) -> None:
        """Counts the work of the request that arrived at `now`."""
        self.busy_until = max(self.busy_until, self.now + self.step_ms * ceil_div(generated, most_per_step))
        # A generous guess; the recorder refuses the case if it ever leads to a tie.
        self.idle_by = max(self.idle_by, self.now) + self.step_ms * (generated + prompt // 16 + 4)

    def advance(self) -> None:
        """Moves `now` to the next arrival."""
        self.now += 1 + int(self.rng.expovariate(1 / self.mean_gap))
        self.now += (self.now - self.wave_start) % STEP_MS == 0
        if self.now >= self.busy_until or self.rng.random() < self.break_chance:
            self.now = self.wave_start = self.idle_by = max(self.now, self.idle_by) + self.rng.randint(1, 500)
            self.mean_gap = self.rng.choice(self.gaps_ms)


def write_case(out: Path, name: str, settings: Row, trace: list[Row], config: Row | None = None) -> None:
    folder = out / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "case.json").write_text(json.dumps(settings, indent=2) + "\n", newline="\n")
    lines = (json.dumps(row, separators=(",", ":")) + "\n" for row in trace)
    (folder / "trace.jsonl").write_text("".join(lines), newline="\n")
    if config:
        indent = 2 if "sglang_version" in settings else None  # as in the committed cases
        (folder / "config.json").write_text(json.dumps(config, indent=indent) + "\n", newline="\n")


def command_line(*, has_named: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Write case.json, trace.jsonl and any config.json for each case.")
    parser.add_argument("out", type=Path)
    if has_named:
        parser.add_argument("--named", action="store_true", help="write the named cases")
    parser.add_argument(
        "--random", type=int, default=0, required=not has_named, metavar="N", help="write the cases of N seeds"
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the first random case")
    return parser


def write_cases(
    args: argparse.Namespace, named: Iterable[Case | ModernCase], random_case: Callable[[int], Case | ModernCase]
) -> None:
    """Writes the cases that the parsed `command_line` asks for."""
    seeds = range(args.seed, args.seed + args.random)
    for case in itertools.chain(named if vars(args).get("named") else (), map(random_case, seeds)):
        write_case(args.out, *case)
