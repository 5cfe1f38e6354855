//! Replicas starting, draining, failing and recovering, and their billed time.
//!
//! A replica is billed from when it is asked to start until it has drained, also while it is down with a failure.

use servesim_sim::{Phase, SimTime, Span};

use super::config::PoolConfig;
use crate::protocol::{
    Context, FleetEvent, Load, Message, PoolGauges, PoolId, ReplicaId, ReplicaMessage, RouterMessage,
};

/// Above this many replicas, draining ones are always reused, so that replica ids cannot run out.
const MANY_MEMBERS: usize = 32_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Stopped,
    Starting,
    Up,
    /// Gets no new requests, and stops when it has finished those that it has.
    Draining,
    Failed,
}

struct Member {
    pool: PoolId,
    status: Status,
    /// The work that the replica was sent and has not reported done.
    load: Load,
    last_failure: Option<SimTime>,
    /// When its latest start-up ends.
    ready: SimTime,
    /// When its status last changed.
    since: SimTime,
}

#[derive(Default)]
struct Pool {
    gpus_each: u32,
    /// In ascending order.
    up: Vec<ReplicaId>,
    /// The number of billed replicas: all but the stopped.
    billed: u32,
    /// How many can have requests: those that are up or draining.
    serving: u32,
    gauges: PoolGauges,
    longest_drain: Span,
}

pub struct Fleet {
    members: Vec<Member>,
    pools: Vec<Pool>,
    metered: SimTime,
    gpu_range: Option<(u32, u32)>,
    /// The replicas that have come up or ceased to be up, until the router reads the list.
    changed: Vec<ReplicaId>,
    ignored_events: u32,
}

impl Fleet {
    /// The initial replicas are up at once, without a start-up time.
    pub fn new(configs: &[PoolConfig], context: &mut Context) -> Self {
        let pools = configs.iter().map(|config| Pool { gpus_each: config.engine.gpus, ..Pool::default() }).collect();
        let (members, metered, gpu_range, changed, ignored_events) = Default::default();
        let mut fleet = Self { members, pools, metered, gpu_range, changed, ignored_events };
        for (pool, config) in (0..).map(PoolId).zip(configs) {
            for _ in 0..config.replicas {
                let replica = fleet.add_member(pool);
                fleet.bring_up(replica, context);
            }
        }
        fleet
    }

    /// The number of replica ids given out so far.
    pub fn replicas(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub fn pool_of(&self, replica: ReplicaId) -> PoolId {
        self.members[replica.index()].pool
    }

    pub fn pools_by_replica(&self) -> Vec<PoolId> {
        self.members.iter().map(|member| member.pool).collect()
    }

    /// The pool's replicas that are up, in ascending order.
    #[inline]
    pub fn up(&self, pool: PoolId) -> &[ReplicaId] {
        &self.pools[pool.index()].up
    }

    #[inline]
    pub fn is_up(&self, replica: ReplicaId) -> bool {
        self.status(replica) == Status::Up
    }

    /// How many are up or starting.
    pub fn working(&self, pool: PoolId) -> u32 {
        self.with_status(pool, |status| matches!(status, Status::Up | Status::Starting)).len() as u32
    }

    /// How many replicas are up, starting or failed.
    pub fn asked_for(&self, pool: PoolId) -> u32 {
        self.with_status(pool, |status| !matches!(status, Status::Stopped | Status::Draining)).len() as u32
    }

    pub fn is_up_or_failed(&self, replica: ReplicaId) -> bool {
        matches!(self.status(replica), Status::Up | Status::Failed)
    }

    pub fn is_starting(&self, pool: PoolId) -> bool {
        self.members.iter().any(|member| member.pool == pool && member.status == Status::Starting)
    }

    pub fn has_requests(&self, pool: PoolId) -> bool {
        self.members.iter().any(|member| member.pool == pool && member.load.requests > 0)
    }

    pub fn longest_drain(&self, pool: PoolId) -> Span {
        self.pools[pool.index()].longest_drain
    }

    pub fn has_failed_since(&self, replica: ReplicaId, since: SimTime) -> bool {
        self.members[replica.index()].last_failure.is_some_and(|failure| failure >= since)
    }

    /// Whether no replica has any load.
    pub fn is_idle(&self) -> bool {
        self.members.iter().all(|member| member.load == Load::default())
    }

    /// The number of events that had no effect, such as the recovery of a replica that had not failed.
    pub fn ignored_events(&self) -> u32 {
        self.ignored_events
    }

    #[inline]
    pub fn add_load(&mut self, replica: ReplicaId, load: Load) {
        self.members[replica.index()].load += load;
    }

    #[inline]
    pub fn remove_load(&mut self, replica: ReplicaId, load: Load, now: SimTime) {
        let own = &mut self.members[replica.index()].load;
        assert!(own.requests >= load.requests && own.queued >= load.queued, "a replica reports each request once");
        *own -= load;
        self.stop_if_drained(replica, now);
    }

    /// The replicas that have come up or ceased to be up since the last call.
    pub fn take_changes(&mut self) -> Vec<ReplicaId> {
        std::mem::take(&mut self.changed)
    }

    /// Each pool's gauges at time `at`.
    pub fn gauges(&mut self, at: SimTime) -> Vec<PoolGauges> {
        self.meter(at);
        self.pools.iter().map(|pool| pool.gauges).collect()
    }

    /// The fewest and the most GPUs that were paid for in the time metered since the last call.
    pub fn take_gpu_range(&mut self) -> Option<(u32, u32)> {
        self.gpu_range.take()
    }

    pub fn apply(&mut self, event: FleetEvent, context: &mut Context) {
        match event {
            FleetEvent::Fail(replica) if !matches!(self.status(replica), Status::Stopped | Status::Failed) => {
                self.fail(replica, context);
            }
            FleetEvent::Recover(replica) if self.status(replica) == Status::Failed => self.recover(replica, context),
            FleetEvent::Fail(_) | FleetEvent::Recover(_) => self.ignored_events += 1,
            FleetEvent::Resize { pool, size, startup } => {
                let working = self.remove_failed(pool, size, context.now());
                self.resize(pool, working, startup, context);
            }
        }
    }

    /// Sets the number of working replicas. Growing reuses draining replicas first. Shrinking stops starting replicas
    /// first.
    pub fn resize(&mut self, pool: PoolId, size: u32, startup: Span, context: &mut Context) {
        self.resize_with(self.with_status(pool, |status| status == Status::Draining), pool, size, startup, context);
    }

    /// Sets the size as a Kubernetes Deployment does: failed replicas count, and a removed one is never taken back.
    pub fn scale_deployment(&mut self, pool: PoolId, size: u32, startup: Span, context: &mut Context) {
        let working = self.remove_failed(pool, size, context.now());
        let draining = self.with_status(pool, |status| status == Status::Draining && self.members.len() > MANY_MEMBERS);
        self.resize_with(draining, pool, working, startup, context);
    }

    /// Failed replicas count towards a size, and are removed first. Returns how many working replicas `size` leaves
    /// room for.
    fn remove_failed(&mut self, pool: PoolId, size: u32, now: SimTime) -> u32 {
        let failed = self.with_status(pool, |status| status == Status::Failed);
        let kept = size.saturating_sub(self.working(pool)).min(failed.len() as u32);
        failed[kept as usize..].iter().for_each(|replica| self.set_status(*replica, Status::Stopped, now));
        size - kept
    }

    fn resize_with(
        &mut self,
        mut draining: Vec<ReplicaId>,
        pool: PoolId,
        size: u32,
        startup: Span,
        context: &mut Context,
    ) {
        let (now, working) = (context.now(), self.working(pool));
        let mut spare = self.with_status(pool, |status| status == Status::Stopped);
        spare.reverse();
        for _ in working..size {
            if let Some(replica) = draining.pop() {
                self.set_status(replica, Status::Up, now);
                continue;
            }
            let (replica, ready) = (spare.pop().unwrap_or_else(|| self.add_member(pool)), now + startup);
            self.members[replica.index()].ready = ready;
            self.set_status(replica, Status::Starting, now);
            context.queue.tell_at(ready, Phase::Control, Message::Router(RouterMessage::Ready(replica)));
        }

        let mut surplus = self.up(pool).to_vec();
        surplus.extend(self.with_status(pool, |status| status == Status::Starting));
        for replica in surplus.into_iter().skip(size as usize) {
            self.set_status(replica, if self.is_up(replica) { Status::Draining } else { Status::Stopped }, now);
            self.stop_if_drained(replica, now);
        }
    }

    pub fn finish_startup(&mut self, replica: ReplicaId, context: &mut Context) {
        let member = &self.members[replica.index()];
        if member.status == Status::Starting && member.ready == context.now() {
            self.bring_up(replica, context);
        }
    }

    #[inline]
    fn status(&self, replica: ReplicaId) -> Status {
        self.members.get(replica.index()).map_or(Status::Stopped, |member| member.status)
    }

    fn add_member(&mut self, pool: PoolId) -> ReplicaId {
        let (load, last_failure, ready, since) = Default::default();
        self.members.push(Member { pool, status: Status::Stopped, load, last_failure, ready, since });
        ReplicaId(u16::try_from(self.members.len() - 1).expect("the scenario limits the replicas"))
    }

    /// A replica that failed while starting goes on with its start-up.
    fn recover(&mut self, replica: ReplicaId, context: &mut Context) {
        if context.now() < self.members[replica.index()].ready {
            self.set_status(replica, Status::Starting, context.now());
        } else {
            self.bring_up(replica, context);
        }
    }

    /// Puts a replica into service with cold caches.
    fn bring_up(&mut self, replica: ReplicaId, context: &mut Context) {
        context.queue.tell(Phase::Complete, Message::Replica(replica, ReplicaMessage::Start));
        self.set_status(replica, Status::Up, context.now());
    }

    #[inline]
    fn stop_if_drained(&mut self, replica: ReplicaId, now: SimTime) {
        let member = &self.members[replica.index()];
        if member.status == Status::Draining && member.load.requests == 0 {
            self.set_status(replica, Status::Stopped, now);
        }
    }

    fn fail(&mut self, replica: ReplicaId, context: &mut Context) {
        let (status, now) = (self.status(replica), context.now());
        self.members[replica.index()].last_failure = Some(now);
        if status != Status::Starting {
            context.queue.tell(Phase::Complete, Message::Replica(replica, ReplicaMessage::Fail));
        }
        self.set_status(replica, if status == Status::Draining { Status::Stopped } else { Status::Failed }, now);
    }

    fn set_status(&mut self, replica: ReplicaId, status: Status, now: SimTime) {
        self.meter(now);
        let member = &mut self.members[replica.index()];
        let (before, pool) = (std::mem::replace(&mut member.status, status), &mut self.pools[member.pool.index()]);
        let lasted = now - std::mem::replace(&mut member.since, now);
        if before == Status::Draining {
            pool.longest_drain = pool.longest_drain.max(lasted);
        }
        pool.billed = pool.billed + u32::from(status != Status::Stopped) - u32::from(before != Status::Stopped);
        let serves = |status| u32::from(matches!(status, Status::Up | Status::Draining));
        pool.serving = pool.serving + serves(status) - serves(before);
        match (pool.up.binary_search(&replica), status == Status::Up) {
            (Ok(place), false) => drop(pool.up.remove(place)),
            (Err(place), true) => pool.up.insert(place, replica),
            _ => return,
        }
        self.changed.push(replica);
    }

    /// Integrates the gauges up to `at`. Call this before changing any count that they integrate.
    fn meter(&mut self, at: SimTime) {
        let time = u128::from((at - std::mem::replace(&mut self.metered, at)).0);
        for Pool { gauges, billed, up, serving, .. } in &mut self.pools {
            gauges.billed += u128::from(*billed) * time;
            gauges.up += up.len() as u128 * time;
            gauges.serving += u128::from(*serving) * time;
        }
        if time > 0 {
            let gpus = self.pools.iter().map(|pool| pool.billed * pool.gpus_each).sum();
            let (least, peak) = self.gpu_range.unwrap_or((gpus, gpus));
            self.gpu_range = Some((least.min(gpus), peak.max(gpus)));
        }
    }

    fn with_status(&self, pool: PoolId, status: impl Fn(Status) -> bool) -> Vec<ReplicaId> {
        let matching =
            (0..).map(ReplicaId).zip(&self.members).filter(|(_, own)| own.pool == pool && status(own.status));
        matching.map(|(replica, _)| replica).collect()
    }
}
