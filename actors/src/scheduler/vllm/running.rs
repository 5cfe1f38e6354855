//! The first half of a pass: the running sequences in order of admission, preempting where blocks run out.

use std::cmp::Ordering;

use servesim_sim::Ask;

use super::pass::Pass;
use crate::kv_pool::{Draw, Release};
use crate::scheduler::sequence::Sequence;

#[inline]
pub fn schedule(pass: &mut Pass) {
    schedule_cohort(pass);
    let mut position = 0;
    'sequences: while position < pass.sequences.active().len() && pass.budget > 0 {
        let key = pass.sequences.active()[position];
        let sequence = &pass.sequences[key];
        let tokens = pass.cut(sequence, uncut_chunk(pass, sequence));
        if tokens > 0 {
            pass.visit_members(Some(key));
            while !pass.allocate(key, tokens) {
                match preempt(pass).cmp(&position) {
                    Ordering::Less => position -= 1,
                    Ordering::Equal => continue 'sequences,
                    Ordering::Greater => {}
                }
            }
            pass.schedule(key, tokens);
        }
        position += 1;
    }
    pass.visit_members(None);
}

/// The cohort is served first, unless its members' places in the list matter.
#[inline]
fn schedule_cohort(pass: &mut Pass) {
    let mut drawn = 0;
    if pass.sequences.members() > 0 && !all_running_fit(pass) {
        if members_may_go_first(pass) {
            drawn = preempt_for_cohort(pass);
        } else {
            pass.sequences.dissolve_cohorts(pass.pool);
        }
    }
    let cohort = pass.sequences.cohort();
    pass.budget = pass.budget.checked_sub(cohort.tokens()).expect("a cohort is no larger than the budget");
    pass.pool.ask(Draw(cohort.blocks_for_next_step() - drawn));
    pass.batch.has_cohort_step = true;
}

/// Whether the order among the members makes no difference although blocks are short. That is so if each takes at most
/// one block, no sequence before them takes any, and victims come from the end of the list.
#[cold]
fn members_may_go_first(pass: &Pass) -> bool {
    let (cohort, mut tokens) = (pass.sequences.cohort(), 0);
    let mut earlier = pass.sequences.active().iter().take_while(|key| pass.sequences.may_precede_a_member(**key));
    let none_takes_a_block = earlier.all(|key| {
        let sequence = &pass.sequences[*key];
        let chunk = uncut_chunk(pass, sequence);
        tokens += u64::from(chunk);
        chunk == 0 || pass.pool.shortfall(&sequence.lease, sequence.num_computed..sequence.num_computed + chunk) == 0
    });
    let is_plain = pass.blocks_per_decode == 1 && !pass.engine.retires_blocks() && pass.waiting.preempts_the_latest();
    is_plain && none_takes_a_block && tokens + u64::from(cohort.tokens()) <= pass.budget.into()
}

/// Lets the members take all free blocks, and then those of one victim after another, until the rest of them will find
/// theirs. Returns the blocks that they have taken.
#[cold]
fn preempt_for_cohort(pass: &mut Pass) -> u32 {
    let mut drawn = 0;
    while pass.sequences.cohort().blocks_for_next_step() - drawn > pass.pool.free() {
        drawn += pass.pool.free();
        pass.pool.ask(Draw(pass.pool.free()));
        pass.sequences.activate_last(pass.pool);
        preempt(pass);
    }
    drawn
}

#[inline]
fn uncut_chunk(pass: &Pass, sequence: &Sequence) -> u32 {
    let waits = sequence.next_pass > pass.sequences.pass() || (pass.defers_prefills && !sequence.is_decoding);
    let demand = match sequence.demand() {
        _ if waits => 0,
        demand if demand > 0 && sequence.is_decoding => {
            (demand + pass.engine.drafts()).min(pass.engine.kv.max_model_len - 1 - sequence.num_computed)
        }
        demand => demand,
    };
    demand.min(pass.chunk_cap).min(pass.budget)
}

/// Whether every member is sure to get its tokens, and every running sequence its blocks.
#[inline]
fn all_running_fit(pass: &Pass) -> bool {
    let (cohort, groups) = (pass.sequences.cohort(), pass.engine.kv.groups.len() as u64);
    let (mut tokens, mut blocks) = (u64::from(cohort.tokens()), u64::from(cohort.blocks_for_next_step()));
    for key in pass.sequences.active() {
        let sequence = &pass.sequences[*key];
        let chunk = uncut_chunk(pass, sequence);
        if chunk > 0 {
            tokens += if pass.sequences.may_precede_a_member(*key) { chunk.into() } else { 0 };
            blocks += pass.pool.shortfall(&sequence.lease, sequence.num_computed..sequence.num_computed + chunk);
            // A state may take one more block for a shorter chunk's checkpoint, and one for the end of a trace block.
            blocks += if pass.cutter.is_some() { 2 * groups } else { 0 };
        }
    }
    let fit = |visits: u64| blocks + visits * pass.blocks_per_decode <= u64::from(pass.pool.free());
    tokens <= pass.budget.into() && (fit(cohort.len().into()) || fit(pass.sequences.visits_due() as u64))
}

/// Preempts a sequence, and returns the position that it had in the running list.
fn preempt(pass: &mut Pass) -> usize {
    let position = pass.waiting.victim(pass.sequences);
    let key = pass.sequences.preempt(position);
    pass.pool.ask(Release(&mut pass.sequences[key].lease));
    if let Some(place) = pass.batch.scheduled.iter().position(|(scheduled, _)| *scheduled == key) {
        pass.budget += pass.batch.scheduled.remove(place).1;
    }
    pass.waiting.push_preempted(key, pass.sequences);
    pass.batch.preempted.push(key);
    position
}
