//! What an autoscaler has done in a run.

use servesim_sim::{SimTime, Span};

use crate::protocol::PoolId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    pub at: SimTime,
    pub from: u32,
    pub to: u32,
}

/// Where a pool's size is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heading {
    /// The autoscaler has yet to take its first decision.
    Undecided,
    Steady,
    /// Replicas are starting, or the load needs more than the autoscaler may add at once.
    Growing,
    /// The load has needed fewer replicas for a long time, and the autoscaler is waiting to remove them.
    Shrinking,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    pub pool: PoolId,
    pub resizes: Vec<Resize>,
    /// When the last request came to the pool, and where its size was going then.
    pub last_request: SimTime,
    pub last_heading: Heading,
    /// The longest that a removed replica took to finish its requests.
    pub longest_drain: Span,
}

/// A pool that shrank from `peak` to `trough`, and then grew to `next_peak`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Swing {
    pub peak: u32,
    pub trough: u32,
    pub next_peak: u32,
    /// When the pool reached the trough, and when it began to grow again.
    pub fell: SimTime,
    pub rose: SimTime,
}

impl Resize {
    pub fn grows(&self) -> bool {
        self.to > self.from
    }
}

impl History {
    pub fn swings(&self) -> Vec<Swing> {
        let moves: Vec<_> = self.resizes.chunk_by(|a, b| a.grows() == b.grows()).collect();
        let swing = |[fall, rise]: &[&[Resize]; 2]| {
            let (last, first) = (fall[fall.len() - 1], rise[0]);
            let (peak, next_peak) = (fall[0].from, rise[rise.len() - 1].to);
            first.grows().then_some(Swing { peak, trough: last.to, next_peak, fell: last.at, rose: first.at })
        };
        moves.array_windows().filter_map(swing).collect()
    }
}
