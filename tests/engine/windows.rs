//! SLOs by window and by prompt length.

use serde_json::{Value, json};
use servesim_actors::protocol::Metric;
use servesim_reports::summary::{BoundCheck, Verdict};

use crate::random;
use crate::support::{Watch, assert_near, assert_same, row, toy, try_run, try_toy};

/// An hour of a request a second, on one replica that is down for 20 seconds.
fn outage(slo: Value, more: Value) -> crate::support::Outcome {
    let rows: Vec<_> = (0..3600).map(|second| row(second * 1000, 16, 2)).collect();
    let mut changes = json!({"slo": slo, "events": [{"at": "1810s", "fail": 0}, {"at": "1830s", "recover": 0}]});
    changes.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    toy(changes, &rows)
}

fn verdict(slo: Value, more: Value) -> Verdict {
    outage(slo, more).summary.traffic.slo
}

#[test]
fn good_minutes_do_not_hide_a_bad_one() {
    let (pooled, by_minute) =
        (verdict(json!({"ttft_p99": "1s"}), json!({})), verdict(json!({"ttft_p99": "1s", "window": "1m"}), json!({})));
    assert_eq!((pooled.met, by_minute.met), (true, false));
    assert_eq!(pooled.worst_window.unwrap().period.start_s, 1800.0);
    assert_eq!(
        by_minute.worst_window.unwrap().describe(),
        "ttft_p99 20.0 s > 1.00 s from 0:30:00 to 0:31:00, after replica 0 failed at 0:30:10"
    );
    assert_eq!(by_minute.checks[0].describe(), "ttft_p99 20.0 s > 1.00 s from 0:30:00 to 0:31:00");
    assert!(verdict(json!({"ttft_p50": "1s", "window": "1m"}), json!({})).met, "a third of the minute is slow");
    assert!(!verdict(json!({"ttft_p50": "1s", "window": "10s"}), json!({"window": "5s"})).met);
}

#[test]
fn timeouts_and_failures_count_in_their_window() {
    let impatient = || json!({"workloads.main.timeout": "2s"});
    let slo = |window: Value| json!({"ttft_p99": "5s", "max_failed_share": 0.01, "window": window});
    assert!(verdict(slo("1h".into()), impatient()).met);
    let checks = verdict(slo("1m".into()), impatient()).checks;
    assert_eq!(checks[0].value, BoundCheck::NEVER);
    assert_near(checks[1].value, 19.0 / 60.0, 0.06);
}

#[test]
fn each_window_has_its_percentiles() {
    let outcome = outage(Value::Null, json!({"window": "1m"}));
    let ttft = |window, share| outcome.run.windows.during(Metric::Ttft, &[0], &(window..window + 1)).quantile(share);
    assert_near(ttft(29, 0.99).millis(), 10.0, 0.016);
    assert_near(ttft(30, 0.9).millis(), 14_010.0, 0.016);
    assert_eq!(outcome.summary.traffic.slo.worst_window, None);
}

#[test]
fn a_burst_is_named_as_the_cause_of_the_worst_window() {
    let rows = (0..600).map(|second| row(second * 1000, 16, 2)).chain((0..300).map(|_| row(300_000, 16, 2)));
    let changes = json!({"engine.max_num_seqs": 1, "slo": {"ttft_p99": "1s", "window": "10s"}});
    let worst = toy(changes, &Vec::from_iter(rows)).summary.traffic.slo.worst_window.unwrap();
    assert_eq!(worst.cause.unwrap(), "in a burst of 31.0 requests/s, 20.6 times the mean");
}

#[test]
fn each_length_has_its_own_bounds() {
    let rows = [row(0, 100, 3), row(5000, 101, 3), row(9000, 2000, 3)];
    let entries = json!([{"up_to": 100, "ttft_max": "110ms"}, {"up_to": 1000, "ttft_max": "110ms"}, {"up_to": 1500, "itl_max": "1ms"}, {"itl_max": "1s"}]);
    let traffic =
        toy(json!({"timing.linear.prefill_token": "1ms", "slo": {"by_input_tokens": entries}}), &rows).summary.traffic;
    let described: Vec<_> = traffic.slo.notable().map(BoundCheck::describe).collect();
    let expected = [
        "ttft_max up to 100 tokens 110 ms ≤ 110 ms",
        "ttft_max from 101 to 1000 tokens 111 ms > 110 ms",
        "itl_max from 1001 to 1500 tokens 0 ms ≤ 1.00 ms",
        "itl_max above 1500 tokens 10.0 ms ≤ 1.00 s",
    ];
    assert_eq!(described, expected);
    assert_near(traffic.throughput.goodput_per_s, traffic.throughput.requests_per_s * 2.0 / 3.0, 1e-9);
}

#[test]
fn an_slo_that_cannot_be_judged_is_refused() {
    let cases = [
        (json!({"window": "7s", "slo": {"window": "1m"}}), "slo.window"),
        (json!({"slo": {"by_input_tokens": [{"up_to": 9, "ttft_max": null}, {}]}}), "slo.by_input_tokens.0.ttft_max"),
        (json!({"slo": {"window": "1ms"}}), "slo.window"),
        (json!({"slo": {"by_input_tokens": [{"up_to": 9, "ttft_max": "1s"}]}}), "slo.by_input_tokens.0"),
        (
            json!({"slo": {"by_input_tokens": [{"up_to": 9}, {"up_to": 9}, {"ttft_max": "1s"}]}}),
            "slo.by_input_tokens.1.up_to",
        ),
        (json!({"slo": {"by_input_tokens": [{"up_to": 9}, {}]}}), "slo.by_input_tokens"),
    ];
    for (changes, key) in cases {
        let error = try_toy(changes, &[row(0, 16, 2), row(500_000, 16, 2)]).err().unwrap();
        assert_eq!(error.blamed_key(), Some(key), "{error}");
    }
}

#[test]
fn measuring_by_length_and_window_changes_nothing_else() {
    let mut compared = 0;
    random::for_seeds(60, |dice| {
        let (mut scenario, rows) = dice.fleet_of_any_layout();
        scenario["slo"] = json!({"e2e_p90": "1s"});
        let Ok(plain) = try_run(&scenario, &rows, Watch::Requests) else { return };
        let entries = json!([{"up_to": dice.between(1, 60), "e2e_p90": "1s"}, {"up_to": 200}, {"e2e_max": "1s"}]);
        scenario["slo"] = json!({"e2e_p90": "1s", "by_input_tokens": entries, "window": "37s"});
        let [split, stepwise] = [Watch::Requests, Watch::Steps].map(|watch| try_run(&scenario, &rows, watch).unwrap());
        assert_same("requests", &plain.logs.requests, &split.logs.requests);
        assert!(split.run.windows == stepwise.run.windows);
        let figures = |own: &servesim_reports::summary::Traffic| (own.ttft_ms, own.itl_ms, own.throughput);
        assert!(plain.summary.workloads.values().map(figures).eq(split.summary.workloads.values().map(figures)));
        compared += 1;
    });
    assert!(compared > 0, "no scenario ran");
}
