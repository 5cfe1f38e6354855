//! What a scrape of vLLM's or SGLang's `/metrics` says of the traffic and the KV pool. Two scrapes give the traffic
//! between them, and its rate.

mod exposition;
mod lengths;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Map, Value, json};
use servesim_sim::{Error, Result, Span};

use crate::spec::EngineSpec;
use exposition::{Labels, Scrape, server};
pub use lengths::Lengths;

/// An engine's metrics, with an underscore for the colon.
struct Names {
    /// For prompts and for answers: the histogram, and the counter of tokens.
    lengths: [(&'static str, &'static str); 2],
    requests: [&'static str; 2],
    /// Hits and lookups, the newest names first.
    hits: &'static [(&'static str, &'static str)],
    /// The label that numbers a server's data-parallel ranks, and a series that each rank has.
    rank: (&'static str, &'static str),
}

const VLLM: Names = Names {
    lengths: [
        ("vllm_request_prompt_tokens", "vllm_prompt_tokens_total"),
        ("vllm_request_generation_tokens", "vllm_generation_tokens_total"),
    ],
    requests: ["vllm_request_prompt_tokens_count", "vllm_request_success_total"],
    hits: &[
        ("vllm_prefix_cache_hits_total", "vllm_prefix_cache_queries_total"),
        ("vllm_gpu_prefix_cache_hits_total", "vllm_gpu_prefix_cache_queries_total"),
    ],
    rank: ("engine", "vllm_request_prompt_tokens_count"),
};

const SGLANG: Names = Names {
    lengths: [
        ("sglang_prompt_tokens_histogram", "sglang_prompt_tokens_total"),
        ("sglang_generation_tokens_histogram", "sglang_generation_tokens_total"),
    ],
    requests: ["sglang_prompt_tokens_histogram_count", "sglang_num_requests_total"],
    hits: &[("sglang_cached_tokens_total", "sglang_prompt_tokens_total")],
    rank: ("dp_rank", "sglang_max_total_num_tokens"),
};

#[derive(Clone, Debug, PartialEq)]
pub struct Metrics {
    /// As the server names it to its clients.
    pub model: Option<String>,
    /// The cache's settings, as keys of `engine`.
    pub engine: Map<String, Value>,
    /// The number of engines that served this traffic.
    pub replicas: u64,
    pub prompts: Lengths,
    pub answers: Lengths,
    pub hit_ratio: Option<f64>,
    /// Requests per second, summed over the engines.
    pub rate: Option<f64>,
    pub remarks: Vec<String>,
    pub not_modelled: Vec<String>,
}

impl Metrics {
    /// `paths` are one scrape, or an earlier and a later one that are `interval` apart.
    pub fn load(paths: &[PathBuf], interval: Option<Span>) -> Result<Self> {
        let (path, scrape, seconds) = match (paths, interval) {
            ([path], None) => (path, Scrape::load(path)?, None),
            ([earlier, later], _) => {
                let (before, mut scrape) = (Scrape::load(earlier)?, Scrape::load(later)?);
                if !scrape.subtract(&before) {
                    return Err(Error::new(
                        "the counters are lower than in the first scrape, or come from another server",
                    )
                    .file(later)
                    .remedy(
                        "name the earlier scrape first. If the server restarted between them, take two new scrapes",
                    ));
                }
                let stated = scrape.seconds.zip(before.seconds).map(|(later, earlier)| later - earlier);
                let seconds =
                    interval.map(Span::seconds).or(stated).filter(|seconds| *seconds > 0.0).ok_or_else(|| {
                        Error::new("the time between the two scrapes is unknown")
                            .remedy("give the time, as in --interval 10m")
                    })?;
                (later, scrape, Some(seconds))
            }
            _ => {
                return Err(Error::new("a request rate needs exactly two scrapes")
                    .remedy("give --from-metrics once, or twice with --interval"));
            }
        };
        Self::read(&scrape, seconds).map_err(|error| error.file(path))
    }

    fn read(scrape: &Scrape, seconds: Option<f64>) -> Result<Self> {
        let is_sglang = scrape.has_engine("sglang");
        if is_sglang && scrape.has_engine("vllm") {
            return Err(Error::new("the scrape has metrics of both vLLM and SGLang").remedy("scrape one server"));
        }
        let names = if is_sglang { SGLANG } else { VLLM };
        let counter = names.requests.into_iter().find(|name| scrape.sum(name).is_some()).unwrap_or_default();
        let models: BTreeSet<_> = scrape.series(counter).filter_map(|(labels, _)| labels.get("model_name")).collect();
        if models.len() > 1 {
            let listed: Vec<_> = models.iter().take(12).map(|model| json!(model).to_string()).collect();
            return Err(Error::new(format!("the scrape has several models: {}", listed.join(", ")))
                .remedy("scrape one server, or delete the other models' lines"));
        }
        let requests = scrape.sum(counter).unwrap_or(0.0);
        let [Some(prompts), Some(answers)] =
            names.lengths.map(|(histogram, tokens)| Lengths::read(scrape, histogram, tokens, requests))
        else {
            let when = if seconds.is_some() { " since the first scrape" } else { "" };
            return Err(Error::new(format!("the scrape has no finished requests with token counts{when}"))
                .remedy("save all of /metrics, from a server that has served its usual traffic"));
        };
        let ratios = names.hits.iter().filter_map(|(hits, lookups)| Some(scrape.sum(hits)? / scrape.sum(lookups)?));
        let (label, series) = names.rank;
        let ranks: BTreeSet<_> = scrape.series(series).map(|(labels, _)| (server(labels), labels.get(label))).collect();
        let mut metrics = Self {
            model: models.first().map(|model| (*model).clone()),
            engine: if is_sglang { sglang_pool(scrape) } else { vllm_cache(scrape) },
            replicas: ranks.len().max(1) as u64,
            prompts,
            answers,
            hit_ratio: ratios.into_iter().find(|ratio| (0.0..=1.0).contains(ratio)),
            rate: seconds.map(|seconds| requests / seconds),
            remarks: Vec::new(),
            not_modelled: Vec::new(),
        };
        let is_positive = |name| scrape.sum(name).is_some_and(|count| count > 0.0);
        let has_histograms = metrics.prompts.has_histogram() && metrics.answers.has_histogram();
        let remarks = [
            (!has_histograms, "The scrape has only mean lengths, so their spread is a guess"),
            (metrics.hit_ratio.is_none(), "The scrape has no count of cache hits, so the scenario assumes none"),
            (
                is_positive("vllm_external_prefix_cache_hits_total"),
                "The hit ratio leaves out hits in an external cache",
            ),
            (requests < 100.0, "The scrape has fewer than 100 requests, so the lengths are uncertain"),
        ];
        metrics
            .remarks
            .extend(remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark.to_owned()));
        if is_positive("vllm_spec_decode_num_draft_tokens_total") || is_positive("sglang_spec_accept_length") {
            metrics.not_modelled.push("speculative decoding".into());
            metrics.remarks.push("The server uses speculative decoding, which the scrape does not describe".into());
        }
        Ok(metrics)
    }
}

/// The cache settings of the engine with the smallest KV pool.
fn vllm_cache(scrape: &Scrape) -> Map<String, Value> {
    let configs: Vec<&Labels> = scrape.series("vllm_cache_config_info").map(|(labels, _)| labels).collect();
    let mut engines = std::collections::BTreeMap::new();
    configs.iter().for_each(|config| *engines.entry(server(config)).or_insert(0) += 1);
    // Each data-parallel engine reports the blocks of all its server's engines together.
    let blocks = |config: &Labels| Some(config.get("num_gpu_blocks")?.parse::<u64>().ok()? / engines[&server(config)]);
    let Some(config) = configs.iter().min_by_key(|config| blocks(config)) else { return Map::new() };
    let number =
        |label: &str| config.get(label).and_then(|text| text.parse::<serde_json::Number>().ok()).map(Value::Number);
    let settings = [
        ("block_size", number("block_size")),
        ("num_gpu_blocks_override", blocks(config).map(Value::from)),
        ("gpu_memory_utilization", number("gpu_memory_utilization")),
        ("kv_cache_dtype", config.get("cache_dtype").filter(|dtype| *dtype != "auto").map(|dtype| json!(dtype))),
        (
            "enable_prefix_caching",
            config.get("enable_prefix_caching").filter(|on| *on == "False").map(|_| json!(false)),
        ),
    ];
    let is_known = |(key, value): &(String, Value)| serde_json::from_value::<EngineSpec>(json!({key: value})).is_ok();
    settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).filter(is_known).collect()
}

fn sglang_pool(scrape: &Scrape) -> Map<String, Value> {
    let tokens = scrape.series("sglang_max_total_num_tokens").map(|(_, tokens)| tokens as u32).filter(|own| *own > 0);
    let pool = tokens.min().map(|tokens| ("max_total_tokens".to_owned(), tokens.into()));
    [("kind".to_owned(), json!("sglang"))].into_iter().chain(pool).collect()
}
