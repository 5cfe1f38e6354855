//! Sizes the blocks and deals the layers out to groups, as vLLM 0.33 does in `platforms/interface.py` and
//! `v1/core/kv_cache_planning.py`. A page is one layer's share of a block.

use super::{GdnPrefillBackend, KvGroup, KvKind, KvSettings};
use crate::plan::Plan;
use crate::plan::graph::{Graph, Value};
use crate::plan::retention::{Checkpoints, Keeps};

/// Beside states, blocks are multiples of what every attention kernel takes, or every latent one.
const KERNEL_BLOCK: u32 = 16;
const LATENT_KERNEL_BLOCK: u32 = 128;

/// Layers whose pages are alike.
#[derive(Clone, Copy)]
struct Pages {
    kind: KvKind,
    block_size: u32,
    bytes: u64,
    layers: u32,
}

impl Pages {
    fn may_share_with(&self, other: &Self) -> bool {
        (self.kind, self.block_size) == (other.kind, other.block_size)
    }
}

/// The block size in use. With states, it is the smallest that the kernels accept and whose attention page has room for
/// a state.
pub fn raised_block_size(plan: &Plan, settings: KvSettings) -> u32 {
    let asked = settings.block_size.checked_next_multiple_of(plan.block_size_multiple()).unwrap_or(u32::MAX);
    let (mut state, mut token) = (0, 1);
    let mut step = asked.max(if plan.has_latent_cache() { LATENT_KERNEL_BLOCK } else { KERNEL_BLOCK });
    for (cache, retention) in plan.0.graph.caches() {
        if let Keeps::State { checkpoints } = retention.keeps {
            state = state.max(row_bytes(cache));
            step = common_multiple(step, checkpoint_alignment(checkpoints, settings).unwrap_or(1));
        } else {
            token = token.max(row_bytes(cache));
        }
    }
    let tokens = state.div_ceil(token).next_multiple_of(step.into()).next_multiple_of(KERNEL_BLOCK.into());
    asked.max(u32::try_from(tokens).unwrap_or(u32::MAX))
}

/// The groups of the whole model, and the bytes of a block on each stage: those of its own layers in its fullest group.
pub fn groups(graph: &Graph, block_size: u32, settings: KvSettings) -> (Vec<KvGroup>, Vec<u64>) {
    let mut pages = pages(graph, block_size, settings);
    let is_packed = graph.caches().any(|(_, retention)| retention.page_alignment > 0);
    if !is_packed && buckets(&pages).len() > 1 {
        equalize(&mut pages);
    }
    let buckets = buckets(&pages);
    let counts = if is_packed { packed_counts(&buckets) } else { usual_counts(&buckets) };
    let mut groups = Vec::new();
    for (bucket, count) in buckets.iter().zip(counts.iter().copied()) {
        for index in 0..count {
            // Each size of page is dealt out in turn.
            let share = |pages: &Pages| pages.layers.saturating_sub(index).div_ceil(count);
            let Pages { kind, block_size, .. } = bucket[0];
            groups.push(KvGroup { kind, layers: bucket.iter().map(share).fold(0, u32::saturating_add), block_size });
        }
    }
    let mut rest = pages.into_iter();
    let block_bytes = graph.stages().map(|stage| {
        let caches = stage.inputs().iter().filter(|value| value.retention().is_some()).count();
        let fullest = |own: &Vec<Pages>| {
            let bucket = buckets.iter().position(|bucket| bucket[0].may_share_with(&own[0]));
            fullest_bytes(own, counts[bucket.expect("every page is in a bucket")])
        };
        self::buckets(&rest.by_ref().take(caches).collect::<Vec<_>>()).iter().map(fullest).max().unwrap_or_default()
    });
    (groups, block_bytes.collect())
}

pub fn common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

pub fn common_multiple(a: u32, b: u32) -> u32 {
    (a / common_divisor(a, b)).saturating_mul(b)
}

fn row_bytes(cache: &Value) -> u64 {
    cache.bytes().div_ceil(cache.layers().into())
}

fn checkpoint_alignment(checkpoints: Checkpoints, settings: KvSettings) -> Option<u32> {
    let has_flashinfer =
        matches!(settings.gdn_prefill_backend, GdnPrefillBackend::Auto | GdnPrefillBackend::Flashinfer);
    let alignment = match checkpoints {
        Checkpoints::Never | Checkpoints::Triton => None,
        Checkpoints::Anywhere => Some(1),
        Checkpoints::FlashInfer => has_flashinfer.then_some(64),
        Checkpoints::FlashKda => Some(16),
    };
    alignment.filter(|_| settings.enable_prefix_caching)
}

fn pages(graph: &Graph, pool_block_size: u32, settings: KvSettings) -> Vec<Pages> {
    let has_full = graph.caches().any(|(_, retention)| matches!(retention.keeps, Keeps::AllTokens | Keeps::Entries(_)));
    let all_as_full = settings.disable_hybrid_kv_cache_manager && has_full;
    let pages = graph.caches().map(|(cache, retention)| {
        let kind = match retention.keeps {
            Keeps::State { checkpoints } => {
                KvKind::State { checkpoints: checkpoint_alignment(checkpoints, settings).is_some() }
            }
            Keeps::Window(window) if !all_as_full => KvKind::Sliding { window },
            Keeps::Chunk(chunk) if !all_as_full => KvKind::Chunked { chunk },
            _ => KvKind::Full,
        };
        let block_size =
            Some(retention.own_block_size).filter(|size| *size > 0 && !all_as_full).unwrap_or(pool_block_size);
        let rows = if retention.keeps.is_state() { 1 } else { block_size.div_ceil(retention.keeps.tokens_per_row()) };
        let bytes = row_bytes(cache).saturating_mul(rows.into());
        let bytes = bytes.checked_next_multiple_of(retention.page_alignment.into()).unwrap_or(bytes);
        Pages { kind, block_size, bytes, layers: cache.layers() }
    });
    pages.collect()
}

/// A smaller page takes more tokens if it divides the largest, and is padded if not. A state is always padded.
fn equalize(all: &mut [Pages]) {
    let largest = all.iter().map(|pages| pages.bytes).max().unwrap_or_default();
    for pages in all {
        if largest.is_multiple_of(pages.bytes) && !matches!(pages.kind, KvKind::State { .. }) {
            pages.block_size =
                pages.block_size.saturating_mul(u32::try_from(largest / pages.bytes).unwrap_or(u32::MAX));
        }
        pages.bytes = largest;
    }
}

/// The layers that may share a group, in the order in which they first appear, with an entry for each size of page.
fn buckets(all: &[Pages]) -> Vec<Vec<Pages>> {
    let mut buckets: Vec<Vec<Pages>> = Vec::new();
    for pages in all {
        match buckets.iter_mut().find(|bucket| bucket[0].may_share_with(pages)) {
            None => buckets.push(vec![*pages]),
            Some(bucket) => match bucket.iter_mut().find(|known| known.bytes == pages.bytes) {
                None => bucket.push(*pages),
                Some(known) => known.layers = known.layers.saturating_add(pages.layers),
            },
        }
    }
    buckets
}

fn most_layers(bucket: &[Pages]) -> u32 {
    bucket.iter().map(|pages| pages.layers).fold(1, u32::max)
}

fn fullest_bytes(bucket: &[Pages], groups: u32) -> u64 {
    bucket
        .iter()
        .map(|pages| pages.bytes.saturating_mul(pages.layers.div_ceil(groups).into()))
        .fold(0, u64::saturating_add)
}

/// How many groups each bucket makes. Groups take the smallest bucket's size, unless the largest is near it.
fn usual_counts(buckets: &[Vec<Pages>]) -> Vec<u32> {
    let layers = || buckets.iter().map(|bucket| most_layers(bucket));
    let (fewest, most) = (layers().min().unwrap_or(1), layers().max().unwrap_or(1));
    let size = if f64::from(most) < 1.5 * f64::from(fewest) { most } else { fewest };
    layers().map(|layers| layers.div_ceil(size)).collect()
}

/// The same where pages of several sizes lie side by side in a block. A bucket with equally many pages of each size is
/// a pattern that repeats, and all such buckets are cut at the number of repeats that wastes the least.
fn packed_counts(buckets: &[Vec<Pages>]) -> Vec<u32> {
    let repeats_in =
        |bucket: &[Pages]| Some(bucket[0].layers).filter(|first| bucket.iter().all(|own| own.layers == *first));
    let repeats: Vec<u32> = buckets.iter().filter_map(|bucket| repeats_in(bucket)).collect();
    let least = buckets.iter().filter(|bucket| bucket.len() > 1).filter_map(|bucket| repeats_in(bucket)).max();
    let waste = |size: &u32| repeats.iter().map(|own| u64::from((size - own % size) % size)).sum::<u64>();
    if let Some(size) =
        least.and_then(|least| (least..=repeats.iter().copied().fold(least, u32::max)).rev().min_by_key(waste))
    {
        return buckets.iter().map(|bucket| repeats_in(bucket).map_or(1, |own| own.div_ceil(size))).collect();
    }
    // With no pattern, windows are cut to fit the block that the other layers need.
    let is_window = |bucket: &[Pages]| bucket[0].kind != KvKind::Full;
    let needed = |bucket: &Vec<Pages>| fullest_bytes(bucket, if is_window(bucket) { most_layers(bucket) } else { 1 });
    let block_bytes = buckets.iter().map(needed).max().unwrap_or_default();
    let count =
        |bucket: &Vec<Pages>| u64::from(most_layers(bucket)).div_ceil((block_bytes / bucket[0].bytes).max(1)) as u32;
    buckets.iter().map(|bucket| if is_window(bucket) { count(bucket) } else { 1 }).collect()
}
