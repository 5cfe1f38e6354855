//! Seconds as a function of a batch's rows, tabulated before the run so that a step only looks them up.

/// The knots are the numbers that have at most this many binary digits after the first: every one up to 32, every
/// second up to 64, and so on. All the batch sizes of CUDA graphs up to 512 are among them.
const DIGITS: u32 = 4;
/// Up to 32,768 rows. Every kernel's time is linear from there on.
const KNOTS: usize = 193;

#[derive(Clone, Debug)]
pub struct Curve([f64; KNOTS]);

impl Default for Curve {
    fn default() -> Self {
        Self([0.0; KNOTS])
    }
}

#[inline]
fn rows_at(knot: usize) -> u32 {
    let shift = (knot as u32 >> DIGITS).saturating_sub(1);
    (knot as u32 - (shift << DIGITS)) << shift
}

impl Curve {
    /// No rows take no time.
    pub fn add(&mut self, seconds: impl Fn(f64) -> f64) {
        self.0.iter_mut().enumerate().skip(1).for_each(|(knot, sum)| *sum += seconds(rows_at(knot).into()));
    }

    #[inline]
    pub fn at(&self, rows: u32) -> f64 {
        let shift = (rows | 1).ilog2().saturating_sub(DIGITS);
        let knot = ((shift << DIGITS) + (rows >> shift)) as usize;
        if shift == 0 {
            return self.0[knot];
        }
        let (knot, past, width) = match knot < KNOTS - 1 {
            true => (knot, rows & ((1 << shift) - 1), 1 << shift),
            false => (KNOTS - 2, rows - rows_at(KNOTS - 2), rows_at(KNOTS - 1) - rows_at(KNOTS - 2)),
        };
        self.0[knot] + (self.0[knot + 1] - self.0[knot]) * f64::from(past) / f64::from(width)
    }
}

/// The size of the CUDA graph that runs a batch, if one of up to `captured` tokens does.
#[inline]
pub fn padded(tokens: u32, captured: u32) -> u32 {
    match tokens {
        _ if tokens > captured => tokens,
        0..=2 => tokens,
        3..=4 => 4,
        5..=256 => tokens.next_multiple_of(8),
        _ => tokens.next_multiple_of(16),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_exact_at_every_graphs_size_and_for_a_line_anywhere() {
        let (mut root, mut line) = (Curve::default(), Curve::default());
        root.add(f64::sqrt);
        line.add(|rows| 3.0 * rows);
        for rows in (0..=512).map(|tokens| padded(tokens, 512)) {
            assert_eq!(root.at(rows), f64::from(rows).sqrt());
        }
        for rows in (0..70_000).chain([u32::MAX]) {
            assert_eq!(line.at(rows), 3.0 * f64::from(rows));
        }
        assert_eq!([3, 5, 257, 513].map(|tokens| padded(tokens, 512)), [4, 8, 272, 513]);
    }
}
