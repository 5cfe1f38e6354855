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
        ("max_num_seqs: 64", "pipeline_parallel_size: 2", 4, "not modelled"),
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
fn outputs_never_replace_inputs_or_each_other() {
    let folder = Folder::with_scenario(GOOD);
    folder.refuse(&[&RUN[..], &["--requests", "./scenario.yaml"]].concat(), &["replace an input"]);
    folder.refuse(&[&RUN[..], &["--requests", "log", "--steps", "log"]].concat(), &["another output"]);
    folder.refuse(&[&RUN[..], &["--out", "scenario.yaml"]].concat(), &["cannot write"]);
    folder.refuse(&[&RUN[..], &["--steps", "nowhere/steps"]].concat(), &["nowhere/steps: cannot write"]);
    assert_eq!(folder.read("scenario.yaml"), GOOD);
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
        .refuse(&[&RUN[..], &["--requests", "/dev/full"]].concat(), &["/dev/full: cannot write", "room"]);
}

#[cfg(unix)]
#[test]
fn ctrl_c_in_the_middle_of_a_log_keeps_the_old_one() {
    let folder = Folder::with_scenario(&GOOD.replace("requests: 20", "requests: 100000000"));
    folder.write("log", "old");
    let mut child = folder.command(&[&RUN[..], &["--requests", "log"]].concat()).stderr(Stdio::null()).spawn().unwrap();
    let files = || folder.path("").read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    while files().all(|size| size < 10_000) {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!((child.wait().unwrap().code(), folder.read("log"), files().count()), (Some(130), "old".into(), 2));
}
