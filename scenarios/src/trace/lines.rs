//! A file as numbered lines: unpacked if it is gzip or zstd, and decoded if it starts with a byte-order mark.
//!
//! Lines are lent out of one buffer, so plain UTF-8 is copied once, by the operating system.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use servesim_sim::{Bytes, Error, Result};

/// The longest line, which is also the largest JSON object.
pub const MAX_LINE: usize = 1 << 30;
const CHUNK: usize = 1 << 16;

pub struct Lines {
    source: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    /// The bytes of `buffer` that have been read from the source and not yet passed.
    start: usize,
    end: usize,
    /// The current line is `buffer[current.0..current.1]`.
    current: (usize, usize),
    number: u64,
    after_carriage_return: bool,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_counting(path, Arc::default())
    }

    pub fn open_counting(path: &Path, bytes_read: Arc<AtomicU64>) -> Result<Self> {
        let source = unpack(path, bytes_read)
            .map_err(|cause| Error::io("read", path, cause).remedy("check the path and its permissions"))?;
        let source = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Ok(Self {
            source: Box::new(source),
            buffer: vec![0; CHUNK],
            start: 0,
            end: 0,
            current: (0, 0),
            number: 0,
            after_carriage_return: false,
        })
    }

    /// The current line, without its ending.
    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.buffer[self.current.0..self.current.1]
    }

    /// The current line's number, from 1.
    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Moves to the next line, if there is one. A line ends at LF, CRLF or CR.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        let mut searched = 0;
        loop {
            if self.after_carriage_return && self.start < self.end {
                self.after_carriage_return = false;
                self.start += usize::from(self.buffer[self.start] == b'\n');
            }
            if let Some(found) = memchr::memchr2(b'\n', b'\r', &self.buffer[self.start + searched..self.end]) {
                let stop = self.start + searched + found;
                self.after_carriage_return = self.buffer[stop] == b'\r';
                (self.current, self.start) = ((self.start, stop), stop + 1);
                break;
            }
            searched = self.end - self.start;
            if !self.fill()? {
                (self.current, self.start) = ((self.start, self.end), self.end);
                if searched == 0 {
                    return Ok(false);
                }
                break;
            }
        }
        self.number += 1;
        Ok(true)
    }

    /// Moves to the next line that is not blank.
    #[inline]
    pub fn advance_past_blanks(&mut self) -> Result<bool> {
        while self.advance()? {
            if !self.text().trim_ascii_start().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The start of the text, without the white space before it. No line has been read yet.
    pub fn peek(&mut self) -> Result<&[u8]> {
        let mut blank = 0;
        loop {
            let text = self.buffer[blank..self.end].trim_ascii_start();
            blank = self.end - text.len();
            if text.len() >= CHUNK || !self.fill()? {
                return Ok(&self.buffer[blank..self.end]);
            }
        }
    }

    /// Makes the current line the next again.
    pub fn step_back(&mut self) {
        (self.start, self.number, self.after_carriage_return) = (self.current.0, self.number - 1, false);
    }

    /// The next bytes that have not been consumed, regardless of line ends. Empty at the end of the file.
    #[inline]
    pub fn unread(&mut self) -> Result<&[u8]> {
        if self.start == self.end {
            self.fill()?;
        }
        Ok(&self.buffer[self.start..self.end])
    }

    /// Consumes `count` of the `unread` bytes.
    pub fn pass(&mut self, count: usize) {
        self.start += count;
    }

    /// Reads more of the source, after what has not been passed yet. False at its end.
    #[cold]
    fn fill(&mut self) -> Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end > MAX_LINE {
            return Err(too_long("line").line(self.number + 1));
        }
        if self.buffer.len() < self.end + CHUNK {
            self.buffer.resize(self.end + CHUNK, 0);
        }
        let fresh = loop {
            match self.source.read(&mut self.buffer[self.end..self.end + CHUNK]) {
                Ok(count) => break &self.buffer[self.end..self.end + count],
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => {
                    return Err(Error::new(format!("cannot read the rest of the file: {cause}"))
                        .line(self.number + 1)
                        .remedy("the file is cut short or damaged; copy or compress it again"));
                }
            }
        };
        if self.number == 0 && memchr::memchr3(0, b'\n', b'\r', fresh).is_some_and(|first| fresh[first] == 0) {
            return Err(Error::new("this is not a text file").remedy(
                "save it as CSV or JSON Lines in UTF-8; gzip and zstd are read, but not xlsx, Parquet, tar or zip",
            ));
        }
        self.end += fresh.len();
        Ok(!fresh.is_empty())
    }
}

pub fn too_long(what: &str) -> Error {
    Error::new(format!("the {what} is longer than the limit of {}", Bytes(MAX_LINE as u64)))
        .remedy("write one request on each line")
}

struct Counted(File, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// Goes by the first bytes and not by the name, and never seeks, so that a pipe works too.
fn unpack(path: &Path, bytes_read: Arc<AtomicU64>) -> io::Result<Box<dyn Read + Send>> {
    let mut file = Counted(File::open(path)?, bytes_read);
    let mut magic = Vec::new();
    file.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(file);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        // The second is a skippable frame, with which pzstd starts.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(whole)?),
        _ => Box::new(whole),
    })
}
