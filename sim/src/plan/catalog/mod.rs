//! The capability catalog: GPUs, models, operations and the providers that run them, as data.
//!
//! The built-in files are in `sim/data`. A user's file adds entries. It can replace only models, families and the
//! fitted constants. Models and families are replaceable because each release adds some, which must not break a working
//! file.

mod choose;
mod entries;
mod generations;
mod names;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use entries::{Specialty, Version};

use super::bounded::Name;
use super::device::{Datasheet, Gpu};
use super::model::FamilyEntry;
use super::{hub_cache, named};
use crate::{Error, Fingerprint, Result, files};
use entries::Entries;
pub(super) use generations::SGLANG;
use names::Named;

/// The materializer of weights that are served as they are stored.
pub(super) const IDENTITY: &str = "identity";
/// The one built-in materializer that vLLM runs itself.
pub(super) const FP8_ON_LOAD: &str = "fp8-on-load";

const FORMAT: u32 = 1;
// Room for the most entries of every kind at once.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_YAML_NODES: usize = 2_000_000;
/// `sim/data`, which build.rs converts.
const BUILT_IN: [&str; 5] = [
    include_str!(concat!(env!("OUT_DIR"), "/gpus.json")),
    include_str!(concat!(env!("OUT_DIR"), "/kernels.json")),
    include_str!(concat!(env!("OUT_DIR"), "/timing.json")),
    include_str!(concat!(env!("OUT_DIR"), "/families.json")),
    include_str!(concat!(env!("OUT_DIR"), "/models.json")),
];

/// Validated, and with every list sorted by name.
#[derive(Clone, Debug)]
pub struct Catalog(Entries);

impl Catalog {
    pub fn builtin() -> &'static Self {
        static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
            let mut catalog = Catalog(Entries { format: FORMAT, ..Entries::default() });
            for text in BUILT_IN {
                catalog.add(serde_json::from_str(text).expect("the built-in catalog is tested"));
            }
            catalog
        });
        &CATALOG
    }

    /// The built-in catalog with the entries of a user's file.
    pub fn with_file(path: impl AsRef<Path>) -> Result<Self> {
        let text = files::read_text(path.as_ref(), MAX_FILE_BYTES)?;
        Self::with_text(&text).map_err(|error| error.file(path))
    }

    /// `#[inline]` leaves the YAML reader, which takes half as long to compile as the rest, to the crate that calls it.
    #[inline]
    fn with_text(text: &str) -> Result<Self> {
        Self::with_entries(files::yaml::parse(text, MAX_YAML_NODES)?, text)
    }

    fn with_entries(own: Entries, text: &str) -> Result<Self> {
        if own.format != FORMAT {
            return Err(Error::new(format!("the catalog has format {}, and this servesim reads {FORMAT}", own.format))
                .remedy(format!("write it as docs/plan.md describes, with `format: {FORMAT}`")));
        }
        let mut catalog = Self::builtin().clone();
        catalog.make_way_for(&own);
        catalog.add(own);
        validate::catalog(&catalog.0, text)?;
        Ok(catalog)
    }

    /// Drops the built-in names that the user's entries may take.
    fn make_way_for(&mut self, own: &Entries) {
        let taken: BTreeSet<String> = own.models.iter().flat_map(Named::keys).collect();
        let is_free = |name: &Name| !taken.contains(&names::key(name));
        self.0.models.retain(|entry| is_free(&entry.name));
        self.0.models.iter_mut().for_each(|entry| entry.aliases.retain(is_free));

        // A new fit of the timing replaces the built-in one.
        self.0.generations.retain(|entry| own.generations.iter().all(|other| other.name != entry.name));
        self.0.overheads.retain(|entry| own.overheads.iter().all(|other| other.engine != entry.engine));

        // A user's provider may have the name of a built-in one with an `only`, and then replaces it.
        let is_taken = |name: &Name| own.providers.iter().any(|other| other.name == *name);
        let gone: Vec<Name> = self
            .0
            .providers
            .extract_if(.., |entry| entry.only.is_some() && is_taken(&entry.name))
            .map(|entry| entry.name)
            .collect();
        self.0.generations.iter_mut().for_each(|entry| entry.kernels.retain(|name, _| !gone.contains(name)));
        self.0.providers.iter_mut().for_each(|entry| drop(entry.timed_as.take_if(|name| gone.contains(name))));

        // Other families may inherit from a replaced one, so it stays, under a name that no config has.
        let taken: BTreeSet<&Name> = own.families.iter().flat_map(FamilyEntry::model_types).collect();
        self.0.families.iter_mut().for_each(|entry| entry.give_way(|name| taken.contains(name)));
    }

    fn add(&mut self, more: Entries) {
        fn merge<T>(into: &mut Vec<T>, more: Vec<T>, name: fn(&T) -> &Name) {
            into.extend(more);
            into.sort_by(|a, b| name(a).cmp(name(b)));
        }
        merge(&mut self.0.devices, more.devices, |entry| &entry.name);
        merge(&mut self.0.families, more.families, |entry| &entry.name);
        merge(&mut self.0.models, more.models, |entry| &entry.name);
        merge(&mut self.0.operations, more.operations, |entry| &entry.name);
        merge(&mut self.0.providers, more.providers, |entry| &entry.name);
        merge(&mut self.0.engines, more.engines, |entry| &entry.name);
        merge(&mut self.0.materializers, more.materializers, |entry| &entry.name);
        merge(&mut self.0.generations, more.generations, |entry| &entry.name);
        merge(&mut self.0.overheads, more.overheads, |entry| &entry.engine);
    }

    /// The same for the same entries, in whatever order they were written.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(named::bytes(&self.0))
    }

    pub fn gpu_names(&self) -> impl Iterator<Item = &str> {
        self.0.devices.iter().map(|entry| &*entry.name)
    }

    /// Whether a GPU here computes at least a tenth faster. False for a name that this catalog lacks.
    pub fn has_faster_gpu_than(&self, gpu: &Gpu) -> bool {
        let Ok((_, own)) = self.device(gpu) else { return false };
        self.0.devices.iter().any(|other| other.datasheet.bf16_tflops >= 1.1 * own.bf16_tflops)
    }

    /// The Hugging Face repository of the model that answers to `name`, if an alias gives one.
    pub fn repository(&self, name: &str) -> Option<&str> {
        let repositories = self.model(name).ok()?.aliases.iter().filter(|alias| alias.contains('/'));
        let best = repositories.max_by_key(|alias| (names::key(alias).contains(&names::key(name)), alias.len()));
        best.map(|alias| &**alias)
    }

    /// The config.json in the Hugging Face cache of a repository that this catalog lacks.
    pub fn cached_config(&self, name: &str) -> Option<PathBuf> {
        self.lacks_repository(name).then(|| hub_cache::config_file(name, "main"))?
    }

    /// Whether `name` has the form of a repository's, and no model here answers to it.
    pub fn lacks_repository(&self, name: &str) -> bool {
        hub_cache::folder_name(name).is_some() && self.model(name).is_err()
    }

    pub(super) fn first_datasheet(&self, gpu: &Gpu) -> Option<&Datasheet> {
        let Gpu::Named(name) = gpu else { return None };
        names::find(&self.0.devices, name, "").ok()?.first_datasheet.as_ref()
    }

    pub(super) fn device<'a>(&'a self, gpu: &'a Gpu) -> Result<(Name, &'a Datasheet)> {
        match gpu {
            Gpu::Named(name) => {
                let entry =
                    names::find(&self.0.devices, name, "give its datasheet numbers as a mapping (see docs/plan.md)");
                entry.map(|entry| (entry.name.clone(), &entry.datasheet)).map_err(|error| error.key("gpu"))
            }
            Gpu::Datasheet(datasheet) => {
                datasheet.validate()?;
                Ok((Name::new(datasheet.name.as_deref().unwrap_or("custom")), datasheet))
            }
        }
    }

    pub(super) fn families(&self) -> &[FamilyEntry] {
        &self.0.families
    }

    pub(super) fn model(&self, name: &str) -> Result<&entries::Model> {
        let otherwise = "give the path of its config.json, or let `servesim init --from-vllm` fetch it";
        names::find(&self.0.models, name, otherwise).map_err(|error| error.key("model"))
    }
}
