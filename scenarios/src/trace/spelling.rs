//! Parses a row's cells into a `Row`, learning on the way how the file spells its numbers and dates.

use servesim_sim::{Error, Result, SimTime, Span};

use super::cells::{Cells, TraceCell};
use super::columns::mapping;
use super::date::{Dates, Fault};
use super::fields::{Field, only_text};
use super::number::{self, Scaled};
use super::{Columns, DecimalMark, MAX_TOKENS, Measured, Row, TimeUnit, quote};

/// How a file may write its numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Numbers {
    Json,
    /// As a spreadsheet shows them, with this decimal mark.
    Marked(DecimalMark),
    /// The decimal mark is not known yet, but a point is taken for one.
    PointLikely,
    /// The decimal mark is not known yet. Files with semicolons between cells often write 1.234 for 1234.
    Either,
}

/// What errors say about a cell that should contain a timestamp, or a duration.
struct TimeKind {
    name: &'static str,
    /// The key of `columns` that gives its unit.
    unit_option: &'static str,
    spelling: &'static str,
}

const TIMESTAMP: TimeKind = TimeKind {
    name: "time",
    unit_option: "time_unit",
    spelling: "write a number without a unit, or a date and time such as 2025-03-14 21:05:09",
};
const DURATION: TimeKind = TimeKind {
    name: "duration",
    unit_option: "duration_unit",
    spelling: "write only a number, such as 41.5, and end the column's name with the unit, as in `ttft_ms`",
};

/// How one file spells its numbers and dates. What the user did not specify is learned from the first unambiguous
/// value. An ambiguous value before that is an error.
pub struct Spelling {
    numbers: Numbers,
    dates: Dates,
    /// Whether the timestamps are dates, once one has been read.
    dated: Option<bool>,
    /// The unit of timestamps that state none and are Unix times, once one has been read.
    unix_unit: Option<TimeUnit>,
}

impl Spelling {
    pub fn json() -> Self {
        Self::json_with(&Columns::default())
    }

    pub fn json_with(columns: &Columns) -> Self {
        Self { numbers: Numbers::Json, dates: Dates::new(columns.date_order), dated: None, unix_unit: None }
    }

    pub fn table(columns: &Columns, separator: u8) -> Self {
        let unknown = if separator == b';' { Numbers::Either } else { Numbers::PointLikely };
        let numbers = columns.decimal_mark.map_or(unknown, Numbers::Marked);
        Self { numbers, ..Self::json_with(columns) }
    }

    pub fn dated(&self) -> Option<bool> {
        self.dated
    }

    pub fn caveat(&self) -> Option<String> {
        let caveat = "the timestamps have no seconds (a spreadsheet may have removed them), so requests arrive \
            in one burst a minute";
        self.dates.lack_seconds().then(|| caveat.into())
    }

    /// Fills in everything that means the same in every format.
    pub fn fill(&mut self, cells: &Cells, row: &mut Row) -> Result<()> {
        if let Some(cell) = cells.get(Field::Unmodelled) {
            return Err(cell.fault("and that field is not modelled").remedy(
                "remove the field. Count all input in the prompt's length, and link turns with `session_id` and \
                 `delay`",
            ));
        }
        if let Some(cell) = cells.get(Field::Timestamp) {
            row.arrival = Some(self.instant(cell)?);
        }
        if let Some(cell) = cells.get(Field::HashIds) {
            // A negative id is a signed 64-bit hash, as Python makes them.
            let id = |id| u64::try_from(id).or(i64::try_from(id).map(i64::cast_unsigned)).ok();
            list(cell, &mut row.hash_ids, id, "64-bit")?;
        }
        row.input_tokens = self.length(cells, Field::InputTokens, Field::InputIds, &mut row.input_ids)?;
        row.output_tokens = self.length(cells, Field::OutputTokens, Field::OutputIds, &mut row.output_ids)?;
        // Some servers write -1 where they did not count.
        if let Some(cell) = cells.get(Field::CachedTokens).filter(|cell| !row.has_ids() && cell.text != b"-1") {
            row.cached_tokens = Some(self.tokens(cell)?);
        }
        if let Some(cell) = cells.get(Field::Priority) {
            row.priority = self
                .whole(cell)?
                .try_into()
                .map_err(|_| cell.fault("which does not fit 32 bits").remedy("use a smaller number"))?;
        }
        // A log may well use the word for something else, such as a flag.
        if let Some(cell) = cells.get(Field::Accepted).filter(|cell| cell.text.starts_with(b"[")) {
            list(cell, &mut row.accepted, |count| count.try_into().ok(), "unsigned 16-bit")?;
        }
        // Clients and logs have many ways to say that there was no limit.
        let limit = cells.get(Field::MaxTokens).and_then(|cell| self.tokens(cell).ok());
        row.max_tokens = limit.filter(|tokens| *tokens > 0);
        if let Some(cell) = cells.get(Field::IgnoreEos) {
            let is = |words: [&str; 3]| words.iter().any(|word| cell.text.eq_ignore_ascii_case(word.as_bytes()));
            let said =
                [(["true", "yes", "1"], true), (["false", "no", "0"], false)].into_iter().find(|(words, _)| is(*words));
            row.ignore_eos = Some(
                said.ok_or_else(|| cell.fault("which is neither true nor false").remedy("write true or false"))?.1,
            );
        }
        if let Some(cell) = cells.get(Field::Session) {
            row.session = Some(cell.identity()?);
        }
        if let Some(cell) = cells.get(Field::Delay) {
            row.delay = Some(self.span(cell)?);
        }
        if let (Some(ttft), Some(e2e), 1..) = (cells.get(Field::Ttft), cells.get(Field::E2e), row.output_tokens) {
            let measured = Measured { ttft: self.span(ttft)?, e2e: self.span(e2e)? };
            // For an answer of one token, rounding may make E2E slightly less than TTFT.
            if measured.e2e + Span::MILLISECOND < measured.ttft {
                return Err(e2e
                    .fault(&format!("less than {}", quote(ttft.name)))
                    .remedy("count both from the request's arrival, and check their units"));
            }
            row.measured = Some(Measured { e2e: measured.e2e.max(measured.ttft), ..measured });
        }
        Ok(())
    }

    /// The length that a row states, or else the number of its token ids. Where it has both, they agree.
    #[inline]
    fn length(&mut self, cells: &Cells, length: Field, ids: Field, into: &mut Vec<u32>) -> Result<u32> {
        let listed = cells.get(ids);
        if let Some(cell) = listed {
            list(cell, into, |id| id.try_into().ok(), "unsigned 32-bit")?;
        }
        let Some(cell) = cells.named(length).filter(|cell| listed.is_none() || !cell.is_blank()) else {
            return listed.map(|_| into.len() as u32).ok_or_else(|| no_length(cells, length));
        };
        let tokens = self.tokens(cell)?;
        match listed {
            Some(listed) if !into.is_empty() && into.len() != tokens as usize => Err(cell
                .fault(&format!("but {} contains {} ids", quote(listed.name), into.len()))
                .remedy("give one id for each token")),
            _ => Ok(tokens),
        }
    }

    #[inline]
    pub fn tokens(&mut self, cell: &TraceCell) -> Result<u32> {
        match self.whole(cell)? {
            ..0 => Err(cell.fault("and a length cannot be negative").remedy("correct the row, or remove it")),
            tokens if tokens > MAX_TOKENS.into() => {
                Err(cell.fault("above the limit of 100 million tokens").remedy("correct the row, or remove it"))
            }
            tokens => Ok(tokens as u32),
        }
    }

    /// A timestamp, in nanoseconds.
    pub fn instant(&mut self, cell: &TraceCell) -> Result<i64> {
        let dated = cell.text.contains(&b':');
        let nanos = if dated { self.date(cell)? } else { self.clock(cell)? };
        if *self.dated.get_or_insert(dated) != dated {
            return Err(cell
                .fault("but the timestamps mix dates and numbers")
                .remedy("write all timestamps as dates, or all as numbers"));
        }
        Ok(nanos)
    }

    /// A timestamp that is a number. Without a unit, every one must be a Unix time in the unit of the first.
    fn clock(&mut self, cell: &TraceCell) -> Result<i64> {
        if cell.unit.is_some() {
            return self.nanos(cell, &TIMESTAMP);
        }
        let unit = self.number(cell, 0, |_| true)?.and_then(unit_by_size);
        let unit = unit.filter(|unit| *self.unix_unit.get_or_insert(*unit) == *unit);
        self.nanos(&TraceCell { unit, ..*cell }, &TIMESTAMP)
    }

    /// None if the cell is no number.
    pub fn decimal(&mut self, cell: &TraceCell) -> Result<Option<f64>> {
        Ok(self.number(cell, 12, |_| true)?.map(|number| number as f64 / 1e12))
    }

    pub fn span(&mut self, cell: &TraceCell) -> Result<Span> {
        match self.nanos(cell, &DURATION)? as u64 {
            nanos if nanos > SimTime::HORIZON.0 => {
                Err(cell.fault("above the limit of 100 years").remedy("check the value's unit"))
            }
            nanos => Ok(Span(nanos)),
        }
    }

    fn date(&mut self, cell: &TraceCell) -> Result<i64> {
        const ISO: &str = "write the date and the time of day, as in 2025-03-14 21:05:09.250";
        self.dates.read(cell.text).map_err(|fault| match fault {
            Fault::NotADate => {
                cell.fault("which is not a date and time, or is written differently from the rows above").remedy(ISO)
            }
            Fault::OutOfRange => cell.fault("outside the years 1970 to 2261").remedy("correct the row, or remove it"),
            Fault::MixedZones => {
                cell.fault("but only some timestamps have a time zone").remedy("give all of them an offset, or none")
            }
            Fault::AmbiguousOrder => cell
                .fault("and the order of its day, month and year is ambiguous")
                .remedy(mapping("date_order", "dmy|mdy|ymd")),
        })
    }

    fn nanos(&mut self, cell: &TraceCell, kind: &TimeKind) -> Result<i64> {
        cell.check_unshortened()?;
        let (scale, factor) = match cell.unit {
            Some(TimeUnit::Days) => (11, 864),
            Some(TimeUnit::Seconds) => (9, 1),
            Some(TimeUnit::Milliseconds) => (6, 1),
            Some(TimeUnit::Microseconds) => (3, 1),
            Some(TimeUnit::Nanoseconds) | None => (0, 1),
        };
        let Some(number) = self.number(cell, scale, |_| true)? else {
            return Err(cell.fault(&format!("which is not a {}", kind.name)).remedy(kind.spelling));
        };
        if cell.unit.is_none() {
            return Err(cell.fault("in an unknown unit").remedy(if self.numbers == Numbers::Json {
                format!("end the key with `_s`, `_ms`, `_us` or `_ns`, or {}", mapping(kind.unit_option, "s|ms|us|ns"))
            } else {
                mapping(kind.unit_option, "s|ms|us|ns|days")
            }));
        }
        if number < 0 {
            return Err(cell.fault("and a time cannot be negative").remedy("correct the row, or remove it"));
        }
        i64::try_from(number.saturating_mul(factor)).map_err(|_| {
            cell.fault("above the limit of 292 years")
                .remedy("if the unit is smaller, end the column's name with it: `_ms`, `_us` or `_ns`")
        })
    }

    #[inline]
    fn whole(&mut self, cell: &TraceCell) -> Result<i128> {
        if let Some(plain) = number::digits(cell.text) {
            return Ok(plain.into());
        }
        let number = self.number(cell, 0, |number| number.exact)?;
        number.ok_or_else(|| cell.fault("not a whole number").remedy("correct the row, or remove it"))
    }

    /// None if the cell cannot be read as a number that passes `suits`.
    fn number(&mut self, cell: &TraceCell, scale: i32, suits: fn(&Scaled) -> bool) -> Result<Option<i128>> {
        let value = |number: Option<Scaled>| number.filter(suits).map(|number| number.value);
        let read = |mark| value(number::scaled_in_locale(cell.text, scale, mark));
        let plain = number::scaled(cell.text, scale);
        let has_point = cell.text.contains(&b'.');
        let (mark, number) = match self.numbers {
            Numbers::Json => return Ok(value(plain)),
            _ if plain.is_some() && !has_point => return Ok(value(plain)),
            Numbers::PointLikely | Numbers::Marked(DecimalMark::Point) if plain.is_some() => {
                (DecimalMark::Point, value(plain))
            }
            Numbers::Marked(mark) => (mark, read(mark)),
            Numbers::PointLikely | Numbers::Either => match (read(DecimalMark::Point), read(DecimalMark::Comma)) {
                (point, comma) if point == comma => return Ok(point),
                (point, None) => (DecimalMark::Point, point),
                (None, comma) => (DecimalMark::Comma, comma),
                _ => {
                    return Err(cell
                        .fault("which is ambiguous: the mark may be a decimal mark or a thousands separator")
                        .remedy(mapping("decimal_mark", "point|comma")));
                }
            },
        };
        if number.is_some() {
            self.numbers = Numbers::Marked(mark);
            return Ok(number);
        }
        let (this, other) = match mark {
            DecimalMark::Point => ("point", DecimalMark::Comma),
            DecimalMark::Comma => ("comma", DecimalMark::Point),
        };
        match read(other) {
            None => Ok(None),
            Some(_) => Err(cell
                .fault(&format!("but the file's other numbers have a decimal {this}"))
                .remedy(format!("correct the row, or {}", mapping("decimal_mark", "point|comma")))),
        }
    }
}

#[cold]
fn no_length(cells: &Cells, length: Field) -> Error {
    let key = if length == Field::InputTokens { "input_length" } else { "output_length" };
    match cells.get(Field::Text) {
        Some(text) if length == Field::InputTokens => only_text(text.name),
        _ => Error::new(format!("the row has no `{key}`")).remedy("add this key, or correct its spelling"),
    }
}

/// Reads `[1, 2, 3]` or `1 2 3`.
fn list<T>(cell: &TraceCell, into: &mut Vec<T>, convert: impl Fn(i128) -> Option<T>, kind: &str) -> Result<()> {
    let items = cell.text.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]")).unwrap_or(cell.text);
    for item in items.split(|&byte| matches!(byte, b',' | b';' | b'|') || byte.is_ascii_whitespace()) {
        if item.is_empty() {
            continue;
        }
        let Some(id) = number::digits(item).map(i128::from).or_else(|| unusual_id(item)).and_then(&convert) else {
            let problem = format!("{} contains {}, which is not a whole {kind} number", quote(cell.name), quote(item));
            return Err(Error::new(problem).remedy("write a flat list of integers, such as [0, 1, 2]"));
        };
        if into.len() == MAX_TOKENS as usize {
            return Err(cell.fault("above the limit of 100 million ids").remedy("correct the row, or remove it"));
        }
        into.push(id);
    }
    Ok(())
}

fn unusual_id(item: &[u8]) -> Option<i128> {
    let item = item.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(item);
    let id = number::scaled(item, 0).filter(|id| id.exact && !number::is_shortened(item))?.value;
    // A larger id that has been through a double has lost its low bits.
    let through_double = item.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E'));
    (!through_double || id.abs() <= 1 << 53).then_some(id)
}

/// Whether a value that we were going to ignore looks like a date or a Unix time.
pub fn looks_like_time(text: &[u8]) -> bool {
    Dates::default().read(text) != Err(Fault::NotADate) || unix_unit(text).is_some()
}

pub fn unix_unit(text: &[u8]) -> Option<TimeUnit> {
    unit_by_size(number::scaled(text, 0)?.value)
}

/// The unit in which a number is a Unix time between 2014 and 2039. There is at most one.
fn unit_by_size(number: i128) -> Option<TimeUnit> {
    use TimeUnit::*;
    let units = [Seconds, Milliseconds, Microseconds, Nanoseconds].into_iter().zip([1, 1000, 1_000_000, 1_000_000_000]);
    let is_recent = |per_second: i128| (1_400_000_000 * per_second..2_200_000_000 * per_second).contains(&number);
    units.into_iter().find(|(_, per_second)| is_recent(*per_second)).map(|(unit, _)| unit)
}
