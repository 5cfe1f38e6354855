//! Your own scenario under an insta snapshot: `cargo test --example snapshot`.
//!
//! A run is repeatable to the byte, so the snapshot needs no tolerance. After a change that you meant, accept the new
//! figures with `cargo insta review`.

use serde_json::{Value, json};

/// The figures that must not move unnoticed.
fn figures() -> servesim::Result<Value> {
    let summary = servesim::run(servesim::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/mixed.yaml"))?)?;
    let chat = &summary.workloads["chat"];
    Ok(json!({"requests": chat.requests, "ttft_ms": chat.ttft_ms, "itl_ms": chat.itl_ms, "warnings": summary.warnings}))
}

fn main() -> servesim::Result<()> {
    println!("{:#}", figures()?);
    Ok(())
}

#[test]
fn chat_is_served_as_before() {
    insta::assert_json_snapshot!(figures().unwrap());
}
