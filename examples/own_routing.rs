//! A routing policy of your own, against the default: `cargo run --example own_routing`.

use servesim::routing::{FleetView, ReplicaId, RequestView, Routing, cheapest};

/// Keeps the first replica for long prompts, so that their prefill stalls nobody else.
struct LongPromptsApart {
    long: u32,
}

impl Routing for LongPromptsApart {
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        let (apart, is_long) = (fleet.replicas()[0], request.prompt_tokens >= self.long);
        // Among replicas of equal cost, `cheapest` takes the least loaded.
        cheapest(fleet, |_, replica| if (replica == apart) == is_long { 0.0 } else { 1.0 })
    }
}

/// The chat workload's p99 TTFT in milliseconds, with round robin and with the policy above.
fn chat_latencies() -> servesim::Result<[f64; 2]> {
    let scenario = servesim::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/mixed.yaml"))?;
    let own = scenario.clone().with_routing("long_prompts_apart", || LongPromptsApart { long: 8000 });
    Ok([servesim::run(scenario)?, servesim::run(own)?].map(|summary| summary.workloads["chat"].ttft_ms.p99))
}

fn main() -> servesim::Result<()> {
    let [default, own] = chat_latencies()?;
    println!("p99 TTFT of chat: {default:.0} ms with round robin, {own:.0} ms with long prompts apart");
    Ok(())
}

#[test]
fn keeping_long_prompts_apart_shields_chat() {
    let [default, own] = chat_latencies().unwrap();
    assert!(own < default / 5.0, "{own} ms against {default} ms");
}
