//! Bearer tokens and OpenID Connect logins, for Muster's servers.
//!
//! A [`JwtVerifier`] or an [`Introspector`] turns a bearer token into a [`Principal`]. [`Sessions`] does the same for a
//! browser, which it sends to a provider to log in. None of them contacts a provider before it is running, so one that
//! is down cannot stop a server's start.
//!
//! ```no_run
//! use muster_oauth::{ClaimMapping, JwtPolicy, JwtVerifier};
//!
//! # async fn run(dialer: muster_net::Dialer, token: &str) -> Result<(), muster_oauth::Error> {
//! let policy = JwtPolicy::of_issuer("https://id.example.com/realms/shop");
//! let verifier = JwtVerifier::new(policy, ClaimMapping::default(), dialer);
//! let principal = verifier.verify(token).await?;
//! println!("{} may order: {}", principal.name(), principal.has_authority("SCOPE_orders"));
//! # Ok(())
//! # }
//! ```

mod discovery;
mod error;
mod introspection;
mod jwt;
mod keys;
mod login;
mod principal;
mod transport;

pub use jsonwebtoken::Algorithm;

pub use crate::{
    discovery::Endpoints,
    error::Error,
    introspection::{IntrospectionEndpoint, Introspector},
    jwt::{JwtPolicy, JwtVerifier},
    keys::KeySource,
    login::{CookieJar, Login, Registration, SessionKeys, Sessions, ShortKey},
    principal::{AuthorityClaim, ClaimMapping, Claims, Principal},
    transport::{ClientCredentials, Endpoint, InvalidEndpoint},
};
