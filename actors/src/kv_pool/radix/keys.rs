//! The identities of a run of pages.

use std::ops::Range;

use smallvec::SmallVec;

use crate::protocol::content::Content;

/// The key and the end of each extent. A key identifies all tokens before it too, so two runs that agree on a page
/// agree on every earlier one.
#[derive(Default)]
pub struct Keys(SmallVec<[(u64, u32); 2]>);

impl Keys {
    pub fn of(content: &Content, pages: Range<u32>) -> Self {
        Self(content.extents(pages, 1).map(|(key, pages)| (key, pages.end)).collect())
    }

    pub fn first(&self) -> u64 {
        self.0[0].0
    }

    /// The keys and pages of a run that begins at page `start`.
    pub fn extents(&self, mut start: u32) -> impl Iterator<Item = (u64, Range<u32>)> {
        self.0.iter().map(move |&(key, end)| (key, std::mem::replace(&mut start, end)..end))
    }

    /// The end of the last of `pages` on which these keys match `content`. The first page must match.
    #[inline]
    pub fn agree_until(&self, content: &Content, pages: Range<u32>) -> u32 {
        if self.0[self.place_of(pages.end - 1)].0 == content.extent_of(pages.end - 1, 1).0 {
            return pages.end;
        }
        let mut agreed = pages.start;
        for (&(own, end), (key, theirs)) in self.0.iter().zip(content.extents(pages, 1)) {
            if own != key {
                break;
            }
            agreed = end.min(theirs.end);
            if end != theirs.end {
                break;
            }
        }
        agreed
    }

    /// Removes and returns the keys before page `at`, which is within the run.
    pub fn split_before(&mut self, at: u32) -> Self {
        let last = self.place_of(at - 1);
        let mut before = Self(SmallVec::from_slice(&self.0[..=last]));
        let whole = last + usize::from(std::mem::replace(&mut before.0[last].1, at) == at);
        self.0.drain(..whole);
        before
    }

    #[inline]
    fn place_of(&self, page: u32) -> usize {
        self.0.partition_point(|(_, end)| *end <= page)
    }
}
