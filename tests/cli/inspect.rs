//! `servesim inspect`, as a user runs it.

use serde_json::{Value, json};

use crate::support::Folder;

/// Two documents of 1,024 tokens, each read again in reverse order, and a failed request. Not sorted.
const DOCUMENTS: &str = r#"{"timestamp": 30000, "input_length": 1024, "output_length": 40, "hash_ids": [1, 2]}
{"timestamp": 0, "input_length": 1024, "output_length": 10, "hash_ids": [1, 2], "session_id": "a"}
{"timestamp": 10000, "input_length": 1024, "output_length": 20, "hash_ids": [3, 2]}
{"timestamp": 15000, "input_length": 1024, "output_length": 0}
{"timestamp": 20000, "input_length": 1024, "output_length": 30, "hash_ids": [3, 2], "session_id": "a"}
"#;

const INSPECT: [&str; 2] = ["inspect", "trace"];

fn with_trace(trace: &str) -> Folder {
    let folder = Folder::new();
    folder.write("trace", trace);
    folder
}

fn as_json(trace: &str, flags: &[&str]) -> Value {
    with_trace(trace).json(&[&INSPECT, flags].concat())
}

#[test]
fn totals_and_hit_ratios_are_those_worked_by_hand() {
    let seen = as_json(DOCUMENTS, &["--cache-tokens", "512,1024,1.536k,2M"]);
    let wanted = json!({
        "format": 1, "requests": 4, "skipped": 1, "sessions": 1, "input_tokens": 4096, "output_tokens": 100,
        "span_s": 30.0, "distinct_tokens": 2048, "ideal_hit_ratio": 0.5,
        "lru": [
            {"cache_tokens": 512, "hit_ratio": 0.125},
            {"cache_tokens": 1024, "hit_ratio": 0.25},
            {"cache_tokens": 1536, "hit_ratio": 0.375},
            {"cache_tokens": 2_000_000, "hit_ratio": 0.5},
        ],
    });
    wanted.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&seen[key], value, "{key}"));
    assert_eq!(seen["warnings"][0]["code"], "skipped");
}

#[test]
fn the_order_of_rows_changes_nothing() {
    let reversed: Vec<_> = DOCUMENTS.lines().rev().collect();
    assert_eq!(as_json(&reversed.join("\n"), &[]), as_json(DOCUMENTS, &[]));
}

#[test]
fn the_terminal_view() {
    let done = with_trace(DOCUMENTS).call(&INSPECT);
    insta::assert_snapshot!(done.stdout, @r"
    Mooncake trace: 4 requests in 30.0 s, 0.133 requests/s
      1 session of two turns or more

    Lengths in tokens
               mean    min    p50    p90    p95    p99    max  total
      prompt  1,024  1,024  1,024  1,024  1,024  1,024  1,024  4,096
      output   25.0     10     20     40     40     40     40    100

    Load per second, in windows of 7.50 s
                            mean   peak
      requests       ████  0.133  0.133
      prompt tokens  ████    137    137
      output tokens  ▂▄▆█   3.33   5.33

    Burstiness
      interval  peak requests/s  peak/mean  dispersion
           1 s             1.00      7.50x       0.931
      Dispersion is variance / mean of the requests per interval: 0 if evenly spaced, 1 if Poisson.

    Prefix cache
      cache tokens  hit ratio
             1,000      12.5%  ████████
         unlimited      50.0%  ██████████████████████████████
      The hit ratio is the share of prompt tokens found in one shared LRU cache of 512-token blocks.
      All distinct blocks together take 2,048 tokens.
    ");
    assert!(done.stderr.starts_with("warning: rows skipped"));
}

#[test]
fn a_table_is_mapped_on_the_command_line() {
    let table = "sent,in,out\n500,10,1\n2000,30,2\n";
    let seen =
        as_json(table, &["--columns", "timestamp=sent,time_unit=ms", "--columns", "input_tokens=in,output_tokens=out"]);
    assert_eq!(
        (&seen["span_s"], &seen["input_tokens"], &seen["ideal_hit_ratio"]),
        (&json!(1.5), &json!(40), &json!(0.0))
    );
    let lengths = as_json(table, &["--columns", "timestamp=none,input_tokens=in,output_tokens=out"]);
    assert_eq!((&lengths["span_s"], &lengths["load"]), (&Value::Null, &Value::Null));
}

#[test]
fn bad_input_exits_with_2_and_says_what_to_do() {
    let lengths = "input_tokens,output_tokens\n5,1\n";
    for (trace, flags, message) in [
        (DOCUMENTS, &["--trace-block-size", "16"][..], "trace:1: 2 `hash_ids` do not fit"),
        (DOCUMENTS, &["--benchmark", "0"], "remove `benchmark`"),
        (DOCUMENTS, &["--cache-tokens", "1,000,000"], "commas separate sizes"),
        (DOCUMENTS, &["--cache-tokens", "64GiB"], "number of tokens"),
        (lengths, &["--trace-block-size", "16"], "no effect"),
        (lengths, &["--columns", "input=a"], "unknown field `input`"),
        (lengths, &["--columns", "input_tokens"], "KEY=VALUE"),
        ("input_tokens,output_tokens\n5,0\n", &[], "no request"),
    ] {
        with_trace(trace).refuse(&[&INSPECT, flags].concat(), &[message]);
    }
}

#[test]
fn a_runs_own_request_log_is_not_called_mooncakes() {
    let folder = with_trace(DOCUMENTS);
    folder.write("s.yaml", "model: llama-3.1-8b\ngpu: h100-sxm\nworkloads: {main: {trace: trace}}");
    folder.succeed(&["run", "s.yaml", "--requests", "log"]);
    assert!(folder.succeed(&["inspect", "log"]).starts_with("JSON trace: 4 requests"));
}
