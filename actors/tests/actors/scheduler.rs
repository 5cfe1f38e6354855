//! The scheduler's batches, under each engine's rules.

use std::sync::Arc;

use servesim_actors::engine::Engine;
use servesim_actors::kv_pool::KvPool;
use servesim_actors::protocol::{Context, Job, Message, Outcome, RankId, ReplicaId, RequestMessage};
use servesim_actors::readback::DeviceReadback;
use servesim_actors::scheduler::{Scheduler, SchedulerPeers, StepMode, Turn};
use servesim_actors::sglang::Sglang;
use servesim_sim::BatchShape;
use servesim_sim::plan::KvLayout;

use crate::support::{BLOCK, STEP, engine, job, messages, wait};

struct Bench {
    scheduler: Scheduler,
    pool: KvPool,
    device: DeviceReadback,
    context: Context,
}

/// A batch's prefill tokens, decodes and decode context, and the requests that it finished.
type Step = (u32, u32, u64, Vec<u64>);

impl Bench {
    fn new(engine: Engine, mode: StepMode) -> Self {
        let engine = Arc::new(engine);
        Self {
            scheduler: Scheduler::new(RankId { replica: ReplicaId(0), rank: 0 }, &engine, mode, 1),
            pool: KvPool::new(&engine, false),
            device: DeviceReadback::new(engine, 1),
            context: Context::new(1),
        }
    }

    fn enqueue(&mut self, job: Box<Job>) {
        self.scheduler.enqueue(job, self.context.now());
    }

    /// Plans a batch and delivers it. Also returns the messages that the scheduler sent.
    fn step(&mut self) -> (Step, Vec<Message>) {
        let Self { scheduler, pool, device, context } = self;
        let mut peers = SchedulerPeers { pool, device, context };
        let BatchShape { prefill_tokens, decode_sequences, decode_context, .. } =
            scheduler.plan(Turn::Open, &mut peers).shape.expect("there is work");
        let (mut sent_messages, mut finished) = (messages(peers.context), Vec::new());
        wait(peers.context, STEP);
        scheduler.deliver(&mut peers, |index| finished.push(index));
        sent_messages.extend(messages(peers.context));
        ((prefill_tokens, decode_sequences, decode_context, finished), sent_messages)
    }

    fn finish(&mut self) -> Vec<Step> {
        let steps = std::iter::from_fn(|| (!self.scheduler.is_empty()).then(|| self.step().0)).collect();
        assert_eq!(self.pool.used(), 0);
        steps
    }
}

const MODES: [StepMode; 2] = [StepMode::Fast, StepMode::Stepwise];

#[test]
fn a_long_prompt_is_cut_to_what_the_decodes_leave_of_the_budget() {
    for mode in MODES {
        let mut bench = Bench::new(Engine { max_num_batched_tokens: 10, ..engine(100) }, mode);
        bench.enqueue(job(0, 6, 4));
        bench.enqueue(job(1, 16, 2));
        let expected = [(10, 0, 0, vec![]), (9, 1, 7, vec![]), (3, 1, 8, vec![]), (0, 2, 9 + 17, vec![0, 1])];
        assert_eq!(bench.finish(), expected);
        assert_eq!(bench.context.trace.output_tokens, [6]);
    }
}

#[test]
fn the_last_admitted_request_is_preempted_and_keeps_its_tokens() {
    for mode in MODES {
        let mut bench = Bench::new(Engine { kv: KvLayout::weightless(BLOCK, 100, false), ..engine(4) }, mode);
        let victim = job(1, 7, 4);
        let request = victim.request;
        bench.enqueue(job(0, 7, 4));
        bench.enqueue(victim);
        assert_eq!([bench.step().0, bench.step().0], [(14, 0, 0, vec![]), (0, 2, 16, vec![])]);
        let (step, sent_messages) = bench.step();
        assert_eq!(step, (0, 1, 9, vec![]));
        assert!(matches!(sent_messages[..], [Message::Request(key, RequestMessage::Preempted)] if key == request));
        assert_eq!(bench.finish(), [(0, 1, 10, vec![0]), (9, 0, 0, vec![]), (0, 1, 10, vec![1])]);
    }
}

#[test]
fn a_member_that_aborts_leaves_with_its_tokens_and_frees_its_blocks() {
    let mut bench = Bench::new(engine(100), StepMode::Fast);
    let impatient = Box::new(Job { deadline: Some(bench.context.now() + STEP * 7), ..*job(0, 6, 50) });
    let request = impatient.request;
    bench.enqueue(impatient);
    (0..7).for_each(|_| drop(bench.step()));
    assert_eq!((bench.scheduler.cohort().len(), bench.pool.used()), (1, 3));
    let Bench { scheduler, pool, device, context } = &mut bench;
    scheduler.abort(request, &mut SchedulerPeers { pool, device, context });
    let sent_messages = messages(context);
    assert!(
        matches!(&sent_messages[..], [Message::Request(_, RequestMessage::Ended(job, Outcome::Aborted))] if job.num_tokens == 13)
    );
    assert_eq!(pool.used(), 0);
}

#[test]
fn the_cohort_does_not_decode_in_an_sglang_prefill_batch() {
    let [fast, stepwise] = MODES.map(|mode| {
        let sglang =
            Sglang { longest_prefix_first: false, conservativeness: 1.0, mixes_chunks: false, second_pool: None };
        let mut bench = Bench::new(Engine { sglang: Some(sglang), ..engine(100) }, mode);
        bench.enqueue(job(0, 6, 6));
        let mut steps: Vec<_> = (0..3).map(|_| bench.step().0).collect();
        assert_eq!(bench.scheduler.cohort().len(), u32::from(mode == StepMode::Fast));
        bench.enqueue(job(1, 20, 3));
        steps.extend(bench.finish());
        let events = bench.context.trace.events.iter();
        let mut gaps: Vec<_> = events.flat_map(|gap| vec![gap.value / STEP.0; gap.weight as usize]).collect();
        gaps.sort_unstable();
        (steps, gaps)
    });
    assert_eq!(fast, stepwise);
    assert_eq!(
        fast.0[3..],
        [(20, 0, 0, vec![]), (0, 2, 9 + 21, vec![]), (0, 2, 10 + 22, vec![1]), (0, 1, 11, vec![0])]
    );
    assert_eq!(fast.1, [1, 1, 1, 1, 1, 1, 2]);
}
