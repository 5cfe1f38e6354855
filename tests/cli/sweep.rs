//! `servesim sweep`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};
use servesim_reports::study::sweep::{CellResult, StoredCell, Sweep};

use crate::support::Folder;

const SCENARIO: &str = "\
timing: {linear: {step: 5ms, prefill_token: 10us}}
engine: {num_gpu_blocks_override: 1000}
workloads:
  api: {rate: 50, requests: 40, input_tokens: 100, output_tokens: 10}
slo: {ttft_p99: 100ms}
search:
  engine.max_num_seqs: [1, 4, 16]
  cluster.replicas: [1, 2]
";
const SWEEP: [&str; 4] = ["sweep", "scenario.yaml", "--out", "out"];
const REPLAY: &str = "workloads.api={trace: trace.csv}";

fn sweep_with<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&SWEEP, more].concat()
}

/// Sweeps, and checks how much it says that it ran.
#[track_caller]
fn runs(folder: &Folder, more: &[&str], expected: &str) {
    let done = folder.call(&sweep_with(more));
    assert!(done.status == Some(0) && done.stderr.contains(&format!("Running {expected} cell")), "{}", done.stderr);
}

fn cell_files(folder: &Folder) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.path("out/cells")).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|path| path.extension().is_some()).collect();
    files.sort();
    files
}

/// Every file that a sweep wrote, by name.
fn written(folder: &Folder) -> BTreeMap<String, String> {
    let gathered = fs::read_dir(folder.path("out")).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| (path.file_name().unwrap().display().to_string(), fs::read_to_string(path).unwrap());
    gathered.filter(|path| path.is_file()).chain(cell_files(folder)).map(read).collect()
}

fn swept(more: &[&str]) -> Folder {
    let folder = Folder::with_scenario(SCENARIO);
    folder.succeed(&sweep_with(more));
    folder
}

fn trace(prompt: u32) -> String {
    format!("timestamp_ms,input_tokens,output_tokens\n0,{prompt},5\n10,50,5\n")
}

#[test]
fn each_cell_is_what_run_gives() {
    let folder = Folder::with_scenario(SCENARIO);
    let sweep = folder.json(&SWEEP);
    assert_eq!(sweep, serde_json::from_str::<Value>(&folder.read("out/results.json")).unwrap());
    let table = folder.read("out/results.csv");
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!((rows.len(), cell_files(&folder).len()), (7, 6));
    let column = rows[0].iter().position(|name| *name == "ttft_p99_ms").unwrap();

    for (position, (slots, replicas)) in [(1, 1), (1, 2), (4, 1), (4, 2), (16, 1), (16, 2)].into_iter().enumerate() {
        let settings = [format!("--set=engine.max_num_seqs={slots}"), format!("--set=cluster.replicas={replicas}")];
        let alone = folder.json(&["run", "scenario.yaml", &settings[0], &settings[1]]);
        let (cell, row) = (&sweep["cells"][position], &rows[position + 1]);
        assert_eq!(cell["settings"], json!({"engine.max_num_seqs": slots, "cluster.replicas": replicas}));
        assert_eq!(cell["summary"], alone);
        assert_eq!(row[1..3], [slots.to_string(), replicas.to_string()]);
        assert_eq!(row[column].parse().ok(), alone["ttft_ms"]["p99"].as_f64());
    }
    assert!(folder.read("out/report.html").contains("engine.max_num_seqs"));
    let shown = folder.succeed(&SWEEP);
    assert!(shown.starts_with("6 cells, ") && shown.contains("missed") && shown.contains("met"), "{shown}");
}

#[test]
fn shards_that_run_at_once_add_up_to_the_whole() {
    let parts = Folder::with_scenario(SCENARIO);
    let start = |shard| {
        parts.command(&sweep_with(&["--shard", shard])).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    // One of them twice, as when Slurm requeues a job.
    for mut shard in ["1/3", "2/3", "3/3", "2/3"].map(start) {
        assert!(shard.wait().unwrap().success());
    }
    assert_eq!(written(&parts), written(&swept(&["--threads", "1"])));
}

#[test]
fn a_shard_runs_and_shows_only_its_own_cells() {
    let folder = Folder::with_scenario(SCENARIO);
    let numbers = |shard| -> Value {
        let sweep = folder.json(&sweep_with(&["--shard", shard]));
        sweep["cells"].as_array().unwrap().iter().map(|cell| cell["number"].clone()).collect()
    };
    assert_eq!([numbers("2/4"), numbers("9/9")], [json!([2, 6]), json!([])]);
    assert!(!folder.path("out/results.csv").exists());
    runs(&folder, &[], "4 of 6");
    for shard in ["0/4", "5/4", "1/0", "2"] {
        folder.refuse(&sweep_with(&["--shard", shard]), &["1/4 to 4/4"]);
    }
}

#[cfg(unix)]
#[test]
fn it_resumes_after_an_interrupt_or_a_kill() {
    // The first cell is short, and the second would take minutes.
    let endless = ["--threads=1", "--set=search={workloads.api.requests: [40, 100000000]}"];
    for (signal, status) in [("-INT", Some(130)), ("-KILL", None)] {
        let folder = Folder::with_scenario(SCENARIO);
        let mut sweep = folder.command(&sweep_with(&endless)).stderr(Stdio::null()).spawn().unwrap();
        while cell_files(&folder).is_empty() && sweep.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        std::process::Command::new("sh").args(["-c", &format!("kill {signal} {}", sweep.id())]).status().unwrap();
        assert_eq!(sweep.wait().unwrap().code(), status);
        assert_eq!(written(&folder).len(), 1, "the cell that was cut short left a file");
        runs(&folder, &["--set=search={workloads.api.requests: [40, 50]}"], "1 of 2");
    }
}

#[test]
fn damaged_cells_are_run_again() {
    let folder = swept(&[]);
    let (whole, files) = (written(&folder), cell_files(&folder));
    let text = |position: usize| fs::read_to_string(&files[position]).unwrap();
    fs::write(&files[0], "").unwrap();
    fs::write(&files[1], &text(1)[..500]).unwrap();
    fs::write(&files[2], text(2).replace("\"completed\": 40", "\"completed\": 41")).unwrap();
    fs::write(&files[3], text(4)).unwrap();
    runs(&folder, &[], "4 of 6");
    assert_eq!(written(&folder), whole);
    runs(&folder, &[], "0 of 6");
}

#[test]
fn only_cells_of_the_same_scenario_and_trace_are_reused() {
    let folder = swept(&[]);
    runs(&folder, &["--set=search={cluster.replicas: [2, 3, 3], engine.max_num_seqs: 4}"], "1 of 3");
    runs(&folder, &["--set=seed=2"], "6 of 6");
    for (prompt, expected) in [(100, "6 of 6"), (101, "6 of 6"), (100, "0 of 6")] {
        folder.write("trace.csv", trace(prompt));
        runs(&folder, &["--set", REPLAY], expected);
    }
}

#[test]
fn earlier_results_are_set_aside_until_the_new_ones_are_whole() {
    let folder = swept(&[]);
    let earlier = written(&folder);
    runs(&folder, &["--shard=1/2"], "0 of 3");
    assert!(!folder.path("out/previous").exists());
    runs(&folder, &["--shard=1/2", "--set=seed=2"], "3 of 3");
    for (name, contents) in earlier.iter().filter(|(name, _)| name.starts_with("re")) {
        assert!(!folder.path("out").join(name).exists());
        assert_eq!(&folder.read(&format!("out/previous/{name}")), contents);
    }
}

#[test]
fn a_failing_cell_is_reported_and_stops_no_other() {
    let folder = Folder::with_scenario(SCENARIO);
    folder.write("trace.csv", trace(100));
    let search = r#"--set=search={workloads.api.trace: [trace.csv, "=lost\n.csv"], cluster.replicas: [0, 1]}"#;
    let done = folder.call(&sweep_with(&["--set", REPLAY, search]));
    assert_eq!(done.status, Some(2));
    assert!(done.stdout.starts_with("4 cells, 1 within the SLO, 3 failed"), "{}", done.stdout);
    assert!(done.stderr.contains("cluster.replicas") && done.stderr.contains("help: "), "{}", done.stderr);

    let table = folder.read("out/results.csv");
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(lines.len(), 5);
    assert!(lines[2].starts_with("2,trace.csv,1,true,") && lines[2].ends_with(','), "{table}");
    assert!(
        lines[4].starts_with(r"4,'=lost\n.csv,1,,,") && lines[4].contains(r",'=lost\n.csv: cannot read"),
        "{table}"
    );
}

#[test]
fn a_cell_that_fails_while_it_runs_lets_shards_finish_and_is_tried_again() {
    let folder = Folder::with_scenario(SCENARIO);
    // Steps so slow that the run outlasts the simulated clock.
    let search = "--set=search={timing.linear.step: [10000d, 5ms]}";
    assert_eq!(folder.call(&sweep_with(&[search, "--shard=1/2"])).status, Some(2));
    assert_eq!(cell_files(&folder).len(), 1);
    runs(&folder, &[search, "--shard=2/2"], "1 of 1");
    assert_eq!(serde_json::from_str::<Sweep>(&folder.read("out/results.json")).unwrap().failures(), 1);
    assert!(folder.call(&sweep_with(&[search])).stderr.contains("Running 1 of 2 cells"));
}

#[test]
fn a_sweep_that_cannot_work_is_refused_before_anything_is_written() {
    let folder = Folder::with_scenario(&SCENARIO.replace("max_num_seqs", "max_num_seq"));
    folder.refuse(&SWEEP, &["scenario.yaml:7", "did you mean `max_num_seqs`"]);
    folder.refuse(&sweep_with(&["--set=search={cluster.replicas: [0, 0]}"]), &["out of range"]);
    folder.refuse(&sweep_with(&["--set=search=null"]), &["nothing to sweep"]);
    let axes: serde_json::Map<_, _> = (0..70).map(|axis| (format!("key{axis}"), json!([1, 2]))).collect();
    folder.refuse(&sweep_with(&[&format!("--set=search={}", json!(axes))]), &["limit of 100,000"]);
    folder.refuse(&sweep_with(&["--set=search.cluster=[{}]"]), &["`cluster` would undo `cluster.replicas`"]);
    folder.refuse(&sweep_with(&["--set=cluster.replicas=8"]), &["--set search.cluster.replicas=VALUE"]);
    assert!(!folder.path("out").exists());

    let folder = Folder::with_scenario(SCENARIO);
    folder.write("out/results.csv", trace(100));
    folder.refuse(&sweep_with(&["--set=workloads.api={trace: out/results.csv}"]), &["would replace this input"]);
    assert_eq!(folder.read("out/results.csv"), trace(100));
    folder.refuse(&["sweep", "scenario.yaml", "--out", "scenario.yaml"], &["cannot write"]);
}

#[test]
fn a_bundle_gives_the_same_cell_on_a_machine_without_the_inputs() {
    let folder = Folder::new();
    let config = json!({
        "model_type": "llama", "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 4,
        "num_attention_heads": 8, "vocab_size": 32000, "max_position_embeddings": 4096, "torch_dtype": "bfloat16"
    });
    folder.write("model/config.json", config.to_string());
    folder.write("model/hf_quant_config.json", r#"{"quantization": {"quant_algo": "FP8"}}"#);
    folder.write("a/trace.csv", trace(100));
    folder.write("b/trace.csv", trace(200));
    let scenario = json!({
        "Model": "../model/", "gpu": "h100-sxm", "engine": {"num_gpu_blocks_override": 1000},
        "workloads": {
            "replay": {"trace": folder.path("a/trace.csv")},
            "drawn": {"rate": 5, "requests": 5, "input_tokens": {"trace": "../b/trace.csv"}, "output_tokens": 4}
        },
        "Search": {"cluster.replicas": [1, 2]}
    });
    folder.write("plans/scenario.yaml", scenario.to_string());
    let sweep = ["sweep", "plans/scenario.yaml", "--out", "out"];
    let bundles = folder.json(&[&sweep[..], &["--pending"]].concat());
    assert_eq!((bundles.as_array().unwrap().len(), cell_files(&folder).len()), (2, 0));
    folder.succeed(&sweep);

    let bundle = &bundles[1];
    let elsewhere = Folder::with_scenario(bundle["scenario"].as_str().unwrap());
    for (place, path) in bundle["files"].as_object().unwrap() {
        let path = folder.path(path.as_str().unwrap());
        elsewhere.write(place, fs::read(&path).unwrap());
        fs::remove_file(path).unwrap();
    }
    elsewhere.succeed(&SWEEP);
    let result = bundle["result"].as_str().unwrap();
    assert_eq!(elsewhere.read(result), folder.read(result));
}

#[test]
fn results_of_format_1_still_open_and_are_not_mixed_in() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/sweep-format-1");
    let sweep: Sweep = serde_json::from_slice(&fs::read(samples.join("results.json")).unwrap()).unwrap();
    let cell = StoredCell::open(&samples.join("cell.json")).unwrap();
    assert_eq!((&cell.outcome, sweep.failures()), (&sweep.cells[0].outcome, 1));
    assert!(matches!(&cell.outcome, CellResult::Summary(run) if run.traffic.requests.completed == 40));

    // The sample is this very cell from another build. Even under the right name it must not count.
    let only = ["--set=search={cluster.replicas: 1}"];
    let folder = swept(&only);
    fs::copy(samples.join("cell.json"), &cell_files(&folder)[0]).unwrap();
    runs(&folder, &only, "1 of 1");
}

#[test]
fn the_terminal_the_table_and_the_page_count_the_same_cells() {
    // One slot cannot carry the load, and the shorter length cuts every answer.
    let folder = Folder::with_scenario(SCENARIO);
    let search = "--set=search={engine.max_num_seqs: [1, 16], engine.max_model_len: [105, 200]}";
    let printed = folder.succeed(&sweep_with(&[search, "--set=slo.ttft_p99=1m"]));
    assert!(printed.starts_with("4 cells, 1 within the SLO"), "{printed}");
    assert!(folder.read("out/report.html").contains("The SLO is met in 1 of 4 cells"));
    let table = folder.read("out/results.csv");
    let verdicts: Vec<_> = table.lines().map(|line| line.rsplit(',').nth(1).unwrap()).collect();
    assert_eq!(verdicts, ["verdict", "overloaded", "overloaded", "cuts short", "met"]);
}
