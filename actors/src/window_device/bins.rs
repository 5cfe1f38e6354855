//! HdrHistogram's bins, at any precision: each doubling of the value has a fixed number of bins.

/// How many of the lowest bits of `value` its bin ignores.
#[inline]
pub(super) const fn dropped_bits(value: u64, octave_bits: u32) -> u32 {
    (value | 1).ilog2().saturating_sub(octave_bits)
}

/// The bin of `value` where each doubling has 2^`octave_bits` bins.
#[inline]
pub(super) const fn bin_at(value: u64, octave_bits: u32) -> usize {
    let shift = dropped_bits(value, octave_bits);
    ((shift as usize) << octave_bits) + (value >> shift) as usize
}

/// The highest value that falls in `bin`.
pub(super) fn top_at(bin: u16, octave_bits: u32) -> u64 {
    let shift = (bin >> octave_bits).saturating_sub(1);
    u64::from(bin - (shift << octave_bits)) << shift | ((1 << shift) - 1)
}

/// Sorts a list, and adds up the counts of equal keys.
pub(super) fn merge_repeats<K: Copy + Ord>(list: &mut Vec<(K, u64)>) {
    list.sort_unstable_by_key(|(key, _)| *key);
    list.dedup_by(|later, kept| {
        let repeats = later.0 == kept.0;
        kept.1 += if repeats { later.1 } else { 0 };
        repeats
    });
}
