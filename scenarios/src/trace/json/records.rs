//! A JSON file's records, one at a time: its lines, its top-level objects, or what those have been unpacked into.

use std::collections::VecDeque;

use servesim_sim::{Error, Result};

use super::document::{Document, replace_python_constants};
use crate::trace::lines::Lines;
use crate::trace::no_requests;

/// How far to look ahead for a request.
const PREVIEW_RECORDS: usize = 100_000;
const PREVIEW_BYTES: usize = 1 << 26;

/// Splits an object that contains several records.
pub type Unpack = fn(&[u8]) -> Result<Vec<Vec<u8>>>;

pub struct Records {
    layout: Layout,
    unpack: Option<Unpack>,
    /// The file's first object has been looked at, but has yet to be passed on.
    rewound: bool,
    /// The current record, unless it is the layout's own, and those that were read ahead of it.
    current: Option<Record>,
    ahead: VecDeque<Record>,
}

enum Layout {
    Lines(Lines),
    Document(Document),
}

#[derive(Clone)]
pub struct Record {
    pub text: Vec<u8>,
    pub place: Place,
}

#[derive(Clone, Copy)]
pub struct Place {
    line: u64,
    item: Option<u64>,
}

impl Place {
    /// An array may be one long line, so its items are numbered too.
    pub fn blame(self, error: Error) -> Error {
        match self.item {
            Some(item) => error.within(format!("item {item}")),
            None => error,
        }
        .line(self.line)
    }
}

impl Records {
    /// The first record is current at once, and the first `advance` stays on it. `lines` must not have consumed any of
    /// the JSON.
    pub fn open(mut lines: Lines) -> Result<Self> {
        let starts_object = lines.peek()?.starts_with(b"{");
        let layout = if starts_object && lines.advance_past_blanks()? && lines.text().trim_ascii().ends_with(b"}") {
            Layout::Lines(lines)
        } else {
            if starts_object {
                lines.step_back();
            }
            let mut document = Document::open(lines)?;
            if !document.advance()? {
                return Err(no_requests());
            }
            Layout::Document(document)
        };
        Ok(Self { layout, unpack: None, rewound: true, current: None, ahead: VecDeque::new() })
    }

    pub fn unpacked(self, unpack: Unpack) -> Self {
        Self { unpack: Some(unpack), ..self }
    }

    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.unpack.is_none() && self.ahead.is_empty() {
            self.current = None;
            return self.advance_layout();
        }
        while self.ahead.is_empty() && self.read_ahead()? {}
        self.current = self.ahead.pop_front();
        Ok(self.current.is_some())
    }

    /// Returns the first record near the start that passes `suits`, and true, or else the very first record, and false.
    /// No record is consumed.
    pub fn look_ahead(&mut self, mut suits: impl FnMut(&[u8]) -> bool) -> Result<(Record, bool)> {
        let (mut seen, mut bytes) = (0, 0);
        while seen < self.ahead.len() || seen < PREVIEW_RECORDS && bytes < PREVIEW_BYTES && self.read_ahead()? {
            if let Some(record) = self.ahead.get(seen) {
                if suits(&record.text) {
                    return Ok((record.clone(), true));
                }
                (seen, bytes) = (seen + 1, bytes + record.text.len());
            }
        }
        Ok((self.ahead.front().ok_or_else(no_requests)?.clone(), false))
    }

    fn read_ahead(&mut self) -> Result<bool> {
        if !self.advance_layout()? {
            return Ok(false);
        }
        let (text, place) = self.layout.current();
        let mut text = text.to_vec();
        replace_python_constants(&mut text);
        let texts = match self.unpack {
            Some(unpack) => unpack(&text),
            None => Ok(vec![text]),
        };
        self.ahead.extend(texts.map_err(|error| place.blame(error))?.into_iter().map(|text| Record { text, place }));
        Ok(true)
    }

    #[inline]
    fn advance_layout(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.rewound) {
            return Ok(true);
        }
        match &mut self.layout {
            Layout::Lines(lines) => lines.advance_past_blanks(),
            Layout::Document(document) => document.advance(),
        }
    }

    #[inline]
    fn current(&self) -> (&[u8], Place) {
        self.current.as_ref().map_or_else(|| self.layout.current(), |record| (&record.text, record.place))
    }

    #[inline]
    pub fn text(&self) -> &[u8] {
        self.current().0
    }

    /// The line on which the record starts.
    #[inline]
    pub fn line(&self) -> u64 {
        self.current().1.line
    }

    /// Adds the current record's position to an error.
    pub fn blame(&self, error: Error) -> Error {
        self.current().1.blame(error)
    }
}

impl Layout {
    #[inline]
    fn current(&self) -> (&[u8], Place) {
        match self {
            Self::Lines(lines) => (lines.text(), Place { line: lines.number(), item: None }),
            Self::Document(document) => (&document.text, Place { line: document.line, item: document.item }),
        }
    }
}
