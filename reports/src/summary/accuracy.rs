//! Where a run's step times come from, and how far they may be off.

use serde::{Deserialize, Serialize};
use servesim_actors::engine::Role;
use servesim_actors::trace_window::Tally;
use servesim_scenarios::{Pool, Run, Scenario};
use servesim_sim::plan::{Class, Coverage, ErrorBars, Excursion, Interval};

use crate::text::count;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimingSource {
    pub linear: bool,
    pub calibrated: bool,
    pub note: String,
    /// For the replicas that decode. None with linear timing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<Accuracy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefill_accuracy: Option<Accuracy>,
}

/// Each error is a share of the simulated mean. The real mean is expected within it nine times in ten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accuracy {
    pub class: Class,
    pub basis: Basis,
    pub tpot_error: f64,
    pub ttft_error: f64,
    /// Features of this deployment that no measured run had, even if its class was measured.
    pub untested: Vec<String>,
    /// Why a calibration does not narrow the errors, in sentences.
    pub caveats: Vec<String>,
}

/// Where the errors come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The user's own server, under traffic like this.
    Calibrated,
    /// Public runs of this class.
    Measured,
    /// Public runs of other classes.
    Estimated,
}

/// The mean prompt, context and batch sizes of a pool. A calibration counts only if it covered them.
pub(crate) fn work_of(run: &Run, pool: &Pool) -> Coverage {
    let tally: Tally = run.tallies.iter().sum();
    let mean = |sum: u128, tokens: u64| Interval::at(sum as f64 / tokens.max(1) as f64);
    let all = Coverage {
        prompt_tokens: Some(mean(tally.squared_input_tokens, tally.input_tokens)),
        context_tokens: Some(mean(tally.context_tokens, tally.output_tokens)),
        sequences: Some(Interval::at(run.mean(pool, |gauges| gauges.running))),
    };
    own_part(all, &run.scenario, pool)
}

/// `all` without the work that the other pool of a disaggregated fleet does.
pub(crate) fn own_part(all: Coverage, scenario: &Scenario, pool: &Pool) -> Coverage {
    match (pool.engine.role, &scenario.prefill) {
        (Role::Prefill, _) => Coverage { prompt_tokens: all.prompt_tokens, ..Coverage::default() },
        (_, Some(_)) => Coverage { prompt_tokens: None, ..all },
        (_, None) => all,
    }
}

impl Accuracy {
    /// None with linear timing.
    pub(crate) fn of(scenario: &Scenario, pool: &Pool, work: &Coverage) -> Option<Self> {
        let plan = pool.plan.as_ref().filter(|_| scenario.spec.timing.linear.is_none())?;
        let (own, evidence) = (plan.accuracy(), plan.evidence());
        let apart = scenario.prefill.as_ref().map(|_| "prefill and decode on separate replicas");
        let mut untested: Vec<String> = own.untested.into_iter().chain(apart).map(String::from).collect();
        let mut caveats = Vec::from_iter(pool.calibration_caveat.clone());
        match evidence {
            Some(evidence) => {
                caveats.extend(evidence.range.excursions(work).map(excursion));
                if !caveats.is_empty() && !evidence.not_determined.is_empty() {
                    caveats.push(format!("The calibration did not determine {}.", evidence.not_determined.join(", ")));
                }
            }
            None if plan.calibration().is_some() && caveats.is_empty() => {
                caveats.push("The calibration does not say what traffic it was fitted to; calibrate again.".into());
            }
            None => {}
        }
        let (basis, errors) = match (evidence, own.measured) {
            (Some(evidence), _) if caveats.is_empty() => {
                untested.clear();
                (Basis::Calibrated, evidence.errors)
            }
            (_, Some(errors)) if untested.is_empty() => (Basis::Measured, errors),
            _ => (Basis::Estimated, own.estimated),
        };
        let ErrorBars { tpot, ttft } = evidence.map_or(errors, |evidence| errors.max(evidence.errors));
        Some(Self { class: own.class, basis, tpot_error: tpot, ttft_error: ttft, untested, caveats })
    }

    fn describe(&self) -> String {
        let [tpot, ttft] = [self.tpot_error, self.ttft_error].map(|share| share * 100.0);
        let errors = format!("expect mean TPOT within {tpot:.0}% and mean TTFT within {ttft:.0}%");
        let class = &self.class;
        let basis = match self.basis {
            Basis::Calibrated => "calibrated on traffic like this".into(),
            Basis::Measured => format!("checked against real runs of {class}"),
            Basis::Estimated if self.untested.is_empty() => format!("only estimated for {class}"),
            Basis::Estimated => format!("only estimated for {class}, with {}", self.untested.join(", ")),
        };
        [&self.caveats[..], &[format!("Step times are {basis}: {errors}.")]].concat().join(" ")
    }
}

fn excursion(Excursion { of: (things, unit), asked, measured }: Excursion) -> String {
    let sizes = |own: Interval| match own.least == own.most {
        true => count(own.most.into()),
        false => format!("{} to {}", count(own.least.into()), count(own.most.into())),
    };
    let measured = measured.map_or(format!("no {things}"), |own| format!("{things} of {} {unit}", sizes(own)));
    format!("The calibration measured {measured}, so the timing for {} {unit} is an extrapolation.", sizes(asked))
}

impl TimingSource {
    pub(super) fn of(run: &Run) -> Self {
        let scenario = &*run.scenario;
        let of = |pool: &Pool| Accuracy::of(scenario, pool, &work_of(run, pool));
        let (accuracy, prefill_accuracy) = (of(&scenario.serve), scenario.prefill.as_ref().and_then(of));
        let has_calibration = |pool: &Pool| pool.plan.as_ref().is_some_and(|plan| plan.calibration().is_some());
        let calibrated = accuracy.is_some() && scenario.pools().all(has_calibration);
        let mut note =
            match (accuracy.as_ref().map(Accuracy::describe), prefill_accuracy.as_ref().map(Accuracy::describe)) {
                (None, _) => "Step times follow the scenario's linear formula.".into(),
                (Some(decode), Some(prefill)) if decode != prefill => format!("Decode: {decode} Prefill: {prefill}"),
                (Some(both), _) => both,
            };
        if accuracy.is_some() && !calibrated {
            note += " `servesim calibrate` fits them to your own server.";
        }
        Self { linear: accuracy.is_none(), calibrated, note, accuracy, prefill_accuracy }
    }
}
