//! The outcome of `check`, for a terminal or a CI log.

use serde_json::Value;

use super::{Cause, Checked, Difference, MetricChange, Report, Status};
use crate::text::{self, counted};

impl Report {
    pub fn to_terminal(&self) -> String {
        let mut page: String = self.scenarios.iter().map(Checked::to_terminal).collect();
        page.extend(self.skipped.iter().map(|path| line("skipped", &format!("{path}: it has no `workloads`"))));
        let tally = [Status::Matches, Status::Saved, Status::Differs, Status::Missing, Status::Error].map(|status| {
            let count = self.scenarios.iter().filter(|checked| checked.status == status).count();
            (count > 0).then(|| format!("{count} {}", status.word().to_lowercase()))
        });
        let tally: Vec<_> = tally.into_iter().flatten().collect();
        page += &format!("\n{}: {}.\n", counted(self.scenarios.len() as u64, "scenario"), tally.join(", "));
        if self.scenarios.iter().any(|checked| matches!(checked.status, Status::Differs | Status::Missing)) {
            page +=
                "To accept the new outcomes, run `servesim check --update` on these paths and commit the snapshots.\n";
        }
        page
    }
}

impl Status {
    fn word(self) -> &'static str {
        match self {
            Self::Matches => "ok",
            Self::Saved => "saved",
            Self::Differs => "CHANGED",
            Self::Missing => "MISSING",
            Self::Error => "FAILED",
        }
    }
}

impl Checked {
    fn to_terminal(&self) -> String {
        let detail = match self.status {
            Status::Missing => format!(": there is no {}", self.snapshot),
            Status::Saved => format!(" in {}", self.snapshot),
            Status::Matches if !self.unrecorded.is_empty() => {
                format!(": its snapshot lacks {}, which --update adds", counted(self.unrecorded.len() as u64, "metric"))
            }
            _ => String::new(),
        };
        let differences: String = self.differences.iter().map(Difference::to_terminal).collect();
        line(self.status.word(), &format!("{}{detail}", self.path)) + &differences
    }
}

impl Difference {
    fn to_terminal(&self) -> String {
        match self {
            Self::Added { variant } => line("", &format!("Variant `{variant}` is not in the snapshot.")),
            Self::Removed { variant } => line("", &format!("Variant `{variant}` is no longer in the scenario.")),
            Self::Changed { variant, causes, metrics } => {
                let whose = variant.as_ref().map_or("The scenario itself".into(), |name| format!("Variant `{name}`"));
                let causes: Vec<_> = causes.iter().map(|cause| cause.subject()).collect();
                let count = counted(metrics.len() as u64, "metric");
                let table = text::table(&["metric", "old", "new", "change"], &[0], metrics.iter().map(row));
                line("", &format!("{whose} differs in {count}; {} changed.", causes.join(" and ")))
                    + &textwrap::indent(&table, &" ".repeat(9))
            }
        }
    }
}

impl Cause {
    fn subject(self) -> &'static str {
        match self {
            Self::Scenario => "the scenario",
            Self::Trace => "a trace",
            Self::Servesim => "servesim",
        }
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
