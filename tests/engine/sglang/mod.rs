//! SGLang's rules: against the recordings in tests/sglang/cases, against a plain model, and worked by hand.

mod by_hand;
mod plain;
mod recordings;

use serde_json::{Value, json};
use servesim_actors::protocol::Outcome as Fate;

use crate::random::{self, Dice};
use crate::support::{Outcome, Watch, assert_same, try_run};

/// As in a recording's steps.jsonl, with times in whole milliseconds from the first arrival.
fn steps_of(outcome: &Outcome) -> Vec<Value> {
    let steps = outcome.logs.steps.iter().map(|step| {
        let counts = step.radix.unwrap();
        let mut line = json!({
            "step": step.step, "start_ms": step.start.0 / 1_000_000, "scheduled": step.scheduled,
            "preempted": step.preempted, "finished": step.finished, "free_blocks": step.free_blocks,
            "evictable_blocks": counts.evictable_blocks, "free_states": counts.free_states,
            "free_window_blocks": counts.free_window_blocks,
        });
        line.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        line
    });
    steps.collect()
}

/// As in a recording's requests.jsonl.
fn fates_of(outcome: &Outcome) -> Vec<Value> {
    outcome.each(|request| {
        json!({
            "request": request.index,
            "outcome": if request.outcome == Fate::Completed { "completed" } else { "aborted" },
            "output_tokens": request.output_tokens, "cached_tokens": request.cached.tokens,
            "preemptions": request.preemptions, "first_token_ms": request.first_token.map(|at| at.0 / 1_000_000),
            "finish_ms": request.finish.0 / 1_000_000,
        })
    })
}

#[track_caller]
fn assert_engine_gives(name: &str, scenario: &Value, rows: &[Value], (steps, fates): (&[Value], &[Value])) -> Outcome {
    let [logged, fast] = [Watch::Steps, Watch::Requests].map(|watch| try_run(scenario, rows, watch).unwrap());
    assert_same(&format!("{name}: steps"), &steps_of(&logged), steps);
    assert_same(&format!("{name}: logged requests"), &fates_of(&logged), fates);
    assert_same(&format!("{name}: fast requests"), &fates_of(&fast), fates);
    assert_eq!(fast.summary, logged.summary, "{name}");
    fast
}

/// A random scenario with one replica, and only requests that the engine accepts.
fn one_replica(dice: &mut Dice) -> (Value, Vec<Value>) {
    let engine = dice.sglang_engine();
    let [page, pool, context] =
        ["page_size", "max_total_tokens", "context_length"].map(|key| engine[key].as_u64().unwrap());
    let (trace_block_size, mut rows) = (dice.between(1, 24), Vec::new());
    for mut row in dice.rows(trace_block_size, context.min(pool - 3 * page - 3) - 6) {
        // With a drafter, the identity of a page of token ids goes beyond the 32 tokens that `lpm` compares.
        if row.get("hash_ids").is_none()
            && !engine["speculative_algorithm"].is_null()
            && engine["schedule_policy"] == "lpm"
        {
            row.as_object_mut().unwrap().retain(|key, _| !key.ends_with("_ids"));
        }
        let [prompt, output] = ["input_length", "output_length"].map(|key| row[key].as_u64().unwrap());
        let limit = dice.pick(&[output, output, output + 7, 2 * output, 5000]);
        let is_sure_to_fit = prompt + limit + 2 * page + 1 < pool;
        (row["max_tokens"], row["ignore_eos"]) =
            (limit.into(), (is_sure_to_fit && limit == output && dice.chance(0.6)).into());
        row["accepted"] = (0..dice.between(1, 5)).map(|_| dice.between(0, 4)).collect();
        rows.push(row);
    }
    let workload = json!({"trace": "trace.jsonl", "trace_block_size": trace_block_size});
    (json!({"engine": engine, "timing": {"linear": {"step": "10ms"}}, "workloads": {"main": workload}}), rows)
}

#[test]
fn the_engine_equals_the_plain_model() {
    let mut seen = [0; 3];
    random::for_seeds(300, |dice| {
        let (scenario, rows) = one_replica(dice);
        let (steps, fates) = plain::simulate(&scenario, &rows);
        let traffic = assert_engine_gives("", &scenario, &rows, (&steps, &fates)).summary.traffic;
        let counts = [traffic.preemptions, traffic.tokens.cached, traffic.requests.truncated];
        seen.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    });
    assert!(!seen.contains(&0), "the scenarios are too tame to test anything: {seen:?}");
}
