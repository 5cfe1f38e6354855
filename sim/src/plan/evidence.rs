//! Where a calibration is valid: the range of traffic that it was measured with, and its errors in that range.

use serde::{Deserialize, Serialize};

use super::accuracy::ErrorBars;
use super::bounded;

/// A calibration counts as valid up to this factor beyond either end of the measured range.
const SLACK: f64 = 1.5;
/// Below these sizes a step hardly depends on them, so all smaller ones count as alike.
const SHORT_TOKENS: f64 = 256.0;
const FEW_SEQUENCES: f64 = 4.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    pub range: Coverage,
    /// The errors within the range.
    pub errors: ErrorBars,
    /// The multipliers that the measurement said little about.
    #[serde(deserialize_with = "bounded::list")]
    pub not_determined: Vec<String>,
}

/// The work of one pool. A part is None if the pool does no such work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Coverage {
    pub prompt_tokens: Option<Interval>,
    /// The tokens that a decode reads.
    pub context_tokens: Option<Interval>,
    /// The sequences that decode at once on one replica.
    pub sequences: Option<Interval>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interval {
    pub least: u32,
    pub most: u32,
}

/// A size that is asked for, and lies outside what was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Excursion {
    /// In the plural, and what its size counts: `prompts` and `tokens`.
    pub of: (&'static str, &'static str),
    pub asked: Interval,
    pub measured: Option<Interval>,
}

impl Evidence {
    pub fn check(&self) -> Result<(), String> {
        if self.range.parts().into_iter().flatten().any(|own| own.least > own.most) {
            return Err("a range's `least` is above its `most`".into());
        }
        self.errors.check()
    }
}

impl Interval {
    pub fn at(size: f64) -> Self {
        Self { least: size.round() as u32, most: size.round() as u32 }
    }

    pub fn with(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    fn reaches(self, asked: Self, small: f64) -> bool {
        let size = |size: u32| f64::from(size).max(small);
        size(self.least) <= SLACK * size(asked.least) && size(asked.most) <= SLACK * size(self.most)
    }
}

impl Coverage {
    fn parts(&self) -> [Option<Interval>; 3] {
        [self.prompt_tokens, self.context_tokens, self.sequences]
    }

    /// The smallest coverage that contains both.
    pub fn with(self, other: Self) -> Self {
        let both = |at: usize| self.parts()[at].into_iter().chain(other.parts()[at]).reduce(Interval::with);
        Self { prompt_tokens: both(0), context_tokens: both(1), sequences: both(2) }
    }

    pub fn excursions(&self, asked: &Self) -> impl Iterator<Item = Excursion> + use<> {
        let kinds = [
            (("prompts", "tokens"), SHORT_TOKENS),
            (("contexts", "tokens"), SHORT_TOKENS),
            (("batches", "sequences"), FEW_SEQUENCES),
        ];
        kinds.into_iter().zip(self.parts()).zip(asked.parts()).filter_map(|(((of, small), measured), asked)| {
            let asked = asked.filter(|asked| measured.is_none_or(|own| !own.reaches(*asked, small)))?;
            Some(Excursion { of, asked, measured })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_reaches_half_again_past_its_ends_and_no_work_that_it_lacks() {
        let prompts = |interval| Coverage { prompt_tokens: Some(interval), ..Coverage::default() };
        let measured = prompts(Interval::at(1200.0)).with(prompts(Interval::at(2000.0)));
        let leaves = |tokens| measured.excursions(&prompts(Interval::at(tokens))).count() == 1;
        assert_eq!([799.0, 800.0, 3000.0, 3001.0].map(leaves), [true, false, false, true]);
        assert_eq!(prompts(Interval::at(300.0)).excursions(&prompts(Interval::at(5.0))).count(), 0);
        let decoding = Coverage { sequences: Some(Interval::at(1.0)), ..Coverage::default() };
        assert_eq!(measured.excursions(&decoding).map(|own| own.measured).collect::<Vec<_>>(), [None]);
    }
}
