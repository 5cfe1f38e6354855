//! The comparison for a terminal: a row for each figure, and a column for each variant.

use textwrap::core::display_width;

use super::layout;
use crate::render::ComparisonReport;
use crate::render::findings::compare::{remarks, rows, title};
use crate::study::compare::{Comparison, Variant};
use crate::text;

const WIDTH: usize = 100;
const WIDEST_LABEL: usize = 28;

/// Variants that don't fit beside the others continue below, with the baseline again.
pub fn render(ComparisonReport { comparison, deploy }: &ComparisonReport) -> String {
    let baseline = &comparison.variants[0];
    let mut page = String::new();
    for line in [title(comparison), format!("Baseline: {}", baseline.summary.deployment.describe())] {
        page += &(textwrap::fill(&text::printable(&line), WIDTH) + "\n");
    }
    let mut rest = &comparison.variants[1..];
    while !rest.is_empty() {
        let fits = |count: &usize| table(comparison, &rest[..*count]).lines().all(|line| display_width(line) <= WIDTH);
        let (shown, later) = rest.split_at((2..=rest.len()).take_while(fits).last().unwrap_or(1));
        page += &format!("\n{}", table(comparison, shown));
        rest = later;
    }
    page.push('\n');
    page.extend(remarks(comparison).into_iter().map(|(label, remark)| layout::labelled(label, &remark)));
    page + &super::deploy::render(deploy)
}

fn table(comparison: &Comparison, others: &[Variant]) -> String {
    let variants: Vec<_> = [&comparison.variants[0]].into_iter().chain(others).collect();
    let labels = variants.iter().map(|variant| text::printable(&variant.label)).collect::<Vec<_>>();
    let labels: Vec<_> = labels.iter().map(|label| textwrap::wrap(label, WIDEST_LABEL)).collect();
    let heads = (0..labels.iter().map(Vec::len).max().unwrap_or(0)).map(|line| {
        let parts = labels.iter().map(|label| label.get(line).map(ToString::to_string).unwrap_or_default());
        [String::new()].into_iter().chain(parts).collect::<Vec<_>>()
    });

    let rows = rows(comparison, &variants);
    let widest = |column: usize| rows.iter().map(|(_, cells)| display_width(&cells[column].0)).max().unwrap_or(0);
    let body = rows.iter().map(|(label, cells)| {
        let cells = cells.iter().enumerate();
        let cells = cells.map(|(column, (value, change))| format!("{value:>0$} {change}", widest(column)));
        [label.to_string()].into_iter().chain(cells).collect()
    });
    let mut lines = heads.chain(body);
    let header = lines.next().expect("a label takes at least a line");
    let header: Vec<_> = header.iter().map(String::as_str).collect();
    layout::table(&header, &(0..header.len()).collect::<Vec<_>>(), lines)
}
