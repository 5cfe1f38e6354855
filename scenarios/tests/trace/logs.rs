//! The logs of gateways, tracers and load generators, and agent traces.

use serde_json::{Value, json};

use super::*;

pub const LITELLM: &str = r#"{"model": "a", "call_type": "acompletion", "status": "failure", "startTime": 1790000000, "prompt_tokens": 9, "completion_tokens": 1}
{"model": "a", "startTime": 1790000001.5, "completionStartTime": 1790000001.75, "endTime": 1790000003, "prompt_tokens": 70, "completion_tokens": 7, "messages": [{"role": "user"}], "cache_hit": null, "session_id": "s", "response": {"created": 5, "usage": {"prompt_tokens_details": {"cached_tokens": 32}}}}
{"model": "a", "startTime": 1790000002, "endTime": 1790000002.1, "prompt_tokens": 70, "completion_tokens": 7, "cache_hit": true}
{"model": "b", "startTime": 1790000004, "completionStartTime": 1790000005, "endTime": 1790000005, "prompt_tokens": 80, "completion_tokens": 8}
"#;

pub const ENVOY: &str = r#"{"start_time": "2026-05-01T10:00:00.000Z", "response_code": 200, "path": "/health"}
{"start_time": "2026-05-01T10:00:01.500Z", "duration": 40, "response_code": 200, "gen_ai.request.model": "org\/a", "gen_ai.usage.input_tokens": "70", "gen_ai.usage.output_tokens": 7}
{"start_time": "2026-05-01T10:00:02.000Z", "response_code": 503, "gen_ai.usage.input_tokens": null, "gen_ai.usage.output_tokens": "-"}
{"start_time": "2026-05-01T10:00:04.000Z", "response_code": 200, "gen_ai.request.model": "b", "gen_ai.usage.input_tokens": 80, "gen_ai.usage.output_tokens": 8}
"#;

pub const USAGE: &str = r#"{"created": 1790000000, "usage": {"prompt_tokens": 70, "completion_tokens": 7, "prompt_tokens_details": null}}
{"created": 1790000001, "usage": {"input_tokens": 80, "output_tokens": 8, "input_tokens_details": {"cached_tokens": 64}}}
{"created": 1790000002, "usage": {"input_tokens": 5, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 25, "output_tokens": 9}}
{"created": 1790000003, "usage": {"prompt_tokens": 90, "cache_read_input_tokens": 60, "completion_tokens": 9}}
"#;

pub const INFERENCE_PERF: &str = r#"[
{"start_time": 41.0, "end_time": 41.1, "info": {"request_metrics": {"text": {"input_tokens": 5}}, "response_metrics": null}, "error": {"error_type": "x"}},
{"start_time": 41.5, "end_time": 43.0, "request": "{\"a\": \"}]\\\\\"}", "info": {"input_tokens": 70, "output_tokens": 7, "output_token_times": [41.75, 43.0]}, "error": null},
{"start_time": 44.0, "end_time": 45.0, "info": {"request_metrics": {"text": {"input_tokens": 71}}, "response_metrics": {"output_tokens": 9, "server_usage": {"prompt_tokens": 80, "completion_tokens": 8}}}, "error": null}
]"#;

pub const LLMPERF: &str = r#"[{"error_code": 429, "ttft_s": 0, "end_to_end_latency_s": 0, "number_input_tokens": 9, "number_output_tokens": 1},
{"error_code": null, "inter_token_latency_s": NaN, "ttft_s": 0.25, "end_to_end_latency_s": 1.5, "number_input_tokens": 70, "number_output_tokens": 7}]"#;

pub const LMBENCH: &str =
    "prompt_tokens,generation_tokens,ttft,generation_time,user_id,question_id,launch_time,finish_time
70,7,0.25,1.25,3,1,1790000001.5,1790000003.0
80,8,0.5,0.5,3,2,1790000004.0,1790000005.0
";

pub const WEKA: &str = r#"{"id": "one", "block_size": 4, "hash_id_scope": "local", "requests": [{"t": 0, "type": "s", "model": "big", "in": 9, "out": 1, "hash_ids": [1, 2]}, {"t": 5, "type": "subagent", "requests": [{"t": 0.5, "model": "small", "in": 5, "out": 2, "hash_ids": [1]}, {"t": 6, "model": "small", "in": 16, "out": 2, "hash_ids": [1, 7]}]}, {"t": 6, "type": "subagent", "requests": [{"t": 7, "model": "small", "in": 4, "out": 2, "hash_ids": [8, 9]}]}, {"t": 20, "model": "big", "in": 12, "out": 3, "hash_ids": [1, 2, 3]}]}
{"id": "two", "block_size": 4, "hash_id_scope": "local", "requests": [{"t": 0, "model": "big", "in": 4, "out": 1, "hash_ids": [1]}]}
"#;

const LENGTHS: [(u32, u32); 2] = [(70, 7), (80, 8)];

/// A name, a trace id, milliseconds from an origin, and attributes.
fn spans() -> Vec<(&'static str, &'static str, u64, Value)> {
    let usage =
        |input: u32, output: u32| json!({"gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output});
    let served = json!({
        "gen_ai.usage.prompt_tokens": 70, "gen_ai.usage.completion_tokens": 7, "gen_ai.conversation.id": "c",
        "gen_ai.latency.time_to_first_token": 0.25, "gen_ai.latency.e2e": 1.5,
    });
    let mut agent = usage(150, 15);
    agent["gen_ai.operation.name"] = "invoke_agent".into();
    vec![
        ("GET /health", "a0", 0, json!({"http.route": "/health"})),
        ("llm_request", "a1", 1500, served),
        ("chat", "a1", 1490, usage(70, 7)),
        ("chat", "a2", 2000, json!({"gen_ai.request.model": "m", "error.type": "timeout"})),
        ("chat", "a1", 4000, usage(80, 8)),
        ("agent", "a1", 1400, agent),
    ]
}

fn pairs(attributes: &Value, wrap: fn(&Value) -> Value) -> Vec<Value> {
    attributes.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": wrap(value)})).collect()
}

pub fn otlp() -> String {
    let typed = |value: &Value| match value {
        Value::String(_) => json!({"stringValue": value}),
        _ if value.is_u64() => json!({"intValue": value.to_string()}),
        _ => json!({"doubleValue": value}),
    };
    let line = |(name, trace, millis, attributes): (&str, &str, u64, Value)| {
        let start = (1_790_000_000_000_000_000 + millis * 1_000_000).to_string();
        let span = json!({"name": name, "traceId": trace, "startTimeUnixNano": start, "attributes": pairs(&attributes, typed)});
        let resource = json!({"attributes": pairs(&json!({"service.name": name}), typed)});
        json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}).to_string() + "\n"
    };
    spans().into_iter().map(line).collect()
}

pub fn jaeger() -> String {
    let span = |(name, trace, millis, attributes): (&str, &str, u64, Value)| {
        let start = 1_790_000_000_000_000 + millis * 1000;
        json!({"operationName": name, "traceID": trace, "startTime": start, "tags": pairs(&attributes, Value::clone)})
    };
    format!("{:#}", json!({"data": [{"spans": spans().into_iter().map(span).collect::<Vec<_>>()}]}))
}

fn console() -> String {
    let span = |(name, trace, millis, attributes): (&str, &str, u64, Value)| {
        let start = format!("2026-05-01T10:00:{:02}.{:03}Z", millis / 1000, millis % 1000);
        format!(
            "{:#}\n",
            json!({"name": name, "context": {"trace_id": trace}, "start_time": start, "attributes": attributes})
        )
    };
    spans().into_iter().map(span).collect()
}

pub fn selecting(filter: &str) -> Options {
    Options { filter: serde_saphyr::from_str(&format!("{{{filter}}}")).unwrap(), ..Options::default() }
}

#[test]
fn each_log_gives_the_requests_that_reached_the_server() {
    let measured = Some((250, 1500));
    for (text, format, skipped, latencies) in [
        (LITELLM.into(), Format::LiteLlm, 2, [measured, None]),
        (format!("{{\"data\": [{}]}}", LITELLM.trim().replace('\n', ",")), Format::LiteLlm, 2, [measured, None]),
        (ENVOY.into(), Format::Envoy, 2, [None, None]),
        (ENVOY.replace("gen_ai.usage.", ""), Format::Log, 2, [None, None]),
        (INFERENCE_PERF.into(), Format::InferencePerf, 1, [measured, None]),
        (LMBENCH.into(), Format::LmBench, 0, [measured, Some((500, 1000))]),
        (otlp(), Format::OpenTelemetry, 1, [measured, None]),
        (jaeger(), Format::OpenTelemetry, 1, [measured, None]),
        (console(), Format::OpenTelemetry, 1, [measured, None]),
    ] {
        let trace = read(&text);
        assert_eq!((trace.format, trace.skipped, trace.lengths()), (format, skipped, LENGTHS.into()), "{text}");
        assert_eq!(trace.times(), [0, 2500 * MS], "{text}");
        let millis = |row: &Row| row.measured.map(|own| (own.ttft.0 / 1_000_000, own.e2e.0 / 1_000_000));
        assert_eq!(trace.column(millis), latencies, "{text}");
    }
    let lengths_only = read(LLMPERF);
    assert_eq!((lengths_only.format, lengths_only.has_arrivals), (Format::LlmPerf, false));
    assert_eq!((lengths_only.lengths(), lengths_only.rows[0].measured.is_some()), (vec![(70, 7)], true));
    refused(LMBENCH.replace("0.25", "soon"), &[":2:", "`ttft`"]);
    assert_eq!(read(LMBENCH).sessions(), [Some(0), Some(0)]);
}

#[test]
fn a_log_says_what_it_left_out() {
    for (text, caveat) in
        [(LITELLM, "1 skipped rows were answered"), (ENVOY, "lack token counts"), (&otlp(), "1 spans")]
    {
        assert!(read(text).caveats[0].contains(caveat), "{caveat}");
    }
}

#[test]
fn a_log_reads_the_same_as_a_table() {
    let table = "Model;Start Time;completionStartTime;endTime;prompt_tokens;completion_tokens;cache_hit;status\n\
                 a;1790000001,5;1790000001,75;1790000003;70;7;None;success\n\
                 a;1790000002;;;;;;failure\n\
                 a;1790000002;;1790000002,1;70;7;True;success\n\
                 b;1790000004;1790000005;1790000005;80;8;False;success\n";
    let facts = |trace: Trace| {
        (trace.format, trace.skipped, trace.lengths(), trace.column(|row| (row.arrival, row.measured)), trace.caveats)
    };
    assert_eq!(facts(read(table)), facts(read(LITELLM)));
    let metadata = r#""{""usage_object"": {""prompt_tokens_details"": {""cached_tokens"": 32}}}""#;
    let exported =
        format!("call_type,startTime,prompt_tokens,completion_tokens,metadata\nc,1790000000,70,7,{metadata}");
    assert_eq!(read(exported).rows[0].cached_tokens, Some(32));
    let flattened = read("created,usage.prompt_tokens,usage.completion_tokens\n1790000000,70,7\n");
    assert_eq!((flattened.format, flattened.has_arrivals), (Format::Usage, true));
}

#[test]
fn cached_tokens_are_part_of_the_prompt() {
    let prompts = |trace: Trace| trace.column(|row| (row.input_tokens, row.cached_tokens));
    assert_eq!(prompts(read(USAGE)), [(70, None), (80, Some(64)), (90, Some(60)), (90, Some(60))]);
    assert_eq!(
        prompts(read_with(USAGE, &columns("cached_tokens: none"))),
        [70, 80, 90, 90].map(|tokens| (tokens, None))
    );
    assert_eq!(prompts(read(LITELLM)), [(70, Some(32)), (80, None)]);
    assert_eq!(
        prompts(read("input_tokens,output_tokens,cached_tokens,hash_ids\n9,1,4,\n9,1,4,7")),
        [(9, Some(4)), (9, None)]
    );
}

#[test]
fn several_models_are_warned_of_until_one_is_chosen() {
    for (text, first) in [(LITELLM, "a"), (ENVOY, "org/a"), (table::BURSTGPT, "GPT-4"), (WEKA, "big")] {
        let caveat = read(text).caveats.pop().unwrap();
        assert!(caveat.contains(&format!("`{first}` (")) && caveat.contains("where"), "{caveat}");
        let chosen = read_with(text, &selecting(&format!("model: {first}")));
        assert!(chosen.rows.len() < read(text).rows.len() && !chosen.caveats.concat().contains("models"));
        refused_with(text, &selecting("model: other"), &["matches no row", first]);
    }
}

#[test]
fn where_takes_any_field() {
    assert_eq!(read_with(ENVOY, &selecting("response_code: 200, model: [b, c]")).lengths(), [(80, 8)]);
    assert_eq!(read_with(otlp(), &selecting("service.name: llm_request")).lengths(), [(70, 7)]);
    assert_eq!(read_with(table::BURSTGPT, &selecting("log type: api log")).lengths(), [(12, 4)]);
    refused_with(ENVOY, &selecting("tenant: x"), &["no row has `tenant`"]);
    refused_with(benchmarks::VLLM, &selecting("model: x"), &["`where`", "vLLM bench"]);
}

#[test]
fn columns_reach_into_json() {
    let text = r#"{"at": 1.5, "timestamp": 9, "call": {"sizes": [70, 7], "user": "u"}, "input_tokens": 1}
{"at": 4, "timestamp": 9, "call": {"sizes": [80, 8], "user": "u"}, "input_tokens": 1}"#;
    let mapping =
        "timestamp: at, time_unit: s, input_tokens: call.sizes.0, output_tokens: call.sizes.1, session: call.user";
    let trace = read_with(text, &columns(mapping));
    assert_eq!((trace.lengths(), trace.times()), (LENGTHS.into(), vec![0, 2500 * MS]));
    assert_eq!(trace.sessions(), [Some(0), Some(0)]);
    for (right, wrong) in [("call.user", "call.users"), ("call.sizes.0", "call.size"), (" at", " when")] {
        refused_with(text, &columns(&mapping.replace(right, wrong)), &[&format!("`{}`", wrong.trim())]);
    }
    assert_eq!(read_with(json::MOONCAKE, &columns("time_unit: s")).times()[1], 1250 * MS);
}

#[test]
fn a_unix_time_shows_its_unit() {
    for times in [
        ["1790000001.5", "1790000004"],
        ["1790000001500", "1790000004000"],
        ["1790000001500000000", "1790000004000000000"],
    ] {
        let lines = |key: &str| {
            times.map(|at| format!(r#"{{"{key}": {at}, "input_length": 1, "output_length": 1}}"#)).join("\n")
        };
        for text in [
            lines("timestamp"),
            lines("arrival_time"),
            format!("arrival,input_tokens,output_tokens\n{},1,1", times.join(",1,1\n")),
        ] {
            assert_eq!(read(&text).times(), [0, 2500 * MS], "{text}");
        }
    }
    refused("arrival,input_tokens,output_tokens\n1500000000,1,1\n2500000000,1,1", &[":3:", "unknown unit"]);
}

#[test]
fn an_end_or_a_duration_is_never_offered_as_the_arrival() {
    let files = |names: &[&str]| {
        let members: String = names.iter().map(|name| format!("\"{name}\": 1790000000, ")).collect();
        let table = format!("{},input_tokens,output_tokens\n{}1,1", names.join(","), "1790000000,".repeat(names.len()));
        [format!(r#"{{{members}"input_tokens": 1, "output_tokens": 1}}"#), table]
    };
    files(&["end_time", "latency_ms", "sent"]).iter().for_each(|text| refused(text, &["but `sent` may"]));
    files(&["finished_at"]).iter().for_each(|text| refused(text, &["contains the arrival", "timestamp: none"]));
    files(&["duration_ms", "ttft_s"]).iter().for_each(|text| assert!(!read(text).has_arrivals));
}

#[test]
fn a_file_without_counts_says_so() {
    for text in [
        r#"[{"id": 1, "conversations": [{"from": "human", "value": "Hi"}]}]"#,
        r#"{"timestamp": 1, "messages": []}"#,
        "time,prompt,reply\n1,Hi,Hello",
        "Some notes.\nMore of them.",
    ] {
        refused(text, &["no token counts"]);
    }
    refused(
        r#"{"completed": 2, "total_input_tokens": 9, "total_output_tokens_retokenized": 2}"#,
        &["SGLang", "--output-details"],
    );
    refused(r#"{"load_summary": {}, "successes": {}}"#, &["inference-perf", "per_request"]);
}

#[test]
fn an_agent_and_its_sub_agents_are_sessions_on_one_clock() {
    let trace = read(WEKA);
    assert_eq!(trace.times(), [0, 5500, 11_000, 7000, 20_000, 0].map(|millis| millis * MS));
    assert_eq!(trace.sessions(), [0, 1, 1, 3, 0, 5].map(Some));
    trace.rows.iter().for_each(|row| row.check_hash_ids(4).unwrap());
    let starts_alike = |trace: &Trace| trace.column(|row| row.hash_ids[0] == trace.rows[0].hash_ids[0]);
    assert_eq!(starts_alike(&trace), [true, true, true, false, true, false]);
    assert!(starts_alike(&read(WEKA.replace("local", "global")))[5]);
    assert!(trace.caveats[0].contains("2 conversations"));
    refused(WEKA.replacen("\"block_size\": 4", "\"block_size\": 8", 1), &[":2:", "`block_size`"]);
}

#[test]
fn an_array_is_read_an_item_at_a_time() {
    let item = format!(r#"{{"input_tokens": 1, "output_tokens": 1, "note": "{}"}},"#, "\\\"}".repeat(30_000));
    let file = file(format!("[{} broken", item.repeat(40)).as_bytes());
    let bytes_read = std::sync::Arc::<std::sync::atomic::AtomicU64>::default();
    let mut reader = Reader::open_counting(file.path(), &Options::default(), bytes_read.clone()).unwrap();
    assert!(bytes_read.load(std::sync::atomic::Ordering::Relaxed) < 4 * item.len() as u64);
    let rows = std::iter::repeat_with(|| reader.read(&mut Row::default())).take_while(|read| *read == Ok(true));
    assert_eq!(rows.count(), 40);
}
