//! All messages between the actors. This module imports no actor.

mod bands;
mod cache;
pub mod content;
mod context;
mod directory;
mod gauges;
mod ids;
mod interest;
mod job;
mod message;
mod observer;
mod order;
mod packed;
mod record;
mod stage;
mod trace_event;

pub use bands::Bands;
pub use cache::CacheChange;
pub use context::{Context, LogEntry, TraceMailbox};
pub use directory::Directory;
pub use gauges::{FleetGauges, Gauges, PoolGauges};
pub use ids::{PoolId, RankId, ReplicaId, SequenceId};
pub use interest::{CacheEvents, CacheTier, Interest, Metrics};
pub use job::{Cached, Handoff, Job, Load, Progress};
pub use message::{
    FirstToken, FleetEvent, LoopMessage, Message, Pull, ReplicaMessage, RequestMessage, RouterMessage, TrafficMessage,
};
pub use observer::Observer;
pub use order::{Conversation, LaterTurns, Order, RequestView};
pub use packed::Packed;
pub use record::{Outcome, RadixCounts, Refusal, RequestRecord, StepRecord};
pub use stage::{Stage, StageClock, StageTimes};
pub use trace_event::{Metric, TraceEvent};
