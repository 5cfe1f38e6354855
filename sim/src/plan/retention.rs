//! What a cache in the graph keeps of a sequence, and what its kernel demands of the blocks.

use serde::{Deserialize, Serialize};

use super::named::is_default;
use crate::Reach;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub keeps: Keeps,
    /// The pool's block size must be a multiple of this, unless it is zero.
    #[serde(skip_serializing_if = "is_default")]
    pub block_multiple: u32,
    /// The tokens in this cache's blocks, whatever the pool's block size. Zero follows the pool.
    #[serde(skip_serializing_if = "is_default")]
    pub own_block_size: u32,
    /// Pages are padded to a multiple of this many bytes, and packed side by side in a block. Zero for usual pages.
    #[serde(skip_serializing_if = "is_default")]
    pub page_alignment: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Keeps {
    #[default]
    AllTokens,
    /// The last so many tokens.
    Window(u32),
    /// The tokens since the last multiple of so many.
    Chunk(u32),
    /// One entry for every so many tokens.
    Entries(u32),
    State {
        checkpoints: Checkpoints,
    },
}

/// Whether a prefill kernel can save the state at an earlier block boundary while it computes past it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Checkpoints {
    Never,
    Anywhere,
    /// Every 64 tokens, unless `gdn_prefill_backend` names another kernel.
    FlashInfer,
    /// Never: a gated delta net on a GPU that lacks FlashInfer's kernel.
    Triton,
    /// Every 16 tokens.
    FlashKda,
}

impl From<Keeps> for Retention {
    fn from(keeps: Keeps) -> Self {
        Self { keeps, ..Self::default() }
    }
}

impl Retention {
    /// The limit keeps every page's size within 64 bits.
    pub fn is_sound(&self) -> bool {
        let sizes = [self.block_multiple, self.own_block_size, self.page_alignment];
        !matches!(self.keeps, Keeps::Window(0) | Keeps::Chunk(0) | Keeps::Entries(0))
            && sizes.iter().all(|size| *size <= 4096)
    }
}

impl Keeps {
    pub fn within(reach: Option<Reach>) -> Self {
        match reach {
            None => Self::AllTokens,
            Some(Reach::Window(tokens)) => Self::Window(tokens),
            Some(Reach::Chunk(tokens)) => Self::Chunk(tokens),
        }
    }

    /// The most tokens, entries or states that are stored for a sequence of `tokens`.
    pub fn rows(self, tokens: u32) -> u32 {
        match self {
            Self::AllTokens => tokens,
            Self::Window(most) | Self::Chunk(most) => tokens.min(most),
            Self::Entries(ratio) => tokens / ratio,
            Self::State { .. } => 1,
        }
    }

    pub fn tokens_per_row(self) -> u32 {
        if let Self::Entries(ratio) = self { ratio } else { 1 }
    }

    pub fn is_state(self) -> bool {
        matches!(self, Self::State { .. })
    }
}
