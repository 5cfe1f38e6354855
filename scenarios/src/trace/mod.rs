//! Reads traces and benchmark logs as they are: the format is recognised from the fields, and rows come in file order.
//!
//! Sorting, time zero and block identities are left to the workload. The steps are:
//!
//! 1. `lines` turns a file into text.
//! 2. `table` (CSV) or `json` finds each row's `cells`, by the names in `fields` and `paths`.
//! 3. `screen` tells requests from failures and other rows.
//! 4. `spelling` parses the values, with `number` and `date`.
//! 5. `turns` checks that every request has an arrival time.

mod cells;
mod columns;
mod date;
mod fields;
mod format;
mod json;
mod lines;
mod names;
mod number;
mod paths;
mod row;
mod screen;
mod selection;
mod spelling;
mod table;
mod turns;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use servesim_sim::{Error, Result};

pub use columns::{Columns, DateOrder, DecimalMark, TimeUnit};
pub use format::Format;
use lines::Lines;
pub use row::{MAX_TOKENS, Measured, Row};
pub use table::{Benchmark, BenchmarkLoad, Benchmarks, read_benchmarks, read_rates};
use turns::Turns;

pub use crate::spec::Filter;

/// What a user may have to say about a file before it can be read. An option without effect on the file is an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Which CSV columns or JSON keys contain which fields.
    pub columns: Option<Columns>,
    /// Which run to read, counted from 0, of a GuideLLM report or a vLLM result file that contains several.
    pub benchmark: Option<u32>,
    /// Which rows to read.
    pub filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    /// A request. A failed one is left without lengths.
    Row,
    /// A row that `where` leaves out, or that is no request. It is not counted.
    Unwanted,
    End,
}

/// The rows of one file, in one format.
trait Source: Send {
    fn format(&self) -> Format;

    fn block_size(&self) -> u32 {
        self.format().block_size()
    }

    fn has_arrivals(&self) -> bool;

    /// Whether a session's later turn may follow the one before it in place of stating a time.
    fn turns_may_wait(&self) -> bool {
        false
    }

    /// Fills a cleared row, its `line` included.
    fn next(&mut self, row: &mut Row) -> Result<Next>;

    fn caveats(&self) -> Vec<String>;
}

pub struct Reader {
    path: PathBuf,
    source: Box<dyn Source>,
    turns: Turns,
    rows: u64,
    skipped: u64,
}

impl Reader {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        Self::open_counting(path, options, Arc::default())
    }

    /// Adds the bytes that it reads of the file to `bytes_read`.
    pub fn open_counting(path: &Path, options: &Options, bytes_read: Arc<AtomicU64>) -> Result<Self> {
        let source = recognise(Lines::open_counting(path, bytes_read)?, options).map_err(|error| error.file(path))?;
        let turns = Turns::new(source.has_arrivals(), source.turns_may_wait());
        Ok(Self { path: path.to_owned(), source, turns, rows: 0, skipped: 0 })
    }

    pub fn format(&self) -> Format {
        self.source.format()
    }

    /// The tokens that one hash id covers, unless the user says otherwise.
    pub fn block_size(&self) -> u32 {
        self.source.block_size()
    }

    /// False for a file of lengths only.
    pub fn has_arrivals(&self) -> bool {
        self.source.has_arrivals()
    }

    /// Refills `row` with the next request in the file. False at the end.
    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        loop {
            row.clear();
            match self.source.next(row).map_err(|error| error.file(&self.path))? {
                Next::Row => {}
                Next::Unwanted => {
                    self.turns.skip(row);
                    continue;
                }
                Next::End => return Ok(false),
            }
            row.index = self.rows;
            self.rows += 1;
            if row.input_tokens > 0 && row.output_tokens > 0 {
                self.turns.admit(row).map_err(|error| error.file(&self.path).line(row.line))?;
                return Ok(true);
            }
            self.turns.skip(row);
            self.skipped += 1;
        }
    }

    /// The rows passed over so far: those with no prompt or no output, failures, and a benchmark's warm-up.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// What else the user should be warned of. Complete once `read` has returned false.
    pub fn caveats(&self) -> Vec<String> {
        self.source.caveats()
    }
}

fn recognise(mut lines: Lines, options: &Options) -> Result<Box<dyn Source>> {
    let source = if json::starts(lines.peek()?) {
        json::open(lines, options)?
    } else if !lines.advance_past_blanks()? {
        return Err(no_requests());
    } else if lines.text().starts_with(b"# HELP ") {
        return Err(Error::new("this is a Prometheus scrape, which lists no requests")
            .remedy("to make a scenario from it, use `servesim init --from-metrics`"));
    } else {
        Box::new(table::Table::open(lines, options)?)
    };
    let format = source.format();
    let has_runs = matches!(format, Format::GuideLlm | Format::VllmBench | Format::SglangBench);
    let is_fixed = has_runs || format == Format::AiPerf;
    for (key, has_no_effect) in [
        ("columns", options.columns.is_some() && (is_fixed || format == Format::Weka)),
        ("where", !options.filter.0.is_empty() && is_fixed),
    ] {
        if has_no_effect {
            return Err(Error::new(format!("`{key}` does not apply to the {} format", format.name()))
                .remedy("remove this option"));
        }
    }
    if options.benchmark.is_some() && !has_runs {
        let problem =
            format!("`benchmark` picks a run of GuideLLM or vLLM bench, but this file's format is {}", format.name());
        return Err(Error::new(problem).remedy("remove `benchmark`"));
    }
    Ok(source)
}

fn no_requests() -> Error {
    Error::new("the file contains no requests").remedy("check that the export or the download finished")
}

/// The first of a file's names, for a message.
fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(12).map(quote).collect();
    first.join(", ") + if names.next().is_some() { ", …" } else { "" }
}

/// Quotes text from a file for a message: shortened, and without control characters.
fn quote(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 60;
    let text = text.as_ref();
    let shown = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]).replace(char::is_control, "\u{fffd}");
    format!("`{shown}{}`", if text.len() > LONGEST { "…" } else { "" })
}
