//! The comparison for a program, a spreadsheet or a document.

use std::path::Path;

use servesim_sim::Result;

use super::{Comparison, Figure, Variant};
use crate::{folder, text};

impl Comparison {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a comparison is plain data") + "\n"
    }

    /// A row for each variant. The columns are always the same; what is unknown is empty.
    pub fn to_csv(&self) -> String {
        let about = ["variant", "winner", "seeds", "slo_met_seeds", "unlike_baseline", "warnings"].map(String::from);
        let figures =
            Figure::ALL.map(|figure| ["", "_difference", "_margin"].map(|it| format!("{}{it}", figure.key())));
        let header = about.into_iter().chain(figures.into_iter().flatten()).collect();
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
        let numbers = Figure::ALL.into_iter().flat_map(|figure| {
            let own = variant.figures.get(&figure);
            let change = own.and_then(|own| own.change);
            [own.map(|own| own.value), change.map(|change| change.difference), change.and_then(|change| change.margin)]
        });
        about.into_iter().chain(numbers.map(|number| number.map(|it| it.to_string()).unwrap_or_default())).collect()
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

    /// The files of `compare --out`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        folder::write(
            folder,
            &[
                ("comparison.json", &|out| out.write_all(self.to_json().as_bytes())),
                ("comparison.csv", &|out| out.write_all(self.to_csv().as_bytes())),
                ("comparison.md", &|out| out.write_all(self.to_markdown().as_bytes())),
            ],
        )
    }
}

/// Text that Markdown shows as it is, inside a line. A sentence's own backticks may stand beside a user's, so they
/// become plain quotes.
fn escaped(words: &str) -> String {
    let escape = |character: char| match character {
        '`' => "\"".to_owned(),
        '\\' | '|' | '*' | '_' | '~' | '[' | ']' | '<' | '>' | '&' | '$' => format!("\\{character}"),
        _ => character.to_string(),
    };
    text::printable(words).chars().map(escape).collect()
}
