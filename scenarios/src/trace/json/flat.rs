//! Files with one JSON object for each request or session: Mooncake's, Bailian's and LLMServingSim's traces, the logs
//! in the table of paths, and any other through `columns`.

use std::collections::VecDeque;

use serde_json::value::RawValue;
use servesim_sim::{Error, Result, Span};

use super::bailian::Chats;
use super::keys::{Keys, Schema, Sorted};
use super::records::Records;
use super::survey::{Survey, survey};
use super::{malformed, plain, replace_python_constants};
use crate::trace::cells::{Cells, TraceCell};
use crate::trace::columns::Mapping;
use crate::trace::columns::{Usage, is_none};
use crate::trace::fields::Field;
use crate::trace::screen::Screen;
use crate::trace::selection::Selection;
use crate::trace::spelling::Spelling;
use crate::trace::{Columns, Filter, Format, Next, Options, Row, Source, quote};

pub struct Flat {
    records: Records,
    objects: Objects,
    shown_format: Format,
    has_arrivals: bool,
    /// Whether no option affects how a line is read, so that the fast path applies.
    is_plain: bool,
    first_line: u64,
    unread_prefixes: Option<String>,
}

impl Flat {
    pub fn open(mut records: Records, log: Option<Format>, options: &Options) -> Result<Self> {
        let (columns, first_line) = (options.columns.clone().unwrap_or_default(), records.line());
        let Survey { schema, format, shown_format, has_arrivals, unread_prefixes } =
            survey(&mut records, log, &columns, &Selection::new(&options.filter))?;
        let is_plain = format == Format::Mooncake
            && !schema.ignores_published_unit
            && columns == Columns::default()
            && options.filter.0.is_empty();
        let objects = Objects::new(format, schema, &options.filter);
        Ok(Self { records, objects, shown_format, has_arrivals, is_plain, first_line, unread_prefixes })
    }

    /// Runs at the end of the file, since any key may be missing from the first rows.
    fn check_options(&self) -> Result<()> {
        let Objects { schema: Schema { columns, .. }, screen, spelling, met, uses_duration_unit, .. } = &self.objects;
        screen.selection.check()?;
        if let Some((_, name)) = columns.named().find(|(field, name)| !is_none(name) && !met[*field as usize]) {
            return Err(Error::new(format!("no row has {}, which `columns` names", quote(name)))
                .remedy("name a key of the file, or a path such as `usage.prompt_tokens`"));
        }
        let usage = Usage { dated: spelling.dated(), lacks_duration_unit: *uses_duration_unit, is_json: true };
        columns.check_effect(usage, |field| met[field as usize])
    }
}

impl Source for Flat {
    fn format(&self) -> Format {
        self.shown_format
    }

    fn has_arrivals(&self) -> bool {
        self.has_arrivals
    }

    fn turns_may_wait(&self) -> bool {
        let Objects { format, schema, .. } = &self.objects;
        *format != Format::Bailian && (schema.log.is_none() || schema.columns.delay.is_some())
    }

    fn next(&mut self, row: &mut Row) -> Result<Next> {
        let mut next = Next::Row;
        if let Some(turn) = self.objects.turns.pop_front() {
            *row = turn;
        } else if !self.records.advance()? {
            return self.check_options().map(|()| Next::End);
        } else {
            let text = self.records.text();
            // Only once a timestamp has been a number, so that a file that mixes numbers and dates is still refused.
            if !(self.is_plain && self.objects.spelling.dated() == Some(false) && plain::read(text, row)) {
                next = self.objects.fill_from_python(text, row).map_err(|error| self.records.blame(error))?;
            }
        }
        row.line = self.records.line();
        if row.arrival.is_some() && !self.has_arrivals && next == Next::Row {
            return Err(Error::new(format!("the row has no timestamp, but the row on line {} has one", row.line))
                .line(self.first_line)
                .remedy("give every request a timestamp, or none"));
        }
        Ok(next)
    }

    fn caveats(&self) -> Vec<String> {
        let Objects { chats, spelling, screen, .. } = &self.objects;
        let own = [self.unread_prefixes.clone(), chats.caveat(), spelling.caveat()];
        own.into_iter().flatten().chain(screen.caveats()).collect()
    }
}

/// The general parser, for the objects of one file.
pub struct Objects {
    format: Format,
    schema: Schema,
    keys: Keys,
    screen: Screen,
    spelling: Spelling,
    chats: Chats,
    unnamed_sessions: u64,
    /// The turns that are left of the current object, if it is a whole session.
    turns: VecDeque<Row>,
    /// The fields that any row has named.
    met: [bool; Field::COUNT],
    uses_duration_unit: bool,
}

impl Objects {
    pub fn new(format: Format, schema: Schema, filter: &Filter) -> Self {
        Self {
            format,
            screen: Screen::new(schema.log, &schema.columns, filter),
            spelling: Spelling::json_with(&schema.columns),
            schema,
            keys: Keys::default(),
            chats: Chats::default(),
            unnamed_sessions: 0,
            turns: VecDeque::new(),
            met: [false; Field::COUNT],
            uses_duration_unit: false,
        }
    }

    /// As `fill`, but takes Python's `NaN` and `Infinity` too. They are rare, so they are looked for only after an error.
    fn fill_from_python(&mut self, object: &[u8], row: &mut Row) -> Result<Next> {
        self.fill(object, row).or_else(|error| {
            let mut valid = object.to_vec();
            replace_python_constants(&mut valid);
            if valid == object { Err(error) } else { self.fill(&valid, row) }
        })
    }

    /// Fills in the object's request. If the object is a session, that is its first turn, and the others are kept.
    pub fn fill(&mut self, object: &[u8], row: &mut Row) -> Result<Next> {
        let Sorted { cells, notes, format, uses_duration_unit } = self.keys.sort(object, &self.schema)?;
        cells.mark_named(&mut self.met);
        self.uses_duration_unit |= uses_duration_unit;
        if let Some(list) = cells.get(Field::SubRequests).filter(|_| format == self.format) {
            if !self.screen.takes(&cells, &notes) {
                return Ok(Next::Unwanted);
            }
            self.unnamed_sessions += 1;
            let session = cells.get(Field::Session).map_or(Ok(self.unnamed_sessions), TraceCell::identity)?;
            let sort = |request| {
                let own = self.keys.sort(request, &self.schema)?.cells;
                own.mark_named(&mut self.met);
                Ok(own)
            };
            self.turns = turns(&cells, list, session, sort, &mut self.spelling)?;
            *row = self.turns.pop_front().unwrap_or_default();
            return Ok(Next::Row);
        }
        let next = self.screen.fill(&cells, &notes, &mut self.spelling, row)?;
        if next == Next::Unwanted || !cells.has_lengths() {
            return Ok(next);
        }
        if format != self.format {
            let problem = format!(
                "this row is in the {} format, but the first row is in the {} format",
                format.name(),
                self.format.name()
            );
            return Err(
                Error::new(problem).remedy("give every row the same keys, or each format a workload of its own")
            );
        }
        if format == Format::Bailian {
            row.session = Some(self.chats.session(&cells)?);
        }
        Ok(next)
    }
}

/// LLMServingSim's `sub_requests`, each of which states the pause that follows it.
fn turns<'a>(
    cells: &Cells<'a>,
    list: &TraceCell<'a>,
    session: u64,
    mut sort: impl FnMut(&'a [u8]) -> Result<Cells<'a>>,
    spelling: &mut Spelling,
) -> Result<VecDeque<Row>> {
    let requests: Vec<&RawValue> = serde_json::from_slice(list.text).map_err(|cause| malformed(&cause))?;
    let mut arrival = cells.get(Field::Timestamp).map(|cell| spelling.instant(cell)).transpose()?;
    let mut delay = None;
    let mut turn = |request: &'a RawValue| {
        let mut own = sort(request.get().as_bytes())?;
        if let (None, Some(&shared)) = (own.get(Field::Priority), cells.get(Field::Priority)) {
            own.set(Field::Priority, shared);
        }
        let misplaced =
            [Field::Timestamp, Field::Delay, Field::SubRequests].into_iter().find_map(|field| own.get(field));
        if let Some(cell) = misplaced.or(cells.get(Field::Unmodelled)) {
            return Err(cell
                .fault("which is not modelled in a session's turns")
                .remedy("give the pause between turns as `tool_duration_ns`"));
        }
        let mut row = Row::default();
        spelling.fill(&own, &mut row)?;
        (row.session, row.arrival, row.delay) = (Some(session), arrival.take(), delay);
        delay = Some(own.get(Field::PauseAfter).map_or(Ok(Span::ZERO), |cell| spelling.span(cell))?);
        Ok(row)
    };
    let numbered = |(place, request)| turn(request).map_err(|error| error.within(format!("sub-request {place}")));
    (1..).zip(requests).map(numbered).collect()
}
