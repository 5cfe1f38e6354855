//! The division of a sweep's cells among processes.

use std::str::FromStr;

/// Every `count`th cell, starting from the one with this `number`. So each shard gets some of every part of the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    number: usize,
    count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };

    pub(super) fn positions(self, cells: usize) -> impl DoubleEndedIterator<Item = usize> {
        (self.number - 1..cells).step_by(self.count)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(number, count)| (number.trim().parse(), count.trim().parse())) {
            Some((Ok(number), Ok(count))) if (1..=count).contains(&number) => Ok(Self { number, count }),
            _ => Err("shards count from 1: four of them are 1/4 to 4/4, or --array=1-4 in Slurm"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_contain_every_cell_once() {
        for (cells, count) in [(1, 1), (6, 2), (7, 3), (2, 5)] {
            let mut all: Vec<_> = (1..=count).flat_map(|number| Shard { number, count }.positions(cells)).collect();
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(0..cells));
        }
    }
}
