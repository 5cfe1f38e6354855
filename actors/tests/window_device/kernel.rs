//! The CUDA kernel's own source, built by the system's C++ compiler and run behind the same host code as on a GPU.

#![cfg(unix)]
#![expect(unsafe_code, reason = "the kernel is called through its C interface")]

use std::process::Command;
use std::sync::{LazyLock, Mutex};

use libloading::Library;
use servesim_actors::protocol::TraceEvent;
use servesim_actors::window_device::offload::{Accelerator, Offload, Shape};
use servesim_actors::window_device::{Layout, Windows};
use servesim_sim::{Result, SimTime, Span};
use sha2::{Digest, Sha256};

use crate::cases::{Case, ONE_REPLICA, SECOND, gap};

type Launch = unsafe extern "C" fn(u32, u32, *const TraceEvent, u64, Shape, *mut u64);

static SHIM: LazyLock<Mutex<Library>> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let library = folder.path().join("kernel.so");
    let status = Command::new("c++")
        .args(["-std=c++17", "-O1", "-shared", "-fPIC", "-pthread", "tests/window_device/host_shim.cpp", "-o"])
        .arg(&library)
        .status();
    assert!(status.expect("this test needs a C++ compiler called c++").success());
    // SAFETY: the library has no initialisers.
    Mutex::new(unsafe { Library::new(library) }.unwrap())
});

struct HostKernel {
    blocks: u32,
    threads: u32,
    shape: Shape,
    counters: Vec<u64>,
}

impl Accelerator for HostKernel {
    fn add(&mut self, events: &[TraceEvent]) -> Result<()> {
        let (shim, counters) = (SHIM.lock().unwrap(), self.counters.as_mut_ptr());
        // SAFETY: `Launch` is the shim's signature, and the counters were allocated for the shape.
        unsafe {
            let launch = shim.get::<Launch>(b"launch").unwrap();
            launch(self.blocks, self.threads, events.as_ptr(), events.len() as u64, self.shape, counters);
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Vec<u64>> {
        Ok(self.counters.clone())
    }

    fn reset(&mut self, shape: Shape) -> Result<()> {
        (self.shape, self.counters) = (shape, vec![0; shape.counters()]);
        Ok(())
    }
}

fn through_kernel(case: &Case, blocks: u32, threads: u32, batch_length: usize) -> Result<Windows> {
    let open = |shape: Shape| Ok(HostKernel { blocks, threads, shape, counters: vec![0; shape.counters()] });
    let mut offload = Offload::new(case.layout, open)?;
    case.events.chunks(batch_length).try_for_each(|batch| offload.add(batch))?;
    offload.finish(case.end)
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_kernel_gives_what_the_cpu_gives() {
    for seed in 0..16 {
        let case = Case::random(seed, 3_000);
        let (blocks, threads) = [(1, 1), (1, 8), (3, 5), (7, 2)][seed as usize % 4];
        assert!(through_kernel(&case, blocks, threads, 701).unwrap() == case.on_cpu(), "seed {seed}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_kernel_counts_past_a_full_cache_and_with_idle_threads() {
    for (length, blocks, threads) in [(60_000, 1, 4), (2, 5, 3), (0, 1, 1)] {
        let case = Case::random(3, length);
        assert!(through_kernel(&case, blocks, threads, usize::MAX).unwrap() == case.on_cpu(), "{length} events");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_largest_events_carry_exactly() {
    let events = vec![gap(0, TraceEvent::ERROR - 1, u32::MAX); 20_000];
    let case = Case { layout: ONE_REPLICA, events, end: SimTime::ZERO };
    assert!(through_kernel(&case, 2, 4, usize::MAX).unwrap() == case.on_cpu());
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_counters_follow_a_requested_width_past_its_limit() {
    let events = [0, 300, 99_999, 100_000, 5].map(|seconds| gap(seconds * SECOND, seconds, 2)).to_vec();
    let case =
        Case { layout: Layout { window: Some(Span::SECOND), ..ONE_REPLICA }, events, end: SimTime(200_000 * SECOND) };
    assert!(through_kernel(&case, 1, 1, 1).unwrap() == case.on_cpu());
}

#[test]
#[ignore = "needs a C++ compiler"]
fn an_event_that_the_kernel_skips_is_an_error() {
    let events = vec![gap(0, 1, 2), TraceEvent { band: 1, ..gap(0, 1, 3) }];
    let error = through_kernel(&Case { layout: ONE_REPLICA, events, end: SimTime::ZERO }, 1, 1, 2).unwrap_err();
    assert!(error.problem().contains("sent 5 samples, but counted 2"), "{error}");
}

#[test]
fn a_grid_too_large_for_the_gpu_is_refused() {
    let events = vec![TraceEvent { replica: 60_000, ..gap(90_000 * SECOND, 1, 1) }];
    let case = Case { layout: Layout { window: Some(Span::SECOND), ..ONE_REPLICA }, events, end: SimTime::HORIZON };
    assert!(through_kernel(&case, 1, 1, 1).unwrap_err().problem().contains("8 GiB"));
}

#[test]
fn the_ptx_was_compiled_from_this_source() {
    let source = include_bytes!("../../src/window_device/fold.cu");
    let digest: String = Sha256::digest(source).iter().map(|byte| format!("{byte:02x}")).collect();
    let header = include_str!("../../src/window_device/fold.ptx").lines().next().unwrap();
    assert!(header.ends_with(&digest), "fold.ptx is stale: run actors/src/window_device/compile_ptx.py");
}
