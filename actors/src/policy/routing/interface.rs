//! What a routing policy sees, and what it decides.

use std::sync::LazyLock;

use servesim_sim::{SimTime, Span};

use super::prompt::Prompt;
use crate::protocol::content::Content;
use crate::protocol::{Load, ReplicaId, RequestView};

/// Each pool of a run has its own instance, which may keep any state.
pub trait Routing {
    /// Returns one of `fleet.replicas()`.
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId;

    /// The router tracks only what this and `subscription` ask for, which saves work.
    fn reads(&self) -> Reads {
        Reads::Everything
    }

    fn subscription(&self) -> Subscription {
        Subscription::RESPONSES
    }

    /// Whether to take a new request at all. Only here may `fleet.replicas()` be empty.
    fn admits(&mut self, _request: &RequestView, _fleet: &mut dyn FleetView) -> bool {
        true
    }

    /// The replica has prefilled the request with this [number](FleetView::request).
    fn on_first_token(&mut self, _now: SimTime, _request: u64, _replica: ReplicaId) {}

    /// The replica's response has ended, in whatever way. Called once for each pick.
    fn on_end(&mut self, _now: SimTime, _request: u64, _replica: ReplicaId) {}

    /// The replica has failed or begun to drain. Its responses have yet to end.
    fn on_removal(&mut self, _now: SimTime, _replica: ReplicaId) {}
}

/// How much of the [`FleetView`] a policy looks at, beyond which replicas are up and what it subscribes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    Nothing,
    /// [`FleetView::least_loaded`], and the `requests` of [`FleetView::load`].
    RequestCounts,
    /// The request counts, and [`FleetView::kv_use`].
    KvUse,
    Everything,
}

/// What a policy learns in the ways that a real gateway does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription {
    /// For `on_first_token`, `on_end` and `unfinished`, none of which is ever delayed.
    pub responses: bool,
    /// For `polled`: the replicas' metrics are read at every multiple of this.
    pub polls: Option<Span>,
    /// For `announced`. With it, `cached_tokens` under a `view_delay` also waits for each step's end.
    pub kv_events: bool,
    /// For `shortlist`, which lists nothing without this, or together with `kv_events`.
    pub shortlist: Option<Weights>,
}

/// The weights of a replica's *estimate*: `prefill_token` × its load's prefill tokens + `prompt_token` × its load's
/// prompt tokens − `cached_token` × the most tokens of this prompt that it can have cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weights {
    pub prefill_token: u32,
    pub prompt_token: u32,
    pub cached_token: u32,
}

impl Subscription {
    pub const NONE: Self = Self { responses: false, polls: None, kv_events: false, shortlist: None };
    pub const RESPONSES: Self = Self { responses: true, ..Self::NONE };
}

/// A replica's metrics, as of its last finished step before a poll.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Polled {
    pub waiting: u32,
    pub running: u32,
    pub kv_use: f64,
}

/// The tokens in a prompt's leading full blocks that a replica has in each memory, according to its KV events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Announced {
    pub gpu: u32,
    pub host: u32,
}

/// What the router knows about the replicas. Which replicas are up, and what it has sent them, is always current. What
/// they report is `cluster.view_delay` old.
pub trait FleetView {
    /// The replicas that can take the request, in ascending order. Never empty in `pick`.
    fn replicas(&self) -> &[ReplicaId];

    fn load(&self, replica: ReplicaId) -> Load;

    /// The replica with the fewest unfinished requests, and the lowest number among equals.
    fn least_loaded(&self) -> ReplicaId;

    /// The share of the replica's KV blocks that requests use.
    fn kv_use(&mut self, replica: ReplicaId) -> f64;

    /// How much of this request's prompt the replica has cached on its GPU.
    fn cached_tokens(&mut self, replica: ReplicaId) -> u32;

    /// How much of this request's prompt the replica has in host memory.
    ///
    /// This method and those below have defaults, so that a test's own view need not implement them.
    fn host_tokens(&mut self, _replica: ReplicaId) -> u32 {
        0
    }

    /// Lists the replicas whose [estimate](Weights) is at most `limit`. Without a limit, lists the one with the lowest.
    /// Each comes with an upper bound on its `cached_tokens` and `host_tokens`. If a replica is listed twice, the
    /// larger bound counts. This is far quicker than asking every replica. Where the router keeps no shortlist, as in a
    /// small fleet, nothing is listed.
    fn shortlist(&self, _limit: Option<i64>, _list: &mut Vec<(ReplicaId, u32)>) {}

    fn now(&self) -> SimTime {
        SimTime::ZERO
    }

    /// The request's number in the run. A retry keeps it.
    fn request(&self) -> u64 {
        0
    }

    fn prompt(&self) -> Prompt<'_> {
        static NOTHING: LazyLock<Content> = LazyLock::new(Content::default);
        Prompt::new(&NOTHING, 0)
    }

    /// The requests that were sent to the replica, and whose responses have not ended. In a run, `unfinished`, `polled`
    /// and `announced` panic unless the policy [subscribes](Routing::subscription) to them.
    fn unfinished(&self, replica: ReplicaId) -> u32 {
        self.load(replica).requests
    }

    /// Zero before the first poll.
    fn polled(&mut self, _replica: ReplicaId) -> Polled {
        Polled::default()
    }

    fn announced(&mut self, _replica: ReplicaId) -> Announced {
        Announced::default()
    }
}

/// The replica of the lowest `cost`; among equals the one with the fewest requests, then the lowest number.
pub fn cheapest(fleet: &mut dyn FleetView, mut cost: impl FnMut(&mut dyn FleetView, ReplicaId) -> f64) -> ReplicaId {
    let priced = (0..fleet.replicas().len()).map(|position| {
        let replica = fleet.replicas()[position];
        (cost(fleet, replica), fleet.load(replica).requests, replica)
    });
    priced.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).expect("a view has a replica").2
}
