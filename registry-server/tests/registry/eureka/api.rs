use std::io::Read;

use anyhow::Result;
use flate2::read::GzDecoder;
use muster_harness::text_of;
use serde_json::json;

use super::client::{Eureka, answer, start};

#[tokio::test]
async fn a_heartbeat_compares_the_clients_clock_with_what_it_registered() -> Result<()> {
    let (_server, eureka) = start().await?;
    eureka.register("cart", "a", json!({"lastDirtyTimestamp": "1000"})).await?;
    for (query, status) in [
        ("", 200),
        ("lastDirtyTimestamp=1000&status=DOWN", 200),
        ("lastDirtyTimestamp=999", 200),
        ("lastDirtyTimestamp=1001", 404),
    ] {
        assert_eq!(
            answer(eureka.request(&format!("PUT apps/cart/a?{query}"))).await?,
            (status, String::new()),
            "{query}"
        );
    }
    assert_eq!(eureka.instance("CART/a").await?["status"], "UP");

    // The client's clock has been set back.
    eureka.register("cart", "a", json!({"lastDirtyTimestamp": 5, "status": "DOWN"})).await?;
    assert_eq!(eureka.instance("CART/a").await?["status"], "DOWN");
    Ok(())
}

#[tokio::test]
async fn an_override_outlasts_registrations_and_restarts_and_ends_with_a_cancel() -> Result<()> {
    let (mut server, eureka) = start().await?;
    let statuses = async || {
        let instance = eureka.instance("CART/a").await?;
        anyhow::Ok(json!([instance["status"], instance["overriddenStatus"]]))
    };
    eureka.register("cart", "a", json!({})).await?;
    eureka.register("shop", "a", json!({})).await?;
    eureka.ok("PUT apps/CART/a/status?value=out_of_service").await?;
    assert_eq!(eureka.instance("SHOP/a").await?["status"], "UP");
    assert_eq!(eureka.get("serverinfo/statusoverrides").await?, json!({"a": "OUT_OF_SERVICE"}));

    server.restart().await?;
    eureka.register("cart", "a", json!({"status": "STARTING"})).await?;
    assert_eq!(statuses().await?, json!(["STARTING", "OUT_OF_SERVICE"]));
    eureka.register("cart", "a", json!({})).await?;
    assert_eq!(statuses().await?, json!(["OUT_OF_SERVICE", "OUT_OF_SERVICE"]));

    eureka.ok("DELETE apps/CART/a/status").await?;
    assert_eq!(statuses().await?, json!(["UP", "UNKNOWN"]));
    eureka.ok("PUT apps/CART/a/status?value=UP").await?;
    assert_eq!(statuses().await?, json!(["UP", "UP"]));
    eureka.ok("DELETE apps/CART/a/status?value=DOWN").await?;
    assert_eq!(statuses().await?, json!(["DOWN", "UNKNOWN"]));

    eureka.register("cart", "a", json!({"overriddenstatus": "OUT_OF_SERVICE"})).await?;
    assert_eq!(statuses().await?, json!(["OUT_OF_SERVICE", "OUT_OF_SERVICE"]));
    eureka.ok("DELETE apps/CART/a").await?;
    eureka.register("cart", "a", json!({})).await?;
    assert_eq!(statuses().await?, json!(["UP", "UNKNOWN"]));
    Ok(())
}

#[tokio::test]
async fn edited_metadata_outlasts_a_registration() -> Result<()> {
    let (_server, eureka) = start().await?;
    eureka.register("cart", "a", json!({"metadata": {"zone": "z", "colour": "red"}})).await?;
    eureka.ok("PUT apps/CART/a/metadata?colour=sky+blue&colour=green&note=a%26b").await?;
    eureka.register("cart", "a", json!({"metadata": {"zone": "y", "colour": "red"}})).await?;
    assert_eq!(
        eureka.instance("CART/a").await?["metadata"],
        json!({"zone": "y", "colour": "sky blue", "note": "a&b"})
    );
    Ok(())
}

#[tokio::test]
async fn a_virtual_address_spans_services_and_follows_changes() -> Result<()> {
    let (_server, eureka) = start().await?;
    eureka
        .register("cart", "a", json!({"vipAddress": "cart,web", "secureVipAddress": "safe"}))
        .await?;
    eureka.register("cart", "b", json!({})).await?;
    eureka.register("shop", "c", json!({"vipAddress": "web", "status": "DOWN"})).await?;
    assert_eq!(eureka.summary("vips/web").await?, "a c #DOWN_1_UP_1_");
    assert_eq!(eureka.summary("svips/safe").await?, "a #UP_1_");
    assert_eq!(eureka.summary("vips/WEB").await?, " #");

    eureka.register("cart", "b", json!({"vipAddress": "web"})).await?;
    eureka.ok("DELETE apps/SHOP/c").await?;
    assert_eq!(eureka.summary("vips/web").await?, "a b #UP_2_");
    assert_eq!(eureka.get("vips/web").await?["applications"]["versions__delta"], "-1");
    Ok(())
}

#[tokio::test]
async fn every_id_that_registers_can_be_renewed_and_cancelled() -> Result<()> {
    let (_server, eureka) = start().await?;
    for (id, spelt) in [
        ("a/b", "a/b"),
        ("a/b/", "a%2Fb%2F"),
        ("a b", "a+b"),
        ("a+b", "a+b"),
        ("é?#%", "%C3%A9%3F%23%25"),
    ] {
        eureka.register("cart", id, json!({})).await?;
        assert_eq!(eureka.instance(&format!("cart/{spelt}")).await?["instanceId"], id);
        eureka.ok(&format!("PUT apps/cart/{spelt}")).await?;
        eureka.ok(&format!("DELETE apps/cart/{spelt}")).await?;
    }
    assert_eq!(eureka.summary("apps").await?, " #");
    Ok(())
}

#[tokio::test]
async fn replies_are_labelled_as_what_they_are() -> Result<()> {
    let (_server, eureka) = start().await?;
    eureka.register("cart", "a", json!({"status": "OUT_OF_SERVICE"})).await?;
    for path in ["apps", "apps/delta", "apps/cart", "apps/cart/a", "instances/a", "vips/cart"] {
        for (accept, media_type, status) in [
            (
                "application/xml, application/json",
                "application/json",
                r#""status":"OUT_OF_SERVICE""#,
            ),
            ("*/*", "application/xml", "<status>OUT_OF_SERVICE</status>"),
            ("text/html", "application/xml", "<status>OUT_OF_SERVICE</status>"),
        ] {
            let response =
                eureka.request(&format!("GET {path}")).header("accept", accept).send().await?;
            assert_eq!(response.headers()["content-type"], media_type, "{path} for {accept}");
            assert!(response.text().await?.contains(status), "{path} for {accept}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_body_is_read_in_the_charset_that_it_names() -> Result<()> {
    let (_server, eureka) = start().await?;
    let body = |owner: &[u8]| {
        let start = br#"<instance><hostName>h</hostName><app>cart</app><ipAddr>127.0.0.1</ipAddr>
            <dataCenterInfo><name>MyOwn</name></dataCenterInfo><metadata><owner>"#;
        [start, owner, b"</owner></metadata></instance>"].concat()
    };
    let post = |content_type, body| {
        answer(eureka.request("POST apps/cart").header("content-type", content_type).body(body))
    };
    let with_mark = [&b"\xef\xbb\xbf"[..], &body("café".as_bytes())].concat();
    for (content_type, body) in
        [("application/xml; charset=ISO-8859-1", body(b"caf\xe9")), ("Application/XML", with_mark)]
    {
        assert_eq!(post(content_type, body).await?.0, 204);
        assert_eq!(eureka.instance("cart/h").await?["metadata"]["owner"], "café");
    }
    let refusal = (400, "the body is not UTF-8: name its charset in Content-Type".into());
    assert_eq!(post("application/xml", body(b"caf\xe9")).await?, refusal);
    Ok(())
}

/// Fetches the whole registry in every encoding, and checks that each has `count` instances and that gzip changes nothing.
async fn check_encodings(eureka: &Eureka, count: usize) -> Result<()> {
    for (accept, marker) in
        [("application/json", r#"{"instanceId":"#), ("application/xml", "<instance>")]
    {
        let request = || eureka.request("GET apps").header("accept", accept);
        let plain = text_of(request().header("accept-encoding", "gzip;q=0")).await?;
        assert_eq!(plain.matches(marker).count(), count);

        let response = request().header("accept-encoding", "deflate, gzip").send().await?;
        assert_eq!(response.headers()["content-encoding"], "gzip");
        let mut inflated = String::new();
        GzDecoder::new(&*response.bytes().await?).read_to_string(&mut inflated)?;
        assert!(inflated == plain, "the compressed {accept} differs");
    }
    assert_eq!(super::client::instances(&eureka.get("apps").await?).len(), count);
    Ok(())
}

#[tokio::test]
async fn a_list_of_many_pages_stays_whole_as_it_changes() -> Result<()> {
    let (_server, eureka) = start().await?;
    check_encodings(&eureka, 0).await?;
    // Enough to pass the sizes at which a list is encoded on another thread, and sent in pieces.
    let key = |n: usize| (format!("app-{}", n % 97 * (n % 3)), format!("i{n}"));
    for n in 0..600 {
        let (app, id) = key(n);
        eureka.register(&app, &id, json!({"metadata": {"filler": "x".repeat(1200)}})).await?;
    }
    check_encodings(&eureka, 600).await?;
    for n in 0..600 {
        let (app, id) = key(n);
        eureka.ok(&format!("DELETE apps/{app}/{id}")).await?;
        if n % 100 == 0 || n > 595 {
            check_encodings(&eureka, 599 - n).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_service_of_many_pages_stays_whole_as_it_changes() -> Result<()> {
    let (_server, eureka) = start().await?;
    let check = async |ids: std::ops::Range<usize>| {
        let document = eureka.get("apps/cart").await?;
        let listed = document["application"]["instance"].as_array().into_iter().flatten();
        let listed: Vec<_> = listed.map(|instance| instance["instanceId"].clone()).collect();
        assert_eq!(listed, ids.clone().map(|id| id.to_string()).collect::<Vec<_>>());
        let xml = eureka.request("GET apps/cart").header("accept", "application/xml");
        let xml = text_of(xml).await?;
        assert!(xml.starts_with("<application><name>CART<") && xml.ends_with("></application>"));
        assert_eq!(xml.matches("application>").count(), 2);
        assert_eq!(xml.matches("<instance>").count(), ids.len());
        anyhow::Ok(())
    };
    for id in 100..400 {
        eureka.register("cart", &id.to_string(), json!({})).await?;
    }
    for id in 100..400 {
        if id % 50 == 0 || id == 399 {
            check(id..400).await?;
        }
        eureka.ok(&format!("DELETE apps/cart/{id}")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn addresses_come_back_as_sent_whether_or_not_they_repeat_the_instances_own() -> Result<()> {
    let (_server, eureka) = start().await?;
    let fields =
        ["vipAddress", "secureVipAddress", "homePageUrl", "statusPageUrl", "healthCheckUrl"];
    for sent in [
        ["cart", "cart,shop", "http://localhost:8080", "http://localhost:80801/", "/health"],
        ["CART", "", "", "https://localhost:8080/", "http://localhost:8080/http://localhost:8080"],
    ] {
        eureka.register("cart", "a", fields.into_iter().zip(sent).collect()).await?;
        let served = eureka.instance("CART/a").await?;
        assert_eq!(fields.map(|field| served[field].as_str()), sent.map(Some));
    }
    Ok(())
}

#[tokio::test]
async fn the_page_of_latest_changes_shows_ids_as_text() -> Result<()> {
    let (server, eureka) = start().await?;
    eureka.register("cart", "<b>", json!({})).await?;
    assert!(
        server
            .get_text("/lastn")
            .await?
            .contains("<td>cart</td><td>&lt;b&gt;</td><td>registered</td>")
    );
    assert_eq!(eureka.get("status").await?["isHeathly"], true);
    Ok(())
}

#[tokio::test]
async fn the_nodes_own_listing_is_marked_as_a_servers() -> Result<()> {
    let launch = crate::support::launch()?.env("MUSTER_EUREKA_LIST_SELF", "true");
    let (_server, eureka) = super::client::start_with(launch).await?;
    let own = muster_harness::eventually("its listing", async || {
        eureka.get("apps/MUSTER-REGISTRY").await
    })
    .await?;
    let metadata = &own["application"]["instance"][0]["metadata"];
    assert_eq!(metadata[muster_proto::SERVER_MARK], "muster-registry");
    Ok(())
}
