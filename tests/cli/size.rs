//! `servesim size`, compared with plain runs and with fleets whose capacity is known.

use serde_json::{Value, json};

use crate::support::Folder;

/// A replica has one `max_num_seqs` slot, and a request takes 100 ms, so a replica serves 10 a second.
const ONE_SLOT: &str = "
timing: {linear: {step: 100ms}}
engine: {num_gpu_blocks_override: 1000, max_num_seqs: 1, async_scheduling: false}
slo: {ttft_p99: 150ms}
";
const CHAT: &str = "
model: llama-3.1-8b
gpu: h100-sxm
workloads: {main: {concurrency: 16, requests: 48, input_tokens: 4000, output_tokens: 8}}
slo: {ttft_p99: 600ms}
";

fn one_slot(workload: &str) -> Folder {
    Folder::with_scenario(&format!("{ONE_SLOT}workloads: {{main: {{{workload}}}}}"))
}

/// A trace of one-token answers, evenly spaced.
fn traced(rows: u32, gap_ms: u32) -> Folder {
    let folder = one_slot("trace: t.jsonl");
    let row = |n| format!("{}\n", json!({"timestamp": n * gap_ms, "input_length": 20, "output_length": 1}));
    folder.write("t.jsonl", (0..rows).map(row).collect::<String>());
    folder
}

fn size(folder: &Folder, args: &[&str]) -> Value {
    let done = folder.call(&[&["size", "scenario.yaml", "--json"], args].concat());
    let sizing: Value = serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{}", done.stderr));
    assert_eq!(done.status, Some(i32::from(sizing["best"].is_null())));
    sizing
}

/// Whether a plain run with a trial's settings meets the SLO.
fn meets(folder: &Folder, trial: &Value, more: &[&str]) -> bool {
    let settings: Vec<_> =
        trial["settings"].as_object().unwrap().iter().map(|(k, v)| format!("--set={k}={v}")).collect();
    let settings: Vec<_> = settings.iter().map(String::as_str).collect();
    folder.json(&[&["run", "scenario.yaml"], more, &settings].concat())["slo"]["met"] == true
}

fn with_outcome<'a>(sizing: &'a Value, outcome: &str) -> Vec<&'a Value> {
    sizing["tried"].as_array().unwrap().iter().filter(|trial| trial["outcome"] == outcome).collect()
}

#[test]
fn the_replicas_and_the_headroom_follow_from_the_capacity() {
    let sizing = size(&traced(1000, 8), &[]);
    assert_eq!(sizing["best"]["settings"], json!({"cluster.replicas": 13}));
    assert_eq!((&sizing["closest"]["replicas"], &sizing["closest"]["outcome"]), (&json!(12), &json!("missed")));
    assert_eq!(sizing["headroom"]["settings"]["workloads.main.scale"], 1.03, "130 a second is 1.04 times 125");
    assert_eq!((&sizing["seeds"], &sizing["timing_error"], &sizing["deploy"]), (&json!(1), &Value::Null, &json!([])));
}

#[test]
fn spares_are_paid_for_and_serve_nothing() {
    let folder = traced(1000, 8);
    let best = &size(&folder, &["--spare=2"])["best"];
    assert_eq!(best["settings"], json!({"cluster.replicas": 15, "cluster.replicas_down": 2}));
    assert!(
        best["gpus"] == 15 && meets(&folder, best, &[]) && !meets(&folder, best, &["--set=events=[{at: 0s, fail: 0}]"])
    );
    let most = &size(&traced(1000, 100), &["--max-load", "--spare=1", "--set=cluster.replicas=4"])["best"];
    assert_eq!(most["load"]["factor"].as_f64().map(f64::round), Some(3.0));
    let none_left = folder.call(&["size", "scenario.yaml", "--max-load", "--spare=1"]);
    assert!(none_left.status == Some(2) && none_left.stderr.contains("no working replica"), "{}", none_left.stderr);
}

#[test]
fn where_nothing_meets_the_slo_the_first_line_says_what_would() {
    let done = traced(100, 200).call(&["size", "scenario.yaml", "--max-replicas=2", "--set=slo={ttft_p99: 50ms}"]);
    assert!(done.stdout.lines().next().unwrap().contains("the best result is ttft_p99 of 100 ms"), "{}", done.stdout);
}

#[test]
fn no_cheaper_fleet_meets_the_slo_and_threads_change_nothing() {
    let folder = Folder::with_scenario(&format!("{CHAT}search: {{engine.tensor_parallel_size: [1, 2]}}"));
    let sizing = size(&folder, &["--threads=1"]);
    assert_eq!(sizing, size(&folder, &["--threads=3"]));
    assert!(meets(&folder, &sizing["best"], &[]) && meets(&folder, &sizing["headroom"], &[]));
    assert!(sizing["runners_up"].as_array().unwrap().iter().all(|trial| meets(&folder, trial, &[])));
    let gpus = sizing["best"]["gpus"].as_u64().unwrap();
    assert!(gpus > 2);
    for (width, replicas) in [1, 2].into_iter().flat_map(|width| (1..=(gpus - 1) / width).map(move |n| (width, n))) {
        let cheaper = json!({"settings": {"engine.tensor_parallel_size": width, "cluster.replicas": replicas}});
        assert!(!meets(&folder, &cheaper, &[]), "{cheaper}");
    }
}

#[test]
fn a_count_that_meets_the_slo_is_found_below_one_that_misses() {
    // Every sixth request is long. In rotation over 6 replicas they all meet on one; over 5 or 7 they don't.
    let folder = one_slot("trace: t.jsonl");
    let answer = |n: u32| if n.is_multiple_of(6) { 70 } else { 1 };
    let row = |n: u32| json!({"timestamp": n * 1000, "input_length": 20, "output_length": answer(n)});
    folder.write("t.jsonl", (0..600).map(|n| format!("{}\n", row(n))).collect::<String>());
    let sizing = size(&folder, &["--set=slo={ttft_p99: 2.2s}"]);
    assert_eq!(sizing["best"]["replicas"], 5);
    assert!(with_outcome(&sizing, "holds").len() > 1);
    let missed = [with_outcome(&sizing, "missed"), with_outcome(&sizing, "stopped_early")].concat();
    assert!(missed.iter().any(|trial| trial["replicas"] == 6));
}

#[test]
fn a_run_is_stopped_only_if_it_would_miss() {
    let folder = one_slot("concurrency: 12, requests: 200, input_tokens: 20, output_tokens: 3, timeout: 2s");
    for slo in ["{ttft_p50: 500ms, max_failed_share: 0.1}", "{e2e_mean: 320ms, max_failed_share: 1}", "{queue_max: 1s}"]
    {
        let slo = format!("--set=slo={slo}");
        let sizing = size(&folder, &[&slo]);
        let stopped = with_outcome(&sizing, "stopped_early");
        assert!(!stopped.is_empty() && meets(&folder, &sizing["best"], &[&slo]), "{slo}");
        assert!(stopped.iter().all(|trial| !meets(&folder, trial, &[&slo])), "{slo}");
    }
}

#[test]
fn the_winner_meets_the_slo_on_every_seed() {
    let folder = one_slot("concurrency: 6, requests: 12, input_tokens: 20, output_tokens: 1");
    let random = "--set=cluster.routing=random";
    let (lucky, sizing) = (size(&folder, &[random, "--seeds=1"]), size(&folder, &[random]));
    assert!(lucky["best"]["gpus"].as_u64() < sizing["best"]["gpus"].as_u64());
    assert!(!with_outcome(&sizing, "missed_on_another_seed").is_empty());
    assert!((1..=5).all(|seed| meets(&folder, &sizing["best"], &[random, &format!("--set=seed={seed}")])));
}

#[test]
fn prices_decide_where_they_are_given() {
    let folder = Folder::with_scenario(&format!("{CHAT}search: {{gpu: [h100-sxm, b200-sxm]}}"));
    assert_eq!(size(&folder, &[])["best"]["settings"]["gpu"], "b200-sxm");
    let best = &size(&folder, &["--set=price_per_gpu_hour={h100-sxm: 2, b200-sxm: 50}"])["best"];
    assert_eq!(best["settings"]["gpu"], "h100-sxm");
    assert_eq!(best["cost_per_hour"].as_f64(), best["gpus"].as_f64().map(|gpus| 2.0 * gpus));
    folder.refuse(&["size", "scenario.yaml", "--set=price_per_gpu_hour={h100-sxm: 2}"], &["no price", "b200-sxm"]);
}

#[test]
fn the_counts_can_be_listed_capped_or_left_to_an_autoscaler() {
    let folder = traced(300, 8);
    assert_eq!(size(&folder, &["--set=search={cluster.replicas: [32, 8, 16]}"])["best"]["replicas"], 16);
    let capped = size(&folder, &["--max-replicas=11"]);
    assert!(capped["best"].is_null() && capped["obstacles"].to_string().contains("--max-replicas"));
    assert_eq!(size(&folder, &["--set=events=[{at: 0s, fail: 4}]"])["best"]["replicas"], 14);
    let scaled = "--set=cluster={replicas: 20, autoscale: {queue_depth: 1, min_replicas: 14, max_replicas: 20, \
        interval: 1s, cooldown: 0s}}";
    let best = &size(&folder, &[scaled, "--set=slo.ttft_p99=300ms"])["best"];
    assert!(best["gpus"] == 20 && best["mean_gpus"].as_f64() < Some(19.0), "{best}");
}

#[test]
fn what_cannot_run_is_skipped_and_a_mistake_is_refused() {
    let folder = Folder::with_scenario(CHAT);
    let search = "--set=search={engine.tensor_parallel_size: [1, 3, 8]}";
    let sizing = size(&folder, &["--set=model=llama-3.1-70b", search]);
    assert_eq!(sizing["best"]["settings"]["engine.tensor_parallel_size"], 8);
    assert_eq!(sizing["skipped"].as_array().unwrap().len(), 2);
    assert!(sizing["skipped"][0]["reason"].as_str().unwrap().contains("does not fit"));
    let mistakes = [
        ("search={engine.tensor_paralel_size: [1, 2]}", "tensor_parallel_size"),
        ("search={cluster.routing: [round_robin, prefix]}", "prefix_aware"),
        ("search={gpu: [h100-sxm, h1000]}", "h1000"),
        ("search={model: [qwen3-8b, ./none]}", "no file"),
        ("search={cluster.replicas: [1, 0]}", "search.cluster.replicas"),
        ("search={seed: [1, 2]}", "search.seed"),
        ("search={workloads.main.concurrency: [1, 2]}", "would just pick the easiest value"),
        ("model=llama-3.1-70b", "does not fit"),
        ("slo=null", "no target"),
    ];
    for (setting, word) in mistakes {
        folder.refuse(&["size", "scenario.yaml", "--set", setting], &[word]);
    }
}

#[test]
fn an_impossible_target_is_explained() {
    let folder = Folder::with_scenario(CHAT);
    let obstacles = |args: &[&str]| {
        let sizing = size(&folder, args);
        assert!(sizing["best"].is_null() && !sizing["closest"].is_null());
        sizing["obstacles"].to_string()
    };
    let causes = [
        ("slo.ttft_p99=20ms", "Even on an idle GPU, the slowest prompts, of 4,000"),
        ("slo={itl_p99: 1ms}", "a decode step takes"),
        ("engine.max_model_len=2000", "max_model_len"),
    ];
    for (setting, cause) in causes {
        assert!(obstacles(&["--max-replicas=96", "--set", setting]).contains(cause), "{setting}");
    }
    assert!(
        !obstacles(&[
            "--max-replicas=2",
            "--set=workloads.main.input_tokens={uniform: {min: 1, max: 9000}}",
            "--set=engine.max_model_len=8000"
        ])
        .contains("--max-replicas")
    );
    assert!(obstacles(&["--set=slo.ttft_p99=20ms", "--max-load"]).contains("prompts"));
}

#[test]
fn a_close_answer_says_what_would_survive_slower_steps() {
    let folder = Folder::with_scenario(CHAT);
    let loose = size(&folder, &[]);
    let [long, short] = ["checks", "checks_as_written"].map(|run| loose["best"][run][0]["value"].as_f64().unwrap());
    let tight = format!("--set=slo.ttft_p99={}ms", long.max(short).ceil());
    let sizing = size(&folder, &[&tight]);
    let (error, own) =
        (&sizing["timing_error"], sizing["summary"]["timing"]["accuracy"]["tpot_error"].as_f64().unwrap());
    assert!((error["slowdown"].as_f64().unwrap() - 1.0 - own).abs() < 1e-9 && error["survives"] == false, "{error}");
    let scaled = format!("--set=timing.step_scale={}", error["slowdown"]);
    let slower = [tight.as_str(), &scaled];
    let as_written = json!({"settings": {"cluster.replicas": sizing["best"]["replicas"]}});
    assert!(!meets(&folder, &as_written, &slower) && meets(&folder, &error["best"], &[&tight]));
    assert_eq!(error["best"]["settings"]["timing.step_scale"], error["slowdown"]);
    let page = folder.succeed(&["size", "scenario.yaml", &tight]).split_whitespace().collect::<Vec<_>>().join(" ");
    let safe = format!("still meets it is {0} GPUs (llama-3.1-8b on {0} replicas", error["best"]["gpus"]);
    assert!(page.contains(&safe), "{page}");
    assert_eq!(size(&folder, &["--set=slo.ttft_p99=1m"])["timing_error"]["survives"], true);
}

#[test]
fn the_most_load_is_the_capacity_for_each_kind_of_traffic() {
    let most = |folder: Folder, key: &str| {
        let best = &size(&folder, &["--max-load", "--set=cluster.replicas=4"])["best"];
        assert!(meets(&folder, best, &[]));
        best["settings"][format!("workloads.main.{key}")].as_f64().unwrap()
    };
    assert!((3.95..=4.05).contains(&most(traced(1000, 100), "scale")));
    assert!((0.197..=0.203).contains(&most(traced(1000, 5), "scale")));
    assert_eq!(most(one_slot("concurrency: 1, requests: 20, input_tokens: 20, output_tokens: 1"), "concurrency"), 4.0);
}

#[test]
fn a_trace_is_not_thinned_until_nothing_is_left_to_judge() {
    let sizing = size(&traced(1000, 100), &["--max-load", "--set=warmup=20s", "--set=slo={ttft_p99: 1ms}"]);
    assert_eq!(sizing["best"], Value::Null);
    assert!((0.1..0.11).contains(&sizing["closest"]["load"]["factor"].as_f64().unwrap()));
}

#[test]
fn more_load_does_not_shorten_an_outage() {
    let outage = ["--max-load", "--set=cluster.replicas=3", "--set=events=[{at: 4s, fail: 0}, {at: 7s, recover: 0}]"];
    let settings = &size(&traced(400, 100), &outage)["best"]["settings"];
    assert_eq!(settings["workloads.main.scale"].as_f64().map(f64::round), Some(2.0), "two replicas are left");
    assert_eq!(settings["events.0.at"], Value::Null);

    let steady = one_slot("concurrency: 1, duration: 10s, input_tokens: 20, output_tokens: 1");
    let settings = &size(&steady, &outage)["best"]["settings"];
    assert_eq!((&settings["workloads.main.concurrency"], &settings["events.0.at"]), (&json!(2), &Value::Null));
}

#[test]
fn a_short_overload_is_not_taken_for_a_lasting_load() {
    // With a minute allowed, 100 requests pass at any rate at all.
    let patient = ["--max-load", "--set=slo={ttft_p99: 1m}"];
    let folder = one_slot("rate: 8, arrivals: constant, requests: 100, input_tokens: 20, output_tokens: 1");
    let rate = size(&folder, &patient)["best"]["settings"]["workloads.main.rate"].as_f64().unwrap();
    assert!((9.9..10.4).contains(&rate), "{rate}");

    let most = size(&traced(1000, 100), &patient)["best"]["load"]["factor"].as_f64().unwrap();
    assert!((1.0..1.2).contains(&most), "a trace that falls behind all the time is no better: {most}");
}

#[test]
fn the_terminal_and_the_folder_give_the_answer() {
    let folder = Folder::with_scenario(&format!(
        "{}engine: {{reserve_max_tokens: true}}\ncluster: {{prefill_replicas: 6}}\nprice_per_gpu_hour: 2\n\
         search: {{engine.max_num_seqs: [64, 128]}}",
        CHAT.replace("output_tokens: 8", "output_tokens: 8, max_tokens: 8")
    ));
    let page = folder.succeed(&["size", "scenario.yaml", "--out", "out"]);
    let sizing: Value = serde_json::from_str(&folder.read("out/size.json")).unwrap();
    assert_eq!(sizing, size(&folder, &[]));
    assert!(page.starts_with("7 GPUs costing 14.0 per hour: llama-3.1-8b on 6 prefill replicas"), "{page}");
    let connector = r#"--kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_producer"}'"#;
    for part in ["to spare", "Headroom", "max_num_seqs  replicas", connector, "no equivalent of `engine.reserve_max"] {
        assert!(page.contains(part), "{part}: {page}");
    }
    assert!(!page.contains("--reserve-max-tokens"));
    assert!(folder.read("out/report.html").contains("7 GPUs"));
}

#[test]
fn cutting_answers_short_is_no_saving() {
    let folder = one_slot("concurrency: 2, requests: 20, input_tokens: 20, output_tokens: 10");
    for (key, values) in [("engine.max_model_len", "[25, 64]"), ("workloads.main.max_tokens", "[5, 64]")] {
        let sizing = size(&folder, &[&format!("--set=search={{{key}: {values}}}")]);
        assert_eq!(sizing["best"]["settings"][key], 64);
        assert!(sizing["skipped"][0]["reason"].as_str().unwrap().contains("cuts short or rejects 100.0%"));
    }
}

#[test]
fn a_failure_stays_in_its_pool_whatever_the_count() {
    // As written, replica 1 is a prefill replica, and the other cannot carry the load alone.
    let folder = one_slot("rate: 15, arrivals: constant, requests: 60, input_tokens: 20, output_tokens: 1");
    let apart = ["--set=slo.ttft_p99=1m", "--max-replicas=4"];
    let written = folder.read("scenario.yaml") + "\ncluster: {replicas: 1, prefill_replicas: 2}\n";
    folder.write("scenario.yaml", &written);
    assert_eq!(size(&folder, &apart)["best"]["replicas"], 2);
    folder.write("scenario.yaml", written + "events: [{at: 1s, fail: 1}]");
    let sizing = size(&folder, &apart);
    assert!(sizing["best"].is_null() && !sizing["obstacles"].to_string().contains("--max-replicas"), "{sizing}");
}

#[test]
fn an_autoscaler_is_judged_after_it_has_shrunk() {
    // Four replicas are needed, and a queue's target always tries one fewer in the end.
    let folder = one_slot("rate: 35, arrivals: constant, duration: 10s, input_tokens: 20, output_tokens: 1");
    let scaled = "--set=cluster={replicas: 6, routing: least_loaded, autoscale: {queue_depth: 1, max_replicas: 8}}";
    let sizing = size(&folder, &[scaled]);
    assert!(sizing["best"].is_null() && sizing["obstacles"].to_string().contains("min_replicas=4"), "{sizing}");

    let sizing = size(&folder, &[scaled, "--set=slo={ttft_p99: 2m}"]);
    let (best, headroom) = (&sizing["best"], sizing["headroom"]["load"]["requests_per_s"].as_f64().unwrap());
    assert!(best["least_gpus"] == 3 && best["peak_gpus"].as_f64() > best["mean_gpus"].as_f64(), "{best}");
    assert!((60.0..=80.5).contains(&headroom), "{headroom}");
}

#[test]
fn the_answer_is_saved_as_a_scenario_that_runs_from_its_folder() {
    let folder = traced(1000, 8);
    // Neither the workload's name nor the trace's may become a number.
    folder.write("in/1e3", folder.read("t.jsonl"));
    let others =
        "events: [{at: 1h, fail: 0}]\nsearch: {engine.max_num_seqs: [1, 2]}\nvariants: {one: {cluster: {replicas: 1}}}";
    folder.write("in/s.yaml", format!("{ONE_SLOT}workloads: {{'007': {{trace: '1e3'}}}}\n{others}"));
    for out in ["in", "out/deep"] {
        let sizing = folder.json(&["size", "in/s.yaml", "--spare=1", "--set=slo.e2e_max=1s", "--out", out]);
        let chosen = format!("{out}/chosen.yaml");
        assert_eq!(folder.json(&["run", &chosen]), sizing["summary"], "{}", folder.read(&chosen));
        folder.succeed(&["check", &chosen, "--update", "--require-slo"]);
    }
    let saved = folder.read("out/deep/chosen.yaml");
    assert!(saved.contains("../../in/1e3") && !saved.contains("null"), "{saved}");
}

#[test]
fn a_saved_answer_is_replaced_only_while_it_is_unedited() {
    let (folder, command) = (traced(100, 80), ["size", "scenario.yaml", "--out", "out"]);
    folder.succeed(&command);
    folder.succeed(&[&command[..], &["--spare=1"]].concat());
    let saved = folder.read("out/chosen.yaml");
    assert!(saved.contains("replicas_down: 1"), "{saved}");
    assert_eq!(folder.json(&["check", ".", "--update"])["scenarios"].as_array().unwrap().len(), 1);

    // It does not stay beside a report that has no answer.
    assert!(size(&folder, &["--out=out", "--max-replicas=1"])["best"].is_null());
    assert!(!folder.path("out/chosen.yaml").exists() && folder.read("out/previous/chosen.yaml") == saved);

    let edited = saved + "seed: 2\n";
    folder.write("out/chosen.yaml", &edited);
    folder.refuse(&command, &["chosen.yaml", "move it away"]);
    assert_eq!(folder.read("out/chosen.yaml"), edited);
}

#[test]
fn a_runner_up_shows_the_scenarios_own_router() {
    let folder = traced(200, 40);
    let shown = folder.succeed(&["size", "scenario.yaml", "--set=search=auto", "--seeds=1"]);
    let table = shown.split("closest to its limit").nth(1).unwrap_or_else(|| panic!("{shown}"));
    assert!(table.contains("  round_robin  ") && table.contains("  least_loaded  "), "{shown}");
}
