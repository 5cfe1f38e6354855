//! What a page is made of: a verdict, warnings, a few large figures, then sections of blocks.

use askama::Template;

use super::chart::{Chart, Legend};
use super::heat_map::HeatMap;
use crate::text;
pub use crate::text::{NOTHING, shortened};

/// The most items of a list whose length the user decides, such as the warnings.
const LONGEST_LIST: usize = 12;
const LONGEST_NAME: usize = 120;
/// A table's cell wraps only if it has more characters.
const LONGEST_LINE: usize = 28;

#[derive(Template)]
#[template(path = "page.html", whitespace = "minimize")]
pub struct Page {
    pub command: &'static str,
    pub subject: String,
    pub verdict: Banner,
    pub warnings: Vec<String>,
    pub tiles: Vec<Tile>,
    /// Where the step times come from, on which every figure rests.
    pub timing: Vec<String>,
    pub sections: Vec<Section>,
    pub footer: String,
}

/// Shown by a sign as well as a colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Bad,
}

pub struct Banner {
    pub tone: Tone,
    pub headline: String,
    pub checks: Vec<TableCell>,
    pub sentences: Vec<String>,
}

pub struct Tile {
    pub label: &'static str,
    pub value: String,
    pub detail: String,
}

pub struct Section {
    pub title: String,
    pub introduction: String,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Charts(Vec<Chart>),
    /// For all the charts that follow.
    Legend(Legend),
    HeatMaps(Vec<HeatMap>),
    Bars(Vec<Bars>),
    Table(Table),
    Facts(Vec<(&'static str, String)>),
    Note(String),
    /// To be copied into a shell or a file.
    Command(String),
}

/// The parts of a whole.
pub struct Bars {
    pub title: String,
    pub caption: String,
    /// Each part's label, share and amount.
    pub parts: Vec<(&'static str, f64, String)>,
}

pub struct Table {
    pub header: Vec<String>,
    /// How many columns at the left contain words. The others contain figures.
    pub words: usize,
    pub rows: Vec<Vec<TableCell>>,
}

pub struct TableCell {
    pub text: String,
    /// In small print below it.
    pub detail: String,
    pub tone: Tone,
}

/// A sentence whose `quoted` spans are set as code.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for span in spans %}{% if loop.index % 2 == 0 %}<code>{{ span }}</code>{% else %}{{ span }}{% endif %}\
              {% endfor %}"
)]
struct Prose {
    spans: Vec<String>,
}

impl Page {
    pub fn finish(mut self) -> String {
        self.warnings = abridged(self.warnings, |more| format!("And {more} more, which `--json` lists."));
        self.timing = abridged(self.timing, |more| format!("And {more} more."));
        self.verdict.checks = abridged(self.verdict.checks, |more| format!("and {more} more").into());
        self.render().expect("writing to a string cannot fail")
    }

    fn prose(sentence: &str) -> Prose {
        let sentence = text::printable(sentence);
        let is_paired = sentence.matches('`').count().is_multiple_of(2);
        Prose { spans: if is_paired { sentence.split('`').map(String::from).collect() } else { vec![sentence] } }
    }
}

impl Tone {
    pub fn of(met: bool) -> Self {
        if met { Self::Good } else { Self::Bad }
    }

    fn class(self) -> &'static str {
        ["plain", "good", "bad"][self as usize]
    }
}

impl Section {
    pub fn new(title: impl Into<String>, introduction: impl Into<String>, blocks: Vec<Block>) -> Self {
        Self { title: title.into(), introduction: introduction.into(), blocks }
    }
}

impl Table {
    pub fn new(header: &[&str], words: usize, rows: impl IntoIterator<Item = Vec<TableCell>>) -> Self {
        Self { header: header.iter().map(|title| name(title)).collect(), words, rows: rows.into_iter().collect() }
    }
}

impl TableCell {
    pub fn toned(text: &str, tone: Tone) -> Self {
        Self { text: name(text), detail: String::new(), tone }
    }

    fn classes(&self, has_words: bool) -> String {
        let classes = [
            (self.tone != Tone::Plain, self.tone.class()),
            (has_words, "words"),
            (self.text.chars().count() > LONGEST_LINE, "long"),
        ];
        classes.into_iter().filter_map(|(applies, class)| applies.then_some(class)).collect::<Vec<_>>().join(" ")
    }
}

impl From<String> for TableCell {
    fn from(text: String) -> Self {
        Self::toned(&text, Tone::Plain)
    }
}

/// Users' text at a length that fits a table or a legend.
pub fn name(text: &str) -> String {
    shortened(text, LONGEST_NAME)
}

/// The first items, and in place of the others one that says how many they are.
pub fn abridged<T>(mut items: Vec<T>, rest: impl FnOnce(String) -> T) -> Vec<T> {
    if items.len() > LONGEST_LIST + 1 {
        let more = items.split_off(LONGEST_LIST).len();
        items.push(rest(text::count(more as u64)));
    }
    items
}
