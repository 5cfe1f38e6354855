//! The `servesim` command line: one small file for each command.

mod calibrate;
mod check;
mod compare;
mod init;
mod inspect;
mod options;
mod output;
mod plan;
mod progress;
mod run;
mod signals;
mod size;
mod sweep;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use servesim_reports::text;
use servesim_sim::Result;

/// A snapshot differs or is missing, or no deployment meets the SLO.
const UNMET: u8 = 1;
/// Bad input, or work that could not be done. It is also what clap gives a bad option.
const FAILED: u8 = 2;

/// mimalloc uses huge pages, and a run of a thousand replicas measures about a tenth faster with it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates LLM serving with vLLM's or SGLang's scheduler, to plan GPU fleets.
#[derive(Parser)]
#[command(
    name = "servesim",
    version,
    after_help = "Start with `servesim init first.yaml`, then `servesim run first.yaml`.\n\n\
        Exit status: 0 done; 1 a snapshot differs or is missing, or no deployment meets the SLO; \
        2 bad input, or a failed run in a sweep; 130 interrupted; 143 terminated."
)]
enum Command {
    /// Write a scenario file to start from
    Init(init::Args),
    /// Simulate a scenario, and report its latencies, throughput and cost
    #[command(after_help = text::GLOSSARY)]
    Run(run::Args),
    /// Run variants of a scenario on the same traffic
    Compare(compare::Args),
    /// Find the cheapest deployment that meets the SLO, or the most traffic that one can serve
    Size(size::Args),
    /// Run every combination of the settings in `search`; an interrupted sweep resumes
    Sweep(sweep::Args),
    /// Compare scenarios' results with their saved snapshots
    Check(check::Args),
    /// Show a trace's lengths and load, and how much a cache could save
    Inspect(inspect::Args),
    /// Show where the memory and the step time go, and which kernels run
    Plan(plan::Args),
    /// Fit the step times to measurements of a real server
    Calibrate(calibrate::Args),
    /// Print the JSON Schema of scenario files, for an editor
    Schema,
    /// Print a completion script for a shell
    Completions {
        /// The shell that will load the script
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    signals::watch().and_then(|()| execute(command)).unwrap_or_else(|error| {
        output::note(format_args!("error: {error}"));
        ExitCode::from(FAILED)
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Init(args) => init::run(args),
        Command::Run(args) => run::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Size(args) => size::run(args),
        Command::Sweep(args) => sweep::run(args),
        Command::Check(args) => check::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Schema => print(&format!("{:#}\n", servesim_scenarios::spec::json_schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "servesim", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

fn print(text: &str) -> Result<ExitCode> {
    output::print(text).map(|()| ExitCode::SUCCESS)
}
