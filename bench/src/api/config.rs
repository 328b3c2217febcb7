//! Reading each application's `prod` environment in turn, from Muster or Spring Cloud Config.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use muster_harness::Launch;
use muster_proto::config::{GetRequest, Selector};
use prost::Message;
use serde_json::Value;

use super::{grpc_load, http_load};
use crate::{
    connection::{KnownGood, call},
    load::Load,
    repository::Repository,
    servers::Contender,
};

/// The application's own file, and the two that all share.
const SOURCES: usize = 3;

/// The `refresh_rate`, where one is set.
pub(crate) const REFRESH_SECONDS: u32 = 30;

/// Muster on its defaults, by which a read joins a fetch.
pub(crate) async fn start(git_uri: &str) -> Result<Contender> {
    Contender::muster(launch(git_uri)?).await
}

/// Muster, fetching in the background.
pub(crate) async fn start_with_refresh_rate(git_uri: &str) -> Result<Contender> {
    let rate = format!("{REFRESH_SECONDS}s");
    Contender::muster(launch(git_uri)?.env("MUSTER_GIT_REFRESH_RATE", rate)).await
}

fn launch(git_uri: &str) -> Result<Launch> {
    Ok(Launch::muster("muster-config")?.args(["--git-uri", git_uri]))
}

pub(crate) fn path(repository: &Repository, index: usize) -> String {
    format!("/{}/prod", repository.application(index))
}

pub(crate) fn selector(application: String) -> Selector {
    Selector { application, profiles: vec!["prod".into()], label: String::new() }
}

pub(crate) fn read<'a>(server: &'a Contender, repository: &'a Repository) -> Load<'a> {
    let known: Vec<_> = (0..repository.shape.applications).map(|_| KnownGood::default()).collect();
    http_load(server, async move |http, number| {
        let index = number as usize % known.len();
        known[index].check(http.get(&path(repository, index)).await?, |body| {
            let reply: Value = serde_json::from_slice(body)?;
            let sources = reply["propertySources"].as_array().context("no sources")?;
            let application = repository.application(index);
            let is_own = |source: &Value| source["source"]["service.name"] == application;
            let complete = sources.len() == SOURCES && sources.iter().any(is_own);
            // A plain folder has no version.
            let current = reply["version"].as_str().is_none_or(|it| it == repository.head);
            ensure!(complete && current, "wrong reply: {reply}");
            Ok(())
        })
    })
}

/// Each application's reply, for a server that stores plain texts to hold.
pub(crate) async fn replies(server: &Contender, repository: &Repository) -> Result<Vec<Bytes>> {
    let mut replies = Vec::new();
    for index in 0..repository.shape.applications {
        replies.push(server.get_json(&path(repository, index)).await?.to_string().into());
    }
    Ok(replies)
}

pub(crate) fn read_over_grpc<'a>(server: &'a Contender, repository: &'a Repository) -> Load<'a> {
    grpc_load(server, async |channel, number| {
        let application = repository.application(number as usize % repository.shape.applications);
        let request = GetRequest { selector: Some(selector(application)) };
        let reply: Environment = call(channel, "/muster.config.v1.Config/Get", request).await?;
        let right = reply.version == repository.head && reply.sources.len() == SOURCES;
        ensure!(right, "wrong reply: {reply:?}");
        Ok(())
    })
}

/// A reply whose sources are counted, and not decoded.
#[derive(Message)]
struct Environment {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    sources: Vec<Bytes>,
}
