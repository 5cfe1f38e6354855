//! The CUDA driver's side of the GPU back end: loading the kernel, moving events to it, and reading its counters.
//!
//! Uploads and launches run on separate streams. cudarc orders them, by recording an event at each use of a buffer and
//! waiting for it at the next. The driver is found at run time, so the binary needs none until [`Kernel::load`].

#![expect(unsafe_code, reason = "loading a driver, pinning memory and launching a kernel have no safe form")]

use std::mem::offset_of;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DeviceRepr, DriverError, LaunchConfig, PinnedHostSlice,
    PushKernelArg, ValidAsZeroBits, sys,
};
use cudarc::nvrtc::Ptx;
use servesim_sim::{Error, Result};

use super::offload::{Accelerator, Shape};
use crate::protocol::TraceEvent;

const PTX: &str = include_str!("fold.ptx");
/// The kernel's launch bound.
const THREADS: u32 = 512;
/// A block clears and flushes 4,096 slots of shared memory, which is not worth doing for fewer events than that.
const FEWEST_BLOCK_EVENTS: usize = 4_096;

const _: () = assert!(size_of::<TraceEvent>() == 24 && offset_of!(TraceEvent, metric) == 23, "fold.cu must follow");

// SAFETY: both are `repr(C)`, contain no pointer and no padding, and have a twin in fold.cu.
unsafe impl DeviceRepr for TraceEvent {}
unsafe impl DeviceRepr for Shape {}
// SAFETY: the only field that is not an integer is the metric, whose first variant is zero.
unsafe impl ValidAsZeroBits for TraceEvent {}

fn failed(cause: DriverError) -> Error {
    let cause = cause.error_string().map_or_else(|_| format!("{:?}", cause.0), |text| text.to_string_lossy().into());
    Error::new(format!("CUDA failed: {cause}"))
        .remedy("--device cuda needs an NVIDIA GPU and driver 530 or later; --device cpu gives the same results")
}

/// The kernel, loaded on the first visible GPU, and the counters that it adds to.
pub struct Kernel {
    stream: Arc<CudaStream>,
    function: CudaFunction,
    /// The most blocks that the GPU runs at once. More would only flush their shared memory more often.
    most_blocks: u32,
    shape: Shape,
    counters: CudaSlice<u64>,
}

impl Kernel {
    pub fn load(shape: Shape) -> Result<Self> {
        // SAFETY: this runs the driver's initialisers, as any use of CUDA does. Without the check, cudarc panics.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::new("--device cuda needs an NVIDIA driver, and none is installed")
                .remedy("use --device cpu, which gives the same results"));
        }
        Self::load_with_driver(shape).map_err(failed)
    }

    fn load_with_driver(shape: Shape) -> Result<Self, DriverError> {
        let context = CudaContext::new(0)?;
        let stream = context.new_stream()?;
        let function = context.load_module(Ptx::from_src(PTX))?.load_function("fold")?;
        let processors = context.attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let most_blocks =
            processors as u32 * function.occupancy_max_active_blocks_per_multiprocessor(THREADS, 0, None)?;
        let counters = stream.alloc_zeros(shape.counters())?;
        Ok(Self { stream, function, most_blocks, shape, counters })
    }

    /// The stream on which the kernel runs.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Starts counting the first `count` of `events`.
    pub fn launch(&mut self, events: &CudaSlice<TraceEvent>, count: usize) -> Result<(), DriverError> {
        assert!(count <= events.len());
        let blocks = (count / FEWEST_BLOCK_EVENTS).min(self.most_blocks as usize).max(1) as u32;
        let config = LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 };
        let count = count as u64;
        let mut launch = self.stream.launch_builder(&self.function);
        launch.arg(events).arg(&count).arg(&self.shape).arg(&mut self.counters);
        // SAFETY: these are the parameters of `fold`. It reads `count` events, and writes only within `shape`, for
        // which the counters were allocated.
        unsafe { launch.launch(config) }.map(drop)
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // An abandoned run must not unload a kernel that is still running. A failure can no longer be reported.
        self.stream.synchronize().ok();
    }
}

/// A pinned buffer of events, which the GPU can copy while the host does something else, and its twin on the GPU.
pub struct Stage {
    upload: Arc<CudaStream>,
    host: PinnedHostSlice<TraceEvent>,
    device: CudaSlice<TraceEvent>,
}

impl Stage {
    /// Events in a stage: 12 MiB, so that a copy takes far longer than the calls that start it.
    pub const EVENTS: usize = 1 << 19;

    pub fn new(kernel: &Kernel) -> Result<Self, DriverError> {
        let context = kernel.stream.context();
        let upload = context.new_stream()?;
        // SAFETY: the memory comes unset, and is filled with zeros, which are valid events, before anything reads it.
        let host = unsafe {
            let mut host = context.alloc_pinned::<TraceEvent>(Self::EVENTS)?;
            host.as_mut_ptr()?.write_bytes(0, Self::EVENTS);
            host
        };
        Ok(Self { device: upload.alloc_zeros(Self::EVENTS)?, upload, host })
    }

    /// Writes `events` from `offset` on, once the last upload has left the buffer.
    pub fn fill(&mut self, offset: usize, events: &[TraceEvent]) -> Result<(), DriverError> {
        self.host.as_mut_slice()?[offset..][..events.len()].copy_from_slice(events);
        Ok(())
    }

    /// Starts the upload, and after it the counting of the first `count` events.
    pub fn submit(&mut self, kernel: &mut Kernel, count: usize) -> Result<(), DriverError> {
        // Always the whole buffer: cudarc tracks a copy from pinned memory only if it is not from a slice of it.
        self.upload.memcpy_htod(&self.host, &mut self.device)?;
        kernel.launch(&self.device, count)
    }
}

/// The kernel behind two stages: one fills while the other is copied and counted.
pub struct Gpu {
    kernel: Kernel,
    /// The one being filled comes first.
    stages: [Stage; 2],
    filled: usize,
}

impl Gpu {
    pub fn open(shape: Shape) -> Result<Self> {
        let kernel = Kernel::load(shape)?;
        let stages = [Stage::new(&kernel).map_err(failed)?, Stage::new(&kernel).map_err(failed)?];
        Ok(Self { kernel, stages, filled: 0 })
    }

    fn submit(&mut self) -> Result<()> {
        self.stages[0].submit(&mut self.kernel, self.filled).map_err(failed)?;
        self.stages.swap(0, 1);
        self.filled = 0;
        Ok(())
    }
}

impl Accelerator for Gpu {
    fn add(&mut self, mut events: &[TraceEvent]) -> Result<()> {
        while !events.is_empty() {
            if self.filled == Stage::EVENTS {
                self.submit()?;
            }
            let (now, later) = events.split_at(events.len().min(Stage::EVENTS - self.filled));
            self.stages[0].fill(self.filled, now).map_err(failed)?;
            self.filled += now.len();
            events = later;
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Vec<u64>> {
        self.submit()?;
        let Kernel { stream, counters, .. } = &self.kernel;
        let counters = stream.clone_dtoh(counters).map_err(failed)?;
        stream.synchronize().map_err(failed)?;
        Ok(counters)
    }

    fn reset(&mut self, shape: Shape) -> Result<()> {
        self.kernel.counters = self.kernel.stream.alloc_zeros(shape.counters()).map_err(failed)?;
        self.kernel.shape = shape;
        Ok(())
    }
}
