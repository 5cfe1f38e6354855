//! A priority queue for keys that mostly come in ascending order, as arrivals and timeouts do.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

/// Gives up the value with the smallest key. A value that comes in order takes O(1), and any other O(log n). Values
/// with equal keys leave in no particular order.
pub struct MinQueue<K, V> {
    in_order: VecDeque<Item<K, V>>,
    others: BinaryHeap<Item<K, V>>,
    /// The smallest key in either.
    min: Option<K>,
}

struct Item<K, V>(K, V);

impl<K: Ord, V> Default for MinQueue<K, V> {
    fn default() -> Self {
        Self { in_order: VecDeque::new(), others: BinaryHeap::new(), min: None }
    }
}

impl<K: Copy + Ord, V> MinQueue<K, V> {
    #[inline]
    pub fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.min.is_none()
    }

    #[inline]
    pub fn min(&self) -> Option<K> {
        self.min
    }

    /// The value that `pop` would return.
    #[inline]
    pub fn peek(&self) -> Option<&V> {
        self.min?;
        let item = if self.is_next_in_order() { self.in_order.front() } else { self.others.peek() };
        item.map(|Item(_, value)| value)
    }

    #[inline(always)]
    pub fn push(&mut self, key: K, value: V) {
        self.min = Some(self.min.map_or(key, |min| min.min(key)));
        match self.in_order.back() {
            Some(Item(last, _)) if key < *last => self.others.push(Item(key, value)),
            _ => self.in_order.push_back(Item(key, value)),
        }
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<(K, V)> {
        let Item(key, value) = if self.is_next_in_order() { self.in_order.pop_front() } else { self.others.pop() }?;
        self.find_min();
        Some((key, value))
    }

    pub fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.in_order.retain(|Item(_, value)| keep(value));
        self.others.retain(|Item(_, value)| keep(value));
        self.find_min();
    }

    /// In no particular order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.in_order.iter().chain(&self.others).map(|Item(_, value)| value)
    }

    #[inline]
    fn is_next_in_order(&self) -> bool {
        self.others.peek().is_none_or(|Item(key, _)| Some(*key) != self.min)
    }

    #[inline]
    fn find_min(&mut self) {
        self.min = match (self.in_order.front(), self.others.peek()) {
            (Some(Item(one, _)), Some(Item(other, _))) => Some(*one.min(other)),
            (one, other) => one.or(other).map(|Item(key, _)| *key),
        };
    }
}

/// Reversed, because the standard heap gives up its largest first.
impl<K: Ord, V> Ord for Item<K, V> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.cmp(&self.0)
    }
}

impl<K: Ord, V> PartialOrd for Item<K, V> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<K: Ord, V> PartialEq for Item<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K: Ord, V> Eq for Item<K, V> {}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Stream;

    #[test]
    fn agrees_with_a_sorted_set() {
        let (mut queue, mut sorted, mut random) = (MinQueue::default(), BTreeSet::new(), Stream::new(1, "test"));
        for number in 0..5000 {
            match random.below(100) {
                0..55 => {
                    let key = number + random.below(8);
                    queue.push(key, number);
                    sorted.insert((key, number));
                }
                55..99 => {
                    let (min, next) = (queue.min(), queue.peek().copied());
                    assert_eq!(queue.pop(), min.zip(next));
                    assert!(min.zip(next).is_none_or(|item| sorted.remove(&item)));
                }
                _ => {
                    queue.retain(|value| value % 3 > 0);
                    sorted.retain(|(_, value)| value % 3 > 0);
                }
            }
            assert_eq!(queue.min(), sorted.first().map(|(key, _)| *key));
            assert_eq!((queue.len(), queue.is_empty()), (sorted.len(), sorted.is_empty()));
            assert_eq!(queue.values().sum::<u64>(), sorted.iter().map(|(_, value)| value).sum::<u64>());
        }
    }
}
