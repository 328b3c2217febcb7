//! A table of properties in an SQL database, read by the queries of Spring Cloud Config's JDBC backend.
#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres")),
    allow(dead_code, reason = "some parts serve only one driver")
)]

mod markers;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod url;

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
    stream::BoxStream,
};
use muster_net::{Address, Secret, cause::WithCauses};
use muster_properties::{MAX_FILE_BYTES, Value};
use tokio::time::timeout;

use self::url::{Database, Dialect};
use super::{Backend, Outcomes, Trouble, highest_first, secret_from};
use crate::{
    cipher::Cipher,
    environment::PropertySource,
    error::ReadError,
    selector::{SHARED, Selector},
    settings::SqlSettings,
};

const DEFAULT_PROFILE: &str = "default";

pub(crate) struct Sql {
    database: Database,
    location: String,
    /// The one with a profile, and the one without unless only the first was given.
    queries: Vec<String>,
    settings: SqlSettings,
}

/// A query's parameters: an application, maybe a profile, and a label.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key(Vec<String>);

impl Key {
    /// Which of the queries takes these parameters.
    fn query(&self) -> usize {
        3 - self.0.len()
    }
}

/// The first two columns of a query's result, as text.
#[derive(Default, PartialEq)]
pub(crate) struct Rows {
    rows: Vec<(String, Option<String>)>,
    bytes: usize,
}

impl Rows {
    fn push(&mut self, key: Option<String>, value: Option<String>) -> Result<(), Failure> {
        self.bytes += 64 + [&key, &value].into_iter().flatten().map(String::len).sum::<usize>();
        if self.bytes > MAX_FILE_BYTES {
            return Err(Failure::OfKey(format!("its rows take over {} MiB", MAX_FILE_BYTES >> 20)));
        }
        self.rows.extend(key.map(|key| (key, value)));
        Ok(())
    }
}

/// Why a query has no result.
pub(crate) enum Failure {
    /// Its parameters or its rows are at fault, so other queries may work.
    OfKey(String),
    OfDatabase(Trouble),
}

impl Failure {
    fn outage(error: impl Into<anyhow::Error>) -> Self {
        Self::OfDatabase(Trouble::Outage(WithCauses(&*error.into()).to_string()))
    }

    fn into_trouble(self) -> Trouble {
        match self {
            Self::OfKey(cause) => Trouble::Outage(cause),
            Self::OfDatabase(trouble) => trouble,
        }
    }
}

/// A driver's connection, with the queries prepared.
pub(crate) trait Connection: Send {
    /// Gives an outcome for each key, in order.
    fn query<'a>(&'a mut self, keys: &'a [&'a Key]) -> BoxStream<'a, Result<Rows, Failure>>;

    /// See [`Backend::revision`]. After a failure it gives none, and the queries then find the cause.
    fn revision(&mut self) -> BoxFuture<'_, Option<String>> {
        ready(None).boxed()
    }
}

impl Sql {
    pub(crate) fn new(mut settings: SqlSettings, cipher: &Cipher) -> anyhow::Result<Self> {
        cipher.decrypt_setting(&mut settings.password)?;
        let mut database =
            Database::parse(settings.url.expose(), &settings.tls).context("`url`")?;
        let (is_built, feature) = match database.dialect {
            Dialect::Postgres => (cfg!(feature = "postgres"), "postgres"),
            Dialect::MySql => (cfg!(feature = "mysql"), "mysql"),
        };
        ensure!(is_built, "this program was built without the feature `{feature}`");
        database.user = database.user.or(settings.username.clone()).filter(|user| !user.is_empty());
        ensure!(database.user.is_some(), "it needs a `username`");
        settings.password = database.password.take().or(settings.password);
        database.tls.authorities_pem().and(database.tls.identity_pem())?;

        let usual = |query: &str| match database.dialect {
            Dialect::Postgres => query.to_owned(),
            Dialect::MySql => query.replace('"', "`"),
        };
        let with_profile = settings.query.clone().unwrap_or(usual(SqlSettings::QUERY));
        let without = settings.query.is_none().then(|| usual(SqlSettings::QUERY_WITHOUT_PROFILE));
        let mut queries = Vec::new();
        for (query, setting, parameters) in [
            (Some(with_profile), "query", &["application", "profile", "label"][..]),
            (
                settings.query_without_profile.clone().or(without),
                "query_without_profile",
                &["application", "label"],
            ),
        ] {
            let Some(query) = query else { continue };
            let (query, count) = markers::translate(&query, database.dialect);
            let names = parameters.join(", ");
            ensure!(
                count == parameters.len(),
                "`{setting}` has {count} `?`, but needs one for each of: {names}"
            );
            queries.push(query);
        }
        Ok(Self { location: database.to_string(), database, queries, settings })
    }

    /// Connects to the first host that answers.
    async fn connect(&self) -> Result<Box<dyn Connection>, Trouble> {
        let SqlSettings { password, password_file, timeout: limit, .. } = &self.settings;
        let password = secret_from(password, password_file)?.unwrap_or_default();
        let mut trouble = Trouble::silence(*limit);
        for host in &self.database.hosts {
            trouble = match timeout(*limit, self.connect_to(host, &password)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(failure)) => failure.into_trouble(),
                Err(_) => Trouble::silence(*limit),
            };
            if matches!(trouble, Trouble::Refusal(_)) {
                break;
            }
        }
        Err(trouble)
    }

    async fn connect_to(
        &self,
        host: &Address,
        password: &Secret,
    ) -> Result<Box<dyn Connection>, Failure> {
        let arguments = (&self.database, host, password, &self.queries[..]);
        match self.database.dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => Ok(Box::new(postgres::connect(arguments).await?)),
            #[cfg(feature = "mysql")]
            Dialect::MySql => Ok(Box::new(mysql::connect(arguments).await?)),
            #[cfg(not(all(feature = "mysql", feature = "postgres")))]
            _ => unreachable!("the start checked for the driver of {}", arguments.0),
        }
    }

    async fn query(&self, connection: &mut dyn Connection, keys: &[&Key]) -> Outcomes<Rows> {
        let (mut results, mut outcomes) = (connection.query(keys), Vec::with_capacity(keys.len()));
        let limit = self.settings.timeout;
        while let Some(result) =
            timeout(limit, results.next()).await.map_err(|_| Trouble::silence(limit))?
        {
            outcomes.push(match result {
                Ok(rows) => Ok(rows),
                Err(Failure::OfDatabase(trouble)) => return Err(trouble),
                Err(Failure::OfKey(cause)) => {
                    let names = keys[outcomes.len()].0.join("/");
                    let message = format!("cannot read {names} in {}: {cause}", self.location);
                    Err(ReadError::unavailable(message))
                }
            });
        }
        Ok(outcomes)
    }
}

/// What a driver connects with: the database, one of its hosts, the password, and the queries to prepare.
type Arguments<'a> = (&'a Database, &'a Address, &'a Secret, &'a [String]);

impl Backend for Sql {
    type Key = Key;
    type Entry = Rows;
    type Session = Option<Box<dyn Connection>>;

    fn location(&self) -> &str {
        &self.location
    }

    fn refresh_rate(&self) -> Option<Duration> {
        self.settings.refresh_rate
    }

    fn keys<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = Key> {
        let applications = highest_first([SHARED].into_iter().chain(selector.applications()));
        // With only one query, the profile `default` stands in for the rows that have none.
        let has_both = self.queries.len() == 2;
        let needs_default = !has_both && !selector.profile_list().starts_with(DEFAULT_PROFILE);
        let profiles =
            needs_default.then_some(DEFAULT_PROFILE).into_iter().chain(selector.profiles());
        let profiles =
            highest_first(profiles).into_iter().map(Some).chain(has_both.then_some(None));
        let contexts =
            profiles.flat_map(|profile| applications.iter().map(move |&it| (it, profile)));
        let contexts = Vec::from_iter(contexts);
        let labels = selector.labels().map(|label| label.unwrap_or(&self.settings.default_label));
        Vec::from_iter(labels).into_iter().rev().flat_map(move |label| {
            contexts.clone().into_iter().map(move |(application, profile)| {
                let names = [Some(application), profile, Some(label)];
                Key(names.into_iter().flatten().map(str::to_owned).collect())
            })
        })
    }

    /// A null value leaves its key out, as a Spring application would take it.
    fn properties(&self, Key(names): &Key, rows: &Rows) -> Result<PropertySource, ReadError> {
        let values =
            rows.rows.iter().filter_map(|(key, it)| Some((key, Value::text(it.as_deref()?))));
        Ok(PropertySource::new(names[..names.len() - 1].join("-"), values))
    }

    async fn read(&self, session: &mut Self::Session, keys: &[&Key]) -> Outcomes<Rows> {
        let mut is_reused = session.is_some();
        loop {
            let mut connection = match session.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            match self.query(&mut *connection, keys).await {
                Ok(outcomes) => {
                    *session = Some(connection);
                    return Ok(outcomes);
                }
                // The database may have closed an idle connection, or changed the table under a prepared query.
                Err(trouble) if is_reused && trouble != Trouble::silence(self.settings.timeout) => {
                    is_reused = false;
                }
                Err(trouble) => return Err(trouble),
            }
        }
    }

    async fn revision(&self, session: &mut Self::Session) -> Result<Option<String>, Trouble> {
        let Some(mut connection) = session.take() else { return Ok(None) };
        let limit = self.settings.timeout;
        let revision =
            timeout(limit, connection.revision()).await.map_err(|_| Trouble::silence(limit))?;
        *session = Some(connection);
        Ok(revision)
    }

    async fn check(&self, session: &mut Self::Session) -> Result<(), Trouble> {
        let key =
            Key([SHARED, DEFAULT_PROFILE, &self.settings.default_label].map(String::from).into());
        self.read(session, &[&key]).await.map(drop)
    }
}
