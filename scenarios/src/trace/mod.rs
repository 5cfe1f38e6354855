//! Reads traces and benchmark logs as they are: the format is recognised from the fields, and rows come in file order.
//!
//! Sorting, time zero and block identities are left to the workload. `lines` turns a file into text; `table` and
//! `json` find each row's `cells`, named as in `fields` and spelled as in `number` and `date`; `turns` checks that
//! every row has a time to arrive.

mod cells;
mod columns;
mod date;
mod fields;
mod json;
mod lines;
mod number;
mod row;
mod table;
mod turns;

use std::path::{Path, PathBuf};

use servesim_sim::{Error, Result};

pub use columns::{Columns, DateOrder, DecimalMark, TimeUnit};
use lines::Lines;
pub use row::{MAX_TOKENS, Measured, Row};
use turns::Turns;

/// What a user may have to say about a file before it can be read. An option without effect on the file is an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// What the columns of a CSV file hold.
    pub columns: Option<Columns>,
    /// Which run to read, from 0, of a GuideLLM report or a vLLM result file that holds several.
    pub benchmark: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Mooncake,
    Bailian,
    LlmServingSim,
    /// JSON rows in no published format, whose keys say their units.
    Json,
    Azure,
    BurstGpt,
    Vidur,
    /// A table in no published format.
    Csv,
    VllmBench,
    AiPerf,
    GuideLlm,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mooncake => "Mooncake",
            Self::Bailian => "Bailian",
            Self::LlmServingSim => "LLMServingSim",
            Self::Json => "JSON",
            Self::Azure => "Azure",
            Self::BurstGpt => "BurstGPT",
            Self::Vidur => "Vidur",
            Self::Csv => "CSV",
            Self::VllmBench => "vLLM bench",
            Self::AiPerf => "AIPerf",
            Self::GuideLlm => "GuideLLM",
        }
    }

    /// The tokens that one hash id covers, unless the user says otherwise.
    pub fn block_size(self) -> u32 {
        if self == Self::Bailian { 16 } else { 512 }
    }
}

/// The rows of one file, in one format.
trait Source: Send {
    fn format(&self) -> Format;

    fn has_arrivals(&self) -> bool;

    /// Whether a session's later turn may follow the one before it in place of stating a time.
    fn turns_may_wait(&self) -> bool {
        false
    }

    /// Fills a cleared row, its `line` included. A failed request is left without lengths.
    fn next(&mut self, row: &mut Row) -> Result<bool>;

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
        let source = recognise(Lines::open(path)?, options).map_err(|error| error.file(path))?;
        let turns = Turns::new(source.has_arrivals(), source.turns_may_wait());
        Ok(Self { path: path.to_owned(), source, turns, rows: 0, skipped: 0 })
    }

    pub fn format(&self) -> Format {
        self.source.format()
    }

    /// False for a file of lengths only.
    pub fn has_arrivals(&self) -> bool {
        self.source.has_arrivals()
    }

    /// Refills `row` with the next request in the file. False at the end.
    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        loop {
            row.clear();
            if !self.source.next(row).map_err(|error| error.file(&self.path))? {
                return Ok(false);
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

    /// The rows passed over so far: those with no prompt or no output, and a benchmark's failed or warm-up requests.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// What else the user should be warned of. Complete once `read` has returned false.
    pub fn caveats(&self) -> Vec<String> {
        self.source.caveats()
    }
}

fn recognise(mut lines: Lines, options: &Options) -> Result<Box<dyn Source>> {
    if !lines.advance_past_blanks()? {
        return Err(no_requests());
    }
    let is_json = json::starts(lines.text());
    if is_json && options.columns.is_some() {
        return Err(Error::new("`columns` maps a CSV file, and this is JSON").remedy("remove the column mapping"));
    }
    let source = if is_json {
        json::open(lines, options.benchmark)?
    } else {
        Box::new(table::Table::open(lines, &options.columns.clone().unwrap_or_default())?)
    };
    let format = source.format();
    if options.benchmark.is_some() && !matches!(format, Format::GuideLlm | Format::VllmBench) {
        let problem = format!("`benchmark` picks a run of GuideLLM or vLLM bench, and the format is {}", format.name());
        return Err(Error::new(problem).remedy("remove `benchmark`"));
    }
    Ok(source)
}

fn no_requests() -> Error {
    Error::new("the file holds no requests").remedy("check that the export or the download finished")
}

/// A file's own text, fit to stand in a message: short, and unable to drive the terminal.
fn quote(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 60;
    let text = text.as_ref();
    let shown = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]).replace(char::is_control, "\u{fffd}");
    format!("`{shown}{}`", if text.len() > LONGEST { "…" } else { "" })
}
