//! The block stored first goes first, however often it was hit since.

use super::{Eviction, Usage};

pub struct Fifo;

impl Eviction for Fifo {
    fn rank(&self, usage: &Usage) -> u64 {
        usage.stored
    }
}
