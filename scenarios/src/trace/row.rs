//! One request of a trace, as its file states it, and the checks that apply in every format.

use servesim_sim::{Error, Result, Span};

/// The longest prompt or output that a row may state.
pub const MAX_TOKENS: u32 = 100_000_000;

/// One request. `Reader::read` refills it, so that its vectors are allocated once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// The data row's number, from 0. Skipped rows use up a number too.
    pub index: u64,
    /// The line of the file on which the row starts, from 1.
    pub line: u64,
    /// Nanoseconds from an origin that is fixed within the file; never negative. None in a file without arrivals,
    /// and for a later turn of a session that states no time of its own.
    pub arrival: Option<i64>,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// One id for each block of the prompt, as in the file: not chained. Empty if the file has none.
    pub hash_ids: Vec<u64>,
    /// The prompt's token ids: none, or `input_tokens` of them.
    pub input_ids: Vec<u32>,
    /// The output's token ids: none, or `output_tokens` of them.
    pub output_ids: Vec<u32>,
    /// With speculative decoding, the drafts accepted at each step. The list repeats. Empty if the file does not say.
    pub accepted: Vec<u16>,
    /// The prompt tokens that the real server found in its cache. None in a row with ids, which say more.
    pub cached_tokens: Option<u32>,
    /// The `max_tokens` that the client sent, if the file has it.
    pub max_tokens: Option<u32>,
    pub ignore_eos: Option<bool>,
    pub priority: i32,
    /// Equal for the turns of one conversation.
    pub session: Option<u64>,
    /// The pause after the session's previous turn finishes. A session's first row never has one.
    pub delay: Option<Span>,
    pub measured: Option<Measured>,
}

/// What a real server's client saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measured {
    pub ttft: Span,
    pub e2e: Span,
}

impl Row {
    /// Whether the row identifies its prompt's content, by hash ids or token ids.
    #[inline]
    pub fn has_ids(&self) -> bool {
        !self.hash_ids.is_empty() || !self.input_ids.is_empty()
    }

    #[inline]
    pub fn check_cached_tokens(&self) -> Result<()> {
        let Some(cached) = self.cached_tokens.filter(|cached| *cached > self.input_tokens) else { return Ok(()) };
        Err(Error::new(format!(
            "the row has {cached} cached tokens, but a prompt of only {} tokens",
            self.input_tokens
        ))
        .line(self.line)
        .remedy("include the cached tokens in the prompt's length, or set `cached_tokens: none` under `columns`"))
    }

    /// Checks that the row has one hash id for each block of `block_size` tokens, or no ids at all. A partial last
    /// block may go without.
    #[inline]
    pub fn check_hash_ids(&self, block_size: u32) -> Result<()> {
        if self.hash_ids.is_empty() || self.hash_ids_fit(block_size) { Ok(()) } else { Err(self.misfit(block_size)) }
    }

    /// Whether the ids end less than one block from the prompt's end.
    #[inline]
    fn hash_ids_fit(&self, block_size: u32) -> bool {
        (self.hash_ids.len() as u64 * u64::from(block_size)).abs_diff(self.input_tokens.into()) < block_size.into()
    }

    #[cold]
    fn misfit(&self, block_size: u32) -> Error {
        let (ids, tokens) = (self.hash_ids.len() as u32, self.input_tokens);
        let least = tokens.div_ceil(ids);
        let fitting = [least.next_power_of_two(), least]
            .into_iter()
            .find(|&size| size > 0 && tokens.div_ceil(size) == ids)
            .or(Some(tokens / ids).filter(|&size| self.hash_ids_fit(size)));
        let remedy = match fitting {
            Some(size) => format!("set `trace_block_size` to the tokens that one id covers; {size} fits this row"),
            None => "give one id for each block of the prompt; no `trace_block_size` fits this row".into(),
        };
        Error::new(format!("{ids} `hash_ids` do not fit a prompt of {tokens} tokens in blocks of {block_size}"))
            .line(self.line)
            .remedy(remedy)
    }

    /// Empties everything that a format fills in.
    #[inline]
    pub(super) fn clear(&mut self) {
        self.hash_ids.clear();
        self.input_ids.clear();
        self.output_ids.clear();
        self.accepted.clear();
        (self.input_tokens, self.output_tokens, self.priority) = (0, 0, 0);
        (self.cached_tokens, self.max_tokens, self.ignore_eos) = (None, None, None);
        (self.arrival, self.session, self.delay, self.measured) = (None, None, None, None);
    }
}
