//! `servesim inspect`.

use std::path::PathBuf;
use std::process::ExitCode;

use servesim_scenarios::inspect::{Settings, inspect};
use servesim_sim::Result;

use crate::options::TraceOptions;
use crate::{output, progress};

#[derive(clap::Args)]
pub struct Args {
    /// A trace, a gateway log or a benchmark log, as CSV or JSON. It may be compressed with gzip or zstd
    trace: PathBuf,
    /// The LRU cache sizes to try, such as 500000,2M,1e7 [default: a range that suits the trace]
    #[arg(long, value_name = "TOKENS", value_delimiter = ',', value_parser = tokens)]
    cache_tokens: Vec<u64>,
    /// The tokens that one hash id covers [default: 512; 16 for Bailian; a Weka trace states its own]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u32).range(1..))]
    trace_block_size: Option<u32>,
    #[command(flatten)]
    trace_options: TraceOptions,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = Settings {
        options: args.trace_options.parse()?,
        block_size: args.trace_block_size,
        cache_tokens: args.cache_tokens,
        ..Settings::default()
    };
    let inspection = progress::while_reading(&args.trace, &settings.bytes_read, || inspect(&args.trace, &settings))?;
    output::show(args.json, &inspection, servesim_reports::render::terminal::inspect::render)?;
    for warning in &inspection.warnings {
        output::note(format_args!("warning: {}", warning.message));
    }
    Ok(ExitCode::SUCCESS)
}

fn tokens(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    // `1,000,000` would otherwise be taken for three sizes.
    if text.starts_with('0') && text.len() == 3 && !text.contains('.') {
        return Err("commas separate sizes; write a million as 1000000 or 1M".into());
    }
    match text.replace('k', "e3").replace('m', "e6").replace('g', "e9").parse::<f64>() {
        Ok(tokens @ 0.0..=1e15) if tokens.fract() == 0.0 => Ok(tokens as u64),
        _ => Err("write a whole number of tokens up to 1e15, such as 500000 or 2M".into()),
    }
}
