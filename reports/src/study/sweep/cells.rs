//! The cells of a sweep. A process resolves and fingerprints those of its shard before any runs, and before the folder
//! is touched. It resolves the others only to gather the results.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use servesim_scenarios::{Axis, Document, Host, Runners};
use servesim_sim::{Error, ErrorKind, Fingerprint, Result};

use super::Shard;
use crate::study::grid::{self, Grid};
use crate::text::count;

const MOST_CELLS: usize = 100_000;
const MOST_AXES: usize = 1000;

/// Up to this many cells are one task, since handing a runner a task takes about as long as resolving a cell.
const CELLS_PER_TASK: usize = 64;

pub struct Cells {
    /// Without `search` and `variants`, which every cell would otherwise copy.
    base: Document,
    pub(super) grid: Grid,
    pub(super) shard: Shard,
    /// One for each cell, resolved when it is first needed.
    resolved: Vec<OnceLock<Result<Resolved>>>,
}

struct Resolved {
    fingerprint: Fingerprint,
    files: Vec<PathBuf>,
}

impl Cells {
    /// Refuses a sweep of which no cell can run, as with a misspelled key.
    pub fn resolve(document: &Document, shard: Shard, runners: &Runners) -> Result<Arc<Self>> {
        let grid = checked_grid(document)?;
        let base = document.with("search", Value::Null)?.with("variants", Value::Null)?;
        let resolved = (0..grid.count()).map(|_| OnceLock::new()).collect();
        let cells = Arc::new(Self { base, grid, shard, resolved });
        let first = cells.fingerprint(0, runners.host()).err();
        // Every cell has every key of `search`, so one is enough to find a misspelling.
        if let Some(typo) = first.filter(|error| error.kind() == ErrorKind::UnknownKey) {
            return Err(blame_axis(typo, &cells.grid, document));
        }
        let any_can_run = |shard: Shard| {
            let can_run = |cells: &Self, position, host: &Host| cells.fingerprint(position, host).is_ok();
            Ok::<_, Error>(cells.map(shard.positions(cells.grid.count()), runners, can_run)?.contains(&true))
        };
        if !any_can_run(shard)?
            && let Some(first) = first
            && !any_can_run(Shard::WHOLE)?
        {
            return Err(blame_axis(first, &cells.grid, document));
        }
        Ok(cells)
    }

    /// The files that the shard's cells read.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let resolved = self.resolved.iter().filter_map(OnceLock::get).flatten();
        let named: BTreeSet<_> = resolved.flat_map(|cell| &cell.files).collect();
        named.into_iter().cloned().chain([self.base.path().to_owned()]).collect()
    }

    pub(super) fn document(&self, position: usize) -> Result<Document> {
        grid::apply(&self.grid.settings(position), &self.base)
    }

    /// A cell that does not resolve has no file: every process finds the same error at once.
    pub(super) fn fingerprint(&self, position: usize, host: &Host) -> Result<Fingerprint, &Error> {
        let resolved = self.resolved[position].get_or_init(|| {
            let scenario = self.document(position)?.resolve()?;
            Ok(Resolved { fingerprint: host.fingerprint(&scenario)?, files: scenario.files() })
        });
        resolved.as_ref().map(|cell| cell.fingerprint)
    }

    /// Does some quick `work` for each of `positions`, on the runners.
    pub(super) fn map<T: Send + 'static>(
        self: &Arc<Self>,
        positions: impl Iterator<Item = usize>,
        runners: &Runners,
        work: impl Fn(&Self, usize, &Host) -> T + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let (cells, positions) = (Arc::clone(self), Vec::from_iter(positions));
        // Cells may each have a long trace to read, so a short list is shared out too.
        let per_task = positions.len().div_ceil(4 * runners.threads()).clamp(1, CELLS_PER_TASK);
        let done = runners.map(positions.chunks(per_task).map(<[_]>::to_vec), move |host, positions| {
            Ok(Vec::from_iter(positions.into_iter().map(|position| work(&cells, position, host))))
        });
        runners.host().check_interrupt()?;
        Ok(done.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

fn checked_grid(document: &Document) -> Result<Grid> {
    let refuse = |problem: &str, remedy| document.locate(Error::new(problem).key("search").remedy(remedy));
    let grid = Grid { axes: document.search()? };
    if document.searches_automatically() {
        return Err(refuse("only `size` supports `auto`", "list the values to try, without `auto`"));
    }
    if grid.axes.is_empty() {
        let remedy = "list values to try, as in `search: {cluster.replicas: [4, 8], engine.max_num_seqs: [64, 256]}`";
        return Err(refuse("there is nothing to sweep", remedy));
    }
    if grid.count() > MOST_CELLS {
        let problem = format!("`search` has more combinations than the limit of {}", count(MOST_CELLS as u64));
        return Err(refuse(&problem, "try fewer values, or split the sweep"));
    }
    if grid.axes.len() > MOST_AXES {
        return Err(refuse(&format!("`search` has more keys than the limit of {MOST_AXES}"), "sweep fewer settings"));
    }
    Ok(grid)
}

/// Refuses a `key=value` from the command line that the sweep would overwrite in every cell.
pub fn check_settings(document: &Document, settings: &[String]) -> Result<()> {
    let axes = checked_grid(document)?.axes;
    for (key, _) in settings.iter().filter_map(|setting| setting.split_once('=')) {
        if let Some(axis) = axes.iter().find(|axis| covers(axis, key)) {
            let error = Error::new(format!("this list would override --set {key}")).key(format!("search.{}", axis.key));
            return Err(document.locate(error.remedy(format!("write --set search.{}=VALUE", axis.key))));
        }
    }
    Ok(())
}

/// Whether the axis sets a dotted key, or a section that contains it.
fn covers(axis: &Axis, key: &str) -> bool {
    let plain = |key: &str| format!("{}.", key.trim().to_ascii_lowercase().replace('-', "_"));
    plain(key).starts_with(&plain(&axis.key))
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
