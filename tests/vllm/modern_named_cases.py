"""The named cases for hybrid pools, speculation and pipelines, one rule each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from case_tools import ModernCase, Row
from named_cases import BASE, req, request
from tiny_models import gemma3, gpt_oss, llama, llama4, mistral, nemotron_h, qwen3_next


def both(name: str, about: str, model: Row, trace: list[Row], **more: Any) -> list[ModernCase]:
    """The sync and the async form. Sync pipelines with speculation are out of scope."""
    settings = BASE | {"num_gpu_blocks": 200} | more | {"description": about}
    cases = [(f"{name}_async", settings | {"async_scheduling": True}, trace, model)]
    if not {"speculative_config", "pipeline_parallel_size"} <= more.keys():
        cases.append((name, settings, trace, model))
    return cases


def fork(at: int, shared: int, prompt: int, output: int, text: int) -> Row:
    """A prompt that opens with `shared` tokens of text 1 and goes on with another text."""
    opening = req(at, shared, output, 1)["hash_ids"]
    rest = req(at, prompt, output, text)["hash_ids"][len(opening) :]
    return request(at, prompt, output, opening + rest)


def drafting(method: str, tokens: int = 3, **more: Any) -> Row:
    return {"speculative_config": {"method": method, "num_speculative_tokens": tokens, **more}}


def accepts(row: Row, *accepted: int) -> Row:
    return row | {"accepted": list(accepted)}


SIBLINGS = [fork(0, 96, 200, 2, 2), fork(301, 96, 190, 2, 3), fork(602, 96, 180, 2, 4)]
DROP = {"disable_lookahead_block_hashes": True}


def window_cases() -> Iterator[ModernCase]:
    yield from both(
        "sliding_frees_blocks",
        "Blocks that have left the window return to the pool, in prefill and in decode.",
        gpt_oss(32), [req(0, 150, 30, 1)], max_num_batched_tokens=48,
    )
    yield from both(
        "sliding_everywhere",
        "With every layer sliding, a pool shorter than the sequence is enough.",
        mistral(40), [req(0, 230, 20, 1), req(1, 60, 10, 2), req(602, 230, 2, 1)],
        max_num_batched_tokens=32, num_gpu_blocks=12,
    )
    yield from both(
        "sliding_prompt_end",
        "Only the window at a prompt's end is cached: equal and longer prompts hit, shorter miss.",
        gpt_oss(32),
        [req(0, 160, 2, 1), req(101, 160, 2, 1), req(202, 230, 2, 1), req(303, 100, 2, 1)],
    )
    yield from both(
        "sliding_junction",
        "Of three prompts with one opening, the second misses and marks it, and the third hits.",
        gpt_oss(32), SIBLINGS,
    )
    yield from both(
        "sliding_retention_interval", "A window is also cached at every multiple of the interval.",
        gpt_oss(24), SIBLINGS, prefix_cache_retention_interval=64,
    )
    yield from both(
        "sliding_retention_dense", "An interval of one block caches them all, and the second hits.",
        gpt_oss(32), SIBLINGS, prefix_cache_retention_interval=16,
    )
    yield from both(
        "sliding_admission",
        "Admission asks for a window and the tokens in flight, not for the whole prompt.",
        gpt_oss(32), [req(0, 20, 25, 1), req(1, 240, 2, 2)],
        max_num_batched_tokens=32, num_gpu_blocks=28,
    )
    yield from both(
        "sliding_admission_after_hit",
        "After a long hit the whole-prompt test asks too little, and the chunk's own test refuses.",
        mistral(32), [req(0, 161, 30, 1), req(93, 250, 2, 1)],
        max_num_batched_tokens=48, num_gpu_blocks=11, watermark=0.5,
    )
    yield from both(
        "sliding_evicted_first",
        "Groups are released in order, so the window is evicted first and the whole hit is lost.",
        gpt_oss(32), [req(0, 70, 1, 1), req(101, 40, 1, 2), req(202, 70, 1, 1)],
        max_model_len=80, num_gpu_blocks=12,
    )
    yield from both(
        "sliding_preemption",
        "A victim starts over: its prompt's window is evicted, and no later one was cached.",
        gpt_oss(16), [req(0, 10, 75, 1), req(1, 36, 70, 2)],
        max_model_len=112, max_num_batched_tokens=16, num_gpu_blocks=16,
    )
    yield from both(
        "sliding_groups",
        "Eleven sliding and two full layers make seven groups, each taking its own blocks.",
        gemma3(32, layers=13), [req(0, 100, 20, 1), req(1, 40, 5, 2), req(302, 120, 2, 1)],
    )
    yield from both(
        "hybrid_manager_off", "With the hybrid manager off, sliding layers are stored as full.",
        gpt_oss(32), SIBLINGS, disable_hybrid_kv_cache_manager=True,
    )
    yield from both(
        "chunked_frees_blocks", "A chunk's blocks all return to the pool when the chunk is past.",
        llama4(64), [req(0, 150, 50, 1)], max_num_batched_tokens=48,
    )
    yield from both(
        "chunked_hit",
        "A hit needs only its own chunk's blocks, and none at all on a chunk's boundary.",
        llama4(64),
        [req(0, 100, 1, 1), req(101, 100, 1, 1), req(202, 112, 1, 2), req(303, 100, 1, 1)],
        max_model_len=128, num_gpu_blocks=33,
    )


def state_cases() -> Iterator[ModernCase]:
    yield from both(
        "state_decode",
        "The block grows to 64 tokens. State moves to a new block at each boundary.",
        qwen3_next(), [req(0, 50, 90, 1)],
    )
    yield from both(
        "state_aligned_chunks",
        "Chunks end on block boundaries; a prompt that cannot reach one holds up the queue.",
        nemotron_h(), [req(0, 10, 9, 1), req(1, 230, 2, 2), req(2, 70, 2, 3), req(3, 5, 2, 4)],
        max_num_batched_tokens=80,
    )
    yield from both(
        "state_budget_below_block",
        "With a budget smaller than a block, chunks advance within it and stop at its end.",
        qwen3_next(), [req(0, 150, 3, 1), req(201, 150, 3, 1)], max_num_batched_tokens=40,
    )
    yield from both(
        "state_realigns",
        "A chunk that starts inside a block stops at its end, even if the rest would fit.",
        qwen3_next(), [req(0, 4, 2, 1), req(1, 230, 2, 2)], long_prefill_token_threshold=40,
    )
    prompt_ends = [req(0, 200, 2, 1), req(101, 200, 2, 1), req(202, 250, 2, 1), req(303, 150, 2, 1)]
    yield from both(
        "state_checkpoint",
        "The last chunk takes an extra block for the state at the prompt's last boundary.",
        qwen3_next(), prompt_ends,
    )
    yield from both(
        "state_no_checkpoint",
        "A kernel that cannot save a checkpoint splits the prompt at its last boundary instead.",
        qwen3_next(), prompt_ends, gdn_prefill_backend="triton",
    )
    yield from both(
        "state_junction",
        "The second prompt with a shared opening stops there to save its state for the third.",
        nemotron_h(), SIBLINGS,
    )
    yield from both(
        "state_retention_dense", "With an interval, every chunk may save a checkpoint.",
        nemotron_h(), SIBLINGS, prefix_cache_retention_interval=32, max_num_batched_tokens=128,
    )
    yield from both(
        "state_same_pass",
        "A state cached in this very pass cannot be hit yet, and the queue waits for it.",
        nemotron_h(), [req(0, 4, 5, 1), req(1, 70, 2, 2), req(2, 90, 2, 2), req(3, 5, 2, 3)],
    )
    yield from both(
        "state_no_prefix_caching",
        "Without prefix caching a request keeps one block per state group, and chunks are free.",
        qwen3_next(), [req(0, 10, 9, 1), req(1, 200, 40, 2)],
        enable_prefix_caching=False, max_num_batched_tokens=80,
    )
    yield from both(
        "state_preemption",
        "A step over a boundary needs a block in every group, and may preempt to get them.",
        nemotron_h("M*M-M*M-M"), [req(0, 20, 60, 1), req(1, 40, 60, 2), req(2, 10, 60, 3)],
        max_model_len=128, num_gpu_blocks=18,
    )


def speculation_cases() -> Iterator[ModernCase]:
    pair = [accepts(req(0, 30, 20, 1), 2, 0, 3), accepts(req(1, 14, 20, 2), 1)]
    yield from both(
        "spec_eagle", "Drafts are verified and rolled back; the drafter needs slots beyond them.",
        llama(), pair, **drafting("eagle3"),
    )
    yield from both(
        "spec_ngram", "N-gram drafts need no slots beyond those verified.",
        llama(), pair, **drafting("ngram"),
    )
    yield from both(
        "spec_token_budget", "Drafts are charged to the budget, and the last request's are cut.",
        llama(), [accepts(req(at, 3, 14, at + 1), 3, 1, 2) for at in range(4)],
        max_num_batched_tokens=10, **drafting("eagle3"),
    )
    yield from both(
        "spec_max_tokens", "Tokens past the limit are dropped; async may run a step for nothing.",
        llama(),
        [accepts(req(0, 10, 7, 1), 3), accepts(req(201, 10, 3, 2), 0), req(402, 10, 1, 3)],
        **drafting("eagle3"),
    )
    yield from both(
        "spec_max_model_len", "Drafts and slots stop short of max_model_len.",
        llama(), [accepts(req(0, 54, 30, 1), 0, 1), accepts(req(201, 58, 30, 2), 3)],
        max_model_len=64, **drafting("eagle3"),
    )
    yield from both(
        "spec_padding",
        "A prompt with one token left is padded to a decode's size, unless a prefill is running.",
        llama(),
        [req(0, 33, 1, 1), accepts(req(101, 33, 9, 1), 2), req(302, 170, 1, 2), req(305, 33, 2, 1)],
        max_num_batched_tokens=64, **drafting("eagle3"),
    )
    blocks = [req(0, 70, 2, 1), req(101, 70, 2, 1), fork(202, 48, 70, 2, 2), req(303, 64, 2, 1)]
    yield from both(
        "spec_block_identity", "A block hits only if the token after it is equal too.",
        llama(), blocks, **drafting("eagle3"),
    )
    yield from both(
        "spec_dropped_block", "Without lookahead hashes, every hit gives up its last block.",
        llama(), blocks, **drafting("eagle3", **DROP),
    )
    yield from both(
        "spec_preemption", "A victim loses its drafts, but keeps the tokens that were in flight.",
        llama(), [accepts(req(0, 30, 50, 1), 3, 1), accepts(req(1, 28, 50, 2), 2, 3, 0)],
        num_gpu_blocks=8, max_model_len=96, **drafting("eagle3"),
    )
    long_pair = [accepts(req(0, 100, 40, 1), 3, 0, 2), accepts(req(501, 140, 20, 1), 1, 3)]
    yield from both(
        "spec_sliding", "The drafter's layer changes the groups. Windows move on settled tokens.",
        gpt_oss(32, layers=4), long_pair, **drafting("eagle3"),
    )
    yield from both(
        "spec_chunked", "A drafter turns the hybrid manager off for chunked attention.",
        llama4(64), long_pair, **drafting("eagle3"),
    )
    yield from both(
        "spec_state", "Each state group holds one more block for every draft token.",
        qwen3_next(), long_pair, **drafting("mtp", 2),
    )
    resent = [req(0, 200, 2, 1), req(101, 200, 2, 1), req(202, 128, 2, 2), req(303, 128, 2, 2)]
    for name, model, method in ("sliding", gpt_oss(32), "eagle3"), ("state", nemotron_h(), "mtp"):
        yield from both(
            f"spec_{name}_dropped_block", "Other groups cache a block earlier to meet the drop.",
            model, resent, **drafting(method, **DROP),
        )


def pipeline_cases() -> Iterator[ModernCase]:
    yield from both(
        "pipeline_one_request", "Chunks follow one another closely; a decode waits for its token.",
        llama(), [req(0, 200, 4, 1)], max_num_batched_tokens=48, pipeline_parallel_size=4,
    )
    yield from both(
        "pipeline_micro_batches",
        "Requests stay in the micro-batch that admitted them; nothing evens the batches out.",
        llama(), [req(at, 10, 8, at + 1) for at in (0, 1, 2, 3, 4, 5, 47)],
        pipeline_parallel_size=2,
    )
    yield from both(
        "pipeline_token_budget", "Only the token budget moves a decode to another micro-batch.",
        llama(), [req(0, 100, 9, 1), *(req(at, 7, 9, at + 1) for at in range(1, 8))],
        max_num_batched_tokens=16, pipeline_parallel_size=3,
    )
    yield from both(
        "pipeline_preemption",
        "A victim with a batch in flight is passed over in the queue until that is delivered.",
        llama(),
        [req(0, 30, 12, 1), req(1, 100, 3, 2), req(2, 8, 3, 3)],
        num_gpu_blocks=9, max_model_len=128, max_num_batched_tokens=16,
        scheduler_reserve_full_isl=False, pipeline_parallel_size=4,
    )
    yield from both(
        "pipeline_sliding", "A window's blocks are kept until the batches in flight have landed.",
        gpt_oss(32), [req(0, 240, 4, 1)], max_num_batched_tokens=32, pipeline_parallel_size=3,
    )
    yield from both(
        "pipeline_speculation", "Drafts in a pipeline, with a step for a finished request.",
        llama(), [accepts(req(0, 40, 9, 1), 3), accepts(req(1, 20, 12, 2), 0, 2)],
        pipeline_parallel_size=2, **drafting("eagle3"),
    )
    yield from both(
        "pipeline_last_pass",
        "One more pass follows the last finish, and shifts the next arrival's place in the queue.",
        llama(),
        [accepts(row, 3) for row in (req(0, 40, 5, 1), req(4, 8, 3, 2), req(71, 8, 3, 3))],
        max_num_batched_tokens=16, pipeline_parallel_size=2, **drafting("eagle3"),
    )


def named_cases() -> list[ModernCase]:
    return [*window_cases(), *state_cases(), *speculation_cases(), *pipeline_cases()]
