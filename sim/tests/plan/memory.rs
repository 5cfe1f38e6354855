//! Tensor parallelism, and what fits.

use crate::*;

#[test]
fn blocks_are_what_weights_and_the_reserve_leave() {
    let plan = setup("llama-3.1-8b", "h100").plan();
    let sampling = 256.0 * 3.5 * (4.0 * 128_256.0 + 2.0 * 4096.0);
    let room = (79.19 * 0.9 - 0.72) * f64::from(1 << 30) - sampling - 2.0 * 8_030_261_248.0;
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
    assert_eq!(blocks(16_384, 256), blocks(16_384, 16));
    assert_mentions(blocks(4096, 4096), &["lower `engine.max_num_seqs`"]);
}

#[test]
fn the_operations_weights_add_up_to_the_models() {
    let tied = llama(json!({"tie_word_embeddings": true}));
    for model in Catalog::builtin().model_names().map(Value::from).chain([tied]) {
        let shown = setup(model, "b200").on(8).plan().explain(MEMORY, None, 0).unwrap();
        assert_eq!(shown.kernels.iter().map(|choice| choice.weight_bytes).sum::<u64>(), shown.memory.weight_bytes);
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
    setup("llama-3.1-405b", "h100").on(16).refused(&[key, "several nodes"]);
    let odd = |changes| setup(llama(changes), "h100");
    odd(json!({"num_attention_heads": 48, "head_dim": 128})).on(6).refused(&[key, "8 KV heads"]);
    odd(json!({"intermediate_size": 14_338})).on(4).refused(&[key, "MLP columns", "use one of 1, 2"]);
}

#[test]
fn a_model_that_does_not_fit_is_told_what_would() {
    let blocks = |model, gpu, gpus| setup(model, gpu).on(gpus).plan().kv_blocks(MEMORY);
    assert_mentions(blocks("llama-3.1-70b", "l40s", 1), &["model: ", "131.4 GiB", "tensor_parallel_size: 4`"]);
    assert!(blocks("llama-3.1-70b", "l40s", 2).is_err() && blocks("llama-3.1-70b", "l40s", 4).is_ok());
    assert_mentions(blocks("llama-3.1-70b", "h200", 1), &["raise `engine.gpu_memory_utilization`"]);
    assert_mentions(blocks("deepseek-v3", "h100", 8), &["help: choose a GPU with more memory"]);
}
