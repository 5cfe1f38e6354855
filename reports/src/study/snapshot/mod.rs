//! Snapshot tests for users' own scenarios: run each with its variants, and compare with what was saved beside it.

mod difference;
mod discovery;
mod file;
mod record;
mod tolerance;

use std::collections::BTreeSet;
use std::path::Path;

pub use difference::{Cause, Difference, MetricChange};
pub use discovery::Found;
use file::Snapshot;
use record::RunRecord;
use serde::Serialize;
use servesim_scenarios::{Document, Runners};
use servesim_sim::{Error, Result};
pub use tolerance::Tolerance;

/// The version of `check --json`. Snapshot files have their own.
pub const FORMAT: u32 = 1;

pub enum Mode<'a> {
    Compare(&'a [Tolerance]),
    Update,
}

#[derive(Debug, Serialize)]
pub struct CheckReport {
    pub format: u32,
    pub passed: bool,
    pub scenarios: Vec<Checked>,
    /// YAML files in the folders that are no scenarios.
    pub skipped: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Checked {
    pub path: String,
    pub snapshot: String,
    pub status: Status,
    /// After an update, what it changed.
    pub differences: Vec<Difference>,
    /// Metrics that the snapshot is too old to contain, and that were not compared.
    pub unrecorded: BTreeSet<String>,
    /// Where SLOs are required, the runs that miss theirs.
    pub missed_slo: Vec<Miss>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Miss {
    /// None for the scenario itself.
    pub variant: Option<String>,
    /// As in `ttft_p99 1.74 s > 1.00 s`.
    #[serde(skip)]
    pub reasons: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Matches,
    Differs,
    Missing,
    Saved,
    /// The scenario could not be run, or its snapshot could not be read or written.
    Error,
}

/// A scenario that cannot be run fails alone. `load` reads one.
pub fn check(
    runners: &Runners,
    found: Found,
    load: impl Fn(&Path) -> Result<Document>,
    mode: &Mode,
    requires_slo: bool,
) -> Result<CheckReport> {
    let taken = take_snapshots(runners, found.scenarios.iter().map(|path| load(path)));
    runners.host().check_interrupt()?;
    if let (Mode::Compare(tolerances), true) = (mode, taken.iter().all(Result::is_ok)) {
        let outcomes = taken.iter().flatten().flat_map(Snapshot::outcomes);
        let metrics = outcomes.flat_map(|(_, outcome)| outcome.metrics.keys().map(String::as_str)).collect();
        tolerances.iter().try_for_each(|tolerance| tolerance.check_applies(&metrics))?;
    }
    let lacks_slo = |own: &Snapshot| own.outcomes().all(|(_, outcome)| outcome.meets_slo().is_none());
    if requires_slo && taken.iter().all(|own| own.as_ref().is_ok_and(lacks_slo)) {
        let error = Error::new("--require-slo needs a scenario with an `slo`, and there is none");
        return Err(error.remedy("add one, as in `slo: {ttft_p99: 2s}`"));
    }
    let scenarios: Vec<_> =
        found.scenarios.iter().zip(taken).map(|(path, taken)| check_one(path, taken, mode, requires_slo)).collect();
    Ok(CheckReport {
        format: FORMAT,
        passed: scenarios
            .iter()
            .all(|checked| matches!(checked.status, Status::Matches | Status::Saved) && checked.missed_slo.is_empty()),
        scenarios,
        skipped: found.skipped.iter().map(|path| path.display().to_string()).collect(),
    })
}

/// Runs every scenario and variant in one batch, so that the runners stay busy.
fn take_snapshots(runners: &Runners, documents: impl Iterator<Item = Result<Document>>) -> Vec<Result<Snapshot>> {
    let mut tasks = Vec::new();
    let mut add_tasks = |document: Document| -> Result<Vec<String>> {
        let (names, variants): (_, Vec<_>) = crate::study::compare::variants_of(&document)?.into_iter().unzip();
        tasks.extend([document].into_iter().chain(variants));
        Ok(names)
    };
    let names: Vec<_> = documents.map(|document| add_tasks(document?)).collect();
    let mut outcomes = runners.map(tasks, |host, document| RunRecord::simulate(host, &document)).into_iter();
    let gather = |names: Result<Vec<String>>| {
        let names = names?;
        // Take all of this scenario's results before failing on any, so that the next scenario starts at its own.
        let own: Vec<_> = outcomes.by_ref().take(1 + names.len()).collect();
        let mut own = own.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(Snapshot::new(own.remove(0), names.into_iter().zip(own).collect()))
    };
    names.into_iter().map(gather).collect()
}

fn check_one(scenario: &Path, taken: Result<Snapshot>, mode: &Mode, requires_slo: bool) -> Checked {
    let missed =
        taken.iter().flat_map(Snapshot::outcomes).filter(|(_, own)| requires_slo && own.meets_slo() == Some(false));
    let missed_slo =
        missed.map(|(variant, own)| Miss { variant: variant.map(String::from), reasons: own.misses.clone() }).collect();
    let path = file::path_beside(scenario);
    let mut checked = Checked {
        path: scenario.display().to_string(),
        snapshot: path.display().to_string(),
        status: Status::Error,
        differences: Vec::new(),
        unrecorded: BTreeSet::new(),
        missed_slo,
        error: None,
    };
    match taken.and_then(|taken| compare_or_save(&mut checked, &path, &taken, mode)) {
        Ok(status) => checked.status = status,
        Err(error) => checked.error = Some(error.to_string()),
    }
    checked
}

fn compare_or_save(checked: &mut Checked, path: &Path, taken: &Snapshot, mode: &Mode) -> Result<Status> {
    match mode {
        Mode::Compare(tolerances) => {
            let Some(saved) = Snapshot::load(path)? else { return Ok(Status::Missing) };
            checked.differences = difference::between(&saved, taken, tolerances);
            checked.unrecorded = difference::unrecorded(&saved, taken);
            Ok(if checked.differences.is_empty() { Status::Matches } else { Status::Differs })
        }
        Mode::Update => {
            // Updating is how a damaged snapshot, such as one with a merge conflict, is repaired.
            let saved = Snapshot::load(path).ok().flatten();
            if saved.as_ref() == Some(taken) {
                return Ok(Status::Matches);
            }
            file::save(taken, path)?;
            checked.differences = saved.map(|saved| difference::between(&saved, taken, &[])).unwrap_or_default();
            Ok(Status::Saved)
        }
    }
}
