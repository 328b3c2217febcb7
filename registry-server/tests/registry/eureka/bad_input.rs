use anyhow::Result;
use muster_harness::Launch;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::client::{answer, instance, start, start_with};

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_changes_nothing() -> Result<()> {
    let (_server, eureka) = start().await?;
    eureka.register("cart", "a", json!({})).await?;
    let before = eureka.get("apps").await?;

    let (json, xml) = ("application/json", "application/xml");
    let with = |fields| json!({"instance": instance("cart", "a", fields)}).to_string();
    for (content_type, body, status, cause) in [
        (json, String::new(), 400, "EOF"),
        (json, with(json!({}))[..100].into(), 400, "line 1 column 100"),
        (json, "[]".into(), 400, "expected an object"),
        (json, r#"{"instance":7}"#.into(), 400, "expected an object"),
        (
            json,
            format!(
                r#"{{"instance":{{"metadata":{}{}}}}}"#,
                "[".repeat(50_000),
                "]".repeat(50_000)
            ),
            400,
            "nested",
        ),
        (
            json,
            with(json!({"app": "shop"})),
            400,
            "Mismatched appName, expecting CART but was SHOP",
        ),
        (json, with(json!({"instanceId": "a\nb"})), 400, "id must not contain control characters"),
        (json, with(json!({"instanceId": "a".repeat(600)})), 400, "the limit is 512"),
        (json, with(json!({"metadata": {"big": "x".repeat(40_000)}})), 400, "the limit is 32768"),
        (json, with(json!({"metadata": {"nested": {"a": 1}}})), 400, "metadata.nested"),
        (xml, "<instance><app>cart</instance>".into(), 400, "expected `</app>`"),
        (xml, "<a>".repeat(50_000), 400, "nested"),
        ("text/plain", with(json!({})), 415, "Content-Type"),
        ("application/json; charset=martian", with(json!({})), 415, "charset"),
    ] {
        let request = eureka.request("POST apps/cart");
        let refusal = answer(request.header("content-type", content_type).body(body)).await?;
        assert!(
            refusal.0 == status && refusal.1.contains(cause),
            "expected {status} for {cause}, got {refusal:?}"
        );
    }
    for (line, cause) in [
        ("PUT apps/cart/a?lastDirtyTimestamp=soon", "lastDirtyTimestamp must be"),
        ("PUT apps/cart/a/status", "Missing value"),
        ("PUT apps/cart/a/status?value=FINE", "value must be UP,"),
        ("DELETE apps/cart/a/status?value=FINE", "value must be UP,"),
        ("PUT apps/cart/a/metadata?fine=1&=2", "metadata key must not be empty"),
        ("PUT apps/cart/a/metadata?weight=heavy", "weight must be"),
    ] {
        let refusal = answer(eureka.request(line)).await?;
        assert!(refusal.0 == 400 && refusal.1.contains(cause), "{line} was answered {refusal:?}");
    }
    assert_eq!(eureka.get("apps").await?, before);
    Ok(())
}

#[tokio::test]
async fn odd_metadata_does_not_spoil_the_list_for_others() -> Result<()> {
    let (_server, eureka) = start().await?;
    let metadata = json!({"": "\u{1}", "a:b": "]]></instance>", "1 <x>": "\"\\", "😀": "\u{ffff}"});
    eureka.register("<odd>", "&\"", json!({"metadata": metadata})).await?;
    eureka.register("cart", "a", json!({})).await?;
    assert_eq!(super::client::instances(&eureka.get("apps").await?)[0]["metadata"], metadata);

    let (_, xml) = answer(eureka.request("GET apps")).await?;
    let mut reader = quick_xml::Reader::from_str(&xml);
    let mut names = Vec::new();
    loop {
        match reader.read_event()? {
            quick_xml::events::Event::Start(start) => names.push(start.name().0.to_owned()),
            quick_xml::events::Event::Eof => break,
            _ => {}
        }
    }
    assert_eq!(names.iter().filter(|name| *name == "instance").count(), 2);
    let is_legal = |name: &String| {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    assert!(names.iter().all(is_legal), "{names:?}");
    assert!(!xml.contains(['\u{1}', '\u{ffff}']));
    Ok(())
}

#[tokio::test]
async fn a_slow_or_oversized_body_is_refused_and_holds_nobody_up() -> Result<()> {
    let launch = Launch::muster("muster-registry")?.env("MUSTER_LIMITS_BODY_TIMEOUT", "300ms");
    let (server, eureka) = start_with(launch).await?;
    let head =
        "POST /eureka/apps/cart HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    for (length, refusal) in [(256 * 1024, b"HTTP/1.1 408"), (256 * 1024 + 1, b"HTTP/1.1 413")] {
        let mut sender = TcpStream::connect(server.addr()).await?;
        sender
            .write_all(format!("{head}\r\ncontent-length: {length}\r\n\r\n{{").as_bytes())
            .await?;
        assert_eq!(eureka.summary("apps").await?, " #");

        let mut status_line = [0; 12];
        sender.read_exact(&mut status_line).await?;
        assert_eq!(&status_line, refusal);
    }
    Ok(())
}
