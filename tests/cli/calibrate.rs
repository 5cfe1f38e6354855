//! `servesim calibrate`, against runs that the simulator itself makes with known multipliers.

use serde_json::{Value, json};

use crate::support::Folder;

/// Never written again: a new format gets a new sample.
pub const SAMPLE: &str = include_str!("../samples/calibration-format-1.yaml");
pub const SERVER: &str = "model: llama-3.1-8b\ngpu: h100-sxm\n";
pub const OPEN_LOOP: &str = "workloads: {main: {rate: 8, requests: 64,
  input_tokens: {uniform: {min: 50, max: 4000}}, output_tokens: {uniform: {min: 1, max: 40}}}}\n";
pub const CALIBRATE: [&str; 6] = ["calibrate", "scenario.yaml", "--measured", "measured.jsonl", "--out", "fitted.yaml"];
const TRUTH: &str = "timing.calibration=truth.yaml";

/// A folder with the scenario, and in `measured.jsonl` its run under the sample's multipliers.
pub fn measured(traffic: &str) -> Folder {
    let folder = Folder::with_scenario(&format!("{SERVER}{traffic}"));
    folder.write("truth.yaml", truth());
    record(&folder, TRUTH);
    folder
}

/// What the fits here must find: the sample's multipliers, on the kernels' forms in place of the rooflines.
fn truth() -> String {
    SAMPLE.replace("fit: good", "  constants: any\nfit: good")
}

fn record(folder: &Folder, timing: &str) {
    folder.succeed(&["run", "scenario.yaml", "--set", timing, "--requests", "requests.jsonl"]);
    let mut requests = folder.read_lines("requests.jsonl");
    requests.sort_by_key(|request| request["request"].as_u64());
    let row = |request: &Value| {
        let since_arrival = |key: &str| number(&request[key]) - number(&request["arrival_ms"]);
        json!({
            "timestamp": request["arrival_ms"],
            "input_length": request["input_tokens"], "output_length": request["output_tokens"],
            "ttft_ms": since_arrival("first_token_ms"), "e2e_ms": since_arrival("finish_ms"),
        })
    };
    write_rows(folder, requests.iter().map(row));
}

fn write_rows(folder: &Folder, rows: impl IntoIterator<Item = Value>) {
    folder.write("measured.jsonl", rows.into_iter().map(|row| format!("{row}\n")).collect::<String>());
}

fn edit_rows(folder: &Folder, edit: impl Fn(usize, &mut Value)) {
    let mut rows = folder.read_lines("measured.jsonl");
    rows.iter_mut().enumerate().for_each(|(place, row)| edit(place, row));
    write_rows(folder, rows);
}

fn calibrate<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&CALIBRATE, more].concat()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn codes(report: &Value) -> Vec<&str> {
    report["warnings"].as_array().unwrap().iter().map(|warning| warning["code"].as_str().unwrap()).collect()
}

/// The fitted timing gives the truth's mean latencies on traffic that the fit never saw.
#[track_caller]
fn assert_predicts(folder: &Folder, other_load: &str) {
    let run = |timing| folder.json(&["run", "scenario.yaml", "--set", "seed=9", "--set", other_load, "--set", timing]);
    let (fitted, truth) = (run("timing.calibration=fitted.yaml"), run(TRUTH));
    for (metric, limit) in [("ttft_ms", 0.06), ("tpot_ms", 0.03), ("e2e_ms", 0.03)] {
        let error = number(&fitted[metric]["mean"]) / number(&truth[metric]["mean"]) - 1.0;
        assert!(error.abs() < limit, "{metric} is off by {error}");
    }
}

#[test]
fn a_fit_predicts_other_traffic_despite_a_stall_and_rows_without_latencies() {
    let folder = measured(OPEN_LOOP);
    edit_rows(&folder, |place, row| match place {
        0 | 1 => ["ttft_ms", "e2e_ms"].into_iter().for_each(|key| row[key] = json!(number(&row[key]) + 2000.0)),
        10..14 => row.as_object_mut().unwrap().retain(|key, _| !key.ends_with("_ms")),
        _ => {}
    });
    let report = folder.json(&CALIBRATE);
    assert_eq!(report["requests"], json!({"replayed": 64, "measured": 60, "held_out": 15}));
    assert_eq!((codes(&report), &report["concurrency"]), (vec![], &Value::Null));
    let error = |when: &str| number(&report["held_out"][when]["e2e"]["error_of_mean"]);
    assert!(error("before") < -0.15 && error("after").abs() < 0.02, "{report}");
    let standing = |term: usize| report["terms"][term]["standing"].as_str().unwrap();
    assert_eq!([1, 5, 6].map(standing), ["undetermined", "undetermined", "unused"]);
    assert_predicts(&folder, "workloads.main.rate=3");
}

#[test]
fn neither_threads_nor_the_scenarios_traffic_and_what_ifs_change_the_file() {
    let folder = measured(&OPEN_LOOP.replace("64", "16"));
    folder.succeed(&calibrate(&["--threads", "1"]));
    let plain = folder.read("fitted.yaml");
    let what_ifs = "workloads: {old: {trace: gone.jsonl, speedup: 4, slice: {to: 1s}, timeout: 5ms, max_tokens: 2}}
timing: {calibration: fitted.yaml, step_scale: 2}
cluster: {admission: {max_queue: 1}}
events: [{at: 1s, fail: 0}]
warmup: 1s\n";
    folder.write("scenario.yaml", format!("{SERVER}{what_ifs}"));
    let shown = folder.succeed(&calibrate(&["--threads", "3"]));
    assert_eq!(folder.read("fitted.yaml"), plain);
    for words in ["timing, events, cluster.admission", "last 4 requests", "not determined", "Only 16 requests"] {
        assert!(shown.contains(words), "{shown}");
    }
}

#[test]
fn a_closed_loop_is_replayed_as_one() {
    let folder = measured(&OPEN_LOOP.replace("rate: 8, requests: 64", "concurrency: 4, requests: 40"));
    assert_eq!(folder.json(&CALIBRATE)["concurrency"], 4);
    assert_predicts(&folder, "workloads.main.concurrency=6");
}

#[test]
fn a_vllm_log_without_times_needs_its_concurrency() {
    let folder = Folder::with_scenario(SERVER);
    let ten = |value: f64| vec![value; 10];
    let log =
        json!({"input_lens": vec![500; 10], "output_lens": vec![11; 10], "ttfts": ten(0.03), "latencies": ten(0.11)});
    folder.write("measured.jsonl", log.to_string());
    folder.refuse(&CALIBRATE, &["measured.jsonl", "--concurrency"]);
    let report = folder.json(&calibrate(&["--concurrency", "1"]));
    assert!(number(&report["held_out"]["after"]["tpot"]["error_of_mean"]).abs() < 0.01, "{report}");
}

#[test]
fn another_server_is_pointed_out_now_and_in_later_runs() {
    let folder = measured(&OPEN_LOOP.replace("64", "24"));
    for (wrong, words) in [
        ("gpu=l40s", "too far from what this GPU does"),
        ("engine.max_num_seqs=1", "requests at once"),
        ("engine.max_model_len=3000", "too few for"),
    ] {
        let report = folder.json(&calibrate(&["--set", wrong]));
        assert!(codes(&report).contains(&"mismatch") && report["warnings"].to_string().contains(words), "{report}");
        let run = folder.succeed(&[
            "run",
            "scenario.yaml",
            "--json",
            "--set",
            wrong,
            "--set",
            "timing.calibration=fitted.yaml",
        ]);
        assert!(run.contains("did not fit its measured run well"), "{run}");
    }
}

#[test]
fn a_server_that_slows_down_late_in_the_run_is_a_poor_fit() {
    let folder = measured(&OPEN_LOOP.replace("64", "24"));
    edit_rows(&folder, |place, row| row["e2e_ms"] = json!(number(&row["e2e_ms"]) * if place < 18 { 1.0 } else { 1.5 }));
    assert!(codes(&folder.json(&CALIBRATE)).contains(&"poor_fit"));
}

#[test]
fn the_scenario_lends_its_trace_block_size() {
    let folder = measured(&OPEN_LOOP.replace("64", "8"));
    edit_rows(&folder, |place, row| {
        let blocks = row["input_length"].as_u64().unwrap().div_ceil(128);
        row["hash_ids"] = (0..blocks).map(|block| place as u64 * 100 + block).collect();
    });
    folder.refuse(&CALIBRATE, &["measured.jsonl", "trace_block_size"]);
    let one = ["--set", "workloads={a: {trace: a.jsonl, trace_block_size: 128}}"];
    folder.succeed(&calibrate(&one));
    let two = [&one[..], &["--set", "workloads.b={trace: b.jsonl, trace_block_size: 16}"]].concat();
    folder.refuse(&calibrate(&two), &["--trace-block-size"]);
    folder.succeed(&calibrate(&[&two[..], &["--trace-block-size", "128"]].concat()));
}

#[test]
fn what_cannot_be_fitted_is_refused_and_nothing_is_written() {
    let folder = measured(OPEN_LOOP);
    folder.refuse(&calibrate(&["--set", "engine.max_model_len=40"]), &["longer than the 40 tokens"]);
    folder.refuse(&calibrate(&["--min-length-ratio", "0.8"]), &["no effect on a log"]);
    for input in ["measured.jsonl", "scenario.yaml"] {
        folder.refuse(&[&CALIBRATE[..5], &[input]].concat(), &["would replace an input"]);
    }
    edit_rows(&folder, |_, row| row.as_object_mut().unwrap().retain(|key, _| !key.ends_with("_ms")));
    folder.refuse(&CALIBRATE, &["measured.jsonl", "latencies for 0 requests", "ttft_ms"]);
    assert!(!folder.path("fitted.yaml").exists());
}

#[test]
fn the_sample_opens_on_its_own_deployment_only() {
    let folder = Folder::with_scenario(&format!("{SERVER}{OPEN_LOOP}timing: {{calibration: truth.yaml}}"));
    folder.write("truth.yaml", SAMPLE);
    assert_eq!(folder.json(&["plan", "scenario.yaml"])["calibration"]["gemm_compute"], 1.4);
    let extrapolates =
        |setting| folder.succeed(&["run", "scenario.yaml", "--json", "--set", setting]).contains("extrapolation");
    let settings = ["engine.dtype=bfloat16", "engine.tensor_parallel_size=2", "engine.quantization=fp8"];
    assert_eq!(settings.map(extrapolates), [false, true, true]);
    for other in ["gpu=h200", "model=qwen3-8b"] {
        folder.refuse(&["run", "scenario.yaml", "--set", other], &["fitted to llama-3.1-8b on h100-sxm"]);
    }
    folder.write("truth.yaml", SAMPLE.replace("format: 1", "format: 3"));
    folder.refuse(&["run", "scenario.yaml"], &["truth.yaml", "format 1 or 2"]);
    folder.write("truth.yaml", format!("{SAMPLE}  launching: 2\n"));
    folder.refuse(&["run", "scenario.yaml"], &["truth.yaml", "`launching` have no effect"]);
}

/// These were its step times while rooflines were the default.
#[test]
fn a_calibration_of_format_1_keeps_its_step_times_and_vouches_for_no_traffic() {
    let folder = Folder::with_scenario(&format!("{SERVER}{OPEN_LOOP}timing: {{calibration: truth.yaml}}"));
    folder.write("truth.yaml", SAMPLE);
    let steps = folder.json(&["plan", "scenario.yaml"])["steps"].clone();
    let times: Vec<f64> = steps.as_array().unwrap().iter().map(|step| number(&step["total_ms"])).collect();
    assert_eq!(times, [8.597072, 10.82321, 28.353836, 33.457723, 36.658961]);
    let timing = &folder.json(&["run", "scenario.yaml"])["timing"];
    assert_eq!((&timing["calibrated"], &timing["accuracy"]["basis"]), (&json!(true), &json!("estimated")));
}

#[test]
fn pools_of_two_gpus_are_fitted_apart() {
    let fleet = "cluster: {prefill_replicas: 1, prefill: {gpu: h200}}\n";
    // Only the H100s, which decode, are slower than their datasheet.
    let folder = Folder::with_scenario(&format!("{SERVER}{fleet}{OPEN_LOOP}"));
    folder.write("truth.yaml", truth());
    record(&folder, "timing.calibration=[truth.yaml]");
    let report = folder.json(&CALIBRATE);
    let (decode, prefill) = (&report, &report["others"][0]);
    assert_eq!([&decode["fitted_on"]["gpu"], &prefill["fitted_on"]["gpu"]], ["h100-sxm", "h200-sxm"]);
    assert!(number(&decode["multipliers"]["weight_reading"]) > 1.15, "{report}");
    assert!((number(&prefill["multipliers"]["gemm_compute"]) - 1.0).abs() < 0.1, "{report}");
    assert!(
        decode["evidence"]["range"]["prompt_tokens"].is_null() && prefill["evidence"]["range"]["sequences"].is_null()
    );
    let run = |timing| folder.json(&["run", "scenario.yaml", "--set", "seed=9", "--set", timing]);
    let (fitted, truth) = (run("timing.calibration=fitted.yaml"), run("timing.calibration=[truth.yaml]"));
    for metric in ["ttft_ms", "tpot_ms"] {
        assert!((number(&fitted[metric]["mean"]) / number(&truth[metric]["mean"]) - 1.0).abs() < 0.03, "{metric}");
    }
    assert_eq!(["accuracy", "prefill_accuracy"].map(|pool| &fitted["timing"][pool]["basis"]), ["calibrated"; 2]);
}

#[test]
fn the_terms_of_experts_ranks_and_drafts_are_fitted() {
    let server = "model: qwen3-30b-a3b\ngpu: h100-sxm\nengine: {data_parallel_size: 2, enable_expert_parallel: true,
  speculative_config: {method: eagle, num_speculative_tokens: 2, synthetic_acceptance_length: 2}}\n";
    let folder = Folder::with_scenario(&format!("{server}{OPEN_LOOP}"));
    record(&folder, "timing.step_scale=1.3");
    let report = folder.json(&CALIBRATE);
    assert!(report["terms"].as_array().unwrap().iter().all(|term| term["standing"] != "unused"), "{report}");
    let error = |when: &str| number(&report["held_out"][when]["e2e"]["error_of_mean"]);
    assert!(error("before") < -0.2 && error("after").abs() < 0.03, "{report}");
}

#[test]
fn one_replica_of_a_fleet_with_a_spare_can_be_measured() {
    let folder = measured(OPEN_LOOP);
    folder.write("scenario.yaml", format!("{SERVER}{OPEN_LOOP}cluster: {{replicas: 4, replicas_down: 1}}"));
    let report = folder.json(&calibrate(&["--set=cluster.replicas=1"]));
    assert_eq!((&report["replicas"], &report["settings_left_out"]), (&json!(1), &json!(["cluster.replicas_down"])));
}
