//! The parts of a page that any summary gives: its checks, its warnings, its tiles and its slowest requests.

use servesim_actors::protocol::Metric;

use super::page::{Bars, TableCell, Tile, Tone};
use crate::render::findings::run::{coded_warnings, measured, p99};
use crate::summary::{Judgement, SlowTail, Summary, Traffic, stage_label};
use crate::text::{count, counted, duration, figure, percent};

pub const STAGES_TITLE: &str = "Where the slowest requests' time went";
/// Stages with a smaller share of the time are left out.
const LEAST_SHARE: f64 = 0.001;

/// Missed checks come first. On an overloaded fleet, a bound that is met proves nothing.
pub fn checks(traffic: &Traffic, is_overloaded: bool) -> Vec<TableCell> {
    let mut checks: Vec<_> = traffic.slo.notable().collect();
    checks.sort_by_key(|check| check.met);
    let tone = |met| if met && is_overloaded { Tone::Plain } else { Tone::of(met) };
    checks.into_iter().map(|check| TableCell::toned(&check.describe(), tone(check.met))).collect()
}

pub fn warnings(summary: &Summary) -> impl Iterator<Item = String> {
    coded_warnings(summary).map(|(_, message)| message.clone())
}

/// A mean of GPUs, or a cost. A whole number gets no decimals.
pub fn amount(value: f64) -> String {
    if value >= 1.0 && (value - value.round()).abs() < 1e-6 { count(value.round() as u64) } else { figure(value) }
}

pub fn slo_cell(judgement: Judgement) -> TableCell {
    let tone = if judgement == Judgement::NoSlo { Tone::Plain } else { Tone::of(judgement == Judgement::Holds) };
    TableCell::toned(judgement.label(), tone)
}

pub fn tiles(summary: &Summary) -> Vec<Tile> {
    let (traffic, cost) = (&summary.traffic, &summary.cost);
    let tile = |label, value, detail| Tile { label, value, detail };
    let latency = |label, metric| {
        tile(label, p99(traffic, metric), format!("median {}", measured(traffic, metric, traffic.latency(metric).p50)))
    };
    let served = format!("of {} in {}", count(traffic.requests.arrived), duration(summary.duration_s * 1e3));
    let rates = &traffic.throughput;
    vec![
        tile("Requests completed", count(traffic.requests.completed), served),
        latency("TTFT p99", Metric::Ttft),
        latency("ITL p99", Metric::Itl),
        tile(
            "Output tokens/s",
            figure(rates.output_tokens_per_s),
            format!("{} requests/s", figure(rates.requests_per_s)),
        ),
        tile("Cache hits", percent(traffic.hit_ratio), format!("peak KV use {}", percent(summary.kv.serve.peak_use))),
        match cost.per_hour.zip(cost.per_million_tokens) {
            Some((hourly, by_token)) => {
                tile("Cost per hour", figure(hourly), format!("{} per million tokens", figure(by_token)))
            }
            None => tile("GPUs on average", amount(cost.mean_gpus), format!("{} GPU-hours", figure(cost.gpu_hours))),
        },
    ]
}

pub fn stages(title: &str, tail: &SlowTail, summary: &Summary) -> Bars {
    let label = |stage| stage_label(stage, &summary.deployment.serve.engine);
    let parts = tail.shares().into_iter().filter(|(_, share)| *share >= LEAST_SHARE);
    let (requests, prompt) = (counted(tail.requests, "request"), counted(tail.prompt_tokens.round() as u64, "token"));
    Bars {
        title: format!("{title}: {}", duration(tail.total_ms)),
        caption: format!("mean of {requests}, with prompts of {prompt}"),
        parts: parts.map(|(stage, share)| (label(stage), share, duration(share * tail.total_ms))).collect(),
    }
}
