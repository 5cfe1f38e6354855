//! A run in sentences, which the terminal and the page share.

use servesim_actors::protocol::Metric;

use crate::summary::{BoundCheck, Cost, Judgement, PoolUse, Replicas, Summary, Traffic, WorstWindow, stage_label};
use crate::text::{self, CURRENCY, count, counted, duration, figure, percent};

/// All of the summary but its latencies, as labelled sentences.
pub fn facts(summary: &Summary) -> Vec<(&'static str, String)> {
    let (traffic, cost) = (&summary.traffic, &summary.cost);
    let rates = &traffic.throughput;
    let mut throughput = format!(
        "{} requests/s, {} input and {} output tokens/s",
        figure(rates.requests_per_s),
        figure(rates.input_tokens_per_s),
        figure(rates.output_tokens_per_s)
    );
    if traffic.slo.declared {
        throughput += &format!("; goodput {} requests/s", figure(rates.goodput_per_s));
    }
    let mut hits = format!("{} of prompt tokens", percent(traffic.hit_ratio));
    if traffic.tokens.cached_on_host > 0 {
        hits += &format!(
            ", {} from host memory",
            percent(traffic.tokens.cached_on_host as f64 / traffic.tokens.input as f64)
        );
    }
    if let Some(shared) = traffic.tokens.cached_in_shared {
        hits += &format!(", {} from the shared cache", percent(shared as f64 / traffic.tokens.input.max(1) as f64));
    }
    let mut gpus = format!("{} on average", figure(cost.mean_gpus));
    if let Some((least, peak)) = cost.least_gpus.zip(cost.peak_gpus).filter(|(least, peak)| least < peak) {
        gpus += &format!(" (from {least} to {peak})");
    }
    gpus += &format!(", {} GPU-hours in total", figure(cost.gpu_hours));

    let kv = format!("{}; {}", pool_use(&summary.kv.serve), counted(traffic.preemptions, "preemption"));
    let mut facts = vec![("Throughput", throughput), ("Cache hits", hits), ("KV use", kv)];
    facts.extend(summary.kv.prefill.iter().map(|pool| ("Prefill KV", pool_use(pool))));
    facts.push(("GPUs", gpus));
    facts.extend(money(cost).map(|money| ("Cost", money)));
    facts.extend(summary.readback.iter().filter(|readback| readback.groups.len() > 1).map(|readback| {
        let (bytes, time) = (text::bytes(readback.bytes), duration(readback.time_ms));
        ("Readback", format!("{}: {bytes} in {time} for a batch of {}", readback.groups.join(", "), readback.sequences))
    }));
    if traffic.slo.declared {
        let verdict = match summary.judgement() {
            Judgement::Holds => "met",
            Judgement::Overloaded => "met so far, but the fleet is OVERLOADED",
            _ => "MISSED",
        };
        facts.push(("SLO", format!("{verdict}: {}", list_checks(traffic.slo.notable().map(BoundCheck::describe)))));
        let broken = traffic.slo.worst_window.iter().filter(|worst| !worst.check.met);
        facts.extend(broken.map(|worst| ("Worst window", worst_window(worst, traffic.slo.met))));
    }
    if let Some(diagnosis) = &summary.diagnosis {
        let stages = diagnosis.ttft.shares().into_iter().filter(|(_, share)| *share >= 0.02);
        let label = |stage| stage_label(stage, &summary.deployment.serve.engine);
        let stages: Vec<_> = stages.map(|(stage, share)| format!("{:.0}% {}", share * 100.0, label(stage))).collect();
        facts.push(("Slowest 1%", format!("TTFT of {}: {}", duration(diagnosis.ttft.total_ms), stages.join(", "))));
        facts.push(("Bottleneck", diagnosis.sentence.clone()));
    }
    facts.extend(speculation(&summary.deployment.serve).map(|assumed| ("Speculation", assumed)));
    facts.push(("Timing", summary.timing.note.clone()));
    facts.extend(summary.sensitivity.note.iter().map(|note| ("Sensitivity", note.clone())));
    facts
}

/// An SLO may bound no latency. Then its only check is on failures, and that is not notable while it is zero.
pub fn list_checks(notable: impl Iterator<Item = String>) -> String {
    notable.reduce(|list, check| format!("{list}, {check}")).unwrap_or("no request failed".into())
}

fn money(cost: &Cost) -> Option<String> {
    let (total, per_million) = (figure(cost.total?), figure(cost.per_million_tokens?));
    let memory = cost.memory_per_hour.zip(cost.per_hour).map(|(memory, all)| percent(memory / all));
    let memory = memory.map(|share| format!("; {share} of that is for memory outside the GPUs"));
    Some(format!("{total} for the run, {per_million} per million tokens, {CURRENCY}{}", memory.unwrap_or_default()))
}

/// The code and the message of each warning, and of the note on saturation.
pub fn coded_warnings(summary: &Summary) -> impl Iterator<Item = (&str, &String)> {
    let saturation = summary.sensitivity.note.iter().map(|note| ("near_saturation", note));
    summary.warnings.iter().map(|warning| (warning.code.as_str(), &warning.message)).chain(saturation)
}

/// A dash if the metric has no sample, since zero would read as fast.
pub fn measured(traffic: &Traffic, metric: Metric, millis: f64) -> String {
    if traffic.latency(metric).count > 0 { duration(millis) } else { text::NOTHING.into() }
}

pub fn p99(traffic: &Traffic, metric: Metric) -> String {
    measured(traffic, metric, traffic.latency(metric).p99)
}

pub const WORKLOAD_COLUMNS: [&str; 7] =
    ["requests", "dropped", "TTFT p50", "TTFT p99", "ITL p99", "E2E p99", "cache hits"];

/// One for each of [`WORKLOAD_COLUMNS`].
pub fn workload_cells(traffic: &Traffic) -> [String; 7] {
    [
        count(traffic.requests.arrived),
        percent(traffic.requests.dropped_share()),
        measured(traffic, Metric::Ttft, traffic.ttft_ms.p50),
        p99(traffic, Metric::Ttft),
        p99(traffic, Metric::Itl),
        p99(traffic, Metric::E2e),
        percent(traffic.hit_ratio),
    ]
}

pub fn worst_window(worst: &WorstWindow, is_met: bool) -> String {
    worst.describe() + if is_met { "; set `slo.window` to count a bad window as a miss" } else { "" }
}

fn speculation(pool: &Replicas) -> Option<String> {
    let (config, assumed) = pool.engine.speculative_config.as_ref().zip(pool.speculation.as_ref())?;
    Some(format!(
        "{} with {}; an acceptance length of {} is assumed{}",
        config.method,
        counted(config.num_speculative_tokens.into(), "draft token"),
        figure(assumed.acceptance_length),
        if assumed.drafter_like_target { ", and a drafter of one layer like the model's" } else { "" },
    ))
}

fn pool_use(pool: &PoolUse) -> String {
    format!(
        "mean {}, peak {} of {} tokens per replica",
        percent(pool.mean_use),
        percent(pool.peak_use),
        count(pool.tokens)
    )
}
