use anyhow::{Result, ensure};
use muster_harness::{Browser, Launch};

use super::{confirm, dashboard, instance, link, register};

const USERS: &str = "
users:
  - { name: root, password: root-pw, admin: true }
  - { name: reader, password: reader-pw, grants: { discover: [orders] } }
  - { name: robot, token: robot-token, grants: { discover: ['*'], operate: [orders] } }
";

async fn sign_in(browser: &mut Browser, user: &str, password: &str) -> Result<()> {
    browser.fill("[name=user]", user).await?;
    browser.fill("[name=password]", password).await?;
    browser.click("button.primary").await
}

#[tokio::test]
async fn a_visitor_has_the_grants_of_the_user_who_signed_in_and_never_the_dashboards() -> Result<()>
{
    let folder = tempfile::tempdir()?;
    let users = folder.path().join("users.yml");
    std::fs::write(&users, USERS)?;
    let guarded = |name| anyhow::Ok(Launch::muster(name)?.arg("--settings").arg(&users));
    let registry = guarded("muster-registry")?.start().await?;
    let config = guarded("muster-config")?.arg("--config-dir").arg(folder.path()).start().await?;
    let as_root = registry.url().replace("://", "://root:root-pw@");
    let dashboard = dashboard(&as_root)?.args(["--config-server", &config.url()]).start().await?;
    for service in ["orders", "payroll"] {
        register(&link(&as_root)?, instance(service, &format!("{service}-1"))).await?;
    }

    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/fleet?status=up").await?;
    browser.sees(".notice.refused", "Refused by the registry").await?;
    browser.click(".notice a:text('Sign in')").await?;
    sign_in(&mut browser, "reader", "a-guess").await?;
    browser.sees(".failure", "is wrong").await?;
    sign_in(&mut browser, "reader", "reader-pw").await?;
    browser.sees("tbody th", "orders-1").await?;
    assert_eq!(browser.evaluate("location.search + document.cookie").await?, "?status=up");
    browser.misses("text=payroll").await?;
    browser.click(".top a:text('Config')").await?;
    browser.sees(".notice.refused", "lacks the grant `read_config`").await?;
    browser.check_console(&[]).await?;

    let orders = dashboard.url() + "/instance?service=orders&id=orders-1";
    browser.open(&orders).await?;
    browser.sees(".heading .badge", "Up").await?;
    browser.misses("[data-opens]").await?;
    // The registry refuses it all the same.
    let act = "fetch('act', { method: 'POST', body: new URLSearchParams('action=take-out&service=orders&id=orders-1') })";
    browser.evaluate(&format!("{act}.then((answer) => answer.text())")).await?;
    browser.sees(".result .refused", "lacks the grant `operate`").await?;
    browser.check_console(&["403"]).await?;
    browser.open(dashboard.url() + "/journal").await?;
    browser.sees(".log li", "orders").await?;
    browser.misses("text=payroll").await?;
    browser.open(&orders).await?;
    browser.click("button:text('Sign out')").await?;
    browser.click(".notice a:text('Sign in')").await?;
    sign_in(&mut browser, "", "robot-token").await?;
    browser.sees("tbody th", "payroll").await?;
    browser.open(&orders).await?;
    confirm(&mut browser, "Take out of service").await?;
    browser.sees(".heading .badge", "Out of service").await?;
    registry.logged("robot@127.0.0.1").await?;
    ensure!(
        !["-pw", "robot-token", "a-guess"].iter().any(|secret| dashboard.log().contains(secret))
    );
    browser.check_console(&[]).await
}
