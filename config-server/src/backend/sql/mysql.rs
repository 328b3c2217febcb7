//! A connection to MySQL or MariaDB.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use muster_net::cause::causes;
use mysql_async::{
    ClientIdentity, Conn, DriverError, Error, OptsBuilder, SslOpts, Statement, Value,
    prelude::Queryable,
};

use super::{
    Arguments, Connection, Failure, Key, Rows,
    url::{Database, TlsMode},
};
use crate::backend::Trouble;

pub(super) struct MySql {
    connection: Conn,
    statements: Vec<Statement>,
}

pub(super) async fn connect(
    (database, host, password, queries): Arguments<'_>,
) -> Result<MySql, Failure> {
    let options = OptsBuilder::default()
        .ip_or_hostname(host.host())
        .tcp_port(host.port())
        .prefer_socket(false)
        .user(database.user.as_deref())
        .pass(Some(password.expose()))
        .db_name(Some(&database.name).filter(|name| !name.is_empty()));
    let tls = (database.tls_mode > TlsMode::Off).then(|| tls(database)).transpose();
    let mut connection =
        match Conn::new(options.clone().ssl_opts(tls.map_err(Failure::outage)?)).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                if database.tls_mode == TlsMode::Preferred =>
            {
                Conn::new(options).await?
            }
            connection => connection?,
        };
    let mut statements = Vec::new();
    for query in queries {
        let statement = statements.push_mut(connection.prep(query.as_str()).await?);
        if statement.num_columns() < 2 {
            return Err(Failure::outage(anyhow::anyhow!("a query must select a key and a value")));
        }
    }
    Ok(MySql { connection, statements })
}

fn tls(database: &Database) -> anyhow::Result<SslOpts> {
    let identity = database.tls.identity_pem()?.map(|(chain, key)| {
        ClientIdentity::new(chain.into_bytes().into(), Vec::from(key.expose()).into())
    });
    let authorities = database.tls.authorities_pem()?;
    Ok(SslOpts::default()
        .with_client_identity(identity)
        .with_disable_built_in_roots(authorities.is_some())
        .with_root_certs(Vec::from_iter(authorities.map(|pem| pem.into_bytes().into())))
        .with_danger_accept_invalid_certs(database.tls_mode < TlsMode::VerifyCa)
        .with_danger_skip_domain_validation(database.tls_mode < TlsMode::VerifyFull))
}

impl MySql {
    async fn rows(&mut self, key: &Key) -> Result<Rows, Failure> {
        let statement = &self.statements[key.query()];
        let (mut result, mut rows) =
            (self.connection.exec_iter(statement, key.0.clone()).await?, Rows::default());
        while let Some(row) = result.next().await? {
            let mut columns = row.unwrap().into_iter().map(text);
            rows.push(columns.next().flatten(), columns.next().flatten())?;
        }
        Ok(rows)
    }
}

fn text(value: Value) -> Option<String> {
    match value {
        Value::NULL => None,
        Value::Bytes(bytes) => Some(
            String::from_utf8(bytes)
                .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned()),
        ),
        number_or_date => Some(number_or_date.as_sql(true).trim_matches('\'').to_owned()),
    }
}

impl Connection for MySql {
    fn query<'a>(&'a mut self, keys: &'a [&'a Key]) -> BoxStream<'a, Result<Rows, Failure>> {
        let next = move |(this, at): (&'a mut Self, usize)| async move {
            Some((this.rows(keys.get(at)?).await, (this, at + 1)))
        };
        stream::unfold((self, 0), next).boxed()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let Error::Server(answer) = error else {
            // Each of the driver's errors repeats its cause.
            let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
            return Self::OfDatabase(Trouble::Outage(cause));
        };
        match answer.code {
            // The login is wrong, expired or locked, or it may not read the table.
            1044 | 1045 | 1130 | 1142 | 1143 | 1698 | 1820 | 1862 | 3118 | 4151 => {
                Self::OfDatabase(Trouble::Refusal(answer.message))
            }
            // A name has a character that its column cannot hold.
            1267 | 1270 | 1271 | 1366 | 3854 | 3988 => Self::OfKey(answer.message),
            _ => Self::OfDatabase(Trouble::Outage(answer.message)),
        }
    }
}
