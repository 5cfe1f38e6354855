//! `servesim calibrate` on a table of benchmarks, which the simulator itself makes with slower steps.

use serde_json::json;

use crate::calibrate::{SERVER, number};
use crate::support::Folder;

const CALIBRATE: [&str; 6] = ["calibrate", "scenario.yaml", "--measured", "table.csv", "--out", "fitted.yaml"];
const TRUTH: &str = "timing.step_scale=1.3";
const HEADER: &str = "tp,input_tokens,output_tokens,concurrency,ttft_mean_s,tpot_mean_s\n";
const ROWS: &str = "1,500,8,1,0.04,0.0091\n1,500,8,2,0.05,0.0102\n1,2000,8,1,0.09,0.0093\n1,2000,8,2,0.13,0.0125\n";

/// The mean TTFT and TPOT in milliseconds.
fn benchmark(folder: &Folder, [tp, input, clients]: [u32; 3], timing: &str) -> [f64; 2] {
    let lengths = |most: u32| json!({"uniform": {"min": most * 4 / 5, "max": most}});
    let load = json!({"concurrency": clients, "requests": 10 * clients, "input_tokens": lengths(input), "output_tokens": lengths(20)});
    let settings = [format!("--set=workloads.main={load}"), format!("--set=engine.tensor_parallel_size={tp}")];
    let summary = folder.json(&["run", "scenario.yaml", &settings[0], &settings[1], "--set", timing]);
    ["ttft_ms", "tpot_ms"].map(|metric| number(&summary[metric]["mean"]))
}

fn with_table(text: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::with_scenario(SERVER);
    folder.write("table.csv", text);
    folder
}

#[test]
fn a_table_of_two_layouts_predicts_a_length_between_its_rows() {
    let folder = Folder::with_scenario(SERVER);
    let points =
        [[1, 500, 1], [1, 500, 8], [1, 4000, 8], [1, 4000, 2], [2, 500, 1], [2, 4000, 8], [2, 4000, 1], [2, 500, 4]];
    let row = |point @ [tp, input, clients]: [u32; 3]| {
        let [ttft, tpot] = benchmark(&folder, point, TRUTH).map(|millis| millis / 1e3);
        format!("{tp},{input},20,{clients},{ttft},{tpot}\n")
    };
    folder.write("table.csv", format!("{HEADER}{}", points.map(row).concat()));
    let report = folder.json(&[&CALIBRATE[..], &["--min-length-ratio", "0.8"]].concat());
    assert_eq!(
        (&report["fit"], &report["requests"]),
        (&json!("good"), &json!({"replayed": 8, "measured": 8, "held_out": 2}))
    );
    assert_eq!([&report, &report["others"][0]].map(|own| &own["fitted_on"]["tensor_parallel_size"]), [1, 2]);
    for point in [[1, 2000, 1], [2, 2000, 1]] {
        let [fitted, truth] = ["timing.calibration=fitted.yaml", TRUTH].map(|timing| benchmark(&folder, point, timing));
        assert!(
            (fitted[0] / truth[0] - 1.0).abs() < 0.06 && (fitted[1] / truth[1] - 1.0).abs() < 0.03,
            "{fitted:?} {truth:?}"
        );
    }
}

#[test]
fn a_table_reads_the_same_as_a_spreadsheet_saves_it() {
    let multipliers = |text: String| with_table(text).json(&CALIBRATE)["multipliers"].clone();
    let saved = "\u{feff}Benchmarks of May;;\r\n\r\nISL;OSL;Max concurrency;Request rate;Mean TTFT (ms);Mean TPOT (ms);Note\r\n\
                 500;8;1;inf;40;9,1;a\r\n500;8;2;;50;10,2;\r\n;;;;;;\r\n2.000;8;1;inf;90;9,3;\r\n2.000;8;2;inf;130;12,5;\r\n";
    assert_eq!(multipliers(saved.into()), multipliers(format!("{HEADER}{ROWS}")));
}

#[test]
fn a_table_that_would_be_misread_is_refused() {
    let table = format!("{HEADER}{ROWS}");
    for (from, to, words) in [
        ("tpot_mean_s", "tpot_p99_s", &["table.csv:1", "no column `mean_tpot_ms`"][..]),
        ("concurrency", "load", &["`concurrency` or `rate`"]),
        ("ttft_mean_s", "ttft_mean", &["table.csv:2", "duration_unit"]),
        ("tp,", "isl,", &["the same column"]),
        ("1,2000,8,1,", "3,2000,8,1,", &["table.csv:4", "tensor_parallel_size"]),
        ("1,2000,8,1,", "1,200000,8,1,", &["table.csv:4", "longer than the scenario serves"]),
        ("1,2000,8,1,", "1,2000,1,1,", &["table.csv:4", "at least 2"]),
        ("0.0093", "0", &["table.csv:4", "cannot be zero"]),
        ("1,500,8,1,0.04,0.0091\n", "", &["3 benchmarks"]),
    ] {
        with_table(table.replacen(from, to, 1)).refuse(&CALIBRATE, words);
    }
    with_table(table.replacen("tp,", "gpu,", 1).replacen("1,2000", "2,2000", 1)).refuse(&CALIBRATE, &["one server"]);
    with_table(&table).refuse(&[&CALIBRATE[..], &["--concurrency", "2"]].concat(), &["no effect on a table"]);
}

#[test]
fn a_table_of_sglang_calibrates_sglang_alone() {
    let folder = with_table(format!("{HEADER}{ROWS}"));
    let report = folder.json(&[&CALIBRATE[..], &["--set=engine.kind=sglang"]].concat());
    assert_eq!(report["fitted_on"]["engine"], "sglang");
    let load = "--set=workloads.main={concurrency: 1, requests: 2, input_tokens: 500, output_tokens: 8}";
    let fitted = ["run", "scenario.yaml", load, "--set=timing.calibration=fitted.yaml", "--set=engine.kind=sglang"];
    let tpot_ms = number(&folder.json(&fitted)["tpot_ms"]["mean"]);
    assert!((tpot_ms / 9.1 - 1.0).abs() < 0.1, "the first row has 9.1 ms, not {tpot_ms}");
    let under_vllm = folder.json(&["run", "scenario.yaml", load, "--set=timing.calibration=fitted.yaml"]);
    assert!(under_vllm["timing"]["note"].as_str().unwrap().contains("another engine"), "{}", under_vllm["timing"]);
}
