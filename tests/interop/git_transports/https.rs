//! `git http-backend` behind nginx, and tinyproxy in front of that.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use muster_harness::{Ca, GitRepo, Process, eventually, free_port};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::{TcpStream, UnixStream};

use super::{assert_follows, assert_refuses, assert_shown, follows, repository, run, start};

/// Serves a repository as `/.git` to `ci:hunter2`, and to the token `hunter2` given as a user name. `/old` redirects to
/// it over TLS.
struct Nginx {
    _processes: [Process; 2],
    _folder: TempDir,
    plain: String,
    secure: String,
}

impl Nginx {
    async fn start(repo: &GitRepo, certificate: &Path, key: &Path) -> Result<Self> {
        let folder = TempDir::new()?;
        let [plain, secure] = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
        let [at, root, certificate, key] =
            [folder.path(), repo.path(), certificate, key].map(Path::display);
        let backend = repo.git(&["--exec-path"])? + "/git-http-backend";
        let temporary = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
            .map(|kind| format!("{kind}_temp_path {at};"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid {at}/pid; events {{}}
            http {{
              access_log off; {temporary}
              server {{
                listen {plain}; listen {secure} ssl;
                ssl_certificate {certificate}; ssl_certificate_key {key};
                location /old/ {{ rewrite ^/old/(.*) https://{secure}/.git/$1 permanent; }}
                location / {{
                  auth_basic git; auth_basic_user_file {at}/users;
                  fastcgi_pass unix:{at}/cgi;
                  fastcgi_param SCRIPT_FILENAME {backend};
                  fastcgi_param GIT_PROJECT_ROOT {root};
                  fastcgi_param GIT_HTTP_EXPORT_ALL 1;
                  fastcgi_param PATH_INFO $uri;
                  fastcgi_param QUERY_STRING $query_string;
                  fastcgi_param REQUEST_METHOD $request_method;
                  fastcgi_param CONTENT_TYPE $content_type;
                  fastcgi_param CONTENT_LENGTH $content_length;
                }}
              }}
            }}"
        );
        fs::write(folder.path().join("nginx.conf"), settings)?;
        fs::write(folder.path().join("users"), "ci:{PLAIN}hunter2\nhunter2:{PLAIN}\n")?;
        let mut cgi = Command::new("/usr/sbin/fcgiwrap");
        cgi.args(["-s", &format!("unix:{at}/cgi")]);
        let mut nginx = Command::new("/usr/sbin/nginx");
        nginx.args(["-e", "stderr", "-c", &format!("{at}/nginx.conf")]);
        let _processes = [Process::spawn("fcgiwrap", cgi)?, Process::spawn("nginx", nginx)?];
        eventually("nginx and fcgiwrap to listen", async || {
            UnixStream::connect(folder.path().join("cgi")).await?;
            Ok(TcpStream::connect(&secure).await?)
        })
        .await?;
        Ok(Self { _processes, _folder: folder, plain, secure })
    }

    async fn signed_by(repo: &GitRepo, ca: &Ca) -> Result<Self> {
        let identity = ca.server()?;
        Self::start(repo, &identity.cert_path, &identity.key_path).await
    }
}

/// A proxy that wants `me:hunter2`, and its address. It logs each request.
async fn tinyproxy(folder: &Path) -> Result<(Process, String)> {
    let (port, file) = (free_port()?, folder.join("tinyproxy.conf"));
    let settings = "Listen 127.0.0.1\nTimeout 60\nLogLevel Connect\nBasicAuth me hunter2";
    fs::write(&file, format!("Port {port}\n{settings}\n"))?;
    let mut command = Command::new("tinyproxy");
    command.args(["-d", "-c"]).arg(file);
    let (process, address) = (Process::spawn("tinyproxy", command)?, format!("127.0.0.1:{port}"));
    eventually("tinyproxy to listen", async || Ok(TcpStream::connect(&address).await?)).await?;
    Ok((process, address))
}

#[tokio::test]
async fn https_takes_a_password_or_token_and_checks_the_certificate() -> Result<()> {
    let (repo, ca, home) = (repository()?, Ca::new()?, TempDir::new()?);
    let (nginx, home, ca_file) = (Nginx::signed_by(&repo, &ca).await?, home.path(), ca.cert_path());
    let address = &nginx.secure;
    let uri = |login| format!("https://{login}{address}/.git");
    for git in [
        json!({ "uri": uri(""), "username": "ci", "password": "hunter2", "ca_file": ca_file }),
        json!({ "uri": uri("ci:hunter2@"), "ca_file": ca_file }),
        json!({ "uri": uri("hunter2@"), "ca_file": ca_file }),
        json!({ "uri": uri("ci:hunter2@"), "skip_tls_verification": true }),
        json!({ "uri": format!("http://ci:hunter2@{}/old/", nginx.plain), "ca_file": ca_file }),
    ] {
        assert_follows(home, &repo, git).await?;
    }
    let other = Ca::new()?;
    for (git, cause) in [
        (json!({ "uri": uri("ci:hunter2@") }), "certificate"),
        (json!({ "uri": uri("ci:hunter2@"), "ca_file": other.cert_path() }), "certificate"),
        (json!({ "uri": uri("ci:hunter22@"), "ca_file": ca_file }), "authentication failed"),
        (json!({ "uri": uri(""), "ca_file": ca_file }), "authentication failed"),
    ] {
        assert_refuses(home, git, cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_self_signed_certificate_is_its_own_ca_file() -> Result<()> {
    let (repo, folder) = (repository()?, TempDir::new()?);
    let home = folder.path();
    let (certificate, key) = (home.join("cert.pem"), home.join("key.pem"));
    for (name, is_accepted) in [
        ("/CN=git -addext subjectAltName=IP:127.0.0.1", true),
        ("/CN=127.0.0.1", true),
        ("/CN=git -addext subjectAltName=IP:127.0.0.2", false),
    ] {
        let new = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem";
        run(home, &format!("{new} -subj {name}"))?;
        let nginx = Nginx::start(&repo, &certificate, &key).await?;
        let uri = format!("https://ci:hunter2@{}/.git", nginx.secure);
        let git = json!({ "uri": uri, "ca_file": certificate });
        if is_accepted {
            assert_follows(home, &repo, git).await?;
        } else {
            assert_refuses(home, git, "certificate").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn http_and_https_go_through_a_proxy_unless_no_proxy_says_otherwise() -> Result<()> {
    let (repo, ca, home) = (repository()?, Ca::new()?, TempDir::new()?);
    let (nginx, home) = (Nginx::signed_by(&repo, &ca).await?, home.path());
    let (proxy, address) = tinyproxy(home).await?;
    let url = format!("http://me:hunter2@{address}");
    let requests = || proxy.log().matches("Request (file descriptor").count();
    for (scheme, host) in [("http", &nginx.plain), ("https", &nginx.secure)] {
        let git = |host: &str, proxy: Option<&str>| {
            let uri = format!("{scheme}://ci:hunter2@{host}/.git");
            json!({ "uri": uri, "ca_file": ca.cert_path(), "proxy": proxy })
        };
        let by_name = host.replace("127.0.0.1", "localhost");
        for (host, setting, no_proxy, is_proxied) in [
            (host, Some(&*url), "", true),
            (host, None, "10.0.0.0/8,host", true),
            (host, Some(""), "", false),
            (host, None, "127.0.0.0/8", false),
            (&by_name, None, "git.test, localhost", false),
        ] {
            let variables = [(&*format!("{scheme}_proxy"), &*url), ("no_proxy", no_proxy)];
            let before = requests();
            let mut server = start(home, &git(host, setting), &variables).await?;
            follows(&server, &repo).await?;
            server.kill()?;
            assert_eq!(requests() > before, is_proxied, "{scheme} {setting:?} {no_proxy}");
        }
        // This proxy answers a wrong password with 401, and a missing one with 407.
        let wrong = format!("http://me:hunter22@{address}");
        assert_refuses(home, git(host, Some(&wrong)), "authentication failed").await?;
        let missing = format!("http://{address}");
        assert_refuses(home, git(host, Some(&missing)), "the proxy answered 407").await?;
    }
    Ok(())
}

/// Both hosts take the same password, so the second would let in a server that sent it the first one's.
#[tokio::test]
async fn a_submodule_gets_only_the_credentials_for_its_own_host() -> Result<()> {
    let (home, ca, repo, other) = (TempDir::new()?, Ca::new()?, repository()?, repository()?);
    let (near, far) =
        tokio::try_join!(Nginx::signed_by(&repo, &ca), Nginx::signed_by(&other, &ca))?;
    let far_uri = format!("http://{}/.git", far.plain);
    // The first submodule is the repository itself, at its first commit.
    let mut modules = String::new();
    for (path, url, source) in [("near", "../.git", &repo), ("far", &far_uri, &other)] {
        modules += &format!("[submodule \"{path}\"]\npath = {path}\nurl = {url}\n");
        let link = format!("160000,{},{path}", source.git(&["rev-parse", "HEAD"])?);
        repo.git(&["update-index", "--add", "--cacheinfo", &link])?;
    }
    repo.write(".gitmodules", modules)?;
    repo.git(&["add", ".gitmodules"])?;
    repo.git(&["commit", "--message", "Add submodules"])?;

    let uri = format!("http://ci:hunter2@{}/.git", near.plain);
    let mut git = json!({ "uri": uri, "submodules": true, "search_paths": ["near", "far"] });
    assert_refuses(home.path(), git.clone(), &far_uri).await?;
    git["submodule_hosts"] = json!([{ "uri": far_uri, "username": "ci", "password": "hunter2" }]);
    let environment = start(home.path(), &git, &[]).await?.get_text("/shop/default").await?;
    assert!(environment.contains("/near/shop.yml") && environment.contains("/far/shop.yml"));
    Ok(())
}

#[tokio::test]
async fn the_dashboard_shows_an_https_remote_and_its_outage() -> Result<()> {
    let (repo, ca, home) = (repository()?, Ca::new()?, TempDir::new()?);
    let nginx = Nginx::signed_by(&repo, &ca).await?;
    let uri = format!("https://ci:hunter2@{}/.git", nginx.secure);
    let git = json!({ "uri": uri, "ca_file": ca.cert_path() });
    assert_shown(home.path(), &repo, git, || drop(nginx)).await
}
