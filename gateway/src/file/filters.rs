//! Each filter's name and arguments.

use anyhow::{Context, bail, ensure};
use http::{
    HeaderName, HeaderValue, StatusCode,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use muster_properties::{DataSize, Reader};
use percent_encoding::utf8_percent_encode;
use regex_lite::Regex;

use super::{
    definition::{Arguments, Definition, arguments},
    policies::Policies,
    values::{Parsed, Status},
};
use crate::{
    filter::{Filter, HeaderEdit, Keep, Redirect, RequestEdit, ResponseEdit, Text},
    proxy::{Retry, path},
    table::{Predicate, Template},
};

const NAMES: [&str; 24] = [
    "AddRequestHeader",
    "AddRequestParameter",
    "AddResponseHeader",
    "CircuitBreaker",
    "DedupeResponseHeader",
    "FixedReply",
    "ForwardAuth",
    "Hystrix",
    "PrefixPath",
    "PreserveHostHeader",
    "RedirectTo",
    "RemoveRequestHeader",
    "RemoveRequestParameter",
    "RemoveResponseHeader",
    "RequestRateLimiter",
    "RequestSize",
    "Retry",
    "RewritePath",
    "SetPath",
    "SetRequestHeader",
    "SetRequestHostHeader",
    "SetResponseHeader",
    "SetStatus",
    "StripPrefix",
];
const DEFAULT_MAX_SIZE: u64 = 5_000_000;

/// One route's filters, as they are read.
pub(super) struct Chain<'a, 'r> {
    pub(super) reader: &'a Reader<'r>,
    pub(super) route: &'a str,
    pub(super) predicates: &'a [Predicate],
    pub(super) policies: &'a Policies,
    pub(super) filters: Vec<Filter>,
    /// It belongs to the route's client, wherever it stands among the filters.
    pub(super) retry: Option<Retry>,
}

impl Chain<'_, '_> {
    pub(super) fn add(
        &mut self,
        definition: &Definition,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        let (name, given) = (definition.name.as_str(), &definition.arguments);
        let filter = match name {
            "Retry" => {
                self.retry = Some(super::policies::retry(given, warnings)?);
                return Ok(());
            }
            "CircuitBreaker" | "Hystrix" => Filter::Breaker(self.policies.breaker(
                self.route,
                self.predicates,
                given,
                warnings,
            )?),
            "RequestRateLimiter" => {
                Filter::RateLimit(self.policies.rate_limit(self.route, given, warnings)?)
            }
            "ForwardAuth" => Filter::Auth(super::policies::forward_auth(given, warnings)?),
            "AddRequestHeader" | "SetRequestHeader" | "RemoveRequestHeader" => {
                Filter::Request(RequestEdit::Header(self.header_edit(name, given, warnings)?))
            }
            "AddResponseHeader" | "SetResponseHeader" | "RemoveResponseHeader" => {
                Filter::Response(ResponseEdit::Header(self.header_edit(name, given, warnings)?))
            }
            "DedupeResponseHeader" => {
                arguments!(given, warnings, ["name", "strategy"], { name: String, #[serde(default)] strategy: Keep, });
                let names = name.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
                Filter::Response(ResponseEdit::Dedupe(names, strategy))
            }
            "SetStatus" => {
                arguments!(given, warnings, ["status"], { status: Status, });
                Filter::Response(ResponseEdit::Status(status.0))
            }
            "RedirectTo" => {
                let given = given.with_switch(2, "includeRequestParams");
                arguments!(given, warnings, ["status", "url"], {
                    status: Status,
                    url: String,
                    #[serde(default)] include_request_params: bool,
                });
                ensure!(status.0.is_redirection(), "the status must be from 300 to 399");
                HeaderValue::try_from(&url)?;
                Filter::Redirect(Redirect {
                    status: status.0,
                    url,
                    keeps_query: include_request_params,
                })
            }
            "FixedReply" => {
                arguments!(given, warnings, ["status", "body", "contentType"], {
                    status: Option<Status>,
                    #[serde(default)] body: String,
                    content_type: Option<String>,
                });
                let content_type = content_type.as_deref().unwrap_or("text/plain; charset=utf-8");
                let status = status.map_or(StatusCode::OK, |it| it.0);
                Filter::Reply { status, content_type: content_type.parse()?, body: body.into() }
            }
            _ => Filter::Request(self.request_edit(definition, warnings)?),
        };
        self.filters.push(filter);
        Ok(())
    }

    fn request_edit(
        &self,
        definition: &Definition,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<RequestEdit> {
        let given = &definition.arguments;
        Ok(match definition.name.as_str() {
            "StripPrefix" => {
                arguments!(given, warnings, ["parts"], { parts: Option<usize>, });
                RequestEdit::Strip(0..parts.unwrap_or(1))
            }
            "PrefixPath" => {
                arguments!(given, warnings, ["prefix"], { prefix: String, });
                RequestEdit::Prefix(Template::path(&prefix, self.predicates)?)
            }
            "SetPath" => {
                arguments!(given, warnings, ["template"], { #[serde(alias = "path")] template: String, });
                RequestEdit::SetPath(Template::path(&template, self.predicates)?)
            }
            "RewritePath" => {
                // Here `${name}` is a group, and not a placeholder that lacks a value.
                let mut given = given.clone();
                given.texts_mut().for_each(|text| *text = text.replace("${", r"$\{"));
                arguments!(given, warnings, ["regexp", "replacement"], { regexp: Parsed<Regex>, replacement: String, });
                self.refuse_shadowed_group(&regexp.0, &replacement)?;
                let replacement = translate(&replacement, &regexp.0)?;
                RequestEdit::Rewrite(regexp.0, replacement)
            }
            "AddRequestParameter" => {
                arguments!(given, warnings, ["name", "value"], { name: String, value: String, });
                // Files hold values that are encoded already, so a `%` stays.
                const SPECIAL: &percent_encoding::AsciiSet =
                    &path::COMPONENT.remove(b'%').remove(b'=');
                let encode = |text: &str| utf8_percent_encode(text, SPECIAL).to_string();
                RequestEdit::AddParameter(
                    self.template(&format!("{name}={value}"))?.map_text(encode),
                )
            }
            "RemoveRequestParameter" => {
                arguments!(given, warnings, ["name"], { name: String, });
                RequestEdit::RemoveParameter(name)
            }
            "PreserveHostHeader" => {
                arguments!(given, warnings, [], {});
                RequestEdit::Host(None)
            }
            "SetRequestHostHeader" => {
                arguments!(given, warnings, ["host"], { host: String, });
                RequestEdit::Host(Some(Text::new(self.template(&host)?)?))
            }
            "RequestSize" => {
                arguments!(given, warnings, ["maxSize"], { max_size: Option<DataSize>, });
                RequestEdit::MaxSize(max_size.map_or(DEFAULT_MAX_SIZE, |size| size.0))
            }
            _ => return Err(definition.unknown(&NAMES)),
        })
    }

    fn header_edit(
        &self,
        filter: &str,
        given: &Arguments,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<HeaderEdit> {
        if filter.starts_with("Remove") {
            arguments!(given, warnings, ["name"], { name: Parsed<HeaderName>, });
            return Ok(HeaderEdit::Remove(name.0));
        }
        let mut given = given.clone();
        let mut edit: fn(_, _) -> _ =
            if filter.starts_with("Add") { HeaderEdit::Add } else { HeaderEdit::Set };
        if filter == "AddResponseHeader" {
            given = given.with_switch(2, "override");
            if let Some(switch) = given.named.shift_remove("override")
                && !Arguments::convert::<bool>(&switch)
                    .context("`override` must be true or false")?
            {
                edit = HeaderEdit::AddIfMissing;
            }
        }
        arguments!(given, warnings, ["name", "value"], { name: Parsed<HeaderName>, value: String, });
        ensure!(
            ![CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name.0),
            "{} follows from the body",
            name.0
        );
        Ok(edit(name.0, Text::new(self.template(&value)?)?))
    }

    /// Placeholders are filled before a filter is read, so `${path}` would send backends the variable `PATH`.
    fn refuse_shadowed_group(&self, regex: &Regex, replacement: &str) -> anyhow::Result<()> {
        for name in regex.capture_names().flatten() {
            let is_used = replacement.contains(&format!("{{{name}}}"));
            let value = self.reader.get::<String>(name).ok().flatten();
            ensure!(
                is_used || !value.is_some_and(|value| replacement.contains(&value)),
                "`${{{name}}}` was filled from a key or variable. For the group, write `$\\{{{name}}}`; for the key, \
                 rename the group"
            );
        }
        Ok(())
    }

    fn template(&self, text: &str) -> anyhow::Result<Template> {
        Template::new(text, self.predicates)
    }
}

/// Turns Java's replacement, with `$1`, `${name}` and backslashes, into one for `regex`.
fn translate(java: &str, regex: &Regex) -> anyhow::Result<String> {
    let java = java.replace(r"$\", "$");
    let (mut chars, mut translated) = (java.chars().peekable(), String::new());
    while let Some(next) = chars.next() {
        if next != '$' {
            let plain =
                if next == '\\' { chars.next().context("it ends with a backslash")? } else { next };
            translated.push_str(&path::encode_written(&plain.to_string()).replace('$', "$$"));
            continue;
        }
        let group = match chars.next() {
            Some('{') => chars.by_ref().take_while(|&c| c != '}').collect(),
            Some(digit @ '0'..='9') => {
                // As in Java, a second digit counts only if there is such a group.
                let exists = |second: &char| {
                    format!("{digit}{second}")
                        .parse()
                        .is_ok_and(|it: usize| it < regex.captures_len())
                };
                String::from_iter([digit].into_iter().chain(chars.next_if(exists)))
            }
            _ => bail!("a `$` must be followed by a group's number, or by its name in braces"),
        };
        let exists = match group.parse::<usize>() {
            Ok(number) => number < regex.captures_len(),
            Err(_) => regex.capture_names().any(|name| name == Some(&group)),
        };
        ensure!(exists, "the expression has no group `{group}`");
        translated.extend(["${", &group, "}"]);
    }
    Ok(translated)
}
