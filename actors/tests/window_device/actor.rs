use servesim_actors::protocol::TraceEvent;
use servesim_actors::window_device::{Device, DeviceLink, Layout, Windows};
use servesim_sim::{Result, SimTime};
use tokio::runtime::{Builder, Runtime};

use crate::cases::{Case, ONE_REPLICA, gap};

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).build().unwrap()
}

fn through_actor(case: &Case, device: Device, batch_length: usize) -> Result<Windows> {
    let runtime = runtime();
    let link = DeviceLink::open(runtime.handle(), device, case.layout)?;
    let mut buffer = Vec::new();
    for batch in case.events.chunks(batch_length) {
        buffer.extend_from_slice(batch);
        buffer = link.send(buffer);
    }
    link.finish(case.end)
}

#[test]
fn the_actor_gives_what_a_fold_gives() {
    for (seed, device) in [Device::Auto, Device::Cpu].into_iter().enumerate() {
        let case = Case::random(seed as u64, 2_000);
        assert!(through_actor(&case, device, 17).unwrap() == case.on_cpu(), "{device}");
    }
}

#[test]
fn cuda_works_or_says_what_to_use_instead() {
    let case = Case::random(0, 100);
    match through_actor(&case, Device::Cuda, 100) {
        Ok(windows) => assert!(windows == case.on_cpu()),
        Err(error) => {
            assert!(error.to_string().contains("--device cuda needs an NVIDIA"), "{error}");
            assert!(error.to_string().contains("--device cpu"), "{error}");
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_gpu_gives_what_the_cpu_gives() {
    // The long runs reuse both stages, and launch as many blocks as the GPU can run at once.
    let runs = (0..24).map(|seed| (seed, 5_000, 1_000)).chain((0..6).map(|seed| (seed, 2_500_000, 700_001)));
    for (seed, length, batch_length) in runs {
        let case = Case::random(seed, length);
        assert!(through_actor(&case, Device::Cuda, batch_length).unwrap() == case.on_cpu(), "seed {seed} of {length}");
    }
}

#[test]
fn a_broken_back_end_surfaces_in_finish() {
    let events = vec![TraceEvent { band: 9, ..gap(0, 1, 1) }; 50];
    let error = through_actor(&Case { layout: ONE_REPLICA, events, end: SimTime::ZERO }, Device::Cpu, 1).unwrap_err();
    assert!(error.problem().contains("window device stopped"), "{error}");
}

#[test]
fn dropping_the_link_stops_the_actor() {
    let runtime = runtime();
    let link = DeviceLink::open(runtime.handle(), Device::Cpu, Layout { replicas: 8, ..ONE_REPLICA }).unwrap();
    assert!(link.send(vec![gap(0, 1, 1)]).is_empty());
    let running = || runtime.metrics().num_alive_tasks() > 0;
    assert!(running());
    drop(link);
    let stopped = (0..60_000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        !running()
    });
    assert!(stopped);
}

#[test]
fn device_names_read_back_in_any_case() {
    for device in [Device::Auto, Device::Cpu, Device::Cuda] {
        assert_eq!(device.to_string().to_uppercase().parse(), Ok(device));
    }
    assert!("gpu".parse::<Device>().unwrap_err().to_string().contains("auto, cpu or cuda"));
}
