//! `/turbine.stream`: the merged figures as a Hystrix stream, so that the classic dashboard works unchanged.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    fmt::Write,
    sync::Arc,
    time::Duration,
};

use axum::{Router, body::Body, extract::Query, response::Response, routing::get};
use futures_util::{StreamExt, stream};
use muster_proto::hystrix::{PERCENTILES, Record, event_stream};
use muster_server_kit::{Caller, Grant, HttpError, Server};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    hub::Hub,
    reading::Pool,
    snapshot::{Cluster, Command},
};

const COMMAND: &str = "HystrixCommand";
const POOL: &str = "HystrixThreadPool";
/// What Turbine calls the cluster of a request that names none.
const DEFAULT_CLUSTER: &str = "default";

#[derive(Deserialize)]
struct Parameters {
    #[serde(default)]
    cluster: String,
    /// Milliseconds between rounds of records. The dashboard may send it empty.
    #[serde(default)]
    delay: String,
}

pub(crate) fn mount(server: &mut Server, hub: &Arc<Hub>) {
    let (hub, stopping) = (hub.clone(), server.stopping());
    let stream = async move |caller: Caller, Query(parameters): Query<Parameters>| {
        caller.require_any(Grant::Discover)?;
        let cluster = chosen_cluster(&hub, &caller, &parameters.cluster)?;
        // The dashboard's proxy gives up after 10 s of silence.
        let period =
            Duration::from_millis(parameters.delay.parse().unwrap_or(500).clamp(250, 5000));
        let reader = Reader { hub, caller, cluster, shown: HashSet::new() };
        // Each round is written when the connection has room for it, so nothing queues up for a reader.
        let rounds =
            stream::unfold((reader, Duration::ZERO), move |(mut reader, wait)| async move {
                tokio::time::sleep(wait).await;
                Some((Ok::<_, Infallible>(reader.round()), (reader, period)))
            });
        let body = Body::from_stream(rounds.take_until(stopping.cancelled_owned()));
        Ok::<Response, HttpError>(event_stream(body))
    };
    server.http(Router::new().route("/turbine.stream", get(stream)));
}

/// `None` stands for every service.
fn chosen_cluster(hub: &Hub, caller: &Caller, asked: &str) -> Result<Option<String>, HttpError> {
    let (asked, snapshot) = (asked.trim().to_lowercase(), hub.snapshot());
    let exists = snapshot.visible_to(caller).iter().any(|cluster| *cluster.name == asked);
    let expected = &hub.settings.clusters.expected;
    if !exists && (asked.is_empty() || asked == DEFAULT_CLUSTER) {
        Ok(None)
    } else if exists || expected.iter().any(|name| name.to_lowercase() == asked) {
        Ok(Some(asked))
    } else {
        Err(HttpError::not_found(format!(
            "there is no cluster {asked:?}; the page at / lists them, and without `cluster` you get every service"
        )))
    }
}

struct Reader {
    hub: Arc<Hub>,
    caller: Caller,
    cluster: Option<String>,
    /// The type and title of each tile that it has been sent.
    shown: HashSet<(&'static str, String)>,
}

impl Reader {
    fn round(&mut self) -> String {
        let snapshot = self.hub.snapshot();
        let mut clusters = snapshot.visible_to(&self.caller);
        clusters.retain(|it| self.cluster.as_ref().is_none_or(|name| *it.name == **name));
        let mut uses = HashMap::<_, u32>::new();
        for cluster in &clusters {
            let commands = cluster.present().map(|command| (COMMAND, &*command.name));
            let pools = cluster.pools.keys().map(|name| (POOL, &**name));
            commands.chain(pools).for_each(|tile| *uses.entry(tile).or_default() += 1);
        }

        let (mut text, mut shown) = (String::from(": ping\n\n"), HashSet::new());
        for cluster in clusters {
            for command in cluster.present() {
                let shared = uses[&(COMMAND, &*command.name)] > 1;
                let title = title(cluster, &command.name, shared);
                let write = || command_event(cluster, command, &title);
                match shared {
                    true => text += &write(),
                    false => text += command.event.get_or_init(write),
                }
                shown.insert((COMMAND, title));
            }
            for (name, (pool, hosts)) in &cluster.pools {
                let title = title(cluster, name, uses[&(POOL, &**name)] > 1);
                let mut record = json!({ "type": POOL, "name": title, "reportingHosts": hosts });
                Pool::FIELDS.iter().zip(pool.0).for_each(|(key, sum)| record[key] = sum.into());
                _ = write!(text, "data: {record}\n\n");
                shown.insert((POOL, title));
            }
        }
        for (kind, title) in self.shown.difference(&shown) {
            _ = write!(text, "data: {}\n\n", removal(kind, title));
        }
        self.shown = shown;
        // The bound on unsent replies counts a round's length, so spare room would escape it.
        text.shrink_to_fit();
        text
    }
}

/// The dashboard has one tile for each name, so a name that several services use says whose it is.
fn title(cluster: &Cluster, name: &str, shared: bool) -> String {
    as_text(&match (shared, *cluster.name == *cluster.service) {
        (false, _) => name.to_owned(),
        (true, true) => format!("{}.{name}", cluster.service),
        (true, false) => format!("{}.{}.{name}", cluster.name, cluster.service),
    })
}

/// The dashboard pastes names into its page unescaped, and also looks its tiles up by them.
fn as_text(name: &str) -> String {
    name.replace(['<', '>', '&', '"', '\'', '`', '\\'], "_")
}

/// Without it a tile would go on showing its last figures. The dashboard finds the tile by a CSS selector.
fn removal(kind: &str, title: &str) -> Value {
    let mut selector = String::new();
    for character in title.chars() {
        if character == ' ' || character.is_ascii_punctuation() {
            selector.push('\\');
        }
        selector.push(character);
    }
    json!({ "type": kind, "name": title, "escapedName": selector, "deleteData": "true" })
}

fn command_event(cluster: &Cluster, command: &Command, title: &str) -> String {
    let merged = &command.line.merged;
    let time = |millis: f64| Duration::from_micros((millis * 1e3).min(u32::MAX.into()) as u64);
    let record = Record {
        name: title,
        group: &as_text(&cluster.service),
        hosts: merged.readings,
        breakers: merged.states.total(),
        open: merged.open(),
        // The dashboard shows a forced state in place of the others, so it must hold for every host.
        forced_open: merged.states.forced_open == merged.readings,
        forced_closed: merged.states.forced_closed == merged.readings,
        counts: merged.counts,
        window: merged.window,
        in_flight: merged.in_flight,
        mean: time(merged.mean_ms()),
        percentiles: PERCENTILES.map(|percent| time(merged.percentile_ms(percent).into())),
        policy: merged.policy.unwrap_or_default(),
    };
    record.to_string()
}
