//! The `servesim` command line.

mod inspect;
mod output;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Show what a trace holds, and how much a cache could save
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    let done = match Command::parse() {
        Command::Inspect(args) => inspect::run(args),
    };
    done.unwrap_or_else(|error| {
        output::note(format_args!("error: {error}"));
        ExitCode::from(2)
    })
}
