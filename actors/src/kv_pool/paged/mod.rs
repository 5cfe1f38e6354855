//! vLLM's blocks and groups: reference counts, the prefix index, the free queue, and each sequence's tables.

mod attention;
mod free_queue;
mod group;
mod lookup;
mod runs;
mod state;
mod table;
mod tier;

pub use group::{Group, Kept};
pub use lookup::{Groups, Hit, PrefixIndex};
pub use table::{Chunk, Limits, Table};
pub use tier::{NewBlocks, Tier};
