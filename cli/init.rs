//! `servesim init`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use servesim_actors::window_device::Device;
use servesim_reports::render::folder::Destinations;
use servesim_reports::study::starter::{Starter, Trace};
use servesim_reports::text::shell_word;
use servesim_scenarios::Runners;
use servesim_scenarios::import::manifest::Fleet;
use servesim_scenarios::import::metrics::Metrics;
use servesim_sim::plan::Catalog;
use servesim_sim::{Error, Result, Span, files};

use crate::options::TraceOptions;
use crate::output;

/// The largest manifest, in bytes.
const LONGEST_INPUT: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(mut_group("TraceOptions", |group| group.requires("trace")))]
pub struct Args {
    /// The YAML file to write
    file: PathBuf,
    /// Take the model and the engine's settings from this vLLM or SGLang command, in quotes, or from this file: a
    /// script, a Kubernetes manifest or a Compose file. - reads standard input
    #[arg(long, visible_alias = "from-sglang", value_name = "COMMAND|FILE")]
    from_vllm: Option<String>,
    /// Take the traffic from this trace, gateway log or benchmark log
    #[arg(long, value_name = "FILE", conflicts_with = "from_metrics")]
    trace: Option<PathBuf>,
    /// Take the traffic, the KV pool and the model from this scrape of vLLM's or SGLang's /metrics. To get the request
    /// rate, give two scrapes, the earlier first
    #[arg(long, value_name = "FILE")]
    from_metrics: Vec<PathBuf>,
    /// The time between the two scrapes, such as 10m [default: from their samples' timestamps]
    #[arg(long, value_name = "DURATION", requires = "from_metrics")]
    interval: Option<Span>,
    /// The GPU's name in the catalog
    #[arg(long, value_name = "NAME", default_value = "h100-sxm")]
    gpu: String,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten, next_help_heading = "Reading the trace")]
    trace_options: TraceOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if !args.force && args.file.is_file() {
        return Err(Error::new("the file already exists")
            .file(&args.file)
            .remedy("choose another name, or add --force"));
    }
    let fleet = args.from_vllm.as_deref().map(read_fleet).transpose()?;
    let metrics =
        (!args.from_metrics.is_empty()).then(|| Metrics::load(&args.from_metrics, args.interval)).transpose()?;
    let named = fleet.iter().flat_map(|fleet| fleet.import.files().into_iter().chain(["/dev/stdin".into()]));
    let source = args.from_vllm.iter().map(PathBuf::from).filter(|path| path.is_file());
    let inputs = named.chain(source).chain(args.from_metrics).chain(args.trace.clone());
    Destinations::default().file(&args.file).check_inputs(inputs)?;
    let trace = args.trace.map(|path| Trace::read(&path, &args.trace_options.parse()?, &args.file)).transpose()?;
    let traffic = match (&trace, &metrics) {
        (Some(_), _) => "your trace",
        (None, Some(_)) => "the scraped traffic",
        (None, None) => "example traffic",
    };
    let mut starter = Starter::new(fleet, metrics, trace, &args.gpu)?;
    let fitted = starter.fit_traffic(&args.file, &Runners::new(None, Device::Cpu)?);
    // Any other error comes from the pasted command, and is easier to fix in the written file.
    if let Some(error) = fitted.as_ref().err().filter(|error| error.blamed_key() == Some("gpu")) {
        let names: Vec<_> = Catalog::builtin().gpu_names().collect();
        return Err(Error::new(error.problem()).remedy(format!("give --gpu one of {}", names.join(", "))));
    }
    args.file.parent().map(files::create_folder).transpose()?;
    files::write(&args.file, starter.text())?;

    starter.remarks().iter().for_each(output::note);
    let file = shell_word(&args.file.display().to_string());
    output::note(match fitted {
        Ok(()) => format!("Wrote {file}, for {} with {traffic}. Next: servesim run {file}", args.gpu),
        Err(error) if starter.is_partial() => {
            format!(
                "Wrote {file}, but it needs a change before it runs. servesim does not model some of the server's \
                 settings, and without them:\n{error}"
            )
        }
        Err(error) => format!("Wrote {file}, but it needs a change before it runs:\n{error}"),
    });
    Ok(ExitCode::SUCCESS)
}

fn read_fleet(source: &str) -> Result<Fleet> {
    let is_path = !source.contains(char::is_whitespace)
        && [".yaml", ".yml", ".json", ".sh"].iter().any(|end| source.ends_with(end));
    if is_path || Path::new(source).exists() {
        return Fleet::parse(&files::read_text(Path::new(source), LONGEST_INPUT)?)
            .map_err(|error| if error.blamed_file().is_some() { error } else { error.file(source) });
    }
    if source != "-" {
        return Fleet::parse(source.trim_start_matches('\u{feff}'));
    }
    let mut bytes = Vec::new();
    let read = std::io::stdin().take(LONGEST_INPUT + 1).read_to_end(&mut bytes);
    read.map_err(|cause| Error::new(format!("cannot read standard input: {cause}")))?;
    if bytes.len() as u64 > LONGEST_INPUT {
        return Err(Error::new("the input is above the limit: 64 KiB for a command, and 1 MiB for a manifest")
            .remedy("paste only the command, or the object that runs it"));
    }
    Fleet::parse(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
}
