"""Write the inputs of the cases with speculation, state layers or sliding windows. Needs no SGLang.

Usage: python make_modern_cases.py OUT_DIR --random N [--seed FIRST_SEED] [--family NAME...]
"""

from __future__ import annotations

import random
import sys
from functools import partial
from pathlib import Path

from make_cases import random_settings, random_trace

sys.path.append(str(Path(__file__).parents[1] / "vllm"))
import tiny_models
from case_tools import ModernCase, Row, ceil_div, command_line, write_cases

FAMILIES = ["eagle", "state", "state_eagle", "window", "window_eagle"]


def with_states(rng: random.Random, settings: Row) -> Row:
    """States are saved at multiples of 64 tokens, so these texts are longer."""
    page = settings["page_size"]
    settings["context_length"] = rng.randint(700, 1500)
    settings["chunked_prefill_size"] = page * ceil_div(rng.choice([48, 100, 256, 300, 2048]), page)
    settings["max_total_tokens"] = page * int(settings["context_length"] * rng.uniform(1.2, 5) / page)
    settings["max_running_requests"] = rng.choice([3, 6, 12])
    settings["enable_mixed_chunk"] &= settings["disable_radix_cache"]  # not modelled with a cache
    overlap, buffered = not settings["disable_overlap_schedule"], page > 1
    each = 1 if settings["disable_radix_cache"] else 5 if overlap else 4 if buffered else 3
    settings["max_mamba_cache_size"] = each * settings["max_running_requests"] + rng.choice([0, 0, 3, 40])
    return tiny_models.qwen3_next()


def with_window(rng: random.Random, settings: Row) -> Row:
    page, window = settings["page_size"], rng.choice([32, 64, 128])
    settings["context_length"] = rng.randint(600, 1200)
    settings["chunked_prefill_size"] = page * ceil_div(rng.choice([64, 100, 256, 300]), page)
    settings["max_total_tokens"] = page * int(settings["context_length"] * rng.uniform(1.5, 5) / page)
    settings["swa_full_tokens_ratio"] = rng.choice([0.8, 0.8, 0.5, 1.0])
    return tiny_models.gpt_oss(window, layers=2)


def random_case(family: str, seed: int) -> ModernCase:
    rng = random.Random(f"{family} {seed}")
    settings = random_settings(rng, seed) | {"description": f"Random traffic of the family {family}, seed {seed}."}
    config: Row = {}  # the recorder has a default model
    if family != "eagle":
        config = (with_states if family.startswith("state") else with_window)(rng, settings)
        settings["max_prefill_tokens"] = 16384
    steps = rng.choice([1, 2, 3, 5]) if family.endswith("eagle") else 0
    if steps:
        settings |= {
            "enable_mixed_chunk": False,
            "speculative_algorithm": "EAGLE",
            "speculative_num_steps": steps,
            "speculative_eagle_topk": 1,
            "speculative_num_draft_tokens": steps + 1,
        }
    typical_output = rng.choice([15, 40, 90] if family == "eagle" else [15, 60, 150])
    settings["schedule_conservativeness"] = rng.choice([0.05, 0.1, 0.3, 1.0])
    if seed % 6 in (0, 3, 5):
        settings["max_tokens"] = int(typical_output * rng.choice([0.8, 1.2, 2.0]))
    longest_prompt = int(rng.choice([0.3, 0.6, 0.9]) * settings["context_length"])
    trace = random_trace(rng, settings, rng.randint(25, 40), longest_prompt, typical_output, [0.1, 0.3, 1.0], 1 + steps)
    for row in trace if steps else ():
        row["accepted"] = [rng.randint(0, steps) for _ in range(rng.randint(1, 5))]
    return f"{family}_{seed:04d}", settings, trace, config


if __name__ == "__main__":
    parser = command_line(has_named=False)
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=FAMILIES, help="write N cases of each")
    args = parser.parse_args()
    for family in args.family:
        write_cases(args, (), partial(random_case, family))
