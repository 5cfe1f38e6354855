"""Write the inputs of the cases with data parallelism, for record_ranks.py. Needs no vLLM.

Usage: python make_rank_cases.py OUT_DIR [--named] [--random N --seed FIRST_SEED]
"""

from __future__ import annotations

import random

from case_tools import ModernCase, command_line, write_cases
from make_cases import random_trace
from named_cases import BASE, req
from tiny_models import gpt_oss, llama


def idle_rank_case() -> ModernCase:
    settings = BASE | {
        "description": "An idle rank waits for its dummy batch, so it plans a step later than the others.",
        "num_gpu_blocks": 200,
        "async_scheduling": True,
        "data_parallel_size": 2,
        "api_server_count": 1,
    }
    trace = [req(0, 20, 30, 1), req(44, 20, 3, 2), req(56, 20, 2, 3), req(123, 30, 2, 4), req(215, 9, 4, 5)]
    return "ranks_idle_async", settings, trace, gpt_oss(32)


def random_case(seed: int) -> ModernCase:
    """Every fourth case has a dense model, whose ranks are independent. Only those cases use async scheduling."""
    rng, is_dense = random.Random(f"ranks {seed}"), seed % 4 == 3
    settings = BASE | {
        "description": f"Random multi-turn traffic on tight pools, seed {seed}.",
        "num_gpu_blocks": rng.randint(17, 30) if is_dense else rng.randint(35, 60),
        "max_num_seqs": rng.choice([3, 8]),
        "max_num_batched_tokens": rng.choice([48, 128]),
        "async_scheduling": is_dense,
        "data_parallel_size": rng.choice([2, 4]),
        "api_server_count": 1,
    }
    if not is_dense:
        settings |= {"dp_sync_interval": rng.choice([16, 5]), "prefill_schedule_interval": 1 + seed % 3}
    trace = random_trace(rng, settings, 60, [0.3, 0.1, 1.5, 8.0])
    for index, row in enumerate(trace):  # a different fraction for each, so that none arrives as a step ends
        row["timestamp"] += index / 64
    return f"ranks_{seed:04d}", settings, trace, llama() if is_dense else gpt_oss(32)


if __name__ == "__main__":
    write_cases(command_line().parse_args(), [idle_rank_case()], random_case)
