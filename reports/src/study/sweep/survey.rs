//! Finds which cells a folder lacks, runs them, and gathers the results.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use servesim_scenarios::{Host, Runners};
use servesim_sim::{Error, ErrorKind, Fingerprint, Result};

use super::store::Store;
use super::{BUILD, Bundle, CellResult, Cells, FORMAT, Shard, Sweep, SweepCell};
use crate::Summary;

/// The search for a missing cell looks at this many first, and then at twice as many each time.
const FIRST_LOOK: usize = 64;

/// A sweep's cells beside its folder, before any of them runs.
pub struct Survey<'a> {
    cells: Arc<Cells>,
    store: Store,
    runners: &'a Runners,
    /// The shard's cells that have no summary yet. If several resolve to one scenario, only the first is listed.
    pending: Vec<(usize, Fingerprint)>,
}

impl<'a> Survey<'a> {
    /// Makes the folder of the cells, if it is missing.
    pub fn new(cells: Arc<Cells>, folder: &Path, runners: &'a Runners) -> Result<Self> {
        let store = Store::create(folder)?;
        let mut seen = HashSet::new();
        let pending = cells
            .shard
            .positions(cells.grid.count())
            .filter_map(|position| Some((position, cells.fingerprint(position, runners.host()).ok()?)))
            .filter(|(_, cell)| seen.insert(*cell) && !matches!(store.load(*cell), Some(CellResult::Summary(_))))
            .collect();
        Ok(Self { cells, store, runners, pending })
    }

    /// Whether the folder has every cell of the whole sweep, and this shard has none to run again.
    pub fn is_complete(&self) -> Result<bool> {
        Ok(self.pending.is_empty() && self.whole()?.is_some())
    }

    /// The number of cells in the shard.
    pub fn cells(&self) -> usize {
        self.own().count()
    }

    /// How many simulations [`Self::run`] will make.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// The pending cells, for other machines to run.
    pub fn bundles(&self) -> Result<Vec<Bundle>> {
        let bundle = |(position, fingerprint): &(usize, Fingerprint)| {
            Ok(Bundle::of(&self.cells.document(*position)?.resolve()?, &self.store.path(*fingerprint)))
        };
        self.pending.iter().map(bundle).collect()
    }

    /// Why some of the shard's cells cannot even start.
    pub fn refusals(&self) -> impl Iterator<Item = &Error> {
        self.own().filter_map(|position| self.cells.fingerprint(position, self.runners.host()).err())
    }

    /// Runs the pending cells, saving each as it ends, and returns the errors of those that failed. A result that
    /// cannot be saved stops them all.
    pub fn run(&self) -> Result<Vec<Error>> {
        let runners = self.runners;
        // Reset the progress, which has also counted the tasks that resolved the cells.
        let progress = runners.host().progress();
        [&progress.tasks, &progress.expected_tasks].iter().for_each(|count| count.store(0, Relaxed));

        let (cells, store) = (Arc::clone(&self.cells), self.store.clone());
        let runs = runners.map(self.pending.clone(), move |host, (position, fingerprint)| {
            let run = host.run(&Arc::new(cells.document(position)?.resolve()?))?;
            if run.fingerprint() != fingerprint {
                return Err(Error::new("one of its files changed during the sweep").remedy("run the sweep again"));
            }
            Ok(store
                .save(fingerprint, CellResult::Summary(Box::new(Summary::of(&run))))
                .inspect_err(|_| host.interrupt()))
        });
        let mut failures = Vec::new();
        for ((_, fingerprint), run) in self.pending.iter().zip(runs) {
            match run {
                Ok(saved) => saved?,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    self.store.save(*fingerprint, failure(&error))?;
                    failures.push(error);
                }
            }
        }
        runners.host().check_interrupt().map(|()| failures)
    }

    /// The shard's own cells, if the folder has them all.
    pub fn results(&self) -> Result<Option<Sweep>> {
        self.gather(self.cells.shard)
    }

    /// Every shard's cells, if the folder has them all.
    pub fn whole(&self) -> Result<Option<Sweep>> {
        self.gather(Shard::WHOLE)
    }

    fn own(&self) -> impl Iterator<Item = usize> {
        self.cells.shard.positions(self.cells.grid.count())
    }

    /// Starts from the last cell. Shards run their cells in order, so an unfinished shard is noticed at once.
    fn gather(&self, shard: Shard) -> Result<Option<Sweep>> {
        let (mut left, mut found) = (shard.positions(self.cells.grid.count()).rev().peekable(), Vec::new());
        while left.peek().is_some() {
            let store = self.store.clone();
            let cell = move |cells: &Cells, position: usize, host: &Host| {
                let outcome = match cells.fingerprint(position, host) {
                    Ok(fingerprint) => store.load(fingerprint)?,
                    Err(error) => failure(error),
                };
                Some(SweepCell { number: position + 1, settings: cells.grid.settings(position), outcome })
            };
            let next = self.cells.map(left.by_ref().take(found.len().max(FIRST_LOOK)), self.runners, cell)?;
            let Some(next) = next.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
            found.extend(next);
        }
        found.reverse();
        Ok(Some(Sweep { format: FORMAT, servesim: BUILD.clone(), axes: self.cells.grid.axes.clone(), cells: found }))
    }
}

/// Names no folder, so that results are the same from any machine.
fn failure(error: &Error) -> CellResult {
    let file = || Some(error.blamed_file()?.file_name()?.to_string_lossy());
    let culprit = error.blamed_key().map(Into::into).or_else(file);
    CellResult::Error(culprit.iter().map(|culprit| format!("{culprit}: ")).collect::<String>() + error.problem())
}
