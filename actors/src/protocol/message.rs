//! Every message that goes through the queue. Questions answered in the same instant are beside the actor asked.

use servesim_sim::{Key, SimTime, Span};

use super::ids::{PoolId, ReplicaId, SequenceId};
use super::job::{Cached, Handoff, Job, Load, Progress};
use super::order::{Conversation, RequestView};
use super::record::Outcome;
use super::stage::StageTimes;

pub enum Message {
    Traffic(TrafficMessage),
    Request(Key, RequestMessage),
    Router(RouterMessage),
    Replica(ReplicaId, ReplicaMessage),
    /// From an engine loop to itself. The number is the loop's within the run.
    Loop(u32, LoopMessage),
    Fabric(Box<Pull>),
}

/// A message to the source of requests.
pub enum TrafficMessage {
    /// This workload's next conversation starts now: its time has come, or a closed-loop client is free.
    Due(u8),
    /// A conversation goes on.
    NextTurn(Box<Conversation>),
}

pub enum RequestMessage {
    /// Where to send an abort. Only a request that may give up is told.
    Routed(ReplicaId),
    FirstToken(Box<FirstToken>),
    Preempted,
    /// The client's timeout has passed.
    TimedOut,
    /// Its replica failed.
    Lost(Box<Job>),
    Ended(Box<Job>, Outcome),
}

/// A request's life up to its first token.
pub struct FirstToken {
    pub request: Key,
    pub replica: ReplicaId,
    pub view: RequestView,
    pub cached: Cached,
    pub stages: StageTimes,
}

pub enum RouterMessage {
    /// A new request.
    Submit(Box<Job>),
    /// A request that was admitted before: it is prefilled and needs a decode replica, or it retries after a failure.
    Resubmit(Box<Job>),
    /// Take the request with this arrival and index out of the gateway, if it is there.
    Abort(SimTime, u64),
    /// A replica has this much less to do.
    LoadRemoved(ReplicaId, Load),
    /// The progress of a replica's response to the request with this index.
    Response(ReplicaId, u64, Progress),
    /// The prefill replica's blocks are no longer needed.
    Release(Handoff),
    Transferred(Box<Pull>),
    /// A `LoadRemoved`, repeated after the view's delay.
    Report(ReplicaId, Load),
    Fleet(FleetEvent),
    /// A replica's start-up delay is over.
    Ready(ReplicaId),
    /// A timer of this pool's autoscaler is due.
    Autoscale(PoolId),
    /// Nothing else will ever happen: reject whatever still waits for a replica.
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FleetEvent {
    Fail(ReplicaId),
    Recover(ReplicaId),
    Resize { pool: PoolId, size: u32, startup: Span },
}

pub enum LoopMessage {
    /// The oldest batch in flight has been read back.
    TokensReady,
    /// Plan the next batch.
    Pass,
}

pub enum ReplicaMessage {
    Enqueue(Box<Job>),
    /// Drop this request, if it is here.
    Abort(Key),
    /// This sequence's KV has come from the host or from a prefill replica. If not `intact`, that replica failed first.
    Loaded {
        sequence: SequenceId,
        intact: bool,
    },
    /// Free the blocks kept for a handoff.
    Release(SequenceId),
    /// An upload to the shared cache has arrived.
    Uploaded,
    /// Come up, with cold caches.
    Start,
    Fail,
}

/// A decode replica asks for a request's KV.
pub struct Pull {
    pub from: Handoff,
    pub to: SequenceId,
    pub blocks: u32,
}
