//! A rank's cohorts. With `P` pipeline stages a sequence decodes once in `P` passes, so there are `P` cohorts.

use std::ops::{Index, IndexMut};

use super::members::Cohort;
use crate::engine::Engine;

/// The cohorts are numbered from 0, and take turns in that order.
pub struct Cohorts {
    /// The cohort whose turn it is. It is stored inline, because most ranks have no other.
    pub current: Cohort,
    turn: u8,
    /// The cohorts whose turns come next, in that order.
    others: Box<[Cohort]>,
}

impl Cohorts {
    pub fn new(engine: &Engine) -> Self {
        Self {
            current: Cohort::new(engine),
            turn: 0,
            others: (1..engine.stages).map(|_| Cohort::new(engine)).collect(),
        }
    }

    #[inline]
    pub fn len(&self) -> u8 {
        self.others.len() as u8 + 1
    }

    #[inline]
    pub fn turn(&self) -> u8 {
        self.turn
    }

    #[inline]
    pub fn take_turns(&mut self) {
        if let Some(next) = self.others.first_mut() {
            std::mem::swap(&mut self.current, next);
            self.others.rotate_left(1);
            self.turn = (self.turn + 1) % self.len();
        }
    }

    fn place(&self, number: u8) -> usize {
        usize::from((number + self.len() - self.turn) % self.len()) - 1
    }
}

impl Index<u8> for Cohorts {
    type Output = Cohort;
    #[inline]
    fn index(&self, number: u8) -> &Cohort {
        if number == self.turn { &self.current } else { &self.others[self.place(number)] }
    }
}

impl IndexMut<u8> for Cohorts {
    #[inline]
    fn index_mut(&mut self, number: u8) -> &mut Cohort {
        if number == self.turn { &mut self.current } else { &mut self.others[self.place(number)] }
    }
}
