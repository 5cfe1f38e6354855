//! Reads typed settings out of a tree, as forgivingly as is safe, and names the dotted key of whatever is wrong.
//!
//! Names match loosely, `1e6` and `"8"` are whole numbers, and a key set to `null` counts as left out.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Expected, Unexpected, Visitor};
use servesim_sim::files::wording;
use servesim_sim::{Error, ErrorKind};

use super::{Node, Value, same_name};

#[derive(Debug)]
pub struct ReadError {
    error: Error,
    /// From the innermost key outwards.
    path: Vec<String>,
}

impl ReadError {
    pub fn into_error(mut self) -> Error {
        self.path.reverse();
        if self.path.is_empty() { self.error } else { self.error.key(self.path.join(".")) }
    }

    fn within(mut self, key: impl ToString) -> Self {
        self.path.push(key.to_string());
        self
    }
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self { error, path: Vec::new() }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for ReadError {}

impl de::Error for ReadError {
    /// What follows a semicolon is the remedy.
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        let (problem, remedy) = message.rsplit_once("; ").unwrap_or((&message, "docs/scenario.md describes every key"));
        Error::new(problem).remedy(remedy).into()
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        wording::misfit(&found.to_string(), &expected.to_string()).into()
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        match found {
            Unexpected::Unsigned(number) => {
                Error::new(format!("{number} is too large")).remedy("use a smaller number").into()
            }
            _ => Self::invalid_type(found, expected),
        }
    }

    fn invalid_length(length: usize, expected: &dyn Expected) -> Self {
        wording::misfit(&format!("a list of {length}"), &expected.to_string()).into()
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        wording::unknown("key", field, expected).of_kind(ErrorKind::UnknownKey).into()
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        wording::unknown("choice", variant, expected).into()
    }

    fn missing_field(field: &'static str) -> Self {
        Error::new(format!("`{field}` is missing")).remedy("add this key; docs/scenario.md describes every key").into()
    }

    fn duplicate_field(field: &'static str) -> Self {
        Error::new(format!("`{field}` is given twice")).remedy("keep only one of them").into()
    }
}

type Result<T> = std::result::Result<T, ReadError>;

/// `name` as the schema spells it, if the schema knows it.
fn spelled<'a>(name: &'a str, known: &[&'a str]) -> StrDeserializer<'a, ReadError> {
    StrDeserializer::new(known.iter().find(|known| same_name(known, name)).copied().unwrap_or(name))
}

impl Value {
    fn read_number<'de, V: Visitor<'de>>(&self, visitor: V) -> Result<V::Value> {
        let number = match self {
            Value::Text(text) => text.trim().replace('_', "").parse().ok(),
            Value::Number(number) => Some(number.clone()),
            _ => None,
        };
        let Some(number) = number else { return self.deserialize_any(visitor) };
        match number.as_f64() {
            Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < 9e15 => {
                visitor.visit_i64(float as i64)
            }
            _ => Value::Number(number).deserialize_any(visitor),
        }
    }

    fn read_map<'de, V: Visitor<'de>>(&self, keys: &'static [&'static str], visitor: V) -> Result<V::Value> {
        let Value::Map(entries) = self else { return self.deserialize_any(visitor) };
        let mut entries = Entries { rest: entries.iter(), current: None, keys };
        let read = visitor.visit_map(&mut entries)?;
        match entries.advance() {
            Some((extra, _)) => {
                Err(ReadError::from(Error::new("only one choice can be given here").remedy("keep only one of them"))
                    .within(extra))
            }
            None => Ok(read),
        }
    }
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.read_number(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Value {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(negative)) => visitor.visit_i64(negative),
                _ => visitor.visit_f64(number.as_f64().expect("a number is a float if nothing else")),
            },
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Map(_) => self.read_map(&[], visitor),
        }
    }

    numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64 deserialize_f64);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if matches!(self, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        // Serde would take a list's items for the fields, in order.
        if let Value::List(_) = self {
            return Err(de::Error::invalid_type(Unexpected::Other("a list"), &visitor));
        }
        self.read_map(keys, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            Value::Text(name) => visitor.visit_enum(spelled(name, choices)),
            _ => Err(wording::unknown("choice", &self.to_json().to_string(), choices).into()),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 f32 char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = ReadError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.0.next().map(|(position, item)| seed.deserialize(&item.value).map_err(|e| e.within(position))).transpose()
    }
}

struct Entries<'a> {
    rest: std::slice::Iter<'a, (String, Node)>,
    current: Option<&'a (String, Node)>,
    keys: &'static [&'static str],
}

impl<'a> Entries<'a> {
    /// Skips null values, unless the struct does not know their key: a misspelled key is still an error.
    fn advance(&mut self) -> Option<&'a (String, Node)> {
        let known = |key: &str| self.keys.is_empty() || self.keys.iter().any(|known| same_name(known, key));
        self.current = self.rest.find(|(key, entry)| !matches!(entry.value, Value::Null) || !known(key));
        self.current
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = ReadError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let key = self.advance().map(|(key, _)| key);
        key.map(|key| seed.deserialize(spelled(key, self.keys)).map_err(|e| e.within(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (key, entry) = self.current.expect("serde reads a key before its value");
        seed.deserialize(&entry.value).map_err(|e| e.within(key))
    }
}
