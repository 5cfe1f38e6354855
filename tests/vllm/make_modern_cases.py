"""Write the inputs of the cases with hybrid caches, speculation and pipelines. Needs no vLLM.

Usage: python make_modern_cases.py OUT_DIR [--named] [--random N --seed FIRST_SEED]
"""

from __future__ import annotations

import random
from dataclasses import dataclass

import tiny_models
from case_tools import ModernCase, Row, ceil_div, command_line, write_cases
from make_cases import random_trace
from modern_named_cases import named_cases
from named_cases import BASE

FAMILIES = ["llama", "gpt_oss", "qwen3_next", "gemma3", "nemotron_h", "llama4", "mistral"]


@dataclass(frozen=True)
class Model:
    """A config.json, and just enough of its layout to size a pool that vLLM will accept."""

    config: Row
    block: int  # after any raise to fit a state, with prefix caching on
    full_groups: int  # at most, with a drafter's layer or without
    local_groups: int = 0
    reach: int = 0  # of a window or chunk, in tokens
    state_groups: int = 0


def random_model(rng: random.Random, family: str, has_drafter: bool) -> Model:
    block = rng.choice([16, 16, 32])
    window = rng.choice([block, 2 * block, 2 * block + 1, rng.randint(10, 5 * block)])
    if family == "gpt_oss":
        return Model(tiny_models.gpt_oss(window), block, 1, 1, window)
    if family == "gemma3":
        groups = 4 if has_drafter else 6
        return Model(tiny_models.gemma3(window, layers=13), block, 1, groups, window)
    if family == "gemma4":
        return Model(tiny_models.gemma4(window, rng.choice([32, 128])), block, 1, 1, window)
    if family == "mistral":
        return Model(tiny_models.mistral(window), block, 0, 1, window)
    if family == "llama4":
        chunk = block * rng.randint(2, 5)
        return Model(tiny_models.llama4(chunk), block, 1, 0 if has_drafter else 3, chunk)
    if family == "qwen3_next":
        return Model(tiny_models.qwen3_next(), 64, 1, state_groups=2 if has_drafter else 3)
    if family == "nemotron_h":
        size, block = rng.choice([(8, 32), (16, 48)])
        return Model(tiny_models.nemotron_h("M-M*-M*M", size), block, 1, state_groups=2)
    return Model(tiny_models.llama(), block, 1)


def blocks_for_one_request(model: Model, settings: Row) -> int:
    block = model.block if settings["enable_prefix_caching"] else min(model.block, 48)
    depth = settings.get("pipeline_parallel_size", 1) + settings["async_scheduling"]
    drafts = settings.get("speculative_config", {}).get("num_speculative_tokens", 0)
    longest = settings["max_model_len"]
    local = min(model.reach + depth * settings["max_num_batched_tokens"], longest)
    return (
        model.full_groups * ceil_div(longest, block)
        + model.local_groups * (ceil_div(local, block) + 1)
        + model.state_groups * (3 + drafts)
    )


def random_features(rng: random.Random, seed: int, family: str) -> Row:
    """The family and the main switches follow the seed, so that a short run covers them."""
    features: Row = {"async_scheduling": seed % 5 not in (0, 3)}
    speculates = seed % 2 == 1
    if (seed % 3 == 2 or (family == "llama" and not speculates)) and (
        features["async_scheduling"] or not speculates
    ):
        features["pipeline_parallel_size"] = rng.randint(2, 4)
    if speculates:
        own = "mtp" if family in ("qwen3_next", "nemotron_h") else "eagle3"
        method = rng.choice([own, own, own, "ngram"])
        wanted: Row = {"method": method, "num_speculative_tokens": rng.randint(1, 4)}
        if method != "ngram" and family != "mistral" and rng.random() < 0.25:
            wanted["disable_lookahead_block_hashes"] = True
        features["speculative_config"] = wanted
    return features


def random_case(seed: int, family: str | None = None) -> ModernCase:
    rng = random.Random(f"modern {seed}")
    family = family or FAMILIES[seed % len(FAMILIES)]
    features = random_features(rng, seed, family)
    if family == "gemma4":
        features.pop("speculative_config", None)
    drafting = features.get("speculative_config", {})
    model = random_model(rng, family, drafting.get("method") in ("mtp", "eagle3"))
    block = model.block
    trace_block = rng.choice([16, 16, 24, block, 2 * block])
    max_len = block * rng.randint(8, 16) + rng.choice([0, 0, rng.randrange(block)])
    chunked = bool(model.state_groups) or rng.random() < 0.9
    budget = rng.choice([48, 64, 100, 128, 256, 1024]) if chunked else max_len + rng.randrange(99)
    settings = BASE | features | {
        "description": f"Random multi-turn traffic on a tight pool, {family}, seed {seed}.",
        "trace_block_size": trace_block,
        "block_size": 16 if model.state_groups else block,
        "max_num_seqs": rng.choice([6, 12, 32, 48]),
        "max_num_batched_tokens": budget,
        "max_model_len": max_len,
        "enable_prefix_caching": rng.random() < 0.9,
        "enable_chunked_prefill": chunked,
        "long_prefill_token_threshold": rng.choice([0, 0, 0, 2 * block, rng.randint(20, 120)]),
        "policy": rng.choice(["fcfs", "fcfs", "priority"]),
        "watermark": rng.choice([0.0, 0.0, 0.0, 0.0, 0.05, 0.1]),
        "scheduler_reserve_full_isl": rng.random() < 0.7,
    }
    may_retain = family not in ("llama", "llama4") and settings["enable_prefix_caching"]
    if may_retain and (interval := block * rng.choice([0, 0, 0, 0, 1, rng.randint(2, 4)])):
        settings["prefix_cache_retention_interval"] = interval * (2 if family == "gemma4" else 1)
    least = blocks_for_one_request(model, settings)
    settings["num_gpu_blocks"] = 1 + int(least * rng.uniform(1.0, 3.0))
    count = rng.randint(40, 90)
    trace = random_trace(rng, settings | {"block_size": block}, count, [0.5, 0.2, 1.5, 4.0])
    for row in trace if drafting else ():
        most = drafting["num_speculative_tokens"]
        row["accepted"] = [rng.randint(0, most) for _ in range(rng.randint(1, 5))]
    return f"random_{seed:04d}_{family}", settings, trace, model.config


if __name__ == "__main__":
    parser = command_line()
    parser.add_argument("--family", help="the model family of all random cases; the only way to get gemma4")
    args = parser.parse_args()
    write_cases(args, named_cases(), lambda seed: random_case(seed, args.family))
