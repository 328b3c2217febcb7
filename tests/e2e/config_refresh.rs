//! The configuration server refreshing registered instances, which here are stand-ins that record the calls they get.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use muster_harness::{GitRepo, Launch, PATIENCE, Server, binary, eventually, free_port};
use muster_net::{Credentials, Dialer, Link};
use muster_proto::registry::{
    GetServiceRequest, Instance, RegisterRequest, Status, registry_client::RegistryClient,
};
use serde_json::{Value, json};
use tokio::{
    io::AsyncReadExt,
    net::TcpListener,
    process::Command,
    sync::{mpsc, oneshot},
    time::timeout,
};

/// A call to a stand-in's refresh endpoint. Dropping it answers with 200.
#[derive(Debug)]
struct Call {
    instance: Instance,
    has_credentials: bool,
    answer: oneshot::Sender<StatusCode>,
}

struct Fleet {
    registry: Server,
    /// With the administrator's credentials, if there is one.
    registry_url: String,
    calls: (mpsc::UnboundedSender<Call>, mpsc::UnboundedReceiver<Call>),
}

impl Fleet {
    async fn start() -> Result<Self> {
        let registry = Launch::muster("muster-registry")?.start().await?;
        Ok(Self { registry_url: registry.url(), registry, calls: mpsc::unbounded_channel() })
    }

    fn client(&self) -> Result<RegistryClient<Link>> {
        Ok(RegistryClient::new(Link::new(self.registry_url.parse()?, Dialer::default())))
    }

    async fn register(&self, instance: Instance) -> Result<()> {
        let request = RegisterRequest { instance: Some(instance), ..RegisterRequest::default() };
        self.client()?.register(request).await?;
        Ok(())
    }

    /// Registers an instance whose refresh endpoint is only on its management port.
    async fn add(&self, service: &str) -> Result<Instance> {
        let socket = TcpListener::bind("127.0.0.1:0").await?;
        let port = socket.local_addr()?.port().to_string();
        let instance = Instance {
            service: service.into(),
            id: port.clone(),
            host: "127.0.0.1".into(),
            port: free_port()?.into(),
            metadata: [("management.port".into(), port)].into(),
            ..Instance::default()
        };
        let (calls, called) = (self.calls.0.clone(), Arc::new(instance.clone()));
        let refresh = async move |headers: HeaderMap| {
            let login = Credentials::basic("actuator", "pw");
            let has_credentials = headers.get("authorization") == Some(login.header());
            let (answer, answered) = oneshot::channel();
            _ = calls.send(Call { instance: Instance::clone(&called), has_credentials, answer });
            answered.await.unwrap_or(StatusCode::OK)
        };
        let routes = Router::new().route("/actuator/refresh", post(refresh));
        tokio::spawn(axum::serve(socket, routes).into_future());
        self.register(instance.clone()).await?;
        Ok(instance)
    }

    /// Starts a server that has seen each of `reads`.
    async fn config_server(&self, mut settings: Value, reads: &[&str]) -> Result<Server> {
        settings["poll_interval"] = "200ms".into();
        let file = self.registry.dir().join(format!("config-{}.yml", fastrand::u64(..)));
        fs::write(&file, settings.to_string())?;
        let launch = Launch::muster("muster-config")?.args(["--registry", &self.registry_url]);
        let config = launch.arg("--settings").arg(file).start().await?;
        for read in reads {
            config.get_text(read).await?;
        }
        Ok(config)
    }

    /// Runs the command with `--json`, and gives its exit status and output.
    fn muster(
        &self,
        config: &Server,
        words: &str,
    ) -> impl Future<Output = Result<(i32, Value)>> + use<> {
        let command = binary("muster").map(|program| {
            let mut command = Command::new(program);
            command.env_clear().args(words.split(' ')).arg("--json");
            command.env("MUSTER_REGISTRY_URL", &self.registry_url);
            command.env("MUSTER_CONFIG_URL", config.url()).kill_on_drop(true).output()
        });
        async {
            let output = command?.await?;
            let printed = serde_json::from_slice(&output.stdout).context(format!("{output:?}"))?;
            Ok((output.status.code().context("it was killed")?, printed))
        }
    }

    /// The exit status of `muster config status` and its instances, once those have these states in some order.
    async fn status(&self, config: &Server, states: &[&str]) -> Result<(i32, Vec<Value>)> {
        eventually("the instances' states", async || {
            let (exit, status) = self.muster(config, "config status").await?;
            let mut instances = status["spring_instances"].as_array().cloned().unwrap_or_default();
            instances.sort_by_key(|instance| instance["state"].to_string());
            ensure!(instances.iter().map(|it| &it["state"]).eq(states), "{status}");
            Ok((exit, instances))
        })
        .await
    }

    async fn next_call(&mut self) -> Result<Call> {
        timeout(PATIENCE, self.calls.1.recv()).await.ok().flatten().context("no call came")
    }

    async fn next_service(&mut self) -> Result<String> {
        Ok(self.next_call().await?.instance.service)
    }

    async fn assert_no_call(&mut self) {
        let call = timeout(Duration::from_millis(1500), self.calls.1.recv()).await;
        assert!(call.is_err(), "{call:?}");
    }
}

fn refreshing(repo: &GitRepo) -> Value {
    json!({ "git": { "uri": repo.uri() }, "refresh": { "enabled": true } })
}

#[tokio::test]
async fn only_applications_whose_values_changed_are_refreshed_a_few_at_a_time() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "n: 0"), ("pay.yml", "n: 1")])?;
    let (mut fleet, mut settings) = (Fleet::start().await?, refreshing(&repo));
    settings["refresh"]["at_once"] = 2.into();
    let config = fleet.config_server(settings, &["/shop/prod", "/pay/prod"]).await?;
    for service in ["shop", "shop", "shop", "shop", "pay"] {
        fleet.add(service).await?;
    }
    fleet.status(&config, &["CURRENT"; 5]).await?;

    // pay's own file hides the shared value, and no instance runs with the profile dev.
    repo.commit_files([("application.yml", "n: 2"), ("pay-dev.yml", "n: 3")])?;
    let unanswered = [fleet.next_call().await?, fleet.next_call().await?];
    fleet.assert_no_call().await;
    assert_eq!(unanswered.map(|call| call.instance.service), ["shop", "shop"]);
    assert_eq!([fleet.next_service().await?, fleet.next_service().await?], ["shop", "shop"]);

    repo.commit_files([("pay-prod.yml", "n: 4")])?;
    assert_eq!(fleet.next_service().await?, "pay");
    repo.commit_files([("pay-prod.yml", "broken: [")])?;
    fleet.assert_no_call().await;
    Ok(())
}

#[tokio::test]
async fn a_hold_and_its_release_refresh_instances_even_where_commits_do_not() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "n: 0")])?;
    repo.commit_files([("shop-prod.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    let config =
        fleet.config_server(json!({ "git": { "uri": repo.uri() } }), &["/shop/prod"]).await?;
    tokio::try_join!(fleet.add("shop"), fleet.add("pay"))?;
    for (words, served) in
        [("config rollback shop", "n: 0"), ("config rollback shop --release", "n: 1")]
    {
        // It is refused until the server has reached the registry.
        assert_eq!(eventually(words, async || fleet.muster(&config, words).await).await?.0, 0);
        assert_eq!(fleet.next_service().await?, "shop");
        assert_eq!(config.get_text("/shop-prod.properties").await?.trim(), served);
    }
    Ok(())
}

#[tokio::test]
async fn several_servers_never_refresh_all_instances_at_once() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    let start = || fleet.config_server(refreshing(&repo), &["/shop/prod"]);
    let _servers = tokio::try_join!(start(), start())?;
    tokio::try_join!(fleet.add("shop"), fleet.add("shop"))?;
    repo.commit_files([("shop.yml", "n: 2")])?;
    for _ in 0..4 {
        let _unanswered = fleet.next_call().await?;
        fleet.assert_no_call().await;
    }
    Ok(())
}

#[tokio::test]
async fn an_instance_that_reports_down_after_its_refresh_is_refreshed_again() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    let config = fleet.config_server(refreshing(&repo), &["/shop/prod"]).await?;
    let instance = fleet.add("shop").await?;
    repo.commit_files([("shop.yml", "n: 2")])?;
    let call = fleet.next_call().await?;
    fleet.register(Instance { status: Status::Down.into(), ..instance.clone() }).await?;
    drop(call);

    let call = fleet.next_call().await?;
    let request = GetServiceRequest { service: "shop".into(), polling: false };
    let listed = fleet.client()?.get_service(request).await?.into_inner().listings;
    assert_eq!(listed[0].instance.as_ref().map(Instance::status), Some(Status::Up));
    fleet.register(instance).await?;
    drop(call);
    assert_eq!(fleet.status(&config, &["CURRENT"]).await?.0, 0);
    Ok(())
}

#[tokio::test]
async fn a_restart_loses_neither_a_change_nor_a_refresh_under_way() -> Result<()> {
    let repo = GitRepo::with_files([("shop-prod.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    let mut config = fleet.config_server(refreshing(&repo), &["/shop/prod"]).await?;
    // One that takes no traffic gets no mark, which the second call would have to wait out.
    let instance = fleet.add("shop").await?;
    fleet.register(Instance { status: Status::Down.into(), ..instance }).await?;
    assert!(config.stop().await?.success());

    repo.commit_files([("shop-prod.yml", "n: 2")])?;
    config.restart().await?;
    let _unanswered = fleet.next_call().await?;
    assert!(config.stop().await?.success());
    config.restart().await?;
    assert_eq!(fleet.next_service().await?, "shop");
    Ok(())
}

#[tokio::test]
async fn an_instance_that_was_starting_during_a_change_is_refreshed() -> Result<()> {
    let repo = GitRepo::with_files([("shop-prod.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    let _config = fleet.config_server(refreshing(&repo), &["/shop/prod"]).await?;
    fleet.add("shop").await?;
    repo.commit_files([("shop-prod.yml", "n: 2")])?;
    fleet.next_call().await?;
    let late = fleet.add("shop").await?;
    assert_eq!(fleet.next_call().await?.instance, late);
    Ok(())
}

#[tokio::test]
async fn a_change_to_a_profile_or_label_that_nobody_was_seen_to_read_is_delivered() -> Result<()> {
    let repo = GitRepo::with_files([("shop-eu.yml", "n: 1")])?;
    repo.git(&["branch", "release"])?;
    let (remote, mut fleet) = (repo.serve().await?, Fleet::start().await?);
    fleet.add("shop").await?;
    let sources =
        [json!({ "git": { "uri": remote.uri() } }), json!({ "folder": { "path": repo.path() } })];
    for (number, mut settings) in sources.into_iter().enumerate() {
        settings["refresh"] = json!({ "enabled": true });
        let config = fleet.config_server(settings, &[]).await?;
        fleet.status(&config, &["UNKNOWN"]).await?;
        fleet.assert_no_call().await;
        repo.git(&["checkout", "-q", "release"])?;
        repo.commit_files([("shop-eu.yml", format!("new: {number}"))])?;
        let call = fleet.next_call().await?;
        config.get_text("/shop/eu").await?;
        drop(call);

        // Its read has made its profile known.
        fleet.status(&config, &["CURRENT"]).await?;
        repo.commit_files([("shop-us.yml", format!("new: {number}"))])?;
        fleet.assert_no_call().await;
    }
    Ok(())
}

#[tokio::test]
async fn the_status_shows_each_instances_commit_and_fails_with_its_refresh() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "n: 0")])?;
    let first = repo.commit_files([("shop.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    let config = fleet.config_server(refreshing(&repo), &["/shop/prod"]).await?;
    let sound = fleet.add("shop").await?;
    for _ in 0..4 {
        fleet.add("shop").await?;
    }
    assert_eq!(fleet.status(&config, &["CURRENT"; 5]).await?.0, 0);

    let second = repo.commit_files([("shop.yml", "n: 2")])?;
    for _ in 0..1 + 4 * 3 {
        let call = fleet.next_call().await?;
        if call.instance != sound {
            _ = call.answer.send(StatusCode::INTERNAL_SERVER_ERROR);
        }
    }
    let states = ["CURRENT", "FAILED", "FAILED", "FAILED", "FAILED"];
    let (exit, instances) = fleet.status(&config, &states).await?;
    let (good, bad) = (&instances[0], &instances[1]);
    assert_eq!((exit, &good["versions"], &bad["versions"]), (1, &json!([second]), &json!([first])));
    assert!(good["refreshed"].is_string() && bad["refreshed"].is_null(), "{instances:?}");
    assert_eq!(bad["failure"], "it answered 500 Internal Server Error");
    Ok(())
}

#[tokio::test]
async fn the_command_refreshes_spring_instances_and_says_which_it_could_not() -> Result<()> {
    let (repo, mut fleet) = (GitRepo::with_files([("shop.yml", "n: 1")])?, Fleet::start().await?);
    let mut config = fleet.config_server(json!({ "git": { "uri": repo.uri() } }), &[]).await?;
    let (shop, _) = tokio::try_join!(fleet.add("shop"), fleet.add("pay"))?;

    let command = fleet.muster(&config, &format!("refresh SHOP {}", shop.id));
    let ((exit, report), called) = tokio::try_join!(command, fleet.next_service())?;
    assert_eq!((exit, &*called), (0, "shop"));
    assert_eq!(report["spring_instances"][0]["state"], "CURRENT");

    let command = fleet.muster(&config, "refresh --all");
    let answers = async {
        for call in [fleet.next_call().await?, fleet.next_call().await?] {
            if call.instance != shop {
                _ = call.answer.send(StatusCode::UNAUTHORIZED);
            }
        }
        Ok(())
    };
    let ((exit, report), ()) = tokio::try_join!(command, answers)?;
    let states = [0, 1].map(|at| &report["spring_instances"][at]["state"]);
    assert_eq!((exit, states), (75, [&json!("FAILED"), &json!("CURRENT")]));

    config.stop().await?;
    assert_eq!(fleet.muster(&config, "refresh shop").await?.0, 75);
    Ok(())
}

fn with_credentials(repo: &GitRepo) -> Value {
    let refresh = json!({ "enabled": true, "user": "actuator", "password": "pw" });
    json!({ "git": { "uri": repo.uri() }, "refresh": refresh })
}

#[tokio::test]
async fn credentials_are_withheld_where_anyone_may_register() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "n: 1")])?;
    let users = json!({ "users": [
        { "name": "admin", "password": "secret", "admin": true },
        { "name": "anonymous", "grants": { "register": "legacy" } },
    ]});
    let file = repo.path().join(".git/users.yml");
    fs::write(&file, users.to_string())?;
    let registry = Launch::muster("muster-registry")?.arg("--settings").arg(file).start().await?;
    let registry_url = format!("http://admin:secret@{}", registry.addr());
    let mut fleet = Fleet { registry, registry_url, calls: mpsc::unbounded_channel() };
    let config = fleet.config_server(with_credentials(&repo), &["/shop/a", "/legacy/a"]).await?;
    tokio::try_join!(fleet.add("shop"), fleet.add("legacy"))?;

    repo.commit_files([("application.yml", "n: 2")])?;
    for call in [fleet.next_call().await?, fleet.next_call().await?] {
        assert_eq!(call.has_credentials, call.instance.service == "shop", "{call:?}");
        if !call.has_credentials {
            _ = call.answer.send(StatusCode::UNAUTHORIZED);
        }
    }
    let (_, instances) = fleet.status(&config, &["CURRENT", "FAILED"]).await?;
    assert!(instances[1]["failure"].to_string().contains("refresh.trusted_networks"));
    Ok(())
}

#[tokio::test]
async fn credentials_go_to_the_networks_that_the_operator_trusts() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    for (network, trusted) in [("127.9.0.0/16", false), ("127.0.0.0/24", true)] {
        let mut settings = with_credentials(&repo);
        settings["refresh"]["trusted_networks"] = json!([network]);
        let config = fleet.config_server(settings, &["/shop/prod"]).await?;
        if !trusted {
            let instance = fleet.add("shop").await?;
            fleet.register(Instance { host: "localhost".into(), ..instance }).await?;
        }
        let command = fleet.muster(&config, "refresh shop");
        let call = async { Ok(fleet.next_call().await?.has_credentials) };
        assert_eq!(tokio::try_join!(command, call)?.1, trusted);
    }
    Ok(())
}

#[tokio::test]
async fn an_instance_with_a_plain_and_a_tls_port_is_called_over_tls() -> Result<()> {
    const TLS_HANDSHAKE: u8 = 22;
    let (repo, fleet) = (GitRepo::with_files([("shop.yml", "n: 1")])?, Fleet::start().await?);
    let _config = fleet.config_server(with_credentials(&repo), &["/shop/prod"]).await?;
    let secure = TcpListener::bind("127.0.0.1:0").await?;
    let mut instance = fleet.add("shop").await?;
    // As Spring registers it, with the plain port for `management.port`.
    (instance.port, instance.secure_port) =
        (instance.id.parse()?, secure.local_addr()?.port().into());
    fleet.register(instance).await?;
    repo.commit_files([("shop.yml", "n: 2")])?;
    let (mut connection, _) = timeout(PATIENCE, secure.accept()).await.context("no TLS call")??;
    assert_eq!(connection.read_u8().await?, TLS_HANDSHAKE);
    Ok(())
}
