//! A slab with generational keys, whose memory grows with the live values only.

use std::ops::{Index, IndexMut};

/// Identifies one value. After that value is removed the key finds nothing, even if its slot is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u64);

/// The slot is the upper half and the generation the lower, so that a key is copied and compared as one word.
impl Key {
    #[inline]
    fn new(slot: u32, generation: u32) -> Self {
        Self(u64::from(slot) << 32 | u64::from(generation))
    }

    #[inline]
    fn slot(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline]
    fn generation(self) -> u32 {
        self.0 as u32
    }
}

#[derive(Debug)]
pub struct Slab<T> {
    slots: Vec<(u32, Option<T>)>,
    vacant: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Slab<T> {
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value is made once it has a place, so that a large one is written there and not copied.
    #[inline(always)]
    pub fn insert(&mut self, make: impl FnOnce() -> T) -> Key {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() as u32 - 1
        });
        let (generation, place) = &mut self.slots[slot as usize];
        assert!(place.is_none(), "a vacant slot has no occupant");
        *place = Some(make());
        Key::new(slot, *generation)
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (generation, place) = &mut self.slots[key.slot()];
        place.as_mut().filter(|_| *generation == key.generation())
    }

    #[inline]
    pub fn contains(&self, key: Key) -> bool {
        self.slots[key.slot()].0 == key.generation()
    }

    #[inline]
    pub fn prefetch(&self, key: Key) {
        crate::prefetch(&self.slots[key.slot()]);
    }

    #[inline]
    pub fn remove(&mut self, key: Key) -> T {
        assert!(self.contains(key), "removed twice");
        let (generation, place) = &mut self.slots[key.slot()];
        *generation = generation.wrapping_add(1);
        self.vacant.push(key.slot() as u32);
        place.take().expect("a current key has an occupant")
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        (0..)
            .zip(&self.slots)
            .filter_map(|(slot, (generation, place))| place.as_ref().map(|_| Key::new(slot, *generation)))
    }
}

impl<T> Index<Key> for Slab<T> {
    type Output = T;
    #[inline]
    fn index(&self, key: Key) -> &T {
        debug_assert!(self.contains(key));
        self.slots[key.slot()].1.as_ref().expect("a current key has an occupant")
    }
}

impl<T> IndexMut<Key> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        debug_assert!(self.contains(key));
        self.slots[key.slot()].1.as_mut().expect("a current key has an occupant")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_key_does_not_reach_the_next_occupant() {
        let mut slab = Slab::default();
        let old = slab.insert(|| "old");
        assert_eq!(slab.remove(old), "old");
        let new = slab.insert(|| "new");
        assert_eq!((slab.get_mut(old), new.slot()), (None, old.slot()));
        assert_eq!((slab[new], slab.keys().collect::<Vec<_>>()), ("new", vec![new]));
    }
}
