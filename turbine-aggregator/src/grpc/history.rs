//! Finds the history that a request names.

use std::time::Duration;

use muster_proto::{
    ServiceName,
    turbine::{GetHistoryRequest, History, Side},
};
use muster_server_kit::{Caller, Grant};
use tonic::Status;

use crate::{history::Subject, hub::Hub, snapshot::Service};

pub(super) fn find(
    hub: &Hub,
    caller: &Caller,
    request: &GetHistoryRequest,
) -> Result<History, Status> {
    let GetHistoryRequest { service: name, cluster, command, callee, span, .. } = request;
    let (name, callee) = (ServiceName::new(name), ServiceName::new(callee));
    caller.require(Grant::Discover, &name)?;
    let span = span.map(Duration::try_from).transpose();
    let span = span.map_err(|_| Status::invalid_argument("`span` is negative"))?;
    let snapshot = hub.snapshot();
    let service = snapshot.services.get(&name).cloned().unwrap_or_default();

    // What has just appeared is in the snapshot before it has a point.
    let (subject, exists, what) = match (&**command, &*callee, request.side()) {
        ("", "", Side::Served) => {
            (Subject::Side(Side::Served), service.served.is_some(), "served calls".into())
        }
        ("", "", Side::Made) => {
            (Subject::Side(Side::Made), service.made.is_some(), "calls made".into())
        }
        ("", "", Side::Called) => {
            let exists = snapshot.services.values().any(|it| it.links.contains_key(&name));
            (Subject::Side(Side::Called), exists, "callers".into())
        }
        (_, "", Side::Unspecified) => {
            let cluster = cluster_of(&name, &service, cluster)?;
            let exists = service.cluster(&cluster).is_some_and(|it| it.command(command).is_some());
            let subject = Subject::Command { cluster: cluster.into(), name: (**command).into() };
            (subject, exists, format!("command {command:?}"))
        }
        ("", _, Side::Unspecified) => {
            caller.require(Grant::Discover, &callee)?;
            let exists = service.links.contains_key(&callee);
            (Subject::Link(callee.clone()), exists, format!("calls to {callee}"))
        }
        _ => {
            return Err(Status::invalid_argument(
                "give only one of `command`, `callee` and `side`",
            ));
        }
    };
    let history = hub.history.read();
    let found = history.of(&name, &subject, span.filter(|span| !span.is_zero()));
    let found = found.or_else(|| exists.then(|| history.with_points(Vec::new())));
    found.ok_or_else(|| Status::not_found(format!("{name} has no {what}")))
}

fn cluster_of(name: &ServiceName, service: &Service, given: &str) -> Result<String, Status> {
    let mut clusters: Vec<_> = service.clusters.iter().collect();
    if clusters.iter().any(|cluster| cluster.has_instances()) {
        clusters.retain(|cluster| cluster.has_instances());
    }
    match (given, &clusters[..]) {
        ("", []) => Ok(name.to_string()),
        ("", [only]) => Ok(only.name.to_string()),
        ("", _) => {
            Err(Status::invalid_argument(format!("{name} is in several clusters; name one")))
        }
        (given, _) => Ok(given.to_lowercase()),
    }
}
