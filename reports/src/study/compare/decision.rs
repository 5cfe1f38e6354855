//! Which variant to choose, if any.
//!
//! The field narrows step by step: to those on the baseline's terms, that serve the most, that meet the SLO, that keep
//! up, that cost least and that are fastest. Cost counts only under an SLO, for nothing else says what is fast enough.

use std::collections::BTreeSet;

use serde::Serialize;

use super::paired::{Change, Direction, Scale, mean};
use super::sample::{Sample, series};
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

/// Something of which less is better.
struct Criterion {
    value: fn(&Sample) -> Option<f64>,
    show: fn(f64) -> String,
    /// Follows "it".
    merit: &'static str,
    /// Who is left once it has ruled some out.
    survivors: &'static str,
}

const PRICE: Criterion = Criterion {
    value: |run| run.figure(Figure::CostPerHour),
    show: text::figure,
    merit: "costs least per hour",
    survivors: "of the cheapest that meet the SLO",
};
const GPUS: Criterion =
    Criterion { value: |run| Some(run.mean_gpus), merit: "uses the fewest GPUs on average", ..PRICE };
const HEADROOM: Criterion = Criterion {
    value: |run| run.tightest_bound,
    show: |share| format!("{} to spare", percent(1.0 - share)),
    merit: "stays furthest below its latency limits",
    survivors: "of those that lead on cost and headroom",
};
const LATENCY: Criterion = Criterion {
    value: |run| run.figure(Figure::E2eP99),
    show: text::duration,
    merit: "has the lowest E2E p99",
    survivors: "of the fastest",
};

impl Decision {
    pub(super) fn of(variants: &[Variant], evidence: Evidence) -> Self {
        let (fair, unlike): (Vec<_>, Vec<_>) = variants.iter().partition(|variant| variant.unlike_baseline.is_empty());
        let mut set_aside: Vec<_> = unlike.into_iter().map(not_ranked).collect();
        if fair.len() < 2 {
            let sentence =
                "No winner: no variant has the baseline's traffic, SLO and failures, so none is ranked.".into();
            return Self { winner: None, sentence, set_aside };
        }

        let mut field = Vec::new();
        for variant in &fair {
            match fair.iter().find(|other| serves_less(variant, other) && !may_be_chance(variant, other)) {
                Some(other) => set_aside.push(shortfall(variant, other)),
                None => field.push(*variant),
            }
        }
        let (winner, sentence) = match choose(field, &fair) {
            Ok((winner, reason)) => {
                let wins = if evidence == Evidence::OneSeed { "leads on this seed" } else { "wins" };
                (Some(winner.name.clone()), format!("`{}` {wins}: {reason}.", winner.name))
            }
            Err(reason) => (None, format!("No winner: {reason}.")),
        };
        Self { winner, sentence, set_aside }
    }
}

/// The best of `field`, which is those of `fair` that serve the most, and why; or why there is none.
fn choose<'a>(mut field: Vec<&'a Variant>, fair: &[&Variant]) -> Result<(&'a Variant, String), String> {
    if field.iter().all(|variant| total(variant, |run| run.requests.completed) == 0) {
        return Err("no request completed".into());
    }
    let has_slo = fair[0].slo_met_seeds.is_some();
    let mut reason = "it serves the most requests in full".to_owned();
    if has_slo {
        if !field.iter().any(|variant| meets_slo(variant)) {
            return Err(none_meets_slo(&field, fair));
        }
        field.retain(|variant| meets_slo(variant));
        reason = match fair.iter().filter(|variant| meets_slo(variant)).count() {
            1 => format!("it alone meets the SLO{}", on_every_seed(fair[0])),
            _ => format!("of those that meet the SLO, {reason}"),
        };
    }
    let mut among = if has_slo { "of those that meet the SLO" } else { "ignoring cost, as there is no SLO" };
    if field.iter().all(|variant| variant.is_overloaded()) {
        let who = if field.len() == fair.len() {
            "no variant keeps".into()
        } else {
            format!("{} would not keep", names(&field))
        };
        return Err(format!("{who} up with the traffic"));
    }
    if field.iter().any(|variant| variant.is_overloaded()) {
        field.retain(|variant| !variant.is_overloaded());
        reason = format!("{among}, it alone keeps up with the traffic");
        among = if has_slo { "of those that meet the SLO and keep up" } else { "of those that keep up" };
    }

    let cost = if field.iter().all(|variant| PRICE.mean(variant).is_some()) { PRICE } else { GPUS };
    let criteria = if has_slo { vec![cost, HEADROOM, LATENCY] } else { vec![LATENCY] };
    for criterion in criteria {
        let Some(ranked) = criterion.rank(&field).filter(|ranked| ranked.len() > 1) else { continue };
        let [best, next] = [0, 1].map(|place| (criterion.show)(mean(&ranked[place].1)));
        reason = format!("{among}, it {} ({best}, against {next} for `{}`)", criterion.merit, ranked[1].0.name);
        field = ranked.iter().filter(|(_, own)| !is_behind(own, &ranked[0].1)).map(|(variant, _)| *variant).collect();
        if field.len() < ranked.len() {
            among = criterion.survivors;
        }
    }
    match field[..] {
        [winner] => match fair.iter().find(|other| serves_less(winner, other)) {
            Some(other) => Err(format!(
                "`{}` is ahead, but on these seeds it dropped or cut short more than `{}`",
                winner.name, other.name
            )),
            None => Ok((winner, reason)),
        },
        _ => {
            let meet = if has_slo { " meet the SLO, and" } else { "" };
            let noise = if fair[0].samples.len() > 1 { "within the noise or " } else { "" };
            Err(format!("{}{meet} are tied: their differences are {noise}under 1%", names(&field)))
        }
    }
}

impl Criterion {
    fn mean(&self, variant: &Variant) -> Option<f64> {
        series(&variant.samples, self.value).as_deref().map(mean)
    }

    /// Each with its value on every seed, best first. None if any lacks one.
    fn rank<'a>(&self, field: &[&'a Variant]) -> Option<Vec<(&'a Variant, Vec<f64>)>> {
        let measured = field.iter().map(|variant| Some((*variant, series(&variant.samples, self.value)?)));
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
    variant.slo_met_seeds == Some(variant.samples.len())
}

fn on_every_seed(variant: &Variant) -> &'static str {
    if variant.samples.len() > 1 { " on every seed" } else { "" }
}

fn none_meets_slo(field: &[&Variant], fair: &[&Variant]) -> String {
    let seeds = on_every_seed(fair[0]);
    let shedding: Vec<_> = fair.iter().copied().filter(|variant| meets_slo(variant)).collect();
    if !shedding.is_empty() {
        return format!(
            "the SLO is met{seeds} only by dropping requests or cutting answers short, as in {}",
            names(&shedding)
        );
    }
    let closest = HEADROOM.rank(field).map(|ranked| (ranked[0].0, mean(&ranked[0].1)));
    let closest = closest.filter(|(_, share)| *share > 1.0).and_then(|(variant, _)| {
        let checks = variant.samples.iter().flat_map(|run| &run.checks).filter(|check| check.is_latency());
        let worst = checks.max_by(|a, b| a.strain().total_cmp(&b.strain()))?;
        let seed = if variant.samples.len() > 1 { " on its worst seed" } else { "" };
        Some(format!("; `{}` comes closest, with {}{seed}", variant.name, worst.describe()))
    });
    format!("no variant meets the SLO{seeds}{}", closest.unwrap_or_default())
}

fn total(variant: &Variant, count: fn(&Sample) -> u64) -> u64 {
    variant.samples.iter().map(count).sum()
}

/// The unserved requests of all seeds, and their share.
fn unserved(variant: &Variant) -> (u64, f64) {
    let count = total(variant, Sample::unserved);
    (count, count as f64 / total(variant, |run| run.requests.arrived).max(1) as f64)
}

/// It fails more requests than `other`, or cuts as many short and leaves less of them.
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
    let counts = |variant: &Variant| variant.samples.iter().map(|run| run.unserved() as f64).collect::<Vec<_>>();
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
