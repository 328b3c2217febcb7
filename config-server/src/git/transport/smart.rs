//! Lends a [`Session`] to libgit2, as a transport of its "smart" protocol.
//!
//! libgit2 finds a transport by a URL's scheme, and passes it nothing of the caller's. But it calls the transport on the
//! caller's thread, so the session waits in a thread-local.

use std::{cell::RefCell, io, sync::Once};

use anyhow::Context;
use bytes::{Buf, Bytes};
use git2::{
    Repository,
    transport::{self, Service, SmartSubtransport, SmartSubtransportStream},
};
use tokio::runtime::Handle;

use super::{
    Advertisement, Session,
    session::{FLUSH, packet},
};
use crate::git::error::FetchError;

const SCHEME: &str = "muster-session";

thread_local! {
    static DOWNLOAD: RefCell<Option<Download>> = const { RefCell::new(None) };
}

struct Download {
    session: Session,
    /// What libgit2 reads next.
    unread: Bytes,
    /// Kept here, since only an error's text passes through libgit2.
    failure: Option<FetchError>,
}

/// Makes the transport known to libgit2. Call it before any use of a `git2::Remote`.
#[allow(unsafe_code, reason = "libgit2's list of transports is an unsynchronised global")]
pub(in crate::git) fn register() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: only a fetcher uses remotes, and each calls this function first, so nothing is reading the list.
        let registered = unsafe {
            transport::register(SCHEME, |remote| {
                let is_stateless = DOWNLOAD.with_borrow(|download| {
                    download.as_ref().is_some_and(|download| download.session.is_stateless())
                });
                transport::Transport::smart(remote, is_stateless, Stream)
            })
        };
        registered.expect("nothing else registers this scheme");
    });
}

/// Brings the objects that `clone` lacks of what was advertised. Blocks, and needs a runtime's blocking thread.
pub(in crate::git) fn download(
    clone: &Repository,
    session: Session,
    offer: &Advertisement,
) -> Result<(), FetchError> {
    let mut remote = clone.remote_anonymous(&format!("{SCHEME}://remote"))?;
    let unread = rewrite(offer, session.is_stateless()).into();
    DOWNLOAD.set(Some(Download { session, unread, failure: None }));
    let outcome = remote.download(&["+refs/*:refs/*"], None);
    let download = DOWNLOAD.take().expect("it was set above");
    download.session.close();
    outcome.map_err(|error| download.failure.unwrap_or(error.into()))
}

/// The advertisement as libgit2 expects to read it, with nothing in it that has not been checked.
fn rewrite(offer: &Advertisement, is_stateless: bool) -> String {
    let mut text = String::new();
    if is_stateless {
        text = packet("# service=git-upload-pack\n".into()) + FLUSH;
    }
    let mut capabilities = Some(format!("\0{} agent=git/muster", offer.capabilities.join(" ")));
    for (name, target) in &offer.refs.targets {
        text += &packet(format!("{target} {name}{}\n", capabilities.take().unwrap_or_default()));
    }
    text + FLUSH
}

impl Download {
    /// Runs one step of this thread's download.
    fn step<T>(step: impl AsyncFnOnce(&mut Self) -> Result<T, FetchError>) -> io::Result<T> {
        DOWNLOAD.with_borrow_mut(|download| {
            let download = download.as_mut().ok_or(io::ErrorKind::NotConnected)?;
            let stop = download.session.stop.clone();
            let outcome = Handle::current().block_on(stop.run_until_cancelled(step(download)));
            let outcome = outcome.context("the fetch was stopped").map_err(FetchError::from);
            outcome.flatten().map_err(|error| {
                download.failure.get_or_insert(error);
                io::ErrorKind::ConnectionAborted.into()
            })
        })
    }
}

struct Stream;

impl SmartSubtransport for Stream {
    fn action(&self, _: &str, _: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        Ok(Box::new(Self))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

impl io::Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Download::step(async |download| {
            if download.unread.is_empty() {
                download.unread = download.session.answer().await?;
            }
            let count = buffer.len().min(download.unread.len());
            download.unread.copy_to_slice(&mut buffer[..count]);
            Ok(count)
        })
    }
}

impl io::Write for Stream {
    /// libgit2 writes each request in one call.
    fn write(&mut self, request: &[u8]) -> io::Result<usize> {
        Download::step(async |download| download.session.send(request.to_vec().into()).await)?;
        Ok(request.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
