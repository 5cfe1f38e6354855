//! Rules that only a damaged or hand-made plan can break, and so need the plan's insides.

mod codec;
mod graph;

use std::path::Path;

use super::*;

/// Llama 3.1 8B on two H100s, which has a node of every kind but experts.
pub(super) fn compile(catalog: &Catalog, gpu: &Gpu, quantization: Option<Quantization>) -> Result<Plan> {
    let deployment = Deployment {
        model: "llama-3.1-8b",
        base: Path::new(""),
        gpu,
        tensor_parallel_size: 2,
        pipeline_parallel_size: 1,
        dtype: Dtype::Auto,
        quantization,
        kv_cache_dtype: KvCacheDtype::Auto,
    };
    Plan::compile(catalog, &deployment)
}

fn plan() -> Plan {
    compile(Catalog::builtin(), &Gpu::Named("h100".into()), None).unwrap()
}
