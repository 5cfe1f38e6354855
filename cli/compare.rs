//! `servesim compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use servesim_reports::render::folder::{self, ReportKind};
use servesim_reports::render::{ComparisonReport, csv, markdown, terminal};
use servesim_reports::study::compare::{Comparison, Keep, Lineup, MOST_SEEDS, Vary};
use servesim_reports::text;
use servesim_scenarios::Document;
use servesim_sim::Result;

use crate::options::{Machine, Settings};
use crate::output;
use crate::progress::{self, Counting};

#[derive(clap::Args)]
pub struct Args {
    /// A scenario, to compare with its `variants`; or several, to compare with the first
    #[arg(required = true, value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
    /// Compare these values of a setting, as in --vary cluster.replicas=2,4,8. Repeat it to get every combination
    #[arg(long, value_name = "KEY=A,B,C")]
    vary: Vec<Vary>,
    #[command(flatten)]
    settings: Settings,
    /// Run each variant on this many seeds, to tell differences from noise
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MOST_SEEDS)))]
    seeds: u16,
    /// How to print the comparison
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write report.html, and comparison.json, .csv and .md, to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
    Markdown,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let documents: Vec<_> = args.scenarios.iter().map(|path| args.settings.load(path)).collect::<Result<_>>()?;
    let inputs: Vec<_> = documents.iter().flat_map(Document::files).collect();
    let lineup = Lineup::new(documents, &args.vary)?;
    output::check_folder(args.out.as_deref(), ReportKind::Compare, inputs)?;
    let runners = args.machine.start()?;
    let (comparison, runs) = {
        let _progress = progress::show(&runners, Counting::Runs);
        Comparison::run(&runners, lineup, args.seeds, if args.out.is_some() { Keep::Runs } else { Keep::Summaries })?
    };
    let report = ComparisonReport::new(&comparison);
    if let Some(out) = &args.out {
        folder::write_comparison(out, &report, &runs)?;
        output::note_report(out, &[]);
    }
    output::print(&match if args.json { Format::Json } else { args.format } {
        Format::Table => terminal::compare::render(&report),
        Format::Json => text::json(&report),
        Format::Csv => csv::compare::render(&comparison),
        Format::Markdown => markdown::compare(&report),
    })?;
    Ok(ExitCode::SUCCESS)
}
