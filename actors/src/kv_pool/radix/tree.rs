//! The radix tree: runs of cached pages with their ages and locks. Nodes split and never merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Index, Range};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::keys::Keys;
pub use super::strand::NodeId;
use super::strand::{Strand, StrandId};
use crate::protocol::CacheChange;
use crate::protocol::content::Content;

pub const ROOT: NodeId = 0;
/// A new leaf takes over its parent's strand if that has at most this many more nodes: the end of the previous turn's
/// prompt, and an answer that the next prompt does not repeat.
const LONGEST_DEAD_END: usize = 3;

#[derive(Default)]
pub struct Node {
    pub parent: NodeId,
    pub pages: Range<u32>,
    pub children: u32,
    strand: StrandId,
    /// A larger value is newer. Only a leaf's is up to date.
    age: u64,
    /// When a path that ends in this node was last touched. The parent learns of that when this node is deleted.
    touched: u64,
    /// Whether its id is in `candidates`.
    is_listed: bool,
    keys: Keys,
}

impl Node {
    #[inline]
    pub fn len(&self) -> u32 {
        self.pages.end - self.pages.start
    }
}

pub struct Tree {
    nodes: Vec<Node>,
    vacant: Vec<NodeId>,
    /// The first is the root's, and has no other node.
    strands: Vec<Strand>,
    vacant_strands: Vec<StrandId>,
    /// Each node by the identity of its first page, which also determines its parent.
    by_first_page: FxHashMap<(u64, u32), NodeId>,
    /// Every unlocked leaf, under an age that may be out of date. Also has nodes that were unlocked leaves earlier.
    candidates: BinaryHeap<Reverse<(u64, NodeId)>>,
    clock: u64,
    /// The pages of unlocked nodes.
    pub evictable: u32,
    /// None unless something reads the changes.
    pub journal: Option<Vec<CacheChange>>,
}

impl Tree {
    pub fn new(keep_journal: bool) -> Self {
        let (vacant, vacant_strands, by_first_page, candidates, clock, evictable) = Default::default();
        let (nodes, strands, journal) = (vec![Node::default()], vec![Strand::default()], keep_journal.then(Vec::new));
        Self { nodes, vacant, strands, vacant_strands, by_first_page, candidates, clock, evictable, journal }
    }

    /// From a node up to the root's child.
    #[inline]
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| Some(self[*node].parent)).take_while(|node| *node != ROOT)
    }

    /// Follows a content's first `pages`, starting from a node that it matches. Returns the node with the last matching
    /// page, and how many pages match.
    #[inline]
    pub fn find(&self, mut node: NodeId, content: &Content, pages: u32) -> (NodeId, u32) {
        let mut matched = self[node].pages.end;
        while matched < pages && matched == self[node].pages.end && self[node].children > 0 {
            let Some(&child) = self.by_first_page.get(&(content.extent_of(matched, 1).0, matched)) else { break };
            node = self.last_match_in_strand(child, content, pages);
            let Node { keys, pages: own, .. } = &self[node];
            matched = keys.agree_until(content, own.start..own.end.min(pages));
        }
        (node, matched)
    }

    /// Gives the pages before `at` to a new parent, which it returns. The remainder becomes the newest node.
    pub fn split(&mut self, node: NodeId, at: u32) -> NodeId {
        self.clock += 2;
        let lower = &mut self.nodes[node as usize];
        let (keys, start) = (lower.keys.split_before(at), std::mem::replace(&mut lower.pages.start, at));
        lower.age = self.clock;
        self.by_first_page.insert((lower.keys.first(), at), node);
        let (parent, strand, age) = (lower.parent, lower.strand, self.clock - 1);
        let upper = self.place(Node { parent, pages: start..at, children: 1, strand, age, keys, ..Node::default() });
        self.nodes[node as usize].parent = upper;
        let nodes = &mut self.strands[strand as usize].nodes;
        nodes.insert(nodes.iter().rposition(|own| *own == node).expect("a node is in its strand"), upper);
        upper
    }

    /// Adds a content's pages from a node's end to `end`, as the newest node.
    pub fn add_leaf(&mut self, parent: NodeId, content: &Content, end: u32) -> NodeId {
        let pages = self[parent].pages.end..end;
        let keys = Keys::of(content, pages.clone());
        if let Some(journal) = &mut self.journal {
            let stored = |(key, blocks)| CacheChange::Stored { group: 0, key, blocks, labels: content.labels.clone() };
            journal.extend(keys.extents(pages.start).map(stored));
        }
        self.nodes[parent as usize].children += 1;
        (self.clock, self.evictable) = (self.clock + 1, self.evictable + (end - pages.start));
        let strand = self.strand_below(parent);
        let leaf = self.place(Node { parent, pages, strand, age: self.clock, keys, ..Node::default() });
        self.strands[strand as usize].nodes.push(leaf);
        self.list(leaf);
        leaf
    }

    /// Makes a path the newest. Its nodes need no order among themselves, as only one at a time can be a leaf.
    #[inline]
    pub fn touch(&mut self, end: NodeId) {
        self.clock += 1;
        let node = &mut self.nodes[end as usize];
        (node.age, node.touched) = (self.clock, self.clock);
    }

    /// Extends a lock on the path to `from`, so that it covers the path to its descendant `node`.
    #[inline]
    pub fn lock(&mut self, mut node: NodeId, from: NodeId) {
        while node != ROOT {
            let (own, earlier) = (&self.nodes[node as usize], &self.nodes[from as usize]);
            let strand = &mut self.strands[own.strand as usize];
            self.evictable -= strand.lock(own.pages.end);
            if own.strand == earlier.strand {
                return self.evictable += strand.unlock(earlier.pages.end);
            }
            node = self.nodes[strand.nodes[0] as usize].parent;
        }
    }

    #[inline]
    pub fn unlock(&mut self, end: NodeId) {
        let mut node = end;
        while node != ROOT {
            let own = &self.nodes[node as usize];
            let strand = &mut self.strands[own.strand as usize];
            self.evictable += strand.unlock(own.pages.end);
            node = self.nodes[strand.nodes[0] as usize].parent;
        }
        self.list(end);
    }

    /// The root and deleted nodes have no pages.
    #[inline]
    pub fn is_unlocked_leaf(&self, node: NodeId) -> bool {
        let Node { children, pages, strand, .. } = &self[node];
        *children == 0 && !pages.is_empty() && self.strands[*strand as usize].locked_until() <= pages.start
    }

    pub fn oldest_leaf(&mut self) -> Option<NodeId> {
        loop {
            let Reverse((age, node)) = self.candidates.pop()?;
            self.nodes[node as usize].is_listed = false;
            if self.is_unlocked_leaf(node) && self[node].age == age {
                return Some(node);
            }
            self.list(node);
        }
    }

    /// Deletes an unlocked leaf, and returns its number of pages.
    pub fn delete(&mut self, leaf: NodeId) -> u32 {
        assert!(self.is_unlocked_leaf(leaf), "only an unlocked leaf is evicted");
        let own = &mut self.nodes[leaf as usize];
        let (strand, touched) = (own.strand, own.touched);
        let (parent, keys, pages) = (own.parent, std::mem::take(&mut own.keys), std::mem::take(&mut own.pages));
        self.by_first_page.remove(&(keys.first(), pages.start));
        if let Some(journal) = &mut self.journal {
            let before = journal.len();
            journal.extend(keys.extents(pages.start).map(|(key, blocks)| CacheChange::Removed { key, blocks }));
            journal[before..].reverse();
        }
        self.vacant.push(leaf);
        let nodes = &mut self.strands[strand as usize].nodes;
        assert_eq!(nodes.pop(), Some(leaf), "a leaf ends its strand");
        self.vacant_strands.extend(nodes.is_empty().then_some(strand));
        let above = &mut self.nodes[parent as usize];
        above.children -= 1;
        (above.age, above.touched) = (above.age.max(touched), above.touched.max(touched));
        self.list(parent);
        self.evictable -= pages.end - pages.start;
        pages.end - pages.start
    }

    /// The last node in the strand of `node` whose first page is among a content's first `pages`, as that of `node` is.
    #[inline]
    fn last_match_in_strand(&self, node: NodeId, content: &Content, pages: u32) -> NodeId {
        let matches = |other: &NodeId| {
            let Node { pages: Range { start, .. }, keys, .. } = &self[*other];
            *start <= self[node].pages.start || (*start < pages && keys.first() == content.extent_of(*start, 1).0)
        };
        let nodes = &self.strands[self[node].strand as usize].nodes;
        nodes[nodes.partition_point(matches) - 1]
    }

    /// The strand for a new leaf.
    fn strand_below(&mut self, parent: NodeId) -> StrandId {
        let (own, end) = (self[parent].strand, self[parent].pages.end);
        let strand = &mut self.strands[own as usize];
        let below = strand.nodes.iter().rev().take(LONGEST_DEAD_END + 1).position(|node| *node == parent);
        let Some(below) = below.filter(|_| strand.locked_until() <= end) else { return self.add_strand(end) };
        if below > 0 {
            let dead_end: SmallVec<_> = strand.nodes.drain(strand.nodes.len() - below..).collect();
            let other = self.add_strand(end);
            dead_end.iter().for_each(|node| self.nodes[*node as usize].strand = other);
            self.strands[other as usize].nodes = dead_end;
        }
        own
    }

    fn add_strand(&mut self, start: u32) -> StrandId {
        let id = self.vacant_strands.pop().unwrap_or_else(|| {
            self.strands.push(Strand::default());
            self.strands.len() as StrandId - 1
        });
        self.strands[id as usize] = Strand::new(start);
        id
    }

    #[inline]
    fn list(&mut self, node: NodeId) {
        if self.is_unlocked_leaf(node) && !std::mem::replace(&mut self.nodes[node as usize].is_listed, true) {
            self.candidates.push(Reverse((self[node].age, node)));
        }
    }

    fn place(&mut self, node: Node) -> NodeId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() as NodeId - 1
        });
        self.by_first_page.insert((node.keys.first(), node.pages.start), id);
        // The id may still be in `candidates`, under an age older than any future one.
        self.nodes[id as usize] = Node { is_listed: self[id].is_listed, ..node };
        id
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;
    #[inline]
    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node as usize]
    }
}
