//! The second pool. A node's *extra* is a window for each of its pages, or a state at its end. This tracks which nodes
//! have their extra, and how recently each was used.

use super::tree::{NodeId, ROOT, Tree};

#[derive(Clone, Copy, Default)]
struct Extra {
    is_present: bool,
    locks: u32,
    /// The extras that are present form a ring through the root, ordered by age.
    older: NodeId,
    newer: NodeId,
}

/// The counts are in pages for windows, and in slots for states.
pub struct Extras {
    by_node: Vec<Extra>,
    pub are_windows: bool,
    pub unused: u32,
    pub evictable: u32,
}

impl Extras {
    pub fn new(capacity: u32, are_windows: bool) -> Self {
        Self { by_node: vec![Extra::default()], are_windows, unused: capacity, evictable: 0 }
    }

    #[inline]
    pub fn free(&self) -> u32 {
        self.unused + self.evictable
    }

    #[inline]
    pub fn has(&self, node: NodeId) -> bool {
        self.get(node).is_present
    }

    pub fn is_locked(&self, node: NodeId) -> bool {
        self.get(node).locks > 0
    }

    /// Gives a node an extra that is already allocated, and makes it the newest.
    pub fn add(&mut self, node: NodeId, tree: &Tree) {
        self.get_mut(node).is_present = true;
        self.evictable += if self.is_locked(node) { 0 } else { self.size(node, tree) };
        self.link_below(node, ROOT);
    }

    /// Evicts a node's extra, if it has one.
    pub fn evict(&mut self, node: NodeId, tree: &Tree) {
        if self.has(node) {
            self.unlink(node);
            *self.get_mut(node) = Extra::default();
            self.evictable -= self.size(node, tree);
            self.unused += self.size(node, tree);
        }
    }

    /// Makes the extras of `nodes` the newest. The first node's is the newest of all.
    pub fn touch(&mut self, nodes: impl Iterator<Item = NodeId>) {
        let mut above = ROOT;
        for node in nodes {
            if self.has(node) {
                self.unlink(node);
                self.link_below(node, std::mem::replace(&mut above, node));
            }
        }
    }

    pub fn oldest_unlocked(&self) -> Option<NodeId> {
        let ring = std::iter::successors(Some(self.get(ROOT).newer), |node| Some(self.get(*node).newer));
        ring.take_while(|node| *node != ROOT).find(|node| !self.is_locked(*node))
    }

    /// With a `change` of 1, locks the extras of the nodes on a path that end beyond page `from`. With -1, unlocks
    /// them.
    pub fn lock(&mut self, end: NodeId, from: u32, change: i32, tree: &Tree) {
        for node in tree.path(end).take_while(|node| tree[*node].pages.end > from) {
            let evictable = |own: &Self| if own.has(node) && !own.is_locked(node) { own.size(node, tree) } else { 0 };
            self.evictable -= evictable(self);
            self.get_mut(node).locks = self.get(node).locks.checked_add_signed(change).expect("it is unlocked once");
            self.evictable += evictable(self);
        }
    }

    /// Windows are split with their node. A state stays at its end.
    pub fn follow_split(&mut self, upper: NodeId, lower: NodeId) {
        if self.are_windows {
            *self.get_mut(upper) = self.get(lower);
            if self.has(upper) {
                self.link_below(upper, lower);
            }
        }
    }

    fn size(&self, node: NodeId, tree: &Tree) -> u32 {
        if self.are_windows { tree[node].len() } else { 1 }
    }

    /// Links `node` as the next older after `above`. Linking below the root makes it the newest.
    fn link_below(&mut self, node: NodeId, above: NodeId) {
        let older = std::mem::replace(&mut self.get_mut(above).older, node);
        self.get_mut(older).newer = node;
        *self.get_mut(node) = Extra { older, newer: above, ..self.get(node) };
    }

    fn unlink(&mut self, node: NodeId) {
        let Extra { older, newer, .. } = self.get(node);
        self.get_mut(older).newer = newer;
        self.get_mut(newer).older = older;
    }

    #[inline]
    fn get(&self, node: NodeId) -> Extra {
        self.by_node.get(node as usize).copied().unwrap_or_default()
    }

    fn get_mut(&mut self, node: NodeId) -> &mut Extra {
        if node as usize >= self.by_node.len() {
            self.by_node.resize(node as usize + 1, Extra::default());
        }
        &mut self.by_node[node as usize]
    }
}
