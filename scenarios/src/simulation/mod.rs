//! One run from start to end: the loop that moves the clock, reads the gauges and feeds the window device.

mod allowance;
mod run;
mod world;

use std::sync::Arc;

pub use allowance::Allowance;
pub(crate) use run::combine;
pub use run::{Run, Sensitivity};
use servesim_actors::message::{Message, RouterMessage};
use servesim_actors::observer::Observer;
use servesim_actors::trace_window::Reading;
use servesim_actors::window_device::{BATCH, DeviceLink, Layout};
use servesim_sim::{Error, Phase, SimTime, Span};
use world::World;

use crate::resolve::cluster;
use crate::traffic::{self, Feed, Stall};
use crate::{Host, Scenario};

/// Requests alive at once. Each takes about 700 bytes.
const MOST_ALIVE: usize = 2_000_000;
/// How often an autoscaler may look in one run.
const MOST_LOOKS: u64 = 10_000_000;
/// Messages between two checks for Ctrl-C, limits and progress.
const CHECK_EVERY: u32 = 4096;

pub(crate) struct Simulation<'a> {
    scenario: &'a Arc<Scenario>,
    host: &'a Host,
    world: World,
    device: DeviceLink,
    allowances: Vec<Allowance>,
    /// When the warm-up ends, until it has.
    warm_up: SimTime,
    baseline: Reading,
    horizon: SimTime,
    reported: u64,
}

impl<'a> Simulation<'a> {
    pub fn new(
        scenario: &'a Arc<Scenario>,
        host: &'a Host,
        reading: traffic::Reading,
        observers: Vec<Box<dyn Observer>>,
        allowances: &[Allowance],
    ) -> Result<Self, Stall> {
        let (spec, workloads) = (&scenario.spec, scenario.workloads.len());
        let replicas = cluster::most_replicas(spec) as usize;
        let (layout, labelling) = (Layout { workloads, replicas, window: spec.window }, world::labelling(&observers));
        let feeds =
            (0..workloads).map(|position| Feed::open(scenario, position, host.recordings(), reading, labelling));
        let feeds = feeds.collect::<Result<Vec<_>, _>>()?;
        host.progress().begin_run(feeds.iter().map(Feed::size).sum());
        let mut world = World::new(scenario, layout, feeds, observers)?;
        world.start(scenario)?;
        let looks = spec.cluster.autoscale.map(|autoscale| autoscale.interval() * MOST_LOOKS);
        Ok(Self {
            scenario,
            host,
            world,
            device: host.open_device(layout)?,
            allowances: allowances.to_vec(),
            warm_up: if spec.warmup > Span::ZERO { SimTime::ZERO + spec.warmup } else { SimTime::NEVER },
            baseline: Reading::default(),
            horizon: looks.map_or(SimTime::HORIZON, |looks| SimTime::HORIZON.min(SimTime::ZERO + looks)),
            reported: 0,
        })
    }

    /// None if an allowance was overdrawn.
    pub fn run(mut self) -> Result<Option<Run>, Stall> {
        let mut countdown = CHECK_EVERY;
        loop {
            while let Some(message) = self.world.post.queue.pop() {
                self.world.deliver(message)?;
                countdown -= 1;
                if countdown == 0 {
                    countdown = CHECK_EVERY;
                    self.check()?;
                }
            }
            if self.world.post.window.batch.len() >= BATCH && !self.flush() {
                return Ok(None);
            }
            if !self.world.has_traffic() {
                return self.finish();
            }
            match self.world.post.queue.next_instant() {
                Some(next) => self.advance(next)?,
                None => self.close(),
            }
        }
    }

    #[inline]
    fn advance(&mut self, next: SimTime) -> Result<(), Error> {
        if next > self.horizon {
            return Err(self.too_long());
        }
        if next >= self.warm_up {
            self.end_warm_up();
        }
        self.read_edges(next);
        self.world.post.queue.advance(next);
        Ok(())
    }

    #[inline]
    fn read_edges(&mut self, until: SimTime) {
        while let Some(edge) = self.world.post.window.timeline.edge_by(until) {
            let reading = self.world.reading(edge);
            self.world.post.window.timeline.record(reading);
        }
    }

    #[cold]
    fn end_warm_up(&mut self) {
        let at = std::mem::replace(&mut self.warm_up, SimTime::NEVER);
        self.read_edges(at);
        self.baseline = self.world.reading(at);
        let World { replicas, post, .. } = &mut self.world;
        replicas.iter_mut().for_each(|replica| replica.meter(at, post).peak_blocks = 0);
    }

    /// Requests are alive and nothing is due: they must be waiting for a replica that will never come.
    #[cold]
    fn close(&mut self) {
        assert!(self.world.router.holds_requests(), "the run is stuck at {:?}", self.world.post.now());
        self.world.post.queue.tell(Phase::Control, Message::Router(RouterMessage::Close));
    }

    /// Hands the open batch to the window device. False if it overdraws an allowance.
    fn flush(&mut self) -> bool {
        let batch = &mut self.world.post.window.batch;
        let covered = self.allowances.iter_mut().all(|allowance| allowance.covers(batch));
        *batch = self.device.send(std::mem::take(batch));
        covered
    }

    #[cold]
    fn check(&mut self) -> Result<(), Error> {
        let flow = self.world.post.window.flow;
        let ended = flow.completed + flow.failed;
        self.host.progress().advance(ended - std::mem::replace(&mut self.reported, ended));
        if self.world.requests.len() > MOST_ALIVE {
            let error =
                Error::new(format!("more than {MOST_ALIVE} requests are waiting, so the fleet is far too small"));
            return Err(error.key("cluster.replicas").remedy("add replicas, limit the queue, or take less traffic"));
        }
        self.world.post.observers.iter_mut().try_for_each(|observer| observer.check())?;
        self.host.check_interrupt()
    }

    #[cold]
    fn too_long(&self) -> Error {
        if self.horizon < SimTime::HORIZON {
            let error = Error::new(format!("the run is longer than {MOST_LOOKS} of these intervals"));
            return error.key("cluster.autoscale.interval").remedy("raise it, or shorten the run");
        }
        Error::new("the run is longer than the limit of 100 simulated years")
            .key("workloads")
            .remedy("check the units of the traffic and of the timing")
    }

    fn finish(mut self) -> Result<Option<Run>, Stall> {
        let end = self.world.post.now();
        let last = self.world.reading(end);
        if !self.flush() {
            return Ok(None);
        }
        let roles = self.world.router.roles();
        let (mut peak_blocks, mut steps) = ([0; 2], 0);
        for (replica, role) in self.world.replicas.iter_mut().zip(&roles) {
            let meter = replica.meter(end, &mut self.world.post);
            peak_blocks[*role as usize] = meter.peak_blocks.max(peak_blocks[*role as usize]);
            steps += meter.steps;
        }
        let late_events = self.drain()?;

        let World { post, sources, .. } = self.world;
        let traces = sources.into_iter().map(|source| source.feed.finish()).collect::<Result<_, _>>()?;
        if post.window.tallies.iter().all(|tally| tally.arrived() == 0) {
            return Err(Error::new("every request arrives during the warm-up")
                .key("warmup")
                .remedy("shorten it")
                .into());
        }
        let mut workloads = self.scenario.workloads.iter().zip(&post.window.tallies);
        if let Some((idle, _)) = workloads.find(|(workload, tally)| workload.spec.slo.is_some() && tally.arrived() == 0)
        {
            let error = Error::new("nothing can be judged: all its requests arrive during the warm-up");
            return Err(error
                .key(format!("workloads.{}.slo", idle.name))
                .remedy("shorten `warmup`, or take it out")
                .into());
        }
        let windows = self.device.finish(end)?;
        post.observers.into_iter().try_for_each(|observer| observer.finish())?;
        Ok(Some(Run {
            scenario: Arc::clone(self.scenario),
            windows,
            readings: post.window.timeline.finish(last),
            baseline: self.baseline,
            tallies: post.window.tallies,
            traces,
            roles,
            peak_blocks,
            steps,
            slowest_to_first_token: post.window.slowest_to_first_token,
            slowest_to_finish: post.window.slowest_to_finish,
            backlog_growth: post.window.backlog.growth(),
            ignored_events: post.window.ignored_events + late_events,
            sensitivity: None,
        }))
    }

    /// Lets the copies that outlived their requests end, and checks that every block and charge was given back.
    /// Returns how many of the scenario's events were still to come.
    fn drain(&mut self) -> Result<u32, Stall> {
        let mut late_events = 0;
        while let Some(next) = self.world.post.queue.next_instant() {
            self.world.post.queue.advance(next);
            while let Some(message) = self.world.post.queue.pop() {
                match message {
                    Message::Router(RouterMessage::Fleet(_)) => late_events += 1,
                    Message::Router(RouterMessage::Autoscale | RouterMessage::Ready(_)) => {}
                    message => self.world.deliver(message)?,
                }
            }
        }
        assert!(self.world.replicas.iter().all(|replica| replica.is_empty()), "a replica kept a request or a block");
        assert!(self.world.router.is_empty(), "the router kept a request or a charge");
        Ok(late_events)
    }
}
