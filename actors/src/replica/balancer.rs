//! The load balancer between a replica's ranks. It knows nothing of prefixes or of prompts' lengths. vLLM's uses the
//! ranks' counts, and SGLang's takes them in turn.

use servesim_sim::{SimTime, Span};

use crate::engine::{DataParallel, Engine};

/// How often the coordinator passes the ranks' counts on.
const PERIOD: Span = Span::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub waiting: u32,
    pub running: u32,
    pub kv_use: f64,
}

/// One rank's counts, on their way through the coordinator.
#[derive(Default)]
pub struct Reported {
    latest: Counts,
    /// The period in which `latest` was reported, and the counts that were published at the start of that period.
    period: u64,
    before: Counts,
    /// Whether a request has arrived since the last report.
    pub has_arrival: bool,
}

impl Reported {
    /// A rank reports only when its numbers of requests change.
    pub fn update(&mut self, now: SimTime, counts: Counts) {
        if self.has_arrival || (counts.waiting, counts.running) != (self.latest.waiting, self.latest.running) {
            *self = Self { latest: counts, period: now.0 / PERIOD.0, before: self.published(now), has_arrival: false };
        }
    }

    pub fn published(&self, now: SimTime) -> Counts {
        if now.0 / PERIOD.0 > self.period { self.latest } else { self.before }
    }
}

/// The balancer of one API server.
pub struct Balancer {
    servers: u32,
    /// The rank that wins a tie.
    first: usize,
    /// For each rank, the requests that this server has sent there in this period.
    sent: Vec<u32>,
    period: u64,
    takes_turns: bool,
}

impl Balancer {
    pub fn new(server: u32, engine: &Engine) -> Self {
        let DataParallel { ranks, api_servers: servers, .. } = engine.data_parallel;
        let (first, takes_turns) = ((ranks * server / servers) as usize, engine.sglang.is_some());
        Self { servers, first, sent: vec![0; ranks as usize], period: 0, takes_turns }
    }

    /// `ranks` gives each rank's published counts, and this server's unfinished requests on that rank.
    pub fn pick(&mut self, now: SimTime, ranks: impl Iterator<Item = (Counts, u32)>) -> usize {
        if std::mem::replace(&mut self.period, now.0 / PERIOD.0) != self.period {
            self.sent.fill(0);
        }
        let (servers, count) = (f64::from(self.servers), self.sent.len());
        let scores = ranks.zip(&self.sent).map(|((counts, own), sent)| {
            // Assume that each other server has sent as many requests as this one.
            let waiting = f64::from(counts.waiting) + servers * f64::from(*sent);
            let load = (servers * f64::from(own)).max(waiting + f64::from(counts.running));
            load + waiting * 6.0 * (counts.kv_use - 0.5).max(0.0)
        });
        let order = |(rank, _): &(usize, f64)| (*rank < self.first, *rank);
        let best = scores.enumerate().min_by(|a, b| a.1.total_cmp(&b.1).then(order(a).cmp(&order(b))));
        let rank = if self.takes_turns { self.first } else { best.expect("a replica has a rank").0 };
        self.sent[rank] += 1;
        self.first = (self.first + 1) % count;
        rank
    }
}
