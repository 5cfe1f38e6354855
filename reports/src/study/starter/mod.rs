//! The scenario that `init` writes: a deployment, with a trace, the traffic of its metrics, or an example.

mod traffic;

use std::path::Path;

use serde_json::Value;
use servesim_scenarios::import::Import;
use servesim_scenarios::import::manifest::Fleet;
use servesim_scenarios::import::metrics::Metrics;
use servesim_scenarios::{Document, Runners, Scenario};
use servesim_sim::plan::EngineKind;
use servesim_sim::{Error, Result};
pub use traffic::Trace;

use crate::Summary;
use crate::text::{printable, rounded};

/// The example's longest prompt and answer together, unless `max_model_len` is less.
const LONGEST: u64 = 8000;
/// The example's rate is this share of the throughput that [`PROBING_CLIENTS`] on each replica reach.
const LOAD: f64 = 0.5;
const PROBING_CLIENTS: u32 = 48;
/// A scraped pool may be this many times the estimate for the same GPUs.
const POOL_TOLERANCE: f64 = 1.25;

pub struct Starter {
    fleet: Fleet,
    /// Whether `fleet` came from a command line.
    pasted: bool,
    metrics: Option<Metrics>,
    trace: Option<Trace>,
    gpu: String,
    max_model_len: Option<u64>,
    rate: f64,
}

impl Starter {
    pub fn new(fleet: Option<Fleet>, metrics: Option<Metrics>, trace: Option<Trace>, gpu: &str) -> Result<Self> {
        let (pasted, mut fleet) = (fleet.is_some(), fleet.unwrap_or_default());
        if !pasted {
            let unnamed =
                || Error::new("the scrape has no `model_name`").remedy("add the server's command with --from-vllm");
            fleet.import.model =
                metrics.as_ref().map_or(Ok("llama-3.1-8b".into()), |own| own.model.clone().ok_or_else(unnamed))?;
            fleet.servers = Some(metrics.as_ref().map_or(4, |metrics| metrics.replicas));
        }
        if pasted
            && metrics
                .as_ref()
                .is_some_and(|own| own.engine.contains_key("kind") != fleet.import.engine.contains_key("kind"))
        {
            return Err(
                Error::new("the command and the scrape are from different engines").remedy("take both from one server")
            );
        }
        let max_model_len =
            ["max_model_len", "context_length"].iter().find_map(|key| fleet.import.engine.get(*key)?.as_u64());
        let mut starter = Self { fleet, pasted, metrics: None, trace, gpu: gpu.to_owned(), max_model_len, rate: 1.0 };
        metrics.into_iter().for_each(|metrics| starter.take(metrics));
        Ok(starter)
    }

    /// What the server reports of itself wins over its command.
    fn take(&mut self, mut metrics: Metrics) {
        let import = &mut self.fleet.import;
        if metrics.engine.contains_key("num_gpu_blocks_override") {
            import.engine.shift_remove("kv_cache_memory_bytes");
        }
        import.engine.extend(metrics.engine.clone());
        // Each data-parallel rank is an engine of its own in a scrape.
        let ranks = ["data_parallel_size", "dp_size", "attn_dp_size"]
            .iter()
            .filter_map(|key| import.engine.get(*key)?.as_u64())
            .fold(1, u64::max);
        self.fleet.servers.get_or_insert(metrics.replicas.div_ceil(ranks));
        let (engines, scraped) = (self.replicas().saturating_mul(ranks), metrics.replicas);
        if let Some(rate) = metrics.rate {
            self.rate = rounded(rate * engines as f64 / scraped as f64, 4);
            let scaled = format!("The scrapes cover {scraped} of the {engines} engines, so the rate is scaled up");
            metrics.remarks.extend((engines != scraped).then_some(scaled));
        }
        self.metrics = Some(metrics);
    }

    /// The engine's keys for a replica's GPUs and for the size of its pool.
    fn keys(&self) -> (&'static str, &'static str) {
        match self.fleet.import.kind() {
            EngineKind::Vllm => ("tensor_parallel_size", "num_gpu_blocks_override"),
            EngineKind::Sglang => ("tp_size", "max_total_tokens"),
        }
    }

    fn replicas(&self) -> u64 {
        self.fleet.servers.unwrap_or(1)
    }

    /// Sets the traffic's lengths and rate by what the deployment can do. An error says why it cannot run at `path`.
    pub fn fit_traffic(&mut self, path: &Path, runners: &Runners) -> Result<()> {
        self.fleet.import.fetch_model(path.parent().unwrap_or(Path::new("")));
        if !self.pasted {
            self.infer_tensor_parallel_size(path)?;
        }
        let pool = loop {
            match Document::parse(&self.text(), path)?.resolve() {
                Err(error) if self.fleet.import.drop_flag(&error) => {}
                resolved => break resolved?.serve,
            }
        };
        if self.pasted {
            self.fleet.import.review(&pool);
        }
        self.max_model_len = Some(pool.settings.max_model_len.into());
        let has_times = self.trace.as_ref().is_some_and(|trace| trace.has_arrivals);
        if has_times || self.metrics.as_ref().is_some_and(|metrics| metrics.rate.is_some()) {
            return Ok(());
        }
        let requests = self.trace.iter().map(|trace| trace.requests).fold((6 * PROBING_CLIENTS).into(), u64::min);
        let clients = PROBING_CLIENTS.min(pool.settings.max_num_seqs);
        let probe = Document::parse(&self.text(), path)?
            .with("cluster.replicas", 1)?
            .with("workloads.chat.rate", Value::Null)?
            .with("workloads.chat.concurrency", clients)?
            .with("workloads.chat.requests", requests)?;
        let each = Summary::of(&runners.run(probe.resolve()?, Vec::new())?).traffic.throughput.requests_per_s;
        self.rate = rounded(LOAD * each * f64::from(pool.replicas), 2);
        Ok(())
    }

    /// A scrape does not say how many GPUs a replica has. This takes the fewest that fit the weights and the KV pool.
    fn infer_tensor_parallel_size(&mut self, path: &Path) -> Result<()> {
        let (width, pool) = self.keys();
        let estimated = Document::parse(&self.text(), path)?.with(&format!("engine.{pool}"), Value::Null)?;
        let Some(metrics) = &mut self.metrics else { return Ok(()) };
        let scraped = metrics.engine.get(pool).and_then(Value::as_f64).unwrap_or(0.0);
        let fits = |size: &u32| {
            let scenario = estimated.with(&format!("engine.{width}"), *size).and_then(|wider| wider.resolve());
            scenario.is_ok_and(|Scenario { serve, .. }| {
                let size = serve.settings.sglang.map_or(serve.engine.usable_blocks(), |own| own.max_total_tokens);
                f64::from(size) * POOL_TOLERANCE >= scraped
            })
        };
        let size = [1, 2, 4, 8].into_iter().find(fits);
        self.fleet.import.engine.extend(size.map(|size| (width.to_owned(), size.into())));
        let guess = size.map_or(format!("Set `{width}`"), |size| {
            format!("`{width}: {size}` is A GUESS: the fewest GPUs that fit the model and the KV pool. Check it")
        });
        metrics
            .remarks
            .push(format!("{guess}, or add the server's command with --from-vllm. A scrape shows no other flags"));
        Ok(())
    }

    /// The remarks on the command and the metrics, including those that `fit_traffic` added.
    pub fn remarks(&self) -> Vec<String> {
        let scraped = self.metrics.iter().flat_map(|metrics| metrics.remarks.clone());
        let all = self.fleet.import.remarks().into_iter().chain(self.fleet.remarks.clone()).chain(scraped);
        all.map(|remark| printable(&remark)).collect()
    }

    fn not_modelled(&self) -> Vec<String> {
        let scraped = self.metrics.iter().flat_map(|metrics| metrics.not_modelled.clone());
        self.fleet.import.not_modelled().into_iter().chain(self.fleet.not_modelled.clone()).chain(scraped).collect()
    }

    /// Whether the real server has something that the scenario lacks, and so may start where the scenario cannot.
    pub fn is_partial(&self) -> bool {
        !self.not_modelled().is_empty()
    }

    pub fn text(&self) -> String {
        let (import, replicas) = (&self.fleet.import, self.replicas());
        let remarks: String = self.remarks().iter().map(|remark| comment(remark)).collect();
        let (kind, (width, pool)) = (import.kind().name(), self.keys());
        let source = if self.metrics.is_some() { "the server".into() } else { format!("the {kind} command") };
        let mut engine: String =
            import.engine.iter().map(|(key, value)| format!("  {key}: {}\n", scalar(value))).collect();
        if !import.engine.contains_key(width) {
            engine.insert_str(0, &format!("  {width}: 1 # GPUs that share each layer\n"));
        }
        let traffic = match (&self.trace, &self.metrics) {
            (Some(trace), _) => trace.workload(self.rate),
            (None, Some(metrics)) => traffic::scraped(metrics, self.rate, self.max_model_len.unwrap_or(u64::MAX)),
            (None, None) => traffic::example(self.rate, self.max_model_len.unwrap_or(LONGEST).min(LONGEST)),
        };
        let pinned = match import.engine.contains_key(pool) {
            true => format!("# To try other GPUs or layouts, first delete `{pool}`: it fixes the KV pool's size.\n"),
            false => String::new(),
        };
        format!(
            include_str!("scenario.txt"),
            remarks = if remarks.is_empty() { remarks } else { format!("#\n# From {source}:\n{remarks}") },
            model = scalar(&import.model.as_str().into()),
            gpu = scalar(&self.gpu.as_str().into()),
            kind = kind,
            engine = engine,
            replicas = replicas,
            cache = cache(import),
            not_modelled = not_modelled(&self.not_modelled()),
            traffic = traffic,
            doubled = replicas.saturating_mul(2),
            pinned = pinned,
        )
    }
}

fn cache(import: &Import) -> String {
    let Some(size) = import.host_gib else { return String::new() };
    let answers = if import.offloads_answers() { "  offload_prompt_only: false\n" } else { "" };
    format!("cache:\n  host_size: {size}GiB # per replica\n{answers}")
}

fn not_modelled(names: &[String]) -> String {
    if names.is_empty() {
        return String::new();
    }
    let items: String = names.iter().map(|name| format!("  - {}\n", Value::from(printable(name)))).collect();
    format!("not_modelled: # the real server uses these, but servesim does not simulate them\n{items}")
}

fn comment(text: &str) -> String {
    let options = textwrap::Options::new(110).initial_indent("# - ").subsequent_indent("#   ");
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

/// Text is bare where YAML reads it back as the same text, and otherwise quoted as in JSON.
fn scalar(value: &Value) -> String {
    let reads_back = |text: &&str| servesim_scenarios::spec::yaml::read(text).is_ok_and(|read| read == *value);
    let is_plain = |text: &&str| printable(text) == *text && !text.contains([' ', ':']);
    value.as_str().filter(is_plain).filter(reads_back).map_or_else(|| quoted(value), str::to_owned)
}

/// As JSON, with escapes also for the characters that YAML refuses or reads as line ends.
fn quoted(value: &Value) -> String {
    let is_special =
        |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    value
        .to_string()
        .chars()
        .map(|c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect()
}
