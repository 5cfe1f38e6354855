//! `slo`: bounds such as `ttft_p99: 2s`, and the share of requests that may fail.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use servesim_actors::protocol::Metric;
use servesim_actors::trace_window::Bounds;
use servesim_sim::Span;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Slo {
    pub bounds: Vec<Bound>,
    /// The share of arriving requests that may be rejected, aborted, or truncated because the KV pool is too small.
    pub max_failed_share: f64,
    /// Every limit must also be met in each time window of this width.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Span>,
    /// From the shortest prompts to the longest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_input_tokens: Vec<LengthBounds>,
}

/// Bounds on the requests whose prompts are longer than those of the entry before.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LengthBounds {
    /// None for the last.
    pub up_to: Option<u32>,
    pub bounds: Vec<Bound>,
}

/// A bound, and the lengths of the prompts that it is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Clause {
    pub bound: Bound,
    pub lengths: RangeInclusive<u32>,
}

impl Clause {
    pub const ANY_LENGTH: RangeInclusive<u32> = 0..=u32::MAX;

    /// `ttft_p99`, or `ttft_p99 up to 4096 tokens`.
    pub fn name(&self) -> String {
        let name = self.bound.name();
        match self.lengths.clone().into_inner() {
            (0, u32::MAX) => name,
            (0, longest) => format!("{name} up to {longest} tokens"),
            (shortest, u32::MAX) => format!("{name} above {} tokens", shortest - 1),
            (shortest, longest) => format!("{name} from {shortest} to {longest} tokens"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub metric: Metric,
    pub statistic: Statistic,
    pub limit: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Mean,
    /// Above 0 and below 100.
    Percentile(f64),
    Max,
}

impl Statistic {
    pub fn name(self) -> String {
        match self {
            Self::Mean => "mean".into(),
            Self::Percentile(percent) => format!("p{percent}"),
            Self::Max => "max".into(),
        }
    }
}

impl Bound {
    /// As in the scenario: `ttft_p99`.
    pub fn name(&self) -> String {
        format!("{}_{}", self.metric.name(), self.statistic.name())
    }
}

impl Serialize for Bound {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.name(), self.limit).serialize(serializer)
    }
}

impl Slo {
    /// Every latency bound: those on all requests, then those by length.
    pub fn clauses(&self) -> Vec<Clause> {
        let on = |bounds: &[Bound], lengths: RangeInclusive<u32>| -> Vec<_> {
            bounds.iter().map(|&bound| Clause { bound, lengths: lengths.clone() }).collect()
        };
        let (mut clauses, mut shortest) = (on(&self.bounds, Clause::ANY_LENGTH), 0);
        for LengthBounds { up_to, bounds } in &self.by_input_tokens {
            let longest = up_to.unwrap_or(u32::MAX);
            clauses.extend(on(bounds, shortest..=longest));
            shortest = longest.saturating_add(1);
        }
        clauses
    }

    /// The limits that one request must meet to count as goodput. Of several limits on a metric, the loosest applies,
    /// since that is the one meant for the tail. Limits for the request's prompt length override those on all requests.
    pub fn per_request(&self, prompt_tokens: u32) -> Bounds {
        let own = self.by_input_tokens.iter().find(|own| own.up_to.is_none_or(|longest| prompt_tokens <= longest));
        let on = |metric| {
            let loosest =
                |bounds: &[Bound]| bounds.iter().filter(|own| own.metric == metric).map(|own| own.limit).max();
            own.and_then(|own| loosest(&own.bounds)).or(loosest(&self.bounds))
        };
        Bounds { ttft: on(Metric::Ttft), tpot: on(Metric::Tpot), e2e: on(Metric::E2e) }
    }
}

enum SloKey {
    Bound(Metric, Statistic),
    FailedShare,
    Window,
    ByInputTokens,
    UpTo,
}

impl SloKey {
    fn parse(key: &str) -> Option<Self> {
        let key = key.to_lowercase().replace('-', "_");
        match key.as_str() {
            "max_failed_share" => return Some(Self::FailedShare),
            "window" => return Some(Self::Window),
            "by_input_tokens" => return Some(Self::ByInputTokens),
            "up_to" => return Some(Self::UpTo),
            _ => {}
        }
        let (metric, statistic) = key.split_once('_')?;
        let statistic = match statistic {
            "mean" => Statistic::Mean,
            "max" | "p100" => Statistic::Max,
            "median" => Statistic::Percentile(50.0),
            "p999" => Statistic::Percentile(99.9),
            other => {
                let percent: f64 = other.strip_prefix('p')?.replace('_', ".").parse().ok()?;
                (percent > 0.0 && percent < 100.0).then_some(Statistic::Percentile(percent))?
            }
        };
        Some(Self::Bound(Metric::ALL.into_iter().find(|known| known.name() == metric)?, statistic))
    }
}

impl<'de> Deserialize<'de> for SloKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = String::deserialize(deserializer)?;
        Self::parse(&key).ok_or_else(|| {
            de::Error::custom(format!(
                "unknown bound `{key}`; write a metric (ttft, itl, tpot, e2e, queue) and a statistic (mean, max, \
                 or a percentile), as in ttft_p99. The other keys are max_failed_share, window and by_input_tokens"
            ))
        })
    }
}

impl<'de> Deserialize<'de> for Slo {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;

        impl<'de> Visitor<'de> for Entries {
            type Value = Slo;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a mapping of bounds, such as {ttft_p99: 2s}")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Slo, A::Error> {
                let mut slo = Slo::default();
                while let Some(key) = map.next_key()? {
                    match key {
                        SloKey::Bound(metric, statistic) => {
                            slo.bounds.push(Bound { metric, statistic, limit: map.next_value()? });
                        }
                        SloKey::FailedShare => slo.max_failed_share = map.next_value()?,
                        SloKey::Window => slo.window = Some(map.next_value()?),
                        SloKey::ByInputTokens => slo.by_input_tokens = map.next_value()?,
                        SloKey::UpTo => {
                            return Err(de::Error::custom(
                                "`up_to` is not allowed here; move it into an entry of `by_input_tokens`",
                            ));
                        }
                    }
                }
                Ok(slo)
            }
        }

        deserializer.deserialize_map(Entries)
    }
}

impl<'de> Deserialize<'de> for LengthBounds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;

        impl<'de> Visitor<'de> for Entries {
            type Value = LengthBounds;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a mapping such as {up_to: 4096, ttft_p99: 1s}")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<LengthBounds, A::Error> {
                let mut own = LengthBounds::default();
                while let Some(key) = map.next_key()? {
                    match key {
                        SloKey::Bound(metric, statistic) => {
                            own.bounds.push(Bound { metric, statistic, limit: map.next_value()? });
                        }
                        SloKey::UpTo => own.up_to = Some(map.next_value()?),
                        _ => {
                            return Err(de::Error::custom(
                                "an entry takes only `up_to` and latency limits; move the other keys up to `slo`",
                            ));
                        }
                    }
                }
                Ok(own)
            }
        }

        deserializer.deserialize_map(Entries)
    }
}

impl schemars::JsonSchema for Slo {
    fn schema_name() -> Cow<'static, str> {
        "Slo".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let span = generator.subschema_for::<Span>();
        let bounds = serde_json::json!({"^(ttft|itl|tpot|e2e|queue)_(mean|median|max|p[0-9]+([._][0-9]+)?)$": span});
        schemars::json_schema!({
            "type": "object",
            "properties": {
                "ttft_p99": span, "itl_p99": span, "tpot_p99": span, "e2e_p99": span,
                "max_failed_share": {
                    "description": "The share of requests that may be rejected, time out or be truncated. Default 0.",
                    "type": "number", "minimum": 0, "maximum": 1,
                },
                "window": {"description": "The limits must also be met in each window this long.", "allOf": [span]},
                "by_input_tokens": {"description": "Limits by prompt length.", "type": "array", "items": {
                    "type": "object",
                    "properties": {"up_to": {"type": "integer", "minimum": 1}},
                    "patternProperties": bounds,
                    "additionalProperties": false,
                }},
            },
            "patternProperties": bounds,
            "additionalProperties": false,
        })
    }
}
