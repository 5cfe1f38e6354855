//! A *hold* is one sequence's share of SGLang's pool: its locked path in the tree, and its own pages.

use super::tree::NodeId;

/// Positions are in tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hold {
    /// The end of the path that the sequence locks. Its pages beyond that node are its own.
    pub(super) node: NodeId,
    /// The tokens for which it has pages.
    pub allocated: u32,
    /// Its `num_tokens` when it was admitted.
    pub prefill_end: u32,
    /// The chunks of that prefill so far, and whether a decode has followed them.
    pub(super) chunks: u32,
    pub has_decoded: bool,
    /// If at admission the tree had more of its tokens than it could resume from, for lack of a window or a state: the
    /// end of those tokens. Otherwise zero.
    pub branch: u32,
    /// The page from which it has locked its path's windows or state.
    pub(super) extras_from: u32,
    /// It has freed its own windows below this position.
    pub(super) retired: u32,
    /// A decode retires more windows once this many tokens are processed.
    pub expiry: u32,
    pub(super) state_slots: u32,
    /// Where its prefill last saved a state that is not in the tree yet. Otherwise zero.
    pub(super) tracked: u32,
}
