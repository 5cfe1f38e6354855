//! `servesim run`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use servesim_actors::protocol::Observer;
use servesim_actors::protocol::content::Labelling;
use servesim_logs::{KvEventLog, LogFiles, PerfettoLog, RequestLog, StepLog};
use servesim_reports::Summary;
use servesim_reports::render::folder::{self, Destinations, FileKind, ReportKind};
use servesim_reports::render::terminal;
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
    /// Write every request, as JSON Lines
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    /// Write every step, as JSON Lines
    #[arg(long, value_name = "FILE")]
    steps: Option<PathBuf>,
    /// Write the KV blocks that are stored and removed, with their hashes, as JSON Lines
    #[arg(long, value_name = "FILE")]
    kv_events: Option<PathBuf>,
    /// Add each stored block's token ids to --kv-events
    #[arg(long, requires = "kv_events")]
    kv_token_ids: bool,
    /// Write steps and requests in Chrome's trace format, for ui.perfetto.dev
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
    fn paths(&self) -> Vec<&Path> {
        [&self.requests, &self.steps, &self.kv_events, &self.perfetto]
            .into_iter()
            .filter_map(Option::as_deref)
            .collect()
    }

    fn perfetto_range(&self) -> Result<Range<SimTime>> {
        let from = self.perfetto_from.unwrap_or_default();
        let to = self.perfetto_to.unwrap_or(from + Span::SECOND * 60);
        if to <= from {
            let error = Error::new("the Perfetto range is empty");
            return Err(error.remedy("make --perfetto-to later than --perfetto-from"));
        }
        Ok(SimTime::ZERO + from..SimTime::ZERO + to)
    }

    /// A log may go into `out`, which is then made for it.
    fn open(&self, scenario: &Scenario, out: Option<&Path>, log_files: &LogFiles) -> Result<Vec<Box<dyn Observer>>> {
        let range = self.perfetto_range()?;
        out.filter(|_| !self.paths().is_empty()).map(files::create_folder).transpose()?;
        let mut logs: Vec<Box<dyn Observer>> = Vec::new();
        if let Some(path) = &self.requests {
            logs.push(Box::new(RequestLog::new(log_files.create(path)?, scenario)));
        }
        if let Some(path) = &self.steps {
            logs.push(Box::new(StepLog::new(log_files.create(path)?, scenario)));
        }
        if let Some(path) = &self.kv_events {
            let labelling = if self.kv_token_ids { Labelling::HashesAndTokens } else { Labelling::Hashes };
            logs.push(Box::new(KvEventLog::new(log_files.create(path)?, scenario, labelling)));
        }
        if let Some(path) = &self.perfetto {
            logs.push(Box::new(PerfettoLog::new(log_files.create(path)?, scenario, range)));
        }
        Ok(logs)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let scenario = args.settings.load(&args.scenario)?.resolve()?;
    let report = args.out.iter().try_fold(Destinations::default(), |none, out| none.report(out, ReportKind::Run))?;
    let log_paths = args.logs.paths();
    let destinations = log_paths.iter().fold(report, |others, path| others.file_of(FileKind::Log, path));
    destinations.check(scenario.document.files())?;

    let (runners, log_files) = (args.machine.start()?, LogFiles::default());
    let logs = args.logs.open(&scenario, args.out.as_deref(), &log_files)?;
    let run = {
        let _progress = progress::show(&runners, Counting::Requests);
        runners.run(scenario, logs)?
    };
    let summary = Summary::of(&run);
    if let Some(out) = &args.out {
        folder::write_run(out, &run, &summary, log_files.finished())?;
        output::note_report(out, &log_paths);
    } else {
        files::commit_together(log_files.finished(), || Ok(()))?;
    }
    output::show(args.json, &summary, |summary| terminal::run::render(summary, &run.windows))?;
    Ok(ExitCode::SUCCESS)
}
