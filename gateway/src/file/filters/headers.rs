//! The built-in filters that work on headers.

use anyhow::{Context, ensure};
use http::{
    HeaderName, HeaderValue,
    header::{CONTENT_LENGTH, LOCATION, TRANSFER_ENCODING},
};
use indexmap::IndexMap;
use muster_properties::DataSize;
use serde::Deserialize;

use super::{keep_group_references, replacement_for, secure_headers};
use crate::{
    file::{
        definition::{RawArguments, Written, arguments},
        factories::{Arguments, Factories},
        values::Parsed,
    },
    filter::{
        Filter,
        edits::{self, HeaderEdit, HeaderText, Keep},
        fallback_cause,
        header_edits::{self, HeaderSize, RewriteLocation, StripVersion},
    },
    regex::Regex,
    template::Template,
};

type Name = Parsed<HeaderName>;

pub(super) fn add_to(factories: Factories) -> Factories {
    factories
        .filter("AddRequestHeader", |given| Ok(header(given, HeaderEdit::Add)?.of_request()))
        .filter("SetRequestHeader", |given| Ok(header(given, HeaderEdit::Set)?.of_request()))
        .filter("RemoveRequestHeader", |given| Ok(remove_header(given)?.of_request()))
        .filter("AddResponseHeader", |given| {
            given.raw.name_switch(2, "override");
            let switch = given.raw.named.shift_remove("override");
            let always = switch.map_or(Some(true), |it| RawArguments::convert(&it));
            let always = always.context("`override` must be true or false")?;
            let edit: fn(_, _) -> _ = if always { HeaderEdit::Add } else { |name, line| HeaderEdit::AddIfMissing(name, vec![line]) };
            Ok(header(given, edit)?.of_response())
        })
        .filter("SetResponseHeader", |given| Ok(header(given, HeaderEdit::Set)?.of_response()))
        .filter("RemoveResponseHeader", |given| Ok(remove_header(given)?.of_response()))
        .filter("DedupeResponseHeader", |given| {
            arguments!(given, ["name", "strategy"], { name: String, #[serde(default)] strategy: Keep, });
            let names = name.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
            Ok(edits::dedupe(names, strategy))
        })
        .filter("PreserveHostHeader", |given| {
            arguments!(given, [], {});
            Ok(edits::set_host(None))
        })
        .filter("SetRequestHostHeader", |given| {
            arguments!(given, ["host"], { host: String, });
            Ok(edits::set_host(Some(text(&host, given)?)))
        })
        .filter("AddRequestHeadersIfNotPresent", add_if_not_present)
        .filter("MapRequestHeader", |given| {
            arguments!(given, ["fromHeader", "toHeader"], { from_header: Name, to_header: Name, });
            Ok(header_edits::copy(from_header.0, settable(to_header.0)?))
        })
        .filter("RequestHeaderSize", |given| {
            arguments!(given, ["maxSize"], { max_size: Option<DataSize>, error_header_name: Option<Name>, });
            let error_header = name_or(error_header_name, "errormessage")?;
            Ok(HeaderSize { limit: max_size.map_or(16_000, |size| size.0), error_header })
        })
        .filter("RewriteResponseHeader", |given| {
            keep_group_references(given);
            arguments!(given, ["name", "regexp", "replacement"], {
                name: Name,
                regexp: Parsed<Regex>,
                replacement: String,
            });
            HeaderValue::try_from(&replacement)?;
            let replacement = replacement_for(&regexp.0, &replacement, given, str::to_owned)?;
            Ok(header_edits::rewrite(settable(name.0)?, regexp.0, replacement))
        })
        .filter("RewriteLocationResponseHeader", |given| {
            arguments!(given, ["stripVersion", "locationHeaderName", "hostValue", "protocols"], {
                #[serde(default)] strip_version: StripVersion,
                location_header_name: Option<Name>,
                host_value: Option<String>,
                protocols: Option<String>,
            });
            Ok(RewriteLocation {
                header: location_header_name.map_or(LOCATION, |it| it.0),
                host: host_value.filter(|it| !it.is_empty()).map(|it| it.parse()).transpose()?,
                protocols: protocols.as_deref().unwrap_or("https?|ftps?").parse()?,
                strip_version,
            })
        })
        .filter("SecureHeaders", |given| secure_headers::read(given).map(header_edits::add_missing))
        .filter("FallbackHeaders", |given| {
            arguments!(given, [], {
                execution_exception_type_header_name: Option<Name>,
                execution_exception_message_header_name: Option<Name>,
                root_cause_exception_type_header_name: Option<Name>,
                root_cause_exception_message_header_name: Option<Name>,
            });
            Ok(fallback_cause::headers([
                name_or(execution_exception_type_header_name, "execution-exception-type")?,
                name_or(execution_exception_message_header_name, "execution-exception-message")?,
                name_or(root_cause_exception_type_header_name, "root-cause-exception-type")?,
                name_or(root_cause_exception_message_header_name, "root-cause-exception-message")?,
            ]))
        })
}

fn settable(name: HeaderName) -> anyhow::Result<HeaderName> {
    ensure!(![CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name), "{name} follows from the body");
    Ok(name)
}

fn name_or(given: Option<Name>, default: &'static str) -> anyhow::Result<HeaderName> {
    settable(given.map_or(HeaderName::from_static(default), |it| it.0))
}

fn text(written: &str, given: &Arguments<'_>) -> anyhow::Result<HeaderText> {
    HeaderText::new(Template::new(written, given.conditions)?)
}

fn header(
    given: &mut Arguments<'_>,
    edit: fn(HeaderName, HeaderText) -> HeaderEdit,
) -> anyhow::Result<HeaderEdit> {
    arguments!(given, ["name", "value"], { name: Name, value: String, });
    Ok(edit(settable(name.0)?, text(&value, given)?))
}

fn remove_header(given: &mut Arguments<'_>) -> anyhow::Result<HeaderEdit> {
    arguments!(given, ["name"], { name: Name, });
    Ok(HeaderEdit::Remove(name.0))
}

fn add_if_not_present(given: &mut Arguments<'_>) -> anyhow::Result<impl Filter + use<>> {
    #[derive(Deserialize)]
    struct Pair {
        key: String,
        value: String,
    }
    arguments!(given, ["keyValues[]"], { key_values: Vec<Written<Pair>>, });
    let mut headers = IndexMap::<_, Vec<_>>::new();
    for written in &key_values {
        let (name, value) = match written {
            Written::Short(pair) => pair.split_once(':').context("each must be like Name:value")?,
            Written::Long(Pair { key, value }) => (&**key, &**value),
        };
        headers
            .entry(settable(name.trim().parse()?)?)
            .or_default()
            .push(text(value.trim(), given)?);
    }
    let edits = headers.into_iter().map(|(name, lines)| HeaderEdit::AddIfMissing(name, lines));
    Ok(HeaderEdit::Each(edits.collect()).of_request())
}
