//! One run from start to end: it drives a world, reads its gauges and feeds the window device.

mod allowance;
mod arrivals;
mod load;
mod run;

use std::ops::ControlFlow;
use std::sync::Arc;

pub use allowance::Allowance;
pub(crate) use arrivals::{Arrivals, check_size};
use load::LoadMeter;
pub use load::Output;
pub(crate) use run::combine;
pub use run::{Run, Sensitivity};
use servesim_actors::fleet::Controller;
use servesim_actors::protocol::Observer;
use servesim_actors::scheduler::Effort;
use servesim_actors::trace_window::Reading;
use servesim_actors::window_device::{BATCH, DeviceLink};
use servesim_actors::world::{Driver, World};
use servesim_sim::{Error, SimTime, Span};

use crate::outlook::Monitor;
use crate::traffic::{Feed, ReadMode, Stall};
use crate::{Host, Scenario};

/// The most ticks of an autoscaler's timer in one run.
const MOST_LOOKS: u64 = 10_000_000;

/// Why a search gave up on a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hopeless {
    /// An allowance is exceeded.
    Misses,
    Overloaded,
}

/// The latest instant that a run may reach.
pub(crate) fn horizon(scenario: &Scenario) -> SimTime {
    let looks = shortest_interval(scenario).map(|(interval, _)| interval * MOST_LOOKS);
    looks.map_or(SimTime::HORIZON, |looks| SimTime::HORIZON.min(SimTime::ZERO + looks))
}

/// The shortest timer of any autoscaler, with its key.
fn shortest_interval(scenario: &Scenario) -> Option<(Span, String)> {
    let timers = scenario.pools().filter_map(|pool| scenario.autoscaler(pool.id)).flat_map(|(config, keys)| {
        let (mut timers, section) = (Vec::new(), keys.interval.rsplit_once('.').map_or("", |(section, _)| section));
        if let Controller::Kubernetes(own) = &config.controller {
            timers.push((own.scrape_interval, format!("{section}.scrape_interval")));
            timers.extend(own.keda.map(|keda| (keda.polling_interval, format!("{section}.pollingInterval"))));
        }
        [(config.interval, keys.interval)].into_iter().chain(timers)
    });
    timers.min_by_key(|(interval, _)| *interval)
}

/// With `allowances`, the run stops as soon as one is exceeded or the fleet is overloaded.
pub(crate) fn simulate(
    scenario: &Arc<Scenario>,
    host: &Host,
    mode: ReadMode,
    observers: Vec<Box<dyn Observer>>,
    allowances: Option<&[Allowance]>,
) -> Result<Result<Run, Hopeless>, Stall> {
    let labelling = observers.iter().filter_map(|observer| observer.wants_cache()).max();
    let feeds = (0..scenario.workloads.len()).map(|at| Feed::open(scenario, at, host.recordings(), mode, labelling));
    let feeds = feeds.collect::<Result<Vec<_>, _>>()?;
    host.progress().begin_run(feeds.iter().map(Feed::size).sum());
    let (arrivals, mut world) = Arrivals::begin(scenario, feeds, observers, Monitor::new(scenario, false))?;
    let warmup = scenario.spec.warmup;
    let mut simulation = Simulation {
        scenario,
        host,
        arrivals,
        device: host.open_device(arrivals::layout(scenario))?,
        allowances: allowances.map(<[_]>::to_vec),
        warm_up: if warmup > Span::ZERO { SimTime::ZERO + warmup } else { SimTime::NEVER },
        baseline: Reading::default(),
        load: LoadMeter::new(scenario),
        horizon: horizon(scenario),
        reported: 0,
    };
    match world.run(&mut simulation)? {
        ControlFlow::Break(hopeless) => Ok(Err(hopeless)),
        ControlFlow::Continue(()) => simulation.finish(world),
    }
}

struct Simulation<'a> {
    scenario: &'a Arc<Scenario>,
    host: &'a Host,
    arrivals: Arrivals<'a>,
    device: DeviceLink,
    /// None if the run goes to its end whatever happens.
    allowances: Option<Vec<Allowance>>,
    /// When the warm-up ends. `NEVER` once it has ended.
    warm_up: SimTime,
    baseline: Reading,
    load: LoadMeter,
    horizon: SimTime,
    /// The requests that the progress bar has been told of.
    reported: u64,
}

impl Driver for Simulation<'_> {
    type Break = Hopeless;
    type Error = Stall;

    #[inline]
    fn due(&mut self, workload: u8, world: &mut World) -> Result<(), Stall> {
        self.arrivals.due(workload, world)
    }

    #[inline]
    fn advance(&mut self, next: SimTime, world: &mut World) -> Result<ControlFlow<Hopeless>, Stall> {
        if world.trace_events().len() >= BATCH {
            if !self.flush(world) {
                return Ok(ControlFlow::Break(Hopeless::Misses));
            }
            if self.allowances.is_some() && self.arrivals.monitor.outlook.overload().is_some() {
                return Ok(ControlFlow::Break(Hopeless::Overloaded));
            }
        }
        if next > self.horizon {
            return Err(self.too_long().into());
        }
        if !self.arrivals.ended.is_empty() {
            self.load.note_ends(&mut self.arrivals.ended, world);
        }
        if next >= self.warm_up {
            self.end_warm_up(world);
        }
        if next > self.load.due {
            world.read_edges(self.load.due);
            self.load.begin(world);
        }
        world.read_edges(next);
        Ok(ControlFlow::Continue(()))
    }

    #[cold]
    fn check(&mut self, world: &mut World) -> Result<(), Stall> {
        let flow = world.window().flow();
        let ended = flow.completed + flow.failed;
        self.host.progress().advance(ended - std::mem::replace(&mut self.reported, ended));
        check_size(world)?;
        world.check()?;
        Ok(self.host.check_interrupt()?)
    }
}

impl Simulation<'_> {
    #[cold]
    fn end_warm_up(&mut self, world: &mut World) {
        let at = std::mem::replace(&mut self.warm_up, SimTime::NEVER);
        world.read_edges(at);
        self.baseline = world.reading(at);
        world.take_extremes();
    }

    /// Sends the open batch to the window device. False if the batch exceeds an allowance.
    fn flush(&mut self, world: &mut World) -> bool {
        let batch = world.trace_events();
        let is_covered = self.allowances.iter_mut().flatten().all(|allowance| allowance.covers(batch));
        if is_covered {
            *batch = self.device.send(std::mem::take(batch));
        }
        is_covered
    }

    #[cold]
    fn too_long(&self) -> Error {
        if let Some((_, key)) = shortest_interval(self.scenario).filter(|_| self.horizon < SimTime::HORIZON) {
            let error = Error::new(format!("the run is longer than the limit of {MOST_LOOKS} of these intervals"));
            return error.key(key).remedy("raise this interval, or shorten the run");
        }
        Error::new("the run is longer than the limit of 100 simulated years")
            .key("workloads")
            .remedy("check the units of the traffic and of the timing")
    }

    fn finish(mut self, mut world: World) -> Result<Result<Run, Hopeless>, Stall> {
        let (end, scenario) = (world.now(), self.scenario);
        let last = world.reading(end);
        self.load.note_ends(&mut self.arrivals.ended, &mut world);
        if !self.flush(&mut world) {
            return Ok(Err(Hopeless::Misses));
        }
        let (mut peak_blocks, mut steps, mut effort) = (vec![0; scenario.pools().count()], 0, Effort::default());
        for (pool, own) in world.totals(end) {
            peak_blocks[pool.index()] = own.peak_blocks.max(peak_blocks[pool.index()]);
            steps += own.steps;
            effort += own.effort;
        }
        let gpu_range = world.take_extremes().unwrap_or((scenario.gpus(), scenario.gpus()));
        let pools = world.router().fleet().pools_by_replica();
        let (scaling, ignored_events) = (world.router().scaling_histories(), world.drain());

        let (measured, observers) = world.finish(last);
        let (feeds, monitor) = self.arrivals.finish();
        let under_load = |workload| self.load.output(workload, &measured.tallies);
        let run = Run {
            scenario: Arc::clone(scenario),
            turns: feeds.iter().map(Feed::turns).collect(),
            traces: feeds.into_iter().map(Feed::finish).collect::<Result<_, _>>()?,
            windows: self.device.finish(end)?.of_bands(&scenario.bands),
            readings: measured.readings,
            baseline: self.baseline,
            under_load: under_load(None),
            each_under_load: (0..scenario.workloads.len()).map(Some).map(under_load).collect(),
            tallies: measured.tallies,
            pools,
            gpu_range,
            scaling,
            peak_blocks,
            steps,
            effort,
            slowest_to_first_token: measured.slowest_to_first_token,
            slowest_to_finish: measured.slowest_to_finish,
            outlook: monitor.outlook,
            ignored_events,
            sensitivity: None,
        };
        run.check_measured()?;
        observers.into_iter().try_for_each(|observer| observer.finish())?;
        Ok(Ok(run))
    }
}
