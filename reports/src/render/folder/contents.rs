//! The files that each command writes to its `--out` folder.

use std::io::Write;
use std::path::Path;

use servesim_scenarios::Run;
use servesim_sim::Result;
use servesim_sim::files::AtomicFile;

use super::{CHOSEN, Contents, publish};
use crate::render::{ComparisonReport, SizingReport, csv, histogram_log, html, markdown};
use crate::study::sweep::Sweep;
use crate::{Summary, text};

/// The run's `logs` are committed with it.
pub fn write_run(folder: &Path, run: &Run, summary: &Summary, logs: Vec<AtomicFile>) -> Result<()> {
    publish(
        folder,
        &[
            ("report.html", &|out| out.write_all(html::run(run, summary).as_bytes())),
            ("summary.json", &|out| out.write_all(text::json(summary).as_bytes())),
            ("windows.csv", &|out| csv::run::write_grid(run, out)),
            ("timeline.csv", &|out| csv::run::write_timeline(run, out)),
            ("latency.hlog", &|out| histogram_log::write(run, out)),
        ],
        logs,
    )
}

/// `runs` are those that the comparison kept.
pub fn write_comparison(folder: &Path, report: &ComparisonReport, runs: &[Run]) -> Result<()> {
    publish(
        folder,
        &[
            ("report.html", &|out| out.write_all(html::compare(report, runs).as_bytes())),
            ("comparison.json", &|out| out.write_all(text::json(report).as_bytes())),
            ("comparison.csv", &|out| out.write_all(csv::compare::render(report.comparison).as_bytes())),
            ("comparison.md", &|out| out.write_all(markdown::compare(report).as_bytes())),
        ],
        Vec::new(),
    )
}

/// `chosen` is the answer as a scenario, if there is an answer.
pub fn write_sizing(folder: &Path, report: &SizingReport, chosen: Option<&str>) -> Result<()> {
    let contents: [(&str, Contents); 3] = [
        ("size.json", &|out| out.write_all(text::json(report).as_bytes())),
        ("report.html", &|out| out.write_all(html::size(report).as_bytes())),
        (CHOSEN, &|out| out.write_all(chosen.unwrap_or_default().as_bytes())),
    ];
    publish(folder, &contents[..2 + usize::from(chosen.is_some())], Vec::new())
}

pub fn write_sweep(folder: &Path, sweep: &Sweep) -> Result<()> {
    let json = |out: &mut dyn Write| {
        serde_json::to_writer_pretty(&mut *out, sweep)?;
        writeln!(out)
    };
    publish(
        folder,
        &[
            ("results.json", &json),
            ("report.html", &|out| out.write_all(html::sweep(sweep).as_bytes())),
            // The table comes last, because scripts wait for it.
            ("results.csv", &|out| csv::sweep::write(sweep, out)),
        ],
        Vec::new(),
    )
}
