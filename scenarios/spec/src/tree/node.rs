//! A YAML tree that remembers where each value came from.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Number;
use serde_saphyr::Spanned;
use servesim_sim::Result;
use servesim_sim::files::wording::same_name;
use servesim_sim::files::yaml;

/// The most values in a document, after its aliases are expanded.
const MOST_VALUES: usize = 250_000;

#[derive(Clone, Debug)]
pub struct Node {
    pub origin: Origin,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Line(u64),
    /// Set by a variant, on this line.
    Variant(u64),
    /// Given on a command line or by a search, as this `key=value`.
    Setting(Arc<str>),
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// Keys whose mapping selects one of several kinds. In a merge, a different kind replaces the old one.
const CHOICES: [&str; 7] = ["input_tokens", "output_tokens", "tokens", "turns", "think_time", "rate", "routing"];
/// The kinds of `autoscale` that contain all their own settings, so that no other key may stand beside them.
const AUTOSCALERS: [&str; 2] = ["hpa", "keda"];
/// Keys whose mapping has an effect even when it is empty.
const EFFECTIVE_WHEN_EMPTY: [&str; 5] = ["behavior", "llm_d", "sglang_cache_aware", "vllm_cache_aware", "dynamo_kv"];

fn first_name(key: &str) -> &str {
    key.split('.').next().unwrap_or(key)
}

impl Node {
    /// `#[inline]` has the YAML parser compiled in the calling crate, which is optimised.
    #[inline]
    pub fn parse(text: &str) -> Result<Self> {
        // Text pasted from a web page has no-break spaces, which YAML would take for letters.
        let value = yaml::parse(&text.replace('\u{a0}', " "), MOST_VALUES)?;
        Ok(Self { origin: Origin::Line(1), value })
    }

    pub fn from_json(json: serde_json::Value, origin: &Origin) -> Self {
        let node = |json| Self::from_json(json, origin);
        let value = match json {
            serde_json::Value::Null => Value::Null,
            serde_json::Value::Bool(value) => Value::Bool(value),
            serde_json::Value::Number(value) => Value::Number(value),
            serde_json::Value::String(value) => Value::Text(value),
            serde_json::Value::Array(items) => Value::List(items.into_iter().map(node).collect()),
            serde_json::Value::Object(entries) => {
                Value::Map(entries.into_iter().map(|(key, entry)| (key, node(entry))).collect())
            }
        };
        Self { origin: origin.clone(), value }
    }

    pub fn set_origin(&mut self, origin: &Origin) {
        self.origin = origin.clone();
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(|item| item.set_origin(origin)),
            Value::Map(entries) => entries.iter_mut().for_each(|(_, entry)| entry.set_origin(origin)),
            _ => {}
        }
    }

    pub fn entries(&self) -> &[(String, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// Whether the scenario file leaves this key without a value. A `null` from a variant or `--set` removes a value
    /// instead.
    pub fn is_blank(&self) -> bool {
        matches!((&self.value, &self.origin), (Value::Null, Origin::Line(_)))
    }

    /// The dotted key of the first blank value within it, at any depth.
    pub fn first_blank(&self) -> Option<String> {
        let items = if let Value::List(items) = &self.value { &items[..] } else { &[] };
        let numbered = items.iter().enumerate().map(|(position, item)| (position.to_string(), item));
        let mut children = self.entries().iter().map(|(name, child)| (name.clone(), child)).chain(numbered);
        children.find_map(|(name, child)| match child.is_blank() {
            true => Some(name),
            false => Some(format!("{name}.{}", child.first_blank()?)),
        })
    }

    /// The node at a dotted key and true, or else the deepest node on the way there and false.
    pub fn nearest(&self, key: &str) -> (&Node, bool) {
        let (name, rest) = self.split(key);
        match (self.child(name), rest) {
            (Some(child), Some(rest)) => child.nearest(rest),
            (Some(child), None) => (child, true),
            (None, _) => (self, false),
        }
    }

    /// The parts of a dotted key, normalised so that every spelling of the key gives the same list.
    pub fn names(&self, key: &str) -> Vec<String> {
        let plain = |name: &str| name.to_ascii_lowercase().replace('-', "_");
        let (name, rest) = self.split(key);
        let first = match (&self.value, name.parse::<usize>()) {
            (Value::List(_), Ok(position)) => position.to_string(),
            _ => plain(name),
        };
        let rest = rest.map(|rest| match self.child(name) {
            Some(child) => child.names(rest),
            None => rest.split('.').map(plain).collect(),
        });
        [vec![first], rest.unwrap_or_default()].concat()
    }

    fn child(&self, name: &str) -> Option<&Node> {
        match &self.value {
            Value::List(items) => name.parse().ok().and_then(|position: usize| items.get(position)),
            _ => self.entries().iter().find(|(known, _)| same_name(known, name)).map(|(_, child)| child),
        }
    }

    /// The node at a dotted key, which is created if it is missing.
    pub fn make(&mut self, key: &str, origin: &Origin) -> &mut Node {
        let (name, rest) = self.split(key);
        let child = self.make_child(name, origin);
        match rest {
            Some(rest) => child.make(rest, origin),
            None => child,
        }
    }

    /// The entry or list item `name`, which is created if it is missing. A node that cannot have it becomes a mapping.
    pub fn make_child(&mut self, name: &str, origin: &Origin) -> &mut Node {
        let position = name.parse::<usize>().ok();
        let in_list = matches!(&self.value, Value::List(items) if position.is_some_and(|at| at < items.len()));
        if !in_list && !matches!(self.value, Value::Map(_)) {
            *self = Node { origin: origin.clone(), value: Value::Map(Vec::new()) };
        }
        match (&mut self.value, position) {
            (Value::List(items), Some(position)) => &mut items[position],
            (Value::Map(entries), _) => {
                let place = entries.iter().position(|(known, _)| same_name(known, name)).unwrap_or_else(|| {
                    entries.push((name.to_owned(), Node { origin: origin.clone(), value: Value::Null }));
                    entries.len() - 1
                });
                &mut entries[place].1
            }
            _ => unreachable!("it was just made a mapping"),
        }
    }

    /// Applies `changes` to this node: mappings merge key by key, and any other value replaces the old one.
    pub fn merge(&mut self, changes: &Node) {
        let Value::Map(entries) = &changes.value else {
            *self = changes.clone();
            if let Origin::Line(line) = changes.origin {
                self.origin = Origin::Variant(line);
            }
            return;
        };
        for (key, change) in entries {
            let node = self.make(key, &change.origin);
            let is_among = |names: &[&str]| {
                key.rsplit('.').next().is_some_and(|last| names.iter().any(|own| same_name(own, last)))
            };
            if let (true, [(old, _)], [(new, _)]) = (is_among(&CHOICES), node.entries(), change.entries())
                && !same_name(old, first_name(new))
            {
                node.value = Value::Null;
            }
            if is_among(&["autoscale"]) && change.is_another_autoscaler_than(node) {
                node.value = Value::Null;
            }
            if is_among(&EFFECTIVE_WHEN_EMPTY) && matches!(node.value, Value::Null) {
                node.value = Value::Map(Vec::new());
            }
            node.merge(change);
        }
    }

    /// Whether this node selects a kind of autoscaler that cannot be merged with the settings in `old`.
    fn is_another_autoscaler_than(&self, old: &Node) -> bool {
        let has = |node: &Node, name: &str| {
            node.entries()
                .iter()
                .any(|(key, own)| same_name(first_name(key), name) && !matches!(own.value, Value::Null))
        };
        let has_own_target = has(self, "queue_depth") || has(self, "kv_use");
        AUTOSCALERS.iter().any(|kind| if has(old, kind) { has_own_target } else { has(self, kind) })
    }

    /// Splits a dotted key into its first name and the rest. An existing name may itself contain dots.
    fn split<'a>(&self, key: &'a str) -> (&'a str, Option<&'a str>) {
        let mut cuts = key.match_indices('.').map(|(at, _)| at).chain([key.len()]);
        let first = cuts.clone().next().expect("the end is a cut");
        let at =
            cuts.rfind(|at| self.entries().iter().any(|(known, _)| same_name(known, &key[..*at]))).unwrap_or(first);
        (&key[..at], key.get(at + 1..))
    }
}

impl Value {
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Value::Null => serde_json::Value::Null,
            Value::Bool(value) => (*value).into(),
            Value::Number(value) => value.clone().into(),
            Value::Text(value) => value.as_str().into(),
            Value::List(items) => items.iter().map(|item| item.value.to_json()).collect(),
            Value::Map(entries) => entries.iter().map(|(key, entry)| (key.clone(), entry.value.to_json())).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Number(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        Number::from_f64(value).map(Value::Number).ok_or_else(|| E::custom(format!("{value} is not finite")))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<Spanned<Value>>()? {
            items.push(Node { origin: Origin::Line(item.referenced.line()), value: item.value });
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Value>()? {
            entries.push((key.value, Node { origin: Origin::Line(key.referenced.line()), value }));
        }
        Ok(Value::Map(entries))
    }
}
