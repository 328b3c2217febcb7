//! A backend of a user's own, with a link that can fail.

use std::{future::pending, sync::Arc, time::Duration};

use muster_sdk::locks::{Backend, BackendError, Claim, Grant, Locks, Terms};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// Each way, between a client and the store.
pub(crate) const LATENCY: Duration = Duration::from_millis(10);

/// A store of one lock with a real expiry.
#[derive(Default)]
pub(crate) struct Store {
    pub(crate) holder: Option<(String, Instant)>,
    grants: u64,
    pub(crate) renewals: usize,
}

impl Store {
    pub(crate) fn holder(&self) -> Option<&str> {
        self.holder.as_ref().filter(|(_, end)| Instant::now() < *end).map(|(owner, _)| &**owner)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Link {
    #[default]
    Well,
    Refusing,
    /// Requests take effect, and their replies never come.
    LosingReplies,
    Hung,
    Panicking,
}

#[derive(Clone, Default)]
pub(crate) struct Client {
    pub(crate) store: Arc<Mutex<Store>>,
    pub(crate) link: Arc<Mutex<Link>>,
}

impl Client {
    pub(crate) fn locks(&self) -> Locks {
        Locks::new(self.clone())
    }

    /// Locks in the same store, over a link that stays well.
    pub(crate) fn rival(&self) -> Locks {
        Self { store: self.store.clone(), link: Arc::default() }.locks()
    }

    async fn call<T>(&self, request: impl FnOnce(&mut Store) -> T) -> Result<T, BackendError> {
        sleep(LATENCY).await;
        let link = *self.link.lock();
        let reply = match link {
            Link::Refusing => return Err(BackendError::transient("connection refused")),
            Link::Hung => pending().await,
            Link::Panicking => panic!("the backend has a bug"),
            Link::Well | Link::LosingReplies => request(&mut self.store.lock()),
        };
        sleep(if matches!(link, Link::Well) { LATENCY } else { Duration::MAX }).await;
        Ok(reply)
    }
}

impl Backend for Client {
    type Claim = StoreClaim;

    fn claim(&self, terms: Terms) -> Self::Claim {
        StoreClaim(self.clone(), terms)
    }
}

pub(crate) struct StoreClaim(Client, Terms);

impl Claim for StoreClaim {
    async fn attempt(&mut self) -> Result<Option<Grant>, BackendError> {
        let Self(client, Terms { owner, lease, .. }) = &*self;
        let grant = |store: &mut Store| {
            store.holder().is_none_or(|holder| holder == owner).then(|| {
                store.holder = Some((owner.clone(), Instant::now() + *lease));
                store.grants += 1;
                Grant::new(store.grants, *lease)
            })
        };
        client.call(grant).await
    }

    async fn wait(&mut self) -> Result<(), BackendError> {
        Ok(())
    }

    async fn renew(&mut self) -> Result<bool, BackendError> {
        let Self(client, Terms { owner, lease, .. }) = &*self;
        let renew = |store: &mut Store| {
            store.renewals += 1;
            let held = store.holder() == Some(owner);
            held.then(|| store.holder = Some((owner.clone(), Instant::now() + *lease))).is_some()
        };
        client.call(renew).await
    }

    async fn release(&mut self) -> Result<bool, BackendError> {
        let Self(client, Terms { owner, .. }) = &*self;
        client.call(|store| store.holder() == Some(owner) && store.holder.take().is_some()).await
    }
}
