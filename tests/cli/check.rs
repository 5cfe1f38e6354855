//! `servesim check`.

use serde_json::{Value, json};

use crate::support::Folder;

const SCENARIO: &str = "\
timing: {linear: {step: 10ms}}
engine: {num_gpu_blocks_override: 1000}
workloads: {main: {trace: trace.csv}}
variants:
  slow: {timing: {step_scale: 2}}
";
const TRACE: &str = "timestamp_ms,input_length,output_length\n0,64,5\n1000,64,5\n";
const SNAPSHOT: &str = "scenario.snapshot.json";

fn saved() -> Folder {
    let folder = Folder::with_scenario(SCENARIO);
    folder.write("trace.csv", TRACE);
    folder.succeed(&["check", "scenario.yaml", "--update"]);
    folder
}

fn edit_snapshot(folder: &Folder, edit: impl FnOnce(&mut Value)) {
    let mut snapshot = serde_json::from_str(&folder.read(SNAPSHOT)).unwrap();
    edit(&mut snapshot);
    folder.write(SNAPSHOT, snapshot.to_string());
}

/// The report on the folder's first scenario, of a check that must end with `status`.
#[track_caller]
fn check(folder: &Folder, options: &[&str], status: i32) -> Value {
    let done = folder.call(&[&["check", ".", "--json"], options].concat());
    assert_eq!(done.status, Some(status), "{}{}", done.stdout, done.stderr);
    let report: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!(report["passed"], status == 0);
    report["scenarios"][0].clone()
}

fn metric<'a>(difference: &'a Value, name: &str) -> Option<&'a Value> {
    difference["metrics"].as_array()?.iter().find(|change| change["metric"] == name)
}

#[test]
fn a_missing_snapshot_fails_and_only_update_writes_one() {
    let folder = Folder::with_scenario(SCENARIO);
    folder.write("trace.csv", TRACE);
    assert_eq!(check(&folder, &[], 1)["status"], "missing");
    assert!(!folder.path(SNAPSHOT).exists());
    assert_eq!(check(&folder, &["--update"], 0)["status"], "saved");
    assert_eq!(check(&folder, &["--threads", "3"], 0)["status"], "matches");
    assert_eq!(check(&folder, &["--update"], 0)["status"], "matches");

    let snapshot: Value = serde_json::from_str(&folder.read(SNAPSHOT)).unwrap();
    assert_eq!(
        snapshot["scenario"]["metrics"]["e2e_ms.mean"],
        folder.json(&["run", "scenario.yaml"])["e2e_ms"]["mean"]
    );
}

#[test]
fn a_changed_variant_is_shown_with_its_old_and_new_values() {
    let folder = saved();
    let before = folder.read(SNAPSHOT);
    folder.write("scenario.yaml", SCENARIO.replace("step_scale: 2", "step_scale: 3"));
    let differences = &check(&folder, &[], 1)["differences"];
    assert_eq!((&differences[0]["variant"], &differences[1]), (&json!("slow"), &Value::Null));
    assert_eq!(
        metric(&differences[0], "ttft_ms.max"),
        Some(&json!({"metric": "ttft_ms.max", "old": 20.0, "new": 30.0}))
    );
    insta::assert_snapshot!("difference", folder.call(&["check", "scenario.yaml"]).stdout);
    assert_eq!(folder.read(SNAPSHOT), before);

    assert_eq!(check(&folder, &["--update"], 0)["differences"], *differences);
    check(&folder, &[], 0);
}

#[test]
fn the_cause_is_named() {
    let cause = |change: &dyn Fn(&Folder)| {
        let folder = saved();
        change(&folder);
        check(&folder, &[], 1)["differences"][0]["causes"].clone()
    };
    assert_eq!(cause(&|folder| folder.write("scenario.yaml", SCENARIO.replace("10ms", "11ms"))), json!(["scenario"]));
    assert_eq!(cause(&|folder| folder.write("trace.csv", TRACE.replace(",5", ",6"))), json!(["trace"]));
    let as_if_defaults_had_changed = |snapshot: &mut Value| {
        snapshot["scenario"]["fingerprints"]["scenario"] = json!("other");
        snapshot["scenario"]["metrics"]["steps"] = json!(1);
    };
    assert_eq!(cause(&|folder| edit_snapshot(folder, as_if_defaults_had_changed)), json!(["servesim"]));
}

#[test]
fn a_change_that_moves_nothing_passes() {
    let folder = saved();
    folder.write("scenario.yaml", format!("# A comment.\nseed: 9\n{SCENARIO}"));
    folder.write(SNAPSHOT, folder.read(SNAPSHOT).replace('\n', "\r\n"));
    check(&folder, &[], 0);
}

#[test]
fn variants_that_come_and_go_fail() {
    let folder = saved();
    folder.write("scenario.yaml", SCENARIO.replace("slow:", "slower:"));
    let expected = json!([{"kind": "removed", "variant": "slow"}, {"kind": "added", "variant": "slower"}]);
    assert_eq!(check(&folder, &[], 1)["differences"], expected);
}

#[test]
fn tolerances_are_opt_in_and_checked() {
    let folder = saved();
    let slower = |tolerances: &[&str], status| {
        check(&folder, &[&["--set", "timing.linear.step=10.1ms"], tolerances].concat(), status)["differences"][0]
            .clone()
    };
    slower(&[], 1);
    slower(&["--tolerance", "2%"], 0);
    let strict = slower(&["--tolerance", "2%", "--tolerance", "ttft_ms=0.05"], 1);
    assert!(metric(&strict, "ttft_ms.max").is_some() && metric(&strict, "e2e_ms.max").is_none(), "{strict:#}");
    folder.refuse(&["check", ".", "--tolerance", "ttft=2%"], &["no metric is called `ttft`", "ttft_ms"]);
    folder.refuse(&["check", ".", "--tolerance", "0.02"], &["percent"]);
    folder.refuse(&["check", ".", "--update", "--set", "seed=2"], &["--update"]);
}

#[test]
fn a_folder_may_contain_other_files_but_must_contain_a_scenario() {
    let folder = Folder::new();
    folder.write("calibration.yaml", "format: 1\nmultipliers: {}\n");
    folder.write("deploy/list.yml", "- a\n---\n- {{ template\n");
    folder.write(".hidden/scenario.yaml", SCENARIO);
    folder.refuse(&["check", "."], &["no scenario"]);
    folder.refuse(&["check", "-", "--update"], &["standard input"]);

    folder.write("deep/er/a.YML", SCENARIO);
    folder.write("deep/er/trace.csv", TRACE);
    let report = folder.json(&["check", ".", "deep/er/a.YML", "--update"]);
    assert_eq!([&report["scenarios"], &report["skipped"]].map(|list| list.as_array().unwrap().len()), [1, 2]);

    folder.write("deep/er/a.yaml", SCENARIO);
    folder.refuse(&["check", "."], &["share its snapshot"]);
}

#[test]
fn a_broken_scenario_fails_alone_and_keeps_its_snapshot() {
    let folder = saved();
    let before = folder.read(SNAPSHOT);
    folder.write("sound.yaml", SCENARIO);
    for broken in [SCENARIO.replace("workloads", "wrkloads"), SCENARIO.replace("step_scale", "scale"), "a: [".into()] {
        folder.write("scenario.yaml", broken);
        let done = folder.call(&["check", ".", "--update"]);
        assert!(done.status == Some(2) && done.stderr.contains("scenario.yaml:"), "{}", done.stderr);
        assert_eq!([folder.read(SNAPSHOT), folder.read("sound.snapshot.json")], [before.as_str(); 2]);
    }
    // Even before it has a snapshot.
    folder.write("new/unclosed.yaml", "workloads: {main: [");
    assert_eq!(folder.call(&["check", "new"]).stdout.lines().last(), Some("1 scenario: 1 failed."));
}

#[test]
fn a_damaged_snapshot_is_an_error_that_update_repairs() {
    let folder = saved();
    let sound = folder.read(SNAPSHOT);
    edit_snapshot(&folder, |snapshot| snapshot["scenario"]["metrics"] = json!({}));
    let cases = [
        (folder.read(SNAPSHOT), "no metric"),
        (sound.replacen("  \"servesim\"", "<<<<<<< HEAD\n", 1), "snapshot.json:3"),
        (r#"{"format": 2}"#.into(), "format 2"),
    ];
    for (damaged, words) in cases {
        folder.write(SNAPSHOT, damaged);
        assert!(check(&folder, &[], 2)["error"].as_str().unwrap().contains(words), "{words}");
        check(&folder, &["--update"], 0);
        assert_eq!(folder.read(SNAPSHOT), sound);
    }
}

#[test]
fn metrics_newer_than_the_snapshot_are_listed_and_not_compared() {
    let folder = saved();
    edit_snapshot(&folder, |snapshot| drop(snapshot["scenario"]["metrics"].as_object_mut().unwrap().remove("steps")));
    assert_eq!(check(&folder, &[], 0)["unrecorded"], json!(["steps"]));
}

#[test]
fn a_stored_snapshot_of_format_1_still_opens() {
    let folder = Folder::with_scenario(include_str!("../samples/snapshot-format-1.yaml"));
    folder.write(SNAPSHOT, include_str!("../samples/snapshot-format-1.snapshot.json"));
    let differences = &check(&folder, &["--set", "workloads.main.requests=11"], 1)["differences"];
    for difference in [&differences[0], &differences[1]] {
        assert_eq!(
            metric(difference, "tokens.output"),
            Some(&json!({"metric": "tokens.output", "old": 50, "new": 55}))
        );
        assert_eq!(metric(difference, "itl_ms.max"), None);
    }
}

#[test]
fn a_required_slo_fails_a_snapshot_that_matches() {
    let scenario = "timing: {linear: {step: 10ms}}\nengine: {num_gpu_blocks_override: 99, max_model_len: 99}\n\
                    workloads: {main: {rate: 1, requests: 5, input_tokens: 9, output_tokens: 2}}\n";
    let status = |more: &str| {
        let folder = Folder::with_scenario(&format!("{scenario}{more}"));
        folder.succeed(&["check", "scenario.yaml", "--update"]);
        [&[][..], &["--require-slo"]]
            .map(|option| folder.call(&[&["check", "scenario.yaml"], option].concat()).status.unwrap())
    };
    assert_eq!(status("slo: {ttft_max: 1s}"), [0, 0]);
    assert_eq!(status("slo: {ttft_max: 1ms}"), [0, 1]);
    assert_eq!(status("slo: {ttft_max: 1s}\nvariants: {slow: {timing: {step_scale: 200}}}"), [0, 1]);
    assert_eq!(status(""), [0, 2]);
}

#[test]
fn a_missed_slo_comes_first_with_its_bound_and_its_variant() {
    let folder = saved();
    folder.write("scenario.yaml", format!("{SCENARIO}slo: {{ttft_max: 15ms}}"));
    folder.succeed(&["check", "scenario.yaml", "--update"]);
    assert_eq!(check(&folder, &["--require-slo"], 1)["missed_slo"], json!(["slow"]));
    let shown = folder.call(&["check", "scenario.yaml", "--require-slo", "--set=timing.linear.step=16ms"]).stdout;
    let lines: Vec<_> = shown.lines().map(str::trim).collect();
    assert_eq!(lines[1], "MISSED   The scenario itself misses its SLO: ttft_max 16.0 ms > 15.0 ms.");
    assert_eq!(lines[2], "MISSED   Variant `slow` misses its SLO: ttft_max 32.0 ms > 15.0 ms.");
    assert!(lines[5].starts_with("slo.met") && shown.contains("delete it from `variants`"), "{shown}");
}
