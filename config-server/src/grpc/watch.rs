//! One `Watch` stream.
//!
//! It has no task and no queue: it works only while the connection asks it for the next message.

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, Fuse},
};
use muster_proto::config::{
    Failure, Outcome, Subscribe, Unchanged, WatchRequest, watch_request, watch_response,
};
use muster_server_kit::{Caller, Encoded, Replies};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, Streaming};

use super::convert;
use crate::{
    access::Access,
    environment::Environment,
    error::ReadError,
    rollout::Seat,
    selector::Selector,
    service::Service,
    source::Freshness,
    store::blame,
    watch::{MAX_WATCHERS, SeatEntry, WatcherEntry, truncate},
};

pub(super) async fn open(
    service: Arc<Service>,
    request: Request<Streaming<WatchRequest>>,
) -> Result<Replies<Encoded>, Status> {
    let caller = Caller::of(&request).clone();
    let (metadata, _, mut requests) = request.into_parts();
    let Some(watch_request::Request::Subscribe(subscribe)) =
        requests.message().await?.and_then(|first| first.request)
    else {
        return Err(Status::invalid_argument("the first request must be `subscribe`"));
    };
    let Subscribe { selector, instance, version, digest } = subscribe;
    let selector = service.with_token(convert::selector(selector)?, metadata.as_ref())?;
    Access::check_selector(&caller, &selector)?;
    // Changes from this moment on are not missed.
    service.catalog.note_poll();
    let signal = service.catalog.signal.subscribe();
    catch_up(&service, &selector, &version).await?;
    let track = service.catalog.plan(&selector).await.track;
    let seat = Seat::new(&truncate(&instance), &version, !digest.is_empty(), track.as_deref());
    let seat = service.seats.add(&selector, seat);
    let (environment, trying) = seat.read(&service.catalog, &selector).await?;
    service.access.check_environment(&caller, &selector, &environment)?;
    service.follow(&selector, &environment, |it, found| service.note_read(it, found)).await;

    let entry =
        service.watchers.add(selector.clone(), &instance, (!digest.is_empty()).then_some(&version));
    let entry = entry.ok_or_else(|| {
        Status::resource_exhausted(format!("this server has its limit of {MAX_WATCHERS} watchers"))
    })?;
    let stopping = service.stopping.child_token();
    let (requests, last) = (requests.fuse(), Ok(*environment.digest()));
    let has_edits = environment.is_edited();
    let watch = Watch {
        service,
        caller,
        requests,
        selector,
        signal,
        last,
        has_edits,
        entry,
        seat,
        stopping,
    };
    watch.seat.with(|seat| seat.served(trying, Some(environment.version())));
    let first = if digest == environment.digest()[..] {
        let version = environment.version();
        watch.entry.offered(version.clone());
        watch.entry.applied(&version, &[]);
        watch.seat.with(|seat| seat.answered(&version, Ok(()), &[]));
        convert::notice(watch_response::Response::Unchanged(Unchanged { version }))
    } else {
        watch.offer(&environment)
    };
    let rest = stream::try_unfold(watch, async |mut watch| Ok(Some((watch.next().await?, watch))));
    Ok(stream::iter([Ok(first)]).chain(rest).boxed())
}

/// Fetches as a read would, and further if the watcher has seen a commit, on another server, that is not here yet.
async fn catch_up(service: &Service, selector: &Selector, version: &str) -> Result<(), ReadError> {
    const MAX_COMMITS: usize = 64;
    let catalog = &service.catalog;
    let stores = catalog.stores(selector, Freshness::Latest).await?;
    let mirrors = || stores.iter().filter_map(|store| store.mirror());
    if version.is_empty() || mirrors().next().is_none() {
        return Ok(());
    }
    // Nearly always it has just what is served, which takes no look at the clone to see.
    let answer = catalog.answer(selector, Freshness::Polled).await;
    if let Ok(answer) = answer
        && catalog.served(selector, &answer).await.is_ok_and(|served| served.version() == version)
    {
        return Ok(());
    }
    let has_version = || {
        // Other sources have versions too, which no fetch would bring.
        let is_commit = |id: &&str| id.len() >= 40 && id.bytes().all(|it| it.is_ascii_hexdigit());
        let commits = version.split(',').filter(is_commit).take(MAX_COMMITS).map(str::to_owned);
        let commits: Vec<_> = commits.collect();
        catalog.offload(&stores, move |stores| {
            Ok(commits.iter().all(|commit| stores.iter().any(|store| store.has_commit(commit))))
        })
    };
    if has_version().await? {
        return Ok(());
    }
    catalog.stores(selector, Freshness::Forced).await?;
    // If the remote answered and the commit is still missing, it was force-pushed away.
    if mirrors().any(|mirror| mirror.is_failing()) && !has_version().await? {
        return Err(ReadError::unavailable(
            "this server lacks the watcher's commit, and cannot fetch it",
        ));
    }
    Ok(())
}

struct Watch {
    service: Arc<Service>,
    caller: Caller,
    /// The watch outlasts their end, since a command-line tool sends one and then only listens.
    requests: Fuse<Streaming<WatchRequest>>,
    selector: Selector,
    signal: watch::Receiver<()>,
    /// The digest or error of the last read.
    last: Result<[u8; 32], String>,
    /// Whether the values that it was last sent had not been committed.
    has_edits: bool,
    entry: WatcherEntry,
    seat: SeatEntry,
    stopping: CancellationToken,
}

impl Watch {
    async fn next(&mut self) -> Result<Encoded, Status> {
        loop {
            tokio::select! {
                () = self.stopping.cancelled() => return Err(Status::unavailable("the server is shutting down")),
                Some(request) = self.requests.next() => Box::pin(self.record(request?)).await?,
                _ = self.signal.changed() => {
                    // Boxed, since an idle watcher should hold little memory.
                    if let Some(response) = Box::pin(self.change()).await {
                        return Ok(response);
                    }
                }
            }
        }
    }

    async fn change(&mut self) -> Option<Encoded> {
        let (service, caller, selector) = (&self.service, &self.caller, &self.selector);
        let reading = self.seat.read(&service.catalog, selector).await;
        let trying = reading.as_ref().ok().and_then(|(_, trying)| *trying);
        let reading = reading.map(|(found, _)| found).map_err(|it| it.with_causes());
        let latest = reading.clone().map(|environment| *environment.digest());
        let is_edited = reading.as_ref().is_ok_and(|found| found.is_edited());
        // Edits are sent again once they are committed, so that the watcher knows which commit it runs on.
        let is_news = latest != self.last || (self.has_edits && !is_edited);
        let offered = reading.as_ref().ok().filter(|_| is_news);
        self.seat.with(|seat| seat.served(trying, offered.map(|found| found.version())));
        if !is_news {
            return None;
        }
        (self.last, self.has_edits) = (latest, is_edited);
        let message = match reading {
            Ok(found) => match service.access.check_environment(caller, selector, &found) {
                Ok(()) => return Some(self.offer(&found)),
                Err(denied) => denied.to_string(),
            },
            Err(message) => message,
        };
        Some(convert::notice(watch_response::Response::Failure(Failure { message })))
    }

    fn offer(&self, environment: &Environment) -> Encoded {
        self.entry.offered(environment.version());
        convert::update(environment)
    }

    async fn record(&mut self, request: WatchRequest) -> Result<(), Status> {
        match request.request {
            Some(watch_request::Request::Outcome(Outcome { version, rejection, restart_keys })) => {
                let answer = rejection.as_deref().map(truncate).map_or(Ok(()), Err);
                self.seat.with(|seat| seat.answered(&version, answer, &restart_keys));
                if let Some(reason) = rejection {
                    let culprit = self.culprit(truncate(&version), truncate(&reason)).await;
                    self.entry.rejected(&culprit.unwrap_or(version), &reason);
                } else {
                    self.entry.applied(&version, &restart_keys);
                }
            }
            Some(watch_request::Request::Instance(instance)) => {
                self.entry.renamed(&instance);
                self.seat.with(|seat| seat.rename(&truncate(&instance)));
                // A canary is chosen by its id.
                self.signal.mark_changed();
            }
            Some(watch_request::Request::Subscribe(_)) => {
                return Err(Status::invalid_argument("a watch subscribes only once"));
            }
            // From a later version of the contract.
            None => {}
        }
        Ok(())
    }

    /// The commits that brought what the watcher rejects in `version`.
    async fn culprit(&mut self, version: String, reason: String) -> Result<String, ReadError> {
        let (applied, same_rejection) = self.entry.versions(&reason);
        if let Some(culprit) = same_rejection {
            return Ok(culprit);
        }
        let (catalog, selector) = (&self.service.catalog, self.selector.clone());
        let stores = catalog.stores(&selector, Freshness::Polled).await?;
        let blamed = catalog.offload(&stores, move |stores| {
            let versions = [applied.as_deref().unwrap_or_default(), &version];
            Ok(blame::rejection(stores, &selector, versions, &reason))
        });
        blamed.await
    }
}
