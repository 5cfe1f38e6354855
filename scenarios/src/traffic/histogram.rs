//! Draws from a histogram with a known mean, such as a server's metrics give.
//!
//! Buckets are wide, and even draws within them would miss the mean by a tenth or more. So a draw lies at `u^k` of its
//! bucket's width, for a uniform `u` and the one `k` that gives the mean.

use std::ops::RangeInclusive;

use crate::spec::{Bucket, Histogram};

/// Each bucket's count, least value and width.
fn ranges(buckets: &[Bucket]) -> impl Iterator<Item = (f64, f64, f64)> {
    buckets.iter().scan(0, |below, bucket| {
        let least = f64::from(std::mem::replace(below, bucket.up_to)) + 1.0;
        Some((bucket.count, least, f64::from(bucket.up_to) - least))
    })
}

/// The means that values in these buckets can have.
pub fn possible_means(buckets: &[Bucket]) -> RangeInclusive<f64> {
    let total: f64 = buckets.iter().map(|bucket| bucket.count).sum();
    let at =
        |share: f64| ranges(buckets).map(|(count, least, width)| count * (least + share * width)).sum::<f64>() / total;
    at(0.0)..=at(1.0)
}

pub struct Sampler {
    /// For each bucket: the count up to its end, its least value, and its width.
    buckets: Vec<(f64, f64, f64)>,
    exponent: f64,
}

impl Sampler {
    pub fn new(histogram: &Histogram) -> Self {
        let (least, most) = possible_means(&histogram.buckets).into_inner();
        let share = if most > least { (histogram.mean - least) / (most - least) } else { 1.0 };
        let filled = ranges(&histogram.buckets).filter(|(count, ..)| *count > 0.0);
        let buckets = filled.scan(0.0, |total, (count, least, width)| {
            *total += count;
            Some((*total, least, width))
        });
        Self { buckets: buckets.collect(), exponent: 1.0 / share.clamp(1e-12, 1.0) - 1.0 }
    }

    /// A value, from two uniform draws: one picks the bucket, and one the position in it.
    pub fn value(&self, which: f64, within: f64) -> u32 {
        let drawn = which * self.buckets[self.buckets.len() - 1].0;
        let (_, least, width) = self.buckets[self.buckets.partition_point(|(total, ..)| *total < drawn)];
        (least + width * libm::pow(within, self.exponent)).round() as u32
    }
}
