//! `muster config compare`: sends an old config server and Muster's the same requests, to check a migration.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use muster_config::ConfigSettings;
use muster_net::{Credentials, ServerUrl};
use muster_properties::{Properties, Value, merge};
use muster_sdk::http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::{check::check_folder, short};
use crate::operate::{
    failure::{Exit, Failure, Outcome},
    input,
    output::{Output, counted, note, or_blank},
    remote::{ConfigFlags, Remote},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The old server. It is never sent Muster's credentials
    url: String,
    /// What to ask both for [default: every application and profile that the files in --dir name]
    #[arg(value_name = "APP[/PROFILES[/LABEL]]", value_parser = Request::parse)]
    requests: Vec<Request>,
    /// A checkout of the configuration repository
    #[arg(long, default_value = ".", conflicts_with = "requests")]
    dir: PathBuf,
    /// Print the values that differ. Both servers send secrets in clear, so they may be among them
    #[arg(long)]
    reveal: bool,
    /// Sign in to the old server as this user, with MUSTER_OLD_PASSWORD or else a prompt
    #[arg(long, value_name = "NAME")]
    old_user: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ConfigFlags,
}

#[derive(Clone)]
struct Request {
    application: String,
    profiles: String,
    label: Option<String>,
}

impl Request {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err("write it like shop, shop/prod,eu or shop/prod/main");
        }
        let mut parts = text.splitn(3, '/').map(String::from);
        Ok(Self {
            application: parts.next().unwrap_or_default(),
            profiles: parts.next().unwrap_or_else(|| "default".into()),
            label: parts.next(),
        })
    }

    /// The inner error is the server's error response, which is reported as a difference.
    async fn ask(&self, server: &Remote) -> Result<Result<Environment, String>, Failure> {
        let path =
            if self.label.is_some() { "/{name}/{profiles}/{label}" } else { "/{name}/{profiles}" };
        let answer = server.fetch(Method::GET, path, |request| {
            let request =
                request.param("name", &self.application).param("profiles", &self.profiles);
            let request = request.header("accept", "application/json");
            match &self.label {
                Some(label) => request.param("label", label.replace('/', "(_)")),
                None => request,
            }
        });
        let answer = answer.await?;
        Ok(match answer.status {
            // The parser's own message may quote a value.
            200 => serde_json::from_slice(&answer.body)
                .map_err(|_| "something other than a config server's JSON".into()),
            _ => Err(answer.error_message()),
        })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.application, self.profiles)?;
        self.label.as_ref().map_or(Ok(()), |label| write!(f, "/{label}"))
    }
}

/// The parts of Spring's response that are compared. Source names are left out, since they differ on any two servers.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Environment {
    version: Option<String>,
    property_sources: Vec<PropertySource>,
}

#[derive(Deserialize)]
struct PropertySource {
    source: Map<String, serde_json::Value>,
}

impl Environment {
    /// The values that win, each as JSON, so that `1` and `"1"` differ.
    fn winners(&self) -> BTreeMap<String, String> {
        let sources = self.property_sources.iter().map(|PropertySource { source }| {
            source
                .iter()
                .map(|(key, value)| (key.clone(), Value::text(value.to_string()).into()))
                .collect()
        });
        let sources: Vec<Properties> = sources.collect();
        let winners = merge(sources.iter()).into_iter();
        winners.map(|(key, property)| (key.into(), property.value.written().into())).collect()
    }
}

#[derive(Serialize)]
struct Difference {
    request: String,
    /// Absent when a whole answer is missing.
    key: Option<String>,
    difference: &'static str,
    old: Option<String>,
    new: Option<String>,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let requests = self.requests()?;
        let new = self.server.open()?;
        let old = new.with_urls([self.old_url()?], "the old server", "the first argument")?;
        let mut differences = Vec::new();
        for request in &requests {
            let from_old = async {
                request.ask(&old).await.map_err(|failure| match failure.exit {
                    Exit::Denied => Exit::Denied
                        .because(format!("the old server answered {}", failure.cause))
                        .hint("Give --old-user NAME."),
                    _ => failure,
                })
            };
            let (old, new) = tokio::try_join!(from_old, request.ask(&new))?;
            differences.extend(self.compare(request, old, new));
        }
        let json = json!({ "requests": requests.len(), "differences": differences });
        self.output.show(&json, |screen| {
            let rows =
                differences.iter().map(|Difference { request, key, difference, old, new }| {
                    let [key, old, new] = [key, old, new].map(|cell| or_blank(cell.as_ref()));
                    [request.clone(), key, difference.to_string(), old, new]
                });
            if !differences.is_empty() {
                screen.table(["REQUEST", "KEY", "DIFFERENCE", "OLD", "NEW"], rows)?;
            }
            let found = counted(differences.len(), "difference");
            screen.line(format!("{found} in {}", counted(requests.len(), "request")))
        })?;
        if !self.reveal && differences.iter().any(|difference| difference.key.is_some()) {
            note("--reveal prints the values, secrets included.");
        }
        Ok(Exit::found_if(!differences.is_empty()))
    }

    fn requests(&self) -> Result<Vec<Request>, Failure> {
        if !self.requests.is_empty() {
            return Ok(self.requests.clone());
        }
        let mut settings = ConfigSettings::default();
        settings.encrypt.pass_through = true;
        let checked = check_folder(&self.dir, &settings).map_err(|failure| {
            failure.hint("Name the applications after the URL, or give the repository's --dir.")
        })?;
        let request = |(application, profiles)| Request { application, profiles, label: None };
        Ok(checked.requests.into_iter().map(request).collect())
    }

    fn old_url(&self) -> Result<ServerUrl, Failure> {
        let url = self.url.parse::<ServerUrl>();
        let url = url.map_err(|error| Exit::Usage.because(format!("the old server: {error}")))?;
        let Some(user) = &self.old_user else { return Ok(url) };
        let password = input::password(user, "MUSTER_OLD_PASSWORD")?;
        Ok(url.or_credentials(Some(&Credentials::basic(user, &password))))
    }

    fn compare(
        &self,
        request: &Request,
        old: Result<Environment, String>,
        new: Result<Environment, String>,
    ) -> Vec<Difference> {
        let (old, new) = match (old, new) {
            (Ok(old), Ok(new)) => (old, new),
            // Even two equal refusals are reported, since nothing was compared.
            (old, new) => {
                let [old, new] = [old, new].map(|answer| answer.err().or(Some("HTTP 200".into())));
                let request = request.to_string();
                return vec![Difference { request, key: None, difference: "no answer", old, new }];
            }
        };
        let mut values = BTreeMap::<_, [Option<String>; 2]>::new();
        for (side, environment) in [&old, &new].into_iter().enumerate() {
            for (key, value) in environment.winners() {
                values.entry(key).or_default()[side] = Some(value);
            }
        }
        values.retain(|_, [old, new]| old != new);
        if let (Some(old), Some(new)) = (&old.version, &new.version)
            && old != new
            && !values.is_empty()
        {
            note(format!(
                "{request}: the old server is at {}, the new at {}.",
                short(old),
                short(new)
            ));
        }
        let difference = |(key, sides): (String, [Option<String>; 2])| {
            let difference = match &sides {
                [None, _] => "only new",
                [_, None] => "only old",
                _ => "value",
            };
            let [old, new] = sides.map(|value| value.filter(|_| self.reveal));
            Difference { request: request.to_string(), key: Some(key), difference, old, new }
        };
        values.into_iter().map(difference).collect()
    }
}
