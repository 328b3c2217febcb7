//! The replies that list instances. Each is encoded once, and again only where the registry has changed.
//!
//! No reply is ever served from before a write that was acknowledged when its request arrived.

mod gzip;
mod pages;
mod recent;
mod returning;
mod select;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use muster_server_kit::{Caller, Grant};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

pub(super) use self::pages::{Document, Encoding};
use self::pages::{Draft, Pages};
use self::recent::Recent;
use self::returning::Returning;
pub(super) use self::select::Vip;
use self::select::VipIndex;
use super::refusal::Refusal;
use super::wire::{self, Envelope};
use crate::edge::{Api, View};
use crate::model::{ServiceName, Tick};
use crate::state::CHANGE_WINDOW;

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
    api: Api,
    lists: Cache<ListKey>,
    applications: Cache<(ServiceName, Encoding)>,
    /// When each address last fetched the registry.
    pollers: Mutex<Recent<IpAddr, Option<Moment>>>,
    returning: Mutex<Returning>,
    vips: Mutex<VipIndex>,
    /// Python's client skips a delta whose version it has seen. Counting from the clock avoids repeats after a restart.
    next_delta_version: AtomicI64,
}

impl Lists {
    pub(super) fn new(api: Api) -> Self {
        Self {
            next_delta_version: api.inspect(|view| view.now().wall).cast_signed().into(),
            api,
            lists: Mutex::new(Recent::new(CACHED_LISTS)),
            applications: Mutex::new(Recent::new(CACHED_APPLICATIONS)),
            pollers: Mutex::new(Recent::new(REMEMBERED_POLLERS)),
            returning: Mutex::default(),
            vips: Mutex::default(),
        }
    }

    /// Frees the replies that are no longer asked for. Never returns.
    pub(super) async fn forget_idle(&self) {
        loop {
            tokio::time::sleep(IDLE).await;
            self.lists.lock().age();
            self.applications.lock().age();
            self.returning.lock().age();
        }
    }

    /// Returns a list of the instances that `caller` may discover.
    pub(super) async fn list(
        &self,
        mut list: List,
        encoding: Encoding,
        caller: &Caller,
        user_agent: &[u8],
    ) -> Result<Document, Refusal> {
        let (asked, is_refilling) = self.api.poll(caller, None, |view| {
            (
                Moment { version: view.version(), tick: view.now().tick },
                view.refill_left().is_some(),
            )
        })?;
        let client = (caller.address().ip(), user_agent);
        if is_refilling && self.returning.lock().would_replace(&list, client, asked.tick) {
            return Err(Refusal::Starting);
        }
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

        let (draft, hash, shows) =
            self.api.read(caller, None, |view| self.draft(&key.list, view, &cached.pages))?;
        let version = match key.list {
            List::Full => 1,
            List::Delta | List::CatchUp => self.next_delta_version.fetch_add(1, Ordering::Relaxed),
            List::Vip(_) => -1,
        };
        Ok(rebuild(cached, draft, encoding, Envelope::Applications { version, hash }, shows).await)
    }

    fn draft(&self, list: &List, view: View, pages: &Pages) -> (Draft, String, Moment) {
        let recent;
        let (rows, valid_until) = match list {
            List::Full => (select::everything(view), Tick::NEVER),
            List::Delta | List::CatchUp => {
                recent = view.recent_changes();
                let whole = *list == List::CatchUp || !recent.trusted;
                // Python's client asks again for a full list that it was refused only when the delta's version changes.
                let refilled =
                    view.refill_left().map_or(Tick::NEVER, |left| view.now().tick + left);
                (select::changed(view, &recent.changes, whole), recent.valid_until.min(refilled))
            }
            List::Vip(vip) => (select::at_vip(view, vip, &mut self.vips.lock()), Tick::NEVER),
        };
        let hash = match list {
            List::Vip(_) => wire::hash(rows.iter().map(|row| (row.listing.status(), 1))),
            _ => select::hash_of_all(view),
        };
        (pages.draft(&rows), hash, Moment { version: view.version(), tick: valid_until })
    }

    /// Returns one service's `application` document.
    pub(super) async fn application(
        &self,
        name: ServiceName,
        encoding: Encoding,
        caller: &Caller,
    ) -> Result<Document, Refusal> {
        let asked = self.api.poll(caller, Some(&name), |view| {
            Some(Moment { version: view.service(&name)?.version(), tick: view.now().tick })
        })?;
        let asked = asked.ok_or(Refusal::NotFound)?;
        let key = (name, encoding);
        let cached = self.applications.lock().with(&key, |cached| Arc::clone(cached));
        let cached = cached.lock_owned().await;
        if let Some(document) = cached.current(asked) {
            return Ok(document);
        }

        let drafted = self.api.read(caller, Some(&key.0), |view| {
            let service = view.service(&key.0)?;
            let rows: Vec<_> = select::rows(&key.0, service).collect();
            Some((cached.pages.draft(&rows), service.version()))
        })?;
        let (draft, version) = drafted.ok_or(Refusal::NotFound)?;
        let shows = Moment { version, tick: Tick::NEVER };
        Ok(rebuild(cached, draft, encoding, Envelope::Application, shows).await)
    }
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
