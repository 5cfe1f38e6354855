//! Every combination in a scenario's `search`, run into a folder that any number of processes can fill and resume.
//!
//! The [`Cells`] are resolved first. A [`Survey`] runs those that the folder lacks; the outcome is a [`Sweep`].

mod bundle;
mod cells;
mod judgements;
mod shard;
mod store;
mod survey;

use std::sync::LazyLock;

pub use bundle::Bundle;
pub use cells::{Cells, check_settings};
use serde::{Deserialize, Serialize};
use servesim_scenarios::Axis;
use servesim_sim::Fingerprint;
pub use shard::Shard;
pub use store::StoredCell;
pub use survey::Survey;

use super::Settings;
use crate::{Summary, text};

/// The format version of results.json and of the cells' files.
pub const FORMAT: u32 = 1;

/// This servesim: its version, and a digest of the sources that it was built from.
pub static BUILD: LazyLock<String> = LazyLock::new(|| {
    let crates = [
        servesim_sim::SOURCES,
        servesim_actors::SOURCES,
        servesim_scenarios::spec::SOURCES,
        servesim_scenarios::SOURCES,
        env!("SERVESIM_SOURCES"),
    ];
    format!("{}+{:.12}", env!("CARGO_PKG_VERSION"), Fingerprint::of(crates.concat()).to_string())
});

/// What `sweep --json` prints and results.json contains.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    pub format: u32,
    /// The [`BUILD`] that ran every cell.
    pub servesim: String,
    pub axes: Vec<Axis>,
    /// The last axis changes fastest. A shard has only its own cells.
    pub cells: Vec<SweepCell>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweepCell {
    /// The cell's number in the whole sweep, from 1.
    pub number: usize,
    /// Each axis' key and its value here, in the order of the axes.
    pub settings: Settings,
    #[serde(flatten)]
    pub outcome: CellResult,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CellResult {
    Summary(Box<Summary>),
    /// Why the cell could not run.
    Error(String),
}

impl Sweep {
    pub fn failures(&self) -> usize {
        self.cells.iter().filter(|cell| cell.summary().is_none()).count()
    }
}

impl SweepCell {
    pub fn summary(&self) -> Option<&Summary> {
        match &self.outcome {
            CellResult::Summary(summary) => Some(summary),
            CellResult::Error(_) => None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        match &self.outcome {
            CellResult::Summary(_) => None,
            CellResult::Error(error) => Some(error),
        }
    }

    /// Its value on each axis, as `--set` takes it.
    pub fn values(&self) -> impl Iterator<Item = String> {
        self.settings.values().map(text::setting)
    }
}
