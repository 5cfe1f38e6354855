//! Each policy on a case small enough to work out by hand. Unless a test says otherwise, a step takes 10 ms.

use serde_json::{Value, json};
use servesim_actors::protocol::Stage;
use servesim_actors::protocol::{Outcome as Fate, Refusal};
use servesim_scenarios::Document;

use crate::support::{Outcome, on_llama, prompt_of, row, toy, toy_scenario, try_toy, with};

fn routed(routing: impl Into<Value>, replicas: u32, rows: &[Value]) -> Outcome {
    toy(json!({"cluster": {"replicas": replicas, "routing": routing.into()}}), rows)
}

fn admitted(outcome: &Outcome) -> Vec<bool> {
    outcome.each(|request| request.outcome != Fate::Rejected(Refusal::Admission))
}

mod routing {
    use super::*;

    /// One long request, then three that each end before the next arrives.
    fn long_then_short() -> [Value; 4] {
        [row(0, 16, 100), row(100, 16, 1), row(200, 16, 1), row(300, 16, 1)]
    }

    #[test]
    fn round_robin_ignores_load_and_least_loaded_avoids_it() {
        assert_eq!(routed("round_robin", 2, &long_then_short()).replicas(), [0, 1, 0, 1]);
        assert_eq!(routed("least_loaded", 2, &long_then_short()).replicas(), [0, 1, 1, 1]);
    }

    #[test]
    fn of_two_replicas_power_of_two_always_takes_the_less_loaded() {
        let replicas = routed("power_of_two", 2, &long_then_short()).replicas();
        assert_eq!(replicas[1..], [1 - replicas[0]; 3]);
    }

    #[test]
    fn random_spreads_evenly_and_follows_the_seed() {
        let rows: Vec<_> = (0..600).map(|n| row(n, 16, 1)).collect();
        let drawn =
            |seed: u32| toy(json!({"seed": seed, "cluster": {"replicas": 3, "routing": "random"}}), &rows).replicas();
        let first = drawn(1);
        assert!((0..3).all(|replica| (160..240).contains(&first.iter().filter(|r| **r == replica).count())));
        assert!(first == drawn(1) && first != drawn(2));
    }

    #[test]
    fn least_kv_counts_blocks_and_not_requests() {
        let rows = [row(0, 800, 50), row(20, 16, 50), row(40, 16, 50), row(60, 16, 50)];
        assert_eq!(routed("least_kv", 2, &rows).replicas(), [0, 1, 1, 1]);
        assert_eq!(routed("least_loaded", 2, &rows).replicas(), [0, 1, 0, 1]);
    }

    #[test]
    fn session_affinity_moves_only_the_sessions_of_a_failed_replica() {
        let rows: Vec<_> = (0..60).map(|n| with(row(n * 100, 16, 1), "session_id", n % 20)).collect();
        let changes =
            json!({"cluster": {"replicas": 3, "routing": "session_affinity"}, "events": [{"at": "3950ms", "fail": 0}]});
        let replicas = toy(changes, &rows).replicas();
        assert_eq!(replicas[..20], replicas[20..40]);
        assert!((0..3).all(|replica| replicas[..20].contains(&replica)));
        assert!((0..20).all(|n| replicas[40 + n] != 0 && (replicas[n] == 0 || replicas[40 + n] == replicas[n])));
    }

    #[test]
    fn prefix_aware_follows_the_cache_until_load_outweighs_it() {
        // 64 cached tokens at a weight of 2 are worth 128 of load, and each copy sent adds 1 + 6.5: the 19th goes to
        // the other replica.
        let rows: Vec<_> = [0].into_iter().chain([100; 19]).map(|at| prompt_of(at, &[1, 2, 3, 4], 1)).collect();
        let replicas = routed("prefix_aware", 2, &rows).replicas();
        assert_eq!((&replicas[..19], replicas[19]), (&[0; 19][..], 1));
        assert_eq!(routed(json!({"prefix_aware": {"cache_weight": 0}}), 2, &rows).replicas()[..3], [0, 0, 1]);
    }

    #[test]
    fn prefix_aware_leaves_a_cache_that_has_no_slot_free() {
        let rows: Vec<_> = (0..4).map(|n| prompt_of(n * 20, &(0..60).collect::<Vec<_>>(), 100)).collect();
        let changes = json!({"cluster": {"replicas": 2, "routing": "prefix_aware"}, "engine.max_num_seqs": 2});
        assert_eq!(toy(changes, &rows).replicas(), [0, 0, 1, 1]);
    }

    #[test]
    fn a_stale_view_knows_what_it_sent_and_learns_late_what_has_ended() {
        // The second request ends at 20 ms, which the router learns at 70 ms.
        let third = |at| {
            let changes = json!({"cluster": {"replicas": 2, "routing": "least_loaded", "view_delay": "50ms"}});
            toy(changes, &[row(0, 16, 100), row(10, 16, 1), row(at, 16, 1)]).replicas()
        };
        assert_eq!([69, 70].map(third), [[0, 1, 0], [0, 1, 1]]);
    }

    #[test]
    fn a_stale_view_finds_a_cache_only_after_the_delay() {
        // Only replica 1 is up for the first prompt. For the second, replica 0 wins any tie.
        let cached_at = |at| {
            let changes = json!({
                "cluster": {"replicas": 2, "routing": "prefix_aware", "view_delay": "500ms"},
                "events": [{"at": "0s", "fail": 0}, {"at": "100ms", "recover": 0}],
            });
            toy(changes, &[prompt_of(0, &[1, 2, 3], 1), prompt_of(at, &[1, 2, 3], 1)]).cached()[1]
        };
        assert_eq!((cached_at(499), cached_at(501)), (0, 48));
    }
}

mod admission {
    use super::*;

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
        let outcome =
            toy(json!({"cluster.admission.rate_limits.main": {"requests_per_second": 10, "burst": 2}}), &rows);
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
}

mod within_a_replica {
    use super::*;

    #[test]
    fn each_queue_order_serves_its_favourite_first() {
        let rows = [
            row(0, 16, 1),
            with(row(1, 64, 1), "priority", 2),
            with(row(2, 48, 1), "priority", 0),
            with(row(3, 32, 1), "priority", 1),
        ];
        let finishes = |policy: &str| {
            toy(json!({"engine.max_num_seqs": 1, "engine.scheduling_policy": policy}), &rows).finishes_ms()
        };
        assert_eq!(finishes("fcfs"), [10.0, 20.0, 30.0, 40.0]);
        assert_eq!(finishes("priority"), [10.0, 40.0, 20.0, 30.0]);
        assert_eq!(finishes("shortest_prompt"), [10.0, 40.0, 30.0, 20.0]);
    }

    #[test]
    fn reserving_trades_preemption_for_waiting() {
        let run = |reserve: bool, max_tokens: Value, blocks: u32| {
            let changes = json!({
                "engine.num_gpu_blocks_override": blocks + 1,
                "engine.reserve_max_tokens": reserve,
                "workloads.main.max_tokens": max_tokens,
            });
            let outcome = toy(changes, &[row(0, 16, 4), row(0, 16, 4)]);
            (outcome.first_tokens_ms()[1], outcome.summary.traffic.preemptions)
        };
        assert_eq!(run(false, Value::Null, 3), (10.0, 1));
        assert_eq!(run(true, 4.into(), 3), (50.0, 0));
        // Four blocks are enough for both true lengths, but the server knows only that each may take three.
        assert_eq!((run(true, 4.into(), 4), run(true, 30.into(), 4)), ((10.0, 0), (50.0, 0)));
        let undeclared = try_toy(json!({"engine.reserve_max_tokens": true}), &[]).err().unwrap();
        assert_eq!(undeclared.blamed_key(), Some("workloads.main.max_tokens"));
    }

    /// Which of three cached blocks a fourth evicts, after the uses given.
    fn evicted(policy: &str, uses: &[u64]) -> Vec<u64> {
        let lost = |probe: &u64| {
            let rows: Vec<_> =
                (0..).zip(uses.iter().chain(&[4, *probe])).map(|(n, id)| prompt_of(n * 100, &[*id], 1)).collect();
            toy(json!({"engine.num_gpu_blocks_override": 5, "cache.eviction": policy}), &rows).cached().pop() == Some(0)
        };
        [1, 2, 3].into_iter().filter(lost).collect()
    }

    #[test]
    fn each_eviction_policy_picks_its_own_victim() {
        // Block 1 is the oldest, 2 the longest unused, and 3 the least used.
        let uses = [1, 2, 2, 3, 1];
        assert_eq!(["fifo", "lru", "lfu", "lru2"].map(|policy| evicted(policy, &uses)), [[1], [2], [3], [3]]);
        // Block 1 was popular once, which LFU never forgets.
        let uses = [1, 1, 1, 2, 3, 2, 3];
        assert_eq!(["lfu", "lru2"].map(|policy| evicted(policy, &uses)), [[2], [1]]);
    }

    #[test]
    fn a_scan_flushes_lru_but_not_lru2() {
        let rows: Vec<_> = (0..)
            .zip([1, 1].into_iter().chain(10..30).chain([1]))
            .map(|(n, id)| prompt_of(n * 100, &[id], 1))
            .collect();
        let hit = |policy: &str| {
            toy(json!({"engine.num_gpu_blocks_override": 5, "cache.eviction": policy}), &rows).cached()[22]
        };
        assert_eq!((hit("lru"), hit("lru2")), (0, 16));
    }
}

mod host_tier {
    use super::*;

    /// A prompt of ten blocks, another that evicts it from the GPU, and the first again.
    fn returning(host_size: &str, at_ms: u64) -> Outcome {
        let (first, other): (Vec<_>, Vec<_>) = ((0..10).collect(), (10..20).collect());
        let rows = [prompt_of(0, &first, 1), prompt_of(100, &other, 1), prompt_of(at_ms, &first, 1)];
        toy(on_llama(json!({"engine.num_gpu_blocks_override": 12, "cache.host_size": host_size})), &rows)
    }

    #[test]
    fn a_hit_costs_its_bytes_on_the_link() {
        let outcome = returning("1GiB", 1000);
        let (request, link) = (&outcome.logs.requests[2], outcome.run.scenario.serve.engine.host_link.unwrap());
        assert_eq!((request.cached.tokens, request.cached.on_host), (160, 160));
        assert_eq!(request.stages[Stage::Transfer], link.copy_time(20 << 20));
        assert_eq!(request.ttft().unwrap().0, link.copy_time(20 << 20).0 + 10_000_000);
    }

    #[test]
    fn a_reload_queues_behind_an_offload() {
        // The request arrives just as the other prompt, done at 110 ms, starts to be copied to the host.
        let [alone, behind] = [1000, 110].map(|at| returning("1GiB", at).logs.requests[2].stages[Stage::Transfer]);
        assert_eq!(behind, alone * 2);
    }

    #[test]
    fn answers_are_kept_only_if_asked_for() {
        let second_turn = |prompt_only: bool| {
            let turn = |row| with(row, "session_id", 1);
            let rows = [turn(row(0, 32, 65)), row(1000, 170, 1), turn(row(2000, 16, 1))];
            let cache = json!({"host_size": "1GiB", "offload_prompt_only": prompt_only});
            let changes =
                json!({"engine.num_gpu_blocks_override": 12, "cache": cache, "workloads.main.increments": true});
            toy(on_llama(changes), &rows).cached()[2]
        };
        assert_eq!([true, false].map(second_turn), [32, 96]);
    }

    #[test]
    fn a_small_tier_keeps_only_the_start_of_the_older_prompt() {
        assert_eq!((returning("28MiB", 1000).cached()[2], returning("0", 1000).cached()[2]), (64, 0));
    }
}

mod disaggregation {
    use super::*;

    /// A block takes 10 ms on the link.
    fn apart(mut changes: Value, rows: &[Value]) -> Outcome {
        changes["cluster.prefill_replicas"] = 1.into();
        changes["cluster.kv_link"] = json!({"latency": "5ms", "bandwidth": "200MiB/s"});
        toy(on_llama(changes), rows)
    }

    #[test]
    fn the_first_token_follows_prefill_transfer_and_one_decode_step() {
        let outcome = apart(json!({}), &[row(0, 32, 3)]);
        assert_eq!((outcome.first_tokens_ms(), outcome.finishes_ms()), (vec![10.0 + 25.0 + 10.0], vec![65.0]));
        assert_eq!(outcome.logs.requests[0].stages[Stage::Transfer].millis(), 25.0);
    }

    #[test]
    fn transfers_share_the_link_and_skip_blocks_that_the_decoder_has() {
        assert_eq!(apart(json!({}), &[row(0, 32, 1), row(0, 32, 1)]).first_tokens_ms(), [45.0, 65.0]);
        let rows = [prompt_of(0, &[1, 2], 1), prompt_of(1000, &[1, 2], 1)];
        assert_eq!(apart(json!({}), &rows).first_tokens_ms(), [55.0, 1035.0]);
    }

    #[test]
    fn a_link_does_not_idle_while_the_other_end_of_a_transfer_is_busy() {
        // Links that are half used, between replicas paired at random. If one end stayed reserved while the other is
        // busy, the waits would spread through the fleet and never clear.
        let link = json!({"latency": "0s", "bandwidth": "200MiB/s"});
        let changes = json!({
            "cluster": {"replicas": 12, "prefill_replicas": 12, "routing": "random", "kv_link": link},
            "workloads.main": {"rate": 60, "requests": 3000, "input_tokens": 160, "output_tokens": 1},
        });
        let summary = toy(on_llama(changes), &[]).summary;
        assert!(
            summary.traffic.ttft_ms.mean < 3.0 * 100.0 && summary.warnings.is_empty(),
            "{:?}",
            summary.traffic.ttft_ms
        );
    }

    #[test]
    fn a_jammed_link_is_blamed_for_the_blocks_that_wait_on_it() {
        let rows: Vec<_> = (0..200).map(|n| row(n * 5, 32, 1)).collect();
        let diagnosis = apart(json!({"engine.num_gpu_blocks_override": 21}), &rows).summary.diagnosis.unwrap();
        assert!(
            diagnosis.bottleneck == "kv_blocks" && diagnosis.sentence.contains("kv_link"),
            "{}",
            diagnosis.sentence
        );
    }

    #[test]
    fn prefill_blocks_are_held_until_the_decoder_has_fetched_them() {
        // The decoder has one slot, taken until 135 ms. So the second request pins the prefill pool until its own
        // transfer ends at 160 ms, and only then can the third be prefilled.
        let changes = json!({"engine.max_num_seqs": 1, "cluster.prefill.engine.num_gpu_blocks_override": 4});
        let outcome = apart(changes, &[row(0, 32, 10), row(40, 32, 1), row(40, 32, 1)]);
        assert_eq!(outcome.first_tokens_ms(), [45.0, 170.0, 205.0]);
    }

    #[test]
    fn a_request_that_waits_for_its_kv_takes_no_slot() {
        // Both transfers are under way from 10 ms, so the second need not wait for the first request to end.
        let changes = json!({"engine.max_num_seqs": 1, "cluster.prefill.engine.max_num_seqs": 2});
        assert_eq!(apart(changes, &[row(0, 32, 1), row(0, 32, 1)]).first_tokens_ms(), [45.0, 65.0]);
    }

    #[test]
    fn a_wide_replica_uses_all_its_links() {
        // Four prompts leave four GPUs, and a quarter of each enters each GPU of the decoder.
        let changes = json!({
            "engine.tensor_parallel_size": 4,
            "cluster": {"prefill_replicas": 4, "prefill": {"engine": {"tensor_parallel_size": 1}}},
            "cluster.kv_link": {"latency": "0s", "bandwidth": "200MiB/s"},
        });
        assert_eq!(toy(on_llama(changes), &vec![row(0, 32, 1); 4]).first_tokens_ms(), [40.0; 4]);
    }

    #[test]
    fn priority_may_matter_in_the_prefill_pool_alone() {
        let urgent = json!({"rate": 1, "arrivals": "constant", "requests": 1, "input_tokens": 32, "output_tokens": 1, "priority": -1});
        let engine = json!({"scheduling_policy": "priority", "max_num_seqs": 1});
        let outcome = apart(json!({"cluster.prefill.engine": engine, "workloads.urgent": urgent}), &[row(0, 32, 1)]);
        assert_eq!(outcome.first_tokens_ms(), [65.0, 45.0]);
    }

    #[test]
    fn an_event_stays_with_its_replica_when_the_counts_change() {
        let failed = |event: Value, settings: &[&str]| {
            let changes =
                json!({"cluster": {"replicas": 2, "prefill_replicas": 2}, "events": [with(event, "at", "1s")]});
            let mut document = Document::parse(&toy_scenario(changes).to_string(), "toy.yaml").unwrap();
            settings.iter().for_each(|setting| document.set(setting).unwrap());
            document.resolve().ok().and_then(|scenario| scenario.spec.events[0].fail)
        };
        assert_eq!(failed(json!({"fail": 3}), &["cluster.replicas=5"]), Some(6));
        assert_eq!(failed(json!({"fail_prefill": 1}), &["cluster.replicas=5"]), Some(6));
        assert_eq!(failed(json!({"fail": 1}), &["cluster.replicas=5"]), Some(1));
        assert_eq!(failed(json!({"fail": 1}), &["cluster.replicas=1"]), None);
        assert_eq!(failed(json!({"fail": 3}), &["cluster.prefill_replicas=1"]), None);
        assert_eq!(failed(json!({"fail": 3}), &["cluster.replicas=5", "events.0.fail=3"]), Some(3));
    }

    #[test]
    fn a_prefill_replica_that_fails_mid_transfer_makes_the_request_start_again() {
        let changes = json!({"events": [{"at": "20ms", "fail": 1}, {"at": "30ms", "recover": 1}], "workloads.main.retry_delay": "0s"});
        let outcome = apart(changes, &[row(0, 32, 1)]);
        assert_eq!((outcome.first_tokens_ms(), outcome.summary.traffic.requests.retries), (vec![35.0 + 45.0], 1));
    }
}

mod fleet {
    use super::*;

    fn gpu_seconds(outcome: &Outcome) -> f64 {
        (outcome.summary.cost.gpu_hours * 3600.0 * 1e6).round() / 1e6
    }

    #[test]
    fn a_failure_resumes_its_requests_elsewhere_and_counts_no_token_twice() {
        // Three tokens by 30 ms; the fourth, planned, is lost. The retry at 135 ms brings the other seven.
        let changes = json!({"cluster.replicas": 2, "events": [{"at": "35ms", "fail": 0}], "workloads.main.retry_delay": "100ms"});
        let outcome = toy(changes, &[row(0, 16, 10)]);
        assert_eq!((outcome.replicas(), outcome.finishes_ms()), (vec![1], vec![205.0]));
        let traffic = &outcome.summary.traffic;
        assert_eq!((traffic.itl_ms.count, traffic.itl_ms.max, traffic.requests.retries), (9, 115.0, 1));
    }

    #[test]
    fn a_replica_comes_back_cold_and_requests_wait_for_it_at_the_gateway() {
        let events = json!([{"at": "100ms", "fail": 0}, {"at": "500ms", "recover": 0}]);
        let outcome = toy(json!({"events": events}), &[prompt_of(0, &[1], 1), prompt_of(200, &[1], 1)]);
        assert_eq!((outcome.finishes_ms(), outcome.cached()), (vec![10.0, 510.0], vec![0, 0]));
        assert_eq!(outcome.summary.diagnosis.unwrap().bottleneck, "gateway");
    }

    #[test]
    fn with_no_replica_left_requests_are_rejected_and_not_lost() {
        let events = json!([{"at": "5ms", "fail": 0}, {"at": "6ms", "fail": 0}]);
        let outcome = toy(json!({"events": events}), &[row(0, 16, 5), row(100, 16, 5)]);
        assert_eq!(outcome.each(|request| request.outcome), [Fate::Rejected(Refusal::NoReplica); 2]);
        assert_eq!(outcome.warnings(), ["rejected", "event_ignored"]);
    }

    #[test]
    fn a_resize_pays_from_the_request_and_until_the_drain() {
        // Replica 1 is asked for at 100 ms, serves from 300 ms, and is drained at 400 ms but busy until 850 ms.
        let events = json!([{"at": "100ms", "resize": 2, "startup": "200ms"}, {"at": "400ms", "resize": 1}]);
        let rows = [row(0, 16, 100), row(250, 16, 1), row(350, 16, 50), row(450, 16, 1)];
        let outcome =
            toy(json!({"events": events, "cluster.routing": "least_loaded", "price_per_gpu_hour": 3600}), &rows);
        assert_eq!((outcome.replicas(), gpu_seconds(&outcome)), (vec![0, 0, 1, 0], 1.0 + 0.75));
        assert!((outcome.summary.cost.total.unwrap() - 1.75).abs() < 1e-9);
    }

    #[test]
    fn a_recovery_does_not_cut_a_start_up_short() {
        let events =
            json!([{"at": "0s", "resize": 2, "startup": "1s"}, {"at": "1ms", "fail": 1}, {"at": "2ms", "recover": 1}]);
        let rows = [row(0, 16, 500), row(999, 16, 1), row(1001, 16, 1)];
        assert_eq!(toy(json!({"events": events, "cluster.routing": "least_loaded"}), &rows).replicas(), [0, 0, 1]);
    }

    #[test]
    fn the_autoscaler_pays_for_a_backlog_once() {
        // Three replicas carry this load, and two don't.
        let workload =
            json!({"rate": 10, "arrivals": "constant", "duration": "30m", "input_tokens": 16, "output_tokens": 100});
        let cluster =
            json!({"replicas": 3, "routing": "least_loaded", "autoscale": {"queue_depth": 4, "max_replicas": 50}});
        let cost =
            toy(json!({"workloads.main": workload, "cluster": cluster, "engine.max_num_seqs": 4}), &[]).summary.cost;
        assert!(cost.least_gpus == Some(2) && cost.mean_gpus < 7.0, "{cost:?}");
    }

    #[test]
    fn the_autoscaler_grows_at_once_and_shrinks_after_the_cooldown() {
        // At 1 s, 4 requests are queued, which needs 2 replicas. No later decision needs 2, so the second is drained 3
        // s later.
        let autoscale =
            json!({"queue_depth": 2, "max_replicas": 8, "interval": "1s", "startup": "500ms", "cooldown": "3s"});
        let rows = [vec![row(0, 16, 150)], vec![row(0, 16, 1); 4], vec![row(1500, 16, 1), row(9990, 16, 1)]].concat();
        let outcome = toy(
            json!({"engine.max_num_seqs": 1, "cluster.routing": "least_loaded", "cluster.autoscale": autoscale}),
            &rows,
        );
        assert_eq!((outcome.replicas(), gpu_seconds(&outcome)), (vec![0, 0, 0, 0, 0, 1, 0], 10.0 + 3.0));
    }

    #[test]
    fn the_autoscaler_follows_kv_use_up_to_its_ceiling() {
        // 57% of a pool is in use, which at a target of 20% calls for 3 replicas, from 1 s to the end at 2 s.
        let spent = |ceiling: u32| {
            let autoscale = json!({"kv_use": 0.2, "max_replicas": ceiling, "interval": "1s"});
            gpu_seconds(&toy(
                json!({"cluster.autoscale": autoscale, "engine.max_num_batched_tokens": 9000}),
                &[row(0, 9000, 200)],
            ))
        };
        assert_eq!((spent(8), spent(2)), (2.0 + 2.0, 2.0 + 1.0));
    }
}
