//! The second half of a pass: waiting sequences. Only the queue's head is considered, and its refusal ends the pass.
//!
//! A sequence whose KV is elsewhere (in the host tier, or on a prefill replica) takes or is promised its whole prompt's
//! blocks, waits for the copy, and then is admitted ahead of the queue. So sequences which are loading can never starve
//! each other. It takes a `max_num_seqs` slot only once it runs.

use servesim_sim::{Ask, Key};

use super::pass::Pass;
use crate::engine::Reservation;
use crate::kv_pool::{Admit, AdmitToLoad, CachedOnHost, LookUp};
use crate::protocol::{Cached, Job, Stage};
use crate::scheduler::batch::Admitted;

/// Admits as many sequences as it can. The error is the shortage that left a sequence waiting.
#[inline]
pub fn admit_all(pass: &mut Pass) -> Result<(), Stage> {
    let running = pass.batch.scheduled.len();
    while let Some(key) = pass.transfers.first_loaded() {
        check_slot(pass)?;
        let sequence = &pass.sequences[key];
        let tokens = first_chunk(pass, &sequence.job, (sequence.num_computed, sequence.lease.junction()), running)?;
        let cached = sequence.job.cached.expect("its load began with a lookup");
        if !pass.allocate(key, tokens) {
            return Err(Stage::Blocks);
        }
        pass.transfers.remove_loaded(key);
        start_running(pass, key, tokens, cached);
    }
    while let Some(key) = pass.waiting.head(pass.sequences) {
        check_slot(pass)?;
        if pass.budget == 0 {
            return Err(Stage::Budget);
        }
        // Only in a pipeline can a victim's batches outlast the pass that preempted it.
        if pass.sequences[key].num_in_flight > 0 {
            pass.waiting.skip_head();
            continue;
        }
        admit(pass, key, running)?;
        pass.waiting.pop();
    }
    Ok(())
}

fn admit(pass: &mut Pass, key: Key, running: usize) -> Result<(), Stage> {
    let sequence = &pass.sequences[key];
    let (job, length) = (&sequence.job, sequence.job.num_tokens);
    let look_up = LookUp { content: &job.content, tokens: length };
    let hit = pass.pool.ask(look_up);
    let logged = if job.cached.is_none() && pass.engine.kv.enable_prefix_caching { job.content.logged_hit } else { 0 };
    let here = hit.tokens.max(logged.min(length - 1));
    let elsewhere = if job.handoff.is_some() { length } else { pass.pool.ask(CachedOnHost(look_up)) };
    let loads = elsewhere > here;

    let reach = if loads { length } else { here + first_chunk(pass, job, (here, hit.junction), running)? };
    let (tested, taken) = match pass.engine.reservation {
        Reservation::MaxTokens => (sequence.limit - 1, sequence.limit - 1),
        // Pinned blocks cannot be preempted, so starting a prompt that doesn't fit beside them would only thrash.
        Reservation::FirstChunk if !pass.transfers.has_pinned() && pass.sequences.loading() == 0 => (reach, reach),
        Reservation::FirstChunk | Reservation::Prompt => (length, reach),
    };
    let found = here.max(elsewhere).min(job.view.prompt_tokens);
    let nearby = if loads && job.handoff.is_none() { here.max(pass.pool.host_tokens(look_up)) } else { found };
    let cached = Cached { tokens: found, on_host: found.saturating_sub(here), shared: found.saturating_sub(nearby) };
    let admit = Admit { job, hit, computed: here, taken, tested, keeps_watermark: pass.sequences.running() > 0 };
    if loads {
        let (lease, blocks) = pass.pool.ask(AdmitToLoad { admit, loaded: elsewhere }).ok_or(Stage::Blocks)?;
        pass.sequences[key].lease = lease;
        pass.sequences.start_loading(key, elsewhere);
        pass.batch.admitted.push(Admitted { sequence: key, cached, to_load: Some(blocks) });
    } else {
        let lease = pass.pool.ask(admit).ok_or(Stage::Blocks)?;
        let sequence = &mut pass.sequences[key];
        (sequence.lease, sequence.num_computed) = (lease, here);
        start_running(pass, key, reach - here, cached);
    }
    Ok(())
}

#[inline]
fn check_slot(pass: &Pass) -> Result<(), Stage> {
    if pass.sequences.running() < pass.engine.max_num_seqs { Ok(()) } else { Err(Stage::Slot) }
}

/// The tokens that a job starts with at `start`. The batch's first `running` sequences ran before this pass.
#[inline(always)]
fn first_chunk(pass: &Pass, job: &Job, (start, junction): (u32, u32), running: usize) -> Result<u32, Stage> {
    let (wanted, drafts) = (job.num_tokens - start, pass.engine.drafts());
    let is_padded = wanted == 1 && drafts > 0 && gets_dummy_drafts(pass, job, start, running);
    let whole = if is_padded { 1 + drafts } else { wanted };
    let tokens = whole.min(pass.chunk_cap);
    let may_split = pass.engine.chunked_prefill && !is_padded;
    if (pass.defers_prefills && wanted > 1) || (tokens > pass.budget && !may_split) {
        return Err(Stage::Budget);
    }
    let tokens = tokens.min(pass.budget);
    match pass.cutter.map_or(tokens, |cutter| cutter.cut(job, junction, start, tokens)) {
        0 => Err(Stage::Budget),
        tokens => Ok(if is_padded && tokens < whole { 1 } else { tokens }),
    }
}

/// Whether a job with one token to compute gets dummy drafts, to match the decodes in the batch.
#[cold]
fn gets_dummy_drafts(pass: &Pass, job: &Job, start: u32, running: usize) -> bool {
    pass.batch.scheduled[..running].iter().all(|(key, _)| pass.sequences[*key].is_decoding)
        && (running > 0 || !pass.sequences.cohort().is_empty() || start > 0)
        && job.num_tokens + pass.engine.drafts() < pass.engine.kv.max_model_len
}

#[inline]
fn start_running(pass: &mut Pass, key: Key, tokens: u32, cached: Cached) {
    pass.sequences.start_running(key);
    pass.schedule(key, tokens);
    pass.batch.admitted.push(Admitted { sequence: key, cached, to_load: None });
}
