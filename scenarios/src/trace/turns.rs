//! Checks that every request has an arrival time: its own, or one that follows from its session's previous turn.
//!
//! Turns are in file order. A skipped turn takes no time, and hands its arrival or its pause on to the next.

use rustc_hash::FxHashMap;
use servesim_sim::{Error, Result, Span};

use super::Row;

pub struct Turns {
    has_arrivals: bool,
    turns_may_wait: bool,
    sessions: FxHashMap<u64, Session>,
}

#[derive(Clone, Copy)]
enum Session {
    /// Every turn so far was skipped, the last of them at this time.
    Unopened(Option<i64>),
    /// A turn has been returned, and those skipped since then paused for this long.
    Open(Span),
}

impl Turns {
    pub fn new(has_arrivals: bool, turns_may_wait: bool) -> Self {
        Self { has_arrivals, turns_may_wait, sessions: FxHashMap::default() }
    }

    #[inline]
    pub fn admit(&mut self, row: &mut Row) -> Result<()> {
        match row.session {
            Some(_) if !self.turns_may_wait => {}
            Some(id) => match self.sessions.insert(id, Session::Open(Span::ZERO)) {
                Some(Session::Open(paused)) => {
                    row.delay = row.delay.map(|delay| delay + paused);
                    return Ok(());
                }
                Some(Session::Unopened(previous)) => row.arrival = arrival_after(previous, row),
                None => {}
            },
            None if row.delay.is_some_and(|delay| delay > Span::ZERO) => {
                return Err(Error::new("the row has a `delay` but no session, so there is no turn to wait for")
                    .remedy("add its `session_id`, or remove the `delay`"));
            }
            None => {}
        }
        row.delay = None;
        if self.has_arrivals && row.arrival.is_none() {
            return Err(Error::new("the row has no timestamp")
                .remedy("add a timestamp. Only a later turn of a session may have a `delay` instead"));
        }
        Ok(())
    }

    pub fn skip(&mut self, row: &Row) {
        if let Some(id) = row.session.filter(|_| self.turns_may_wait) {
            let session = self.sessions.entry(id).or_insert(Session::Unopened(None));
            *session = match *session {
                Session::Unopened(previous) => Session::Unopened(arrival_after(previous, row)),
                Session::Open(paused) => Session::Open(paused + row.delay.unwrap_or_default()),
            };
        }
    }
}

/// When `row` arrives, if the turn before it ended at `previous`.
fn arrival_after(previous: Option<i64>, row: &Row) -> Option<i64> {
    row.arrival.or_else(|| Some(previous?.saturating_add_unsigned(row.delay.unwrap_or_default().0)))
}
