//! Mistakes and abuse: each gets status 2 and a message with its place and a remedy, and earlier results stay whole.

use std::process::Stdio;

use crate::support::Folder;

const GOOD: &str = "model: llama-3.1-8b
gpu: h100-sxm
engine:
  max_num_seqs: 64
cluster:
  replicas: 2
workloads:
  main:
    rate: 5
    requests: 20
    input_tokens: 100
    output_tokens: 10
";
const RUN: [&str; 2] = ["run", "scenario.yaml"];

#[test]
fn a_wrong_line_is_named_with_its_remedy() {
    let cases = [
        ("max_num_seqs: 64", "max_num_seq: 64", 4, "did you mean `max_num_seqs`"),
        ("max_num_seqs: 64", "max_num_seqs: many", 4, "whole number"),
        ("max_num_seqs: 64", "max_num_seqs: -1", 4, "zero or more"),
        ("max_num_seqs: 64", "max_num_seqs: 0", 4, "from 1 to"),
        ("max_num_seqs: 64", "max_num_seqs: 99999", 4, "max_num_batched_tokens"),
        ("max_num_seqs: 64", "watermark: .nan", 4, "finite"),
        ("max_num_seqs: 64", "block_size: 1", 4, "from 2 to"),
        ("max_num_seqs: 64", "max_model_len: 9000000", 4, "model's limit"),
        ("max_num_seqs: 64", "pipeline_parallel_size: 0", 4, "out of range"),
        ("llama-3.1-8b", "llama-3.1-70b", 1, "tensor_parallel_size"),
        ("h100-sxm", "h100-sxn", 2, "h100-sxm"),
        ("replicas: 2", "replicas: 1000000000", 6, "16384"),
        ("replicas: 2", "routing: least_load", 6, "did you mean `least_loaded`"),
        ("replicas: 2", "view_delay: 10", 6, "unit"),
        ("replicas: 2", "kv_link: {latency: 1ms}", 6, "no effect"),
        ("rate: 5", "rate: 5,5", 9, "point"),
        ("rate: 5", "rate: .inf", 9, "finite"),
        ("rate: 5", "rate: 0", 9, "out of range"),
        ("rate: 5", "seed: 5", 9, "unknown key"),
        ("requests: 20", "requests: 20\n    priority: 1", 11, "scheduling_policy"),
        ("requests: 20", "max_tokens: 1", 8, "`requests` or a `duration`"),
        ("requests: 20", "duration: 99y", 10, "limit"),
        ("input_tokens: 100", "input_tokens: {uniform: {min: 9, max: 3}}", 11, "from 9"),
        ("input_tokens: 100", "input_tokens: {uniform: {min: 1, max: 3}, normal: {mean: 2, std: 1}}", 11, "one choice"),
        ("gpu: h100-sxm", "gpu: h100-sxm\nwindow: 0s", 3, "1ms"),
        ("gpu: h100-sxm", "gpu: h100-sxm\nwindow: 1ns", 3, "1ms"),
        ("gpu: h100-sxm", "gpu: h100-sxm\nwarmup: 1h", 3, "shorten"),
        ("gpu: h100-sxm", "gpu: h100-sxm\nslo: {p99_ttft: 1s}", 3, "ttft_p99"),
        ("gpu: h100-sxm", "gpu: h100-sxm\nevents: [{at: 1s, fail: 2}]", 3, "from 0 to 1"),
        ("gpu: h100-sxm", "gpu: h100-sxm\nformat: 2", 3, "reads 1"),
        ("gpu: h100-sxm", "gpu: h100-sxm\ngpu: l4", 3, "once"),
        ("gpu: h100-sxm", "gpu: h100-sxm\ntiming: {linear: {step: 50y}}", 8, "100 simulated years"),
    ];
    for (good, bad, line, remedy) in cases {
        let folder = Folder::with_scenario(&GOOD.replace(good, bad));
        folder.refuse(&RUN, &[&format!("scenario.yaml:{line}: "), "help: ", remedy]);
    }
}

#[test]
fn a_wrong_setting_is_blamed_on_the_command_line() {
    let folder = Folder::with_scenario(GOOD);
    let set = |setting, words| folder.refuse(&[&RUN[..], &["--set", setting]].concat(), words);
    set("cluster.replica=3", &["with cluster.replica=3", "`replicas`"]);
    set("cluster.replica=null", &["`replicas`"]);
    set("cluster.replicas", &["needs a key and a value"]);
    set("workloads.mian.rate=3", &["with workloads.mian.rate=3", "missing"]);
}

#[test]
fn monstrous_files_are_refused() {
    let levels = (1..30).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
    let bomb = format!("a0: &a0 [x]\n{}", levels.collect::<String>());
    let nested = format!("engine: {}{}", "[".repeat(50_000), "]".repeat(50_000));
    for text in ["", "# nothing\n", "[1, 2]", "\0\u{1}\u{2}", &"#".repeat(5 << 20), &bomb, &nested] {
        Folder::with_scenario(text).refuse(&RUN, &["scenario.yaml", "help: "]);
    }
    Folder::new().refuse(&RUN, &["scenario.yaml", "cannot read"]);
}

#[test]
fn an_alias_bomb_is_called_one() {
    let bomb =
        |first: &str, level: fn(usize) -> String| format!("a0: &a0 {first}\n{}", String::from_iter((1..30).map(level)));
    let lists = |level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    let merges = |level| format!("a{level}: &a{level} {{x: {{<<: *a{0}}}, y: {{<<: *a{0}}}}}\n", level - 1);
    for text in [bomb("[x]", lists), bomb(&"x".repeat(1 << 20), lists), bomb("{x: 1}", merges)] {
        Folder::with_scenario(&text).refuse(&RUN, &["scenario.yaml:", "too large once its aliases are expanded"]);
    }
}

#[test]
fn many_workloads_may_merge_one_anchor() {
    for count in [100, 255] {
        let merged = String::from_iter((1..count).map(|number| format!("  w{number}: {{<<: *main, requests: 1}}\n")));
        let folder = Folder::with_scenario(&(GOOD.replace("main:", "main: &main") + &merged));
        assert_eq!(folder.json(&RUN)["requests"]["completed"], 20 + count - 1);
    }
}

#[test]
fn faults_of_yaml_are_told_in_the_users_words() {
    let cases = [
        ("seed: *nothing", "this alias has no anchor"),
        ("cache: &own {eviction: *own}", "inside its own anchor"),
        ("cache: {<<: 5}", "`<<` takes a mapping"),
        ("gpu: l4", "the key `gpu` is given twice"),
        ("seed: 99999999999999999999999", "too many digits"),
        ("seed: !!int x", "write a whole number"),
        ("seed: .nan", "is not finite"),
        ("---\nseed: 1", "more than one YAML document"),
        ("events: 5", "write a list"),
        ("events: [[1]]", "write a mapping"),
        ("seed: [1]", "a list is not valid here"),
        ("[1]: 2", "write text"),
        ("seed: [1", "not valid YAML"),
    ];
    for (line, words) in cases {
        let folder = Folder::with_scenario(&format!("{GOOD}{line}\n"));
        folder.refuse(&RUN, &["scenario.yaml:1", words, "help: "]);
        let message = folder.call(&RUN).stderr;
        for word in ["::", "Option", "Policy", "budget", "from_", "struct", "u64", "u128", "sequence", "deserializ"] {
            assert!(!message.contains(word), "{message}");
        }
    }
}

#[test]
fn faults_of_json_are_told_in_the_users_words() {
    let folder = Folder::with_scenario(GOOD);
    for (snapshot, words) in [(r#"{"format": "1"}"#, "where a whole number"), ("5", "where a mapping")] {
        folder.write("scenario.snapshot.json", snapshot);
        let message = folder.call(&["check", "scenario.yaml"]).stderr;
        assert!(message.contains(words), "{message}");
    }
    folder.refuse(&["inspect", "trace.csv", "--columns=time_unit=h"], &["unknown choice `h`"]);
}

#[test]
fn a_blank_bound_is_refused() {
    let cases = [
        ("slo:\n  e2e_p99: 9s\n  ttft_p99:", "scenario.yaml:15: slo.ttft_p99: "),
        ("slo: {max_failed_share: null}", "scenario.yaml:13: slo.max_failed_share: "),
        ("    slo: {ttft_p99: ~}", "scenario.yaml:13: workloads.main.slo.ttft_p99: "),
    ];
    for (lines, place) in cases {
        let folder = Folder::with_scenario(&format!("{GOOD}{lines}\n"));
        for command in [&["run"][..], &["size"], &["compare", "--vary=seed=1,2"], &["sweep", "--out=out"]] {
            folder.refuse(&[command, &["scenario.yaml"]].concat(), &[place, "no value", "help: add a value"]);
        }
    }
}

#[test]
fn the_null_of_a_setting_or_a_variant_removes_a_bound() {
    let slo = "slo: {ttft_p99: 1us, e2e_p99: 9s}\nvariants: {lax: {slo: {ttft_p99: null}}}\nsearch: {seed: [1]}\n";
    let folder = Folder::with_scenario(&format!("{GOOD}{slo}"));
    let lax = "--set=slo.ttft_p99=null";
    assert_eq!(folder.json(&RUN)["slo"]["met"], false);
    assert_eq!(folder.json(&["run", "scenario.yaml", lax])["slo"]["met"], true);
    let variants = &folder.json(&["compare", "scenario.yaml", "--seeds=1"])["variants"];
    assert_eq!([&variants[0]["slo_met_seeds"], &variants[1]["slo_met_seeds"]], [0, 1]);

    let pending = folder.json(&["sweep", "scenario.yaml", "--out=out", "--pending", lax]);
    let elsewhere = Folder::with_scenario(pending[0]["scenario"].as_str().unwrap());
    assert_eq!(elsewhere.json(&RUN)["slo"]["met"], true);
}

#[test]
fn a_faulty_search_is_refused() {
    let cases = [
        (" [cluster.replicas]", 14, "or a mapping"),
        (" cluster.replicas=1,2", 14, "or a mapping"),
        (" 5", 14, "or a mapping"),
        ("\n  cluster.replicas:", 15, "no list of values"),
        ("\n  cluster: {replicas: [1, 2]}", 15, "no list of values"),
        ("\n  cluster: [{}]\n  cluster.replicas: [1, 2]", 16, "`cluster.replicas` would undo all or part of `cluster`"),
        ("\n  cluster.replicas: [1, 2]\n  gpu: [l4]\n  cluster: [{}]", 17, "`cluster` would undo `cluster.replicas`"),
        ("\n  engine.max_num_seqs: [1]\n  Engine.max-num-seqs: [2]", 16, "of `engine.max_num_seqs`"),
    ];
    for (search, line, words) in cases {
        let folder = Folder::with_scenario(&format!("{GOOD}slo: {{ttft_p99: 2s}}\nsearch:{search}\n"));
        for command in [&["run"][..], &["size"], &["size", "--max-load"], &["sweep", "--out=out"]] {
            let place = format!("scenario.yaml:{line}: search");
            folder.refuse(&[command, &["scenario.yaml"]].concat(), &[&place, words, "help: "]);
        }
    }
}

#[test]
fn keys_that_only_start_alike_do_not_overlap() {
    let settings = "slo: {ttft_p99: 1s, ttft_p99.9: 2s}\nsearch: {slo.ttft_p99: [2s], slo.ttft_p99.9: [3s, 4s]}\n";
    let sweep = Folder::with_scenario(&format!("{GOOD}{settings}")).json(&["sweep", "scenario.yaml", "--out=out"]);
    assert_eq!(sweep["cells"].as_array().unwrap().len(), 2);
}

#[test]
fn a_trace_that_cannot_be_replayed_says_why() {
    let lengths = "num_prefill_tokens,num_decode_tokens\n16,2\n";
    let ids = r#"{"timestamp": 0, "input_length": 64, "output_length": 1, "hash_ids": [1, 2, 3, 4]}"#;
    let cases = [
        (lengths, "", "`rate` or a `concurrency`"),
        (lengths, ", rate: 1, requests: 5", "only 1 of these 5"),
        (ids, "", "t:1: "),
        (ids, ", trace_block_size: 16, slice: {from: 1h}", "no request arrives"),
    ];
    for (trace, settings, words) in cases {
        let folder = Folder::with_scenario(&format!(
            "model: llama-3.1-8b\ngpu: l4\nworkloads: {{main: {{trace: t{settings}}}}}"
        ));
        folder.write("t", trace);
        folder.refuse(&RUN, &[words]);
    }
}

#[test]
fn a_failed_run_leaves_earlier_logs_and_reports_whole() {
    let folder = Folder::with_scenario("model: llama-3.1-8b\ngpu: l4\nworkloads: {main: {trace: t}}");
    let (args, rows) = (
        [&RUN[..], &["--out", "out", "--steps", "out/steps"]].concat(),
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0,16,2\n",
    );
    folder.write("t", rows);
    folder.succeed(&args);
    let contents =
        || (folder.read("out/steps"), folder.read("out/summary.json"), folder.path("out").read_dir().unwrap().count());
    let before = contents();
    folder.write("t", format!("{rows}1,sixteen,2\n"));
    folder.refuse(&args, &["t:3: "]);
    assert_eq!(contents(), before);
}

#[test]
fn cuda_gives_the_cpus_bytes_or_a_clear_error() {
    let folder = Folder::with_scenario(GOOD);
    let done = folder.call(&[&RUN[..], &["--device", "cuda"]].concat());
    match done.status {
        Some(0) => assert_eq!(done.stdout, folder.succeed(&RUN)),
        status => assert!(
            status == Some(2) && done.stderr.contains("--device cpu") && done.stderr.contains("help: "),
            "{}",
            done.stderr
        ),
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (folder, (reader, writer)) = (Folder::with_scenario(GOOD), std::io::pipe().unwrap());
    drop(reader);
    let output = folder.command(&RUN).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    Folder::with_scenario(GOOD)
        .refuse(&[&RUN[..], &["--requests", "/dev/full"]].concat(), &["/dev/full: cannot write", "free space"]);
}
