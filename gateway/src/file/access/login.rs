//! Reads `spring.security.oauth2.client`: the providers that a browser can log in with.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::Uri;
use indexmap::IndexMap;
use muster_net::Secret;
use muster_oauth::{ClaimMapping, ClientCredentials, Endpoint, Endpoints, Registration};
use serde::Deserialize;

use super::{Common, Reading, login_keys, okta::Okta};
use crate::{
    access::{BrowserLogin, Choice, Site},
    file::{definition::arguments, factories::Arguments},
    filter::Filter,
    resources::Cached,
};

pub(super) const PREFIX: &str = "spring.security.oauth2.client";
const CODE_GRANT: &str = "authorization_code";
const TIMEOUT_KEYS: [&str; 3] =
    ["spring.session.timeout", "server.reactive.session.timeout", "server.servlet.session.timeout"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClientKeys {
    registration: IndexMap<String, RegistrationKeys>,
    provider: IndexMap<String, ProviderKeys>,
}

#[derive(Default, Deserialize)]
struct RegistrationKeys {
    provider: Option<String>,
    client_id: Option<String>,
    client_secret: Option<Secret>,
    client_name: Option<String>,
    client_authentication_method: Option<String>,
    authorization_grant_type: Option<String>,
    redirect_uri: Option<String>,
    scope: Option<Vec<String>>,
}

#[derive(Clone, Default, Deserialize)]
struct ProviderKeys {
    issuer_uri: Option<String>,
    authorization_uri: Option<Endpoint>,
    token_uri: Option<Endpoint>,
    user_info_uri: Option<Endpoint>,
    jwk_set_uri: Option<Endpoint>,
    /// Spring has no such key.
    revocation_uri: Option<Endpoint>,
    user_name_attribute: Option<String>,
    user_info_authentication_method: Option<String>,
}

/// What Spring knows about a provider from its name alone.
#[derive(Default)]
struct Preset {
    issuer: Option<&'static str>,
    /// For authorization, tokens and user info.
    endpoints: Option<[&'static str; 3]>,
    scopes: &'static [&'static str],
    name_claim: Option<&'static str>,
    has_secret_in_form: bool,
}

impl Preset {
    fn of(provider: &str) -> Self {
        let open_id = Self { scopes: &["openid", "profile", "email"], ..Self::default() };
        let plain = |endpoints, scopes, name_claim, has_secret_in_form| Self {
            issuer: None,
            endpoints: Some(endpoints),
            scopes,
            name_claim: Some(name_claim),
            has_secret_in_form,
        };
        match &*provider.to_ascii_lowercase() {
            "okta" => open_id,
            "google" => Self { issuer: Some("https://accounts.google.com"), ..open_id },
            "github" => {
                let endpoints = [
                    "https://github.com/login/oauth/authorize",
                    "https://github.com/login/oauth/access_token",
                    "https://api.github.com/user",
                ];
                plain(endpoints, &["read:user"], "id", false)
            }
            "facebook" => {
                let endpoints = [
                    "https://www.facebook.com/v2.8/dialog/oauth",
                    "https://graph.facebook.com/v2.8/oauth/access_token",
                    "https://graph.facebook.com/me?fields=id,name,email",
                ];
                plain(endpoints, &["public_profile", "email"], "id", true)
            }
            _ => Self::default(),
        }
    }
}

pub(super) fn read(
    reading: &mut Reading<'_, '_>,
    common: &Common,
) -> anyhow::Result<Option<BrowserLogin>> {
    let mut keys: ClientKeys = login_keys(reading, PREFIX)?.unwrap_or_default();
    let mut after_logout = common.own.post_logout_redirect_uri.clone();
    if let Some(okta) = &common.okta {
        keys.add(okta);
        after_logout = after_logout.or(okta.post_logout_redirect_uri.clone());
    }
    let after_logout = after_logout.map(|uri| under_base_url(&uri));
    let prefix = reading.surroundings.server.prefix()?;
    let base: String = reading.table.base.iter().flat_map(|segment| ["/", segment]).collect();
    let root = [&*prefix, &base].concat();
    if let Some(template) = &after_logout {
        path_of(template, &root).context("`post-logout-redirect-uri`")?;
    }

    let (mut registrations, mut choices, mut is_whole) = (Vec::new(), Vec::new(), true);
    for (id, own) in &keys.registration {
        let name = format!("`{PREFIX}.registration.{id}`");
        if own
            .authorization_grant_type
            .as_ref()
            .is_some_and(|it| !it.eq_ignore_ascii_case(CODE_GRANT))
        {
            reading
                .table
                .warnings
                .push(format!("{name} is ignored, since its grant type is not {CODE_GRANT}"));
            continue;
        }
        let read = keys.registration(id, common, after_logout.is_some());
        let read = read.and_then(|registration| Ok((registration, choice(id, own, &root)?)));
        let Some((registration, choice)) = reading.note(read.context(name.clone())) else {
            is_whole = false;
            continue;
        };
        if registration.issuer.is_none() && registration.endpoints.revocation.is_none() {
            reading.table.warnings.push(format!(
                "the provider of {name} has no `issuer-uri` or `revocation-uri`, so a copy of a session outlives its \
                 logout in other processes"
            ));
        }
        registrations.push(registration);
        choices.push(choice);
    }
    if choices.is_empty() && is_whole {
        return Ok(None);
    }
    if !reading.surroundings.shares_session_keys {
        let warning = "`session_keys` is not set, so this process has made its own key: other replicas do not accept \
                       its sessions, and a restart ends them";
        reading.table.warnings.push(warning.to_owned());
    }
    let sessions = Cached::new((registrations, idle_timeout(reading)?));
    let keys = reading.surroundings.session_keys.clone();
    Ok(Some(BrowserLogin { sessions, keys, choices, after_logout, prefix, base }))
}

impl ClientKeys {
    fn add(&mut self, okta: &Okta) {
        let provider = self.provider.entry("okta".to_owned()).or_default();
        provider.issuer_uri.get_or_insert_with(|| okta.issuer.clone());
        if okta.client_id.is_some() {
            let own = self.registration.entry("okta".to_owned()).or_default();
            own.client_id = own.client_id.take().or(okta.client_id.clone());
            own.client_secret = own.client_secret.take().or(okta.client_secret.clone());
            own.scope = own.scope.take().or(okta.scopes.clone());
            own.redirect_uri = own.redirect_uri.take().or(okta.redirect_uri.clone());
        }
    }

    fn registration(
        &self,
        id: &str,
        common: &Common,
        logs_out_at_provider: bool,
    ) -> anyhow::Result<Registration> {
        let own = &self.registration[id];
        let provider_id = own.provider.as_deref().unwrap_or(id);
        let provider = self.provider.get(provider_id).cloned().unwrap_or_default();
        let preset = Preset::of(provider_id);
        let method = provider.user_info_authentication_method.as_deref().unwrap_or("header");
        ensure!(
            method.eq_ignore_ascii_case("header"),
            "`user-info-authentication-method` must be `header`"
        );

        let mut endpoints = Endpoints {
            authorization: provider.authorization_uri,
            token: provider.token_uri,
            user_info: provider.user_info_uri,
            keys: provider.jwk_set_uri,
            revocation: provider.revocation_uri,
            ..Endpoints::default()
        };
        let issuer = provider.issuer_uri.or(preset.issuer.map(str::to_owned));
        if let Some(issuer) = &issuer {
            issuer.parse::<Endpoint>().context("its provider's `issuer-uri`")?;
        } else if let Some(urls) = preset.endpoints {
            let [authorization, token, user_info] = urls.map(|url| url.parse().ok());
            endpoints =
                endpoints.or(Endpoints { authorization, token, user_info, ..Endpoints::default() });
        }
        // Files also write them with spaces between, which Spring sends on as they are.
        let written = own.scope.iter().flatten().map(String::as_str);
        let scopes = written
            .chain(own.scope.is_none().then_some(preset.scopes).into_iter().flatten().copied());
        let name = provider.user_name_attribute.as_deref().or(preset.name_claim).unwrap_or("sub");
        let okta = common.okta.as_ref().filter(|_| id == "okta");
        let registration = Registration {
            id: id.to_owned(),
            client: credentials(own, &preset)?,
            scopes: scopes.flat_map(str::split_whitespace).map(str::to_owned).collect(),
            parameters: okta.map(Okta::parameters).unwrap_or_default(),
            issuer,
            endpoints,
            mapping: common.extend(ClaimMapping { name: name.to_owned(), authorities: Vec::new() }),
            logs_out_at_provider,
        };

        let Endpoints { authorization, token, user_info, keys, .. } = &registration.endpoints;
        let (key, user) = if registration.is_open_id() {
            ("jwk-set-uri", keys)
        } else {
            ("user-info-uri", user_info)
        };
        ensure!(
            registration.issuer.is_some()
                || [authorization, token, user].iter().all(|it| it.is_some()),
            "`{PREFIX}.provider.{provider_id}` needs `issuer-uri`, or else `authorization-uri`, `token-uri` and `{key}`"
        );
        Ok(registration)
    }
}

fn credentials(own: &RegistrationKeys, preset: &Preset) -> anyhow::Result<ClientCredentials> {
    let id = own.client_id.clone().context("it has no `client-id`")?;
    let method = own.client_authentication_method.as_ref().map(|it| it.to_ascii_lowercase());
    let (secret, in_form) = match method.as_deref() {
        None => (own.client_secret.clone(), preset.has_secret_in_form),
        Some("client_secret_basic" | "basic") => (own.client_secret.clone(), false),
        Some("client_secret_post" | "post") => (own.client_secret.clone(), true),
        Some("none") => (None, true),
        Some(_) => bail!(
            "`client-authentication-method` must be client_secret_basic, client_secret_post or none"
        ),
    };
    Ok(ClientCredentials { id, secret, in_form })
}

fn choice(id: &str, own: &RegistrationKeys, root: &str) -> anyhow::Result<Choice> {
    let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(is_plain, "its id goes in a path, so it may have only letters, digits and - _ .");
    let written = own.redirect_uri.as_deref().unwrap_or("/{action}/oauth2/code/{registrationId}");
    let redirect_uri =
        under_base_url(written).replace("{action}", "login").replace("{registrationId}", id);
    let callback = path_of(&redirect_uri, root).context("`redirect-uri`")?;
    let name = own.client_name.as_deref().unwrap_or(id).to_owned();
    Ok(Choice { id: id.to_owned(), name, redirect_uri, callback })
}

fn under_base_url(uri: &str) -> String {
    if uri.starts_with('/') { format!("{{baseUrl}}{uri}") } else { uri.to_owned() }
}

/// The path that a template of a URL leads to, after `root`.
fn path_of(template: &str, root: &str) -> anyhow::Result<String> {
    let site = Site {
        is_secure: false,
        host: "localhost".to_owned(),
        port: String::new(),
        path: root.to_owned(),
    };
    let url = site.fill(template);
    ensure!(
        !url.contains('{'),
        "it has an unknown variable; Spring's are {{baseUrl}} and its parts"
    );
    url.parse::<Endpoint>()?;
    let url: Uri = url.parse()?;
    Ok(url.path().strip_prefix(root).unwrap_or(url.path()).to_owned())
}

fn idle_timeout(reading: &Reading<'_, '_>) -> anyhow::Result<Duration> {
    for key in TIMEOUT_KEYS {
        // For these keys a bare number is seconds, and one below 1 is no limit.
        match reading.reader.get::<String>(key)?.map(|text| text.parse::<i64>()) {
            None => {}
            Some(Ok(seconds @ 1..)) => return Ok(Duration::from_secs(seconds.unsigned_abs())),
            Some(Ok(_)) => return Ok(Duration::MAX),
            Some(Err(_)) => return Ok(reading.reader.bind(key)?),
        }
    }
    Ok(Duration::from_mins(30))
}

/// The filter `TokenRelay`.
pub(in crate::file) fn token_relay(
    given: &mut Arguments<'_>,
) -> anyhow::Result<impl Filter + use<>> {
    arguments!(given, ["clientRegistrationId"], { client_registration_id: Option<String>, });
    if let Some(id) = &client_registration_id {
        let value = |key| (given.value_of)(&format!("{PREFIX}.registration.{id}.{key}"));
        let is_login =
            value("authorization-grant-type").is_none_or(|it| it.eq_ignore_ascii_case(CODE_GRANT));
        ensure!(
            is_login && (id == "okta" || value("client-id").is_some()),
            "`{id}` must be a registration under `{PREFIX}` whose grant type is {CODE_GRANT}"
        );
    }
    Ok(crate::access::token_relay(client_registration_id))
}
