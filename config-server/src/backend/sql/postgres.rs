//! A connection to PostgreSQL. A round's queries are all sent before the first answer is awaited.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use muster_net::{Address, Alpn, ClientTls, Dialer, Io};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    runtime::Handle,
    time::timeout,
};
use tokio_postgres::{
    Client, Config, Error, NoTls, Statement,
    config::SslMode,
    types::{FromSql, Type},
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Arguments, Connection, Failure, Key, Rows,
    url::{Database, TlsMode},
};
use crate::{
    backend::Trouble,
    trust::{self, Trust},
};

/// The message that asks for TLS: its length, and its code.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// It says which transactions have ended, so any commit changes it.
const REVISION: &str = "SELECT txid_current_snapshot()::text";
const CANCEL_PAUSE: Duration = Duration::from_millis(50);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Postgres {
    client: Client,
    statements: Vec<Statement>,
    /// `None` in a database that only speaks PostgreSQL's protocol.
    revision: Option<Statement>,
    route: Route,
    task: Option<AbortOnDropHandle<()>>,
}

/// How a socket to the host is opened. The driver's own TLS would need an adapter that is longer than this.
#[derive(Clone)]
struct Route {
    host: Address,
    tls: Option<TlsConnector>,
    needs_tls: bool,
}

pub(super) async fn connect(
    (database, host, password, queries): Arguments<'_>,
) -> Result<Postgres, Failure> {
    let tls = (database.tls_mode > TlsMode::Off).then(|| connector(database)).transpose();
    let needs_tls = database.tls_mode > TlsMode::Preferred;
    let route = Route { host: host.clone(), tls: tls.map_err(Failure::outage)?, needs_tls };
    let mut config = Config::new();
    config.ssl_mode(SslMode::Disable).application_name("muster-config").password(password.expose());
    config.user(database.user.as_deref().unwrap_or_default());
    if !database.name.is_empty() {
        config.dbname(&database.name);
    }
    if let Some(options) = &database.options {
        config.options(options);
    }
    let socket = route.open().await.map_err(Failure::outage)?;
    let (client, connection) = config.connect_raw(socket, NoTls).await?;
    // Its error reaches the queries.
    let task = AbortOnDropHandle::new(tokio::spawn(async { _ = connection.await }));
    let mut postgres =
        Postgres { client, statements: Vec::new(), revision: None, route, task: Some(task) };

    let client = &postgres.client;
    if let Some(schemas) = &database.schemas {
        client.execute("SELECT set_config('search_path', $1, false)", &[schemas]).await?;
    }
    if database.needs_primary
        && client.query_one("SELECT pg_is_in_recovery()", &[]).await?.try_get(0)?
    {
        return Err(Failure::outage(anyhow!(
            "{host} is a standby, and the URL asks for the primary"
        )));
    }
    for (index, query) in queries.iter().enumerate() {
        let types = vec![Type::VARCHAR; if database.infers_types { 0 } else { 3 - index }];
        let mut statement = client.prepare_typed(query, &types).await?;
        let columns = statement.columns().iter().take(2);
        // Results come in a binary form, so the database must make text of any other type.
        if columns.filter(|column| <&str>::accepts(column.type_())).count() < 2 {
            let as_text = format!(
                "SELECT muster_key::text, muster_value::text FROM ({query}\n) AS properties(muster_key, muster_value)"
            );
            statement = client.prepare_typed(&as_text, &types).await?;
        }
        postgres.statements.push(statement);
    }
    postgres.revision = client.prepare(REVISION).await.ok();
    Ok(postgres)
}

fn connector(database: &Database) -> anyhow::Result<TlsConnector> {
    let certificates =
        |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let mut trust = None;
    if database.tls_mode >= TlsMode::VerifyCa {
        let listed = certificates(&database.tls.authorities_pem()?.unwrap_or_default())?;
        let mut roots = match listed.is_empty() {
            true => Arc::unwrap_or_clone(ClientTls::system_roots()),
            false => RootCertStore::empty(),
        };
        roots.add_parsable_certificates(listed.iter().cloned());
        trust =
            Some(Trust { roots, listed, checks_name: database.tls_mode == TlsMode::VerifyFull });
    }
    let builder = trust::client(trust);
    let config = match database.tls.identity_pem()? {
        Some((chain, key)) => {
            let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes())?;
            builder.with_client_auth_cert(certificates(&chain)?, key)?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

impl Route {
    async fn open(&self) -> anyhow::Result<Io> {
        // The caller sets the deadline.
        let mut io = Dialer::default().dial(&self.host, Alpn::None, Duration::MAX).await?.io;
        let Some(tls) = &self.tls else { return Ok(io) };
        io.write_all(&SSL_REQUEST).await?;
        if io.read_u8().await? != b'S' {
            ensure!(!self.needs_tls, "the server does not offer TLS");
            return Ok(io);
        }
        let session = tls.connect(ServerName::try_from(self.host.host().to_owned())?, io).await;
        Ok(Box::new(session.context("TLS failed")?))
    }
}

impl Postgres {
    async fn rows(&self, key: &Key) -> Result<Rows, Failure> {
        let mut result = pin!(self.client.query_raw(&self.statements[key.query()], &key.0).await?);
        let mut rows = Rows::default();
        while let Some(row) = result.try_next().await? {
            rows.push(row.try_get(0)?, row.try_get(1)?)?;
        }
        Ok(rows)
    }
}

impl Connection for Postgres {
    fn query<'a>(&'a mut self, keys: &'a [&'a Key]) -> BoxStream<'a, Result<Rows, Failure>> {
        let queries = Vec::from_iter(keys.iter().map(|key| self.rows(key)));
        stream::iter(queries).buffered(keys.len()).boxed()
    }

    fn revision(&mut self) -> BoxFuture<'_, Option<String>> {
        async { self.client.query_one(self.revision.as_ref()?, &[]).await.ok()?.try_get(0).ok() }
            .boxed()
    }
}

/// A query that waits for a lock does not notice that its client has gone. Without this, each timeout would leave one
/// more behind, until the database had no connections left for anyone.
impl Drop for Postgres {
    fn drop(&mut self) {
        let (Some(mut task), Ok(runtime)) = (self.task.take(), Handle::try_current()) else {
            return;
        };
        let (token, route) = (self.client.cancel_token(), self.route.clone());
        let cancel = async move {
            // The task ends with the last query that was sent, and a request cancels only one.
            while timeout(CANCEL_PAUSE, &mut task).await.is_err() {
                token.cancel_query_raw(route.open().await?, NoTls).await?;
            }
            anyhow::Ok(())
        };
        runtime.spawn(async { _ = timeout(CANCEL_TIMEOUT, cancel).await });
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let Some(answer) = error.as_db_error() else { return Self::outage(error) };
        let (code, message) = (answer.code().code(), answer.message().to_owned());
        match code {
            // The login is wrong, or it may not read the table.
            "28000" | "28P01" | "42501" => Self::OfDatabase(Trouble::Refusal(message)),
            _ if code.starts_with("22") => Self::OfKey(message),
            _ => Self::OfDatabase(Trouble::Outage(message)),
        }
    }
}
