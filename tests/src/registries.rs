use anyhow::Result;
use muster_harness::{Launch, Server, free_port};
use muster_sdk::{Muster, MusterBuilder, config::Config};

/// Starts a cluster of `size` registry nodes.
pub async fn registry_cluster(size: usize) -> Result<Vec<Server>> {
    let ports = (0..size).map(|_| free_port()).collect::<Result<Vec<_>>>()?;
    let peers =
        ports.iter().map(|port| format!("http://127.0.0.1:{port}")).collect::<Vec<_>>().join(",");
    let launch =
        |port| Launch::muster("muster-registry")?.port(port).args(["--peers", &peers]).spawn();
    let mut nodes = ports.into_iter().map(launch).collect::<Result<Vec<_>>>()?;
    for node in &mut nodes {
        node.ready().await?;
    }
    Ok(nodes)
}

/// The servers' URLs, with commas between them.
pub fn urls_of<'a>(servers: impl IntoIterator<Item = &'a Server>) -> String {
    servers.into_iter().map(Server::url).collect::<Vec<_>>().join(",")
}

/// An application that uses these registry nodes and no configuration.
pub fn application(name: &str, registry: &str) -> MusterBuilder {
    Muster::builder(name).registry(registry).config(Config::empty())
}
