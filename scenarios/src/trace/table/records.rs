//! Splits lines into CSV records. The parser is fed line by line, so that a record knows its line whatever the file's
//! line ends and blank lines.

use csv_core::ReadRecordResult;
use servesim_sim::{Error, Result};

use crate::trace::lines::{Lines, MAX_LINE, too_long};

#[derive(Default)]
pub struct Record {
    pub line: u64,
    /// The cells' text back to back, and where each ends. Both have spare room at the end.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    filled: usize,
    cells: usize,
}

impl Record {
    pub fn len(&self) -> usize {
        self.cells
    }

    pub fn size(&self) -> usize {
        self.filled + self.cells
    }

    /// A cell without its surrounding space. Past the record's end, it is empty.
    #[inline]
    pub fn cell(&self, column: usize) -> &[u8] {
        if column >= self.cells {
            return &[];
        }
        let start = column.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        match self.bytes[start..self.ends[column]].trim_ascii() {
            // Quotes after a space are still there, and so are spaces from outside ASCII.
            [b'"', text @ .., b'"'] => text,
            text @ ([0x80..=0xff, ..] | [.., 0x80..=0xff]) => {
                str::from_utf8(text).map_or(text, |text| text.trim().as_bytes())
            }
            text => text,
        }
    }

    pub fn check_width(&self, columns: usize) -> Result<()> {
        if self.is_blank_from(columns) {
            return Ok(());
        }
        Err(Error::new(format!("the row has {} cells, but the header has {columns}", self.cells))
            .remedy("put quotes around any cell that contains the separator"))
    }

    pub fn is_blank_from(&self, column: usize) -> bool {
        (column..self.cells).all(|column| self.cell(column).is_empty())
    }
}

pub struct Splitter(csv_core::Reader);

impl Splitter {
    pub fn new(separator: u8) -> Self {
        Self(csv_core::ReaderBuilder::new().delimiter(separator).build())
    }

    /// Splits a line on its own. A quote that is still open at its end loses the last cell.
    pub fn split(&mut self, line: &[u8]) -> Record {
        let mut record = Record::default();
        if !self.feed_line(line, &mut record) {
            self.0.reset();
        }
        record
    }

    /// Reads the next record that is not blank.
    pub fn next(&mut self, lines: &mut Lines, record: &mut Record) -> Result<bool> {
        while lines.advance_past_blanks()? {
            (record.line, record.filled, record.cells) = (lines.number(), 0, 0);
            while !self.feed_line(lines.text(), record) {
                if record.filled > MAX_LINE {
                    return Err(too_long("row").line(record.line));
                }
                if !lines.advance()? {
                    return Err(Error::new("a quote opens here and never closes")
                        .line(record.line)
                        .remedy("add the closing quote. A quote inside a quoted cell must be written twice"));
                }
            }
            if !record.is_blank_from(0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the line ends the record.
    fn feed_line(&mut self, line: &[u8], record: &mut Record) -> bool {
        self.feed(line, record) || self.feed(b"\n", record)
    }

    fn feed(&mut self, mut input: &[u8], record: &mut Record) -> bool {
        // The parser takes empty input for the end of the file.
        while !input.is_empty() {
            let (result, read, written, ended) =
                self.0.read_record(input, &mut record.bytes[record.filled..], &mut record.ends[record.cells..]);
            input = &input[read..];
            record.filled += written;
            record.cells += ended;
            match result {
                ReadRecordResult::OutputFull => record.bytes.resize(2 * record.bytes.len() + 64, 0),
                ReadRecordResult::OutputEndsFull => record.ends.resize(2 * record.ends.len() + 8, 0),
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::Record | ReadRecordResult::End => return true,
            }
        }
        false
    }
}
