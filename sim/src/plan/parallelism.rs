//! How a replica is spread over GPUs, and which of those share a node.
//!
//! vLLM numbers the GPUs by data-parallel rank, then by pipeline stage, then by tensor-parallel rank. They fill one node
//! after another. A node here is all that direct links join, which on an NVL72 is the whole rack.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::graph::Peers;
use crate::{Error, Result};

pub(super) const TENSOR: &str = "engine.tensor_parallel_size";
pub(super) const DATA: &str = "engine.data_parallel_size";
pub(super) const PIPELINE: &str = "engine.pipeline_parallel_size";
pub(super) const EXPERT: &str = "engine.enable_expert_parallel";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parallelism {
    pub tensor: u32,
    pub data: u32,
    pub pipeline: u32,
    /// Whether each GPU has whole experts, and not a slice of every expert.
    pub expert: bool,
}

impl Default for Parallelism {
    fn default() -> Self {
        Self::tensor(1)
    }
}

impl Parallelism {
    pub const MOST_GPUS: u32 = 1024;

    pub const fn tensor(gpus: u32) -> Self {
        Self { tensor: gpus, data: 1, pipeline: 1, expert: false }
    }

    pub fn gpus(self) -> u32 {
        self.tensor.saturating_mul(self.data).saturating_mul(self.pipeline)
    }

    /// The GPUs over which one layer's experts are spread.
    pub fn expert_gpus(self) -> u32 {
        self.tensor * self.data
    }

    pub fn is_tensor_only(self) -> bool {
        self == Self::tensor(self.tensor)
    }

    pub fn validate(self) -> Result<()> {
        let sizes = [(TENSOR, self.tensor), (DATA, self.data), (PIPELINE, self.pipeline)];
        let most = Self::MOST_GPUS;
        if let Some((key, size)) = sizes.into_iter().find(|(_, size)| !(1..=most).contains(size)) {
            return Err(Error::new(format!("{size} is out of range"))
                .key(key)
                .remedy(format!("use a value from 1 to {most}")));
        }
        if self.gpus() > most {
            let (key, _) = sizes.into_iter().max_by_key(|(_, size)| *size).expect("there are three");
            return Err(Error::new(format!("a replica of {} GPUs is over the limit of {most}", self.gpus()))
                .key(key)
                .remedy("use more replicas of fewer GPUs"));
        }
        Ok(())
    }

    /// As a remedy: the settings that turn `from` into this.
    pub fn changes(self, from: Self) -> String {
        let settings = |of: Self| {
            [(TENSOR, of.tensor), (DATA, of.data), (PIPELINE, of.pipeline)]
                .map(|(key, size)| format!("`{key}: {size}`"))
                .into_iter()
                .chain([format!("`{EXPERT}: {}`", of.expert)])
        };
        let changed = settings(self).zip(settings(from)).filter(|(new, old)| new != old);
        changed.map(|(new, _)| new).collect::<Vec<_>>().join(" and ")
    }

    /// Layers that are left over go one each to the stages before the last, working backwards.
    pub(super) fn layers_of(self, stage: u32, layers: usize) -> Range<usize> {
        let stages = self.pipeline as usize;
        let first_longer = stages - 1 - layers % stages;
        let start = |stage: usize| stage * (layers / stages) + stage.min(stages - 1).saturating_sub(first_longer);
        start(stage as usize)..start(stage as usize + 1)
    }

    /// The GPUs that split one layer. If ranks differ, it uses the rank that spans the most nodes.
    pub(super) fn tensor_peers(self, stage: u32, node: u32) -> Peers {
        let of_rank = |rank| peers((0..self.tensor).map(|slice| self.place(rank, stage, slice)), node);
        (0..self.data).map(of_rank).max_by_key(|peers| peers.further_nodes).expect("there is a rank")
    }

    /// The GPUs that gather their tokens for a layer of experts. With expert parallelism, each of a rank's GPUs takes a
    /// part of its tokens, so all GPUs take part.
    pub(super) fn exchange_peers(self, stage: u32, node: u32) -> Peers {
        let slices = if self.expert { self.tensor } else { 1 };
        peers((0..self.data).flat_map(|rank| (0..slices).map(move |slice| self.place(rank, stage, slice))), node)
    }

    /// The GPUs of a stage as they send to the next, with one further node if any of them crosses to another.
    pub(super) fn send_peers(self, stage: u32, node: u32) -> Peers {
        let crosses = |rank| self.place(rank, stage, 0) / node != self.place(rank, stage + 1, self.tensor - 1) / node;
        Peers { gpus: self.tensor, further_nodes: (0..self.data).any(crosses).into() }
    }

    fn place(self, rank: u32, stage: u32, slice: u32) -> u32 {
        (rank * self.pipeline + stage) * self.tensor + slice
    }
}

/// `places` ascend.
fn peers(places: impl Iterator<Item = u32>, node: u32) -> Peers {
    let mut nodes: Vec<u32> = places.map(|place| place / node).collect();
    let gpus = nodes.len() as u32;
    nodes.dedup();
    Peers { gpus, further_nodes: nodes.len() as u32 - 1 }
}

/// `TP 2, DP 8, EP`.
impl fmt::Display for Parallelism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = [("TP", self.tensor), ("DP", self.data), ("PP", self.pipeline)];
        let shown = sizes.into_iter().filter(|(name, size)| *size > 1 || (*name == "TP" && self.gpus() == 1));
        let parts = shown.map(|(name, size)| format!("{name} {size}")).chain(self.expert.then(|| "EP".to_owned()));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_that_are_left_over_go_to_the_stages_before_the_last() {
        let counts = |pipeline, layers| {
            let layout = Parallelism { pipeline, ..Parallelism::default() };
            (0..pipeline).map(|stage| layout.layers_of(stage, layers).len()).collect::<Vec<_>>()
        };
        assert_eq!(counts(1, 61), [61]);
        assert_eq!(counts(2, 61), [31, 30]);
        assert_eq!(counts(4, 62), [15, 16, 16, 15]);
        assert_eq!(counts(4, 7), [2, 2, 2, 1]);
    }

    #[test]
    fn gpus_fill_nodes_by_rank_then_stage() {
        let layout = Parallelism { tensor: 4, data: 2, pipeline: 2, expert: true };
        assert_eq!(layout.tensor_peers(1, 8), Peers { gpus: 4, further_nodes: 0 });
        assert_eq!(layout.send_peers(0, 8).further_nodes, 0);
        assert_eq!(layout.send_peers(0, 4).further_nodes, 1);
        assert_eq!(layout.exchange_peers(0, 8), Peers { gpus: 8, further_nodes: 1 });
        assert_eq!(layout.exchange_peers(0, 72).further_nodes, 0);
    }
}
