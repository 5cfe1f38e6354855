//! `servesim sweep`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use servesim_reports::render::folder::{self, ReportKind};
use servesim_reports::render::terminal;
use servesim_reports::study::sweep::{self, Cells, Shard, Survey};
use servesim_reports::text::{self, count, counted};
use servesim_sim::{Error, Result};

use crate::options::{Machine, Settings};
use crate::progress::{self, Counting};
use crate::{output, signals};

/// The results name every failure; a few on standard error are enough to show the remedies.
const MOST_NOTED: usize = 5;
const RESUMES: &str = "The finished cells are saved; the same command resumes";

#[derive(clap::Args)]
pub struct Args {
    /// The scenario's YAML file; - reads standard input
    scenario: PathBuf,
    /// Save the result of each cell (a combination of settings) here. When all are done, write results.csv,
    /// results.json and report.html
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Split the cells into N shards, and run only shard I. Shards may write to one folder at once
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    shard: Shard,
    #[command(flatten)]
    settings: Settings,
    /// Print each cell's settings and summary as JSON
    #[arg(long)]
    json: bool,
    /// Run nothing, and print as JSON what another machine needs to run each cell that is left
    #[arg(long)]
    pending: bool,
    #[command(flatten)]
    machine: Machine,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let document = args.settings.load(&args.scenario)?;
    sweep::check_settings(&document, &args.settings.settings)?;
    output::check_folder(Some(&args.out), ReportKind::Sweep, document.files())?;
    let runners = args.machine.start()?;
    let cells = Cells::resolve(&document, args.shard, &runners)?;
    // The values in `search` may name further inputs.
    output::check_folder(Some(&args.out), ReportKind::Sweep, cells.inputs())?;
    let survey = Survey::new(cells, &args.out, &runners)?;
    // This comes before any cell runs. If it races with a shard that writes the report, this process writes the report
    // again when it ends.
    if !survey.is_complete()? {
        folder::retire(&args.out)?;
    }
    note_failures(survey.refusals());
    if args.pending {
        output::print(&text::json(&survey.bundles()?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let (pending, cells) = (count(survey.pending() as u64), counted(survey.cells() as u64, "cell"));
    output::note(format_args!("Running {pending} of {cells}"));
    signals::say_when_stopped(RESUMES);
    let failures = {
        let _progress = progress::show(&runners, Counting::Runs);
        survey.run()
    };
    note_failures(&failures.inspect_err(|_| output::note(RESUMES))?);

    let results = survey.results()?.ok_or_else(|| {
        Error::new("a cell's file was removed or changed during the sweep").file(&args.out).remedy("run it again")
    })?;
    if let Some(whole) = survey.whole()? {
        folder::write_sweep(&args.out, &whole)?;
        output::note(format_args!("Wrote results.csv, results.json and report.html to {}", args.out.display()));
        output::note_other_logs(&args.out, &[]);
    } else {
        output::note(
            "Other shards have cells left. The last shard writes results.csv, and so does a run without --shard",
        );
    }
    output::show(args.json, &results, terminal::sweep::render)?;
    Ok(if results.failures() == 0 { ExitCode::SUCCESS } else { ExitCode::from(crate::FAILED) })
}

fn note_failures<'a>(errors: impl IntoIterator<Item = &'a Error>) {
    let mut seen = HashSet::new();
    for error in errors.into_iter().filter(|error| seen.insert(error.problem())).take(MOST_NOTED) {
        output::note(format_args!("error: {error}"));
    }
}
