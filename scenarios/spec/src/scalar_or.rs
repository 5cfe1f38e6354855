//! Two shapes of setting that serde's derives would read with poor errors, or out of order.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::tree::{ReadError, Value};

/// A single value, or a mapping with more detail.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum ScalarOr<S, M> {
    Scalar(S),
    Mapping(M),
}

impl<S: Default, M> Default for ScalarOr<S, M> {
    fn default() -> Self {
        Self::Scalar(S::default())
    }
}

impl<'de, S: DeserializeOwned, M: Deserialize<'de>> Deserialize<'de> for ScalarOr<S, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}

struct Either<S, M>(PhantomData<(S, M)>);

/// Reads a plain value as forgivingly as the document would.
pub(super) fn read<S: DeserializeOwned, E: de::Error>(value: Value) -> Result<S, E> {
    S::deserialize(&value).map_err(|error: ReadError| E::custom(error.to_string().replace("\n  help: ", "; ")))
}

fn scalar<S: DeserializeOwned, M, E: de::Error>(value: Value) -> Result<ScalarOr<S, M>, E> {
    read(value).map(ScalarOr::Scalar)
}

impl<'de, S: DeserializeOwned, M: Deserialize<'de>> Visitor<'de> for Either<S, M> {
    type Value = ScalarOr<S, M>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value or a mapping")
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self::Value, E> {
        scalar(Value::Number(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
        scalar(Value::Number(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Self::Value, E> {
        scalar(serde_json::Number::from_f64(value).map_or(Value::Null, Value::Number))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Self::Value, E> {
        scalar(Value::Text(value.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(map)).map(ScalarOr::Mapping)
    }
}

/// A mapping's entries in the order written.
pub fn in_order<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<(String, T)>, D::Error> {
    struct Entries<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
        type Value = Vec<(String, T)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a mapping from names to their settings")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    deserializer.deserialize_map(Entries(PhantomData))
}
