use axum::{Json, Router};
use http::{HeaderMap, StatusCode, header::COOKIE};
use muster_harness::mirror::Backend;
use muster_net::ClientTls;
use serde_json::json;

use super::*;
use crate::{discovery::Endpoints, principal::ClaimMapping, transport::ClientCredentials};

/// A long-lived token reaches its first renewal only after five minutes, so the cookies are made here.
#[tokio::test]
async fn a_session_without_a_refresh_token_is_confirmed_by_its_user_info() {
    let user_info = async |headers: HeaderMap| match headers["authorization"] == "Bearer live" {
        true => Ok(Json(json!({ "sub": "ann", "team": "blue" }))),
        false => Err(StatusCode::UNAUTHORIZED),
    };
    let provider = Backend::serving(Router::new().fallback(user_info)).await.unwrap();
    let registration = Registration {
        id: "shop".to_owned(),
        client: ClientCredentials { id: "shop".to_owned(), secret: None, in_form: false },
        scopes: Vec::new(),
        parameters: Vec::new(),
        issuer: None,
        endpoints: Endpoints { user_info: provider.url().parse().ok(), ..Endpoints::default() },
        mapping: ClaimMapping::default(),
        logs_out_at_provider: false,
    };
    let (identity, dialer) = (registration.identity(), Dialer::new(ClientTls::default()));
    let sessions =
        Sessions::new(vec![registration], Arc::default(), Duration::from_hours(1), &dialer);

    let now = get_current_timestamp();
    for (token, due, expected) in
        [("live", now, Some("blue")), ("revoked", now, None), ("unasked", now + 300, Some("red"))]
    {
        let mut session = Session::new(token.to_owned(), &identity, &[]);
        (session.access_token, session.due) = (token.to_owned(), due);
        session.user_info.insert("team".to_owned(), "red".into());
        let cookie = format!("test-{SESSION}=1~{}", sessions.keys.seal(SESSION, &session));
        let mut headers = HeaderMap::from_iter([(COOKIE, cookie.parse().unwrap())]);
        let mut jar = CookieJar::take(&mut headers, "test-", false);
        let login = sessions.resume(&mut jar).await.unwrap();
        assert_eq!(login.and_then(|it| it.principal.claim("team")).as_deref(), expected, "{token}");
        assert_eq!(jar.into_changes().len(), usize::from(due == now), "{token}");
    }
}
