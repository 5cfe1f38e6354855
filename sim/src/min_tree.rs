//! The smallest of many values that keep changing, such as every replica's next alarm or its load.

/// A tournament tree: reading the minimum is O(1), and changing a value O(log n) with no stale entries left behind.
#[derive(Clone, Debug)]
pub struct MinTree {
    /// The root is at 1 and the leaves fill the second half. A node is its value above its index, so that one
    /// integer comparison also breaks ties.
    nodes: Vec<u128>,
}

const ABSENT: u128 = u128::MAX;

impl Default for MinTree {
    fn default() -> Self {
        Self { nodes: vec![ABSENT; 2] }
    }
}

impl MinTree {
    /// The smallest value and its index; the lowest index among equals.
    #[inline]
    pub fn min(&self) -> Option<(u64, usize)> {
        let root = self.nodes[1];
        (root != ABSENT).then_some(((root >> 64) as u64, root as usize))
    }

    #[inline]
    pub fn set(&mut self, index: usize, value: Option<u64>) {
        if index >= self.nodes.len() / 2 {
            self.grow(index + 1);
        }
        let mut node = self.nodes.len() / 2 + index;
        let mut best = value.map_or(ABSENT, |value| u128::from(value) << 64 | index as u128);
        while node > 1 {
            self.nodes[node] = best;
            best = best.min(self.nodes[node ^ 1]);
            node /= 2;
        }
        self.nodes[1] = best;
    }

    #[cold]
    fn grow(&mut self, leaves: usize) {
        let (leaves, old) = (leaves.next_power_of_two(), &self.nodes[self.nodes.len() / 2..]);
        let mut nodes = vec![ABSENT; 2 * leaves];
        nodes[leaves..leaves + old.len()].copy_from_slice(old);
        for node in (1..leaves).rev() {
            nodes[node] = nodes[2 * node].min(nodes[2 * node + 1]);
        }
        self.nodes = nodes;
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
            let (index, value) = (random.below(37) as usize, random.below(12).checked_sub(4));
            values[index] = value;
            tree.set(index, value);
            assert_eq!(tree.min(), values.iter().enumerate().filter_map(|(i, value)| Some(((*value)?, i))).min());
        }
    }
}
