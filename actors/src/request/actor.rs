//! A request submits its job, measures what comes back, gives up at its deadline, and starts the next turn.

use servesim_sim::{Actor, Ask, Key, Phase, SimTime, Span};

use super::client::Client;
use crate::protocol::{
    Context, Conversation, FirstToken, Job, LaterTurns, Load, LogEntry, Message, Metric, Order, Outcome, ReplicaId,
    ReplicaMessage, RequestMessage, RequestRecord, RouterMessage, Stage, StageClock, TraceEvent, TrafficMessage,
};
use crate::trace_window::{Answered, Arrived, Departed, TraceWindow};

/// A closed-loop client whose request took no time at all, as a rejected one does, waits this long before its next.
const BACK_OFF: Span = Span::from_millis(100);

pub struct Request {
    index: u64,
    workload: u8,
    band: u8,
    arrival: SimTime,
    first_token: Option<SimTime>,
    queued: Span,
    replica: Option<ReplicaId>,
    wanted_tokens: u32,
    preemptions: u32,
    retries: u32,
    /// Stays true once that turn has been handed on.
    has_next_turn: bool,
    /// The next turn, if it was built early.
    next: Option<(Span, Box<Order>)>,
    later: LaterTurns,
}

pub struct RequestPeers<'a> {
    /// The request's key, to which its messages are sent.
    pub key: Key,
    pub client: &'a Client,
    pub window: &'a mut TraceWindow,
    pub context: &'a mut Context,
}

impl Request {
    /// A request that arrives now. Its order goes to `submit`, once the request has a key.
    #[inline]
    pub fn new(first: &Order, later: LaterTurns, band: u8, now: SimTime) -> Self {
        Self {
            index: first.index,
            workload: first.view.workload,
            band,
            arrival: now,
            first_token: None,
            queued: Span::ZERO,
            replica: None,
            wanted_tokens: first.output_tokens,
            preemptions: 0,
            retries: 0,
            has_next_turn: later.len() > 0,
            next: None,
            later,
        }
    }

    #[inline]
    pub fn workload(&self) -> u8 {
        self.workload
    }

    #[inline]
    pub fn submit(&self, order: Order, RequestPeers { key, client, window, context }: RequestPeers) {
        let Order { index, view, output_tokens, declares_max_tokens, ignores_eos, content, accepted } = order;
        let deadline = client.timeout.map(|timeout| self.arrival + timeout);
        if let Some(deadline) = deadline {
            context.queue.tell_at(deadline, Phase::Control, Message::Request(key, RequestMessage::TimedOut));
        }
        // Unlike `Box::new`, this builds the job on the heap, with no copy.
        let job = Box::write(
            Box::new_uninit(),
            Job {
                request: key,
                index,
                view,
                declares_max_tokens,
                ignores_eos,
                content,
                arrival: self.arrival,
                deadline,
                band: self.band,
                measured: self.arrival >= client.measured_from,
                logprobs: client.logprobs,
                num_tokens: view.prompt_tokens,
                stop: view.prompt_tokens.saturating_add(output_tokens),
                limit: view.prompt_tokens.saturating_add(view.max_tokens),
                accepted,
                verifications: 0,
                api_server: 0,
                last_token: None,
                cached: None,
                replica: None,
                charge: Load::default(),
                awaited: None,
                handoff: None,
                clock: StageClock::new(self.arrival),
            },
        );
        window.ask(Arrived(&view, self.arrival));
        context.queue.tell(Phase::Arrive, Message::Router(RouterMessage::Submit(job)));
    }

    #[inline]
    fn on_first_token(&mut self, first: &FirstToken, client: &Client, window: &mut TraceWindow, context: &mut Context) {
        let (now, queued) = (context.now(), first.stages.queued());
        (self.first_token, self.queued, self.replica) = (Some(now), queued, Some(first.replica));
        window.ask(Answered { first, ttft: now - self.arrival, measured: self.arrival >= client.measured_from });
        self.emit(Metric::Queue, queued.0, client, context);
        self.emit(Metric::Ttft, (now - self.arrival).0, client, context);
    }

    /// The job may be at the gateway or on its replica. If it is in a message, the receiver checks the deadline.
    fn on_timeout(&self, key: Key, context: &mut Context) {
        context.queue.tell(Phase::Control, Message::Router(RouterMessage::Abort(self.arrival, self.index)));
        if let Some(replica) = self.replica {
            context.queue.tell(Phase::Control, Message::Replica(replica, ReplicaMessage::Abort(key)));
        }
    }

    /// Tokens already streamed stay delivered: the next replica recomputes them as prompt and goes on.
    fn retry(&mut self, mut job: Box<Job>, client: &Client, context: &mut Context) {
        self.retries += 1;
        release_handoff(&mut job, context);
        job.clock.enter(Stage::Retry, context.now());
        let at = (context.now() + client.retry_delay).min(job.deadline.unwrap_or(SimTime::NEVER)).max(context.now());
        context.queue.tell_at(at, Phase::Arrive, Message::Router(RouterMessage::Resubmit(job)));
    }

    fn end(
        &mut self,
        mut job: Box<Job>,
        outcome: Outcome,
        client: &Client,
        window: &mut TraceWindow,
        context: &mut Context,
    ) {
        let now = context.now();
        release_handoff(&mut job, context);
        job.clock.update(now);
        let output_tokens = job.num_tokens - job.view.prompt_tokens;
        let record = RequestRecord {
            index: self.index,
            view: job.view,
            measured: job.measured,
            outcome,
            replica: job.replica,
            arrival: self.arrival,
            first_token: self.first_token,
            finish: job.deadline.map_or(now, |deadline| deadline.min(now)),
            output_tokens,
            truncated: outcome == Outcome::Completed && output_tokens < self.wanted_tokens,
            ran_out_of_memory: outcome == Outcome::Aborted && job.deadline.is_none_or(|deadline| deadline > now),
            cached: job.cached.unwrap_or_default(),
            preemptions: self.preemptions,
            retries: self.retries,
            queued: self.queued,
            stages: job.clock.spent,
        };
        self.replica = job.replica;
        if outcome == Outcome::Completed {
            self.emit(Metric::E2e, record.e2e().0, client, context);
            record.tpot().into_iter().for_each(|tpot| self.emit(Metric::Tpot, tpot.0, client, context));
        } else {
            self.emit(Metric::E2e, TraceEvent::ERROR, client, context);
        }
        window.ask(Departed(&record));
        context.log(|| LogEntry::Request(Box::new(record)));
        self.start_next_turn(client, context);
    }

    /// The conversation continues whatever became of this turn, so that every policy meets the same traffic.
    fn start_next_turn(&mut self, client: &Client, context: &mut Context) {
        let (pause, message) = if self.has_next_turn {
            let (pause, first) = self.next.take().or_else(|| self.build_next()).expect("there is a next turn");
            let later = std::mem::replace(&mut self.later, Box::new(std::iter::empty()));
            (pause, TrafficMessage::NextTurn(Box::new(Conversation { first, later })))
        } else if client.closed_loop {
            (if context.now() == self.arrival { BACK_OFF } else { Span::ZERO }, TrafficMessage::Due(self.workload))
        } else {
            return;
        };
        context.queue.tell_at(context.now() + pause, Phase::Arrive, Message::Traffic(message));
    }

    /// Whether a turn follows this one.
    #[inline]
    pub fn has_next_turn(&self) -> bool {
        self.has_next_turn
    }

    /// The time from this request's end to the next turn's arrival, if there is a next turn.
    pub fn pause(&mut self) -> Option<Span> {
        self.next = self.next.take().or_else(|| self.build_next());
        self.next.as_ref().map(|(pause, _)| *pause)
    }

    fn build_next(&mut self) -> Option<(Span, Box<Order>)> {
        self.later.next().map(|(pause, order)| (pause, Box::new(order)))
    }

    #[inline]
    fn emit(&self, metric: Metric, value: u64, client: &Client, context: &mut Context) {
        if self.arrival >= client.measured_from {
            let replica = self.replica.map_or(TraceEvent::NO_REPLICA, |replica| replica.0);
            context.trace.events.push(TraceEvent {
                at: context.now().0,
                value,
                weight: 1,
                replica,
                band: self.band,
                metric,
            });
        }
    }
}

#[inline(always)]
fn release_handoff(job: &mut Job, context: &mut Context) {
    if let Some(handoff) = job.handoff.take() {
        context.tell_router(RouterMessage::Release(handoff));
    }
}

impl Actor for Request {
    type Message = RequestMessage;
    type Peers<'a> = RequestPeers<'a>;

    /// `Ended` is a request's last message.
    #[inline]
    fn handle(&mut self, message: RequestMessage, RequestPeers { key, client, window, context }: RequestPeers) {
        match message {
            RequestMessage::Routed(replica) => self.replica = Some(replica),
            RequestMessage::FirstToken(first) => self.on_first_token(&first, client, window, context),
            RequestMessage::Preempted => self.preemptions += 1,
            RequestMessage::TimedOut => self.on_timeout(key, context),
            RequestMessage::Lost(job) => self.retry(job, client, context),
            RequestMessage::Ended(job, outcome) => self.end(job, outcome, client, window, context),
        }
    }
}
