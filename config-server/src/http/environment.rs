//! Writes Spring's `Environment` document, which is the JSON that a Spring application reads at its start.

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::ACCEPT};
use muster_properties::{Property, Value};
use muster_server_kit::HttpError;
use serde::{Serialize, Serializer};

use super::{JSON, listed};
use crate::{
    environment::{self, Environment, OVERRIDES},
    selector::Selector,
};

const V1: &str = "application/vnd.spring-cloud.config-server.v1+json";
const V2: &str = "application/vnd.spring-cloud.config-server.v2+json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Plain,
    WithOrigins,
}

impl Format {
    pub(super) fn accepted(headers: &HeaderMap) -> Result<Self, HttpError> {
        let mut accepted = listed(headers, ACCEPT).peekable();
        let mut format = accepted.peek().is_none().then_some(Self::Plain);
        for media_type in accepted {
            if media_type.eq_ignore_ascii_case(V2) {
                return Ok(Self::WithOrigins);
            }
            if [JSON, V1, "*/*", "*", "application/*", "application/*+json"]
                .iter()
                .any(|plain| media_type.eq_ignore_ascii_case(plain))
            {
                format = Some(Self::Plain);
            }
        }
        format.ok_or_else(|| {
            HttpError::new(StatusCode::NOT_ACCEPTABLE, format!("this path serves {JSON} and {V2}"))
        })
    }

    pub(super) fn media_type(self) -> &'static str {
        if self == Self::Plain { JSON } else { V2 }
    }

    /// The result is kept with the environment, which is cached under this very selector.
    pub(super) fn encode(self, selector: &Selector, environment: &Environment) -> Bytes {
        let encode = || serde_json::to_vec(&self.document(selector, environment));
        environment.encoded(self.media_type(), encode).expect("every key is a string")
    }

    fn document<'a>(self, selector: &'a Selector, environment: &'a Environment) -> Document<'a> {
        let (version, state) = match environment.origins.as_slice() {
            [labels] => match labels.first() {
                Some(first) if first.layout.as_ref().is_none_or(|layout| layout.is_folder) => {
                    (first.version.clone(), None)
                }
                _ => {
                    // Spring names the commit that is checked out, whatever has been edited since.
                    let commits =
                        Vec::from_iter(labels.iter().filter_map(|it| it.version.as_deref()));
                    ((!commits.is_empty()).then(|| commits.join(",")), Some(""))
                }
            },
            _ => (None, None),
        };
        let sources = environment.sources.iter();
        Document {
            name: selector.application(),
            profiles: [selector.profile_list()],
            label: selector.label(),
            version,
            state,
            property_sources: sources
                .map(|source| PropertySource { name: &source.name, source: Values(source, self) })
                .collect(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    name: &'a str,
    /// Spring leaves the list unsplit.
    profiles: [&'a str; 1],
    label: Option<&'a str>,
    version: Option<String>,
    state: Option<&'a str>,
    property_sources: Vec<PropertySource<'a>>,
}

#[derive(Serialize)]
struct PropertySource<'a> {
    name: &'a str,
    source: Values<'a>,
}

struct Values<'a>(&'a environment::PropertySource, Format);

#[derive(Serialize)]
#[serde(untagged)]
enum Shown<'a> {
    Bare(&'a Value),
    Located { value: &'a Value, origin: String },
}

impl Serialize for Values<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(source, format) = self;
        serializer.collect_map(source.properties.iter().map(
            |(key, Property { value, position })| {
                let origin = match source.file {
                    _ if *format == Format::Plain || source.is_secret(key) => None,
                    Some(_) => position.map(|position| position.to_string()),
                    None => (source.name == OVERRIDES).then(|| "Config server overrides".into()),
                };
                (key, origin.map_or(Shown::Bare(value), |origin| Shown::Located { value, origin }))
            },
        ))
    }
}
