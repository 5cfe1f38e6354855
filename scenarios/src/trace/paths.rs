//! Where gateways, tracers and load generators put each field: one table, for JSON and CSV alike.
//!
//! A path's letter case and punctuation never matter. So `usage.prompt_tokens` is a key within a key, a key with a dot,
//! or a column of a flattened export.

use std::sync::LazyLock;

use super::fields::Field;
use super::names::Name;
use super::{Format, TimeUnit};

/// What a value is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Is(Field),
    Tells(Note),
    /// The key of `where` with this number.
    Selects(usize),
}

/// Something that a log says about a request, and that a `Row` does not keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    FirstTokenAt,
    EndAt,
    Status,
    Error,
    /// Whether the gateway answered from its own cache.
    GatewayHit,
    Operation,
    /// Anthropic's API counts these two apart from `input_tokens`.
    CacheRead,
    CacheWrite,
    TraceId,
    SpanName,
    Service,
}

#[derive(Clone, Debug)]
pub struct Path {
    pub role: Role,
    pub name: String,
    /// The name as `Name::letters` gives it.
    pub letters: String,
    pub unit: Option<TimeUnit>,
    /// Whether it wins over a plain name from `fields`. Otherwise it counts only where there is none.
    pub is_preferred: bool,
}

impl Path {
    pub fn new(role: Role, name: &str, unit: Option<TimeUnit>, is_preferred: bool) -> Self {
        let words = Name::new(name);
        Self { role, name: name.into(), letters: words.letters().into(), unit: words.unit().or(unit), is_preferred }
    }
}

const TOP: &[&str] = &[""];
const SPAN: &[&str] = &["", "attributes.", "span_attributes.", "resource.attributes."];
const RESPONSE: &[&str] = &["", "response.", "response.body.", "body."];
const USAGE: &[&str] = &[
    "usage.",
    "response.usage.",
    "response.body.usage.",
    "body.usage.",
    "metadata.usage_object.",
    "metadata.additional_usage_values.",
    "info.response_metrics.server_usage.",
    "info.response_info.server_usage.",
];
const PERF_ANSWER: &[&str] = &["info.response_metrics.", "info.response_info.", "info."];
const SECONDS: Option<TimeUnit> = Some(TimeUnit::Seconds);

/// A role, the objects that may contain it, its names within those objects, and its unit.
type Entry = (Role, &'static [&'static str], &'static str, Option<TimeUnit>);

/// Each format's own paths, which win over plain names.
const OWN: &[(Format, Entry)] = {
    use {Field::*, Format::*, Note::*, Role::*};
    &[
        (InferencePerf, (Is(Timestamp), TOP, "start_time", SECONDS)),
        (InferencePerf, (Tells(EndAt), TOP, "end_time", SECONDS)),
        (InferencePerf, (Tells(FirstTokenAt), PERF_ANSWER, "output_token_times.0 chunk_times.0", SECONDS)),
        (InferencePerf, (Is(Unmodelled), &["info.request_metrics."], "image.count video.count audio.count", None)),
        (LlmPerf, (Is(E2e), TOP, "end_to_end_latency_s", None)),
        (LmBench, (Is(Timestamp), TOP, "launch_time", SECONDS)),
        (LmBench, (Tells(EndAt), TOP, "finish_time", SECONDS)),
        (LmBench, (Is(Ttft), TOP, "ttft", SECONDS)),
        (LmBench, (Is(Session), TOP, "user_id", None)),
        (LiteLlm, (Is(Timestamp), TOP, "startTime", None)),
        (LiteLlm, (Tells(FirstTokenAt), TOP, "completionStartTime", None)),
        (LiteLlm, (Tells(EndAt), TOP, "endTime", None)),
        (LiteLlm, (Tells(GatewayHit), TOP, "cache_hit", None)),
        (Envoy, (Is(Timestamp), TOP, "start_time", None)),
        (OpenTelemetry, (Is(Timestamp), TOP, "startTimeUnixNano", Some(TimeUnit::Nanoseconds))),
        (OpenTelemetry, (Is(Timestamp), TOP, "start_time", None)),
        (OpenTelemetry, (Is(Ttft), SPAN, "gen_ai.latency.time_to_first_token", SECONDS)),
        (OpenTelemetry, (Is(E2e), SPAN, "gen_ai.latency.e2e", SECONDS)),
        (OpenTelemetry, (Tells(TraceId), &["", "context."], "trace_id", None)),
        (OpenTelemetry, (Tells(SpanName), TOP, "name span_name", None)),
        (OpenTelemetry, (Tells(Service), SPAN, "service.name", None)),
    ]
};

/// The paths of any format. For each role, the first path that has a value is used, so the server's token count wins
/// over a client's.
const COMMON: &[Entry] = {
    use {Field::*, Note::*, Role::*};
    &[
        (Is(Timestamp), TOP, "start_time request_start_time launch_time", None),
        (Is(InputTokens), USAGE, "prompt_tokens input_tokens", None),
        (Is(InputTokens), SPAN, "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt", None),
        (Is(InputTokens), &["info.request_metrics.text.", "info."], "input_tokens", None),
        (Is(InputTokens), TOP, "number_input_tokens prefill_tokens llm_input_token genai_tokens_input", None),
        (Is(OutputTokens), USAGE, "completion_tokens output_tokens", None),
        (Is(OutputTokens), SPAN, "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens", None),
        (Is(OutputTokens), SPAN, "llm.token_count.completion", None),
        (Is(OutputTokens), PERF_ANSWER, "output_tokens", None),
        (Is(OutputTokens), TOP, "number_output_tokens decode_tokens generation_tokens", None),
        (Is(OutputTokens), TOP, "llm_output_token genai_tokens_output", None),
        (Is(CachedTokens), USAGE, "prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens", None),
        (Is(CachedTokens), USAGE, "prompt_cache_hit_tokens cached_tokens", None),
        (Is(CachedTokens), SPAN, "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cached_tokens", None),
        (Is(CachedTokens), SPAN, "gen_ai.usage.cached_input_tokens llm.token_count.prompt_details.cache_read", None),
        (Is(CachedTokens), TOP, "prompt_tokens_details.cached_tokens llm_cached_input_token", None),
        (Tells(CacheRead), USAGE, "cache_read_input_tokens", None),
        (Tells(CacheRead), TOP, "cache_read_input_tokens", None),
        (Tells(CacheWrite), USAGE, "cache_creation_input_tokens", None),
        (Tells(CacheWrite), TOP, "cache_creation_input_tokens", None),
        (Is(Session), SPAN, "gen_ai.conversation.id session.id", None),
        (Is(Model), SPAN, "gen_ai.request.model gen_ai.response.model llm.model_name genai_model_name", None),
        (Is(Model), RESPONSE, "model", None),
        (Tells(Status), TOP, "response_code status_code status.status_code response.status_code status", None),
        (Tells(Error), TOP, "error error_code", None),
        (Tells(Error), SPAN, "error.type", None),
        (Tells(Operation), SPAN, "gen_ai.operation.name openinference.span.kind", None),
    ]
};

/// In an API response, these keys give the time of the request. In other logs they may be the time of the log entry.
const CREATED: Entry = (Role::Is(Field::Timestamp), RESPONSE, "created created_at", None);

fn expand((role, holders, names, unit): Entry, is_preferred: bool) -> impl Iterator<Item = Path> {
    let within = move |name| holders.iter().map(move |holder| format!("{holder}{name}"));
    names.split(' ').flat_map(within).map(move |name| Path::new(role, &name, unit, is_preferred))
}

/// Every path, with the format that it is confined to.
static TABLE: LazyLock<Vec<(Option<Format>, Path)>> = LazyLock::new(|| {
    let own = OWN.iter().flat_map(|&(format, entry)| expand(entry, true).map(move |path| (Some(format), path)));
    let common = COMMON.iter().flat_map(|&entry| expand(entry, false)).map(|path| (None, path));
    own.chain(common).chain(expand(CREATED, false).map(|path| (Some(Format::Usage), path))).collect()
});

/// The paths of a log in this format, or of any other file, in order of preference.
pub fn of(log: Option<Format>) -> impl Iterator<Item = &'static Path> {
    TABLE.iter().filter(move |(own, _)| own.is_none() || *own == log).map(|(_, path)| path)
}

/// All that `recognise` may ask about.
pub fn marks() -> impl Iterator<Item = Path> {
    let others = expand((Role::Tells(Note::Operation), TOP, "call_type", None), false);
    TABLE.iter().map(|(_, path)| path.clone()).chain(others)
}

/// The kind of log that has these paths, if any. `is_trace` is whether plain names give the time and both lengths.
pub fn recognise(has: impl Fn(&str) -> bool, is_trace: bool) -> Option<Format> {
    let has_any = |names: &str| names.split(' ').any(|name| has(Name::new(name).letters()));
    let prompt = of(None).find(|path| path.role == Role::Is(Field::InputTokens) && has(&path.letters));
    let prompt_in = |starts: &[&str]| prompt.is_some_and(|path| starts.iter().any(|at| path.name.starts_with(at)));
    let is_flat_span = has_any("trace_id startTimeUnixNano") && !has_any("response_code");
    Some(match () {
        () if has_any("startTime") && has_any("completionStartTime call_type") => Format::LiteLlm,
        () if is_trace => return None,
        () if has_any("launch_time") && has_any("generation_tokens") => Format::LmBench,
        () if prompt_in(&["info."]) => Format::InferencePerf,
        () if prompt_in(&["number_"]) => Format::LlmPerf,
        () if prompt_in(&SPAN[1..]) || prompt_in(&["gen_ai.", "llm."]) && is_flat_span => Format::OpenTelemetry,
        () if prompt_in(&["gen_ai.", "genai_", "llm_"]) => Format::Envoy,
        () if prompt_in(USAGE) => Format::Usage,
        () if has_any("start_time request_start_time launch_time") => Format::Log,
        () => return None,
    })
}

/// The ways in which a user may mean `name`: a span's attributes need no prefix.
pub fn named_by_user(role: Role, name: &str) -> impl Iterator<Item = Path> {
    SPAN.iter().map(move |holder| Path::new(role, &format!("{holder}{name}"), None, true))
}
