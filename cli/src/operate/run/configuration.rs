//! Gives the program its configuration, and follows it on the program's behalf. The config server is told what came of
//! each change, as it is by any application that watches.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    io::Write,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use anyhow::Context;
use futures_util::{StreamExt, stream};
use muster_net::Link;
use muster_proto::config::{
    Environment, Outcome, Selector, Subscribe, WatchRequest, WatchResponse,
    config_client::ConfigClient, watch_request::Request, watch_response::Response,
};
use rustix::process::Signal;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    program::Program,
    render::{Format, Values, variable_name},
    signals,
};
use crate::operate::{
    failure::{Exit, Failure},
    remote::{MAX_ANSWER, Opened, RegistryFlags, Remote, StreamHandler, or_variable},
};

const RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Configuration")]
pub(super) struct ConfigurationFlags {
    /// Write the configuration to this .json, .yml or .properties file, and replace it at each change
    #[arg(long, value_name = "FILE", value_parser = file)]
    config_file: Option<(PathBuf, Format)>,
    /// Send the program HUP, USR1 or USR2 when that file has changed
    #[arg(long, value_name = "SIGNAL", value_parser = signals::parse, requires = "config_file")]
    reload_signal: Option<Signal>,
    /// Make variables of the keys under this: with `shop`, shop.db.url is SHOP_DB_URL. May be repeated
    #[arg(long, value_name = "PREFIX", value_parser = prefix)]
    env_prefix: Vec<String>,
    /// The active profiles; the last wins [default: MUSTER_PROFILES, or SPRING_PROFILES_ACTIVE]
    #[arg(long, value_name = "P[,P]")]
    profile: Option<String>,
    /// A branch, tag or commit [default: MUSTER_CONFIG_LABEL, or the default branch]
    #[arg(long)]
    label: Option<String>,
    /// The config servers, tried in turn [default: MUSTER_CONFIG_URL, or http://localhost:8888]
    #[arg(long, value_name = "URL[,URL]")]
    config_url: Option<String>,
}

fn file(text: &str) -> Result<(PathBuf, Format), &'static str> {
    let format = Format::of_path(Path::new(text));
    Ok((text.into(), format.ok_or("it must end in .json, .yml, .yaml or .properties")?))
}

fn prefix(text: &str) -> Result<String, &'static str> {
    (!variable_name(text).is_empty()).then(|| text.into()).ok_or("it needs a letter or a digit")
}

impl ConfigurationFlags {
    pub(super) fn is_wanted(&self) -> bool {
        self.config_file.is_some() || !self.env_prefix.is_empty()
    }

    /// Reads the configuration and writes its file. A server that is starting too is given the time of `--timeout`.
    pub(super) async fn load(
        &self,
        service: &str,
        id: Option<String>,
        registry: &RegistryFlags,
    ) -> Result<Option<Configuration>, Failure> {
        if !self.is_wanted() {
            return Ok(None);
        }
        let server = registry.access.open_config(&self.config_url)?;
        let profiles = or_variable(&self.profile, "MUSTER_PROFILES");
        let profiles = or_variable(&profiles, "SPRING_PROFILES_ACTIVE").unwrap_or_default();
        let profiles = profiles.split(',').map(str::trim).filter(|it| !it.is_empty());
        let selector = Selector {
            application: service.to_owned(),
            profiles: profiles.map(String::from).collect(),
            label: or_variable(&self.label, "MUSTER_CONFIG_LABEL").unwrap_or_default(),
        };
        let process = || format!("{}:{}", gethostname::gethostname().display(), std::process::id());
        let instance = id.unwrap_or_else(process);
        let mut watch = Watch {
            subscription: Subscribe { selector: Some(selector), instance, ..Subscribe::default() },
            outcomes: RefCell::default(),
            file: self.config_file.clone(),
            written: None,
            prefixes: self.env_prefix.clone(),
            given: None,
            restart_keys: Vec::new(),
            replaced: Rc::default(),
        };
        let deadline = Instant::now() + server.timeout;
        while let Err(failure) = server.follow(&mut watch).await {
            if failure.exit != Exit::Unavailable || Instant::now() + RETRY > deadline {
                return Err(failure);
            }
            sleep(RETRY).await;
        }
        Ok(Some(Configuration { server, watch, reload_signal: self.reload_signal }))
    }
}

pub(super) struct Configuration {
    server: Remote,
    watch: Watch,
    reload_signal: Option<Signal>,
}

impl Configuration {
    pub(super) fn variables(&self) -> impl Iterator<Item = (&String, &String)> {
        self.watch.given.iter().flatten()
    }

    /// Whatever goes wrong, the program runs on with the values that it has.
    pub(super) async fn follow(
        &mut self,
        program: &Program,
        started: &CancellationToken,
    ) -> Infallible {
        let (replaced, signal) = (Rc::clone(&self.watch.replaced), self.reload_signal);
        let reloading = async {
            // Until then it may have no handler, and would die of the signal.
            started.cancelled().await;
            loop {
                replaced.notified().await;
                signal.into_iter().for_each(|signal| program.signal(signal));
            }
        };
        let following = async {
            let mut last_cause = None;
            loop {
                let cause = self.server.follow(&mut self.watch).await.err().map(|it| it.cause);
                if let Some(cause) = cause.as_ref().filter(|_| cause != last_cause) {
                    tracing::warn!("cannot follow the configuration: {cause}");
                }
                last_cause = cause;
                sleep(RETRY).await;
            }
        };
        tokio::select! {
            never = reloading => never,
            never = following => never,
        }
    }
}

struct Watch {
    /// With the version and the digest that were last applied.
    subscription: Subscribe,
    /// The open stream's requests.
    outcomes: RefCell<Option<mpsc::UnboundedSender<Request>>>,
    file: Option<(PathBuf, Format)>,
    written: Option<Vec<u8>>,
    prefixes: Vec<String>,
    /// The variables that the program is started with. `None` until the first values have come.
    given: Option<BTreeMap<String, String>>,
    /// The variables that would be different now.
    restart_keys: Vec<String>,
    replaced: Rc<Notify>,
}

impl Watch {
    /// An error changes nothing.
    fn apply(&mut self, environment: &Environment) -> anyhow::Result<()> {
        let values = Values::of(environment)?;
        let variables = values.variables(&self.prefixes)?;
        if let Some((path, format)) = &self.file {
            let content = values.file(*format)?;
            if self.written.as_ref() != Some(&content) {
                replace(path, &content)
                    .with_context(|| format!("cannot write {}", path.display()))?;
                if self.written.replace(content).is_some() {
                    tracing::info!(version = environment.version, "replaced {}", path.display());
                    self.replaced.notify_one();
                }
            }
        }
        let given = self.given.get_or_insert_with(|| variables.clone());
        let names: BTreeSet<_> = given.keys().chain(variables.keys()).collect();
        let changed = names.into_iter().filter(|name| given.get(*name) != variables.get(*name));
        self.restart_keys = changed.cloned().collect();
        if !self.restart_keys.is_empty() {
            tracing::warn!(variables = ?self.restart_keys, "these change only when the program is restarted");
        }
        self.subscription.version.clone_from(&environment.version);
        self.subscription.digest.clone_from(&environment.digest);
        Ok(())
    }

    fn answer(&self, version: String, rejection: Option<String>) {
        let outcome = Outcome { version, rejection, restart_keys: self.restart_keys.clone() };
        if let Some(outcomes) = &*self.outcomes.borrow() {
            _ = outcomes.send(Request::Outcome(outcome));
        }
    }
}

impl StreamHandler for Watch {
    type Message = WatchResponse;

    async fn open(&self, link: Link) -> Opened<WatchResponse> {
        // It holds one answer for each message that is read, and so needs no bound of its own.
        let (outcomes, mut requests) = mpsc::unbounded_channel();
        _ = outcomes.send(Request::Subscribe(self.subscription.clone()));
        self.outcomes.replace(Some(outcomes));
        let requests = stream::poll_fn(move |context| requests.poll_recv(context));
        let requests = requests.map(|request| WatchRequest { request: Some(request) });
        let mut client = ConfigClient::new(link).max_decoding_message_size(MAX_ANSWER);
        Ok(client.watch(requests).await?.into_inner().boxed())
    }

    /// Stops at the first values, so that the program can be started.
    fn handle(&mut self, message: WatchResponse) -> Result<bool, Failure> {
        let is_first = self.given.is_none();
        match message.response {
            Some(Response::Environment(environment)) => {
                let rejection = self.apply(&environment).err().map(|error| format!("{error:#}"));
                match &rejection {
                    Some(cause) if is_first => return Err(Exit::Broken.because(cause)),
                    Some(cause) => tracing::warn!("keeping the last good configuration: {cause}"),
                    None => {}
                }
                self.answer(environment.version, rejection);
                return Ok(is_first);
            }
            Some(Response::Unchanged(unchanged)) => self.answer(unchanged.version, None),
            Some(Response::Failure(it)) => {
                tracing::warn!("keeping the last good configuration: {}", it.message)
            }
            None => {}
        }
        Ok(false)
    }

    fn interrupted(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// In one step, so that the program never reads half of it. Only its owner can read it, since it may hold secrets.
fn replace(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let mut next = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    next.write_all(content)?;
    next.persist(&path)?;
    Ok(())
}
