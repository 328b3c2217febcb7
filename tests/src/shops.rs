use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_harness::{GitDaemon, GitRepo, Launch, Server, binary, eventually};
use muster_net::{Dialer, Link};
use muster_proto::rollout::{ListRequest, ListResponse, Rollout, rollouts_client::RolloutsClient};
use parking_lot::Mutex;
use tokio::process::Command;

use crate::{Traffic, application, urls_of};

/// Processes of the `shop` service, with a repository, a registry and config servers.
#[derive(Debug)]
pub struct Shops {
    /// Its `shop.yml` has `shop.greeting`, which begins as `first`.
    pub repo: GitRepo,
    /// The instances, whose ids are `shop-PORT`.
    pub instances: Vec<Server>,
    /// The config servers. The instances are spread over them.
    pub servers: Vec<Server>,
    /// The registry's one node.
    pub registry: Server,
    remote: GitDaemon,
}

/// For each instance that has failed a call, how many it has.
pub type Failures = Arc<Mutex<BTreeMap<String, usize>>>;

impl Shops {
    /// `shared` is the content of `application.yml`.
    pub async fn start(shared: &str, servers: usize, instances: usize) -> Result<Self> {
        let files = [("application.yml", shared), ("shop.yml", "shop.greeting: first")];
        let repo = GitRepo::with_files(files)?;
        let registry = Launch::muster("muster-registry")?.start().await?;
        let remote = repo.serve().await?;
        let mut shops = Self { repo, remote, registry, servers: Vec::new(), instances: Vec::new() };
        for _ in 0..servers {
            shops.servers.push(shops.config_server()?.start().await?);
        }
        for server in &shops.servers {
            eventually("the config server to reach the registry", async || {
                let listed = list(server).await?;
                ensure!(listed.registry_error.is_empty(), "{}", listed.registry_error);
                Ok(())
            })
            .await?;
        }
        shops.add_instances(instances).await?;
        Ok(shops)
    }

    /// Another config server for the same repository and registry.
    pub fn config_server(&self) -> Result<Launch> {
        let launch = Launch::muster("muster-config")?.env("MUSTER_POLL_INTERVAL", "300ms");
        Ok(launch.args(["--git-uri", &self.remote.uri(), "--registry", &self.registry.url()]))
    }

    /// Starts more instances, and waits until they have registered.
    pub async fn add_instances(&mut self, count: usize) -> Result<()> {
        let first = self.instances.len();
        for index in first..first + count {
            let servers = self.servers.iter().cycle().skip(index).take(self.servers.len());
            let launch = Launch::program("shop", binary("shop")?).arg("{port}");
            let launch = launch.env("MUSTER_REGISTRY_URL", self.registry.url());
            self.instances.push(launch.env("MUSTER_CONFIG_URL", urls_of(servers)).spawn()?);
        }
        for instance in &mut self.instances[first..] {
            instance.ready().await?;
            instance.logged("registered").await?;
            instance.keep_quiet();
        }
        Ok(())
    }

    /// Commits a greeting and any `more` lines of `shop.yml`, and returns the commit's id.
    pub fn commit(&self, greeting: &str, more: &str) -> Result<String> {
        self.repo.write("shop.yml", format!("shop.greeting: {greeting}\n{more}"))?;
        self.repo.commit(&format!("Greet with {greeting}"))
    }

    /// Waits until just `count` instances have the greeting, and returns their indexes.
    pub async fn greeting(&self, greeting: &str, count: usize) -> Result<Vec<usize>> {
        eventually(&format!("{count} instances to greet with {greeting}"), async || {
            let mut said = Vec::new();
            for instance in &self.instances {
                said.push(instance.get_text("/greeting").await?);
            }
            let found = Vec::from_iter((0..said.len()).filter(|&index| said[index] == greeting));
            ensure!(found.len() == count, "they say {said:?}");
            Ok(found)
        })
        .await
    }

    /// The ids of the instances that have ever changed to the greeting.
    pub fn ever_had(&self, greeting: &str) -> Vec<String> {
        let line = format!("greets with {greeting}\n");
        let found = self.instances.iter().filter(|instance| instance.log().contains(&line));
        found.map(|instance| format!("shop-{}", instance.port())).collect()
    }

    /// Waits until every config server shows a rollout that passes `test`.
    pub async fn rollout(&self, what: &str, test: impl Fn(&Rollout) -> bool) -> Result<Rollout> {
        eventually(what, async || {
            let mut passed = None;
            for server in &self.servers {
                let listed = list(server).await?;
                passed = listed.rollouts.iter().find(|rollout| test(rollout)).cloned();
                ensure!(passed.is_some(), "{listed:#?}");
            }
            passed.context("there is no config server")
        })
        .await
    }

    /// Runs `muster` with the words, and returns its exit status and all that it printed.
    pub async fn muster(&self, words: &str) -> Result<(i32, String)> {
        let mut command = Command::new(binary("muster")?);
        command.env_clear().args(words.split(' ')).kill_on_drop(true);
        command.env("MUSTER_REGISTRY_URL", self.registry.url());
        let output = command.env("MUSTER_CONFIG_URL", urls_of(&self.servers)).output().await?;
        let printed = String::from_utf8([output.stderr, output.stdout].concat())?;
        Ok((output.status.code().context("it was killed")?, printed))
    }

    /// Starts an aggregator, and four callers that each buy every 10 ms or so, through the SDK and with no retries.
    pub async fn load(&self) -> Result<(Server, Traffic, Failures)> {
        let aggregator =
            Launch::muster("muster-turbine")?.args(["--registry", &self.registry.url()]);
        let aggregator = aggregator.start().await?;
        let muster = application("shopper", &self.registry.url()).connect().await?;
        let client = muster.http("shop").attempts(1).timeout(Duration::from_secs(60)).client();
        let (mut traffic, failures) = (Traffic::default(), Failures::default());
        for _ in 0..4 {
            let (muster, client, failures) = (muster.clone(), client.clone(), failures.clone());
            traffic.add(move |_| {
                let (_alive, buying, failures) =
                    (&muster, client.get("/buy").send(), failures.clone());
                async move {
                    let response = buying.await?;
                    if !response.status().is_success() {
                        *failures.lock().entry(response.instance().id.clone()).or_default() += 1;
                    }
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..20))).await;
                    Ok(())
                }
            });
        }
        Ok((aggregator, traffic, failures))
    }
}

async fn list(server: &Server) -> Result<ListResponse> {
    let link = Link::new(server.url().parse()?, Dialer::default());
    let request = ListRequest { application: "shop".into(), fetch: false };
    Ok(RolloutsClient::new(link).list(request).await?.into_inner())
}
