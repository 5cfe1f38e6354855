//! The tokens that admission sets aside for what running requests have yet to generate.
//!
//! SGLang adds them up over the running list at every attempt. Here a bound that is kept as requests come and go
//! settles most tests, and the sum is computed only when memory is nearly full.

use servesim_sim::Key;

use super::ratio::Ratio;
use crate::kv_pool::RadixPool;
use crate::protocol::Job;
use crate::scheduler::sequences::Sequences;

/// No more than this is set aside for an answer that may end early.
const MOST_RESERVED: u32 = 4096;

/// What is set aside for a request in the pass that completes its prefill.
#[inline]
pub fn for_answer(job: &Job) -> u32 {
    (job.limit - job.view.prompt_tokens).min(MOST_RESERVED)
}

/// What is set aside for the rest of an answer, once `known` tokens are known.
#[inline]
pub fn for_rest(job: &Job, known: u32) -> u32 {
    (job.limit - known).min(MOST_RESERVED)
}

/// An upper bound on what a running request adds to any sum of promises.
#[inline]
pub fn bound(job: &Job) -> i64 {
    (if job.ignores_eos { job.limit - job.view.prompt_tokens + 1 } else { for_answer(job) }).into()
}

/// The promises of one attempt at a prefill.
pub struct Promises<'a> {
    ratio: &'a mut Ratio,
    /// The length of the running list before this batch, and how many of its requests decode in the batch (mixed
    /// chunks).
    listed: usize,
    mixed_decodes: u32,
    /// The tokens promised to the running list. Computed when first needed.
    of_list: Option<f64>,
    /// The batch's promises. They are added one at a time, to round as SGLang does.
    additions: &'a mut Vec<u32>,
    most: i64,
}

impl<'a> Promises<'a> {
    /// `bounds` is the sum of [`bound`] over the running requests.
    #[inline]
    pub fn new(
        ratio: &'a mut Ratio,
        (listed, mixed_decodes): (u32, u32),
        bounds: i64,
        additions: &'a mut Vec<u32>,
    ) -> Self {
        additions.clear();
        Self {
            ratio,
            listed: listed as usize,
            mixed_decodes,
            of_list: None,
            additions,
            most: bounds + i64::from(mixed_decodes),
        }
    }

    #[inline]
    pub fn add(&mut self, tokens: u32) {
        self.additions.push(tokens);
        self.most += i64::from(tokens);
    }

    /// What is left of `free` tokens after the promises. May return less than the exact amount, if that is still above
    /// `enough`.
    #[inline]
    pub fn leave(&mut self, free: i64, enough: i64, sequences: &Sequences) -> f64 {
        if free - self.most > enough {
            return (free - self.most) as f64;
        }
        let of_list = *self.of_list.get_or_insert_with(|| {
            let (list, ratio) = (sequences.running_list(), self.ratio.get());
            let share = |job: &Job| if job.ignores_eos { 1.0 } else { ratio };
            list[..self.listed].iter().map(|(job, _, known)| f64::from(for_rest(job, *known)) * share(job)).sum()
        });
        free as f64
            - self.additions.iter().fold(f64::from(self.mixed_decodes) + of_list, |sum, own| sum + f64::from(*own))
    }

    /// The most tokens that the running list, the batch and a candidate will need beyond their known tokens. Answers of
    /// known length end one after another, and free their memory for the rest.
    pub fn projection(&mut self, candidate: Key, sequences: &Sequences, pool: &mut RadixPool) -> f64 {
        let (mut all, own, ratio) = (sequences.running_list(), &sequences[candidate], self.ratio.get());
        all.push((&own.job, &own.lease, own.job.num_tokens));
        let (list, batch) = all.split_at(self.listed);
        let of_list = list.iter().filter(|(job, ..)| !job.ignores_eos);
        let of_list: f64 = of_list.map(|(job, _, known)| f64::from(for_rest(job, *known)) * ratio).sum();
        let of_batch: u32 = batch.iter().filter(|(job, ..)| !job.ignores_eos).map(|(job, ..)| for_answer(job)).sum();

        all.retain(|(job, ..)| job.ignores_eos);
        all.sort_unstable_by_key(|(job, _, known)| job.limit - known);
        let (mut peak, mut given_back, mut ending) = (0, 0, all.iter());
        pool.forecast_releases(all.iter().map(|(_, lease, known)| (lease.hold(), *known)), |tokens| {
            let (count, (job, _, known)) = (ending.len() as i64, ending.next().expect("one for each"));
            peak = (i64::from(job.limit - known + 1) * count - given_back).max(peak);
            given_back += i64::from(tokens);
        });
        of_list + f64::from(of_batch) + peak as f64
    }
}
