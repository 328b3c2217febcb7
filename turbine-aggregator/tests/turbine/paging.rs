//! Views of one page.

use anyhow::Result;
use muster_proto::turbine::{BreakerState, CommandOrder, CommandPage, CommandReport, ViewRequest};
use serde_json::json;

use crate::support::{Reporting, Turbine, report};

#[tokio::test]
async fn a_reader_gets_the_page_that_it_asks_for() -> Result<()> {
    let turbine = Turbine::start(json!({ "stale_after": "10m", "drop_after": "10m" })).await?;
    let open = CommandReport { state: BreakerState::Open.into(), ..report("Pay", 1, 1) };
    let slow = CommandReport { callee: "bank".into(), ..report("slow", 2, 900) };
    let mut streams = Vec::new();
    for (id, command) in [("a", report("busy", 50, 5)), ("b", open), ("c", slow)] {
        streams.push(Reporting::open(turbine.client(), ("shop", id), vec![command]).await?);
    }
    turbine.until(|view| view.commands_found == 3).await?;

    let view = async |request| anyhow::Ok(turbine.client().get_view(request).await?.into_inner());
    for (search, order, size, index, listed, found) in [
        ("", CommandOrder::Unspecified, 2, 0, "Pay busy", 3),
        ("", CommandOrder::Trouble, 1, 0, "Pay", 3),
        ("", CommandOrder::Rate, 2, 0, "busy slow", 3),
        ("", CommandOrder::P99, 2, 0, "slow busy", 3),
        ("", CommandOrder::P99, 2, 1, "Pay", 3),
        ("", CommandOrder::P99, 2, u32::MAX, "Pay", 3),
        ("", CommandOrder::Rate, 0, 7, "", 3),
        ("SHOP pay", CommandOrder::Rate, u32::MAX, 0, "Pay", 1),
        ("shop*w", CommandOrder::Rate, 2, 0, "slow", 1),
        ("absent", CommandOrder::Rate, 2, 1, "", 0),
    ] {
        let page = CommandPage { search: search.into(), order: order.into(), size, index };
        let view = view(ViewRequest { command_page: Some(page.clone()), ..Default::default() });
        let view = view.await?;
        let names: Vec<_> = view.commands.iter().map(|command| &*command.name).collect();
        assert_eq!((&*names.join(" "), view.commands_found), (listed, found), "{page:?}");
        assert_eq!(view.edges.len(), 1, "{page:?}");
    }

    let second = ViewRequest { instance_limit: 2, instance_page: 1, ..Default::default() };
    let view = view(ViewRequest { without_edges: true, ..second }).await?;
    assert_eq!((&*view.instances[0].id, view.instances_omitted, view.edges.len()), ("c", 2, 0));
    Ok(())
}
