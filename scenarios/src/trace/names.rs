//! What the name of a CSV column or a JSON key means. Letter case, spaces and punctuation never matter.

use super::fields::{Field, NAMES};
use super::{Format, TimeUnit};

/// What a name says about its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Is(Field),
    Misspells(Field),
    /// Unknown, but perhaps the arrival time.
    TimeLike,
    /// A time other than the arrival, such as an end or a gap. It shows that the file is not one of lengths only.
    NoArrival,
    /// How long something took.
    Latency,
    /// Unknown, but about cached prefixes, which a user may expect to count.
    CacheLike,
    Unknown,
}

/// A column's or a key's name, reduced to lower-case words.
pub struct Name {
    words: Vec<String>,
    joined: String,
}

impl Name {
    pub fn new(text: &str) -> Self {
        let mut spaced = String::new();
        let mut previous = ' ';
        // No name that we know is longer, and the comparisons below are quadratic.
        for letter in text.chars().take(200) {
            if previous.is_lowercase() && letter.is_uppercase() {
                spaced.push(' ');
            }
            spaced.extend(letter.to_lowercase());
            previous = letter;
        }
        // A letter in another encoding arrives as the replacement character.
        let is_letter = |letter: char| letter.is_alphanumeric() || letter == char::REPLACEMENT_CHARACTER;
        let words = spaced.split(|letter| !is_letter(letter)).filter(|word| !word.is_empty());
        let words: Vec<_> = words.map(String::from).collect();
        Self { joined: words.concat(), words }
    }

    /// `known` is in snake case.
    pub fn is(&self, known: &str) -> bool {
        self.joined.chars().eq(letters(known))
    }

    /// Its letters and digits, in lower case.
    pub fn letters(&self) -> &str {
        &self.joined
    }

    pub fn matches(&self, other: &Self) -> bool {
        !self.joined.is_empty() && self.joined == other.joined
    }

    /// The unit that the name states, as `timestamp_ms` and `Time (s)` do.
    pub fn unit(&self) -> Option<TimeUnit> {
        self.suffix().or_else(|| self.is("arrived_at").then_some(TimeUnit::Seconds))
    }

    fn suffix(&self) -> Option<TimeUnit> {
        time_unit(self.words.last()?)
    }

    /// The published format that calls its prompt lengths this, if any does.
    pub fn format(&self) -> Option<Format> {
        let formats = [
            ("input_length", Format::Mooncake),
            ("input_tokens", Format::Mooncake),
            ("input_toks", Format::LlmServingSim),
            ("context_tokens", Format::Azure),
            ("request_tokens", Format::BurstGpt),
            ("num_prefill_tokens", Format::Vidur),
        ];
        formats.into_iter().find(|(name, _)| self.is(name)).map(|(_, format)| format)
    }

    pub fn meaning(&self) -> Meaning {
        let stem = self.words[..self.words.len() - usize::from(self.suffix().is_some())].concat();
        let mut misspelled = None;
        for (field, names) in NAMES {
            let ours = if field == Field::Timestamp || field.is_duration() { &stem } else { &self.joined };
            for name in names {
                if ours.chars().eq(letters(name)) {
                    return Meaning::Is(field);
                }
                let length = letters(name).count();
                let slips = if length < 10 { 1 } else { 2 };
                if field.is_missed_silently()
                    && ours.len().abs_diff(length) <= slips
                    && strsim::osa_distance(ours, &String::from_iter(letters(name))) <= slips
                {
                    misspelled.get_or_insert(field);
                }
            }
        }
        match misspelled {
            Some(field) => Meaning::Misspells(field),
            None if self.is_latency() => Meaning::Latency,
            None if self.is_time_like(&stem) && self.is_end_or_gap() => Meaning::NoArrival,
            None if self.is_time_like(&stem) => Meaning::TimeLike,
            None if self.mentions(&["prefix", "cache", "hash"]) => Meaning::CacheLike,
            None => Meaning::Unknown,
        }
    }

    fn is_latency(&self) -> bool {
        const STAGES: [&str; 9] =
            ["response", "generation", "total", "queue", "prefill", "decode", "api", "service", "processing"];
        let is_stage_time = |pair: &[String]| STAGES.contains(&pair[0].as_str()) && pair[1] == "time";
        self.mentions(&["latenc", "duration", "ttft", "tpot", "itl", "tbt", "e2e", "throughput", "timeout"])
            || self.words.windows(2).any(is_stage_time)
            || self.words.iter().any(|word| word == "per")
            || self.joined.starts_with("timeto")
    }

    fn is_end_or_gap(&self) -> bool {
        const WORDS: [&str; 8] = ["dt", "gap", "iat", "inter", "interval", "done", "last", "token"];
        self.words.iter().any(|word| WORDS.contains(&word.as_str()))
            || self.mentions(&["end", "finish", "complet", "stop", "respon", "updat", "elapsed", "think", "interarriv"])
    }

    fn is_time_like(&self, stem: &str) -> bool {
        const WORDS: [&str; 10] = ["t", "ts", "at", "dt", "when", "sent", "offset", "gap", "iat", "interval"];
        self.suffix().is_some()
            || self.words.iter().any(|word| WORDS.contains(&word.as_str()) || word.ends_with("time"))
            || self
                .mentions(&["time", "date", "stamp", "arriv", "start", "creat", "receiv", "submit", "epoch", "clock"])
            || self.mentions(&["interarriv", "elapsed", "minute", "hour", "unix", "utc"])
            || strsim::osa_distance(stem, "timestamp") <= 3
    }

    /// Whether the name suggests a count or an index, so that increasing values do not suggest a timestamp.
    pub fn is_tally(&self) -> bool {
        self.words.is_empty() || self.mentions(&["id", "index", "row", "unnamed", "tok", "len", "total", "ratio"])
    }

    fn mentions(&self, beginnings: &[&str]) -> bool {
        self.words.iter().any(|word| beginnings.iter().any(|beginning| word.starts_with(beginning)))
    }
}

fn letters(snake_case: &str) -> impl Iterator<Item = char> {
    snake_case.chars().filter(|&letter| letter != '_')
}

/// The unit that a lower-case word stands for.
pub fn time_unit(word: &str) -> Option<TimeUnit> {
    match word {
        "s" | "sec" | "secs" | "seconds" => Some(TimeUnit::Seconds),
        "ms" | "msec" | "millis" | "milliseconds" => Some(TimeUnit::Milliseconds),
        "us" | "µs" | "μs" | "usec" | "micros" | "microseconds" => Some(TimeUnit::Microseconds),
        "ns" | "nsec" | "nanos" | "nanoseconds" => Some(TimeUnit::Nanoseconds),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_means_its_field_in_any_case() {
        for (place, (field, names)) in NAMES.into_iter().enumerate() {
            assert_eq!(field as usize, place);
            for name in names {
                for spelling in [name.to_string(), name.to_uppercase(), name.replace('_', " "), name.replace('_', "")] {
                    assert_eq!(Name::new(&spelling).meaning(), Meaning::Is(field), "{spelling}");
                }
            }
        }
    }

    #[test]
    fn a_unit_is_a_word_of_its_own() {
        let units = ["Timestamp (ms)", "arrivalTimeNs", "ARRIVAL_S", "arrivals"].map(|name| Name::new(name).unit());
        assert_eq!(units, [Some(TimeUnit::Milliseconds), Some(TimeUnit::Nanoseconds), Some(TimeUnit::Seconds), None]);
    }

    #[test]
    fn unknown_names_are_sorted_by_what_they_might_be() {
        let meaning = |name| Name::new(name).meaning();
        assert_eq!(meaning("timestmap"), Meaning::Misspells(Field::Timestamp));
        assert_eq!(meaning("hash_id"), Meaning::Misspells(Field::HashIds));
        assert_eq!(["ts", "sent_at", "DateTime", "timstmp"].map(meaning), [Meaning::TimeLike; 4]);
        assert_eq!(["request_id", "pd_ratio", "sentiment", "User", ""].map(meaning), [Meaning::Unknown; 5]);
        assert_eq!(["end_time", "finished_at", "first_token_ms", "gap"].map(meaning), [Meaning::NoArrival; 4]);
        assert_eq!(["latency_ms", "generation_time", "time_to_first_token"].map(meaning), [Meaning::Latency; 3]);
    }
}
