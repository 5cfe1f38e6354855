//! Checks `size` against long runs of random scenarios, which are written far too short to show their load.

use std::sync::Arc;

use serde_json::{Value, json};
use servesim_reports::Summary;
use servesim_reports::study::size::{self, Goal, Trial};
use servesim_scenarios::{Document, Runners};

use crate::random::{self, Dice};
use crate::support::{assert_near, runners};

/// The long run is on a seed that `size` has not seen, so it may exceed a bound by chance, but not by this factor.
const CHANCE: f64 = 1.5;
const LONG_RUN_REQUESTS: f64 = 40_000.0;

struct Case {
    document: Document,
    /// Conversations a second, of each workload.
    rates: Vec<(&'static str, f64)>,
    turns: f64,
    _folder: tempfile::TempDir,
}

fn draw(dice: &mut Dice) -> Case {
    let folder = tempfile::tempdir().unwrap();
    let lengths = (0..50).map(|_| format!("{},{}\n", dice.between(20, 400), dice.between(2, 60)));
    std::fs::write(
        folder.path().join("lengths.csv"),
        "input_tokens,output_tokens\n".to_owned() + &lengths.collect::<String>(),
    )
    .unwrap();
    std::fs::write(folder.path().join("once.csv"), "timestamp_ms,input_tokens,output_tokens\n0,16,2\n").unwrap();

    let (turns, mut workloads, mut rates) = (dice.pick(&[1, 1, 3, 6]), json!({}), Vec::new());
    for name in ["a", "b"].into_iter().take(dice.between(1, 2) as usize) {
        let rate = dice.between(20, 120) as f64 / f64::from(turns);
        let mut workload = json!({"rate": rate, "arrivals": dice.pick(&["poisson", "poisson", "constant"])});
        if turns == 1 && dice.chance(0.4) {
            workload["trace"] = "lengths.csv".into();
        } else {
            let (end, length) = dice.pick(&[("requests", json!(60)), ("duration", json!("3s"))]);
            workload[end] = length;
            workload["input_tokens"] = json!({"uniform": {"min": 10, "max": dice.between(50, 300)}});
            workload["output_tokens"] = json!({"uniform": {"min": 2, "max": dice.between(10, 80)}});
            workload["turns"] = turns.into();
            workload["think_time"] = json!({"exponential": {"mean": dice.pick(&["1s", "10s"])}});
        }
        workloads[name] = workload;
        rates.push((name, rate));
    }
    if dice.chance(0.3) {
        workloads["once"] = json!({"trace": "once.csv"});
    }
    let (bound, limit) =
        dice.pick(&[("ttft_p99", "300ms"), ("ttft_p99", "20s"), ("tpot_p99", "100ms"), ("e2e_p90", "3s")]);
    let scenario = json!({
        "engine": {"num_gpu_blocks_override": dice.between(300, 2000), "max_num_seqs": dice.pick(&[8, 32, 256])},
        "timing": {"linear": {"step": "8ms", "prefill_token": dice.pick(&["20us", "100us"]), "decode_request": "200us"}},
        "cluster": {"routing": dice.pick(&["round_robin", "least_loaded", "session_affinity", "prefix_aware"])},
        "workloads": workloads,
        "slo": {bound: limit},
    });
    let document = Document::parse(&scenario.to_string(), folder.path().join("scenario.yaml")).unwrap();
    Case { document, rates, turns: turns.into(), _folder: folder }
}

fn run(runners: &Runners, document: &Document, settings: impl IntoIterator<Item = (String, Value)>) -> Summary {
    let document =
        settings.into_iter().fold(document.clone(), |changed, (key, value)| changed.with(&key, value).unwrap());
    Summary::of(&runners.host().run_once(&Arc::new(document.resolve().unwrap()), Vec::new()).unwrap())
}

impl Case {
    /// The largest share of a bound that is used in the second half of a long run. It uses none of `size`'s
    /// conclusions: a growing queue shows in the bound on the mean queue time that is added here.
    fn sustained_strain(&self, runners: &Runners, replicas: u32, load: f64) -> f64 {
        let requests_per_s: f64 = self.rates.iter().map(|(_, rate)| rate * load * self.turns).sum();
        let seconds = (LONG_RUN_REQUESTS / requests_per_s).max(100.0 * self.turns);
        let mut settings = vec![
            ("cluster.replicas".to_owned(), json!(replicas)),
            ("seed".into(), json!(99)),
            ("warmup".into(), json!(format!("{:.0}s", seconds / 2.0))),
            ("slo.queue_mean".into(), json!("20s")),
        ];
        for (name, rate) in &self.rates {
            let repeats = self.document.get(&format!("workloads.{name}.trace")).is_some();
            let own = [
                ("rate", json!(rate * load)),
                ("requests", Value::Null),
                ("duration", json!(format!("{seconds:.0}s"))),
                ("repeat", json!(repeats)),
            ];
            settings.extend(own.map(|(key, value)| (format!("workloads.{name}.{key}"), value)));
        }
        let summary = run(runners, &self.document, settings);
        let own = self.rates.iter().map(|(name, _)| &summary.workloads[*name].throughput);
        let keeps_up = own.map(|served| served.requests_per_s).sum::<f64>() > 0.96 * requests_per_s;
        let strains = summary.traffic.slo.checks.iter().map(|check| check.strain());
        strains.fold(if keeps_up && !summary.is_overloaded() { 0.0 } else { f64::INFINITY }, f64::max)
    }

    fn assert_reproducible(&self, runners: &Runners, trial: &Trial) {
        assert_eq!(run(runners, &self.document, trial.settings.clone()).traffic.slo.checks, trial.checks);
        let offered = self.rates.iter().map(|(_, rate)| rate * self.turns * trial.load.factor).sum();
        assert_near(trial.load.requests_per_s.unwrap(), offered, 0.02);
    }
}

#[test]
fn a_sized_fleet_meets_the_slo_under_sustained_load_and_is_not_much_too_large() {
    let runners = runners();
    random::for_seeds(6, |dice| {
        let case = draw(dice);
        let (sizing, _) = size::search(&case.document, Goal::Cheapest { max_replicas: 64 }, 2, &runners).unwrap();
        let (best, headroom) = (sizing.best.unwrap(), sizing.headroom.unwrap());
        for trial in [&best, &headroom] {
            case.assert_reproducible(&runners, trial);
            let strain = case.sustained_strain(&runners, best.replicas, trial.load.factor);
            assert!(strain < CHANCE, "{strain} times a bound with {:?}", trial.settings);
        }
        if let Some(fewer @ 1..) = best.replicas.checked_sub(2.max(best.replicas / 4)) {
            let written = run(&runners, &case.document, [("cluster.replicas".to_owned(), json!(fewer))]);
            let misses = !written.traffic.slo.met || case.sustained_strain(&runners, fewer, 1.0) > 1.0 / CHANCE;
            assert!(misses, "{} replicas, though {fewer} meet the SLO easily", best.replicas);
        }
    });
}
