//! Ctrl-C and SIGTERM end the program at once, whatever it waits for, and leave no file half written.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use servesim_sim::{Error, Result, files};

use crate::output;

/// As a shell reports death by SIGINT.
const INTERRUPTED: i32 = 130;

static STOP_NOTE: OnceLock<&str> = OnceLock::new();

pub fn say_when_stopped(note: &'static str) {
    STOP_NOTE.get_or_init(|| note);
}

/// Uses a thread of its own, because the others may all be busy with runs or blocked on a pipe.
pub fn watch() -> Result<()> {
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let signalled = runtime.block_on(async { listen() })?;
        std::thread::Builder::new().spawn(move || stop(runtime.block_on(signalled)))
    };
    start().map(drop).map_err(|cause| Error::new(format!("cannot watch for signals: {cause}")))
}

/// Listens from now on. The future gives the exit status for the first signal.
#[cfg(unix)]
fn listen() -> io::Result<impl Future<Output = i32>> {
    use tokio::signal::unix::{SignalKind, signal};
    const TERMINATED: i32 = 143;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => INTERRUPTED,
            _ = terminate.recv() => TERMINATED,
        }
    })
}

#[cfg(windows)]
fn listen() -> io::Result<impl Future<Output = i32>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        INTERRUPTED
    })
}

fn stop(status: i32) {
    files::abandon_writes();
    // The cursor may be at the end of a progress bar.
    if io::stderr().is_terminal() {
        output::note("");
    }
    STOP_NOTE.get().iter().for_each(output::note);
    output::note("error: interrupted");
    std::process::exit(status);
}
