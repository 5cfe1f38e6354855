//! Reads traces and benchmark logs as they are.

mod columns;
mod lines;
mod row;

use std::path::{Path, PathBuf};

use servesim_sim::{Error, Result, Span};

pub use columns::{Columns, DateOrder, DecimalMark, TimeUnit};
use lines::Lines;
pub use row::{MAX_TOKENS, Measured, Row};

/// What a user may have to say about a file before it can be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// What the columns of a CSV file hold.
    pub columns: Option<Columns>,
    /// Which run of a GuideLLM report to read, from 0.
    pub benchmark: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Mooncake,
}

impl Format {
    pub fn name(self) -> &'static str {
        "Mooncake"
    }

    /// The tokens that one hash id covers, unless the user says otherwise.
    pub fn block_size(self) -> u32 {
        512
    }
}

pub struct Reader {
    path: PathBuf,
    lines: Lines,
    rows: u64,
    skipped: u64,
}

impl Reader {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        if *options != Options::default() {
            return Err(Error::new("a Mooncake trace takes neither `columns` nor `benchmark`").file(path));
        }
        Ok(Self { path: path.to_owned(), lines: Lines::open(path)?, rows: 0, skipped: 0 })
    }

    pub fn format(&self) -> Format {
        Format::Mooncake
    }

    pub fn has_arrivals(&self) -> bool {
        true
    }

    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    pub fn caveats(&self) -> Vec<String> {
        Vec::new()
    }

    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct Line {
            timestamp: Option<f64>,
            input_length: u32,
            output_length: u32,
            #[serde(default)]
            hash_ids: Vec<u64>,
            #[serde(default)]
            priority: i32,
            session_id: Option<serde_json::Value>,
            delay: Option<f64>,
            ttft_ms: Option<f64>,
            e2e_ms: Option<f64>,
        }
        let span = |millis: f64| Span::from_seconds(millis / 1e3);
        while self.lines.advance_past_blanks().map_err(|error| error.file(&self.path))? {
            row.clear();
            (row.index, row.line) = (self.rows, self.lines.number());
            self.rows += 1;
            let line: Line = serde_json::from_slice(self.lines.text())
                .map_err(|cause| Error::new(cause.to_string()).file(&self.path).line(row.line))?;
            row.arrival = line.timestamp.map(|millis| span(millis).0 as i64);
            (row.input_tokens, row.output_tokens) = (line.input_length, line.output_length);
            (row.hash_ids, row.priority, row.delay) = (line.hash_ids, line.priority, line.delay.map(span));
            row.session = line.session_id.map(|id| xxhash_rust::xxh3::xxh3_64(id.to_string().as_bytes()));
            row.measured =
                line.ttft_ms.zip(line.e2e_ms).map(|(ttft, e2e)| Measured { ttft: span(ttft), e2e: span(e2e) });
            if row.input_tokens > 0 && row.output_tokens > 0 {
                return Ok(true);
            }
            self.skipped += 1;
        }
        Ok(false)
    }
}
