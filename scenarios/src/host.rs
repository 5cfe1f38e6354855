//! What all runners share, and the ways in which a task can run a scenario.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use servesim_actors::protocol::Observer;
use servesim_actors::window_device::{Device, DeviceLink, Layout};
use servesim_sim::{Error, Fingerprint, Result};
use tokio::runtime::Handle;

use crate::simulation::{combine, simulate};
use crate::traffic::{Feed, ReadMode, Recordings, Stall, Volume};
use crate::{Allowance, Hopeless, Question, Run, Scenario, Sensitivity, outlook};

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
    pub(crate) fn new(runtime: Handle, device: Device) -> Self {
        let interrupted = Arc::new(AtomicBool::new(false));
        let recordings = Recordings::new(Arc::clone(&interrupted));
        Self { runtime, device, interrupted, progress: Progress::default(), recordings }
    }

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
