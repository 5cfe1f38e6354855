//! `timing.calibration`.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A file that `servesim calibrate` wrote, or a list of such files. Each pool uses the one for its GPU and layout.
#[derive(Clone, Debug, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Calibrations {
    One(PathBuf),
    Several(Vec<PathBuf>),
}

impl Calibrations {
    pub fn paths(&self) -> &[PathBuf] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Several(paths) => paths,
        }
    }
}

impl<'de> Deserialize<'de> for Calibrations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Paths;

        impl<'de> Visitor<'de> for Paths {
            type Value = Calibrations;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a path or a list of paths")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<Calibrations, E> {
                Ok(Calibrations::One(path.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, paths: A) -> Result<Calibrations, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(paths)).map(Calibrations::Several)
            }
        }

        deserializer.deserialize_any(Paths)
    }
}
