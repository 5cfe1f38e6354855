//! A *strand* is a stretch of a path in the radix tree. Every node is in exactly one.
//!
//! A conversation adds nodes at every turn, and they all join one strand. So looking up or locking its path takes a
//! step for each strand, and a late turn costs no more than the first.

use smallvec::SmallVec;

pub type NodeId = u32;
pub type StrandId = u32;

#[derive(Default)]
pub struct Strand {
    /// Each is a child of the one before.
    pub nodes: SmallVec<[NodeId; 4]>,
    /// The first node's first page.
    start: u32,
    /// The pages at which locked paths end or leave the strand, ascending, and how many do so at each.
    locks: SmallVec<[(u32, u32); 2]>,
}

impl Strand {
    pub fn new(start: u32) -> Self {
        Self { start, ..Self::default() }
    }

    /// The strand's pages are locked up to this one.
    #[inline]
    pub fn locked_until(&self) -> u32 {
        self.locks.last().map_or(self.start, |(end, _)| *end)
    }

    /// Locks the pages before `end`, and returns how many had no lock.
    #[inline]
    pub fn lock(&mut self, end: u32) -> u32 {
        let before = self.locked_until();
        match self.place_of(end) {
            Ok(place) => self.locks[place].1 += 1,
            Err(place) => self.locks.insert(place, (end, 1)),
        }
        end.saturating_sub(before)
    }

    /// Undoes a `lock`, and returns how many pages are left without one.
    #[inline]
    pub fn unlock(&mut self, end: u32) -> u32 {
        let place = self.place_of(end).expect("a path is unlocked once");
        self.locks[place].1 -= 1;
        if self.locks[place].1 == 0 {
            self.locks.remove(place);
        }
        end.saturating_sub(self.locked_until())
    }

    #[inline]
    fn place_of(&self, end: u32) -> Result<usize, usize> {
        self.locks.binary_search_by_key(&end, |(end, _)| *end)
    }
}
