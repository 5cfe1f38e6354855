//! JSON traces and benchmark logs, told apart by the keys of their first object.

mod aiperf;
mod bailian;
mod document;
mod flat;
mod guidellm;
mod keys;
pub mod layout;
mod plain;
mod records;
mod run;
mod spans;
mod survey;
mod vllm;
mod weka;

use std::fmt;

use serde::de::{self, Deserializer, MapAccess};
use serde_json::value::RawValue;
use servesim_sim::{Error, Result};

use super::cells::TraceCell;
use super::lines::Lines;
use super::{Format, Options, Source, TimeUnit};
use document::replace_python_constants;
use flat::Flat;
use records::Records;

/// Whether this text starts with JSON. A table's title or first column may be in brackets too.
pub fn starts(line: &[u8]) -> bool {
    match line.trim_ascii() {
        [b'{', ..] => true,
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..]),
        _ => false,
    }
}

/// Two keys of a tool's summary, the tool, and where its requests are.
const SUMMARIES: [(&str, &str, &str, &str); 3] = [
    ("request_latency", "request_throughput", "AIPerf", "use `profile_export.jsonl`, which AIPerf writes beside it"),
    (
        "results_ttft_s_mean",
        "results_end_to_end_latency_s_mean",
        "LLMPerf",
        "use the `_individual_responses.json` that LLMPerf writes beside it",
    ),
    ("load_summary", "successes", "inference-perf", "set `report.request_lifecycle.per_request`, and use that file"),
];

pub(super) fn open(lines: Lines, options: &Options) -> Result<Box<dyn Source>> {
    let records = Records::open(lines)?;
    let mut first = records.text().to_vec();
    replace_python_constants(&mut first);
    let mut members = Vec::new();
    each_member(&first, |key, value| members.push((key, value))).map_err(|error| records.blame(error))?;
    let has = |key: &str| members.iter().any(|(own, _)| *own == key);
    let lists = |key: &str, inner: &str| members.iter().any(|(own, list)| *own == key && first_item_has(list, inner));
    if let Some((.., tool, remedy)) = SUMMARIES.into_iter().find(|(one, other, ..)| has(one) && has(other)) {
        return Err(Error::new(format!("this is {tool}'s summary, which lists no requests")).remedy(remedy));
    }
    let spans = Some(Format::OpenTelemetry);
    Ok(if has("benchmarks") {
        Box::new(guidellm::read(&first, records, options.benchmark)?)
    } else if has("input_lens") || has("completed") && has("total_input_tokens") {
        let format = if has("total_output_tokens_retokenized") { Format::SglangBench } else { Format::VllmBench };
        Box::new(vllm::read(records, format, options.benchmark)?)
    } else if has("metadata") && has("metrics") {
        Box::new(aiperf::AiPerf::new(records))
    } else if lists("requests", "t") || has("requests") && has("hash_id_scope") {
        Box::new(weka::Weka::open(records, &options.filter)?)
    } else if spans::OTLP_KEYS.into_iter().chain(["resourceMetrics", "resourceLogs"]).any(has) {
        Box::new(Flat::open(records.unpacked(spans::otlp), spans, options)?)
    } else if lists("data", "spans") {
        Box::new(Flat::open(records.unpacked(spans::jaeger), spans, options)?)
    } else if lists("data", "startTime") || lists("data", "usage") {
        Box::new(Flat::open(records.unpacked(spans::page), None, options)?)
    } else {
        Box::new(Flat::open(records, None, options)?)
    })
}

fn first_item_has(list: &RawValue, key: &str) -> bool {
    let (items, mut has) = (serde_json::from_str::<Vec<&RawValue>>(list.get()).unwrap_or_default(), false);
    items.first().is_some_and(|item| each_member(item.get().as_bytes(), |own, _| has |= own == key).is_ok()) && has
}

/// Visits an object's keys and values as they are written, without allocating.
fn each_member<'a>(object: &'a [u8], visit: impl FnMut(&'a str, &'a RawValue)) -> Result<()> {
    struct Members<F>(F);

    impl<'a, F: FnMut(&'a str, &'a RawValue)> de::Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
            while let Some((key, value)) = map.next_entry()? {
                self.0(unquoted(key), value);
            }
            Ok(())
        }
    }

    let object =
        str::from_utf8(object).map_err(|_| Error::new("the JSON is not UTF-8").remedy("save the file as UTF-8"))?;
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(Members(visit)).and_then(|()| parser.end()).map_err(|cause| malformed(&cause))
}

fn unquoted(value: &RawValue) -> &str {
    let text = value.get();
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

/// A JSON value as a cell. A number in quotes is a number too.
fn cell<'a>(name: &'a str, value: &'a RawValue, unit: Option<TimeUnit>) -> TraceCell<'a> {
    TraceCell { name, text: unquoted(value).as_bytes().trim_ascii(), unit }
}

/// The parser counts lines from the start of the object that it was given, and the error's own line is that start.
fn malformed(cause: &serde_json::Error) -> Error {
    let message = cause.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    let message: String = message.chars().take(200).collect();
    let place = match cause.line() {
        0 | 1 => format!("at column {}", cause.column()),
        2 => "on the next line".into(),
        line => format!("{} lines further down", line - 1),
    };
    let (kind, remedy) = match cause.classify() {
        serde_json::error::Category::Eof => ("the JSON is cut short", "complete the row, or remove it"),
        serde_json::error::Category::Data => ("unexpected JSON", "correct the value"),
        _ => ("not valid JSON", "correct the syntax: JSON allows no comments, single quotes or trailing commas"),
    };
    Error::new(format!("{kind} {place}: {message}")).remedy(remedy)
}
