//! What a request's tokens are, as far as a prefix cache can tell.
//!
//! A full block is identified by all tokens from the start of the sequence to its end. Hashing them is needed only
//! where a trace gives token ids. Other content comes as named segments (a trace's hash id, a system prompt, a turn),
//! and all blocks that end within one segment share one key, chained from the segments before it. Such an
//! *extent* is what lets the pool move a whole run of blocks at once.

use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

const SEED: u64 = 1337;

/// The blocks from the previous extent's end to `end`. Block `n` is identified by `(key, n)`. The extent's segment ends
/// after `tokens` tokens. If that segment fills no block, the extent is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Extent {
    key: u64,
    end: u32,
    tokens: u32,
}

/// The identities of every block that a request can fill, prompt and output alike.
#[derive(Clone, Debug, Default)]
pub struct Content {
    extents: Vec<Extent>,
    /// The key of all blocks past the last extent.
    tail: u64,
    /// Where they start. With it, an answer's blocks need no look at the extents.
    tail_start: u32,
    /// Whether another request might match these output blocks while this one is still running.
    pub shares_output: bool,
    /// The end of the last trace block that a longer prompt can share with this one. Zero if it can share the whole
    /// prompt.
    pub last_whole_trace_block: u32,
    /// The prompt tokens that a real server found in its cache, if the trace does not say which tokens they were. The
    /// first admission takes blocks for them and counts them as computed.
    pub logged_hit: u32,
    pub labels: Option<Arc<Labels>>,
}

impl Content {
    /// The key and the blocks of each extent within `blocks`. Wherever there is a `stride`, one block spans that many
    /// of the content's own blocks, and has the identity of the last of them.
    #[inline]
    pub fn extents(&self, mut blocks: Range<u32>, stride: u32) -> impl Iterator<Item = (u64, Range<u32>)> {
        let mut position = if blocks.start == 0 { 0 } else { self.position_of(blocks.start, stride) };
        std::iter::from_fn(move || {
            while !blocks.is_empty() {
                let (key, end) = self.extent(position, stride);
                position += 1;
                if end > blocks.start {
                    return Some((key, std::mem::replace(&mut blocks.start, end)..end.min(blocks.end)));
                }
            }
            None
        })
    }

    /// The key and the tokens of each segment within the first `tokens`. Token ids make a segment of each block.
    #[inline]
    pub fn segments(&self, tokens: u32) -> impl Iterator<Item = (u64, Range<u32>)> {
        let (all, mut start) = (self.extents.iter().map(|own| (own.key, own.tokens)).chain([(self.tail, tokens)]), 0);
        all.map_while(move |(key, end)| {
            (start < tokens).then(|| (key, std::mem::replace(&mut start, end)..end.min(tokens)))
        })
    }

    #[inline]
    pub fn extent_count(&self) -> usize {
        self.extents.len() + 1
    }

    /// The key and the first block of the extent that contains `block`.
    #[inline]
    pub fn extent_of(&self, block: u32, stride: u32) -> (u64, u32) {
        let position = self.position_of(block, stride);
        (self.extent(position, stride).0, position.checked_sub(1).map_or(0, |before| self.extent(before, stride).1))
    }

    #[inline]
    fn position_of(&self, block: u32, stride: u32) -> usize {
        match (block + 1) * stride {
            end if end > self.tail_start => self.extents.len(),
            end => self.extents.partition_point(|extent| extent.end < end),
        }
    }

    /// The key and the end of the extent at `position`.
    #[inline]
    fn extent(&self, position: usize, stride: u32) -> (u64, u32) {
        let Some(&Extent { key, end, .. }) = self.extents.get(position) else { return (self.tail, u32::MAX) };
        (key, if stride == 1 { end } else { end / stride })
    }
}

/// How much a log of KV events needs to know of each block. The simulation reads none of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Labelling {
    Hashes,
    HashesAndTokens,
}

/// The token-level names of a sequence's full blocks.
#[derive(Debug)]
pub struct Labels {
    pub hashes: Vec<BlockHash>,
    /// Empty unless asked for.
    pub tokens: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockHash {
    /// The hash of the block's own tokens.
    pub local: u64,
    /// The hash of all tokens up to the block's end.
    pub sequence: u64,
}

/// The hashes of the full blocks of `tokens`.
pub fn hash_blocks(tokens: &[u32], block_size: u32) -> impl Iterator<Item = BlockHash> {
    let (mut bytes, mut parent) = (Vec::new(), None);
    tokens.chunks_exact(block_size as usize).map(move |block| {
        bytes.clear();
        bytes.extend(block.iter().flat_map(|token| token.to_le_bytes()));
        let local = xxh3_64_with_seed(&bytes, SEED);
        let sequence = parent.map_or(local, |parent| chain(parent, local));
        parent = Some(sequence);
        BlockHash { local, sequence }
    })
}

/// The hash of `next` following `parent`.
#[inline]
pub fn chain(parent: u64, next: u64) -> u64 {
    xxh3_64_with_seed(&(u128::from(next) << 64 | u128::from(parent)).to_le_bytes(), SEED)
}

/// Content being written from its start. Cloning it branches a conversation.
#[derive(Clone, Debug)]
pub struct ContentBuilder {
    block_size: u32,
    /// 1 if a block's identity includes the token after it, and otherwise 0.
    lookahead: u32,
    length: u32,
    key: u64,
    extents: Vec<Extent>,
    /// Whether all that is pushed joins the last segment.
    is_merging: bool,
    label_tokens: Option<Box<LabelTokens>>,
}

/// The tokens themselves, kept only for labels, and no further than any block can reach.
#[derive(Clone, Debug)]
struct LabelTokens {
    labelling: Labelling,
    longest: usize,
    tokens: Vec<u32>,
}

impl LabelTokens {
    fn extend(&mut self, tokens: impl Iterator<Item = u32>) {
        self.tokens.extend(tokens.take(self.longest - self.tokens.len()));
    }

    fn into_labels(self, block_size: u32) -> Labels {
        let hashes = hash_blocks(&self.tokens, block_size).collect();
        Labels { hashes, tokens: if self.labelling == Labelling::HashesAndTokens { self.tokens } else { Vec::new() } }
    }
}

impl ContentBuilder {
    pub fn new(block_size: u32) -> Self {
        Self { block_size, lookahead: 0, length: 0, key: 0, extents: Vec::new(), is_merging: false, label_tokens: None }
    }

    /// Makes the identity of each block of an empty sequence include the token after it.
    pub fn looking_ahead(self) -> Self {
        Self { lookahead: 1, ..self }
    }

    /// Makes an empty sequence keep labels for its first `longest` tokens.
    pub fn labelled(self, labelling: Labelling, longest: u32) -> Self {
        Self {
            label_tokens: Some(Box::new(LabelTokens { labelling, longest: longest as usize, tokens: Vec::new() })),
            ..self
        }
    }

    /// Starts with real tokens. Those of a last, partial block get their identity from whatever completes it.
    pub fn with_tokens(mut self, tokens: &[u32]) -> Self {
        let hashes = hash_blocks(tokens, self.block_size);
        self.extents.reserve(tokens.len() / self.block_size as usize + 1);
        self.extents.extend(hashes.zip(1..).map(|(hash, end)| Extent {
            key: hash.sequence,
            end,
            tokens: end * self.block_size,
        }));
        let partial = tokens.chunks_exact(self.block_size as usize).remainder();
        let full = self.extents.last().map_or(0, |extent| extent.key);
        self.key = partial.iter().fold(full, |key, token| chain(key, u64::from(*token)));
        self.length = tokens.len() as u32;
        if self.lookahead > 0 {
            let next_tokens = tokens.iter().step_by(self.block_size as usize).skip(1);
            self.extents.truncate(next_tokens.len());
            self.extents.iter_mut().zip(next_tokens).for_each(|(own, next)| own.key = chain(own.key, u64::from(*next)));
        }
        if self.length > self.extents.last().map_or(0, |extent| extent.tokens) {
            self.extents.push(Extent { key: self.key, end: self.extents.len() as u32, tokens: self.length });
        }
        if let Some(label_tokens) = &mut self.label_tokens {
            label_tokens.extend(tokens.iter().copied());
        }
        self
    }

    pub fn length(&self) -> u32 {
        self.length
    }

    pub fn reserve(&mut self, segments: usize) {
        self.extents.reserve(segments);
    }

    /// Makes all that follows one segment called `name`, so that a prompt costs no more for having many turns. What
    /// follows must be the same text in every sequence that has this name here. Returns false, and does nothing, if
    /// there are labels: labels need the tokens of each segment.
    #[inline]
    pub fn merge_rest(&mut self, name: u64) -> bool {
        if self.label_tokens.is_none() {
            self.append(name, 0);
            self.is_merging = true;
        }
        self.is_merging
    }

    /// Appends the first `tokens` tokens of the segment called `name`. Different names differ from their first token.
    #[inline]
    pub fn push(&mut self, name: u64, tokens: u32) {
        self.append(name, tokens);
        if tokens > 0 && !self.is_merging {
            let end = self.length.saturating_sub(self.lookahead) / self.block_size;
            self.extents.push(Extent { key: self.key, end, tokens: self.length });
        }
    }

    /// Ends the sequence with a last segment, which contains the rest of the prompt and the output.
    #[inline]
    pub fn finish(mut self, name: u64, tokens: u32) -> Content {
        self.append(name, tokens);
        let labels = self.label_tokens.map(|label_tokens| Arc::new(label_tokens.into_labels(self.block_size)));
        Content {
            tail_start: self.extents.last().map_or(0, |last| last.end),
            extents: self.extents,
            tail: self.key,
            shares_output: false,
            last_whole_trace_block: 0,
            logged_hit: 0,
            labels,
        }
    }

    #[inline]
    fn append(&mut self, name: u64, tokens: u32) {
        if !self.is_merging {
            // The start position is part of the key: the same segment after a shorter copy of the previous one is
            // different text.
            self.key = chain(self.key.wrapping_add(u64::from(self.length)), name);
        }
        self.length = self.length.saturating_add(tokens);
        if let Some(label_tokens) = &mut self.label_tokens {
            label_tokens.extend((0..tokens).map(|offset| (chain(name, u64::from(offset)) >> 33) as u32));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identities(content: &Content, blocks: u32) -> Vec<(u64, u32)> {
        content.extents(0..blocks, 1).flat_map(|(key, blocks)| blocks.map(move |block| (key, block))).collect()
    }

    fn shared_blocks(a: &Content, b: &Content) -> usize {
        identities(a, 8).into_iter().zip(identities(b, 8)).take_while(|(a, b)| a == b).count()
    }

    fn named(segments: &[(u64, u32)], tail: u64) -> Content {
        let mut sequence = ContentBuilder::new(4).labelled(Labelling::HashesAndTokens, 64);
        segments.iter().for_each(|(name, tokens)| sequence.push(*name, *tokens));
        sequence.finish(tail, 32)
    }

    #[test]
    fn token_hashes_match_the_published_vector() {
        let hashes: Vec<_> = hash_blocks(&[0, 1, 2, 3, 4, 5, 6, 7, 8], 4).collect();
        assert_eq!(
            hashes.iter().map(|hash| hash.sequence).collect::<Vec<_>>(),
            [0x7ee2cbedc694ab46, 0x83fb702f20e2ad65]
        );
        assert_eq!(hashes[0].local, hashes[0].sequence);
        assert_eq!(hashes[1].local, hash_blocks(&[4, 5, 6, 7], 4).next().unwrap().local);
    }

    #[test]
    fn a_block_is_shared_only_if_all_tokens_up_to_its_end_are() {
        let base = named(&[(1, 6), (2, 10)], 100);
        assert_eq!(shared_blocks(&base, &named(&[(1, 6), (2, 10)], 101)), 4);
        assert_eq!(shared_blocks(&base, &named(&[(1, 6), (2, 7)], 101)), 3);
        assert_eq!(shared_blocks(&base, &named(&[(1, 6), (3, 10)], 101)), 1);
        assert_eq!(shared_blocks(&base, &named(&[(1, 5), (2, 11)], 101)), 1);
        assert_eq!(shared_blocks(&base, &named(&[(9, 6), (2, 10)], 101)), 0);
    }

    #[test]
    fn an_answer_has_the_same_identity_as_output_and_as_the_next_prompt() {
        assert_eq!(shared_blocks(&named(&[(1, 6)], 7), &named(&[(1, 6), (7, 11), (2, 9)], 8)), 4);
    }

    #[test]
    fn merged_turns_share_the_same_blocks_in_one_extent() {
        let conversation = |name, turns: &[(u64, u32)]| {
            let mut sequence = ContentBuilder::new(4);
            sequence.push(1, 6);
            assert!(sequence.merge_rest(name));
            turns.iter().for_each(|(name, tokens)| sequence.push(*name, *tokens));
            sequence.finish(100, 5)
        };
        let (first, third) = (conversation(2, &[(2, 3)]), conversation(2, &[(2, 3), (3, 5), (4, 3), (5, 5)]));
        assert_eq!((shared_blocks(&first, &third), third.extent_count()), (8, 2));
        assert_eq!(shared_blocks(&first, &conversation(9, &[(2, 3)])), 1);
    }

    #[test]
    fn a_longer_block_has_the_identity_of_its_last_part() {
        let content = named(&[(1, 6), (2, 3), (3, 14)], 100);
        let short = identities(&content, 8);
        for start in 0..4 {
            let long = content.extents(start..4, 2).flat_map(|(key, blocks)| blocks.map(move |block| (key, block)));
            let expected = (start..4).map(|block| (short[2 * block as usize + 1].0, block));
            assert!(long.eq(expected));
            assert_eq!(content.extent_of(start, 2).0, short[2 * start as usize + 1].0);
        }
    }

    #[test]
    fn labels_agree_with_identities() {
        let (a, b) = (named(&[(1, 6), (2, 10)], 100), named(&[(1, 6), (2, 7)], 101));
        let (ours, theirs) = (a.labels.as_ref().unwrap(), b.labels.as_ref().unwrap());
        let equal = ours.hashes.iter().zip(&theirs.hashes).filter(|(a, b)| a.sequence == b.sequence).count();
        assert_eq!(equal, shared_blocks(&a, &b));
        assert_eq!(ours.hashes, hash_blocks(&ours.tokens, 4).collect::<Vec<_>>());
    }
}
