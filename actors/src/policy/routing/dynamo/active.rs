//! The full prompt blocks of each replica's unfinished requests. A block that several of them share counts once.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::protocol::ReplicaId;

/// The full blocks of one prompt, by key.
pub type Blocks = SmallVec<[(u64, Range<u32>); 2]>;

/// `requests` of a replica's requests use a key's blocks up to `end`.
struct Use {
    replica: ReplicaId,
    end: u32,
    requests: u32,
}

#[derive(Default)]
pub struct ActiveBlocks {
    /// For each key, its uses in order of replica and then of end.
    uses: FxHashMap<u64, SmallVec<[Use; 1]>>,
    /// For each replica: its active blocks, and what they would be with the prompt being routed.
    totals: Vec<u64>,
    with_prompt: Vec<u64>,
}

/// How many of `blocks` none of the replica's `uses` covers.
fn unused(uses: &[Use], replica: ReplicaId, blocks: &Range<u32>) -> u64 {
    let last = uses[..uses.partition_point(|own| own.replica <= replica)].last().filter(|own| own.replica == replica);
    blocks.end.saturating_sub(last.map_or(blocks.start, |own| own.end)).into()
}

fn place_of(uses: &[Use], replica: ReplicaId, end: u32) -> Result<usize, usize> {
    uses.binary_search_by_key(&(replica, end), |own| (own.replica, own.end))
}

impl ActiveBlocks {
    /// For each of the first `replicas` replicas, its active blocks if it also had this prompt.
    pub fn totals_with(&mut self, prompt: &Blocks, replicas: usize) -> &[u64] {
        self.totals.resize(replicas, 0);
        let all = prompt.last().map_or(0, |(_, blocks)| u64::from(blocks.end));
        self.with_prompt.clear();
        self.with_prompt.extend(self.totals.iter().map(|totals| totals + all));
        for (uses, blocks) in prompt.iter().map_while(|(key, blocks)| Some((self.uses.get(key)?, blocks))) {
            for longest in uses.chunk_by(|a, b| a.replica == b.replica).filter_map(<[_]>::last) {
                self.with_prompt[longest.replica.index()] -= u64::from(longest.end.min(blocks.end) - blocks.start);
            }
        }
        &self.with_prompt
    }

    pub fn add(&mut self, replica: ReplicaId, prompt: &Blocks) {
        for (key, blocks) in prompt {
            let uses = self.uses.entry(*key).or_default();
            self.totals[replica.index()] += unused(uses, replica, blocks);
            match place_of(uses, replica, blocks.end) {
                Ok(place) => uses[place].requests += 1,
                Err(place) => uses.insert(place, Use { replica, end: blocks.end, requests: 1 }),
            }
        }
    }

    pub fn remove(&mut self, replica: ReplicaId, prompt: &Blocks) {
        for (key, blocks) in prompt {
            let Entry::Occupied(mut entry) = self.uses.entry(*key) else { unreachable!("the prompt was added") };
            let uses = entry.get_mut();
            let place = place_of(uses, replica, blocks.end).expect("the prompt was added");
            uses[place].requests -= 1;
            if uses[place].requests == 0 {
                uses.remove(place);
                self.totals[replica.index()] -= unused(uses, replica, blocks);
            }
            if uses.is_empty() {
                entry.remove();
            }
        }
    }
}
