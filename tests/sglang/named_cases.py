"""The named cases, each of which isolates one of SGLang's rules."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "vllm"))
from case_tools import TRACE_BLOCK_SIZE, Case, Row, request, text_ids

BASE: Row = {
    "description": "",
    "sglang_version": "1.0.1",
    "trace_block_size": TRACE_BLOCK_SIZE,
    "max_tokens": None,
    "ignore_eos": False,
    "page_size": 1,
    "max_total_tokens": 1024,
    "context_length": 256,
    "max_running_requests": 8,
    "chunked_prefill_size": 256,
    "max_prefill_tokens": 16384,
    "schedule_policy": "fcfs",
    "schedule_conservativeness": 1.0,
    "enable_mixed_chunk": False,
    "disable_radix_cache": False,
    "disable_overlap_schedule": False,
}


def req(at: int, prompt: int, output: int, text: int, **declared: Any) -> Row:
    """A request whose prompt is the first `prompt` tokens of text number `text`."""
    return request(at, prompt, output, text_ids(text, prompt), **declared)


def named_cases() -> Iterator[Case]:
    """Small cases, one behaviour each. Every one comes with overlap and, as `_sync`, without."""

    def both(name: str, description: str, trace: list[Row], **settings: Any) -> Iterator[Case]:
        settings = BASE | settings | {"description": description}
        yield name, settings, trace
        yield f"{name}_sync", settings | {"disable_overlap_schedule": True}, trace

    yield from both(
        "prefill_first",
        "A newcomer's prefill stalls the decodes; the engine goes idle and wakes again.",
        [req(0, 20, 5, 1), req(3, 33, 3, 2), req(14, 8, 1, 3), req(47, 5, 2, 4),
         req(205, 16, 2, 5), req(306, 8, 1, 6), req(307, 8, 1, 7), req(309, 8, 1, 8)],
    )
    yield from both(
        "early_stop",
        "With overlap, a stop before the limit costs one more step and caches the last token.",
        [req(0, 20, 3, 1), req(3, 20, 9, 2), req(204, 10, 1, 3)],
        max_tokens=6,
    )
    yield from both(
        "chunked_prefill",
        "A long prompt's chunks run back to back, and the next prompt fills up the last one.",
        [req(0, 10, 8, 1), req(5, 200, 3, 2), req(6, 100, 2, 3)],
        chunked_prefill_size=64,
    )
    yield from both(
        "no_chunked_prefill",
        "The first prompt may exceed max_prefill_tokens; later ones must stay below it.",
        [req(0, 150, 4, 1), req(1, 60, 2, 2), req(2, 40, 2, 3), req(3, 59, 2, 4)],
        chunked_prefill_size=-1, max_prefill_tokens=100,
    )
    yield from both(
        "mixed_chunk",
        "Decodes ride behind each chunk and are paid for out of its budget.",
        [req(0, 10, 8, 1), req(1, 12, 3, 2), req(25, 200, 3, 3)],
        chunked_prefill_size=64, enable_mixed_chunk=True,
    )
    yield from both(
        "max_running_requests",
        "Two seats: a queued request starts only when another has left.",
        [req(0, 10, 4, 1), req(1, 10, 2, 2), req(2, 10, 3, 3), req(3, 10, 1, 4), req(4, 10, 2, 5)],
        max_running_requests=2,
    )
    yield from both(
        "prefix_hit",
        "A hit is exact to the token, but never includes the prompt's last one.",
        [req(0, 70, 2, 1), req(101, 100, 2, 1), req(202, 40, 2, 1),
         request(303, 60, 2, [100, 900, 102, 103])],
    )
    yield from both(
        "same_step_prefix",
        "Neighbours in a batch compute a shared prefix twice; the copy is freed on delivery.",
        [req(0, 4, 6, 1), req(1, 70, 4, 2), req(2, 90, 4, 2), req(14, 80, 2, 2)],
    )
    yield from both(
        "chunk_hit",
        "A finished chunk is cached at the next pass, before its result is delivered.",
        [req(0, 100, 2, 1), req(1, 110, 2, 1), req(2, 70, 2, 1)],
        chunked_prefill_size=48,
    )
    yield from both(
        "lru_eviction",
        "Whole leaves go, least recently used first, and an answer before its prompt.",
        [req(0, 50, 9, 1), req(201, 50, 2, 2), req(302, 50, 2, 1), req(403, 55, 2, 3),
         req(504, 50, 2, 1), req(605, 50, 2, 2)],
        max_total_tokens=150, context_length=128,
    )
    yield from both(
        "reserve_for_output",
        "Admission leaves room for declared output, and then stays shut until someone leaves.",
        [req(0, 40, 30, 1), req(1, 40, 12, 2), req(2, 40, 5, 3), req(3, 4, 5, 4)],
        max_tokens=100, max_total_tokens=300,
    )
    yield from both(
        "ignore_eos",
        "Requests of exact length count on the memory that shorter ones will give back.",
        [req(0, 100, 5, 1), req(1, 20, 60, 2), req(2, 20, 60, 3), req(3, 20, 60, 4)],
        ignore_eos=True, max_total_tokens=230, context_length=128,
    )
    for scale, name, description in [
        (0.1, "retract_and_resume", "The request with the least output is retracted and requeued."),
        (2.0, "conservative", "The same traffic under a high schedule_conservativeness just waits."),
    ]:
        yield from both(
            name, description,
            [req(0, 20, 50, 1), req(21, 30, 50, 2), req(52, 25, 50, 3), req(93, 60, 50, 4)],
            max_total_tokens=180, context_length=128, schedule_conservativeness=scale,
        )
    yield from both(
        "output_caps",
        "An answer is cut at context_length, or at what the empty pool could hold.",
        [req(0, 113, 30, 1), req(401, 112, 30, 2), req(802, 100, 40, 3)],
        page_size=16, max_total_tokens=160, context_length=136,
    )
    for page in (16, 64):
        yield from both(
            f"page_size_{page}",
            "Hits, chunks and budgets come in whole pages.",
            [req(0, 70, 20, 1), req(1, 10, 4, 2), req(2, 200, 3, 3), req(45, 150, 2, 1),
             req(402, 128, 2, 3), req(503, 129, 2, 3)],
            page_size=page, chunked_prefill_size=128,
        )
    yield from both(
        "lpm",
        "The longest hit goes first; of strangers with one opening, all but the first go last.",
        [req(0, 80, 6, 1), req(21, 50, 2, 2), req(22, 60, 2, 2), req(23, 20, 2, 3),
         req(24, 40, 2, 1), req(25, 90, 2, 1)],
        schedule_policy="lpm", chunked_prefill_size=64,
    )
    yield from both(
        "no_radix_cache",
        "Without the cache equal prompts share nothing and a retracted request starts over.",
        [req(0, 30, 50, 1), req(21, 30, 50, 1)],
        disable_radix_cache=True, max_total_tokens=130, context_length=128,
        schedule_conservativeness=0.1,
    )


def corner_cases() -> Iterator[Case]:
    """Small cases for rules that the ones above do not reach."""

    def one(name: str, description: str, trace: list[Row], **settings: Any) -> Case:
        return f"corner_{name}", BASE | settings | {"description": description}, trace

    yield one(
        "output_clip",
        "No request is charged for more than 4,096 tokens of output.",
        [req(0, 10, 5, 1), req(1, 10, 5, 2), req(2, 10, 5, 3)],
        max_tokens=6000, max_total_tokens=8000, context_length=7000,
    )
    yield one(
        "walk_renews_age",
        "A lookup makes the matched path recent, which changes what is evicted later.",
        [req(0, 30, 1, 4), req(51, 20, 10, 2), req(252, 150, 1, 3), req(253, 40, 50, 3),
         req(554, 200, 1, 4)],
        max_total_tokens=256,
    )
    yield one(
        "split_renews_age",
        "A lookup that splits a node makes the unmatched remainder recent too.",
        [req(0, 20, 1, 3), req(301, 39, 19, 2), req(302, 19, 40, 3)],
        max_total_tokens=112,
    )
    yield one(
        "answer_is_own_leaf",
        "A finished request's answer is evicted separately from its prompt.",
        [req(0, 90, 1, 1), req(602, 30, 30, 2), req(803, 10, 20, 3)],
        max_total_tokens=176, max_tokens=80,
    )
    yield one(
        "queue_refresh",
        "Every 32nd ranking renews the waiting requests' prefixes, the head's last.",
        [req(0, 40, 1, 1), req(201, 45, 1, 2), req(402, 50, 1, 3), req(603, 200, 1, 4),
         req(604, 40, 1, 1), req(605, 45, 1, 2)],
        max_total_tokens=280, chunked_prefill_size=4,
    )
    yield one(
        "long_queue",
        "With over 128 waiting, lpm ranks as fcfs, and only the first 128 are renewed.",
        [req(0, 40, 1, 1), req(201, 45, 1, 2), req(400, 200, 1, 3),
         *(req(401 + i + i // 9, 1, 1, 4) for i in range(128)), req(545, 40, 1, 1)],
        max_total_tokens=250, chunked_prefill_size=4, schedule_policy="lpm",
    )
    yield one(
        "lpm_keeps_order",
        "Under lpm, ties stay as the previous ranking left them.",
        [req(0, 120, 1, 2), req(201, 20, 20, 1), req(202, 10, 1, 3), req(303, 20, 1, 2),
         req(354, 180, 10, 1)],
        max_total_tokens=208, max_running_requests=1, schedule_policy="lpm",
    )
    yield one(
        "lpm_whole_prompt",
        "Under lpm, a fully cached prompt ranks one token short of its length.",
        [req(0, 40, 1, 1), req(101, 8, 4, 2), req(102, 39, 1, 3), req(103, 40, 1, 1),
         request(104, 41, 1, [100, 101, 102]), req(105, 9, 1, 4)],
        schedule_policy="lpm",
    )
    yield one(
        "merge_reopens",
        "Admission reopens when a batch joins an empty running list.",
        [req(0, 40, 30, 1), req(101, 130, 46, 2), req(202, 14, 34, 3)],
        max_total_tokens=224,
    )
    yield one(
        "ratio_decays",
        "Each decode step lowers the ratio, until a request fits that would not have.",
        [req(0, 20, 200, 1), req(1001, 150, 20, 2)],
        max_total_tokens=355,
    )
    yield one(
        "ratio_resets",
        "An idle engine restores the initial ratio.",
        [req(0, 20, 10, 1), req(352, 23, 43, 2), req(353, 4, 38, 3)],
        max_total_tokens=96,
    )
    yield one(
        "ratio_at_most_one",
        "However high schedule_conservativeness is, the ratio starts at no more than 1.",
        [req(0, 20, 100, 1), req(21, 30, 10, 2)],
        max_total_tokens=170, schedule_conservativeness=2.0,
    )
    yield one(
        "exact_requests_ignore_ratio",
        "A running request with ignore_eos is charged all of its remaining output.",
        [req(0, 20, 100, 1, ignore_eos=True), req(21, 30, 10, 2)],
        max_total_tokens=150,
    )
    yield one(
        "admission_is_strict",
        "A request that needs exactly what is left is refused.",
        [req(0, 20, 50, 1, ignore_eos=True), req(21, 30, 10, 2)],
        max_total_tokens=111,
    )
    yield one(
        "spare_page",
        "Each admission must leave one page to spare.",
        [req(0, 50, 19, 1), req(51, 25, 1, 2)],
        page_size=16, max_total_tokens=112,
    )
    yield one(
        "hit_is_not_free",
        "A request's own hit does not count as memory that it could evict.",
        [req(0, 60, 1, 1), req(1, 30, 13, 2), req(22, 150, 2, 1)],
        max_total_tokens=192,
    )
    yield one(
        "projection_shares",
        "In the projection, a shared prefix comes back only when its last user ends.",
        [req(0, 170, 27, 3), req(21, 20, 1, 3)],
        page_size=16, max_total_tokens=224, ignore_eos=True,
    )
    yield one(
        "projection_counts_cut_prompt",
        "The projection charges what is left of a prompt cut in this batch.",
        [req(0, 18, 50, 1), req(201, 30, 40, 2), req(502, 88, 1, 3), req(503, 30, 1, 3)],
        max_total_tokens=128, chunked_prefill_size=32, ignore_eos=True,
    )
    yield one(
        "chunk_parks",
        "A chunk shrinks to the unpromised memory, then waits while decodes run.",
        [req(0, 38, 35, 1), req(21, 170, 1, 2)],
        max_total_tokens=240, chunked_prefill_size=32, ignore_eos=True,
    )
    yield one(
        "chunk_alignment",
        "A prompt's first chunk is cut to whole pages; later ones are not.",
        [req(0, 170, 10, 1), req(72, 130, 1, 2)],
        page_size=16, chunked_prefill_size=64, enable_mixed_chunk=True,
    )
    yield one(
        "budget_in_pages",
        "The chunk budget is charged in whole pages.",
        [req(0, 65, 1, 1), req(1, 10, 1, 2), req(2, 30, 1, 3)],
        page_size=16, chunked_prefill_size=32,
    )
    yield one(
        "prefill_evicts_extra",
        "With pages, a prefill evicts for one more page per request than it has tokens.",
        [req(0, 40, 1, 3), req(51, 25, 17, 2), req(152, 30, 1, 1)],
        page_size=16, max_total_tokens=112,
    )
    yield one(
        "decode_evicts_extra",
        "With pages, a decode evicts for a page per request, needed or not.",
        [req(0, 40, 1, 1), req(353, 60, 8, 2)],
        page_size=16, max_total_tokens=112,
    )
    yield one(
        "decode_postponed",
        "Out of memory while a last token is in flight, the pass waits and retracts nobody.",
        [req(0, 21, 50, 1), req(201, 79, 23, 2)],
        page_size=16, max_total_tokens=176, schedule_conservativeness=0.1,
    )
    yield one(
        "victim_has_longer_prompt",
        "Between equal outputs, the longer prompt is retracted.",
        [req(0, 39, 30, 1), req(1, 19, 40, 2)],
        max_total_tokens=112, chunked_prefill_size=32, schedule_conservativeness=0.1,
    )
    yield one(
        "victim_forgets_output",
        "What a retracted request generated is freed, not cached.",
        [req(0, 30, 170, 1), req(21, 60, 170, 2)],
        page_size=64, max_total_tokens=448, schedule_conservativeness=0.1,
    )
    yield one(
        "retraction_reorders",
        "A retraction leaves the running list in its sorted order.",
        [req(0, 40, 30, 1), req(101, 130, 46, 2), req(202, 10, 30, 3), req(223, 9, 30, 4)],
        max_total_tokens=224, schedule_conservativeness=0.1,
    )
    yield one(
        "last_request_aborted",
        "The only running request is aborted when a waiting chunk holds the rest of the pool.",
        [req(0, 145, 50, 1), req(1, 30, 1, 2)],
        max_total_tokens=208, chunked_prefill_size=16, ignore_eos=True,
    )
    yield one(
        "resumed_pays_in_full",
        "Once readmitted, a request is charged its whole limit for the rest of that pass.",
        [req(0, 24, 53, 1), req(101, 92, 50, 2), req(102, 50, 20, 3), req(605, 19, 8, 4)],
        max_total_tokens=208,
    )
    yield one(
        "admission_shuts",
        "An admission that promises away all memory shuts the queue, as a refusal does.",
        [req(0, 20, 11, 1), req(1, 50, 50, 2), req(102, 10, 1, 3)],
        page_size=16, max_total_tokens=160,
    )
    yield one(
        "mixed_keeps_ratio",
        "A mixed step does not lower the ratio.",
        [req(0, 9, 30, 1), req(21, 20, 50, 4), req(222, 17, 30, 4), req(423, 5, 9, 2),
         req(524, 10, 1, 4)],
        max_total_tokens=128, chunked_prefill_size=16, enable_mixed_chunk=True, max_tokens=40,
    )
    yield one(
        "mixed_without_room",
        "Decodes that find no memory after a prefill sit that step out; nobody is retracted.",
        [req(0, 12, 22, 1), req(101, 40, 23, 2), req(102, 9, 17, 3), req(195, 30, 1, 4)],
        page_size=16, max_total_tokens=160, schedule_conservativeness=0.1, enable_mixed_chunk=True,
    )
