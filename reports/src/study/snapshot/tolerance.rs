//! How far a number may move before it counts as different. Verdicts and warnings must always be equal.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde_json::Value;
use servesim_sim::{Error, Result, nearest};

/// `2%`, `ttft_ms=5%` or `ttft_ms.p99=20`.
#[derive(Clone, Debug, PartialEq)]
pub struct Tolerance {
    /// Consecutive parts of a metric's key. None for every metric.
    metric: Option<String>,
    amount: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    PercentOfOld(f64),
    /// In the metric's own unit.
    Absolute(f64),
}

impl FromStr for Tolerance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = |problem| Error::new(problem).remedy("write it as in 2%, ttft_ms=5% or ttft_ms.p99=20");
        let (metric, amount) = match text.rsplit_once('=') {
            Some((metric, amount)) => (Some(metric.trim().to_owned()), amount.trim()),
            None => (None, text.trim()),
        };
        let number = |digits: &str| {
            let number = digits.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
            number.ok_or_else(|| malformed("the amount must be a number, 0 or more"))
        };
        let amount = match (amount.strip_suffix('%'), &metric) {
            (Some(percent), _) => Amount::PercentOfOld(number(percent)?),
            (None, Some(_)) => Amount::Absolute(number(amount)?),
            (None, None) => {
                return Err(malformed("metrics have different units, so a tolerance for all must be in percent"));
            }
        };
        Ok(Self { metric, amount })
    }
}

impl Tolerance {
    fn covers(&self, key: &str) -> bool {
        self.metric.as_ref().is_none_or(|metric| format!(".{key}.").contains(&format!(".{metric}.")))
    }

    /// Refuses a name that none of `metrics` has, for it would silently do nothing.
    pub(super) fn check_applies(&self, metrics: &BTreeSet<&str>) -> Result<()> {
        let Some(name) = self.metric.as_ref().filter(|_| !metrics.iter().any(|key| self.covers(key))) else {
            return Ok(());
        };
        let remedy = match nearest(name, metrics.iter().flat_map(|key| key.split('.').chain([*key]))) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "use a key from the snapshots, or a part of one".into(),
        };
        Err(Error::new(format!("--tolerance: no metric is called `{name}`")).remedy(remedy))
    }
}

/// Of the tolerances that cover a metric, the one that names most parts of its key counts; of those, the last.
pub(super) fn allows(tolerances: &[Tolerance], key: &str, old: &Value, new: &Value) -> bool {
    let Some((old, new)) = old.as_f64().zip(new.as_f64()) else { return old == new };
    let parts = |tolerance: &&Tolerance| tolerance.metric.as_ref().map_or(0, |metric| metric.split('.').count());
    let chosen = tolerances.iter().filter(|tolerance| tolerance.covers(key)).max_by_key(parts);
    let slack = chosen.map_or(0.0, |tolerance| match tolerance.amount {
        Amount::PercentOfOld(percent) => old.abs() * percent / 100.0,
        Amount::Absolute(amount) => amount,
    });
    (new - old).abs() <= slack
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_specific_tolerance_counts() {
        let tolerances = ["ttft_ms.p99=1", "ttft_ms=10%", "2 %"].map(|text| text.parse().unwrap());
        let allowed = |key, new: f64| allows(&tolerances, key, &json!(100), &json!(new));
        assert!(allowed("e2e_ms.p99", 98.0) && !allowed("e2e_ms.p99", 102.1));
        assert!(allowed("workloads.chat.ttft_ms.p50", 110.0) && !allowed("ttft_ms.p50", 111.0));
        assert!(allowed("ttft_ms.p99", 101.0) && !allowed("ttft_ms.p99", 101.5));
    }

    #[test]
    fn no_tolerance_excuses_a_verdict_or_a_first_failure() {
        let loose = ["1000%".parse().unwrap()];
        assert!(!allows(&loose, "slo.met", &json!(true), &json!(false)));
        assert!(!allows(&loose, "requests.rejected", &json!(0), &json!(1)));
        assert!(!allows(&[], "steps", &json!(1.0), &json!(1.0 + f64::EPSILON)));
    }

    #[test]
    fn an_unclear_amount_is_refused() {
        for text in ["0.05", "-1%", "nan%", "ttft_ms=", "ttft_ms=inf", "ttft_ms=5ms"] {
            assert!(text.parse::<Tolerance>().is_err(), "{text}");
        }
    }
}
