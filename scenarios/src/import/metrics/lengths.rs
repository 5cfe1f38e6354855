//! The lengths of prompts or answers, from a server's histogram of them.

use std::collections::BTreeMap;

use super::exposition::Scrape;
use crate::spec::{Bucket, Distribution, Histogram, Moments};
use crate::trace::MAX_TOKENS;
use crate::traffic::possible_means;

#[derive(Clone, Debug, PartialEq)]
pub struct Lengths {
    pub mean: f64,
    /// Empty where the scrape has only totals.
    buckets: Vec<Bucket>,
}

impl Lengths {
    /// From the histogram `name`, or else from a counter of tokens. None unless a request has ended.
    pub fn read(scrape: &Scrape, name: &str, counter: &str, requests: f64) -> Option<Self> {
        let part = |end: &str| scrape.sum(&format!("{name}_{end}"));
        let (sum, count) = part("sum").zip(part("count")).or_else(|| Some((scrape.sum(counter)?, requests)))?;
        let mean = Some(sum / count).filter(|mean| count > 0.0 && (0.0..=MAX_TOKENS.into()).contains(mean))?.max(1.0);
        let mut up_to = BTreeMap::<u32, f64>::new();
        for (labels, value) in scrape.series(&format!("{name}_bucket")) {
            let bound = labels.get("le")?.parse::<f64>().ok()?;
            if (1.0..=MAX_TOKENS.into()).contains(&bound) {
                *up_to.entry(bound as u32).or_default() += value;
            }
        }
        let mut below = 0.0;
        let mut buckets = Vec::new();
        for (up_to, total) in up_to {
            let count = Some(total - std::mem::replace(&mut below, total)).filter(|count| count.is_finite())?;
            buckets.push(Bucket { up_to, count: count.max(0.0) });
        }
        if let Some(last) = buckets.last().map(|last| f64::from(last.up_to)).filter(|_| count > below) {
            // The last bucket has no upper bound. Give it one that is high enough for the histogram to reach its sum.
            let held: f64 = buckets.iter().map(|bucket| bucket.count * f64::from(bucket.up_to)).sum();
            let top = (2.0 * (sum - held) / (count - below)).max(2.0 * last).min(MAX_TOKENS.into());
            buckets.push(Bucket { up_to: top as u32, count: count - below });
        }
        Some(Self { mean, buckets })
    }

    pub fn has_histogram(&self) -> bool {
        self.buckets.iter().any(|bucket| bucket.count > 0.0)
    }

    /// A length that the server is known to have served.
    pub fn reached(&self) -> u32 {
        let last = self.buckets.iter().rposition(|bucket| bucket.count > 0.0).and_then(|last| last.checked_sub(1));
        last.map_or(0, |before| self.buckets[before].up_to).max(self.mean as u32)
    }

    /// The bucket that contains `longest` is cut there. Longer buckets stay, so that a run shows their requests as
    /// rejected.
    pub fn distribution(&self, longest: u32) -> Distribution {
        let rounded = (self.mean * 10.0).round() / 10.0;
        let Some(last) = self.buckets.iter().rposition(|bucket| bucket.count > 0.0) else {
            let max = Some(longest).filter(|longest| (rounded..=MAX_TOKENS.into()).contains(&f64::from(*longest)));
            return Distribution::Lognormal(Moments { mean: rounded, std: rounded, min: None, max });
        };
        let first = self.buckets.iter().position(|bucket| bucket.count > 0.0).unwrap_or(0).saturating_sub(1);
        let mut buckets = self.buckets[first..=last].to_vec();
        if longest > self.reached() {
            buckets[last - first].up_to = buckets[last - first].up_to.min(longest);
        }
        let (least, most) = possible_means(&buckets).into_inner();
        Distribution::Histogram(Histogram { mean: rounded.max(least).min(most), buckets })
    }
}
