//! Eureka servers' own files, as their guides print them, run through `--spring-config`.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{Launch, Server, binary, eventually, free_port};
use serde_json::json;
use tempfile::TempDir;

use super::client::{Eureka, instances};

/// A folder with this `application.yml`, in which `8761`, `8762` and `8763` stand for free ports.
struct Project {
    folder: TempDir,
    ports: [u16; 3],
}

impl Project {
    fn new(file: &str) -> Result<Self> {
        let project =
            Self { folder: TempDir::new()?, ports: [free_port()?, free_port()?, free_port()?] };
        let marked = file.replace("876", "\0");
        let file = (1..)
            .zip(project.ports)
            .fold(marked, |file, (n, port)| file.replace(&format!("\0{n}"), &port.to_string()));
        std::fs::write(project.folder.path().join("application.yml"), file)?;
        Ok(project)
    }

    fn node(&self, index: usize) -> Result<Launch> {
        let launch =
            Launch::program("muster-registry", binary("muster-registry")?).port(self.ports[index]);
        let launch = launch.env("SERVER_ADDRESS", "127.0.0.1").args([
            "--data-dir",
            "{dir}",
            "--spring-config",
        ]);
        Ok(launch.arg(self.folder.path().join("application.yml")))
    }
}

/// Registers an instance on each node, and waits until every node lists them all, and each node once.
async fn form_one_cluster(nodes: &[Server], client: impl Fn(&Server) -> Eureka) -> Result<()> {
    for node in nodes {
        client(node).register("cart", &node.port().to_string(), json!({})).await?;
    }
    for node in nodes {
        eventually("each node to list everything", async || {
            let all = client(node).get("apps").await?;
            let count =
                |app| instances(&all).iter().filter(|instance| instance["app"] == app).count();
            ensure!((count("CART"), count("DISCOVERY")) == (nodes.len(), nodes.len()), "{all}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

const STANDALONE: &str = "
server:
  port: 8761
eureka:
  instance:
    hostname: discovery.invalid
  client:
    registerWithEureka: false
    fetchRegistry: false
    serviceUrl:
      defaultZone: http://${eureka.instance.hostname}:${server.port}/eureka/
  server:
    waitTimeInMsWhenSyncEmpty: 0
    enableSelfPreservation: false
";

#[tokio::test]
async fn a_standalone_file_gives_a_lone_node_that_does_not_list_itself() -> Result<()> {
    let as_saved_on_windows = format!("\u{feff}{}", STANDALONE.replace('\n', "\r\n"));
    for file in [STANDALONE, &as_saved_on_windows] {
        let project = Project::new(file)?;
        let node = project.node(0)?.arg("--allow-anonymous").start().await?;
        assert_eq!(Eureka::at(&node.url()).summary("apps").await?, " #");

        node.logged("listening").await?;
        let log = node.log();
        assert!(
            log.contains("waitTimeInMsWhenSyncEmpty") && !log.contains("enableSelfPreservation"),
            "{log}"
        );
        assert!(!log.contains("peer"), "{log}");
    }
    Ok(())
}

const TWO_PEERS: &str = "
spring.application.name: discovery
---
spring:
  profiles: peer1
server.port: 8761
eureka:
  instance.hostname: localhost
  client.serviceUrl.defaultZone: http://localhost:8762/eureka/
---
spring:
  profiles: peer2
server.port: 8762
eureka:
  instance.hostname: localhost
  client.serviceUrl.defaultZone: http://localhost:8761/eureka/
";

const THREE_PEERS: &str = "
spring.application.name: discovery
eureka:
  instance.hostname: localhost
  client:
    serviceUrl:
      defaultZone: http://localhost:8761/eureka/, http://localhost:8762/eureka/,http://localhost:8763/eureka
---
spring.profiles: peer1
server.port: 8761
---
spring.profiles: peer2
server.port: 8762
---
spring.profiles: peer3
server.port: 8763
";

#[tokio::test]
async fn peers_in_one_file_form_a_cluster() -> Result<()> {
    for (file, count) in [(TWO_PEERS, 2), (THREE_PEERS, 3)] {
        let project = Project::new(file)?;
        let start = async |index: usize| {
            project
                .node(index)?
                .args(["--allow-anonymous", "--profile", &format!("peer{}", index + 1)])
                .start()
                .await
        };
        let mut nodes = try_join_all((0..count).map(start)).await?;
        form_one_cluster(&nodes, |node| Eureka::at(&node.url())).await?;

        nodes[0].stop().await?;
        eventually("a stopped node to leave the list", async || {
            let listed = Eureka::at(&nodes[1].url()).get("vips/discovery").await?;
            ensure!(instances(&listed).len() == count - 1, "{listed}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

const SECURED: &str = "
spring:
  application.name: discovery
  security.user:
    name: ${EUREKA_USER:admin}
    password: ${EUREKA_PASSWORD}
login: ${spring.security.user.name}:${spring.security.user.password}
eureka:
  instance.hostname: localhost
  client.service-url.defaultZone: http://${login}@localhost:8761/eureka/,http://${login}@localhost:8762/eureka/
";

#[tokio::test]
async fn the_files_user_guards_the_api_and_links_the_peers() -> Result<()> {
    let project = Project::new(SECURED)?;
    let start = async |index| {
        project
            .node(index)?
            .env("SERVER_PORT", "{port}")
            .env("EUREKA_PASSWORD", "secret")
            .start()
            .await
    };
    let nodes = try_join_all((0..2).map(start)).await?;
    form_one_cluster(&nodes, |node| Eureka::at(&node.url()).as_user("admin")).await?;
    for node in &nodes {
        assert_eq!(Eureka::at(&node.url()).status("GET apps").await?, 401);
        assert_eq!(Eureka::at(&node.url()).as_user("user").status("GET apps").await?, 401);
        assert!(!node.log().contains("secret"), "{}", node.log());
    }
    Ok(())
}
