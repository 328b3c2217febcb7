//! How a command ends: its exit status and, if it failed, why and what to try.

use std::{fmt::Display, io};

use tonic::{Code, Status};

use super::output::note;

pub(crate) const EXIT_STATUSES: &str = "\
Exit status:
  0   done
  1   the command found faults or differences
  2   bad arguments or input
  65  the configuration does not load or decrypt
  66  no such service, instance, key, label or file
  69  no server answered
  70  any other failure
  75  a drain or rollout has not ended, an event missed a node, or a refresh an instance
  77  credentials or a grant are missing";

/// The numbers from 65 to 77 are those of `sysexits.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Done = 0,
    Found = 1,
    Usage = 2,
    Broken = 65,
    NotFound = 66,
    Unavailable = 69,
    Other = 70,
    Incomplete = 75,
    Denied = 77,
    /// These two are a shell's, for the program of `muster run`.
    CannotRun = 126,
    NoSuchProgram = 127,
    /// What a shell reports for a program that SIGPIPE ended.
    ClosedPipe = 141,
}

impl Exit {
    pub(super) fn found_if(found: bool) -> Self {
        if found { Self::Found } else { Self::Done }
    }

    pub(super) fn because(self, cause: impl Display) -> Failure {
        Failure { exit: self, cause: format!("{cause:#}"), hint: None }
    }
}

pub(super) type Outcome = Result<Exit, Failure>;

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) exit: Exit,
    pub(super) cause: String,
    hint: Option<String>,
}

impl Failure {
    pub(super) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Offers the known name that is most like `given`, if one is close.
    pub(super) fn or_suggest<'a>(self, given: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let scored = known.map(|name| (strsim::jaro(given, name), name));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.8) {
            Some((_, name)) => self.hint(format!("Did you mean `{name}`?")),
            None => self,
        }
    }

    pub(super) fn report(self) -> Exit {
        if self.exit != Exit::ClosedPipe {
            note(format!("muster: {}", self.cause));
            self.hint.into_iter().for_each(note);
        }
        self.exit
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let cause = match status.message() {
            "" => status.code().description(),
            message => message,
        };
        match status.code() {
            Code::Unauthenticated => Exit::Denied
                .because(cause)
                .hint("Give --user NAME, or set MUSTER_USER and MUSTER_PASSWORD, or MUSTER_TOKEN."),
            Code::PermissionDenied => Exit::Denied
                .because(cause)
                .hint("Grants are listed under `users` in the server's settings."),
            Code::InvalidArgument | Code::OutOfRange => Exit::Usage.because(cause),
            Code::NotFound => Exit::NotFound.because(cause),
            Code::FailedPrecondition => Exit::Broken
                .because(cause)
                .hint("`muster config check`, run in the repository, lists every fault."),
            Code::Unimplemented => Exit::Unavailable.because("the server does not know this call"),
            // A connection that breaks in the middle of an answer shows as one of the last three.
            Code::Unavailable
            | Code::DeadlineExceeded
            | Code::Cancelled
            | Code::Unknown
            | Code::Internal => Exit::Unavailable.because(cause),
            _ => Exit::Other.because(cause),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Exit::ClosedPipe.because(error),
            _ => Exit::Other.because(error),
        }
    }
}
