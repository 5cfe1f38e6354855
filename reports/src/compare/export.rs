//! The comparison for a program, a spreadsheet or a document.

use std::path::Path;

use serde_json::{Value, json};
use servesim_scenarios::Run;
use servesim_sim::Result;

use super::{Comparison, Figure, Variant};
use crate::{folder, html, text};

/// Keys of a change and of its interval, as in the JSON.
const CHANGE_COLUMNS: [&str; 4] = ["difference", "scale", "low", "high"];

impl Comparison {
    /// A row for each variant. The columns are always the same; what is unknown is empty.
    pub fn to_csv(&self) -> String {
        let about = ["variant", "winner", "seeds", "slo_met_seeds", "unlike_baseline", "warnings"].map(String::from);
        let changes = Figure::ALL.map(|figure| CHANGE_COLUMNS.map(|column| format!("{}_{column}", figure.key())));
        let figures = Figure::ALL.map(|figure| figure.key().to_owned());
        let header = about.into_iter().chain(figures).chain(changes.into_iter().flatten()).collect();
        let mut table = csv::Writer::from_writer(Vec::new());
        for row in [header].into_iter().chain(self.variants.iter().map(|variant| self.csv_row(variant))) {
            table.write_record(row).expect("the rows are of one length");
        }
        String::from_utf8(table.into_inner().expect("memory takes every write")).expect("the cells are text")
    }

    fn csv_row(&self, variant: &Variant) -> Vec<String> {
        let codes: Vec<_> = variant.warnings.iter().map(|warning| warning.code.as_str()).collect();
        let about = [
            text::inert(&variant.name),
            (self.verdict.winner.as_ref() == Some(&variant.name)).to_string(),
            self.seeds.to_string(),
            variant.slo_met_seeds.map(|seeds| seeds.to_string()).unwrap_or_default(),
            variant.unlike_baseline.join(" "),
            codes.join(" "),
        ];
        let measured = Figure::ALL.map(|figure| json!(variant.figures.get(&figure)));
        let changes = measured.iter().flat_map(|own| {
            let change = &own["change"];
            CHANGE_COLUMNS.map(|column| change.get(column).unwrap_or(&change["interval"][column]))
        });
        let cells = measured.iter().map(|own| &own["value"]).chain(changes).map(|cell| match cell {
            Value::Null => String::new(),
            known => text::setting(known),
        });
        about.into_iter().chain(cells).collect()
    }

    pub fn to_markdown(&self) -> String {
        let line = |first: &str, cells: Vec<String>| format!("| {first} | {} |\n", cells.join(" | "));
        let variants: Vec<_> = self.variants.iter().collect();
        let mut page = format!("**{}**\n\n", escaped(&self.title()));
        page += &line("", variants.iter().map(|variant| escaped(&variant.label)).collect());
        page += &line("---", vec!["---:".into(); variants.len()]);
        for (label, cells) in self.rows(&variants) {
            let cell = |(value, change): (String, String)| match change.is_empty() {
                true => escaped(&value),
                false => escaped(&format!("{value} ({change})")),
            };
            page += &line(label, cells.into_iter().map(cell).collect());
        }
        page.push('\n');
        page.extend(self.remarks().iter().map(|(label, remark)| format!("- **{label}:** {}\n", escaped(remark))));
        page
    }

    /// The files of `compare --out`. `runs` are those that [`Comparison::run`] kept.
    pub fn write(&self, folder: &Path, runs: &[Run]) -> Result<()> {
        folder::write(
            folder,
            &[
                ("report.html", &|out| out.write_all(html::compare(self, runs).as_bytes())),
                ("comparison.json", &|out| out.write_all(text::json(self).as_bytes())),
                ("comparison.csv", &|out| out.write_all(self.to_csv().as_bytes())),
                ("comparison.md", &|out| out.write_all(self.to_markdown().as_bytes())),
            ],
        )
    }
}

/// Text that Markdown shows as it is, inside a line, and makes no link of.
fn escaped(words: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '`' | '|' | '*' | '_' | '~' | '[' | ']' | '<' | '>' | '&' | '$' => format!("\\{character}"),
        _ => character.to_string(),
    };
    text::printable(words).chars().map(escape).collect::<String>().replace("://", "\\://").replace("www.", "www\\.")
}
