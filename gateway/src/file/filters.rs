//! The built-in filters, by the names and with the arguments that Spring gives them.

use anyhow::{Context, ensure};
use http::{
    HeaderName, HeaderValue, StatusCode,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use hyper::ext::ReasonPhrase;
use muster_properties::DataSize;
use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::{
    definition::{RawArguments, arguments},
    factories::{Arguments, Factories, FilterEntry},
    policies,
    values::{Parsed, Status},
};
use crate::{
    filter::{
        Filter,
        edits::{self, FixedReply, HeaderEdit, HeaderText, Keep, Redirect},
        on_request, on_response,
    },
    path,
    regex::{Regex, Replacement},
    template::Template,
};

const DEFAULT_MAX_SIZE: u64 = 5_000_000;

pub(super) fn add_to(mut factories: Factories) -> Factories {
    factories.filters.add("Retry", |given| policies::retry(given).map(FilterEntry::Retry));
    factories
        .filter("CircuitBreaker", policies::breaker)
        .filter("Hystrix", policies::breaker)
        .filter("RequestRateLimiter", policies::rate_limit)
        .filter("ForwardAuth", policies::forward_auth)
        .filter("AddRequestHeader", |given| Ok(header(given, HeaderEdit::Add)?.of_request()))
        .filter("SetRequestHeader", |given| Ok(header(given, HeaderEdit::Set)?.of_request()))
        .filter("RemoveRequestHeader", |given| Ok(remove_header(given)?.of_request()))
        .filter("AddResponseHeader", |given| {
            given.raw.name_switch(2, "override");
            let switch = given.raw.named.shift_remove("override");
            let always = switch.map_or(Some(true), |it| RawArguments::convert(&it));
            let always = always.context("`override` must be true or false")?;
            let edit = if always { HeaderEdit::Add } else { HeaderEdit::AddIfMissing };
            Ok(header(given, edit)?.of_response())
        })
        .filter("SetResponseHeader", |given| Ok(header(given, HeaderEdit::Set)?.of_response()))
        .filter("RemoveResponseHeader", |given| Ok(remove_header(given)?.of_response()))
        .filter("DedupeResponseHeader", |given| {
            arguments!(given, ["name", "strategy"], { name: String, #[serde(default)] strategy: Keep, });
            let names = name.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
            Ok(edits::dedupe(names, strategy))
        })
        .filter("SetStatus", |given| {
            arguments!(given, ["status"], { status: Status, });
            Ok(on_response(move |_, response| {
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
            Ok(edits::remove_parameter(name))
        })
        .filter("PreserveHostHeader", |given| {
            arguments!(given, [], {});
            Ok(edits::set_host(None))
        })
        .filter("SetRequestHostHeader", |given| {
            arguments!(given, ["host"], { host: String, });
            Ok(edits::set_host(Some(HeaderText::new(Template::new(&host, given.conditions)?)?)))
        })
        .filter("RequestSize", |given| {
            arguments!(given, ["maxSize"], { max_size: Option<DataSize>, });
            Ok(edits::limit_size(max_size.map_or(DEFAULT_MAX_SIZE, |size| size.0)))
        })
}

fn header(
    given: &mut Arguments<'_>,
    edit: fn(HeaderName, HeaderText) -> HeaderEdit,
) -> anyhow::Result<HeaderEdit> {
    arguments!(given, ["name", "value"], { name: Parsed<HeaderName>, value: String, });
    let Parsed(name) = name;
    ensure!(![CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name), "{name} follows from the body");
    Ok(edit(name, HeaderText::new(Template::new(&value, given.conditions)?)?))
}

fn remove_header(given: &mut Arguments<'_>) -> anyhow::Result<HeaderEdit> {
    arguments!(given, ["name"], { name: Parsed<HeaderName>, });
    Ok(HeaderEdit::Remove(name.0))
}

fn rewrite_path(given: &mut Arguments<'_>) -> anyhow::Result<impl Filter + use<>> {
    // Here `${name}` is a group, and not a placeholder that lacks a value.
    for text in given.raw.positional.iter_mut().chain(given.raw.named.values_mut()) {
        *text = text.replace("${", r"$\{");
    }
    arguments!(given, ["regexp", "replacement"], { regexp: Parsed<Regex>, replacement: String, });
    // Placeholders are filled before a filter is read, so `${path}` would send backends the variable `PATH`.
    for name in regexp.0.group_names() {
        let is_used = replacement.contains(&format!("{{{name}}}"));
        let value = (given.value_of)(name);
        ensure!(
            is_used || !value.is_some_and(|value| replacement.contains(&value)),
            "`${{{name}}}` was filled from a key or variable. For the group, write `$\\{{{name}}}`; for the key, \
             rename the group"
        );
    }
    let replacement =
        Replacement::new(&replacement.replace(r"$\", "$"), &regexp.0, path::encode_written)?;
    Ok(edits::rewrite(regexp.0, replacement))
}
