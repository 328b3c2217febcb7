//! Git hosts that misbehave.

use std::{
    convert::Infallible, ffi::OsStr, fs, net::SocketAddr, os::unix::ffi::OsStrExt, path::Path,
    process::Stdio, sync::Arc, time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, future::try_join_all, stream};
use muster_harness::{GitRepo, PATIENCE, eventually};
use muster_net::Credentials;
use parking_lot::Mutex;
use russh::{
    ChannelId,
    keys::{PrivateKey, ssh_key::private::Ed25519Keypair},
    server::{self, Auth, Session},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    process::Command,
    time::{Instant, sleep, timeout},
};

use crate::support::{Config, Remote};

const LIST: &str = "application/x-git-upload-pack-advertisement";
const RESULT: &str = "application/x-git-upload-pack-result";
const PREAMBLE: &str = "001e# service=git-upload-pack\n0000";

/// Answers a request in the host's place, or leaves it to the host.
type Fault = Box<dyn Fn(&Parts) -> Option<Response> + Send>;

/// Serves one repository over HTTP, under any path.
struct Host {
    repo: GitRepo,
    address: SocketAddr,
    fault: Arc<Mutex<Fault>>,
    requests: Arc<Mutex<Vec<(Instant, Parts)>>>,
}

impl Host {
    async fn start() -> Result<Self> {
        let socket = TcpListener::bind("127.0.0.1:0").await?;
        let host = Self {
            repo: GitRepo::with_files([("shop.yml", "n: 0")])?,
            address: socket.local_addr()?,
            fault: Arc::new(Mutex::new(Box::new(|_| None))),
            requests: Arc::default(),
        };
        let (root, fault, requests) =
            (host.repo.path().to_owned(), Arc::clone(&host.fault), Arc::clone(&host.requests));
        let app = Router::new().fallback(async move |head: Parts, body: Bytes| {
            requests.lock().push((Instant::now(), head.clone()));
            let answer = fault.lock()(&head);
            match answer {
                Some(answer) => answer,
                None => upload_pack(&root, head.method, body).await.expect("git runs"),
            }
        });
        tokio::spawn(axum::serve(socket, app).into_future());
        Ok(host)
    }

    fn uri(&self) -> String {
        format!("http://{}/r.git", self.address)
    }

    fn set(&self, fault: impl Fn(&Parts) -> Option<Response> + Send + 'static) {
        *self.fault.lock() = Box::new(fault);
    }

    fn heal(&self) {
        self.set(|_| None);
    }

    /// When each request with credentials came.
    fn logins(&self) -> Vec<Instant> {
        let requests = self.requests.lock();
        let logins = requests.iter().filter(|(_, head)| head.headers.contains_key("authorization"));
        logins.map(|(at, _)| *at).collect()
    }

    /// A server that has cloned the repository.
    async fn follower(&self, timeout: &str) -> Result<Config> {
        let config =
            Config::start(json!({ "git": { "uri": self.uri(), "timeout": timeout } })).await?;
        follows(&config, &self.repo).await.map(|_| config)
    }
}

async fn upload_pack(root: &Path, method: Method, request: Bytes) -> Result<Response> {
    let mut git = Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let (kind, start) = if method == Method::GET { (LIST, PREAMBLE) } else { (RESULT, "") };
    let mut git = git.args((kind == LIST).then_some("--advertise-refs")).arg(root).spawn()?;
    git.stdin.take().context("no stdin")?.write_all(&request).await?;
    Ok(typed(kind, [start.as_bytes(), &git.wait_with_output().await?.stdout].concat()))
}

fn typed(content_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, content_type)], body.into()).into_response()
}

fn reply(status: u16, name: &'static str, value: &str) -> Option<Response> {
    Some((StatusCode::from_u16(status).ok()?, [(name, value)]).into_response())
}

/// A body that has `start`, and then `piece` after each `pause`, without end.
fn endless(start: &'static str, piece: String, pause: Duration) -> Body {
    let pieces = stream::repeat(Bytes::from(piece)).then(move |piece| async move {
        sleep(pause).await;
        piece
    });
    Body::from_stream(stream::iter([start.into()]).chain(pieces).map(Ok::<_, Infallible>))
}

fn packet(text: &str) -> String {
    format!("{:04x}{text}", text.len() + 4)
}

/// Asks for `ci:hunter2`, with the given challenge.
fn guard(head: &Parts, challenge: &str) -> Option<Response> {
    let login = Credentials::basic("ci", "hunter2");
    let is_known = head.headers.get(header::AUTHORIZATION) == Some(login.header());
    reply(401, "www-authenticate", challenge).filter(|_| !is_known)
}

/// Makes a commit, and waits until the server has it and reports no error.
async fn follows(config: &Config, repo: &GitRepo) -> Result<String> {
    let commit = repo.commit("Next")?;
    eventually("the new commit", async || {
        ensure!(config.server.get_json("/shop/default").await?["version"] == commit);
        ensure!(config.health().await?["repositories"][0]["error"].is_null());
        Ok(commit.clone())
    })
    .await
}

/// Waits until health names `cause`. Every read meanwhile must be answered from the clone.
async fn serves_through(config: &Config, cause: &str) -> Result<()> {
    eventually(cause, async || {
        assert_eq!(config.value("/shop/default", "n").await?, 0);
        let health = config.health().await?;
        let error = health["repositories"][0]["error"].as_str().unwrap_or_default();
        ensure!(error.contains(cause), "{health}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_redirect_to_a_login_page_is_an_outage_across_restarts() -> Result<()> {
    let host = Host::start().await?;
    let mut config = host.follower("10s").await?;
    host.set(|_| reply(302, "location", "/login?next=/r.git/info/refs"));
    serves_through(&config, "/login, which is no repository").await?;
    config.server.restart().await?;
    serves_through(&config, "/login, which is no repository").await?;
    host.heal();
    follows(&config, &host.repo).await.map(drop)
}

#[tokio::test]
async fn a_redirect_to_a_repository_is_followed() -> Result<()> {
    let host = Host::start().await?;
    host.set(|head| {
        let moved = reply(301, "location", "/r.git/info/refs");
        moved.filter(|_| !head.uri.path().starts_with("/r.git/")).or_else(|| guard(head, "Basic"))
    });
    let config = Config::of(&format!("http://ci:hunter2@{}/r", host.address)).await?;
    follows(&config, &host.repo).await?;
    follows(&config, &host.repo).await.map(drop)
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_to_another_host() -> Result<()> {
    let (own, other) = (Host::start().await?, Host::start().await?);
    let location = format!("{}/info/refs?service=git-upload-pack", other.uri());
    own.set(move |head| guard(head, "Basic").or_else(|| reply(302, "location", &location)));
    let config = Config::of(&format!("http://ci:hunter2@{}/r.git", own.address)).await?;
    follows(&config, &other.repo).await?;
    other.set(|head| guard(head, "Basic"));
    serves_through(&config, "which asks for credentials").await?;
    assert_eq!(other.logins(), []);
    Ok(())
}

#[tokio::test]
async fn an_answer_that_is_not_gits_is_an_outage() -> Result<()> {
    fn list(rest: &str) -> Option<Response> {
        Some(typed(LIST, [PREAMBLE, rest].concat()))
    }
    fn post(head: &Parts, body: String) -> Option<Response> {
        (head.method == Method::POST).then(|| typed(RESULT, packet("NAK\n") + &body))
    }
    type Answer = fn(&Parts) -> Option<Response>;
    let faults: [(&str, Answer); 8] = [
        ("not as a git host", |_| Some(typed("text/html", "<h1>Sign in</h1>"))),
        ("more than 10 times", |_| reply(307, "location", "/r.git/info/refs")),
        ("502", |_| reply(502, "server", "ingress")),
        ("ended early", |_| list(&packet(&format!("{:040} refs/heads/a\n", 1)))),
        ("not in git's protocol", |_| list("0003")),
        ("as a reference", |_| list(&packet("ACK\n"))),
        ("failed: out of memory", |head| post(head, packet("\x03out of memory\n"))),
        ("signature", |head| post(head, packet("\x01This is not a pack.") + "0000")),
    ];
    try_join_all(faults.map(async |(cause, fault)| {
        let host = Host::start().await?;
        let config = host.follower("10s").await?;
        host.set(fault);
        host.repo.commit_files([("shop.yml", "n: 1")])?;
        serves_through(&config, cause).await?;
        host.heal();
        follows(&config, &host.repo).await
    }))
    .await
    .map(drop)
}

#[tokio::test]
async fn a_host_that_drips_bytes_is_given_up_on() -> Result<()> {
    let host = Host::start().await?;
    let config = host.follower("500ms").await?;
    host.set(|_| Some(typed(LIST, endless("ffff", "a".into(), Duration::from_millis(20)))));
    serves_through(&config, "sends too slowly").await?;
    host.heal();
    follows(&config, &host.repo).await.map(drop)
}

#[tokio::test]
async fn a_host_that_sends_without_end_is_cut_off() -> Result<()> {
    let branch = packet(&format!("{:040} refs/heads/{}\n", 1, "b".repeat(200)));
    for (method, kind, start, piece, cause) in [
        (Method::GET, LIST, PREAMBLE, branch, "16 MiB of branches and tags"),
        (Method::POST, RESULT, "0008NAK\n", packet(&"\x02".repeat(200)), "16 MiB of messages"),
    ] {
        let host = Host::start().await?;
        let config = host.follower("10s").await?;
        host.set(move |head| {
            let body = endless(start, piece.repeat(1000), Duration::ZERO);
            (head.method == method).then(|| typed(kind, body))
        });
        host.repo.commit("Next")?;
        serves_through(&config, cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_branch_whose_name_is_not_utf8_is_passed_over() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 0")]).await?;
    let checkout = GitRepo::new()?;
    checkout.git(&["remote", "add", "origin", &remote.repo.uri()])?;
    let configs = [Config::of(&remote.uri()).await?, Config::of(&checkout.uri()).await?];
    for config in &configs {
        follows(config, &remote.repo).await?;
    }
    let name = OsStr::from_bytes(b"gr\xf6\xdfe");
    ensure!(remote.repo.command().arg("branch").arg(name).status()?.success());
    for config in &configs {
        follows(config, &remote.repo).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_404_at_the_start_is_tried_again_without_a_read() -> Result<()> {
    let host = Host::start().await?;
    host.set(|_| reply(404, "server", "ingress"));
    let config = Config::of(&host.uri()).await?;
    config.server.logged("cannot fetch").await?;
    // With a 404, a Spring application would start without its configuration.
    let status = config.status("/shop/default").await?;
    host.heal();
    eventually("readiness", async || config.server.get_text("/actuator/health/readiness").await)
        .await?;
    assert_eq!(status, 503);
    Ok(())
}

#[tokio::test]
async fn a_remote_that_is_replaced_by_an_empty_one_is_an_outage() -> Result<()> {
    let host = Host::start().await?;
    let mut config = host.follower("10s").await?;
    fs::remove_dir_all(host.repo.path().join(".git"))?;
    host.repo.git(&["init", "--initial-branch=main"])?;
    serves_through(&config, "lost all its branches").await?;
    config.server.restart().await?;
    serves_through(&config, "lost all its branches").await?;
    follows(&config, &host.repo).await.map(drop)
}

#[tokio::test]
async fn an_empty_remote_is_followed_from_its_first_commit_in_either_object_format() -> Result<()> {
    for format in ["sha1", "sha256"] {
        let host = Host::start().await?;
        fs::remove_dir_all(host.repo.path().join(".git"))?;
        host.repo.git(&["init", "--initial-branch=main", "--object-format", format])?;
        let config = Config::of(&host.uri()).await?;
        assert_eq!(config.status("/shop/default").await?, 404);
        follows(&config, &host.repo).await?;
        follows(&config, &host.repo).await?;
    }
    Ok(())
}

/// libgit2 lists its commits twenty to a request.
#[tokio::test]
async fn a_long_history_takes_several_requests_to_negotiate() -> Result<()> {
    let host = Host::start().await?;
    let config = host.follower("10s").await?;
    for n in 0..45 {
        host.repo.git(&["commit", "--allow-empty", "--message", &n.to_string()])?;
    }
    follows(&config, &host.repo).await?;
    host.repo.git(&["reset", "--hard", "HEAD~44"])?;
    host.repo.git(&["reflog", "expire", "--expire=now", "--all"])?;
    host.repo.git(&["gc", "--prune=now"])?;
    host.requests.lock().clear();
    follows(&config, &host.repo).await?;
    assert!(host.requests.lock().iter().filter(|(_, head)| head.method == "POST").count() > 2);
    assert!(!config.server.log().contains("damaged"));
    Ok(())
}

#[tokio::test]
async fn basic_is_used_where_ntlm_is_offered_too_and_a_read_costs_one_request() -> Result<()> {
    let host = Host::start().await?;
    host.set(|head| {
        let mut challenge = guard(head, "NTLM")?;
        for scheme in ["Negotiate", "Basic realm=\"tfs\""] {
            challenge.headers_mut().append(header::WWW_AUTHENTICATE, scheme.parse().ok()?);
        }
        Some(challenge)
    });
    let config = Config::of(&format!("http://ci:hunter2@{}/r.git", host.address)).await?;
    assert_eq!(config.value("/shop/default", "n").await?, 0);
    host.requests.lock().clear();
    assert_eq!(config.value("/shop/default", "n").await?, 0);
    assert_eq!(host.requests.lock().len(), 1);
    Ok(())
}

/// Reads under ever new names, until the host has had a second login. Returns how long after the first that came.
async fn pause_between_logins(host: &Host) -> Result<Duration> {
    let config =
        Config::of(&format!("http://ci:wrong@{}/{{application}}.git", host.address)).await?;
    let mut names = 0..;
    eventually("a second login", async || {
        let path = format!("/app-{}/default", names.next().unwrap_or_default() % 8);
        assert_eq!(config.status(&path).await?, 503);
        let [first, second, ..] = host.logins()[..] else { anyhow::bail!("none yet") };
        Ok(second - first)
    })
    .await
}

#[tokio::test]
async fn a_wrong_password_is_not_tried_again_at_once() -> Result<()> {
    let host = Host::start().await?;
    host.set(|head| guard(head, "Basic"));
    assert!(pause_between_logins(&host).await? >= Duration::from_secs(5));
    Ok(())
}

#[tokio::test]
async fn retry_after_is_obeyed() -> Result<()> {
    let host = Host::start().await?;
    host.set(|head| match head.headers.get(header::AUTHORIZATION) {
        Some(_) => reply(429, "retry-after", "7"),
        None => guard(head, "Basic"),
    });
    assert!(pause_between_logins(&host).await? >= Duration::from_secs(7));
    Ok(())
}

#[tokio::test]
async fn a_profile_without_a_repository_gives_way_whatever_the_hosts_words() -> Result<()> {
    let host = Host::start().await?;
    host.set(|head| match head.uri.path() {
        "/dev/info/refs" => reply(404, "server", "git"),
        "/qa/info/refs" => Some(typed(LIST, PREAMBLE.to_owned() + &packet("ERR Introuvable"))),
        "/prod/info/refs" => reply(500, "server", "git"),
        _ => None,
    });
    let repos =
        json!([{ "patterns": ["*"], "uri": format!("http://{}/{{profile}}", host.address) }]);
    let config = Config::start(json!({ "git": { "uri": host.uri(), "repos": repos } })).await?;
    assert_eq!(config.value("/shop/eu,dev,qa", "n").await?, 0);
    assert_eq!(config.status("/shop/qa").await?, 404);
    assert_eq!(config.status("/shop/eu,prod").await?, 503);
    Ok(())
}

#[tokio::test]
async fn a_host_that_hangs_does_not_hold_up_another() -> Result<()> {
    let (healthy, hung) = (Host::start().await?, Remote::with_files(&[("a", "")]).await?);
    hung.link.hang();
    let entry = |n| json!({ "patterns": ["other"], "uri": format!("{}{n}", hung.uri()) });
    let repos: Vec<_> = (0..40).map(entry).collect();
    let git = json!({ "uri": healthy.uri(), "timeout": "1h", "repos": repos });
    let config = Config::start(json!({ "git": git })).await?;
    assert_eq!(config.value("/shop/default", "n").await?, 0);
    follows(&config, &healthy.repo).await.map(drop)
}

#[tokio::test]
async fn an_ssh_host_that_stalls_the_handshake_is_hung_up_on() -> Result<()> {
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let uri = format!("ssh://git@{}/r.git", socket.local_addr()?);
    let git = |ssh| json!({ "git": { "uri": uri, "timeout": "1s", "ssh": ssh } });

    let config = Config::start(git(json!({ "private_key_file": "/nonexistent/key" }))).await?;
    let (status, body) = config.get("/shop/default").await?;
    assert!(status == 503 && body.contains("cannot use the key /nonexistent/key"), "{body}");

    let _config = Config::start(git(json!({}))).await?;
    let (mut client, _) = timeout(PATIENCE, socket.accept()).await??;
    client.write_all(b"SSH-2.0-stalls\r\n").await?;
    let mut sent = Vec::new();
    timeout(PATIENCE, client.read_to_end(&mut sent)).await??;
    assert!(sent.starts_with(b"SSH-2.0-"));
    Ok(())
}

/// An SSH host that lets `ci:hunter2` in, and has an empty repository. A real one would need a user of this machine.
struct PasswordHost;

impl server::Handler for PasswordHost {
    type Error = russh::Error;

    async fn auth_password(&mut self, user: &str, password: &str) -> Result<Auth, russh::Error> {
        Ok(if (user, password) == ("ci", "hunter2") { Auth::Accept } else { Auth::reject() })
    }

    async fn channel_open_session(
        &mut self,
        _: russh::Channel<server::Msg>,
        reply: server::ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), russh::Error> {
        reply.accept().await;
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        _: &[u8],
        session: &mut Session,
    ) -> Result<(), russh::Error> {
        session.data(channel, "0000")
    }
}

#[tokio::test]
async fn an_ssh_host_may_take_a_password() -> Result<()> {
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let address = socket.local_addr()?;
    let mut settings = server::Config::default();
    settings.keys.push(PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32])));
    let ssh = json!({ "host_key": settings.keys[0].public_key().to_openssh()? });
    let settings = Arc::new(settings);
    tokio::spawn(async move {
        while let Ok((client, _)) = socket.accept().await {
            tokio::spawn(server::run_stream(Arc::clone(&settings), client, PasswordHost));
        }
    });
    for (password, expected) in [("hunter2", "no default branch"), ("x", "authentication failed")] {
        let uri = format!("ssh://ci:{password}@{address}/r.git");
        let config = Config::start(json!({ "git": { "uri": uri, "ssh": ssh } })).await?;
        let (_, body) = config.get("/shop/default").await?;
        assert!(body.contains(expected), "{body}");
    }
    Ok(())
}
