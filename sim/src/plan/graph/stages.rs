//! The stages of a pipeline, as runs of a graph's inputs and nodes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Graph, Node, Operation, Value};

/// How many inputs and nodes come before a stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cut {
    pub inputs: usize,
    pub nodes: usize,
}

/// One stage, or all of them.
#[derive(Clone, Debug)]
pub struct Part<'a> {
    graph: &'a Graph,
    pub inputs: Range<usize>,
    pub nodes: Range<usize>,
    pub stages: u32,
}

impl Graph {
    pub fn end(&self) -> Cut {
        Cut { inputs: self.inputs.len(), nodes: self.nodes.len() }
    }

    pub fn stages(&self) -> impl Iterator<Item = Part<'_>> {
        let starts = [Cut::default()].into_iter().chain(self.cuts.iter().copied());
        let ends = self.cuts.iter().copied().chain([self.end()]);
        starts.zip(ends).map(|(start, end)| Part {
            graph: self,
            inputs: start.inputs..end.inputs,
            nodes: start.nodes..end.nodes,
            stages: 1,
        })
    }

    pub fn all_stages(&self) -> Part<'_> {
        Part {
            graph: self,
            inputs: 0..self.inputs.len(),
            nodes: 0..self.nodes.len(),
            stages: self.cuts.len() as u32 + 1,
        }
    }
}

impl<'a> Part<'a> {
    pub fn inputs(&self) -> &'a [Value] {
        &self.graph.inputs[self.inputs.clone()]
    }

    pub fn nodes(&self) -> &'a [Node] {
        &self.graph.nodes[self.nodes.clone()]
    }

    pub fn resolved(&self) -> impl Iterator<Item = (&'a Node, Vec<&'a Value>)> + use<'a> {
        self.graph.resolved().take(self.nodes.end).skip(self.nodes.start)
    }

    /// Whether this part includes the last stage.
    pub fn samples(&self) -> bool {
        self.nodes.end == self.graph.nodes.len()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.inputs().iter().filter(|value| value.encoding().is_some()).map(Value::bytes).sum()
    }

    /// The KV bytes of a token that is still within every sliding window. States are not counted.
    pub fn kv_bytes_per_token(&self) -> u64 {
        let caches = self.inputs().iter().filter_map(|value| Some((value, value.retention()?.keeps)));
        let tokens = caches.filter(|(_, keeps)| !keeps.is_state());
        tokens.map(|(value, keeps)| value.bytes().div_ceil(keeps.tokens_per_row().into())).sum()
    }

    /// Without the drafter's. Counted as pairs of a mixer and a feed-forward part, each of which has a norm. One more
    /// norm ends the model.
    pub fn layers(&self) -> f64 {
        let norms = self.nodes().iter().filter(|node| node.operation == Operation::Norm && !node.is_of_the_drafter());
        norms.map(|node| u64::from(node.repeats)).sum::<u64>().saturating_sub(self.samples().into()) as f64 / 2.0
    }
}
