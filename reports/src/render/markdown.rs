//! A comparison for a document or a pull request.

use super::ComparisonReport;
use super::findings::compare::{remarks, rows, title};
use crate::text;

/// What starts a line of code within an item of a list.
pub(super) const CODE: &str = "      ";

pub fn compare(ComparisonReport { comparison, deploy }: &ComparisonReport) -> String {
    let line = |first: &str, cells: Vec<String>| format!("| {first} | {} |\n", cells.join(" | "));
    let variants: Vec<_> = comparison.variants.iter().collect();
    let mut page = format!("**{}**\n\n", escaped(&title(comparison)));
    page += &line("", variants.iter().map(|variant| escaped(&variant.label)).collect());
    page += &line("---", vec!["---:".into(); variants.len()]);
    for (label, cells) in rows(comparison, &variants) {
        let cell = |(value, change): (String, String)| match change.is_empty() {
            true => escaped(&value),
            false => escaped(&format!("{value} ({change})")),
        };
        page += &line(&escaped(&label), cells.into_iter().map(cell).collect());
    }
    page.push('\n');
    page.extend(remarks(comparison).iter().map(|(label, remark)| format!("- **{label}:** {}\n", escaped(remark))));
    for (heading, text, notes) in deploy.parts() {
        page += &format!("- **Deploy:** {}\n", escaped(&heading));
        // No text can end an indented block, as it could a fenced one.
        let code: String = text.lines().map(|line| format!("{CODE}{line}\n")).collect();
        page.extend((!code.is_empty()).then(|| format!("\n{code}\n")));
        page.extend(notes.iter().map(|note| format!("- **Note:** {}\n", escaped(note))));
    }
    page
}

/// Text that Markdown shows as it is, inside a line, and makes no link of.
fn escaped(words: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '`' | '|' | '*' | '_' | '~' | '[' | ']' | '<' | '>' | '&' | '$' => format!("\\{character}"),
        _ => character.to_string(),
    };
    text::printable(words).chars().map(escape).collect::<String>().replace("://", "\\://").replace("www.", "www\\.")
}
