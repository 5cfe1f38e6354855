//! The block whose second most recent use is oldest goes first. A block that was never hit has no such use, so a scan
//! of one-off prompts evicts only other one-off prompts. Unlike under LFU, old popularity fades.

use super::interface::{Eviction, Usage};

pub struct Lru2;

impl Eviction for Lru2 {
    fn rank(&self, usage: &Usage) -> u64 {
        usage.use_before_last
    }
}
