//! Who may pass the gateway. A request's credentials give it a [`Principal`], and the first rule that matches decides.

mod cross_site;
mod login;
mod pages;
mod rules;
mod site;
mod tokens;

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE},
};
use muster_oauth::Principal;
use muster_server_kit::Users;

use self::login::PageRequest;
pub(crate) use self::{
    login::{BrowserLogin, Choice, token_relay},
    rules::{Allow, Rule, Rules},
    site::Site,
    tokens::Tokens,
};
use crate::{
    exchange::Exchange, filter::auth::remove_in_any_spelling, headers::list_items,
    refusal::Refusal, resources::Resources,
};

const BASIC_CHALLENGE: HeaderValue = HeaderValue::from_static(r#"Basic realm="Realm""#);
const FORBIDDEN: Refusal = Refusal::Status(StatusCode::FORBIDDEN);

pub(crate) struct Access {
    pub(crate) rules: Rules,
    pub(crate) basic: Option<Basic>,
    pub(crate) tokens: Option<Tokens>,
    pub(crate) login: Option<BrowserLogin>,
    /// Each header that backends get, with the claim that fills it.
    pub(crate) claim_headers: Vec<(HeaderName, String)>,
}

/// Spring's one user.
pub(crate) struct Basic {
    pub(crate) users: Users,
    pub(crate) principal: Principal,
}

/// What a request has shown.
pub(crate) enum Shown<'a> {
    Nothing,
    BearerToken,
    /// A password or a session, which a browser adds by itself, whichever site made it send the request.
    Ambient,
    /// It is for one of the login's own paths, which no rule covers.
    Page(Box<PageRequest<'a>>),
}

impl Access {
    pub(crate) fn prepare(&self, resources: &Resources) {
        self.tokens.iter().for_each(|tokens| tokens.prepare(resources));
        self.login.iter().for_each(|login| _ = login.sessions(resources));
    }

    /// Gives the request its principal. As in Spring, wrong credentials are refused even on a path that needs none.
    pub(crate) async fn authenticate(
        &self,
        exchange: &mut Exchange,
        resources: &Resources,
    ) -> Result<Shown<'_>, Refusal> {
        remove_in_any_spelling(
            &mut exchange.headers,
            self.claim_headers.iter().map(|(name, _)| name),
        );
        let mut session = None;
        if let Some(login) = &self.login {
            let jar = login.take_cookies(exchange);
            match login.page(exchange) {
                Some(page) => return Ok(Shown::Page(Box::new(PageRequest { login, page, jar }))),
                None => session = Some((login, jar)),
            }
        }

        let mut lines = exchange.headers.get_all(AUTHORIZATION).into_iter();
        let (header, second) = (lines.next(), lines.next());
        // A backend might believe the one that was not checked.
        if second.is_some() {
            exchange.response_headers.extend(self.tokens.as_ref().map(|_| Tokens::INVALID_REQUEST));
            return Err(Refusal::BAD_REQUEST);
        }
        let with_scheme = |scheme| header.and_then(|header| Some((header, after(header, scheme)?)));
        let (principal, shown) = if let Some(tokens) = &self.tokens
            && let Some((_, token)) = with_scheme("bearer")
        {
            match tokens.verify(token.trim_ascii(), exchange.client, resources).await {
                Ok(principal) => (principal, Shown::BearerToken),
                Err(error) => return Err(Tokens::refuse(exchange, error)),
            }
        } else if let Some(basic) = &self.basic
            && let Some((header, _)) = with_scheme("basic")
        {
            match basic.users.verify(header, exchange.client).await.map_err(|it| it.status()) {
                Ok(()) => (basic.principal.clone(), Shown::Ambient),
                Err(StatusCode::UNAUTHORIZED) => return Err(challenge(exchange, BASIC_CHALLENGE)),
                Err(status) => return Err(Refusal::Status(status)),
            }
        } else if let Some((login, jar)) = session
            // Boxed, since it would make every request's future larger.
            && let Some(principal) = Box::pin(login.resume(exchange, jar, resources)).await?
        {
            (principal, Shown::Ambient)
        } else {
            return Ok(Shown::Nothing);
        };

        for (name, claim) in &self.claim_headers {
            let value = principal.claim(claim).and_then(|text| HeaderValue::try_from(text).ok());
            exchange.headers.extend(value.map(|value| (name.clone(), value)));
        }
        exchange.extensions.insert(principal);
        Ok(shown)
    }

    /// Decides on a request as it arrives. `granted` is what a CORS rule has granted to its origin.
    pub(crate) fn admit(
        &self,
        exchange: &mut Exchange,
        shown: &Shown<'_>,
        granted: Option<&HeaderMap>,
    ) -> Result<(), Refusal> {
        if matches!(shown, Shown::Ambient | Shown::Page(_)) {
            cross_site::check(exchange, granted)?;
        }
        if matches!(shown, Shown::Page(_)) || self.allows(exchange)? {
            return Ok(());
        }
        if matches!(shown, Shown::BearerToken) {
            exchange.response_headers.push(Tokens::INSUFFICIENT_SCOPE);
        }
        Err(self.refuse(exchange))
    }

    /// Whether the rules let the request have its present path.
    pub(crate) fn allows(&self, exchange: &Exchange) -> Result<bool, Refusal> {
        Ok(self.rules.find(exchange)?.admits(exchange.extensions.get()))
    }

    /// The answer to a request that the rules do not allow. Without a login, it asks for one that suits the caller.
    pub(crate) fn refuse(&self, exchange: &mut Exchange) -> Refusal {
        if exchange.extensions.get::<Principal>().is_some() {
            return FORBIDDEN;
        }
        let wants_page =
            list_items(&exchange.headers, &ACCEPT).any(|it| it.starts_with("text/html"));
        let has_no_other_way = self.tokens.is_none() && self.basic.is_none();
        if let Some(login) = self.login.as_ref().filter(|_| wants_page || has_no_other_way) {
            return login.ask(exchange);
        }
        match (self.tokens.is_some(), self.basic.is_some()) {
            (false, false) => FORBIDDEN,
            (has_tokens, true) if wants_page || !has_tokens => challenge(exchange, BASIC_CHALLENGE),
            _ => challenge(exchange, HeaderValue::from_static("Bearer")),
        }
    }
}

fn challenge(exchange: &mut Exchange, challenge: HeaderValue) -> Refusal {
    exchange.response_headers.push((WWW_AUTHENTICATE, challenge));
    Refusal::Status(StatusCode::UNAUTHORIZED)
}

/// What follows this scheme in an `Authorization` header.
fn after<'a>(header: &'a HeaderValue, scheme: &str) -> Option<&'a [u8]> {
    let (start, rest) = header.as_bytes().trim_ascii_start().split_at_checked(scheme.len())?;
    start.eq_ignore_ascii_case(scheme.as_bytes()).then_some(rest)
}
