//! How a catalog is validated, and how its kernels are chosen.

use super::entries::Contract;
use super::*;
use crate::BatchShape;
use crate::plan::tests::compile;
use crate::plan::{Element, KernelChoice, Plan, Quantization, QuantizationFormat, Reason};

fn contract(name: &str) -> &'static Contract {
    Catalog::builtin().0.operations.iter().find(|entry| &*entry.name == name).unwrap()
}

/// A provider of `linear` that beats the built-in ones, as one line of YAML, after `edits` to its text.
fn provider(edits: &[(&str, &str)]) -> String {
    let line = format!(
        "  - {{name: mine, version: 1.0, operation: linear, operation_version: 1.0, operation_fingerprint: \"{}\", \
         priority: 9, capabilities: [], weight_formats: [bf16], quantization_formats: [unquantized], \
         cost: {{roofline: {{memory_efficiency: 0.95, compute_efficiency: 0.9, math: bf16}}}}}}\n",
        contract("linear").fingerprint()
    );
    edits.iter().fold(line, |line, (from, to)| line.replace(from, to))
}

fn with_provider(edits: &[(&str, &str)]) -> Result<Catalog> {
    Catalog::with_text(&format!("format: 1\nproviders:\n{}", provider(edits)))
}

/// The built-in entries with special forms of `linear`, each given as its name and its reference, and each provided.
fn with_forms(forms: &[(String, String)], edit: impl FnOnce(&mut Entries)) -> Result<Catalog> {
    let mut more = Entries::default();
    let mut own: Entries = files::yaml::parse(&format!("format: 1\nproviders:\n{}", provider(&[])), MAX_YAML_NODES)?;
    let model = own.providers.remove(0);
    for (name, reference) in forms {
        let form =
            Contract { name: Name::new(name), reference: Some(Name::new(reference)), ..contract("linear").clone() };
        let (name, operation_fingerprint) = (form.name.clone(), Name::new(form.fingerprint()));
        more.providers.push(entries::Provider {
            operation: name.clone(),
            name,
            operation_fingerprint,
            ..model.clone()
        });
        more.operations.push(form);
    }
    edit(&mut more);
    let mut catalog = Catalog::builtin().clone();
    catalog.add(more);
    validate::catalog(&catalog.0, "").map(|()| catalog)
}

fn with_form(edit: impl FnOnce(&mut Entries)) -> Result<Catalog> {
    with_forms(&[("form".into(), "linear".into())], edit)
}

#[track_caller]
fn refused(catalog: Result<Catalog>, problem: &str) {
    let error = catalog.map(drop).unwrap_err().to_string();
    assert!(error.contains(problem), "{error}");
}

fn on(catalog: &Catalog, gpu: &str, quantization: Option<Quantization>) -> Plan {
    compile(catalog, &Gpu::Named(gpu.into()), quantization).unwrap()
}

fn projection(plan: &Plan) -> KernelChoice {
    let memory = crate::plan::MemorySettings {
        block_size: 16,
        gpu_memory_utilization: 0.9,
        max_num_batched_tokens: 2048,
        max_num_seqs: 256,
    };
    let kernels = plan.explain_in(&plan.kv_layout(Default::default()).unwrap(), memory, 2, 0).kernels;
    kernels.into_iter().find(|choice| choice.operation == "qkv_projection").unwrap()
}

fn reasons_against(provider: &str, plan: &Plan) -> Vec<Reason> {
    projection(plan).rejected.into_iter().find(|rejection| &*rejection.provider == provider).unwrap().reasons
}

fn version(text: &str) -> Version {
    Name::new(text).try_into().unwrap()
}

#[test]
fn the_built_in_catalog_is_valid_and_its_contracts_fit_the_graph() {
    validate::catalog(&Catalog::builtin().0, "").unwrap();
    for node in on(Catalog::builtin(), "h100", None).0.graph.nodes {
        let contract = contract(node.operation.contract());
        assert_eq!((contract.inputs.len(), contract.outputs.len()), node.operation.arity());
    }
}

#[test]
fn unknown_fields_duplicates_and_other_formats_are_refused() {
    refused(with_provider(&[("priority", "priorty")]), "line 3: unknown key `priorty`");
    refused(with_provider(&[("math: bf16", "math: bf16, speed: 2")]), "unknown key `speed`");
    refused(with_provider(&[("priority: 9", "priority: 9, priority: 8")]), "given twice");
    refused(with_provider(&[("mine", "gemm-16bit")]), "line 3: provider `gemm-16bit`: it is defined twice");
    refused(Catalog::with_text(&format!("format: 1\nproviders:\n{0}{0}", provider(&[]))), "line 4: provider `mine`");
    refused(Catalog::with_text("format: 2"), "has format 2");
    refused(Catalog::with_text("devices: []"), "`format`");
}

#[test]
fn every_operation_has_a_provider_that_matches_it() {
    refused(with_form(|more| more.providers.clear()), "operation `form`: it has no provider");
    refused(with_provider(&[("operation: linear", "operation: lineal")]), "no operation `lineal`");
    refused(with_provider(&[("operation: linear", "operation: experts")]), &contract("experts").fingerprint());
    let streaming = [("roofline", "streaming"), (", compute_efficiency: 0.9, math: bf16", "")];
    refused(with_provider(&streaming), "must have the form");
    for share in ["1.01", "0", ".nan"] {
        assert!(with_provider(&[("0.95", share)]).is_err(), "{share}");
    }
}

#[test]
fn required_capabilities_lie_within_the_providers_and_those_within_the_devices() {
    refused(with_form(|more| _ = more.operations[0].requires.insert(Name::new("magic"))), "needs `magic`");
    refused(with_provider(&[("math: bf16", "math: fp8")]), "needs `fp8`");

    let catalog = with_provider(&[("capabilities: []", "capabilities: [magic]")]).unwrap();
    assert_eq!(reasons_against("mine", &on(&catalog, "h100", None)), [Reason::MissingCapability(Name::new("magic"))]);
    let mut datasheet = catalog.device(&Gpu::Named("h100".into())).unwrap().1.clone();
    datasheet.capabilities.insert("magic".into());
    assert_eq!(projection(&compile(&catalog, &Gpu::Datasheet(datasheet.into()), None).unwrap()).provider, "mine");
}

#[test]
fn a_version_satisfies_the_same_major_and_no_higher_minor() {
    let satisfies = |own| version(own).satisfies(version("1.2"));
    assert_eq!(["1.2", "1.10", "1.1", "2.2", "0.9"].map(satisfies), [true, true, false, false, false]);
    assert_eq!(
        with_provider(&[("mine, version: 1.0", "mine, version: 1.10")])
            .unwrap()
            .0
            .providers
            .iter()
            .filter(|entry| entry.version == version("1.10"))
            .count(),
        1
    );
    refused(with_provider(&[("mine, version: 1.0", "mine, version: one")]), "not a version");
}

#[test]
fn references_share_a_signature_and_end_within_64_steps() {
    let chain = |depth: usize| {
        let name = |step: usize| if step == 0 { "linear".to_owned() } else { format!("form{step}") };
        with_forms(&(1..=depth).map(|step| (name(step), name(step - 1))).collect::<Vec<_>>(), |_| ())
    };
    assert_eq!(projection(&on(&chain(64).unwrap(), "h100", None)).provider, "form1");
    refused(chain(65), "more than 64 deep");
    refused(with_forms(&[("a".into(), "b".into()), ("b".into(), "a".into())], |_| ()), "lead back to it");
    refused(with_forms(&[("a".into(), "a".into())], |_| ()), "lead back to it");
    refused(with_forms(&[("a".into(), "none".into())], |_| ()), "is not an operation");
    let differs = "the same inputs, outputs, attributes";
    refused(with_form(|more| more.operations[0].inputs.reverse()), differs);
    refused(with_form(|more| more.operations[0].outputs.clear()), differs);
    refused(with_form(|more| _ = more.operations[0].attributes.insert(Name::new("tile"))), differs);
}

#[test]
fn a_quantized_operation_is_never_slower_than_its_reference() {
    for gpu in Catalog::builtin().gpu_names() {
        let plain = on(Catalog::builtin(), gpu, None).cost();
        for quantization in [Quantization::Fp8, Quantization::Awq] {
            let quantized = on(Catalog::builtin(), gpu, Some(quantization)).cost();
            for prefill_tokens in [1, 300, 8192] {
                let shape = BatchShape { prefill_sequences: 1, prefill_tokens, ..BatchShape::default() };
                assert!(quantized.line(&shape).base <= plain.line(&shape).base, "{quantization} on {gpu}");
            }
        }
    }
}

#[test]
fn each_kind_of_entry_has_its_limit() {
    fn fill<T: Clone>(entries: &mut Vec<T>, size: usize, name: fn(&mut T) -> &mut Name) {
        for number in entries.len()..size {
            let mut copy = entries[0].clone();
            *name(&mut copy) = Name::new(format!("~{number:05}"));
            entries.push(copy);
        }
    }
    type Fill = fn(&mut Entries, usize);
    let kinds: [(usize, Fill); 4] = [
        (4096, |all, size| fill(&mut all.operations, size, |entry| &mut entry.name)),
        (16_384, |all, size| fill(&mut all.providers, size, |entry| &mut entry.name)),
        (4096, |all, size| fill(&mut all.engines, size, |entry| &mut entry.name)),
        (64, |all, size| fill(&mut all.materializers, size, |entry| &mut entry.name)),
    ];
    for (limit, grow) in kinds {
        let mut entries = Catalog::builtin().0.clone();
        let mut is_over = |size| {
            grow(&mut entries, size);
            validate::catalog(&entries, "").is_err_and(|error| error.problem().ends_with(&format!("limit of {limit}")))
        };
        assert!(!is_over(limit) && is_over(limit + 1), "{limit}");
    }
}

#[test]
fn a_rejected_provider_comes_with_all_its_reasons() {
    let catalog = with_form(|more| {
        more.operations[0].deterministic = true;
        let provider = &mut more.providers[0];
        (provider.version, provider.operation_version) = (version("2.0"), version("0.9"));
        provider.capabilities.extend(["fp4", "rocm"].map(Name::new));
    });
    let expected = [
        Reason::OperationVersion { implements: version("0.9"), needed: version("1.0") },
        Reason::ProviderVersion { is: version("2.0"), needed: version("1.0") },
        Reason::MissingCapability(Name::new("fp4")),
        Reason::MissingCapability(Name::new("rocm")),
        Reason::WeightFormat(Element::Int4),
        Reason::QuantizationFormat(QuantizationFormat::Awq),
        Reason::Determinism,
    ];
    assert_eq!(reasons_against("form", &on(&catalog.unwrap(), "h100", Some(Quantization::Awq))), expected);
}

#[test]
fn nvfp4_is_native_on_blackwell_widened_on_an_a100_and_refused_on_amd() {
    let nvfp4 = Some(Quantization::ModeloptFp4);
    let (b200, a100) = (on(Catalog::builtin(), "b200", nvfp4), on(Catalog::builtin(), "a100-80gb", nvfp4));
    assert_eq!([projection(&b200).provider, projection(&a100).provider], ["gemm-nvfp4", "gemm-marlin"]);
    assert_eq!(reasons_against("gemm-marlin", &b200), [Reason::OutrankedBy(Name::new("gemm-nvfp4"))]);
    assert_eq!(reasons_against("gemm-nvfp4", &a100), [Reason::MissingCapability(Name::new("fp4"))]);
    let error = compile(Catalog::builtin(), &Gpu::Named("mi300x".into()), nvfp4).unwrap_err().to_string();
    assert!(error.contains("gemm-marlin: the GPU lacks cuda\n"), "{error}");
}

#[test]
fn the_order_of_a_file_changes_neither_fingerprint_nor_choice() {
    let (a, b) = (provider(&[("mine", "a"), ("[bf16]", "[bf16, fp16]")]), provider(&[("mine", "b")]));
    let one = Catalog::with_text(&format!("format: 1\nproviders:\n{a}{b}")).unwrap();
    let other = format!("providers:\n{b}{}format: 1", a.replace("[bf16, fp16]", "[fp16, bf16]"));
    let other = Catalog::with_text(&other).unwrap();
    assert_eq!(one.fingerprint(), other.fingerprint());
    assert_ne!(one.fingerprint(), Catalog::builtin().fingerprint());
    assert_eq!(on(&one, "h100", None).encode(), on(&other, "h100", None).encode());
}

#[test]
fn an_engine_of_higher_priority_takes_over_where_it_can_run() {
    let engine = |edit: fn(&mut entries::EngineProvider)| {
        with_forms(&[], |more| {
            let builtin = Catalog::builtin().0.engines[0].clone();
            more.engines.push(entries::EngineProvider { name: Name::new("mine"), priority: 1, ..builtin });
            edit(&mut more.engines[0]);
        })
    };
    let catalog = engine(|engine| _ = engine.capabilities.insert(Name::new("rocm"))).unwrap();
    assert_eq!(["mi300x", "h100"].map(|gpu| on(&catalog, gpu, None).0.engine.name.to_string()), ["mine", "vllm"]);
    refused(engine(|engine| drop(engine.batch_defaults.pop())), "must apply to every GPU");
    refused(engine(|engine| engine.batch_defaults[0].max_num_seqs = 0), "at least 1");
}

#[test]
fn one_materializer_makes_each_conversion() {
    let file = |entry| Catalog::with_text(&format!("format: 1\nmaterializers: [{{name: mine, {entry}}}]"));
    refused(file("from: fp8, to: fp8"), "`identity` is always there");
    refused(file("from: unquantized, to: fp8"), "another already turns unquantized to fp8");
    assert!(file("from: fp8, to: nvfp4, group_size: 16").is_ok());
}
