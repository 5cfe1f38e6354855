//! What every actor can reach: the queue, the trace window's mailbox, and the log.

use servesim_sim::{Error, Key, Phase, Queue, SimTime};

use super::cache::CacheChange;
use super::directory::Directory;
use super::ids::RankId;
use super::job::{Job, Load, Progress};
use super::message::{Message, RequestMessage, RouterMessage};
use super::packed::Packed;
use super::record::{Outcome, RequestRecord, StepRecord};
use super::trace_event::TraceEvent;

pub struct Context {
    pub queue: Queue<Packed>,
    pub trace: TraceMailbox,
    /// The entries that the world has not yet passed to the observers. None if there is no observer.
    pub log: Option<Vec<LogEntry>>,
    /// None unless a routing policy uses it.
    pub directory: Option<Directory>,
    /// A request that will probably end soon, for the world to prefetch. It changes no result.
    pub ends_soon: Option<Key>,
    /// Set by ranks that keep stepping with nothing to run. They would hide from the world that nothing else is due.
    pub may_be_stalled: bool,
    /// Why the run cannot go on.
    pub fault: Option<Error>,
}

/// What is measured at every step, too often for a message each.
pub struct TraceMailbox {
    /// The events not yet sent to the window device.
    pub events: Vec<TraceEvent>,
    /// For each band, the tokens that have reached clients.
    pub output_tokens: Vec<u64>,
}

pub enum LogEntry {
    Request(Box<RequestRecord>),
    Step(Box<StepRecord>),
    Cache(RankId, CacheChange),
}

impl Context {
    /// At time zero, with no log.
    pub fn new(bands: usize) -> Self {
        let trace = TraceMailbox { events: Vec::new(), output_tokens: vec![0; bands] };
        Self {
            queue: Queue::default(),
            trace,
            log: None,
            directory: None,
            ends_soon: None,
            may_be_stalled: false,
            fault: None,
        }
    }

    #[inline]
    pub fn now(&self) -> SimTime {
        self.queue.now()
    }

    #[inline]
    pub fn log(&mut self, entry: impl FnOnce() -> LogEntry) {
        if let Some(log) = &mut self.log {
            log.push(entry());
        }
    }

    #[inline(always)]
    pub fn tell_request(&mut self, job: &Job, message: RequestMessage) {
        self.queue.tell(Phase::Complete, Message::Request(job.request, message));
    }

    #[inline(always)]
    pub fn tell_router(&mut self, message: RouterMessage) {
        self.queue.tell(Phase::Complete, Message::Router(message));
    }

    /// Ends a job, and returns it to its request.
    #[inline(always)]
    pub fn end(&mut self, mut job: Box<Job>, outcome: Outcome) {
        self.discharge(&mut job);
        self.queue.tell(Phase::Complete, Message::Request(job.request, RequestMessage::Ended(job, outcome)));
    }

    /// Hands a job back to its request, to be sent again.
    pub fn lose(&mut self, mut job: Box<Job>) {
        self.discharge(&mut job);
        self.queue.tell(Phase::Complete, Message::Request(job.request, RequestMessage::Lost(job)));
    }

    /// Tells the router that the job's replica has nothing more to do for it.
    #[inline]
    pub fn discharge(&mut self, job: &mut Job) {
        let charge = job.charge;
        self.remove_load(job, charge);
        if job.awaited.take().is_some() {
            self.tell_progress(job, Progress::End);
        }
    }

    /// Tells the router that the job's replica has sampled a token for the job.
    #[inline]
    pub fn end_prefill(&mut self, job: &mut Job) {
        let prefill_tokens = job.charge.prefill_tokens;
        self.remove_load(job, Load { prefill_tokens, ..Load::default() });
        if job.awaited == Some(Progress::FirstToken) {
            job.awaited = Some(Progress::End);
            self.tell_progress(job, Progress::FirstToken);
        }
    }

    fn tell_progress(&mut self, job: &Job, progress: Progress) {
        self.tell_router(RouterMessage::Response(job.replica.expect("it was routed"), job.index, progress));
    }

    /// Tells the router that a part of the job's charge is done.
    #[inline(always)]
    pub fn remove_load(&mut self, job: &mut Job, load: Load) {
        if !load.is_zero() {
            job.charge -= load;
            self.tell_router(RouterMessage::LoadRemoved(job.replica.expect("only a routed job is charged"), load));
        }
    }
}
