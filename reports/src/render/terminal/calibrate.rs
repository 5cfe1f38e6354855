//! A calibration for a terminal.

use servesim_scenarios::calibration_file::Entry;
use servesim_sim::plan::Interval;

use super::layout::{labelled, table};
use crate::study::calibrate::{CalibrationReport, Determination, Multiplier};
use crate::text::{count, counted, duration, percent, printable, signed};

pub fn render(report: &CalibrationReport) -> String {
    let (model, replicas) = (printable(&report.file.fitted_on.model), counted(report.replicas.into(), "replica"));
    let entries = report.file.entries();
    let heading = format!("{model} on {replicas} of {}\n", kind(&entries[0]));
    let pacing = match report.concurrency {
        Some(clients) => format!("as a closed loop of {}", counted(clients.into(), "client")),
        None => "at their recorded times".into(),
    };
    let replayed = counted(report.requests.replayed, report.sample());
    let mut facts = match report.from_table {
        true => labelled("Simulated", &format!("{replayed}.")),
        false => {
            labelled("Replayed", &format!("{replayed} {pacing}, {} with latencies.", count(report.requests.measured)))
        }
    };
    facts.extend(entries.iter().filter_map(range).map(|range| labelled("Measured", &range)));
    if !report.settings_left_out.is_empty() {
        facts += &labelled(
            "Left out",
            &format!("The replay ignores the scenario's {}.", report.settings_left_out.join(", ")),
        );
    }
    let warnings: String = report.warnings.iter().map(|warning| labelled("Warning", &warning.message)).collect();
    let sections = [heading + &facts, errors(report), multipliers(report), warnings];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// `2 × h100-sxm`, and any other parallelism or speculation.
fn kind(Entry { fitted_on: on, .. }: &Entry) -> String {
    let with: String = on.with.iter().map(|own| format!(", {own}")).collect();
    printable(&format!("{} × {}{with}", on.tensor_parallel_size, on.gpu))
}

fn range(entry: &Entry) -> Option<String> {
    let range = entry.evidence.as_ref()?.range;
    let parts = [
        ("prompts", range.prompt_tokens, "tokens"),
        ("contexts", range.context_tokens, "tokens"),
        ("batches", range.sequences, "sequences"),
    ];
    let parts = parts.into_iter().filter_map(|(things, sizes, unit)| {
        let Interval { least, most } = sizes?;
        Some(format!("{things} of {} to {} {unit}", count(least.into()), count(most.into())))
    });
    Some(format!("On {}: {}.", kind(entry), parts.collect::<Vec<_>>().join(", ")))
}

fn errors(report: &CalibrationReport) -> String {
    let rows = report.held_out.before.labelled().zip(report.held_out.after.labelled());
    let rows = rows.map(|((label, before), (_, after))| {
        let [was, is] = [before, after].map(|miss| signed(miss.error_of_mean));
        let typical = [before, after].map(|miss| percent(miss.typical_error));
        [label.to_owned(), duration(before.measured_mean_ms), was, is].into_iter().chain(typical).collect()
    });
    let (which, typical) = if report.from_table { ("", "benchmark") } else { ("the last ", "request") };
    format!(
        "Error on {which}{}, which the first fit did not see, before and after calibration\n{}",
        counted(report.requests.held_out, report.sample()),
        table(
            &[
                "",
                "measured mean",
                "error of mean: before",
                "after",
                &format!("of a typical {typical}: before"),
                "after"
            ],
            &[0],
            rows
        )
    )
}

fn multipliers(report: &CalibrationReport) -> String {
    let listed = |terms: &[Multiplier]| {
        let rows =
            terms.iter().map(|term| vec![term.name.into(), format!("{:.3}", term.value), remark(term.standing).into()]);
        table(&["term", "multiplier", ""], &[0, 2], rows)
    };
    let mut text = format!(
        "Multipliers on the datasheet's times, fitted again to all {}\n{}",
        counted(report.requests.measured, report.sample()),
        listed(&report.terms)
    );
    if !report.prefill_terms.is_empty() {
        text += &format!("\nMultipliers of the prefill replicas\n{}", listed(&report.prefill_terms));
    }
    if report.terms.iter().chain(&report.prefill_terms).any(|term| term.standing == Determination::Undetermined) {
        text += "  \"Not determined\" means that the measurements say little about that term. The fit is valid for\n  \
                 similar traffic. For other traffic, measure a wider range of lengths and loads.\n";
    }
    text
}

fn remark(standing: Determination) -> &'static str {
    match standing {
        Determination::Determined => "",
        Determination::Undetermined => "not determined",
        Determination::Unused => "not used by this deployment",
    }
}
