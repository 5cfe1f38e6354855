//! `servesim compare`.

use serde_json::{Value, json};

use crate::support::Folder;

/// A replica serves four requests at a time, each in about 200 ms: 20 a second.
const FLEET: &str = "\
timing: {linear: {step: 10ms}}
engine: {num_gpu_blocks_override: 1000, max_num_seqs: 4}
";
const RANDOM: &str = "workloads: {main: {rate: 17, requests: 200, input_tokens: 64, output_tokens: 20}}\n";
const STEADY: &str =
    "workloads: {main: {rate: 30, arrivals: constant, requests: 60, input_tokens: 64, output_tokens: 20}}\n";

fn folder(parts: &[&str]) -> Folder {
    Folder::with_scenario(&[&[FLEET], parts].concat().concat())
}

fn compare(folder: &Folder, options: &[&str]) -> Value {
    folder.json(&[&["compare", "scenario.yaml"], options].concat())
}

fn each<'a>(comparison: &'a Value, key: &str) -> Vec<&'a Value> {
    comparison["variants"].as_array().unwrap().iter().map(|variant| &variant[key]).collect()
}

#[track_caller]
fn assert_verdict(comparison: &Value, winner: Option<&str>, words: &str) {
    let verdict = &comparison["verdict"];
    assert!(verdict["winner"].as_str() == winner && verdict.to_string().contains(words), "{verdict:#}");
}

#[test]
fn the_scenario_comes_first_and_each_summary_is_that_of_run() {
    let folder = folder(&[RANDOM, "variants: {z: {cluster: {replicas: 3}}, a: {cluster.replicas: 2}}"]);
    let comparison = compare(&folder, &["--seeds", "3", "--set", "seed=7"]);
    assert_eq!(each(&comparison, "name"), ["baseline", "z", "a"]);
    for (summary, replicas) in each(&comparison, "summary").into_iter().zip([1, 3, 2]) {
        let setting = format!("cluster.replicas={replicas}");
        assert_eq!(*summary, folder.json(&["run", "scenario.yaml", "--set", "seed=7", "--set", &setting]));
    }
}

#[test]
fn a_variant_called_baseline_takes_the_scenarios_place() {
    let comparison = compare(&folder(&[STEADY, "variants: {one: {}, baseline: {cluster: {replicas: 2}}}"]), &[]);
    assert_eq!(each(&comparison, "name"), ["baseline", "one"]);
    assert_eq!(comparison["variants"][0]["summary"]["deployment"]["replicas"], 2);
}

#[test]
fn varied_values_multiply_and_replace_the_variants() {
    let folder = folder(&[STEADY, "variants: {unused: {seed: 2}}"]);
    let limits = "cluster.admission=null,{max_queue: 9, shed: []}";
    let comparison = compare(&folder, &["--vary", "cluster.replicas=1,2", "--vary", limits]);
    assert_eq!(
        each(&comparison, "label"),
        ["1, null", "1, {max_queue: 9, shed: []}", "2, null", "2, {max_queue: 9, shed: []}"]
    );
    assert_eq!(comparison["variants"][2]["name"], "cluster.replicas=2, cluster.admission=null");
}

#[test]
fn files_are_alike_if_their_traces_contain_the_same_requests() {
    let folder = Folder::new();
    for (name, output) in [("a", 5), ("b", 5), ("c", 6)] {
        folder.write(&format!("{name}.csv"), format!("timestamp_ms,input_length,output_length\n0,64,{output}\n"));
        folder.write(&format!("{name}.yaml"), format!("{FLEET}workloads: {{{name}: {{trace: {name}.csv}}}}"));
    }
    let comparison = folder.json(&["compare", "a.yaml", "b.yaml", "c.yaml"]);
    assert_eq!(each(&comparison, "name"), ["a.yaml", "b.yaml", "c.yaml"]);
    assert_eq!(each(&comparison, "unlike_baseline"), [&json!([]), &json!([]), &json!(["workloads.c.trace"])]);
}

#[test]
fn an_easier_task_is_named_and_not_ranked() {
    let folder = folder(&[RANDOM, "slo: {ttft_p99: 50ms}\nevents: [{at: 1s, fail: 0}, {at: 2s, recover: 0}]"]);
    let cases = [
        ("workloads.main.rate=17,2", "in its traffic (workloads.main.rate)"),
        ("workloads.main.max_tokens=null,2", "in its traffic (workloads.main.max_tokens)"),
        ("seed=1,2", "in its traffic (seed)"),
        ("warmup=0s,5s", "in its traffic (warmup)"),
        ("slo.ttft_p99=50ms,1h", "in its SLO (slo)"),
        ("events.1.at=2s,1.1s", "in its failures (events)"),
    ];
    for (vary, words) in cases {
        assert_verdict(&compare(&folder, &["--vary", vary]), None, words);
    }
}

#[test]
fn serving_less_never_wins() {
    let folder = folder(&[STEADY]);
    for vary in
        ["cluster.admission.max_queue=null,1", "workloads.main.timeout=null,300ms", "engine.max_model_len=99,70"]
    {
        let comparison = compare(&folder, &["--vary", vary]);
        assert_eq!(comparison["variants"][1]["figures"]["e2e_p99_ms"]["change"]["reading"], "lower", "{vary}");
        assert_verdict(&comparison, None, "cannot win");
    }
    // Both cut every answer short, and one cuts deeper.
    let comparison = compare(&folder, &["--vary", "engine.max_model_len=70,80", "--set=cluster.replicas=2"]);
    assert_verdict(&comparison, Some("engine.max_model_len=80"), "fewer tokens");
}

#[test]
fn an_slo_that_is_met_only_by_shedding_has_no_winner() {
    let folder = folder(&[STEADY, "slo: {ttft_p99: 400ms, max_failed_share: 0.5}"]);
    let comparison = compare(&folder, &["--vary", "cluster.admission.max_queue=null,1"]);
    assert_eq!(each(&comparison, "slo_met_seeds"), [0, 1]);
    assert_verdict(&comparison, None, "only by dropping requests");
}

#[test]
fn dropping_fewer_by_chance_wins_nothing() {
    let folder = folder(&[RANDOM, "cluster: {replicas: 2}"]);
    let routers = ["--vary", "cluster.routing=least_loaded,power_of_two", "--seeds", "5"];
    let comparison = compare(&folder, &[&routers[..], &["--set", "workloads.main.timeout=220ms"]].concat());
    assert_eq!(comparison["variants"][1]["figures"]["dropped_share"]["change"]["reading"], "noise");
    assert_eq!((&comparison["verdict"]["winner"], &comparison["verdict"]["set_aside"]), (&Value::Null, &json!([])));
}

#[test]
fn headroom_decides_only_among_the_cheapest() {
    let variants =
        "variants: {quick: {timing: {step_scale: 0.8}}, lavish: {timing: {step_scale: 0.1}, cluster.replicas: 8}}";
    let comparison = compare(&folder(&[STEADY, "cluster: {replicas: 2}\nslo: {e2e_p99: 1s}\n", variants]), &[]);
    assert_verdict(
        &comparison,
        Some("quick"),
        "of the cheapest that meet the SLO, it stays furthest below its latency limits",
    );
}

#[test]
fn a_variant_that_completes_nothing_has_no_latency() {
    let folder = folder(&[STEADY, "cluster: {replicas: 2}"]);
    let comparison = compare(&folder, &["--vary", "engine.max_model_len=32,99"]);
    assert_eq!(comparison["variants"][0]["figures"].get("ttft_p99_ms"), None);
    assert_verdict(&comparison, Some("engine.max_model_len=99"), "100.0%");
    assert_verdict(&compare(&folder, &["--vary", "engine.max_model_len=32,48"]), None, "no request completed");
}

#[test]
fn under_an_slo_the_cheapest_wins_and_without_one_the_fastest() {
    let folder = folder(&[RANDOM]);
    let verdict = |slo: &str| compare(&folder, &["--vary", "cluster.replicas=1,2,4", "--seeds", "4", "--set", slo]);
    assert_verdict(&verdict("slo={ttft_p99: 200ms}"), Some("cluster.replicas=2"), "fewest GPUs");
    let none = verdict("slo={ttft_p99: 1ms}");
    assert_verdict(&none, None, "no variant meets the SLO on every seed; `cluster.replicas=4` comes closest");
    assert_verdict(&none, None, " ms > 1.00 ms on its worst seed");
    let comparison = compare(&folder, &["--vary", "cluster.replicas=1,4", "--seeds", "4"]);
    assert_verdict(&comparison, Some("cluster.replicas=4"), "lowest E2E p99");
}

#[test]
fn the_interval_is_that_of_separate_runs_paired_by_seed() {
    let folder = folder(&[RANDOM]);
    let median = |replicas: u32, seed: u32| {
        let (replicas, seed) = (format!("cluster.replicas={replicas}"), format!("seed={seed}"));
        folder.json(&["run", "scenario.yaml", "--set", &replicas, "--set", &seed])["e2e_ms"]["p50"].as_f64().unwrap()
    };
    let logs = [1, 2, 3].map(|seed| (median(2, seed) / median(1, seed)).ln());
    let mean = logs.iter().sum::<f64>() / 3.0;
    let margin = 4.303 * (logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / 6.0).sqrt();

    let comparison = compare(&folder, &["--vary", "cluster.replicas=1,2", "--seeds", "3"]);
    let interval = &comparison["variants"][1]["figures"]["e2e_p50_ms"]["change"]["interval"];
    for (end, expected) in [("low", mean - margin), ("high", mean + margin)] {
        assert!((interval[end].as_f64().unwrap() - expected.exp_m1()).abs() < 1e-9, "{interval}");
    }
}

#[test]
fn chance_is_called_noise_and_certainty_is_not_invented() {
    // With two replicas these routers differ only in how they break ties.
    let random = folder(&[RANDOM, "cluster: {replicas: 2}"]);
    let routers = ["--vary", "cluster.routing=least_loaded,power_of_two"];
    let comparison = compare(&random, &[&routers[..], &["--seeds", "5"]].concat());
    assert_eq!(comparison["variants"][1]["figures"]["ttft_p99_ms"]["change"]["reading"], "noise");
    assert_verdict(&comparison, None, "within the noise");

    let one_seed = compare(&random, &["--vary", "cluster.replicas=1,4"]);
    assert_eq!(one_seed["evidence"], "one_seed");
    assert_verdict(&one_seed, Some("cluster.replicas=4"), "leads on this seed");

    let fixed = compare(&folder(&[STEADY]), &["--vary", "cluster.replicas=1,2", "--seeds", "1000"]);
    assert_eq!((&fixed["evidence"], &fixed["seeds"]), (&json!("nothing_random"), &json!(1)));
    assert_eq!(fixed["variants"][1]["figures"]["ttft_p99_ms"]["change"]["interval"], Value::Null);
}

#[test]
fn a_warning_of_a_later_seed_is_shown() {
    let folder = folder(&[
        "workloads: {main: {rate: 1, requests: 1, output_tokens: 1, input_tokens: {uniform: {min: 1, max: 100}}}}",
    ]);
    let length = folder.json(&["run", "scenario.yaml"])["tokens"]["input"].as_u64().unwrap();
    let limits = format!("engine.max_model_len=200,{}", length + 2);
    let variant = &compare(&folder, &["--vary", &limits, "--seeds", "30"])["variants"][1];
    assert_eq!(variant["summary"]["warnings"], json!([]));
    assert!(variant["warnings"][0]["message"].as_str().unwrap().starts_with("With seed "), "{variant:#}");
}

#[test]
fn every_format_shows_the_same_comparison_at_any_thread_count() {
    let variants = "variants: {two: {cluster: {replicas: 2}}, capped: {cluster: {admission: {max_queue: 1}}}}";
    let folder = folder(&[RANDOM, "slo: {ttft_p99: 200ms}\nprice_per_gpu_hour: 2\n", variants]);
    let call = |options: &[&str]| folder.succeed(&[&["compare", "scenario.yaml", "--seeds", "4"], options].concat());
    insta::assert_snapshot!("table", call(&["--out", "out", "--threads", "1"]));
    insta::assert_snapshot!("markdown", folder.read("out/comparison.md"));
    assert!(folder.read("out/report.html").contains("it alone meets the SLO"));
    for (format, file) in [("json", "json"), ("csv", "csv"), ("markdown", "md")] {
        assert_eq!(call(&["--format", format, "--threads", "3"]), folder.read(&format!("out/comparison.{file}")));
    }

    let comparison: Value = serde_json::from_str(&folder.read("out/comparison.json")).unwrap();
    let csv = folder.read("out/comparison.csv");
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    let cell = |column| rows[2][rows[0].iter().position(|name| *name == column).unwrap()];
    let ttft = &comparison["variants"][1]["figures"]["ttft_p99_ms"];
    assert_eq!([cell("variant"), cell("winner"), cell("ttft_p99_ms_scale")], ["two", "true", "relative"]);
    assert_eq!(cell("ttft_p99_ms"), ttft["value"].to_string());
    assert_eq!(cell("ttft_p99_ms_low"), ttft["change"]["interval"]["low"].to_string());
}

#[test]
fn it_shows_the_changes_every_bound_the_cost_per_hour_and_each_workload() {
    let folder = folder(&["price_per_gpu_hour: 2\nslo: {ttft_p90: 1s}\ncluster: {replicas: 2, routing: random}\n\
        workloads:\n  a: {rate: 9, requests: 90, input_tokens: 64, output_tokens: 20, slo: {tpot_mean: 1s}}\n  \
        b: {rate: 9, requests: 90, input_tokens: 64, output_tokens: 9}\n\
        variants: {three: {cluster: {replicas: 3, routing: null}}, same: {engine: {block_size: 32}}}"]);
    let comparison = compare(&folder, &["--out", "out"]);
    let (three, summary) = (&comparison["variants"][1], &comparison["variants"][1]["summary"]);
    assert_eq!(three["changes"], json!({"cluster.replicas": 3, "cluster.routing": null}));
    assert_eq!(three["figures"]["cost_per_hour"]["value"], 6.0);
    assert_eq!(three["workloads"]["b"]["e2e_p99_ms"]["value"], summary["workloads"]["b"]["e2e_ms"]["p99"]);
    let bounds = three["bounds"].as_array().unwrap().iter().map(|own| (&own["name"], &own["workload"], &own["value"]));
    let [overall, own] = [&summary["ttft_ms"]["p90"], &summary["workloads"]["a"]["tpot_ms"]["mean"]];
    assert!(bounds.eq([(&json!("ttft_p90"), &Value::Null, overall), (&json!("tpot_mean"), &json!("a"), own)]));
    assert!(comparison["notes"].to_string().contains("`same` gives the same results as `baseline`"));

    let table = folder.succeed(&["compare", "scenario.yaml"]);
    for page in [table, folder.read("out/report.html"), folder.read("out/comparison.md").replace('\\', "")] {
        for words in ["cluster.replicas=3", "ttft_p90 ≤ 1.00 s", "a: tpot_mean", "Cost/hour"] {
            assert!(page.contains(words), "{words} is not in {page}");
        }
        assert!(page.contains("b: E2E p99") || page.contains("Workload b"));
    }
    let csv = folder.read("out/comparison.csv");
    assert!(csv.contains(",changes,slo.ttft_p90,workloads.a.slo.tpot_mean,workloads.a.ttft_p50_ms,"), "{csv}");
}

#[test]
fn a_policy_with_nothing_to_act_on_says_so() {
    let routers = ["--vary", "cluster.routing=session_affinity,llm_d", "--set", "cluster.replicas=2"];
    let comparison = compare(&folder(&[STEADY]), &routers);
    assert!(comparison["variants"][0]["warnings"].to_string().contains("no sessions"));
    assert!(comparison["notes"].to_string().contains("`llm_d`: with no prefix to follow"));
    let orders = compare(&folder(&[STEADY]), &["--vary", "engine.scheduling_policy=fcfs,priority"]);
    assert!(orders["notes"].to_string().contains("no request has a `priority`"));
}

#[test]
fn many_variants_and_long_names_fit_a_terminal() {
    let variants: Vec<_> =
        (2..9).map(|count| format!("{}{count}: {{cluster.replicas: {count}}}", "x".repeat(150))).collect();
    let table =
        folder(&[STEADY, &format!("variants: {{{}}}", variants.join(", "))]).succeed(&["compare", "scenario.yaml"]);
    assert!(table.lines().all(|line| line.chars().count() <= 100), "{table}");
    assert!((2..9).all(|count| table.contains(&format!("x{count}"))), "{table}");
}

#[test]
fn names_stay_text() {
    let folder = folder(&[STEADY, r#"variants: {"=1+1,|<b>*x*`\e[2J\n": {cluster: {replicas: 2}}}"#]);
    assert!(!folder.succeed(&["compare", "scenario.yaml", "--out", "out"]).contains('\x1b'));
    assert!(!folder.read("out/report.html").contains("<b>*x*"));
    assert!(folder.read("out/comparison.csv").contains("\n\"'=1+1,|"));
    assert!(folder.read("out/comparison.md").contains(r#"| =1+1,\|\<b\>\*x\*\`\\u{1b}\[2J\\n |"#));
}

#[test]
fn bad_requests_are_refused_with_a_remedy() {
    let folder = folder(&[STEADY]);
    let many = format!("={}", (1..=100).map(|value| value.to_string()).collect::<Vec<_>>().join(","));
    let [seeds, replicas] = ["seed", "cluster.replicas"].map(|key| format!("{key}{many}"));
    let cases: [(&[&str], &[&str]); 9] = [
        (&[], &["nothing to compare", "--vary"]),
        (&["--vary", "seed"], &["a key and its values"]),
        (&["--vary", "seed=1,1"], &["`seed=1` is given twice"]),
        (&["--vary", "seed=1,2", "--vary", "seed=3,4"], &["varied twice"]),
        (&["--vary", "cluster.routing=random,rnadom"], &["cluster.routing=rnadom"]),
        (&["--vary", &seeds, "--vary", &replicas], &["more than 256", "sweep"]),
        (&["--vary", "seed=1,2", "--seeds", "0"], &["1..=1000"]),
        (&["--vary", "seed=1,2", "--seeds", "1000000000"], &["1..=1000"]),
        (&["missing.yaml"], &["missing.yaml", "cannot read"]),
    ];
    for (options, words) in cases {
        folder.refuse(&[&["compare", "scenario.yaml"], options].concat(), words);
    }
    folder.write("typo.yaml", format!("{FLEET}{STEADY}variants:\n  a: {{cluster: {{replicaz: 2}}}}"));
    folder.refuse(&["compare", "typo.yaml"], &["typo.yaml:5", "replicaz"]);
}

#[test]
fn an_overloaded_variant_neither_wins_nor_shows_as_met() {
    let folder = folder(&[STEADY, "slo: {ttft_p99: 1m}"]);
    assert_verdict(&compare(&folder, &["--vary", "cluster.replicas=1,2"]), Some("cluster.replicas=2"), "keeps up");
    let both = ["--vary", "engine.max_num_seqs=3,4", "--out", "out"];
    assert_verdict(&compare(&folder, &both), None, "no variant keeps up");
    assert!(folder.read("out/comparison.md").contains("| SLO | OVERLOADED | OVERLOADED |"));
    assert!(folder.read("out/report.html").contains("No variant keeps up"));
}

#[test]
fn a_warning_that_several_variants_share_appears_once() {
    let variants = "variants: {a: {not_modelled: [lora]}, b: {not_modelled: [lora], cluster: {replicas: 2}}}";
    let shown = folder(&[RANDOM, variants]).succeed(&["compare", "scenario.yaml"]);
    assert!(shown.matches("server uses").count() == 1 && shown.contains("`a`, `b`: The real server uses"), "{shown}");
}
