//! Sliding-window layers. Each page of the full layers has a twin for them, until it is retired or evicted.

use super::cache::Cache;
use super::hold::Hold;
use super::tree::{NodeId, ROOT};
use crate::protocol::content::Content;

/// A decode retires pages only when it has this many tokens to retire.
const RETIREMENT_INTERVAL: u32 = 128;

#[derive(Clone, Copy)]
pub struct Windows {
    pub tokens: u32,
    /// The window in pages, rounded up.
    pub pages: u32,
    /// The tokens that a sequence keeps when it retires windows.
    pub kept: u32,
}

impl Windows {
    /// The last node of a path with a whole window before its end. That window becomes the newest.
    pub fn resume_at(self, end: NodeId, cache: &mut Cache) -> NodeId {
        let mut best = end;
        for node in cache.tree.path(end) {
            if cache.tree[best].pages.end - cache.tree[node].pages.end >= self.pages {
                break;
            }
            if !cache.extras.has(node) {
                best = cache.tree[node].parent;
            }
        }
        self.touch(best, cache);
        best
    }

    /// Caches a hold's first `pages`, with the windows that it still has.
    pub fn insert(self, hold: &mut Hold, content: &Content, pages: u32, cache: &mut Cache) {
        let owned = self.first_owned(hold, cache);
        let (matched, end) = cache.insert(hold, content, pages);
        cache.extras.unused += pages.saturating_sub(owned);
        let lacking = cache.tree.path(end).take_while(|node| cache.tree[*node].pages.end > owned);
        let lacking: Vec<_> = lacking.filter(|node| !cache.extras.has(*node)).collect();
        for node in lacking.into_iter().rev() {
            if cache.tree[node].pages.start < owned {
                cache.split(node, owned);
            }
            cache.extras.unused -= cache.tree[node].len();
            // A new leaf is cut to one window, so that locking it locks no more than that.
            if node == end && end != matched && cache.tree[node].len() > self.pages {
                let upper = cache.split(node, pages - self.pages);
                cache.extras.add(upper, &cache.tree);
            }
            cache.extras.add(node, &cache.tree);
        }
        self.touch(end, cache);
        cache.move_locks(hold, end, self.pages);
    }

    /// Frees a hold's own windows that no token from `processed` on can need.
    pub fn retire(self, hold: &mut Hold, processed: u32, cache: &mut Cache) {
        if processed > hold.retired + self.tokens {
            let owned = self.first_owned(hold, cache);
            let needed = owned.max(processed.saturating_sub(self.kept) / cache.page);
            cache.extras.unused += needed - owned;
            self.set_retired(hold, needed * cache.page);
        }
    }

    pub fn set_retired(self, hold: &mut Hold, tokens: u32) {
        (hold.retired, hold.expiry) = (tokens, tokens + self.tokens + RETIREMENT_INTERVAL);
    }

    /// The page from which a hold has windows of its own.
    pub fn first_owned(self, hold: &Hold, cache: &Cache) -> u32 {
        cache.tree[hold.node].pages.end.max(hold.retired / cache.page)
    }

    fn touch(self, end: NodeId, Cache { tree, extras, .. }: &mut Cache) {
        if end != ROOT {
            extras.touch(tree.path(end).take_while(|node| tree[end].pages.end - tree[*node].pages.end <= self.pages));
        }
    }
}
