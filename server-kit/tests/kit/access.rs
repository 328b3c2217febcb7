use anyhow::Result;
use argon2::{Argon2, PasswordHasher};
use muster_net::ClientTls;
use serde_json::{Value, json};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::sample::{answer, bind, fetch, link, say, start};

fn with_users() -> Value {
    json!({ "user": "root", "password": "p:w é", "users": [
        { "name": "<shop>", "password": "plain", "token": "t0ken", "grants": { "discover": "shop-*" } },
    ]})
}

#[tokio::test]
async fn will_not_listen_widely_without_credentials() {
    let error = bind(json!({ "listen": "0.0.0.0:0" })).await.unwrap_err().to_string();
    assert!(error.contains("MUSTER_USER") && error.contains("--allow-anonymous"), "{error}");
}

#[tokio::test]
async fn refuses_a_users_list_that_would_not_do_what_it_says() {
    for (settings, expected) in [
        (json!({ "user": "root" }), "both user and password"),
        (json!({ "users": [{ "name": "a" }] }), "needs a password"),
        (json!({ "users": [{ "name": "a", "password": "" }] }), "is empty"),
        (
            json!({ "users": [{ "name": "a", "password_hash": "hunter2" }] }),
            "not an Argon2 or bcrypt hash",
        ),
        (json!({ "users": [{ "name": "anonymous", "token": "t" }] }), "takes none"),
        (
            json!({ "users": [{ "name": "a", "token": "t" }, { "name": "b", "token": "t" }] }),
            "another user's token",
        ),
        (
            json!({ "users": [{ "name": "a", "token": "t" }, { "name": "a", "token": "u" }] }),
            "two users",
        ),
    ] {
        let error = format!("{:#}", bind(settings).await.unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn without_credentials_only_local_names_work() -> Result<()> {
    let server = start(json!({})).await?;
    assert!(server.local_addr().ip().is_loopback());
    for (host, expected) in [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("127.0.0.2", 200),
        ("rebound.test", 403),
        ("localhost.rebound.test", 403),
    ] {
        assert_eq!(
            answer(fetch(&server, "/services/a").header("host", host)).await.0,
            expected,
            "{host}"
        );
    }
    // Spring clients keep the credentials of the old server in their URLs.
    assert_eq!(
        answer(fetch(&server, "/services/a").basic_auth("any", Some("thing"))).await,
        (200, "anonymous".into())
    );
    Ok(())
}

#[tokio::test]
async fn without_credentials_a_proxy_is_refused_unless_it_is_advertised() -> Result<()> {
    let port = muster_harness::free_port()?;
    for (settings, expected) in [
        (json!({}), 403),
        // As a Spring file's `eureka.instance.hostname` gives it.
        (
            json!({ "listen": port.to_string(), "advertise": format!("http://localhost:{port}") }),
            403,
        ),
        (json!({ "advertise": "http://localhost:1" }), 200),
        (json!({ "allow_anonymous": true }), 200),
    ] {
        let server = start(settings.clone()).await?;
        for header in ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"] {
            let request =
                muster_harness::http().get(format!("http://{}/services/a", server.local_addr()));
            assert_eq!(
                answer(request.header(header, "x")).await.0,
                expected,
                "{settings} {header}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_foreign_origin_is_always_refused() -> Result<()> {
    let server = start(json!({ "allow_anonymous": true })).await?;
    let own = server.url().to_string();
    for (origin, expected) in [
        (own.as_str(), 200),
        ("http://127.0.0.1:1", 403),
        ("https://page.test", 403),
        ("null", 403),
    ] {
        assert_eq!(
            answer(fetch(&server, "/services/a").header("origin", origin)).await.0,
            expected,
            "{origin}"
        );
    }
    assert_eq!(answer(fetch(&server, "/services/a").header("host", "registry.test")).await.0, 200);
    Ok(())
}

#[tokio::test]
async fn one_check_guards_both_edges() -> Result<()> {
    let server = start(with_users()).await?;
    let challenge = fetch(&server, "/upload").send().await?;
    assert_eq!(challenge.status(), 401);
    assert!(challenge.headers()["www-authenticate"].to_str()?.starts_with("Basic"));
    let get = |name| fetch(&server, &format!("/services/{name}"));
    assert_eq!(answer(get("mail").basic_auth("root", Some("p:w é"))).await, (200, "root".into()));
    assert_eq!(answer(get("mail").basic_auth("root", Some("p:w"))).await.0, 401);
    assert_eq!(answer(get("SHOP-eu").bearer_auth("t0ken")).await, (200, "<shop>".into()));
    assert_eq!(answer(get("shop-eu").bearer_auth("plain")).await.0, 401);
    let (status, body) = answer(get("mail").basic_auth("<shop>", Some("plain"))).await;
    assert!(status == 403 && body.contains("`discover` for \\\"mail\\\""), "{body}");

    let address = server.local_addr();
    assert_eq!(say(address, ClientTls::default()).await, Err(Code::Unauthenticated));
    assert_eq!(
        say(format!("root:wrong@{address}"), ClientTls::default()).await,
        Err(Code::Unauthenticated)
    );
    assert_eq!(say(format!("root:p%3Aw%20é@{address}"), ClientTls::default()).await, Ok(()));
    Ok(())
}

#[tokio::test]
async fn probes_need_no_credentials_and_show_no_detail() -> Result<()> {
    let server = start(with_users()).await?;
    for path in ["/actuator/health", "/actuator/health/liveness", "/actuator/health/readiness"] {
        assert_eq!(answer(fetch(&server, path)).await, (200, r#"{"status":"UP"}"#.into()));
    }
    let (status, page) = answer(fetch(&server, "/")).await;
    assert!(status == 200 && !page.contains("Hello"), "{page}");
    HealthClient::new(link(server.url(), ClientTls::default()))
        .check(HealthCheckRequest::default())
        .await?;

    let as_root = |path| answer(fetch(&server, path).basic_auth("root", Some("p:w é")));
    let as_shop = |path| answer(fetch(&server, path).bearer_auth("t0ken"));
    assert!(
        as_root("/actuator/health")
            .await
            .1
            .contains(r#""store":{"status":"UP","details":{"commit":"abc"}}"#)
    );
    assert!(!as_shop("/actuator/health").await.1.contains("abc"));
    assert!(as_shop("/sign-in").await.1.contains("Hello, &lt;shop&gt;"));
    assert_eq!(
        (answer(fetch(&server, "/metrics")).await.0, as_shop("/metrics").await.0),
        (401, 403)
    );
    let metrics = as_root("/actuator/prometheus").await.1;
    assert!(
        metrics.contains(r#"muster_requests_total{protocol="grpc",outcome="ok"} 1"#),
        "{metrics}"
    );
    Ok(())
}

#[tokio::test]
async fn the_anonymous_user_lets_credentials_be_added_one_application_at_a_time() -> Result<()> {
    let users = json!([{ "name": "anonymous", "grants": { "discover": "old" } }, { "name": "new", "token": "t", "admin": true }]);
    let server = start(json!({ "users": users })).await?;
    assert_eq!(answer(fetch(&server, "/services/old")).await, (200, "anonymous".into()));
    assert_eq!(answer(fetch(&server, "/services/new")).await.0, 401);
    assert_eq!(answer(fetch(&server, "/services/old").bearer_auth("wrong")).await.0, 401);
    Ok(())
}

#[tokio::test]
async fn a_crowd_with_one_hashed_password_is_let_in() -> Result<()> {
    let argon2 = Argon2::default().hash_password(b"first").unwrap().to_string();
    let users = json!([
        { "name": "a", "password_hash": argon2, "admin": true },
        { "name": "b", "password_hash": bcrypt::hash("second", 4)?, "admin": true },
    ]);
    let server = start(json!({ "users": users })).await?;
    // More callers than may wait for a hash, so they get in only if they share one.
    let client = muster_harness::echo::EchoClient::new(link(
        format!("a:first@{}", server.local_addr()),
        ClientTls::default(),
    ));
    let crowd = (0..400)
        .map(async |_| client.clone().say(muster_harness::echo::EchoRequest::new("hi")).await);
    futures_util::future::try_join_all(crowd).await?;
    for (user, password, expected) in
        [("a", "second", 401), ("b", "second", 200), ("b", "first", 401)]
    {
        assert_eq!(
            answer(fetch(&server, "/services/x").basic_auth(user, Some(password))).await.0,
            expected
        );
    }
    Ok(())
}
