//! A sweep as results.csv.

use std::io::{self, Write};

use servesim_actors::protocol::Metric;

use super::inert;
use crate::Summary;
use crate::render::findings::sweep::{cautions, optional};
use crate::study::sweep::{Sweep, SweepCell};
use crate::summary::{Judgement, LatencyStats};
use crate::text;

type Column<T> = (&'static str, fn(&T) -> String);

const FIGURES: [Column<Summary>; 17] = [
    ("slo_met", |run| run.traffic.slo.met.to_string()),
    ("gpus", |run| run.deployment.gpus.to_string()),
    ("gpu_hours", |run| run.cost.gpu_hours.to_string()),
    ("cost_per_hour", |run| optional(run.cost.per_hour)),
    ("cost_per_million_tokens", |run| optional(run.cost.per_million_tokens)),
    ("arrived", |run| run.traffic.requests.arrived.to_string()),
    ("completed", |run| run.traffic.requests.completed.to_string()),
    ("rejected", |run| run.traffic.requests.rejected.to_string()),
    ("aborted", |run| run.traffic.requests.aborted.to_string()),
    ("truncated", |run| run.traffic.requests.truncated.to_string()),
    ("requests_per_s", |run| run.traffic.throughput.requests_per_s.to_string()),
    ("goodput_per_s", |run| run.traffic.throughput.goodput_per_s.to_string()),
    ("output_tokens_per_s", |run| run.traffic.throughput.output_tokens_per_s.to_string()),
    ("hit_ratio", |run| run.traffic.hit_ratio.to_string()),
    ("kv_mean_use", |run| run.kv.serve.mean_use.to_string()),
    ("kv_peak_use", |run| run.kv.serve.peak_use.to_string()),
    ("preemptions", |run| run.traffic.preemptions.to_string()),
];

const STATISTICS: [Column<LatencyStats>; 6] = [
    ("mean", |latency| latency.mean.to_string()),
    ("p50", |latency| latency.p50.to_string()),
    ("p90", |latency| latency.p90.to_string()),
    ("p95", |latency| latency.p95.to_string()),
    ("p99", |latency| latency.p99.to_string()),
    ("max", |latency| latency.max.to_string()),
];

const WORDS: [Column<Summary>; 3] = [
    ("bottleneck", |run| optional(run.diagnosis.as_ref().map(|diagnosis| &diagnosis.bottleneck))),
    ("warnings", cautions),
    ("fingerprint", |run| run.fingerprint.clone()),
];

/// One line for each cell, whatever its settings and errors contain.
pub fn write(sweep: &Sweep, out: &mut dyn Write) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    for (cell, judgement) in sweep.cells.iter().zip(sweep.judgements()) {
        let (names, values): (Vec<_>, Vec<_>) = columns(cell, judgement).into_iter().unzip();
        if cell.number == 1 {
            table.write_record(names.iter().map(|name| inert(&text::printable(name))))?;
        }
        table.write_record(values.iter().map(|value| inert(&text::printable(value))))?;
    }
    table.flush()
}

/// Each column's name and value. What was not measured is blank, because a zero would sort as the best.
fn columns(cell: &SweepCell, judgement: Option<Judgement>) -> Vec<(String, String)> {
    let of_run = |(name, read): Column<Summary>| (name.to_owned(), optional(cell.summary().map(read)));
    let mut columns = vec![("cell".to_owned(), cell.number.to_string())];
    columns.extend(cell.settings.keys().cloned().zip(cell.values()));
    columns.extend(FIGURES.map(of_run));
    for metric in Metric::ALL {
        let latency = cell.summary().map(|run| run.traffic.latency(metric)).filter(|latency| latency.count > 0);
        columns.extend(
            STATISTICS.map(|(name, read)| (format!("{}_{name}_ms", metric.name()), optional(latency.map(read)))),
        );
    }
    columns.extend(WORDS.map(of_run));
    columns.push(("verdict".to_owned(), optional(judgement.map(Judgement::label))));
    columns.push(("error".to_owned(), optional(cell.error())));
    columns
}
