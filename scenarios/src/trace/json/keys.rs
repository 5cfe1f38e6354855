//! Sorts the members of a JSON object by field: by their plain names, the table of paths and the user's `columns`.

use rustc_hash::FxHashMap;
use servesim_sim::{Error, Result};

use super::layout::{Found, Layout};
use super::{cell, each_member};
use crate::trace::cells::{Cells, TraceCell};
use crate::trace::columns::Mapping;
use crate::trace::columns::is_none;
use crate::trace::fields::Field;
use crate::trace::names::{Meaning, Name};
use crate::trace::paths::{self, Path, Role};
use crate::trace::screen::Notes;
use crate::trace::selection::Selection;
use crate::trace::{Columns, Format, TimeUnit, quote};

/// A file may use any number of keys, but only this many are remembered.
const REMEMBERED_KEYS: usize = 1024;

/// How one file's objects are read.
#[derive(Default)]
pub struct Schema {
    /// None for a trace.
    pub log: Option<Format>,
    pub columns: Columns,
    pub layout: Layout,
    /// Whether the timestamps are Unix times in another unit than the published format has.
    pub ignores_published_unit: bool,
}

impl Schema {
    pub fn new(log: Option<Format>, table: impl Iterator<Item = Path>, columns: &Columns, rows: &Selection) -> Self {
        let mapped = columns.named().filter(|(_, name)| !is_none(name)).map(|(field, name)| (Role::Is(field), name));
        let selecting = rows.keys().map(|(key, name)| (Role::Selects(key), name));
        let mut paths: Vec<_> =
            mapped.chain(selecting).flat_map(|(role, name)| paths::named_by_user(role, name)).collect();
        let table: Vec<_> = table.collect();
        for path in &mut paths {
            let known = table.iter().find(|known| known.role == path.role && known.letters == path.letters);
            path.unit = path.unit.or(known.and_then(|known| known.unit));
        }
        paths.extend(table.into_iter().filter(|path| !columns.replaces(path)));
        Self { log, columns: columns.clone(), layout: Layout::new(paths), ignores_published_unit: false }
    }
}

/// An object's members.
pub struct Sorted<'a> {
    pub cells: Cells<'a>,
    pub notes: Notes<'a>,
    pub format: Format,
    /// Whether `duration_unit` gave any of them its unit.
    pub uses_duration_unit: bool,
}

/// What each key means, worked out once.
#[derive(Default)]
pub struct Keys(FxHashMap<Box<str>, Key>);

#[derive(Clone, Copy)]
pub struct Key {
    pub meaning: Meaning,
    unit: Option<TimeUnit>,
    format: Option<Format>,
    leads_to_path: bool,
}

impl Keys {
    pub fn look_up(&mut self, key: &str, schema: &Schema) -> Key {
        if let Some(&known) = self.0.get(key) {
            return known;
        }
        let name = Name::new(&serde_json::from_str::<String>(&format!("\"{key}\"")).unwrap_or_default());
        let meaning = match name.meaning() {
            _ if schema.columns.named().any(|(_, taken)| Name::new(taken).matches(&name)) => Meaning::Unknown,
            Meaning::Is(field) | Meaning::Misspells(field) if schema.columns.of(field).is_some() => Meaning::Unknown,
            meaning => meaning,
        };
        let found =
            Key { meaning, unit: name.unit(), format: name.format(), leads_to_path: schema.layout.wants(&name) };
        if self.0.len() < REMEMBERED_KEYS {
            self.0.insert(key.into(), found);
        }
        found
    }

    pub fn sort<'a>(&mut self, object: &'a [u8], schema: &'a Schema) -> Result<Sorted<'a>> {
        let (mut cells, mut found) = (Cells::default(), Found::new());
        let mut misspelled = [None; Field::COUNT];
        let (mut twice, mut time_like, mut named_format) = (None, None, None);
        each_member(object, |name, value| {
            let key = self.look_up(name, schema);
            if key.leads_to_path {
                schema.layout.find(&mut String::new(), name, value, &mut found);
            }
            match key.meaning {
                Meaning::Is(field) => {
                    let cell = cell(name, value, key.unit);
                    match cells.get(field) {
                        Some(_) if matches!(field, Field::Text | Field::Unmodelled | Field::Model) => return,
                        Some(earlier) if cell.is_blank() || cell.text == earlier.text && cell.unit == earlier.unit => {
                            return;
                        }
                        Some(earlier) => twice = Some((field, earlier.name, name)),
                        None => cells.set(field, cell),
                    }
                    if field == Field::InputTokens {
                        named_format = Some(key.format);
                    }
                }
                Meaning::Misspells(field) => misspelled[field as usize] = Some((field, name)),
                Meaning::TimeLike | Meaning::NoArrival => time_like = Some(name),
                Meaning::CacheLike | Meaning::Latency | Meaning::Unknown => {}
            }
        })?;
        let notes = schema.layout.apply(found, &mut cells);
        if let Some((_, first, second)) =
            twice.filter(|(field, first, _)| cells.named(*field).is_some_and(|cell| cell.name == *first))
        {
            return Err(Error::new(format!(
                "{} and {} give the same field, with different values",
                quote(first),
                quote(second)
            ))
            .remedy("remove one of the keys, or name the right one under `columns`"));
        }
        if let Some((field, name)) = misspelled.into_iter().flatten().find(|(field, _)| cells.named(*field).is_none()) {
            return Err(Error::new(format!("{} looks like a misspelling of `{}`", quote(name), field.name()))
                .remedy("correct the spelling, or rename the key if it means something else"));
        }
        if let Some(name) = time_like.filter(|_| schema.log.is_none() && schema.columns.timestamp.is_none())
            && cells.get(Field::Session).is_some()
            && cells.named(Field::Timestamp).or(cells.named(Field::Delay)).is_none()
        {
            return Err(Error::new(format!(
                "the turn has neither `timestamp` nor `delay`, but {} may be one of them",
                quote(name)
            ))
            .remedy("rename the key and end its name with the unit, as in `delay_ms`, or remove it"));
        }
        // A prompt that is given only by its ids counts as Mooncake's.
        let by_ids = cells.named(Field::InputTokens).is_none().then_some(Format::Mooncake);
        let (format, unit) = match (schema.log, named_format.unwrap_or(by_ids)) {
            (Some(log), _) => (log, None),
            _ if cells.named(Field::ParentChat).is_some() => (Format::Bailian, Some(TimeUnit::Seconds)),
            _ if cells.get(Field::SubRequests).is_some() => (Format::LlmServingSim, None),
            (_, Some(Format::LlmServingSim)) => (Format::LlmServingSim, None),
            (_, Some(Format::Mooncake)) => (Format::Mooncake, Some(TimeUnit::Milliseconds)),
            _ => (Format::Json, None),
        };
        let uses_duration_unit = give_units(&mut cells, schema, unit.filter(|_| !schema.ignores_published_unit));
        Ok(Sorted { cells, notes, format, uses_duration_unit })
    }
}

/// Gives the times the units of `columns`, or of the published format where they have its names.
fn give_units(cells: &mut Cells, schema: &Schema, published: Option<TimeUnit>) -> bool {
    let is_named = |cell: &TraceCell, names: &[&str]| {
        names.contains(&cell.name) || names.iter().any(|name| Name::new(cell.name).is(name))
    };
    if let Some(&cell) = cells.named(Field::Timestamp) {
        let published = || published.filter(|_| is_named(&cell, &["timestamp", "created_time"]));
        cells.set(
            Field::Timestamp,
            TraceCell { unit: schema.columns.time_unit.or(cell.unit).or_else(published), ..cell },
        );
    }
    let mut uses_duration_unit = false;
    for field in [Field::Delay, Field::Ttft, Field::E2e] {
        if let Some(&cell) = cells.named(field).filter(|cell| cell.unit.is_none()) {
            let published = || is_named(&cell, &["delay"]).then_some(TimeUnit::Milliseconds);
            cells.set(field, TraceCell { unit: schema.columns.duration_unit.or_else(published), ..cell });
            uses_duration_unit = true;
        }
    }
    uses_duration_unit
}
