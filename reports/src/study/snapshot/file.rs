//! The file that lies beside a scenario: JSON with one metric on each line, so that a review shows what moved.
//!
//! Metrics are stored by name and not as a summary, so a release that adds to the summary still opens old files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use servesim_sim::files::wording::json_problem;
use servesim_sim::{Error, Result, files};

use super::record::RunRecord;
use crate::text;

const FORMAT: u32 = 1;
const SIZE_LIMIT: u64 = 512 << 20;
const REPAIR: &str = "restore it, or save a new one with `servesim check --update`";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    format: u32,
    /// The release that took it.
    pub servesim: String,
    scenario: RunRecord,
    variants: BTreeMap<String, RunRecord>,
}

/// `chat.snapshot.json` for `chat.yaml`.
pub(super) fn path_beside(scenario: &Path) -> PathBuf {
    scenario.with_extension("snapshot.json")
}

impl Snapshot {
    pub fn new(scenario: RunRecord, variants: BTreeMap<String, RunRecord>) -> Self {
        Self { format: FORMAT, servesim: env!("CARGO_PKG_VERSION").into(), scenario, variants }
    }

    /// None if there is no such file.
    pub fn load(path: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        if !path.exists() {
            return Ok(None);
        }
        let text = files::read_text(path, SIZE_LIMIT)?;
        let damaged = |cause: serde_json::Error| {
            let error = Error::new(format!("not a snapshot: {}", json_problem(&cause)));
            error.file(path).line(cause.line() as u64).remedy(REPAIR)
        };
        let Versioned { format } = serde_json::from_str(&text).map_err(damaged)?;
        if format != FORMAT {
            let error = Error::new(format!("the snapshot has format {format}, and this servesim reads {FORMAT}"));
            return Err(error.file(path).remedy("use the servesim that saved it, or replace it with --update"));
        }
        let snapshot: Self = serde_json::from_str(&text).map_err(damaged)?;
        if snapshot.outcomes().any(|(_, outcome)| outcome.metrics.is_empty()) {
            return Err(Error::new("the snapshot contains no metric, so any result would match it")
                .file(path)
                .remedy(REPAIR));
        }
        Ok(Some(snapshot))
    }

    /// The scenario's own, under no name, and then its variants'.
    pub fn outcomes(&self) -> impl Iterator<Item = (Option<&str>, &RunRecord)> {
        let variants = self.variants.iter().map(|(name, outcome)| (Some(name.as_str()), outcome));
        [(None, &self.scenario)].into_iter().chain(variants)
    }

    pub fn outcome(&self, variant: Option<&str>) -> Option<&RunRecord> {
        variant.map_or(Some(&self.scenario), |name| self.variants.get(name))
    }
}

pub(super) fn save(snapshot: &Snapshot, path: &Path) -> Result<()> {
    files::write(path, text::json(snapshot))
}
