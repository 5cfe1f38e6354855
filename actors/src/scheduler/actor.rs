//! What a scheduler does whatever its rules: it takes requests in, keeps their stage clocks, streams their tokens, and
//! tells the router and the fabric what has happened.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use servesim_sim::{Ask, BatchShape, Error, Key, Phase, ReachSums, SimTime, Span};

use super::batch::{Admitted, Batch, Turn};
use super::cohort::Cohort;
use super::expected::Sample;
use super::meter::Meter;
use super::peers::SchedulerPeers;
use super::rules::{PassInputs, Rules};
use super::sequence::{Sequence, State};
use super::sequences::Sequences;
use super::tiers::{offload, reload};
use super::transfers::Transfers;
use crate::engine::{Engine, Role};
use crate::kv_pool::{Flush, KvPool, Lease, Register, Release, Retire};
use crate::protocol::{
    Context, FirstToken, Handoff, Job, Load, Message, Metric, Outcome, Pull, RankId, Refusal, ReplicaId,
    RequestMessage, RouterMessage, SequenceId, Stage, TraceEvent, TraceMailbox,
};

/// This many preemptions with no token in between count as a livelock.
const MOST_PREEMPTIONS_WITHOUT_A_TOKEN: usize = 10_000;

/// Whether the shortcuts are used. Both modes give the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepMode {
    /// With the cohort and with stretches.
    Fast,
    /// Every sequence in every step.
    Stepwise,
}

/// The result of a pass.
pub struct Planned {
    /// None if it scheduled nothing.
    pub shape: Option<BatchShape>,
    /// Whether the pass preempted or dropped a sequence, so that the next pass may do more.
    pub has_made_room: bool,
}

pub struct Scheduler {
    id: RankId,
    engine: Arc<Engine>,
    rules: Rules,
    sequences: Sequences,
    transfers: Transfers,
    /// The sequences that may time out, by their request's key.
    abortable: FxHashMap<Key, Key>,
    /// The batch of the last pass.
    batch: Batch,
    /// The samples of the delivery under way.
    samples: Vec<Sample>,
    /// For each API server, the number of sequences that came through it. Empty with a single rank.
    taken: Vec<u32>,
    preemptions_since_token: usize,
    meter: Meter,
}

impl Scheduler {
    pub fn new(id: RankId, engine: &Arc<Engine>, mode: StepMode, seed: u64) -> Self {
        let (transfers, abortable, batch, samples, preemptions_since_token, meter) = Default::default();
        let (sequences, parallel) = (Sequences::new(engine, mode == StepMode::Fast, seed), engine.data_parallel);
        let (engine, taken) =
            (Arc::clone(engine), vec![0; if parallel.ranks > 1 { parallel.api_servers as usize } else { 0 }]);
        Self {
            id,
            rules: Rules::new(&engine),
            engine,
            sequences,
            transfers,
            abortable,
            batch,
            samples,
            taken,
            preemptions_since_token,
            meter,
        }
    }

    /// The numbers of waiting and of running sequences.
    #[inline]
    pub fn counts(&self) -> (u32, u32) {
        (self.sequences.len() - self.sequences.running(), self.sequences.running())
    }

    /// The number of sequences that came through one API server.
    pub fn taken_by(&self, api_server: usize) -> u32 {
        self.taken[api_server]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sequences.is_empty()
    }

    #[inline]
    pub fn cohort(&self) -> &Cohort {
        self.sequences.cohort()
    }

    /// Brings the meter up to `at`. Call this before anything that changes the counts which it integrates.
    #[inline]
    pub fn meter_at(&mut self, at: SimTime, pool: &KvPool) -> &Meter {
        let (waiting, running) = self.counts();
        self.meter.advance(at, pool.used(), running, waiting, self.batch.shortage);
        &self.meter
    }

    pub fn forget_peak(&mut self) {
        self.meter.peak_blocks = 0;
    }

    #[inline]
    pub fn enqueue(&mut self, mut job: Box<Job>, now: SimTime) {
        job.clock.enter(Stage::Step, now);
        let (request, abortable) = (job.request, job.deadline.is_some());
        self.taken.get_mut(usize::from(job.api_server)).into_iter().for_each(|taken| *taken += 1);
        let limit = if self.engine.role == Role::Prefill { job.num_tokens + 1 } else { job.limit };
        // The last token of a prompt that was prefilled elsewhere is computed again, as a decode.
        let decodes_from = job.view.prompt_tokens - u32::from(job.handoff.is_some());
        let key = self.sequences.insert(request, || Sequence {
            lease: Lease::default(),
            num_computed: 0,
            num_in_flight: 0,
            num_to_reject: 0,
            is_decoding: false,
            next_pass: 0,
            num_placeholders: 0,
            limit,
            decodes_from,
            shortages_before: self.meter.shortages,
            job,
        });
        self.rules.enqueue(key, &mut self.sequences);
        if abortable {
            self.abortable.insert(request, key);
        }
    }

    /// Makes one scheduling pass. Batches must be delivered in the order in which they were planned.
    #[inline]
    pub fn plan(&mut self, turn: Turn, peers: &mut SchedulerPeers) -> Planned {
        self.sequences.begin_pass(peers.pool);
        self.batch.clear();
        let (sequences, transfers) = (&mut self.sequences, &mut self.transfers);
        self.rules.plan(PassInputs { sequences, transfers, pool: peers.pool, turn }, &mut self.batch);

        if !self.batch.preempted.is_empty() {
            self.announce_victims(peers.context);
        }
        if let Some(key) = self.batch.given_up {
            self.give_up(key, peers);
        }
        for place in 0..self.batch.admitted.len() {
            self.announce(self.batch.admitted[place], peers);
        }
        self.sequences.prefetch_next_to_leave(&mut peers.context.ends_soon);
        let has_work = !self.batch.scheduled.is_empty() || (self.batch.has_cohort_step && !self.cohort().is_empty());
        self.meter.steps += u64::from(has_work);
        self.meter.effort.visits += self.batch.scheduled.len() as u64;
        let shape = has_work.then(|| self.sequences.launch(&self.batch));
        Planned { shape, has_made_room: !self.batch.preempted.is_empty() || self.batch.given_up.is_some() }
    }

    /// The sums of the batch just planned, one for each of the timing's reaches.
    #[inline]
    pub fn reach_sums(&self) -> &[ReachSums] {
        self.sequences.reach_sums()
    }

    /// Records that the batch just planned contains a prefill, and takes `time`.
    #[inline]
    pub fn count_prefill(&mut self, time: Span) {
        self.meter.gauges.prefilling += u128::from(time.0);
    }

    /// The requests in the last pass's batch, by index, with their tokens. Complete only if there is no cohort.
    pub fn scheduled(&self) -> impl Iterator<Item = (u64, u32)> {
        self.batch.scheduled.iter().map(|(key, tokens)| (self.sequences[*key].job.index, *tokens))
    }

    /// The requests that the last pass preempted, by index.
    pub fn preempted(&self) -> impl Iterator<Item = u64> {
        self.batch.preempted.iter().map(|key| self.sequences[*key].job.index)
    }

    /// Delivers the oldest batch in flight, which ends now, and calls `finished` for each request that is done on this
    /// replica.
    #[inline]
    pub fn deliver(&mut self, peers: &mut SchedulerPeers, mut finished: impl FnMut(u64)) {
        let (end, trace) = ((peers.context.now(), self.id.replica), &mut peers.context.trace);
        self.sequences.start_delivery(end, &mut self.samples, peers.pool, trace);
        self.meter.effort.deliveries += 1;
        for place in 0..self.samples.len() {
            self.deliver_sample(self.samples[place], peers).into_iter().for_each(&mut finished);
        }
        self.samples.clear();
    }

    /// How many of the next `most` passes are quiet: each would deliver and plan only a step of the cohort.
    #[inline(always)]
    pub fn quiet_passes(&self, pool: &KvPool, most: u32) -> u32 {
        match self.sequences.quiet_steps() {
            Some(steps) => self.rules.quiet_passes(&self.batch, &self.sequences, pool, steps.min(most.into()) as u32),
            None => 0,
        }
    }

    /// Makes quiet passes, each after a delivery at one of `times`.
    #[inline]
    pub fn repeat(&mut self, times: &[SimTime], pool: &mut KvPool, trace: &mut TraceMailbox) {
        let (since, replica, mut not_yet_drawn) = (self.meter.at(), self.id.replica, 0);
        self.rules.repeat(times.len() as u32, &mut self.sequences, pool, |sequences| {
            let drawn;
            (drawn, not_yet_drawn) = sequences.only_cohort().repeat((since, times), replica, trace);
            drawn
        });
        self.meter.steps += times.len() as u64;
        // Count every block as used for the whole time, then subtract the time before it was drawn.
        self.meter_at(self.cohort().last_delivery(), pool);
        self.meter.gauges.used_blocks -= not_yet_drawn;
    }

    /// Called when the engine has no request and no batch left.
    #[inline]
    pub fn rest(&mut self) {
        self.rules.rest();
    }

    /// A sequence's KV has arrived. If not `intact`, its prefill replica failed first.
    pub fn finish_load(&mut self, key: Key, intact: bool, peers: &mut SchedulerPeers) {
        if !self.sequences.contains(key) {
            return self.unpin(key, peers.pool);
        }
        let (tokens, admission) = self.sequences.finish_loading(key);
        self.transfers.add_loaded(key, admission);
        if !intact {
            let job = self.remove(key, peers.pool);
            return peers.context.lose(job);
        }
        let sequence = &mut self.sequences[key];
        peers.pool.paged().ask(Register { lease: &mut sequence.lease, content: &sequence.job.content, tokens });
        sequence.num_computed = tokens.min(sequence.job.num_tokens - 1);
        if sequence.job.clock.stage() == Stage::Transfer {
            sequence.job.clock.enter(Stage::Step, peers.context.now());
            sequence.shortages_before = self.meter.shortages;
        }
    }

    /// Frees blocks that were kept for a transfer.
    pub fn unpin(&mut self, key: Key, pool: &mut KvPool) {
        self.transfers.unpin(key, pool);
    }

    pub fn may_abort(&self, request: Key) -> bool {
        self.abortable.contains_key(&request)
    }

    /// The blocks are freed at once. Nothing can take them before the next pass, which is when vLLM frees them.
    pub fn abort(&mut self, request: Key, peers: &mut SchedulerPeers) {
        let Some(&key) = self.abortable.get(&request) else { return };
        let job = self.remove(key, peers.pool);
        peers.context.end(job, Outcome::Aborted);
    }

    /// Everything under way is lost, and every request goes back to its client.
    pub fn fail(&mut self, peers: &mut SchedulerPeers) {
        for key in self.sequences.abandon_batches(peers.pool) {
            self.leave_queue(key, Stage::Retry, peers.context.now());
            let job = self.remove(key, peers.pool);
            peers.context.lose(job);
        }
        self.transfers.unpin_all(peers.pool);
        peers.pool.ask(Flush);
        self.rules.rest();
        self.batch.clear();
    }

    #[cold]
    fn give_up(&mut self, key: Key, peers: &mut SchedulerPeers) {
        self.leave_queue(key, Stage::Blocks, peers.context.now());
        let job = self.remove(key, peers.pool);
        let outcome = if job.cached.is_some() { Outcome::Aborted } else { Outcome::Rejected(Refusal::PoolTooSmall) };
        peers.context.end(job, outcome);
    }

    #[cold]
    fn announce_victims(&mut self, context: &mut Context) {
        for key in &self.batch.preempted {
            let job = &mut self.sequences[*key].job;
            job.clock.enter(Stage::Preemption, context.now());
            context.tell_request(job, RequestMessage::Preempted);
        }
        self.preemptions_since_token += self.batch.preempted.len();
        if self.preemptions_since_token > MOST_PREEMPTIONS_WITHOUT_A_TOKEN + self.sequences.len() as usize {
            let problem = "vLLM would never finish: the KV pool is so small that prompts keep preempting themselves";
            let remedy = "give the KV pool more memory, or lower `max_model_len`, `max_num_batched_tokens` or `pipeline_parallel_size`";
            context.fault = Some(Error::new(problem).key("engine").remedy(remedy));
        }
    }

    #[inline]
    fn announce(&mut self, Admitted { sequence: key, cached, to_load }: Admitted, peers: &mut SchedulerPeers) {
        self.leave_queue(key, if to_load.is_some() { Stage::Transfer } else { Stage::Prefill }, peers.context.now());
        let (job, context) = (&mut self.sequences[key].job, &mut *peers.context);
        job.cached.get_or_insert(cached);
        let Some(blocks) = to_load else {
            let queued = job.charge.queued;
            return context.remove_load(job, Load { queued, ..Load::default() });
        };
        let sequence = SequenceId { on: self.id, key };
        match job.handoff.take() {
            Some(from) => {
                let pull = Box::new(Pull { from, to: sequence, blocks });
                context.queue.tell(Phase::Complete, Message::Fabric(pull));
            }
            None => reload((sequence, &self.engine), job, blocks, peers),
        }
    }

    /// Ends a wait, and attributes its time to the shortages that blocked the queue meanwhile. Does nothing for the
    /// wait after a preemption.
    #[inline(always)]
    fn leave_queue(&mut self, key: Key, next: Stage, now: SimTime) {
        let Sequence { job, shortages_before, .. } = &mut self.sequences[key];
        if job.clock.stage() != Stage::Step {
            return;
        }
        job.clock.enter(next, now);
        for ((shortage, total), before) in Stage::SHORTAGES.into_iter().zip(self.meter.shortages).zip(*shortages_before)
        {
            job.clock.blame(shortage, total - before);
        }
    }

    /// Returns the request's index if it is done on this replica.
    #[inline]
    fn deliver_sample(&mut self, sample: Sample, peers: &mut SchedulerPeers) -> Option<u64> {
        // The sequence may have aborted, or ended on the previous token while this one was already planned.
        let (sequence, is_running) = self.sequences.take_sample(sample)?;
        if is_running {
            self.rules.deliver(sequence, 1 + u32::from(sample.accepted), peers.pool);
        }
        let Sequence { job, lease, .. } = sequence;
        let (index, tokens) = (job.index, (1 + u32::from(sample.accepted)).min(job.stop - job.num_tokens));
        // The last token is in no block yet.
        let computed = job.num_tokens + tokens - 1;
        self.preemptions_since_token = 0;
        if is_running && job.clock.stage() != Stage::Decode {
            job.clock.enter(Stage::Decode, peers.context.now());
            peers.context.end_prefill(job);
            offload((self.id, &self.engine), job, lease, computed, peers);
        }
        if self.engine.role == Role::Prefill {
            // The token is thrown away: the decode replica samples the first one that the client sees.
            return is_running.then(|| self.hand_off(sample.sequence, peers)).map(|()| index);
        }
        stream(self.id.replica, job, tokens, peers.context);
        if job.num_tokens < job.stop {
            return None;
        }
        if is_running {
            offload((self.id, &self.engine), job, lease, computed, peers);
        }
        let job = self.remove(sample.sequence, peers.pool);
        peers.context.end(job, Outcome::Completed);
        Some(index)
    }

    fn hand_off(&mut self, key: Key, peers: &mut SchedulerPeers) {
        let (mut job, mut lease, _) = self.take_out(key, peers.pool);
        peers.pool.paged().ask(Retire { lease: &mut lease, processed: job.num_tokens - 1 });
        self.transfers.pin(key, lease);
        job.handoff = Some(Handoff { sequence: SequenceId { on: self.id, key }, since: peers.context.now() });
        job.charge -= Load::HANDOFF;
        peers.context.discharge(&mut job);
        peers.context.tell_router(RouterMessage::Resubmit(job));
    }

    /// Frees a sequence's blocks, unless a copy is still writing to them.
    #[inline]
    fn remove(&mut self, key: Key, pool: &mut KvPool) -> Box<Job> {
        let (job, mut lease, state) = self.take_out(key, pool);
        match state {
            State::Loading(_) => self.transfers.pin(key, lease),
            _ => pool.ask(Release(&mut lease)),
        }
        job
    }

    #[inline(always)]
    fn take_out(&mut self, key: Key, pool: &mut KvPool) -> (Box<Job>, Lease, State) {
        let (job, lease, state) = self.sequences.remove(key, pool);
        self.rules.forget(key, &job, state, &self.sequences);
        if state == State::Loaded {
            self.transfers.remove_loaded(key);
        }
        if job.deadline.is_some() {
            self.abortable.remove(&job.request);
        }
        self.taken.get_mut(usize::from(job.api_server)).into_iter().for_each(|taken| *taken -= 1);
        (job, lease, state)
    }
}

/// The tokens of one delivery reach the client as one chunk, and so make one gap.
#[inline]
fn stream(replica: ReplicaId, job: &mut Job, tokens: u32, context: &mut Context) {
    let (now, band) = (context.now(), job.band);
    job.num_tokens += tokens;
    context.trace.output_tokens[usize::from(band)] += u64::from(tokens);
    match job.last_token.replace(now) {
        None => {
            job.clock.update(now);
            let (view, cached, stages) = (job.view, job.cached.unwrap_or_default(), job.clock.spent);
            context.tell_request(
                job,
                RequestMessage::FirstToken(Box::write(
                    Box::new_uninit(),
                    FirstToken { request: job.request, replica, view, cached, stages },
                )),
            );
        }
        Some(before) if job.measured => {
            let (at, value, replica) = (now.0, (now - before).0, replica.0);
            context.trace.events.push(TraceEvent { at, value, weight: 1, replica, band, metric: Metric::Itl });
        }
        Some(_) => {}
    }
}
