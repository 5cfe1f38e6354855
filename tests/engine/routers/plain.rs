//! Whole runs on random traffic, judged by each router's rules written block by block. The judge follows the run's own
//! choices, so any tie-break will do.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{fleet, ids, number, sent};
use crate::random::{self, Dice};
use crate::support::with;

const REPLICAS: usize = 3;

/// Prompts that branch off earlier ones, 100 ms apart.
fn traffic(dice: &mut Dice) -> Vec<Value> {
    let (mut stems, mut next) = (vec![Vec::new()], 0);
    let request = |position: u64| {
        let mut ids: Vec<u64> = dice.pick(&stems);
        let kept = dice.between(0, 24);
        ids.truncate(dice.pick(&[kept, 24, 24]) as usize);
        let own = dice.between(1, 9);
        ids.extend(next..next + own);
        next += own;
        stems.push(ids[..ids.len() - 1].to_vec());
        let prompt = 16 * ids.len() as u64 - dice.between(0, 15);
        sent(100 * position, prompt as u32, 10 * dice.between(0, 20) as u32 + 5, ids)
    };
    (0..80).map(request).collect()
}

/// `costs` is given each request, and what each replica was sent before it. The router must take one of the lowest.
fn judge(routing: Value, changes: Value, rows: &[Value], costs: impl Fn(&Value, &[Vec<&Value>]) -> Vec<f64>) {
    let outcome = fleet(routing, REPLICAS as u32, changes, rows);
    let log = rows.iter().zip(&outcome.logs.requests).map(|(row, request)| {
        let row = with(row.clone(), "first_token_ms", request.first_token.unwrap().millis());
        with(row, "finish_ms", request.finish.millis())
    });
    let (log, mut sent) = (log.collect::<Vec<_>>(), vec![Vec::new(); REPLICAS]);
    for (row, replica) in log.iter().zip(outcome.replicas()) {
        let costs = costs(row, &sent);
        assert!(costs.iter().all(|cost| costs[replica as usize] <= cost + 1e-9), "{row} went to {replica}: {costs:?}");
        sent[replica as usize].push(row);
    }
}

fn unfinished<'a>(row: &Value, earlier: &[&'a Value]) -> Vec<&'a Value> {
    earlier.iter().copied().filter(|other| number(other, "finish_ms") > number(row, "timestamp")).collect()
}

/// No id follows two different prefixes, so an id names a whole prefix.
fn full_blocks(row: &Value) -> BTreeSet<u64> {
    ids(row).into_iter().take(number(row, "input_length") as usize / 16).collect()
}

/// The prompt's blocks that were prefilled by its arrival, if nothing is evicted.
pub fn overlap(row: &Value, earlier: &[&Value]) -> usize {
    let done = earlier.iter().filter(|other| number(other, "first_token_ms") <= number(row, "timestamp"));
    full_blocks(row).intersection(&done.flat_map(|other| full_blocks(other)).collect()).count()
}

#[test]
fn dynamo_takes_the_lowest_cost() {
    random::for_seeds(6, |dice| {
        let (credit, scale, each) = (dice.pick(&[0.5, 1.0, 1.5]), dice.pick(&[1.0, 4.0]), dice.pick(&[0.0, 2.0]));
        let routing = json!({"dynamo_kv": {
            "overlap_score_credit": credit, "prefill_load_scale": scale, "decode_active_request_weight": each,
        }});
        // Prefills outlast the gap between arrivals, and no step ends at one.
        let timing = json!({"timing.linear": {"step": "10.0019ms", "prefill_step": "120.0137ms"}});
        let cost = |row: &Value, earlier: &[&Value]| {
            let (active, now) = (unfinished(row, earlier), number(row, "timestamp"));
            let prefilling = active.iter().filter(|other| number(other, "first_token_ms") > now);
            let backlog: f64 =
                prefilling.map(|other| number(other, "input_length") - 16.0 * overlap(other, earlier) as f64).sum();
            let prefill = (backlog + number(row, "input_length")) / 16.0 - credit * overlap(row, earlier) as f64;
            let held: BTreeSet<_> = active.iter().chain([&row]).flat_map(|other| full_blocks(other)).collect();
            scale * prefill.max(0.0) + held.len() as f64 + each * active.len() as f64
        };
        let changes = with(timing, "engine.num_gpu_blocks_override", 20_000);
        judge(routing, changes, &traffic(dice), |row, sent| sent.iter().map(|own| cost(row, own)).collect());
    });
}

/// A prompt's blocks in llm-d's picker. Each is its last hash id and its end, since a last, partial block counts too.
fn picker_blocks(row: &Value, most_tokens: usize) -> Vec<(u64, usize)> {
    let (ids, tokens) = (ids(row), (number(row, "input_length") as usize).min(most_tokens));
    let ends = (0..tokens).step_by(64).map(|start| tokens.min(start + 64));
    ends.map(|end| (ids[(end - 1) / 16], end)).collect()
}

#[test]
fn llm_d_scores_prefixes_by_an_lru_of_its_own_sends() {
    random::for_seeds(10, |dice| {
        let (capacity, most_tokens) = (dice.pick(&[3, 12, 40]), dice.pick(&[256, 4096]));
        let routing = json!({"llm_d": {
            "scorers": {"prefix-cache-scorer": 3, "active-request-scorer": 2},
            "autoTune": false, "lruCapacityPerServer": capacity, "maxPrefixTokensToMatch": most_tokens,
        }});
        let index = |earlier: &Vec<&Value>| {
            let mut list = Vec::new();
            for block in earlier.iter().flat_map(|row| picker_blocks(row, most_tokens)) {
                list.retain(|known| *known != block);
                list.insert(0, block);
                list.truncate(capacity);
            }
            list
        };
        judge(routing, json!({"engine.num_gpu_blocks_override": 20_000}), &traffic(dice), |row, sent| {
            let (lists, blocks): (Vec<_>, _) = (sent.iter().map(index).collect(), picker_blocks(row, most_tokens));
            let known: Vec<_> = blocks.iter().take_while(|block| lists.iter().any(|own| own.contains(block))).collect();
            let loads: Vec<_> = sent.iter().map(|own| unfinished(row, own).len() as f64).collect();
            let most = loads.iter().copied().fold(1.0, f64::max);
            let share =
                |list: &Vec<_>| known.iter().filter(|own| list.contains(**own)).count() as f64 / blocks.len() as f64;
            lists.iter().zip(&loads).map(|(list, load)| -3.0 * share(list) - 2.0 * (1.0 - load / most)).collect()
        });
    });
}
