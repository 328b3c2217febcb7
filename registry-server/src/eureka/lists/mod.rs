//! The replies that list instances. Each is encoded once, and again only where the registry has changed.
//!
//! No reply is ever served from before a write that was acknowledged when its request arrived.

mod gzip;
mod pages;
mod recent;
mod select;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use muster_server_kit::{Caller, Grant};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

pub(super) use self::pages::{Document, Encoding};
use self::pages::{Draft, Envelope, Pages};
use self::recent::Recent;
pub(super) use self::select::Vip;
use self::select::{View, VipIndex};
use super::refusal::Refusal;
use crate::model::{ServiceName, Tick};
use crate::registry::Registry;
use crate::state::{CHANGE_WINDOW, State};

/// Lists are cached for each user who sees only some services, and for each virtual address.
const CACHED_LISTS: usize = 512;
const CACHED_APPLICATIONS: usize = 50_000;
const REMEMBERED_POLLERS: usize = 100_000;

/// A reply that nobody has asked for in this time is dropped, at the latest after twice as long.
const IDLE: Duration = Duration::from_secs(120);

/// Encoding more rows than this takes milliseconds, and moves off the threads that serve requests.
const MAX_INLINE_ROWS: usize = 500;

/// An `applications` document.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum List {
    Full,
    Delta,
    /// A delta for a caller who may have missed changes that the log no longer has.
    ///
    /// Eureka's hash only counts statuses, so it does not notice that one instance has replaced another. This delta
    /// has every listed instance. A client that applies it holds all of the registry and perhaps more, and the counts
    /// do notice that.
    CatchUp,
    Vip(Vip),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ListKey {
    list: List,
    encoding: Encoding,
    /// `None` for all the callers who see everything.
    user: Option<String>,
}

/// A moment in the registry's history.
#[derive(Clone, Copy, Debug)]
struct Moment {
    version: u64,
    tick: Tick,
}

#[derive(Default)]
struct CachedList {
    /// With the version that it shows, and when it goes out of date by itself.
    document: Option<(Document, Moment)>,
    pages: Pages,
}

impl CachedList {
    fn current(&self, asked: Moment) -> Option<Document> {
        let (document, shows) = self.document.as_ref()?;
        (shows.version >= asked.version && asked.tick < shows.tick).then(|| document.clone())
    }
}

/// Each list has its own lock, so that concurrent requests share one rebuild.
type Cache<K> = Mutex<Recent<K, Arc<tokio::sync::Mutex<CachedList>>>>;

/// The caches of all list replies.
pub(super) struct Lists {
    registry: Registry,
    lists: Cache<ListKey>,
    applications: Cache<(ServiceName, Encoding)>,
    /// When each address last fetched the registry.
    pollers: Mutex<Recent<IpAddr, Option<Moment>>>,
    vips: Mutex<VipIndex>,
    /// Python's client skips a delta whose version it has seen. Counting from the clock avoids repeats after a restart.
    next_delta_version: AtomicI64,
}

impl Lists {
    pub(super) fn new(registry: Registry) -> Self {
        Self {
            next_delta_version: registry.with(|state| state.now().wall).cast_signed().into(),
            registry,
            lists: Mutex::new(Recent::new(CACHED_LISTS)),
            applications: Mutex::new(Recent::new(CACHED_APPLICATIONS)),
            pollers: Mutex::new(Recent::new(REMEMBERED_POLLERS)),
            vips: Mutex::default(),
        }
    }

    /// Frees the replies that are no longer asked for. Never returns.
    pub(super) async fn forget_idle(&self) {
        loop {
            tokio::time::sleep(IDLE).await;
            self.lists.lock().age();
            self.applications.lock().age();
        }
    }

    /// Returns a list of the instances that `caller` may discover.
    pub(super) async fn list(
        &self,
        mut list: List,
        encoding: Encoding,
        caller: &Caller,
    ) -> Result<Document, Refusal> {
        let asked = self.registry.with(|state| {
            poll(state, None).map(|()| Moment { version: state.version(), tick: state.now().tick })
        })?;
        if matches!(list, List::Full | List::Delta) {
            let last = self.pollers.lock().with(&caller.address().ip(), |last| last.replace(asked));
            let was_away = |last: Moment| {
                last.version != asked.version && asked.tick.since(last.tick) >= CHANGE_WINDOW
            };
            if list == List::Delta && last.is_some_and(was_away) {
                list = List::CatchUp;
            }
        }

        let user = (!caller.may_all(Grant::Discover)).then(|| caller.name().to_owned());
        let key = ListKey { list, encoding, user };
        let cached = self.lists.lock().with(&key, |cached| Arc::clone(cached));
        let cached = cached.lock_owned().await;
        if let Some(document) = cached.current(asked) {
            return Ok(document);
        }

        let (draft, hash, shows) = self
            .registry
            .with(|state| self.draft(&key.list, View { state, caller }, &cached.pages));
        let version = match key.list {
            List::Full => 1,
            List::Delta | List::CatchUp => self.next_delta_version.fetch_add(1, Ordering::Relaxed),
            List::Vip(_) => -1,
        };
        Ok(rebuild(cached, draft, encoding, Envelope::Applications { version, hash }, shows).await)
    }

    fn draft(&self, list: &List, view: View, pages: &Pages) -> (Draft, String, Moment) {
        let (rows, hash, valid_until);
        let recent;
        match list {
            List::Full => (rows, hash, valid_until) = (view.everything(), view.hash(), Tick::NEVER),
            List::Delta | List::CatchUp => {
                recent = view.state.recent_changes();
                rows = view.changed(&recent.changes, *list == List::CatchUp || !recent.trusted);
                (hash, valid_until) = (view.hash(), recent.valid_until);
            }
            List::Vip(vip) => {
                rows = view.at_vip(vip, &mut self.vips.lock());
                (hash, valid_until) =
                    (select::hash(rows.iter().map(|row| (row.listing.status(), 1))), Tick::NEVER);
            }
        }
        (pages.draft(&rows), hash, Moment { version: view.state.version(), tick: valid_until })
    }

    /// Returns one service's `application` document.
    pub(super) async fn application(
        &self,
        name: ServiceName,
        encoding: Encoding,
    ) -> Result<Document, Refusal> {
        let asked = self.registry.with(|state| {
            poll(state, Some(&name))?;
            let version = state.service(&name).ok_or(Refusal::NotFound)?.version();
            Ok::<_, Refusal>(Moment { version, tick: state.now().tick })
        })?;
        let key = (name, encoding);
        let cached = self.applications.lock().with(&key, |cached| Arc::clone(cached));
        let cached = cached.lock_owned().await;
        if let Some(document) = cached.current(asked) {
            return Ok(document);
        }

        let (draft, version) = self.registry.with(|state| {
            let service = state.service(&key.0).ok_or(Refusal::NotFound)?;
            let rows: Vec<_> = select::rows(&key.0, service).collect();
            Ok::<_, Refusal>((cached.pages.draft(&rows), service.version()))
        })?;
        let shows = Moment { version, tick: Tick::NEVER };
        Ok(rebuild(cached, draft, encoding, Envelope::Application, shows).await)
    }
}

/// Admits a caller who polls: drains will wait for it, and it never gets a partial registry.
fn poll(state: &mut State, service: Option<&ServiceName>) -> Result<(), Refusal> {
    if !state.is_serving() {
        return Err(Refusal::Starting);
    }
    state.note_poll(service);
    Ok(())
}

async fn rebuild(
    mut cached: OwnedMutexGuard<CachedList>,
    draft: Draft,
    encoding: Encoding,
    envelope: Envelope,
    shows: Moment,
) -> Document {
    let is_quick = draft.changed_rows() <= MAX_INLINE_ROWS;
    let encode = move || {
        let (document, pages) = draft.encode(encoding, &envelope);
        cached.document = Some((document.clone(), shows));
        cached.pages.replace(pages);
        document
    };
    if is_quick {
        return encode();
    }
    tokio::task::spawn_blocking(encode).await.expect("encoding does not panic")
}
