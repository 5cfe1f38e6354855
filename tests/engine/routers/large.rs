//! In a large fleet, `prefix_aware` asks only the replicas that a directory of the caches leaves in the running.

use serde_json::{Value, json};
use servesim::Scenario;
use servesim::routing::{FleetView, ReplicaId, RequestView, Routing, Subscription};

use crate::random::{self, Dice};
use crate::support::{Watch, assert_same, try_resolve, try_run, try_run_changed};

/// Routes as the policy within does, and asks every replica whether the directory's bound was right.
struct Audited(Box<dyn Routing>);

impl Routing for Audited {
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        let (chosen, mut bounds) = (self.0.pick(request, fleet), Vec::new());
        fleet.bound_cached_tokens(&mut bounds);
        for replica in fleet.replicas().to_vec() {
            let bound = bounds.get(replica.index()).copied().unwrap_or(u32::MAX);
            assert!(fleet.cached_tokens(replica) <= bound, "{replica:?} has more than {bound} tokens");
        }
        chosen
    }

    fn subscription(&self) -> Subscription {
        self.0.subscription()
    }
}

/// The policy within, with no directory.
struct Unaided(Box<dyn Routing>);

impl Routing for Unaided {
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        self.0.pick(request, fleet)
    }

    fn subscription(&self) -> Subscription {
        Subscription::NONE
    }
}

fn wrapped<R: Routing + 'static>(scenario: Scenario, wrap: fn(Box<dyn Routing>) -> R) -> Scenario {
    let make = scenario.fleet().pools.remove(0).routing;
    scenario.with_routing("wrapped", move || wrap(make(0)))
}

/// Most of the replicas go at once, so that those which are left evict and run out of room.
fn enlarged(dice: &mut Dice) -> (Value, Vec<Value>) {
    let draw = dice.pick(&[Dice::fleet, Dice::fleet_of_any_layout, Dice::fleet_from_logs, Dice::sglang_fleet]);
    let (mut scenario, rows) = draw(dice);
    let view_delay = dice.maybe(0.4, |dice| format!("{}ms", dice.between(1, 200)));
    scenario["cluster"] = json!({"replicas": 32, "routing": "prefix_aware", "view_delay": view_delay});
    let failure = json!({"at": format!("{}ms", dice.between(1, 900)), "fail": 0});
    scenario["events"] = json!([{"at": "0s", "resize": dice.pick(&[2, 3, 6, 20])}, failure]);
    (scenario, rows)
}

#[test]
fn the_directory_changes_no_choice() {
    let mut cached = 0;
    random::for_seeds(150, |dice| {
        let (scenario, rows) = enlarged(dice);
        try_resolve(&scenario).unwrap_or_else(|error| panic!("{error}\n{scenario}"));
        let Ok(aided) = try_run(&scenario, &rows, Watch::Requests) else { return };
        let unaided = try_run_changed(&scenario, &rows, |own| wrapped(own, Unaided)).unwrap();
        assert_same("requests", &aided.logs.requests, &unaided.logs.requests);
        try_run_changed(&scenario, &rows, |own| wrapped(own, Audited)).unwrap();
        cached += aided.summary.traffic.tokens.cached;
    });
    assert!(cached > 0);
}
