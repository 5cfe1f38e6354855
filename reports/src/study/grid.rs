//! The combinations of a scenario's `search`, which `size` and `sweep` both go through.

use serde_json::{Map, Value};
use servesim_scenarios::{Axis, Document};
use servesim_sim::Result;

/// Dotted keys, and values that `--set` takes.
pub type Settings = Map<String, Value>;

#[derive(Clone)]
pub(super) struct Grid {
    pub axes: Vec<Axis>,
}

impl Grid {
    /// The number of combinations: 1 if there is no axis. It saturates, so that a caller can check it against a limit.
    pub fn count(&self) -> usize {
        self.axes.iter().fold(1, |count: usize, axis| count.saturating_mul(axis.values.len()))
    }

    /// The last axis changes fastest.
    pub fn settings(&self, position: usize) -> Settings {
        let mut stride = self.count();
        let setting = |axis: &Axis| {
            stride /= axis.values.len();
            (axis.key.clone(), axis.values[position / stride % axis.values.len()].clone())
        };
        self.axes.iter().map(setting).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = Settings> {
        (0..self.count()).map(|position| self.settings(position))
    }
}

/// A copy of `base` with these settings.
pub(super) fn apply(settings: &Settings, base: &Document) -> Result<Document> {
    settings.iter().try_fold(base.clone(), |document, (key, value)| document.with(key, value.clone()))
}
