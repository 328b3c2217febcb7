//! `--spring-config`, with the files that Spring's servers really run on.

use std::path::Path;

use anyhow::Result;
use muster_harness::{GitRepo, Launch, Server};
use muster_server_kit::ServerFlags;
use serde_json::{Value, json};

use crate::support::{HELLO, Remote, folder, launch};

fn with_file(folder: &Path) -> Result<Launch> {
    Ok(launch()?
        .env("EUREKA_CLIENT_ENABLED", "false")
        .arg("--allow-anonymous")
        .arg("--spring-config")
        .arg(folder.join("application.yml")))
}

#[tokio::test]
async fn the_guides_file_runs_unedited() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "a: 1")])?;
    repo.git(&["branch", "--move", "master"])?;
    let file =
        "server.port: 8888\nspring.cloud.config.server.git.uri: file://${HOME}/code/config-repo\n";
    let home = folder([("application.yml", file), ("code/.keep", "")])?;
    std::os::unix::fs::symlink(repo.path(), home.path().join("code/config-repo"))?;
    let server = with_file(home.path())?.env("HOME", home.path()).start().await?;
    assert_eq!(server.get_text("/shop-default.properties").await?, "a: 1");
    Ok(())
}

#[tokio::test]
async fn the_native_profile_serves_its_locations_and_nothing_between_them() -> Result<()> {
    let file = "
spring.profiles.active: native
spring.cloud.config.server:
  prefix: /config
  overrides: {log.Level: warn}
  native.search-locations: classpath:/shared, optional:file:${APPS}/../apps/{application}/
encrypt.key: muster
";
    let secret =
        format!("a: own\npassword: '{HELLO}'\nspring.config.import: ../../private/shop.yml");
    let resources = folder([
        ("application.yml", file),
        ("shared/application.yml", "a: shared\nb: shared"),
        ("apps/shop/shop.yml", &secret),
        ("private/shop.yml", "leaked: true"),
    ])?;
    let server =
        with_file(resources.path())?.env("APPS", resources.path().join("apps")).start().await?;
    let view = server.get_json("/config/shop-default.json").await?;
    assert_eq!(
        (&view["a"], &view["b"], &view["password"]),
        (&json!("own"), &json!("shared"), &json!("hello"))
    );
    assert_eq!((&view["log"]["Level"], &view["leaked"]), (&json!("warn"), &Value::Null));
    Ok(())
}

#[tokio::test]
async fn a_backend_that_we_lack_stops_the_start() -> Result<()> {
    for (file, cause) in [
        (
            "spring.profiles.active: git,redis\nspring.cloud.config.server.git.uri: /x",
            "no `redis` backend",
        ),
        (
            "spring.profiles.active: composite\nspring.cloud.config.server.composite: [{type: git, uri: /x}, {type: svn}]",
            "no `svn` backend",
        ),
        ("spring.profiles.active: jdbc", "needs spring.datasource.url"),
        ("spring.profiles.active: jdbc\nspring.datasource.url: jdbc:h2:mem:a", "is for `h2`"),
        (
            "spring.profiles.active: vault\nspring.cloud.config.server.vault.authentication: AWS_IAM",
            "Vault Agent",
        ),
        ("spring.profiles.active: native", "search-locations"),
    ] {
        let resources = folder([("application.yml", file)])?;
        let mut server = with_file(resources.path())?.spawn()?;
        assert!(!server.exited().await?.success());
        assert!(server.log().contains(cause), "{}", server.log());
    }
    Ok(())
}

#[tokio::test]
async fn with_bootstrap_the_repositorys_password_replaces_the_files() -> Result<()> {
    let own = format!("spring.security.user.password: '{HELLO}'\nspring.mvc.servlet.path: /config");
    let remote =
        Remote::with_files(&[("configserver-prod.yml", &own), ("shop.yml", "a: 1")]).await?;
    let file = format!(
        "
spring:
  application.name: configserver
  profiles.active: prod
  security.user: {{name: admin, password: admin}}
  cloud.config.server: {{bootstrap: true, git.uri: '{}'}}
encrypt.key: muster",
        remote.uri()
    );
    let resources = folder([("application.yml", file)])?;
    let launch = || {
        Ok::<_, anyhow::Error>(
            with_file(resources.path())?.ready_path("/config/actuator/health/readiness"),
        )
    };
    let admits_only = async |server: &Server, right: &str, wrong: &str| {
        let read =
            |password| server.get("/config/shop/default").basic_auth("admin", Some(password));
        assert_eq!(read(wrong).send().await?.status(), 401);
        assert_eq!(read(right).send().await?.status(), 200);
        anyhow::Ok(())
    };
    let mut server = launch()?.start().await?;
    admits_only(&server, "hello", "admin").await?;

    remote.repo.commit_files([("configserver-prod.yml", own.replace(HELLO, "rotated"))])?;
    server.stop().await?;
    server.restart().await?;
    admits_only(&server, "rotated", "hello").await?;

    // In an outage the clone has the password. Without a clone, the file's must not take over.
    remote.link.cut();
    server.stop().await?;
    let mut without_clone = launch()?.spawn()?;
    server.restart().await?;
    admits_only(&server, "rotated", "admin").await?;
    assert!(!without_clone.exited().await?.success());
    without_clone.logged("the server's own settings cannot be read").await.map(drop)
}

#[tokio::test]
async fn the_switch_for_ssh_keys_at_the_top_holds_for_every_entry() -> Result<()> {
    let file = "
spring.cloud.config.server.git:
  uri: git@localhost:main.git
  ignoreLocalSshSettings: true
  privateKey: main-key
  repos.team: {uri: 'git@127.0.0.1:team.git', privateKey: team-key, hostKey: AAAAteam}
";
    let resources = folder([("application.yml", file)])?;
    let spring_config = Some(resources.path().join("application.yml"));
    let flags = ServerFlags { spring_config, ..ServerFlags::default() };
    let settings = muster_config::Settings::load(&flags, &muster_config::Flags::default()).await?;
    let team = &settings.own.git.repos[0].ssh;
    assert_eq!(team.private_key, Some("team-key".into()));
    assert_eq!(team.host_key.as_deref(), Some("AAAAteam"));
    Ok(())
}

#[tokio::test]
async fn git_keys_are_mapped() -> Result<()> {
    let file = "
spring.profiles.active: composite
spring.cloud.config.server:
  monitor.github.webhook-secret: s3cret
  composite:
  - type: git
    uri: https://git.test/config.git
    username: ci
    password: 0123
    defaultLabel: 1.10
    search-paths: '{application}, shared'
    refresh-rate: 30
    timeout: 4
    proxy.https: {host: proxy.test, port: 3128, username: me, password: 'p@ss'}
    repos:
      simple: https://git.test/simple.git
      team-a:
        pattern: a*/dev*, b
        uri: git@git.test:a.git
        ignore-local-ssh-settings: true
        host-key: AAAAkey
  - {type: native, search-locations: 'file:/srv/config', order: 0}
";
    let resources = folder([("application.yml", file)])?;
    let flags = ServerFlags {
        spring_config: Some(resources.path().join("application.yml")),
        ..ServerFlags::default()
    };
    let settings =
        muster_config::Settings::load(&flags, &muster_config::Flags::default()).await?.own;
    assert_eq!(settings.webhook_secret.unwrap().expose(), "s3cret");
    assert_eq!(settings.sources[0].folder.as_ref().unwrap().path, Path::new("/srv/config"));
    let git = settings.sources[1].git.clone().unwrap();
    assert_eq!(
        (git.password.unwrap().expose(), git.default_label.unwrap().as_str()),
        ("0123", "1.10")
    );
    assert_eq!(git.search_paths, ["{application}", "shared"]);
    assert_eq!((git.refresh_rate.unwrap().as_secs(), git.timeout.as_secs()), (30, 4));
    assert_eq!(git.proxy.unwrap().expose(), "http://me:p%40ss@proxy.test:3128");
    let [simple, team] = git.repos.as_slice() else { panic!("{:?}", git.repos) };
    assert_eq!(
        (simple.uri.expose(), simple.patterns.join("|").as_str()),
        ("https://git.test/simple.git", "simple")
    );
    assert_eq!(
        (team.patterns.join("|").as_str(), team.ssh.host_key.as_deref()),
        ("a*/dev*|b", Some("AAAAkey"))
    );
    Ok(())
}
