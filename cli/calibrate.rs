//! `servesim calibrate`.

use std::path::PathBuf;
use std::process::ExitCode;

use servesim_reports::render::folder::{Destinations, FileKind};
use servesim_reports::render::{calibration_file, terminal};
use servesim_reports::study::calibrate::{self, MeasuredFile};
use servesim_scenarios::trace;
use servesim_sim::{Result, files};

use crate::options::{Machine, Settings, TraceOptions};
use crate::output;
use crate::progress::{self, Counting};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario of the measured server, as a YAML file; - reads standard input. Its traffic is not used
    scenario: PathBuf,
    /// The measurements: a detailed log of vllm bench, AIPerf or GuideLLM, a trace with ttft_ms and e2e_ms, or a CSV
    /// table of benchmarks with their mean TTFT and TPOT
    #[arg(long, value_name = "FILE")]
    measured: PathBuf,
    /// Where to write the calibration. A scenario applies it with `timing: {calibration: FILE}`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    reading: MeasuredOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the measured file")]
struct MeasuredOptions {
    /// Replay the file as a closed loop of this many clients [default: detected from its times]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    concurrency: Option<u32>,
    /// The tokens that one hash id covers [default: the scenario's trace_block_size]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u32).range(1..))]
    trace_block_size: Option<u32>,
    /// For a table of benchmarks with random lengths: the shortest length, as a share of the row's length [default: 1]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    min_length_ratio: Option<f64>,
    #[command(flatten)]
    trace_options: TraceOptions,
}

fn share(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("a share is a number from 0 to 1")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let MeasuredOptions { concurrency, trace_block_size, min_length_ratio, trace_options } = args.reading;
    let trace::Options { columns, benchmark, filter } = trace_options.parse()?;
    let filter = Some(filter).filter(|filter| !filter.0.is_empty());
    let file = MeasuredFile {
        path: args.measured,
        trace_block_size,
        columns,
        benchmark,
        filter,
        concurrency,
        min_length_ratio,
    };
    let document = args.settings.load(&args.scenario)?;
    // The fit starts from the datasheet, so it may overwrite the calibration that the scenario applies.
    let named = document.get("timing.calibration").unwrap_or_default();
    let named = named.as_array().map_or(std::slice::from_ref(&named), Vec::as_slice);
    let applied: Vec<_> = named.iter().filter_map(|path| Some(document.folder().join(path.as_str()?))).collect();
    let inputs = document.files().into_iter().filter(|path| !applied.contains(path));
    Destinations::default().file_of(FileKind::Calibration, &args.out).check(inputs.chain([file.path.clone()]))?;

    let runners = args.machine.start()?;
    let report = {
        let _progress = progress::show(&runners, Counting::Runs);
        calibrate::calibrate(&runners, &document, &file)?
    };
    files::write(&args.out, calibration_file::render(&report))?;
    output::show(args.json, &report, terminal::calibrate::render)?;
    output::note(format_args!("Wrote the calibration to {}", args.out.display()));
    Ok(ExitCode::SUCCESS)
}
