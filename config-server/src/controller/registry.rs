//! Keeps the ledger in step with the registry, and with its copy on disk.

use std::{
    collections::HashSet,
    convert::Infallible,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use muster_net::{Link, Liveness};
use muster_proto::rollout::{
    LedgerRecord, WatchLedgerRequest, ledger_client::LedgerClient, ledger_content::Kind,
};
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::Controller;
use crate::{
    ledger::{self, Contact, track_key},
    rollout::track,
    saved::SavedFile,
};

/// How long the reads of a server that has just started wait for the registry's first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(2);
/// The registry sends something every 5 s.
const SILENCE: Duration = Duration::from_secs(15);
const PUT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

/// Each record in Base64, or nothing if they have never been read.
type Saved = Option<Vec<String>>;

impl Controller {
    pub(super) fn restore(&self, file: &SavedFile) {
        let ledger = &self.catalog.ledger;
        ledger.set_contact(Contact::Lost("the registry has not answered yet".into()));
        let decode = |text| LedgerRecord::decode(&*BASE64_STANDARD.decode(text).ok()?).ok();
        let records = file
            .read::<Saved>()
            .and_then(|saved| saved.into_iter().map(decode).collect::<Option<Vec<_>>>());
        if let Some(records) = records {
            records.into_iter().for_each(|record| ledger.take(record));
            ledger.caught_up(&HashSet::new());
        }
    }

    /// Never returns.
    pub(super) async fn save(&self, file: &SavedFile) {
        let ledger = &self.catalog.ledger;
        let (mut changes, mut saved) = (ledger.changed.subscribe(), ledger.records());
        loop {
            let records = ledger.records();
            let encode = |record: &LedgerRecord| BASE64_STANDARD.encode(record.encode_to_vec());
            let encoded = || -> Saved { Some(records.as_ref()?.iter().map(encode).collect()) };
            if records == saved || file.write(encoded()).await {
                saved = records;
                sleep(ledger.gathering_time()).await;
                _ = changes.changed().await;
            } else {
                sleep(RETRY).await;
            }
        }
    }

    /// Never returns.
    pub(super) async fn follow_registry(&self) {
        let ledger = &self.catalog.ledger;
        let following = async {
            let (mut rotation, mut are_all_old) = (self.registry.rotation(), true);
            loop {
                let link = rotation.next().await.fresh();
                let Err(failure) = self.follow_node(link, || rotation.reached()).await;
                let was_following = self.node.lock().take().is_some();
                are_all_old &= failure.code() == Code::Unimplemented;
                if was_following || rotation.round_is_over() {
                    self.lose_contact(&failure, std::mem::replace(&mut are_all_old, true));
                }
            }
        };
        let opening = async {
            sleep(FIRST_ANSWER).await;
            _ = ledger.opened.set(());
        };
        tokio::join!(following, opening);
    }

    fn lose_contact(&self, failure: &Status, is_old: bool) {
        const TOO_OLD: &str = "the registry is too old to keep holds and rollouts";
        let ledger = &self.catalog.ledger;
        // Behind one address there may be old nodes and new, and meeting an old one must release no hold.
        let is_empty = ledger.records().is_none_or(|records| records.is_empty());
        if ledger.contact() == Contact::Current {
            tracing::warn!(reason = failure.message(), "cannot follow holds and rollouts");
        }
        ledger.set_contact(match is_old {
            true if is_empty => Contact::Unsupported(TOO_OLD),
            true => Contact::Lost(TOO_OLD.into()),
            false => Contact::Lost(failure.message().into()),
        });
        _ = ledger.opened.set(());
    }

    async fn follow_node(
        &self,
        link: Link,
        mut reached: impl FnMut(),
    ) -> Result<Infallible, Status> {
        let silent = |_| Status::unavailable(format!("{} does not answer", link.url()));
        let mut client = LedgerClient::new(link.clone());
        let opening = timeout(Liveness::OPEN_TIMEOUT, client.watch(WatchLedgerRequest {}));
        let mut batches = opening.await.map_err(silent)??.into_inner();
        let (ledger, mut keys) = (&self.catalog.ledger, Some(HashSet::new()));
        while let Some(batch) = timeout(SILENCE, batches.message()).await.map_err(silent)?? {
            for record in batch.records {
                if let Some(Kind::Report(report)) = ledger::content(&record) {
                    let selector = report.selector.clone().unwrap_or_default();
                    // This server's own are newer here than in the registry.
                    if report.server != self.id
                        && ledger.track(&selector).is_some_and(|it| track::trial(&it).is_some())
                    {
                        let mut reports = self.reports.lock();
                        reports
                            .entry(track_key(&selector))
                            .or_default()
                            .insert(report, Instant::now());
                    }
                } else {
                    if let Some(keys) = &mut keys {
                        keys.insert(record.key.clone());
                    }
                    ledger.take(record);
                }
            }
            if let Some(keys) = keys.take_if(|_| batch.caught_up) {
                *self.node.lock() = Some(link.clone());
                ledger.caught_up(&keys);
                ledger.set_contact(Contact::Current);
                _ = ledger.opened.set(());
                reached();
            }
        }
        Err(Status::unavailable("the registry ended the watch"))
    }

    /// Sends what was decided here first, and what the registry has lost. Never returns.
    pub(super) async fn send_unsent(&self) {
        let ledger = &self.catalog.ledger;
        let mut changes = ledger.changed.subscribe();
        loop {
            let mut has_failed = false;
            for record in ledger.unsent().into_iter().filter(|_| self.node.lock().is_some()) {
                has_failed |= self.send(record).await.map(|it| ledger.take(it)).is_err();
            }
            if has_failed {
                sleep(RETRY).await;
            } else {
                _ = changes.changed().await;
            }
        }
    }

    /// Stores a record in the registry and then here, and says whether it is the one that stands.
    pub(super) async fn put(&self, content: Kind) -> Result<bool, Status> {
        let is_report = matches!(content, Kind::Report(_));
        let record = ledger::record(content);
        let standing = self.send(record.clone()).await?;
        let stands = standing == record;
        if !is_report {
            self.catalog.ledger.take(standing);
        }
        Ok(stands)
    }

    async fn send(&self, record: LedgerRecord) -> Result<LedgerRecord, Status> {
        let link = self.node.lock().clone().ok_or_else(|| self.out_of_contact())?;
        let answer = timeout(PUT_TIMEOUT, LedgerClient::new(link).put(record)).await;
        let answer = answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer")));
        answer.map(tonic::Response::into_inner).map_err(|failure| {
            let reason = failure.message();
            Status::unavailable(format!("the registry may not have stored the change: {reason}"))
        })
    }

    pub(super) fn out_of_contact(&self) -> Status {
        match self.catalog.ledger.contact() {
            Contact::Unsupported(reason) => Status::failed_precondition(reason),
            Contact::Lost(reason) => Status::unavailable(format!(
                "the config server cannot follow the registry: {reason}"
            )),
            Contact::Current => Status::unavailable("the config server has just lost the registry"),
        }
    }
}
