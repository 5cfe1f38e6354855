//! `servesim run`: its outputs, its logs, and that none of its options changes a result.

use std::collections::HashSet;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};

use crate::support::Folder;

/// Sessions on two small pools, so that blocks are shared and evicted.
const SCENARIO: &str = "
engine: {num_gpu_blocks_override: 80}
timing: {linear: {step: 5ms, prefill_token: 20us, context_token: 1us}}
cluster: {replicas: 2, routing: prefix_aware}
workloads:
  chat: {rate: 5, requests: 120, turns: 3, input_tokens: 40, output_tokens: 30, system_prompts: {tokens: 64}}
  '=batch': {concurrency: 2, requests: 20, input_tokens: {uniform: {min: 100, max: 300}}, output_tokens: 50}
slo: {ttft_p99: 20ms, itl_p99: 20ms}
price_per_gpu_hour: 2
";
const RUN: [&str; 2] = ["run", "scenario.yaml"];

fn run(folder: &Folder, options: &[&str]) -> String {
    folder.succeed(&[&RUN, options].concat())
}

#[test]
fn the_terminal_summary_reads_at_a_glance() {
    insta::assert_snapshot!(run(&Folder::with_scenario(SCENARIO), &[]));
}

#[test]
fn the_json_summary_keeps_its_keys() {
    insta::assert_snapshot!(run(&Folder::with_scenario(SCENARIO), &["--json", "--set", "workloads.chat=null"]));
}

#[test]
fn an_slo_without_bounds_says_why_it_is_met() {
    let printed = run(&Folder::with_scenario(SCENARIO), &["--set", "slo={max_failed_share: 0.1}"]);
    assert!(printed.contains("SLO          met: no request failed\n"), "{printed}");
}

#[test]
fn a_workload_of_one_token_answers_shows_no_itl() {
    let labels = "workloads.labels={rate: 1, requests: 5, input_tokens: 40, output_tokens: 1}";
    let printed = run(&Folder::with_scenario(SCENARIO), &["--set", labels]);
    let row = printed.lines().find(|line| line.starts_with("  labels")).unwrap();
    assert!(row.contains(" – "), "{row}");
}

#[test]
fn no_option_and_no_path_changes_a_byte() {
    let (folder, elsewhere) = (Folder::with_scenario(SCENARIO), Folder::new());
    let plain = run(&folder, &["--json"]);
    let logs =
        ["--steps", "s", "--requests", "r", "--kv-events", "k", "--kv-token-ids", "--perfetto", "p", "--out", "o"];
    for options in [&["--threads", "1"][..], &["--threads", "7"], &["--device", "cpu"], &logs] {
        assert_eq!(run(&folder, &[&["--json"], options].concat()), plain, "{options:?}");
    }
    assert_eq!(folder.read("o/summary.json"), plain);
    assert_eq!(elsewhere.succeed(&["run", folder.path("scenario.yaml").to_str().unwrap(), "--json"]), plain);
    assert_ne!(run(&folder, &["--json", "--set", "seed=2"]), plain);
}

#[test]
fn a_scenario_as_people_type_it_gives_the_same_result() {
    let clean = "engine: {max_num_seqs: 4}\nmodel: llama-3.1-8b\ngpu: h100-sxm\ncluster: {routing: least_loaded}\n\
        workloads:\n  main: {rate: 5, requests: 100, input_tokens: 1000, output_tokens: 8, timeout: 1500ms}\n";
    let typed = "---\r\n# mine\r\nEngine:\r\n  max-num-seqs: '4'\r\nmodel: meta-llama/Llama-3.1-8B-Instruct\r\nGPU: H100\r\n\r\n\
        cluster: {routing: Least-Loaded}\r\nworkloads:\r\n  main: {rate: 5.0, requests: 1e2, input_tokens: 1_000, \
        output_tokens: 8, timeout: 1.5 S}\r\n";
    let expected = run(&Folder::with_scenario(clean), &["--json"]);
    let utf16: Vec<u8> = format!("\u{feff}{typed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [typed.into(), format!("\u{feff}{typed}").into_bytes(), utf16] {
        let folder = Folder::new();
        folder.write("scenario.yaml", bytes);
        assert_eq!(run(&folder, &["--json"]), expected);
    }
}

#[test]
fn the_fingerprint_follows_a_traces_requests_and_not_its_spelling() {
    let fingerprints = |trace: &str| {
        let folder = Folder::with_scenario("model: llama-3.1-8b\ngpu: h100-sxm\nworkloads: {main: {trace: t}}");
        folder.write("t", trace);
        folder.json(&RUN)["fingerprints"].clone()
    };
    let first =
        fingerprints("TIMESTAMP,ContextTokens,GeneratedTokens\n2024-01-02 03:04:05,16,2\n2024-01-02 03:04:06,20,3\n");
    assert_eq!(fingerprints("arrived_at;num_prefill_tokens;num_decode_tokens\r\n0;16;2\r\n1;20;3"), first);
    let other = fingerprints("arrived_at,num_prefill_tokens,num_decode_tokens\n0,16,2\n1,20,4\n");
    assert!(other["traces"] != first["traces"] && other["scenario"] == first["scenario"]);
}

#[test]
fn the_grid_and_the_histogram_log_add_up_to_the_summary() {
    let folder = Folder::with_scenario(SCENARIO);
    let summary = folder.json(&[&RUN[..], &["--out", "out", "--set", "window=1s"]].concat());
    let grid = folder.read("out/windows.csv");
    let cells: Vec<Vec<&str>> = grid.lines().skip(1).map(|line| line.split(',').collect()).collect();
    assert_eq!(cells.len(), (2 + 2) * 5 * (summary["duration_s"].as_f64().unwrap() as usize + 1));
    for kind in ["workload:", "replica:"] {
        let gaps = cells.iter().filter(|cell| cell[0].starts_with(kind) && cell[1] == "itl");
        assert_eq!(gaps.map(|cell| cell[3].parse::<u64>().unwrap()).sum::<u64>(), summary["itl_ms"]["count"]);
    }

    let log = folder.read("out/latency.hlog");
    let intervals = IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) => Some((interval.tag().unwrap().as_str().to_owned(), interval.max())),
        _ => None,
    });
    let intervals: Vec<_> = intervals.collect();
    assert_eq!((intervals.len(), intervals[3].0.as_str()), (15, "e2e"));
    assert!((intervals[3].1 / summary["e2e_ms"]["max"].as_f64().unwrap() - 1.0).abs() < 0.002);
}

#[test]
fn kv_events_carry_the_published_hashes() {
    let folder = Folder::with_scenario(
        "engine: {block_size: 4, num_gpu_blocks_override: 4}\ntiming: {linear: {step: 10ms}}\nworkloads: {main: {trace: t}}",
    );
    let row = |at, input: Vec<u32>, output: Vec<u32>| json!({"arrival_time_ns": at, "input_toks": input.len(), "output_toks": output.len(), "input_tok_ids": input, "output_tok_ids": output});
    folder.write(
        "t",
        format!("{}\n{}\n", row(0, (0..6).collect(), vec![6, 7, 8]), row(1_000_000_000, vec![9; 11], vec![9])),
    );
    run(&folder, &["--kv-events", "events", "--kv-token-ids"]);
    let (events, first, second) = (folder.read_lines("events"), 0x7ee2cbedc694ab46_u64, 0x83fb702f20e2ad65_u64);
    assert_eq!(events[0]["blocks"], json!([{"hash": first, "local_hash": first, "token_ids": [0, 1, 2, 3]}]));
    assert_eq!((&events[0]["parent_hash"], &events[1]["parent_hash"]), (&Value::Null, &json!(first)));
    assert_eq!(
        (&events[1]["blocks"][0]["hash"], &events[1]["blocks"][0]["token_ids"]),
        (&json!(second), &json!([4, 5, 6, 7]))
    );
    assert_eq!((&events[2]["hashes"], &events[3]["hashes"]), (&json!([second]), &json!([first])));
}

#[test]
fn a_router_that_follows_the_kv_events_always_knows_a_blocks_parent() {
    let folder = Folder::with_scenario(SCENARIO);
    run(&folder, &["--kv-events", "events"]);
    let (mut cached, mut removals) = (Vec::new(), 0);
    for event in folder.read_lines("events") {
        let here = |hash: &Value| (event["replica"].clone(), hash.clone());
        assert!(event["parent_hash"].is_null() || cached.contains(&here(&event["parent_hash"])));
        cached.extend(event["blocks"].as_array().into_iter().flatten().map(|block| here(&block["hash"])));
        for hash in event["hashes"].as_array().into_iter().flatten() {
            cached.swap_remove(cached.iter().position(|block| *block == here(hash)).unwrap());
            removals += 1;
        }
    }
    assert!(removals > 0 && cached.len() <= 2 * 79);
}

#[test]
fn the_perfetto_trace_contains_the_steps_and_requests_of_its_range() {
    let folder = Folder::with_scenario(SCENARIO);
    run(
        &folder,
        &["--perfetto", "p", "--perfetto-from", "1s", "--perfetto-to", "2s", "--steps", "s", "--requests", "r"],
    );
    let trace: Value = serde_json::from_str(&folder.read("p")).unwrap();
    let phase =
        |phase: &'static str| trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase);
    let in_range = |log: &str, start: &str, end: &str| {
        folder
            .read_lines(log)
            .iter()
            .filter(|line| line[end].as_f64() >= Some(1e3) && line[start].as_f64() < Some(2e3))
            .count()
    };
    assert_eq!(phase("X").count(), in_range("s", "start_ms", "end_ms"));
    assert_eq!(
        phase("b").map(|event| event["id2"].to_string()).collect::<HashSet<_>>().len(),
        in_range("r", "arrival_ms", "finish_ms")
    );
    assert!(phase("b").count() == phase("e").count() && phase("X").count() > 0);
}

#[test]
fn an_unsorted_trace_is_logged_once() {
    let folder = Folder::with_scenario("model: llama-3.1-8b\ngpu: h100-sxm\nworkloads: {main: {trace: t}}");
    folder.write("t", "arrived_at,num_prefill_tokens,num_decode_tokens\n5,16,2\n60,16,2\n90,16,2\n1,16,2\n");
    assert_eq!(run(&folder, &["--json", "--requests", "r"]), run(&folder, &["--json"]));
    let arrivals: Vec<_> =
        folder.read_lines("r").iter().map(|line| json!([line["request"], line["arrival_ms"]])).collect();
    assert_eq!(json!(arrivals), json!([[3, 0.0], [0, 4000.0], [1, 59000.0], [2, 89000.0]]));
}

#[test]
fn saturation_is_a_key_of_its_own_and_not_a_warning() {
    let folder = Folder::with_scenario(
        "model: llama-3.1-8b\ngpu: h100-sxm\nengine: {max_num_seqs: 1}\n\
         workloads: {main: {rate: 1, arrivals: constant, requests: 300, input_tokens: 100, output_tokens: 20}}",
    );
    let idle = folder.json(&RUN);
    let nearly_full = format!("workloads.main.rate={}", 1060.0 / idle["e2e_ms"]["mean"].as_f64().unwrap());
    let busy = folder.json(&[&RUN[..], &["--set", &nearly_full]].concat());
    assert_eq!(
        (&idle["sensitivity"]["near_saturation"], &busy["sensitivity"]["near_saturation"]),
        (&json!(false), &json!(true))
    );
    assert_eq!((&busy["warnings"], &busy["timing"]["calibrated"]), (&json!([]), &json!(false)));
}

#[test]
fn a_variant_can_change_a_distribution_for_another_kind() {
    let variants = "variants: {fixed: {workloads: {'=batch': {input_tokens: {normal: {mean: 7, std: 0}}}}}}";
    let compared = Folder::with_scenario(&format!("{SCENARIO}{variants}")).json(&["compare", "scenario.yaml"]);
    assert_eq!(compared["variants"][1]["summary"]["workloads"]["=batch"]["tokens"]["input"], 20 * 7);
}
