//! What guards the dashboard, seen over plain HTTP. Its pages are tested in a browser, among the interop tests.

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, PATIENCE, Server, eventually, text_of};
use reqwest::{Client, RequestBuilder, redirect::Policy};
use tokio::time::timeout;

const FORM: &str = "application/x-www-form-urlencoded";

/// A dashboard with a user of its own, in front of a registry that lets everyone in.
async fn start(session_lifetime: &str) -> Result<(Server, Server)> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let dashboard = Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]);
    let dashboard = dashboard.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hush");
    Ok((dashboard.env("MUSTER_SESSION_LIFETIME", session_lifetime).start().await?, registry))
}

fn post(dashboard: &Server, path: &str, form: &'static str) -> Result<RequestBuilder> {
    let client = Client::builder().no_proxy().redirect(Policy::none()).build()?;
    Ok(client.post(dashboard.url() + path).header("content-type", FORM).body(form))
}

/// The session's cookie, if there is one.
async fn sign_in(dashboard: &Server, form: &'static str) -> Result<Option<String>> {
    let response = post(dashboard, "/sign-in", form)?.send().await?;
    let Some(cookie) = response.headers().get("set-cookie") else { return Ok(None) };
    let (cookie, flags) = cookie.to_str()?.split_once(';').context("no flags")?;
    ensure!(flags.contains("HttpOnly") && flags.contains("SameSite"), "{flags}");
    Ok(Some(cookie.to_owned()))
}

async fn asks_to_sign_in(dashboard: &Server, cookie: &str) -> Result<bool> {
    Ok(text_of(dashboard.get("/fleet").header("cookie", cookie))
        .await?
        .contains("type=\"password\""))
}

#[tokio::test]
async fn only_a_signed_in_visitor_on_our_own_page_can_act() -> Result<()> {
    let (dashboard, _registry) = start("1h").await?;
    let policy = dashboard.get("/").send().await?.headers()["content-security-policy"].clone();
    ensure!(
        policy.to_str()?.starts_with("default-src 'none'") && !policy.to_str()?.contains("unsafe")
    );
    ensure!(asks_to_sign_in(&dashboard, "").await?);
    // The registry would take these, as it takes any.
    assert_eq!(sign_in(&dashboard, "user=ann&password=guess").await?, None);
    let cookie = sign_in(&dashboard, "user=ann&password=hush").await?.context("no session")?;
    ensure!(!asks_to_sign_in(&dashboard, &cookie).await?);

    let act = async |cookie: &str, origin: &str| {
        let request = post(&dashboard, "/act", "action=set-weight&service=a&id=b&weight=heavy")?;
        anyhow::Ok(request.header("cookie", cookie).header("origin", origin).send().await?.status())
    };
    assert_eq!(act(&cookie, &dashboard.url()).await?, 400, "it gets as far as the weight");
    assert_eq!(act(&cookie, "http://127.0.0.1:9").await?, 403);
    assert_eq!(act("", &dashboard.url()).await?, 403);
    post(&dashboard, "/sign-out", "")?.header("cookie", &cookie).send().await?;
    assert_eq!(act(&cookie, &dashboard.url()).await?, 403);
    Ok(())
}

#[tokio::test]
async fn an_open_page_gets_nothing_more_once_its_session_is_over() -> Result<()> {
    let (dashboard, _registry) = start("1s").await?;
    let cookie = sign_in(&dashboard, "user=ann&password=hush").await?.context("no session")?;
    let request = dashboard.get("/nodes").header("accept", "text/event-stream");
    let stream = timeout(PATIENCE, text_of(request.header("cookie", &cookie))).await??;
    ensure!(stream.ends_with("event: signed-out\ndata: -\n\n"), "{stream}");
    ensure!(asks_to_sign_in(&dashboard, &cookie).await?);
    Ok(())
}

#[tokio::test]
async fn signing_in_ends_the_browsers_earlier_session() -> Result<()> {
    let (dashboard, _registry) = start("1h").await?;
    let form = "user=ann&password=hush";
    let first = sign_in(&dashboard, form).await?.context("no session")?;
    let other_browser = sign_in(&dashboard, form).await?.context("no session")?;
    let again = async |form| {
        anyhow::Ok(post(&dashboard, "/sign-in", form)?.header("cookie", &first).send().await?)
    };
    again("user=ann&password=guess").await?;
    ensure!(!asks_to_sign_in(&dashboard, &first).await?, "a failed attempt ends nothing");
    again(form).await?;
    ensure!(asks_to_sign_in(&dashboard, &first).await?, "the first session lives on");
    ensure!(!asks_to_sign_in(&dashboard, &other_browser).await?);
    Ok(())
}

#[tokio::test]
async fn needs_no_credentials_of_its_own() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.env("MUSTER_USER", "ann");
    let registry = registry.env("MUSTER_PASSWORD", "hush").start().await?;
    let dashboard = Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]);
    let dashboard = dashboard.start().await?;
    dashboard.logged("serving without a listing").await?;
    let cookie = sign_in(&dashboard, "user=ann&password=hush").await?.context("no session")?;
    eventually("the registry's answer", async || {
        let page = text_of(dashboard.get("/fleet").header("cookie", &cookie)).await?;
        ensure!(page.contains("No services yet"), "{page}");
        Ok(())
    })
    .await
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_guesser_is_slowed_and_locks_nobody_out() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.env("MUSTER_USER", "ann");
    let registry = registry.env("MUSTER_PASSWORD", "hush").start().await?;
    let dashboard = Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]);
    let dashboard = dashboard.start().await?;
    let form = "user=ann&password=hush";
    let earlier = sign_in(&dashboard, form).await?.context("no session")?;

    let elsewhere = std::net::IpAddr::from([127, 0, 0, 2]);
    let guesser = Client::builder().no_proxy().redirect(Policy::none());
    let guesser = guesser.local_address(elsewhere).build()?;
    let guess = async |form: String| {
        let request = guesser.post(dashboard.url() + "/sign-in").header("content-type", FORM);
        text_of(request.body(form)).await
    };
    let mut refused = 0;
    for n in 0..30 {
        refused += u32::from(guess(format!("user=ann&password={n}")).await?.contains("Too many"));
        let other = guess(format!("user=user{n}&password=x")).await?;
        ensure!(other.contains("is wrong"), "{other}");
    }
    ensure!(refused > 0, "every guess was checked");
    sign_in(&dashboard, form).await?.context("the user is locked out")?;
    eventually("the registry's answer", async || {
        let page = text_of(dashboard.get("/fleet").header("cookie", &earlier)).await?;
        ensure!(page.contains("No services yet"), "{page}");
        Ok(())
    })
    .await
}

async fn page_comes_to_have(dashboard: &Server, cookie: &str, text: &str) -> Result<()> {
    eventually(text, async || {
        let page = text_of(dashboard.get("/fleet").header("cookie", cookie)).await?;
        ensure!(page.contains(text), "{page}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_wrong_password_keeps_the_name() -> Result<()> {
    let (dashboard, _registry) = start("1h").await?;
    let page = text_of(post(&dashboard, "/sign-in", "user=%22ann&password=guess")?).await?;
    ensure!(page.contains("value=\"&quot;ann\"") && !page.contains("guess"), "{page}");
    Ok(())
}

#[tokio::test]
async fn sessions_and_the_offer_to_sign_in_follow_a_servers_users() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("settings.yml");
    std::fs::write(&file, "users: []")?;
    let registry = Launch::muster("muster-registry")?.arg("--settings").arg(&file).start().await?;
    let dashboard = Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]);
    let dashboard = dashboard.start().await?;
    let offer = "class=\"button quiet\" href=\"sign-in";
    ensure!(!dashboard.get_text("/fleet").await?.contains("sign-in"));

    let users = |token| format!("users: [{{ name: robot, token: {token}, admin: true }}]");
    std::fs::write(&file, users("t0ken"))?;
    page_comes_to_have(&dashboard, "", offer).await?;
    let cookie = sign_in(&dashboard, "password=t0ken").await?.context("no session")?;
    page_comes_to_have(&dashboard, &cookie, "data-user=\"robot\"").await?;

    std::fs::write(&file, users("an0ther"))?;
    page_comes_to_have(&dashboard, &cookie, offer).await
}
