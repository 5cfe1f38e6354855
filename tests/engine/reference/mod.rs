//! A plain model of one rank, and the tests that the engine equals it.
//!
//! It is written straight from the manual's pages on the scheduler, with every block an object, every token spelled out
//! and every step taken. It shares only the pool's layout with the engine. `vllm.rs` checks it against the same
//! recordings.

mod engine;
mod pool;

pub use engine::{Fate, Step, simulate};
use serde_json::{Value, json};

use crate::random::{self, Dice};
use crate::support::{Outcome, Watch, assert_same, try_run};

pub fn steps_of(outcome: &Outcome) -> Vec<Step> {
    let steps = outcome.logs.steps.iter().cloned();
    steps.map(|step| (step.start.0, step.scheduled, step.preempted, step.finished, step.free_blocks)).collect()
}

pub fn fates_of(outcome: &Outcome) -> Vec<Fate> {
    outcome
        .each(|request| (request.cached.tokens, request.preemptions, request.first_token.unwrap().0, request.finish.0))
}

fn one_replica(dice: &mut Dice, engine: Value) -> (Value, Vec<Value>) {
    let (trace_block_size, longest) = (dice.between(1, 24), engine["max_model_len"].as_u64().unwrap());
    let rows = dice.rows(trace_block_size, longest - 1);
    let declares = if engine["reserve_max_tokens"] == true { 1.0 } else { 0.3 };
    let scenario = json!({
        "cache": {"eviction": dice.eviction(&engine)},
        "engine": engine,
        "timing": {"linear": dice.pick(&[
            json!({"step": "10ms"}),
            json!({"step": "2ms", "prefill_token": "50us", "decode_request": "300us", "context_token": "1717ns"}),
        ])},
        "workloads": {"main": {
            "trace": "trace.jsonl",
            "trace_block_size": trace_block_size,
            "literal_hash_ids": true,
            "max_tokens": dice.maybe(declares, |dice| dice.between(1, longest)),
        }},
    });
    (scenario, rows)
}

/// Returns the preemptions and the cached tokens.
fn compare(scenario: &Value, rows: &[Value]) -> [u64; 2] {
    let logged = match try_run(scenario, rows, Watch::Steps) {
        Err(error) if random::is_livelock(&error) => return [0, 0],
        done => done.unwrap_or_else(|error| panic!("{error}\n{scenario}")),
    };
    let fast = try_run(scenario, rows, Watch::Requests).unwrap();
    let (steps, fates) = simulate(scenario, &fast.run.scenario.serve.engine.kv, rows);
    assert_same("steps", &steps_of(&logged), &steps);
    assert_same("logged requests", &fates_of(&logged), &fates);
    assert_same("fast requests", &fates_of(&fast), &fates);
    [fast.summary.traffic.preemptions, fast.summary.traffic.tokens.cached]
}

fn compare_all(cases: u64, mut draw: impl FnMut(&mut Dice) -> (Value, Vec<Value>)) {
    let mut seen = [0; 2];
    random::for_seeds(cases, |dice| {
        let (scenario, rows) = draw(dice);
        seen.iter_mut().zip(compare(&scenario, &rows)).for_each(|(total, count)| *total += count);
    });
    assert!(!seen.contains(&0), "the scenarios are too tame to test anything");
}

#[test]
fn the_engine_equals_the_plain_model() {
    compare_all(300, |dice| {
        let engine = dice.engine();
        one_replica(dice, engine)
    });
}

#[test]
fn the_engine_equals_the_plain_model_with_groups_drafts_and_stages() {
    compare_all(100, |dice| {
        let mut engine = dice.engine();
        engine["max_model_len"] = dice.between(60, 300).into();
        let (mut scenario, mut rows) = one_replica(dice, engine);
        dice.add_layouts(&mut scenario, false);
        for row in &mut rows {
            row["accepted"] = (0..dice.between(1, 5)).map(|_| dice.between(0, 4)).collect();
        }
        (scenario, rows)
    });
}
