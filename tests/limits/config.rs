//! The config server's requests and views.

use std::fs::{self, File};

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, Launch, Server, text_of};
use muster_proto::config::GetStatusRequest;
use tempfile::{NamedTempFile, TempDir};

use crate::{
    KIB, MIB,
    caps::Capped,
    requests::{call_padded, open, padded, post},
    trial::MAX_TIME,
};

/// A config server, with the folder that it serves.
pub(crate) type Config = Capped<TempDir>;

limits! {
    applications: config(), 32, "more than 32 applications" => async |config, count| {
        read(config, &format!("/{}/default", list(count))).await
    };
    profiles: config(), 32, "more than 32 profiles" => async |config, count| {
        read(config, &format!("/shop/{}", list(count))).await
    };
    labels: config(), 32, "more than 32 labels" => async |config, count| {
        read(config, &format!("/shop/default/{}", list(count))).await
    };
    name: config(), KIB, "1024 bytes" => async |config, bytes| {
        read(config, &format!("/{}/default", "a".repeat(bytes))).await
    };
    path: config(), KIB, "1024 bytes" => async |config, bytes| {
        let path: String = (1..=bytes).map(|at| if at % 100 == 0 { '/' } else { 'a' }).collect();
        fetch(config, &path, 1).await
    };
    file: config(), 16 * MIB, "16 MiB" => async |config, bytes| fetch(config, "site.conf", bytes).await;
    view_depth: config(), 200, "200" => async |config, depth| {
        view(config, &vec!["a"; depth].join(".")).await
    };
    view_padding: config(), 200_000, "200000" => async |config, nulls| {
        view(config, &format!("a[{nulls}]")).await
    };
    view_parts: config(), 1_000_000, "1000000" => async |config, parts| {
        // Every key has 100 parts, but for `found` and those that make up the rest.
        let long = (0..(parts - 1) / 100).map(|key| format!("{}k{key}=x\n", "a.".repeat(99)));
        let short = (0..(parts - 1) % 100).map(|key| format!("k{key}=x\n"));
        save(config, "shop.properties", &String::from_iter(long.chain(short)))?;
        read(config, "/shop-default.json").await
    };
    yaml_view: config(), 64 * MIB, "67108864" => async |config, bytes| {
        // Indentation makes a key of 200 parts take this much.
        const EACH: usize = "k0000:\n".len() + 199 * 200 + 199 * "a:\n".len() + " x".len();
        let rest = bytes - "found: it\nz: x\n".len();
        let deep = (0..rest / EACH).map(|key| format!("k{key:04}{}=x\n", ".a".repeat(199)));
        let last = format!("z=x{}", "x".repeat(rest % EACH));
        save(config, "shop.properties", &String::from_iter(deep.chain([last])))?;
        let view = text_of(config.get("/shop-default.yml").timeout(MAX_TIME)).await?;
        ensure!(view.len() == bytes, "it has {} bytes", view.len());
        Ok(())
    };
    encrypt: config(), MIB, "1048576" => async |config, bytes| {
        decrypts(config, ciphertext_of(config, "s".repeat(bytes)).await?, bytes).await
    };
    decrypt: config(), 3 * MIB, "3145728" => async |config, bytes| {
        decrypts(config, padded(&ciphertext_of(config, "s".into()).await?, bytes), 1).await
    };
    webhook: config(), 25 * MIB, "26214400" => async |config, bytes| {
        text_of(post(config, "/monitor", "text/plain")?.body(vec![0; bytes])).await.map(drop)
    };
    grpc_request: config(), MIB, "1048576" => async |config, bytes| {
        let method = "/muster.config.v1.ConfigInsight/GetStatus";
        call_padded(config, method, GetStatusRequest {}, bytes).await
    };
    commits_searched_for_a_good_one: config_on_git(), 10_000, "shop.yml" => async |config, commits| {
        let branch = format!("of-{commits}");
        break_after_first(&config.with, &branch, commits)?;
        read(config, &format!("/shop/default/{branch}")).await
    };
    links: config_on_git(), 40, "40 links" => async |config, links| {
        let name = |link| if link == 0 { "shop.yml".to_owned() } else { format!("{link}.yml") };
        let chain = (0..links).map(|link| change(LINK, &name(link), &name(link + 1)));
        let changes = String::from_iter(chain.chain([change(PLAIN, &name(links), "found: it")]));
        import(&config.with, &(commit(&format!("of-{links}")) + &changes))?;
        read(config, &format!("/shop/default/of-{links}")).await
    };
    folders_visited: config_on_git(), 100_000, "100000 folders" => async |config, visits| {
        // The root is visited twice, `in` once, and each folder in that twice.
        let folders = (0..(visits - 3) / 2).map(|at| change(PLAIN, &format!("in/{at:06}/other.txt"), ""));
        let changes = String::from_iter(folders.chain([change(PLAIN, "shop.yml", "found: it")]));
        import(&config.with, &(commit(&format!("of-{visits}")) + &changes))?;
        read(config, &format!("/shop/default/of-{visits}")).await
    };
}

pub(crate) const PLAIN: &str = "644";
const LINK: &str = "120000";

/// A config server's launch, and the folder that it serves, in which every application has the key `found`.
pub(crate) fn on_a_folder() -> Result<(Launch, TempDir)> {
    let folder = TempDir::new()?;
    fs::write(folder.path().join("application.yml"), "found: it")?;
    Ok((Launch::muster("muster-config")?.arg("--config-dir").arg(folder.path()), folder))
}

pub(crate) async fn config() -> Result<Config> {
    let (launch, folder) = on_a_folder()?;
    Capped::start(launch.env("ENCRYPT_KEY", "hush"), folder).await
}

pub(crate) async fn config_on_git() -> Result<Capped<GitRepo>> {
    let repo = GitRepo::with_files([("application.yml", "a: b")])?;
    let launch = Launch::muster("muster-config")?.args(["--search-paths", "in/*/config"]);
    Capped::start(launch.args(["--git-uri", &repo.uri()]), repo).await
}

/// Makes a branch of so many commits, of which only the first loads.
fn break_after_first(repo: &GitRepo, branch: &str, commits: usize) -> Result<()> {
    let saving = |text| commit(branch) + &change(PLAIN, "shop.yml", text);
    import(repo, &(saving("found: it") + &saving("[") + &commit(branch).repeat(commits - 2)))
}

pub(crate) fn commit(branch: &str) -> String {
    format!("commit refs/heads/{branch}\ncommitter <> 0 +0000\ndata 0\n")
}

pub(crate) fn change(mode: &str, path: &str, text: &str) -> String {
    format!("M {mode} inline {path}\ndata {}\n{text}\n", text.len())
}

/// Runs the commands of `git fast-import`.
pub(crate) fn import(repo: &GitRepo, commands: &str) -> Result<()> {
    let script = NamedTempFile::new()?;
    fs::write(&script, commands)?;
    let import = repo.command().arg("fast-import").stdin(File::open(&script)?).output()?;
    ensure!(import.status.success(), "{}", String::from_utf8_lossy(&import.stderr));
    Ok(())
}

pub(crate) fn save(config: &Config, path: &str, content: &str) -> Result<()> {
    let path = config.with.path().join(path);
    fs::create_dir_all(path.parent().context("no folder")?)?;
    Ok(fs::write(path, content)?)
}

pub(crate) fn list(count: usize) -> String {
    Vec::from_iter((0..count).map(|number| format!("n{number}"))).join(",")
}

/// Reads an environment or a view, which must hold the key `found`.
pub(crate) async fn read(config: &Server, path: &str) -> Result<()> {
    let text = text_of(config.get(path).timeout(MAX_TIME)).await?;
    ensure!(text.contains("found"), "{text:.300}");
    Ok(())
}

async fn fetch(config: &Config, path: &str, bytes: usize) -> Result<()> {
    save(config, path, &"x".repeat(bytes))?;
    let file = open(config.get(&format!("/shop/default/master/{path}"))).await?.bytes().await?;
    ensure!(file.len() == bytes, "it has {} bytes", file.len());
    Ok(())
}

async fn view(config: &Config, key: &str) -> Result<()> {
    save(config, "shop.properties", &format!("{key}=x"))?;
    read(config, "/shop-default.json").await?;
    read(config, "/shop-default.yml").await
}

async fn ciphertext_of(config: &Server, secret: String) -> Result<String> {
    text_of(post(config, "/encrypt", "text/plain")?.body(secret)).await
}

async fn decrypts(config: &Server, ciphertext: String, bytes: usize) -> Result<()> {
    let secret = text_of(post(config, "/decrypt", "text/plain")?.body(ciphertext)).await?;
    ensure!(secret == "s".repeat(bytes), "it decrypts to {secret:.100}");
    Ok(())
}
