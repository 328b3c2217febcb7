//! `muster events publish` and `tail`, which send and follow events through the registry.

use futures_util::StreamExt;
use muster_net::Link;
use muster_properties::mask_event;
use muster_proto::{
    cluster::{ListNodesRequest, cluster_client::ClusterClient},
    events::{
        self as proto, PublishRequest, Receipt, TailRequest, Target, delivery::Delivery,
        events_client::EventsClient,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};
use tonic::{Response, Status};

use super::{
    failure::{Exit, Failure, Outcome},
    input,
    output::{Output, counted, note, now},
    remote::{Opened, RegistryFlags, Remote, StreamHandler},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send an event to everyone, to a service or to one instance
    Publish(Publish),
    /// Print events as they come
    Tail(Tail),
}

impl Command {
    pub(super) async fn run(self) -> Outcome {
        match self {
            Self::Publish(args) => args.run().await,
            Self::Tail(mut args) => {
                args.registry.open()?.follow(&mut args).await?;
                Ok(Exit::Done)
            }
        }
    }
}

pub(super) fn target(service: &Option<String>, instance: &Option<String>) -> Option<Target> {
    let [service, instance] = [service, instance].map(|name| name.clone().unwrap_or_default());
    Some(Target { service, instance })
}

/// An empty name, as from a script's unset variable, would mean everyone.
pub(super) fn name(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.into()) }
}

#[derive(clap::Args)]
pub(crate) struct Publish {
    /// The event's type, such as shop.cache.cleared
    r#type: String,
    /// Its data, as JSON. `-` reads standard input
    data: Option<String>,
    /// Send it only to this service's instances
    #[arg(long, value_name = "NAME", value_parser = name)]
    service: Option<String>,
    /// Send it only to the instance with this id
    #[arg(long, value_name = "ID", value_parser = name)]
    instance: Option<String>,
    /// What it is about
    #[arg(long, value_name = "TEXT")]
    subject: Option<String>,
    /// Where it comes from
    #[arg(long, value_name = "URI", default_value = "muster-cli")]
    source: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

/// The data stays as it was written, so that no number loses digits.
#[derive(Serialize)]
struct Outgoing<'a> {
    specversion: &'a str,
    id: String,
    time: String,
    source: &'a str,
    r#type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
}

impl Publish {
    async fn run(self) -> Outcome {
        let data = match self.data {
            Some(data) if data == "-" => Some(input::standard_input()?),
            data => data,
        };
        let data = data.map(RawValue::from_string).transpose().map_err(|error| {
            Exit::Usage
                .because(format!("the data is not JSON: {error}"))
                .hint(r#"Quote it for the shell, like '{"id": 7}' or '"some text"'."#)
        })?;
        let event = Outgoing {
            specversion: "1.0",
            id: uuid::Uuid::new_v4().to_string(),
            time: now(),
            source: &self.source,
            r#type: &self.r#type,
            subject: self.subject.as_deref(),
            data,
        };
        let event = serde_json::to_vec(&event).expect("every key is a string").into();
        let request = PublishRequest { event, target: target(&self.service, &self.instance) };
        let registry = self.registry.open()?;
        let sent = send(&registry, async |mut events| events.publish(request).await).await?;
        self.output.show(&sent, |screen| screen.line(sent.line()))?;
        sent.outcome()
    }
}

/// Finds a node that answers, and then sends once: a second try elsewhere might deliver the event twice.
pub(super) async fn send(
    registry: &Remote,
    send: impl AsyncFnOnce(EventsClient<Link>) -> Result<Response<Receipt>, Status>,
) -> Result<Sent, Failure> {
    let answering = async |link: Link| {
        let mut cluster = ClusterClient::new(link.clone());
        let answer = registry.with_timeout(cluster.list_nodes(ListNodesRequest {})).await;
        match answer.map_err(Failure::from) {
            Err(failure) if failure.exit == Exit::Unavailable => Err(failure),
            _ => Ok(link),
        }
    };
    let events = EventsClient::new(registry.try_each(answering).await?);
    let receipt = registry.with_timeout(send(events)).await.map_err(Failure::from);
    let receipt = receipt.map_err(|failure| match failure.exit {
        Exit::NotFound => failure.hint("`muster instances` lists the services and ids."),
        _ => failure,
    })?;
    let Receipt { id, subscribers, unreached_nodes } = receipt.into_inner();
    Ok(Sent { id, subscribers, unreached_nodes })
}

/// What became of an event.
#[derive(Serialize)]
pub(super) struct Sent {
    id: String,
    subscribers: u32,
    unreached_nodes: Vec<String>,
}

impl Sent {
    pub(super) fn line(&self) -> String {
        format!("Handed {} to {}.", self.id, counted(self.subscribers as usize, "subscriber"))
    }

    pub(super) fn outcome(&self) -> Outcome {
        if self.unreached_nodes.is_empty() {
            return Ok(Exit::Done);
        }
        let nodes = self.unreached_nodes.join(", ");
        Err(Exit::Incomplete
            .because(format!("the subscribers of {nodes} may have missed it"))
            .hint("`muster cluster` shows the nodes."))
    }
}

#[derive(clap::Args)]
pub(crate) struct Tail {
    /// Only these types. One that ends in * stands for all that start with the rest
    #[arg(value_name = "TYPE")]
    types: Vec<String>,
    /// Leave out the events for other services
    #[arg(long, value_name = "NAME", value_parser = name)]
    service: Option<String>,
    /// Leave out the events for other instances
    #[arg(long, value_name = "ID", value_parser = name)]
    instance: Option<String>,
    /// Stop after this many events
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print secrets in clear
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

/// What the line for people shows of an event.
#[derive(Deserialize)]
struct Incoming {
    r#type: String,
    subject: Option<String>,
    mustersender: Option<String>,
    musterservice: Option<String>,
    musterinstance: Option<String>,
    data: Option<Box<RawValue>>,
    data_base64: Option<String>,
}

impl Incoming {
    fn line(&self) -> String {
        let labelled = [
            ("about ", self.subject.as_deref()),
            ("from ", self.mustersender.as_deref()),
            ("to ", self.musterservice.as_deref()),
            ("instance ", self.musterinstance.as_deref()),
            ("", self.data.as_deref().map(RawValue::get)),
            ("base64 ", self.data_base64.as_deref()),
        ];
        let parts =
            labelled.into_iter().filter_map(|(label, text)| Some(format!("  {label}{}", text?)));
        format!("{}  {}{}", now(), self.r#type, parts.collect::<String>())
    }
}

/// The event with its secrets masked, if it has any. One without them is printed exactly as it was written.
fn masked(event: &RawValue) -> serde_json::Result<Option<Box<RawValue>>> {
    let mut event = serde_json::from_str(event.get())?;
    mask_event(&mut event).then(|| to_raw_value(&event)).transpose()
}

impl Tail {
    fn gap(&self, missed: Option<u64>, reason: &str) -> Result<(), Failure> {
        let json = json!({ "gap": { "missed": missed, "reason": reason } });
        let lost = missed.map_or("events".into(), |missed| counted(missed as usize, "event"));
        let line = format!("{}  (gap: {lost} may be lost: {reason})", now());
        Ok(self.output.show(&json, |screen| screen.line(line))?)
    }
}

impl StreamHandler for Tail {
    type Message = proto::Delivery;

    async fn open(&self, link: Link) -> Opened<proto::Delivery> {
        let target = target(&self.service, &self.instance);
        let request = TailRequest { types: self.types.clone(), target, observer: false };
        Ok(EventsClient::new(link).tail(request).await?.into_inner().boxed())
    }

    fn handle(&mut self, message: proto::Delivery) -> Result<bool, Failure> {
        match message.delivery {
            Some(Delivery::Event(bytes)) => {
                let garbled = |error| Exit::Other.because(format!("an event is garbled: {error}"));
                let whole: &RawValue = serde_json::from_slice(&bytes).map_err(garbled)?;
                let masked = (!self.reveal).then(|| masked(whole)).transpose().map_err(garbled)?;
                let whole = masked.as_ref().and_then(Option::as_deref).unwrap_or(whole);
                self.output.show(&whole, |screen| {
                    screen.line(serde_json::from_str::<Incoming>(whole.get())?.line())
                })?;
                self.count = self.count.map(|left| left - 1);
            }
            Some(Delivery::Gap(gap)) => {
                self.gap(Some(gap.missed).filter(|&missed| missed > 0), &gap.reason)?;
            }
            Some(Delivery::Subscribed(subscribed)) => note(match subscribed.refusal.as_str() {
                "" => "Listening.".into(),
                refusal => format!("Listening, but only to events for everyone: {refusal}"),
            }),
            Some(Delivery::Heartbeat(_)) | None => {}
        }
        Ok(self.count == Some(0))
    }

    fn interrupted(&mut self) -> Result<(), Failure> {
        self.gap(None, "the connection broke")
    }
}
