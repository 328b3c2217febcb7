//! The server's own token: how it is got, and how it is kept alive.

use std::time::Duration;

use anyhow::{bail, ensure};
use http::HeaderValue;
use muster_net::Secret;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::{Client, Reply};
use crate::{
    backend::{Trouble, secret_from},
    settings::{VaultLogin, VaultSettings},
};

pub(super) const LOOKUP_SELF: &str = "auth/token/lookup-self";
const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const SOONEST_RENEWAL: Duration = Duration::from_secs(1);
const LATEST_RENEWAL: Duration = Duration::from_secs(24 * 3600);

/// The way to log in that the settings ask for, which is `None` if each client brings its own token.
pub(super) fn method(settings: &VaultSettings) -> anyhow::Result<Option<VaultLogin>> {
    let has_token = settings.token.is_some() || settings.token_file.is_some();
    let method = match settings.login {
        Some(method) => method,
        None if settings.role_id.is_some() => VaultLogin::AppRole,
        None if has_token => VaultLogin::Token,
        None if settings.role.is_some() => bail!("`role` needs a `login`, such as kubernetes"),
        None => VaultLogin::Client,
    };
    let (is_complete, needs) = match method {
        VaultLogin::Client => return Ok(None),
        VaultLogin::Token => (has_token, "`token` or `token_file`"),
        VaultLogin::AppRole => (settings.role_id.is_some() || has_token, "a `role_id`"),
        VaultLogin::Kubernetes => (settings.role.is_some(), "a `role`"),
        VaultLogin::Cert => (settings.tls.cert.is_some(), "`tls.cert` and `tls.key`"),
    };
    ensure!(is_complete, "this login needs {needs}");
    Ok(Some(method))
}

#[derive(Default)]
pub(super) struct Credentials {
    pub(super) token: Option<Token>,
    /// A wrapping token and what it held, since it can be unwrapped only once.
    unwrapped: Option<(HeaderValue, Value)>,
}

pub(super) struct Token {
    pub(super) header: HeaderValue,
    /// `None` if it is not known to expire.
    pub(super) renew_at: Option<Instant>,
    is_renewable: bool,
    /// How long it had to live when it was got, and when it was last looked at.
    first_lease: Duration,
    lease: Duration,
}

impl Token {
    fn new(header: HeaderValue, seconds: u64, is_renewable: bool) -> Self {
        let lease = Duration::from_secs(seconds);
        let mut token = Self { header, renew_at: None, is_renewable, first_lease: lease, lease };
        if seconds > 0 {
            token.lasts(lease);
        }
        token
    }

    fn lasts(&mut self, lease: Duration) {
        self.lease = lease;
        self.renew_at = Some(Instant::now() + (lease / 2).clamp(SOONEST_RENEWAL, LATEST_RENEWAL));
    }
}

#[derive(Deserialize)]
struct Granted {
    auth: Auth,
}

#[derive(Deserialize)]
struct Auth {
    client_token: Secret,
    lease_duration: u64,
    renewable: bool,
}

pub(super) struct Login<'a> {
    pub(super) client: &'a Client,
    pub(super) settings: &'a VaultSettings,
    pub(super) method: VaultLogin,
}

impl Login<'_> {
    /// Logs in if there is no token. Halfway through its lease a token is renewed or, failing that, replaced.
    pub(super) async fn keep_alive(&self, credentials: &mut Credentials) -> Result<(), Trouble> {
        let Some(token) = &mut credentials.token else { return self.log_in(credentials).await };
        if token.renew_at.is_none_or(|at| at > Instant::now()) {
            return Ok(());
        }
        let mut lease = token.lease / 2;
        if token.is_renewable {
            let path = "auth/token/renew-self";
            let reply = self.client.post(path, Some(&token.header), json!({})).await?;
            if reply.status.is_success() {
                lease = Duration::from_secs(reply.parse::<Granted>()?.auth.lease_duration);
            }
        }
        token.lasts(lease);
        if lease > token.first_lease / 2 {
            return Ok(());
        }
        // The token nears its end, but serves until then.
        if let Err(trouble) = self.log_in(credentials).await {
            tracing::warn!(cause = trouble.cause(), ?lease, "cannot replace the token for Vault");
        }
        Ok(())
    }

    /// Replaces the token, unless it fails.
    pub(super) async fn log_in(&self, credentials: &mut Credentials) -> Result<(), Trouble> {
        let VaultSettings { role, token, token_file, .. } = self.settings;
        let (mount, body) = match self.method {
            VaultLogin::Client | VaultLogin::Token => {
                credentials.token = Some(self.look_up(self.given_token()?).await?);
                return Ok(());
            }
            VaultLogin::AppRole => ("approle", self.app_role(credentials).await?),
            VaultLogin::Cert => ("cert", json!({ "name": role.as_deref().unwrap_or_default() })),
            VaultLogin::Kubernetes => {
                let usual = token.is_none().then(|| SERVICE_ACCOUNT_TOKEN.into());
                let jwt = secret_from(token, &token_file.clone().or(usual))?.unwrap_or_default();
                ("kubernetes", json!({ "role": role, "jwt": jwt.expose() }))
            }
        };
        let reply = self.client.post(&self.path(mount, "login"), None, body).await?;
        let Granted { auth } = accepted(&reply)?.parse()?;
        let header = header(&auth.client_token)?;
        credentials.token = Some(Token::new(header, auth.lease_duration, auth.renewable));
        Ok(())
    }

    /// A token that may not look itself up is used all the same, but not renewed.
    async fn look_up(&self, header: HeaderValue) -> Result<Token, Trouble> {
        let reply = self.client.get(&mut self.client.link(), LOOKUP_SELF, Some(&header)).await?;
        let data = if reply.status.is_success() { data(&reply)? } else { Value::Null };
        Ok(Token::new(header, data["ttl"].as_u64().unwrap_or_default(), data["renewable"] == true))
    }

    async fn app_role(&self, credentials: &mut Credentials) -> Result<Value, Trouble> {
        let VaultSettings { role_id, secret_id, secret_id_file, token, token_file, .. } =
            self.settings;
        let secret_id = secret_from(secret_id, secret_id_file)?;
        let mut body = json!({});
        for (field, given) in [("role_id", role_id), ("secret_id", &secret_id)] {
            match given {
                Some(id) => body[field] = id.expose().into(),
                None if token.is_none() && token_file.is_none() => {}
                None => body[field] = self.fetch_id(field, credentials).await?[field].take(),
            }
        }
        Ok(body)
    }

    /// With a role's name the given token asks for the id. Without one, it is a token that wraps the id.
    async fn fetch_id(&self, field: &str, credentials: &mut Credentials) -> Result<Value, Trouble> {
        let (client, token) = (self.client, self.given_token()?);
        if let Some(role) = &self.settings.role {
            let path = self.path("approle", &format!("role/{role}/{}", field.replace('_', "-")));
            return data(&match field {
                "role_id" => client.get(&mut client.link(), &path, Some(&token)).await?,
                _ => client.post(&path, Some(&token), json!({})).await?,
            });
        }
        if let Some((_, ids)) = credentials.unwrapped.as_ref().filter(|it| it.0 == token) {
            return Ok(ids.clone());
        }
        let ids = data(&client.post("sys/wrapping/unwrap", Some(&token), json!({})).await?)?;
        credentials.unwrapped = Some((token, ids.clone()));
        Ok(ids)
    }

    fn given_token(&self) -> Result<HeaderValue, Trouble> {
        header(&secret_from(&self.settings.token, &self.settings.token_file)?.unwrap_or_default())
    }

    fn path(&self, usual_mount: &str, rest: &str) -> String {
        let mount = self.settings.login_path.as_deref().unwrap_or(usual_mount);
        format!("auth/{}/{rest}", mount.trim_matches('/').trim_start_matches("auth/"))
    }
}

fn header(token: &Secret) -> Result<HeaderValue, Trouble> {
    let mut header = HeaderValue::from_str(token.expose().trim())
        .map_err(|_| Trouble::Refusal("the server's token holds a control character".into()))?;
    header.set_sensitive(true);
    Ok(header)
}

fn accepted(reply: &Reply) -> Result<&Reply, Trouble> {
    match reply.status.is_success() {
        true => Ok(reply),
        false if reply.notes().errors.is_none() => Err(reply.foreign()),
        false => Err(Trouble::Refusal(format!("the login is refused: {}", reply.complaint()))),
    }
}

fn data(reply: &Reply) -> Result<Value, Trouble> {
    let mut all: serde_json::Map<String, Value> = accepted(reply)?.parse()?;
    all.remove("data").filter(Value::is_object).ok_or_else(|| reply.foreign())
}
