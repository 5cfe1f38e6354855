//! The result file of `vllm bench serve --save-result --save-detailed`: parallel arrays with one entry a request, in
//! seconds. `--append-result` adds further runs, one a line. SGLang's `bench_serving` writes the same arrays,
//! but no start times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::Deserialize;
use serde_json::value::RawValue;
use servesim_sim::{Error, Result, Span};

use super::document::replace_python_constants;
use super::records::Records;
use super::run::{self, BenchmarkLog, Request};
use super::{cell, malformed, unquoted};
use crate::trace::spelling::Spelling;
use crate::trace::{Format, TimeUnit, quote};

type Array<'a> = Option<Vec<&'a RawValue>>;

#[derive(Deserialize)]
struct Results<'a> {
    #[serde(borrow)]
    input_lens: Array<'a>,
    output_lens: Array<'a>,
    start_times: Array<'a>,
    ttfts: Array<'a>,
    itls: Array<'a>,
    latencies: Array<'a>,
    cached_tokens: Array<'a>,
    num_prompts: Option<&'a RawValue>,
    request_rate: Option<&'a RawValue>,
    max_concurrency: Option<&'a RawValue>,
}

pub fn read(mut records: Records, format: Format, benchmark: Option<u32>) -> Result<BenchmarkLog> {
    let mut runs = Vec::new();
    while records.advance()? {
        let mut text = records.text().to_vec();
        replace_python_constants(&mut text);
        let results: Results = serde_json::from_slice(&text).map_err(|cause| records.blame(malformed(&cause)))?;
        // A run that was not chosen may be a summary only.
        runs.push((results.describe(), results.run(format, records.line()).map_err(|error| records.blame(error))));
    }
    run::choose(runs, benchmark, |(description, _)| description.clone())?.1
}

impl Results<'_> {
    fn describe(&self) -> String {
        let settings = [
            ("num_prompts", self.num_prompts),
            ("request_rate", self.request_rate),
            ("max_concurrency", self.max_concurrency),
        ];
        let stated =
            settings.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", quote(unquoted(value?)))));
        stated.collect::<Vec<_>>().join(", ")
    }

    fn run(&self, format: Format, line: u64) -> Result<BenchmarkLog> {
        let Some(inputs) = &self.input_lens else {
            let (tool, flags) = match format {
                Format::SglangBench => ("SGLang's `bench_serving`", "--output-details"),
                _ => ("`vllm bench serve`", "--save-result --save-detailed"),
            };
            return Err(Error::new(format!("this result of {tool} is a summary, and lists no requests"))
                .remedy(format!("run the benchmark again with `{flags}`")));
        };
        let Some(outputs) = &self.output_lens else {
            return Err(Error::new(
                "the result has no `output_lens`, as for embeddings or reranking, which are not modelled",
            )
            .remedy("benchmark a completions or chat endpoint"));
        };
        let arrays = [
            ("output_lens", &self.output_lens),
            ("start_times", &self.start_times),
            ("ttfts", &self.ttfts),
            ("itls", &self.itls),
            ("latencies", &self.latencies),
            ("cached_tokens", &self.cached_tokens),
        ];
        for (name, length) in arrays.into_iter().filter_map(|(name, array)| Some((name, array.as_ref()?.len()))) {
            if length != inputs.len() {
                let problem = format!("`input_lens` has {} entries, but `{name}` has {length}", inputs.len());
                return Err(Error::new(problem).remedy("use the file as the benchmark wrote it"));
            }
        }
        let mut spelling = Spelling::json();
        let requests = inputs.iter().zip(outputs).enumerate().map(|(place, (input, output))| {
            let request = self.request(place, input, output, &mut spelling);
            request.map(|request| Request { line, ..request }).map_err(|error| error.within(format!("request {place}")))
        });
        let mut requests = requests.collect::<Result<Vec<_>>>()?;
        let is_unpaced = self.request_rate.is_some_and(|rate| unquoted(rate) == "inf");
        let is_timed = requests.iter().all(|request| request.output_tokens == 0 || request.measured.is_some());
        let infers_starts = format == Format::SglangBench && self.start_times.is_none() && is_unpaced && is_timed;
        let clients = self.max_concurrency.and_then(|clients| clients.get().parse().ok()).filter(|count| *count > 0);
        let mut caveats = Vec::new();
        if infers_starts {
            start_in_turn(&mut requests, clients.unwrap_or(usize::MAX));
            caveats.extend(clients.map(|clients| {
                format!(
                    "the file has no start times, so each request is taken to start when one of the \
                    {clients} clients became free"
                )
            }));
        }
        Ok(BenchmarkLog {
            format,
            has_arrivals: infers_starts || self.start_times.is_some(),
            requests: requests.into_iter(),
            caveats,
        })
    }

    fn request(&self, place: usize, input: &RawValue, output: &RawValue, spelling: &mut Spelling) -> Result<Request> {
        let output_tokens = spelling.tokens(&cell("output_lens", output, None))?;
        if output_tokens == 0 {
            return Ok(Request::default());
        }
        let input_tokens = spelling.tokens(&cell("input_lens", input, None))?;
        let seconds = |name, value| cell(name, value, Some(TimeUnit::Seconds));
        let start = self
            .start_times
            .as_ref()
            .map(|times| spelling.instant(&seconds("start_times", times[place])))
            .transpose()?;
        let mut span = |name, value| spelling.span(&seconds(name, value));
        let ttft = self.ttfts.as_ref().map(|ttfts| span("ttfts", ttfts[place])).transpose()?;
        // Older versions do not save the latency. It is the time to the last chunk, so the gaps add up to it.
        let e2e = match (&self.latencies, &self.itls, ttft) {
            (Some(latencies), ..) => Some(span("latencies", latencies[place])?),
            (None, Some(itls), Some(ttft)) => {
                let gaps: Vec<&RawValue> =
                    serde_json::from_str(itls[place].get()).map_err(|cause| malformed(&cause))?;
                Some(gaps.into_iter().try_fold(ttft, |sum: Span, gap| span("itls", gap).map(|gap| sum + gap))?)
            }
            _ => None,
        };
        Ok(Request {
            arrival: start,
            input_tokens,
            output_tokens,
            cached_tokens: self
                .cached_tokens
                .as_ref()
                .map(|all| spelling.tokens(&cell("cached_tokens", all[place], None)))
                .transpose()?,
            measured: run::measured(ttft, e2e),
            ..Request::default()
        })
    }
}

/// With no rate, the benchmark sends its requests in order, each as soon as a client has its last answer.
fn start_in_turn(requests: &mut [Request], clients: usize) {
    let mut busy_until = BinaryHeap::new();
    for request in requests {
        let free = if busy_until.len() < clients { None } else { busy_until.pop() };
        let start: i64 = free.map_or(0, |Reverse(end)| end);
        request.arrival = Some(start);
        busy_until.push(Reverse(start.saturating_add_unsigned(request.measured.map_or(0, |own| own.e2e.0))));
    }
}
