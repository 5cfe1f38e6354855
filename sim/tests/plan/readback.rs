//! Collections, their order and their cost.

use proptest::prelude::*;
use servesim_sim::plan::{Collection, Element, Group, HostLink, Read, Usage};
use servesim_sim::{Bandwidth, Span};

use crate::*;

const LINK: HostLink = HostLink { latency: Span(10_000), bandwidth: Bandwidth(1e9) };

fn group(node: u32, resource: &str, usage: Usage, offset: u64, element: Element, counts: &[u64]) -> Group {
    let reads = counts.iter().zip(0..).map(|(&count, participant)| Read { participant, element, count }).collect();
    Group { node, resource: resource.into(), usage, offset, reads }
}

fn tokens(counts: &[u64]) -> Group {
    group(0, "tokens", Usage::TokenIds, 0, Element::Int32, counts)
}

/// Each comes after the one before it by one key, and before it by the next.
fn in_order() -> Vec<Group> {
    vec![
        group(1, "z", Usage::Logprobs, 8, Element::Int64, &[9, 9]),
        group(2, "a", Usage::Logprobs, 8, Element::Int64, &[9, 9]),
        group(2, "b", Usage::TokenIds, 8, Element::Int64, &[9, 9]),
        group(2, "b", Usage::Logprobs, 0, Element::Int64, &[9, 9]),
        group(2, "b", Usage::Logprobs, 4, Element::Fp32, &[9, 9]),
        group(2, "b", Usage::Logprobs, 4, Element::Int32, &[1, 9]),
        group(2, "b", Usage::Logprobs, 4, Element::Int32, &[2, 1]),
    ]
}

#[test]
fn a_collection_is_not_empty_and_has_no_small_cap() {
    assert_mentions(Collection::new(Vec::new()), &["no groups"]);
    let many = (0..20_000).map(|offset| Group { offset, ..tokens(&[1]) }).collect();
    assert_eq!(Collection::new(many).unwrap().groups().len(), 20_000);
}

#[test]
fn groups_cover_the_same_participants_numbered_from_zero() {
    let numbered = |numbers: [u32; 2]| {
        let reads = numbers.map(|participant| Read { participant, element: Element::Int32, count: 1 }).into();
        Collection::new(vec![Group { reads, ..tokens(&[]) }])
    };
    assert_eq!(numbered([1, 0]), Collection::new(vec![tokens(&[1, 1])]));
    for numbers in [[1, 2], [0, 0], [0, 2]] {
        assert_mentions(numbered(numbers), &["from 0"]);
    }
    assert_mentions(Collection::new(vec![tokens(&[])]), &["from 0"]);
    assert_mentions(Collection::new(vec![tokens(&[1]), tokens(&[1, 1])]), &["same participants"]);
}

#[test]
fn counts_may_differ_within_a_group_but_types_may_not() {
    let mut mixed = tokens(&[1, 5]);
    assert_eq!(Collection::new(vec![mixed.clone()]).unwrap().receipt(LINK).bytes, 24);
    mixed.reads[1].element = Element::Fp32;
    assert_mentions(Collection::new(vec![mixed]), &["mixes element types"]);
}

#[test]
fn the_same_range_twice_is_an_error_and_an_overlap_is_not() {
    assert_mentions(Collection::new(vec![tokens(&[4]), tokens(&[1]), tokens(&[4])]), &["same range twice"]);
    let receipt =
        Collection::new(vec![tokens(&[4]), tokens(&[1]), Group { offset: 4, ..tokens(&[4]) }]).unwrap().receipt(LINK);
    assert_eq!((receipt.bytes, receipt.time_ms), (36, Span(3 * 10_000 + 36).millis()));
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn order_and_fingerprint_are_canonical(shuffled in Just(in_order()).prop_shuffle()) {
        let fingerprint = |groups: &[Group]| Collection::new(groups.to_vec()).unwrap().receipt(LINK).fingerprint;
        prop_assert_eq!(fingerprint(&shuffled), fingerprint(&in_order()));
        prop_assert_ne!(fingerprint(&shuffled[1..]), fingerprint(&shuffled));
        prop_assert_eq!(Collection::new(shuffled).unwrap().groups().to_vec(), in_order());
    }
}

#[test]
fn logprobs_add_groups_bytes_and_time_to_a_step() {
    let plan = setup("llama-3.1-8b", "h100").plan();
    let resources =
        |logprobs| plan.receipt(64, logprobs).groups.into_iter().map(|group| group.resource).collect::<Vec<_>>();
    assert_eq!(resources(0), ["sampled_token_ids"]);
    assert_eq!(resources(6), ["sampled_token_ids", "logprob_token_ids", "logprobs", "sampled_token_ranks"]);

    let shape = |logprobs| BatchShape { logprobs, ..batch(0, 100, 63, 500) };
    for (logprobs, bytes) in [(0, 4), (1, 4 + 8 + 8), (21, 4 + 21 * 8 + 8)] {
        assert_eq!([plan.receipt(64, logprobs).bytes, plan.cost().readback_bytes(&shape(logprobs))], [64 * bytes; 2]);
    }
    let sampling = 64.0 * 128_256.0 * 4.0 * 5.0 / (0.85 * 3350e9);
    let copying = (plan.receipt(64, 6).time_ms - plan.receipt(64, 0).time_ms) / 1e3;
    assert_close(seconds(&plan, shape(6)) - seconds(&plan, shape(0)), sampling + copying, 1e-4);
    assert_eq!(plan.host_link().copy_time(51_200_000), Span(10_000 + 1_000_000));
}
