//! `scale` on a trace: whole copies of its users, and for the fraction a copy of some of them.
//!
//! A user's requests stay together, so that a part of the users has the same reuse as all. A user is a session or, in a
//! trace without sessions, the rows that have the same first block, not counting blocks that are common to many rows.

use rustc_hash::FxHashMap;
use servesim_actors::protocol::content::hash_blocks;

use super::Recording;
use crate::trace::Row;

/// A block is common if it is in more rows than both of these.
const COMMON_SHARE: f64 = 0.01;
const COMMON_ROWS: usize = 32;
/// Token ids are compared in blocks of this many.
const BLOCK: u32 = 256;
/// Multiples of the golden ratio spread evenly around a circle, however many there are.
const GOLDEN_RATIO: u32 = 0x9e37_79b9;

pub struct Users {
    scale: f64,
    /// For each row, a number that is the same for all of a user's rows, and spread evenly among users. Empty if
    /// `scale` is a whole number.
    user_draws: Vec<u32>,
}

impl Users {
    pub fn new(recording: &Recording, scale: f64) -> Self {
        Self { scale, user_draws: if scale.fract() == 0.0 { Vec::new() } else { user_draws(recording) } }
    }

    /// The trace's own users are copy 0.
    pub fn copies(&self) -> u64 {
        self.scale.ceil() as u64
    }

    /// Whether a copy has the row at this position.
    #[inline]
    pub fn has(&self, copy: u64, position: u32) -> bool {
        let share = self.scale - copy as f64;
        share >= 1.0 || f64::from(self.user_draws[position as usize]) < share * f64::from(u32::MAX)
    }

    /// About how many rows there are in all.
    pub fn rows(&self, recording: &Recording) -> u64 {
        (recording.len() as f64 * self.scale).ceil() as u64
    }
}

fn blocks(row: &Row) -> impl Iterator<Item = u64> {
    row.hash_ids.iter().copied().chain(hash_blocks(&row.input_ids, BLOCK).map(|hash| hash.sequence))
}

fn user_draws(recording: &Recording) -> Vec<u32> {
    let mut rows_with: FxHashMap<u64, usize> = FxHashMap::default();
    for position in 0..recording.len() as u32 {
        recording.with_row(position, |row| blocks(row).for_each(|block| *rows_with.entry(block).or_default() += 1));
    }
    let common = COMMON_ROWS.max((COMMON_SHARE * recording.len() as f64) as usize);
    let (mut user_draws, mut known, mut users) = (vec![0; recording.len()], FxHashMap::default(), 0u32);
    for &position in &recording.by_arrival {
        let name = recording.with_row(position, |row| {
            let own_block = || blocks(row).find(|block| rows_with[block] <= common).map(|block| (false, block));
            row.session.map(|session| (true, session)).or_else(own_block)
        });
        let mut new_user = || {
            users += 1;
            (users - 1).wrapping_mul(GOLDEN_RATIO)
        };
        user_draws[position as usize] = match name {
            Some(name) => *known.entry(name).or_insert_with(new_user),
            None => new_user(),
        };
    }
    user_draws
}
