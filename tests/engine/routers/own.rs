//! The callbacks that a routing policy from the user's own crate receives.

use std::sync::{Arc, Mutex};

use serde_json::json;
use servesim::routing::{FleetView, ReplicaId, RequestView, Routing};
use servesim::{Document, SimTime};

use crate::support::toy_scenario;

/// For each callback: its name, the time in milliseconds, the request and the replica.
type Calls = Vec<(&'static str, f64, u64, u16)>;

struct Listener(Arc<Mutex<Calls>>);

impl Listener {
    fn note(&self, what: &'static str, now: SimTime, request: u64, replica: ReplicaId) {
        self.0.lock().unwrap().push((what, now.millis(), request, replica.0));
    }
}

impl Routing for Listener {
    fn pick(&mut self, _: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        self.note("pick", fleet.now(), fleet.request(), fleet.replicas()[0]);
        fleet.replicas()[0]
    }

    fn on_first_token(&mut self, now: SimTime, request: u64, replica: ReplicaId) {
        self.note("first token", now, request, replica);
    }

    fn on_end(&mut self, now: SimTime, request: u64, replica: ReplicaId) {
        self.note("end", now, request, replica);
    }
}

#[test]
fn a_custom_policy_has_a_clock_and_is_told_of_first_tokens_and_of_every_end() {
    let workload =
        json!({"concurrency": 1, "requests": 1, "input_tokens": 9, "output_tokens": 5, "retry_delay": "5ms"});
    let changes = json!({"workloads.main": workload, "cluster.replicas": 2, "events": [{"at": "25ms", "fail": 0}]});
    let scenario = Document::parse(&toy_scenario(changes).to_string(), "own.yaml").unwrap().resolve().unwrap();
    let calls = Arc::new(Mutex::new(Calls::new()));
    let shared = Arc::clone(&calls);
    servesim::run(scenario.with_routing("listener", move || Listener(Arc::clone(&shared)))).unwrap();
    let lost = [("pick", 0.0, 0, 0), ("first token", 10.0, 0, 0), ("end", 25.0, 0, 0)];
    let retried = [("pick", 30.0, 0, 1), ("first token", 40.0, 0, 1), ("end", 60.0, 0, 1)];
    assert_eq!(*calls.lock().unwrap(), [lost, retried].concat());
}
