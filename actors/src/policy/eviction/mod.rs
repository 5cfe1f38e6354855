//! Which cached block a full pool evicts next.

mod fifo;
mod interface;
mod lfu;
mod lru;
mod lru2;

pub use fifo::Fifo;
pub use interface::{Eviction, Usage};
pub use lfu::Lfu;
pub use lru::Lru;
pub use lru2::Lru2;
