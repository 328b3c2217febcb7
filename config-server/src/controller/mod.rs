//! Runs the rule of `rollout` against the real world: the repositories, the watchers, the registry and the aggregator.
//!
//! `registry` keeps the ledger in step with the registry's. Each track has a task, in which `head` follows the
//! repository and `trial` judges a commit by what an `observer` sees. `commands` are the operators', `news` is what they are
//! told, and `keep` saves the commits that must outlast a force push.

mod commands;
mod head;
mod keep;
mod news;
mod observer;
mod registry;
mod trial;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_net::{Dialer, Link, Servers};
use muster_proto::{
    journal::Entry,
    rollout::{RolloutState, Track, ledger_content::Kind},
};
use muster_server_kit::{Journal, Server};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::Status;

use self::trial::Progress;
use crate::{
    catalog::Catalog,
    git,
    ledger::{self, Contact, selector_of, track_key},
    rollout::{Reports, track},
    saved::SavedFile,
    settings::Settings,
    watch::Seats,
};

/// How often a track that is watched is said to be so.
const RENEWAL: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Controller {
    catalog: Arc<Catalog>,
    seats: Arc<Seats>,
    journal: Journal,
    registry: Servers,
    dialer: Dialer,
    /// The node whose records are being followed.
    node: Mutex<Option<Link>>,
    /// The aggregator that was last asked, so that all rollouts share its connection.
    aggregator: Mutex<Option<Link>>,
    /// Tells this run of the server from others.
    id: u64,
    /// These two are by the key of a track that is on trial.
    reports: Mutex<HashMap<String, Reports>>,
    progress: Mutex<HashMap<String, Progress>>,
}

impl Controller {
    /// Adds its tasks to the server. There is none without both a registry and a repository.
    pub(crate) fn start(
        server: &mut Server,
        settings: &Settings,
        catalog: &Arc<Catalog>,
        seats: &Arc<Seats>,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let nodes = settings.server.registry.iter();
        let nodes = nodes.map(|node| node.clone().or_credentials(server.credentials()));
        let (registry, ledger) = (Servers::new(nodes, server.dialer()), &catalog.ledger);
        let has_git = !git::repositories(&settings.own)?.is_empty();
        let Some(registry) = registry.filter(|_| has_git) else {
            if !has_git {
                ledger.set_contact(Contact::Unsupported("the config server has no git repository"));
            }
            _ = ledger.opened.set(());
            return Ok(None);
        };
        let file = SavedFile::new(server.data_dir()?.join("rollouts-v1.json"));
        let this = Arc::new(Self {
            catalog: Arc::clone(catalog),
            seats: Arc::clone(seats),
            journal: server.journal(),
            registry,
            dialer: server.dialer().clone(),
            node: Mutex::default(),
            aggregator: Mutex::default(),
            id: fastrand::u64(..),
            reports: Mutex::default(),
            progress: Mutex::default(),
        });
        this.restore(&file);
        let running = Arc::clone(&this);
        server.spawn(async move {
            let this = &running;
            tokio::join!(
                this.follow_registry(),
                this.send_unsent(),
                this.save(&file),
                this.keep_commits(),
                this.supervise(),
            );
        });
        Ok(Some(this))
    }

    /// Has followers look again whenever the ledger changes, and keeps a task for each track. Never returns.
    async fn supervise(self: &Arc<Self>) {
        let ledger = &self.catalog.ledger;
        let (mut changes, mut tasks, mut running) =
            (ledger.changed.subscribe(), JoinSet::new(), HashMap::new());
        loop {
            while let Some(ended) = tasks.try_join_next() {
                if let Some(panic) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                    std::panic::resume_unwind(panic);
                }
            }
            let mut earlier = std::mem::take(&mut running);
            for track in ledger.tracks() {
                let (selector, now) = (selector_of(&track), SystemTime::now());
                let key = track_key(&selector);
                let is_due = ledger::time(track.watched) + RENEWAL < now;
                if is_due && self.seats.any(&track) && track.guarded {
                    // Written to a copy that is out of date, it could outrank a step.
                    _ = self.publish(&track, track::renew(&track, now)).await;
                } else if is_due {
                    ledger.expire(&track);
                }
                let task = earlier.remove(&key).unwrap_or_else(|| {
                    let this = Arc::clone(self);
                    tasks.spawn(async move {
                        tokio::join!(this.follow_head(&selector), this.run_trials(&selector));
                    })
                });
                running.insert(key, task);
            }
            earlier.values().for_each(|task| task.abort());
            self.journal.raise("rollouts", self.problems());
            // A rollout stalls without any change, so the problems are also made afresh now and then.
            if timeout(Duration::from_secs(10), changes.changed()).await.is_ok() {
                self.catalog.signal.send_replace(());
                sleep(ledger.gathering_time()).await;
            }
        }
    }

    /// Stores the track that follows from `track`, and says whether it stands. Another server may have been quicker.
    async fn publish(&self, track: &Track, next: Track) -> Result<bool, Status> {
        let ledger = &self.catalog.ledger;
        if ledger.track(&selector_of(track)).as_deref() != Some(track) {
            return Ok(false);
        }
        let news = news::of_change(track, &next);
        let stands = if track::state(&next) == RolloutState::TakenBack
            && track::trial(track).is_some()
            && next.generation == track.generation
        {
            // Nothing in its generation outranks this, so it need not wait for the registry.
            ledger.write(next);
            true
        } else {
            self.put(Kind::Track(next)).await?
        };
        if let Some(entry) = news.filter(|_| stands) {
            self.tell(entry);
        }
        Ok(stands)
    }

    fn tell(&self, entry: Entry) {
        tracing::info!("{}", entry.text);
        self.journal.record(entry);
    }
}
