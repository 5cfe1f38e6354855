//! Decimal numbers, read exactly: an epoch in nanoseconds does not fit a double.

use super::DecimalMark;

/// A number times a power of ten, rounded half away from zero. It saturates far above any limit of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scaled {
    pub value: i128,
    pub exact: bool,
}

/// A number that is nothing but digits, as nearly all are.
#[inline]
pub fn digits(text: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&text.len()) {
        return None;
    }
    text.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + u64::from(byte - b'0')))
}

/// Reads `-12.5e3` and the like, times ten to the power of `scale`.
pub fn scaled(text: &[u8], scale: i32) -> Option<Scaled> {
    let (negative, text) = signed(text);
    let (mut mantissa, mut shift, mut exact) = (0i128, i64::from(scale), true);
    let (mut in_fraction, mut any_digit) = (false, false);
    for (place, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => {
                any_digit = true;
                if mantissa < 10i128.pow(30) {
                    mantissa = mantissa * 10 + i128::from(byte - b'0');
                    shift -= i64::from(in_fraction);
                } else {
                    exact &= byte == b'0';
                    shift += i64::from(!in_fraction);
                }
            }
            b'.' if !in_fraction => in_fraction = true,
            b'e' | b'E' => {
                let (negative, exponent) = signed(&text[place + 1..]);
                let exponent = digits(exponent)?.min(1 << 40) as i64;
                shift += if negative { -exponent } else { exponent };
                break;
            }
            _ => return None,
        }
    }
    let power = 10i128.pow(shift.unsigned_abs().min(37) as u32);
    let size = if shift >= 0 {
        mantissa.saturating_mul(power)
    } else {
        exact &= mantissa % power == 0;
        (mantissa + power / 2) / power
    };
    any_digit.then_some(Scaled { value: if negative { -size } else { size }, exact })
}

fn signed(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Reads a number as a spreadsheet shows it: with `mark` before its fraction, and perhaps with the other mark,
/// spaces or apostrophes between groups of three digits.
pub fn scaled_in_locale(text: &[u8], scale: i32, mark: DecimalMark) -> Option<Scaled> {
    let (mark, other) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_at(text.find(mark).unwrap_or(text.len()));
    let mut plain = [0; 64];
    let mut length = 0;
    let mut push = |part: &str| {
        plain.get_mut(length..length + part.len())?.copy_from_slice(part.as_bytes());
        length += part.len();
        Some(())
    };
    let mut groups = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '’']);
    let first = groups.next()?;
    push(first)?;
    for group in groups {
        let leads = matches!(signed(first.as_bytes()).1, head @ [b'1'..=b'9', ..] if head.len() <= 3);
        (leads && group.len() == 3 && digits(group.as_bytes()).is_some()).then(|| push(group))??;
    }
    if let Some(fraction) = fraction.strip_prefix(mark) {
        push(".")?;
        push(fraction)?;
    }
    scaled(&plain[..length], scale)
}

/// Whether this is how a spreadsheet shortens a long number, such as `1.70016E+12`. The other digits are lost.
pub fn is_shortened(text: &[u8]) -> bool {
    matches!(text, [b'1'..=b'9', fraction @ .., b'E', b'+', b'1', b'0'..=b'9'] if fraction.len() <= 6)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str, scale: i32) -> Option<i128> {
        scaled(text.as_bytes(), scale).map(|number| number.value)
    }

    #[test]
    fn no_digit_is_lost() {
        assert_eq!(value("1759522419154829653", 0), Some(1_759_522_419_154_829_653));
        assert_eq!(value("1768932686.4886694", 9), Some(1_768_932_686_488_669_400));
        assert_eq!(value("5.8926549999999995", 9), Some(5_892_655_000));
        assert_eq!(value(&format!("0.{}25e42", "0".repeat(40)), 0), Some(25));
        assert_eq!(value("-1.5E+3", 0), Some(-1500));
        assert_eq!([value("1e999999", 0), value("1e-999999", 0)], [Some(10i128.pow(37)), Some(0)]);
        assert_eq!(scaled(b"2.5", 0), Some(Scaled { value: 3, exact: false }));
        assert_eq!(["", "-", ".", "e5", "1e", "1.2.3", "nan", "0x10"].map(|text| value(text, 0)), [None; 8]);
    }

    #[test]
    fn thousands_come_in_threes() {
        let read = |text: &str, mark| scaled_in_locale(text.as_bytes(), 1, mark).map(|number| number.value);
        assert_eq!(read("1,234,567.5", DecimalMark::Point), Some(12_345_675));
        assert_eq!(read("1.234,5", DecimalMark::Comma), Some(12_345));
        assert_eq!(read("1\u{a0}234,5", DecimalMark::Comma), Some(12_345));
        for text in ["1,23", "0,123", "1234,567", ",123", "1.234,5", "1,234,"] {
            assert_eq!(read(text, DecimalMark::Point), None, "{text}");
        }
    }
}
