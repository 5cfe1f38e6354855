//! No command costs the user a file, mixes two runs, or leaves a file half written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;

use crate::support::Folder;

const SCENARIO: &str = "model: llama-3.1-8b
gpu: h100-sxm
workloads:
  main: {rate: 5, requests: 20, input_tokens: 100, output_tokens: 10}
slo: {ttft_p99: 2s}
variants: {two: {cluster: {replicas: 2}}}
search: {cluster.replicas: [1, 2]}
";
const TRACE: &str = "timestamp_ms,input_tokens,output_tokens\n0,16,2\n";
const REPORTS: [(&str, &[&str]); 4] = [
    ("run", &["latency.hlog", "report.html", "summary.json", "timeline.csv", "windows.csv"]),
    ("compare", &["comparison.csv", "comparison.json", "comparison.md", "report.html"]),
    ("size", &["chosen.yaml", "report.html", "size.json"]),
    ("sweep", &["report.html", "results.csv", "results.json"]),
];
const LOGS: [&str; 4] = ["--requests", "--steps", "--kv-events", "--perfetto"];

/// Every file at any depth, and every folder with no contents.
fn tree(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let below = |path: &Path| if path.is_dir() && !path.is_symlink() { tree(path) } else { BTreeMap::new() };
    paths.flat_map(|path| below(&path).into_iter().chain([(path.clone(), fs::read(path).ok())])).collect()
}

fn file_names(folder: &Folder, name: &str) -> Vec<String> {
    let entries = folder.path(name).read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    names.sort();
    names
}

#[track_caller]
fn refuse_untouched(folder: &Folder, args: &[&str], words: &str) {
    let before = tree(&folder.path(""));
    folder.refuse(args, &[words, "help: "]);
    assert!(tree(&folder.path("")) == before, "{args:?} changed the folder");
}

#[test]
fn a_report_never_replaces_a_trace_wherever_it_is_named() {
    for (command, names) in REPORTS {
        let name = names.iter().find(|name| name.ends_with(".csv")).unwrap_or(&names[1]);
        let replay = format!("{{trace: out/{name}}}");
        let set = format!("--set=workloads.more={replay}");
        let cases = [
            (SCENARIO.replace("workloads:", &format!("workloads:\n  more: {replay}")), "--set=seed=1"),
            (SCENARIO.replace("variants: {", &format!("variants: {{t: {{workloads.t: {replay}}}, ")), "--set=seed=1"),
            (SCENARIO.replace("search: {", &format!("search: {{workloads.t: [{replay}], ")), "--set=seed=1"),
            (SCENARIO.replace("workloads:", &format!("workloads:\n  more: {replay}")), "--set=workloads.more=null"),
            (SCENARIO.to_owned(), &set),
        ];
        for (scenario, setting) in cases {
            let folder = Folder::with_scenario(&scenario);
            folder.write(&format!("out/{name}"), TRACE);
            let args = [command, "scenario.yaml", setting, "--out", "new/../out/."];
            refuse_untouched(&folder, &args, "would replace this input");
        }
    }
}

#[test]
fn a_comparison_never_replaces_a_trace_that_only_vary_names() {
    let folder = Folder::with_scenario(SCENARIO);
    folder.write("comparison.csv", TRACE);
    let args = ["compare", "scenario.yaml", "--vary=workloads.more=null,{trace: comparison.csv}", "--out=."];
    refuse_untouched(&folder, &args, "comparison.csv: ");
}

#[cfg(unix)]
#[test]
fn an_input_is_known_under_every_name() {
    let folder = Folder::with_scenario(&SCENARIO.replace("workloads:", "workloads:\n  more: {trace: data/t.csv}"));
    folder.write("data/t.csv", TRACE);
    std::os::unix::fs::symlink("data/t.csv", folder.path("soft")).unwrap();
    std::os::unix::fs::symlink("data", folder.path("linked")).unwrap();
    fs::hard_link(folder.path("data/t.csv"), folder.path("hard")).unwrap();
    let whole = folder.path("data/t.csv").display().to_string();
    for (name, log) in
        ["soft", "hard", "linked/t.csv", "data/../data/t.csv", &whole].into_iter().zip(LOGS.iter().cycle())
    {
        refuse_untouched(&folder, &["run", "scenario.yaml", log, name], "would replace an input");
        refuse_untouched(&folder, &["plan", "scenario.yaml", "--out", name], "would replace an input");
    }
    std::os::unix::fs::symlink("t.csv", folder.path("data/timeline.csv")).unwrap();
    refuse_untouched(&folder, &["run", "scenario.yaml", "--out", "linked"], "would replace this input");
    std::os::unix::fs::symlink("data/t.csv", folder.path("scenario.snapshot.json")).unwrap();
    refuse_untouched(&folder, &["check", "scenario.yaml", "--update"], "would replace an input");
}

#[test]
fn every_kind_of_input_is_kept() {
    let folder = Folder::with_scenario(SCENARIO);
    let cases = [
        ("catalog=file", "file"),
        ("plan=file", "file"),
        ("cluster.prefill.plan=file", "file"),
        ("timing.calibration=file", "file"),
        ("model=model", "model/config.json"),
        ("model=model/config.json", "model/hf_quant_config.json"),
    ];
    cases.iter().for_each(|(_, file)| folder.write(file, "{}"));
    for (setting, file) in cases {
        let args = ["run", "scenario.yaml", &format!("--set=variants.other.{setting}"), "--steps", file];
        refuse_untouched(&folder, &args, "would replace an input");
    }
}

#[test]
fn a_report_replaces_only_its_own_files() {
    for (command, names) in REPORTS {
        let folder = Folder::with_scenario(SCENARIO);
        let args = [command, "scenario.yaml", "--out", "out"];
        folder.write("out/notes.txt", "mine");
        folder.succeed(&args);
        for name in names.iter().map(|name| format!("out/{name}")) {
            let own = folder.read(&name);
            for mine in ["mine", r#"{"format": 1}"#, TRACE, "<!doctype html>"] {
                folder.write(&name, mine);
                refuse_untouched(&folder, &args, &format!("{name}: this file would be replaced"));
            }
            folder.write(&name, own);
        }
        let page = folder.read("out/report.html");
        folder.succeed(&[&args[..], &["--set=workloads.main.input_tokens=3000"]].concat());
        assert!(folder.read("out/report.html") != page && folder.read("out/notes.txt") == "mine", "{command}");
    }
}

#[test]
fn a_single_output_replaces_only_one_of_its_kind_or_an_empty_file() {
    let logs = LOGS.map(|log| vec!["run", "scenario.yaml", log, "output"]);
    let others = [vec!["plan", "scenario.yaml", "--out", "output"], vec!["check", "scenario.yaml", "--update"]];
    for args in logs.into_iter().chain(others) {
        let folder = Folder::with_scenario(SCENARIO);
        let name = if args[0] == "check" { "scenario.snapshot.json" } else { "output" };
        folder.write(name, r#"{"mine": true}"#);
        refuse_untouched(&folder, &args, "this file would be replaced");
        folder.write(name, "");
        folder.succeed(&args);
        let first = fs::read(folder.path(name)).unwrap();
        folder.write("scenario.yaml", SCENARIO.replace("h100-sxm", "h200-sxm"));
        folder.succeed(&args);
        assert!(!first.is_empty() && fs::read(folder.path(name)).unwrap() != first, "{args:?}");
    }
}

#[test]
fn calibrate_replaces_only_a_calibration() {
    let folder = Folder::with_scenario(SCENARIO);
    let args = ["calibrate", "scenario.yaml", "--measured", "absent.jsonl", "--out", "fitted.yaml"];
    folder.write("fitted.yaml", SCENARIO);
    refuse_untouched(&folder, &args, "fitted.yaml: this file would be replaced");
    folder.write("fitted.yaml", include_str!("../samples/calibration-format-1.yaml"));
    refuse_untouched(&folder, &args, "absent.jsonl: ");
}

#[test]
fn the_results_of_release_0_1_count_as_its_own() {
    let folder = Folder::with_scenario(SCENARIO);
    let (results, page) = (
        include_str!("../samples/sweep-format-1/results.json"),
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta name=\"generator\" content=\"servesim 0.1.0\">\n",
    );
    folder.write("out/results.json", results);
    folder.write("out/report.html", page);
    folder.succeed(&["sweep", "scenario.yaml", "--out", "out"]);
    assert_eq!([folder.read("out/previous/results.json"), folder.read("out/previous/report.html")], [results, page]);
}

#[test]
fn a_folder_shows_the_files_of_one_report() {
    let (folder, mut earlier) = (Folder::with_scenario(SCENARIO), Vec::new());
    for (command, names) in REPORTS.into_iter().chain([REPORTS[0]]) {
        folder.succeed(&[command, "scenario.yaml", "--out", "out"]);
        assert_eq!(file_names(&folder, "out"), names);
        for (name, contents) in earlier {
            assert_eq!(folder.read(&format!("out/previous/{name}")), contents);
        }
        earlier = names.iter().map(|name| (name, folder.read(&format!("out/{name}")))).collect();
    }
}

#[test]
fn setting_a_report_aside_replaces_no_file_of_the_users() {
    let folder = Folder::with_scenario(SCENARIO);
    folder.succeed(&["run", "scenario.yaml", "--out", "out"]);
    folder.write("out/previous/summary.json", "mine");
    refuse_untouched(&folder, &["size", "scenario.yaml", "--out", "out"], "previous/summary.json: ");
}

#[test]
fn a_log_of_another_run_is_pointed_out() {
    let folder = Folder::with_scenario(SCENARIO);
    let warns = |args: &[&str]| folder.call(args).stderr.contains("log is a log of another run");
    assert!(!warns(&["run", "scenario.yaml", "--out", "out", "--requests", "out/log"]));
    for (command, _) in REPORTS {
        assert!(warns(&[command, "scenario.yaml", "--out", "out"]), "{command}");
    }
}

#[test]
fn runs_that_end_together_leave_the_files_of_one() {
    let folder = Folder::with_scenario(SCENARIO);
    let start = |seed: u32, out: &str| {
        let (seed, log) = (format!("--set=seed={seed}"), format!("--requests={out}/log"));
        let mut command = folder.command(&["run", "scenario.yaml", &seed, &log, "--out", out]);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let contents = |out: &str| Vec::from_iter(tree(&folder.path(out)).into_values());
    let runs: Vec<_> = (1..=6).flat_map(|seed| [start(seed, "shared"), start(seed, &format!("own{seed}"))]).collect();
    runs.into_iter().for_each(|mut run| assert!(run.wait().unwrap().success()));
    assert_eq!((1..=6).filter(|seed| contents(&format!("own{seed}")) == contents("shared")).count(), 1);
}

#[test]
fn a_place_that_cannot_be_written_is_found_before_the_run() {
    // The run would fail on this trace.
    let folder = Folder::with_scenario(&SCENARIO.replace("workloads:", "workloads:\n  more: {trace: t.csv}"));
    folder.write("t.csv", format!("{TRACE}1,sixteen,2\n"));
    folder.write("file", "mine");
    folder.write("taken/report.html/file", "mine");
    for (command, _) in REPORTS {
        for out in ["file", "file/out", "taken"] {
            refuse_untouched(&folder, &[command, "scenario.yaml", "--out", out], "cannot write");
        }
    }
    for out in ["absent/file", "taken"] {
        refuse_untouched(&folder, &["run", "scenario.yaml", "--steps", out, "--out", "out"], "cannot write");
        refuse_untouched(&folder, &["calibrate", "scenario.yaml", "--measured=t.csv", "--out", out], "cannot write");
    }
}

#[test]
fn outputs_never_replace_each_other() {
    let folder = Folder::with_scenario(SCENARIO);
    for others in [["--requests", "./log"], ["--out", "log"], ["--out", "log/out"]] {
        refuse_untouched(
            &folder,
            &[&["run", "scenario.yaml", "--steps", "log"], &others[..]].concat(),
            "another output",
        );
    }
    let args = ["run", "scenario.yaml", "--steps", "out/summary.json", "--out", "out"];
    refuse_untouched(&folder, &args, "another output");
}

#[cfg(unix)]
#[test]
fn logs_on_standard_output_follow_what_is_there_and_stay_whole() {
    let folder = Folder::with_scenario(SCENARIO);
    let summary = folder.succeed(&["run", "scenario.yaml", "--requests", "requests", "--steps", "steps"]);
    let mut expected = [folder.read_lines("requests"), folder.read_lines("steps")].concat();
    expected.sort_by_key(Value::to_string);
    for name in ["/dev/stdout", "/dev/fd/1", "all"] {
        folder.write("all", "earlier\n");
        let stdout = File::options().append(true).open(folder.path("all")).unwrap();
        let mut run = folder.command(&["run", "scenario.yaml", "--requests", name, "--steps", name]);
        assert!(run.stdout(stdout).status().unwrap().success());
        let all = folder.read("all");
        let logs = all.strip_prefix("earlier\n").unwrap().strip_suffix(&summary).unwrap();
        let mut lines: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        lines.sort_by_key(Value::to_string);
        assert_eq!(lines, expected, "{name}");
    }
}

#[cfg(unix)]
#[test]
fn a_signal_in_the_middle_of_a_log_leaves_the_folder_as_it_was() {
    let args = ["run", "scenario.yaml", "--out", "out", "--requests", "out/requests", "--steps", "out/steps"];
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let folder = Folder::with_scenario(SCENARIO);
        folder.succeed(&args);
        let before = tree(&folder.path("out"));
        let mut endless = folder.command(&args);
        let mut run = endless.arg("--set=workloads.main.requests=100000000").stderr(Stdio::null()).spawn().unwrap();
        let is_begun = |path: PathBuf| !before.contains_key(&path) && path.metadata().is_ok_and(|it| it.len() > 0);
        while !folder.path("out").read_dir().unwrap().any(|entry| is_begun(entry.unwrap().path())) {
            assert_eq!(run.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        std::process::Command::new("sh").args(["-c", &format!("kill -{signal} {}", run.id())]).status().unwrap();
        assert_eq!(run.wait().unwrap().code(), Some(status));
        assert!(tree(&folder.path("out")) == before, "SIG{signal} changed the folder");
    }
}
