//! The smallest of many values that keep changing, such as every replica's next alarm or its load.

/// A tournament tree: changing a value is O(log n), and leaves no stale entry behind.
#[derive(Clone, Debug)]
pub struct MinTree {
    /// Each node is the smallest value below it. Node `n` is half `n % 2` of pair `n / 2`, so siblings lie together.
    /// The root is node 1, and the leaves fill the second half.
    pairs: Vec<[u64; 2]>,
}

/// Where the smallest value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Winner {
    /// The lowest index, if several have the smallest value.
    pub index: usize,
    pub is_tied: bool,
}

/// Marks an empty leaf. It must be larger than every value, so `u64::MAX` itself is stored as one less.
const ABSENT: u64 = u64::MAX;

impl Default for MinTree {
    fn default() -> Self {
        Self { pairs: vec![[ABSENT; 2]] }
    }
}

impl MinTree {
    #[inline]
    pub fn min(&self) -> Option<u64> {
        Some(self.pairs[0][1]).filter(|root| *root != ABSENT)
    }

    /// Meaningful only if there is a `min`.
    #[inline]
    pub fn winner(&self) -> Winner {
        let (mut node, mut is_tied) = (1, false);
        while let Some([left, right]) = self.pairs.get(node) {
            is_tied |= left == right;
            node = 2 * node + usize::from(right < left);
        }
        Winner { index: node - self.pairs.len(), is_tied }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        self.pairs.as_flattened().get(self.pairs.len() + index).copied().filter(|value| *value != ABSENT)
    }

    /// Shows the index of every value up to `most`, in ascending order of index.
    pub fn each_up_to(&self, most: u64, mut show: impl FnMut(usize)) {
        let (nodes, most, mut node) = (self.pairs.as_flattened(), most.min(ABSENT - 1), 1);
        while node > 0 {
            if nodes[node] <= most && node < self.pairs.len() {
                node *= 2;
                continue;
            }
            if nodes[node] <= most {
                show(node - self.pairs.len());
            }
            // Up for as long as it is a right child, and then to the right. Past the root there is no node.
            node >>= node.trailing_ones();
            node += usize::from(node > 0);
        }
    }

    #[inline]
    pub fn set(&mut self, index: usize, value: Option<u64>) {
        if index >= self.pairs.len() {
            self.grow(index + 1);
        }
        let (mut node, mut least) = (self.pairs.len() + index, value.map_or(ABSENT, |value| value.min(ABSENT - 1)));
        let nodes = self.pairs.as_flattened_mut();
        while node > 1 {
            nodes[node] = least;
            least = least.min(nodes[node ^ 1]);
            node /= 2;
        }
        nodes[1] = least;
    }

    #[cold]
    fn grow(&mut self, leaves: usize) {
        let old = std::mem::replace(&mut self.pairs, vec![[ABSENT; 2]; leaves.next_power_of_two()]);
        for (index, value) in old.as_flattened()[old.len()..].iter().enumerate() {
            self.set(index, Some(*value).filter(|value| *value != ABSENT));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Stream;

    #[test]
    fn agrees_with_a_scan() {
        let (mut tree, mut values, mut random) = (MinTree::default(), [None; 37], Stream::new(1, "test"));
        for _ in 0..2000 {
            let (index, value) = (random.below(37) as usize, random.below(40).checked_sub(15));
            values[index] = value;
            tree.set(index, value);
            let least = values.into_iter().flatten().min();
            assert_eq!(tree.min(), least);
            let holders: Vec<_> = (0..37).filter(|index| values[*index] == least).collect();
            assert!(least.is_none() || tree.winner() == Winner { index: holders[0], is_tied: holders.len() > 1 });
            let (most, mut small) = (random.below(25), Vec::new());
            tree.each_up_to(most, |index| small.push(index));
            assert!(small.into_iter().eq((0..37).filter(|index| values[*index].is_some_and(|own| own <= most))));
            assert_eq!(tree.get(index), value);
        }
    }
}
