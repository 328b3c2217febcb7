//! Finding instances, and acting on them.

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Server};
use muster_proto::registry::{GetServiceRequest, Instance, Status};

use super::{act, client, dashboard, instance, page, register};

async fn servers() -> Result<(Server, Server)> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    Ok((dashboard("--registry", &registry).await?, registry))
}

#[tokio::test]
async fn an_instance_is_found_by_any_of_its_addresses_and_exact_hits_come_first() -> Result<()> {
    let (dashboard, registry) = servers().await?;
    for (id, ip, secure_port) in [("a", "127.0.1.20", 0), ("b", "127.0.1.2", 8443), ("c", "::1", 0)]
    {
        register(&registry, Instance { ip: ip.into(), secure_port, ..instance(id) }).await?;
    }
    page(&dashboard, "/fleet", "[::1]:9").await?;
    for (search, first) in
        [("127.0.1.2", "b"), ("127.0.1.20:9", "a"), ("localhost:8443", "b"), ("[::1]:9", "c")]
    {
        let found = dashboard.get_text(&format!("/fleet?q={search}")).await?;
        let (_, rows) = found.split_once(r#"href="instance?id="#).context(search)?;
        ensure!(rows.starts_with(first), "{search}: {rows}");
    }
    Ok(())
}

#[tokio::test]
async fn a_filter_changes_no_count_and_an_edit_hides_no_status() -> Result<()> {
    let (dashboard, registry) = servers().await?;
    for (id, status) in [("a", Status::Up), ("b", Status::Up), ("c", Status::Down)] {
        register(&registry, Instance { status: status.into(), ..instance(id) }).await?;
    }
    page(&dashboard, "/fleet?status=not-up", r#"2<span class="muted"> / 3<"#).await?;

    act(&dashboard, "action=take-out&service=orders&id=c").await?;
    let both = "It reports <b>Down</b>, and an operator has set <b>Out of service</b>";
    page(&dashboard, "/instance?service=orders&id=c", both).await?;
    let list = page(&dashboard, "/fleet?status=down", r#"warn">Out of service<"#).await?;
    ensure!(list.contains(r#"bad">Down<"#), "{list}");
    Ok(())
}

#[tokio::test]
async fn a_drains_progress_stays_on_the_page_until_a_restore_replaces_it() -> Result<()> {
    let (dashboard, registry) = servers().await?;
    register(&registry, instance("a")).await?;
    // A caller that polls cannot acknowledge, so the drain waits.
    let poll = GetServiceRequest { service: "orders".into(), polling: true };
    client(&registry)?.get_service(poll).await?;

    let path = "/instance?service=orders&id=a";
    assert_eq!(act(&dashboard, "action=drain&service=orders&id=a").await?.0, 202);
    page(&dashboard, path, "<p>Waiting for ").await?;
    act(&dashboard, "action=restore&service=orders&id=a").await?;
    let restored = page(&dashboard, path, "the status that it reports again").await?;
    ensure!(!restored.contains("<p>Waiting for "), "{restored}");
    Ok(())
}

#[tokio::test]
async fn an_unknown_path_gets_a_page_that_leads_back() -> Result<()> {
    let dashboard = Launch::muster("muster-dashboard")?.start().await?;
    for (path, link) in [("/eureka", r#""fleet""#), ("/fleet/a/b", r#""../../fleet""#)] {
        let response = dashboard.get(path).send().await?;
        assert_eq!(response.status(), 404);
        let page = response.text().await?;
        ensure!(page.contains("No such page") && page.contains(link), "{page}");
    }
    Ok(())
}
