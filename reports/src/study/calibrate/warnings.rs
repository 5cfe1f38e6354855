//! Reasons not to trust a calibration.

use std::ops::RangeInclusive;

use servesim_scenarios::calibration_file::Quality;
use servesim_sim::plan::Calibration;

use super::errors::Errors;
use super::load;
use super::measured::{Measurements, Multipliers};
use super::replay::Replay;
use crate::summary::Warning;
use crate::text::{count, counted, figure, percent, signed};

const POOR_FIT: &str = "poor_fit";
const MISMATCH: &str = "mismatch";

/// The largest error of a held-out mean that passes. Queues magnify any error in TTFT.
const MEAN_ERROR: f64 = 0.07;
const MEAN_TTFT_ERROR: f64 = 0.25;
/// Or this many standard errors, if that is more: a few requests miss by chance.
const CHANCE: f64 = 2.5;
/// The largest error of a typical request's TPOT or E2E.
const TYPICAL_ERROR: f64 = 0.15;
/// For the terms that a datasheet rate bounds. Below it the GPU would beat its datasheet; above it, idle half the time.
const PLAUSIBLE: RangeInclusive<f64> = 0.65..=2.0;
/// By the client's clock, requests can overlap that did not run together on the server.
const SLOT_SLACK: f64 = 1.1;
const ENOUGH_REQUESTS: usize = 50;

pub(super) fn of(measurements: &dyn Measurements, held_out: &Errors, multipliers: &Multipliers) -> Vec<Warning> {
    let replicas = measurements.scenarios()[0].serve.replicas;
    let poor = poor_fit(held_out, measurements.is_table()).map(|message| Warning::new(POOR_FIT, message));
    let wrong = multipliers.iter().find_map(|own| implausible(replicas, own)).map(|own| Warning::new(MISMATCH, own));
    poor.into_iter().chain(wrong).chain(measurements.warnings()).collect()
}

pub(super) fn of_a_replay(replay: &Replay) -> Vec<Warning> {
    let (skipped, samples) = (replay.facts.skipped, replay.samples.len());
    let skipped = (skipped > 0).then(|| {
        format!(
            "Skipped {} with no prompt, no output or a failure. The replay lacks that load.",
            counted(skipped, "row")
        )
    });
    let few = (samples < ENOUGH_REQUESTS)
        .then(|| format!("Only {samples} requests have latencies. Measure a few hundred, of varied lengths."));
    let warnings =
        [(MISMATCH, too_few_slots(replay)), (MISMATCH, too_long(replay)), ("skipped", skipped), ("few_requests", few)];
    let caveats = replay.facts.caveats.iter().map(|caveat| ("trace", Some(format!("The measured file: {caveat}"))));
    let warning = |(code, message): (&str, Option<String>)| Some(Warning { code: code.into(), message: message? });
    warnings.into_iter().chain(caveats).filter_map(warning).collect()
}

pub(super) fn quality(warnings: &[Warning]) -> Quality {
    let is_grave = |warning: &Warning| [POOR_FIT, MISMATCH].contains(&warning.code.as_str());
    if warnings.iter().any(is_grave) { Quality::Doubtful } else { Quality::Good }
}

fn poor_fit(held_out: &Errors, is_table: bool) -> Option<String> {
    let faults = held_out.labelled().filter_map(|(label, miss)| {
        let (mean, typical) = if label == "TTFT" { (MEAN_TTFT_ERROR, f64::MAX) } else { (MEAN_ERROR, TYPICAL_ERROR) };
        if miss.error_of_mean.abs() > f64::max(mean, CHANCE * miss.standard_error) {
            return Some(format!("mean {label} is off by {}", signed(miss.error_of_mean)));
        }
        (miss.typical_error > typical).then(|| format!("a typical {label} is off by {}", percent(miss.typical_error)))
    });
    let samples = if is_table { "benchmarks" } else { "requests" };
    listed(faults).map(|faults| {
        format!(
            "The fit is poor: on the held-out {samples}, {faults}. Check that the scenario has the measured server's \
             replicas, batch limits, KV pool and prefix caching, and that the file contains all the server's traffic."
        )
    })
}

fn implausible(replicas: u32, multipliers: &Calibration) -> Option<String> {
    let &Calibration { weight_reading, gemm_compute, kv_reading, .. } = multipliers;
    let bounded = [("weight_reading", weight_reading), ("gemm_compute", gemm_compute), ("kv_reading", kv_reading)];
    let outside = bounded.into_iter().filter(|(_, value)| !PLAUSIBLE.contains(value));
    let replicas = counted(replicas.into(), "replica");
    listed(outside.map(|(name, value)| format!("`{name}` is {}", figure(value)))).map(|values| {
        format!(
            "The scenario does not seem to describe the measured server: {values}, too far from what this GPU does. \
             Check the model, the GPU, `tensor_parallel_size`, the quantization, the units of the latencies, and \
             that the traffic was served by {replicas}."
        )
    })
}

fn too_few_slots(replay: &Replay) -> Option<String> {
    let pool = &replay.scenario.serve;
    let slots = u64::from(pool.replicas) * u64::from(pool.engine.slots());
    let decoding = load::most_decoding(&replay.samples) as u64;
    // The arrivals that a given `--concurrency` makes are the simulation's, and prove nothing.
    (replay.concurrency().is_none() && decoding as f64 > SLOT_SLACK * slots as f64 + 1.0).then(|| {
        format!(
            "The measured server was answering {} requests at once, and the scenario has room for {}. Check \
             `engine.max_num_seqs` and `cluster.replicas`.",
            count(decoding),
            count(slots)
        )
    })
}

fn too_long(replay: &Replay) -> Option<String> {
    (replay.too_long > 0).then(|| {
        format!(
            "The scenario serves up to {} tokens, too few for {} of the measured run, which the fit leaves out. Check \
             `engine.max_model_len` and the size of the KV pool.",
            count(replay.scenario.tightest_pool().settings.max_model_len.into()),
            counted(replay.too_long, "request")
        )
    })
}

fn listed(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| format!("{list} and {item}"))
}
