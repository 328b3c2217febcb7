//! Why a fetch failed, sorted by what should happen next.

use std::time::Duration;

use anyhow::anyhow;
use http::StatusCode;

use crate::{error::ReadError, tree::TreeError};

/// How much of a remote's own message is repeated.
const MAX_QUOTED: usize = 300;

/// Phrases by which a host says that it has failed, as opposed to lacking the repository. Each has a space, so none
/// can be part of a repository's name.
const SIGNS_OF_OUTAGE: [&str; 7] = [
    "internal api",
    "internal error",
    "server error",
    "is unavailable",
    "timed out",
    "too many",
    "try again",
];

#[derive(Debug, thiserror::Error)]
pub(super) enum FetchError {
    /// The host answered, and has no such repository for this account.
    #[error("the remote has no such repository: {0}")]
    Absent(String),
    /// The host or the proxy refused the credentials. Further tries may lock the account.
    #[error("authentication failed: {0}")]
    Login(String),
    /// This repository is closed to us, though others on the host may not be.
    #[error("{0}")]
    Forbidden(String),
    /// The host asks for fewer requests.
    #[error("the remote answered {status}")]
    Throttled { status: StatusCode, retry_after: Option<Duration> },
    #[error("the remote sent more than {mebibytes} MiB of {what}")]
    TooLarge { what: &'static str, mebibytes: u64 },
    /// Nothing was tried, because of an earlier failure, whose message this is.
    #[error("{0}")]
    Paused(String),
    /// libgit2 could not read or write a repository.
    #[error("{}", .0.message().trim())]
    Git(git2::Error),
    /// Anything else that may pass by itself.
    #[error(transparent)]
    Outage(#[from] anyhow::Error),
}

/// libgit2's error is not given as the source, since it prints with codes that mean nothing to users.
impl From<git2::Error> for FetchError {
    fn from(error: git2::Error) -> Self {
        Self::Git(error)
    }
}

impl From<git2::Error> for ReadError {
    fn from(error: git2::Error) -> Self {
        Self::caused("cannot read the repository".into(), FetchError::Git(error))
    }
}

impl From<git2::Error> for TreeError {
    fn from(error: git2::Error) -> Self {
        Self::Storage(error.into())
    }
}

impl FetchError {
    /// The host accepted the login, and then sent `message` in place of the repository's branches.
    ///
    /// Neither SSH nor git's own protocol has a code for an absent repository, and every host words it differently. So
    /// any such answer means that, unless the host says that it is in trouble.
    pub(super) fn declined(message: &[u8]) -> Self {
        let message = quote(message);
        let words = message.to_lowercase();
        if SIGNS_OF_OUTAGE.iter().any(|sign| words.contains(sign)) {
            Self::Outage(anyhow!("the remote failed: {message}"))
        } else {
            Self::Absent(message)
        }
    }
}

/// A remote's text as one short line, fit for a log or a reply.
pub(super) fn quote(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text).replace(char::is_control, " ");
    // GitLab draws lines of `=` around its messages.
    let words = text.split_whitespace().filter(|word| !word.starts_with("==="));
    words.collect::<Vec<_>>().join(" ").chars().take(MAX_QUOTED).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_declines_has_no_such_repository_unless_it_says_that_it_failed() {
        for (message, is_absent) in [
            ("Gitea: Cannot find repository: internal/shop-eu\n", true),
            ("remote: TF401019: The Git repository with name or identifier x does not exist", true),
            ("Dépôt introuvable", true),
            ("remote: ====\nremote: Internal API unreachable\n", false),
            ("Gitea: Internal Server Error", false),
        ] {
            let error = FetchError::declined(message.as_bytes());
            assert_eq!(matches!(error, FetchError::Absent(_)), is_absent, "{error}");
        }
    }

    #[test]
    fn a_quotation_is_one_short_line() {
        assert_eq!(quote(b"a\r\n\x1b[31m ===== \xff"), "a [31m \u{fffd}");
        assert_eq!(quote(&[b'x'; 5000]).len(), MAX_QUOTED);
    }
}
