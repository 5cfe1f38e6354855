//! A prompt's text, as far as it matters for telling what two prompts share.

use std::ops::Range;

use crate::protocol::content::Content;

#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    content: &'a Content,
    tokens: u32,
}

impl<'a> Prompt<'a> {
    pub fn new(content: &'a Content, tokens: u32) -> Self {
        Self { content, tokens }
    }

    /// The prompt's tokens in runs, each with a key. Two prompts are equal up to and including a token if they have the
    /// same key there. A key's run starts at the same token in every prompt.
    #[inline]
    pub fn segments(self) -> impl Iterator<Item = (u64, Range<u32>)> + 'a {
        self.content.segments(self.tokens)
    }

    /// The prompt in runs of full blocks of `size` tokens. A block has the key of its last token.
    #[inline]
    pub fn blocks(self, size: u32) -> impl Iterator<Item = (u64, Range<u32>)> + 'a {
        let blocks = self.segments().map(move |(key, tokens)| (key, tokens.start / size..tokens.end / size));
        blocks.filter(|(_, blocks)| !blocks.is_empty())
    }

    /// The prompt's first `tokens` tokens, or all of them if it is shorter.
    pub fn cut_to(self, tokens: u32) -> Self {
        Self { tokens: self.tokens.min(tokens), ..self }
    }
}
