//! The registry of a [`Fleet`](super::Fleet). All callers share each roster, so a drain waits for all their picks.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::BoxFuture;
use muster_proto::registry::{self as proto, DrainProgress, Listing};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::bus::Inboxes;
use crate::{
    discovery::{Discovery, Instance, Roster, Update},
    events::InstanceChanged,
    registration::{Registrar, Standing, Wish},
};

#[derive(Debug, Default)]
pub(super) struct Directory {
    rosters: Mutex<HashMap<String, Roster>>,
    pub(super) inboxes: Arc<Inboxes>,
}

impl Directory {
    pub(super) fn service(&self, name: &str) -> Roster {
        self.rosters
            .lock()
            .entry(name.to_lowercase())
            .or_insert_with(|| Roster::fixed(Vec::<Instance>::new()))
            .clone()
    }
}

impl Discovery for Directory {
    fn roster(&self, service: &str) -> Roster {
        self.service(service)
    }
}

impl Registrar for Directory {
    fn hold(
        &self,
        mut wishes: watch::Receiver<Wish>,
        standing: watch::Sender<Standing>,
    ) -> BoxFuture<'static, ()> {
        let first = wishes.borrow().instance.clone();
        let roster = self.service(&first.service);
        let mut herald =
            Herald { inboxes: self.inboxes.clone(), instance: first.clone(), told: "" };
        Box::pin(async move {
            loop {
                let Wish { mut instance, drain_until } = wishes.borrow_and_update().clone();
                if drain_until.is_some() {
                    instance.set_status(proto::Status::Draining);
                }
                let status = instance.status();
                let listed = Instance::from_listing(Listing {
                    instance: Some(instance),
                    ..Listing::default()
                });
                let let_go = roster
                    .apply(Update { listed: listed.into_iter().collect(), ..Update::default() });
                standing.send_replace(Standing::Listed);
                herald.tell(status.as_str_name().trim_start_matches("STATUS_"));
                let report_drain = async {
                    if drain_until.is_some() {
                        let_go.await;
                        standing.send_replace(Standing::Draining(DrainProgress {
                            waiting_for: Vec::new(),
                            finished: true,
                        }));
                    }
                    std::future::pending().await
                };
                let changed = tokio::select! {
                    biased;
                    changed = wishes.changed() => changed,
                    never = report_drain => never,
                };
                if changed.is_err() {
                    herald.tell(InstanceChanged::GONE);
                    return drop(
                        roster.apply(Update { cancelled: vec![first.id], ..Update::default() }),
                    );
                }
            }
        })
    }
}

/// Announces each new status of one instance.
struct Herald {
    inboxes: Arc<Inboxes>,
    instance: proto::Instance,
    told: &'static str,
}

impl Herald {
    fn tell(&mut self, status: &'static str) {
        if std::mem::replace(&mut self.told, status) != status {
            let proto::Instance { service, id, host, port, secure_port, .. } =
                self.instance.clone();
            let port = port.max(secure_port).try_into().unwrap_or_default();
            let change = InstanceChanged {
                service: service.to_lowercase(),
                id,
                host,
                port,
                status: status.into(),
            };
            self.inboxes.announce(change.into_event());
        }
    }
}
