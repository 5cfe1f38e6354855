use super::{Eviction, Usage};

/// The block stored first goes first, however often it was hit since.
pub struct Fifo;

impl Eviction for Fifo {
    fn rank(&self, usage: &Usage) -> u64 {
        usage.stored
    }
}
