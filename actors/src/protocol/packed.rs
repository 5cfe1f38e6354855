//! A [`Message`] as it lies in the queue: a tag and one word, which a CPU keeps in two registers.
//!
//! A larger value is written to memory field by field and then copied in wider pieces, and each copy has to wait for
//! those writes. For the messages that every request sends, that costs as much as handling them.

use servesim_sim::{Alarm, Key, Turn};

use super::ids::ReplicaId;
use super::job::{Job, Load};
use super::message::{FirstToken, LoopMessage, Message, ReplicaMessage, RequestMessage, RouterMessage, TrafficMessage};
use super::order::Conversation;
use super::record::Outcome;

pub enum Packed {
    Due(usize),
    NextTurn(Box<Conversation>),
    Submit(Box<Job>),
    Enqueue(Box<Job>),
    FirstToken(Box<FirstToken>),
    LoadRemoved(Box<(ReplicaId, Load)>),
    Completed(Box<Job>),
    TokensReady(usize),
    Pass(usize),
    Other(Box<Message>),
}

const _: () = assert!(size_of::<Option<Packed>>() == 2 * size_of::<usize>());

impl From<Message> for Packed {
    #[inline(always)]
    fn from(message: Message) -> Self {
        match message {
            Message::Traffic(TrafficMessage::Due(workload)) => Self::Due(workload.into()),
            Message::Traffic(TrafficMessage::NextTurn(conversation)) => Self::NextTurn(conversation),
            Message::Router(RouterMessage::Submit(job)) => Self::Submit(job),
            Message::Router(RouterMessage::LoadRemoved(replica, load)) => Self::LoadRemoved(Box::new((replica, load))),
            Message::Replica(to, ReplicaMessage::Enqueue(job)) => {
                debug_assert_eq!(Some(to), job.replica);
                Self::Enqueue(job)
            }
            Message::Request(to, RequestMessage::FirstToken(first)) => {
                debug_assert_eq!(to, first.request);
                Self::FirstToken(first)
            }
            Message::Request(to, RequestMessage::Ended(job, Outcome::Completed)) => {
                debug_assert_eq!(to, job.request);
                Self::Completed(job)
            }
            other => Self::Other(Box::new(other)),
        }
    }
}

impl Packed {
    /// Each arm has its own call of `receive`, so that a `match` in there is resolved at compile time.
    #[inline(always)]
    pub fn open<T>(self, receive: impl FnOnce(Message) -> T) -> T {
        match self {
            Self::Due(workload) => receive(Message::Traffic(TrafficMessage::Due(workload as u8))),
            Self::NextTurn(conversation) => receive(Message::Traffic(TrafficMessage::NextTurn(conversation))),
            Self::Submit(job) => receive(Message::Router(RouterMessage::Submit(job))),
            Self::Enqueue(job) => {
                receive(Message::Replica(job.replica.expect("it was routed"), ReplicaMessage::Enqueue(job)))
            }
            Self::FirstToken(first) => receive(Message::Request(first.request, RequestMessage::FirstToken(first))),
            Self::LoadRemoved(done) => receive(Message::Router(RouterMessage::LoadRemoved(done.0, done.1))),
            Self::Completed(job) => {
                receive(Message::Request(job.request, RequestMessage::Ended(job, Outcome::Completed)))
            }
            Self::TokensReady(number) => receive(Message::Loop(number as u32, LoopMessage::TokensReady)),
            Self::Pass(number) => receive(Message::Loop(number as u32, LoopMessage::Pass)),
            Self::Other(message) => receive(*message),
        }
    }

    /// The request, if this is its timeout.
    #[inline]
    pub fn times_out(&self) -> Option<Key> {
        let Self::Other(message) = self else { return None };
        if let Message::Request(request, RequestMessage::TimedOut) = **message { Some(request) } else { None }
    }
}

/// An engine loop's alarm says that its device has tokens ready.
impl From<Alarm> for Packed {
    #[inline]
    fn from(Alarm(number): Alarm) -> Self {
        Self::TokensReady(number)
    }
}

impl From<Turn> for Packed {
    #[inline]
    fn from(Turn(number): Turn) -> Self {
        Self::Pass(number)
    }
}
