//! Times the window stage on 200 million events: on the CPU path and, if there is a GPU, on CUDA.
//!
//!     cargo bench -p servesim-actors --bench window [-- --save FILE]
//!
//! `--save` writes the events for window_torch.py instead. Every fold is checked against the samples that it was given.

use std::error::Error;
use std::time::Instant;
use std::{env, fs, thread};

use cudarc::driver::{CudaStream, DriverError};
use servesim_actors::protocol::{Metric, TraceEvent};
use servesim_actors::window_device::cuda::{Kernel, Stage};
use servesim_actors::window_device::offload::Shape;
use servesim_actors::window_device::{BATCH, Device, DeviceLink, Fold, Layout, Windows};
use servesim_sim::{SimTime, Span};
use xxhash_rust::xxh3::xxh3_64;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// 240 MB, which is larger than any cache of a CPU core or a GPU.
const RESIDENT: usize = 10_000_000;
const PASSES: usize = 20;
const EVENTS: usize = RESIDENT * PASSES;
/// About as many events as an hour of production traffic gives.
const ONE_RUN: usize = 2_000_000;
const LAYOUT: Layout = Layout { bands: 1, replicas: 64, window: None, period: None };
const END: SimTime = SimTime(3_600 * Span::SECOND.0);

/// An hour of a busy fleet. A replica reports a stretch of up to 100 decode steps at once, each a little slower than
/// the last as its batch's context grows. Half the stretches end a request, with latencies from 16 ms to 33 s or, one
/// time in fifty, with errors.
fn fleet_hour(length: usize) -> Vec<TraceEvent> {
    let mut events = Vec::with_capacity(length);
    while events.len() < length {
        let index = events.len() as u64;
        let draw = |field: u64, bound: u64| xxh3_64(&(index << 8 | field).to_le_bytes()) % bound;
        let now = END.0 / length as u64 * index;
        let (replica, batch, steps) = (draw(0, LAYOUT.replicas as u64) as u16, 1 + draw(1, 16), 1 + draw(2, 100));
        let event = |metric, at, value, weight| TraceEvent { at, value, weight, replica, band: 0, metric };
        let gap = 6_000_000 + 400_000 * batch + draw(3, 2_000_000);
        events.extend((0..steps).map(|step| {
            // One more token of Llama-3.1-8B's context takes an H100 about 46 ns to read.
            event(Metric::Itl, now.saturating_sub((steps - step) * gap), gap + 46 * batch * step, batch as u32)
        }));
        if draw(4, 2) == 0 {
            events.extend([Metric::Ttft, Metric::Tpot, Metric::E2e, Metric::Queue].map(|metric| {
                let latency = (16_000_000 + draw(8 + metric as u64, 16_000_000)) << draw(16 + metric as u64, 11);
                event(metric, now, if draw(5, 50) == 0 { TraceEvent::ERROR } else { latency }, 1)
            }));
        }
    }
    events.truncate(length);
    events
}

/// The same events with their stretches broken up, as if every replica reported every step on its own.
fn interleaved(mut events: Vec<TraceEvent>) -> Vec<TraceEvent> {
    events.sort_by_key(|event| event.at);
    events
}

/// The shortest of three runs, in seconds.
fn best(mut work: impl FnMut() -> Outcome) -> Outcome<f64> {
    (0..3).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work()?;
        Ok(best.min(start.elapsed().as_secs_f64()))
    })
}

fn report(name: &str, events: usize, seconds: f64) {
    let rate = events as f64 / seconds;
    let gigabytes = rate * size_of::<TraceEvent>() as f64 / 1e9;
    println!("{name:<42}{:>9.3} ns/event{:>9.0} M events/s{gigabytes:>8.1} GB/s", 1e9 / rate, rate / 1e6);
}

fn samples_in(events: &[TraceEvent]) -> u64 {
    events.iter().filter(|event| event.value != TraceEvent::ERROR).map(|event| u64::from(event.weight)).sum()
}

fn counted(windows: &Windows) -> u64 {
    Metric::ALL.iter().map(|&metric| windows.latency(metric, None).count()).sum()
}

fn fold(events: &[TraceEvent], passes: usize) -> Windows {
    let mut fold = Fold::new(LAYOUT);
    (0..passes).for_each(|_| fold.add(events));
    fold.finish(END)
}

/// Each thread has a fold of its own, as simultaneous runs do.
fn on_cpu(order: &str, events: &[TraceEvent], threads: usize) -> Outcome {
    let samples = samples_in(events) * PASSES as u64;
    let seconds = best(|| {
        thread::scope(|scope| {
            let shares = events.chunks(events.len().div_ceil(threads));
            let folds: Vec<_> = shares.map(|share| scope.spawn(move || counted(&fold(share, PASSES)))).collect();
            assert_eq!(folds.into_iter().map(|fold| fold.join().unwrap()).sum::<u64>(), samples);
        });
        Ok(())
    })?;
    report(&format!("cpu, {order}, threads: {threads}"), EVENTS, seconds);
    Ok(())
}

/// All that a run pays: opening the device, filling batches, messages, and finishing.
fn through_actor(device: Device, events: &[TraceEvent], passes: usize) -> Outcome {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build()?;
    let expected = fold(events, passes);
    let seconds = best(|| {
        let link = DeviceLink::open(runtime.handle(), device, LAYOUT)?;
        let mut buffer = Vec::new();
        for batch in (0..passes).flat_map(|_| events.chunks(BATCH)) {
            buffer.extend_from_slice(batch);
            buffer = link.send(buffer);
        }
        assert!(link.finish(END)? == expected, "{device} differs from a plain fold");
        Ok(())
    })?;
    let total = events.len() * passes;
    report(&format!("{device}, through the actor, {} M events", total / 1_000_000), total, seconds);
    Ok(())
}

/// The time that the GPU takes to finish `repeats` calls of `start`.
fn on_gpu(stream: &CudaStream, repeats: usize, mut start: impl FnMut() -> Result<(), DriverError>) -> Outcome<f64> {
    best(|| {
        (0..repeats).try_for_each(|_| start())?;
        Ok(stream.context().synchronize()?)
    })
}

#[expect(unsafe_code, reason = "pinned memory has no safe allocator")]
fn on_cuda(mut kernel: Kernel, events: &[TraceEvent]) -> Outcome {
    let stream = kernel.stream().clone();
    println!("{}", stream.context().name()?);

    let resident = stream.clone_htod(events)?;
    let mut copy = stream.alloc_zeros::<TraceEvent>(RESIDENT)?;
    let copying = on_gpu(&stream, PASSES, || stream.memcpy_dtod(&resident, &mut copy))?;
    let folding = on_gpu(&stream, PASSES, || kernel.launch(&resident, RESIDENT))?;
    report("device copy, bytes read and written", 2 * EVENTS, copying);
    report("cuda, resident events", EVENTS, folding);
    println!("  {:.0}% of the copy bandwidth", 100.0 * copying / 2.0 / folding);

    // SAFETY: a copy from the GPU fills the buffer, and only copies read it.
    let mut pinned = unsafe { stream.context().alloc_pinned_with_flags::<TraceEvent>(RESIDENT, 0)? };
    let downloading = on_gpu(&stream, PASSES, || stream.memcpy_dtoh(&resident, &mut pinned))?;
    let uploading = on_gpu(&stream, PASSES, || stream.memcpy_htod(&pinned, &mut copy))?;
    let mut stages = [Stage::new(&kernel)?, Stage::new(&kernel)?];
    for (stage, batch) in stages.iter_mut().zip(events.chunks(Stage::EVENTS)) {
        stage.fill(0, batch)?;
    }
    let rounds = EVENTS.div_ceil(2 * Stage::EVENTS);
    let staged = 2 * rounds * Stage::EVENTS;
    let submit = || stages.iter_mut().try_for_each(|stage| stage.submit(&mut kernel, Stage::EVENTS));
    let streaming = on_gpu(&stream, rounds, submit)?;
    report("host to device, pinned", EVENTS, uploading);
    report("cuda, two pinned batches already filled", staged, streaming);
    println!("  {:.0}% of the host-to-device rate", 100.0 * (staged as f64 / streaming) / (EVENTS as f64 / uploading));

    const READS: usize = 10_000;
    // SAFETY: a copy from the GPU fills the buffer, and nothing reads it.
    let mut word = unsafe { stream.context().alloc_pinned_with_flags::<u64>(1, 0)? };
    let source = stream.alloc_zeros::<u64>(1)?;
    let reading =
        on_gpu(&stream, READS, || stream.memcpy_dtoh(&source, &mut word).and_then(|()| stream.synchronize()))?;
    report("device to host, pinned", EVENTS, downloading);
    println!("  {:.1} µs to read 8 bytes and wait for them", reading * 1e6 / READS as f64);
    Ok(())
}

/// Each event as three little-endian words, as it lies in memory.
fn save(events: &[TraceEvent], path: &str) -> Outcome {
    let words = events.iter().flat_map(|&TraceEvent { at, value, weight, replica, band, metric }| {
        [at, value, u64::from(weight) | u64::from(replica) << 32 | u64::from(band) << 48 | (metric as u64) << 56]
    });
    Ok(fs::write(path, words.flat_map(u64::to_le_bytes).collect::<Vec<u8>>())?)
}

fn main() -> Outcome {
    let (events, one_run) = (fleet_hour(RESIDENT), fleet_hour(ONE_RUN));
    if let Some(path) = env::args().skip_while(|argument| argument != "--save").nth(1) {
        return save(&events, &path);
    }
    on_cpu("stretches", &events, 1)?;
    on_cpu("stretches", &events, thread::available_parallelism()?.get())?;
    on_cpu("interleaved", &interleaved(events.clone()), 1)?;
    through_actor(Device::Cpu, &one_run, 1)?;
    through_actor(Device::Cpu, &events, PASSES)?;

    // Before any other use of CUDA, and with none in between, so that each run pays for its context as a user's does.
    if let Err(reason) = through_actor(Device::Cuda, &one_run, 1) {
        println!("no CUDA figures: {reason}");
        return if env::args().any(|argument| argument == "--require-cuda") { Err(reason) } else { Ok(()) };
    }
    through_actor(Device::Cuda, &events, PASSES)?;
    on_cuda(Kernel::load(Shape::new(LAYOUT, END)?)?, &events)
}
