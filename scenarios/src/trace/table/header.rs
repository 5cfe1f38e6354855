//! Finds a table's header, below any title, and works out which field each column contains.

use rustc_hash::FxHashMap;
use servesim_sim::{Error, Result, nearest};

use super::records::{Record, Splitter};
use crate::trace::columns::Mapping;
use crate::trace::columns::{is_none, mapping};
use crate::trace::fields::{Field, only_text};
use crate::trace::json::layout::Layout;
use crate::trace::lines::Lines;
use crate::trace::names::{Meaning, Name};
use crate::trace::paths::{self, Path, Role};
use crate::trace::selection::Selection;
use crate::trace::{Columns, Format, TimeUnit, json, listed, quote};

/// How many lines that are not blank may stand above the header.
const MAX_TITLE_LINES: usize = 50;
pub const MAX_HEADER_BYTES: usize = 1 << 16;
const MAX_COLUMNS: usize = 2000;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// For tables that are not traces: the separator and the names of the first line that has two or more names and passes
/// `is_header`. Only the first `most_bytes` of each line are split.
pub fn find_names(
    lines: &mut Lines,
    most_bytes: usize,
    is_header: impl Fn(&[String]) -> bool,
) -> Result<Option<(u8, Vec<String>)>> {
    for _ in 0..=MAX_TITLE_LINES {
        if !lines.advance_past_blanks()? {
            break;
        }
        for separator in SEPARATORS {
            let record = Splitter::new(separator).split(&lines.text()[..lines.text().len().min(most_bytes)]);
            let names: Vec<String> =
                (0..record.len()).map(|at| String::from_utf8_lossy(record.cell(at)).into()).collect();
            if names.iter().filter(|name| !name.is_empty()).count() > 1 && is_header(&names) {
                return Ok(Some((separator, names)));
            }
        }
    }
    Ok(None)
}

/// A column that is read.
pub struct Column {
    pub place: usize,
    pub field: Field,
    pub unit: Option<TimeUnit>,
}

pub struct Header {
    pub line: u64,
    pub separator: u8,
    /// Up to the last column that has a name.
    pub names: Vec<String>,
    pub meanings: Vec<Meaning>,
    /// The kind of log, if the names show one.
    pub log: Option<Format>,
    /// A column's place, by the letters of its name.
    by_letters: FxHashMap<String, usize>,
}

impl Header {
    /// The first line, from the current one on, that names both lengths under some separator.
    pub fn find(lines: &mut Lines, columns: &Columns) -> Result<Self> {
        let mut splitters = SEPARATORS.map(|separator| (separator, Splitter::new(separator)));
        let first_line = lines.number();
        let mut closest: Option<Self> = None;
        for _ in 0..=MAX_TITLE_LINES {
            if json::starts(lines.text()) {
                return Err(Error::new("there is text above the JSON")
                    .line(first_line)
                    .remedy("keep only the JSON: remove titles, comments, code fences and lines of a text log"));
            }
            let text = &lines.text()[..lines.text().len().min(MAX_HEADER_BYTES)];
            for (separator, splitter) in &mut splitters {
                let record = splitter.split(text);
                let header = Self::new(&record, lines.number(), *separator);
                if header.missing_lengths(columns).next().is_none() {
                    if text.len() < lines.text().len() || !record.is_blank_from(MAX_COLUMNS) {
                        let problem = "the header is above the limit of 2,000 columns or 64KiB";
                        return Err(Error::new(problem)
                            .line(header.line)
                            .remedy("remove the columns that are not read"));
                    }
                    return Ok(header);
                }
                if closest.as_ref().is_none_or(|closest| header.likeness(columns) > closest.likeness(columns)) {
                    closest = Some(header);
                }
            }
            if !lines.advance_past_blanks()? {
                break;
            }
        }
        let closest = closest.expect("at least one line was tried");
        let missing = closest.missing_lengths(columns).next().expect("it would have been the header");
        Err(closest.no_column(missing, columns))
    }

    fn new(record: &Record, line: u64, separator: u8) -> Self {
        let width = (0..record.len().min(MAX_COLUMNS))
            .rfind(|&place| !record.cell(place).is_empty())
            .map_or(0, |last| last + 1);
        let names: Vec<_> = (0..width).map(|place| String::from_utf8_lossy(record.cell(place)).into_owned()).collect();
        let words: Vec<_> = names.iter().map(|name| Name::new(name)).collect();
        let meanings: Vec<_> = words.iter().map(Name::meaning).collect();
        let by_letters: FxHashMap<String, usize> =
            words.iter().enumerate().rev().map(|(place, name)| (name.letters().into(), place)).collect();
        let is_trace =
            [Field::Timestamp, Field::InputTokens].iter().all(|field| meanings.contains(&Meaning::Is(*field)));
        let log = paths::recognise(|letters| by_letters.contains_key(letters), is_trace);
        Self { line, separator, names, meanings, log, by_letters }
    }

    /// Ranks the lines that are not a usable header, to blame the one that was meant as one.
    fn likeness(&self, columns: &Columns) -> (usize, usize) {
        let words = self.names.iter().filter(|name| name.starts_with(char::is_alphabetic)).count();
        (2 - self.missing_lengths(columns).count(), words)
    }

    fn missing_lengths(&self, columns: &Columns) -> impl Iterator<Item = Field> {
        [(Field::InputTokens, Field::InputIds), (Field::OutputTokens, Field::OutputIds)]
            .into_iter()
            .filter(|&(length, ids)| self.places(length, columns).is_empty() && self.places(ids, columns).is_empty())
            .map(|(length, _)| length)
    }

    /// The columns that the mapping names for a field or, if it names none, whose own names or paths mean it.
    fn places(&self, field: Field, columns: &Columns) -> Vec<usize> {
        if let Some(wanted) = columns.of(field) {
            return self.places_named(wanted);
        }
        let taken: Vec<_> = columns.named().flat_map(|(_, name)| self.places_named(name)).collect();
        let plain: Vec<_> = (0..self.names.len())
            .filter(|at| self.meanings[*at] == Meaning::Is(field) && !taken.contains(at))
            .collect();
        match self.paths().find(|(path, place)| path.role == Role::Is(field) && !taken.contains(place)) {
            Some((path, place)) if path.is_preferred || plain.is_empty() => vec![place],
            _ => plain,
        }
    }

    /// The paths of the table that are columns here, in order of preference.
    fn paths(&self) -> impl Iterator<Item = (&'static Path, usize)> {
        paths::of(self.log).filter_map(|path| Some((path, *self.by_letters.get(&path.letters)?)))
    }

    fn unit(&self, field: Field, place: usize) -> Option<TimeUnit> {
        let known = self.paths().find(|(path, own)| path.role == Role::Is(field) && *own == place);
        known.and_then(|(path, _)| path.unit).or(Name::new(&self.names[place]).unit())
    }

    /// The columns that paths lead into, and those paths.
    pub fn nested(&self, columns: &Columns) -> (Vec<usize>, Layout) {
        let holder = |path: &Path| self.by_letters.get(Name::new(path.name.split_once('.')?.0).letters()).copied();
        let is_read =
            |path: &&Path| self.log.is_some() && path.role != Role::Is(Field::Timestamp) && !columns.replaces(path);
        let (mut places, paths): (Vec<_>, _) =
            paths::of(self.log).filter(is_read).filter_map(|path| Some((holder(path)?, path.clone()))).unzip();
        places.sort_unstable();
        places.dedup();
        (places, Layout::new(paths))
    }

    /// The columns that are no fields: a log's notes, and those that `where` names.
    pub fn notes(&self, selection: &Selection) -> Vec<(Role, usize, Option<TimeUnit>)> {
        let notes = self.paths().filter(|(path, _)| matches!(path.role, Role::Tells(_)));
        let keys = selection.keys().flat_map(|(key, name)| paths::named_by_user(Role::Selects(key), name));
        let keys = keys.filter_map(|path| Some((path.role, *self.by_letters.get(&path.letters)?, None)));
        notes.map(|(path, place)| (path.role, place, path.unit)).chain(keys).collect()
    }

    fn places_named(&self, wanted: &str) -> Vec<usize> {
        let matching = |is: &dyn Fn(&str) -> bool| (0..self.names.len()).filter(|&at| is(&self.names[at])).collect();
        if is_none(wanted) {
            Vec::new()
        } else if self.names.iter().any(|name| name == wanted) {
            matching(&|name| name == wanted)
        } else {
            let wanted = Name::new(wanted);
            matching(&|name| wanted.matches(&Name::new(name)))
        }
    }

    /// The table's format, and the columns to read.
    pub fn resolve(&self, columns: &Columns) -> Result<(Format, Vec<Column>)> {
        use Field::*;
        let mut read: Vec<Column> = Vec::new();
        for field in Field::of_columns() {
            match self.places(field, columns)[..] {
                [] if columns.of(field).is_some_and(|name| !is_none(name)) => {
                    return Err(self.no_column(field, columns));
                }
                [] => {}
                [place] if read.iter().any(|other| other.place == place) => {
                    let problem = format!("`columns` names {} twice", quote(&self.names[place]));
                    return Err(Error::new(problem).remedy("give each field a column of its own"));
                }
                [place] => read.push(Column { place, field, unit: self.unit(field, place) }),
                [place, ..] if field == Model => read.push(Column { place, field, unit: None }),
                [first, second, ..] => {
                    let (first, second) = (quote(&self.names[first]), quote(&self.names[second]));
                    let problem = format!("both {first} and {second} could be the column of `{}`", field.name());
                    return Err(
                        Error::new(problem).remedy("rename one of the columns, or name the right one under `columns`")
                    );
                }
            }
        }
        read.extend(self.places(Unmodelled, columns).into_iter().map(|place| Column {
            place,
            field: Unmodelled,
            unit: None,
        }));
        self.check_spelling(&read, columns)?;

        let prompts = read.iter().find(|column| column.field == InputTokens);
        let format = prompts.and_then(|column| Name::new(&self.names[column.place]).format());
        let format = format.filter(|format| matches!(format, Format::Azure | Format::BurstGpt | Format::Vidur));
        let format = self.log.or(format).unwrap_or(Format::Csv);
        for column in &mut read {
            if column.field == Timestamp {
                let is_burstgpt = format == Format::BurstGpt && Name::new(&self.names[column.place]).is("timestamp");
                column.unit = columns.time_unit.or(column.unit).or(is_burstgpt.then_some(TimeUnit::Seconds));
            } else if column.field.is_duration() {
                // One unit for three columns must not overrule what one of them says of itself.
                column.unit = column.unit.or(columns.duration_unit);
            }
        }
        Ok((format, read))
    }

    fn check_spelling(&self, read: &[Column], columns: &Columns) -> Result<()> {
        for place in self.unread(read) {
            if let Meaning::Misspells(field) = self.meanings[place]
                && columns.of(field).is_none()
                && read.iter().all(|column| column.field != field)
            {
                let problem = format!("{} looks like a misspelling of `{}`", quote(&self.names[place]), field.name());
                return Err(
                    Error::new(problem).remedy("correct the spelling, or rename the column if it means something else")
                );
            }
        }
        Ok(())
    }

    pub fn unread(&self, read: &[Column]) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(|&place| read.iter().all(|column| column.place != place))
    }

    fn no_column(&self, field: Field, columns: &Columns) -> Error {
        let names = || self.names.iter().map(String::as_str);
        let listed = listed(names());
        let text = self.meanings.iter().position(|meaning| *meaning == Meaning::Is(Field::Text));
        let error = match (columns.of(field), text.filter(|_| self.missing_lengths(columns).count() == 2)) {
            (None, Some(place)) => only_text(&self.names[place]).remedy(format!(
                "add the token counts. If a column already has them, {}",
                mapping(field.name(), "NAME")
            )),
            (Some(wanted), _) => Error::new(format!("no column is named {}; the columns are {listed}", quote(wanted)))
                .remedy(
                    nearest(wanted, names())
                        .map_or("name one of them".into(), |near| format!("did you mean {}?", quote(near))),
                ),
            (None, None) => Error::new(format!(
                "found no token counts: no column is recognised as `{}`; the columns are {listed}",
                field.name()
            ))
            .remedy(format!("the table needs a header. To name the column, {}", mapping(field.name(), "NAME"))),
        };
        error.line(self.line)
    }
}
