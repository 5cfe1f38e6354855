//! Splits JSON that is not one object per line into its objects: an array's items, or indented objects. It keeps one
//! object in memory at a time, and does not check their syntax.

use serde::de::IgnoredAny;
use servesim_sim::{Error, Result};

use super::malformed;
use crate::trace::lines::{Lines, MAX_LINE, too_long};

pub struct Document {
    lines: Lines,
    /// The current object, and the line on which it starts.
    pub text: Vec<u8>,
    pub line: u64,
    /// Its number from 1, if the file is an array.
    pub item: Option<u64>,
    /// The line that has been read up to, and whether a carriage return was the last byte.
    reached: (u64, bool),
}

impl Document {
    /// `lines` must not have consumed any of the JSON yet.
    pub fn open(lines: Lines) -> Result<Self> {
        let reached = (lines.number() + 1, false);
        let mut document = Self { lines, text: Vec::new(), line: 0, item: None, reached };
        if document.pass_gap()? == Some(b'[') {
            document.pass(1)?;
            document.item = Some(0);
        }
        Ok(document)
    }

    pub fn advance(&mut self) -> Result<bool> {
        let first = self.pass_gap()?;
        self.line = self.reached.0;
        match (first, self.item) {
            (Some(b'{'), _) => self.read_object()?,
            (None, None) => return Ok(false),
            (None, Some(_)) => {
                return Err(self.fault("the array is never closed", "the file is cut short; copy it again"));
            }
            (Some(b']'), Some(_)) => {
                self.pass(1)?;
                self.item = None;
                return match self.pass_gap()? {
                    None => Ok(false),
                    Some(_) => {
                        Err(self.fault("there is more text after the array", "give each array a file of its own"))
                    }
                };
            }
            (Some(_), _) => {
                return Err(
                    self.fault("not valid JSON: an object should start here", "correct this line, or remove it")
                );
            }
        }
        self.item = self.item.map(|before| before + 1);
        replace_python_constants(&mut self.text);
        Ok(true)
    }

    fn fault(&self, problem: &str, remedy: &str) -> Error {
        Error::new(problem).line(self.reached.0).remedy(remedy)
    }

    /// Skips white space and commas, and returns the next byte.
    fn pass_gap(&mut self) -> Result<Option<u8>> {
        loop {
            let unread = self.lines.unread().map_err(|error| error.line(self.reached.0))?;
            let gap = unread.iter().take_while(|&&byte| byte == b',' || byte.is_ascii_whitespace()).count();
            if gap == 0 {
                return Ok(unread.first().copied());
            }
            self.pass(gap)?;
        }
    }

    fn pass(&mut self, count: usize) -> Result<()> {
        let (passed, (line, after_return)) = (&self.lines.unread()?[..count], &mut self.reached);
        for at in memchr::memchr2_iter(b'\n', b'\r', passed) {
            let follows_return = at.checked_sub(1).map_or(*after_return, |before| passed[before] == b'\r');
            *line += u64::from(passed[at] == b'\r' || !follows_return);
        }
        *after_return = passed.last() == Some(&b'\r');
        self.lines.pass(count);
        Ok(())
    }

    fn read_object(&mut self) -> Result<()> {
        self.text.clear();
        let mut nesting = Nesting::default();
        loop {
            let unread = self.lines.unread().map_err(|error| error.line(self.reached.0))?;
            let end = nesting.end_in(unread);
            let taken = end.unwrap_or(unread.len());
            self.text.extend_from_slice(&unread[..taken]);
            self.pass(taken)?;
            if end.is_some() {
                return Ok(());
            }
            if self.text.len() > MAX_LINE {
                return Err(too_long("JSON object").line(self.line));
            }
            if taken == 0 || nesting.is_broken {
                replace_python_constants(&mut self.text);
                let cause = serde_json::from_slice::<IgnoredAny>(&self.text).expect_err("the object does not end");
                return Err(malformed(&cause).line(self.line));
            }
        }
    }
}

#[derive(Default)]
struct Nesting {
    depth: u64,
    in_string: bool,
    is_escaped: bool,
    /// Whether a line has ended inside a string.
    is_broken: bool,
}

impl Nesting {
    /// Where the object ends, if it does in this piece.
    fn end_in(&mut self, piece: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < piece.len() {
            if std::mem::take(&mut self.is_escaped) {
            } else if self.in_string {
                at += memchr::memchr3(b'"', b'\\', b'\n', &piece[at..])?;
                (self.in_string, self.is_escaped) = (piece[at] != b'"', piece[at] == b'\\');
                self.is_broken |= piece[at] == b'\n';
            } else {
                match piece[at] {
                    b'"' => self.in_string = true,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' if self.depth == 1 => return Some(at + 1),
                    b'}' | b']' => self.depth -= 1,
                    _ => {}
                }
            }
            at += 1;
        }
        None
    }
}

/// Python writes `NaN` and `Infinity`, which are not JSON. They are replaced by strings of the same length, so
/// positions in errors stay right. `NaN` becomes `"-"`, which counts as no value.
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
