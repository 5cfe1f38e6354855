//! The host actor around a back end, and the blocking link through which a runner's thread feeds it.

use std::fmt;
use std::str::FromStr;
use std::sync::mpsc;

use kameo::actor::{ActorRef, Spawn};
use kameo::error::SendError;
use kameo::message::{Context, Message};
use kameo::{Actor, mailbox};
use servesim_sim::SimTime;
use servesim_sim::{Error, Result};
use tokio::runtime::Handle;

use super::cuda::Gpu;
use super::fold::{Fold, Windows};
use super::layout::Layout;
use super::offload::Offload;
use crate::protocol::TraceEvent;

/// The events in a batch. Shorter batches wake the actor more often, and longer ones fall out of the cache.
pub const BATCH: usize = 16_384;
/// The batches that may wait in the mailbox before the runner blocks.
const MAILBOX: usize = 4;

/// Where events are folded. The result is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// The CPU, which folds events faster than a simulation emits them. It never loads the GPU's driver.
    #[default]
    Auto,
    Cpu,
    Cuda,
}

impl Device {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::Auto, Self::Cpu, Self::Cuda]
            .into_iter()
            .find(|device| device.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::new(format!("there is no device called {name:?}")).remedy("use auto, cpu or cuda"))
    }
}

enum Backend {
    Cpu(Fold),
    Cuda(Box<Offload<Gpu>>),
}

impl Backend {
    fn open(device: Device, layout: Layout) -> Result<Self> {
        match device {
            Device::Auto | Device::Cpu => Ok(Self::Cpu(Fold::new(layout))),
            Device::Cuda => Ok(Self::Cuda(Box::new(Offload::new(layout, Gpu::open)?))),
        }
    }

    fn add(&mut self, events: &[TraceEvent]) -> Result<()> {
        match self {
            Self::Cpu(fold) => fold.add(events),
            Self::Cuda(offload) => offload.add(events)?,
        }
        Ok(())
    }

    fn finish(self, end: SimTime) -> Result<Windows> {
        match self {
            Self::Cpu(fold) => Ok(fold.finish(end)),
            Self::Cuda(offload) => offload.finish(end),
        }
    }
}

/// Owns one run's back end. It stops when its [`DeviceLink`] is gone.
#[derive(Actor)]
pub struct WindowDevice {
    /// The first failure replaces the back end, and is returned at [`Finish`].
    backend: Result<Backend>,
    spent: mpsc::Sender<Vec<TraceEvent>>,
}

struct Batch(Vec<TraceEvent>);

struct Finish(SimTime);

impl Message<Batch> for WindowDevice {
    type Reply = ();

    async fn handle(&mut self, Batch(mut events): Batch, _: &mut Context<Self, ()>) {
        if let Ok(backend) = &mut self.backend
            && let Err(failure) = backend.add(&events)
        {
            self.backend = Err(failure);
        }
        events.clear();
        // A link that is gone needs no buffer.
        self.spent.send(events).ok();
    }
}

impl Message<Finish> for WindowDevice {
    type Reply = Result<Windows>;

    async fn handle(&mut self, Finish(end): Finish, _: &mut Context<Self, Self::Reply>) -> Self::Reply {
        std::mem::replace(&mut self.backend, Err(stopped()))?.finish(end)
    }
}

fn stopped() -> Error {
    Error::new("the window device stopped before the run's end")
}

/// A runner's handle on its [`WindowDevice`]. Its calls block, so they belong on a thread outside async code.
pub struct DeviceLink {
    actor: ActorRef<WindowDevice>,
    spent: mpsc::Receiver<Vec<TraceEvent>>,
}

impl DeviceLink {
    /// Starts the actor on `runtime`, which some other thread must be driving.
    pub fn open(runtime: &Handle, device: Device, layout: Layout) -> Result<Self> {
        let backend = Backend::open(device, layout)?;
        let (give_back, spent) = mpsc::channel();
        let _entered = runtime.enter();
        let actor = WindowDevice { backend: Ok(backend), spent: give_back };
        Ok(Self { actor: WindowDevice::spawn_with_mailbox(actor, mailbox::bounded(MAILBOX)), spent })
    }

    /// Hands over a batch, waiting only if the mailbox is full, and returns an empty buffer for the next.
    #[must_use]
    pub fn send(&self, batch: Vec<TraceEvent>) -> Vec<TraceEvent> {
        // This fails only once the actor has stopped, which `finish` reports.
        self.actor.tell(Batch(batch)).blocking_send().ok();
        // A batch is sent between two instants, and so is a little over its size.
        self.spent.try_recv().unwrap_or_else(|_| Vec::with_capacity(BATCH + BATCH / 4))
    }

    /// Waits for every batch to be folded. No event may be later than `end`.
    pub fn finish(self, end: SimTime) -> Result<Windows> {
        self.actor.ask(Finish(end)).blocking_send().map_err(|failure| match failure {
            SendError::HandlerError(failure) => failure,
            _ => stopped(),
        })
    }
}
