//! The deployable routers: against recordings of the real ones, against plain models, and by hand.

mod by_hand;
mod large;
mod own;
mod plain;
mod recorded;

use serde_json::{Value, json};

use crate::support::{Outcome, row, toy, with};

/// A request whose prompt has these 16-token blocks, the last perhaps in part.
fn sent(at_ms: u64, prompt: u32, output: u32, ids: impl IntoIterator<Item = u64>) -> Value {
    with(row(at_ms, prompt, output), "hash_ids", Vec::from_iter(ids))
}

/// Like [`toy`], with this routing policy and number of replicas.
fn fleet(routing: impl Into<Value>, replicas: u32, mut changes: Value, rows: &[Value]) -> Outcome {
    (changes["cluster.replicas"], changes["cluster.routing"]) = (json!(replicas), routing.into());
    toy(changes, rows)
}

/// Each request's replica, numbered by first use: which of several equal ones comes first is arbitrary.
fn picks(outcome: &Outcome) -> Vec<usize> {
    let mut seen = Vec::new();
    let number = |replica: u16| {
        seen.extend((!seen.contains(&replica)).then_some(replica));
        seen.iter().position(|known| *known == replica).unwrap()
    };
    outcome.replicas().into_iter().map(number).collect()
}

fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap()
}

fn ids(row: &Value) -> Vec<u64> {
    row["hash_ids"].as_array().unwrap().iter().map(|id| id.as_u64().unwrap()).collect()
}
