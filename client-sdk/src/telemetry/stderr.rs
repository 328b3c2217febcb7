//! Standard error, written by a thread of its own.
//!
//! A write to a pipe that nobody reads blocks for ever. If the threads that serve requests wrote their own log lines, a
//! stuck log collector would stop them one by one.

use std::{
    ffi::c_int,
    io::{self, Write},
    sync::Once,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_WAITING_BYTES: usize = 4 * 1024 * 1024;
/// How long an exit waits for the last lines to be written.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { waiting: Vec::new(), is_writing: false, lost: 0, unreported: 0 });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    waiting: Vec<u8>,
    is_writing: bool,
    lost: u64,
    /// The lost lines that have not been reported in the log yet.
    unreported: u64,
}

/// Standard error that never blocks. Up to 4 MiB wait to be written, and lines past that are dropped and counted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stderr;

/// Returns the process's [`Stderr`]. The first call starts the thread that writes it, and makes an exit wait up to a
/// second for the last lines.
pub fn stderr() -> Stderr {
    #[allow(unsafe_code, reason = "the standard library has no way to run code at an exit")]
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> c_int;
    }
    static START: Once = Once::new();
    START.call_once(|| {
        thread::spawn(write_for_ever);
        // A program that fails leaves `main` early, and its last lines are the ones that say why.
        atexit(wait_until_written);
    });
    Stderr
}

impl Stderr {
    /// How many lines were dropped or could not be written.
    pub fn lost_lines() -> u64 {
        QUEUE.lock().lost
    }
}

impl Write for Stderr {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if text.is_empty() {
            return Ok(0);
        }
        let mut queue = QUEUE.lock();
        if queue.waiting.len() < MAX_WAITING_BYTES {
            queue.waiting.extend_from_slice(text);
            CHANGED.notify_all();
        } else {
            queue.lost += 1;
            queue.unreported += 1;
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_for_ever() {
    let mut queue = QUEUE.lock();
    loop {
        CHANGED.wait_while(&mut queue, |queue| queue.waiting.is_empty());
        let text = std::mem::take(&mut queue.waiting);
        let dropped = std::mem::take(&mut queue.unreported);
        queue.is_writing = true;
        let written = MutexGuard::unlocked(&mut queue, || {
            if dropped > 0 {
                tracing::warn!(lines = dropped, "log lines were lost: standard error is too slow");
            }
            io::stderr().write_all(&text)
        });
        if written.is_err() {
            queue.lost += text.iter().filter(|&&byte| byte == b'\n').count() as u64;
        }
        queue.is_writing = false;
        CHANGED.notify_all();
    }
}

extern "C" fn wait_until_written() {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.waiting.is_empty();
    CHANGED.wait_while_for(&mut QUEUE.lock(), is_busy, EXIT_TIMEOUT);
}
