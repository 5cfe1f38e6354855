//! What a sweep resumes from: a file for each cell, under cells/ in its folder.
//!
//! Cells need no lock. Every file appears in one step, and two processes that write one name write the same bytes.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use servesim_sim::files::wording::json_problem;
use servesim_sim::{Error, Fingerprint, Result, files};

use super::{BUILD, CellResult, FORMAT};

const CELLS: &str = "cells";
const LARGEST_CELL: u64 = 64 << 20;

/// One cell's file. It names no settings, so it serves every sweep that has the same scenario in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredCell {
    pub format: u32,
    pub servesim: String,
    /// The fingerprint of the resolved scenario and its traces.
    pub fingerprint: String,
    #[serde(flatten)]
    pub outcome: CellResult,
}

impl StoredCell {
    /// Opens a cell written by any servesim that uses this format.
    pub fn open(path: &Path) -> Result<Self> {
        let damaged = |cause: String| Error::io("read", path, cause).remedy("run the sweep again to replace it");
        let mut fields: serde_json::Map<String, Value> =
            serde_json::from_slice(&files::read(path, LARGEST_CELL)?).map_err(|cause| damaged(json_problem(&cause)))?;
        if fields.get("format") != Some(&json!(FORMAT)) {
            return Err(damaged(format!("it is not a cell of format {FORMAT}")));
        }
        let stated = fields.shift_remove("checksum");
        let contents = Value::Object(fields);
        if stated != Some(checksum(&contents)) {
            return Err(damaged("it has changed since it was written".into()));
        }
        serde_json::from_value(contents).map_err(|cause| damaged(json_problem(&cause)))
    }
}

/// Without a checksum, a file with a changed digit would still be valid JSON, and would be taken as a result.
fn checksum(contents: &Value) -> Value {
    Fingerprint::of(contents.to_string()).to_string().into()
}

#[derive(Clone)]
pub(super) struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn create(folder: &Path) -> Result<Self> {
        let cells = folder.join(CELLS);
        files::check_writable(&cells)?;
        files::create_folder(&cells)?;
        Ok(Self { folder: folder.to_owned() })
    }

    pub fn path(&self, fingerprint: Fingerprint) -> PathBuf {
        self.folder.join(CELLS).join(format!("{}.json", Fingerprint::of(format!("{} {fingerprint}", *BUILD))))
    }

    /// None if the file is missing, damaged, or belongs to another cell.
    pub fn load(&self, fingerprint: Fingerprint) -> Option<CellResult> {
        let cell = StoredCell::open(&self.path(fingerprint)).ok()?;
        (cell.servesim == *BUILD && cell.fingerprint == fingerprint.to_string()).then_some(cell.outcome)
    }

    pub fn save(&self, fingerprint: Fingerprint, outcome: CellResult) -> Result<()> {
        let mut contents = json!(StoredCell {
            format: FORMAT,
            servesim: BUILD.clone(),
            fingerprint: fingerprint.to_string(),
            outcome
        });
        contents["checksum"] = checksum(&contents);
        files::write(&self.path(fingerprint), format!("{contents:#}\n"))
    }
}
