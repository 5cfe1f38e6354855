//! `workloads`: recorded and synthetic traffic.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use servesim_sim::Span;

use super::{ScalarOr, Slo};
use crate::{Columns, DateOrder, DecimalMark, Filter, TimeUnit};

/// One stream of traffic. Give a `trace`, or `input_tokens` and `output_tokens` with a `rate` or a `concurrency`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkloadSpec {
    /// The path of a trace, a request log or a benchmark result to replay.
    #[serde(skip_serializing)]
    pub trace: Option<PathBuf>,
    /// The tokens that one of the trace's `hash_ids` covers. Default 512, and 16 for Bailian's traces.
    pub trace_block_size: Option<u32>,
    /// Treat two prompts as different from their first different hash id on. By default, servesim allows for a partial
    /// last block getting a new id when the conversation continues. This matters only for models with a sliding window
    /// or states.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub literal_hash_ids: bool,
    /// Which columns or JSON keys of the trace contain which fields, where their names are not recognised.
    pub columns: Option<Columns>,
    /// Which run to read from a GuideLLM or vLLM report that has several, counted from 0.
    pub benchmark: Option<u32>,
    /// Take only the rows whose fields have these values, as in `{model: chat}`.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<Filter>,
    /// Where cache hits come from for rows that have no hash ids or token ids. Default logged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix_reuse: Option<PrefixReuse>,
    /// Replay only this time range of the trace.
    pub slice: Option<Slice>,
    /// Each row gives only the new tokens of its turn, and not the whole prompt with the earlier turns.
    pub increments: bool,
    /// With a `rate` or a `concurrency`: start the trace again when its rows run out. Each pass shares no prefixes with
    /// the others.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repeat: bool,

    /// New conversations per second, or a schedule of rates. Without `turns`, a conversation is one request. With a
    /// trace, this replaces the trace's times.
    pub rate: Option<ScalarOr<f64, Schedule>>,
    /// How the arrivals of a `rate` are spaced. Default poisson.
    pub arrivals: Option<ScalarOr<Spacing, Bursty>>,
    /// A closed loop: this many clients, each starting a conversation when its last one ends.
    pub concurrency: Option<u32>,
    /// Stop after this many requests.
    pub requests: Option<u64>,
    /// Start no new conversation after this much time.
    pub duration: Option<Span>,
    /// Speeds up the arrivals: 2 makes the same requests arrive in half the time.
    pub speedup: Option<f64>,
    /// Multiplies the number of users, over the same time. The added users of a trace share no prefixes with the
    /// others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    /// Delays each arrival by a random time up to this long. Use it for a trace with coarse timestamps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter: Option<Span>,
    /// When the workload begins, counted from the start of the run.
    pub start: Span,

    /// The new prompt tokens of each turn, not counting the system prompt and earlier turns.
    pub input_tokens: Option<Count>,
    /// The output tokens of each request.
    pub output_tokens: Option<Count>,
    /// Prefixes that conversations share.
    pub system_prompts: Option<SystemPrompts>,
    /// A fixed share of every prompt that counts as a cache hit, whatever the router and the cache's size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hit_ratio: Option<f64>,
    /// Requests per conversation. Each turn's prompt starts with the turns and answers before.
    pub turns: Option<Count>,
    /// The pause between the end of an answer and the next turn. Default 0s.
    pub think_time: Option<ScalarOr<Span, Pause>>,
    /// Replaces a conversation's history with a summary when it grows too long, as agents do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction: Option<Compaction>,

    /// The requests' priority: smaller is more urgent. With a trace, this overrides the rows' priorities.
    pub priority: Option<i32>,
    /// The `max_tokens` that clients send. By default, each request sends its true output length.
    pub max_tokens: Option<u32>,
    /// Whether clients send `ignore_eos`, which SGLang's admission takes into account. Default: true, unless
    /// `max_tokens` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_eos: Option<bool>,
    /// A client aborts its request this long after sending it.
    pub timeout: Option<Span>,
    /// The pause before a request whose replica failed is sent again. Default 1s.
    pub retry_delay: Option<Span>,
    /// Ask for this many top log probabilities with each token.
    pub logprobs: Option<u32>,
    /// Latency limits for this workload alone.
    pub slo: Option<Slo>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PrefixReuse {
    /// Use each row's `cached_tokens`. Rows without that field are treated as under `sessions`.
    #[default]
    Logged,
    /// Each turn of a session starts with the previous turn's prompt and output, as far as its length allows.
    Sessions,
    /// No cache hits.
    None,
}

/// A time range of a trace, counted from the trace's first arrival. `from` becomes time zero.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Slice {
    pub from: Span,
    pub to: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Schedule {
    /// Each rate applies until the next point. The first point must be at 0s.
    Steps(Vec<RatePoint>),
    /// The rate changes linearly from point to point, and stays at the last rate. The first point must be at 0s.
    Ramp(Vec<RatePoint>),
    /// A rate that follows a cosine between `min` and `max`.
    Daily {
        min: f64,
        max: f64,
        /// The time of the highest rate. Default: half the period.
        peak_at: Option<Span>,
        /// The length of one cycle. Default 24h.
        period: Option<Span>,
    },
    /// A CSV file of times and requests per second, as Grafana exports a panel. Each rate applies until the next row.
    Csv(#[serde(serialize_with = "without_path")] ScalarOr<PathBuf, RateFile>),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateFile {
    /// The path of the CSV file.
    pub file: PathBuf,
    /// The columns to add up. Not needed if the file has only one series.
    #[serde(default)]
    pub series: Vec<String>,
    /// The unit of times that are numbers.
    pub time_unit: Option<TimeUnit>,
    /// How to read a date such as 01/02/2024.
    pub date_order: Option<DateOrder>,
    /// How to read a number such as 1.234 or 1,234.
    pub decimal_mark: Option<DecimalMark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RatePoint {
    pub at: Span,
    pub rate: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Spacing {
    #[default]
    Poisson,
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Bursty {
    Gamma {
        /// The standard deviation of the gaps between arrivals, divided by their mean. 1 is Poisson, and more is
        /// burstier.
        cv: f64,
    },
}

pub type Count = ScalarOr<u32, Distribution>;

/// A random count. Values are rounded, and are at least 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Distribution {
    /// Uniform from `min` to `max`, both included.
    Uniform {
        min: u32,
        max: u32,
    },
    Normal(Moments),
    Lognormal(Moments),
    Histogram(Histogram),
    /// The length in a random row of this trace. If input and output name the same file, both come from the same row.
    Trace(#[serde(serialize_with = "without_path")] PathBuf),
}

/// The mean and standard deviation of the values (not of their logarithms), before they are clamped to `min` and `max`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Moments {
    pub mean: f64,
    pub std: f64,
    pub min: Option<u32>,
    pub max: Option<u32>,
}

/// A histogram. Within each bucket, values are skewed to one end so that their overall mean is `mean`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Histogram {
    pub mean: f64,
    /// In increasing order of `up_to`.
    pub buckets: Vec<Bucket>,
}

/// `count` values lie above the previous bucket's `up_to`, and at or below this one's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bucket {
    pub up_to: u32,
    pub count: f64,
}

/// Each conversation starts with one of `count` shared prompts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SystemPrompts {
    /// The number of different system prompts. Default 1.
    pub count: Option<u32>,
    /// The length of a system prompt. A random length is drawn once per prompt.
    pub tokens: Count,
    /// The nth most popular prompt is chosen in proportion to 1 / n^skew. Default 0: all are equally likely.
    #[serde(default)]
    pub skew: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Pause {
    Exponential {
        mean: Span,
    },
    Uniform {
        min: Span,
        max: Span,
    },
    Normal(PauseMoments),
    Lognormal(PauseMoments),
    /// A histogram, with its buckets in increasing order of `up_to`.
    Histogram {
        buckets: Vec<PauseBucket>,
    },
}

/// The mean and standard deviation of the pauses (not of their logarithms), before they are clamped to `min` and `max`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseMoments {
    pub mean: Span,
    pub std: Span,
    pub min: Option<Span>,
    pub max: Option<Span>,
}

/// `count` pauses are spread evenly between the previous bucket's `up_to` and this one's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseBucket {
    pub up_to: Span,
    pub count: f64,
}

/// When a prompt would be longer than `at` tokens, a summary of `summary_tokens` replaces the earlier turns. The system
/// prompt stays.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compaction {
    pub at: u32,
    pub summary_tokens: u32,
}

/// A fingerprint covers a file's content, not its path.
fn without_path<T, S: serde::Serializer>(_: &T, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_unit()
}
