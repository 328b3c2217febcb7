//! A registry with TLS and an Argon2 password hash, against one with neither.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};

use muster_harness::{Ca, Launch, PATIENCE, binary};
use muster_net::{Alpn, ClientTls, Credentials, Dialer, Link, ServerUrl};
use muster_proto::registry::{GetServiceRequest, registry_client::RegistryClient};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    api::eureka::{self, Format},
    connection::Http,
    fleet::Fleet,
    load::{Load, Until},
    plan::{Plan, millis_since},
    report::{Report, Target},
    servers::Contender,
};

const GUARDED: &str = "TLS and a password";
const OPEN: &str = "Neither";
const PASSWORD: &str = "a password for the benchmark";

/// Encryption may double a small request's cost. A hash for each would multiply it by hundreds.
const NO_HASH_EACH_TIME: Target = Target::Share(2.0);

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new("TLS with a hashed password", &[GUARDED, OPEN]));
    let (ca, folder) = (Ca::new()?, TempDir::new()?);
    let (identity, settings) = (ca.server()?, folder.path().join("settings.yml"));
    let user = json!({ "name": "bench", "password_hash": hash()?, "admin": true });
    let tls = json!({ "cert": identity.cert_path, "key": identity.key_path });
    fs::write(&settings, json!({ "users": [user], "tls": tls }).to_string())?;
    let launch =
        Launch::muster("muster-registry")?.arg("--settings").arg(settings).https(ca.https()?);
    let (guarded, open) =
        (Contender::muster(launch).await?.named(GUARDED), Contender::registry().await?.named(OPEN));
    let credentials = Some(Credentials::basic("bench", PASSWORD));
    let clients = [Client::new(&guarded, &ca, credentials)?, Client::new(&open, &ca, None)?];

    for client in &clients {
        let (register, started) = (client.register(), Instant::now());
        register.run_on(1, Until::Operations(1)).await?;
        report.row("A user's first request, ms").set(client.server.name(), [millis_since(started)]);
        register.run(Until::Operations(Client::FLEET.size)).await?;
    }
    let rows = [
        ("Heartbeat", clients.each_ref().map(Client::heartbeat)),
        ("Lookup of 10", clients.each_ref().map(Client::lookup)),
        ("Lookup of 10 over gRPC", clients.each_ref().map(Client::lookup_over_grpc)),
    ];
    for (label, loads) in rows {
        plan.compare(report, label, loads).await.target(NO_HASH_EACH_TIME);
    }
    let loads = clients.each_ref().map(Client::heartbeat_on_a_new_connection);
    plan.compare(report, "Heartbeat on a new connection", loads).await;
    Ok(())
}

/// The password as `muster hash-password` hashes it.
fn hash() -> Result<String> {
    let (input, mut typed) = std::io::pipe()?;
    typed.write_all(PASSWORD.as_bytes())?;
    drop(typed);
    let mut command = Command::new(binary("muster")?);
    let output = command.arg("hash-password").stdin(input).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`muster hash-password` failed");
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

struct Client<'a> {
    server: &'a Contender,
    ca: &'a Ca,
    url: ServerUrl,
}

impl<'a> Client<'a> {
    const FLEET: Fleet = Fleet { size: 1_000 };

    fn new(server: &'a Contender, ca: &'a Ca, credentials: Option<Credentials>) -> Result<Self> {
        let url = server.url().parse::<ServerUrl>()?.or_credentials(credentials.as_ref());
        Ok(Self { server, ca, url })
    }

    /// A new one has no session to resume, so each connection takes a whole handshake.
    fn dialer(&self) -> Result<Dialer> {
        Ok(Dialer::new(ClientTls::new(Some(self.ca.cert_path()), None)?))
    }

    async fn connect(&self) -> Result<Http> {
        let connection = self.dialer()?.dial(self.url.address(), Alpn::Http1, PATIENCE).await?;
        let authorization = self.url.credentials().map(|it| it.header().clone());
        Ok(Http::over(connection.io, self.server.addr()).await?.authorized(authorization))
    }

    fn load<'b>(&'b self, operation: impl AsyncFn(&mut Http, u64) -> Result<()> + 'b) -> Load<'b> {
        Load::new(self.server, async || self.connect().await, operation)
    }

    fn register(&self) -> Load<'_> {
        self.load(async |http, number| eureka::register(http, Self::FLEET.member(number), 0).await)
    }

    fn heartbeat(&self) -> Load<'_> {
        self.load(async |http, number| eureka::heartbeat(http, Self::FLEET.member(number)).await)
    }

    fn heartbeat_on_a_new_connection(&self) -> Load<'_> {
        Load::new(
            self.server,
            async || Ok(()),
            async |(), number| {
                eureka::heartbeat(&mut self.connect().await?, Self::FLEET.member(number)).await
            },
        )
    }

    fn lookup(&self) -> Load<'_> {
        self.load(async |http, _| {
            let reply = eureka::look_up(http, Fleet::SMALL, Format::Json).await?;
            Fleet::SMALL.check(&reply, Format::Json.marker())
        })
    }

    fn lookup_over_grpc(&self) -> Load<'_> {
        let look_up = async |client: &mut RegistryClient<Link>, _| {
            let request = GetServiceRequest { service: Fleet::SMALL.name.into(), polling: false };
            let listed = client.get_service(request).await?.into_inner().listings.len();
            ensure!(listed == Fleet::SMALL.size, "{listed} instances are listed");
            Ok(())
        };
        let connect = async move || {
            let mut client = RegistryClient::new(Link::new(self.url.clone(), self.dialer()?));
            // A link connects at its first call.
            look_up(&mut client, 0).await.map(|()| client)
        };
        Load::new(self.server, connect, look_up)
    }
}
