//! The chart's pods, one of each, with their own `--listen` and their own names.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    process::Command,
};

use anyhow::{Result, ensure};
use muster_harness::{Ca, eventually, json_of};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    deploy::{
        Network, PASSWORD, USER,
        chart::{rendered, serving},
        items, output_of, repository, start, stop, text, use_every_server,
    },
    own_network::is_in_own_network,
};

const OWN_HOSTS: &str = r#"touch "$TMPDIR/hosts"; mount --bind "$TMPDIR/hosts" /etc/hosts"#;
const NO_IPV4: &str = "ip address delete 127.0.0.1/8 dev lo";
const NO_IPV6: &str = "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6";

fn one_of_each(uri: &str) -> Result<Value> {
    let mut values = serving(uri)?;
    for server in ["registry", "config", "gateway"] {
        values[server]["replicas"] = 1.into();
    }
    Ok(values)
}

async fn works_with_only(ip: IpAddr, test: &str, setup: &str) -> Result<()> {
    if !is_in_own_network(module_path!(), test, &format!("{OWN_HOSTS}\n{setup}"))? {
        return Ok(());
    }
    let addresses = output_of(Command::new("ip").args(["-oneline", "address"]))?;
    assert_eq!(addresses.lines().count(), 1, "{addresses}");

    let (repository, volumes) = (repository()?, TempDir::new()?);
    let pods = rendered(&one_of_each(&repository.uri())?)?.pods(volumes.path())?;
    let servers = start(&pods, Network::Shared(ip)).await?;
    use_every_server(&servers).await?;
    stop(servers).await
}

#[tokio::test]
async fn the_pods_work_with_only_ipv6() -> Result<()> {
    works_with_only(Ipv6Addr::LOCALHOST.into(), "the_pods_work_with_only_ipv6", NO_IPV4).await
}

#[tokio::test]
async fn the_pods_work_with_only_ipv4() -> Result<()> {
    works_with_only(Ipv4Addr::LOCALHOST.into(), "the_pods_work_with_only_ipv4", NO_IPV6).await
}

#[tokio::test]
async fn the_pods_work_with_tls_and_dns() -> Result<()> {
    if !is_in_own_network(module_path!(), "the_pods_work_with_tls_and_dns", OWN_HOSTS)? {
        return Ok(());
    }
    let (repository, volumes, ca) = (repository()?, TempDir::new()?, Ca::new()?);
    // The names that the manual asks for.
    let names = ["*.muster.svc", "*.registry-nodes.muster.svc", "*.config-nodes.muster.svc"];
    let identity = ca.issue("muster", &names)?;
    let mut values = one_of_each(&repository.uri())?;
    values["registry"]["dns"]["enabled"] = true.into();
    values["common"]["settings"] = json!({
        "tls": {"cert": identity.cert_path, "key": identity.key_path},
        "client_tls": {"ca": ca.cert_path()},
        "users": [{"name": "anonymous", "grants": {"discover": "*"}}],
    });
    let chart = rendered(&values)?;
    let pods = chart.pods(volumes.path())?;
    let servers = start(&pods, Network::Shared(Ipv4Addr::LOCALHOST.into())).await?;

    // Those that are found through the registry must be listed under a name that is in the certificate.
    let client = ca.https()?;
    for server in ["config", "turbine"] {
        let url = format!("https://registry.muster.svc:8761/eureka/apps/muster-{server}");
        let listing = async || json_of(client.get(&url).basic_auth(USER, Some(PASSWORD))).await;
        let listed = &eventually(server, listing).await?["application"]["instance"][0];
        let (host, port) = (text(&listed["hostName"]), &listed["securePort"]["$"]);
        json_of(client.get(format!("https://{host}:{port}/actuator/health"))).await?;
    }

    let registry = &chart.named("StatefulSet", "registry")?["spec"]["template"]["spec"];
    let exposed = &chart.named("Service", "registry-dns")?["spec"]["ports"];
    for (index, transport) in ["+notcp", "+tcp"].into_iter().enumerate() {
        let mut ports = items(&registry["containers"][0]["ports"]);
        let port = ports.find(|it| it["name"] == exposed[index]["targetPort"]);
        let mut dig = Command::new("dig");
        dig.args(["@127.0.0.1", "+short", transport, "muster-gateway.service.muster", "SRV", "-p"]);
        dig.args(port.map(|it| text(&it["containerPort"])));
        eventually("DNS to name the gateway", async || {
            let answer = output_of(&mut dig)?;
            ensure!(answer.contains(" 8080 "), "{answer}");
            Ok(())
        })
        .await?;
    }
    stop(servers).await
}
