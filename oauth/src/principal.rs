//! Who a caller is, and how that follows from a token's claims.

use std::{fmt, sync::Arc};

use serde_json::Value;

use crate::error::Error;

/// What a token or a provider says about a caller.
pub type Claims = serde_json::Map<String, Value>;

/// A caller who has logged in. It is cheap to clone.
#[derive(Clone)]
pub struct Principal(Arc<Identity>);

struct Identity {
    name: String,
    authorities: Vec<String>,
    claims: Claims,
}

impl Principal {
    /// A user who has no token. Its one claim is its name, as `sub`.
    pub fn new(name: &str, authorities: Vec<String>) -> Self {
        let claims = Claims::from_iter([("sub".to_owned(), name.into())]);
        Self(Arc::new(Identity { name: name.to_owned(), authorities, claims }))
    }

    /// Empty if the token lacks the claim that names it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether it has an authority such as `SCOPE_orders` or `ROLE_ops`.
    pub fn has_authority(&self, authority: &str) -> bool {
        self.0.authorities.iter().any(|own| own == authority)
    }

    /// All of its claims.
    pub fn claims(&self) -> &Claims {
        &self.0.claims
    }

    /// A claim as text. A nested one is named like `realm_access.roles`, and a list's items are joined with commas.
    pub fn claim(&self, name: &str) -> Option<String> {
        find(&self.0.claims, name).map(text)
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Principal").field(&self.name()).finish()
    }
}

/// Which claims give a principal its name and its authorities. The default is Spring Security's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClaimMapping {
    /// The claim that is the name.
    pub name: String,
    /// Each of these adds its authorities.
    pub authorities: Vec<AuthorityClaim>,
}

/// A claim that lists authorities.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AuthorityClaim {
    /// The first of these that a token has is read.
    pub names: Vec<String>,
    /// Put before each item.
    pub prefix: String,
    /// What separates the items, if the claim is one text.
    pub delimiter: String,
}

impl AuthorityClaim {
    /// A claim that is a list, or text with spaces between its items.
    pub fn new(name: &str, prefix: &str) -> Self {
        Self { names: vec![name.to_owned()], prefix: prefix.to_owned(), delimiter: " ".to_owned() }
    }

    /// The scopes of an access token.
    pub fn scopes() -> Self {
        Self { names: vec!["scope".to_owned(), "scp".to_owned()], ..Self::new("", "SCOPE_") }
    }

    fn read(&self, claims: &Claims) -> Vec<String> {
        let items: Vec<_> = match self.names.iter().find_map(|name| find(claims, name)) {
            Some(Value::String(text)) => text.split(&self.delimiter).collect(),
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            _ => Vec::new(),
        };
        items
            .into_iter()
            .filter(|it| !it.is_empty())
            .map(|it| [&self.prefix, it].concat())
            .collect()
    }
}

impl Default for ClaimMapping {
    fn default() -> Self {
        Self { name: "sub".to_owned(), authorities: vec![AuthorityClaim::scopes()] }
    }
}

impl ClaimMapping {
    /// The principal of a valid token that its bearer has shown.
    pub(crate) fn bearer(&self, claims: Claims) -> Result<Principal, Error> {
        // It is valid only with proof of a certificate or a key, which is not checked here.
        if find(&claims, "cnf").is_some() {
            return Err(Error::Invalid("the token is bound to its holder's key"));
        }
        Ok(self.principal(claims, Vec::new()))
    }

    /// It has `authorities` besides those in its claims.
    pub(crate) fn principal(&self, claims: Claims, mut authorities: Vec<String>) -> Principal {
        authorities.extend(self.authorities.iter().flat_map(|claim| claim.read(&claims)));
        let name = find(&claims, &self.name).map(text).unwrap_or_default();
        Principal(Arc::new(Identity { name, authorities, claims }))
    }
}

/// A name may have dots of its own, as a URL does, so each dot is tried as the step into a nested claim.
fn find<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    let nested = |(dot, _)| find(claims.get(&name[..dot])?.as_object()?, &name[dot + 1..]);
    claims.get(name).filter(|it| !it.is_null()).or_else(|| name.match_indices('.').find_map(nested))
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
