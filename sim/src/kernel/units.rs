//! Quantities as people write them: `10ms`, `64GiB`, `400Gb/s`. A bare number is refused, because its unit is a guess.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{SimTime, Span};

/// An amount of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

/// A link's speed in one direction, in bytes per second.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Bandwidth(pub f64);

impl Bandwidth {
    pub fn time_for(self, bytes: u64) -> Span {
        Span::from_seconds(bytes as f64 / self.0)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // In lower case, so that `1M` is a minute and not humantime's month.
        let nanos = humantime::parse_duration(&text.trim().to_lowercase())
            .map_err(|_| format!("`{text}` is not a duration; write a number and a unit, such as 250ms, 1.5s or 2h"))?
            .as_nanos();
        if nanos > u128::from(SimTime::HORIZON.0) {
            return Err(format!("`{text}` is longer than the limit of 100 years; check its unit"));
        }
        Ok(Self(nanos as u64))
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let has_unit = text.trim() == "0" || text.trim_end().ends_with(|c: char| c.is_ascii_alphabetic());
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if has_unit && size.0 <= 1 << 60 => Ok(Self(size.0)),
            _ => Err(format!("`{text}` is not a size; write a number and a unit, such as 64GiB or 500MB")),
        }
    }
}

impl FromStr for Bandwidth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = || {
            let amount = text.trim().strip_suffix("/s").or_else(|| text.trim().strip_suffix("ps"))?;
            let (amount, per_byte) = match amount.strip_suffix("bit").or_else(|| amount.strip_suffix('b')) {
                Some(bits) => (bits, 8.0),
                None => (amount.strip_suffix('B')?, 1.0),
            };
            let Bytes(count) = format!("{amount}B").parse().ok()?;
            (count > 0).then_some(Self(count as f64 / per_byte))
        };
        rate().ok_or_else(|| format!("`{text}` is not a link speed; write bytes as 50GB/s, or bits as 400Gb/s"))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
        let (size, unit) = units.into_iter().find(|(size, _)| self.0.is_multiple_of(*size)).unwrap_or((1, "B"));
        write!(f, "{}{unit}", self.0 / size)
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}GB/s", self.0 / 1e9)
    }
}

/// Stores a quantity as the text that `Display` writes and `FromStr` reads.
macro_rules! stored_as_text {
    ($unit:ident, $expected:literal) => {
        impl Serialize for $unit {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $unit {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match serde_json::Value::deserialize(deserializer)? {
                    serde_json::Value::String(text) => text.parse(),
                    other => other.to_string().parse(),
                }
                .map_err(de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $unit {
            fn schema_name() -> Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"anyOf": [{"type": "string"}, {"const": 0}], "description": $expected})
            }
        }
    };
}

stored_as_text!(Span, "A duration with its unit, such as 250ms, 1.5s or 2h");
stored_as_text!(Bytes, "A size with its unit, such as 64GiB");
stored_as_text!(Bandwidth, "A link speed: 50GB/s in bytes, or 400Gb/s in bits");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_round_trip() {
        assert_eq!("1.5s".parse(), Ok(Span::from_millis(1500)));
        assert_eq!("1M".parse(), Ok(Span::from_millis(60_000)));
        assert_eq!("10 µs".parse(), Ok(Span(10_000)));
        assert!("10".parse::<Span>().is_err() && "-1s".parse::<Span>().is_err() && "101y".parse::<Span>().is_err());
        for span in [Span(0), Span(1), Span(1_500), Span::from_millis(2_500), Span::SECOND] {
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn bits_are_not_bytes() {
        assert_eq!("400Gb/s".parse(), Ok(Bandwidth(50e9)));
        assert_eq!("400 Gbps".parse(), Ok(Bandwidth(50e9)));
        assert_eq!("50GB/s".parse(), Ok(Bandwidth(50e9)));
        assert!("50GB".parse::<Bandwidth>().is_err() && "0GB/s".parse::<Bandwidth>().is_err());
    }

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!("64GiB".parse(), Ok(Bytes(64 << 30)));
        assert!("64".parse::<Bytes>().is_err());
    }
}
