//! Wakes waiters when a lock is released, by subscribing to its channel on one server. Without a subscription they poll.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, ProtocolVersion, PushInfo, PushKind, Value, aio::MultiplexedConnection,
    cmd,
};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::{Endpoint, RESPONSE_TIMEOUT};
use crate::BackendError;

/// How long a connection may be quiet before it is tested.
const PING_AFTER: Duration = Duration::from_secs(5);
/// How long a waiter sleeps while nothing can wake it.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Opens a listening connection when a waiter first needs one, and again after it breaks.
pub(super) struct Wakeups {
    endpoint: Endpoint,
    listener: Mutex<Option<Arc<Listener>>>,
}

impl Wakeups {
    pub(super) fn new(mut endpoint: Endpoint) -> Self {
        endpoint.login = endpoint.login.set_protocol(ProtocolVersion::RESP3);
        Self { endpoint, listener: Mutex::default() }
    }

    /// In a cluster, Redisson announces releases on sharded channels where Redis has them, and on
    /// plain ones otherwise. So both kinds are heard there.
    pub(super) fn subscribe(&self, channel: &str, clustered: bool) -> Subscription {
        let mut current = self.listener.lock();
        let open = current.take().filter(|listener| !listener.changes.is_closed());
        let listener = open.unwrap_or_else(|| Listener::spawn(self.endpoint.clone(), clustered));
        let listener = current.insert(listener).clone();

        let mut channels = listener.channels.lock();
        let sender = channels.entry(channel.to_owned()).or_insert_with(|| {
            _ = listener.changes.send(Change::Join(channel.to_owned()));
            watch::Sender::new(false)
        });
        let mut heard = sender.subscribe();
        if *heard.borrow() {
            // Another name shares this channel, and a release may have come before we joined.
            heard.mark_changed();
        }
        drop(channels);
        Subscription { listener, channel: channel.to_owned(), heard: Some(heard) }
    }

    /// Wakes every waiter, so that it asks again who the primary is.
    pub(super) fn wake_all(&self) {
        if let Some(listener) = self.listener.lock().take() {
            listener.channels.lock().clear();
        }
    }

    /// Whether `subscription` is to this server, on a connection that is not known to be broken.
    pub(super) fn serves(&self, subscription: &Subscription) -> bool {
        let current = self.listener.lock();
        current.as_ref().is_some_and(|current| Arc::ptr_eq(current, &subscription.listener))
            && !subscription.listener.changes.is_closed()
    }
}

pub(super) struct Subscription {
    listener: Arc<Listener>,
    channel: String,
    /// Changes with each message, and is true from when the server confirms the subscription.
    heard: Option<watch::Receiver<bool>>,
}

impl Subscription {
    /// Completes when a release was announced, or may have been missed: before the subscription
    /// was confirmed, or because the connection broke.
    pub(super) async fn woken(&mut self) {
        let heard = self.heard.as_mut().expect("it is taken only on drop");
        let confirmed = *heard.borrow();
        if confirmed {
            _ = heard.changed().await;
        } else {
            tokio::select! {
                Ok(()) = heard.changed() => {}
                () = sleep(POLL_INTERVAL) => {}
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut channels = self.listener.channels.lock();
        self.heard = None;
        if channels.get(&self.channel).is_some_and(watch::Sender::is_closed) {
            channels.remove(&self.channel);
            _ = self.listener.changes.send(Change::Leave(self.channel.clone()));
        }
    }
}

enum Change {
    Join(String),
    Leave(String),
}

type Channels = Arc<Mutex<HashMap<String, watch::Sender<bool>>>>;

/// The life of one listening connection.
struct Listener {
    channels: Channels,
    changes: mpsc::UnboundedSender<Change>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    fn spawn(endpoint: Endpoint, clustered: bool) -> Arc<Self> {
        let (changes, mut queue) = mpsc::unbounded_channel();
        let channels = Channels::default();
        let shared = channels.clone();
        let task = muster_net::task::spawn("hears of released locks", async move {
            let Err(error) = listen(&endpoint, clustered, shared.clone(), &mut queue).await;
            tracing::warn!(%error, "cannot hear of released locks until it is reached again");
            queue.close();
            shared.lock().clear();
        });
        Arc::new(Self { channels, changes, _task: AbortOnDropHandle::new(task) })
    }
}

async fn listen(
    endpoint: &Endpoint,
    clustered: bool,
    channels: Channels,
    queue: &mut mpsc::UnboundedReceiver<Change>,
) -> Result<Infallible, BackendError> {
    let config = AsyncConnectionConfig::new().set_push_sender(move |push| {
        wake(&channels, &push);
        Ok::<(), ()>(())
    });
    let config = config.set_response_timeout(None);
    let io = endpoint.dial().await?;
    let login = MultiplexedConnection::new_with_config(&endpoint.login, io, config);
    let login = timeout(RESPONSE_TIMEOUT, login).await.map_err(|_| endpoint.silent())?;
    let (connection, driver) = login.map_err(|error| endpoint.failure(&error))?;
    tokio::select! {
        () = send_changes(connection, clustered, queue) => Err(endpoint.silent()),
        () = driver => Err(endpoint.transient("the connection was closed")),
    }
}

/// Returns when the server stops answering.
async fn send_changes(
    mut connection: MultiplexedConnection,
    clustered: bool,
    queue: &mut mpsc::UnboundedReceiver<Change>,
) {
    loop {
        let (verbs, channel) = match timeout(PING_AFTER, queue.recv()).await {
            Ok(Some(Change::Join(channel))) => (["SUBSCRIBE", "SSUBSCRIBE"], channel),
            Ok(Some(Change::Leave(channel))) => (["UNSUBSCRIBE", "SUNSUBSCRIBE"], channel),
            Ok(None) => return,
            Err(_quiet) => {
                match timeout(RESPONSE_TIMEOUT, connection.send_packed_command(&cmd("PING"))).await
                {
                    Ok(_) => continue,
                    Err(_) => return,
                }
            }
        };
        for verb in &verbs[..if clustered { 2 } else { 1 }] {
            // The confirmation comes as a push, and a refusal leaves the waiter to poll.
            let change = cmd(verb).arg(&channel).set_no_response(true).take();
            _ = connection.send_packed_command(&change).await;
        }
    }
}

fn wake(channels: &Channels, push: &PushInfo) {
    let Some(Value::BulkString(channel)) = push.data.first() else { return };
    let channels = channels.lock();
    let Some(heard) = str::from_utf8(channel).ok().and_then(|it| channels.get(it)) else { return };
    match push.kind {
        PushKind::Subscribe | PushKind::SSubscribe => _ = heard.send_replace(true),
        // Also sent unasked, when the channel's slot moves to another node.
        PushKind::Message | PushKind::SMessage | PushKind::SUnsubscribe => {
            heard.send_modify(|_| {})
        }
        _ => {}
    }
}
