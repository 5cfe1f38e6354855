//! A calibration as the file that a scenario names.

use crate::study::calibrate::CalibrationReport;
use crate::text::{count, counted, printable, signed};

/// The calibration file, under a comment that says how well it fitted.
pub fn render(report: &CalibrationReport) -> String {
    let errors =
        report.held_out.after.labelled().map(|(label, miss)| format!("{label} {}", signed(miss.error_of_mean)));
    let mut notes = vec![
        "Written by `servesim calibrate`. A scenario applies it with `timing: {calibration: FILE}`.".to_owned(),
        format!(
            "Fitted to {}. Error of the means on the {} that a first fit did not see: {}.",
            counted(report.requests.measured, report.sample()),
            count(report.requests.held_out),
            errors.collect::<Vec<_>>().join(", ")
        ),
    ];
    notes.extend(report.warnings.iter().map(|warning| printable(&warning.message)));
    let comment =
        textwrap::fill(&notes.join("\n"), textwrap::Options::new(118).initial_indent("# ").subsequent_indent("# "));
    comment + "\n" + &servesim_scenarios::spec::yaml::write(&serde_json::json!(report.file))
}
