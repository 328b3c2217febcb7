//! `dig`, and nginx's resolver, against the registry's DNS server.

use std::{collections::BTreeSet, fs, process::Command, time::Duration};

use anyhow::{Result, ensure};
use muster_harness::{Launch, Server, eventually, free_port};
use muster_net::{Dialer, Link};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use tempfile::TempDir;

use super::fleet::program;

async fn registry() -> Result<(Server, u16)> {
    let port = free_port()?;
    Ok((
        Launch::muster("muster-registry")?
            .args(["--dns-listen", &port.to_string()])
            .start()
            .await?,
        port,
    ))
}

#[tokio::test]
async fn dig_gets_addresses_ports_and_negative_answers() -> Result<()> {
    let (registry, port) = registry().await?;
    let mut client = RegistryClient::new(Link::new(registry.url().parse()?, Dialer::default()));
    let many = (1..=200).map(|index| ("many", format!("127.0.1.{index}")));
    for (service, host) in many.chain([("stock", "127.0.0.1".into()), ("stock", "::1".into())]) {
        let instance = Instance {
            service: service.into(),
            id: host.clone(),
            host,
            port: 9001,
            ..Instance::default()
        };
        client
            .register(RegisterRequest { instance: Some(instance), ..RegisterRequest::default() })
            .await?;
    }
    let dig = |words: &str| {
        let output = Command::new("dig")
            .args(["@127.0.0.1", "-p", &port.to_string()])
            .args(words.split(' '))
            .output()?;
        let text = String::from_utf8(output.stdout)?;
        ensure!(
            output.status.success() && !text.contains("malformed") && !text.contains("extra bytes"),
            "{text}"
        );
        Ok(text)
    };
    assert_eq!(dig("+short stock.service.muster")?, "127.0.0.1\n");
    assert_eq!(dig("+short +tcp stock.service.muster AAAA")?, "::1\n");
    assert!(dig("+short stock.service.muster SRV")?.contains("0 1 9001 7f000001.addr.muster.\n"));
    assert_eq!(dig("+short 7f000001.addr.muster")?, "127.0.0.1\n");
    for (words, expected) in [
        ("missing.service.muster", "status: NXDOMAIN"),
        ("many.service.muster AAAA", "ANSWER: 0, AUTHORITY: 1"),
        ("example.test", "status: REFUSED"),
        ("+ignore +noedns many.service.muster", "flags: qr aa tc rd;"),
        ("+ignore many.service.muster", "udp: 1232"),
        ("many.service.muster", "ANSWER: 200,"),
        ("many.service.muster SRV", "ANSWER: 200, AUTHORITY: 0, ADDITIONAL: 201"),
        ("+edns=1 +noednsnegotiation stock.service.muster", "status: BADVERS"),
    ] {
        let printed = dig(words)?;
        assert!(printed.contains(expected), "{words}: {printed}");
    }
    Ok(())
}

/// As in a cluster, each instance has an address of its own and all have one port.
#[tokio::test]
async fn nginx_follows_a_deploy_without_a_failed_request() -> Result<()> {
    let ((registry, dns), port, folder) =
        (registry().await?, free_port()?.to_string(), TempDir::new()?);
    let start = |host: &str| {
        let site = folder.path().join(host);
        fs::create_dir(&site)?;
        fs::write(site.join("index.html"), host)?;
        Launch::program(host, muster_harness::binary("muster")?)
            .args([
                "run",
                "site",
                "--registry",
                &registry.url(),
                "--health",
                &format!("tcp://{host}:{port}"),
                "--",
            ])
            .arg(program("venv/bin/python")?)
            .args(["-m", "http.server", "--bind", host, &port, "--directory"])
            .arg(site)
            .spawn()
    };
    let (mut old, listen, file) =
        (start("127.0.0.2")?, free_port()?, folder.path().join("nginx.conf"));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {it};"))
        .concat();
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {temporary} resolver 127.0.0.1:{dns};
           server {{ listen 127.0.0.1:{listen}; location / {{
             set $site site.service.muster; proxy_pass http://$site:{port}; proxy_next_upstream off; }} }} }}"
    );
    fs::write(&file, settings)?;
    let nginx = Launch::program("nginx", "/usr/sbin/nginx")
        .args(["-e", "stderr", "-p", "{dir}", "-c"])
        .arg(file);
    let nginx = nginx.port(listen).ready_path("/").start().await?;

    let mut answers = BTreeSet::new();
    let requests = async {
        for _ in 0..10_000 {
            answers.insert(nginx.get_text("/").await?);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        anyhow::bail!("the deploy did not end")
    };
    let deploy = async {
        let _new = start("127.0.0.3")?;
        eventually("nginx to use the new instance", async || {
            ensure!(nginx.get_text("/").await? == "127.0.0.3");
            Ok(())
        })
        .await?;
        old.stop().await?;
        for _ in 0..50 {
            assert_eq!(nginx.get_text("/").await?, "127.0.0.3");
        }
        anyhow::Ok(())
    };
    tokio::select! {
        failed = requests => failed,
        deployed = deploy => deployed,
    }?;
    assert!(answers.contains("127.0.0.2"));
    Ok(())
}
