//! `redis[s][+sentinel]://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/PRIMARY][/DB][?OPTIONS]`

use std::{str::FromStr, time::Duration};

use muster_net::Address;
use percent_encoding::percent_decode_str;
use redis::RedisConnectionInfo;

use crate::BackendError;

/// The longest that a WAIT may hold up a connection.
const LONGEST_REPLICA_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct RedisUrl {
    pub(super) hosts: Vec<Address>,
    pub(super) login: RedisConnectionInfo,
    pub(super) sentinel: Option<Sentinel>,
    /// Zero grants without asking the replicas.
    pub(super) replica_wait: Duration,
}

#[derive(Clone)]
pub(super) struct Sentinel {
    pub(super) primary: String,
    pub(super) login: RedisConnectionInfo,
}

/// No message quotes the URL: in a mistyped one, a password may be anywhere.
fn invalid(problem: &str) -> BackendError {
    BackendError::permanent(format_args!("the Redis URL {problem}"))
}

impl FromStr for RedisUrl {
    type Err = BackendError;

    fn from_str(text: &str) -> Result<Self, BackendError> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let (secure, has_sentinels) = match scheme.to_ascii_lowercase().as_str() {
            "redis" => (false, false),
            "rediss" => (true, false),
            "redis+sentinel" => (false, true),
            "rediss+sentinel" => (true, true),
            _ => {
                return Err(invalid(
                    "must start with redis://, rediss:// or either with +sentinel",
                ));
            }
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if path.contains('@') || query.contains('@') {
            return Err(invalid("has a stray `@`; percent-encode / ? & and @ in a password"));
        }
        let (user_info, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = user_info.split_once(':').unwrap_or(("", user_info));
        let default_port = if has_sentinels { 26379 } else { 6379 };
        let hosts = hosts.split(',').map(|host| address(host, default_port, secure));
        let hosts = hosts.collect::<Result<_, _>>()?;

        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        let primary = has_sentinels.then(|| segments.next().map(decode));
        let db = match (segments.next().map_or(Ok(0), u16::from_str), segments.next()) {
            (Ok(db), None) => db,
            _ => return Err(invalid("may end only in a database's number, such as /0")),
        };

        let (mut sentinel_user, mut sentinel_password) = ("", "");
        let mut replica_wait = Duration::from_secs(1);
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sentinel_user", user)) if has_sentinels => sentinel_user = user,
                Some(("sentinel_password", password)) if has_sentinels => {
                    sentinel_password = password;
                }
                Some(("replica_wait_ms", millis)) => {
                    let wait = millis.parse().ok().map(Duration::from_millis);
                    replica_wait = wait
                        .filter(|wait| *wait <= LONGEST_REPLICA_WAIT)
                        .ok_or_else(|| invalid("needs a replica_wait_ms from 0 to 2000"))?;
                }
                _ => {
                    return Err(invalid(
                        "takes only the options replica_wait_ms and, with +sentinel, sentinel_user \
                         and sentinel_password",
                    ));
                }
            }
        }
        let sentinel = primary.map(|primary| {
            let unnamed = || invalid("must name the primary, as in redis+sentinel://host/mymaster");
            let login = login(sentinel_user, sentinel_password);
            Ok(Sentinel { primary: primary.ok_or_else(unnamed)?, login })
        });
        let login = login(user, password).set_db(db.into());
        Ok(Self { hosts, login, sentinel: sentinel.transpose()?, replica_wait })
    }
}

fn address(text: &str, default_port: u16, secure: bool) -> Result<Address, BackendError> {
    Address::of_authority(text.trim(), default_port, secure)
        .map_err(|_| invalid("must list its servers as HOST[:PORT], between commas"))
}

fn login(user: &str, password: &str) -> RedisConnectionInfo {
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if !user.is_empty() {
        login = login.set_username(decode(user));
    }
    if !user.is_empty() || !password.is_empty() {
        login = login.set_password(decode(password));
    }
    login
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    #[test]
    fn reads_a_server_with_credentials_and_a_database() {
        let url: RedisUrl = " REDISS://ann:p%2F+w@cache/3\r\n".parse().unwrap();
        assert_eq!(url.hosts, [Address::new("cache", 6379, true)]);
        let login = url.login;
        assert_eq!(
            (login.username(), login.password(), login.db()),
            (Some("ann"), Some("p/+w"), 3)
        );
    }

    #[test]
    fn reads_sentinels() {
        let url = "redis+sentinel://:a@one, [::1]:7/main/2?sentinel_password=b&replica_wait_ms=5";
        let url: RedisUrl = url.parse().unwrap();
        assert_eq!(url.hosts, [Address::new("one", 26379, false), Address::new("::1", 7, false)]);
        assert_eq!((url.login.password(), url.login.db()), (Some("a"), 2));
        let sentinel = url.sentinel.unwrap();
        assert_eq!((&*sentinel.primary, sentinel.login.password()), ("main", Some("b")));
        assert_eq!(url.replica_wait, Duration::from_millis(5));
    }

    #[test]
    fn says_what_is_wrong_without_quoting_the_password() {
        for (url, problem) in [
            ("cache:6379", "must start with"),
            ("redis://:hunter2/x@cache", "percent-encode"),
            ("redis://:hunter2?x@cache", "percent-encode"),
            ("redis://:hunter2", "HOST[:PORT]"),
            ("redis://", "HOST[:PORT]"),
            ("redis://cache/hunter2", "database's number"),
            ("redis://cache?password=hunter2", "takes only"),
            ("redis://cache?replica_wait_ms=1s", "from 0 to 2000"),
            ("redis+sentinel://:hunter2@cache", "must name the primary"),
        ] {
            let message = url.parse::<RedisUrl>().err().unwrap().to_string();
            assert!(message.contains(problem) && !message.contains("hunter2"), "{url}: {message}");
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_password_survives_percent_encoding(password in ".+") {
            let encoded = percent_encoding::utf8_percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
            let url: RedisUrl = format!("redis://:{encoded}@cache").parse().unwrap();
            assert_eq!(url.login.password(), Some(&*password));
        }
    }
}
