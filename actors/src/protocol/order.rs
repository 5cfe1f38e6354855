//! What a client asks for.

use servesim_sim::Span;

use super::content::Content;

/// A request, as a server sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestView {
    /// The workload's position in the scenario.
    pub workload: u8,
    pub prompt_tokens: u32,
    /// The most output tokens that the client will take.
    pub max_tokens: u32,
    /// Smaller is more urgent, as in vLLM.
    pub priority: i32,
    /// Equal for the turns of one conversation.
    pub session: Option<u64>,
}

/// One request, before it arrives.
#[derive(Debug)]
pub struct Order {
    pub index: u64,
    pub view: RequestView,
    /// At most `view.max_tokens`.
    pub output_tokens: u32,
    /// See [`Job::declares_max_tokens`](super::Job::declares_max_tokens).
    pub declares_max_tokens: bool,
    pub ignores_eos: bool,
    pub content: Content,
    /// The drafts that each verification accepts, repeated in a cycle. Replaces the engine's rates. Never empty.
    pub accepted: Option<Box<[u16]>>,
}

/// A conversation's later turns, each with the pause between the previous turn's end and its arrival. Turns are built
/// lazily, because every prompt repeats the earlier ones.
pub type LaterTurns = Box<dyn ExactSizeIterator<Item = (Span, Order)>>;

/// A request and the turns that follow it.
pub struct Conversation {
    /// Boxed, because a conversation is handed on several times before it starts.
    pub first: Box<Order>,
    pub later: LaterTurns,
}

impl Conversation {
    #[inline]
    pub fn single(first: Order) -> Self {
        Self { first: Box::new(first), later: Box::new(std::iter::empty()) }
    }
}
