//! `muster config rollout` and `muster config rollback`.

use std::{io, time::Duration};

use muster_net::Link;
use muster_proto::{
    config::{DescribeRequest, Selector},
    rollout::{
        self as proto, Action, ControlRequest, ListRequest, ListResponse, ReleaseRequest,
        RolloutState as State, SetHoldRequest, rollouts_client::RolloutsClient,
    },
};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Response, Status};

use super::{insight, note_unmatched_applications};
use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{Output, Screen, counted, note, quoted, span, time},
    remote::{ConfigFlags, MAX_ANSWER, Remote, positive_time},
};

const POLL: Duration = Duration::from_millis(500);
/// How long the server may wait for a slow remote.
const FETCH: Duration = Duration::from_secs(60);
/// How long `--wait` outlasts servers that do not answer, as when they restart.
const OUTAGE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct RolloutArgs {
    /// The application's name
    application: String,
    /// Only the rollout to instances with just these profiles [default: any]
    #[arg(short, long, value_name = "P[,P]", value_delimiter = ',')]
    profile: Vec<String>,
    /// Only the rollout to instances that read this branch or tag [default: any]
    #[arg(short, long)]
    label: Option<String>,
    /// Fetch what has been pushed, and wait until its rollout ends, or at most this long
    #[arg(long, value_name = "TIME", value_parser = positive_time, require_equals = true)]
    wait: Option<Option<Duration>>,
    /// Keep it at its step, where it is still judged
    #[arg(long, group = "action")]
    pause: bool,
    /// Let it go on
    #[arg(long, group = "action")]
    resume: bool,
    /// Give the commit to every instance now, even if it was taken back
    #[arg(long, group = "action")]
    finish: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ConfigFlags,
}

#[derive(clap::Args)]
pub(crate) struct RollbackArgs {
    /// The application's name
    application: String,
    /// A commit id or tag [default: the last commit that gave it other values]
    commit: Option<String>,
    /// End the hold, so that the application follows its branch again
    #[arg(long, conflicts_with_all = ["commit", "profile"])]
    release: bool,
    /// The branch whose readers are held [default: the default branch; with --release, all]
    #[arg(short, long)]
    label: Option<String>,
    /// Profiles to look at when finding the commit, beside those that the server has seen. The hold is for all
    #[arg(short, long, value_name = "P[,P]", value_delimiter = ',')]
    profile: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ConfigFlags,
}

impl RolloutArgs {
    pub(super) async fn run(self) -> Outcome {
        let server = self.server.open()?;
        let actions = [
            (self.pause, Action::Pause),
            (self.resume, Action::Resume),
            (self.finish, Action::Finish),
        ];
        let action = actions.into_iter().find_map(|(is_given, action)| is_given.then_some(action));
        if let Some(action) = action {
            let selector = selector(&self.application, &self.profile, &self.label);
            let request = ControlRequest { selector, action: action.into() };
            call(&server, async |mut client| client.control(request.clone()).await).await?;
        }
        let mut status = self.list(&server, self.wait.is_some()).await?;
        if let Some(limit) = self.wait {
            require_support(&status)?;
            status = self.wait(&server, status, limit).await?;
        }
        let report = Report::from(status.clone());
        self.output.show(&report, |screen| report.print(screen, &self.application))?;
        if status.holds.is_empty()
            && status.rollouts.iter().all(|it| it.state() == State::NotPossible)
        {
            note_if_unknown(&server, selector(&self.application, &self.profile, &self.label)).await;
        }
        let any = |is: fn(State) -> bool| status.rollouts.iter().any(|rollout| is(rollout.state()));
        Ok(match action {
            Some(_) if self.wait.is_none() => Exit::Done,
            _ if !status.holds.is_empty() || any(|state| state == State::TakenBack) => Exit::Found,
            _ if any(State::is_under_way) || !status.registry_error.is_empty() => Exit::Incomplete,
            _ => Exit::Done,
        })
    }

    async fn list(&self, server: &Remote, fetch: bool) -> Result<ListResponse, Failure> {
        let request = ListRequest { application: self.application.clone(), fetch };
        let patience = if fetch { server.timeout + FETCH } else { server.timeout };
        let list = async |link| {
            let answer = timeout(patience, client(link).list(request.clone())).await;
            Ok(answer.map_err(|_| Exit::Unavailable.because("no answer"))??.into_inner())
        };
        let mut status = server.try_each(list).await?;
        let is_label = |label: &String| self.label.as_ref().is_none_or(|wanted| wanted == label);
        let others = Vec::from_iter(status.rollouts.extract_if(.., |rollout| {
            !rollout.selector.as_ref().is_some_and(|Selector { profiles, label, .. }| {
                // Most instances name no label, and so read the default branch.
                let mut labels = rollout.to.iter().map(|pin| &pin.label).chain([label]);
                (self.profile.is_empty() || *profiles == self.profile) && labels.any(is_label)
            })
        }));
        status.holds.retain(|hold| hold.pins.iter().any(|pin| is_label(&pin.label)));
        // A misspelt profile must not let a pipeline pass while a commit is being taken back.
        if status.rollouts.is_empty() && status.holds.is_empty() && !others.is_empty() {
            let others = Vec::from_iter(others.into_iter().map(|it| Rollout::from(it).headline()));
            let cause = format!("no rollout of {} has that profile and label", self.application);
            return Err(Exit::NotFound
                .because(cause)
                .hint(format!("there is {}", others.join("; "))));
        }
        Ok(status)
    }

    /// Tells of each step on standard error.
    async fn wait(
        &self,
        server: &Remote,
        mut status: ListResponse,
        limit: Option<Duration>,
    ) -> Result<ListResponse, Failure> {
        let (began, mut answered, mut told) = (Instant::now(), Instant::now(), Vec::new());
        loop {
            let under_way = status.rollouts.iter().filter(|it| it.state().is_under_way());
            let news = Vec::from_iter(under_way.map(|it| Rollout::from(it.clone()).headline()));
            if news.is_empty() || limit.is_some_and(|limit| began.elapsed() >= limit) {
                return Ok(status);
            }
            news.iter().filter(|line| !told.contains(*line)).for_each(note);
            told = news;
            sleep(POLL).await;
            match self.list(server, false).await {
                Ok(latest) => (status, answered) = (latest, Instant::now()),
                Err(failure)
                    if failure.exit == Exit::Unavailable && answered.elapsed() < OUTAGE => {}
                Err(failure) => return Err(failure),
            }
        }
    }
}

impl RollbackArgs {
    pub(super) async fn run(self) -> Outcome {
        let (server, application) = (self.server.open()?, &self.application);
        if self.release {
            let label = self.label.clone().unwrap_or_default();
            let request = ReleaseRequest { application: application.clone(), label };
            call(&server, async |mut client| client.release(request.clone()).await).await?;
            let released = serde_json::json!({ "application": application, "released": true });
            self.output.show(&released, |screen| {
                screen.line(format!("{application} follows its branch again."))
            })?;
            return Ok(Exit::Done);
        }
        let selector = selector(application, &self.profile, &self.label);
        let request = SetHoldRequest { selector, commit: self.commit.clone().unwrap_or_default() };
        let hold = Hold::from(
            call(&server, async |mut client| client.set_hold(request.clone()).await).await?,
        );
        self.output.show(&hold, |screen| hold.print(screen))?;
        note_if_unknown(&server, request.selector).await;
        Ok(Exit::Done)
    }
}

/// The server accepts any name, so this is the only sign of a misspelt one. An operator may lack the grant to ask.
async fn note_if_unknown(server: &Remote, selector: Option<Selector>) {
    let request = DescribeRequest { selector };
    let described = server.call(async |link| insight(link).describe(request.clone()).await).await;
    described.iter().for_each(note_unmatched_applications);
}

fn selector(application: &str, profiles: &[String], label: &Option<String>) -> Option<Selector> {
    let label = label.clone().unwrap_or_default();
    Some(Selector { application: application.into(), profiles: profiles.into(), label })
}

fn client(link: Link) -> RolloutsClient<Link> {
    RolloutsClient::new(link).max_decoding_message_size(MAX_ANSWER)
}

async fn call<T>(
    server: &Remote,
    call: impl AsyncFn(RolloutsClient<Link>) -> Result<Response<T>, Status>,
) -> Result<T, Failure> {
    let outcome = server.call(async |link| call(client(link)).await).await;
    // The same status says that files do not load, and that the server keeps no rollouts.
    if matches!(outcome, Err(Failure { exit: Exit::Broken, .. })) {
        require_support(
            &server.call(async |link| client(link).list(ListRequest::default()).await).await?,
        )?;
    }
    outcome
}

fn require_support(status: &ListResponse) -> Result<(), Failure> {
    match &*status.unsupported {
        "" => Ok(()),
        reason => Err(Exit::Other.because(format!("there are no rollouts or holds: {reason}"))),
    }
}

#[derive(Serialize)]
struct Report {
    rollouts: Vec<Rollout>,
    holds: Vec<Hold>,
    unsupported: Option<String>,
    registry_error: Option<String>,
}

impl From<ListResponse> for Report {
    fn from(sent: ListResponse) -> Self {
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        Self {
            rollouts: sent.rollouts.into_iter().map(Rollout::from).collect(),
            holds: sent.holds.into_iter().map(Hold::from).collect(),
            unsupported: given(sent.unsupported),
            registry_error: given(sent.registry_error),
        }
    }
}

impl Report {
    fn print(&self, screen: &mut Screen, application: &str) -> io::Result<()> {
        if let Some(reason) = &self.unsupported {
            return screen.line(format!("Every commit is served to all at once: {reason}."));
        }
        if let Some(reason) = &self.registry_error {
            screen.line(format!("Nothing advances, and this may be out of date: {reason}"))?;
        } else if self.rollouts.is_empty() && self.holds.is_empty() {
            screen.line(format!("{application} has no rollout: no instance watches it with a `muster.rollout` policy."))?;
        }
        self.holds.iter().try_for_each(|hold| hold.print(screen))?;
        self.rollouts.iter().try_for_each(|rollout| rollout.print(screen))
    }
}

#[derive(Serialize)]
struct Commit {
    repository: String,
    label: String,
    id: String,
    author: String,
    subject: String,
    #[serde(skip)]
    shown: String,
}

impl From<proto::Pin> for Commit {
    fn from(pin: proto::Pin) -> Self {
        let (shown, proto::Pin { repository, label, commit }) = (pin.to_string(), pin);
        let muster_proto::config::Commit { id, author, subject, .. } = commit.unwrap_or_default();
        Self { repository, label, id, author, subject, shown }
    }
}

fn commits(pins: Vec<proto::Pin>) -> Vec<Commit> {
    pins.into_iter().map(Commit::from).collect()
}

#[derive(Serialize)]
struct Hold {
    application: String,
    commits: Vec<Commit>,
    by: String,
    since: Option<String>,
}

impl From<proto::Hold> for Hold {
    fn from(proto::Hold { application, pins, by, since }: proto::Hold) -> Self {
        Self { application, commits: commits(pins), by, since: time(since) }
    }
}

impl Hold {
    fn print(&self, screen: &mut Screen) -> io::Result<()> {
        let Self { application, by, since, .. } = self;
        for Commit { label, shown, .. } in &self.commits {
            screen.line(format!("{application} on {label} is held at {shown}"))?;
        }
        screen.line(format!("  set by    {by} at {}", since.as_deref().unwrap_or_default()))?;
        screen.line(format!("  to end it muster config rollback {} --release", quoted(application)))
    }
}

#[derive(Serialize)]
struct Rollout {
    application: String,
    profiles: Vec<String>,
    label: Option<String>,
    state: &'static str,
    from: Vec<Commit>,
    to: Vec<Commit>,
    steps: Vec<String>,
    /// Counted from 1.
    step: u32,
    canaries: Vec<String>,
    instances: u32,
    seconds_left: Option<i64>,
    reason: String,
    notes: Vec<String>,
    untested_keys: Vec<String>,
    started: Option<String>,
    ended: Option<String>,
    #[serde(skip)]
    is_under_way: bool,
}

impl From<proto::Rollout> for Rollout {
    fn from(sent: proto::Rollout) -> Self {
        let state = sent.state();
        let Selector { application, profiles, label } = sent.selector.unwrap_or_default();
        Self {
            application,
            profiles,
            label: Some(label).filter(|label| !label.is_empty()),
            state: state.name(),
            from: commits(sent.from),
            to: commits(sent.to),
            steps: sent.steps.iter().map(proto::Step::to_string).collect(),
            step: sent.step + 1,
            canaries: sent.canaries.into_iter().map(|canary| canary.instance).collect(),
            instances: sent.instances,
            seconds_left: sent.wait_left.map(|left| left.seconds + 1),
            reason: sent.reason,
            notes: sent.notes,
            untested_keys: sent.untested_keys,
            started: time(sent.started),
            ended: time(sent.ended),
            is_under_way: state.is_under_way(),
        }
    }
}

impl Rollout {
    fn headline(&self) -> String {
        let label = self.label.as_ref().map(|label| format!("/{label}")).unwrap_or_default();
        let name =
            format!("{}/{}{label}: {}", self.application, self.profiles.join(","), self.state);
        match self.is_under_way {
            true => format!(
                "{name}, at step {} of {} ({})",
                self.step,
                self.steps.len(),
                self.steps.join(", ")
            ),
            false => name,
        }
    }

    fn print(&self, screen: &mut Screen) -> io::Result<()> {
        const MAX_NAMED: usize = 5;
        screen.line(self.headline())?;
        let mut row = |name: &str, text: &str| match text {
            "" => Ok(()),
            text => screen.line(format!("  {name:<9} {text}")),
        };
        self.to.iter().try_for_each(|commit| row("commit", &commit.shown))?;
        self.from.iter().try_for_each(|commit| row("from", &commit.shown))?;
        let mut canaries = self.canaries[..self.canaries.len().min(MAX_NAMED)].join(", ");
        if self.canaries.len() > MAX_NAMED {
            canaries += &format!(" and {} more", self.canaries.len() - MAX_NAMED);
        }
        if self.is_under_way && !canaries.is_empty() {
            canaries += &format!(", of {}", counted(self.instances as usize, "instance"));
        }
        row("canaries", &canaries)?;
        row(if self.is_under_way { "waiting" } else { "because" }, &self.reason)?;
        row("time left", &self.seconds_left.map(span).unwrap_or_default())?;
        row("untested", &self.untested_keys.join(", "))?;
        self.notes.iter().try_for_each(|text| row("note", text))
    }
}
