//! What the cohort reads in the layers that see only a window or a chunk of the context.

use servesim_sim::{Reach, ReachSums};

/// The sums for one reach. While a sequence is a member, the context that it sees there either grows by a token in each
/// step or stays the same.
pub struct CohortReach {
    reach: Reach,
    /// The total context that the members saw in the cohort's last step, and how many members see more in each step.
    keys: u64,
    growing: u32,
}

impl CohortReach {
    pub fn new(reach: Reach) -> Self {
        Self { reach, keys: 0, growing: 0 }
    }

    /// For how many steps the context seen by a sequence with `computed` tokens keeps growing, or keeps its size.
    #[inline]
    pub fn steady_steps(&self, computed: u32) -> u32 {
        match self.reach {
            Reach::Window(window) => window.checked_sub(computed).filter(|left| *left > 0).unwrap_or(u32::MAX),
            Reach::Chunk(chunk) => chunk - computed % chunk,
        }
    }

    #[inline]
    pub fn add(&mut self, computed: u32) {
        let (keys, grows) = self.start(computed);
        (self.keys, self.growing) = (self.keys + u64::from(keys), self.growing + grows);
    }

    /// Takes out a member that joined with `computed` tokens, `steps` steps ago.
    #[inline]
    pub fn subtract(&mut self, computed: u32, steps: u32) {
        let (keys, grows) = self.start(computed);
        (self.keys, self.growing) = (self.keys - u64::from(keys + grows * steps), self.growing - grows);
    }

    #[inline]
    pub fn step(&mut self, steps: u32) {
        self.keys += u64::from(self.growing) * u64::from(steps);
    }

    /// The sums in the step that is `ahead` steps after the next.
    #[inline]
    pub fn sums(&self, ahead: u32) -> ReachSums {
        ReachSums { decode_context: self.keys + u64::from(self.growing) * u64::from(ahead + 1), ..ReachSums::default() }
    }

    /// The context that a new member sees before its first step's growth, and its growth in each step: 0 or 1.
    #[inline]
    fn start(&self, computed: u32) -> (u32, u32) {
        let grows = u32::from(!matches!(self.reach, Reach::Window(window) if computed >= window));
        (self.reach.keys(computed + 1) - grows, grows)
    }
}
