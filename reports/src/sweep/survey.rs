//! Finds which cells a folder lacks, runs them, and gathers the results.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use servesim_scenarios::{Document, Runners};
use servesim_sim::{Error, Fingerprint, Result};

use super::grid::Grid;
use super::store::Store;
use super::{BUILD, Cell, FORMAT, Outcome, Parcel, Shard, Sweep};
use crate::Summary;

/// A sweep with every cell resolved and named, before any of them runs.
pub struct Survey {
    grid: Arc<Grid>,
    store: Store,
    /// By cell. One that does not resolve has no file: every process finds the same error at once.
    fingerprints: Vec<Result<Fingerprint>>,
    shard: Shard,
    /// The shard's cells that have no summary yet. Of cells that resolve to one scenario, only the first.
    pending: Vec<(usize, Fingerprint)>,
}

impl Survey {
    /// Refuses a sweep of which no cell can run, as with a misspelled key, and then leaves the folder as it was.
    pub fn new(document: &Document, folder: &Path, shard: Shard, runners: &Runners) -> Result<Self> {
        let grid = Arc::new(Grid::of(document)?);
        // Every cell has every key of `search`, so one is enough to find a misspelling.
        if let Some(typo) = grid.document(0)?.resolve().err().filter(|error| error.problem().starts_with("unknown key"))
        {
            return Err(blame_axis(&typo, &grid, document));
        }
        let shared = Arc::clone(&grid);
        let resolved = runners.map(0..grid.cells, move |host, position| {
            let scenario = shared.document(position)?.resolve()?;
            Ok((host.fingerprint(&scenario)?, scenario.files()))
        });
        runners.host().check_interrupt()?;
        if let (true, Err(first)) = (resolved.iter().all(Result::is_err), &resolved[0]) {
            return Err(blame_axis(first, &grid, document));
        }
        let inputs: BTreeSet<_> =
            resolved.iter().flatten().flat_map(|(_, files)| files).map(PathBuf::as_path).collect();
        let store = Store::create(folder, inputs.into_iter().chain([document.path()]))?;
        let fingerprints: Vec<_> = resolved.into_iter().map(|cell| Ok(cell?.0)).collect();

        let mut seen = HashSet::new();
        let pending = shard
            .positions(grid.cells)
            .filter_map(|position| Some((position, *fingerprints[position].as_ref().ok()?)))
            .filter(|(_, cell)| seen.insert(*cell) && !matches!(store.load(*cell), Some(Outcome::Summary(_))))
            .collect();
        let survey = Self { grid, store, fingerprints, shard, pending };
        // Before any cell runs: should this race with a shard that publishes, this process publishes again at its end.
        if !survey.pending.is_empty() || survey.gather(Shard::WHOLE).is_none() {
            survey.store.retire_results()?;
        }
        Ok(survey)
    }

    /// In the shard.
    pub fn cells(&self) -> usize {
        self.shard.positions(self.grid.cells).count()
    }

    /// How many simulations [`Self::run`] will make.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// The pending cells, for other machines to run.
    pub fn parcels(&self) -> Result<Vec<Parcel>> {
        let parcel = |(position, fingerprint): &(usize, Fingerprint)| {
            Ok(Parcel::of(&self.grid.document(*position)?.resolve()?, &self.store.path(*fingerprint)))
        };
        self.pending.iter().map(parcel).collect()
    }

    /// Why some of the shard's cells cannot even start.
    pub fn refusals(&self) -> impl Iterator<Item = &Error> {
        self.shard.positions(self.grid.cells).filter_map(|position| self.fingerprints[position].as_ref().err())
    }

    /// Runs the pending cells, saving each as it ends, and returns the errors of those that failed. A result that
    /// cannot be saved stops them all.
    pub fn run(&self, runners: &Runners) -> Result<Vec<Error>> {
        // Resolving the cells was counted too.
        let progress = runners.host().progress();
        [&progress.tasks, &progress.expected_tasks].iter().for_each(|count| count.store(0, Relaxed));

        let (grid, store) = (Arc::clone(&self.grid), self.store.clone());
        let runs = runners.map(self.pending.clone(), move |host, (position, fingerprint)| {
            let run = host.run(&Arc::new(grid.document(position)?.resolve()?))?;
            if run.fingerprint() != fingerprint {
                return Err(Error::new("one of its files changed during the sweep").remedy("run the sweep again"));
            }
            Ok(store.save(fingerprint, Outcome::Summary(Box::new(Summary::of(&run)))).inspect_err(|_| host.interrupt()))
        });
        let mut failures = Vec::new();
        for ((_, fingerprint), run) in self.pending.iter().zip(runs) {
            match run {
                Ok(saved) => saved?,
                Err(error) if error.is_interrupt() => {}
                Err(error) => {
                    self.store.save(*fingerprint, failure(&error))?;
                    failures.push(error);
                }
            }
        }
        runners.host().check_interrupt().map(|()| failures)
    }

    /// The shard's own cells, if the folder holds them all.
    pub fn results(&self) -> Option<Sweep> {
        self.gather(self.shard)
    }

    /// Writes the results of the whole sweep, if the folder holds every cell. Returns whether it does.
    pub fn publish(&self) -> Result<bool> {
        self.gather(Shard::WHOLE).map_or(Ok(false), |sweep| self.store.publish(&sweep).map(|()| true))
    }

    fn gather(&self, shard: Shard) -> Option<Sweep> {
        let cell = |position: usize| {
            let outcome = match &self.fingerprints[position] {
                Ok(fingerprint) => self.store.load(*fingerprint)?,
                Err(error) => failure(error),
            };
            Some(Cell { number: position + 1, settings: self.grid.settings(position), outcome })
        };
        let cells = shard.positions(self.grid.cells).map(cell).collect::<Option<_>>()?;
        Some(Sweep { format: FORMAT, servesim: BUILD.into(), axes: self.grid.axes.clone(), cells })
    }
}

/// Names no folder, so that results are the same from any machine.
fn failure(error: &Error) -> Outcome {
    let file = || Some(error.blamed_file()?.file_name()?.to_string_lossy());
    let culprit = error.blamed_key().map(Into::into).or_else(file);
    Outcome::Error(culprit.iter().map(|culprit| format!("{culprit}: ")).collect::<String>() + error.problem())
}

/// Adds the line in `search` to an error that one of its keys causes.
fn blame_axis(error: &Error, grid: &Grid, document: &Document) -> Error {
    match grid.axes.iter().find(|axis| error.blamed_key().is_some_and(|key| axis.key.starts_with(key))) {
        Some(axis) => {
            document.locate(Error::new(format!("the sweep cannot start\n{error}")).key(format!("search.{}", axis.key)))
        }
        None => error.clone(),
    }
}
