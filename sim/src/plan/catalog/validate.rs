//! The rules and limits that a catalog must meet before anything is chosen from it.

use std::collections::{BTreeMap, BTreeSet};

use super::entries::{self, Contract, Device, EngineProvider, Entries, Materializer, Provider};
use super::generations::{GenerationEntry, Lineage, OverheadsEntry, SGLANG};
use super::names::Named;
use crate::plan::accuracy::ErrorBars;
use crate::plan::bounded::Name;
use crate::plan::model::{Family, FamilyEntry, Model};
use crate::{Error, Result};

const MAX_FAMILIES: usize = 1024;
const MAX_OPERATIONS: usize = 4096;
const MAX_PROVIDERS: usize = 16_384;
const MAX_ENGINES: usize = 4096;
const MAX_MATERIALIZERS: usize = 64;
const MAX_GENERATIONS: usize = 64;
const MAX_REFERENCE_DEPTH: usize = 64;
const LEAST_EFFICIENCY: f64 = 0.001;

/// `text` is the user's file, in which errors look for the line of the entry that they blame.
pub fn catalog(entries: &Entries, text: &str) -> Result<()> {
    let Entries {
        devices,
        families,
        models,
        operations,
        providers,
        engines,
        materializers,
        generations,
        overheads,
        ..
    } = entries;
    let sizes = [
        ("families", families.len(), MAX_FAMILIES),
        ("operations", operations.len(), MAX_OPERATIONS),
        ("providers", providers.len(), MAX_PROVIDERS),
        ("engines", engines.len(), MAX_ENGINES),
        ("materializers", materializers.len(), MAX_MATERIALIZERS),
        ("generations", generations.len(), MAX_GENERATIONS),
    ];
    if let Some((kind, count, limit)) = sizes.into_iter().find(|(_, count, limit)| count > limit) {
        return Err(Error::new(format!("{count} {kind}, the built-in ones included, are over the limit of {limit}"))
            .remedy("remove the entries that you do not use"));
    }
    let check = Checker { text };
    let contracts: BTreeMap<&Name, &Contract> = operations.iter().map(|entry| (&entry.name, entry)).collect();
    let provided: BTreeSet<&Name> = providers.iter().map(|entry| &entry.operation).collect();
    let mut conversions = BTreeSet::new();
    check.each("GPU", devices, |entry| &entry.name, |entry| device(entry, generations))?;
    check.distinct(devices)?;
    let mut model_types = BTreeSet::new();
    check.each("family", families, |entry| &entry.name, |entry| family(entry, families, &mut model_types))?;
    // The built-in models are tested, and to read them all again would slow every start.
    let model = |entry: &entries::Model| match text.is_empty() || text.contains(&*entry.name) {
        true => Model::from_config(families, &entry.config, None).map(drop).map_err(|error| error.to_string()),
        false => Ok(()),
    };
    check.each("model", models, |entry| &entry.name, model)?;
    check.distinct(models)?;
    check.each("operation", operations, |entry| &entry.name, |entry| operation(entry, &contracts, &provided))?;
    check.each("provider", providers, |entry| &entry.name, |entry| provider(entry, &contracts))?;
    let plain: BTreeMap<&Name, &str> =
        providers.iter().map(|entry| (&entry.name, plain_name(entry, &contracts))).collect();
    check.each("provider", providers, |entry| &entry.name, |entry| timed_as(entry, &plain))?;
    check.each("generation", generations, |entry| &entry.name, |entry| generation(entry, generations, &plain))?;
    check.each("engine", overheads, |entry| &entry.engine, |entry| engine_overheads(entry, engines))?;
    check.each("engine", engines, |entry| &entry.name, engine)?;
    check.each("materializer", materializers, |entry| &entry.name, |entry| materializer(entry, &mut conversions))
}

/// What is wrong with an entry. The text includes the remedy.
type Verdict = Result<(), String>;

fn demand(is_valid: bool, problem: impl FnOnce() -> String) -> Verdict {
    if is_valid { Ok(()) } else { Err(problem()) }
}

struct Checker<'a> {
    text: &'a str,
}

impl Checker<'_> {
    /// `entries` are sorted by name.
    fn each<T>(
        &self,
        kind: &str,
        entries: &[T],
        name: fn(&T) -> &Name,
        mut rule: impl FnMut(&T) -> Verdict,
    ) -> Result<()> {
        if let Some(pair) = entries.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
            return Err(self.blame(
                kind,
                name(&pair[0]),
                "it is defined twice, or is built in; give yours another name",
            ));
        }
        entries.iter().try_for_each(|entry| rule(entry).map_err(|problem| self.blame(kind, name(entry), &problem)))
    }

    /// Names match loosely, so two that differ only in spelling would hide each other.
    fn distinct<T: Named>(&self, entries: &[T]) -> Result<()> {
        let mut owners = BTreeMap::new();
        for entry in entries {
            let name = entry.names().0;
            for key in entry.keys() {
                if let Some(other) = owners.insert(key, name) {
                    let (own, other) = if self.line_of(name).is_some() { (name, other) } else { (other, name) };
                    return Err(self.blame(
                        T::KIND,
                        own,
                        &format!("it shares a name with `{other}`; rename it or its alias"),
                    ));
                }
            }
        }
        Ok(())
    }

    fn blame(&self, kind: &str, name: &str, problem: &str) -> Error {
        self.line_of(name).into_iter().fold(Error::new(format!("{kind} `{name}`: {problem}")), Error::line)
    }

    /// The last line that gives this name, which for a duplicate is the later one.
    fn line_of(&self, name: &str) -> Option<u64> {
        let gives_name = |line: &str| {
            let value = line.split_once("name:").and_then(|(_, rest)| rest.split([',', '}', '#']).next());
            value.is_some_and(|value| value.trim().trim_matches(['"', '\'']) == name)
        };
        self.text.lines().zip(1..).filter(|(line, _)| gives_name(line)).map(|(_, number)| number).last()
    }
}

fn device(entry: &Device, generations: &[GenerationEntry]) -> Verdict {
    Lineage::of(generations, entry.datasheet.kernel_generation())?;
    demand(entry.datasheet.name.is_none(), || "its datasheet has a second name; move that to `aliases`".into())?;
    entry.datasheet.validate().map_err(|error| error.to_string().replacen("gpu.", "", 1))
}

fn family(entry: &FamilyEntry, all: &[FamilyEntry], model_types: &mut BTreeSet<String>) -> Verdict {
    if let Some(name) = entry.model_types().find(|name| !model_types.insert(name.to_lowercase())) {
        return Err(format!("another family also has the name `{name}`; keep only one"));
    }
    Family::of(all, entry)?.check()
}

fn operation(entry: &Contract, contracts: &BTreeMap<&Name, &Contract>, provided: &BTreeSet<&Name>) -> Verdict {
    demand(provided.contains(&entry.name), || "it has no provider; add one".into())?;
    let mut link = entry;
    for _ in 0..=MAX_REFERENCE_DEPTH {
        let Some(name) = &link.reference else { return Ok(()) };
        link = contracts.get(name).ok_or_else(|| format!("its reference `{name}` is not an operation; define it"))?;
        demand(link.name != entry.name, || "its references lead back to it; end them at a plain operation".into())?;
        demand(link.signature() == entry.signature(), || {
            format!("it must have the same inputs, outputs, attributes and cost as its reference `{name}`")
        })?;
    }
    Err(format!("its references are more than {MAX_REFERENCE_DEPTH} deep; refer to the plain operation directly"))
}

fn provider(entry: &Provider, contracts: &BTreeMap<&Name, &Contract>) -> Verdict {
    let operation = &entry.operation;
    let contract = contracts.get(operation).ok_or_else(|| format!("there is no operation `{operation}`; define it"))?;
    let fingerprint = contract.fingerprint();
    demand(*entry.operation_fingerprint == fingerprint, || {
        format!(
            "it was written for another contract of `{operation}`; check it, then set \
             `operation_fingerprint: \"{fingerprint}\"`"
        )
    })?;
    demand(entry.cost.form() == contract.cost, || format!("its `cost` must have the form that `{operation}` names"))?;
    let mut required = contract.requires.iter().map(|name| &**name).chain(entry.cost.capability());
    if let Some(missing) = required.find(|name| !entry.capabilities.iter().any(|own| &**own == *name)) {
        return Err(format!("its operation or its cost needs `{missing}`; add that to its `capabilities`"));
    }
    entry.cost.efficiencies().into_iter().try_for_each(efficiency)
}

/// The operation that graphs name, at the end of the provider's references.
fn plain_name<'a>(entry: &Provider, contracts: &BTreeMap<&Name, &'a Contract>) -> &'a str {
    let own = contracts[&entry.operation];
    &std::iter::successors(Some(own), |link| link.reference.as_ref().map(|name| contracts[name]))
        .last()
        .unwrap_or(own)
        .name
}

/// `plain` gives each provider's `plain_name`, here and below.
fn timed_as(entry: &Provider, plain: &BTreeMap<&Name, &str>) -> Verdict {
    let own = plain[&entry.name];
    demand(entry.timed_as.as_ref().is_none_or(|other| plain.get(other) == Some(&own)), || {
        format!("its `timed_as` must name a provider of `{own}`")
    })
}

fn generation(entry: &GenerationEntry, all: &[GenerationEntry], plain: &BTreeMap<&Name, &str>) -> Verdict {
    let is_alone = all.iter().filter(|other| other.name.eq_ignore_ascii_case(&entry.name)).count() == 1;
    demand(is_alone, || "another differs from it only in letter case; rename it".into())?;
    let pace = Lineage::of(all, &entry.name)?.pace();
    pace.ok_or("it has no `pace`; give one, or a generation that it is `like`")?.check()?;
    for (provider, form) in &entry.kernels {
        let operation = form.contract();
        demand(plain.get(provider) == Some(&operation), || format!("`{provider}` is not a provider of `{operation}`"))?;
        form.check().map_err(|problem| format!("in `{provider}`, {problem}"))?;
    }
    entry.measured.iter().map(|class| &class.errors).chain(&entry.unmeasured).try_for_each(ErrorBars::check)
}

fn engine_overheads(entry: &OverheadsEntry, engines: &[EngineProvider]) -> Verdict {
    demand(&*entry.engine == SGLANG || engines.iter().any(|engine| engine.name == entry.engine), || {
        "it has `overheads` and is not among the `engines`; define it".into()
    })?;
    entry.times.check()
}

fn efficiency(share: f64) -> Verdict {
    demand((LEAST_EFFICIENCY..=1.0).contains(&share), || {
        format!("an efficiency must be a share from {LEAST_EFFICIENCY} to 1, not {share}")
    })
}

fn engine(entry: &EngineProvider) -> Verdict {
    let tiers = &entry.batch_defaults;
    demand(tiers.last().is_some_and(|last| last.min_memory.0 == 0 && last.except.is_empty()), || {
        "the last of its `batch_defaults` must apply to every GPU, with no `min_memory` or `except`".into()
    })?;
    demand(tiers.iter().all(|tier| tier.max_num_batched_tokens.min(tier.max_num_seqs) > 0), || {
        "its `batch_defaults` must be at least 1".into()
    })?;
    efficiency(entry.pcie_efficiency).and(efficiency(entry.network_efficiency))
}

fn materializer(entry: &Materializer, conversions: &mut BTreeSet<String>) -> Verdict {
    let conversion = format!("{} to {}", entry.from, entry.to);
    demand(entry.from != entry.to, || "it changes nothing, and `identity` is always there; remove it".into())?;
    demand(conversions.insert(conversion.clone()), || format!("another already turns {conversion}; keep only one"))
}
