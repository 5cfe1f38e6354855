//! Dates with a time of day, as logs and spreadsheets spell them.
//!
//! Every spelling is rewritten as ISO 8601 and read by jiff. A time without an offset is taken at face value, so a
//! change to or from daylight saving goes unseen.

use std::io::Write;

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::DateOrder;
use super::number::digits;

/// Why a text is not a usable date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NotADate,
    AmbiguousOrder,
    OutOfRange,
    /// Some of the file's dates have an offset and some have none.
    MixedZones,
}

/// Reads the dates of one file, which must all be spelled alike.
#[derive(Default)]
pub struct Dates {
    /// Given by the user, or shown by a date that reads only one way.
    order: Option<DateOrder>,
    zoned: Option<bool>,
    /// Whether any date has had seconds, once one has been read.
    has_seconds: Option<bool>,
    rewritten: Vec<u8>,
}

impl Dates {
    pub fn new(order: Option<DateOrder>) -> Self {
        Self { order, ..Self::default() }
    }

    /// Nanoseconds since 1970.
    pub fn read(&mut self, text: &[u8]) -> Result<i64, Fault> {
        let iso = if text.get(4) == Some(&b'-') { parse(text) } else { None };
        let (nanos, zoned) = match iso {
            Some(read) => read,
            None => {
                self.rewrite(str::from_utf8(text).map_err(|_| Fault::NotADate)?)?;
                parse(&self.rewritten).ok_or(Fault::NotADate)?
            }
        };
        if *self.zoned.get_or_insert(zoned) != zoned {
            return Err(Fault::MixedZones);
        }
        if self.has_seconds != Some(true) {
            self.has_seconds = Some(text.windows(4).any(|part| matches!(part, [b':', _, _, b':'])));
        }
        i64::try_from(nanos).ok().filter(|&nanos| nanos >= 0).ok_or(Fault::OutOfRange)
    }

    /// Whether there were dates, and all of them stopped at the minute.
    pub fn lack_seconds(&self) -> bool {
        self.has_seconds == Some(false)
    }

    fn rewrite(&mut self, text: &str) -> Result<(), Fault> {
        let (before, after) = text.split_once(':').ok_or(Fault::NotADate)?;
        let date = before.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let hour = digits(&before.as_bytes()[date.len()..]).ok_or(Fault::NotADate)?;
        let (year, month, day) = self.date(date.strip_suffix('T').unwrap_or(date))?;

        let (clock, mut rest) =
            after.split_at(after.find(|c| !matches!(c, '0'..='9' | ':' | '.' | ',')).unwrap_or(after.len()));
        let mut take = |word: &str| {
            rest = rest.trim_start();
            let found = rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
            rest = &rest[if found { word.len() } else { 0 }..];
            found
        };
        let hour = match (take("am"), take("pm"), hour) {
            (false, false, _) => hour,
            (true, false, 1..=12) => hour % 12,
            (false, true, 1..=12) => hour % 12 + 12,
            _ => return Err(Fault::NotADate),
        };
        let universal = take("utc") || take("gmt");
        let offset = if universal && rest.is_empty() { "Z" } else { rest.trim_end_matches(" UTC") };
        self.rewritten.clear();
        write!(self.rewritten, "{year:04}-{month:02}-{day:02}T{hour:02}:{clock}{offset}").expect("a vector has room");
        Ok(())
    }

    /// Year, month and day.
    fn date(&mut self, text: &str) -> Result<(u64, u64, u64), Fault> {
        let mut parts = text.split(|letter: char| !letter.is_alphanumeric()).filter(|part| !part.is_empty());
        let (Some(first), Some(second), Some(third), None) = (parts.next(), parts.next(), parts.next(), parts.next())
        else {
            return Err(Fault::NotADate);
        };
        let number = |part: &str| digits(part.as_bytes()).ok_or(Fault::NotADate);
        let order = if first.len() == 4 && number(first).is_ok() {
            DateOrder::Ymd
        } else if month_named(first).is_some() {
            DateOrder::Mdy
        } else if third.len() == 4 && month_named(second).is_some() {
            DateOrder::Dmy
        } else if let Some(order) = self.order {
            order
        } else {
            *self.order.insert(match (third.len(), number(first)?, month_named(second).map_or(number(second), Ok)?) {
                // Nobody writes the month first with points.
                (4, _, _) if text.contains('.') => DateOrder::Dmy,
                (4, 13.., _) => DateOrder::Dmy,
                (4, _, 13..) => DateOrder::Mdy,
                _ => return Err(Fault::AmbiguousOrder),
            })
        };
        let (year, month, day) = match order {
            DateOrder::Ymd => (first, second, third),
            DateOrder::Dmy => (third, second, first),
            DateOrder::Mdy => (third, first, second),
        };
        let century = if year.len() == 2 { 2000 } else { 0 };
        Ok((century + number(year)?, month_named(month).map_or(number(month), Ok)?, number(day)?))
    }
}

/// Nanoseconds since 1970, and whether the text has an offset.
fn parse(iso: &[u8]) -> Option<(i128, bool)> {
    let pieces = Pieces::parse(iso).ok()?;
    let offset = pieces.to_numeric_offset();
    let instant = offset.unwrap_or(Offset::UTC).to_timestamp(pieces.date().to_datetime(pieces.time()?)).ok()?;
    Some((instant.as_nanosecond(), offset.is_some()))
}

fn month_named(text: &str) -> Option<u64> {
    const MONTHS: &str = "january february march april may june july august september october november december";
    if text.len() < 3 {
        return None;
    }
    let begins = |month: &str| month.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    MONTHS.split(' ').position(begins).map(|place| place as u64 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<i64, Fault> {
        Dates::default().read(text.as_bytes())
    }

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in [
            "2025-03-14 21:05:09.25",
            "2025-03-14T21:05:09,250Z",
            "2025-03-14 23:05:09.25+02:00",
            "2025-03-14 16:05:09.25 -0500",
            "2025-03-14 21:05:09.25 UTC",
            "2025-03-14 21:05:09.25 +0000 UTC",
            "2025/3/14 21:05:09.25",
            "14/03/2025 21:05:09.25",
            "3/14/2025 9:05:09.25 PM",
            "3/14/2025, 9:05:09.25\u{202f}pm",
            "14.03.2025 21:05:09,25",
            "14-MAR-2025 21:05:09.25",
            "March 14, 2025 21:05:09.25",
        ] {
            assert_eq!(read(text), Ok(1_741_986_309_250_000_000), "{text}");
        }
        assert_eq!(read("1/13/1970 12:00:01 AM"), read("1970-01-13 00:00:01"));
    }

    #[test]
    fn an_order_is_never_guessed() {
        assert_eq!(read("01/02/2025 10:00:00"), Err(Fault::AmbiguousOrder));
        assert_eq!(read("14/03/25 10:00:00"), Err(Fault::AmbiguousOrder));
        assert_eq!(Dates::new(Some(DateOrder::Mdy)).read(b"01/02/25 10:00"), read("2025-01-02 10:00"));
        let mut dates = Dates::default();
        dates.read(b"13/02/2025 10:00").unwrap();
        assert_eq!(dates.read(b"01/03/2025 10:00"), read("2025-03-01 10:00"));
        assert_eq!(dates.read(b"03/14/2025 10:00"), Err(Fault::NotADate));
    }

    #[test]
    fn part_of_a_date_is_not_one() {
        for text in
            ["2025-03-14", "21:05:09", "05:09.3", "2025-02-30 10:00", "2025-03-14 10:00 PST", "2025-03-14 13:00 PM"]
        {
            assert_eq!(read(text), Err(Fault::NotADate), "{text}");
        }
        assert_eq!(read("0001-01-01 00:00:00"), Err(Fault::OutOfRange));
    }
}
