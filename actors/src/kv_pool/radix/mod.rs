//! SGLang's pool: pages, a radix tree of those that are cached, and for a hybrid model a second pool of windows or
//! states attached to the tree's nodes. docs/sglang-rules.md states the rules.

mod cache;
mod extras;
mod hold;
mod keys;
mod pool;
mod states;
mod strand;
mod tree;
mod windows;

pub use hold::Hold;
pub use pool::{Ending, Found, RadixPool};
