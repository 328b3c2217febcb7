//! The built-in filters, by the names and with the arguments that Spring gives them.

mod headers;
mod json_to_grpc;
mod secure_headers;

use std::time::Duration;

use anyhow::ensure;
use http::{HeaderName, HeaderValue, StatusCode};
use hyper::ext::ReasonPhrase;
use muster_properties::DataSize;
use percent_encoding::{AsciiSet, utf8_percent_encode};

pub(super) use self::secure_headers::SecureHeaderKeys;
use super::{
    definition::arguments,
    factories::{Arguments, Factories, FilterEntry, Named},
    policies,
    values::{Parsed, Status},
};
use crate::{
    filter::{
        Filter,
        destination::UrlSource,
        edits::{self, FixedReply, Redirect},
        json::RemoveAttributes,
        on_request, on_response,
    },
    path,
    regex::{Regex, Replacement},
    template::Template,
};

const DEFAULT_MAX_SIZE: u64 = 5_000_000;

pub(super) fn add_to(mut factories: Factories) -> Factories {
    add_entries(&mut factories.filters);
    headers::add_to(factories)
        .filter("CircuitBreaker", policies::breaker)
        .filter("Hystrix", policies::breaker)
        .filter("RequestRateLimiter", policies::rate_limit)
        .filter("ForwardAuth", policies::forward_auth)
        .filter("SetStatus", |given| {
            arguments!(given, ["status"], { status: Status, });
            let original = given.options.original_status_header.clone();
            Ok(on_response(move |_, response| {
                if let Some(name) = &original {
                    // Spring writes it as a list.
                    let value = format!("[{}]", response.status().as_u16());
                    response.headers_mut().insert(name, value.try_into().expect("it is ASCII"));
                }
                *response.status_mut() = status.0;
                response.extensions_mut().remove::<ReasonPhrase>();
                Ok(())
            }))
        })
        .filter("RedirectTo", |given| {
            given.raw.name_switch(2, "includeRequestParams");
            arguments!(given, ["status", "url"], {
                status: Status,
                url: String,
                #[serde(default)] include_request_params: bool,
            });
            ensure!(status.0.is_redirection(), "the status must be from 300 to 399");
            HeaderValue::try_from(&url)?;
            Ok(Redirect { status: status.0, url, keeps_query: include_request_params })
        })
        .filter("FixedReply", |given| {
            arguments!(given, ["status", "body", "contentType"], {
                status: Option<Status>,
                #[serde(default)] body: String,
                content_type: Option<String>,
            });
            let content_type = content_type.as_deref().unwrap_or("text/plain; charset=utf-8");
            let status = status.map_or(StatusCode::OK, |it| it.0);
            Ok(FixedReply { status, content_type: content_type.parse()?, body: body.into() })
        })
        .filter("StripPrefix", |given| {
            arguments!(given, ["parts"], { parts: Option<usize>, });
            Ok(edits::strip(0..parts.unwrap_or(1)))
        })
        .filter("PrefixPath", |given| {
            arguments!(given, ["prefix"], { prefix: String, });
            Ok(edits::prefix(Template::path(&prefix, given.conditions)?))
        })
        .filter("SetPath", |given| {
            arguments!(given, ["template"], { #[serde(alias = "path")] template: String, });
            let path = Template::path(&template, given.conditions)?;
            Ok(on_request(move |exchange| exchange.set_path(&path.fill_path(&exchange.variables))))
        })
        .filter("RewritePath", rewrite_path)
        .filter("AddRequestParameter", |given| {
            arguments!(given, ["name", "value"], { name: String, value: String, });
            // Files have values that are encoded already, so a `%` stays.
            const SPECIAL: &AsciiSet = &path::COMPONENT.remove(b'%').remove(b'=');
            let pair = Template::new(&format!("{name}={value}"), given.conditions)?;
            let pair = pair.map_text(|text| utf8_percent_encode(text, SPECIAL).to_string());
            Ok(edits::add_parameter(pair))
        })
        .filter("RemoveRequestParameter", |given| {
            arguments!(given, ["name"], { name: String, });
            Ok(edits::replace_parameter(name, None))
        })
        .filter("RewriteRequestParameter", |given| {
            arguments!(given, ["name", "replacement"], { name: String, replacement: String, });
            Ok(edits::replace_parameter(name, Some(&replacement)))
        })
        .filter("RemoveJsonAttributesResponseBody", |given| {
            given.raw.name_switch(given.raw.positional.len().saturating_sub(1), "deleteRecursively");
            arguments!(given, ["fieldList[]"], { field_list: Vec<String>, #[serde(default)] delete_recursively: bool, });
            let max_size = given.options.max_json;
            Ok(RemoveAttributes { names: field_list, is_recursive: delete_recursively, max_size })
        })
        .filter("RequestSize", |given| {
            arguments!(given, ["maxSize"], { max_size: Option<DataSize>, });
            Ok(edits::limit_size(max_size.map_or(DEFAULT_MAX_SIZE, |size| size.0)))
        })
}

fn rewrite_path(given: &mut Arguments<'_>) -> anyhow::Result<impl Filter + use<>> {
    keep_group_references(given);
    arguments!(given, ["regexp", "replacement"], { regexp: Parsed<Regex>, replacement: String, });
    let replacement = replacement_for(&regexp.0, &replacement, given, path::encode_written)?;
    Ok(edits::rewrite(regexp.0, replacement))
}

/// In a replacement, `${name}` is a group, and not a placeholder that lacks a value.
fn keep_group_references(given: &mut Arguments<'_>) {
    for text in given.raw.positional.iter_mut().chain(given.raw.named.values_mut()) {
        *text = text.replace("${", r"$\{");
    }
}

fn replacement_for(
    regex: &Regex,
    written: &str,
    given: &Arguments<'_>,
    encode: fn(&str) -> String,
) -> anyhow::Result<Replacement> {
    // Placeholders are filled before a filter is read, so `${path}` would send backends the variable `PATH`.
    for name in regex.group_names() {
        let is_used = written.contains(&format!("{{{name}}}"));
        let value = (given.value_of)(name);
        ensure!(
            is_used || !value.is_some_and(|value| written.contains(&value)),
            "`${{{name}}}` was filled from a key or variable. For the group, write `$\\{{{name}}}`; for the key, \
             rename the group"
        );
    }
    Replacement::new(&written.replace(r"$\", "$"), regex, encode)
}

/// Adds those that are not plain steps of a route.
fn add_entries(filters: &mut Named<FilterEntry>) {
    filters.add("Retry", |given| policies::retry(given).map(FilterEntry::Retry));
    filters.add("LocalResponseCache", |given| {
        arguments!(given, ["timeToLive", "size"], { time_to_live: Option<Duration>, size: Option<DataSize>, });
        Ok(FilterEntry::Cache(given.options.new_cache(time_to_live, size)))
    });
    filters.add("JsonToGrpc", |given| json_to_grpc::read(given).map(FilterEntry::Transcoder));
    filters.add("SetRequestUri", |given| {
        arguments!(given, ["template"], { template: String, });
        let scheme = template.split_once("://").map(|(scheme, _)| scheme);
        ensure!(
            matches!(scheme, Some("lb" | "http" | "https" | "ws" | "wss")),
            "it must begin with lb://, http://, https://, ws:// or wss://"
        );
        let url = Template::new(&template, given.conditions)?;
        Ok(FilterEntry::Destination(UrlSource::Template(url)))
    });
    filters.add("RequestHeaderToRequestUri", |given| {
        arguments!(given, ["name"], { name: Parsed<HeaderName>, });
        given
            .warnings
            .push("whoever may use this route can reach any host that the gateway can".to_owned());
        Ok(FilterEntry::Destination(UrlSource::Header(name.0)))
    });
    // Only Java code could read the copy, and retries and fallbacks keep a body themselves.
    filters.add("CacheRequestBody", |given| {
        arguments!(given, ["bodyClass"], { #[serde(rename = "body_class")] _class: Option<String>, });
        Ok(FilterEntry::Nothing)
    });
    // The gateway keeps no session that a backend could read.
    filters.add("SaveSession", |given| {
        arguments!(given, [], {});
        Ok(FilterEntry::Nothing)
    });
}
