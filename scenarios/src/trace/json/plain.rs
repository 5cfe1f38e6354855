//! A fast path for the line that most large traces consist of: Mooncake's four keys in their usual order, with plain
//! numbers. It reports no errors, and leaves any other line to the general parser. A test checks that both agree.
//!
//! It reads such a line five to nine times as fast; docs/traces.md has the measurement.

use crate::trace::{MAX_TOKENS, Row};

/// Fills a cleared row, or leaves it cleared and returns false.
#[inline]
pub fn read(line: &[u8], row: &mut Row) -> bool {
    let read = Scanner(line).row(row).is_some();
    if !read {
        row.clear();
    }
    read
}

/// What is left of the line.
struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    #[inline]
    fn row(&mut self, row: &mut Row) -> Option<()> {
        self.token(b"{\"timestamp\":")?;
        row.arrival = Some(self.millis()?);
        row.input_tokens = self.length(b"\"input_length\":")?;
        row.output_tokens = self.length(b"\"output_length\":")?;
        if self.token(b",").is_some() {
            self.token(b"\"hash_ids\":")?;
            self.token(b"[")?;
            loop {
                row.hash_ids.push(self.integer()?);
                if self.token(b",").is_none() {
                    break;
                }
            }
            self.token(b"]")?;
        }
        (self.0 == b"}" && row.hash_ids.len() <= MAX_TOKENS as usize).then_some(())
    }

    /// Consumes `expected`, and one space after it if there is one.
    #[inline(always)]
    fn token<const N: usize>(&mut self, expected: &[u8; N]) -> Option<()> {
        let (_, rest) = self.0.split_first_chunk().filter(|(found, _)| *found == expected)?;
        self.0 = if let [b' ', rest @ ..] = rest { rest } else { rest };
        Some(())
    }

    #[inline(always)]
    fn length<const N: usize>(&mut self, key: &[u8; N]) -> Option<u32> {
        self.token(b",")?;
        self.token(key)?;
        self.integer().filter(|&tokens| tokens <= MAX_TOKENS.into()).map(|tokens| tokens as u32)
    }

    #[inline(always)]
    fn integer(&mut self) -> Option<u64> {
        let text = self.0;
        let (value, count) = self.digits();
        match count {
            1 => Some(value),
            // JSON has no leading zeros.
            2..=19 if text[0] != b'0' => Some(value),
            // Digit strings of one length compare as their numbers do.
            20 if text[0] != b'0' && text[..20] <= b"18446744073709551615"[..] => Some(value),
            _ => None,
        }
    }

    /// Consumes digits, and returns their value (which may wrap) and their count.
    #[inline(always)]
    fn digits(&mut self) -> (u64, usize) {
        let (mut value, mut count) = (0u64, 0);
        while let Some(digit @ 0..10) = self.0.get(count).map(|byte| u64::from(*byte).wrapping_sub(b'0'.into())) {
            (value, count) = (value.wrapping_mul(10).wrapping_add(digit), count + 1);
        }
        self.0 = &self.0[count..];
        (value, count)
    }

    /// Milliseconds as nanoseconds, rounded half up.
    #[inline(always)]
    fn millis(&mut self) -> Option<i64> {
        let mut nanos = self.integer()?.checked_mul(1_000_000)?;
        if let [b'.', rest @ ..] = self.0 {
            self.0 = rest;
            nanos = nanos.checked_add(match self.digits() {
                (fraction, count @ 1..=6) => fraction * 10u64.pow(6 - count as u32),
                (fraction, count @ 7..=19) => (fraction / 10u64.pow(count as u32 - 7) + 5) / 10,
                _ => return None,
            })?;
        }
        nanos.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::flat::Objects;
    use super::*;
    use crate::trace::Format;

    fn general(line: &[u8]) -> Option<Row> {
        let mut row = Row::default();
        Objects::new(Format::Mooncake, Default::default(), &Default::default()).fill(line, &mut row).ok().map(|_| row)
    }

    /// Lines that the fast path should take, and their neighbours at every limit.
    fn line() -> impl Strategy<Value = String> {
        let id = "[1-9][0-9]{0,6}|0|[1-9][0-9]{0,18}|184467440737095516[01][0-9]";
        let time = "(0|[1-9][0-9]{0,12}|9223372036854)(\\.[0-9]{1,20}|\\.[0-9]{6}[45][09]{0,12})?";
        let length = "[1-9][0-9]{0,5}|[0-9]{1,2}|10000000[01]";
        (" ?", time, length, length, prop::collection::vec(id, 0..4)).prop_map(|(space, time, input, output, ids)| {
            let ids = if ids.is_empty() { String::new() } else { format!(", \"hash_ids\": [{}]", ids.join(", ")) };
            format!(r#"{{"timestamp": {time}, "input_length": {input}, "output_length": {output}{ids}}}"#)
                .replace(' ', &space)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn what_it_reads_the_general_parser_reads_the_same(
            line in line(), place: prop::sample::Index, edit in "[-0-9 ,.eE\\]}\"]{0,2}", cut in 0..2usize,
        ) {
            let mut edited = line.clone();
            let place = place.index(line.len());
            edited.replace_range(place..place + cut, &edit);
            for line in [line, edited] {
                let mut row = Row::default();
                if read(line.as_bytes(), &mut row) {
                    prop_assert_eq!(Some(row), general(line.as_bytes()), "{}", line);
                } else {
                    prop_assert_eq!(row, Row::default());
                }
            }
        }
    }

    #[test]
    fn it_takes_what_python_and_javascript_write() {
        let lengths = r#""input_length": 9, "output_length": 2"#;
        let spaced = format!(r#"{{"timestamp": 12.3456785, {lengths}, "hash_ids": [0, {}]}}"#, u64::MAX);
        for line in [spaced.replace(' ', ""), spaced] {
            let mut row = Row::default();
            assert!(read(line.as_bytes(), &mut row));
            assert_eq!((row.arrival, row.hash_ids), (Some(12_345_679), vec![0, u64::MAX]));
        }
    }
}
