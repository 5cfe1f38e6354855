//! A trace inspection, for a terminal.

use servesim_scenarios::inspect::{Inspection, Lengths, Load, LoadWindow};

use super::layout::{sparkline, table};
use crate::text::{count, counted, duration, figure, percent};

pub fn render(trace: &Inspection) -> String {
    let mut sections = vec![headline(trace), lengths(trace)];
    if let Some(load) = &trace.load {
        sections.push(over_time(load));
        sections.extend((!load.burstiness.is_empty()).then(|| burstiness(load)));
    }
    sections.push(cache(trace));
    sections.join("\n")
}

fn headline(trace: &Inspection) -> String {
    let when = match (&trace.load, trace.span_s) {
        (Some(load), Some(span)) => format!(" in {}, {} requests/s", duration(span * 1e3), figure(load.requests_per_s)),
        (_, Some(_)) => ", with one arrival time".into(),
        (_, None) => ", with lengths but no arrival times".into(),
    };
    let mut text = format!("{} trace: {}{when}\n", trace.trace_format, counted(trace.requests, "request"));
    if trace.sessions > 0 {
        text += &format!("  {} of two turns or more\n", counted(trace.sessions, "session"));
    }
    if trace.measured > 0 {
        text +=
            &format!("  {} with measured latencies, for `calibrate --measured`\n", counted(trace.measured, "request"));
    }
    text
}

fn lengths(trace: &Inspection) -> String {
    let row = |name: &str, lengths: &Lengths, total| {
        let Lengths { mean, min, p50, p90, p95, p99, max } = *lengths;
        let percentiles = [min, p50, p90, p95, p99, max].map(|tokens| count(tokens.into()));
        [name.into(), figure(mean)].into_iter().chain(percentiles).chain([count(total)]).collect()
    };
    let rows = [
        row("prompt", &trace.input_lengths, trace.input_tokens),
        row("output", &trace.output_lengths, trace.output_tokens),
    ];
    format!(
        "Lengths in tokens\n{}",
        table(&["", "mean", "min", "p50", "p90", "p95", "p99", "max", "total"], &[0], rows)
    )
}

fn over_time(load: &Load) -> String {
    let row = |name: &str, amount: fn(&LoadWindow) -> u64| {
        let rates: Vec<_> = load.windows.iter().map(|window| amount(window) as f64 / load.window_s).collect();
        let mean = rates.iter().sum::<f64>() / rates.len() as f64;
        vec![name.into(), sparkline(&rates), figure(mean), figure(rates.iter().copied().fold(0.0, f64::max))]
    };
    let rows = [
        row("requests", |window| window.requests),
        row("prompt tokens", |window| window.input_tokens),
        row("output tokens", |window| window.output_tokens),
    ];
    let title = format!("Load per second, in windows of {}", duration(load.window_s * 1e3));
    format!("{title}\n{}", table(&["", "", "mean", "peak"], &[0, 1], rows))
}

fn burstiness(load: &Load) -> String {
    let rows = load.burstiness.iter().map(|scale| {
        let peak = scale.peak_requests_per_s;
        let interval = match scale.interval_s {
            seconds @ ..60.0 => format!("{seconds} s"),
            seconds @ ..3600.0 => format!("{} min", seconds / 60.0),
            seconds => format!("{} h", seconds / 3600.0),
        };
        vec![interval, figure(peak), format!("{}x", figure(peak / load.requests_per_s)), figure(scale.dispersion)]
    });
    format!(
        "Burstiness\n{}  Dispersion is variance / mean of the requests per interval: 0 if evenly spaced, 1 if \
         Poisson.\n",
        table(&["interval", "peak requests/s", "peak/mean", "dispersion"], &[], rows)
    )
}

fn cache(trace: &Inspection) -> String {
    const BAR: f64 = 30.0;
    let Some(block_size) = trace.block_size else {
        let hits = match (trace.logged_hit_ratio, trace.sessions) {
            (Some(ratio), _) => {
                format!(
                    ".\n  The server logged {} of prompt tokens as cached, and a run replays those hits",
                    percent(ratio)
                )
            }
            (None, 1..) => ".\n  In a run, each turn of a session continues the turn before".into(),
            (None, 0) => ", so no prompt is known to share a prefix".into(),
        };
        return format!("Prefix cache\n  The trace has no hash ids or token ids{hits}.\n");
    };
    let row = |size: String, ratio: f64| {
        let bar = if ratio > 0.0 { (ratio / trace.ideal_hit_ratio * BAR).round() as usize } else { 0 };
        vec![size, percent(ratio), "█".repeat(bar)]
    };
    let sizes = trace.lru.iter().map(|point| row(count(point.cache_tokens), point.hit_ratio));
    let rows = sizes.chain([row("unlimited".into(), trace.ideal_hit_ratio)]);
    format!(
        "Prefix cache\n{}  The hit ratio is the share of prompt tokens found in one shared LRU cache of \
         {block_size}-token blocks.\n  All distinct blocks together take {} tokens.\n",
        table(&["cache tokens", "hit ratio", ""], &[2], rows),
        count(trace.distinct_tokens)
    )
}
