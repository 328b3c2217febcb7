//! A list of interchangeable servers, and the order and pace in which a client tries them when one fails.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Dialer, Link, ServerUrl};

/// Waits that double up to a cap. Each is cut by up to half at random, so that clients that failed together spread out.
#[derive(Clone, Debug)]
pub struct ReconnectBackoff {
    next: Duration,
}

impl ReconnectBackoff {
    const FIRST: Duration = Duration::from_millis(100);
    const CAP: Duration = Duration::from_secs(3);

    /// The next wait.
    pub fn next_wait(&mut self) -> Duration {
        let wait = self.next.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(Self::CAP);
        wait
    }
}

impl Default for ReconnectBackoff {
    fn default() -> Self {
        Self { next: Self::FIRST }
    }
}

/// Interchangeable servers: those that were configured, in order, and then any that they told of.
#[derive(Clone, Debug)]
pub struct Servers {
    configured: usize,
    links: Arc<Mutex<Vec<Link>>>,
}

impl Servers {
    /// Returns `None` if there are no URLs.
    pub fn new(urls: impl IntoIterator<Item = ServerUrl>, dialer: &Dialer) -> Option<Self> {
        let links: Vec<_> = urls.into_iter().map(|url| Link::new(url, dialer.clone())).collect();
        (!links.is_empty())
            .then(|| Self { configured: links.len(), links: Arc::new(Mutex::new(links)) })
    }

    /// A link to each server.
    pub fn links(&self) -> Vec<Link> {
        self.links.lock().clone()
    }

    /// Starts a walk from the first server.
    pub fn rotation(&self) -> Rotation {
        Rotation {
            servers: self.clone(),
            untried: self.links(),
            backoff: ReconnectBackoff::default(),
            current: None,
            reached: None,
            pause: Duration::ZERO,
        }
    }

    /// Replaces the learnt servers with those that `teller` names. They get its credentials if it vouches for them. One
    /// without TLS is left out if the teller has it.
    pub fn learn(&self, teller: &Link, urls: &[String], vouched: bool) {
        let mut links = self.links.lock();
        links.truncate(self.configured);
        for url in urls.iter().filter_map(|url| url.parse::<ServerUrl>().ok()) {
            let downgrades = teller.url().address().is_secure() && !url.address().is_secure();
            if !downgrades && links.iter().all(|link| link.url().address() != url.address()) {
                links.push(Link::new(
                    url.or_credentials(teller.url().credentials().filter(|_| vouched)),
                    teller.dialer().clone(),
                ));
            }
        }
        fastrand::shuffle(&mut links[self.configured..]);
    }

    /// Gives up the connection of a server that has gone silent, which would otherwise take more calls to nowhere.
    pub fn abandon(&self, silent: &Link) {
        for link in self.links.lock().iter_mut().filter(|link| link.url() == silent.url()) {
            *link = link.fresh();
        }
    }
}

impl From<Link> for Servers {
    fn from(link: Link) -> Self {
        Self { configured: 1, links: Arc::new(Mutex::new(vec![link])) }
    }
}

/// An endless walk over [`Servers`], for a loop that holds a stream to one of them.
#[derive(Debug)]
pub struct Rotation {
    servers: Servers,
    untried: Vec<Link>,
    backoff: ReconnectBackoff,
    current: Option<Link>,
    reached: Option<Instant>,
    /// The least time before the next round.
    pause: Duration,
}

impl Rotation {
    /// A server that fails sooner than this after answering counts as one that never did, or servers that accept and
    /// then drop every stream would be tried without pause.
    const SETTLED_AFTER: Duration = Duration::from_secs(1);

    /// The server to try next: at once while some have not been tried in this round, and otherwise after a backoff.
    pub async fn next(&mut self) -> Link {
        if self.reached.take().is_some_and(|reached| reached.elapsed() >= Self::SETTLED_AFTER) {
            self.backoff = ReconnectBackoff::default();
            self.untried = self.servers.links();
            let current = self.current.as_ref().map(Link::url);
            let after_current = self
                .untried
                .iter()
                .position(|link| Some(link.url()) == current)
                .map_or(0, |at| at + 1);
            self.untried.rotate_left(after_current);
        } else if self.untried.is_empty() {
            tokio::time::sleep(self.backoff.next_wait().max(self.pause)).await;
            self.pause = Duration::ZERO;
            self.untried = self.servers.links();
        }
        self.current.insert(self.untried.remove(0)).clone()
    }

    /// Notes that the server last given has answered, so that its failure starts a new round.
    pub fn reached(&mut self) {
        self.reached.get_or_insert_with(Instant::now);
        self.pause = Duration::ZERO;
    }

    /// Makes `link` the next server to try, at once.
    pub fn prefer(&mut self, link: Link) {
        self.reached = None;
        self.untried.insert(0, link);
    }

    /// Waits from half of `pause` to all of it before the next round, for servers to which each try is costly.
    pub fn slow_down(&mut self, pause: Duration) {
        self.pause = pause.mul_f64(1.0 - fastrand::f64() / 2.0);
    }

    /// Whether every server has now been tried since the last backoff, and none has answered.
    pub fn round_is_over(&self) -> bool {
        self.untried.is_empty() && self.reached.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(urls: &str) -> Servers {
        Servers::new(ServerUrl::parse_list(urls).unwrap(), &Dialer::default()).unwrap()
    }

    async fn next_host(rotation: &mut Rotation) -> (String, Duration) {
        let start = Instant::now();
        (rotation.next().await.url().address().host().to_owned(), start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn tries_each_server_at_once_and_backs_off_between_rounds() {
        let mut rotation = servers("a:1,b:1").rotation();
        assert_eq!(next_host(&mut rotation).await, ("a".into(), Duration::ZERO));
        for round in 0..40 {
            assert_eq!(next_host(&mut rotation).await, ("b".into(), Duration::ZERO));
            let (host, waited) = next_host(&mut rotation).await;
            let full =
                (ReconnectBackoff::FIRST * 2u32.pow(round.min(8))).min(ReconnectBackoff::CAP);
            assert!(
                host == "a" && waited >= full / 2 && waited <= full + Duration::from_millis(1),
                "{waited:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_worked_for_long_is_followed_by_the_next_at_once() {
        let mut rotation = servers("a:1,b:1").rotation();
        rotation.next().await;
        rotation.next().await;
        rotation.reached();
        tokio::time::sleep(Rotation::SETTLED_AFTER).await;
        assert_eq!(next_host(&mut rotation).await, ("a".into(), Duration::ZERO));
    }

    #[test]
    fn learnt_servers_get_credentials_only_if_vouched_for_and_never_without_tls() {
        let servers = servers("https://ann:pw@a:1");
        let teller = &servers.links()[0];
        servers.learn(teller, &["https://stranger:1".into()], false);
        assert!(servers.links()[1].url().credentials().is_none());
        servers.learn(
            teller,
            &["https://a:1", "http://plain:1", "https://b:1"].map(Into::into),
            true,
        );
        let urls: Vec<_> = servers.links().iter().map(|link| link.url().clone()).collect();
        assert_eq!(urls, ServerUrl::parse_list("https://ann:pw@a:1,https://ann:pw@b:1").unwrap());
    }
}
