//! A real Spring Cloud Config server in the place of Muster's. It cannot push, so it is polled, and each answer is put in
//! the form that Muster's server would have sent.

use std::{
    fmt,
    hash::{DefaultHasher, Hasher},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, StatusCode, header::ACCEPT};
use muster_net::{Link, NotGrpc};
use muster_proto::config::{self as proto, property::Typed, watch_response::Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status};

use crate::polling;

/// Spring's server fetches from git before each answer.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 128 << 20;
/// The first has the line and column of each value.
const MEDIA_TYPES: &str = "application/vnd.spring-cloud.config-server.v2+json, application/json";
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b',').remove(b'(').remove(b')');

#[derive(Debug)]
pub(super) struct Poll {
    link: Link,
    selector: proto::Selector,
    /// Of the values that were last passed on.
    digest: Bytes,
    due: Instant,
}

impl Poll {
    /// Reads the values, and returns them with the means to follow them.
    pub(super) async fn open(
        link: Link,
        subscription: proto::Subscribe,
    ) -> Result<(Self, Response), Status> {
        let (selector, digest) = (subscription.selector.unwrap_or_default(), subscription.digest);
        let mut poll = Self { link, selector, digest, due: Instant::now() };
        let first = poll.read().await?;
        Ok((poll, first))
    }

    pub(super) fn link(&self) -> &Link {
        &self.link
    }

    /// `None` means that the server has become Muster's. This is cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Option<Response>, Status> {
        sleep_until(self.due).await;
        if self.link.answers_grpc().await {
            return Ok(None);
        }
        self.read().await.map(Some)
    }

    async fn read(&mut self) -> Result<Response, Status> {
        let environment = fetch(&self.link, &self.selector).await?;
        self.due = Instant::now() + polling::INTERVAL.get();
        if std::mem::replace(&mut self.digest, environment.digest.clone()) == environment.digest {
            return Ok(Response::Unchanged(proto::Unchanged { version: environment.version }));
        }
        Ok(Response::Environment(environment))
    }
}

async fn fetch(link: &Link, selector: &proto::Selector) -> Result<proto::Environment, Status> {
    let (url, proto::Selector { application, profiles, label }) = (link.url(), selector);
    let profiles = if profiles.is_empty() { "default".to_owned() } else { profiles.join(",") };
    let mut path = url.path().to_owned();
    for part in [application, &profiles, label].into_iter().filter(|part| !part.is_empty()) {
        path = format!("{path}/{}", utf8_percent_encode(&part.replace('/', "(_)"), ESCAPED));
    }
    let request = Request::get(&path).header(ACCEPT, MEDIA_TYPES).body(Bytes::new());
    let request = request.map_err(|error| Status::invalid_argument(format!("{url}: {error}")))?;
    let answer = link.fetch_http(request, MAX_REPLY_BYTES, TIMEOUT).await?;

    let failure = |code, problem: String| {
        NotGrpc::failure(code, format!("{url} has no gRPC, and asked for {path} {problem}"))
    };
    let (code, advice) = match answer.status() {
        StatusCode::OK => {
            return environment(answer.body())
                .map_err(|problem| failure(Code::FailedPrecondition, problem));
        }
        StatusCode::UNAUTHORIZED => (Code::Unauthenticated, "check the user and password"),
        StatusCode::FORBIDDEN => (Code::PermissionDenied, "check the user and password"),
        // Spring gives these also for a repository that it cannot clone, and for a file that it cannot parse.
        StatusCode::NOT_FOUND | StatusCode::INTERNAL_SERVER_ERROR => {
            (Code::FailedPrecondition, "check the URL's path, the label and the server's log")
        }
        StatusCode::BAD_REQUEST => (Code::InvalidArgument, "check the profiles and the label"),
        _ => (Code::Unavailable, "check the server"),
    };
    Err(failure(code, format!("it answers {}; {advice}", answer.status())))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Environment {
    version: Option<String>,
    property_sources: Vec<PropertySource>,
}

#[derive(Deserialize)]
struct PropertySource {
    name: String,
    source: Properties,
}

fn environment(json: &[u8]) -> Result<proto::Environment, String> {
    // The parser's message may quote a value, which may be a secret.
    let sent: Environment = serde_json::from_slice(json)
        .map_err(|_| "it does not answer as Spring Cloud Config does".to_owned())?;
    let (mut sources, mut digest) = (Vec::new(), DefaultHasher::new());
    for PropertySource { name, source: Properties(properties) } in sent.property_sources {
        // Without this, the default of a password that the server could not decrypt would take over in silence.
        let mut failed = properties.iter().filter(|property| property.text == "<n/a>");
        if let Some(key) = failed.find_map(|property| property.key.strip_prefix("invalid.")) {
            return Err(format!("it cannot decrypt `{key}`"));
        }
        let source = proto::PropertySource { properties, ..Default::default() };
        digest.write(&source.encode_length_delimited_to_vec());
        sources.push(proto::PropertySource { name: without_login(&name), ..source });
    }
    let (version, digest) = (sent.version.unwrap_or_default(), digest.finish().to_be_bytes());
    Ok(proto::Environment {
        version,
        digest: digest.to_vec().into(),
        sources,
        ..Default::default()
    })
}

/// A source's name begins with the repository's URI as the server was given it, and errors show the name.
fn without_login(name: &str) -> String {
    match name.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?))) {
        Some((scheme, (_, rest))) => format!("{scheme}://{rest}"),
        None => name.to_owned(),
    }
}

/// In the order of the file, and with each number as it was written.
struct Properties(Vec<proto::Property>);

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Properties {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: de::MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push(property(key, value.get()).map_err(de::Error::custom)?);
        }
        Ok(self)
    }
}

fn property(key: String, json: &str) -> serde_json::Result<proto::Property> {
    #[derive(Deserialize)]
    struct Traced<'a> {
        #[serde(borrow)]
        value: &'a RawValue,
        origin: String,
    }
    let traced = json.starts_with('{').then(|| serde_json::from_str::<Traced>(json).ok()).flatten();
    let position = traced.as_ref().and_then(|traced| {
        let (line, column) = traced.origin.rsplit(' ').next()?.split_once(':')?;
        line.parse().ok().zip(column.parse().ok())
    });
    let json = traced.map_or(json, |traced| traced.value.get());
    let (text, typed) = match json.as_bytes().first() {
        Some(b'"') => (serde_json::from_str(json)?, None),
        Some(b't' | b'f') => (json.to_owned(), Some(Typed::Boolean(json == "true"))),
        // Older servers write an empty list or map as such, where newer ones write empty text.
        Some(b'n' | b'[' | b'{') => (String::new(), None),
        _ if json.contains(['.', 'e', 'E']) => {
            (json.to_owned(), Some(Typed::Float(serde_json::from_str(json)?)))
        }
        _ => (json.to_owned(), Some(Typed::Integer(json.to_owned()))),
    };
    let (line, column) = position.unwrap_or_default();
    Ok(proto::Property { key, text, typed, line, column, ..Default::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: &str) -> Result<proto::Environment, String> {
        let name = "https://ann:p@ss@git.test/shop.yml";
        let sources = format!(r#"[{{"name":"{name}","source":{source}}}]"#);
        environment(format!(r#"{{"version":null,"propertySources":{sources}}}"#).as_bytes())
    }

    #[test]
    fn values_keep_their_order_type_and_place_and_the_repositorys_password_is_dropped() {
        let source = r#"{"z":{"value":1.0E7,"origin":"3:6"},"big":123456789012345678901234,
            "on":{"value":true,"origin":"Config server overrides"},"a":"x\n","none":[]}"#;
        let proto::PropertySource { name, properties, .. } =
            read(source).unwrap().sources.remove(0);
        assert_eq!(name, "https://git.test/shop.yml");
        let big = "123456789012345678901234";
        let read: Vec<_> =
            properties.iter().map(|it| (&*it.key, &*it.text, it.typed.clone(), it.line)).collect();
        let expected = [
            ("z", "1.0E7", Some(Typed::Float(1e7)), 3),
            ("big", big, Some(Typed::Integer(big.into())), 0),
            ("on", "true", Some(Typed::Boolean(true)), 0),
            ("a", "x\n", None, 0),
            ("none", "", None, 0),
        ];
        assert_eq!(read, expected);
    }

    #[test]
    fn a_value_that_the_server_could_not_decrypt_is_a_failure() {
        let failure = read(r#"{"invalid.db.password":"<n/a>"}"#).unwrap_err();
        assert_eq!(failure, "it cannot decrypt `db.password`");
        assert!(read(r#"{"invalid.orders":"reject"}"#).is_ok());
    }
}
