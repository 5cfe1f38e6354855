//! The defaults of SGLang 1.0.1 that depend on the GPU, from its `arg_groups/memory_hook.py` and `overrides.py`.

use crate::plan::Plan;
use crate::plan::forward::TOWERS;

const MIB: f64 = (1 << 20) as f64;
/// What a vision tower of the usual size leaves of the fraction.
const VISION_FACTOR: f64 = 0.95;

/// The settings that decide how much memory SGLang leaves for activations and CUDA graphs. Each is of one rank.
#[derive(Clone, Copy, Debug)]
pub struct SglangReserve {
    /// None without chunking.
    pub chunk: Option<u32>,
    pub max_prefill_tokens: u32,
    /// Only if it is given.
    pub max_running_requests: Option<u32>,
}

impl Plan {
    /// `chunked_prefill_size`, for all ranks together.
    pub fn sglang_chunk(&self) -> u32 {
        [2048, 4096, 8192, 16384][self.size_class()]
    }

    /// `page_size`. Blackwell's attention kernels and an indexer's kernels do not support pages of one token.
    pub fn sglang_page_size(&self) -> u32 {
        let needs_pages = self.is_on_data_centre_blackwell() || (self.is_on_cuda() && self.block_size_multiple() > 1);
        if needs_pages { 64 } else { 1 }
    }

    /// `mem_fraction_static`.
    pub fn sglang_memory_fraction(&self, settings: SglangReserve) -> f64 {
        let (total, layout) = (self.nominal_mib(), self.parallelism());
        let usual_batch =
            [[8, 8], [128, 160], [256, 512], [512, 512]][self.size_class()][usize::from(layout.gpus() >= 4)];
        let (batch, ranks) = (f64::from(settings.max_running_requests.unwrap_or(usual_batch)), f64::from(layout.data));
        let tokens = settings.chunk.map_or(settings.max_prefill_tokens.into(), |chunk| f64::from(chunk) * ranks);
        let of_ranks = if layout.data > 1 { batch * ranks * if batch > 300.0 { 4.5 } else { 3.0 } } else { 0.0 };
        let of_prefills = match settings.chunk {
            None => 0.0,
            Some(_) if self.has_latent_cache() => 1536.0,
            Some(chunk) => 8.0 * prefill_graphs(chunk) as f64,
        };
        let reserve =
            512.0 + 1.5 * tokens.max(2048.0) + 128.0 * f64::from(layout.gpus()) + 2.0 * batch + of_ranks + of_prefills;
        let reserve = if total > 60.0 * 1024.0 { reserve.max(10.0 * 1024.0) } else { reserve };
        let has_tower = self.0.graph.all_stages().inputs().iter().any(|value| value.name.ends_with(TOWERS));
        let thousandths = (1000.0 * (total - reserve) / total).round();
        (thousandths * if has_tower { VISION_FACTOR } else { 1.0 }).round() / 1000.0
    }

    fn size_class(&self) -> usize {
        [20.0, 60.0, 160.0].into_iter().filter(|gib| self.nominal_mib() >= gib * 1024.0).count()
    }

    /// As nvidia-smi reports it, with what the driver keeps.
    fn nominal_mib(&self) -> f64 {
        let usable = self.0.gpu_bytes as f64 / MIB;
        usable + (0.004 * usable).max(480.0)
    }
}

/// How many sizes up to a chunk's get a CUDA graph.
fn prefill_graphs(chunk: u32) -> usize {
    let steps = [(4, 32, 4), (48, 256, 16), (288, 512, 32), (576, 1024, 64), (1280, 4096, 256), (4608, u32::MAX, 512)];
    steps.into_iter().map(|(first, last, step)| (first..=last.min(chunk)).step_by(step).count()).sum()
}
