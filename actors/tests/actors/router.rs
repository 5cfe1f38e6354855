//! The messages that the router sends in answer to each message.

use std::sync::Arc;

use servesim_actors::fleet::FleetConfig;
use servesim_actors::policy::admission::QueueCap;
use servesim_actors::protocol::{
    Context, FleetEvent, Job, Message, Outcome, PoolId, Refusal, ReplicaId, ReplicaMessage, RequestMessage,
    RouterMessage,
};
use servesim_actors::replica::Replicas;
use servesim_actors::router::{Router, RouterPeers};
use servesim_sim::{Actor, Span};

use crate::support::{fleet, job, messages, wait};

struct Bench {
    router: Router,
    context: Context,
}

impl Bench {
    fn new(config: &FleetConfig) -> Self {
        let mut context = Context::new(1);
        let router = Router::new(config, 1, &mut context);
        assert_eq!(messages(&mut context).len() as u32, config.pools[0].replicas, "each replica is told to start");
        Self { router, context }
    }

    /// Delivers a message, and any that the router sends to itself. Returns the messages to other actors.
    fn tell(&mut self, message: RouterMessage) -> Vec<Message> {
        self.router.handle(message, RouterPeers { replicas: &mut Replicas::new(1), context: &mut self.context });
        let sent_messages = messages(&mut self.context);
        let to_others = |message| match message {
            Message::Router(own) => self.tell(own),
            other => vec![other],
        };
        sent_messages.into_iter().flat_map(to_others).collect()
    }

    fn submit(&mut self, job: Box<Job>) -> Result<(u16, Box<Job>), Refusal> {
        match self.tell(RouterMessage::Submit(job)).pop() {
            Some(Message::Replica(ReplicaId(replica), ReplicaMessage::Enqueue(job))) => Ok((replica, job)),
            Some(Message::Request(_, RequestMessage::Ended(_, Outcome::Rejected(refusal)))) => Err(refusal),
            _ => panic!("it is neither routed nor refused"),
        }
    }

    fn finish(&mut self, (replica, job): &(u16, Box<Job>)) {
        assert!(self.tell(RouterMessage::LoadRemoved(ReplicaId(*replica), job.charge)).is_empty());
    }
}

#[test]
fn a_replica_counts_as_loaded_until_it_reports() {
    let mut bench = Bench::new(&fleet(2));
    let sent = [0, 1, 2].map(|index| bench.submit(job(index, 10, 5)).unwrap());
    assert_eq!(sent.each_ref().map(|(replica, _)| *replica), [0, 1, 0]);
    bench.finish(&sent[0]);
    bench.finish(&sent[2]);
    let next = bench.submit(job(3, 10, 5)).unwrap();
    assert_eq!(next.0, 0);
    bench.finish(&sent[1]);
    assert!(!bench.router.is_empty());
    bench.finish(&next);
    assert!(bench.router.is_empty());
}

#[test]
fn the_router_rejects_long_prompts_and_a_full_queue_and_cuts_answers_to_max_model_len() {
    let mut bench = Bench::new(&FleetConfig { queue_limits: vec![Arc::new(|_| Box::new(QueueCap(1)))], ..fleet(1) });
    assert_eq!(bench.submit(job(0, 100, 5)).err(), Some(Refusal::TooLong));
    assert_eq!(bench.submit(job(1, 99, 5)).unwrap().1.stop, 100);
    assert_eq!(bench.submit(job(2, 10, 5)).err(), Some(Refusal::Admission));
}

#[test]
fn a_request_waits_in_the_gateway_until_a_replica_is_up() {
    let mut bench = Bench::new(&fleet(1));
    bench.tell(RouterMessage::Fleet(FleetEvent::Fail(ReplicaId(0))));
    assert!(bench.tell(RouterMessage::Submit(job(0, 10, 5))).is_empty());
    assert!(bench.router.has_waiting_requests());
    let sent_messages = bench.tell(RouterMessage::Fleet(FleetEvent::Recover(ReplicaId(0))));
    assert!(matches!(
        sent_messages[..],
        [Message::Replica(_, ReplicaMessage::Start), Message::Replica(_, ReplicaMessage::Enqueue(_))]
    ));
}

#[test]
fn a_removed_replica_is_billed_until_it_has_drained() {
    let mut bench = Bench::new(&fleet(2));
    let [_, draining] = [0, 1].map(|index| bench.submit(job(index, 10, 5)).unwrap());
    bench.tell(RouterMessage::Fleet(FleetEvent::Resize { pool: PoolId(0), size: 1, startup: Span::ZERO }));
    assert_eq!([2, 3].map(|index| bench.submit(job(index, 10, 5)).unwrap().0), [0, 0]);
    wait(&mut bench.context, Span(3));
    bench.finish(&draining);
    let gauges = bench.router.gauges(bench.context.now() + Span(7)).pool(PoolId(0));
    assert_eq!((gauges.up, gauges.billed), (10, 13));
}

#[test]
#[should_panic = "reports each request once"]
fn a_second_report_of_one_request_is_a_bug() {
    let mut bench = Bench::new(&fleet(1));
    let sent = bench.submit(job(0, 10, 5)).unwrap();
    bench.finish(&sent);
    bench.finish(&sent);
}
