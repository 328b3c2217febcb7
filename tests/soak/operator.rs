//! Operators who edit instances through every registry node, and remember what was acknowledged.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use muster_proto::registry::{
    EditRequest, InstanceKey, Status, edit_request::Weight, registry_client::RegistryClient,
};
use tokio::{sync::Mutex, time::sleep};
use tonic::transport::{Channel, Endpoint};

use crate::{
    eureka,
    fleet::Fleet,
    listing::{Listing, NOTE},
    member::Kind,
};

const PACE: Duration = Duration::from_millis(250);

pub(crate) struct Operators {
    /// With no timeout or keep-alive: an edit that was given up on could land after a later one, and rightly win.
    nodes: Vec<RegistryClient<Channel>>,
    fields: Vec<Field>,
    acknowledged: Cell<u64>,
    refused_for_space: Cell<u64>,
}

struct Field {
    key: InstanceKey,
    name: String,
    /// What it may be: the last acknowledged value, then those of later edits whose fate is unknown. It is locked during
    /// an edit, so that edits of one field have an order.
    possible: Mutex<Vec<Option<String>>>,
}

impl Operators {
    pub(crate) fn new(fleet: &Fleet) -> Result<Self> {
        let connect =
            |node| Ok(RegistryClient::new(Endpoint::new(fleet.get(node).url())?.connect_lazy()));
        let mut fields = Vec::new();
        let mut add = |service: &str, id: String, names: &[&str]| {
            let key = InstanceKey { service: service.into(), id };
            let notes = (0..4).map(|number| format!("{NOTE}{number}"));
            for name in names.iter().map(|name| name.to_string()).chain(notes) {
                let possible = Mutex::new(vec![unedited(&name)]);
                fields.push(Field { key: key.clone(), name, possible });
            }
        };
        // Backends stay in service, so that one is always healthy.
        Kind::Backend.members().for_each(|it| add(it.kind.service(), it.to_string(), &["weight"]));
        // The first always stays in service, or the registry would rightly report the service as down.
        for (number, id) in eureka::ids().enumerate() {
            add(eureka::SERVICE, id, if number == 0 { &["weight"] } else { &["weight", "status"] });
        }
        let nodes = Kind::Registry.members().map(connect).collect::<Result<_>>()?;
        Ok(Self { nodes, fields, acknowledged: 0.into(), refused_for_space: 0.into() })
    }

    /// Edits until `done` is set, and then waits for the edits that are under way.
    pub(crate) async fn edit_until(&self, done: &Cell<bool>) {
        join_all(self.nodes.iter().map(async |node| {
            while !done.get() {
                let field = &self.fields[fastrand::usize(..self.fields.len())];
                let Ok(mut possible) = field.possible.try_lock() else { continue };
                let (request, value) = field.any_edit();
                match node.clone().edit(request).await {
                    Ok(_) => {
                        *possible = vec![value];
                        self.acknowledged.update(|count| count + 1);
                    }
                    // This refusal promises that nothing changed.
                    Err(refusal) if refusal.message().contains("No space left") => {
                        self.refused_for_space.update(|count| count + 1);
                    }
                    Err(_) => possible.push(value),
                }
                // The lock is kept, as nodes that cannot hear each other order edits by the clock.
                sleep(PACE).await;
            }
        }))
        .await;
    }

    /// Checks the fields of all listed instances.
    pub(crate) async fn ensure_kept_in(&self, listing: &Listing) -> Result<()> {
        for Field { key: InstanceKey { service, id }, name, possible } in &self.fields {
            let Some(fields) = listing.get(service, id) else { continue };
            let (actual, possible) = (fields.get(name).cloned(), possible.lock().await);
            ensure!(
                possible.contains(&actual),
                "an edit is lost: the {name} of {id} is {actual:?}, though {:?} was acknowledged",
                possible[0]
            );
        }
        Ok(())
    }

    pub(crate) fn summary(&self) -> String {
        let (acknowledged, refused) = (self.acknowledged.get(), self.refused_for_space.get());
        format!("{acknowledged} acknowledged, {refused} refused on a full disk")
    }
}

impl Field {
    /// An edit that sets or clears it, and how it is listed afterwards.
    fn any_edit(&self) -> (EditRequest, Option<String>) {
        let mut request = EditRequest { key: Some(self.key.clone()), ..EditRequest::default() };
        let clear = fastrand::u8(..4) == 0;
        let value = match self.name.as_str() {
            "status" => {
                let status = if clear { Status::Unspecified } else { Status::OutOfService };
                request.set_status(status);
                status.as_str_name().into()
            }
            "weight" => {
                let weight = fastrand::u32(2..10);
                request.weight =
                    Some(if clear { Weight::ClearWeight(true) } else { Weight::SetWeight(weight) });
                weight.to_string()
            }
            note => {
                let text = fastrand::u64(..).to_string();
                if clear {
                    request.clear_metadata.push(note.into());
                } else {
                    request.set_metadata.insert(note.into(), text.clone());
                }
                text
            }
        };
        (request, if clear { unedited(&self.name) } else { Some(value) })
    }
}

fn unedited(field: &str) -> Option<String> {
    match field {
        "status" => Some(Status::Up.as_str_name().into()),
        "weight" => Some("1".into()),
        _ => None,
    }
}
