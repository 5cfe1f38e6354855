//! Sessions whose rows give only what each turn adds: a prompt is all the turns before it, and then its own row.

use servesim_sim::{Error, Result, Span};

use super::{MOST_TURNS, Recording};

/// What a turn needs to know of the rest of its session.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// The position of the session's first row.
    pub first: u32,
    /// The prompts and answers of the turns before.
    pub tokens_before: u32,
    /// Whether a later turn has a time of its own, and so may come while this answer is being written.
    pub may_be_overtaken: bool,
}

/// One for each row, by position. `max_tokens` is the workload's, and `pause` is None for a row that does not wait for
/// the turn before.
pub fn turns(recording: &Recording, max_tokens: Option<u32>, pause: impl Fn(u32) -> Option<Span>) -> Result<Vec<Turn>> {
    let mut turns = vec![Turn::default(); recording.len()];
    for first in 0..recording.len() as u32 {
        let refuse = |problem: String| {
            let error = Error::new(problem).file(&recording.path).line(recording.with_row(first, |row| row.line));
            Err(error.remedy("give each row its whole prompt"))
        };
        if recording.with_row(first, |row| !row.input_ids.is_empty()) {
            return refuse("rows with token ids cannot be `increments`".into());
        }
        if recording.turn_before(first).is_some() {
            continue;
        }
        let session: Vec<_> = std::iter::successors(Some(first), |turn| recording.turn_after(*turn)).collect();
        if session.len() > MOST_TURNS as usize {
            return refuse(format!("with `increments`, a session has at most {MOST_TURNS} turns"));
        }
        let last_timed = session.iter().rposition(|turn| pause(*turn).is_none()).unwrap_or(0);
        let mut tokens_before = 0_u32;
        for (place, position) in session.into_iter().enumerate() {
            turns[position as usize] = Turn { first, tokens_before, may_be_overtaken: place < last_timed };
            tokens_before = tokens_before.saturating_add(recording.with_row(position, |row| {
                row.input_tokens + row.output_tokens.min(row.max_tokens.or(max_tokens).unwrap_or(u32::MAX))
            }));
        }
    }
    Ok(turns)
}
