//! Fits a plan's timing to what was measured on a real server: a run's requests, or a table of benchmarks.
//!
//! That traffic is simulated, and the multipliers are moved until its latencies agree. A first fit leaves out a
//! quarter of the samples, and is scored on those. A second goes on to fit them all.
//! Only times are fitted: the scenario must already have the server's memory, batch limits and replicas.

mod errors;
mod fit;
mod input;
mod load;
mod matrix;
mod measured;
mod replay;
mod table;
mod warnings;

use std::sync::Arc;

pub use errors::{Errors, LatencyError};
pub use fit::Determination;
use fit::{Fit, Fitted};
pub use input::MeasuredFile;
use measured::Measurements;
use replay::Replay;
use serde::Serialize;
use servesim_scenarios::calibration_file::{CalibrationFile, Entry, FittedOn};
use servesim_scenarios::{Document, Runners, trace};
use servesim_sim::Result;
use servesim_sim::plan::{Calibration, ErrorBars, Evidence};
use table::Table;

use crate::summary::Warning;

/// A calibration is not taken to be better than this, whatever its held-out samples say.
const LEAST_ERRORS: ErrorBars = ErrorBars { tpot: 0.03, ttft: 0.06 };
const MOST_ERROR: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CalibrationReport {
    #[serde(flatten)]
    pub file: CalibrationFile,
    pub replicas: u32,
    /// The clients, if the run was replayed as a closed loop.
    pub concurrency: Option<u32>,
    /// The scenario's settings that the replay ignored, such as `events`.
    pub settings_left_out: Vec<String>,
    /// Whether the samples are the rows of a table of benchmarks. `requests` then counts those.
    pub from_table: bool,
    pub requests: Requests,
    pub held_out: HeldOut,
    pub terms: Vec<Multiplier>,
    /// Empty unless the prefill replicas are of another kind.
    pub prefill_terms: Vec<Multiplier>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Requests {
    pub replayed: u64,
    /// Those with latencies.
    pub measured: u64,
    pub held_out: u64,
}

/// The errors on the samples that the first fit did not see.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct HeldOut {
    /// With the datasheet's timing.
    pub before: Errors,
    pub after: Errors,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Multiplier {
    pub name: &'static str,
    pub value: f64,
    pub standing: Determination,
}

impl CalibrationReport {
    /// What one sample is.
    pub fn sample(&self) -> &'static str {
        if self.from_table { "benchmark" } else { "request" }
    }
}

pub fn calibrate(runners: &Runners, document: &Document, file: &MeasuredFile) -> Result<CalibrationReport> {
    let table = trace::read_benchmarks(&file.path, &file.columns.clone().unwrap_or_default())?;
    let (replayed, concurrency, measurements): (_, _, Arc<dyn Measurements>) = match table {
        Some(table) => (table.rows.len() as u64, None, Arc::new(Table::open(document, file, table)?)),
        None => {
            let replay = Replay::open(runners, file.scenario(document)?, &file.path)?;
            (replay.rows, replay.concurrency(), Arc::new(replay))
        }
    };
    let (samples, from_table) = (measurements.samples(), measurements.is_table());
    let all = samples.len();
    let shown = all - all / 4;

    let first = Fit::new(runners, &measurements, shown).search()?;
    let runs = measured::simulate(runners, &measurements, vec![Default::default(), first.multipliers()])?;
    let [before, after] = [0, 1].map(|run| Errors::over(shown..all, samples, &runs[run]));
    let fitted = Fit::new(runners, &measurements, all).refine(&first)?;

    // Each benchmark is already a mean, so errors of opposite signs must not cancel.
    let error = |miss: LatencyError| if from_table { miss.ninth_decile_error } else { miss.error_of_mean.abs() };
    let in_percent = |miss: LatencyError| ((error(miss) * 100.0).ceil() / 100.0).min(MOST_ERROR);
    let errors = ErrorBars { tpot: in_percent(after.tpot.unwrap_or(after.e2e)), ttft: in_percent(after.ttft) };
    let warnings = warnings::of(&*measurements, &after, &fitted.multipliers());
    let entries = entries(runners, &measurements, &fitted, errors.max(LEAST_ERRORS))?;
    let mut prefill_terms = terms(&fitted, 1);
    if prefill_terms.iter().all(|term| term.standing == Determination::Unused) {
        prefill_terms.clear();
    }
    Ok(CalibrationReport {
        file: CalibrationFile::new(entries, warnings::quality(&warnings)),
        replicas: measurements.scenarios()[0].serve.replicas,
        concurrency,
        settings_left_out: input::left_out(document),
        from_table,
        requests: Requests { replayed, measured: all as u64, held_out: (all - shown) as u64 },
        held_out: HeldOut { before, after },
        terms: terms(&fitted, 0),
        prefill_terms,
        warnings,
    })
}

fn terms(fitted: &Fitted, place: usize) -> Vec<Multiplier> {
    let terms = Calibration::NAMES.into_iter().zip(fitted.multipliers()[place].to_array()).zip(fitted.standings(place));
    terms.map(|((name, value), standing)| Multiplier { name, value, standing }).collect()
}

/// One for each kind of replica that was measured.
fn entries(
    runners: &Runners,
    measurements: &Arc<dyn Measurements>,
    fitted: &Fitted,
    errors: ErrorBars,
) -> Result<Vec<Entry>> {
    let (multipliers, own) = (fitted.multipliers(), Arc::clone(measurements));
    let ranges = runners.map([multipliers], move |host, multipliers| own.ranges(host, &multipliers)).remove(0)?;
    let mut entries: Vec<Entry> = Vec::new();
    for (scenario, ranges) in measurements.scenarios().iter().zip(ranges) {
        for (pool, range) in scenario.pools().zip(ranges) {
            let (fitted_on, place) = (FittedOn::of(measured::plan(pool)), measured::place(scenario, pool));
            let same =
                entries.iter_mut().find(|own| own.fitted_on == fitted_on && own.multipliers == multipliers[place]);
            if let Some(evidence) = same.and_then(|own| own.evidence.as_mut()) {
                evidence.range = evidence.range.with(range);
                continue;
            }
            let open = terms(fitted, place).into_iter().filter(|term| term.standing == Determination::Undetermined);
            let evidence = Evidence { range, errors, not_determined: open.map(|term| term.name.into()).collect() };
            entries.push(Entry { fitted_on, multipliers: multipliers[place], evidence: Some(evidence) });
        }
    }
    Ok(entries)
}
