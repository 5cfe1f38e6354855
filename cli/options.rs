//! The options that several commands share.

use std::num::NonZeroUsize;
use std::path::Path;

use serde_json::{Map, Value};
use servesim_actors::window_device::Device;
use servesim_scenarios::trace::{self, Columns};
use servesim_scenarios::{Document, Runners};
use servesim_sim::files::wording::json_problem;
use servesim_sim::{Error, Result};

#[derive(clap::Args)]
pub struct Settings {
    /// Change a setting, as in --set cluster.replicas=8. The value is YAML; null removes a setting. Repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
}

impl Settings {
    /// `-` is standard input, and then the scenario's paths start from the working directory.
    pub fn load(&self, scenario: &Path) -> Result<Document> {
        let mut document = if scenario == Path::new("-") { Document::from_stdin() } else { Document::load(scenario) }?;
        self.settings.iter().try_for_each(|setting| document.set(setting))?;
        document.check()?;
        Ok(document)
    }
}

#[derive(clap::Args)]
pub struct TraceOptions {
    /// Name the CSV columns or dotted JSON paths to read, such as
    /// timestamp=sent,time_unit=ms,input_tokens=in,output_tokens=out
    ///
    /// Columns: timestamp, input_tokens, output_tokens, session, delay, priority, hash_ids, cached_tokens, model, ttft
    /// and e2e; the value `none` skips a column. Formats: time_unit and duration_unit (s, ms, us, ns, days), date_order
    /// (dmy, mdy, ymd) and decimal_mark (point, comma).
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    columns: Vec<String>,
    /// Which run to read, counted from 0, if a GuideLLM or vLLM report contains several
    #[arg(long, value_name = "N")]
    benchmark: Option<u32>,
    /// Read only the rows with this value, as in --where model=chat. Repeat a key to accept several values
    #[arg(long = "where", value_name = "KEY=VALUE")]
    conditions: Vec<String>,
}

impl TraceOptions {
    pub fn parse(&self) -> Result<trace::Options> {
        let columns = (!self.columns.is_empty()).then(|| columns(&self.columns)).transpose()?;
        let mut filter = trace::Filter::default();
        for condition in &self.conditions {
            let misfit =
                || Error::new(format!("--where: `{condition}` is not KEY=VALUE")).remedy("write it as in model=chat");
            let (key, value) = condition.split_once('=').ok_or_else(misfit)?;
            filter.0.entry(key.trim().into()).or_default().push(value.trim().into());
        }
        Ok(trace::Options { columns, benchmark: self.benchmark, filter })
    }
}

/// The flag takes the keys that a scenario's `columns` does.
fn columns(pairs: &[String]) -> Result<Columns> {
    let fault = |problem: String| Error::new(format!("--columns: {problem}")).remedy("see `servesim inspect --help`");
    let mut mapping = Map::new();
    for pair in pairs {
        let (key, value) = pair.split_once('=').ok_or_else(|| fault(format!("`{pair}` is not KEY=VALUE")))?;
        if mapping.insert(key.trim().into(), value.trim().into()).is_some() {
            return Err(fault(format!("`{key}` is given twice")));
        }
    }
    serde_json::from_value(Value::Object(mapping)).map_err(|cause| fault(json_problem(&cause)))
}

#[derive(clap::Args)]
pub struct Machine {
    /// How many simulations may run at once. Results do not depend on it [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// What computes the latency histograms: auto, cpu or cuda. Results do not depend on it
    #[arg(long, value_name = "NAME", default_value_t)]
    device: Device,
}

impl Machine {
    pub fn start(&self) -> Result<Runners> {
        Runners::new(self.threads.and_then(|threads| NonZeroUsize::new(threads.into())), self.device)
    }
}
