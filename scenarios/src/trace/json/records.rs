//! Splits a JSON file into its top-level objects. JSON Lines stream; an array, or objects that are spread over
//! several lines, are held in memory.

use serde::de::IgnoredAny;
use servesim_sim::{Error, Result};

use super::malformed;
use crate::trace::lines::{Lines, MAX_LINE, too_long};
use crate::trace::no_requests;

pub struct Records {
    layout: Layout,
    /// The first record has been looked at, but `advance` has yet to pass it on.
    rewound: bool,
}

enum Layout {
    Lines(Lines),
    Document(Document),
}

impl Records {
    /// Stands on the first record, and the first `advance` stays there. `lines` stands where the JSON starts.
    pub fn open(lines: Lines) -> Result<Self> {
        let layout = if let [b'{', .., b'}'] = lines.text().trim_ascii() {
            Layout::Lines(lines)
        } else {
            let mut document = Document::read(lines)?;
            if !document.advance()? {
                return Err(no_requests());
            }
            Layout::Document(document)
        };
        Ok(Self { layout, rewound: true })
    }

    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.rewound) {
            return Ok(true);
        }
        match &mut self.layout {
            Layout::Lines(lines) => lines.advance_past_blanks(),
            Layout::Document(document) => document.advance(),
        }
    }

    #[inline]
    pub fn text(&self) -> &[u8] {
        match &self.layout {
            Layout::Lines(lines) => lines.text(),
            Layout::Document(document) => &document.text[document.start..document.end],
        }
    }

    /// The line on which the record starts.
    #[inline]
    pub fn line(&self) -> u64 {
        match &self.layout {
            Layout::Lines(lines) => lines.number(),
            Layout::Document(document) => document.line,
        }
    }

    /// Says that the fault is in this record. An array may be one long line, so its items are numbered too.
    pub fn blame(&self, error: Error) -> Error {
        match &self.layout {
            Layout::Document(document) if document.in_array => Error::new(format!("item {}: {error}", document.items)),
            _ => error,
        }
        .line(self.line())
    }
}

struct Document {
    text: Vec<u8>,
    /// The current record.
    start: usize,
    end: usize,
    line: u64,
    in_array: bool,
    items: u64,
}

impl Document {
    fn read(mut lines: Lines) -> Result<Self> {
        let line = lines.number();
        let mut text = lines.text().trim_ascii_start().to_vec();
        while lines.advance()? {
            if text.len() + lines.text().len() > MAX_LINE {
                return Err(too_long("JSON document"));
            }
            text.push(b'\n');
            text.extend_from_slice(lines.text());
        }
        replace_python_constants(&mut text);
        let in_array = text.starts_with(b"[");
        Ok(Self { text, start: 0, end: usize::from(in_array), line, in_array, items: 0 })
    }

    fn advance(&mut self) -> Result<bool> {
        let gap = self.text[self.end..].iter().take_while(|&&byte| byte == b',' || byte.is_ascii_whitespace()).count();
        self.line += memchr::memchr_iter(b'\n', &self.text[self.start..self.end + gap]).count() as u64;
        self.end += gap;
        self.start = self.end;
        let rest = &self.text[self.start..];
        if self.in_array && rest.starts_with(b"]") && rest[1..].trim_ascii_start().is_empty() {
            return Ok(false);
        }
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        match values.next() {
            None if self.in_array => Err(Error::new("the array is never closed")
                .line(self.line)
                .remedy("the file is cut short; copy it again")),
            None => Ok(false),
            Some(Err(cause)) => Err(malformed(&cause).line(self.line)),
            Some(Ok(IgnoredAny)) => {
                self.end += values.byte_offset();
                self.items += 1;
                Ok(true)
            }
        }
    }
}

/// Python writes `NaN` and `Infinity`, which are not JSON. As strings of the same length they harm only a field that
/// is read, and no position moves.
pub fn replace_python_constants(text: &mut [u8]) {
    const CONSTANTS: [(&[u8], &[u8]); 3] =
        [(b"NaN", b"\"-\""), (b"Infinity", b"\"inf\"   "), (b"-Infinity", b"\"-inf\"   ")];
    let (mut at, mut in_string) = (0, false);
    while let Some(&byte) = text.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => at += 1,
            b'N' | b'I' | b'-' if !in_string => {
                if let Some((_, string)) = CONSTANTS.iter().find(|(constant, _)| text[at..].starts_with(constant)) {
                    text[at..at + string.len()].copy_from_slice(string);
                    continue;
                }
            }
            _ => {}
        }
        at += 1;
    }
}
