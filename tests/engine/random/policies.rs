//! Adds the deployable routers and autoscalers, and the shared cache, to a random scenario.

use serde_json::{Value, json};

use super::Dice;

impl Dice {
    /// Like [`Self::fleet`] or [`Self::fleet_of_any_layout`], with deployable policies and perhaps a shared cache.
    pub fn deployable_fleet(&mut self) -> (Value, Vec<Value>) {
        let (mut scenario, rows) = if self.chance(0.3) { self.fleet_of_any_layout() } else { self.fleet() };
        let cluster = &mut scenario["cluster"];
        cluster["view_delay"] = json!(self.maybe(0.3, |dice| dice.time(200)));
        cluster["routing"] = self.deployable_routing();
        cluster["autoscale"] = json!(self.maybe(0.5, Self::kubernetes));
        if cluster["prefill"].is_object() {
            cluster["prefill"]["routing"] = json!(self.maybe(0.5, Self::deployable_routing));
            cluster["prefill"]["autoscale"] = json!(self.maybe(0.5, Self::kubernetes));
            let replicas = cluster["prefill_replicas"].as_u64().unwrap();
            if self.chance(0.2) {
                cluster["prefill"]["autoscale"] = self.autoscale(replicas);
            }
        }
        if scenario["cache"]["host_size"].is_string() && self.chance(0.6) {
            let sizes = if scenario["model"].is_object() { ["128KiB", "1GiB"] } else { ["16MiB", "1GiB"] };
            let (size, bandwidth) = (self.pick(&sizes), self.pick(&["100MB/s", "20GB/s"]));
            let mut shared = scenario.clone();
            shared["cache"]["shared"] = json!({"size": size, "bandwidth": bandwidth, "latency": self.time(30)});
            if crate::support::try_resolve(&shared).is_ok() {
                scenario = shared;
            }
        }
        (scenario, rows)
    }

    fn deployable_routing(&mut self) -> Value {
        let tree = json!({
            "cache_threshold": self.pick(&[0.0, 0.3, 0.9]),
            "balance_abs_threshold": self.pick(&[0, 2, 64]),
            "eviction_interval_secs": 1,
            "max_tree_size": self.pick(&[1, 500, 100_000]),
        });
        let picker = json!({
            "scorers": {"prefix-cache-scorer": 3, "queue-scorer": 2, "active-request-scorer": self.between(0, 2)},
            "refresh_metrics_interval": self.pick(&["1ms", "10ms", "333ms"]),
            "autoTune": false,
            "lruCapacityPerServer": self.between(1, 9),
            "queueDepthThreshold": self.between(1, 5),
        });
        let costs = json!({
            "overlap_score_credit": self.pick(&[0.5, 1.0]),
            "decode_active_request_weight": self.between(0, 2),
            "router_temperature": self.pick(&[0.0, 0.5]),
        });
        self.pick(&[
            json!("llm_d"),
            json!({"llm_d": picker}),
            json!({"sglang_cache_aware": tree}),
            json!({"vllm_cache_aware": tree}),
            json!("dynamo_kv"),
            json!({"dynamo_kv": costs}),
            json!("prefix_aware"),
            json!("least_kv"),
        ])
    }

    fn kubernetes(&mut self) -> Value {
        let (metric, target) = self.pick(&[
            (json!(["num_requests_waiting"]), 1.0),
            (json!(["num_requests_running", "num_requests_waiting"]), 2.5),
            (json!(["kv_cache_usage_perc"]), 0.3),
        ]);
        let rules = |dice: &mut Self| {
            let (kind, value) = dice.pick(&[("Pods", 1), ("Percent", 50)]);
            json!({
                "stabilizationWindowSeconds": dice.between(0, 1),
                "policies": dice.maybe(0.5, |_| json!([{"type": kind, "value": value, "periodSeconds": 1}])),
            })
        };
        let mut own = json!({
            "behavior": self.maybe(0.7, |dice| json!({"scaleUp": rules(dice), "scaleDown": rules(dice)})),
            "sync_period": self.pick(&["50ms", "333ms"]),
            "scrape_interval": self.pick(&["20ms", "50ms", "1s"]),
            "startup": self.time(300),
        });
        let (least, most) = (self.between(1, 2), self.between(2, 6));
        if self.chance(0.5) {
            (own["minReplicas"], own["maxReplicas"]) = (least.into(), most.into());
            own["metrics"] = json!([{"metric": metric, "averageValue": target}]);
            return json!({"hpa": own});
        }
        let mut triggers = vec![json!({"metric": metric, "threshold": target})];
        if self.chance(0.5) {
            triggers.push(json!({"metric": "gateway_queue", "threshold": 3}));
            (own["pollingInterval"], own["cooldownPeriod"]) = (1.into(), self.between(0, 1).into());
        } else {
            own["minReplicaCount"] = least.into();
        }
        (own["maxReplicaCount"], own["triggers"]) = (most.into(), triggers.into());
        json!({"keda": own})
    }
}
