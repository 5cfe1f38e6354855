//! Works out from a file's first request how its objects are to be read. A log may start with other rows.

use servesim_sim::{Error, Result};

use super::keys::{Keys, Schema, Sorted};
use super::records::Records;
use super::{each_member, unquoted};
use crate::trace::cells::Cells;
use crate::trace::columns::Mapping;
use crate::trace::columns::{is_none, mapping};
use crate::trace::fields::{self, Field};
use crate::trace::names::{Meaning, Name};
use crate::trace::paths::{self, Role};
use crate::trace::selection::Selection;
use crate::trace::spelling::{looks_like_time, unix_unit};
use crate::trace::{Columns, Format, listed, quote};

pub struct Survey {
    pub schema: Schema,
    /// The format whose rules read the rows.
    pub format: Format,
    /// The format to tell the user.
    pub shown_format: Format,
    pub has_arrivals: bool,
    pub unread_prefixes: Option<String>,
}

/// `log` is the format, where the file's shape has shown it.
pub fn survey(records: &mut Records, log: Option<Format>, columns: &Columns, rows: &Selection) -> Result<Survey> {
    let any = Schema::new(None, paths::of(None).cloned(), columns, rows);
    let (mut keys, lenient) = (Keys::default(), Schema { log: Some(Format::Log), ..any });
    let is_request = |object: &[u8]| {
        // Whatever is wrong with an object is said of it below.
        keys.sort(object, &lenient)
            .map_or(true, |own| own.cells.has_lengths() || own.cells.get(Field::SubRequests).is_some())
    };
    let (sample, is_request) = records.look_ahead(is_request)?;
    let survey = match is_request {
        true => of_request(&sample.text, log, columns, rows),
        false => Err(no_lengths(&sample.text, &lenient)),
    };
    survey.map_err(|error| sample.place.blame(error))
}

fn of_request(object: &[u8], log: Option<Format>, columns: &Columns, rows: &Selection) -> Result<Survey> {
    let marks = Schema::new(None, paths::marks(), &Columns::default(), &Selection::default());
    let (mut found, mut names) = (Vec::new(), Vec::new());
    each_member(object, |key, value| {
        marks.layout.find(&mut String::new(), key, value, &mut found);
        names.push(Name::new(key).meaning());
    })?;
    let has = |letters: &str| found.iter().any(|(number, _)| marks.layout.paths[*number].letters == letters);
    let names = |field| names.contains(&Meaning::Is(field));
    let is_trace =
        names(Field::Timestamp) && [Field::InputTokens, Field::InputIds, Field::SubRequests].into_iter().any(names);
    let log = log.or_else(|| paths::recognise(has, is_trace));

    // A file has one kind of timestamp, so keep only the timestamp path that this request uses.
    let clocks = paths::of(log).filter(|path| path.role == Role::Is(Field::Timestamp));
    let clock = clocks.filter(|path| path.is_preferred || !names(Field::Timestamp)).find(|path| has(&path.letters));
    let table = paths::of(log).filter(|path| {
        path.role != Role::Is(Field::Timestamp) || clock.is_some_and(|clock| std::ptr::eq(clock, *path))
    });
    let mut schema = Schema::new(log, table.cloned(), columns, rows);

    let mut keys = Keys::default();
    let Sorted { cells, format, .. } = keys.sort(object, &schema)?;
    let timestamp = cells.named(Field::Timestamp);
    if let Some(name) = columns.of(Field::Timestamp).filter(|name| !is_none(name) && timestamp.is_none()) {
        return Err(no_key(name, object));
    }
    let (mut clock, mut other_time, mut prefixes) = (None, None, None);
    each_member(object, |name, value| match keys.look_up(name, &schema).meaning {
        Meaning::Is(_) | Meaning::Misspells(_) | Meaning::Latency => {}
        Meaning::CacheLike => prefixes = Some(name),
        Meaning::NoArrival => other_time = Some(name),
        Meaning::Unknown if !looks_like_time(unquoted(value).as_bytes()) => {}
        Meaning::TimeLike | Meaning::Unknown => clock = clock.or(Some(name)),
    })?;
    if timestamp.is_none() && columns.timestamp.is_none() && clock.or(other_time).is_some() {
        return Err(fields::no_clock("key", clock, other_time));
    }
    let states_prefixes =
        [Field::HashIds, Field::InputIds, Field::CachedTokens].map(|field| cells.named(field).is_some());
    let prefixes = prefixes
        .filter(|name| log.is_none() && !states_prefixes.contains(&true) && !schema.layout.wants(&Name::new(name)));
    // Many logs have `input_tokens`, as servesim's own does. One whose time states its unit owes nothing to Mooncake.
    let is_generic = format == Format::Mooncake
        && cells.named(Field::InputTokens).is_some_and(|cell| Name::new(cell.name).is("input_tokens"))
        && cells.named(Field::Timestamp).is_some_and(|cell| Name::new(cell.name).unit().is_some());
    let shown_format = if is_generic { Format::Json } else { format };
    let (has_arrivals, ignores_published_unit) = (timestamp.is_some(), is_unix_time(&cells, format, columns)?);
    schema.ignores_published_unit = ignores_published_unit;
    Ok(Survey { schema, format, shown_format, has_arrivals, unread_prefixes: prefixes.map(fields::unread_prefixes) })
}

/// Whether the first timestamp is a Unix time in another unit than its format implies.
fn is_unix_time(cells: &Cells, format: Format, columns: &Columns) -> Result<bool> {
    let is_implied = |name| columns.time_unit.is_none() && Name::new(name).unit().is_none();
    let Some(timestamp) = cells.get(Field::Timestamp).filter(|cell| is_implied(cell.name)) else { return Ok(false) };
    let unix = unix_unit(timestamp.text);
    if unix.is_none()
        && format == Format::Mooncake
        && cells.named(Field::Chat).is_some()
        && !timestamp.text.contains(&b':')
    {
        return Err(timestamp
            .fault(
                "in an unknown unit: with `chat_id` but no `parent_chat_id`, it may be Bailian's \
                seconds or Mooncake's milliseconds",
            )
            .remedy("rename the key `timestamp_s` or `timestamp_ms`"));
    }
    Ok(unix.is_some() && unix != timestamp.unit)
}

fn keys_of(object: &[u8]) -> String {
    let mut names = Vec::new();
    let _ = each_member(object, |key, _| names.push(key));
    listed(names)
}

fn no_key(name: &str, object: &[u8]) -> Error {
    Error::new(format!("no key is named {}; the keys are {}", quote(name), keys_of(object)))
        .remedy("name one of them under `columns`, or a path such as `usage.prompt_tokens`")
}

fn no_lengths(object: &[u8], schema: &Schema) -> Error {
    let cells = Keys::default().sort(object, schema).map(|sorted| sorted.cells).unwrap_or_default();
    let has_prompt = cells.get(Field::InputTokens).or(cells.get(Field::InputIds)).is_some();
    let missing = if has_prompt { Field::OutputTokens } else { Field::InputTokens };
    match (cells.named(missing), schema.columns.of(missing), cells.get(Field::Text)) {
        (Some(blank), ..) => blank
            .fault("and no row near the start has both lengths")
            .remedy("log the input and output token counts of each request"),
        (_, Some(name), _) => no_key(name, object),
        (.., Some(text)) if !has_prompt => fields::only_text(text.name),
        _ => Error::new(format!(
            "found no token counts: no key is recognised as `{}`; the keys are {}",
            missing.name(),
            keys_of(object)
        ))
        .remedy(format!("if one of them contains the count, {}", mapping(missing.name(), "PATH"))),
    }
}
