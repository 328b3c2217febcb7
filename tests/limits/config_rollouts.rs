//! The config server's rollouts and holds.

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use muster_harness::{GitRepo, Launch, Server, eventually};
use muster_net::Link;
use muster_proto::{
    config::{
        Outcome, Selector, Subscribe, WatchRequest, WatchResponse, config_client::ConfigClient,
        watch_request::Request,
    },
    rollout::{
        ListRequest, Rollout, RolloutState, SetHoldRequest, rollouts_client::RolloutsClient,
    },
};
use tonic::Streaming;

use crate::{
    caps::Capped,
    config::{PLAIN, change, commit, import},
    crowd::{Crowd, each},
    requests::link,
};

type Config = Capped<Fleet>;
type Watch = Streaming<WatchResponse>;

struct Fleet {
    watchers: Crowd<Watch>,
    repo: GitRepo,
    _registry: Server,
}

limits! {
    steps: config(), 20, "from 1 to 20 steps" => async |config, count| {
        let steps = format!("muster.rollout.steps: {:?}", Vec::from_iter(1..=count));
        let (rollout, _watchers) = roll_out(config, &format!("of-{count}"), ["muster.rollout.wait: 1h", &steps], 1).await?;
        ensure!(rollout.state() == RolloutState::Rolling, "{}", rollout.reason);
        Ok(())
    };
    held_branches: config(), 32, "at most 32 labels" => async |config, count| {
        let branches = Vec::from_iter((0..count).map(|at| format!("of-{count}-{at}")));
        import(&config.with.repo, &String::from_iter(branches.iter().map(|it| commit(it))))?;
        let mut client = RolloutsClient::new(link(config)?);
        for label in branches {
            let selector = selector(&format!("of-{count}"), &label);
            client.set_hold(SetHoldRequest { selector, commit: "main".into() }).await?;
        }
        Ok(())
    };
    #[ignore = "needs a release build"]
    canaries: config(), 1000, "there are 1000" => async |config, count| {
        let (name, policy) = (format!("of-{count}"), format!("muster.rollout: {{ steps: [{count}], wait: 1h }}"));
        let _watchers = roll_out(config, &name, [&policy, "a: b"], count + 1).await?;
        let chosen = eventually("canaries", async || {
            Some(list(config, &name).await?[0].canaries.len()).filter(|chosen| *chosen > 0).context("none")
        }).await?;
        ensure!(chosen == count, "there are {chosen}");
        Ok(())
    };
    #[ignore = "needs a release build"]
    combinations: config(), 5000, "5000 have rollouts" => async |config, count| {
        let links = (0..8).map(|_| link(config)).collect::<Result<Vec<_>>>()?;
        let join = async |at: usize| watch(&links[at % 8], selector(&format!("app-{at}"), ""), at).await;
        config.with.watchers.resize(count, join).await?;
        let listed = list(config, "").await?.len();
        ensure!(listed >= count, "{listed} have rollouts");
        Ok(())
    };
}

async fn config() -> Result<Config> {
    let repo = GitRepo::with_files([("application.yml", "muster.rollout.wait: 1h")])?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let launch = Launch::muster("muster-config")?;
    let launch = launch.args(["--git-uri", &repo.uri(), "--registry", &registry.url()]);
    let config =
        Capped::start(launch, Fleet { watchers: Crowd::new(), repo, _registry: registry }).await?;
    eventually("it to reach the registry", async || list(&config, "shop").await).await?;
    Ok(config)
}

/// Has the application `name` watch a branch of that name, whose shared file goes from one text to the other.
async fn roll_out(
    config: &Config,
    name: &str,
    [from, to]: [&str; 2],
    watchers: usize,
) -> Result<(Rollout, Vec<Watch>)> {
    let (repo, link) = (&config.with.repo, link(config)?);
    import(repo, &(commit(name) + &change(PLAIN, "application.yml", from)))?;
    let watchers =
        each(0..watchers, async |at| watch(&link, selector(name, name), at).await).await?;
    let parent = format!("from refs/heads/{name}^0\n");
    import(repo, &(commit(name) + &parent + &change(PLAIN, "application.yml", to)))?;
    Ok((list(config, name).await?.pop().context("there is no rollout")?, watchers))
}

/// The rollouts of an application after a fetch, or with no name those of all.
async fn list(config: &Server, application: &str) -> Result<Vec<Rollout>> {
    let request = ListRequest { application: application.into(), fetch: !application.is_empty() };
    Ok(RolloutsClient::new(link(config)?).list(request).await?.into_inner().rollouts)
}

fn selector(application: &str, label: &str) -> Option<Selector> {
    Some(Selector { application: application.into(), label: label.into(), profiles: Vec::new() })
}

/// It answers once, since only a watcher that answers can be a canary.
async fn watch(link: &Link, selector: Option<Selector>, number: usize) -> Result<Watch> {
    let subscribe = Subscribe { selector, instance: number.to_string(), ..Subscribe::default() };
    let requests =
        stream::iter([Request::Subscribe(subscribe), Request::Outcome(Outcome::default())]);
    let requests = requests.map(|request| WatchRequest { request: Some(request) });
    let mut watch = ConfigClient::new(link.clone()).watch(requests).await?.into_inner();
    watch.message().await?;
    Ok(watch)
}
