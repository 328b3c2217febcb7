//! The registry of a [`Fleet`](super::Fleet). All callers share each roster, so a drain waits for all their picks.

use std::collections::HashMap;

use futures_util::future::BoxFuture;
use muster_proto::registry::{DrainProgress, Listing};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    discovery::{Discovery, Instance, Roster, Status, Update},
    registration::{Registrar, Standing, Wish},
};

#[derive(Debug, Default)]
pub(super) struct Directory(Mutex<HashMap<String, Roster>>);

impl Directory {
    pub(super) fn service(&self, name: &str) -> Roster {
        self.0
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
        Box::pin(async move {
            loop {
                let Wish { instance, drain_until } = wishes.borrow_and_update().clone();
                let mut listed = Instance::from_listing(Listing {
                    instance: Some(instance),
                    ..Listing::default()
                });
                if let (Some(instance), Some(_)) = (&mut listed, drain_until) {
                    instance.status = Status::Draining;
                }
                let let_go = roster
                    .apply(Update { listed: listed.into_iter().collect(), ..Update::default() });
                standing.send_replace(Standing::Listed);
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
                    return drop(
                        roster.apply(Update { cancelled: vec![first.id], ..Update::default() }),
                    );
                }
            }
        })
    }
}
