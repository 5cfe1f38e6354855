//! A comparison in words and rows, which the terminal, Markdown and the page share.

use crate::study::compare::{Comparison, Figure, Measurement, Variant};
use crate::study::size::assignments;
use crate::summary::Judgement;
use crate::text::{self, counted};

/// This and the limits below apply only to what people read. The JSON and the CSV leave nothing out.
const OF_A_WORKLOAD: [Figure; 7] = [
    Figure::TtftP50,
    Figure::TtftP99,
    Figure::ItlP99,
    Figure::E2eP99,
    Figure::Goodput,
    Figure::Dropped,
    Figure::HitRatio,
];
const MOST_WORKLOADS: usize = 12;
const LONGEST_NAME: usize = 20;
const MOST_CHANGES: usize = 12;
const LONGEST_CHANGE: usize = 200;

/// A value, and its change from the baseline.
pub type ValueAndChange = (String, String);

/// `3 variants of cluster.routing, mean of 5 seeds`.
pub fn title(comparison: &Comparison) -> String {
    let mut title = counted(comparison.variants.len() as u64, "variant");
    if !comparison.varied.is_empty() {
        title += &format!(" of {}", comparison.varied.join(", "));
    }
    if comparison.seeds > 1 {
        title += &format!(", mean of {} seeds", comparison.seeds);
    }
    title
}

/// What each variant changes, the verdict, the notes and every variant's warnings, as labelled sentences.
pub fn remarks(comparison: &Comparison) -> Vec<(&'static str, String)> {
    // A variant from `--vary` already has its changes in its name.
    let changed =
        comparison.variants.iter().filter(|own| own.changes.keys().any(|key| !own.name.contains(&format!("{key}="))));
    let mut remarks: Vec<_> = changed.map(|own| ("Changes", format!("`{}`: {}", own.name, changes(own)))).collect();
    remarks.push(("Verdict", comparison.verdict.sentence.clone()));
    remarks.extend(comparison.verdict.set_aside.iter().map(|reason| ("Ruled out", reason.clone())));
    remarks.extend(comparison.notes.iter().map(|note| ("Note", note.clone())));
    if comparison.workloads().len() > MOST_WORKLOADS {
        remarks.push(("Note", format!("Only the first {MOST_WORKLOADS} workloads are shown; the JSON has all.")));
    }
    remarks.extend(about_each(comparison, "Warning", |own| own.warnings.iter().map(|it| &it.message).collect()));
    remarks.extend(about_each(comparison, "Sensitivity", |own| own.summary.sensitivity.note.iter().collect()));
    remarks.extend(about_each(comparison, "Timing", |own| vec![&own.summary.timing.note]));
    remarks
}

/// Each remark once, after the names of the variants that it applies to. A remark on all variants names none.
fn about_each(
    comparison: &Comparison,
    label: &'static str,
    said: fn(&Variant) -> Vec<&String>,
) -> Vec<(&'static str, String)> {
    let mut remarks: Vec<(&String, Vec<String>)> = Vec::new();
    for variant in &comparison.variants {
        for text in said(variant) {
            let name = format!("`{}`", variant.name);
            match remarks.iter_mut().find(|(known, _)| *known == text) {
                Some((_, names)) if names.contains(&name) => {}
                Some((_, names)) => names.push(name),
                None => remarks.push((text, vec![name])),
            }
        }
    }
    let (of_all, of_some): (Vec<_>, Vec<_>) =
        remarks.into_iter().partition(|(_, names)| names.len() == comparison.variants.len());
    let of_some = of_some.into_iter().map(|(text, names)| format!("{}: {text}", names.join(", ")));
    of_all.into_iter().map(|(text, _)| text.clone()).chain(of_some).map(|text| (label, text)).collect()
}

/// Each row's label, and its cell for each of `variants`: all traffic, the SLO, and then each workload.
pub fn rows(comparison: &Comparison, variants: &[&Variant]) -> Vec<(String, Vec<ValueAndChange>)> {
    let mut rows = overall(comparison);
    rows.extend(bounded(comparison));
    if comparison.variants.iter().any(|variant| variant.slo_met_seeds.is_some()) {
        rows.push(Row::new("SLO", |variant| Some((slo_text(comparison, variant)?, String::new()))));
    }
    if comparison.variants.iter().any(|variant| !variant.unlike_baseline.is_empty()) {
        let alike = |variant: &Variant| if variant.unlike_baseline.is_empty() { "yes" } else { "NO" };
        rows.push(Row::new("Same conditions", move |variant| Some((alike(variant).into(), String::new()))));
    }
    for (name, own) in workloads(comparison) {
        let name = text::shortened(name, LONGEST_NAME);
        rows.extend(own.into_iter().map(|row| Row { label: format!("{name}: {}", row.label), ..row }));
    }
    let cells =
        |row: &Row| variants.iter().map(|own| (row.cell)(own).unwrap_or(("n/a".into(), String::new()))).collect();
    rows.iter().map(|row| (row.label.clone(), cells(row))).collect()
}

/// A row of the table, which has a cell for each variant.
pub struct Row<'a> {
    pub label: String,
    pub cell: ReadCell<'a>,
}

type ReadCell<'a> = Box<dyn Fn(&Variant) -> Option<ValueAndChange> + 'a>;

impl<'a> Row<'a> {
    fn new(label: impl Into<String>, cell: impl Fn(&Variant) -> Option<ValueAndChange> + 'a) -> Self {
        Self { label: label.into(), cell: Box::new(cell) }
    }

    pub fn of(figure: Figure) -> Self {
        Self::new(figure.label(), move |variant| Some(shown(figure, variant.figures.get(&figure)?)))
    }
}

fn shown(figure: Figure, own: &Measurement) -> ValueAndChange {
    (figure.show(own.value), own.change.map(|change| figure.show_change(&change)).unwrap_or_default())
}

fn overall(comparison: &Comparison) -> Vec<Row<'_>> {
    let any_cut_short = comparison.variants.iter().any(|variant| variant.figures[&Figure::Truncated].value > 0.0);
    comparison.figures().filter(|figure| *figure != Figure::Truncated || any_cut_short).map(Row::of).collect()
}

/// As in `chat: ttft_p90 ≤ 200 ms`. The limit is left out where the variants differ in it.
pub fn bounded(comparison: &Comparison) -> Vec<Row<'_>> {
    let rows = comparison.bounds().into_iter().map(|bound| {
        let owner: String = bound.workload.iter().map(|own| text::shortened(own, LONGEST_NAME) + ": ").collect();
        let mut limits = comparison.variants.iter().filter_map(|own| own.bound(bound)).map(|own| own.limit_ms);
        let limit = limits.all(|own| own == bound.limit_ms).then(|| format!(" ≤ {}", text::duration(bound.limit_ms)));
        Row::new(format!("{owner}{}{}", bound.name, limit.unwrap_or_default()), move |variant| {
            let measured = variant.bound(bound)?.measured;
            // Any latency's `Figure` would do: they are all formatted alike.
            Some(measured.map_or(("no answer".into(), String::new()), |own| shown(Figure::TtftP99, &own)))
        })
    });
    rows.collect()
}

/// The first [`MOST_WORKLOADS`] workloads, each with its rows.
pub fn workloads(comparison: &Comparison) -> Vec<(&String, Vec<Row<'_>>)> {
    let each = comparison.workloads().into_iter().take(MOST_WORKLOADS).map(|name| {
        let row = |figure: Figure| {
            Row::new(figure.label(), move |variant| Some(shown(figure, variant.workloads.get(name)?.get(&figure)?)))
        };
        (name, OF_A_WORKLOAD.map(row).into())
    });
    each.collect()
}

/// `cluster.replicas=4, cluster.autoscale=null`.
pub fn changes(variant: &Variant) -> String {
    let all: Vec<_> = assignments(&variant.changes).map(|own| text::shortened(&own, LONGEST_CHANGE)).collect();
    let more = all.len().checked_sub(MOST_CHANGES).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    all.into_iter().take(MOST_CHANGES).chain(more).collect::<Vec<_>>().join(", ")
}

/// `met`, `MISSED`, `OVERLOADED` or `met 3 of 5`. None if the variant has no SLO.
pub fn slo_text(comparison: &Comparison, variant: &Variant) -> Option<String> {
    variant.slo_met_seeds.map(|met| match met {
        0 => "MISSED".into(),
        _ if variant.judgement() == Judgement::Overloaded => "OVERLOADED".into(),
        met if met == comparison.seeds => "met".into(),
        met => format!("met {met} of {}", comparison.seeds),
    })
}
