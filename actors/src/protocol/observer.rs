//! Watching a run from outside, for logs. An observer changes no result.

use servesim_sim::{Result, SimTime};

use super::cache::CacheChange;
use super::content::Labelling;
use super::ids::RankId;
use super::record::{RequestRecord, StepRecord};

pub trait Observer: Send {
    /// Whether to call `step`. The replicas then take every step one by one, which is slower.
    fn wants_steps(&self) -> bool {
        false
    }

    /// Whether to call `cache`, and what the blocks' labels must contain. This slows the run as `wants_steps` does.
    fn wants_cache(&self) -> Option<Labelling> {
        None
    }

    /// A request has ended.
    fn request(&mut self, _record: &RequestRecord) {}

    /// A batch has been delivered.
    fn step(&mut self, _record: &StepRecord) {}

    fn cache(&mut self, _at: SimTime, _rank: RankId, _change: &CacheChange) {}

    /// Called now and then; an error stops the run.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// The run is over. An observer that is dropped instead must leave nothing behind.
    fn finish(self: Box<Self>) -> Result<()>;
}
