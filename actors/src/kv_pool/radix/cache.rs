//! The tree and its extras, kept in step through every split and eviction.

use super::extras::Extras;
use super::hold::Hold;
use super::tree::{NodeId, Tree};
use crate::protocol::content::Content;

pub struct Cache {
    pub page: u32,
    /// The pages that are neither cached nor in use.
    pub unused: u32,
    pub tree: Tree,
    /// Empty without a second pool.
    pub extras: Extras,
}

impl Cache {
    /// The node at which a content's first `pages` stop matching. A node that continues past that point is split.
    #[inline]
    pub fn follow(&mut self, from: NodeId, content: &Content, pages: u32) -> NodeId {
        let (node, matched) = self.tree.find(from, content, pages);
        if matched < self.tree[node].pages.end { self.split(node, matched) } else { node }
    }

    /// Splits a node at page `at`, and returns the upper part.
    pub fn split(&mut self, node: NodeId, at: u32) -> NodeId {
        let upper = self.tree.split(node, at);
        self.extras.follow_split(upper, node);
        upper
    }

    /// Puts a hold's first `pages` into the tree, and frees the pages that the tree already has. Returns the last node
    /// that was already there, and the node that ends at `pages`.
    #[inline]
    pub fn insert(&mut self, hold: &Hold, content: &Content, pages: u32) -> (NodeId, NodeId) {
        let locked = self.tree[hold.node].pages.end;
        assert!(locked <= pages, "what is published reaches at least to the locked path's end");
        let matched = self.follow(hold.node, content, pages);
        self.tree.touch(matched);
        let had = self.tree[matched].pages.end;
        self.unused += had - locked;
        (matched, if had < pages { self.tree.add_leaf(matched, content, pages) } else { matched })
    }

    /// Moves a hold's locks down its path to `node`. Also locks the extras of the last `extra_pages` pages.
    #[inline]
    pub fn move_locks(&mut self, hold: &mut Hold, node: NodeId, extra_pages: u32) {
        if extra_pages > 0 {
            self.extras.lock(hold.node, hold.extras_from, -1, &self.tree);
            let reach = self.tree[node].pages.end.saturating_sub(extra_pages);
            let covering = self.tree.path(node).take_while(|own| self.tree[*own].pages.end > reach).last();
            let covering = covering.filter(|_| self.extras.are_windows);
            hold.extras_from = covering.map_or(reach, |own| self.tree[own].pages.start);
            self.extras.lock(node, hold.extras_from, 1, &self.tree);
        }
        self.tree.lock(node, std::mem::replace(&mut hold.node, node));
    }

    /// Evicts the oldest leaves until `pages` pages are unused, or no leaf is left.
    #[inline]
    pub fn make_room(&mut self, pages: u32) {
        while self.unused < pages
            && let Some(leaf) = self.tree.oldest_leaf()
        {
            self.delete(leaf);
        }
    }

    /// Evicts the oldest extras until `size` are unused. A leaf is deleted with its extra.
    #[inline]
    pub fn make_room_for_extras(&mut self, size: u32) {
        while self.extras.unused < size
            && let Some(node) = self.extras.oldest_unlocked()
        {
            if self.tree.is_unlocked_leaf(node) { self.delete(node) } else { self.extras.evict(node, &self.tree) }
        }
    }

    fn delete(&mut self, leaf: NodeId) {
        self.extras.evict(leaf, &self.tree);
        self.unused += self.tree.delete(leaf);
    }
}
