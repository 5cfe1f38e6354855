//! What the turns of a session share where the trace has no ids: each prompt starts with the prompt and the answer of
//! the turn before, as far as its length allows.
//!
//! While prompts grow, all turns are beginnings of one text. A prompt that is shorter than what came before cuts the
//! text there, and a new branch goes on from the cut. Turns of 100 + 10, 150 + 10 and 120 + 10 tokens make a branch
//! from 0 for the first two, and one from 120 for the third's answer.

use rustc_hash::FxHashMap;
use servesim_actors::protocol::content::{Content, ContentBuilder};

use crate::trace::Row;

#[derive(Clone, Copy)]
struct Branch {
    /// The number of the row that began it.
    row: u64,
    start: u32,
    parent: Option<u32>,
}

#[derive(Clone, Copy)]
struct Turn {
    branch: u32,
    /// Whether a later turn has a time of its own, and so may come while this answer is being written.
    may_be_overtaken: bool,
}

/// What the history needs to know about a row.
#[derive(Clone, Copy)]
pub struct Step {
    position: u32,
    row: u64,
    prompt: u32,
    total: u32,
    has_other_prefix_data: bool,
    is_timed: bool,
}

impl Step {
    pub fn of(position: u32, row: &Row) -> Self {
        let (prompt, total) = (row.input_tokens, row.input_tokens + row.output_tokens);
        let is_timed = row.arrival.is_some() && row.delay.is_none();
        Self { position, row: row.index, prompt, total, has_other_prefix_data: !continues_session(row), is_timed }
    }
}

/// Whether a row's session is all that is known about its prompt.
#[inline]
pub fn continues_session(row: &Row) -> bool {
    row.session.is_some() && !row.has_ids() && row.cached_tokens.is_none()
}

#[derive(Default)]
pub struct Histories {
    branches: Vec<Branch>,
    /// Indexed by the row's position.
    turns: FxHashMap<u32, Turn>,
    /// The turns that follow another turn, and how many of them have a prompt no longer than that turn's.
    later_turns: usize,
    shrunk: usize,
}

impl Histories {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// A conversation's prompts grow. Where many do not, the sessions may be users, or the rows increments.
    pub fn caveat(&self) -> Option<String> {
        (4 * self.shrunk > self.later_turns).then(|| {
            format!(
                "{} of {} later turns are no longer than the turn before, and still count as continuing it; if the \
                 sessions are not conversations with whole prompts, set `prefix_reuse: none` or `increments`",
                self.shrunk, self.later_turns
            )
        })
    }

    /// Adds one session's turns, in their order.
    pub fn add(&mut self, session: &[Step]) {
        for steps in session.split(|step| step.has_other_prefix_data).filter(|steps| steps.len() > 1) {
            self.later_turns += steps.len() - 1;
            self.shrunk += steps.windows(2).filter(|pair| pair[1].prompt <= pair[0].prompt).count();
            let last_timed = steps.iter().rposition(|step| step.is_timed).unwrap_or(0);
            let (mut branch, mut length) = (self.branch(steps[0].row, 0, None), 0);
            for (place, step) in steps.iter().enumerate() {
                if step.prompt < length {
                    while self.branches[branch as usize].start >= step.prompt {
                        branch = self.branches[branch as usize].parent.expect("a prompt has a token");
                    }
                    branch = self.branch(step.row, step.prompt, Some(branch));
                }
                length = step.total;
                self.turns.insert(step.position, Turn { branch, may_be_overtaken: place < last_timed });
            }
        }
    }

    fn branch(&mut self, row: u64, start: u32, parent: Option<u32>) -> u32 {
        self.branches.push(Branch { row, start, parent });
        self.branches.len() as u32 - 1
    }

    /// The first `tokens` tokens of a turn, if it shares a history. `name` names the text that a row begins.
    pub fn content(
        &self,
        position: u32,
        tokens: u32,
        builder: impl FnOnce() -> ContentBuilder,
        name: impl Fn(u64) -> u64,
    ) -> Option<Content> {
        let turn = self.turns.get(&position)?;
        let last = self.branches[turn.branch as usize];
        let path: Vec<_> = std::iter::successors(Some(last), |own| Some(self.branches[own.parent? as usize])).collect();
        let mut builder = builder();
        path.windows(2).rev().for_each(|pair| builder.push(name(pair[1].row), pair[0].start - pair[1].start));
        let mut content = builder.finish(name(last.row), tokens - last.start);
        content.shares_output = turn.may_be_overtaken;
        Some(content)
    }
}
