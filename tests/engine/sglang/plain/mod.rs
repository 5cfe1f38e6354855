//! A plain model of SGLang for full attention, written straight from docs/sglang-rules.md. Every step takes 10 ms, every
//! list is a list, and every sum is made afresh. It shares nothing with the engine.

mod pass;
mod tree;

use std::collections::VecDeque;

use serde_json::{Value, json};
use tree::Tree;

#[derive(Default)]
struct Request {
    arrival: u64,
    /// Its prompt and its whole answer. With a drafter, each token is paired with the token after it.
    text: Vec<u64>,
    start: Vec<u64>,
    prompt: usize,
    stop: usize,
    limit: usize,
    ignores_eos: bool,
    accepted: Vec<usize>,
    verifications: usize,
    generated: usize,
    computed: usize,
    allocated: usize,
    node: usize,
    hit: Option<usize>,
    retractions: usize,
    first_token: Option<u64>,
    end: Option<(u64, &'static str)>,
}

impl Request {
    fn known(&self) -> usize {
        self.prompt + self.generated
    }

    fn left(&self) -> usize {
        self.limit - self.generated
    }
}

/// One request in a batch.
struct Row {
    request: usize,
    tokens: usize,
    /// The tokens that it will get: none for a chunk that does not complete its prefill.
    gain: usize,
    is_prefill: bool,
    retractions: usize,
}

struct Engine<'a> {
    flags: &'a Value,
    /// The tokens of a decode.
    width: usize,
    requests: Vec<Request>,
    tree: Tree,
    waiting: Vec<usize>,
    running: Vec<usize>,
    cut: Option<usize>,
    /// The last pass's prefill batch.
    launched: Vec<usize>,
    shut: bool,
    ratio: f64,
    rankings: usize,
    retracted: Vec<usize>,
    /// The batches in flight, each with its step's number.
    in_flight: VecDeque<(usize, Vec<Row>)>,
    now: u64,
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn request(index: usize, row: &Value, scenario: &Value, first_arrival: u64) -> Request {
    let (flags, workload) = (&scenario["engine"], &scenario["workloads"]["main"]);
    let (prompt, output, page) =
        (number(&row["input_length"]), number(&row["output_length"]), number(&flags["page_size"]));
    let own = |key: &str| if row[key].is_null() { &workload[key] } else { &row[key] };
    let list =
        |key: &str| row[key].as_array().map(|all| all.iter().map(|own| own.as_u64().unwrap()).collect::<Vec<_>>());
    let of_blocks = |ids: Vec<u64>| (0..prompt).map(|at| ids[at / number(&workload["trace_block_size"])]).collect();
    let mut text = list("input_tok_ids").or(list("hash_ids").map(of_blocks)).unwrap_or_default();
    text.extend(list("output_tok_ids").unwrap_or_default());
    text.resize(prompt + output + 1, (1 << 31) + index as u64);
    let start = text.iter().take(32).copied().collect();
    if !flags["speculative_algorithm"].is_null() {
        text = text.windows(2).map(|pair| pair[0] << 32 | pair[1]).collect();
    }
    let declared = own("max_tokens").as_u64().map_or(output, |limit| limit as usize);
    let pool = number(&flags["max_total_tokens"]) / page * page;
    let limit =
        declared.min(number(&flags["context_length"]) - prompt).min(pool - prompt.next_multiple_of(page) - page - 1);
    Request {
        arrival: row["timestamp"].as_u64().unwrap() - first_arrival,
        text,
        start,
        prompt,
        stop: limit.min(output),
        limit,
        ignores_eos: *own("ignore_eos") == true,
        accepted: list("accepted").unwrap_or(vec![0]).into_iter().map(|count| count as usize).collect(),
        ..Request::default()
    }
}

/// Returns the lines of steps.jsonl and requests.jsonl.
pub fn simulate(scenario: &Value, rows: &[Value]) -> (Vec<Value>, Vec<Value>) {
    let (flags, first_arrival) = (&scenario["engine"], rows[0]["timestamp"].as_u64().unwrap());
    let page = number(&flags["page_size"]);
    let (waiting, running, cut, launched, shut, ratio, rankings, retracted, in_flight, now) = Default::default();
    let mut engine = Engine {
        flags,
        width: 1 + flags["speculative_num_steps"].as_u64().unwrap_or(0) as usize,
        requests: rows.iter().enumerate().map(|(index, row)| request(index, row, scenario, first_arrival)).collect(),
        tree: Tree::new(number(&flags["max_total_tokens"]) / page * page, page),
        waiting,
        running,
        cut,
        launched,
        shut,
        ratio,
        rankings,
        retracted,
        in_flight,
        now,
    };
    engine.ratio = engine.top();
    let (mut steps, mut arrived, mut last_end) = (Vec::<Value>::new(), 0, 0);
    while engine.requests.iter().any(|request| request.end.is_none()) || !engine.in_flight.is_empty() {
        while engine.requests.get(arrived).is_some_and(|request| request.arrival <= engine.now) {
            engine.waiting.push(arrived);
            arrived += 1;
        }
        let (batch, earlier) = (engine.pass(), engine.in_flight.len());
        if !batch.is_empty() {
            last_end = engine.now.max(last_end) + 10;
            engine.retracted.sort_unstable();
            steps.push(json!({
                "step": steps.len(), "start_ms": last_end - 10,
                "scheduled": batch.iter().map(|row| [row.request, row.tokens]).collect::<Vec<_>>(),
                "preempted": std::mem::take(&mut engine.retracted), "finished": [],
                "free_blocks": engine.tree.free() / page, "evictable_blocks": engine.tree.evictable() / page,
            }));
            engine.in_flight.push_back((steps.len() - 1, batch));
        }
        if earlier > 0 || (flags["disable_overlap_schedule"] == true && !engine.in_flight.is_empty()) {
            let (step, batch) = engine.in_flight.pop_front().unwrap();
            engine.now = steps[step]["start_ms"].as_u64().unwrap() + 10;
            steps[step]["finished"] = json!(engine.deliver(&batch));
        } else if engine.in_flight.is_empty() && engine.requests[..arrived].iter().all(|request| request.end.is_some())
        {
            engine.ratio = engine.top();
            engine.now = engine.requests.get(arrived).map_or(engine.now, |request| request.arrival);
        }
    }
    let fates = engine.requests.iter().enumerate().map(|(index, request)| {
        let (finish, outcome) = request.end.unwrap();
        json!({
            "request": index, "outcome": outcome, "output_tokens": request.generated, "cached_tokens": request.hit,
            "preemptions": request.retractions, "first_token_ms": request.first_token, "finish_ms": finish,
        })
    });
    (steps, fates.collect())
}

impl Engine<'_> {
    fn top(&self) -> f64 {
        (0.7 * self.flags["schedule_conservativeness"].as_f64().unwrap()).min(1.0)
    }

    fn up(&self, tokens: usize) -> usize {
        tokens.next_multiple_of(self.tree.page)
    }

    /// The tree's key for a request's first `tokens`.
    fn key(&self, request: usize, tokens: usize) -> Vec<u64> {
        let tokens = if self.flags["disable_radix_cache"] == true {
            0
        } else {
            tokens.saturating_sub(usize::from(self.width > 1))
        };
        self.requests[request].text[..tokens / self.tree.page * self.tree.page].to_vec()
    }

    fn walk(&mut self, request: usize, tokens: usize) -> usize {
        self.tree.walk(&self.key(request, tokens))
    }

    fn publish(&mut self, request: usize, tokens: usize) {
        let (key, old) = (self.key(request, tokens), self.requests[request].node);
        let mut node = self.tree.walk(&key);
        let had = self.tree.length(node);
        self.tree.unused += had - self.tree.length(old);
        if had < key.len() {
            node = self.tree.add(node, key[had..].to_vec());
        }
        let prompt = self.key(request, self.requests[request].prompt);
        if prompt.len() < key.len() {
            self.tree.walk(&prompt);
        }
        self.tree.lock(node, 1);
        self.tree.lock(old, -1);
        self.requests[request].node = node;
    }

    fn release(&mut self, request: usize) {
        let Request { node, allocated, .. } = self.requests[request];
        self.tree.unused += self.up(allocated) - self.tree.length(node);
        self.tree.lock(node, -1);
        let own = &mut self.requests[request];
        (own.node, own.allocated, own.computed) = (0, 0, 0);
    }

    /// Returns the requests that finish.
    fn deliver(&mut self, batch: &[Row]) -> Vec<usize> {
        let mut finished = Vec::new();
        for &Row { request, gain, is_prefill, retractions, .. } in batch {
            let own = &mut self.requests[request];
            if gain == 0 || own.end.is_some() || own.retractions != retractions {
                continue;
            }
            let before = own.known();
            own.generated = own.stop.min(own.generated + gain);
            own.first_token.get_or_insert(self.now);
            own.computed += if self.width > 1 && !is_prefill { gain } else { 0 };
            if own.generated == own.stop {
                own.end = Some((self.now, "completed"));
                let tokens = own.computed.min(own.known());
                self.publish(request, tokens);
                self.release(request);
                finished.push(request);
            } else if is_prefill {
                self.publish(request, before);
            }
        }
        finished
    }
}
