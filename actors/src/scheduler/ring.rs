//! A queue of what is planned and not yet delivered. Its places are reused, so that they keep their allocations.

pub struct Ring<T> {
    /// Their number is a power of two, so that indexing needs no division.
    places: Box<[T]>,
    depth: usize,
    pushed: usize,
    popped: usize,
}

impl<T: Default> Ring<T> {
    pub fn new(depth: usize) -> Self {
        Self { places: (0..depth.next_power_of_two()).map(|_| T::default()).collect(), depth, pushed: 0, popped: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.pushed - self.popped
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() == self.depth
    }

    /// The item with `age` older ones before it.
    #[inline]
    pub fn get(&self, age: usize) -> &T {
        debug_assert!(age < self.len());
        &self.places[(self.popped + age) & (self.places.len() - 1)]
    }

    #[inline]
    pub fn get_mut(&mut self, age: usize) -> &mut T {
        debug_assert!(age < self.len());
        &mut self.places[(self.popped + age) & (self.places.len() - 1)]
    }

    /// Adds an item, and returns it to be filled in. It still has the contents of the item that used its place before.
    #[inline]
    pub fn push(&mut self) -> &mut T {
        assert!(!self.is_full(), "no more batches are planned than can be in flight");
        self.pushed += 1;
        self.get_mut(self.len() - 1)
    }

    /// Removes the oldest item, and returns it to be emptied.
    #[inline]
    pub fn pop(&mut self) -> &mut T {
        assert!(!self.is_empty(), "only a planned batch is delivered");
        self.popped += 1;
        &mut self.places[(self.popped - 1) & (self.places.len() - 1)]
    }

    /// Empties the queue, without clearing the items' contents.
    #[inline]
    pub fn forget(&mut self) {
        self.popped = self.pushed;
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.depth);
    }
}
