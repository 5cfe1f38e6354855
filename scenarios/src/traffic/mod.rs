//! Turns workloads into conversations and their arrival times.
//!
//! What a workload asks for (a trace's rows, or synthetic draws) is separate from when it asks (the trace's own times,
//! a rate, or a closed loop), and every kind of draw has its own random stream. So no policy and no other workload
//! changes a workload.

mod arrivals;
mod histogram;
mod history;
mod increments;
mod jitter;
mod pauses;
mod recording;
mod replay;
mod synthetic;
mod users;

use arrivals::Process;
pub use arrivals::expected_starts;
pub(crate) use histogram::possible_means;
use jitter::Jitter;
pub use recording::{Prefixes, Recording, Recordings, TraceFacts, TraceSource};
use replay::{Replay, Streamed};
use servesim_actors::engine::Engine;
use servesim_actors::protocol::RequestView;
use servesim_actors::protocol::content::{Content, ContentBuilder, Labelling, chain};
use servesim_actors::protocol::{Conversation, Order};
use servesim_actors::speculation::HitRule;
use servesim_sim::{Error, Result, SimTime, Span, Stream};
use synthetic::Synthetic;
pub use synthetic::mean_turns;
use xxhash_rust::xxh3::xxh3_64;

use crate::trace::Row;
use crate::{Scenario, Workload};

/// The most requests of one workload.
pub const MOST_REQUESTS: u64 = 1_000_000_000;
/// The most turns of a conversation whose every prompt repeats the turns before.
pub const MOST_TURNS: u32 = 10_000;

/// Why a workload cannot go on.
#[derive(Debug)]
pub(crate) enum Stall {
    Failed(Error),
    /// A trace that was being streamed is out of order, or has turns that wait or share a history. It must be read whole.
    NeedsRecording(Box<TraceSource>),
}

impl From<Error> for Stall {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A source of conversations.
trait Source {
    /// The next conversation, and its time in the trace if it has one.
    fn next(&mut self, factory: &RequestFactory) -> Result<Option<(Option<Span>, Conversation)>, Stall>;

    /// The facts about the traces that were read. A stream reads on to its end, since a later row may be broken or may
    /// belong earlier.
    fn finish(self: Box<Self>) -> Result<Vec<TraceFacts>, Stall>;

    /// The most requests that it can give, if it knows.
    fn size(&self) -> Option<u64>;
}

/// What every request of one workload is made with.
#[derive(Clone, Copy)]
struct RequestFactory {
    workload: u8,
    workloads: u64,
    /// Keeps the names of this workload's content apart from every other's.
    salt: u64,
    /// The requests that earlier passes over a trace have numbered.
    numbered: u64,
    priority: Option<i32>,
    max_tokens: Option<u32>,
    ignore_eos: Option<bool>,
    block_size: u32,
    /// Whether a block's identity includes the token after it.
    looks_ahead: bool,
    literal_hash_ids: bool,
    /// Without a prefix cache or a router that follows one, a prompt's content is never read.
    caching: bool,
    labelling: Option<Labelling>,
    max_model_len: u32,
}

impl RequestFactory {
    /// The factory for a later pass over a trace of `rows` rows. That pass shares no content or session with the
    /// others.
    fn on_pass(&self, pass: u64, rows: u64) -> Self {
        if pass == 0 { *self } else { Self { salt: chain(self.salt ^ 1, pass), numbered: pass * rows, ..*self } }
    }

    /// A row's own `max_tokens` and `ignore_eos` override the workload's.
    #[inline]
    fn for_row(&self, row: &Row) -> Self {
        Self { max_tokens: row.max_tokens.or(self.max_tokens), ignore_eos: row.ignore_eos.or(self.ignore_eos), ..*self }
    }

    fn builder(&self) -> ContentBuilder {
        let builder = ContentBuilder::new(self.block_size);
        let builder = if self.looks_ahead { builder.looking_ahead() } else { builder };
        match self.labelling {
            Some(labelling) => builder.labelled(labelling, self.max_model_len),
            None => builder,
        }
    }

    /// The names of the text that only the `number`th request has: its own prompt, and its answer.
    fn own_names(&self, number: u64) -> (u64, u64) {
        let name = chain(self.salt, number);
        (name, !name)
    }

    /// How much of an answer the client takes.
    fn taken(&self, output_tokens: u32) -> u32 {
        output_tokens.min(self.max_tokens.unwrap_or(u32::MAX))
    }

    fn order(&self, number: u64, view: RequestView, output_tokens: u32, content: Content) -> Order {
        let view = RequestView {
            workload: self.workload,
            max_tokens: self.max_tokens.unwrap_or(output_tokens),
            priority: self.priority.unwrap_or(view.priority),
            session: view.session.map(|session| session ^ self.salt),
            ..view
        };
        let index = (self.numbered + number) * self.workloads + u64::from(self.workload);
        let (declares_max_tokens, ignores_eos) =
            (self.max_tokens.is_some(), self.ignore_eos.unwrap_or(self.max_tokens.is_none()));
        Order { index, view, output_tokens, declares_max_tokens, ignores_eos, content, accepted: None }
    }
}

/// One workload's traffic in one run.
pub(crate) struct Feed {
    key: String,
    source: Box<dyn Source>,
    factory: RequestFactory,
    process: Option<Box<Process>>,
    jitter: Option<Jitter>,
    start: SimTime,
    speedup: Option<f64>,
    duration: Option<Span>,
    asked: Option<u64>,
    /// Whether a trace has been scaled, so that it may have a few rows fewer than its size.
    is_scaled: bool,
    given: u64,
    conversations: u64,
}

/// All that a workload asks for, whatever the fleet does with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub requests: u64,
    pub output_tokens: u64,
}

/// How a run may read its traces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadMode {
    /// Row by row. Fails with [`Stall::NeedsRecording`] if the file does not allow that.
    Streamed,
    Whole,
}

impl Feed {
    pub fn open(
        scenario: &Scenario,
        position: usize,
        recordings: &Recordings,
        mode: ReadMode,
        labelling: Option<Labelling>,
    ) -> Result<Self> {
        let Workload { name, spec, .. } = &scenario.workloads[position];
        let key = format!("workloads.{name}");
        let stream = |purpose: &str| Stream::new(scenario.seed, &format!("{key}.{purpose}"));
        let paced = spec.rate.is_some() || spec.concurrency.is_some();
        let is_scaled = spec.scale.is_some_and(|scale| scale != 1.0);
        let needs_all_rows = spec.increments || spec.repeat || is_scaled;
        let source: Box<dyn Source> = match TraceSource::of(spec) {
            None => Box::new(Synthetic::new(spec, recordings, stream)?),
            Some(source) if mode == ReadMode::Streamed && !needs_all_rows && recordings.may_stream(&source) => {
                Box::new(Streamed::open(source, spec, &key, paced)?)
            }
            Some(source) => Box::new(Replay::new(recordings.get(&source)?, spec, &key, paced)?),
        };
        let factory = RequestFactory {
            workload: position as u8,
            workloads: scenario.workloads.len() as u64,
            salt: xxh3_64(name.as_bytes()),
            numbered: 0,
            priority: spec.priority,
            max_tokens: spec.max_tokens,
            ignore_eos: spec.ignore_eos,
            block_size: scenario.serve.engine.kv.hash_block_size(),
            looks_ahead: scenario.serve.engine.hit_rule() == HitRule::NextToken,
            literal_hash_ids: spec.literal_hash_ids,
            caching: scenario.reads_prompts(),
            labelling,
            max_model_len: scenario.tightest_pool().settings.max_model_len,
        };
        Ok(Self {
            process: spec
                .rate
                .as_ref()
                .map(|rate| Box::new(Process::new(rate, spec.arrivals.as_ref(), stream("arrivals")))),
            start: SimTime::ZERO + spec.start,
            speedup: spec.speedup.filter(|speedup| *speedup != 1.0),
            duration: spec.duration,
            asked: spec.requests,
            is_scaled,
            jitter: spec.jitter.map(|most| Jitter::new(stream("jitter").bits(), most)),
            given: 0,
            conversations: 0,
            key,
            source,
            factory,
        })
    }

    pub fn start(&self) -> SimTime {
        self.start
    }

    /// The number of requests in the conversations given so far.
    pub fn given(&self) -> u64 {
        self.given
    }

    /// The mean number of requests in those conversations.
    pub fn turns(&self) -> f64 {
        self.given as f64 / self.conversations.max(1) as f64
    }

    /// The most requests that will come, if that is known.
    pub fn size(&self) -> Option<u64> {
        self.asked.into_iter().chain(self.source.size()).min()
    }

    /// An open loop's next conversation, and when it starts.
    #[inline(always)]
    pub fn next_timed(&mut self) -> Result<Option<(SimTime, Conversation)>, Stall> {
        let next = if self.jitter.is_some() { self.next_jittered()? } else { self.next_in_own_time()? };
        let sped_up = |time: Span| self.speedup.map_or(time, |speedup| Span((time.0 as f64 / speedup + 0.5) as u64));
        Ok(next.map(|(time, conversation)| (self.start + sped_up(time), conversation)))
    }

    #[inline(never)]
    fn next_jittered(&mut self) -> Result<Option<(Span, Conversation)>, Stall> {
        while self.jitter.as_ref().is_some_and(Jitter::wants_more) {
            let next = self.next_in_own_time()?;
            self.jitter.as_mut().expect("just seen").push(next);
        }
        Ok(self.jitter.as_mut().and_then(Jitter::pop))
    }

    #[inline(always)]
    fn next_in_own_time(&mut self) -> Result<Option<(Span, Conversation)>, Stall> {
        let drawn = match &mut self.process {
            Some(process) => match process.next(self.duration) {
                None => return Ok(None),
                time => time,
            },
            None => None,
        };
        let Some((recorded, conversation)) = self.take()? else { return Ok(None) };
        Ok(Some((drawn.or(recorded).expect("a trace without times has a rate"), conversation)))
    }

    /// A closed loop's next conversation, for a client that is free now.
    pub fn next_now(&mut self, now: SimTime) -> Result<Option<Conversation>, Stall> {
        if self.duration.is_some_and(|duration| now - self.start >= duration) {
            return Ok(None);
        }
        Ok(self.take()?.map(|(_, conversation)| conversation))
    }

    /// Draws the whole workload without simulating it. None where that depends on the fleet: in a timed closed loop.
    pub fn volume(mut self, closed_loop: bool) -> Result<Option<Volume>, Stall> {
        if closed_loop && self.duration.is_some() {
            return Ok(None);
        }
        let mut volume = Volume::default();
        while let Some(turns) = self.draw(closed_loop)? {
            for order in turns {
                volume.requests += 1;
                volume.output_tokens += u64::from(order.output_tokens);
            }
        }
        Ok(Some(volume))
    }

    /// How many tokens the length limits leave of each of the first `most` answers: 0 for a rejected request.
    pub fn answers(mut self, closed_loop: bool, engine: &Engine, most: usize) -> Result<Vec<u32>, Stall> {
        let (max_model_len, mut answers) = (self.factory.max_model_len, Vec::new());
        while answers.len() < most
            && let Some(turns) = self.draw(closed_loop)?
        {
            answers.extend(turns.map(|Order { view, output_tokens, declares_max_tokens, ignores_eos, .. }| {
                let longest = engine.longest_sequence(&view, (declares_max_tokens, ignores_eos), max_model_len);
                longest.map_or(0, |longest| output_tokens.min(longest - view.prompt_tokens))
            }));
        }
        Ok(answers)
    }

    /// The turns of the next conversation, outside any run.
    fn draw(&mut self, closed_loop: bool) -> Result<Option<impl Iterator<Item = Order> + use<>>, Stall> {
        let next = if closed_loop { self.next_now(self.start)? } else { self.next_timed()?.map(|(_, next)| next) };
        Ok(next.map(|Conversation { first, later }| std::iter::once(*first).chain(later.map(|(_, order)| order))))
    }

    /// Reads the workload's traces without replaying them.
    pub fn read_traces(self) -> Result<Vec<TraceFacts>, Stall> {
        self.source.finish()
    }

    pub fn finish(self) -> Result<Vec<TraceFacts>, Stall> {
        let facts = self.source.finish()?;
        if self.given == 0 {
            let remedy = "check the trace's rows and any `slice`, or raise the `rate` or the `duration`";
            return Err(Error::new("no request arrives").key(self.key).remedy(remedy).into());
        }
        Ok(facts)
    }

    #[inline(always)]
    fn take(&mut self) -> Result<Option<(Option<Span>, Conversation)>, Stall> {
        if self.asked == Some(self.given) {
            return Ok(None);
        }
        if self.given >= MOST_REQUESTS {
            return Err(self.too_long().into());
        }
        let Some((time, mut conversation)) = self.source.next(&self.factory)? else {
            return match self.asked.filter(|asked| !self.is_scaled || self.source.size() < Some(*asked)) {
                None => Ok(None),
                Some(asked) => Err(self.too_short(asked).into()),
            };
        };
        let room = self.asked.unwrap_or(MOST_REQUESTS) - self.given - 1;
        let later = conversation.later.len() as u64;
        if later > room {
            conversation.later = Box::new(conversation.later.take(room as usize));
        }
        self.given += 1 + later.min(room);
        self.conversations += 1;
        Ok(Some((time, conversation)))
    }

    #[cold]
    fn too_long(&self) -> Error {
        Error::new(format!("the workload has reached the limit of {MOST_REQUESTS} requests"))
            .key(&self.key)
            .remedy("lower `requests` or `duration`")
    }

    #[cold]
    fn too_short(&self, asked: u64) -> Error {
        Error::new(format!("the trace has only {} of these {asked} requests", self.given))
            .key(format!("{}.requests", self.key))
            .remedy("ask for fewer, or replay it at a `rate` with `repeat: true`")
    }
}
