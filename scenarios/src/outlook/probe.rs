//! Continues a load after the scenario's end, without measuring latencies, until it is clear whether the fleet keeps
//! up.

use std::ops::ControlFlow;

use servesim_actors::world::{Driver, World};
use servesim_sim::SimTime;

use super::{Lasting, Monitor, Outlook, Overload, Question, Settling};
use crate::simulation::{Arrivals, check_size, horizon};
use crate::traffic::{Feed, ReadMode, Stall};
use crate::{Host, Scenario};

/// If more than this share of requests time out, the timeouts may be hiding a growing backlog.
const FEW_ABORTED: f64 = 0.002;

/// Completes a run's outlook with whatever `question` still needs.
pub fn complete(mut outlook: Outlook, scenario: &Scenario, host: &Host, question: Question) -> Result<Outlook, Stall> {
    let can_overload = scenario.workloads.iter().any(|workload| workload.lasts && !workload.client.closed_loop);
    if !(can_overload || (question == Question::Settles && scenario.has_lasting_load())) {
        return Ok(outlook);
    }
    if !outlook.answers(question) {
        outlook = probe(scenario, host, question)?;
    }
    let patient = outlook.settling().filter(|_| can_overload).and_then(|settling| without_shedding(scenario, settling));
    if let Some(patient) = patient
        && let Some(overload) = probe(&patient, host, Question::KeepsUp)?.overload()
    {
        outlook.lasting = Some(Lasting::Overloaded(Overload { is_shed: true, ..*overload }));
    }
    Ok(outlook)
}

/// The same scenario without timeouts or queue limits, if they drop enough requests to hide an overload. Requests that
/// admission rejects within the SLO's `max_failed_share` do not count as load.
fn without_shedding(scenario: &Scenario, settling: &Settling) -> Option<Scenario> {
    let shares = scenario.workloads.iter().filter_map(|workload| scenario.slo_of(workload));
    let allowed = shares.map(|slo| slo.max_failed_share).fold(FEW_ABORTED, f64::max);
    let mut patient = scenario.clone();
    let has_caps = !patient.control.queue_limits.is_empty() || patient.control.router_sheds;
    let lifts_caps = settling.not_admitted > allowed && has_caps;
    if lifts_caps {
        patient.control.queue_limits.clear();
        patient.control.router_sheds = false;
    }
    patient.workloads.iter_mut().for_each(|workload| workload.client.timeout = None);
    (lifts_caps || settling.aborted > FEW_ABORTED).then_some(patient)
}

fn probe(written: &Scenario, host: &Host, question: Question) -> Result<Outlook, Stall> {
    let scenario = written.endless();
    let feeds =
        (0..scenario.workloads.len()).map(|at| Feed::open(&scenario, at, host.recordings(), ReadMode::Whole, None));
    let feeds = feeds.collect::<Result<_, _>>()?;
    let (arrivals, mut world) = Arrivals::begin(&scenario, feeds, Vec::new(), Monitor::new(written, true))?;
    let mut probe = Probe { arrivals, host, question, horizon: horizon(&scenario) };
    let _: ControlFlow<()> = world.run(&mut probe)?;
    Ok(probe.arrivals.monitor.outlook)
}

struct Probe<'a> {
    arrivals: Arrivals<'a>,
    host: &'a Host,
    question: Question,
    horizon: SimTime,
}

impl Driver for Probe<'_> {
    type Break = ();
    type Error = Stall;

    #[inline]
    fn due(&mut self, workload: u8, world: &mut World) -> Result<(), Stall> {
        self.arrivals.due(workload, world)
    }

    #[inline]
    fn advance(&mut self, next: SimTime, world: &mut World) -> Result<ControlFlow<()>, Stall> {
        world.trace_events().clear();
        let is_over = next > self.horizon || self.arrivals.monitor.outlook.answers(self.question);
        Ok(if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn check(&mut self, world: &mut World) -> Result<(), Stall> {
        check_size(world)?;
        world.check()?;
        Ok(self.host.check_interrupt()?)
    }
}
