//! AIPerf's `profile_export.jsonl`: one record a request, in the order in which they were processed.
//!
//! Each turn arrives when it was sent. Which sub-agent started which is left out.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use servesim_sim::{Error, Result, Span};

use super::records::Records;
use super::{cell, malformed, run, unquoted};
use crate::trace::names::time_unit;
use crate::trace::spelling::Spelling;
use crate::trace::{Format, Next, Row, Source, TimeUnit, quote};

/// The aliases are the names in AIPerf's first releases.
#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    metrics: Metrics<'a>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(borrow, alias = "timestamp_ns")]
    request_start_ns: &'a RawValue,
    /// Shared by the turns of one session. A `conversation_id` names an entry of the data set, which may be played
    /// many times.
    x_correlation_id: Option<&'a RawValue>,
    conversation_id: Option<&'a RawValue>,
    #[serde(alias = "credit_phase")]
    benchmark_phase: Option<&'a RawValue>,
    was_cancelled: Option<bool>,
}

#[derive(Deserialize)]
struct Metrics<'a> {
    #[serde(borrow)]
    input_sequence_length: Option<Metric<'a>>,
    output_sequence_length: Option<Metric<'a>>,
    /// The server's own counts. The two above are the client's, which lack the chat template.
    usage_prompt_tokens: Option<Metric<'a>>,
    usage_completion_tokens: Option<Metric<'a>>,
    usage_prompt_cache_read_tokens: Option<Metric<'a>>,
    #[serde(alias = "ttft")]
    time_to_first_token: Option<Metric<'a>>,
    request_latency: Option<Metric<'a>>,
}

#[derive(Deserialize)]
struct Metric<'a> {
    #[serde(borrow)]
    value: &'a RawValue,
    unit: Option<&'a str>,
}

pub struct AiPerf {
    records: Records,
    spelling: Spelling,
    warm_up: u64,
}

impl AiPerf {
    pub fn new(records: Records) -> Self {
        Self { records, spelling: Spelling::json(), warm_up: 0 }
    }

    fn fill(&mut self, row: &mut Row) -> Result<()> {
        let Record { metadata, metrics, error } =
            serde_json::from_slice(self.records.text()).map_err(|cause| malformed(&cause))?;
        if metadata.benchmark_phase.is_some_and(|phase| unquoted(phase).eq_ignore_ascii_case("warmup")) {
            self.warm_up += 1;
            return Ok(());
        }
        if error.is_some() || metadata.was_cancelled == Some(true) {
            return Ok(());
        }
        let spelling = &mut self.spelling;
        let mut tokens = |name, metric: Option<Metric>| match metric {
            Some(metric) => spelling.tokens(&cell(name, metric.value, None)),
            None => Err(Error::new(format!("the request succeeded, but has no `{name}`"))
                .remedy("profile a chat or completions endpoint, with token counts from a tokenizer or the server")),
        };
        let prompt = metrics.usage_prompt_tokens.filter(Metric::is_counted).or(metrics.input_sequence_length);
        let answer = metrics.usage_completion_tokens.filter(Metric::is_counted).or(metrics.output_sequence_length);
        row.input_tokens = tokens("input_sequence_length", prompt)?;
        row.output_tokens = tokens("output_sequence_length", answer)?;
        if let cached @ Some(_) = metrics.usage_prompt_cache_read_tokens {
            row.cached_tokens = Some(tokens("usage_prompt_cache_read_tokens", cached)?);
        }
        row.arrival = Some(spelling.instant(&cell(
            "request_start_ns",
            metadata.request_start_ns,
            Some(TimeUnit::Nanoseconds),
        ))?);
        let session = metadata.x_correlation_id.or(metadata.conversation_id);
        row.session = session.map(|id| cell("x_correlation_id", id, None).identity()).transpose()?;
        let ttft =
            metrics.time_to_first_token.map(|metric| metric.span("time_to_first_token", spelling)).transpose()?;
        let e2e = metrics.request_latency.map(|metric| metric.span("request_latency", spelling)).transpose()?;
        row.measured = run::measured(ttft, e2e);
        Ok(())
    }
}

impl Metric<'_> {
    fn is_counted(&self) -> bool {
        !matches!(self.value.get(), "0" | "0.0" | "null")
    }

    fn span(&self, name: &str, spelling: &mut Spelling) -> Result<Span> {
        let stated = self.unit.unwrap_or_default();
        let unit = time_unit(stated).ok_or_else(|| {
            Error::new(format!("`{name}` has the unknown unit {}", quote(stated)))
                .remedy("use the file as AIPerf wrote it")
        })?;
        spelling.span(&cell(name, self.value, Some(unit)))
    }
}

impl Source for AiPerf {
    fn format(&self) -> Format {
        Format::AiPerf
    }

    fn has_arrivals(&self) -> bool {
        true
    }

    fn next(&mut self, row: &mut Row) -> Result<Next> {
        if !self.records.advance()? {
            return Ok(Next::End);
        }
        row.line = self.records.line();
        self.fill(row).map_err(|error| self.records.blame(error))?;
        Ok(Next::Row)
    }

    fn caveats(&self) -> Vec<String> {
        Vec::from_iter(
            (self.warm_up > 0).then(|| format!("{} of the skipped rows are AIPerf's warm-up requests", self.warm_up)),
        )
    }
}
