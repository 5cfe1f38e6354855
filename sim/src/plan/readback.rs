//! What the host reads from the GPU after a step: a collection of groups, which one wait consumes.
//!
//! A group is one copy, and its participants are the batch's sequences. The readback actor decides when a copy may
//! start, and what else uses the link.

use serde::{Deserialize, Serialize};

use super::device::HostLink;
use super::graph::{Extent, Graph, Lifetime};
use super::named;
use super::precision::Element;
use crate::{Error, Result, Span};

/// Why the host wants a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Usage {
    /// Read after every step.
    TokenIds,
    /// Read only while some request asks for them.
    Logprobs,
}

/// One participant's part of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Read {
    pub participant: u32,
    pub element: Element,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Group {
    /// The position in the graph of the operation that wrote it.
    pub node: u32,
    pub resource: String,
    pub usage: Usage,
    /// In bytes, from the start of the resource.
    pub offset: u64,
    pub reads: Vec<Read>,
}

impl Group {
    /// The canonical order. Two groups are the same typed range exactly when their keys are equal.
    fn key(&self) -> (u32, &str, Usage, u64, usize, &[Read]) {
        (self.node, &self.resource, self.usage, self.offset, self.reads.len(), &self.reads)
    }

    fn elements(&self) -> u64 {
        self.reads.iter().fold(0, |sum, read| sum.saturating_add(read.count))
    }

    fn bytes(&self) -> u64 {
        self.elements().saturating_mul(self.reads[0].element.bits()).div_ceil(8)
    }
}

/// A step's groups, checked and in canonical order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collection(Vec<Group>);

impl Collection {
    pub fn new(mut groups: Vec<Group>) -> Result<Self> {
        let participants = groups.first().ok_or_else(|| Error::new("a readback has no groups"))?.reads.len();
        let fault = |group: &Group, problem| Err(Error::new(format!("the readback of `{}` {problem}", group.resource)));
        for group in &mut groups {
            group.reads.sort_unstable();
            let numbered = group.reads.iter().zip(0..).all(|(read, number)| read.participant == number);
            if group.reads.is_empty() || !numbered {
                return fault(group, "must number its participants from 0, each once");
            }
            if group.reads.len() != participants {
                return fault(group, "must cover the same participants as the other groups");
            }
            if group.reads.iter().any(|read| read.element != group.reads[0].element) {
                return fault(group, "mixes element types");
            }
        }
        groups.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        match groups.windows(2).find(|pair| pair[0].key() == pair[1].key()) {
            Some(pair) => fault(&pair[0], "reads the same range twice"),
            None => Ok(Self(groups)),
        }
    }

    /// The graph's outputs for a batch of `sequences`, each of which gets `tokens`, with `logprobs` log probabilities
    /// for each.
    pub(super) fn of_step(graph: &Graph, sequences: u32, tokens: u32, logprobs: u32) -> Result<Self> {
        let outputs =
            graph.nodes.iter().zip(0..).flat_map(|(node, at)| node.outputs.iter().map(move |value| (at, value)));
        let groups = outputs.filter_map(|(node, value)| {
            let Lifetime::Output(usage) = value.lifetime else { return None };
            let width = if value.grows_with(Extent::Logprobs) { logprobs } else { 1 };
            let count = value.elements().saturating_mul(u64::from(width) * u64::from(tokens));
            let reads = (0..sequences).map(|participant| Read { participant, element: value.element, count });
            let group = || Group { node, resource: value.name.to_string(), usage, offset: 0, reads: reads.collect() };
            (usage == Usage::TokenIds || logprobs > 0).then(group)
        });
        Self::new(groups.collect())
    }

    pub fn groups(&self) -> &[Group] {
        &self.0
    }

    /// A latency for each group, and all their bytes over the link.
    pub fn receipt(&self, link: HostLink) -> Receipt {
        let line = |group: &Group| ReceiptLine {
            node: group.node,
            resource: group.resource.clone(),
            usage: group.usage,
            offset: group.offset,
            participants: group.reads.len(),
            element: group.reads[0].element,
            elements: group.elements(),
            bytes: group.bytes(),
        };
        let bytes = self.0.iter().fold(0, |sum: u64, group| sum.saturating_add(group.bytes()));
        let time = Span(link.latency.0.saturating_mul(self.0.len() as u64)) + link.bandwidth.time_for(bytes);
        let fingerprint = named::fingerprint(&self.0).to_string();
        Receipt { groups: self.0.iter().map(line).collect(), bytes, time_ms: time.millis(), fingerprint }
    }
}

/// What one wait read, in order, and what it cost.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Receipt {
    pub groups: Vec<ReceiptLine>,
    pub bytes: u64,
    pub time_ms: f64,
    /// SHA-256 of the ordered groups.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ReceiptLine {
    pub node: u32,
    pub resource: String,
    pub usage: Usage,
    pub offset: u64,
    pub participants: usize,
    pub element: Element,
    pub elements: u64,
    pub bytes: u64,
}

/// A collection's size as coefficients, so that a step only fills in its counts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Volume {
    pub copies: u64,
    bytes_per_sequence: u64,
    bytes_per_logprob: u64,
}

impl Volume {
    /// Without logprobs, and with them.
    pub fn of(graph: &Graph) -> [Self; 2] {
        let mut volumes = [Self::default(); 2];
        for value in graph.nodes.iter().flat_map(|node| &node.outputs) {
            let Lifetime::Output(usage) = value.lifetime else { continue };
            for volume in &mut volumes[usize::from(usage == Usage::Logprobs)..] {
                volume.copies += 1;
                if value.grows_with(Extent::Logprobs) {
                    volume.bytes_per_logprob += value.bytes();
                } else {
                    volume.bytes_per_sequence += value.bytes();
                }
            }
        }
        volumes
    }

    #[inline]
    pub fn bytes(&self, sequences: u32, logprobs: u32) -> u64 {
        let each = self.bytes_per_logprob.saturating_mul(u64::from(logprobs)).saturating_add(self.bytes_per_sequence);
        each.saturating_mul(u64::from(sequences))
    }
}
