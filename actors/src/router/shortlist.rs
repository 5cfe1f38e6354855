//! Finds the few replicas of a large fleet that could be the best for a request, without looking at the others.

use servesim_sim::MinTree;

use crate::kv_pool::Groups;
use crate::policy::routing::Weights;
use crate::protocol::{Directory, Job, Load, ReplicaId};

/// With fewer replicas, asking each what it has cached costs less than keeping a directory.
const FEWEST_REPLICAS: u32 = 32;

pub struct Shortlist {
    weights: Weights,
    groups: Groups,
    /// The estimate of each replica that is up, for a prompt of which it has nothing cached.
    by_load: MinTree,
}

impl Shortlist {
    /// A shortlist for a pool that may grow to `replicas` replicas. None if it would not help.
    pub fn new(weights: Weights, groups: &Groups, replicas: u32) -> Option<Self> {
        let helps = replicas >= FEWEST_REPLICAS && groups.first_full().is_some();
        helps.then(|| Self { weights, groups: groups.clone(), by_load: MinTree::default() })
    }

    /// `load` is None for a replica that is not up.
    #[inline]
    pub fn note_load(&mut self, replica: ReplicaId, load: Option<&Load>) {
        let Weights { prefill_token, prompt_token, .. } = self.weights;
        let estimate =
            |load: &Load| load.prefill_tokens * u64::from(prefill_token) + load.prompt_tokens * u64::from(prompt_token);
        self.by_load.set(replica.index(), load.map(estimate));
    }

    pub fn lowest(&self, job: &Job, directory: &Directory) -> Option<(ReplicaId, u32)> {
        let mut lowest = (self.by_load.min()? as i64, (ReplicaId(self.by_load.winner().index as u16), 0));
        self.each_with_a_hit(job, directory, |estimate, entry| {
            if estimate < lowest.0 {
                lowest = (estimate, entry);
            }
        });
        Some(lowest.1)
    }

    pub fn list_up_to(&self, limit: i64, job: &Job, directory: &Directory, list: &mut Vec<(ReplicaId, u32)>) {
        self.each_with_a_hit(job, directory, |estimate, entry| list.extend((estimate <= limit).then_some(entry)));
        if let Ok(limit) = u64::try_from(limit) {
            self.by_load.each_up_to(limit, |index| list.push((ReplicaId(index as u16), 0)));
        }
    }

    /// Calls `show` once for each replica and each extent of the prompt that it may have, with the estimate for a hit
    /// up to that extent's end.
    #[inline]
    fn each_with_a_hit(&self, job: &Job, directory: &Directory, mut show: impl FnMut(i64, (ReplicaId, u32))) {
        // No hit goes past a block that this group lacks.
        let group = self.groups.first_full().expect("there is no shortlist without one");
        for (key, slots) in group.extents(&job.content, 0..job.view.prompt_tokens / group.block_size) {
            let Some(replicas) = directory.replicas_with(key) else { break };
            let tokens = slots.end * group.block_size;
            let saved = i64::from(tokens) * i64::from(self.weights.cached_token);
            for (replica, load) in replicas.filter_map(|replica| Some((replica, self.by_load.get(replica.index())?))) {
                show(load as i64 - saved, (replica, tokens));
            }
        }
    }
}
