//! One radix tree of all prompts. A node's *holders* are the replicas that were sent its text. One of them is its
//! *owner*.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::protocol::ReplicaId;

pub type NodeId = u32;
const ROOT: NodeId = NodeId::MAX;

/// The tokens up to `end` that follow the segment before.
#[derive(Clone, Copy)]
pub struct Segment {
    pub key: u64,
    pub end: u32,
}

#[derive(Clone, Copy)]
struct Holder {
    replica: ReplicaId,
    /// How many of the node's children have this replica as a holder too.
    children: u32,
    /// When it was last sent a prompt that ends in the node. Zero if never.
    stamp: u64,
}

struct Node {
    parent: NodeId,
    /// The position of its first token.
    start: u32,
    text: SmallVec<[Segment; 1]>,
    /// In order of replica. Empty in a deleted node.
    holders: SmallVec<[Holder; 1]>,
    owner: ReplicaId,
    /// The latest descendant to start in the same segment as this node, so that a conversation's turns can be skipped.
    /// It may have been deleted or split since.
    shortcut: Option<NodeId>,
}

impl Node {
    fn end(&self) -> u32 {
        self.text[self.text.len() - 1].end
    }

    fn tokens(&self) -> u64 {
        (self.end() - self.start).into()
    }

    fn place_of(&self, replica: ReplicaId) -> Result<usize, usize> {
        self.holders.binary_search_by_key(&replica, |holder| holder.replica)
    }

    /// The position at which `rest` diverges from the node's text. Their first tokens must be equal.
    fn common_end(&self, rest: &[Segment]) -> u32 {
        let mut end = self.start;
        for (own, other) in self.text.iter().zip(rest).take_while(|(own, other)| own.key == other.key) {
            end = own.end.min(other.end);
            if own.end != other.end {
                break;
            }
        }
        end
    }
}

#[derive(Default)]
pub struct Tree {
    nodes: Vec<Node>,
    vacant: Vec<NodeId>,
    /// Each node by its parent and its first key.
    children: FxHashMap<(NodeId, u64), NodeId>,
    /// For each replica, the tokens of the nodes of which it is a holder.
    tokens: Vec<u64>,
    inserts: u64,
}

/// The segments from a position on.
fn from(text: &[Segment], position: u32) -> &[Segment] {
    &text[text.partition_point(|segment| segment.end <= position)..]
}

impl Tree {
    /// The node in which the prompt's longest known prefix ends, and that prefix's tokens.
    pub fn longest_match(&self, mut prompt: &[Segment]) -> Option<(NodeId, u32)> {
        let (mut id, mut matched) = (ROOT, 0);
        while let Some(child) = prompt.first().and_then(|first| Some(self.skip(self.child(id, first)?, first))) {
            (id, matched) = (child, self.node(child).common_end(prompt));
            prompt = if matched < self.node(child).end() { &[] } else { from(prompt, matched) };
        }
        (id != ROOT).then_some((id, matched))
    }

    /// If the node was evicted for its owner, the first holder becomes the owner.
    pub fn owner(&mut self, id: NodeId) -> ReplicaId {
        let node = self.node_mut(id);
        if node.place_of(node.owner).is_err() {
            node.owner = node.holders[0].replica;
        }
        node.owner
    }

    pub fn holders(&self, id: NodeId) -> impl Iterator<Item = ReplicaId> {
        self.node(id).holders.iter().map(|holder| holder.replica)
    }

    pub fn insert(&mut self, mut prompt: &[Segment], replica: ReplicaId) {
        self.tokens.resize(self.tokens.len().max(replica.index() + 1), 0);
        // `entry` is the first node of the path that starts in the current segment.
        let (mut id, mut position, mut entry) = (ROOT, 0, None);
        while let Some(first) = prompt.first() {
            let child = self.child(id, first);
            let further = child.map(|child| self.skip(child, first));
            id = match further {
                Some(next) => self.head_of(next, self.node(next).common_end(prompt)),
                None => self.add(Node {
                    parent: id,
                    start: position,
                    text: prompt.into(),
                    holders: smallvec![],
                    owner: replica,
                    shortcut: None,
                }),
            };
            entry =
                entry.filter(|entry| self.node(*entry).text[0].key == first.key).or(child.filter(|_| child != further));
            match entry {
                Some(entry) => self.node_mut(entry).shortcut = Some(id),
                None => entry = Some(id),
            }
            position = self.node(id).end();
            prompt = from(prompt, position);
        }
        self.add_holder(id, replica);
        self.inserts += 1;
        let stamp = self.inserts;
        self.holder(id, replica).into_iter().for_each(|holder| holder.stamp = stamp);
    }

    /// Evicts until each replica has at most `most_tokens` tokens.
    pub fn evict(&mut self, most_tokens: u64) {
        self.shrink(|_| most_tokens);
    }

    pub fn forget(&mut self, replica: ReplicaId) {
        self.shrink(|own| if own == replica { 0 } else { u64::MAX });
    }

    /// A replica over its limit loses its own leaves, the one with the lowest stamp first.
    fn shrink(&mut self, most_tokens: impl Fn(ReplicaId) -> u64) {
        let is_over = |tokens: &[u64], replica: ReplicaId| tokens[replica.index()] > most_tokens(replica);
        if !(0..self.tokens.len()).any(|replica| is_over(&self.tokens, ReplicaId(replica as u16))) {
            return;
        }
        let mut ends = BinaryHeap::new();
        for (id, node) in (0..).zip(&self.nodes) {
            let own = node.holders.iter().filter(|own| own.children == 0 && is_over(&self.tokens, own.replica));
            ends.extend(own.map(|own| Reverse((own.stamp, own.replica, id))));
        }
        while let Some(Reverse((_, replica, id))) = ends.pop() {
            if is_over(&self.tokens, replica) {
                let parent = self.remove_holder(id, replica);
                if let Some(holder) = self.holder(parent, replica) {
                    holder.children -= 1;
                    ends.extend((holder.children == 0).then_some(Reverse((holder.stamp, replica, parent))));
                }
            }
        }
    }

    fn child(&self, id: NodeId, next: &Segment) -> Option<NodeId> {
        self.children.get(&(id, next.key)).copied()
    }

    /// A node that starts within `segment`, as node `id` does, and is as far down as is known.
    fn skip(&self, id: NodeId, segment: &Segment) -> NodeId {
        let is_on_path = |far: &NodeId| {
            let Node { start, text, holders, .. } = self.node(*far);
            !holders.is_empty() && text[0].key == segment.key && (self.node(id).start..segment.end).contains(start)
        };
        self.node(id).shortcut.filter(is_on_path).unwrap_or(id)
    }

    /// Makes a replica a holder of a node and of its ancestors.
    fn add_holder(&mut self, mut id: NodeId, replica: ReplicaId) {
        let mut children = 0;
        while let Some(node) = self.nodes.get_mut(id as usize) {
            match node.place_of(replica) {
                Ok(place) => return node.holders[place].children += children,
                Err(place) => node.holders.insert(place, Holder { replica, children, stamp: 0 }),
            }
            self.tokens[replica.index()] += node.tokens();
            (id, children) = (node.parent, 1);
        }
    }

    /// Removes a replica from a node's holders, and returns the node's parent.
    fn remove_holder(&mut self, id: NodeId, replica: ReplicaId) -> NodeId {
        let node = &mut self.nodes[id as usize];
        node.holders.retain(|holder| holder.replica != replica);
        self.tokens[replica.index()] -= node.tokens();
        if node.holders.is_empty() {
            self.children.remove(&(node.parent, node.text[0].key));
            self.vacant.push(id);
        }
        node.parent
    }

    /// The node with this node's text up to `end`. If the text is longer, splits it. Both halves keep the holders and
    /// the owner.
    fn head_of(&mut self, id: NodeId, end: u32) -> NodeId {
        let node = self.node_mut(id);
        if node.end() == end {
            return id;
        }
        let (rest, last) = (from(&node.text, end).into(), node.text.partition_point(|segment| segment.end < end));
        let mut text = std::mem::replace(&mut node.text, rest);
        text.truncate(last + 1);
        text[last].end = end;
        let holders = node.holders.iter().map(|holder| Holder { children: 1, ..*holder }).collect();
        let head = Node { text, holders, start: std::mem::replace(&mut node.start, end), ..*node };
        let (key, head) = (node.text[0].key, self.add(head));
        self.node_mut(id).parent = head;
        self.children.insert((head, key), id);
        head
    }

    fn add(&mut self, node: Node) -> NodeId {
        let id = self.vacant.pop().unwrap_or(self.nodes.len() as NodeId);
        self.children.insert((node.parent, node.text[0].key), id);
        match self.nodes.get_mut(id as usize) {
            Some(place) => *place = node,
            None => self.nodes.push(node),
        }
        id
    }

    /// None at the root.
    fn holder(&mut self, id: NodeId, replica: ReplicaId) -> Option<&mut Holder> {
        let node = self.nodes.get_mut(id as usize)?;
        let place = node.place_of(replica).expect("a node's holder is a holder of its parent");
        Some(&mut node.holders[place])
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }
}
