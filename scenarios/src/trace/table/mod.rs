//! CSV traces: Azure's, BurstGPT's, Vidur's, the logs in the table of paths, and any other through a column mapping.

mod benchmarks;
mod header;
mod records;
mod series;

use std::collections::VecDeque;

use servesim_sim::{Error, Result};

use super::cells::{Cells, TraceCell};
use super::columns::Usage;
use super::fields::{Field, no_clock, unread_prefixes};
use super::json::layout::Layout;
use super::lines::Lines;
use super::names::{Meaning, Name};
use super::paths::Role;
use super::screen::{Notes, Screen};
use super::spelling::{Spelling, looks_like_time};
use super::{Columns, DecimalMark, Format, Next, Options, Row, Source, TimeUnit, no_requests, number, quote};
use crate::trace::columns::Mapping;
pub use benchmarks::{Benchmark, BenchmarkLoad, Benchmarks, read_benchmarks};
use header::{Column, Header};
use records::{Record, Splitter};
pub use series::read_rates;

/// How far to look ahead for a value that shows the date order or the decimal mark.
const PREVIEW_ROWS: usize = 1000;
const PREVIEW_BYTES: usize = 1 << 24;

pub struct Table {
    lines: Lines,
    splitter: Splitter,
    header: Header,
    format: Format,
    read: Vec<Column>,
    notes: Vec<(Role, usize, Option<TimeUnit>)>,
    /// The columns of a log that may contain JSON, such as LiteLLM's `metadata` in a database export, and the paths
    /// into them.
    nested: (Vec<usize>, Layout),
    screen: Screen,
    spelling: Spelling,
    preview: VecDeque<Record>,
    record: Record,
}

impl Table {
    /// `lines` stands on the file's first line that is not blank.
    pub fn open(mut lines: Lines, options: &Options) -> Result<Self> {
        let columns = &options.columns.clone().unwrap_or_default();
        let header = Header::find(&mut lines, columns)?;
        let (format, read) = header.resolve(columns).map_err(|error| error.line(header.line))?;
        let log = header.log;
        let screen = || Screen::new(log, columns, &options.filter);
        let mut table = Self {
            notes: header.notes(&screen().selection),
            nested: header.nested(columns),
            screen: screen(),
            lines,
            splitter: Splitter::new(header.separator),
            spelling: Spelling::table(columns, header.separator),
            header,
            format,
            read,
            preview: VecDeque::new(),
            record: Record::default(),
        };
        table.look_ahead()?;
        // The preview's rows are counted when they are read.
        table.screen = screen();
        table
            .check_options(columns)
            .and_then(|()| table.check_for_clock(columns))
            .map_err(|error| error.line(table.header.line))?;
        Ok(table)
    }

    fn look_ahead(&mut self) -> Result<()> {
        let mut bytes = 0;
        while self.preview.len() < PREVIEW_ROWS
            && bytes < PREVIEW_BYTES
            && self.splitter.next(&mut self.lines, &mut self.record)?
        {
            // This only learns how numbers and dates are written. Errors are reported when the row is read again.
            let _ = self.fill(&mut Row::default());
            bytes += self.record.size();
            self.preview.push_back(std::mem::take(&mut self.record));
        }
        if self.preview.is_empty() { Err(no_requests()) } else { Ok(()) }
    }

    fn reads(&self, field: Field) -> bool {
        self.read.iter().any(|column| column.field == field)
    }

    fn check_options(&self, columns: &Columns) -> Result<()> {
        let lacks_unit = |column: &Column| Name::new(&self.header.names[column.place]).unit().is_none();
        let lacks_duration_unit = self.read.iter().any(|column| column.field.is_duration() && lacks_unit(column));
        let usage = Usage { dated: self.spelling.dated(), lacks_duration_unit, is_json: false };
        columns.check_effect(usage, |field| self.reads(field))
    }

    /// A file that seems to have only lengths may have timestamps under a name that is not recognised.
    fn check_for_clock(&self, columns: &Columns) -> Result<()> {
        if self.has_arrivals() || columns.timestamp.is_some() {
            return Ok(());
        }
        let find = |suits: &dyn Fn(usize) -> bool| {
            self.header.unread(&self.read).find(|&place| suits(place)).map(|place| &*self.header.names[place])
        };
        match (
            find(&|place| self.may_be_clock(place)),
            find(&|place| self.header.meanings[place] == Meaning::NoArrival),
        ) {
            (None, None) => Ok(()),
            (likely, other) => Err(no_clock("column", likely, other)),
        }
    }

    fn may_be_clock(&self, place: usize) -> bool {
        let cells = || self.preview.iter().map(|record| record.cell(place));
        let rises = || {
            let micros = |text| {
                let read = |mark| number::scaled_in_locale(text, 6, mark);
                Some(read(DecimalMark::Point).or(read(DecimalMark::Comma))?.value)
            };
            cells().map(micros).collect::<Option<Vec<_>>>().is_some_and(|values| {
                let counts_rows = values.windows(2).all(|pair| pair[1].saturating_sub(pair[0]) == 1_000_000);
                values.len() >= 3 && values.is_sorted() && values.first() != values.last() && !counts_rows
            })
        };
        match self.header.meanings[place] {
            Meaning::TimeLike => true,
            Meaning::NoArrival | Meaning::Latency => false,
            _ => cells().all(looks_like_time) || !Name::new(&self.header.names[place]).is_tally() && rises(),
        }
    }

    fn fill(&mut self, row: &mut Row) -> Result<Next> {
        let (record, names) = (&self.record, &self.header.names);
        let first = record.cell(0);
        if record.len() < names.len() || !record.is_blank_from(names.len()) {
            let (wanted, found) = (names.len(), record.len());
            return Err(Error::new(format!(
                "the header has {wanted} cells, but the row that starts with {} has {found}",
                quote(first)
            ))
            .remedy("complete or remove the row, and put quotes around any cell that contains the separator"));
        }
        if ["total", "totals", "grand total", "sum", "average"]
            .iter()
            .any(|label| first.eq_ignore_ascii_case(label.as_bytes()))
        {
            return Err(
                Error::new(format!("{} starts a row of totals, not a request", quote(first))).remedy("remove the row")
            );
        }
        let mut cells = Cells::default();
        for column in &self.read {
            cells.set(
                column.field,
                TraceCell { name: &names[column.place], text: record.cell(column.place), unit: column.unit },
            );
        }
        let ((places, layout), mut found) = (&self.nested, Vec::new());
        for (place, object) in places.iter().filter_map(|&at| Some((at, serde_json::from_slice(record.cell(at)).ok()?)))
        {
            layout.find(&mut String::new(), &names[place], object, &mut found);
        }
        let mut notes = if found.is_empty() { Notes::default() } else { layout.apply(found, &mut cells) };
        for &(role, place, unit) in &self.notes {
            notes.add(role, TraceCell { name: &names[place], text: record.cell(place), unit });
        }
        self.screen.fill(&cells, &notes, &mut self.spelling, row)
    }
}

impl Source for Table {
    fn format(&self) -> Format {
        self.format
    }

    fn has_arrivals(&self) -> bool {
        self.reads(Field::Timestamp)
    }

    fn turns_may_wait(&self) -> bool {
        self.reads(Field::Delay)
    }

    fn next(&mut self, row: &mut Row) -> Result<Next> {
        if let Some(record) = self.preview.pop_front() {
            self.record = record;
        } else if !self.splitter.next(&mut self.lines, &mut self.record)? {
            return self.screen.selection.check().map(|()| Next::End);
        }
        row.line = self.record.line;
        self.fill(row).map_err(|error| error.line(self.record.line))
    }

    fn caveats(&self) -> Vec<String> {
        let states_prefixes =
            [Field::HashIds, Field::InputIds, Field::CachedTokens].into_iter().any(|own| self.reads(own));
        let is_noted = |place: usize| self.notes.iter().any(|(_, noted, _)| *noted == place);
        let unread = self.header.unread(&self.read).find(|&place| {
            !states_prefixes
                && self.header.log.is_none()
                && self.header.meanings[place] == Meaning::CacheLike
                && !is_noted(place)
        });
        let unread = unread.map(|place| unread_prefixes(&self.header.names[place]));
        unread.into_iter().chain(self.spelling.caveat()).chain(self.screen.caveats()).collect()
    }
}
