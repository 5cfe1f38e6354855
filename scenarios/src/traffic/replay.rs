//! A trace's rows as conversations: straight from the file while they are in order, or else from a recording.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use servesim_actors::protocol::RequestView;
use servesim_actors::protocol::content::{Content, ContentBuilder};
use servesim_actors::protocol::{Conversation, Order};
use servesim_sim::{Error, Result, Span};

use super::history::continues_session;
use super::increments::{self, Turn};
use super::recording::Scan;
use super::users::Users;
use super::{Recording, RequestFactory, Source, Stall, TraceFacts, TraceSource};
use crate::spec::{PrefixReuse, Slice, WorkloadSpec};
use crate::trace::Row;

/// Appends a row's hash ids to its prompt, and returns how many of the prompt's tokens they do not cover.
#[inline]
fn push_hash_ids(builder: &mut ContentBuilder, row: &Row, block_size: u32, factory: &RequestFactory) -> u32 {
    let mut left = row.input_tokens;
    builder.reserve(row.hash_ids.len());
    for id in &row.hash_ids {
        builder.push(id ^ factory.salt, left.min(block_size));
        left = left.saturating_sub(block_size);
    }
    left
}

/// A later pass over a trace stands for other users, and so gets other token ids.
fn tokens<'a>(ids: &'a [u32], factory: &RequestFactory) -> Cow<'a, [u32]> {
    if factory.numbered == 0 { ids.into() } else { ids.iter().map(|id| id ^ (factory.salt >> 33) as u32).collect() }
}

fn view(row: &Row, prompt_tokens: u32) -> RequestView {
    RequestView { prompt_tokens, priority: row.priority, session: row.session, ..RequestView::default() }
}

#[inline]
fn accepted(row: &Row) -> Option<Box<[u16]>> {
    (!row.accepted.is_empty()).then(|| row.accepted[..].into())
}

/// The order of a row that contains its whole prompt.
#[inline(always)]
fn order(row: &Row, block_size: u32, factory: &RequestFactory) -> Order {
    let factory = &factory.for_row(row);
    let (output, (own, _)) = (factory.taken(row.output_tokens), factory.own_names(row.index));
    let mut builder = factory.builder();
    let content = if !factory.caching {
        Content::default()
    } else if row.input_ids.is_empty() {
        let unnamed = push_hash_ids(&mut builder, row, block_size, factory);
        let mut content = builder.finish(own, unnamed + output);
        // A longer prompt has another id for the block in which this one ends.
        if unnamed == 0 && !factory.literal_hash_ids {
            content.last_whole_trace_block = row.input_tokens / block_size * block_size;
        }
        content.logged_hit = row.cached_tokens.unwrap_or(0);
        content
    } else if row.output_ids.is_empty() {
        builder.with_tokens(&tokens(&row.input_ids, factory)).finish(own, output)
    } else {
        let mut content = builder
            .with_tokens(&tokens(&[&row.input_ids, &row.output_ids[..output as usize]].concat(), factory))
            .finish(own, 0);
        content.shares_output = true;
        content
    };
    Order { accepted: accepted(row), ..factory.order(row.index, view(row, row.input_tokens), output, content) }
}

/// Which rows are replayed, and when.
struct Window {
    slice: Slice,
    /// The earliest arrival.
    origin: Option<i64>,
}

impl Window {
    fn new(spec: &WorkloadSpec, key: &str, paced: bool, has_arrivals: bool, path: &Path) -> Result<Self> {
        let problem = || Error::new(format!("{} has lengths but no timestamps", path.display()));
        match (has_arrivals, paced, spec.slice) {
            (false, false, _) => {
                let error = problem().of_kind(servesim_sim::ErrorKind::NoArrivalTimes);
                Err(error.key(format!("{key}.trace")).remedy("give the workload a `rate` or a `concurrency`"))
            }
            (false, _, Some(_)) => {
                Err(problem().key(format!("{key}.slice")).remedy("use `requests` to take its first rows"))
            }
            (.., slice) => Ok(Self { slice: slice.unwrap_or_default(), origin: None }),
        }
    }

    /// None if the row is outside the slice. Rows must come in order of arrival.
    #[inline]
    fn time_of(&mut self, arrival: Option<i64>) -> Option<Option<Span>> {
        let Some(arrival) = arrival else { return Some(None) };
        let time = Span((arrival - *self.origin.get_or_insert(arrival)) as u64);
        (time >= self.slice.from && self.slice.to.is_none_or(|to| time < to)).then(|| Some(time - self.slice.from))
    }
}

pub struct Streamed {
    scan: Scan,
    window: Window,
    /// Whether a rate or a closed loop sets the times, so that a session's turns must wait for each other.
    paced: bool,
    /// The sessions seen so far whose turns would share a history.
    sessions: FxHashSet<u64>,
    latest: Option<i64>,
    ended: bool,
}

impl Streamed {
    pub fn open(source: TraceSource, spec: &WorkloadSpec, key: &str, paced: bool) -> Result<Self> {
        let scan = Scan::open(source)?;
        let window = Window::new(spec, key, paced, scan.has_arrivals(), &scan.source.path)?;
        Ok(Self { scan, window, paced, sessions: FxHashSet::default(), latest: None, ended: false })
    }

    #[inline]
    fn advance(&mut self) -> Result<bool, Stall> {
        self.ended = self.ended || !self.scan.advance()?;
        let row = &self.scan.row;
        let has_history = continues_session(row)
            && self.scan.source.reuse != PrefixReuse::None
            && row.session.is_some_and(|session| !self.sessions.insert(session));
        let waits = row.delay.is_some() || (self.paced && row.session.is_some());
        if !self.ended && (row.arrival < self.latest || waits || has_history) {
            return Err(Stall::NeedsRecording(Box::new(self.scan.source.clone())));
        }
        self.latest = row.arrival;
        Ok(!self.ended)
    }
}

impl Source for Streamed {
    fn next(&mut self, factory: &RequestFactory) -> Result<Option<(Option<Span>, Conversation)>, Stall> {
        while self.advance()? {
            if let Some(time) = self.window.time_of(self.scan.row.arrival) {
                let first = order(&self.scan.row, self.scan.block_size, factory);
                return Ok(Some((time, Conversation::single(first))));
            }
        }
        Ok(None)
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<TraceFacts>, Stall> {
        while self.advance()? {}
        Ok(vec![self.scan.finish()])
    }

    fn size(&self) -> Option<u64> {
        None
    }
}

/// A recording, and how its sessions are to be read.
#[derive(Clone)]
struct Script {
    recording: Arc<Recording>,
    paced: bool,
    /// None unless the rows are increments.
    increments: Option<Arc<[Turn]>>,
}

impl Script {
    /// The pause after the turn before, if this row waits for that.
    fn pause(&self, position: u32) -> Option<Span> {
        self.recording.turn_before(position)?;
        self.recording
            .with_row(position, |row| row.delay.or((self.paced || row.arrival.is_none()).then_some(Span::ZERO)))
    }

    fn turns_after(&self, position: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(self.recording.turn_after(position), |turn| self.recording.turn_after(*turn))
    }

    fn order(&self, position: u32, factory: &RequestFactory) -> Order {
        let recording = &self.recording;
        let Some(turns) = &self.increments else {
            return recording.with_row(position, |row| {
                let factory = &factory.for_row(row);
                let output = factory.taken(row.output_tokens);
                let (builder, name) = (|| factory.builder(), |row| factory.own_names(row).0);
                let history = || recording.histories.content(position, row.input_tokens + output, builder, name);
                match factory.caching.then(history).flatten() {
                    Some(content) => factory.order(row.index, view(row, row.input_tokens), output, content),
                    None => order(row, recording.block_size, factory),
                }
            });
        };
        let Turn { first, tokens_before, may_be_overtaken } = turns[position as usize];
        // Appends a turn's prompt, and returns the name and the length of its answer.
        let ask = |history: &mut ContentBuilder, turn: u32| {
            recording.with_row(turn, |row| {
                let ((prompt, answer), unnamed) =
                    (factory.own_names(row.index), push_hash_ids(history, row, recording.block_size, factory));
                history.push(prompt, unnamed);
                (answer, factory.for_row(row).taken(row.output_tokens))
            })
        };
        // Other sessions may share the first prompt, and nothing after it.
        let mut history = factory.builder();
        let (mut turn, (mut answer, mut tokens)) = (first, ask(&mut history, first));
        if history.merge_rest(answer) && position != first {
            history.push(answer, tokens_before - history.length());
            (turn, (answer, tokens)) = (position, ask(&mut history, position));
        }
        while turn != position {
            history.push(answer, tokens);
            turn = recording.turn_after(turn).expect("a session leads from its first turn to each");
            (answer, tokens) = ask(&mut history, turn);
        }
        recording.with_row(position, |row| {
            let (view, mut content) = (view(row, history.length()), history.finish(answer, tokens));
            content.shares_output = may_be_overtaken;
            Order { accepted: accepted(row), ..factory.for_row(row).order(row.index, view, tokens, content) }
        })
    }
}

pub struct Replay {
    script: Script,
    window: Window,
    users: Users,
    /// How many rows, by arrival, have been looked at.
    seen: usize,
    /// The copy of the users that is next. With the trace's own times, the copies take turns at each row. Otherwise
    /// each copy follows the whole of the previous one.
    copy: u64,
    /// Whether the trace starts again at its end, and whether this pass has given any row.
    repeats: bool,
    has_given: bool,
    pass: u64,
}

impl Replay {
    pub fn new(recording: Arc<Recording>, spec: &WorkloadSpec, key: &str, paced: bool) -> Result<Self> {
        let window = Window::new(spec, key, paced, recording.has_arrivals, &recording.path)?;
        // A trace that repeats needs no copies of its users.
        let users = Users::new(&recording, spec.scale.filter(|_| !spec.repeat).unwrap_or(1.0));
        let mut script = Script { recording, paced, increments: None };
        if spec.increments {
            let turns = increments::turns(&script.recording, spec.max_tokens, |position| script.pause(position))?;
            script.increments = Some(turns.into());
        }
        Ok(Self { script, window, users, seen: 0, copy: 0, repeats: spec.repeat, has_given: false, pass: 0 })
    }

    /// The next row's place by arrival, and the copy that sends it.
    #[inline]
    fn advance(&mut self) -> Option<(usize, u64)> {
        let (rows, copies) = (self.script.recording.len(), self.users.copies());
        let current = (self.seen < rows && self.copy < copies).then_some((self.seen, self.copy))?;
        (self.seen, self.copy) = match self.script.paced {
            true if self.seen + 1 < rows => (self.seen + 1, self.copy),
            true => (0, self.copy + 1),
            false if self.copy + 1 < copies => (self.seen, self.copy + 1),
            false => (self.seen + 1, 0),
        };
        Some(current)
    }

    /// Copies are spread over the gap to the next row, or over the mean gap if that is shorter. So a burst stays a
    /// burst.
    fn lag(&self, place: usize, copy: u64) -> Span {
        let recording = &self.script.recording;
        let at = |place: usize| recording.with_row(*recording.by_arrival.get(place)?, |row| row.arrival);
        let Some((own, last)) = (copy > 0).then(|| at(place).zip(at(recording.len() - 1))).flatten() else {
            return Span::ZERO;
        };
        let mean = (last - self.window.origin.unwrap_or(own)) / (recording.len() as i64 - 1).max(1);
        let gap = at(place + 1).map_or(mean, |next| mean.min(next - own));
        Span(gap as u64 / self.users.copies() * copy)
    }
}

impl Source for Replay {
    fn next(&mut self, factory: &RequestFactory) -> Result<Option<(Option<Span>, Conversation)>, Stall> {
        while let Some((place, copy)) = self.advance() {
            let script = &self.script;
            let position = script.recording.by_arrival[place];
            if script.pause(position).is_some() {
                continue;
            }
            let time = self.window.time_of(script.recording.with_row(position, |row| row.arrival));
            let Some(time) = time.filter(|_| self.users.has(copy, position)) else { continue };
            let own = factory.on_pass(self.pass + copy, script.recording.numbered_rows());
            let mut conversation = Conversation::single(script.order(position, &own));
            let waiting: Vec<_> =
                script.turns_after(position).map_while(|turn| Some((script.pause(turn)?, turn))).collect();
            if !waiting.is_empty() {
                let script = script.clone();
                conversation.later =
                    Box::new(waiting.into_iter().map(move |(pause, turn)| (pause, script.order(turn, &own))));
            }
            self.has_given = true;
            return Ok(Some((time.map(|time| time + self.lag(place, copy)), conversation)));
        }
        if !(self.repeats && std::mem::take(&mut self.has_given)) {
            return Ok(None);
        }
        (self.seen, self.copy, self.pass) = (0, 0, self.pass + 1);
        self.next(factory)
    }

    fn finish(self: Box<Self>) -> Result<Vec<TraceFacts>, Stall> {
        Ok(vec![self.script.recording.facts().clone()])
    }

    fn size(&self) -> Option<u64> {
        (!self.repeats).then(|| self.users.rows(&self.script.recording))
    }
}
