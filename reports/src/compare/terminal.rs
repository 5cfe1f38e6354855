//! The comparison for a terminal: a row for each figure, and a column for each variant.

use textwrap::core::display_width;

use super::{Comparison, Figure, Variant};
use crate::text;

const WIDTH: usize = 100;
const WIDEST_LABEL: usize = 28;

/// A value, and its change from the baseline.
pub(super) type Cell = (String, String);

impl Comparison {
    /// Variants that don't fit beside the others continue below, with the baseline again.
    pub fn to_terminal(&self) -> String {
        let baseline = &self.variants[0];
        let mut page = String::new();
        for line in [self.title(), format!("Baseline: {}", baseline.summary.deployment.describe())] {
            page += &(textwrap::fill(&text::printable(&line), WIDTH) + "\n");
        }
        let mut rest = &self.variants[1..];
        while !rest.is_empty() {
            let fits = |count: &usize| self.table(&rest[..*count]).lines().all(|line| display_width(line) <= WIDTH);
            let (shown, later) = rest.split_at((2..=rest.len()).take_while(fits).last().unwrap_or(1));
            page += &format!("\n{}", self.table(shown));
            rest = later;
        }
        page.push('\n');
        page.extend(self.remarks().into_iter().map(|(label, remark)| text::labelled(label, &remark)));
        page
    }

    /// Each row's label, and its cell for each of `variants`.
    pub(super) fn rows(&self, variants: &[&Variant]) -> Vec<(&'static str, Vec<Cell>)> {
        let row = |cell: &dyn Fn(&Variant) -> Option<Cell>| {
            variants.iter().map(|variant| cell(variant).unwrap_or(("n/a".into(), String::new()))).collect()
        };
        let any_cut_short = self.variants.iter().any(|variant| variant.figures[&Figure::Truncated].value > 0.0);
        let figures = self.figures().filter(|figure| *figure != Figure::Truncated || any_cut_short).map(|figure| {
            let cell = |variant: &Variant| {
                let own = variant.figures.get(&figure)?;
                Some((figure.show(own.value), own.change.map(|change| figure.show_change(&change)).unwrap_or_default()))
            };
            (figure.label(), row(&cell))
        });
        let mut rows: Vec<_> = figures.collect();
        if self.variants.iter().any(|variant| variant.slo_met_seeds.is_some()) {
            rows.push(("SLO", row(&|variant| Some((variant.slo_text()?, String::new())))));
        }
        if self.variants.iter().any(|variant| !variant.unlike_baseline.is_empty()) {
            let alike = |variant: &Variant| if variant.unlike_baseline.is_empty() { "yes" } else { "NO" };
            rows.push(("Like for like", row(&|variant| Some((alike(variant).into(), String::new())))));
        }
        rows
    }

    fn table(&self, others: &[Variant]) -> String {
        let variants: Vec<_> = [&self.variants[0]].into_iter().chain(others).collect();
        let labels = variants.iter().map(|variant| text::printable(&variant.label)).collect::<Vec<_>>();
        let labels: Vec<_> = labels.iter().map(|label| textwrap::wrap(label, WIDEST_LABEL)).collect();
        let heads = (0..labels.iter().map(Vec::len).max().unwrap_or(0)).map(|line| {
            let parts = labels.iter().map(|label| label.get(line).map(ToString::to_string).unwrap_or_default());
            [String::new()].into_iter().chain(parts).collect::<Vec<_>>()
        });

        let rows = self.rows(&variants);
        let widest = |column: usize| rows.iter().map(|(_, cells)| display_width(&cells[column].0)).max().unwrap_or(0);
        let body = rows.iter().map(|(label, cells)| {
            let cells = cells.iter().enumerate();
            let cells = cells.map(|(column, (value, change))| format!("{value:>0$} {change}", widest(column)));
            [label.to_string()].into_iter().chain(cells).collect()
        });
        let mut lines = heads.chain(body);
        let header = lines.next().expect("a label takes at least a line");
        let header: Vec<_> = header.iter().map(String::as_str).collect();
        text::table(&header, &(0..header.len()).collect::<Vec<_>>(), lines)
    }
}
