//! The host actors that run simulations: a pool of runners, each working on one task at a time.
//!
//! A task that fails, even by a panic, fails alone. Results come back in the order of the tasks, so the number of
//! threads changes no output.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use kameo::Actor;
use kameo::actor::{ActorRef, Spawn};
use kameo::mailbox;
use kameo::message::{Context, Message};
use servesim_actors::protocol::Observer;
use servesim_actors::window_device::{Device, DeviceLink, Layout};
use servesim_sim::{Error, Fingerprint, Result};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::simulation::{combine, simulate};
use crate::traffic::{Feed, ReadMode, Recordings, Stall, Volume};
use crate::{Allowance, Hopeless, Question, Run, Scenario, Sensitivity, outlook};

const SOUND: &str = "nothing panics while it has this lock";

/// How far the work has come, for a progress bar.
#[derive(Debug, Default)]
pub struct Progress {
    /// Requests that have ended, over all runs.
    pub requests: AtomicU64,
    /// The value that `requests` will have when the latest run ends. 0 if that is unknown.
    pub expected_requests: AtomicU64,
    pub tasks: AtomicU64,
    pub expected_tasks: AtomicU64,
}

impl Progress {
    pub(crate) fn begin_run(&self, requests: Option<u64>) {
        self.expected_requests.store(requests.map_or(0, |requests| self.requests.load(Relaxed) + requests), Relaxed);
    }

    pub(crate) fn advance(&self, requests: u64) {
        self.requests.fetch_add(requests, Relaxed);
    }
}

/// What a task can use on its runner: the window device, the trace cache, progress and interruption.
pub struct Host {
    runtime: Handle,
    device: Device,
    interrupted: Arc<AtomicBool>,
    progress: Progress,
    recordings: Recordings,
}

impl Host {
    /// Simulates a scenario. Each trace is read only once for all the runs on this host. If the run is too short to
    /// show whether the fleet keeps up, a probe finds out. Near saturation, a second run with slower steps measures the
    /// [`Sensitivity`].
    pub fn run(&self, scenario: &Arc<Scenario>) -> Result<Run> {
        self.run_fully(scenario, ReadMode::Whole, Vec::new())
    }

    /// Like [`run`](Self::run), for a single run: traces are streamed if possible, and the observers see everything
    /// once.
    pub fn run_alone(&self, scenario: &Arc<Scenario>, observers: Vec<Box<dyn Observer>>) -> Result<Run> {
        if !observers.is_empty() {
            // Observers cannot undo their output, so first find the traces that would force the run to start again.
            self.read_traces(scenario, ReadMode::Streamed)?;
        }
        self.run_fully(scenario, ReadMode::Streamed, observers)
    }

    /// Simulates once, with no probe and no second run for the sensitivity.
    pub fn run_once(&self, scenario: &Arc<Scenario>, observers: Vec<Box<dyn Observer>>) -> Result<Run> {
        self.simulate_whole(scenario, ReadMode::Whole, observers)
    }

    /// Like [`run_once`](Self::run_once), but gives up as soon as the fleet is overloaded or an allowance is exceeded.
    pub fn attempt(&self, scenario: &Arc<Scenario>, allowances: &[Allowance]) -> Result<Result<Run, Hopeless>> {
        self.simulate(scenario, ReadMode::Whole, Vec::new(), Some(allowances))
    }

    /// Completes a run's outlook, by letting its load go on for as long as `question` needs.
    pub fn look_ahead(&self, run: &mut Run, question: Question) -> Result<()> {
        let complete = || outlook::complete(run.outlook.clone(), &run.scenario, self, question);
        run.outlook = self.retrying(&run.scenario, complete)?;
        Ok(())
    }

    /// What [`Run::fingerprint`] will be.
    pub fn fingerprint(&self, scenario: &Scenario) -> Result<Fingerprint> {
        Ok(combine([scenario.fingerprint(), self.read_traces(scenario, ReadMode::Whole)?]))
    }

    /// What each workload asks for, which says how large an [`Allowance`] must be.
    pub fn volumes(&self, scenario: &Scenario) -> Result<Vec<Option<Volume>>> {
        self.retrying(scenario, || {
            let volume = |(position, workload): (usize, &crate::Workload)| {
                Feed::open(scenario, position, &self.recordings, ReadMode::Whole, None)?
                    .volume(workload.client.closed_loop)
            };
            scenario.workloads.iter().enumerate().map(volume).collect()
        })
    }

    /// The lengths of the first `most` answers of every workload, after the engine's length limits are applied.
    pub fn answers(&self, scenario: &Scenario, most: usize) -> Result<Vec<Vec<u32>>> {
        self.retrying(scenario, || {
            let answers = |(position, workload): (usize, &crate::Workload)| {
                Feed::open(scenario, position, &self.recordings, ReadMode::Whole, None)?.answers(
                    workload.client.closed_loop,
                    &scenario.serve.engine,
                    most,
                )
            };
            scenario.workloads.iter().enumerate().map(answers).collect()
        })
    }

    pub fn recordings(&self) -> &Recordings {
        &self.recordings
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Makes every run on this host end soon with [`Error::interrupted`].
    pub fn interrupt(&self) {
        self.interrupted.store(true, Relaxed);
    }

    pub fn check_interrupt(&self) -> Result<()> {
        if self.interrupted.load(Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub(crate) fn open_device(&self, layout: Layout) -> Result<DeviceLink> {
        DeviceLink::open(&self.runtime, self.device, layout)
    }

    fn run_fully(&self, scenario: &Arc<Scenario>, mode: ReadMode, observers: Vec<Box<dyn Observer>>) -> Result<Run> {
        let mut run = self.simulate_whole(scenario, mode, observers)?;
        self.look_ahead(&mut run, Question::KeepsUp)?;
        if scenario.spec.timing.linear.is_none() && run.looks_saturated() {
            let slower = Arc::new(Scenario::clone(scenario).with_slower_steps(Sensitivity::SLOWDOWN));
            run.sensitivity = Some(Sensitivity::between(&run, &self.simulate_whole(&slower, mode, Vec::new())?));
        }
        Ok(run)
    }

    fn simulate_whole(
        &self,
        scenario: &Arc<Scenario>,
        mode: ReadMode,
        observers: Vec<Box<dyn Observer>>,
    ) -> Result<Run> {
        Ok(self.simulate(scenario, mode, observers, None)?.expect("a run without allowances never gives up"))
    }

    fn simulate(
        &self,
        scenario: &Arc<Scenario>,
        mode: ReadMode,
        mut observers: Vec<Box<dyn Observer>>,
        allowances: Option<&[Allowance]>,
    ) -> Result<Result<Run, Hopeless>> {
        self.retrying(scenario, || simulate(scenario, self, mode, std::mem::take(&mut observers), allowances))
    }

    fn read_traces(&self, scenario: &Scenario, mode: ReadMode) -> Result<Fingerprint> {
        self.retrying(scenario, || {
            let mut facts = Vec::new();
            for position in 0..scenario.workloads.len() {
                facts.extend(Feed::open(scenario, position, &self.recordings, mode, None)?.read_traces()?);
            }
            Ok(combine(facts.iter().map(|trace| trace.fingerprint)))
        })
    }

    /// Starts again whenever a streamed trace turns out to need reading whole.
    fn retrying<T>(&self, scenario: &Scenario, mut work: impl FnMut() -> Result<T, Stall>) -> Result<T> {
        loop {
            match work() {
                Ok(done) => return Ok(done),
                Err(Stall::NeedsRecording(source)) => drop(self.recordings.get(&source)?),
                Err(Stall::Failed(error)) if error.blamed_key().is_some() => {
                    return Err(scenario.document.locate(error));
                }
                Err(Stall::Failed(error)) => return Err(error),
            }
        }
    }
}

#[derive(Actor)]
struct Runner {
    host: Arc<Host>,
}

type Work<R> = dyn FnOnce(&Host) -> Result<R> + Send;

struct Task<R>(Box<Work<R>>);

impl<R: Send + 'static> Message<Task<R>> for Runner {
    type Reply = Result<R>;

    async fn handle(&mut self, Task(work): Task<R>, _: &mut Context<Self, Self::Reply>) -> Result<R> {
        self.host.check_interrupt()?;
        let host = Arc::clone(&self.host);
        let done = tokio::task::spawn_blocking(move || work(&host)).await;
        self.host.progress.tasks.fetch_add(1, Relaxed);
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
        let interrupted = Arc::new(AtomicBool::new(false));
        let recordings = Recordings::new(Arc::clone(&interrupted));
        let host = Arc::new(Host {
            runtime: runtime.handle().clone(),
            device,
            interrupted,
            progress: Progress::default(),
            recordings,
        });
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
        let items: Vec<_> = items.into_iter().enumerate().collect();
        self.host.progress.expected_tasks.fetch_add(items.len() as u64, Relaxed);
        let lanes = self.threads.min(items.len());
        let (items, work) = (Arc::new(Mutex::new(items.into_iter())), Arc::new(work));
        let mut feeders = JoinSet::new();
        for _ in 0..lanes {
            let (idle, items, work) = (Arc::clone(&self.idle), Arc::clone(&items), Arc::clone(&work));
            let feeder = async move {
                let (items, runners) = (|| items.lock().expect(SOUND), || idle.runners.lock().expect(SOUND));
                let mut results = Vec::new();
                while { items().len() } > 0 {
                    let _permit = idle.permits.acquire().await.expect("the semaphore is never closed");
                    let Some((position, item)) = items().next() else { break };
                    let (runner, work) = (runners().pop().expect("a permit stands for a runner"), Arc::clone(&work));
                    let reply = runner.ask(Task(Box::new(move |host| work(host, item)))).await;
                    runners().push(runner);
                    results.push((position, reply.map_err(|failure| failure.err().unwrap_or_else(Error::interrupted))));
                }
                results
            };
            feeders.spawn_on(feeder, self.runtime.handle());
        }
        let mut results: Vec<_> = self.runtime.block_on(feeders.join_all()).into_iter().flatten().collect();
        results.sort_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
