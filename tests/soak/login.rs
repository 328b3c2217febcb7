//! Browsers that log in once, with Spring Authorization Server, and must stay logged in.

use std::{cell::Cell, collections::BTreeMap};

use anyhow::{Context, Result, anyhow, bail, ensure};
use muster_harness::{eventually, http};
use parking_lot::Mutex;
use reqwest::{
    Client, RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT, CONTENT_TYPE, COOKIE, LOCATION, SET_COOKIE},
};

const USER: &str = "ann";
const MOST_REDIRECTS: usize = 5;

pub(crate) fn provider_settings() -> Vec<String> {
    let client = [
        "registration.client-id=soak",
        "registration.client-secret={noop}secret",
        "registration.client-authentication-methods=client_secret_basic",
        "registration.authorization-grant-types=authorization_code,refresh_token",
        "registration.scopes=openid",
        // Any port matches one on loopback.
        "registration.redirect-uris=http://127.0.0.1/login/oauth2/code/soak",
        // A session is renewed when half of this has passed, so renewals meet most faults.
        "token.access-token-time-to-live=20s",
        "token.refresh-token-time-to-live=365d",
    ];
    let prefix = "--spring.security.oauth2.authorizationserver.client.soak";
    let mut settings = Vec::from(client.map(|key| format!("{prefix}.{key}")));
    settings.push(format!("--spring.security.user.name={USER}"));
    settings.extend(
        ["--spring.security.user.password=secret", "--server.address=127.0.0.1"].map(String::from),
    );
    settings
}

pub(crate) struct Browser {
    http: Client,
    /// Every server is on one host, and cookies know nothing of ports.
    cookies: Mutex<BTreeMap<String, String>>,
    pub(crate) renewals: Cell<u64>,
}

impl Browser {
    pub(crate) fn new() -> Self {
        Self { http: http(), cookies: Mutex::default(), renewals: 0.into() }
    }

    pub(crate) async fn log_in(&self, gateway: &str) -> Result<()> {
        self.cookies.lock().clear();
        let form = self.follow(self.http.get(format!("{gateway}/user"))).await?;
        let (url, page) = (form.url().clone(), form.text().await?);
        let field = page.split('<').find(|tag| tag.contains(r#"name="_csrf""#));
        let token = field.and_then(|it| it.split(r#"value=""#).nth(1)?.split('"').next());
        let token = token.with_context(|| format!("{url} has no login form: {page}"))?;
        let filled = self.http.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let end =
            self.follow(filled.body(format!("username={USER}&password=secret&_csrf={token}")));
        let end = end.await?.url().clone();
        ensure!(end.path() == "/user", "the login ended at {end}");
        Ok(())
    }

    /// Has a backend echo `text`, which must be told who the user is.
    pub(crate) async fn call(&self, gateway: &str, text: &str) -> Result<String> {
        eventually("a call with a session", async || {
            let response = self.send(self.http.get(format!("{gateway}/user?{text}"))).await;
            let response = match response {
                Ok(response) => response,
                Err(failure) => return Ok(Err(failure)),
            };
            let (status, is_renewed) =
                (response.status(), response.headers().contains_key(SET_COOKIE));
            // A gateway that is paused in a renewal takes the provider for down. The session must outlast that.
            ensure!(status != StatusCode::SERVICE_UNAVAILABLE, "it answered {status}");
            let body = response.text().await.unwrap_or_default();
            let echo = body.strip_prefix(USER).filter(|_| status.is_success()).map(String::from);
            self.renewals.update(|count| count + u64::from(is_renewed));
            Ok(echo.ok_or_else(|| anyhow!("the session was not honoured: {status} {body}")))
        })
        .await?
    }

    async fn follow(&self, mut request: RequestBuilder) -> Result<Response> {
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send(request).await?;
            let Some(next) = response.headers().get(LOCATION) else {
                return Ok(response.error_for_status()?);
            };
            request = self.http.get(Url::join(response.url(), next.to_str()?)?);
        }
        bail!("the login goes round in circles")
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let cookies =
            Vec::from_iter(self.cookies.lock().iter().map(|(name, it)| format!("{name}={it}")));
        let response =
            request.header(ACCEPT, "text/html").header(COOKIE, cookies.join("; ")).send().await?;
        for line in response.headers().get_all(SET_COOKIE) {
            let pair = line.to_str()?.split(';').next().and_then(|it| it.split_once('='));
            match pair.context("a cookie has no value")? {
                (name, "") => self.cookies.lock().remove(name),
                (name, value) => self.cookies.lock().insert(name.into(), value.into()),
            };
        }
        Ok(response)
    }
}

pub(crate) async fn ensure_strangers_are_refused(gateway: &str) -> Result<()> {
    let status =
        http().get(format!("{gateway}/user")).header("x-user", USER).send().await?.status();
    ensure!(status == StatusCode::FOUND, "a caller with no session got {status}");
    Ok(())
}
