//! Step time under fitted forms, against docs/accuracy.md written out by hand. The constants are the tests' own, so
//! that a new fit moves nothing here.

use proptest::prelude::*;
use servesim_sim::Span;
use servesim_sim::plan::Calibration;

use crate::*;

const CONSTANTS: &str = "
generations:
  - name: hopper
    like: blackwell
    pace: {bandwidth: 1.0, arithmetic: 0.8, attention: 1, fixed: 0.5, link: 1, small_kernels: 1}
    kernels:
      gemm-16bit: {product: {fixed_us: 4, memory: 0.85, compute: 0.75, passes: 1}}
      moe-16bit: {experts: {fixed_us: 30, memory: 0.9, compute: 0.5, padding: 70, passes: 2, routed_passes: 3}}
      paged-attention:
        attention:
          decode: {fixed_us: 12, memory: 0.9, compute: 0.5, tile: 16, padding: 80}
          prefill: {fixed_us: 14, compute: 0.75, padding: 500}
      direct-all-reduce: {all_reduce: {direct: {fixed_us: 4, link: 0.6}, ring: {fixed_us: 9, link: 0.7}}}
      fused-elementwise: {elementwise: {passes: 2}}
      sampler: {sampler: {sequence_us: 5, passes: 3}}
overheads:
  - engine: vllm
    times:
      {step_us: 300, serial_step_us: 700, serial_sequence_us: 10, layer_us: 20, expert_layer_us: 8, latent_layer_us: 6,
       state_layer_us: 30, output_passes: 1, shared_expert_share: 0.5, draft_step_us: 400, draft_sequence_us: 5,
       launch_layer_us: 200, eager_layer_us: 300, eager_expert_layer_us: 0, eager_latent_layer_us: 0,
       eager_state_layer_us: 0, request_us: 10000, prompt_token_us: 3, popularity_shape: 1.5, busiest_deviations: 0.9}
";
const BANDWIDTH: f64 = 3350e9;
const PEAK: f64 = 0.8 * 989e12;
const US: f64 = 1e-6;

fn plan_of(setup: &Setup) -> Plan {
    static CATALOG: std::sync::LazyLock<Catalog> = std::sync::LazyLock::new(|| catalog_with(CONSTANTS).unwrap());
    setup.compile_with(&CATALOG).unwrap()
}

fn overlapped(reading: f64, computing: f64) -> f64 {
    (reading.powi(3) + computing.powi(3)).cbrt()
}

fn product(rows: f64, inputs: f64, outputs: f64) -> f64 {
    let tile = if rows > 64.0 { 64.0 } else { 16.0 };
    let reading = 2.0 * (inputs * outputs + rows * (inputs + outputs)) / (0.85 * BANDWIDTH);
    let computing = 2.0 * (rows / tile).ceil() * tile * inputs * outputs / (0.75 * PEAK);
    2.0 * US + overlapped(reading, computing) + 2.0 * rows * (inputs + outputs) / BANDWIDTH
}

/// Mixtral's eight, of which a token takes two.
fn experts(tokens: f64, width: f64) -> f64 {
    let as_if_even = 1.0 + 1.5 / 0.25 * (1.0 + (tokens - 1.0) * 0.25 / 1.5).ln();
    let (hit, rows, weights) = (8.0 * (1.0 - 0.75f64.powf(as_if_even)), 2.0 * tokens, 3.0 * 4096.0 * width);
    let padded = (rows + 70.0 * hit.min((rows * hit / 64.0).sqrt())).max(16.0 * hit);
    15.0 * US
        + overlapped(hit * 2.0 * weights / (0.9 * BANDWIDTH), 2.0 * weights * padded / (0.5 * PEAK))
        + 2.0 * rows * (2.0 * (4096.0 + width) + 3.0 * 4096.0) / BANDWIDTH
}

/// Llama 3.1 8B or Mixtral on H100s.
fn by_hand(shape: BatchShape, gpus: f64, has_experts: bool) -> f64 {
    let (tokens, sequences) = (shape.tokens(), f64::from(shape.sequences()));
    let graphs = [1, 2, 4].into_iter().chain((8..256).step_by(8)).chain((256..=512).step_by(16));
    let rows = f64::from(graphs.filter(|size| *size >= tokens).min().unwrap_or(tokens));
    let (hidden, width, vocabulary) = (4096.0, 14_336.0 / gpus, if has_experts { 32e3 } else { 128_256.0 });

    let reading = 4096.0 / gpus / (0.9 * BANDWIDTH);
    let token = overlapped(reading, 2.0 * 8.0 / gpus * 16.0 * (256.0 + 64.0) / (0.5 * PEAK));
    let pairs = (shape.prefill_pairs + 500 * u64::from(shape.prefill_tokens)) as f64;
    let mut layer = 6.0 * US + token * (shape.decode_context + 80 * u64::from(shape.decode_sequences)) as f64;
    if shape.prefill_sequences > 0 {
        layer += 7.0 * US + reading * shape.prefill_context as f64 + 2.0 * 32.0 / gpus * 320.0 * pairs / (0.75 * PEAK);
    }
    layer += 20.0 * US + 2.0 * 2.0 * rows * 4.0 * hidden / BANDWIDTH;
    layer += product(rows, hidden, 6144.0 / gpus) + product(rows, hidden / gpus, hidden);
    layer += match has_experts {
        true => 8.0 * US + product(rows, hidden, 8.0) + experts(rows, width),
        false => product(rows, hidden, 2.0 * width) + product(rows, width, hidden),
    };
    if gpus > 1.0 {
        let sent = (gpus - 1.0) * rows * 2.0 * hidden / 450e9;
        layer += 2.0 * f64::min(4.0 * US + sent / 0.6, 9.0 * US + 2.0 / gpus * sent / 0.7);
    }
    let sampling = sequences * (5.0 * US + 3.0 * 2.0 * vocabulary / gpus / BANDWIDTH);
    let device = 320.0 * US + 32.0 * layer + product(sequences, hidden, vocabulary / gpus) + sampling;
    let launching = 32.0 * if tokens > 512 { 500.0 } else { 200.0 } * US;
    if shape.prefill_sequences > 0 { device.max(launching) } else { device }
}

proptest! {
    #![proptest_config(seeded(128))]

    /// The graph also has an embedding and a final norm, and times between two knots of a curve are interpolated.
    #[test]
    fn the_fold_equals_the_forms(
        has_experts in any::<bool>(),
        gpus in prop::sample::select(vec![1, 2, 8]),
        (computed, chunk) in (0..30_000u32, prop_oneof![Just(0), 1..600u32, 1..8192u32]),
        (decodes, context) in (prop_oneof![1..8u32, 1..512u32], 1..8000u64),
    ) {
        let plan = plan_of(&setup(if has_experts { "mixtral-8x7b" } else { "llama-3.1-8b" }, "h100").on(gpus));
        let shape = batch(computed, chunk, decodes, context);
        assert_close(seconds(&plan, shape), by_hand(shape, gpus.into(), has_experts), 0.02);
    }
}

#[test]
fn scheduling_that_overlaps_nothing_adds_the_hosts_time_to_fitted_steps_only() {
    let added = |plan: &Plan| {
        let [serial, overlapped] =
            [false, true].map(|overlaps| plan.stage_costs(overlaps)[0].line(&batch(0, 0, 30, 9)).base);
        (serial - overlapped).seconds()
    };
    let plan = plan_of(&setup("llama-3.1-8b", "h100"));
    assert_close(added(&plan), 1000.0 * US, 1e-5);
    assert_eq!(plan.cost().front_end(1000), Span::from_millis(13));
    assert_eq!(added(&plan.on_rooflines()), 0.0);
}

#[test]
fn whole_experts_wait_for_the_busiest_gpu() {
    let experts_ms = |expert: bool| {
        let plan = plan_of(&setup("qwen3-30b-a3b", "h100").laid_out(Parallelism { expert, ..Parallelism::tensor(4) }));
        let steps = plan.explain(MEMORY, None, 0).unwrap().steps;
        steps[0].operations.iter().find(|part| part.operation == "experts").unwrap().ms
    };
    assert!(experts_ms(true) > 1.1 * experts_ms(false));
}

#[test]
fn the_multipliers_together_scale_a_whole_step_and_each_that_is_used_moves_one() {
    let plan = plan_of(&setup("mixtral-8x7b", "h100").on(8));
    let shapes = [batch(0, 0, 32, 2000), batch(9000, 8000, 0, 0), batch(0, 513, 0, 0)];
    let times = |plan: &Plan| (shapes.map(|shape| seconds(plan, shape)), plan.cost().front_end(1000));
    let doubled = plan.clone().calibrated(Calibration::from_array([2.0; 10]));
    shapes.into_iter().for_each(|shape| assert_close(seconds(&doubled, shape), 2.0 * seconds(&plan, shape), 0.01));
    for plan in [plan.clone(), plan.on_rooflines(), plan_of(&setup("llama-3.1-8b", "h100"))] {
        let moves = Calibration::NAMES.map(|name| {
            times(&plan.clone().calibrated(serde_json::from_value(json!({name: 3})).unwrap())) != times(&plan)
        });
        assert_eq!(moves, plan.uses_multipliers());
    }
}

#[test]
fn a_catalogs_constants_are_checked() {
    for (from, to, words) in [
        ("memory: 0.85", "memory: 85", "`memory` must be from 0.001 to 1"),
        ("like: blackwell", "like: ada", "circle"),
        ("like: blackwell", "like: volta", "no generation `volta`"),
        ("moe-16bit:", "gemm-fp8:", "not a provider of `experts`"),
        ("engine: vllm", "engine: other", "not among the `engines`"),
        ("step_us: 300", "step_us: -1", "`step_us` must be from 0"),
    ] {
        assert_mentions(catalog_with(&CONSTANTS.replacen(from, to, 1)), &["catalog.yaml", words]);
    }
}

#[test]
fn a_providers_name_in_an_older_catalog_stays_its_own() {
    let own = "providers:
  - {name: gemm-fp8-blocks, version: 1.0, operation: quantized_linear, operation_version: 1.0, priority: 3,
     operation_fingerprint: f3a886d017ca, capabilities: [fp8], weight_formats: [fp8], quantization_formats: [fp8],
     cost: {roofline: {memory_efficiency: 0.01, compute_efficiency: 0.5, math: fp8}}}";
    let plan = setup("llama-3.1-8b", "h100").quantized(Quantization::Fp8).compile_with(&catalog_with(own).unwrap());
    assert_close(seconds(&plan.unwrap(), batch(0, 0, 1, 1)), 6.98e9 / (0.01 * BANDWIDTH), 0.02);
}

#[test]
fn each_draft_is_one_more_layer_and_output_head() {
    let time = |drafts| {
        let plan = plan_of(&setup("llama-3.1-8b", "h100").drafting(DraftMethod::Eagle, drafts));
        seconds(&plan, BatchShape { draft_tokens: drafts, ..batch(0, 0, 1, 100) })
    };
    let matrices = [(8192.0, 4096.0), (4096.0, 6144.0), (4096.0, 4096.0), (4096.0, 28_672.0), (14_336.0, 4096.0)];
    let layer: f64 = matrices.into_iter().map(|(inputs, outputs)| product(1.0, inputs, outputs)).sum();
    assert_close(time(6) - time(5), 431.0 * US + layer + product(1.0, 4096.0, 128_256.0), 0.03);
}

#[test]
fn drafts_share_a_reading_of_the_cache_unless_the_kernel_rereads() {
    let slope = |rereads: u32| {
        let catalog = catalog_with(&CONSTANTS.replace("padding: 80", &format!("padding: 80, rereads: {rereads}")));
        let plan =
            setup("llama-3.1-8b", "h100").drafting(DraftMethod::Ngram, 3).compile_with(&catalog.unwrap()).unwrap();
        let time = |context| seconds(&plan, BatchShape { draft_tokens: 3, ..batch(0, 0, 1, context) });
        time(100_000) - time(0)
    };
    assert_close(slope(1), 4.0 * slope(0), 1e-4);
}
