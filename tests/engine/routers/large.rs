//! In a large fleet, `prefix_aware` asks only the replicas on a shortlist.

use serde_json::{Value, json};
use servesim::Scenario;
use servesim::routing::{FleetView, ReplicaId, RequestView, Routing, Subscription};

use crate::random::{self, Dice};
use crate::support::{Watch, assert_same, try_resolve, try_run, try_run_changed};

/// Wraps a policy, and gives it no shortlist.
struct Unaided(Box<dyn Routing>);

impl Routing for Unaided {
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        self.0.pick(request, fleet)
    }

    fn subscription(&self) -> Subscription {
        Subscription::NONE
    }
}

fn unaided(scenario: Scenario) -> Scenario {
    let make = scenario.fleet().pools.remove(0).routing;
    scenario.with_routing("unaided", move || Unaided(make(0)))
}

/// Most of the replicas are removed at once, so that the rest evict and run out of room.
fn enlarged(dice: &mut Dice) -> (Value, Vec<Value>) {
    let draw = dice.pick(&[Dice::fleet, Dice::fleet_of_any_layout, Dice::fleet_from_logs, Dice::sglang_fleet]);
    let (mut scenario, rows) = draw(dice);
    let routing = json!({"prefix_aware": {"cache_weight": dice.pick(&[0.0, 0.37, 2.0, 1e6])}});
    let view_delay = dice.maybe(0.4, |dice| format!("{}ms", dice.between(1, 200)));
    scenario["cluster"] = json!({"replicas": 32, "routing": routing, "view_delay": view_delay});
    let failure = json!({"at": format!("{}ms", dice.between(1, 900)), "fail": 0});
    scenario["events"] = json!([{"at": "0s", "resize": dice.pick(&[2, 3, 6, 20])}, failure]);
    (scenario, rows)
}

#[test]
fn the_shortlist_changes_no_choice() {
    let mut cached = 0;
    random::for_seeds(150, |dice| {
        let (scenario, rows) = enlarged(dice);
        try_resolve(&scenario).unwrap_or_else(|error| panic!("{error}\n{scenario}"));
        let Ok(aided) = try_run(&scenario, &rows, Watch::Requests) else { return };
        let unaided = try_run_changed(&scenario, &rows, unaided).unwrap();
        assert_same("requests", &aided.logs.requests, &unaided.logs.requests);
        cached += aided.summary.traffic.tokens.cached;
    });
    assert!(cached > 0);
}
