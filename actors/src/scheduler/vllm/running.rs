//! The first half of a pass: the running sequences in order of admission, preempting where blocks run out.

use std::cmp::Ordering;

use servesim_sim::{Ask, Key};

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
            visit_members(pass, Some(key));
            if position >= pass.sequences.active().len() {
                break;
            }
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
    visit_members(pass, None);
}

/// Gives the cohort its tokens, and any blocks that it draws together. It is dissolved if that could differ from
/// serving the running list in order.
#[inline]
fn schedule_cohort(pass: &mut Pass) {
    let mut drawn = 0;
    if pass.sequences.members() > 0 {
        match shortage(pass) {
            None => {}
            Some(Shortage::OrderMatters) => pass.sequences.dissolve_cohorts(pass.pool),
            Some(Shortage::OfTheLatest) => drawn = preempt_for_cohort(pass),
        }
    }
    let cohort = pass.sequences.cohort();
    pass.budget = pass.budget.checked_sub(cohort.tokens()).expect("a cohort is no larger than the budget");
    pass.pool.ask(Draw(cohort.blocks_for_next_step() - drawn));
    pass.batch.has_cohort_step = true;
}

/// What it means for the cohort that tokens or blocks may run out in this pass.
enum Shortage {
    /// Only sequences at the end of the running list will be preempted, whichever member asks first.
    OfTheLatest,
    OrderMatters,
}

#[inline]
fn shortage(pass: &Pass) -> Option<Shortage> {
    let (cohort, groups) = (pass.sequences.cohort(), pass.engine.kv.groups.len() as u64);
    let (mut tokens, mut blocks) = (u64::from(cohort.tokens()), u64::from(cohort.blocks_for_next_step()));
    let mut members_ask_first = true;
    for key in pass.sequences.active() {
        let sequence = &pass.sequences[*key];
        let chunk = uncut_chunk(pass, sequence);
        if chunk > 0 {
            let own = pass.pool.shortfall(&sequence.lease, sequence.num_computed..sequence.num_computed + chunk);
            if pass.sequences.may_precede_a_member(*key) {
                (tokens, members_ask_first) = (tokens + u64::from(chunk), members_ask_first && own == 0);
            }
            // A state may take one more block for a shorter chunk's checkpoint, and one for the end of a trace block.
            blocks += own + if pass.cutter.is_some() { 2 * groups } else { 0 };
        }
    }
    let fit = |visits: u64| blocks + visits * pass.blocks_per_decode <= u64::from(pass.pool.free());
    // With windows or states, members are visited in the list's order anyway. Otherwise they draw together, which gives
    // the same result if each takes at most one block, and no sequence among them takes any.
    let keeps_order = || pass.engine.retires_blocks() || (members_ask_first && pass.blocks_per_decode == 1);
    if tokens > pass.budget.into() {
        Some(Shortage::OrderMatters)
    } else if fit(cohort.len().into()) {
        None
    } else if pass.waiting.preempts_the_latest() && keeps_order() {
        Some(Shortage::OfTheLatest)
    } else {
        (!fit(pass.sequences.visits_due() as u64)).then_some(Shortage::OrderMatters)
    }
}

/// Lets the members draw all free blocks, and then those of one victim after another, until the rest of them will find
/// theirs. Returns the blocks that they have drawn.
fn preempt_for_cohort(pass: &mut Pass) -> u32 {
    let mut drawn = 0;
    while pass.sequences.cohort().blocks_for_next_step() - drawn > pass.pool.free() {
        drawn += pass.pool.free();
        pass.pool.ask(Draw(pass.pool.free()));
        preempt(pass);
    }
    drawn
}

/// Retires and allocates blocks for the members that are due in this pass and come before the active sequence `before`
/// in the running list.
#[inline]
fn visit_members(pass: &mut Pass, before: Option<Key>) {
    while pass.sequences.visit_members(before, |entry, cohort| entry.visit(cohort, pass.pool)).is_err() {
        preempt(pass);
    }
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

/// Preempts a sequence, and returns the position that it had among the active ones.
fn preempt(pass: &mut Pass) -> usize {
    pass.sequences.activate_last(pass.pool);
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
