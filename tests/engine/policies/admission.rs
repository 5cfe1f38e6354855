//! Queue caps, shedding and rate limits.

use serde_json::{Value, json};
use servesim_actors::protocol::{Outcome as Fate, Refusal};

use crate::support::{Outcome, row, toy, with};

fn admitted(outcome: &Outcome) -> Vec<bool> {
    outcome.each(|request| request.outcome != Fate::Rejected(Refusal::Admission))
}

#[test]
fn a_queue_cap_counts_only_requests_not_yet_started() {
    let rows = [0, 1, 2, 3, 101].map(|at| row(at, 16, 10));
    let outcome = toy(json!({"engine.max_num_seqs": 1, "cluster.admission.max_queue": 2}), &rows);
    assert_eq!(admitted(&outcome), [true, true, true, false, true]);
    assert_eq!((outcome.warnings(), outcome.summary.traffic.slo.met), (vec!["rejected"], false));
}

#[test]
fn shedding_spares_urgent_requests() {
    let rows: Vec<_> =
        (0..).zip([1, 1, 1, 0, 2]).map(|(at, priority)| with(row(at, 16, 10), "priority", priority)).collect();
    let outcome =
        toy(json!({"engine.max_num_seqs": 1, "cluster.admission.shed": [{"priority": 1, "queue": 1}]}), &rows);
    assert_eq!(admitted(&outcome), [true, true, false, true, false]);
}

#[test]
fn a_bucket_allows_its_burst_and_then_its_rate() {
    let rows = [0, 0, 0, 50, 100, 150].map(|at| row(at, 16, 1));
    let outcome = toy(json!({"cluster.admission.rate_limits.main": {"requests_per_second": 10, "burst": 2}}), &rows);
    assert_eq!(admitted(&outcome), [true, true, false, false, true, false]);
}

#[test]
fn a_token_bucket_charges_the_declared_limit_and_not_the_true_length() {
    let limit = json!({"tokens_per_second": 1, "burst": 200});
    let admits = |max_tokens: Value| {
        let changes = json!({"cluster.admission.rate_limits.main": limit, "workloads.main.max_tokens": max_tokens});
        admitted(&toy(changes, &[row(0, 16, 1), row(0, 16, 1)]))
    };
    assert_eq!((admits(Value::Null), admits(100.into())), (vec![true, true], vec![true, false]));
}
