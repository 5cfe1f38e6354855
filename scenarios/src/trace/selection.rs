//! `where`: which rows of a file are read, and the warning for a file that mixes models.

use servesim_sim::{Error, Result};

use super::names::Name;
use super::{Filter, number, quote};

/// How many of a field's values are kept for a message.
const MOST_VALUES: usize = 12;

/// The first values of a field, and how often each came.
#[derive(Default)]
struct Values {
    counts: Vec<(Vec<u8>, u64)>,
    has_more: bool,
}

impl Values {
    fn add(&mut self, value: &[u8]) {
        match self.counts.iter().position(|(known, _)| known.eq_ignore_ascii_case(value)) {
            Some(place) => self.counts[place].1 += 1,
            None if self.counts.len() < MOST_VALUES => self.counts.push((value.into(), 1)),
            None => self.has_more = true,
        }
    }

    fn list(&self) -> String {
        let listed: Vec<_> = self.counts.iter().map(|(value, rows)| format!("{} ({rows})", quote(value))).collect();
        listed.join(", ") + if self.has_more { ", …" } else { "" }
    }
}

struct Condition {
    key: String,
    /// `model` means the model under any of its names.
    is_model: bool,
    wanted: Vec<String>,
    seen: Values,
}

#[derive(Default)]
pub struct Selection {
    conditions: Vec<Condition>,
    has_taken: bool,
    models: Values,
}

impl Selection {
    pub fn new(filter: &Filter) -> Self {
        let condition = |(key, wanted): (&String, &Vec<String>)| Condition {
            key: key.clone(),
            is_model: Name::new(key).is("model"),
            wanted: wanted.clone(),
            seen: Values::default(),
        };
        Self { conditions: filter.0.iter().map(condition).collect(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = (usize, &str)> {
        self.conditions.iter().map(|condition| &*condition.key).enumerate()
    }

    /// Whether to read a row with this model, whose other fields `value` gives by the number of their key.
    #[inline]
    pub fn takes<'a>(&mut self, model: Option<&'a [u8]>, value: impl Fn(usize) -> Option<&'a [u8]>) -> bool {
        let mut takes = true;
        for (place, condition) in self.conditions.iter_mut().enumerate() {
            let found = model.filter(|_| condition.is_model).or_else(|| value(place)).map(unescaped);
            found.iter().for_each(|found| condition.seen.add(found));
            takes &= found.is_some_and(|found| condition.wanted.iter().any(|wanted| same(wanted.as_bytes(), &found)));
        }
        self.has_taken |= takes;
        takes
    }

    /// Notes the model of a request that is read.
    pub fn count(&mut self, model: &[u8]) {
        self.models.add(&unescaped(model));
    }

    /// At the file's end.
    pub fn check(&self) -> Result<()> {
        if self.has_taken || self.is_empty() {
            return Ok(());
        }
        let found = self.conditions.iter().map(|Condition { key, seen, .. }| match seen.counts.is_empty() {
            true => format!("no row has {}", quote(key)),
            false => format!("{} is {}", quote(key), seen.list()),
        });
        Err(Error::new(format!("`where` matches no row: {}", found.collect::<Vec<_>>().join("; ")))
            .remedy("name a field of the file, and one of its values"))
    }

    pub fn caveat(&self) -> Option<String> {
        let is_chosen = self.conditions.iter().any(|condition| condition.is_model);
        (self.models.counts.len() > 1 && !is_chosen).then(|| {
            format!(
                "the file has requests for several models, and all are read: {}. To read one model, set `where: \
                 {{model: NAME}}` in the workload, or pass `--where model=NAME`",
                self.models.list()
            )
        })
    }
}

/// Some writers of JSON escape a slash, and Python escapes all that is not ASCII.
fn unescaped(text: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    let decode = || serde_json::from_slice::<String>(&[b"\"", text, b"\""].concat()).ok();
    text.contains(&b'\\').then(decode).flatten().map_or(text.into(), |decoded| decoded.into_bytes().into())
}

/// `200` is `200.0`, and `True` is `true`.
fn same(wanted: &[u8], found: &[u8]) -> bool {
    let whole = |text| number::scaled(text, 0).filter(|number| number.exact && !text.contains(&b'e'));
    wanted.eq_ignore_ascii_case(found)
        || found.ends_with(b".0") && whole(found).is_some_and(|n| whole(wanted) == Some(n))
}
