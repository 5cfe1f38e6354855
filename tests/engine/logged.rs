//! Traffic that does not say what its prompts contain: logged hits, sessions without ids, and a server's histograms.

use serde_json::{Value, json};

use crate::support::{assert_near, row, toy, try_toy, with};

fn turn(at_ms: u64, prompt: u32, output: u32) -> Value {
    with(row(at_ms, prompt, output), "session_id", "a")
}

#[test]
fn a_logged_hit_is_replayed_on_any_replica_and_takes_its_own_blocks() {
    let rows = [(0, 64), (0, 100), (1000, 0)].map(|(at, cached)| with(row(at, 100, 2), "cached_tokens", cached));
    let outcome =
        toy(json!({"cluster.replicas": 3, "engine.max_num_batched_tokens": 40, "engine.max_num_seqs": 4}), &rows);
    assert_eq!((outcome.cached(), outcome.first_tokens_ms()), (vec![64, 99, 0], vec![10.0, 10.0, 1030.0]));
    assert_eq!(outcome.warnings(), ["prefixes"]);
    assert_eq!(toy(json!({}), &rows).run.peak_blocks, [14]);

    for off in [json!({"engine.enable_prefix_caching": false}), json!({"workloads.main.prefix_reuse": "none"})] {
        let outcome = toy(off, &rows);
        assert_eq!((outcome.cached(), outcome.warnings()), (vec![0; 3], vec![]));
    }
    let too_many = try_toy(json!({}), &[with(row(0, 9, 1), "cached_tokens", 10)]);
    assert!(too_many.is_err_and(|error| error.to_string().contains(":1: the row has 10 cached")));
}

#[test]
fn a_logged_hit_takes_only_the_windows_and_states_that_it_resumes_from() {
    for (model, gpus) in [("gpt-oss-20b", 1), ("qwen3-next-80b-a3b", 4)] {
        let peak = |cached: u32| {
            let changes = json!({
                "model": model, "gpu": "h100-sxm", "engine": {"tensor_parallel_size": gpus, "max_num_batched_tokens": 2048},
            });
            let outcome = toy(changes, &[with(row(0, 60_000, 40), "cached_tokens", cached)]);
            assert_eq!(outcome.cached(), [cached], "{model}");
            outcome.run.peak_blocks[0]
        };
        let cold = peak(0);
        assert!(
            [1, 30_001, 59_999].map(peak).iter().all(|blocks| (cold * 9 / 10..=cold + 8).contains(blocks)),
            "{model}"
        );
    }
}

#[test]
fn a_turn_continues_the_one_before_as_far_as_its_length_allows() {
    let rows = [turn(0, 100, 30), turn(1000, 200, 10), turn(2000, 70, 30), turn(3000, 300, 1), row(4000, 300, 1)];
    // The third turn cuts the history at 70 tokens. So the fourth hits those and the third's answer, and no more of the
    // second.
    assert_eq!(toy(json!({}), &rows).cached(), [0, 128, 64, 96, 0]);
    assert_eq!(toy(json!({"cluster.replicas": 2}), &rows).cached(), [0, 0, 64, 64, 0]);
    assert_eq!(toy(json!({"workloads.main.prefix_reuse": "none"}), &rows).cached(), [0; 5]);

    assert_eq!([2, 4].map(|turns| toy(json!({}), &rows[..turns]).warnings().len()), [0, 1]);

    let logged = rows.map(|row| with(row, "cached_tokens", 16));
    assert_eq!(toy(json!({}), &logged).cached(), [16; 5]);
    assert_eq!(toy(json!({"workloads.main.prefix_reuse": "sessions"}), &logged).cached(), [0, 128, 64, 96, 0]);
}

#[test]
fn a_cache_aware_router_gets_a_warning_if_the_trace_has_no_ids() {
    let routed = json!({"cluster.replicas": 2, "cluster.routing": "prefix_aware"});
    for rows in [vec![row(0, 20, 1)], vec![turn(0, 20, 1), turn(100, 40, 1)]] {
        assert_eq!(toy(routed.clone(), &rows).warnings(), ["prefixes"]);
        assert!(toy(json!({}), &rows).warnings().is_empty());
    }
}

#[test]
fn a_histogram_keeps_its_buckets_and_its_mean() {
    let buckets = json!([{"up_to": 100, "count": 0}, {"up_to": 200, "count": 3}, {"up_to": 1000, "count": 1}]);
    let workload = |mean: u32| {
        let lengths = json!({"histogram": {"mean": mean, "buckets": buckets}});
        json!({"workloads.main": {"concurrency": 8, "requests": 4000, "input_tokens": lengths, "output_tokens": 1, "hit_ratio": 0.25}})
    };
    for mean in [170, 350] {
        let outcome = toy(workload(mean), &[]);
        let prompts = outcome.each(|request| request.view.prompt_tokens);
        let total: u32 = prompts.iter().sum();
        assert!(prompts.iter().all(|tokens| (101..=1000).contains(tokens)));
        assert_near(prompts.iter().filter(|tokens| **tokens > 200).count() as f64, 1000.0, 0.08);
        assert_near(total.into(), 4000.0 * f64::from(mean), 0.04);
        assert_near(outcome.cached().iter().sum::<u32>().into(), 0.25 * f64::from(total), 0.01);
    }
    assert!(try_toy(workload(500), &[]).is_err_and(|error| error.to_string().contains("histogram.mean")));
}
