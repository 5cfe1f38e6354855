//! The host actors that run simulations: a pool of runners, each working on one task at a time.
//!
//! A task that fails, even by a panic, fails alone. Results come back in the order of the tasks, so the number of
//! threads changes no output.

use std::any::Any;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use kameo::Actor;
use kameo::actor::{ActorRef, Spawn};
use kameo::mailbox;
use kameo::message::{Context, Message};
use servesim_actors::protocol::Observer;
use servesim_actors::window_device::Device;
use servesim_sim::{Error, Result};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::{Host, Run, Scenario};

const SOUND: &str = "nothing panics while it has this lock";

#[derive(Actor)]
struct Runner {
    host: Arc<Host>,
}

/// A task's result. Hiding its type lets all kinds of task share one copy of the async code, which is slow to compile.
type Output = Box<dyn Any + Send>;
type Work = dyn FnOnce(&Host) -> Result<Output> + Send;

struct Task(Box<Work>);

impl Message<Task> for Runner {
    type Reply = Result<Output>;

    async fn handle(&mut self, Task(work): Task, _: &mut Context<Self, Self::Reply>) -> Self::Reply {
        self.host.check_interrupt()?;
        let host = Arc::clone(&self.host);
        let done = tokio::task::spawn_blocking(move || work(&host)).await;
        self.host.progress().tasks.fetch_add(1, Relaxed);
        done.map_err(|panic| {
            Error::new(format!("servesim has a bug: {panic}")).remedy("please report this bug, with the scenario")
        })?
    }
}

/// The runners that have no task, and a permit for each.
struct Idle {
    runners: Mutex<Vec<ActorRef<Runner>>>,
    permits: Semaphore,
}

pub struct Runners {
    threads: usize,
    idle: Arc<Idle>,
    host: Arc<Host>,
    runtime: Runtime,
}

impl Runners {
    /// With no number of `threads`, one for each core. Call this and the methods below from outside async code.
    pub fn new(threads: Option<NonZeroUsize>, device: Device) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = threads.map_or(cores, NonZeroUsize::get);
        // These threads only pass messages and fold windows; the simulations block threads of their own.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads.min(cores).div_ceil(2))
            .enable_all()
            .build()
            .map_err(|cause| {
                Error::new(format!("cannot start threads: {cause}")).remedy("ask for fewer with --threads")
            })?;
        let host = Arc::new(Host::new(runtime.handle().clone(), device));
        let runners = {
            let _entered = runtime.enter();
            (0..threads)
                .map(|_| Runner::spawn_with_mailbox(Runner { host: Arc::clone(&host) }, mailbox::bounded(1)))
                .collect()
        };
        let idle = Arc::new(Idle { runners: Mutex::new(runners), permits: Semaphore::new(threads) });
        Ok(Self { threads, idle, host, runtime })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.host
    }

    pub fn runtime(&self) -> &Handle {
        self.runtime.handle()
    }

    /// Simulates one scenario: [`Host::run_alone`] on a runner.
    pub fn run(&self, scenario: Scenario, observers: Vec<Box<dyn Observer>>) -> Result<Run> {
        let mut runs = self
            .map([(Arc::new(scenario), observers)], |host, (scenario, observers)| host.run_alone(&scenario, observers));
        runs.pop().expect("one task has one result")
    }

    /// Does `work` for every item, each on the next runner to be free. Calls from several threads take turns.
    pub fn map<T, R, W>(&self, items: impl IntoIterator<Item = T>, work: W) -> Vec<Result<R>>
    where
        T: Send + 'static,
        R: Send + 'static,
        W: Fn(&Host, T) -> Result<R> + Send + Sync + 'static,
    {
        let work = Arc::new(work);
        let task = |item| {
            let work = Arc::clone(&work);
            Task(Box::new(move |host| Ok(Box::new(work(host, item)?))))
        };
        let typed = |output: Output| *output.downcast().expect("each task has returned an `R`");
        self.run_tasks(items.into_iter().map(task).collect()).into_iter().map(|output| output.map(typed)).collect()
    }

    fn run_tasks(&self, tasks: Vec<Task>) -> Vec<Result<Output>> {
        self.host.progress().expected_tasks.fetch_add(tasks.len() as u64, Relaxed);
        let lanes = self.threads.min(tasks.len());
        let (tasks, mut feeders) = (Arc::new(Mutex::new(tasks.into_iter().enumerate())), JoinSet::new());
        for _ in 0..lanes {
            let (idle, tasks) = (Arc::clone(&self.idle), Arc::clone(&tasks));
            let feeder = async move {
                let (tasks, runners) = (|| tasks.lock().expect(SOUND), || idle.runners.lock().expect(SOUND));
                let mut results = Vec::new();
                while { tasks().len() } > 0 {
                    let _permit = idle.permits.acquire().await.expect("the semaphore is never closed");
                    let Some((position, task)) = tasks().next() else { break };
                    let runner = runners().pop().expect("a permit stands for a runner");
                    let reply = runner.ask(task).await;
                    runners().push(runner);
                    results.push((position, reply.map_err(|failure| failure.err().unwrap_or_else(Error::interrupted))));
                }
                results
            };
            feeders.spawn_on(feeder, self.runtime.handle());
        }
        let mut results: Vec<_> = self.runtime.block_on(feeders.join_all()).into_iter().flatten().collect();
        results.sort_unstable_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
