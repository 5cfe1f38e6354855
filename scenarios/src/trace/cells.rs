//! The cells of a CSV or JSON row, sorted by field but not yet parsed.

use servesim_sim::{Error, Result};

use super::fields::Field;
use super::{TimeUnit, number, quote};

/// One value, under the name that the file gives it.
#[derive(Clone, Copy)]
pub struct TraceCell<'a> {
    pub name: &'a str,
    /// Without quotes or surrounding space.
    pub text: &'a [u8],
    pub unit: Option<TimeUnit>,
}

impl TraceCell<'_> {
    #[cold]
    pub fn fault(&self, problem: &str) -> Error {
        let value = if self.text.is_empty() { "empty".into() } else { quote(self.text) };
        Error::new(format!("{} is {value}, {problem}", quote(self.name)))
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        is_blank(self.text)
    }

    /// A hash of this text, for use as the id of a session or a chat.
    pub fn identity(&self) -> Result<u64> {
        self.check_unshortened()?;
        Ok(xxhash_rust::xxh3::xxh3_64(self.text.strip_suffix(b".0").unwrap_or(self.text)))
    }

    pub fn check_unshortened(&self) -> Result<()> {
        if number::is_shortened(self.text) {
            return Err(self
                .fault("which has lost its last digits, probably in a spreadsheet")
                .remedy("use the original file, or format the column as text before saving"));
        }
        Ok(())
    }
}

/// Whether this is one of the ways in which programs write that there is no value.
#[inline]
fn is_blank(text: &[u8]) -> bool {
    const BLANKS: [&str; 8] = ["", "null", "none", "nan", "na", "n/a", "<na>", "-"];
    !text.first().is_some_and(u8::is_ascii_digit)
        && BLANKS.iter().any(|blank| text.eq_ignore_ascii_case(blank.as_bytes()))
}

/// A row's cells, by field.
#[derive(Default)]
pub struct Cells<'a>([Option<TraceCell<'a>>; Field::COUNT]);

impl<'a> Cells<'a> {
    /// A field that is not modelled counts only if it has a value: an empty `wait_for` waits for nothing.
    #[inline]
    pub fn set(&mut self, field: Field, cell: TraceCell<'a>) {
        let has_no_effect = |text| is_blank(text) || matches!(text, b"[]" | b"0" | b"0.0" | b"false");
        if field != Field::Unmodelled || !has_no_effect(cell.text) {
            self.0[field as usize] = Some(cell);
        }
    }

    /// The field's cell, even if it is blank.
    #[inline]
    pub fn named(&self, field: Field) -> Option<&TraceCell<'a>> {
        self.0[field as usize].as_ref()
    }

    /// The field's cell, unless it is blank.
    #[inline]
    pub fn get(&self, field: Field) -> Option<&TraceCell<'a>> {
        self.named(field).filter(|cell| !cell.is_blank())
    }

    #[inline]
    pub fn has_lengths(&self) -> bool {
        self.get(Field::InputTokens).or(self.get(Field::InputIds)).is_some()
            && self.get(Field::OutputTokens).or(self.get(Field::OutputIds)).is_some()
    }

    pub fn mark_named(&self, fields: &mut [bool; Field::COUNT]) {
        fields.iter_mut().zip(&self.0).for_each(|(is_named, cell)| *is_named |= cell.is_some());
    }
}
