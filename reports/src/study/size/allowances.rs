//! When a run may be stopped early: only once it can no longer meet the SLO, whatever happens next.
//!
//! An *allowance* is the number of bad samples that a run can afford, computed from the most samples that the whole run
//! can have. A run that loses requests has fewer samples, and so can afford even fewer bad ones.

use servesim_actors::protocol::Metric;
use servesim_scenarios::spec::{Bound, Clause, Slo, Statistic};
use servesim_scenarios::traffic::Volume;
use servesim_scenarios::{Allowance, Scenario};

/// Allowances are multiplied by this, so that near misses run to their end and can show how near they came.
const ALLOWANCE_FACTOR: f64 = 2.0;
/// A mean is sure to miss its limit once more than one sample in k is above k times that limit. These are the values of
/// k.
const MULTIPLES: [u64; 3] = [4, 32, 256];

pub fn of(scenario: &Scenario, volumes: &[Option<Volume>]) -> Vec<Allowance> {
    let all = volumes.iter().try_fold(Volume::default(), |all, own| {
        own.map(|own| Volume {
            requests: all.requests + own.requests,
            output_tokens: all.output_tokens + own.output_tokens,
        })
    });
    let bands = |workload, lengths| {
        let within = scenario.bands.within(workload, &lengths);
        Vec::from_iter((0..scenario.bands.count()).map(|band| within.contains(&band)))
    };
    let on_latency = |slo: &Option<Slo>, workload, volume| -> Vec<Allowance> {
        let clauses = slo.iter().flat_map(Slo::clauses);
        clauses.flat_map(|Clause { bound, lengths }| on_bound(&bound, &bands(workload, lengths), volume)).collect()
    };
    let mut allowances = on_latency(&scenario.spec.slo, None, all);
    for (position, (workload, volume)) in scenario.workloads.iter().zip(volumes).enumerate() {
        allowances.extend(on_latency(&workload.spec.slo, Some(position), *volume));
        // Without an SLO of its own, a workload may use up the failures allowed to all.
        let among = if workload.spec.slo.is_some() { *volume } else { all };
        let share = scenario.slo_of(workload).map_or(0.0, |slo| slo.max_failed_share);
        let failures = samples(share, among.map(|volume| volume.requests));
        let bands = bands(Some(position), Clause::ANY_LENGTH);
        allowances.extend(failures.map(|samples| Allowance { above: None, bands, samples }));
    }
    allowances
}

fn on_bound(bound: &Bound, bands: &[bool], volume: Option<Volume>) -> Vec<Allowance> {
    let most = volume.map(|volume| if bound.metric == Metric::Itl { volume.output_tokens } else { volume.requests });
    let shares = match bound.statistic {
        Statistic::Max => vec![(1, 0.0)],
        Statistic::Percentile(percent) => vec![(1, 1.0 - percent / 100.0)],
        Statistic::Mean => MULTIPLES.map(|multiple| (multiple, 1.0 / multiple as f64)).to_vec(),
    };
    let allowance = |(multiple, share)| {
        Some(Allowance {
            above: Some((bound.metric, bound.limit * multiple)),
            bands: bands.to_vec(),
            samples: samples(share, most)?,
        })
    };
    shares.into_iter().filter_map(allowance).collect()
}

/// The allowance for a share of the samples. None if their number is unknown.
fn samples(share: f64, of_at_most: Option<u64>) -> Option<u64> {
    if share == 0.0 { Some(0) } else { of_at_most.map(|most| (ALLOWANCE_FACTOR * share * most as f64).ceil() as u64) }
}
