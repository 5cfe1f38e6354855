//! What the fleet costs: over the whole run, and for each token while it is under load.

use serde::{Deserialize, Serialize};
use servesim_actors::trace_window::Tally;
use servesim_scenarios::{Pool, Run, Scenario};
use servesim_sim::Span;

const HOUR: f64 = 3.6e12;

/// Money is in the unit of `price_per_gpu_hour`, and None without it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub gpu_hours: f64,
    pub mean_gpus: f64,
    /// None only in a summary that release 0.1.0 stored.
    pub least_gpus: Option<u32>,
    pub peak_gpus: Option<u32>,
    pub total: Option<f64>,
    pub per_hour: Option<f64>,
    /// The part of `per_hour` that is for host memory and the shared cache, if either has a price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_per_hour: Option<f64>,
    /// Input and output together. This and the next two cover only the time under load.
    pub per_million_tokens: Option<f64>,
    pub per_million_output_tokens: Option<f64>,
    pub gpu_seconds_per_million_tokens: Option<f64>,
    pub whole_run_per_million_tokens: Option<f64>,
    pub whole_run_per_million_output_tokens: Option<f64>,
}

/// What was paid in some time, and the tokens served in it.
#[derive(Clone, Copy)]
struct Bill {
    gpu_hours: f64,
    money: Option<f64>,
    /// The part of it for memory outside the GPUs.
    memory: f64,
    tokens: u64,
    output_tokens: u64,
}

impl Bill {
    /// `billed` is each pool's replica time, in nanoseconds.
    fn new(scenario: &Scenario, (time, billed): (Span, &[u128]), input_tokens: u64, output_tokens: u64) -> Self {
        let gpu_hours = |pool: &Pool| (billed[pool.id.index()] * u128::from(pool.engine.gpus)) as f64 / HOUR;
        let on_hosts = |pool: &Pool| scenario.host_price_per_hour(pool) * billed[pool.id.index()] as f64;
        let memory =
            (scenario.pools().map(on_hosts).sum::<f64>() + scenario.shared_price_per_hour() * time.0 as f64) / HOUR;
        let gpus: Option<f64> = scenario.pools().map(|pool| Some(pool.price_per_gpu_hour? * gpu_hours(pool))).sum();
        Self {
            gpu_hours: scenario.pools().map(gpu_hours).sum(),
            money: gpus.map(|gpus| gpus + memory),
            memory,
            tokens: input_tokens + output_tokens,
            output_tokens,
        }
    }
}

fn per_million(amount: Option<f64>, tokens: u64) -> Option<f64> {
    amount.filter(|_| tokens > 0).map(|amount| amount / (tokens as f64 / 1e6))
}

impl Cost {
    pub fn of(run: &Run) -> Self {
        let (scenario, tally): (_, Tally) = (&run.scenario, run.tallies.iter().sum());
        let (first, last) = (&run.baseline.fleet, &run.last_reading().fleet);
        let billed: Vec<_> = scenario.pools().map(|own| last.pool(own.id).billed - first.pool(own.id).billed).collect();
        let whole = Bill::new(scenario, (run.duration(), &billed), tally.input_tokens, tally.output_tokens);
        let loaded = run.under_load.as_ref().map_or(whole, |output| {
            Bill::new(scenario, (output.time, &output.billed), output.served.input_tokens, output.served.output_tokens)
        });
        let hours = run.duration().0 as f64 / HOUR;
        Self {
            gpu_hours: whole.gpu_hours,
            mean_gpus: if hours > 0.0 { whole.gpu_hours / hours } else { scenario.gpus().into() },
            least_gpus: Some(run.gpu_range.0),
            peak_gpus: Some(run.gpu_range.1),
            total: whole.money,
            per_hour: whole.money.filter(|_| hours > 0.0).map(|money| money / hours),
            memory_per_hour: (whole.memory > 0.0).then(|| whole.memory / hours),
            per_million_tokens: per_million(loaded.money, loaded.tokens),
            per_million_output_tokens: per_million(loaded.money, loaded.output_tokens),
            gpu_seconds_per_million_tokens: per_million(Some(loaded.gpu_hours * 3600.0), loaded.tokens),
            whole_run_per_million_tokens: per_million(whole.money, whole.tokens),
            whole_run_per_million_output_tokens: per_million(whole.money, whole.output_tokens),
        }
    }
}
