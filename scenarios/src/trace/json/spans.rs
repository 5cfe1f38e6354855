//! Unpacks batches of spans into one flat object a span, for the table of paths: OTLP as JSON, and Jaeger's export.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use servesim_sim::Result;

use super::malformed;

/// The keys that contain an OTLP export's batches. The last is Tempo's.
pub const OTLP_KEYS: [&str; 3] = ["resourceSpans", "resource_spans", "batches"];

#[derive(Deserialize)]
struct Export {
    /// A collector may write metrics and logs to the same file.
    #[serde(default, rename = "resourceSpans", alias = "resource_spans", alias = "batches")]
    batches: Vec<Batch>,
}

#[derive(Deserialize)]
struct Batch {
    resource: Option<Resource>,
    #[serde(default, rename = "scopeSpans", alias = "scope_spans", alias = "instrumentationLibrarySpans")]
    scopes: Vec<Scope>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    #[serde(alias = "tags")]
    attributes: Option<Vec<Attribute>>,
    #[serde(rename = "serviceName")]
    service: Option<String>,
}

#[derive(Deserialize)]
struct Scope {
    #[serde(default)]
    spans: Vec<Span>,
}

/// The aliases are the names in protobuf and in Jaeger.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Span {
    #[serde(alias = "operationName")]
    name: Value,
    #[serde(alias = "trace_id", alias = "traceID")]
    trace_id: Value,
    #[serde(alias = "start_time_unix_nano")]
    start_time_unix_nano: Option<Value>,
    /// Jaeger's, in microseconds.
    start_time: Option<u64>,
    #[serde(alias = "tags")]
    attributes: Option<Vec<Attribute>>,
    status: Value,
    #[serde(rename = "processID")]
    process: String,
}

#[derive(Deserialize)]
struct Attribute {
    key: String,
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize)]
struct JaegerTrace {
    spans: Vec<Span>,
    #[serde(default)]
    processes: std::collections::BTreeMap<String, Resource>,
}

#[derive(Deserialize)]
struct Page<T> {
    data: Vec<T>,
}

pub fn otlp(object: &[u8]) -> Result<Vec<Vec<u8>>> {
    let export: Export = serde_json::from_slice(object).map_err(|cause| malformed(&cause))?;
    let flatten_batch = |batch: &Batch| {
        let spans = batch.scopes.iter().flat_map(|scope| &scope.spans);
        spans.map(|span| flatten(span, batch.resource.as_ref())).collect::<Vec<_>>()
    };
    Ok(export.batches.iter().flat_map(flatten_batch).collect())
}

pub fn jaeger(object: &[u8]) -> Result<Vec<Vec<u8>>> {
    let page: Page<JaegerTrace> = serde_json::from_slice(object).map_err(|cause| malformed(&cause))?;
    let spans = page.data.iter().flat_map(|trace| trace.spans.iter().map(move |span| (span, &trace.processes)));
    Ok(spans.map(|(span, processes)| flatten(span, processes.get(&span.process))).collect())
}

/// The rows of an API's answer, such as a page of LiteLLM's spend logs.
pub fn page(object: &[u8]) -> Result<Vec<Vec<u8>>> {
    let page: Page<&RawValue> = serde_json::from_slice(object).map_err(|cause| malformed(&cause))?;
    Ok(page.data.iter().map(|row| row.get().into()).collect())
}

fn flatten(span: &Span, resource: Option<&Resource>) -> Vec<u8> {
    let mut attributes = Map::new();
    let service = resource.and_then(|resource| resource.service.clone());
    attributes.extend(service.map(|service| ("service.name".into(), service.into())));
    let inherited = resource.and_then(|resource| resource.attributes.as_ref());
    for Attribute { key, value } in inherited.into_iter().chain(&span.attributes).flatten() {
        // OTLP wraps a value in an object that names its type.
        let value = value.as_object().and_then(|typed| typed.values().next()).unwrap_or(value);
        attributes.insert(key.clone(), value.clone());
    }
    let has_failed = [json!(2), json!("STATUS_CODE_ERROR")].contains(&span.status["code"])
        || attributes.get("error") == Some(&json!(true));
    let start = span.start_time.map(|micros| json!(micros.saturating_mul(1000)));
    let flat = json!({
        "name": span.name,
        "traceId": span.trace_id,
        "startTimeUnixNano": span.start_time_unix_nano.clone().or(start),
        "error": has_failed,
        "attributes": attributes,
    });
    flat.to_string().into_bytes()
}
