//! Spring Cloud Config in its three ordinary set-ups, on two tuned JVMs.

use anyhow::Result;
use muster_harness::spring::{self, Jvm};

use super::Remote;
use crate::{
    api::config::{REFRESH_SECONDS, read},
    load::Load,
    repository::Repository,
    servers::{Contender, Settings, set_up_jvm},
};

pub(super) const SPRING: &str = "Spring";

pub(super) struct Spring {
    /// It serves every repository, by pattern, so that it needs warming only once.
    git: Contender,
    /// It serves the local repository's work tree as a plain folder.
    native: Contender,
    /// For each remote, one of the same shape that has a refresh rate.
    twins: Vec<Remote>,
}

impl Spring {
    pub(super) async fn start(local: &Repository, remotes: [&Remote; 2]) -> Result<Self> {
        let (mut git, mut twins) =
            (spring::config_server(Jvm::Default, &local.git.uri())?, Vec::new());
        for remote in remotes {
            let Repository { name, shape, .. } = &remote.repository;
            let twin = twins.push_mut(Remote::generate(&format!("rated{name}"), *shape).await?);
            git = git.args(settings(remote, 0)).args(settings(twin, REFRESH_SECONDS));
        }
        let folder = local.git.path().display();
        let native = spring::java("config-server", Jvm::Default)?.args([
            "--spring.profiles.active=native",
            &format!("--spring.cloud.config.server.native.search-locations=file:{folder}/"),
        ]);
        let start =
            async |name, launch| Contender::start(name, set_up_jvm(launch, Settings::Tuned)).await;
        Ok(Self {
            git: start("Spring, git", git).await?,
            native: start("Spring, native", native).await?,
            twins,
        })
    }

    pub(super) fn jvms(&self) -> [&Contender; 2] {
        [&self.git, &self.native]
    }

    pub(super) fn read_local<'a>(&'a self, local: &'a Repository) -> [Load<'a>; 2] {
        self.jvms().map(|server| read(server, local))
    }

    /// With a fetch for each read, which is the default, and with a refresh rate.
    pub(super) fn read_remote<'a>(&'a self, remote: &'a Remote) -> [Load<'a>; 2] {
        [read(&self.git, &remote.repository), self.read_with_refresh_rate(remote)]
    }

    pub(super) fn read_with_refresh_rate(&self, remote: &Remote) -> Load<'_> {
        let twin = self.twins.iter().find(|twin| twin.repository.shape == remote.repository.shape);
        read(&self.git, &twin.expect("each remote has a twin").repository)
            .named("Spring, refresh-rate")
    }
}

fn settings(Remote { repository, daemon }: &Remote, refresh_seconds: u32) -> [String; 3] {
    let name = &repository.name;
    [
        format!("uri={}", daemon.uri()),
        format!("pattern={name}-*"),
        format!("refresh-rate={refresh_seconds}"),
    ]
    .map(|setting| format!("--spring.cloud.config.server.git.repos.{name}.{setting}"))
}
