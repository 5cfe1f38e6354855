//! Random choices among scored replicas. Each returns a position in the list.

use servesim_sim::Stream;

/// One of the lowest costs, each with the same chance.
pub fn lowest(costs: &[f64], stream: &mut Stream) -> usize {
    let least = costs.iter().copied().fold(f64::INFINITY, f64::min);
    let tied = || (0..costs.len()).filter(|position| costs[*position] == least);
    let count = tied().count() as u64;
    tied().nth(if count > 1 { stream.below(count) as usize } else { 0 }).expect("a view has a replica")
}

/// A random choice. The chance falls by a factor of e as the cost rises by `temperature` times the range of the costs.
pub fn softmax(costs: &[f64], temperature: f64, stream: &mut Stream) -> usize {
    let least = costs.iter().copied().fold(f64::INFINITY, f64::min);
    let gap = costs.iter().copied().fold(least, f64::max) - least;
    if gap == 0.0 || temperature == 0.0 {
        return lowest(costs, stream);
    }
    let weights = || costs.iter().map(|cost| libm::exp((least - cost) / gap / temperature));
    let mut left = stream.unit() * weights().sum::<f64>();
    let drawn = weights().position(|weight| {
        left -= weight;
        left < 0.0
    });
    drawn.unwrap_or_else(|| lowest(costs, stream))
}
