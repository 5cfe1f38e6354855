//! Watching a run from outside, for logs. An observer changes no result.

use servesim_sim::{BatchShape, Result, SimTime};

use crate::content::Labelling;
use crate::kv_pool::CacheChange;
use crate::message::ReplicaId;
use crate::request::RequestRecord;

pub trait Observer: Send {
    /// Whether to call `step`. The replicas then take every step singly, which is slower.
    fn wants_steps(&self) -> bool {
        false
    }

    /// Whether to call `cache`, and what the blocks' labels must hold. Slower likewise.
    fn wants_cache(&self) -> Option<Labelling> {
        None
    }

    /// A request has ended.
    fn request(&mut self, _record: &RequestRecord) {}

    /// A batch has been delivered.
    fn step(&mut self, _record: &StepRecord) {}

    fn cache(&mut self, _at: SimTime, _replica: ReplicaId, _change: &CacheChange) {}

    /// Called now and then; an error stops the run.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// The run is over. An observer that is dropped instead must leave nothing behind.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// One non-empty batch. Requests are named by their index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepRecord {
    pub replica: ReplicaId,
    /// From 0 on each replica.
    pub step: u64,
    pub start: SimTime,
    pub end: SimTime,
    pub shape: BatchShape,
    /// Each request and its tokens, in scheduling order.
    pub scheduled: Vec<(u64, u32)>,
    /// Ascending, with the victims of any empty passes since the step before.
    pub preempted: Vec<u64>,
    pub finished: Vec<u64>,
    /// Straight after the pass.
    pub free_blocks: u32,
}
