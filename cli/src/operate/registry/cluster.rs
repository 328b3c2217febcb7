//! `muster cluster`: lists the registry's nodes with their figures and problems.

use futures_util::future::join_all;
use muster_net::Link;
use muster_proto::cluster::{
    self as proto, DescribeNodeRequest, ListNodesRequest, NodeState, cluster_client::ClusterClient,
};
use serde::Serialize;

use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{Output, note, or_blank, span, variant},
    remote::{RegistryFlags, Remote},
};

#[derive(clap::Args)]
pub(crate) struct Cluster {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

#[derive(Serialize)]
struct Node {
    url: String,
    state: &'static str,
    problems: Vec<String>,
    /// Absent if it cannot be reached, or the user may not ask.
    figures: Option<Figures>,
    #[serde(skip)]
    denied: bool,
}

#[derive(Serialize)]
struct Figures {
    version: String,
    uptime_seconds: i64,
    services: u64,
    instances: u64,
    suspect_instances: u64,
    leases: u64,
    watchers: u64,
}

impl Cluster {
    pub(in crate::operate) async fn run(self) -> Outcome {
        let registry = self.registry.open()?;
        let describe_all = async |link: Link| {
            let mut client = ClusterClient::new(link.clone());
            let listed = registry.with_timeout(client.list_nodes(ListNodesRequest {})).await?;
            let nodes = listed.into_inner().nodes.into_iter();
            Ok(join_all(nodes.map(|node| describe(&registry, link.clone(), node))).await)
        };
        let nodes: Vec<Node> = registry.try_each(describe_all).await?;
        let rows = nodes.iter().map(|node| {
            let figure = |show: fn(&Figures) -> String| or_blank(node.figures.as_ref().map(show));
            [
                node.url.clone(),
                node.state.into(),
                figure(|figures| figures.version.clone()),
                figure(|figures| span(figures.uptime_seconds)),
                figure(|figures| figures.instances.to_string()),
                figure(|figures| figures.suspect_instances.to_string()),
                figure(|figures| figures.leases.to_string()),
                figure(|figures| figures.watchers.to_string()),
                node.problems.join("; "),
            ]
        });
        #[rustfmt::skip]
        let headings = [
            "NODE", "STATE", "VERSION", "UPTIME", "INSTANCES", "SUSPECT", "LEASES", "WATCHERS", "PROBLEMS",
        ];
        self.output.table(&nodes, headings, rows)?;
        if nodes.iter().any(|node| node.denied) {
            note("The nodes' figures and own problems need the grant `operate`.");
        }
        Ok(Exit::found_if(nodes.iter().any(|node| !node.problems.is_empty())))
    }
}

async fn describe(registry: &Remote, link: Link, listed: proto::Node) -> Node {
    let state = listed.state();
    let mut node = Node {
        url: listed.url,
        state: variant(state.as_str_name(), "NODE_STATE_"),
        problems: Vec::new(),
        figures: None,
        denied: false,
    };
    let url = match state {
        NodeState::Self_ => String::new(),
        NodeState::Up => node.url.clone(),
        _ => {
            let problem = Some(listed.problem).filter(|problem| !problem.is_empty());
            node.problems.push(problem.unwrap_or_else(|| "not in step yet".into()));
            node.problems
                .extend(listed.last_heard.map(|ago| format!("heard {} ago", span(ago.seconds))));
            return node;
        }
    };
    let mut client = ClusterClient::new(link);
    let answer = registry.with_timeout(client.describe_node(DescribeNodeRequest { url })).await;
    match answer.map(tonic::Response::into_inner).map_err(Failure::from) {
        Ok(own) => {
            let problems = [
                (!own.serving).then(|| "not serving lists yet".into()),
                own.self_preservation_left.map(|left| {
                    format!("keeping lapsed instances for another {}", span(left.seconds))
                }),
                Some(own.storage_problem).filter(|problem| !problem.is_empty()),
            ];
            node.problems.extend(problems.into_iter().flatten());
            node.figures = Some(Figures {
                version: own.version,
                uptime_seconds: own.uptime.unwrap_or_default().seconds,
                services: own.services,
                instances: own.instances,
                suspect_instances: own.suspect_instances,
                leases: own.leases,
                watchers: own.watchers,
            });
        }
        Err(failure) if failure.exit == Exit::Denied => node.denied = true,
        Err(failure) => node.problems.push(failure.cause),
    }
    node
}
