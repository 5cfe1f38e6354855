"""The named cases, each of which isolates one of vLLM's rules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import case_tools
from case_tools import TRACE_BLOCK_SIZE, Case, Row, text_ids

BASE: Row = {
    "description": "",
    "vllm_version": "0.33.0",
    "trace_block_size": TRACE_BLOCK_SIZE,
    "block_size": 16,
    "num_gpu_blocks": 64,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 256,
    "max_model_len": 256,
    "enable_prefix_caching": True,
    "enable_chunked_prefill": True,
    "long_prefill_token_threshold": 0,
    "policy": "fcfs",
    "async_scheduling": False,
    "watermark": 0.0,
    "scheduler_reserve_full_isl": True,
}


def request(at: int, prompt: int, output: int, ids: list[int], priority: int = 0) -> Row:
    return case_tools.request(at, prompt, output, ids, priority=priority)


def req(at: int, prompt: int, output: int, text: int, priority: int = 0) -> Row:
    """A request whose prompt is the first `prompt` tokens of text number `text`."""
    return request(at, prompt, output, text_ids(text, prompt), priority)


def named_cases() -> Iterator[Case]:
    """Small cases, one behaviour each. Every one comes in a sync and an async form."""

    def both(name: str, description: str, trace: list[Row], **settings: Any) -> Iterator[Case]:
        settings = BASE | settings | {"description": description}
        yield name, settings, trace
        yield f"{name}_async", settings | {"async_scheduling": True}, trace

    yield from both(
        "plain_batching",
        "Requests join and leave a running batch; the engine goes idle and wakes again.",
        [req(0, 20, 5, 1), req(3, 33, 3, 2), req(14, 8, 1, 3), req(47, 5, 2, 4),
         req(205, 16, 2, 5), req(306, 8, 1, 6), req(307, 8, 1, 7), req(309, 8, 1, 8)],
    )
    yield from both(
        "chunked_prefill",
        "A long prompt is computed in pieces beside a decoding request.",
        [req(0, 10, 8, 1), req(5, 200, 3, 2)],
        max_num_batched_tokens=64,
    )
    yield from both(
        "token_budget",
        "Queued prompts fill the token budget exactly; the last one admitted is cut short.",
        [req(0, 4, 6, 1), req(1, 30, 3, 2), req(2, 30, 3, 3), req(3, 30, 3, 4), req(4, 30, 3, 5)],
        max_num_batched_tokens=48,
    )
    yield from both(
        "max_num_seqs",
        "Two seats: a queued request starts only when another has left.",
        [req(0, 10, 4, 1), req(1, 10, 2, 2), req(2, 10, 3, 3), req(3, 10, 1, 4), req(4, 10, 2, 5)],
        max_num_seqs=2,
    )
    yield from both(
        "prefix_hit",
        "Only whole blocks hit, and only when everything before them is equal too.",
        [req(0, 70, 2, 1), req(101, 100, 2, 1), req(202, 40, 2, 1),
         request(303, 60, 2, [100, 900, 102, 103])],
    )
    yield from both(
        "whole_prompt_cached",
        "A fully cached prompt recomputes its last block; one token longer and it need not.",
        [req(0, 64, 2, 1), req(101, 64, 2, 1), req(202, 65, 2, 1)],
    )
    yield from both(
        "same_step_prefix",
        "A request hits blocks that its neighbour is computing in the very same step.",
        [req(0, 4, 4, 1), req(1, 70, 2, 2), req(2, 90, 2, 2)],
    )
    yield from both(
        "lru_eviction",
        "Unhashed blocks are reused first, then the oldest cached ones, tail before head.",
        [req(0, 50, 1, 1), req(101, 50, 1, 2), req(202, 50, 1, 1), req(303, 50, 1, 3),
         req(404, 50, 1, 1), req(505, 50, 1, 2)],
        num_gpu_blocks=9, max_model_len=128,
    )
    yield from both(
        "preempt_and_resume",
        "The newest request is preempted and later hits its own blocks, generated ones included.",
        [req(0, 30, 28, 1), req(1, 28, 30, 2), req(2, 10, 30, 3)],
        num_gpu_blocks=8, max_model_len=96,
    )
    yield from both(
        "priority_preemption",
        "The least urgent request is preempted even though it was already in this step's batch.",
        [req(0, 20, 30, 1, 5), req(1, 30, 20, 2, 0), req(2, 40, 4, 3, 3), req(3, 28, 20, 4, 1)],
        num_gpu_blocks=7, max_model_len=96, policy="priority",
    )
    yield from both(
        "no_chunked_prefill",
        "A prompt that exceeds the remaining budget waits and holds up a short one behind it.",
        [req(0, 10, 6, 1), req(1, 100, 2, 2), req(2, 60, 2, 3), req(3, 5, 2, 4)],
        enable_chunked_prefill=False, max_num_batched_tokens=128, max_model_len=128,
    )
    yield from both(
        "long_prefill_threshold",
        "Chunks are capped, except while a request has the engine to itself.",
        [req(0, 240, 2, 1), req(5, 100, 2, 2), req(303, 200, 2, 3)],
        long_prefill_token_threshold=32, max_num_batched_tokens=96,
    )
    yield from both(
        "max_model_len_cap",
        "Generation stops when prompt plus output reaches max_model_len.",
        [req(0, 60, 20, 1), req(1, 63, 5, 2), req(2, 61, 3, 3)],
        max_model_len=64,
    )
    yield from both(
        "watermark",
        "Admission leaves headroom, unless nothing is running.",
        [req(0, 70, 4, 1), req(1, 20, 3, 2), req(2, 140, 2, 3)],
        num_gpu_blocks=10, max_model_len=144, watermark=0.3,
    )
    for reserve, name, description in [
        (True, "reserve_full_prompt", "A prompt is admitted only when all of it would fit."),
        (False, "reserve_first_chunk", "A prompt is admitted on its first chunk, then preempted."),
    ]:
        yield from both(
            name, description, [req(0, 60, 12, 1), req(1, 110, 2, 2)],
            num_gpu_blocks=10, max_model_len=128, max_num_batched_tokens=32,
            scheduler_reserve_full_isl=reserve,
        )
    yield from both(
        "no_prefix_caching",
        "Without prefix caching equal prompts share nothing and a resumed request starts over.",
        [req(0, 30, 24, 1), req(1, 30, 24, 1)],
        num_gpu_blocks=6, max_model_len=64, enable_prefix_caching=False,
    )


def corner_cases() -> Iterator[Case]:
    """Small cases for rules that random traffic seldom or never reaches."""

    def one(name: str, description: str, trace: list[Row], **settings: Any) -> Case:
        return f"corner_{name}", BASE | settings | {"description": description}, trace

    def pool(usable: int) -> Row:
        return {"num_gpu_blocks": usable + 1, "max_model_len": usable * BASE["block_size"]}

    yield one(
        "duplicate_blocks",
        "Of two equal cached blocks the older is hit, although only the newer is in use.",
        [req(0, 32, 1, 1), req(101, 32, 6, 1), req(115, 40, 2, 1)],
    )
    yield one(
        "threshold_without_chunking",
        "The long-prefill cap splits prompts even when chunked prefill is off.",
        [req(0, 10, 6, 1), req(1, 100, 2, 2)],
        enable_chunked_prefill=False, long_prefill_token_threshold=32,
    )
    yield one(
        "self_preemption",
        "After a request preempts itself, those behind it are still scheduled.",
        [req(0, 64, 2, 1, 2), req(1, 32, 3, 2, 0), req(2, 8, 3, 3, 1)],
        **pool(6), policy="priority", max_num_batched_tokens=48, long_prefill_token_threshold=32,
    )
    yield one(
        "victim_refund",
        "A victim dropped from the batch gives its tokens back to the budget.",
        [req(0, 32, 3, 1, 2), req(1, 64, 1, 2, 0), req(2, 79, 1, 3, 0)],
        **pool(5), policy="priority", max_num_batched_tokens=32, long_prefill_token_threshold=16,
        scheduler_reserve_full_isl=False,
    )
    yield one(
        "refund_comes_too_late",
        "The request that caused a preemption does not get the refunded tokens.",
        [req(0, 48, 2, 1, 2), req(1, 79, 1, 2, 1)],
        **pool(5), policy="priority", max_num_batched_tokens=32, scheduler_reserve_full_isl=False,
    )
    yield one(
        "uncomputed_blocks_hit",
        "A victim dropped from the batch later hits blocks that were never computed.",
        [req(0, 170, 2, 1, 5), req(1, 16, 2, 2, 0)],
        **pool(11), policy="priority", max_num_batched_tokens=64, long_prefill_token_threshold=48,
    )
    yield one(
        "empty_pass_preempts",
        "A pass schedules nothing but preempts; the next step's line reports it.",
        [req(0, 31, 3, 1), req(1, 40, 1, 2)],
        **pool(4), async_scheduling=True, long_prefill_token_threshold=16,
        scheduler_reserve_full_isl=False,
    )
    yield one(
        "finish_while_preempted",
        "A request is preempted while its last token is in flight, and finishes in the queue.",
        [req(0, 30, 4, 1), req(1, 31, 1, 2)],
        **pool(4), async_scheduling=True,
    )
    yield one(
        "cached_on_delivery",
        "A block filled by a request's last step is cached on delivery, so it outlives others.",
        [req(0, 33, 1, 1), req(101, 14, 3, 2), req(202, 20, 1, 3), req(303, 33, 1, 1)],
        **pool(4), async_scheduling=True,
    )
