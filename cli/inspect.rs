//! `servesim inspect`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Map, Value};
use servesim_scenarios::inspect::{Settings, inspect};
use servesim_scenarios::trace::{Columns, Options};
use servesim_sim::{Error, Result};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A trace or a benchmark log: CSV or JSON, plain, gzip or zstd
    trace: PathBuf,
    /// The LRU cache sizes to try, such as 500000,2M,1e7 [default: a range that suits the trace]
    #[arg(long, value_name = "TOKENS", value_delimiter = ',', value_parser = tokens)]
    cache_tokens: Vec<u64>,
    /// The tokens that one hash id covers [default: 512, and 16 for Bailian]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u32).range(1..))]
    trace_block_size: Option<u32>,
    /// What a CSV file's columns hold, such as timestamp=sent,time_unit=ms,input_tokens=in,output_tokens=out
    ///
    /// Columns: timestamp, input_tokens, output_tokens, session, delay, priority, hash_ids, ttft and e2e; `none` leaves
    /// one unread. Spelling: time_unit and duration_unit (s, ms, us, ns, days), date_order (dmy, mdy, ymd) and
    /// decimal_mark (point, comma).
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    columns: Vec<String>,
    /// Which run to read, from 0, of a GuideLLM or vLLM report that holds several
    #[arg(long, value_name = "N")]
    benchmark: Option<u32>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let columns = (!args.columns.is_empty()).then(|| columns(&args.columns)).transpose()?;
    let settings = Settings {
        options: Options { columns, benchmark: args.benchmark },
        block_size: args.trace_block_size,
        cache_tokens: args.cache_tokens,
    };
    let inspection = inspect(&args.trace, &settings)?;
    output::show(args.json, &inspection, servesim_reports::inspect::render)?;
    for warning in &inspection.warnings {
        output::note(format_args!("warning: {}", warning.message));
    }
    Ok(ExitCode::SUCCESS)
}

/// The flag takes the keys that a scenario's `columns` does.
pub fn columns(pairs: &[String]) -> Result<Columns> {
    let fault = |problem: String| Error::new(format!("--columns: {problem}")).remedy("see `servesim inspect --help`");
    let mut mapping = Map::new();
    for pair in pairs {
        let (key, value) = pair.split_once('=').ok_or_else(|| fault(format!("`{pair}` is not KEY=VALUE")))?;
        if mapping.insert(key.trim().into(), value.trim().into()).is_some() {
            return Err(fault(format!("`{key}` is given twice")));
        }
    }
    serde_json::from_value(Value::Object(mapping)).map_err(|cause| fault(cause.to_string()))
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
