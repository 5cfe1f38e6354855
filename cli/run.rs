//! `servesim run`.

use std::path::PathBuf;
use std::process::ExitCode;

use servesim_actors::content::Labelling;
use servesim_actors::observer::Observer;
use servesim_reports::logs::{KvEventLog, PerfettoLog, RequestLog, StepLog};
use servesim_reports::{Summary, folder, terminal};
use servesim_scenarios::Scenario;
use servesim_sim::{Error, Result, SimTime, Span, files};

use crate::options::{Machine, Settings};
use crate::output;
use crate::progress::{self, Counting};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario's YAML file; - reads standard input
    scenario: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Write report.html, summary.json, windows.csv, timeline.csv and latency.hlog to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    logs: Logs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
struct Logs {
    /// Every request, as JSON Lines
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    /// Every step, as JSON Lines
    #[arg(long, value_name = "FILE")]
    steps: Option<PathBuf>,
    /// KV blocks stored and removed, with their hashes, as JSON Lines
    #[arg(long, value_name = "FILE")]
    kv_events: Option<PathBuf>,
    /// Add each stored block's token ids to --kv-events
    #[arg(long, requires = "kv_events")]
    kv_token_ids: bool,
    /// Steps and requests in Chrome's trace format, for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
    /// The simulated time at which --perfetto starts [default: 0s]
    #[arg(long, value_name = "TIME", requires = "perfetto")]
    perfetto_from: Option<Span>,
    /// The simulated time at which --perfetto ends [default: a minute after its start]
    #[arg(long, value_name = "TIME", requires = "perfetto")]
    perfetto_to: Option<Span>,
}

impl Logs {
    fn open(&self, scenario: &Scenario) -> Result<Vec<Box<dyn Observer>>> {
        let paths = [&self.requests, &self.steps, &self.kv_events, &self.perfetto];
        output::check_destinations(paths.into_iter().flatten(), scenario)?;
        let mut logs: Vec<Box<dyn Observer>> = Vec::new();
        if let Some(path) = &self.requests {
            logs.push(Box::new(RequestLog::create(path, scenario)?));
        }
        if let Some(path) = &self.steps {
            logs.push(Box::new(StepLog::create(path)?));
        }
        if let Some(path) = &self.kv_events {
            let labelling = if self.kv_token_ids { Labelling::HashesAndTokens } else { Labelling::Hashes };
            logs.push(Box::new(KvEventLog::create(path, scenario, labelling)?));
        }
        if let Some(path) = &self.perfetto {
            let from = self.perfetto_from.unwrap_or_default();
            let to = self.perfetto_to.unwrap_or(from + Span::SECOND * 60);
            if to <= from {
                return Err(
                    Error::new("the Perfetto range is empty").remedy("make --perfetto-to later than --perfetto-from")
                );
            }
            logs.push(Box::new(PerfettoLog::create(path, scenario, SimTime::ZERO + from..SimTime::ZERO + to)?));
        }
        Ok(logs)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let scenario = args.settings.load(&args.scenario)?.resolve()?;
    let runners = args.machine.start()?;
    // Before the run, so that a folder which cannot be made costs no time, and the logs may go into it.
    args.out.as_deref().map(files::create_folder).transpose()?;
    let logs = args.logs.open(&scenario)?;
    let run = {
        let _progress = progress::show(&runners, Counting::Requests);
        runners.run(scenario, logs)?
    };
    let summary = Summary::of(&run);
    if let Some(out) = &args.out {
        folder::write_run(out, &run, &summary)?;
        output::note_report(out);
    }
    output::show(args.json, &summary, |summary| terminal::render(summary, &run.windows))?;
    Ok(ExitCode::SUCCESS)
}
