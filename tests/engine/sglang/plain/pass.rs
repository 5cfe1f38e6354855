//! The plain model's scheduling pass.

use std::cmp::Reverse;

use super::{Engine, Request, Row, number};

/// What an attempt at a prefill has used up.
struct Attempt {
    batch: Vec<(usize, usize)>,
    budget: i64,
    claimed: usize,
    promised: f64,
}

impl Engine<'_> {
    pub(super) fn pass(&mut self) -> Vec<Row> {
        let launched = std::mem::take(&mut self.launched);
        if let Some(cut) = self.cut.filter(|cut| launched.contains(cut)) {
            self.publish(cut, self.requests[cut].computed);
            self.shut = false;
        }
        self.shut &= !self.running.is_empty();
        self.running.extend(launched.into_iter().filter(|request| Some(*request) != self.cut));
        let listed = self.running.len();
        self.running.retain(|request| self.requests[*request].end.is_none());
        self.shut &= self.running.len() == listed;
        let prefills = self.prefill();
        if prefills.is_empty() { self.decode() } else { prefills }
    }

    fn prefill(&mut self) -> Vec<Row> {
        let slots = number(&self.flags["max_running_requests"]) - self.running.len();
        if self.cut.is_none() && (self.shut || self.waiting.is_empty() || slots == 0) {
            self.shut |= !self.waiting.is_empty();
            return Vec::new();
        }
        self.rank();
        let chunk = self.flags["chunked_prefill_size"].as_u64();
        let mixes = self.flags["enable_mixed_chunk"] == true && chunk.is_some();
        let mixed_decodes = if mixes { self.running.len() } else { 0 };
        let mut attempt = Attempt {
            batch: Vec::new(),
            budget: chunk.or(self.flags["max_prefill_tokens"].as_u64()).unwrap() as i64 - mixed_decodes as i64,
            claimed: mixed_decodes,
            promised: mixed_decodes as f64 + self.running.iter().map(|request| self.expected(*request)).sum::<f64>(),
        };
        if let Some(cut) = self.cut {
            let rest = (self.requests[cut].known() - self.requests[cut].computed) as i64;
            let tokens = rest.min(attempt.budget).min((self.tree.free() as f64 - attempt.promised) as i64);
            if tokens <= 0 {
                return Vec::new();
            }
            self.cut = None;
            self.add(cut, tokens as usize, &mut attempt);
        }
        while !self.waiting.is_empty() && (attempt.budget > 0 || !self.has_room(&attempt)) {
            self.shut |= attempt.batch.len() >= slots;
            if self.shut || !self.admit(chunk.is_some(), &mut attempt) {
                break;
            }
            if !self.has_room(&attempt) {
                self.shut = true;
                break;
            }
        }
        let spare = if self.tree.page > 1 { self.tree.page } else { 0 };
        self.tree.make_room(attempt.batch.iter().map(|(_, tokens)| tokens + spare).sum());
        let mut rows = Vec::new();
        for (request, tokens) in attempt.batch {
            self.requests[request].computed += tokens;
            self.allocate(request, self.requests[request].computed);
            let (gain, retractions) = (usize::from(self.cut != Some(request)), self.requests[request].retractions);
            rows.push(Row { request, tokens, gain, is_prefill: true, retractions });
        }
        if mixes && !rows.is_empty() {
            self.drop_finishing();
            if self.fits() {
                rows.extend(self.step());
                self.running.clear();
            }
        }
        self.launched = rows.iter().map(|row| row.request).collect();
        rows
    }

    fn rank(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        if self.flags["schedule_policy"] == "fcfs"
            || self.flags["disable_radix_cache"] == true
            || self.waiting.len() > 128
        {
            for request in
                self.waiting.clone().into_iter().take(if self.rankings.is_multiple_of(32) { 128 } else { 0 }).rev()
            {
                self.walk(request, self.requests[request].known());
            }
            return self.rankings += 1;
        }
        let (mut starts, mut ranks) = (Vec::new(), Vec::new());
        for request in self.waiting.clone() {
            let known = self.requests[request].known();
            let node = self.walk(request, known);
            let (hit, start) = (self.tree.length(node), self.requests[request].start.clone());
            let is_checked = hit <= 32 && known >= 32;
            ranks.push((if is_checked && starts.contains(&start) { 1 } else { -(hit.min(known - 1) as i64) }, request));
            starts.extend(is_checked.then_some(start));
        }
        ranks.sort_by_key(|(rank, _)| *rank);
        self.waiting = ranks.into_iter().map(|(_, request)| request).collect();
    }

    /// Returns whether the queue's head was added.
    fn admit(&mut self, chunks: bool, attempt: &mut Attempt) -> bool {
        let (request, page) = (self.waiting[0], self.tree.page);
        let node = self.walk(request, self.requests[request].known() - 1);
        self.tree.lock(node, 1);
        self.requests[request].node = node;
        let (own, hit, free) = (&self.requests[request], self.tree.length(node), self.tree.free() as f64);
        let rest = own.known() - hit;
        let fits = if own.ignores_eos {
            let cut = attempt.batch.iter().find(|(other, _)| Some(*other) == self.cut);
            let later =
                cut.map_or(0, |(cut, tokens)| self.requests[*cut].known() - self.requests[*cut].computed - tokens);
            ((self.up(rest) + page + self.up(later)) as f64 + self.projection(request, attempt))
                < free - attempt.claimed as f64
        } else {
            ((rest + own.left().min(4096) + page) as f64) < free - attempt.promised
        };
        self.shut |= !(fits || attempt.batch.is_empty() && self.running.is_empty());
        let tokens = match self.up(rest) as i64 {
            _ if !fits => 0,
            whole if !chunks && whole >= attempt.budget && !attempt.batch.is_empty() => 0,
            whole if !chunks || whole <= attempt.budget => rest,
            _ if self.cut.is_some() => 0,
            _ => attempt.budget.max(0) as usize / page * page,
        };
        let own = &mut self.requests[request];
        (own.computed, own.allocated) = (hit, hit);
        if tokens == 0 {
            self.release(request);
            return false;
        }
        own.hit.get_or_insert(hit);
        self.waiting.remove(0);
        self.add(request, tokens, attempt);
        true
    }

    fn add(&mut self, request: usize, tokens: usize, attempt: &mut Attempt) {
        let (own, taken) = (&self.requests[request], self.up(tokens) + self.tree.page);
        let completes = own.computed + tokens == own.known();
        attempt.budget -= self.up(tokens) as i64;
        attempt.claimed += taken;
        attempt.promised += (taken + if completes { own.limit.min(4096) } else { 0 }) as f64;
        attempt.batch.push((request, tokens));
        self.cut = self.cut.or((!completes).then_some(request));
    }

    fn has_room(&self, attempt: &Attempt) -> bool {
        self.tree.free() > attempt.claimed && self.tree.free() as f64 > attempt.promised
    }

    fn expected(&self, request: usize) -> f64 {
        let own = &self.requests[request];
        own.left().min(4096) as f64 * if own.ignores_eos { 1.0 } else { self.ratio }
    }

    fn projection(&self, candidate: usize, attempt: &Attempt) -> f64 {
        let added: Vec<_> = attempt.batch.iter().map(|(request, _)| *request).chain([candidate]).collect();
        let may_stop = |request: &&usize| !self.requests[**request].ignores_eos;
        let unsure = self.running.iter().filter(may_stop).map(|request| self.expected(*request)).sum::<f64>()
            + added.iter().filter(may_stop).map(|request| self.requests[*request].limit.min(4096)).sum::<usize>()
                as f64;
        let mut all: Vec<&Request> =
            self.running.iter().chain(&added).map(|request| &self.requests[*request]).collect();
        all.sort_by_key(|own| (!own.ignores_eos, own.left()));
        let (sure, mut peak, mut given_back) = (all.iter().filter(|own| own.ignores_eos).count(), 0, 0);
        for (place, own) in all[..sure].iter().enumerate() {
            peak = ((own.left() + 1) * (sure - place)).saturating_sub(given_back).max(peak);
            let kept: Vec<_> = all[place + 1..].iter().flat_map(|other| self.tree.path(other.node)).collect();
            let shared = self.tree.path(own.node).into_iter().filter(|node| kept.contains(node));
            given_back += own.known() - shared.map(|node| self.tree.nodes[node].tokens.len()).sum::<usize>();
        }
        unsure + peak as f64
    }

    fn decode(&mut self) -> Vec<Row> {
        let has_dropped = self.drop_finishing();
        if self.running.is_empty() {
            // Where SGLang would hang.
            if let Some(stuck) = self.cut.or(self.waiting.first().copied()).filter(|_| self.in_flight.is_empty()) {
                self.abort(stuck);
            }
            return Vec::new();
        }
        if self.fits() {
            let floor = self.top() * 0.14;
            self.ratio = (self.ratio - (self.top() - floor) / 600.0).max(floor);
        } else if has_dropped {
            return Vec::new();
        } else {
            self.retract();
        }
        self.step()
    }

    fn drop_finishing(&mut self) -> bool {
        let in_flight = self.in_flight.iter().flat_map(|(_, rows)| rows);
        let finishing: Vec<_> =
            in_flight.map(|row| row.request).filter(|request| self.requests[*request].left() == 1).collect();
        let listed = self.running.len();
        self.running.retain(|request| !finishing.contains(request));
        self.shut &= self.running.len() == listed;
        self.running.len() < listed
    }

    /// The tokens that a request must have pages for, to decode.
    fn reach(&self, request: usize) -> usize {
        let Request { computed, allocated, .. } = self.requests[request];
        if self.width > 1 { allocated.max(self.up(computed + 2 * self.width)) } else { computed + 1 }
    }

    fn fits(&mut self) -> bool {
        let needs = self
            .running
            .iter()
            .map(|request| self.up(self.reach(*request)) - self.up(self.requests[*request].allocated));
        let need = needs.sum();
        self.tree.make_room(need);
        self.tree.unused >= need
    }

    fn retract(&mut self) {
        self.running
            .sort_by_key(|request| (Reverse(self.requests[*request].generated), self.requests[*request].prompt));
        while let Some(victim) = self.running.pop() {
            if self.running.is_empty() {
                self.abort(victim);
                break;
            }
            self.release(victim);
            self.tree.make_room(20 * self.running.len());
            self.requests[victim].retractions += 1;
            self.retracted.push(victim);
            self.waiting.push(victim);
            if self.fits() {
                break;
            }
        }
        let sum =
            |of: fn(&Request) -> usize| self.running.iter().map(|request| of(&self.requests[*request])).sum::<usize>();
        self.ratio = (sum(|own| own.generated + 20) as f64 / (sum(|own| own.limit) + 1) as f64).min(1.0);
        self.shut = false;
    }

    fn abort(&mut self, request: usize) {
        self.release(request);
        self.requests[request].end = Some((self.now, "aborted"));
        self.waiting.retain(|other| *other != request);
        self.cut.take_if(|cut| *cut == request);
    }

    fn step(&mut self) -> Vec<Row> {
        let new: usize =
            self.running.iter().map(|request| self.reach(*request) - self.requests[*request].allocated).sum();
        let pages = self.running.len() * self.tree.page;
        self.tree.make_room(match (self.width, self.tree.page, new) {
            (1, ..) => pages,
            (_, 1, _) | (.., 0) => new,
            _ => new + pages,
        });
        let rows = self.running.clone().into_iter().map(|request| {
            self.allocate(request, self.reach(request));
            let own = &mut self.requests[request];
            let gain = 1 + own.accepted[own.verifications % own.accepted.len()].min(self.width - 1);
            own.verifications += 1;
            own.computed += usize::from(self.width == 1);
            Row { request, tokens: self.width, gain, is_prefill: false, retractions: own.retractions }
        });
        rows.collect()
    }

    fn allocate(&mut self, request: usize, tokens: usize) {
        self.tree.unused -= self.up(tokens) - self.up(self.requests[request].allocated);
        self.requests[request].allocated = tokens;
    }
}
