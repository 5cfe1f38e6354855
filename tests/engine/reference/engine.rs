//! The plain model's scheduler and its loop.

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::Value;
use servesim_sim::plan::{KvKind, KvLayout};

use super::pool::{Drafter, Pool, Sequence};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    num_gpu_blocks_override: usize,
    max_num_seqs: usize,
    max_num_batched_tokens: usize,
    max_model_len: usize,
    enable_chunked_prefill: bool,
    long_prefill_token_threshold: usize,
    scheduling_policy: String,
    async_scheduling: bool,
    watermark: f64,
    scheduler_reserve_full_isl: bool,
    reserve_max_tokens: bool,
    pipeline_parallel_size: Option<usize>,
    prefix_cache_retention_interval: Option<usize>,
}

/// A step's start, its requests with their tokens, the victims, the finished, and the free blocks.
pub type Step = (u64, Vec<(u64, u32)>, Vec<u64>, Vec<u64>, u32);
/// A request's cached tokens, preemptions, first token and finish.
pub type Fate = (u32, u32, u64, u64);

#[derive(Default)]
struct Request {
    arrival: u64,
    priority: i64,
    sequence: Sequence,
    limit: usize,
    computed: usize,
    num_placeholders: usize,
    in_flight: usize,
    is_decoding: bool,
    next_pass: usize,
    accepted: Vec<usize>,
    verifications: usize,
    cached: Option<u32>,
    preemptions: u32,
    token_times: Vec<u64>,
}

struct Part {
    id: usize,
    tokens: usize,
    /// Its drafts and the accepted among them, if it samples.
    drafts: Option<(usize, usize)>,
    preemptions: u32,
}

struct Batch {
    end: u64,
    step: usize,
    parts: Vec<Part>,
}

#[derive(Default)]
struct Lists {
    waiting: VecDeque<usize>,
    running: Vec<usize>,
    victims: Vec<u64>,
}

struct Model {
    settings: Settings,
    /// Nanoseconds for a step, a prefill token, a decode, and a token of context.
    costs: [u64; 4],
    requests: Vec<Request>,
    pool: Pool,
    lists: Lists,
    steps: Vec<Step>,
    /// When each stage is free, and when each pass's batch ends.
    stages: Vec<u64>,
    passes: Vec<u64>,
}

impl Model {
    fn release(&mut self, id: usize) {
        self.pool.release(&mut self.requests[id].sequence);
        self.lists.running.retain(|other| *other != id);
        self.lists.waiting.retain(|other| *other != id);
    }

    fn preempt(&mut self) -> usize {
        let victim = match self.settings.scheduling_policy.as_str() {
            "priority" => *self.lists.running.iter().max_by_key(|id| (self.requests[**id].priority, **id)).unwrap(),
            _ => *self.lists.running.last().unwrap(),
        };
        self.release(victim);
        let request = &mut self.requests[victim];
        (request.computed, request.num_placeholders, request.is_decoding, request.next_pass) = (0, 0, false, 0);
        request.preemptions += 1;
        self.lists.waiting.push_front(victim);
        self.lists.victims.push(victim as u64);
        victim
    }

    fn head(&self) -> Option<usize> {
        let mut waiting = self.lists.waiting.iter().copied().filter(|id| self.requests[*id].in_flight == 0);
        match self.settings.scheduling_policy.as_str() {
            "priority" => waiting.min_by_key(|id| (self.requests[*id].priority, *id)),
            "shortest_prompt" => waiting
                .min_by_key(|id| Some(&self.requests[*id]).filter(|r| r.preemptions == 0).map(|r| r.sequence.prompt)),
            _ => waiting.next(),
        }
    }

    fn cut(&self, sequence: &Sequence, start: usize, tokens: usize) -> usize {
        let (layout, goal, mut end) = (&self.pool.layout, sequence.prompt.max(sequence.num_tokens - 1), start + tokens);
        let state = layout.groups.iter().find(|group| matches!(group.kind, KvKind::State { .. }));
        let Some(state) = state.filter(|_| layout.enable_prefix_caching && start < goal) else { return tokens };
        let (size, threshold) = (state.block_size as usize, self.settings.long_prefill_token_threshold);
        let will_save = state.kind == KvKind::State { checkpoints: true }
            && end >= goal
            && start.is_multiple_of(size)
            && start < self.pool.boundary(goal);
        let never_spans = size > self.settings.max_num_batched_tokens || (threshold > 0 && size > threshold);
        if end < goal && !(end / size * size <= start && never_spans) {
            end = end / size * size;
        }
        let next = (!start.is_multiple_of(size)).then_some(start.next_multiple_of(size));
        let stops = [next, Some(sequence.junction), (!will_save).then(|| self.pool.boundary(sequence.num_tokens))];
        stops
            .into_iter()
            .flatten()
            .filter(|stop| start < *stop && *stop < end)
            .min()
            .unwrap_or(end)
            .saturating_sub(start)
    }

    fn pass(&mut self) -> Vec<(usize, usize)> {
        self.pool.fresh.clear();
        let (mut budget, threshold) =
            (self.settings.max_num_batched_tokens, self.settings.long_prefill_token_threshold);
        let is_alone = self.lists.running.len() + self.lists.waiting.len() == 1;
        let cap = if threshold == 0 || is_alone { usize::MAX } else { threshold };
        let (mut batch, victims_before): (Vec<(usize, usize)>, _) = (Vec::new(), self.lists.victims.len());
        for id in self.lists.running.clone() {
            let Request { ref sequence, num_placeholders, computed, limit, in_flight, is_decoding, next_pass, .. } =
                self.requests[id];
            let waits = sequence.num_tokens + num_placeholders.min(1) >= limit || self.passes.len() < next_pass;
            if budget == 0 || !self.lists.running.contains(&id) || waits {
                continue;
            }
            let wanted =
                sequence.num_tokens + num_placeholders - computed + if is_decoding { self.pool.drafts } else { 0 };
            let tokens = self.cut(
                sequence,
                computed,
                wanted.min(cap).min(budget).min(self.settings.max_model_len - 1 - computed),
            );
            if tokens == 0 {
                continue;
            }
            let chunk = (computed, computed + tokens);
            self.pool.retire(&mut self.requests[id].sequence, computed - in_flight);
            while self.lists.running.contains(&id)
                && self.pool.needs(&self.requests[id].sequence, chunk) > self.pool.free.len()
            {
                let victim = self.preempt();
                budget += batch.extract_if(.., |(other, _)| *other == victim).map(|(_, tokens)| tokens).sum::<usize>();
            }
            if self.lists.running.contains(&id) {
                self.pool.allocate(&mut self.requests[id].sequence, chunk);
                self.pool.register(&mut self.requests[id].sequence, chunk.1);
                budget -= tokens;
                batch.push((id, tokens));
            }
        }
        let decodes = batch.iter().all(|(id, _)| self.requests[*id].is_decoding).then_some(batch.len());
        while self.lists.victims.len() == victims_before
            && budget > 0
            && self.lists.running.len() < self.settings.max_num_seqs
        {
            let Some(admitted) = self.head().and_then(|id| self.admit(id, cap, budget, decodes)) else { break };
            budget -= admitted.1;
            batch.push(admitted);
        }
        batch
    }

    /// `decodes` counts the running requests in the batch, if they all decode.
    fn admit(&mut self, id: usize, cap: usize, budget: usize, decodes: Option<usize>) -> Option<(usize, usize)> {
        let hit = self.pool.look_up(&mut self.requests[id].sequence);
        let (settings, Request { sequence, limit, .. }, drafts) =
            (&self.settings, &self.requests[id], self.pool.drafts);
        let pads = drafts > 0
            && sequence.num_tokens - hit == 1
            && decodes.is_some_and(|decodes| decodes > 0 || hit > 0)
            && sequence.num_tokens + drafts < settings.max_model_len;
        let tokens = if pads { 1 + drafts } else { (sequence.num_tokens - hit).min(cap) };
        if tokens > budget && (pads || !settings.enable_chunked_prefill) {
            return None;
        }
        let tokens = Some(self.cut(sequence, hit, tokens.min(budget))).filter(|tokens| *tokens > 0)?;
        let chunk = (hit, if settings.reserve_max_tokens { limit - 1 } else { hit + tokens });
        let (mut sequence, unreferenced) = self.pool.with_hit(sequence, hit)?;
        let whole =
            if settings.scheduler_reserve_full_isl { self.pool.needs_for_whole_prompt(&sequence, hit) } else { 0 };
        let watermark = (settings.watermark * settings.num_gpu_blocks_override as f64) as usize;
        let watermark = if self.lists.running.is_empty() { 0 } else { watermark };
        if self.pool.needs(&sequence, chunk).max(whole) + unreferenced + watermark > self.pool.free.len() {
            return None;
        }
        self.pool.claim(&mut sequence);
        self.pool.allocate(&mut sequence, chunk);
        self.pool.register(&mut sequence, hit + tokens);
        let request = &mut self.requests[id];
        (request.sequence, request.computed) = (sequence, hit);
        request.cached.get_or_insert(hit as u32);
        self.lists.waiting.retain(|other| *other != id);
        self.lists.running.push(id);
        Some((id, tokens))
    }

    fn launch(&mut self, now: u64, scheduled: Vec<(usize, usize)>) -> Batch {
        let ([mut time, prefill_token, decode, context_token], mut parts) = (self.costs, Vec::new());
        for &(id, tokens) in &scheduled {
            let request = &mut self.requests[id];
            let drafts =
                (request.computed + tokens).checked_sub(request.sequence.num_tokens + request.num_placeholders);
            let decodes = usize::from(tokens == 1 + drafts.unwrap_or(0) && request.computed >= request.sequence.prompt);
            request.computed += tokens;
            request.in_flight += tokens;
            time += decode * decodes as u64
                + prefill_token * (tokens - decodes) as u64
                + context_token * request.computed as u64;
            let mut accepted = 0;
            if let Some(drafts) = drafts {
                if drafts > 0 && request.is_decoding {
                    accepted = request.accepted[request.verifications % request.accepted.len()].min(drafts);
                    request.verifications += 1;
                }
                request.num_placeholders += 1 + drafts;
                request.next_pass = self.passes.len() + self.stages.len();
            }
            request.is_decoding = drafts.is_some();
            parts.push(Part {
                id,
                tokens,
                drafts: drafts.map(|drafts| (drafts, accepted)),
                preemptions: request.preemptions,
            });
        }
        let count = self.stages.len();
        let tokens_back = self.passes.len().checked_sub(count).map_or(0, |pass| self.passes[pass]);
        let start = self.stages[0].max(now).max(tokens_back);
        let mut end = start;
        for (stage, free) in (0..).zip(&mut self.stages) {
            end = end.max(*free) + time * (stage + 1) / count as u64 - time * stage / count as u64;
            *free = end;
        }
        self.lists.victims.sort_unstable();
        let scheduled = scheduled.iter().map(|(id, tokens)| (*id as u64, *tokens as u32)).collect();
        self.steps.push((
            start,
            scheduled,
            std::mem::take(&mut self.lists.victims),
            Vec::new(),
            self.pool.free.len() as u32,
        ));
        Batch { end, step: self.steps.len() - 1, parts }
    }

    /// Returns whether a request has finished.
    fn deliver(&mut self, batch: &Batch) -> bool {
        for &Part { id, tokens, drafts, preemptions } in &batch.parts {
            let request = &mut self.requests[id];
            request.in_flight -= tokens;
            let length = request.sequence.tokens.len();
            let Some((drafts, accepted)) = drafts.filter(|_| request.sequence.num_tokens < length) else { continue };
            let num_tokens = length.min(request.sequence.num_tokens + 1 + accepted);
            request.sequence.num_tokens = num_tokens;
            request.token_times.push(batch.end);
            if request.preemptions == preemptions {
                request.computed -= drafts - accepted;
                request.num_placeholders -= 1 + drafts;
                self.pool.register(&mut request.sequence, num_tokens - 1);
            }
            if num_tokens == length {
                self.release(id);
                self.steps[batch.step].3.push(id as u64);
            }
        }
        !self.steps[batch.step].3.is_empty()
    }

    fn run(&mut self) {
        let depth = self.stages.len() + usize::from(self.settings.async_scheduling);
        let (mut now, mut arrived, mut has_finished, mut queue) = (0, 0, false, VecDeque::<Option<Batch>>::new());
        let has_requests = |lists: &Lists| !lists.waiting.is_empty() || !lists.running.is_empty();
        loop {
            if !has_requests(&self.lists) && !has_finished && queue.is_empty() {
                let Some(next) = self.requests.get(arrived) else { return };
                now = now.max(next.arrival);
            }
            while self.requests.get(arrived).is_some_and(|next| next.arrival <= now) {
                self.lists.waiting.push_back(arrived);
                arrived += 1;
            }
            if std::mem::take(&mut has_finished) || has_requests(&self.lists) {
                let batch = Some(self.pass()).filter(|batch| !batch.is_empty()).map(|batch| self.launch(now, batch));
                self.passes.push(batch.as_ref().map_or(0, |batch| batch.end));
                queue.push_back(batch);
                if queue.len() < depth && has_requests(&self.lists) {
                    continue;
                }
            }
            if let Some(batch) = queue.pop_front().flatten() {
                now = batch.end;
                has_finished = self.deliver(&batch);
            }
        }
    }
}

/// The plain model's result for a scenario that replays `rows`, which are in order, on one replica with linear timing.
pub fn simulate(scenario: &Value, layout: &KvLayout, rows: &[Value]) -> (Vec<Step>, Vec<Fate>) {
    let settings = Settings::deserialize(&scenario["engine"]).unwrap();
    let (workload, number) = (&scenario["workloads"]["main"], |value: &Value| value.as_u64().unwrap() as usize);
    let request = |(index, row): (usize, &Value)| {
        let (prompt, output) = (number(&row["input_length"]), number(&row["output_length"]));
        let declared = workload["max_tokens"].as_u64().map_or(output, |tokens| tokens as usize);
        let token = |at: usize| match (row.get("input_tok_ids"), at.checked_sub(prompt)) {
            (Some(ids), None) => number(&ids[at]),
            (None, None) => number(&row["hash_ids"][at / number(&workload["trace_block_size"])]),
            (_, Some(at)) => row.get("output_tok_ids").map_or(usize::MAX - index, |ids| number(&ids[at])),
        };
        let mut sequence = Sequence::default();
        (sequence.prompt, sequence.num_tokens) = (prompt, prompt);
        sequence.tokens =
            (0..(prompt + output.min(declared)).min(settings.max_model_len)).map(|at| token(at) as u64).collect();
        Request {
            arrival: (number(&row["timestamp"]) - number(&rows[0]["timestamp"])) as u64 * 1_000_000,
            priority: row["priority"].as_i64().unwrap_or(0),
            sequence,
            limit: (prompt + declared).min(settings.max_model_len),
            accepted: row["accepted"].as_array().map_or(vec![0], |counts| counts.iter().map(number).collect()),
            ..Request::default()
        }
    };
    let nanos = |key: &str| {
        scenario["timing"]["linear"][key].as_str().map_or(0, |text| text.parse::<servesim_sim::Span>().unwrap().0)
    };
    let (mut pool, speculation) =
        (Pool::new(layout.clone(), settings.num_gpu_blocks_override - 1), &scenario["engine"]["speculative_config"]);
    pool.eviction = scenario["cache"]["eviction"].as_str().unwrap_or("lru").into();
    pool.interval = settings.prefix_cache_retention_interval.unwrap_or(0);
    pool.drafts = speculation["num_speculative_tokens"].as_u64().unwrap_or(0) as usize;
    pool.drafter = match speculation["method"].as_str() {
        None | Some("ngram") => Drafter::None,
        Some(_) if speculation["disable_lookahead_block_hashes"] == true => Drafter::DropsLastBlock,
        Some(_) => Drafter::HashesNextToken,
    };
    let mut model = Model {
        costs: ["step", "prefill_token", "decode_request", "context_token"].map(nanos),
        requests: rows.iter().enumerate().map(request).collect(),
        pool,
        lists: Lists::default(),
        steps: Vec::new(),
        stages: vec![0; settings.pipeline_parallel_size.unwrap_or(1)],
        passes: Vec::new(),
        settings,
    };
    model.run();
    let fate =
        |r: &Request| (r.cached.unwrap(), r.preemptions, r.token_times[0], r.token_times[r.token_times.len() - 1]);
    (model.steps, model.requests.iter().map(fate).collect())
}
