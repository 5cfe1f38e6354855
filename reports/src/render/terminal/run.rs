//! One run, for a person to take in at a glance.

use servesim_actors::protocol::Metric;
use servesim_actors::window_device::{Latency, Windows};

use super::layout;
use crate::render::findings::run::{WORKLOAD_COLUMNS, facts, workload_cells};
use crate::summary::{Judgement, Summary, Traffic};
use crate::text::{self, count, counted, duration};

const BARS: usize = 20;

pub fn render(summary: &Summary, windows: &Windows) -> String {
    let traffic = &summary.traffic;
    let mut page = text::printable(&summary.deployment.describe());
    page += &format!(
        "\n{} over {}: {}\n\n",
        counted(traffic.requests.arrived, "request"),
        duration(summary.duration_s * 1e3),
        outcome(traffic)
    );
    page += &latencies(traffic, windows);
    if summary.workloads.len() > 1 {
        page += &format!("\n{}", workloads(summary));
    }
    page.push('\n');
    for (label, fact) in facts(summary) {
        page += &layout::labelled(label, &fact);
    }
    for warning in &summary.warnings {
        page += &layout::labelled("Warning", &warning.message);
    }
    page
}

fn outcome(traffic: &Traffic) -> String {
    let requests = &traffic.requests;
    let warm_up = (requests.warm_up > 0).then(|| count(requests.warm_up));
    let warm_up = warm_up.map(|more| format!(" (not counting {more} in the warm-up)")).unwrap_or_default();
    if requests.completed == requests.arrived && requests.truncated == 0 {
        return format!("all completed{warm_up}");
    }
    let outcome = [
        (requests.completed, "completed"),
        (requests.truncated, "of them cut short"),
        (requests.rejected, "rejected"),
        (requests.aborted, "aborted"),
    ];
    let shown = outcome
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, outcome)| format!("{} {outcome}", count(*number)));
    shown.collect::<Vec<_>>().join(", ") + &warm_up
}

fn latencies(traffic: &Traffic, windows: &Windows) -> String {
    let rows = Metric::ALL.into_iter().filter(|metric| traffic.latency(*metric).count > 0).map(|metric| {
        let stats = traffic.latency(metric);
        let figures = [stats.mean, stats.p50, stats.p90, stats.p99, stats.max].map(duration);
        [text::metric_label(metric).into()]
            .into_iter()
            .chain(figures)
            .chain(histogram(&windows.latency(metric, None)))
            .collect()
    });
    layout::table(&["", "mean", "p50", "p90", "p99", "max", "histogram from", "to max, log scale"], &[0, 7], rows)
}

/// Where the bars start, and the bars. The first bar also counts the fastest 1%, and everything below 0.1 ms.
fn histogram(latency: &Latency) -> [String; 2] {
    let high = latency.max().millis();
    let low = latency.quantile(0.01).millis().max(high.min(0.1));
    let mut bars = [0.0; BARS];
    for (edge, samples) in latency.bins() {
        let place = if high > low { (edge.millis() / low).ln() / (high / low).ln() } else { 1.0 };
        bars[((place * BARS as f64) as usize).min(BARS - 1)] += samples as f64;
    }
    [duration(low), layout::sparkline(&bars)]
}

fn workloads(summary: &Summary) -> String {
    let rows = summary.workloads.iter().map(|(name, traffic)| {
        let verdict =
            if traffic.slo.declared { Judgement::of(&traffic.slo, summary.is_overloaded()).label() } else { "" };
        [name.clone()].into_iter().chain(workload_cells(traffic)).chain([verdict.into()]).collect()
    });
    layout::table(&[&["Workload"], &WORKLOAD_COLUMNS[..], &["SLO"]].concat(), &[0, 8], rows)
}
