//! What a reader must know of a comparison as a whole.

use std::collections::BTreeSet;

use servesim_scenarios::spec::SchedulingPolicy;

use super::conditions::Conditions;
use super::{Evidence, Variant};

pub(super) fn of(variants: &[Variant], conditions: &Conditions, evidence: Evidence, seeds: usize) -> Vec<String> {
    let mut notes = vec![match evidence {
        Evidence::NothingRandom => {
            "Nothing here is random, so one run of each variant is enough. Other traffic may rank them differently."
                .into()
        }
        Evidence::OneSeed => "With one seed, any difference may be chance. Add --seeds 10 to measure the noise.".into(),
        Evidence::Intervals => format!(
            "Each change is a 95% confidence interval, paired over {seeds} seeds. \"noise\" means that the interval \
             includes zero."
        ),
    }];
    if conditions.is_closed_loop() {
        notes.push(
            "In a closed loop, a faster variant gets more requests, so compare goodput as well as latency.".into(),
        );
    }
    let (baseline, summaries) = (&variants[0].summary, || variants.iter().map(|variant| &variant.summary));
    let mixes_gpus = summaries().any(|own| own.deployment.serve.gpu != baseline.deployment.serve.gpu);
    if mixes_gpus && summaries().any(|own| own.cost.total.is_none()) {
        notes.push("Without `price_per_gpu_hour`, all GPU types count as equally expensive.".into());
    }
    if summaries().any(|own| own.deployment.model != baseline.deployment.model) {
        notes.push("The models differ, and this comparison ignores the quality of their answers.".into());
    }
    notes.extend(free_memory(variants));
    notes.extend(no_prefix(variants));
    let orders_by_priority =
        |own: &Variant| own.scenario.pools().any(|pool| pool.settings.scheduling_policy == SchedulingPolicy::Priority);
    if variants.iter().any(|own| orders_by_priority(own) && !own.has_priorities) {
        notes.push("`scheduling_policy: priority` has no effect, as no request has a `priority`.".into());
    }
    notes.extend((1..variants.len()).filter_map(|position| duplicate(&variants[position], &variants[..position])));
    notes
}

fn free_memory(variants: &[Variant]) -> Option<String> {
    let memory = |own: &Variant| {
        let cache = &own.scenario.spec.cache;
        (cache.host_size, cache.shared().map(|shared| shared.size))
    };
    let keys: BTreeSet<_> = variants.iter().flat_map(|own| own.scenario.missing_memory_prices()).collect();
    let keys: Vec<_> = keys.into_iter().map(|key| format!("`{key}`")).collect();
    (!keys.is_empty() && variants.iter().any(|own| memory(own) != memory(&variants[0])))
        .then(|| format!("Without {}, cache memory outside the GPUs counts as free.", keys.join(" and ")))
}

/// A note on cache-aware routers that got no hit. They still balance load, so a single run does not warn about this.
fn no_prefix(variants: &[Variant]) -> Option<String> {
    let finds_none = |Variant { scenario, summary, .. }: &Variant| {
        let pool = scenario.prefill.as_ref().unwrap_or(&scenario.serve);
        let router = scenario.routing_of(pool).filter(|own| own.follows_prefixes() && scenario.has_choice(pool))?;
        (pool.settings.enable_prefix_caching && summary.traffic.tokens.cached == 0)
            .then(|| format!("`{}`", router.key()))
    };
    let routers: Vec<_> = variants.iter().filter_map(finds_none).collect::<BTreeSet<_>>().into_iter().collect();
    (!routers.is_empty()).then(|| {
        format!(
            "No request hits a cache under {}: with no prefix to follow, a router only balances load.",
            routers.join(" or ")
        )
    })
}

fn duplicate(variant: &Variant, earlier: &[Variant]) -> Option<String> {
    let (name, own) = (&variant.name, &variant.summary);
    if let Some(duplicate) = earlier.iter().find(|other| other.summary.fingerprint == own.fingerprint) {
        return Some(format!("`{name}` has the same settings as `{}`.", duplicate.name));
    }
    let values = |of: &Variant| of.figures.values().map(|figure| figure.value).collect::<Vec<_>>();
    let duplicate =
        earlier.iter().find(|other| other.summary.traffic == own.traffic && values(other) == values(variant))?;
    Some(format!(
        "`{name}` gives the same results as `{}`: its changes have no effect on this traffic.",
        duplicate.name
    ))
}
