//! Which variant to choose, if any.
//!
//! Variants are ruled out step by step. The winner runs under the baseline's conditions, serves the most requests,
//! meets the SLO, keeps up, costs least and is fastest, in that order. Cost counts only under an SLO, because nothing
//! else says what is fast enough.

use std::collections::BTreeSet;

use serde::Serialize;

use super::paired::{Change, Direction, Scale, mean};
use super::seed_result::{SeedResult, series};
use super::{Evidence, Figure, Variant};
use crate::text::{self, percent};

/// A smaller lead decides nothing, however certain it is.
const SMALLEST_LEAD: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Decision {
    /// A variant's name. None if none meets the SLO and keeps up, or the best cannot be told apart.
    pub winner: Option<String>,
    pub sentence: String,
    /// For each variant that could not win whatever its latencies, a sentence that says why.
    pub set_aside: Vec<String>,
}

/// A value to rank by, where lower is better.
struct Criterion {
    value: fn(&SeedResult) -> Option<f64>,
    show: fn(f64) -> String,
    /// Why the best variant wins. It follows the word "it".
    reason: &'static str,
    /// Describes the variants that remain after this criterion.
    leaders: &'static str,
}

const PRICE: Criterion = Criterion {
    value: |run| run.figure(Figure::CostPerHour),
    show: text::figure,
    reason: "costs least per hour",
    leaders: "of the cheapest that meet the SLO",
};
const GPUS: Criterion =
    Criterion { value: |run| Some(run.mean_gpus), reason: "uses the fewest GPUs on average", ..PRICE };
const HEADROOM: Criterion = Criterion {
    value: |run| run.tightest_bound,
    show: |share| format!("{} to spare", percent(1.0 - share)),
    reason: "stays furthest below its latency limits",
    leaders: "of those that lead on cost and headroom",
};
const LATENCY: Criterion = Criterion {
    value: |run| run.figure(Figure::E2eP99),
    show: text::duration,
    reason: "has the lowest E2E p99",
    leaders: "of the fastest",
};

impl Decision {
    pub(super) fn of(variants: &[Variant], evidence: Evidence) -> Self {
        let (comparable, unlike): (Vec<_>, Vec<_>) =
            variants.iter().partition(|variant| variant.unlike_baseline.is_empty());
        let mut set_aside: Vec<_> = unlike.into_iter().map(not_ranked).collect();
        if comparable.len() < 2 {
            let sentence =
                "No winner: no variant has the baseline's traffic, SLO and failures, so none is ranked.".into();
            return Self { winner: None, sentence, set_aside };
        }

        let mut remaining = Vec::new();
        for variant in &comparable {
            match comparable.iter().find(|other| serves_less(variant, other) && !may_be_chance(variant, other)) {
                Some(other) => set_aside.push(shortfall(variant, other)),
                None => remaining.push(*variant),
            }
        }
        let (winner, sentence) = match choose(remaining, &comparable) {
            Ok((winner, reason)) => {
                let wins = if evidence == Evidence::OneSeed { "leads on this seed" } else { "wins" };
                (Some(winner.name.clone()), format!("`{}` {wins}: {reason}.", winner.name))
            }
            Err(reason) => (None, format!("No winner: {reason}.")),
        };
        Self { winner, sentence, set_aside }
    }
}

/// The winner and the reason, or why there is no winner. `remaining` are the `comparable` variants that serve the most.
fn choose<'a>(mut remaining: Vec<&'a Variant>, comparable: &[&Variant]) -> Result<(&'a Variant, String), String> {
    if remaining.iter().all(|variant| total(variant, |run| run.requests.completed) == 0) {
        return Err("no request completed".into());
    }
    let has_slo = comparable[0].slo_met_seeds.is_some();
    let mut reason = "it serves the most requests in full".to_owned();
    if has_slo {
        if !remaining.iter().any(|variant| meets_slo(variant)) {
            return Err(none_meets_slo(&remaining, comparable));
        }
        remaining.retain(|variant| meets_slo(variant));
        reason = match comparable.iter().filter(|variant| meets_slo(variant)).count() {
            1 => format!("it alone meets the SLO{}", on_every_seed(comparable[0])),
            _ => format!("of those that meet the SLO, {reason}"),
        };
    }
    let mut among = if has_slo { "of those that meet the SLO" } else { "ignoring cost, as there is no SLO" };
    if remaining.iter().all(|variant| variant.is_overloaded()) {
        let who = if remaining.len() == comparable.len() {
            "no variant keeps".into()
        } else {
            format!("{} would not keep", names(&remaining))
        };
        return Err(format!("{who} up with the traffic"));
    }
    if remaining.iter().any(|variant| variant.is_overloaded()) {
        remaining.retain(|variant| !variant.is_overloaded());
        reason = format!("{among}, it alone keeps up with the traffic");
        among = if has_slo { "of those that meet the SLO and keep up" } else { "of those that keep up" };
    }

    let cost = if remaining.iter().all(|variant| PRICE.mean(variant).is_some()) { PRICE } else { GPUS };
    let criteria = if has_slo { vec![cost, HEADROOM, LATENCY] } else { vec![LATENCY] };
    for criterion in criteria {
        let Some(ranked) = criterion.rank(&remaining).filter(|ranked| ranked.len() > 1) else { continue };
        let [best, next] = [0, 1].map(|place| (criterion.show)(mean(&ranked[place].1)));
        reason = format!("{among}, it {} ({best}, against {next} for `{}`)", criterion.reason, ranked[1].0.name);
        remaining =
            ranked.iter().filter(|(_, own)| !is_behind(own, &ranked[0].1)).map(|(variant, _)| *variant).collect();
        if remaining.len() < ranked.len() {
            among = criterion.leaders;
        }
    }
    match remaining[..] {
        [winner] => match comparable.iter().find(|other| serves_less(winner, other)) {
            Some(other) => Err(format!(
                "`{}` is ahead, but on these seeds it dropped or cut short more than `{}`",
                winner.name, other.name
            )),
            None => Ok((winner, reason)),
        },
        _ => {
            let meet = if has_slo { " meet the SLO, and" } else { "" };
            let noise = if comparable[0].results.len() > 1 { "within the noise or " } else { "" };
            Err(format!("{}{meet} are tied: their differences are {noise}under 1%", names(&remaining)))
        }
    }
}

impl Criterion {
    fn mean(&self, variant: &Variant) -> Option<f64> {
        series(&variant.results, self.value).as_deref().map(mean)
    }

    /// Each with its value on every seed, best first. None if any lacks one.
    fn rank<'a>(&self, remaining: &[&'a Variant]) -> Option<Vec<(&'a Variant, Vec<f64>)>> {
        let measured = remaining.iter().map(|variant| Some((*variant, series(&variant.results, self.value)?)));
        let mut ranked: Vec<_> = measured.collect::<Option<_>>()?;
        ranked.sort_by(|(_, a), (_, b)| mean(a).total_cmp(&mean(b)));
        Some(ranked)
    }
}

fn is_behind(own: &[f64], best: &[f64]) -> bool {
    let change = Change::between(best, own, Scale::Relative);
    change.reading == Direction::Higher && change.relative.is_none_or(|lead| lead >= SMALLEST_LEAD)
}

fn meets_slo(variant: &Variant) -> bool {
    variant.slo_met_seeds == Some(variant.results.len())
}

fn on_every_seed(variant: &Variant) -> &'static str {
    if variant.results.len() > 1 { " on every seed" } else { "" }
}

fn none_meets_slo(remaining: &[&Variant], comparable: &[&Variant]) -> String {
    let seeds = on_every_seed(comparable[0]);
    let shedding: Vec<_> = comparable.iter().copied().filter(|variant| meets_slo(variant)).collect();
    if !shedding.is_empty() {
        return format!(
            "the SLO is met{seeds} only by dropping requests or cutting answers short, as in {}",
            names(&shedding)
        );
    }
    let closest = HEADROOM.rank(remaining).map(|ranked| (ranked[0].0, mean(&ranked[0].1)));
    let closest = closest.filter(|(_, share)| *share > 1.0).and_then(|(variant, _)| {
        let checks = variant.results.iter().flat_map(|run| &run.checks).filter(|check| check.is_latency());
        let worst = checks.max_by(|a, b| a.strain().total_cmp(&b.strain()))?;
        let seed = if variant.results.len() > 1 { " on its worst seed" } else { "" };
        Some(format!("; `{}` comes closest, with {}{seed}", variant.name, worst.describe()))
    });
    format!("no variant meets the SLO{seeds}{}", closest.unwrap_or_default())
}

fn total(variant: &Variant, count: fn(&SeedResult) -> u64) -> u64 {
    variant.results.iter().map(count).sum()
}

/// The unserved requests of all seeds, and their share.
fn unserved(variant: &Variant) -> (u64, f64) {
    let count = total(variant, SeedResult::unserved);
    (count, count as f64 / total(variant, |run| run.requests.arrived).max(1) as f64)
}

/// Whether `variant` fails more requests than `other`, or cuts as many answers short and delivers fewer tokens.
fn serves_less(variant: &Variant, other: &Variant) -> bool {
    let ((count, share), (other_count, other_share)) = (unserved(variant), unserved(other));
    if count != other_count {
        return count > other_count && share > other_share;
    }
    let output = |variant| total(variant, |run| run.output_tokens);
    count > 0 && share == other_share && output(variant) < output(other)
}

/// Both fail some requests, and which fails more is inside the noise. Then neither can win by that alone.
fn may_be_chance(variant: &Variant, other: &Variant) -> bool {
    let counts = |variant: &Variant| variant.results.iter().map(|run| run.unserved() as f64).collect::<Vec<_>>();
    let change = Change::between(&counts(other), &counts(variant), Scale::Difference);
    unserved(other).0 > 0 && change.reading == Direction::Noise
}

fn shortfall(variant: &Variant, other: &Variant) -> String {
    let [own, others] = [variant, other].map(unserved);
    let against = match own.0 == others.0 {
        true => "and delivers fewer tokens than".to_owned(),
        false => format!("against {} for", percent(others.1)),
    };
    format!(
        "`{}` cannot win: it drops or cuts short {} of requests, {against} `{}`. That makes its latencies look better \
         than they are.",
        variant.name,
        percent(own.1),
        other.name
    )
}

fn not_ranked(variant: &Variant) -> String {
    let keys = &variant.unlike_baseline;
    let subject = |key: &String| match key.rsplit('.').next() {
        Some("slo") => "SLO",
        Some("events") => "failures",
        _ => "traffic",
    };
    let subjects: Vec<_> = keys.iter().map(subject).collect::<BTreeSet<_>>().into_iter().collect();
    format!(
        "`{}` is not ranked: it differs from the baseline in its {} ({}).",
        variant.name,
        subjects.join(" and "),
        keys.join(", ")
    )
}

/// `a`, `b` and `c`.
fn names(variants: &[&Variant]) -> String {
    let quoted: Vec<_> = variants.iter().map(|variant| format!("`{}`", variant.name)).collect();
    match quoted.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}
