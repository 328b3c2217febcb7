//! The signals that `muster run` receives. Two ask it to stop, and the rest are the program's.

use std::{fs, future::poll_fn, io, task::Poll};

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::program::Program;

const STOPPING: [Signal; 2] = [Signal::TERM, Signal::INT];
const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::ALARM, Signal::WINCH];
/// A terminal sends these to the program itself.
const FROM_TERMINAL: [Signal; 3] = [Signal::INT, Signal::QUIT, Signal::WINCH];

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub(super) fn listen() -> io::Result<Self> {
        // A handler would undo `nohup`, for the program too.
        let is_wanted = |signal: &Signal| *signal != Signal::HUP || !is_ignored(*signal);
        let wanted = STOPPING.into_iter().chain(PASSED_ON).filter(is_wanted);
        let listen = |it: Signal| Ok((it, unix::signal(SignalKind::from_raw(it.as_raw()))?));
        wanted.map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// Passes signals on to the program, until one asks to stop.
    pub(super) async fn until_stop(&mut self, program: Option<&Program>) -> Signal {
        loop {
            match (self.next().await, program) {
                (signal, Some(it)) if it.shares_terminal && FROM_TERMINAL.contains(&signal) => {}
                (signal, _) if STOPPING.contains(&signal) => return signal,
                (signal, Some(program)) => program.signal(signal),
                (_, None) => {}
            }
        }
    }

    async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut all = self.0.iter_mut();
            let came =
                all.find_map(|(it, stream)| stream.poll_recv(context).is_ready().then_some(*it));
            came.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Known only on Linux.
fn is_ignored(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| (mask >> (signal.as_raw() - 1)) & 1 == 1)
}

/// Reads a name such as `HUP` or `SIGUSR1`.
pub(super) fn parse(text: &str) -> Result<Signal, &'static str> {
    match text.to_uppercase().trim_start_matches("SIG") {
        "HUP" => Ok(Signal::HUP),
        "USR1" => Ok(Signal::USR1),
        "USR2" => Ok(Signal::USR2),
        _ => Err("give HUP, USR1 or USR2"),
    }
}
