//! `muster config status`: reports repositories that fail, files that do not load, and what each instance runs on.

use muster_net::Link;
use muster_proto::config::{
    GetStatusRequest, ListWatchersRequest, Selector, Watcher, WatcherState,
};
use serde::Serialize;
use serde_json::json;

use super::{Fault, insight, short};
use crate::operate::{
    failure::{Exit, Outcome},
    output::{Output, counted, or_blank, time},
    refresh::SpringInstance,
    remote::ConfigFlags,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ConfigFlags,
}

#[derive(Serialize)]
struct Repository {
    location: String,
    branch: String,
    head: Option<String>,
    fetched: Option<String>,
    error: Option<String>,
}

#[derive(Serialize)]
struct FaultReport {
    request: String,
    fault: Fault,
    /// The commit that stands in, unless reads fail.
    served: Option<String>,
}

#[derive(Serialize)]
struct Rejection {
    request: String,
    instance: String,
    version: String,
    reason: String,
}

#[derive(Serialize)]
struct WatchingInstance {
    request: String,
    instance: String,
    state: &'static str,
    applied: Option<String>,
    offered: String,
    restart_keys: Vec<String>,
}

impl From<Watcher> for WatchingInstance {
    fn from(watcher: Watcher) -> Self {
        Self {
            state: match watcher.state() {
                WatcherState::Rejected => "REJECTED",
                WatcherState::HeldBack => "HELD_BACK",
                WatcherState::NeedsRestart => "NEEDS_RESTART",
                WatcherState::Applying => "APPLYING",
                WatcherState::Applied => "APPLIED",
            },
            request: request(watcher.selector),
            instance: watcher.instance,
            applied: watcher.applied_version,
            offered: watcher.offered_version,
            restart_keys: watcher.restart_keys,
        }
    }
}

fn request(selector: Option<Selector>) -> String {
    let Selector { application, profiles, label } = selector.unwrap_or_default();
    format!("{application}/{}/{label}", profiles.join(",")).trim_end_matches('/').into()
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let read = async |link: Link| {
            let mut client = insight(link);
            let status = client.get_status(GetStatusRequest {}).await?.into_inner();
            let watchers = client.list_watchers(ListWatchersRequest::default()).await?;
            Ok(watchers.map(|listed| (status, listed.watchers)))
        };
        let (status, watchers) = self.server.open()?.call(read).await?;
        let repositories = status.repositories.into_iter().map(|repository| Repository {
            location: repository.location,
            branch: repository.branch,
            head: repository.head.map(|commit| commit.id),
            fetched: time(repository.fetched),
            error: Some(repository.error).filter(|error| !error.is_empty()),
        });
        let faults = status.faults.into_iter().map(|report| FaultReport {
            request: request(report.selector),
            fault: report.fault.unwrap_or_default().into(),
            served: report.served_version,
        });
        let mut watching = Vec::from_iter(watchers.iter().cloned().map(WatchingInstance::from));
        watching.sort_by(|a, b| (&a.request, &a.instance).cmp(&(&b.request, &b.instance)));
        let rejections = watchers.into_iter().filter_map(|watcher| {
            let rejection = watcher.rejection?;
            Some(Rejection {
                request: request(watcher.selector),
                instance: watcher.instance,
                version: rejection.version,
                reason: rejection.reason,
            })
        });
        let (repositories, faults, rejections): (Vec<_>, Vec<_>, Vec<_>) =
            (repositories.collect(), faults.collect(), rejections.collect());
        let spring = Vec::from_iter(status.spring_instances.into_iter().map(SpringInstance::from));
        let failed_refreshes = spring.iter().filter(|instance| instance.has_failed).count();
        let registry_error = Some(status.registry_error).filter(|error| !error.is_empty());
        let json = json!({
            "repositories": repositories,
            "faults": faults,
            "watchers": watching.len(),
            "watching_instances": watching,
            "rejections": rejections,
            "spring_instances": spring,
            "registry_error": registry_error,
        });
        self.output.show(&json, |screen| {
            let rows = repositories.iter().map(|repository| {
                [
                    repository.location.clone(),
                    repository.branch.clone(),
                    or_blank(repository.head.as_deref().map(short)),
                    or_blank(repository.fetched.as_ref()),
                    or_blank(repository.error.as_ref()),
                ]
            });
            screen.table(["REPOSITORY", "BRANCH", "HEAD", "FETCHED", "ERROR"], rows)?;
            screen.line("")?;
            if !watching.is_empty() {
                let rows = watching.iter().map(|it| {
                    [
                        it.request.clone(),
                        it.instance.clone(),
                        it.state.to_owned(),
                        or_blank(it.applied.as_deref().map(short)),
                        short(&it.offered),
                    ]
                });
                screen.table(["REQUEST", "WATCHER", "STATE", "APPLIED", "OFFERED"], rows)?;
                screen.line("")?;
            }
            if !spring.is_empty() {
                SpringInstance::table(screen, &spring)?;
                screen.line("")?;
            }
            if let Some(error) = &registry_error {
                screen.line(format!("Nothing is refreshed while the registry fails: {error}"))?;
            }
            for FaultReport { request, fault, served } in &faults {
                screen.line(match served {
                    Some(served) => format!("{request} is held at {} by {fault}", short(served)),
                    None => format!("{request} cannot be read because of {fault}"),
                })?;
            }
            for Rejection { request, instance, version, reason } in &rejections {
                screen
                    .line(format!("{instance} rejected {request} {}: {reason}", short(version)))?;
            }
            for it in watching.iter().filter(|it| !it.restart_keys.is_empty()) {
                let (instance, keys) = (&it.instance, it.restart_keys.join(", "));
                screen.line(format!("{instance} needs a restart for {}: {keys}", it.request))?;
            }
            let counts = [
                (faults.len(), "fault"),
                (watching.len(), "watcher"),
                (rejections.len(), "rejection"),
            ];
            let mut summary = counts.map(|(count, noun)| counted(count, noun)).join(", ");
            if !spring.is_empty() {
                let all = counted(spring.len(), "Spring instance");
                summary += &format!(", {failed_refreshes} of {all} failed to refresh");
            }
            screen.line(summary)
        })?;
        let failing = repositories.iter().any(|repository| repository.error.is_some());
        let problems = faults.len() + rejections.len() + failed_refreshes;
        Ok(Exit::found_if(failing || registry_error.is_some() || problems > 0))
    }
}
