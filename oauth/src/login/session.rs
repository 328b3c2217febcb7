//! What a browser's cookies hold after a login, and when the provider must confirm it again.

use jsonwebtoken::get_current_timestamp;
use serde::{Deserialize, Serialize};

use crate::principal::Claims;

/// The most seconds between renewals, which bounds how long a copied cookie outlives a logout.
const RENEWAL_SECONDS: u64 = 300;
/// A token is refreshed this many seconds early, so that it does not expire on its way to a backend.
const REFRESH_MARGIN: u64 = 60;

/// Its times are seconds since 1970.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Session {
    pub(super) id: String,
    /// The identity of its registration.
    pub(super) client: String,
    pub(super) scopes: Vec<String>,
    pub(super) id_claims: Claims,
    /// Only what `id_claims` lacks.
    pub(super) user_info: Claims,
    pub(super) access_token: String,
    pub(super) token_expiry: Option<u64>,
    pub(super) refresh_token: Option<String>,
    pub(super) id_token: Option<String>,
    /// When the user logged in. Cookies of an earlier release lack it.
    #[serde(default)]
    pub(super) started: u64,
    /// From this time on, it counts only once it has been renewed.
    pub(super) due: u64,
}

impl Session {
    pub(super) fn new(id: String, client: &str, scopes: &[String]) -> Self {
        let (client, started) = (client.to_owned(), get_current_timestamp());
        Self { id, client, scopes: scopes.to_vec(), started, ..Self::default() }
    }

    pub(super) fn mark_renewed(&mut self, now: u64) {
        let left = self.token_expiry.map_or(u64::MAX, |expiry| expiry.saturating_sub(now));
        let margin = if self.refresh_token.is_some() { REFRESH_MARGIN.min(left / 2) } else { 0 };
        self.due = now + (left - margin).clamp(1, RENEWAL_SECONDS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_due_within_five_minutes_and_before_its_token_expires() {
        let due = |token_expiry, refreshes: bool| {
            let refresh_token = refreshes.then(String::new);
            let mut session = Session { token_expiry, refresh_token, ..Session::default() };
            session.mark_renewed(1000);
            session.due - 1000
        };
        let expiries = [None, Some(90_000), Some(1300), Some(1010), Some(0)];
        assert_eq!(expiries.map(|expiry| due(expiry, true)), [300, 300, 240, 5, 1]);
        assert_eq!(expiries.map(|expiry| due(expiry, false)), [300, 300, 300, 10, 1]);
    }
}
