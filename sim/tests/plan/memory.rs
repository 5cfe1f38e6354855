//! Tensor parallelism, and what fits.

use crate::*;

const GIB: f64 = (1u64 << 30) as f64;
/// Those of the start-up logs that docs/accuracy.md names.
const LOGGED: MemorySettings =
    MemorySettings { block_size: 16, gpu_memory_utilization: 0.95, max_num_batched_tokens: 8192, max_num_seqs: 1024 };

fn qwen_72b() -> Setup {
    let sizes = json!({
        "model_type": "qwen2", "num_hidden_layers": 80, "hidden_size": 8192, "intermediate_size": 29_568,
        "num_attention_heads": 64, "vocab_size": 152_064,
    });
    setup(llama(sizes), "h100")
}

#[test]
fn a_72b_model_leaves_two_h100s_little_room() {
    let plan = qwen_72b().on(2).plan();
    let gib = plan.memory(LOGGED, plan.kv_blocks(LOGGED).unwrap()).kv_cache_bytes as f64 / GIB;
    assert!((1.1..1.5).contains(&gib), "{gib} GiB, where vLLM has about 1.4");
}

#[test]
fn a_length_that_the_estimate_only_just_misses_gets_its_blocks() {
    let plan = qwen_72b().on(2).plan();
    let estimated = plan.kv_blocks(LOGGED).unwrap();
    assert!(estimated < 513);
    let blocks =
        [4096, 8192, 16_384].map(|length| plan.kv_blocks_in(&plan.layout(LOGGED), LOGGED, Some(length)).unwrap());
    assert_eq!(blocks, [estimated, 513, estimated]);
}

#[test]
fn the_reserve_grows_with_gpus_experts_layers_and_captured_sizes() {
    let reserve = |model, gpu, gpus| setup(model, gpu).on(gpus).plan().memory(LOGGED, 2).reserve;
    let [one, two, eight] = [1, 2, 8].map(|gpus| reserve("llama-3.1-8b", "h100", gpus));
    assert_eq!([one, two, eight].map(|reserve| reserve.communication_bytes >> 20), [0, 2200, 2200]);
    assert_eq!(one.expert_workspace_bytes, 0);
    // Eight experts for each of 8,192 tokens, in two buffers of 2,048 values of two bytes.
    assert_eq!(reserve("qwen3-30b-a3b", "h100", 1).expert_workspace_bytes, 512 << 20);
    assert!(reserve("llama-3.1-70b", "h100", 2).cuda_graph_bytes > 2 * two.cuda_graph_bytes);
    assert_eq!(reserve("llama-3.1-8b", "b200", 1).cuda_graph_bytes, one.cuda_graph_bytes / 51 * 83);
    assert_eq!(reserve("llama-3.1-8b", "mi300x", 1).cuda_graph_bytes, one.cuda_graph_bytes);
}

#[test]
fn the_host_keeps_one_copy_of_a_latent_cache_on_cuda_only() {
    let shares = |model, gpu| {
        let layout = setup(model, gpu).on(8).plan().layout(MEMORY);
        layout.host_block_bytes / layout.block_bytes
    };
    assert_eq!([shares("deepseek-v3", "h200"), shares("deepseek-v3", "mi300x")], [1, 8]);
    assert_eq!(shares("qwen3-30b-a3b", "h200"), 8);
    for gpu in Catalog::builtin().gpu_names() {
        assert_eq!(setup("llama-3.1-8b", gpu).plan().is_on_cuda(), !gpu.starts_with("mi"), "{gpu}");
    }
}

#[test]
fn blocks_are_what_weights_and_the_reserve_leave() {
    let plan = setup("llama-3.1-8b", "h100").plan();
    let sampling = 256.0 * 3.5 * (4.0 * 128_256.0 + 2.0 * 4096.0);
    // 51 batch sizes, of seven operations in each of 32 layers and five outside them.
    let graphs = 51.0 * (7.0 * 32.0 + 5.0) * 50.0 * 1024.0;
    let room = (79.19 * 0.9 - 0.72) * f64::from(1 << 30) - sampling - graphs - 2.0 * 8_030_261_248.0;
    assert_eq!(plan.kv_blocks(MEMORY), Ok((room / f64::from(16 << 17)) as u64));

    let memory = plan.explain(MEMORY, None, 0).unwrap().memory;
    assert_eq!(
        memory.weight_bytes + memory.reserved_bytes + memory.kv_cache_bytes + memory.unused_bytes,
        memory.gpu_bytes
    );
    assert_eq!(memory.kv_tokens, (memory.kv_blocks - 1) * 16);
    assert_eq!(plan.explain(MemorySettings { block_size: 32, ..MEMORY }, Some(11), 0).unwrap().memory.kv_tokens, 320);
}

#[test]
fn the_reserve_follows_the_higher_of_the_two_peaks() {
    let plan = setup("llama-3.1-8b", "rtx-4090").plan();
    let blocks = |max_num_batched_tokens, max_num_seqs| {
        plan.kv_blocks(MemorySettings { max_num_batched_tokens, max_num_seqs, ..MEMORY })
    };
    let usual = blocks(2048, 256).unwrap();
    assert_eq!(blocks(1024, 256), Ok(usual));
    assert!(blocks(2048, 512).unwrap() < usual && blocks(16_384, 256).unwrap() < usual);
    assert_eq!(blocks(16_384, 256), blocks(16_384, 300));
    assert_mentions(blocks(4096, 4096), &["lower `engine.max_num_seqs`"]);
}

#[test]
fn the_operations_weights_add_up_to_the_models() {
    let tied = llama(json!({"tie_word_embeddings": true}));
    for model in KINDS.map(Value::from).into_iter().chain([tied]) {
        let shown = setup(model, "b200").on(8).plan().explain(MEMORY, None, 0).unwrap();
        let read: u64 = shown.kernels.iter().map(|choice| choice.weight_bytes).sum();
        assert_eq!(read + shown.memory.tower_bytes, shown.memory.weight_bytes);
    }
}

#[test]
fn weights_and_kv_heads_are_split_until_each_gpu_has_one_head() {
    let qwen = |gpus| setup("qwen3-30b-a3b", "h100").on(gpus).memory();
    assert_eq!([1, 2, 4, 8].map(|gpus| qwen(gpus).kv_bytes_per_token >> 10), [96, 48, 24, 24]);
    let llama = |gpus| setup("llama-3.1-70b", "h100").on(gpus).memory().weight_bytes as f64;
    assert_close(llama(8) * 8.0, llama(1), 1e-3);
}

#[test]
fn a_latent_cache_is_whole_on_every_gpu() {
    for gpus in [1, 8] {
        assert_eq!(setup("deepseek-v3", "h200").on(gpus).plan().kv_bytes_per_token(), 61 * (512 + 64) * 2);
    }
}

#[test]
fn a_split_that_vllm_would_refuse_is_refused_with_those_that_work() {
    let key = "engine.tensor_parallel_size: ";
    setup("llama-3.1-8b", "h100").on(3).refused(&[key, "32 attention heads", "use one of 1, 2, 4, 8"]);
    setup("llama-3.1-8b", "h100").on(0).refused(&[key]);
    setup("llama-3.1-405b", "rtx-4090").on(16).refused(&[key, "several nodes"]);
    let odd = |changes| setup(llama(changes), "h100");
    odd(json!({"num_attention_heads": 48, "head_dim": 128})).on(6).refused(&[key, "8 KV heads"]);
    odd(json!({"intermediate_size": 14_338})).on(4).refused(&[key, "MLP columns", "use one of 1, 2"]);
}

#[test]
fn a_model_that_does_not_fit_is_told_what_would() {
    let blocks = |model, gpu, gpus| setup(model, gpu).on(gpus).plan().kv_blocks(MEMORY);
    assert_mentions(blocks("llama-3.1-70b", "l40s", 1), &["model: ", "131.4 GiB", "engine.quantization"]);
    assert!(blocks("llama-3.1-70b", "l40s", 2).is_err() && blocks("llama-3.1-70b", "l40s", 4).is_ok());
    assert_mentions(blocks("llama-3.1-70b", "h200", 1), &["raise `engine.gpu_memory_utilization`"]);
    assert_mentions(blocks("deepseek-v3", "h100", 8), &["help: choose a GPU with more memory"]);
}
