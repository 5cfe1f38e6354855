//! The scheduler actor: one rank's sequences, and the batches that it makes of them.
//!
//! An engine's rules decide what a batch contains. The [`Scheduler`] does all that is the same for every engine: stage
//! clocks, messages and gauges. The replica has the batch timed, and brings it back for delivery.
//!
//! `Sequences` hides a shortcut that changes no decision: the sequences that only decode are counted together, as the
//! [`Cohort`], so that a pass costs only what changes in it.

mod actor;
mod batch;
mod cohort;
mod entry;
mod expected;
mod meter;
mod peers;
mod ring;
mod rules;
mod sequence;
mod sequences;
mod sglang;
mod tiers;
mod transfers;
mod vllm;

pub use actor::{Planned, Scheduler, StepMode};
pub use batch::Turn;
pub use cohort::Cohort;
pub use meter::{Effort, Meter};
pub use peers::SchedulerPeers;
pub use ring::Ring;
