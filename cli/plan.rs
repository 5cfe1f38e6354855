//! `servesim plan`.

use std::path::PathBuf;
use std::process::ExitCode;

use servesim_reports::render::folder::{Destinations, FileKind};
use servesim_reports::render::terminal;
use servesim_sim::{Error, Result, files};

use crate::options::Settings;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The scenario's YAML file; - reads standard input
    scenario: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Show the prefill replicas' plan, in a disaggregated fleet
    #[arg(long)]
    prefill: bool,
    /// Show how many sequences of these lengths fit in the KV cache
    #[arg(long, value_name = "TOKENS", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    length: Vec<u32>,
    /// Show why the other kernels were rejected. The JSON always includes this
    #[arg(long, conflicts_with = "json")]
    rejected: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// Save the plan, with any calibration. A scenario can name it as `plan` in place of `model` and `gpu`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let scenario = args.settings.load(&args.scenario)?.resolve()?;
    let missing =
        |key: &str, remedy: &str| scenario.document.locate(Error::new("the key is missing").key(key).remedy(remedy));
    let pool = if args.prefill { scenario.prefill.as_ref() } else { Some(&scenario.serve) };
    let pool = pool.ok_or_else(|| missing("cluster.prefill_replicas", "add it, or leave out --prefill"))?;
    let planned = pool.plan.as_ref().zip(pool.explain(scenario.logprobs(), &args.length));
    let (plan, explanation) = planned.ok_or_else(|| missing("model", "a plan needs a `model` and a `gpu`"))?;
    let longest = pool.settings.max_model_len;
    if let Some(tokens) = args.length.iter().find(|tokens| **tokens > longest) {
        let problem = format!("`--length {tokens}` is more than the `max_model_len` of {longest}");
        return Err(Error::new(problem).remedy("give a shorter length"));
    }
    if let Some(out) = &args.out {
        Destinations::default().file_of(FileKind::Plan, out).check(scenario.document.files())?;
        files::write(out, plan.encode())?;
        output::note(format_args!("Saved the plan to {}", out.display()));
    }
    output::show(args.json, &explanation, |plan| terminal::plan::render(plan, args.rejected))?;
    Ok(ExitCode::SUCCESS)
}
