//! Grants.

use anyhow::Result;
use http::StatusCode;
use muster_proto::turbine::{CommandReport, GetHistoryRequest, ViewRequest};
use muster_sdk::Muster;
use serde_json::json;
use tonic::Code;

use crate::support::{Reporting, Stream, Turbine, report, settings, until};

fn users() -> serde_json::Value {
    json!({ "drop_after": "10m", "users": [
        { "name": "admin", "password": "secret", "admin": true },
        { "name": "shop", "password": "secret", "grants": { "register": ["shop"], "discover": ["shop"] } },
    ] })
}

#[tokio::test]
async fn reporting_needs_the_register_grant_for_that_service() -> Result<()> {
    let turbine = Turbine::start(users()).await?;
    let code = async |client, service| {
        Reporting::open(client, (service, "a"), Vec::new()).await.err().map(|status| status.code())
    };
    assert_eq!(code(turbine.client(), "shop").await, Some(Code::Unauthenticated));
    assert_eq!(code(turbine.client_as("shop"), "bank").await, Some(Code::PermissionDenied));
    assert_eq!(code(turbine.client_as("shop"), "Shop").await, None);
    Ok(())
}

#[tokio::test]
async fn the_sdk_reports_with_the_credentials_that_it_shows_the_registry() -> Result<()> {
    let (data, mut given) = (tempfile::TempDir::new()?, users());
    given["users"][1]["grants"]["discover"] = "muster-turbine".into();
    let guarded = settings(json!({ "data_dir": data.path(), "users": given["users"] }))?;
    let registry = muster_registry::start(guarded).await?;
    let url_for = |user| format!("http://{user}:secret@{}", registry.local_addr());
    given["registry"] = url_for("admin").into();
    let turbine = Turbine::start(given).await?;
    let shop = Muster::builder("shop").registry(url_for("shop")).without_config_server();
    let shop = shop.connect().await?;
    shop.breaker("rank");
    until(turbine.client_as("admin"), |view| view.commands.len() == 1).await.map(drop)
}

#[tokio::test]
async fn a_reader_sees_only_the_services_that_it_may_discover() -> Result<()> {
    let turbine = Turbine::start(users()).await?;
    let admin = || turbine.client_as("admin");
    let pay = CommandReport { callee: "bank".into(), ..report("pay", 1, 1) };
    let _shop = Reporting::open(admin(), ("shop", "a"), vec![pay]).await?;
    let _bank = Reporting::open(admin(), ("bank", "a"), vec![report("audit", 1, 1)]).await?;
    until(admin(), |view| view.commands.len() == 2 && view.edges.len() == 1).await?;

    let mut shop = turbine.client_as("shop");
    let view = until(shop.clone(), |view| view.commands.len() == 1).await?;
    assert!(!format!("{view:?}").contains("bank"), "{view:?}");
    let bank = ViewRequest { service: "bank".into(), ..ViewRequest::default() };
    assert_eq!(shop.watch(bank).await.unwrap_err().code(), Code::PermissionDenied);
    let history = GetHistoryRequest { service: "bank".into(), ..GetHistoryRequest::default() };
    assert_eq!(shop.get_history(history).await.unwrap_err().code(), Code::PermissionDenied);

    let as_shop = |path| turbine.get(path).basic_auth("shop", Some("secret"));
    let round = Stream::open(as_shop("/turbine.stream")).await?.round().await?;
    assert_eq!(round.keys().collect::<Vec<_>>(), ["pay"]);
    assert!(!as_shop("/").send().await?.text().await?.contains("bank"));
    for (request, status) in [
        (as_shop("/turbine.stream?cluster=bank"), StatusCode::NOT_FOUND),
        (as_shop("/metrics"), StatusCode::FORBIDDEN),
        (turbine.get("/turbine.stream"), StatusCode::UNAUTHORIZED),
    ] {
        assert_eq!(request.send().await?.status(), status);
    }
    Ok(())
}
