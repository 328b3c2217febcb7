//! The registry of a [`Fleet`](super::Fleet). All callers share each roster, so a drain waits for all their picks.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::BoxFuture;
use muster_proto::{ServiceName, registry as proto};
use parking_lot::Mutex;

use super::bus::Inboxes;
use crate::{
    discovery::{Discovery, Instance, Registration, RegistrationState, Roster, Status, Update},
    events::InstanceChanged,
};

#[derive(Debug, Default)]
pub(super) struct Directory {
    rosters: Mutex<HashMap<ServiceName, Roster>>,
    pub(super) inboxes: Arc<Inboxes>,
}

impl Directory {
    pub(super) fn service(&self, name: &str) -> Roster {
        let empty = || Roster::fixed(Vec::<Instance>::new());
        self.rosters.lock().entry(ServiceName::new(name)).or_insert_with(empty).clone()
    }
}

impl Discovery for Directory {
    fn roster(&self, service: &str) -> Roster {
        self.service(service)
    }

    fn register(&self, registration: Registration) -> Option<BoxFuture<'static, ()>> {
        let roster = self.service(registration.service());
        Some(Box::pin(keep_listed(registration, roster, self.inboxes.clone())))
    }
}

async fn keep_listed(mut registration: Registration, roster: Roster, inboxes: Arc<Inboxes>) {
    let (service, Instance { id, address, .. }) =
        (registration.service().to_string(), registration.instance());
    let announce = |status: &str| {
        let (service, id, status) = (service.clone(), id.clone(), status.to_owned());
        let (host, port) = (address.host().to_owned(), address.port());
        inboxes.announce(InstanceChanged { service, id, host, port, status }.into_event());
    };
    let (reports, mut announced) = (registration.clone(), None);
    loop {
        let instance = registration.instance();
        let status = instance.status;
        let let_go = roster.apply(Update { listed: vec![instance], ..Update::default() });
        reports.report(RegistrationState::Listed);
        if announced.replace(status) != Some(status) {
            announce(proto::Status::from(status).as_str_name().trim_start_matches("STATUS_"));
        }
        let report_drain = async {
            if status == Status::Draining {
                let_go.await;
                reports.report(RegistrationState::Draining {
                    waiting_for: Vec::new(),
                    finished: true,
                });
            }
            std::future::pending().await
        };
        let goes_on = tokio::select! {
            biased;
            changed = registration.changed() => changed,
            never = report_drain => never,
        };
        if !goes_on {
            announce(InstanceChanged::GONE);
            return drop(roster.apply(Update { cancelled: vec![id], ..Update::default() }));
        }
    }
}
