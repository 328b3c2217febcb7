//! Tells an instance that is slow from one that is frozen or cut off, while calls wait for it.
//!
//! The kernel of a frozen process still acknowledges packets, so its connections never break. Pings would show it, but
//! HTTP/1.1 has none, and gRPC's servers hang up on a client that sends many. So the probe is a connection that is opened
//! and closed at once. Any server that runs closes its end too, and no request reaches the application.

use std::{
    future::pending,
    io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut},
    pin::pin,
    time::Duration,
};

use muster_net::{Address, Alpn, Dialer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{ErrorKind, connection::Endpoint};
use crate::{balance::Candidate, context::Deadline};

/// How long a call waits before its instance is probed, and then how long the instance has to answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// One probe waits this long, so that few pile up in a frozen server's backlog.
const LONGEST_PROBE: Duration = Duration::from_secs(30);

/// What a waiting call does about a frozen instance. Each kind fails once that instance is no longer listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Waiter {
    /// It moves to another instance, if there is one.
    Movable,
    /// It stays, but has the instance ejected.
    Bound,
    /// It is often silent, so it causes no probe while the instance is listed.
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Unwatched,
    Alive,
    Frozen,
}

/// What the calls that wait for one instance share, so that there is one probe for all of them.
#[derive(Debug)]
pub(super) struct Liveness {
    verdict: watch::Sender<Verdict>,
    dialer: Dialer,
}

impl Liveness {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self { verdict: watch::Sender::new(Verdict::Unwatched), dialer }
    }

    fn follow(&self, candidate: &Candidate) -> watch::Receiver<Verdict> {
        let verdicts = self.verdict.subscribe();
        self.verdict.send_if_modified(|verdict| {
            let begins = *verdict == Verdict::Unwatched;
            if begins {
                *verdict = Verdict::Alive;
                tokio::spawn(keep_probing(
                    candidate.clone(),
                    self.dialer.clone(),
                    self.verdict.clone(),
                ));
            }
            begins
        });
        verdicts
    }
}

/// Completes when a call that began to wait at `now` must stop: at its `limit`, or because its instance is lost. Until
/// the instance is in doubt, this is one timer.
pub(super) async fn give_up(
    candidate: &Candidate,
    waiter: Waiter,
    limit: Option<Deadline>,
    now: Instant,
) -> ErrorKind {
    let in_doubt = now + PATIENCE;
    let soon = limit.filter(|limit| limit.at <= in_doubt);
    sleep_until(soon.map_or(in_doubt, |limit| limit.at)).await;
    if let Some(passed) = soon {
        return passed.into();
    }
    match Deadline::bound(limit, Box::pin(lost(candidate, waiter))).await {
        Ok(why) => ErrorKind::Interrupted(why.into()),
        Err(passed) => passed.into(),
    }
}

async fn lost(candidate: &Candidate, waiter: Waiter) -> &'static str {
    let liveness = candidate.attached::<Endpoint>().map(|it| &it.liveness);
    let Some((liveness, balancer)) = liveness.zip(candidate.balancer()) else {
        return pending().await;
    };
    if waiter == Waiter::Stream {
        balancer.unlisted(candidate.instance()).await;
    }
    let mut verdicts = liveness.follow(candidate);
    loop {
        let is_frozen = *verdicts.borrow_and_update() == Verdict::Frozen;
        if is_frozen
            && waiter == Waiter::Movable
            && balancer.has_other_in_service(std::slice::from_ref(candidate))
        {
            return "the instance has stopped answering";
        }
        tokio::select! {
            () = balancer.unlisted(candidate.instance()), if is_frozen => {
                return "the instance has stopped answering, and is no longer listed";
            }
            _ = verdicts.changed() => {}
        }
    }
}

/// Probes for as long as a call waits, or the instance is frozen and still one of the balancer's.
async fn keep_probing(candidate: Candidate, dialer: Dialer, verdict: watch::Sender<Verdict>) {
    let announce = |is_frozen| {
        candidate.set_frozen(is_frozen);
        let balancer = candidate.balancer().filter(|_| is_frozen);
        let is_ejected =
            balancer.and_then(|it| it.find_map(|it| (*it == candidate).then_some(()))).is_some();
        let mut goes_on = true;
        verdict.send_if_modified(|known| {
            goes_on = is_ejected || verdict.receiver_count() > 0;
            let new = if is_frozen { Verdict::Frozen } else { Verdict::Alive };
            let old = std::mem::replace(known, if goes_on { new } else { Verdict::Unwatched });
            // Calls that could not move look again, in case another instance has come.
            is_frozen || old != new
        });
        goes_on
    };
    // A server that is at its limit of connections takes no probe, but still answers calls.
    let is_answering =
        || Instant::now().checked_sub(PATIENCE).is_some_and(|it| candidate.has_answered_since(it));
    loop {
        if !is_answering() {
            let mut answered = pin!(probe(&dialer, &candidate.instance().address));
            while timeout(PATIENCE, &mut answered).await.is_err() {
                if !announce(!is_answering()) {
                    return;
                }
            }
        }
        if !announce(false) {
            return;
        }
        sleep(PATIENCE).await;
    }
}

/// Completes at any sign of life. A refusal is one, since a server that is finishing its calls has closed its port.
async fn probe(dialer: &Dialer, address: &Address) {
    loop {
        let open_and_close = async {
            let mut io = dialer.dial(address, Alpn::None, LONGEST_PROBE).await?.io;
            io.shutdown().await?;
            io.read(&mut [0]).await
        };
        match timeout(LONGEST_PROBE, open_and_close).await {
            Ok(Err(error))
                if matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable) =>
            {
                sleep(PATIENCE).await
            }
            Ok(_) => return,
            Err(_) => {}
        }
    }
}
