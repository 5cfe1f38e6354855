//! The longer runs in which a sustained load must still meet the SLO, as settings that `servesim run` takes too.

use serde_json::{Value, json};
use servesim_scenarios::{Run, Settling, Workload};
use servesim_sim::Span;

use super::offered;
use crate::study::Settings;
use crate::text::rounded;

/// The steady part of a long run has this many requests, unless they would take more than this effort.
const STEADY_REQUESTS: f64 = 20_000.0;
const STEADY_EFFORT: f64 = 200_000.0;
/// A run is lengthened only if it needs to be more than this many times as long.
const WORTH_LENGTHENING: f64 = 1.2;
/// A start that is shorter than this share of the measured time needs no warm-up.
const NEGLIGIBLE_START: f64 = 0.1;

/// A scenario with under half this many requests is first tried with this many, because most misses show early in such
/// a run.
const SCREENING_REQUESTS: f64 = 8000.0;

/// Settings that run the same traffic several times as long. None unless the run is very short and has a sustained
/// load.
pub fn screening(run: &Run) -> Option<Settings> {
    let times = (SCREENING_REQUESTS / run.last_reading().flow.arrived as f64).floor();
    let mut settings = Settings::new();
    for (position, workload) in run.scenario.workloads.iter().enumerate().filter(|(_, own)| own.lasts) {
        let Workload { spec, .. } = workload;
        let requests = spec.requests.or(spec.duration.is_none().then(|| offered::requests(run, position)));
        let requests = requests.map(|requests| requests * times as u64);
        settings.extend(ends(workload, requests, spec.duration.map(|duration| duration.seconds() * times)));
    }
    (times >= 2.0 && !settings.is_empty()).then_some(settings)
}

/// The settings that end a workload after `requests` requests, or `duration` seconds of its own time.
fn ends(Workload { name, spec, .. }: &Workload, requests: Option<u64>, duration: Option<f64>) -> Settings {
    let values = [
        ("repeat", (spec.trace.is_some() && !spec.repeat).then_some(json!(true))),
        ("requests", requests.map(|requests| json!((requests as f64 / spec.scale.unwrap_or(1.0)).ceil() as u64))),
        ("duration", duration.map(time)),
    ];
    values.into_iter().filter_map(|(key, value)| Some((format!("workloads.{name}.{key}"), value?))).collect()
}

/// Times are in seconds from the run's start.
pub struct Lengthening<'a> {
    /// The scenario as it is written.
    run: &'a Run,
    settling: &'a Settling,
}

impl<'a> Lengthening<'a> {
    /// None if there is no sustained load.
    pub fn of(run: &'a Run) -> Option<Self> {
        Some(Self { run, settling: run.outlook.settling()? })
    }

    /// The settings of the run that shows the steady state. None if the scenario's own run shows it.
    pub fn steady(&self) -> Option<Settings> {
        let (warm_up, steady_from) = (self.run.scenario.spec.warmup.seconds(), self.settling.steady_from.seconds());
        let (end, written) =
            (self.steady_end(), self.sustained().map(|at| self.written_end(at)).fold(f64::MAX, f64::min));
        let needs_warm_up = !self.has_history() && steady_from - warm_up > NEGLIGIBLE_START * (written - warm_up);
        if !needs_warm_up && written * WORTH_LENGTHENING >= end {
            return None;
        }
        let mut settings = self.until(end);
        if needs_warm_up {
            settings.insert("warmup".into(), time(steady_from));
        }
        Some(settings)
    }

    /// The settings of the run in which the sustained load continues just until all other traffic and events are over,
    /// so that no calm period afterwards makes up for a bad one. None if the scenario's own run does that.
    pub fn throughout(&self) -> Option<Settings> {
        let end = self.settling.last_change.seconds();
        self.sustained().any(|at| self.written_end(at) * WORTH_LENGTHENING < end).then(|| self.until(end))
    }

    /// What the steady run costs, in requests.
    pub fn effort(&self) -> f64 {
        self.settling.effort as f64 * self.steady_end() / self.shown_by()
    }

    pub fn has_room(&self) -> bool {
        self.settling.has_room
    }

    /// Whether the SLO also applies to things that happen before the steady state, so that no warm-up may hide them.
    fn has_history(&self) -> bool {
        let scenario = &self.run.scenario;
        !scenario.spec.events.is_empty()
            || scenario.workloads.iter().any(|own| !own.lasts || own.varies() || own.spec.start > Span::ZERO)
    }

    fn steady_end(&self) -> f64 {
        let (settling, shown_by) = (self.settling, self.shown_by());
        let from = settling.steady_from.seconds().max(self.run.scenario.spec.warmup.seconds());
        let requests = settling.requests.iter().sum::<u64>() as f64;
        let enough_samples = shown_by * (STEADY_REQUESTS / requests).min(STEADY_EFFORT / settling.effort as f64);
        // With no warm-up to leave the start out, the steady state must at least outweigh it.
        let outweighing = if self.has_history() { from } else { 0.0 };
        from + enough_samples.max(shown_by - settling.steady_from.seconds()).max(outweighing)
    }

    fn shown_by(&self) -> f64 {
        self.settling.shown_by.seconds().max(1e-9)
    }

    fn sustained(&self) -> impl Iterator<Item = usize> {
        let workloads = &self.run.scenario.workloads;
        (0..workloads.len()).filter(|position| workloads[*position].lasts)
    }

    /// A workload's requests a second, in the steady state.
    fn rate(&self, position: usize) -> f64 {
        let workload = &self.run.scenario.workloads[position];
        match workload.last_rate() {
            Some((rate, _)) => rate * offered::turns(self.run, position),
            None => {
                let time = self.shown_by() - workload.spec.start.seconds();
                self.settling.requests[position].max(1) as f64 / time.max(1e-9)
            }
        }
    }

    /// The requests that a workload has started by `end`, a time in the steady state.
    fn requests_by(&self, position: usize, end: f64) -> f64 {
        self.settling.requests[position] as f64 + self.rate(position) * (end - self.shown_by())
    }

    /// About when a workload's last conversation starts, in the scenario as written.
    fn written_end(&self, position: usize) -> f64 {
        let workload = &self.run.scenario.workloads[position];
        let spec = &workload.spec;
        match spec.duration.filter(|_| spec.requests.is_none() && (spec.trace.is_none() || spec.repeat)) {
            Some(duration) => workload.time_at(duration).seconds(),
            None if workload.varies() => self.run.tallies[position].last_arrival.seconds(),
            None => spec.start.seconds() + offered::requests(self.run, position) as f64 / self.rate(position),
        }
    }

    /// Makes all sustained workloads end together, and none sooner than in the scenario as written.
    fn until(&self, end: f64) -> Settings {
        let end = self.sustained().map(|position| self.written_end(position)).fold(end, f64::max);
        let own = |position: usize| {
            let workload @ Workload { spec, .. } = &self.run.scenario.workloads[position];
            let requests = spec.requests.map(|written| written.max(above(self.requests_by(position, end)) as u64));
            let is_timed = spec.duration.is_some() || requests.is_none();
            ends(workload, requests, is_timed.then(|| (end - spec.start.seconds()) * workload.speedup()))
        };
        self.sustained().flat_map(own).collect()
    }
}

/// Rounds up to about three significant digits.
fn above(value: f64) -> f64 {
    let near = rounded(value, 3);
    if near >= value * (1.0 - 1e-12) { near } else { rounded(value * 1.005, 3) }
}

fn time(seconds: f64) -> Value {
    json!(Span::from_seconds(if seconds > 1.0 { above(seconds).ceil() } else { above(seconds) }))
}
