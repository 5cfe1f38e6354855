//! GuideLLM's report: several benchmarks, each with its requests listed by outcome and in no order of time.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use servesim_sim::{Error, Result};

use super::records::Records;
use super::run::{self, BenchmarkLog, Request};
use super::{cell, malformed};
use crate::trace::spelling::Spelling;
use crate::trace::{Format, TimeUnit, quote};

#[derive(Deserialize)]
struct Report<'a> {
    #[serde(default)]
    metadata: Metadata,
    #[serde(borrow)]
    benchmarks: Vec<Benchmark<'a>>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    version: Option<u64>,
}

#[derive(Deserialize)]
struct Benchmark<'a> {
    /// Reports without a version call it `args`.
    config: Option<Config>,
    args: Option<Config>,
    metrics: Option<Metrics>,
    /// Here in reports without a version, and otherwise under `metrics`.
    request_totals: Option<Totals>,
    /// These count the warm-up and the cool-down too, as the lists do. The first is in reports without a version.
    run_stats: Option<SchedulerMetrics>,
    scheduler_metrics: Option<SchedulerMetrics>,
    #[serde(borrow)]
    requests: Requests<'a>,
}

#[derive(Deserialize)]
struct Config {
    strategy: Option<Strategy>,
}

#[derive(Deserialize)]
struct Strategy {
    type_: Option<String>,
    rate: Option<f64>,
    streams: Option<u64>,
}

#[derive(Deserialize)]
struct Metrics {
    request_totals: Option<Totals>,
}

#[derive(Deserialize)]
struct SchedulerMetrics {
    requests_made: Option<Totals>,
}

#[derive(Clone, Copy, Deserialize)]
struct Totals {
    successful: usize,
}

#[derive(Deserialize)]
struct Requests<'a> {
    #[serde(borrow)]
    successful: Option<Vec<&'a RawValue>>,
    errored: Option<Vec<IgnoredAny>>,
    incomplete: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct Stats<'a> {
    #[serde(borrow)]
    request_start_time: Option<&'a RawValue>,
    start_time: Option<&'a RawValue>,
    prompt_tokens: &'a RawValue,
    output_tokens: &'a RawValue,
    time_to_first_token_ms: Option<&'a RawValue>,
    request_latency: Option<&'a RawValue>,
    info: Option<Info<'a>>,
}

#[derive(Deserialize)]
struct Info<'a> {
    #[serde(borrow)]
    conversation_id: Option<&'a RawValue>,
}

/// `text` is the first of `records`.
pub fn read(text: &[u8], mut records: Records, benchmark: Option<u32>) -> Result<BenchmarkLog> {
    let report: Report = serde_json::from_slice(text).map_err(|cause| records.blame(malformed(&cause)))?;
    let (mut line, mut counted) = (records.line(), 0);
    if records.advance()? && records.advance()? {
        return Err(records.blame(
            Error::new("there is more text after the GuideLLM report").remedy("give each report a file of its own"),
        ));
    }
    if let Some(version @ (0 | 3..)) = report.metadata.version {
        return Err(Error::new(format!(
            "this GuideLLM report has version {version}, and servesim reads versions 1 and 2"
        ))
        .remedy("export the report's requests as CSV, and name the columns with `columns`"));
    }
    let chosen = run::choose(report.benchmarks, benchmark, Benchmark::describe)?;
    let (listed, total) = (chosen.successful().len(), chosen.total());
    const KEEP_ALL: &str = "run GuideLLM again without sampling its requests (`sample_size`)";
    if listed == 0 {
        return Err(Error::new(format!("the benchmark lists none of its {total} successful requests")).remedy(KEEP_ALL));
    }
    let sampled =
        format!("the report lists {listed} of {total} successful requests, so the load is too low; {KEEP_ALL}");

    let mut spelling = Spelling::json();
    let mut requests = Vec::new();
    for (place, stats) in chosen.successful().iter().enumerate() {
        let offset = stats.get().as_ptr().addr() - text.as_ptr().addr();
        line += memchr::memchr_iter(b'\n', &text[counted..offset]).count() as u64;
        counted = offset;
        let request =
            request(stats, &mut spelling).map_err(|error| error.within(format!("request {place}")).line(line))?;
        requests.push(Request { line, ..request });
    }
    let failed = [&chosen.requests.errored, &chosen.requests.incomplete].into_iter().flatten().flatten();
    requests.extend(failed.map(|_| Request::default()));
    let caveats = Vec::from_iter((listed < total).then_some(sampled));
    Ok(BenchmarkLog { format: Format::GuideLlm, has_arrivals: true, requests: requests.into_iter(), caveats })
}

impl Benchmark<'_> {
    fn successful(&self) -> &[&RawValue] {
        self.requests.successful.as_deref().unwrap_or_default()
    }

    /// The successful requests, listed or not.
    fn total(&self) -> usize {
        let totals = self.metrics.as_ref().and_then(|metrics| metrics.request_totals).or(self.request_totals);
        let made = self.scheduler_metrics.as_ref().or(self.run_stats.as_ref()).and_then(|run| run.requests_made);
        totals.into_iter().chain(made).map(|totals| totals.successful).fold(self.successful().len(), usize::max)
    }

    fn describe(&self) -> String {
        let mut parts = vec![format!("{} requests", self.total())];
        if let Some(strategy) = self.config.as_ref().or(self.args.as_ref()).and_then(|config| config.strategy.as_ref())
        {
            parts.extend(strategy.type_.as_ref().map(quote));
            parts.extend(strategy.rate.map(|rate| format!("{rate:.2} a second")));
            parts.extend(strategy.streams.map(|streams| format!("{streams} streams")));
        }
        parts.join(", ")
    }
}

fn request(stats: &RawValue, spelling: &mut Spelling) -> Result<Request> {
    let stats: Stats = serde_json::from_str(stats.get()).map_err(|cause| malformed(&cause))?;
    let Some(start) = stats.request_start_time.or(stats.start_time) else {
        return Err(Error::new("`request_start_time` is missing").remedy("use the report as GuideLLM wrote it"));
    };
    let mut span = |name, value: Option<&RawValue>, unit| {
        value.map(|value| spelling.span(&cell(name, value, Some(unit)))).transpose()
    };
    let ttft = span("time_to_first_token_ms", stats.time_to_first_token_ms, TimeUnit::Milliseconds)?;
    let e2e = span("request_latency", stats.request_latency, TimeUnit::Seconds)?;
    let conversation = stats.info.and_then(|info| info.conversation_id);
    Ok(Request {
        line: 0,
        arrival: Some(spelling.instant(&cell("request_start_time", start, Some(TimeUnit::Seconds)))?),
        input_tokens: spelling.tokens(&cell("prompt_tokens", stats.prompt_tokens, None))?,
        output_tokens: spelling.tokens(&cell("output_tokens", stats.output_tokens, None))?,
        cached_tokens: None,
        session: conversation.map(|id| cell("conversation_id", id, None).identity()).transpose()?,
        measured: run::measured(ttft, e2e),
    })
}
