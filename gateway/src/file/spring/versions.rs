//! The API version that a request asks for, by Spring Boot's `apiversion` keys, and the `Version` predicate.

use std::{borrow::Cow, str::FromStr, sync::Arc};

use http::{
    HeaderName,
    header::{ACCEPT, CONTENT_TYPE},
};
use indexmap::IndexMap;
use muster_properties::Reader;
use serde::Deserialize;

use crate::{
    file::{Filters, values::Parsed},
    filter::on_request,
    headers::list_items,
    predicate::{Condition, Predicate, RequestHead},
    refusal::Refusal,
    table::Route,
    target::Target,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::file) struct Versioning {
    #[serde(rename = "use")]
    places: Places,
    default: Option<Parsed<Version>>,
    required: bool,
}

/// Where a request may have its version, in the order in which they are tried.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Places {
    header: Option<Parsed<HeaderName>>,
    query_parameter: Option<String>,
    path_segment: Option<usize>,
    /// The parameter's name for each media type.
    media_type_parameter: IndexMap<String, String>,
}

/// Major, minor and patch.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Version([u32; 3]);

impl FromStr for Version {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut numbers = [0; 3];
        let parts = text.trim_start_matches(|c: char| !c.is_ascii_digit()).splitn(3, '.');
        for (number, part) in numbers.iter_mut().zip(parts) {
            let parsed = part.parse().ok().filter(|_| !part.starts_with('+'));
            *number = parsed.ok_or_else(|| anyhow::anyhow!("expected a version such as 1.2"))?;
        }
        Ok(Self(numbers))
    }
}

impl Versioning {
    /// `None` unless the keys say where a request has its version.
    pub(super) fn read(reader: &Reader<'_>) -> anyhow::Result<Option<Self>> {
        let keys =
            reader.get("spring.webflux.apiversion")?.or(reader.get("spring.mvc.apiversion")?);
        Ok(keys.filter(|Self { places, .. }| {
            places.header.is_some()
                || places.query_parameter.is_some()
                || places.path_segment.is_some()
                || !places.media_type_parameter.is_empty()
        }))
    }

    /// `written` is a version, with a `+` if later ones match too. As in Spring, a request that has none does not.
    pub(in crate::file) fn predicate(
        self: Arc<Self>,
        written: &str,
    ) -> anyhow::Result<impl Predicate + use<>> {
        let (wanted, or_later) = (written.trim_end_matches('+').parse()?, written.ends_with('+'));
        Ok(move |request: &RequestHead<'_>| {
            let matches = |asked: Version| asked == wanted || or_later && asked > wanted;
            self.asked(request).is_ok_and(|asked| asked.is_some_and(matches))
        })
    }

    /// A route that goes before all others, and refuses a version that is malformed, or required and missing.
    pub(super) fn refusing_route(self: Arc<Self>) -> Route {
        let is_wrong = move |request: &RequestHead<'_>| self.asked(request).is_err();
        let refuse: Filters = vec![Box::new(on_request(|_| Err(Refusal::BAD_REQUEST)))];
        let conditions = vec![Condition::Predicate(Box::new(is_wrong))];
        let mut route = Route::new("bad-api-version", conditions, refuse, Target::Nothing);
        route.order = i32::MIN;
        route
    }

    fn asked(&self, request: &RequestHead<'_>) -> Result<Option<Version>, ()> {
        match (self.places.find(request), &self.default) {
            (Some(text), _) => text.parse().map(Some).map_err(drop),
            (None, None) if self.required => Err(()),
            (None, default) => Ok(default.as_ref().map(|it| it.0)),
        }
    }
}

impl Places {
    fn find<'a>(&self, request: &RequestHead<'a>) -> Option<Cow<'a, str>> {
        let in_header = || {
            Some(String::from_utf8_lossy(request.headers.get(&self.header.as_ref()?.0)?.as_bytes()))
        };
        let in_query = || {
            let name = self.query_parameter.as_deref()?;
            let mut pairs = form_urlencoded::parse(request.query.as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value)
        };
        let in_path = || request.path.get(self.path_segment?).cloned();
        let in_media_type = |item: &'a str| {
            let mut parts = item.split(';').map(str::trim);
            let name = self.media_type_parameter.get(&parts.next()?.to_ascii_lowercase())?;
            let mut parameters = parts.filter_map(|part| part.split_once('='));
            let (_, value) = parameters.find(|(own, _)| own.eq_ignore_ascii_case(name))?;
            Some(value.trim_matches('"').into())
        };
        in_header().or_else(in_query).or_else(in_path).or_else(|| {
            let accepted = list_items(request.headers, &ACCEPT);
            accepted.chain(list_items(request.headers, &CONTENT_TYPE)).find_map(in_media_type)
        })
    }
}
