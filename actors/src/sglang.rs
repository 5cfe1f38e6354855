//! SGLang's settings, beyond those that both engines share.

use crate::protocol::{Refusal, RequestView};

/// The front end takes no prompt that comes closer than this to the longest sequence.
const PROMPT_MARGIN: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sglang {
    /// `lpm` in place of `fcfs`.
    pub longest_prefix_first: bool,
    pub conservativeness: f64,
    pub mixes_chunks: bool,
    pub second_pool: Option<SecondPool>,
}

/// What a hybrid model keeps beside its full-attention layers' pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecondPool {
    /// A token attends to the `tokens` tokens before it.
    Windows { pages: u32, tokens: u32 },
    /// A request uses a slot for its state, and `tracking` more for earlier states that it may leave in the cache.
    States { slots: u32, tracking: u32 },
}

/// The length at which SGLang ends an answer, in a KV pool of `pool` tokens.
pub fn longest_sequence(
    view: &RequestView,
    ignores_eos: bool,
    (pool, page): (u32, u32),
    context: u32,
) -> Result<u32, Refusal> {
    let prompt = view.prompt_tokens;
    if prompt.saturating_add(PROMPT_MARGIN) > context {
        return Err(Refusal::TooLong);
    }
    let (room, longest) = (
        pool.saturating_sub(prompt.next_multiple_of(page) + page + 1),
        prompt.saturating_add(view.max_tokens).min(context),
    );
    // Admission needs one token more than this limit leaves, unless the answer may end early.
    if room == 0 || (ignores_eos && longest - prompt >= room) {
        return Err(Refusal::PoolTooSmall);
    }
    Ok(longest.min(prompt + room))
}
