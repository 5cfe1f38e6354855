//! Finds a server's command and the number of its replicas in a Kubernetes manifest or a Compose file.
//!
//! A manifest may contain secrets, so no error quotes a value.

mod compose;
mod container;
mod kubernetes;

use serde_json::Value;
use servesim_sim::{Error, Result};

use super::Import;
use super::flag_file::word;
use container::Container;

/// In bytes. A long command has a few thousand.
const LONGEST_COMMAND: usize = 1 << 16;

/// A server command, and how many servers run it.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub import: Import,
    /// How many times the command runs. None for a bare command.
    pub servers: Option<u64>,
    pub remarks: Vec<String>,
    pub not_modelled: Vec<String>,
}

/// Containers that run together, and how many times.
struct Group {
    name: String,
    containers: Vec<Container>,
    /// None if the file leaves it to an autoscaler or a default.
    replicas: Option<u64>,
    /// The pods of one replica, where the file says.
    pods: Option<u64>,
}

impl Fleet {
    /// `text` is a manifest, a Compose file or a shell command.
    pub fn parse(text: &str) -> Result<Self> {
        // Text pasted from a web page has no-break spaces, which YAML would take for letters.
        let text = &text.replace('\u{a0}', " ");
        let starts = |key: &&str| text.lines().any(|line| line.trim_start().starts_with(key));
        if !(["apiVersion:", "kind:", "services:"].iter().any(starts)
            || text.trim_start().starts_with("{\"")
            || starts(&"\"apiVersion\""))
        {
            return Ok(Self { import: import(text)?, ..Self::default() });
        }
        let documents = crate::spec::yaml::read_all(text).map_err(|line| {
            let error = Error::new("the manifest is not valid YAML")
                .remedy("correct the YAML. For a Helm chart, run `helm template` first");
            line.into_iter().fold(error, Error::line)
        })?;
        let objects = documents.iter().flat_map(|document| match document["items"].as_array() {
            Some(items) => items.iter().collect(),
            None => vec![document],
        });
        let (mut fleet, mut names) = (Self::default(), Vec::new());
        for object in objects {
            fleet.not_modelled.extend(kubernetes::autoscaler(object).filter(|kind| !fleet.not_modelled.contains(kind)));
            for group in kubernetes::group(object)?.into_iter().chain(compose::groups(object)?) {
                fleet.add(&group, &mut names).map_err(|error| error.within(format!("`{}`", group.name)))?;
            }
        }
        if names.is_empty() {
            return Err(Error::new("no container of the manifest starts a vLLM or SGLang server").remedy(
                "give a Deployment, StatefulSet, LeaderWorkerSet, Pod or Compose file that has the command, or paste \
                 the command itself",
            ));
        }
        let scaled = fleet.not_modelled.iter().map(|name| format!("NOT MODELLED, and may change performance: {name}"));
        fleet.remarks.extend(scaled);
        Ok(fleet)
    }

    fn add(&mut self, group: &Group, names: &mut Vec<String>) -> Result<()> {
        for container in &group.containers {
            let Some(command) = container.server_command()? else { continue };
            let mut import = import(&command)?;
            import.nodes = group.pods.and_then(|pods| pods.try_into().ok()).or(import.nodes);
            if let Some(first) = names.first().filter(|_| import != self.import) {
                return Err(Error::new(format!("this container starts a different server from `{first}`")).remedy(
                    "keep only one of the two. For prefill and decode pools, add `cluster.prefill` \
                        to the scenario afterwards",
                ));
            }
            let nodes = u64::from(import.nodes.unwrap_or(1).max(1));
            let replicas = group.replicas.filter(|replicas| *replicas > 0).unwrap_or_else(|| {
                self.remarks.push(format!("`{}` has no replica count, or 0, so it counts as 1 replica", group.name));
                1
            });
            // The pods of a StatefulSet may together be one server.
            let servers = if group.pods.is_some() { replicas } else { replicas.div_ceil(nodes) };
            (self.import, self.servers) = (import, Some(self.servers.unwrap_or(0).saturating_add(servers)));
            names.push(group.name.clone());
        }
        Ok(())
    }
}

fn import(command: &str) -> Result<Import> {
    if command.len() > LONGEST_COMMAND {
        return Err(too_long());
    }
    Import::parse(command)
}

fn too_long() -> Error {
    Error::new("the command is longer than the limit of 64 KiB").remedy("paste only the server's command")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn count(value: &Value, key: &str) -> Result<Option<u64>> {
    let misfit = || Error::new(format!("`{key}` is not a whole number")).remedy("replace it with the number");
    (!value.is_null()).then(|| container::expand(&word(value), &[]).parse().map_err(|_| misfit())).transpose()
}
