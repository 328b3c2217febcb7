//! `LocalResponseCache`: a backend's responses to `GET`, kept in memory.
//!
//! It stands last on its route, so that a response from memory passes every guard. A key has all that could tell the
//! backend who is asking: the client's credentials, and every header that a filter has set.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{
        AUTHORIZATION, CACHE_CONTROL, COOKIE, EXPIRES, HOST, PRAGMA, SET_COOKIE, TRAILER, VARY,
    },
};
use http_body::{Body as _, Frame, SizeHint};
use muster_oauth::Principal;
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::{Filter, Flow, Next, on_request};
use crate::{
    exchange::Exchange,
    headers::list_items,
    refusal::{Refusal, Reply},
};

/// One response may take this much, and no more than the whole cache.
const MAX_BODY: usize = 8 << 20;
/// What an entry or a header takes besides its text.
const OVERHEAD: usize = 128;

pub(crate) struct Store {
    entries: Mutex<unsync::Cache<Vec<u8>, Entry, BySize>>,
    /// A permit for each byte of the responses that are still arriving, which may take as much again as the entries.
    arriving: Arc<Semaphore>,
    time_to_live: Duration,
    /// Whether the response to a request with `no-cache` replaces the one that is kept.
    no_cache_updates: bool,
}

#[derive(Clone)]
enum Entry {
    /// The responses are under keys that also have these headers of the request.
    Varies(Vec<HeaderName>),
    Response(Arc<Kept>),
}

struct Kept {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
    since: Instant,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Vec<u8>, Entry> for BySize {
    fn weight(&self, key: &Vec<u8>, entry: &Entry) -> u64 {
        let size = match entry {
            Entry::Varies(names) => names.iter().map(|it| it.as_str().len() + OVERHEAD).sum(),
            Entry::Response(kept) => {
                let lines = kept.headers.iter().map(|(name, it)| name.as_str().len() + it.len());
                kept.body.len() + lines.map(|size| size + OVERHEAD).sum::<usize>()
            }
        };
        (key.len() + size + OVERHEAD) as u64
    }
}

/// A request's headers before any filter has changed them.
#[derive(Clone)]
struct Unfiltered(HeaderMap);

struct Cache {
    store: Arc<Store>,
    /// Tells this route's keys from those of others that share the store.
    route: u64,
}

impl Store {
    pub(crate) fn new(size: u64, time_to_live: Duration, no_cache_updates: bool) -> Arc<Self> {
        let entries = unsync::Cache::with_weighter(size, BySize).into();
        let arriving = Semaphore::new(size.min(1 << 28) as usize).into();
        Arc::new(Self { entries, arriving, time_to_live, no_cache_updates })
    }

    /// Puts a cache in this store around a route's filters.
    pub(crate) fn add_to(self: Arc<Self>, filters: &mut Vec<Box<dyn Filter>>) {
        let remember = on_request(|exchange| {
            if exchange.method == Method::GET {
                exchange.extensions.insert(Unfiltered(exchange.headers.clone()));
            }
            Ok(())
        });
        filters.insert(0, Box::new(remember));
        filters.push(Box::new(Cache { store: self, route: fastrand::u64(..) }));
    }

    fn get(&self, key: &[u8], request: &HeaderMap) -> Option<Response> {
        let entries = self.entries.lock();
        let entry = match entries.get(key)? {
            Entry::Varies(names) => entries.get(&with_headers(key.to_vec(), names, request))?,
            entry => entry,
        };
        let Entry::Response(kept) = entry.clone() else { return None };
        drop(entries);
        let left = self.time_to_live.checked_sub(kept.since.elapsed())?;
        let mut response = Response::default();
        (*response.status_mut(), *response.headers_mut()) = (kept.status, kept.headers.clone());
        set_max_age(response.headers_mut(), left);
        Some(response.map(|()| Bytes::from_owner(KeptBody(kept)).into()))
    }
}

struct KeptBody(Arc<Kept>);

impl AsRef<[u8]> for KeptBody {
    fn as_ref(&self) -> &[u8] {
        &self.0.body
    }
}

impl Filter for Cache {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        let is_plain = exchange.method == Method::GET
            && exchange.body.is_end_stream()
            && exchange.upgrade.is_none()
            && !forbids_storing(&exchange.headers);
        let Some(Unfiltered(unfiltered)) = exchange.extensions.remove().filter(|_| is_plain) else {
            return Ok(Flow::Continue);
        };
        let key = self.key(exchange, &unfiltered);
        let wants_fresh = has_directive(&exchange.headers, "no-cache");
        if !wants_fresh && let Some(response) = self.store.get(&key, &exchange.headers) {
            return Ok(Flow::Respond(response));
        }
        let key = Some(key).filter(|_| !wants_fresh || self.store.no_cache_updates);
        Ok(Flow::Await(Box::pin(self.fetch(key, exchange, next))))
    }
}

impl Cache {
    fn key(&self, exchange: &Exchange, unfiltered: &HeaderMap) -> Vec<u8> {
        let mut key = self.route.to_le_bytes().to_vec();
        let variables = exchange.variables.iter().map(|it| it.text.as_str());
        for text in
            [exchange.received.as_str(), exchange.target.as_str()].into_iter().chain(variables)
        {
            push_part(&mut key, text.as_bytes());
        }
        // A session's cookies are gone by now, and headers are filled from claims before any filter runs.
        let claims = exchange.extensions.get::<Principal>().map(Principal::claims);
        push_part(&mut key, &serde_json::to_vec(&claims).expect("it is JSON already"));
        let headers = &exchange.headers;
        let counts = |name: &&HeaderName| {
            [HOST, AUTHORIZATION, COOKIE].contains(name)
                || name.as_str().strip_prefix("x-forwarded-").is_some_and(|it| it != "for")
                || !places(headers, name).eq(places(unfiltered, name))
        };
        let mut names: Vec<_> = headers.keys().filter(counts).cloned().collect();
        names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
        with_headers(key, &names, headers)
    }

    /// Asks the backend, and keeps its response under `key` if there is one.
    async fn fetch(&self, key: Option<Vec<u8>>, exchange: &mut Exchange, next: Next<'_>) -> Reply {
        let request = exchange.headers.clone();
        let mut response = next.run(exchange).await?;
        let (status, headers) = (response.status(), response.headers_mut());
        let varies = list_items(headers, &VARY).map(|it| it.parse().ok().filter(|_| it != "*"));
        let varies = varies.collect::<Option<Vec<HeaderName>>>().filter(|_| {
            matches!(status, StatusCode::OK | StatusCode::MOVED_PERMANENTLY)
                && !forbids_storing(headers)
                && !headers.contains_key(SET_COOKIE)
                && !headers.contains_key(TRAILER)
        });
        let (Some(key), Some(varies)) = (key, varies) else { return Ok(response) };
        // Copied, since the values are slices of a connection's buffer, which would stay alive with them.
        let copies = headers.iter().filter_map(|(name, value)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        });
        let kept = Kept { status, headers: copies.collect(), body: vec![], since: Instant::now() };
        set_max_age(headers, self.store.time_to_live);
        let varied_key = with_headers(key.clone(), &varies, &request);
        let store = self.store.clone();
        let arriving = Some(Arriving { store, key, varies, varied_key, kept, permit: None });
        Ok(response.map(|body| {
            let mut copied = Copied { body, arriving };
            copied.keep_if(copied.body.is_end_stream());
            Body::new(copied)
        }))
    }
}

/// Where a header's lines are in memory. That shows that a filter has set one even if the client had sent the same text.
fn places<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = *const [u8]> + use<'a> {
    headers.get_all(name).into_iter().map(|line| std::ptr::from_ref(line.as_bytes()))
}

/// With its length, so that no two lists of parts make one key.
fn push_part(key: &mut Vec<u8>, part: &[u8]) {
    key.extend_from_slice(&part.len().to_le_bytes());
    key.extend_from_slice(part);
}

fn with_headers(mut key: Vec<u8>, names: &[HeaderName], headers: &HeaderMap) -> Vec<u8> {
    for name in names {
        push_part(&mut key, name.as_ref());
        key.extend_from_slice(&headers.get_all(name).iter().count().to_le_bytes());
        headers.get_all(name).iter().for_each(|line| push_part(&mut key, line.as_bytes()));
    }
    key
}

fn is_directive(item: &str, name: &str) -> bool {
    item.split('=').next().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

fn has_directive(headers: &HeaderMap, name: &str) -> bool {
    list_items(headers, &CACHE_CONTROL).any(|item| is_directive(item, name))
}

fn forbids_storing(headers: &HeaderMap) -> bool {
    has_directive(headers, "no-store") || has_directive(headers, "private")
}

/// Tells the client to keep the response for as long as the gateway does, as Spring does.
fn set_max_age(headers: &mut HeaderMap, left: Duration) {
    let replaced = ["max-age", "no-cache", "must-revalidate"];
    let others = list_items(headers, &CACHE_CONTROL)
        .filter(|item| !replaced.iter().any(|name| is_directive(item, name)));
    let value = others.flat_map(|item| [item, ","]).collect::<String>();
    let value = format!("{value}max-age={}", left.as_secs());
    headers.insert(CACHE_CONTROL, value.try_into().expect("its parts were valid"));
    headers.remove(EXPIRES);
    headers.remove(PRAGMA);
}

/// A body that streams to the client, and is kept if it arrives whole.
struct Copied {
    body: Body,
    arriving: Option<Arriving>,
}

struct Arriving {
    store: Arc<Store>,
    key: Vec<u8>,
    varies: Vec<HeaderName>,
    varied_key: Vec<u8>,
    kept: Kept,
    permit: Option<OwnedSemaphorePermit>,
}

impl Arriving {
    /// `None` if there is no room.
    fn with(mut self, piece: &[u8]) -> Option<Self> {
        let size = (self.kept.body.len() + piece.len() <= MAX_BODY).then_some(piece.len() as u32)?;
        let mut permit = self.store.arriving.clone().try_acquire_many_owned(size).ok()?;
        self.permit.take().into_iter().for_each(|earlier| permit.merge(earlier));
        self.permit = Some(permit);
        self.kept.body.extend_from_slice(piece);
        Some(self)
    }
}

impl Copied {
    fn keep_if(&mut self, is_whole: bool) {
        let Some(mut arrived) = self.arriving.take_if(|_| is_whole) else { return };
        arrived.kept.body.shrink_to_fit();
        let mut entries = arrived.store.entries.lock();
        if !arrived.varies.is_empty() {
            entries.insert(arrived.key, Entry::Varies(arrived.varies));
        }
        entries.insert(arrived.varied_key, Entry::Response(arrived.kept.into()));
    }
}

impl http_body::Body for Copied {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(frame) = &frame {
            let piece = frame.as_ref().ok().and_then(Frame::data_ref);
            self.arriving = self.arriving.take().and_then(|arriving| arriving.with(piece?));
        }
        // A body whose length is known is not polled for its end.
        let is_whole = frame.is_none() || self.body.is_end_stream();
        self.keep_if(is_whole);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
