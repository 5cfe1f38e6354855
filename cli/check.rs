//! `servesim check`.

use std::path::PathBuf;
use std::process::ExitCode;

use servesim_reports::render::folder::{Destinations, FileKind};
use servesim_reports::render::terminal;
use servesim_reports::study::snapshot::{self, Found, Mode, Tolerance};
use servesim_sim::Result;

use crate::options::{Machine, Settings};
use crate::output;
use crate::progress::{self, Counting};

#[derive(clap::Args)]
pub struct Args {
    /// Scenarios, or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Save each scenario's results beside it, as NAME.snapshot.json
    #[arg(long, conflicts_with_all = ["tolerance", "settings"])]
    update: bool,
    /// How much numbers may differ, as in 2%, ttft_ms=5% or ttft_ms.p99=20. Repeatable [default: not at all]
    #[arg(long, value_name = "[METRIC=]AMOUNT")]
    tolerance: Vec<Tolerance>,
    /// Also fail if a scenario or a variant misses its SLO or is overloaded, even if it matches its snapshot
    #[arg(long)]
    require_slo: bool,
    #[command(flatten)]
    settings: Settings,
    /// Print the differences as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: Machine,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let found = Found::under(&args.paths)?;
    if args.update {
        let (snapshots, inputs) = found.outputs_and_inputs();
        snapshots
            .iter()
            .fold(Destinations::default(), |all, path| all.file_of(FileKind::Snapshot, path))
            .check(inputs)?;
    }
    let runners = args.machine.start()?;
    let mode = if args.update { Mode::Update } else { Mode::Compare(&args.tolerance) };
    let report = {
        let _progress = progress::show(&runners, Counting::Runs);
        snapshot::check(&runners, found, |path| args.settings.load(path), &mode, args.require_slo)?
    };
    output::show(args.json, &report, terminal::snapshot::render)?;
    let errors: Vec<_> = report.scenarios.iter().filter_map(|checked| checked.error.as_ref()).collect();
    errors.iter().for_each(|error| output::note(format_args!("error: {error}")));
    Ok(match (errors.is_empty(), report.passed) {
        (false, _) => ExitCode::from(crate::FAILED),
        (true, false) => ExitCode::from(crate::UNMET),
        (true, true) => ExitCode::SUCCESS,
    })
}
