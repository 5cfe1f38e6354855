//! The outcome of `check`, for a terminal or a CI log.

use serde_json::Value;

use super::layout;
use crate::study::snapshot::{Cause, CheckReport, Checked, Difference, MetricChange, Miss, Status};
use crate::text::{self, counted};

/// The most changed metrics that are shown for one run.
const MOST_ROWS: usize = 12;
/// The changed metrics whose keys start like this are shown first, in this order.
const LEADING: [&str; 10] = [
    "slo.",
    "warnings",
    "ttft_ms.p99",
    "itl_ms.p99",
    "e2e_ms.p99",
    "ttft_ms.p50",
    "itl_ms.p50",
    "throughput.goodput",
    "hit_ratio",
    "cost.gpu_hours",
];

pub fn render(report: &CheckReport) -> String {
    let mut page: String = report.scenarios.iter().map(scenario).collect();
    page.extend(report.skipped.iter().map(|path| line("skipped", &format!("{path}: it has no `workloads`"))));
    let tally = [Status::Matches, Status::Saved, Status::Differs, Status::Missing, Status::Error].map(|status| {
        let count = report.scenarios.iter().filter(|checked| checked.status == status).count();
        (count > 0).then(|| format!("{count} {}", word(status).to_lowercase()))
    });
    let missed = report.scenarios.iter().filter(|checked| !checked.missed_slo.is_empty()).count();
    let missed = (missed > 0).then(|| format!("{missed} with a missed SLO"));
    let tally: Vec<_> = tally.into_iter().chain([missed]).flatten().collect();
    page += &format!("\n{}: {}.\n", counted(report.scenarios.len() as u64, "scenario"), tally.join(", "));
    if report.scenarios.iter().flat_map(|checked| &checked.missed_slo).any(|miss| miss.variant.is_some()) {
        page += "--require-slo also applies to each variant. If you do not deploy a variant, delete it from `variants`, \
                 and run `servesim check --update`.\n";
    }
    if report.scenarios.iter().any(|checked| matches!(checked.status, Status::Differs | Status::Missing)) {
        page += "To accept the new results, run `servesim check --update` on these paths and commit the snapshots.\n";
    }
    page
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Matches => "ok",
        Status::Saved => "saved",
        Status::Differs => "CHANGED",
        Status::Missing => "MISSING",
        Status::Error => "FAILED",
    }
}

fn scenario(checked: &Checked) -> String {
    let detail = match checked.status {
        Status::Missing => format!(": there is no {}", checked.snapshot),
        Status::Saved => format!(" in {}", checked.snapshot),
        Status::Matches if !checked.unrecorded.is_empty() => {
            format!(": its snapshot lacks {}, which --update adds", counted(checked.unrecorded.len() as u64, "metric"))
        }
        _ => String::new(),
    };
    let differences: String = checked.differences.iter().map(difference).collect();
    let missed = |Miss { variant, reasons }: &Miss| {
        line("MISSED", &format!("{} misses its SLO: {}.", whose(variant), reasons.join(", ")))
    };
    let missed: String = checked.missed_slo.iter().map(missed).collect();
    line(word(checked.status), &format!("{}{detail}", checked.path)) + &missed + &differences
}

fn whose(variant: &Option<String>) -> String {
    variant.as_ref().map_or("The scenario itself".into(), |name| format!("Variant `{name}`"))
}

fn difference(difference: &Difference) -> String {
    match difference {
        Difference::Added { variant } => line("", &format!("Variant `{variant}` is not in the snapshot.")),
        Difference::Removed { variant } => line("", &format!("Variant `{variant}` is no longer in the scenario.")),
        Difference::Changed { variant, causes, metrics } => {
            let whose = whose(variant);
            let causes: Vec<_> = causes.iter().map(|cause| subject(*cause)).collect();
            let count = counted(metrics.len() as u64, "metric");
            let mut shown: Vec<_> = metrics.iter().collect();
            shown.sort_by_key(|change| LEADING.iter().take_while(|start| !change.metric.starts_with(*start)).count());
            let rows = shown.into_iter().take(MOST_ROWS).map(row);
            let mut table = layout::table(&["metric", "old", "new", "change"], &[0], rows);
            if metrics.len() > MOST_ROWS {
                table += &format!("  and {} more, which --json lists\n", metrics.len() - MOST_ROWS);
            }
            line("", &format!("{whose} differs in {count}; {} changed.", causes.join(" and ")))
                + &textwrap::indent(&table, &" ".repeat(9))
        }
    }
}

fn subject(cause: Cause) -> &'static str {
    match cause {
        Cause::Scenario => "the scenario",
        Cause::Trace => "a trace",
        Cause::Servesim => "servesim",
    }
}

fn line(word: &str, words: &str) -> String {
    format!("{word:<9}{}\n", text::printable(words))
}

fn row(MetricChange { metric, old, new }: &MetricChange) -> Vec<String> {
    let rounded = |value: &Value| match value.as_f64() {
        Some(number) if value.is_f64() => text::figure(number),
        _ => value.to_string(),
    };
    // Where rounding would hide the difference, every digit is shown.
    let shown = if rounded(old) == rounded(new) { [old, new].map(Value::to_string) } else { [old, new].map(rounded) };
    let change =
        old.as_f64().zip(new.as_f64()).filter(|(old, _)| *old != 0.0).map(|(old, new)| {
            format!("{}{}", if new < old { "-" } else { "+" }, text::percent(((new - old) / old).abs()))
        });
    [metric.clone()].into_iter().chain(shown).chain([change.unwrap_or_default()]).collect()
}
