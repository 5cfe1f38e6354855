//! `servesim size`.

use std::path::PathBuf;
use std::process::ExitCode;

use servesim_reports::render::folder::{self, ReportKind};
use servesim_reports::render::{SizingReport, terminal};
use servesim_reports::study::size::{self, Goal};
use servesim_scenarios::Scenario;
use servesim_sim::Result;

use crate::options::{Machine, Settings};
use crate::output;
use crate::progress::{self, Counting};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario's YAML file, with an `slo`; - reads standard input
    scenario: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Find the most traffic that the scenario's own deployment can serve within the SLO; ignores `search`
    #[arg(long)]
    max_load: bool,
    /// Meet the SLO even with this many replicas of each pool down for the whole run
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..i64::from(Scenario::MOST_REPLICAS)))]
    spare: Option<u32>,
    /// The most replicas to try
    #[arg(long, value_name = "N", default_value_t = 1024, conflicts_with = "max_load")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(Scenario::MOST_REPLICAS)))]
    max_replicas: u32,
    /// If the traffic or the routing is random, the number of seeds on which a deployment must meet the SLO
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    seeds: u32,
    /// Print the answer and every run tried as JSON
    #[arg(long)]
    json: bool,
    /// Write report.html, size.json and the chosen fleet's scenario, chosen.yaml, to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut document = args.settings.load(&args.scenario)?;
    if let Some(spare) = args.spare {
        document = document.with("cluster.replicas_down", spare)?;
    }
    let goal = if args.max_load { Goal::MaxLoad } else { Goal::Cheapest { max_replicas: args.max_replicas } };
    output::check_folder(args.out.as_deref(), ReportKind::Size, document.files())?;
    let runners = args.machine.start()?;
    let (sizing, run) = {
        let _progress = progress::show(&runners, Counting::Runs);
        size::search(&document, goal, args.seeds, &runners)?
    };
    let report = SizingReport::new(&sizing, run.as_ref());
    if let Some(out) = &args.out {
        let chosen = sizing.best.as_ref().map(|best| size::chosen::scenario(&document, best, out)).transpose()?;
        folder::write_sizing(out, &report, chosen.as_deref())?;
        output::note_report(out, &[]);
        if chosen.is_some() {
            output::note(format_args!("Wrote the chosen fleet's scenario to {}", out.join(folder::CHOSEN).display()));
        }
    }
    output::show(args.json, &report, terminal::size::render)?;
    Ok(if sizing.best.is_some() { ExitCode::SUCCESS } else { ExitCode::from(crate::UNMET) })
}
