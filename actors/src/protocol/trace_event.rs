//! The latency samples that the simulated actors emit and the window device folds.

/// What a sample measures, as a streaming client sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Metric {
    Ttft,
    Itl,
    Tpot,
    E2e,
    Queue,
}

impl Metric {
    pub const ALL: [Self; 5] = [Self::Ttft, Self::Itl, Self::Tpot, Self::E2e, Self::Queue];

    pub fn name(self) -> &'static str {
        ["ttft", "itl", "tpot", "e2e", "queue"][self as usize]
    }
}

/// `weight` equal samples of one metric. The CUDA kernel reads this layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct TraceEvent {
    /// When it was observed, in nanoseconds.
    pub at: u64,
    /// The latency in nanoseconds, or [`TraceEvent::ERROR`].
    pub value: u64,
    pub weight: u32,
    /// The replica's number, or [`TraceEvent::NO_REPLICA`].
    pub replica: u16,
    /// The request's band among the run's [`Bands`](super::Bands).
    pub band: u8,
    pub metric: Metric,
}

impl TraceEvent {
    /// A rejected or aborted request: it counts as an event and an error, and adds to no sum or histogram.
    pub const ERROR: u64 = u64::MAX;
    /// The request never reached a replica.
    pub const NO_REPLICA: u16 = u16::MAX;
}
