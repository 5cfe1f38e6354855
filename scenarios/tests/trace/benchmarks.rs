//! The logs of `vllm bench serve`, AIPerf and GuideLLM.

use super::*;

pub const VLLM: &str = r#"{"num_prompts": 3, "request_rate": "inf", "burstiness": Infinity, "completed": 2, "total_input_tokens": 30, "input_lens": [10, 15, 20], "output_lens": [3, 0, 1], "ttfts": [0.05, 0.0, 0.125], "itls": [[0.01, 0.02], [], []], "latencies": [0.081, 0.0, 0.125], "start_times": [9000.5, 0.0, 9000.75], "generated_texts": ["a \" NaN", "", "\ud83d"], "errors": ["", "Bad Request", ""]}"#;

pub const AIPERF: &str = r#"{"metadata": {"x_correlation_id": "w", "request_start_ns": 1759522419000000000, "benchmark_phase": "warmup"}, "metrics": {}}
{"metadata": {"x_correlation_id": "a", "conversation_id": "c", "request_start_ns": 1759522419154829653, "benchmark_phase": "profiling", "was_cancelled": false}, "metrics": {"input_sequence_length": {"value": 50, "unit": "tokens"}, "output_sequence_length": {"value": 4, "unit": "tokens"}, "time_to_first_token": {"value": 12.5, "unit": "ms"}, "request_latency": {"value": 0.04, "unit": "seconds"}}, "error": null}
{"metadata": {"x_correlation_id": "b", "conversation_id": "c", "timestamp_ns": 1759522419154829652, "credit_phase": "profiling"}, "metrics": {"input_sequence_length": {"value": 51, "unit": "tokens"}, "output_sequence_length": {"value": 5, "unit": "tokens"}, "ttft": {"value": 1, "unit": "ms"}, "request_latency": {"value": 2, "unit": "ms"}}}
{"metadata": {"x_correlation_id": "d", "request_start_ns": 1759522419154829660}, "metrics": {}, "error": {"code": 500}}
{"metadata": {"x_correlation_id": "e", "request_start_ns": 1759522419154829661, "was_cancelled": true}, "metrics": {}}
{"metadata": {"x_correlation_id": "a", "conversation_id": "c", "request_start_ns": 1759522419154829753}, "metrics": {"input_sequence_length": {"value": 60, "unit": "tokens"}, "output_sequence_length": {"value": 6, "unit": "tokens"}, "request_latency": {"value": 9, "unit": "ms"}}}
"#;

pub const GUIDELLM: &str = r#"{"metadata": {"version": 2}, "benchmarks": [
{"config": {"strategy": {"type_": "constant", "rate": 2.5}}, "metrics": {"request_totals": {"successful": 2}}, "requests": {"successful": [
  {"request_start_time": 1768932686.4886694, "prompt_tokens": 30, "output_tokens": 3, "time_to_first_token_ms": 20.5, "request_latency": 0.5, "info": {"conversation_id": "g"}},
  {"request_start_time": 1768932686.4886693, "prompt_tokens": 40, "output_tokens": 4, "time_to_first_token_ms": null, "request_latency": 0.5}
], "errored": [{"prompt_tokens": 5, "output_tokens": null}], "incomplete": [{"prompt_tokens": 5, "output_tokens": 2}], "total": null}},
{"args": {"strategy": {"type_": "concurrent", "streams": 8}}, "request_totals": {"successful": 90}, "requests": {"successful": [
  {"start_time": 1700000000, "prompt_tokens": 7, "output_tokens": 1}
]}},
{"metrics": {"request_totals": {"successful": 12}}, "requests": {"successful": []}}
]}"#;

/// TTFT and end-to-end latency in microseconds.
fn latencies(trace: &Trace) -> Vec<Option<(u64, u64)>> {
    trace.column(|row| row.measured.map(|measured| (measured.ttft.0 / 1000, measured.e2e.0 / 1000)))
}

#[test]
fn vllm_is_in_seconds_and_keeps_failures_in_place() {
    let trace = read(VLLM);
    assert_eq!((trace.format, trace.skipped, trace.column(|row| row.index)), (Format::VllmBench, 1, vec![0, 2]));
    assert_eq!((trace.lengths(), trace.times()), (vec![(10, 3), (20, 1)], vec![0, 250 * MS]));
    assert_eq!(latencies(&trace), [Some((50_000, 81_000)), Some((125_000, 125_000))]);
}

#[test]
fn sglangs_requests_start_as_its_clients_come_free() {
    let log = r#"{"request_rate": Infinity, "max_concurrency": 2, "total_output_tokens_retokenized": 7, "input_lens": [10, 20, 30, 40], "output_lens": [3, 1, 2, 1], "ttfts": [0.1, 0.2, 0.05, 0.1], "itls": [[0.1, 0.1], [], [0.01], []], "cached_tokens": [0, 0, 16, 0]}"#;
    let trace = read(log);
    assert_eq!((trace.format, trace.times()), (Format::SglangBench, vec![0, 0, 200 * MS, 260 * MS]));
    assert_eq!(trace.column(|row| row.cached_tokens), [0, 0, 16, 0].map(Some));
    assert_eq!(read(log.replace(": 2,", ": null,")).times(), [0; 4]);
    assert_eq!(read(log.replace("Infinity", "2.5")).column(|row| row.arrival), [None; 4]);
}

#[test]
fn a_row_may_say_what_its_client_declared() {
    let trace =
        read("timestamp_s,input_tokens,output_tokens,Max Tokens,ignore_eos\n0,9,2,64,TRUE\n1,9,2,-1,no\n2,9,2,,\n");
    let declared = [(Some(64), Some(true)), (None, Some(false)), (None, None)];
    assert_eq!(trace.column(|row| (row.max_tokens, row.ignore_eos)), declared);
}

#[test]
fn an_older_vllm_log_has_no_arrivals_and_adds_up_its_gaps() {
    let trace = read(VLLM.replace("start_times", "a").replace("latencies", "b"));
    assert_eq!((trace.has_arrivals, latencies(&trace)[0]), (false, Some((50_000, 80_000))));
}

#[test]
fn vllm_logs_that_cannot_be_replayed_say_why() {
    let summary = r#"{"num_prompts": 8, "completed": 8, "total_input_tokens": 80, "latencies": [0.5]}"#;
    refused(summary, &["--save-detailed"]);
    refused(VLLM.replace("output_lens", "a"), &["embeddings"]);
    refused(VLLM.replace("0.0, 9000.75", "9000.75"), &["`start_times` has 2"]);
    refused(VLLM.replace("9000.75", "NaN"), &["request 2", "`start_times`"]);

    let appended = format!("{summary}\n{VLLM}");
    refused(&appended, &["2 benchmarks", "1: num_prompts `3`, request_rate `inf`"]);
    assert_eq!(read_with(&appended, &benchmark(1)).lengths(), read(VLLM).lengths());
}

#[test]
fn aiperf_keeps_every_nanosecond_and_only_requests_that_count() {
    let trace = read(AIPERF);
    assert_eq!((trace.format, trace.skipped, trace.times()), (Format::AiPerf, 3, vec![0, -1, 100]));
    assert_eq!((trace.lengths(), trace.sessions()), (vec![(50, 4), (51, 5), (60, 6)], vec![Some(0), Some(1), Some(0)]));
    assert_eq!(latencies(&trace), [Some((12_500, 40_000)), Some((1000, 2000)), None]);
    assert!(trace.caveats[0].contains("warm-up"));
}

#[test]
fn aiperf_prefers_the_servers_counts() {
    let usage = r#""usage_prompt_tokens": {"value": 58}, "usage_prompt_cache_read_tokens": {"value": 16}, "time_to"#;
    let row = &read(AIPERF.replace("\"time_to", usage)).rows[0];
    assert_eq!((row.input_tokens, row.cached_tokens), (58, Some(16)));
}

#[test]
fn aiperf_logs_that_cannot_be_replayed_say_why() {
    refused(AIPERF.replace("timestamp_ns", "other_ns"), &[":3:", "request_start_ns"]);
    refused(AIPERF.replace("seconds", "ticks"), &[":2:", "`ticks`"]);
    refused(AIPERF.replace("output_sequence_length", "a"), &[":2:", "`output_sequence_length`"]);
    refused(r#"{"request_throughput": {"avg": 3}, "request_latency": {"avg": 9}}"#, &["profile_export.jsonl"]);
}

#[test]
fn guidellm_reads_one_benchmark() {
    let trace = read_with(GUIDELLM, &benchmark(0));
    assert_eq!((trace.format, trace.skipped, trace.column(|row| row.line)), (Format::GuideLlm, 2, vec![3, 4]));
    assert_eq!((trace.lengths(), trace.times()), (vec![(30, 3), (40, 4)], vec![0, -100]));
    assert_eq!((latencies(&trace), trace.sessions()), (vec![Some((20_500, 500_000)), None], vec![Some(0), None]));
    assert!(trace.caveats.is_empty());
    refused(GUIDELLM, &["3 benchmarks", "0: 2 requests, `constant`, 2.50 a second", "`concurrent`, 8 streams"]);
    refused_with(GUIDELLM, &benchmark(3), &["no benchmark 3"]);
}

#[test]
fn guidellm_reports_that_lack_requests_say_so() {
    assert!(read_with(GUIDELLM, &benchmark(1)).caveats[0].contains("1 of 90"));
    let warmed_up = r#""scheduler_metrics": {"requests_made": {"successful": 5}}, "config""#;
    assert!(read_with(GUIDELLM.replace("\"config\"", warmed_up), &benchmark(0)).caveats[0].contains("2 of 5"));
    refused_with(GUIDELLM, &benchmark(2), &["none of its 12"]);
    refused_with(GUIDELLM.replace("\"start_time\"", "\"a\""), &benchmark(1), &[":7:", "request_start_time"]);
    refused_with(GUIDELLM.replace("\"version\": 2", "\"version\": 3"), &benchmark(0), &["version 3"]);
}
