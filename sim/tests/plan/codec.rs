//! Plan files: round trips, damage, and a sample of each format that must keep opening.

use proptest::prelude::*;
use servesim_sim::plan::Calibration;
use servesim_sim::{Fingerprint, Span};

use crate::*;

/// DeepSeek-V3 on eight H200s with an FP8 cache, calibrated. Never written again: a new format gets a new sample.
const SAMPLE: &[u8] = include_bytes!("../samples/format-1.plan");
/// The same plan.
const SAMPLE_2: &[u8] = include_bytes!("../samples/format-2.plan");
/// Qwen3.5 27B on an H200, with states and a vision tower.
const SAMPLE_HYBRID: &[u8] = include_bytes!("../samples/format-2-hybrid.plan");
/// The magic and the format, then the checksum.
const HEADER: usize = 12;
const BODY: usize = HEADER + 32;

/// A file with its body edited and its checksum made good, so that the edit reaches the decoder.
fn resealed(file: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut body = file[BODY..].to_vec();
    edit(&mut body);
    [&file[..HEADER], &Fingerprint::of(&body).0, &body].concat()
}

fn rewritten(from: &str, to: &str) -> Result<Plan> {
    let replace = |body: &mut Vec<u8>| *body = String::from_utf8_lossy(body).replacen(from, to, 1).into();
    Plan::decode(&resealed(SAMPLE_2, replace))
}

#[test]
fn the_sample_still_opens_and_means_the_same() {
    let plan = Plan::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/format-1.plan")).unwrap();
    assert_eq!((plan.model_name(), plan.gpu_name(), plan.parallelism().tensor), ("deepseek-v3", "h200-sxm", 8));
    assert_eq!((plan.dtype(), plan.quantization(), plan.kv_cache_dtype()), (Dtype::Auto, None, KvCacheDtype::Fp8));
    assert_eq!(plan.calibration(), Some(&Calibration { communication: 1.25, ..Calibration::default() }));
    assert_eq!(plan.kv_blocks(MEMORY), Ok(78_160));
    assert_eq!(plan.layout(MEMORY).host_block_bytes, plan.layout(MEMORY).block_bytes);
    assert_eq!(plan.cost().line(&batch(0, 512, 32, 0)).at(32_000), Span(37_872_132));
    assert_eq!(plan.encode(), SAMPLE_2);
    assert_eq!(plan.fingerprint().to_string(), "0c1c3420e67cc929dfb8ced4cdf51546885c694f1b1183fb05d15f86a9090a84");
    assert_eq!(Plan::decode(SAMPLE_2), Ok(plan));
}

#[test]
fn the_hybrid_sample_still_opens_and_means_the_same() {
    let plan = Plan::decode(SAMPLE_HYBRID).unwrap();
    let layout = plan.kv_layout(Default::default()).unwrap();
    assert_eq!((layout.block_size, layout.block_bytes, layout.groups.len()), (832, 54_525_952, 4));
    assert_eq!(plan.model_fingerprint(), setup("qwen3.5-27b", "h200").plan().model_fingerprint());
    assert_eq!(plan.encode(), SAMPLE_HYBRID);
}

#[test]
fn every_plan_survives_a_round_trip() {
    let mut fingerprints = std::collections::BTreeSet::new();
    for model in KINDS {
        for gpu in ["h100", "b200", "mi300x"] {
            let plain = setup(model, gpu).on(4).plan();
            for plan in [plain.clone().calibrated(Calibration::from_array([1.1; 10])), plain] {
                assert!(fingerprints.insert(plan.fingerprint().0));
                assert_eq!(Plan::decode(&plan.encode()), Ok(plan));
            }
        }
    }
}

#[test]
fn damage_is_refused_by_name() {
    let edited = |at: usize| {
        let mut bytes = SAMPLE.to_vec();
        bytes[at] += 2;
        Plan::decode(&bytes)
    };
    assert_mentions(edited(0), &["not a plan file"]);
    assert_mentions(edited(8), &["has format 3"]);
    assert_mentions(edited(BODY + 1), &["checksum"]);
    assert_mentions(Plan::decode(&resealed(SAMPLE, |body| body.push(0))), &["bytes after its end"]);
    // The body ends with the tag that says whether there is a calibration, and its eight numbers.
    assert_mentions(
        Plan::decode(&resealed(SAMPLE, |body| *body.iter_mut().nth_back(64).unwrap() = 2)),
        &["damaged", "Option"],
    );
    let padded_length = resealed(SAMPLE, |body| drop(body.splice(..1, [SAMPLE[BODY] | 0x80, 0])));
    assert_mentions(Plan::decode(&padded_length), &["canonical"]);
    assert_mentions(Plan::decode(&vec![0; (256 << 20) + 1]), &["limit of 256MiB"]);
    for length in (8..SAMPLE.len()).step_by(13) {
        assert_mentions(Plan::decode(&SAMPLE[..length]), &["cut short"]);
    }
}

#[test]
fn damage_to_format_2_is_refused_by_name() {
    assert_mentions(rewritten("{", "{ "), &["canonical"]);
    assert_mentions(rewritten("{", r#"{"ranks":2,"#), &["does not know", "`ranks`", "use the servesim that wrote it"]);
    assert_mentions(rewritten(r#""Embedding""#, r#""Novel""#), &["does not know", "`Novel`"]);
    assert_mentions(rewritten(r#""deepseek-v3""#, r#""""#), &["damaged", "1 to 4096 bytes"]);
    assert_mentions(Plan::decode(&resealed(SAMPLE_2, |body| body.push(b' '))), &["bytes after its end"]);
    let mut renamed = SAMPLE_2.to_vec();
    renamed[SAMPLE_2.windows(4).position(|bytes| bytes == b"h200").unwrap()] = b'b';
    assert_mentions(Plan::decode(&renamed), &["checksum"]);
    for length in (8..SAMPLE_2.len()).step_by(211) {
        assert_mentions(Plan::decode(&SAMPLE_2[..length]), &["cut short"]);
    }
}

/// Version 0.1.0 wrote this plan from this catalog: experts and AWQ weights on two ROCm GPUs, with a kernel of its own.
#[test]
fn a_catalog_of_format_1_compiles_to_the_plan_that_it_gave_then() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    let then = Plan::open(&samples.join("catalog-format-1.plan")).unwrap();
    let catalog = Catalog::with_file(samples.join("catalog-format-1.yaml")).unwrap();
    let now = setup("our-model", "our-gpu").on(2).quantized(Quantization::Awq).compile_with(&catalog).unwrap();
    assert!(!then.is_on_cuda());
    // A calibration knows its model and its GPU by these two.
    assert_eq!((now.model_fingerprint(), now.gpu_fingerprint()), (then.model_fingerprint(), then.gpu_fingerprint()));
    assert_eq!(now.fingerprint(), then.fingerprint());
}

#[test]
fn models_and_gpus_keep_the_fingerprints_that_calibrations_of_format_1_hold() {
    let plan = setup("llama-3.1-8b", "h100").plan();
    let [model, gpu] = [plan.model_fingerprint(), plan.gpu_fingerprint()].map(|digest| digest.to_string());
    assert_eq!(model, "731098f498395cda41146d0205e8e320d43a9d93caa549f409d7f5fe027b8ca1");
    assert_eq!(gpu, "a39fce8056f8a86a545fed05a783bd30a28bea5de8f1bbc4593445b67f811f18");
    let latent = setup("deepseek-v3", "h200").plan();
    assert_eq!(latent.model_fingerprint(), Plan::decode(SAMPLE).unwrap().model_fingerprint());
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_mutated_file_is_refused_or_gives_a_plan_that_works(
        sample in prop_oneof![Just(SAMPLE), Just(SAMPLE_2), Just(SAMPLE_HYBRID)],
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4u8, prop_oneof![0..8u8, b'0'..=b'9', any::<u8>()]), 1..4),
    ) {
        let bytes = resealed(sample, |body| {
            for (place, kind, byte) in edits {
                let at = place.index(body.len());
                match kind {
                    0 => body.insert(at, byte),
                    1 => drop(body.splice(at..=at, [0xff, 0xff, 0xff, 0xff, byte & 0x0f])),
                    _ => body[at] = byte,
                }
            }
        });
        if let Ok(plan) = Plan::decode(&bytes) {
            prop_assert_eq!(&Plan::decode(&plan.encode()).unwrap(), &plan);
            let blocks = plan.kv_blocks(MEMORY).unwrap_or(2);
            prop_assert!(plan.explain(MEMORY, Some(blocks), 5).unwrap().steps.iter().all(|step| step.total_ms.is_finite()));
        }
    }

    #[test]
    fn noise_is_never_a_plan(noise in prop::collection::vec(any::<u8>(), 0..200)) {
        prop_assert!(Plan::decode(&noise).is_err());
        prop_assert!(Plan::decode(&resealed(SAMPLE_2, |body| *body = noise.clone())).is_err());
        prop_assert!(Plan::decode(&resealed(SAMPLE, |body| *body = noise)).is_err());
    }
}
