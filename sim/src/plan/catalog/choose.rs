//! Chooses a materializer, an engine and a kernel for each operation, and binds them to one GPU's numbers.

use std::cmp::Reverse;

use super::Catalog;
use super::entries::{Contract, Cost, EngineProvider, Link, Provider, Specialty};
use super::generations::{Lineage, SGLANG, VLLM};
use crate::plan::EngineKind;
use crate::plan::binding::{Engine, EngineDefaults, Kernel, Reason, Rejection, Speed};
use crate::plan::bounded::Name;
use crate::plan::device::Datasheet;
use crate::plan::fitted::Fitted;
use crate::plan::graph::{Graph, Node, Operation, Peers, Value};
use crate::plan::model::Checkpoint;
use crate::plan::precision::{Encoding, Quantization};
use crate::{Error, Result};

const QUANTIZATION: &str = "engine.quantization";

impl Catalog {
    /// The materializer that applies `flag` to this checkpoint, and the new weight format if it changes.
    pub(in crate::plan) fn materialize(
        &self,
        checkpoint: &Checkpoint,
        flag: Option<Quantization>,
    ) -> Result<(Name, Option<Encoding>)> {
        let Some(flag) = flag.filter(|flag| !checkpoint.is(*flag)) else {
            return Ok((Name::new(super::IDENTITY), None));
        };
        let stored = checkpoint.encoding.format;
        let wanted = if flag.is_only_on_load() { "16-bit".to_owned() } else { flag.to_string() };
        let found = self.0.materializers.iter().find(|entry| entry.from == stored && Some(entry.to) == flag.format());
        found
            .map(|entry| {
                (
                    entry.name.clone(),
                    Some(Encoding { format: entry.to, group: flag.group().unwrap_or(entry.group_size) }),
                )
            })
            .ok_or_else(|| {
                Error::new(format!(
                    "the checkpoint is {stored}, which cannot be converted to {flag}, so vLLM would refuse it"
                ))
                .key(QUANTIZATION)
                .remedy(format!("remove this setting, or give the config.json of a {wanted} checkpoint as `model`"))
            })
    }

    /// Chooses the engine, a kernel for each node, and any fitted constants, for a group of `gpus` GPUs under the
    /// `kind` of server.
    pub(in crate::plan) fn bind(
        &self,
        graph: &Graph,
        gpu_name: &str,
        alone: &Datasheet,
        (gpus, kind): (u32, EngineKind),
    ) -> Result<(Engine, Vec<Kernel>, Option<Fitted>)> {
        let gpu = &alone.among(gpus);
        let usable = self.0.engines.iter().filter(|engine| engine.capabilities.iter().all(|needed| gpu.has(needed)));
        let engine = usable.min_by_key(|engine| Reverse(engine.priority)).expect("the built-in engine runs anywhere");
        // SGLang shares the built-in engine's kernels and links, and has overheads of its own.
        let server = if kind == EngineKind::Sglang && &*engine.name == VLLM { SGLANG } else { &engine.name };
        let has_drafter = graph.nodes.iter().any(Node::is_of_the_drafter);
        let (offers, (fitted, lineage)) = (self.offers(), self.fitted(server, alone, has_drafter)?.unzip());
        let kernels = graph.resolved().map(|(node, inputs)| {
            choose(&offers, node, &inputs, engine, gpu, lineage.as_ref()).map_err(|rejected| {
                let lines: String = rejected.iter().map(|rejection| format!("\n    {rejection}")).collect();
                Error::new(format!("no kernel runs `{}` on {gpu_name}:{lines}", node.label()))
                    .key("gpu")
                    .remedy("choose another GPU or quantization, or add a provider in a catalog file")
            })
        });
        Ok((bind_engine(engine, gpu_name, gpu), kernels.collect::<Result<_>>()?, fitted))
    }

    fn contract(&self, name: &Name) -> &Contract {
        let found = self.0.operations.binary_search_by(|entry| entry.name.cmp(name));
        &self.0.operations[found.expect("a valid catalog defines every operation that it names")]
    }

    /// Every provider, best first. Among equals, one that has a specialty leads.
    fn offers<'a>(&'a self) -> Vec<Offer<'a>> {
        let offer = |provider: &'a Provider| {
            let contract = self.contract(&provider.operation);
            let chain =
                std::iter::successors(Some(contract), |link| link.reference.as_ref().map(|name| self.contract(name)));
            Offer { provider, contract, plain: chain.last().unwrap_or(contract) }
        };
        let mut offers: Vec<Offer> = self.0.providers.iter().map(offer).collect();
        offers.sort_by_key(|offer| (Reverse(offer.provider.priority), offer.provider.only.is_none()));
        offers
    }
}

struct Offer<'a> {
    provider: &'a Provider,
    contract: &'a Contract,
    /// The end of the contract's chain of references: the operation that graphs name.
    plain: &'a Contract,
}

impl Offer<'_> {
    /// Every reason why it cannot run this node.
    fn objections(&self, node: &Node, inputs: &[&Value], engine: &EngineProvider, gpu: &Datasheet) -> Vec<Reason> {
        let Self { provider, contract, plain } = self;
        let weights = node.operation.is_product().then(|| inputs[1]);
        let cache = node.operation.attends().then(|| inputs[1].element);
        let mut reasons = Vec::new();
        if !provider.operation_version.satisfies(contract.version) {
            reasons.push(Reason::OperationVersion { implements: provider.operation_version, needed: contract.version });
        }
        if !provider.version.satisfies(engine.provider_version) {
            reasons.push(Reason::ProviderVersion { is: provider.version, needed: engine.provider_version });
        }
        let missing = provider.capabilities.iter().filter(|needed| !gpu.has(needed));
        reasons.extend(missing.cloned().map(Reason::MissingCapability));
        let element = weights.map(|weights| weights.element);
        reasons.extend(element.filter(|own| !provider.weight_formats.contains(own)).map(Reason::WeightFormat));
        let format = weights.and_then(Value::encoding).map(|encoding| encoding.format);
        reasons
            .extend(format.filter(|own| !provider.quantization_formats.contains(own)).map(Reason::QuantizationFormat));
        reasons.extend(cache.filter(|own| !provider.cache_formats.contains(own)).map(Reason::CacheFormat));
        let applies = |specialty: &Specialty| match specialty {
            Specialty::BlockScales => weights.and_then(Value::encoding).is_some_and(|encoding| encoding.group > 0),
            Specialty::Latents => node.reads_latents(inputs),
        };
        reasons.extend(provider.only.filter(|specialty| !applies(specialty)).map(Reason::Only));
        if (contract.deterministic || plain.deterministic) && !provider.deterministic {
            reasons.push(Reason::Determinism);
        }
        reasons
    }
}

/// The best kernel that can run, or every provider's reasons if none can.
fn choose(
    offers: &[Offer],
    node: &Node,
    inputs: &[&Value],
    engine: &EngineProvider,
    gpu: &Datasheet,
    lineage: Option<&Lineage>,
) -> Result<Kernel, Vec<Rejection>> {
    let (mut chosen, mut rejected) = (None::<&Provider>, Vec::new());
    for offer in offers.iter().filter(|offer| *offer.plain.name == *node.operation.contract()) {
        let mut reasons = offer.objections(node, inputs, engine, gpu);
        match chosen {
            None if reasons.is_empty() => {
                chosen = Some(offer.provider);
                continue;
            }
            Some(better) if reasons.is_empty() => reasons.push(Reason::OutrankedBy(better.name.clone())),
            _ => {}
        }
        rejected.push(Rejection { provider: offer.provider.name.clone(), reasons });
    }
    let Some(provider) = chosen else { return Err(rejected) };
    let speed = speed(provider.cost, node.operation, engine, gpu)
        .expect("a provider declares the capabilities behind its rates");
    let fitted = lineage.and_then(|lineage| lineage.kernel(provider, node.operation, gpu));
    Ok(Kernel { provider: provider.name.clone(), speed, fitted, rejected })
}

fn speed(cost: Cost, operation: Operation, engine: &EngineProvider, gpu: &Datasheet) -> Option<Speed> {
    Some(match cost {
        Cost::Roofline { memory_efficiency, compute_efficiency, math } => Speed::Roofline {
            bytes: memory_efficiency * gpu.memory_bandwidth.0,
            flops: compute_efficiency * math.tflops(gpu)? * 1e12,
        },
        Cost::Streaming { memory_efficiency } => Speed::Streaming { bytes: memory_efficiency * gpu.memory_bandwidth.0 },
        Cost::Collective { link, link_efficiency, hop_latency } => {
            let local = |gpus: u32| {
                let peak = if let Link::GpuLink = link { gpu.gpu_link_among(gpus.max(2))? } else { gpu.pcie.0 };
                Some(Hop { bytes: link_efficiency * peak, seconds: hop_latency.seconds() })
            };
            let network = gpu.network.map(|network| Hop {
                bytes: engine.network_efficiency * network.0,
                seconds: engine.network_latency.seconds(),
            });
            let hop = transfer(operation, local, network)?;
            Speed::Collective { bytes: hop.bytes, hop_seconds: hop.seconds }
        }
        Cost::PerSequence(time) => Speed::PerSequence { seconds: time.seconds() },
    })
}

/// A link's bytes a second, and its latency.
#[derive(Clone, Copy)]
struct Hop {
    bytes: f64,
    seconds: f64,
}

/// A single link that is equivalent to the transfer's mix of links within and between nodes. `local` gives the link
/// within a node for a number of GPUs.
fn transfer(operation: Operation, local: impl Fn(u32) -> Option<Hop>, network: Option<Hop>) -> Option<Hop> {
    let Some(Peers { gpus, further_nodes }) = operation.peers() else { return local(2) };
    let share = |among: f64| (among - 1.0) / among;
    let all = f64::from(gpus);
    if let Operation::Send(_) = operation {
        let (sending, gathering) = (if further_nodes > 0 { network? } else { local(2)? }, local(gpus)?);
        let bytes = 1.0 / (1.0 / all / sending.bytes + share(all) / gathering.bytes);
        return Some(Hop { bytes, seconds: sending.seconds + gathering.seconds * libm::log2(all) });
    }
    if further_nodes == 0 {
        return local(gpus);
    }
    // The GPUs of a node reduce among themselves, and each then carries its own share to the other nodes.
    let nodes = f64::from(further_nodes + 1);
    let (each, within, between) = (all / nodes, local(gpus.div_ceil(further_nodes + 1))?, network?);
    Some(Hop {
        bytes: share(all) / (share(each) / within.bytes + share(nodes) / each / between.bytes),
        seconds: (within.seconds * libm::log2(each) + between.seconds * libm::log2(nodes)) / libm::log2(all),
    })
}

fn bind_engine(engine: &EngineProvider, gpu_name: &str, gpu: &Datasheet) -> Engine {
    let gpu_name = gpu_name.to_lowercase();
    let tier = engine.batch_defaults.iter().find(|tier| {
        gpu.memory_bytes() >= tier.min_memory.0
            && !tier.except.iter().any(|part| gpu_name.contains(&part.to_lowercase()))
    });
    let tier = tier.expect("the last tier applies to every GPU");
    Engine {
        name: engine.name.clone(),
        step_overhead: engine.step_overhead.0,
        layer_overhead: engine.layer_overhead.0,
        request_delay: engine.request_delay.0,
        prompt_token_delay: engine.prompt_token_delay.0,
        copy_latency: engine.copy_latency.0,
        host_bytes_per_second: engine.pcie_efficiency * gpu.pcie.0,
        reserved_bytes: engine.reserved_memory.0,
        defaults: EngineDefaults {
            max_num_batched_tokens: tier.max_num_batched_tokens,
            max_num_seqs: tier.max_num_seqs,
        },
    }
}
