//! Names and lists that check their length before they take memory, so that a damaged file cannot exhaust it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, de};

pub const MAX_NAME_BYTES: usize = 4096;
pub const MAX_ITEMS: usize = 1_000_000;
pub const MAX_RANK: usize = 256;

/// From 1 to `MAX_NAME_BYTES` bytes of UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name(String);

impl Name {
    pub fn checked(text: &str) -> Result<Self, String> {
        if (1..=MAX_NAME_BYTES).contains(&text.len()) {
            Ok(Self(text.to_owned()))
        } else {
            Err(format!("a name must have 1 to {MAX_NAME_BYTES} bytes, and this one has {}", text.len()))
        }
    }

    /// For names that the planner makes up itself.
    pub fn new(text: impl AsRef<str>) -> Self {
        Self::checked(text.as_ref()).expect("the planner's own names are short and not empty")
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = Name;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a name")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Name, E> {
                Name::checked(text).map_err(E::custom)
            }
        }

        deserializer.deserialize_string(Text)
    }
}

pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(AtMost(MAX_ITEMS, PhantomData))
}

pub fn shape<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(AtMost(MAX_RANK, PhantomData))
}

struct AtMost<T>(usize, PhantomData<T>);

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for AtMost<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of at most {} items", self.0)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut source: A) -> Result<Vec<T>, A::Error> {
        // Grown by the items that are really there, never from the count that the file claims.
        let mut items = Vec::new();
        while let Some(item) = source.next_element()? {
            if items.len() == self.0 {
                return Err(de::Error::invalid_length(self.0 + 1, &self));
            }
            items.push(item);
        }
        Ok(items)
    }
}
