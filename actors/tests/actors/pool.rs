//! The KV pool's answers.

use servesim_actors::engine::Engine;
use servesim_actors::kv_pool::{
    Admit, AdmitToLoad, Allocate, CachedOnHost, Draw, Flush, Lease, LookUp, Offload, PagedPool, Register, Release,
    Retire, Settle,
};
use servesim_actors::protocol::Job;
use servesim_actors::protocol::content::Content;
use servesim_sim::Ask;
use servesim_sim::plan::{KvGroup, KvKind};

use crate::support::{content, engine, job};

fn admit(pool: &mut PagedPool, content: &Content, tokens: u32) -> Option<Lease> {
    let hit = pool.ask(LookUp { content, tokens });
    let job = &Job { content: content.clone(), ..*job(0, tokens, 1) };
    let mut lease =
        pool.ask(Admit { job, hit, computed: hit.tokens, taken: tokens, tested: tokens, keeps_watermark: true })?;
    pool.ask(Register { lease: &mut lease, content, tokens });
    Some(lease)
}

fn cached(pool: &mut PagedPool, content: &Content, tokens: u32) -> u32 {
    pool.ask(LookUp { content, tokens }).tokens
}

#[test]
fn a_hit_is_whole_blocks_and_never_the_last_token() {
    let (mut pool, text) = (PagedPool::new(&engine(10), false), content(&[], 1));
    let _lease = admit(&mut pool, &text, 14);
    assert_eq!([4, 5, 12, 13, 40].map(|tokens| cached(&mut pool, &text, tokens)), [0, 4, 8, 12, 12]);
    assert_eq!(cached(&mut pool, &content(&[], 2), 40), 0);
}

#[test]
fn shared_blocks_count_once_and_are_freed_with_their_last_lease() {
    let mut pool = PagedPool::new(&engine(10), false);
    let [mut first, mut second] = [1, 2].map(|own| admit(&mut pool, &content(&[(7, 8)], own), 12).unwrap());
    assert_eq!(pool.used(), 4);
    pool.ask(Release(&mut first));
    assert_eq!(pool.used(), 3);
    pool.ask(Release(&mut second));
    assert_eq!(pool.free(), 10);
}

#[test]
fn allocation_takes_blank_blocks_and_then_evicts_the_end_of_what_was_freed_first() {
    let (mut pool, old, new) = (PagedPool::new(&engine(7), false), content(&[], 1), content(&[], 2));
    for text in [&old, &new] {
        let mut lease = admit(&mut pool, text, 12).unwrap();
        pool.ask(Release(&mut lease));
    }
    let _lease = admit(&mut pool, &content(&[], 3), 8);
    assert_eq!([cached(&mut pool, &old, 13), cached(&mut pool, &new, 13)], [8, 12]);
}

#[test]
fn a_refusal_changes_nothing() {
    let (mut pool, text) = (PagedPool::new(&Engine { watermark_blocks: 1, ..engine(5) }, false), content(&[], 1));
    let mut lease = admit(&mut pool, &text, 8).unwrap();
    assert!(admit(&mut pool, &content(&[], 2), 12).is_none(), "the watermark stays free");
    assert!(!pool.ask(Allocate { lease: &mut lease, chunk: 8..21 }));
    assert_eq!(pool.used(), 2);
    assert!(pool.ask(Allocate { lease: &mut lease, chunk: 8..20 }), "a running request may take the watermark");
    assert_eq!(pool.free(), 0);
}

#[test]
fn the_host_copies_only_what_it_lacks_and_a_restart_empties_both_tiers() {
    let (mut pool, text) = (PagedPool::new(&Engine { host_blocks: 8, ..engine(10) }, false), content(&[], 1));
    let mut lease = admit(&mut pool, &text, 12).unwrap();
    assert_eq!([9, 9, 16].map(|tokens| pool.ask(Offload { lease: &lease, content: &text, tokens })), [2, 0, 2]);
    pool.ask(Release(&mut lease));
    assert_eq!(pool.ask(CachedOnHost(LookUp { content: &text, tokens: 40 })), 16);
    pool.ask(Flush);
    assert_eq!(pool.ask(CachedOnHost(LookUp { content: &text, tokens: 40 })), 0);
    assert_eq!(cached(&mut pool, &text, 40), 0);
}

#[test]
#[should_panic = "were drawn for it"]
fn a_member_cannot_settle_more_than_was_drawn() {
    let mut pool = PagedPool::new(&engine(10), false);
    let mut lease = admit(&mut pool, &content(&[], 1), 4).unwrap();
    pool.ask(Draw(1));
    pool.ask(Settle { lease: &mut lease, tokens: 9 });
}

/// A pool with these groups, 40 blocks on the GPU and 40 on the host.
fn grouped(groups: &[(KvKind, u32)]) -> PagedPool {
    let mut engine = Engine { host_blocks: 40, ..engine(40) };
    engine.kv.groups = groups.iter().map(|&(kind, block_size)| KvGroup { kind, layers: 1, block_size }).collect();
    engine.kv.in_flight_tokens = 8;
    PagedPool::new(&engine, false)
}

const WINDOW: KvKind = KvKind::Sliding { window: 5 };

#[test]
fn a_window_is_cached_at_the_prompts_end_and_where_another_prompt_diverges() {
    let mut pool = grouped(&[(WINDOW, 4), (KvKind::Full, 4)]);
    let text = |own| content(&[(7, 8)], own);
    let mut lease = admit(&mut pool, &text(1), 18).unwrap();
    pool.ask(Retire { lease: &mut lease, processed: 18 });
    assert_eq!(pool.used(), 2 + 5);
    assert_eq!([cached(&mut pool, &text(1), 30), cached(&mut pool, &text(2), 30)], [16, 0]);
    assert_eq!(admit(&mut pool, &text(2), 18).unwrap().junction(), 8);
    assert_eq!(cached(&mut pool, &text(3), 30), 8);
}

#[test]
fn with_unequal_blocks_a_hit_ends_on_a_multiple_of_both() {
    let (mut pool, text) = (grouped(&[(WINDOW, 4), (KvKind::Full, 8)]), content(&[], 1));
    let _lease = admit(&mut pool, &text, 23);
    assert_eq!((pool.used(), cached(&mut pool, &text, 23)), (6 + 3, 16));
}

#[test]
fn the_end_of_the_last_whole_trace_block_is_kept_too() {
    for kind in [WINDOW, KvKind::State { checkpoints: true }] {
        for (last_whole_trace_block, hit) in [(0, 0), (8, 8)] {
            let (mut pool, mut text) = (grouped(&[(kind, 4), (KvKind::Full, 4)]), content(&[(7, 8)], 1));
            text.last_whole_trace_block = last_whole_trace_block;
            let _lease = admit(&mut pool, &text, 15);
            assert_eq!(cached(&mut pool, &content(&[(7, 8)], 2), 30), hit);
        }
    }
}

#[test]
fn only_what_a_group_needs_goes_to_the_host_and_comes_back() {
    for kind in [WINDOW, KvKind::State { checkpoints: true }] {
        let (mut pool, job) = (grouped(&[(kind, 4), (KvKind::Full, 4)]), job(0, 18, 1));
        let (content, lease) = (&job.content, admit(&mut pool, &job.content, 18).unwrap());
        assert_eq!(pool.ask(Offload { lease: &lease, content, tokens: 18 }), 1 + 4);
        assert_eq!([16, 17].map(|tokens| pool.ask(CachedOnHost(LookUp { content, tokens }))), [0, 16]);

        let mut other = grouped(&[(kind, 4), (KvKind::Full, 4)]);
        let admit =
            Admit { job: &job, hit: Default::default(), computed: 0, taken: 18, tested: 18, keeps_watermark: false };
        let (_lease, copied) = other.ask(AdmitToLoad { admit, loaded: 16 }).unwrap();
        assert_eq!((copied, other.used()), (1 + 4, 1 + 5));
    }
}
