//! Works out a family's formulas for one layer of one config.json. An error blames the key that a value came from.

use std::cell::Cell;

use serde_json::{Map, Value};

use super::family::Family;
use super::fields::Fields;
use super::formula::{Function, Operator, Term};
use super::refusals::not_modelled;
use crate::{Error, Result};

/// These stop sizes that refer to each other in a circle, or that double the work at every step.
const MAX_DEPTH: u32 = 100;
const MAX_STEPS: u32 = 2000;

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub family: &'a Family<'a>,
    /// The whole file, and its `text_config` if it has one.
    pub top: Fields<'a>,
    pub text: Fields<'a>,
    pub max_model_len: u32,
    pub layer: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Datum<'a> {
    Absent,
    /// The result of arithmetic on an absent value. Unlike `Absent`, it is an error as a condition, since false would
    /// be a guess.
    Unknown,
    Flag(bool),
    Number(f64),
    Text(&'a str),
    List(&'a [Value]),
    Mapping(&'a Map<String, Value>),
}

impl<'a> From<Option<&'a Value>> for Datum<'a> {
    fn from(value: Option<&'a Value>) -> Self {
        match value {
            None | Some(Value::Null) => Self::Absent,
            Some(Value::Bool(flag)) => Self::Flag(*flag),
            Some(Value::Number(number)) => number.as_f64().map_or(Self::Absent, Self::Number),
            Some(Value::String(text)) => Self::Text(text),
            Some(Value::Array(items)) => Self::List(items),
            Some(Value::Object(fields)) => Self::Mapping(fields),
        }
    }
}

#[derive(Clone, Copy)]
struct Found<'a> {
    datum: Datum<'a>,
    /// The config's key, and the field within it that is meant, or the key again.
    source: Option<[&'a str; 2]>,
}

impl<'a> Found<'a> {
    fn is_missing(&self) -> bool {
        matches!(self.datum, Datum::Absent | Datum::Unknown)
    }

    fn with(self, datum: Datum<'a>) -> Self {
        Self { datum, ..self }
    }
}

impl<'a> Scope<'a> {
    /// None if the config does not give it.
    pub fn optional(&self, size: &'a str, least: u32, most: u32) -> Result<Option<u32>> {
        let (found, range) = (self.size(size)?, f64::from(least)..=f64::from(most));
        match found.datum {
            Datum::Absent | Datum::Unknown => Ok(None),
            Datum::Number(number) if number.fract() == 0.0 && range.contains(&number) => Ok(Some(number as u32)),
            _ => Err(self.must_be(found, &format!("a whole number from {least} to {most}"))),
        }
    }

    /// Zero means that the layer has no such part.
    pub fn count(&self, size: &'a str, most: u32) -> Result<u32> {
        self.optional(size, 0, most)?.ok_or_else(|| self.missing(size))
    }

    pub fn positive(&self, size: &'a str, most: u32) -> Result<u32> {
        self.optional(size, 1, most)?.ok_or_else(|| self.missing(size))
    }

    pub fn flag(&self, size: &'a str) -> Result<bool> {
        let found = self.size(size)?;
        match found.datum {
            Datum::Flag(flag) => Ok(flag),
            Datum::Absent => Ok(false),
            _ => Err(self.must_be(found, "true or false")),
        }
    }

    pub fn choice<T: Copy>(&self, size: &'a str, choices: &[(&str, T)]) -> Result<T> {
        let found = self.size(size)?;
        let chosen = choices.iter().find(|(name, _)| found.datum == Datum::Text(name));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<String> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
            self.must_be(found, &format!("one of {}", names.join(", ")))
        })
    }

    /// An error at the key that gives `size`.
    pub fn error(&self, size: &'a str, problem: String) -> Error {
        let key = self.size(size).ok().and_then(|found| found.source).map_or(size, |[key, _]| key);
        self.text.error(key, problem).remedy("compare the value with the model's published config.json")
    }

    pub fn missing(&self, size: &'a str) -> Error {
        self.size(size).map_or_else(|error| error, |found| self.must_be(found, "given"))
    }

    fn size(&self, name: &'a str) -> Result<Found<'a>> {
        let found = self.evaluate(self.family.formula(name), 0, &Cell::new(0))?;
        Ok(Found { source: found.source.or(Some([name, name])), ..found })
    }

    fn must_be(&self, found: Found, expected: &str) -> Error {
        let [key, field] = found.source.unwrap_or(["model_type"; 2]);
        let name = if key == field { key.to_owned() } else { format!("{key}.{field}") };
        if found.is_missing() {
            return self.text.missing(&name);
        }
        self.text
            .error(key, format!("`{name}` must be {expected}"))
            .remedy("compare the value with the model's published config.json")
    }

    fn evaluate(&self, term: &'a Term, depth: u32, steps: &Cell<u32>) -> Result<Found<'a>> {
        if depth > MAX_DEPTH || steps.replace(steps.get() + 1) > MAX_STEPS {
            let problem = format!("the sizes of the family `{}` refer to each other without end", self.family.name);
            return Err(self.text.error("model_type", problem).remedy("break the circle in its catalog file"));
        }
        let inner = |term| self.evaluate(term, depth + 1, steps);
        let plain = |datum| Found { datum, source: None };
        Ok(match term {
            Term::Number(number) => plain(Datum::Number(*number)),
            Term::Flag(flag) => plain(Datum::Flag(*flag)),
            Term::Text(text) => plain(Datum::Text(text)),
            Term::Key(key) => match key.as_str() {
                "layer" => plain(Datum::Number(self.layer.into())),
                "max_model_len" => plain(Datum::Number(self.max_model_len.into())),
                "top" => plain(Datum::Mapping(self.top.map())),
                _ => {
                    let value = self.text.map().get(key).or_else(|| self.family.default(key));
                    Found { datum: value.into(), source: Some([key, key]) }
                }
            },
            Term::Size(name) => inner(self.family.formula(name))?,
            Term::Field(mapping, field) => {
                let mapping = inner(mapping)?;
                let source = Some([mapping.source.map_or(field.as_str(), |[key, _]| key), field]);
                match mapping.datum {
                    Datum::Mapping(fields) => Found { datum: fields.get(field).into(), source },
                    Datum::Absent => Found { datum: Datum::Absent, source },
                    Datum::Unknown => mapping,
                    _ => return Err(self.must_be(mapping, "a mapping")),
                }
            }
            Term::Index(parts) => self.item(inner(&parts[0])?, inner(&parts[1])?)?,
            Term::Call(function, argument) => self.call(*function, inner(argument)?)?,
            Term::If(parts) => inner(&parts[if self.is_true(inner(&parts[0])?)? { 1 } else { 2 }])?,
            Term::Binary(operator, parts) => {
                let left = inner(&parts[0])?;
                match operator {
                    Operator::Or => left.with(Datum::Flag(self.is_true(left)? || self.is_true(inner(&parts[1])?)?)),
                    Operator::And => left.with(Datum::Flag(self.is_true(left)? && self.is_true(inner(&parts[1])?)?)),
                    Operator::Otherwise if !left.is_missing() => left,
                    Operator::Otherwise => Some(inner(&parts[1])?).filter(|right| !right.is_missing()).unwrap_or(left),
                    _ => self.combine(*operator, left, inner(&parts[1])?)?,
                }
            }
        })
    }

    fn is_true(&self, found: Found) -> Result<bool> {
        match found.datum {
            Datum::Absent => Ok(false),
            Datum::Flag(flag) => Ok(flag),
            Datum::Number(number) => Ok(number != 0.0),
            Datum::List(items) => Ok(!items.is_empty()),
            Datum::Mapping(_) => Ok(true),
            Datum::Unknown | Datum::Text(_) => Err(self.must_be(found, "true or false")),
        }
    }

    fn number(&self, found: Found) -> Result<f64> {
        match found.datum {
            Datum::Number(number) => Ok(number),
            _ => Err(self.must_be(found, "a number")),
        }
    }

    fn item(&self, list: Found<'a>, index: Found) -> Result<Found<'a>> {
        let at = self.number(index)? as usize;
        let item = match list.datum {
            Datum::Absent | Datum::Unknown => Some(Datum::Unknown),
            Datum::List(items) => items.get(at).map(|item| Some(item).into()),
            Datum::Text(text) => text.get(at..at.saturating_add(1)).map(Datum::Text),
            _ => None,
        };
        item.map(|item| list.with(item)).ok_or_else(|| self.must_be(list, "a list with an entry for every layer"))
    }

    fn call(&self, function: Function, argument: Found<'a>) -> Result<Found<'a>> {
        Ok(argument.with(match (function, argument.datum) {
            (Function::Not, _) => Datum::Flag(!self.is_true(argument)?),
            (Function::Stated, datum) => {
                let is_null = argument.source.is_some_and(|[key, field]| key == field && self.text.mentions(key));
                Datum::Flag(datum != Datum::Absent || is_null)
            }
            (Function::Refuse, Datum::Text(what)) => return Err(not_modelled(self.text, "model_type", what)),
            (Function::Refuse, _) => return Err(self.must_be(argument, "text")),
            (_, Datum::Absent | Datum::Unknown) => Datum::Unknown,
            (Function::Length, Datum::List(items)) => Datum::Number(items.len() as f64),
            (Function::Length, Datum::Text(text)) => Datum::Number(text.len() as f64),
            (Function::Length, _) => return Err(self.must_be(argument, "a list")),
            (Function::Floor, _) => Datum::Number(self.number(argument)?.floor()),
            (Function::Ceiling, _) => Datum::Number(self.number(argument)?.ceil()),
        }))
    }

    fn combine(&self, operator: Operator, left: Found<'a>, right: Found<'a>) -> Result<Found<'a>> {
        use Operator::*;
        let result = |datum| Found { datum, source: left.source.or(right.source) };
        if let Some(missing) = [left, right].into_iter().find(Found::is_missing) {
            match operator {
                Add | Subtract | Multiply | Divide | Remainder => return Ok(missing.with(Datum::Unknown)),
                Equal | Unequal | In if ![left.datum, right.datum].contains(&Datum::Unknown) => {
                    return Ok(result(Datum::Flag(operator == Unequal)));
                }
                _ => return Err(self.must_be(missing, "given")),
            }
        }
        match (operator, right.datum) {
            (Equal | Unequal, _) => return Ok(result(Datum::Flag((left.datum == right.datum) == (operator == Equal)))),
            (In, Datum::List(items)) => {
                return Ok(result(Datum::Flag(items.iter().any(|item| left.datum == Some(item).into()))));
            }
            (In, Datum::Text(items)) => {
                let datum = |item: &'a str| item.parse().map_or(Datum::Text(item), Datum::Number);
                return Ok(result(Datum::Flag(items.split(',').any(|item| left.datum == datum(item.trim())))));
            }
            (In, _) => return Err(self.must_be(right, "a list")),
            _ => {}
        }
        let (a, b) = (self.number(left)?, self.number(right)?);
        Ok(result(match operator {
            Divide | Remainder if b == 0.0 => return Err(self.must_be(right, "more than 0")),
            Less => Datum::Flag(a < b),
            AtMost => Datum::Flag(a <= b),
            Greater => Datum::Flag(a > b),
            AtLeast => Datum::Flag(a >= b),
            Add => Datum::Number(a + b),
            Subtract => Datum::Number(a - b),
            Multiply => Datum::Number(a * b),
            Divide => Datum::Number(a / b),
            Remainder => Datum::Number(a % b),
            Or | And | Otherwise | Equal | Unequal | In => unreachable!("these take other things than numbers"),
        }))
    }
}
