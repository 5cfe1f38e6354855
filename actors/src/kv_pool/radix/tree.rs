//! The radix tree: runs of cached pages with their ages and locks. Nodes split and never merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Index, Range};

use rustc_hash::FxHashMap;

use super::keys::Keys;
use crate::protocol::CacheChange;
use crate::protocol::content::Content;

pub type NodeId = u32;
pub const ROOT: NodeId = 0;

#[derive(Default)]
pub struct Node {
    pub parent: NodeId,
    pub pages: Range<u32>,
    pub children: u32,
    /// The number of sequences whose paths lead through this node.
    locks: u32,
    /// A larger value is newer.
    age: u64,
    /// Whether its id is in `candidates`.
    is_listed: bool,
    keys: Keys,
}

impl Node {
    #[inline]
    pub fn len(&self) -> u32 {
        self.pages.end - self.pages.start
    }

    /// The root and deleted nodes have no pages.
    #[inline]
    pub fn is_unlocked_leaf(&self) -> bool {
        self.children == 0 && self.locks == 0 && !self.pages.is_empty()
    }
}

pub struct Tree {
    nodes: Vec<Node>,
    vacant: Vec<NodeId>,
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
        let (vacant, by_first_page, candidates, clock, evictable) = Default::default();
        let (nodes, journal) = (vec![Node::default()], keep_journal.then(Vec::new));
        Self { nodes, vacant, by_first_page, candidates, clock, evictable, journal }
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
            let Node { keys, pages: own, .. } = &self[child];
            (node, matched) = (child, keys.agree_until(content, matched..own.end.min(pages)));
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
        let (parent, locks, age) = (lower.parent, lower.locks, self.clock - 1);
        let upper = self.place(Node { parent, pages: start..at, children: 1, locks, age, is_listed: false, keys });
        self.nodes[node as usize].parent = upper;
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
        let leaf = self.place(Node { parent, pages, age: self.clock, keys, ..Node::default() });
        self.list(leaf);
        leaf
    }

    /// Makes a path the newest. Its nodes need no order among themselves, as only one at a time can be a leaf.
    #[inline]
    pub fn touch(&mut self, mut node: NodeId) {
        self.clock += 1;
        while node != ROOT {
            self.nodes[node as usize].age = self.clock;
            node = self[node].parent;
        }
    }

    /// Locks the path from a node up to its ancestor `until`, which is not locked.
    #[inline]
    pub fn lock(&mut self, mut node: NodeId, until: NodeId) {
        while node != until {
            let own = &mut self.nodes[node as usize];
            self.evictable -= if own.locks == 0 { own.len() } else { 0 };
            (own.locks, node) = (own.locks + 1, own.parent);
        }
    }

    #[inline]
    pub fn unlock(&mut self, end: NodeId) {
        let mut node = end;
        while node != ROOT {
            let own = &mut self.nodes[node as usize];
            (own.locks, node) = (own.locks.checked_sub(1).expect("a path is unlocked once"), own.parent);
            self.evictable += if own.locks == 0 { own.len() } else { 0 };
        }
        self.list(end);
    }

    pub fn oldest_leaf(&mut self) -> Option<NodeId> {
        loop {
            let Reverse((age, node)) = self.candidates.pop()?;
            self.nodes[node as usize].is_listed = false;
            if self[node].is_unlocked_leaf() && self[node].age == age {
                return Some(node);
            }
            self.list(node);
        }
    }

    /// Deletes an unlocked leaf, and returns its number of pages.
    pub fn delete(&mut self, leaf: NodeId) -> u32 {
        let own = &mut self.nodes[leaf as usize];
        assert!(own.is_unlocked_leaf(), "only an unlocked leaf is evicted");
        let (parent, keys, pages) = (own.parent, std::mem::take(&mut own.keys), std::mem::take(&mut own.pages));
        self.by_first_page.remove(&(keys.first(), pages.start));
        if let Some(journal) = &mut self.journal {
            let before = journal.len();
            journal.extend(keys.extents(pages.start).map(|(key, blocks)| CacheChange::Removed { key, blocks }));
            journal[before..].reverse();
        }
        self.vacant.push(leaf);
        self.nodes[parent as usize].children -= 1;
        self.list(parent);
        self.evictable -= pages.end - pages.start;
        pages.end - pages.start
    }

    #[inline]
    fn list(&mut self, node: NodeId) {
        let own = &mut self.nodes[node as usize];
        if own.is_unlocked_leaf() && !std::mem::replace(&mut own.is_listed, true) {
            self.candidates.push(Reverse((own.age, node)));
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
