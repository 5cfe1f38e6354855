//! The invariants of every run, checked on random scenarios that combine all policies.
//!
//! A run that ends has drained, and the engine itself then asserts that no block and no request is left on any replica.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use servesim_actors::protocol::{CacheChange, Metric, Outcome as Fate, RequestRecord, StageTimes};
use servesim_actors::window_device::{Cell, Entity};
use servesim_sim::Span;

use crate::random::{self, Dice};
use crate::support::{Outcome, Watch, assert_same, try_run};

fn requests_are_conserved(outcome: &Outcome, scenario: &Value, rows: usize) {
    let asked = |own: &Value| own["requests"].as_u64().unwrap_or(rows as u64) * own["scale"].as_u64().unwrap_or(1);
    let expected: u64 =
        scenario["workloads"].as_object().unwrap().values().filter(|own| own.is_object()).map(asked).sum();
    let (requests, counts) = (&outcome.logs.requests, &outcome.summary.traffic.requests);
    assert_eq!(requests.len() as u64, expected);
    assert!(requests.is_sorted_by(|a, b| a.index < b.index), "a request ended twice");
    assert_eq!(counts.completed + counts.rejected + counts.aborted + counts.warm_up, requests.len() as u64);

    let grid = &outcome.run.windows.grid;
    let ended: Cell = (0..grid.bands()).flat_map(|band| grid.row(Entity::Band(band), Metric::E2e)).sum();
    assert_eq!((ended.events, ended.errors), (counts.arrived, counts.rejected + counts.aborted));
    assert_eq!(outcome.run.readings.len(), grid.windows() + 1);
}

fn tokens_are_conserved(outcome: &Outcome) {
    let (traffic, measured) =
        (&outcome.summary.traffic, || outcome.logs.requests.iter().filter(|request| request.measured));
    let completed = measured().filter(|request| request.outcome == Fate::Completed);
    assert_eq!(traffic.tokens.output, completed.map(|request| u64::from(request.output_tokens)).sum::<u64>());
    let (chunks, tokens) =
        (traffic.ttft_ms.count + traffic.itl_ms.count, measured().map(|own| u64::from(own.output_tokens)).sum());
    assert!((chunks..=chunks * u64::from(1 + outcome.run.scenario.serve.engine.drafts())).contains(&tokens));
    let reloaded = traffic.tokens.cached_on_host + traffic.tokens.cached_in_shared.unwrap_or(0);
    assert!(reloaded <= traffic.tokens.cached && traffic.tokens.cached <= traffic.tokens.input);
}

fn time_is_accounted_for(request: &RequestRecord) {
    let total = |times: &StageTimes| times.0.iter().fold(Span::ZERO, |total, time| total + *time);
    assert!(request.output_tokens <= request.view.max_tokens);
    assert_eq!(request.first_token.is_some(), request.output_tokens > 0);
    assert!(request.queued <= request.ttft().unwrap_or_default().min(request.stages.queued()));
    if request.outcome == Fate::Completed {
        assert_eq!(request.e2e(), total(&request.stages));
    }
}

fn steps_keep_to_their_limits(outcome: &Outcome) {
    let mut ends = BTreeMap::new();
    for step in &outcome.logs.steps {
        let pool = outcome.run.scenario.pool(outcome.run.pools[step.replica.index()]);
        let settings = &pool.settings;
        let tokens = if settings.sglang.is_none() { step.shape.tokens() } else { step.shape.prefill_tokens };
        assert!(
            tokens <= settings.max_num_batched_tokens
                || (settings.sglang.is_some() && !settings.enable_chunked_prefill)
        );
        assert!((1..=settings.max_num_seqs as usize).contains(&step.scheduled.len()));
        assert!(step.free_blocks < settings.num_gpu_blocks);
        assert!(step.preempted.is_empty() || !settings.reserve_max_tokens);
        let ends: &mut Vec<_> = ends.entry((step.replica, step.rank)).or_default();
        let in_the_pipeline = ends.iter().rev().take_while(|end| **end > step.start).count();
        assert!(in_the_pipeline < settings.pipeline_parallel_size as usize, "a stage runs two steps at once");
        ends.push(step.end);
    }
}

/// A block is removed only where it is stored, and no replica caches more blocks than it has.
fn caches_add_up(outcome: &Outcome) {
    let (mut copies, mut cached) = (HashMap::new(), HashMap::new());
    let most = outcome.run.scenario.pools().map(|pool| pool.engine.usable_blocks()).max().unwrap();
    for (replica, change) in &outcome.logs.cache {
        let (key, blocks, sign) = match change {
            CacheChange::Stored { key, blocks, .. } => (key, blocks, 1),
            CacheChange::Removed { key, blocks } => (key, blocks, -1),
        };
        for block in blocks.clone() {
            for count in [copies.entry((replica, key, block)).or_insert(0), cached.entry(replica).or_insert(0)] {
                *count += sign;
                assert!((0..=i64::from(most)).contains(count));
            }
        }
    }
}

fn figures_are_possible(Outcome { summary, run, .. }: &Outcome) {
    let ascend = |figures: &[f64]| assert!(figures.is_sorted_by(|a, b| *a <= b * (1.0 + 1e-9)), "{figures:?}");
    for (pool, used) in run.scenario.pools().zip([&summary.kv.serve].into_iter().chain(&summary.kv.prefill)) {
        ascend(&[0.0, used.mean_use, used.peak_use, 1.0]);
        ascend(&[0.0, used.mean_running, pool.engine.slots().into()]);
    }
    let cost = &summary.cost;
    ascend(&[cost.least_gpus.unwrap().into(), cost.mean_gpus, cost.peak_gpus.unwrap().into()]);
    for traffic in summary.workloads.values().chain([&summary.traffic]) {
        ascend(&[0.0, traffic.hit_ratio, 1.0]);
        for rates in [traffic.throughput, traffic.whole_run_throughput.unwrap()] {
            ascend(&[0.0, rates.goodput_per_s, rates.requests_per_s, f64::MAX]);
        }
        ascend(&[traffic.under_load_s.unwrap_or(0.0), summary.duration_s]);
        for stats in Metric::ALL.map(|metric| traffic.latency(metric)) {
            ascend(&[0.0, stats.p50, stats.p90, stats.p95, stats.p99, stats.max]);
            ascend(&[0.0, stats.mean, stats.max]);
        }
    }
    let served = run.under_load.iter().map(|output| output.served.output_tokens);
    assert!(served.sum::<u64>() <= run.last_reading().flow.output_tokens || run.last_reading().flow.failed > 0);
}

fn shortcuts_change_nothing(fast: &Outcome, stepwise: &Outcome) {
    assert_same("requests", &fast.logs.requests, &stepwise.logs.requests);
    assert_same("readings", &fast.run.readings, &stepwise.run.readings);
    assert_eq!(fast.summary, stepwise.summary);
    assert!(fast.run.windows == stepwise.run.windows);
}

fn check_fleet((scenario, rows): (Value, Vec<Value>)) -> Option<Outcome> {
    let fast = match try_run(&scenario, &rows, Watch::Requests) {
        Err(error) if error.blamed_key() == Some("warmup") || random::is_livelock(&error) => return None,
        done => done.unwrap_or_else(|error| panic!("{error}\n{scenario}")),
    };
    let stepwise = try_run(&scenario, &rows, Watch::StepsAndCaches).unwrap();
    requests_are_conserved(&fast, &scenario, rows.len());
    tokens_are_conserved(&fast);
    figures_are_possible(&fast);
    fast.logs.requests.iter().for_each(time_is_accounted_for);
    steps_keep_to_their_limits(&stepwise);
    caches_add_up(&stepwise);
    shortcuts_change_nothing(&fast, &stepwise);
    Some(fast)
}

#[test]
fn random_fleets_keep_every_invariant_without_ids() {
    let mut cached = 0;
    random::for_seeds(150, |dice| {
        cached += check_fleet(dice.fleet_from_logs()).map_or(0, |outcome| outcome.summary.traffic.tokens.cached);
    });
    assert!(cached > 0);
}

#[test]
fn random_fleets_keep_every_invariant() {
    check_fleets(Dice::fleet);
}

#[test]
fn random_fleets_of_any_layout_keep_every_invariant() {
    check_fleets(Dice::fleet_of_any_layout);
}

/// In this fleet, blocks of two sizes leave a prompt's last block uncached until its answer has begun.
#[test]
fn a_prompt_block_that_is_cached_late_is_the_same_copy_with_the_shortcuts() {
    random::with_seed(2981, |dice| {
        let outcome = check_fleet(dice.fleet_of_any_layout()).unwrap();
        let groups = &outcome.run.scenario.serve.engine.kv.groups;
        assert!(groups.iter().any(|group| group.block_size != groups[0].block_size), "the seed draws another fleet");
    });
}

#[test]
fn random_fleets_with_deployable_policies_keep_every_invariant() {
    check_fleets(Dice::deployable_fleet);
}

#[test]
fn random_fleets_with_scaled_traffic_spares_and_finer_slos_keep_every_invariant() {
    check_fleets(Dice::planned_fleet);
}

#[test]
fn random_sglang_fleets_keep_every_invariant() {
    let mut seen = [0; 4];
    random::for_seeds(400, |dice| {
        let Some(Outcome { summary, .. }) = check_fleet(dice.sglang_fleet()) else { return };
        let traffic = summary.traffic;
        let counts = [traffic.requests.aborted, traffic.requests.retries, traffic.preemptions, traffic.tokens.cached];
        seen.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    });
    assert!(!seen.contains(&0), "the scenarios are too tame to test anything: {seen:?}");
}

/// In this fleet, one replica's pass drops a request, and its client goes to an earlier replica in the same instant.
#[test]
fn an_arrival_that_a_pass_causes_comes_after_the_earlier_passes_of_a_stretch() {
    random::with_seed(11_424, |dice| {
        let outcome = check_fleet(dice.sglang_fleet()).unwrap();
        assert!(outcome.logs.requests.iter().any(|own| own.ran_out_of_memory), "the seed draws another fleet");
    });
}

fn check_fleets(draw: fn(&mut Dice) -> (Value, Vec<Value>)) {
    let mut seen = [0; 5];
    random::for_seeds(300, |dice| {
        let Some(Outcome { summary, .. }) = check_fleet(draw(dice)) else { return };
        let (requests, tokens) = (summary.traffic.requests, summary.traffic.tokens);
        let counts =
            [requests.rejected, requests.aborted, requests.retries, summary.traffic.preemptions, tokens.cached_on_host];
        seen.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    });
    assert!(!seen.contains(&0), "the scenarios are too tame to test anything: {seen:?}");
}
