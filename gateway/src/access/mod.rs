//! Who may pass the gateway. A request's credentials give it a [`Principal`], and the first rule that matches decides.

mod cross_site;
mod rules;

use http::{
    HeaderValue, StatusCode,
    header::{AUTHORIZATION, WWW_AUTHENTICATE},
};
use muster_server_kit::Users;

pub(crate) use self::rules::{Allow, Rule, Rules};
use crate::{exchange::Exchange, refusal::Refusal};

const BASIC_CHALLENGE: HeaderValue = HeaderValue::from_static(r#"Basic realm="Realm""#);
const FORBIDDEN: Refusal = Refusal::Status(StatusCode::FORBIDDEN);

/// Who sent a request.
#[derive(Clone)]
pub(crate) struct Principal {
    pub(crate) authorities: std::sync::Arc<[String]>,
}

pub(crate) struct Access {
    pub(crate) rules: Rules,
    pub(crate) basic: Option<Basic>,
}

/// Spring's one user.
pub(crate) struct Basic {
    pub(crate) users: Users,
    pub(crate) principal: Principal,
}

/// What a request has proved its principal with.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Proof {
    Nothing,
    /// Something that a browser adds by itself, whichever site made it send the request.
    Ambient,
}

impl Access {
    /// Gives the request its principal. As in Spring, wrong credentials are refused even on a path that needs none.
    pub(crate) async fn authenticate(&self, exchange: &mut Exchange) -> Result<Proof, Refusal> {
        let mut lines = exchange.headers.get_all(AUTHORIZATION).into_iter();
        let (Some(header), second) = (lines.next(), lines.next()) else {
            return Ok(Proof::Nothing);
        };
        // A backend might believe the one that was not checked.
        if second.is_some() {
            return Err(Refusal::BAD_REQUEST);
        }
        let Some(basic) = self.basic.as_ref().filter(|_| after(header, "basic").is_some()) else {
            return Ok(Proof::Nothing);
        };
        match basic.users.verify(header, exchange.client).await.map_err(|it| it.status()) {
            Ok(()) => _ = exchange.extensions.insert(basic.principal.clone()),
            Err(StatusCode::UNAUTHORIZED) => return Err(challenge(exchange, BASIC_CHALLENGE)),
            Err(status) => return Err(Refusal::Status(status)),
        }
        Ok(Proof::Ambient)
    }

    /// Decides on a request as it arrives. `granted` is what a CORS rule has granted to its origin.
    pub(crate) fn admit(
        &self,
        exchange: &mut Exchange,
        proof: Proof,
        granted: Option<&http::HeaderMap>,
    ) -> Result<(), Refusal> {
        if proof == Proof::Ambient {
            cross_site::check(exchange, granted)?;
        }
        self.authorize(exchange)
    }

    /// Whether the rules let the request have its present path.
    pub(crate) fn allows(&self, exchange: &Exchange) -> Result<bool, Refusal> {
        Ok(self.rules.find(exchange)?.admits(exchange.extensions.get()))
    }

    /// Refuses what the rules do not allow, and asks for a login if there was none.
    pub(crate) fn authorize(&self, exchange: &mut Exchange) -> Result<(), Refusal> {
        if self.allows(exchange)? {
            return Ok(());
        }
        Err(match (exchange.extensions.get::<Principal>(), &self.basic) {
            (None, Some(_)) => challenge(exchange, BASIC_CHALLENGE),
            _ => FORBIDDEN,
        })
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
