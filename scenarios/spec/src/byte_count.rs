//! Numbers as vLLM's flags take them.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use servesim_sim::Bytes;

/// A size in bytes. A bare number is allowed, because the key's name gives the unit. `20G` and `20GiB` are read too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ByteCount(pub u64);

impl<'de> Deserialize<'de> for ByteCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
            other => other.to_string(),
        };
        let with_unit = || text.parse::<Bytes>().ok().filter(|_| text.ends_with(['B', 'b'])).map(|size| size.0);
        human_readable_int(&text).or_else(with_unit).map(Self).ok_or_else(|| {
            de::Error::custom(format!("`{text}` is not a size; write a number of bytes, or a size such as 20GiB"))
        })
    }
}

impl schemars::JsonSchema for ByteCount {
    fn schema_name() -> Cow<'static, str> {
        "ByteCount".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["integer", "string"], "description": "Bytes, or a size such as 20GiB"})
    }
}

/// A whole number, where `32k` is 32,000 and `32K` is 32,768. Only the lower case takes a fraction.
pub fn human_readable_int(text: &str) -> Option<u64> {
    let power = |units: &str| text.chars().last().and_then(|last| units.find(last)).map(|place| place as u32 + 1);
    let digits = || Some(&text[..text.len() - 1]).filter(|digits| digits.chars().all(|c| "0123456789.".contains(c)));
    match (power("kmgt"), power("KMGT")) {
        (Some(power), _) => Some((digits()?.parse::<f64>().ok()? * 1000u64.pow(power) as f64) as u64),
        (_, Some(power)) => digits()?.parse::<u64>().ok()?.checked_mul(1024u64.pow(power)),
        _ => text.replace('_', "").parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_are_read_as_vllm_reads_them() {
        let read = ["8192", "32k", "32K", "25.6k", "1M", "1.5K", "k", "-1"].map(human_readable_int);
        assert_eq!(read, [Some(8192), Some(32_000), Some(32_768), Some(25_600), Some(1 << 20), None, None, None]);
    }

    #[test]
    fn a_size_is_bytes_or_has_a_unit() {
        let read = |size| serde_json::from_value::<ByteCount>(size).ok().map(|size| size.0);
        assert_eq!([json!(2u64 << 30), json!("2G"), json!("2GiB")].map(read), [Some(2 << 30); 3]);
        assert_eq!([json!(2e9), json!("2g"), json!("2GB")].map(read), [Some(2_000_000_000); 3]);
        assert_eq!([json!(-1), json!(0.5), json!("1.5G"), json!([1])].map(read), [None; 4]);
    }
}
