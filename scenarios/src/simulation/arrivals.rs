//! Starts each workload's conversations in the world, and gives the overload monitor a sample at each start.

use servesim_actors::protocol::{Conversation, Gauges, Observer};
use servesim_actors::replica::Totals;
use servesim_actors::trace_window::TraceWindow;
use servesim_actors::window_device::Layout;
use servesim_actors::world::World;
use servesim_sim::{Error, ErrorKind, Result, SimTime};

use crate::Scenario;
use crate::outlook::{FleetState, Monitor, Start};
use crate::resolve::{events, slo};
use crate::traffic::{Feed, Stall};

/// Requests alive at once. Each takes about 700 bytes.
const MOST_ALIVE: usize = 2_000_000;

struct Arriving {
    feed: Feed,
    /// In an open loop, the conversation that is due next.
    upcoming: Option<Conversation>,
    has_ended: bool,
}

pub struct Arrivals<'a> {
    scenario: &'a Scenario,
    /// By workload.
    sources: Vec<Arriving>,
    /// The workloads whose last conversation has started. The load meter empties this list.
    pub ended: Vec<usize>,
    pub monitor: Monitor,
    /// When the monitor last looked, and each replica's gauges then.
    looked: (SimTime, Vec<Gauges>),
}

pub fn layout(scenario: &Scenario) -> Layout {
    let (bands, replicas) = (scenario.bands.count(), events::most_replicas(&scenario.spec) as usize);
    Layout { bands, replicas, window: scenario.spec.window, period: slo::period(&scenario.spec) }
}

#[inline]
pub fn check_size(world: &World) -> Result<()> {
    if world.requests_alive() <= MOST_ALIVE {
        return Ok(());
    }
    let error = Error::new(format!("more than {MOST_ALIVE} requests are waiting, so the fleet is far too small"));
    let error = error.of_kind(ErrorKind::Swamped).key("cluster.replicas");
    Err(error.remedy("add replicas, set `cluster.admission.max_queue`, or reduce the traffic"))
}

impl<'a> Arrivals<'a> {
    /// Builds the scenario's world, and sets every workload going in it.
    pub fn begin(
        scenario: &'a Scenario,
        feeds: Vec<Feed>,
        observers: Vec<Box<dyn Observer>>,
        monitor: Monitor,
    ) -> Result<(Self, World), Stall> {
        let workloads = scenario.workloads.iter();
        let bounds = workloads.clone().zip(scenario.bands.by_workload()).flat_map(|(workload, bands)| {
            let of = |band| scenario.slo_of(workload).map(|slo| slo.per_request(scenario.bands.longest_prompt(band)));
            bands.clone().map(move |band| of(band).unwrap_or_default())
        });
        let window = TraceWindow::new(layout(scenario), scenario.bands.clone(), bounds.collect());
        let clients = workloads.clone().map(|workload| workload.client).collect();
        let mut world = World::new(&scenario.fleet(), scenario.seed, clients, window, observers);

        let sources = feeds.into_iter().map(|feed| Arriving { feed, upcoming: None, has_ended: false }).collect();
        let mut arrivals = Self { scenario, sources, ended: Vec::new(), monitor, looked: Default::default() };
        for (position, workload) in workloads.enumerate() {
            let start = arrivals.sources[position].feed.start();
            match workload.spec.concurrency {
                Some(clients) => (0..clients).for_each(|_| world.expect(position as u8, start)),
                None => arrivals.look_ahead(position as u8, &mut world)?,
            }
        }
        Ok((arrivals, world))
    }

    /// Starts a workload's next conversation, if it has one.
    #[inline]
    pub fn due(&mut self, workload: u8, world: &mut World) -> Result<(), Stall> {
        let source = &mut self.sources[usize::from(workload)];
        if let Some(conversation) = source.upcoming.take() {
            self.start(conversation, world);
            self.look_ahead(workload, world)?;
        } else if let Some(conversation) = source.feed.next_now(world.now())? {
            self.start(conversation, world);
        } else {
            self.end(workload.into());
        }
        Ok(())
    }

    pub fn finish(self) -> (Vec<Feed>, Monitor) {
        (self.sources.into_iter().map(|source| source.feed).collect(), self.monitor)
    }

    #[inline]
    fn start(&mut self, conversation: Conversation, world: &mut World) {
        let (at, backlog) = (world.now(), world.window().backlog());
        let start = Start { at, backlog, in_flight: world.requests_alive(), conversations: world.conversations() };
        if let Some(since) = self.monitor.count(start) {
            let fleet = self.fleet_state(since, world);
            self.monitor.look(fleet);
        }
        world.start(conversation);
    }

    #[cold]
    fn fleet_state(&mut self, since: SimTime, world: &mut World) -> FleetState {
        let now = world.now();
        let totals: Vec<_> = world.totals(now).collect();
        let (then, before) =
            std::mem::replace(&mut self.looked, (now, totals.iter().map(|(_, own)| own.gauges).collect()));
        let uses = totals.iter().enumerate().map(|(replica, (pool, Totals { gauges, .. }))| {
            let (before, engine) =
                (before.get(replica).copied().unwrap_or_default(), &self.scenario.pool(*pool).engine);
            let blocks = (gauges.used_blocks - before.used_blocks) as f64 / f64::from(engine.usable_blocks());
            let slots = (gauges.running - before.running) as f64 / f64::from(engine.slots());
            blocks.max(slots) / (now - then).0.max(1) as f64
        });
        let (fleet, autoscalers) = (world.router().fleet(), || world.router().autoscalers());
        FleetState {
            fullest: uses.fold(0.0, f64::max),
            is_at_its_largest: autoscalers().all(|own| own.is_at_its_largest(fleet, since)),
            is_sized: autoscalers().all(|own| own.has_found_its_size(fleet, since, now)),
            replicas: totals.len(),
            steps: totals.iter().map(|(_, own)| own.steps).sum(),
            requests: self.sources.iter().map(|source| source.feed.given()).collect(),
        }
    }

    fn look_ahead(&mut self, workload: u8, world: &mut World) -> Result<(), Stall> {
        let source = &mut self.sources[usize::from(workload)];
        match source.feed.next_timed()? {
            Some((at, conversation)) => {
                source.upcoming = Some(conversation);
                world.expect(workload, at);
            }
            None => self.end(workload.into()),
        }
        Ok(())
    }

    #[cold]
    fn end(&mut self, workload: usize) {
        if !std::mem::replace(&mut self.sources[workload].has_ended, true) {
            self.ended.push(workload);
            self.monitor.end(workload);
        }
    }
}
