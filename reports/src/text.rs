//! How numbers, settings and users' text are written in every kind of output.

use serde::Serialize;
use serde_json::Value;
use servesim_actors::protocol::Metric;

/// For the pages and `run --help`.
pub const GLOSSARY: &str = "TTFT is the time to first token. ITL is the inter-token latency, the gap between two \
                            tokens. TPOT is the time per output token, a request's mean gap. E2E is the end-to-end \
                            latency, from arrival to the last token. Goodput counts only the requests that meet the \
                            SLO's limits.";
/// In place of a figure that was not measured, since zero would read as fast or as free.
pub const NOTHING: &str = "–";
/// Follows an amount of money, which has no unit of its own.
pub const CURRENCY: &str = "in the currency of `price_per_gpu_hour`";

/// `1234567` as `1,234,567`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 request`, `1,200 requests`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn metric_label(metric: Metric) -> &'static str {
    ["TTFT", "ITL", "TPOT", "E2E", "Queue"][metric as usize]
}

/// Three significant digits, or the whole number where it has more.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size if size >= 99.95 => format!("{}{}", if value < 0.0 { "-" } else { "" }, count(size.round() as u64)),
        size => format!("{value:.*}", (2.0 - (size * 1.0005).log10().floor()).clamp(0.0, 9.0) as usize),
    }
}

/// To so many significant digits.
pub fn rounded(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().expect("a formatted number reads back")
}

/// Milliseconds in the unit that suits them: `8.25 ms`, `1.20 s`, `2.78 h`.
pub fn duration(millis: f64) -> String {
    let units = [(7.2e6, 3.6e6, "h"), (6e5, 6e4, "min"), (1e3, 1e3, "s")];
    let (_, size, unit) = units.into_iter().find(|(from, ..)| millis.abs() >= *from).unwrap_or((0.0, 1.0, "ms"));
    format!("{} {unit}", figure(millis / size))
}

/// A moment of a run, from milliseconds: `250 ms`, `86 s`, and from ten minutes on `1:40:00`.
pub fn clock(millis: f64) -> String {
    let seconds = (millis / 1e3).round() as u64;
    match millis {
        0.0 => "0 s".into(),
        ..1e3 => format!("{} ms", (millis * 10.0).round() / 10.0),
        ..6e5 => format!("{} s", (millis / 10.0).round() / 100.0),
        _ => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

/// Bytes in binary units: `14.9 GiB`.
pub fn bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    format!(
        "{} {}",
        figure(bytes as f64 / (1u64 << (10 * power)) as f64),
        ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]
    )
}

/// A share as `37.4%`.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 { "<0.1%".into() } else { format!("{:.1}%", share * 100.0) }
}

/// A share as `+3.1%`.
pub fn signed(share: f64) -> String {
    with_sign(share * 100.0, 1) + "%"
}

/// `+3.1` or `-3.1`. A number that rounds to zero has no sign.
pub fn with_sign(number: f64, decimals: usize) -> String {
    let text = format!("{number:+.decimals$}");
    if text.parse() == Ok(0.0) { text[1..].into() } else { text }
}

/// A setting's value as `--set` takes it.
pub fn setting(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Quoted, if it must be, to be one word of a POSIX shell.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:,".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A result as `--json` prints it and as it is saved.
pub fn json(result: &impl Serialize) -> String {
    serde_json::to_string_pretty(result).expect("results are plain data") + "\n"
}

/// Users' text with its control characters escaped, so that it cannot drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Printable, and cut to about `most` characters. The middle is cut, because long names tend to differ at an end.
pub fn shortened(text: &str, most: usize) -> String {
    let letters: Vec<_> = printable(text).chars().collect();
    if letters.len() <= most {
        return letters.into_iter().collect();
    }
    letters[..most / 2].iter().chain(&['…']).chain(&letters[letters.len() - most / 2..]).collect()
}

/// ` (DP 16, EP, on 2 nodes)`, or nothing for tensor parallelism in one node.
pub fn layout(layout: servesim_sim::plan::Parallelism, nodes: u32) -> String {
    match nodes {
        1 if layout.is_tensor_only() => String::new(),
        1 => format!(" ({layout})"),
        _ => format!(" ({layout}, on {nodes} nodes)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let shown = [0.0, 0.01234, 9.996, 12.34, 99.96, -1234.5].map(figure);
        assert_eq!(shown, ["0", "0.0123", "10.0", "12.3", "100", "-1,235"]);
        assert_eq!([8.25, 1200.0, 1e7].map(duration), ["8.25 ms", "1.20 s", "2.78 h"]);
        assert_eq!([0.0, 250.0, 86_000.0, 6e6].map(clock), ["0 s", "250 ms", "86 s", "1:40:00"]);
        assert_eq!(bytes(3 << 29), "1.50 GiB");
    }

    #[test]
    fn text_cannot_drive_the_terminal() {
        assert_eq!(printable("a\x1b[2Jé"), "a\\u{1b}[2Jé");
    }
}
