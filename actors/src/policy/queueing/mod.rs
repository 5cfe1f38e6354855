//! The order in which a replica admits waiting requests, and whom it preempts.

mod fcfs;
mod interface;
mod priority;
mod shortest_prompt;

pub use fcfs::Fcfs;
pub use interface::{Place, Queueing, Standing, Victim};
pub use priority::Priority;
pub use shortest_prompt::ShortestPrompt;
