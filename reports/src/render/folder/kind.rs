//! The files that servesim writes, and how to tell them from a user's of the same name.
//!
//! Files are recognised by content, so that a copied folder and the files of an earlier release count too. Only the
//! keys and columns that every release writes are required.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use serde::de::IgnoredAny;
use servesim_sim::{Error, Result};

use crate::render::markdown::CODE;
use crate::study::size::chosen;

pub(super) const PAGE: &str = "report.html";
pub const CHOSEN: &str = "chosen.yaml";
/// In bytes. No scenario is longer.
const LONGEST_SCENARIO: u64 = 4 << 20;
/// In bytes. The header of a sweep's table has a column for each of up to 1,000 axes.
const LONGEST_LINE: u64 = 1 << 20;

/// What a command writes to its `--out` folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportKind {
    Run,
    Compare,
    Size,
    Sweep,
}

/// Every file of a report but its page.
pub(super) const DATA_FILES: [(ReportKind, &str, FileKind); 11] = [
    (ReportKind::Run, "summary.json", FileKind::Json(&["format", "fingerprint", "deployment", "ttft_ms"])),
    (ReportKind::Run, "windows.csv", FileKind::Csv(&["entity", "metric", "start_s", "events", "latency_sum_ns"])),
    (ReportKind::Run, "timeline.csv", FileKind::Csv(&["start_s", "arrived_per_s", "kv_use", "replicas_billed"])),
    (ReportKind::Run, "latency.hlog", FileKind::Histograms),
    (ReportKind::Compare, "comparison.json", FileKind::Json(&["format", "varied", "evidence", "variants"])),
    (ReportKind::Compare, "comparison.csv", FileKind::Csv(&["variant", "winner", "slo_met_seeds", "unlike_baseline"])),
    (ReportKind::Compare, "comparison.md", FileKind::Markdown),
    (ReportKind::Size, "size.json", FileKind::Json(&["format", "goal", "best", "tried"])),
    (ReportKind::Size, CHOSEN, FileKind::Chosen),
    (ReportKind::Sweep, "results.json", FileKind::Json(&["format", "servesim", "axes", "cells"])),
    (ReportKind::Sweep, "results.csv", FileKind::Csv(&["cell", "slo_met", "gpu_hours", "fingerprint", "error"])),
];

impl ReportKind {
    pub(super) fn names(self) -> Vec<&'static str> {
        let data = DATA_FILES.iter().filter(|(report, ..)| *report == self).map(|(_, name, _)| *name);
        data.chain([PAGE]).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// An object with at least these keys.
    Json(&'static [&'static str]),
    /// A table with at least these columns.
    Csv(&'static [&'static str]),
    Page,
    Histograms,
    Markdown,
    /// A damaged snapshot counts too, because `check --update` repairs it.
    Snapshot,
    /// A log of requests, steps or KV events, or for Perfetto.
    Log,
    /// The scenario that `size` wrote, unless it was edited since.
    Chosen,
    Plan,
    Calibration,
}

impl FileKind {
    pub(super) fn of_report_file(name: &str) -> Self {
        let data = DATA_FILES.iter().find(|(_, known, _)| *known == name).map(|(.., kind)| *kind);
        data.or((name == PAGE).then_some(Self::Page)).expect("every file of a report is listed")
    }

    /// Refuses to replace anything at `path` but a file of this kind, or an empty one such as `mktemp` makes.
    pub(crate) fn check_own(self, path: &Path) -> Result<()> {
        // The file is opened only once, because another shard may move the file at any moment.
        let is_own = |file: File| file.metadata().is_ok_and(|found| found.len() == 0) || self.describes(file);
        let may_replace = |found: Metadata| {
            found.is_file() && File::open(path).map_or_else(|cause| cause.kind() == ErrorKind::NotFound, is_own)
        };
        if path.metadata().ok().is_none_or(may_replace) {
            return Ok(());
        }
        let error =
            Error::new("this file would be replaced, and it is not an earlier servesim output of this kind").file(path);
        Err(error.remedy("move it away, or write somewhere else"))
    }

    pub(crate) fn is_at(self, path: &Path) -> bool {
        // Opening a pipe would wait for its writer.
        path.is_file() && File::open(path).is_ok_and(|file| self.describes(file))
    }

    fn describes(self, file: File) -> bool {
        let mut file = BufReader::new(file);
        let head = String::from_utf8_lossy(file.fill_buf().unwrap_or_default()).into_owned();
        match self {
            Self::Json(keys) => serde_json::from_reader::<_, BTreeMap<String, IgnoredAny>>(file)
                .is_ok_and(|found| keys.iter().all(|key| found.contains_key(*key))),
            Self::Csv(columns) => csv::Reader::from_reader(file.take(LONGEST_LINE))
                .headers()
                .is_ok_and(|found| columns.iter().all(|column| found.iter().any(|name| name == *column))),
            Self::Page => head.contains(r#"<meta name="generator" content="servesim "#),
            Self::Histograms => head.contains("#Values are nanoseconds, and the maximum of each line is in milli"),
            // People add their own notes to this one, so every line is looked at.
            Self::Markdown => {
                let is_own =
                    |line: String| line.is_empty() || ["| ", "- **", CODE].iter().any(|own| line.starts_with(own));
                head.starts_with("**")
                    && head.contains("| --- | ---: |")
                    && file.lines().skip(1).all(|line| line.is_ok_and(is_own))
            }
            Self::Snapshot => {
                let has_conflict = head.starts_with("<<<<<<<") || head.contains("\n<<<<<<<");
                let opening: String = head.split_whitespace().collect();
                let is_cut_short = r#"{"format":"#.starts_with(&opening);
                has_conflict
                    || is_cut_short
                    || opening.starts_with(r#"{"format":"#)
                    || head.contains(r#""fingerprints":"#)
            }
            Self::Log => {
                let first = head.lines().next().unwrap_or_default();
                let marks = [
                    (r#"{"request":"#, r#""warm_up":"#),
                    (r#"{"replica":"#, r#""scheduled":"#),
                    (r#"{"at_ms":"#, r#""event":"#),
                    (r#"{"displayTimeUnit":"ms","#, r#""traceEvents":["#),
                ];
                marks.iter().any(|(start, key)| first.starts_with(start) && first.contains(key))
            }
            Self::Chosen => {
                io::read_to_string(file.take(LONGEST_SCENARIO)).is_ok_and(|text| chosen::is_unedited(&text))
            }
            Self::Plan => head.starts_with("SRVSPLAN"),
            Self::Calibration => head.contains("fitted_on:") && head.contains("multipliers:"),
        }
    }
}
