use std::borrow::Cow;
use std::collections::BTreeMap;

use proptest::collection::btree_map;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const FORMATS: [Format; 2] = [Format::Json, Format::Xml];

fn write(instance: &InstanceInfo, format: Format) -> String {
    let mut writer = Writer::new(format);
    writer.instance_document(instance);
    writer.finish()
}

/// Reads the least that Eureka accepts, with some fields replaced.
fn read_with<T>(fields: Value, check: impl FnOnce(Result<InstanceInfo, String>) -> T) -> T {
    let mut instance = json!({"hostName": "h1", "app": "cart", "ipAddr": "127.0.0.1", "dataCenterInfo": {"name": "MyOwn"}});
    instance.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let text = json!({ "instance": instance }).to_string();
    check(InstanceInfo::read(&text, Format::Json).map_err(|error| error.to_string()))
}

#[test]
fn names_the_field_that_is_wrong() {
    for (fields, message) in [
        (json!({"hostName": null}), "Missing instanceId"),
        (json!({"hostName": "", "instanceId": "a"}), "Missing hostname"),
        (json!({"ipAddr": " "}), "Missing ip address"),
        (json!({"app": null}), "Missing appName"),
        (json!({"dataCenterInfo": null}), "Missing dataCenterInfo"),
        (json!({"dataCenterInfo": {}}), "Missing dataCenterInfo Name"),
        (json!({"dataCenterInfo": "MyOwn"}), "dataCenterInfo must be an object"),
        (
            json!({"dataCenterInfo": {"name": "Mars"}}),
            "dataCenterInfo.name must be MyOwn, Amazon or Netflix",
        ),
        (json!({"status": "FINE"}), "status must be UP, DOWN, STARTING, OUT_OF_SERVICE or UNKNOWN"),
        (json!({"port": 70000}), "port must be a number from 0 to 65535"),
        (json!({"port": {"$": 80, "@enabled": "yes"}}), "port.@enabled must be true or false"),
        (
            json!({"port": {"value": 80}}),
            r#"port has no number: write it as {"$": 8080, "@enabled": "true"}"#,
        ),
        (
            json!({"leaseInfo": {"durationInSecs": "1m"}}),
            "leaseInfo.durationInSecs must be a whole number, and not too large",
        ),
        (
            json!({"metadata": {"tags": ["a"]}}),
            "metadata.tags must be a string, a number or a boolean",
        ),
    ] {
        read_with(fields, |read| assert_eq!(read.unwrap_err(), message));
    }
}

#[test]
fn reads_every_spelling_of_a_port() {
    let ports = |fields| {
        read_with(fields, |read| {
            let instance = read.unwrap();
            [instance.port, instance.secure_port].map(|port| (port.number, port.enabled))
        })
    };
    assert_eq!(ports(json!({})), [(7001, true), (7002, false)]);
    assert_eq!(ports(json!({"port": 80, "securePort": "443"})), [(80, true), (443, false)]);
    assert_eq!(ports(json!({"securePort": 443}))[1], (443, true));
    let flagged = json!({"port": {"$": "80", "@enabled": false}, "securePort": {"$": 443, "@enabled": "TRUE"}});
    assert_eq!(ports(flagged), [(80, false), (443, true)]);
}

#[test]
fn finds_the_id_where_each_generation_of_client_put_it() {
    let id = |fields| read_with(fields, |read| read.unwrap().id.into_owned());
    assert_eq!(id(json!({"instanceId": ""})), "h1");
    assert_eq!(id(json!({"metadata": {"instanceId": "cart:80"}})), "h1:cart:80");
    assert_eq!(id(json!({"metadata": {"instanceId": "h1:80"}})), "h1:80");
    assert_eq!(
        id(json!({"dataCenterInfo": {"name": "Amazon", "metadata": {"instance-id": "i-1"}}})),
        "i-1"
    );
}

#[test]
fn keeps_metadata_scalars_as_they_were_written() {
    let text = r#"{"hostName":"h","app":"a","ipAddr":"::1","status":"down","dataCenterInfo":{"name":"MyOwn"},
        "metadata":{"@class":"java.util.HashMap","version":1.10,"canary":true,"none":null}}"#;
    let instance = InstanceInfo::read(text, Format::Json).unwrap();
    let expected = [("canary", "true"), ("none", "null"), ("version", "1.10")];
    assert_eq!(instance.metadata, expected.map(|(key, value)| (key.into(), value.into())).into());
    assert_eq!(instance.status, Status::Down);
}

#[test]
fn reads_xml_as_people_and_the_go_client_write_it() {
    let text = "<?xml version=\"1.0\"?>\r\n<!-- cart -->\r\n<instance>\r\n  <instanceId></instanceId><hostName>h1</hostName>
        <app>cart</app><ipAddr>127.0.0.1</ipAddr><overriddenstatus/><port enabled=\"true\"> 80 </port>
        <dataCenterInfo><name>MyOwn</name><metadata><ami-id/></metadata></dataCenterInfo>
        <leaseInfo><durationInSecs>0</durationInSecs></leaseInfo>
        <metadata><git_sha>a&amp;<![CDATA[<b>]]>&#x41;</git_sha><a__b_.002fc/></metadata></instance>";
    let instance = InstanceInfo::read(text, Format::Xml).unwrap();
    assert_eq!(
        (&*instance.id, instance.port.number, instance.details.lease_seconds),
        ("h1", 80, None)
    );
    assert_eq!(
        instance.metadata,
        [("git_sha".into(), "a&<b>A".into()), ("a_b/c".into(), "".into())].into()
    );
}

#[test]
fn refuses_deep_nesting_and_entities() {
    let refusal = |text: String, format| InstanceInfo::read(&text, format).unwrap_err().to_string();
    let too_deep = ReadError::TooDeep.to_string();
    assert!(
        refusal(format!(r#"{{"x":{}{}}}"#, "[".repeat(20_000), "]".repeat(20_000)), Format::Json)
            .contains(&too_deep)
    );
    assert!(
        refusal(format!("{}1{}", r#"{"x":"#.repeat(9_000), "}".repeat(9_000)), Format::Json)
            .contains(&too_deep)
    );
    assert_eq!(refusal("<a>".repeat(20_000), Format::Xml), too_deep);
    assert!(
        refusal(r#"<!DOCTYPE a [<!ENTITY e "x">]><instance>&e;</instance>"#.into(), Format::Xml)
            .contains("DOCTYPE")
    );
}

#[test]
fn leaves_out_only_what_a_format_cannot_carry() {
    read_with(json!({}), |read| {
        let entries = [("", "no key"), ("@class", "x"), ("1:a_$", "bell\u{7}")];
        let instance = InstanceInfo {
            metadata: entries.map(|(k, v)| (k.into(), v.into())).into(),
            ..read.unwrap()
        };
        let json = r#""metadata":{"":"no key","1:a_$":"bell\u0007"}"#;
        let xml = "<metadata><_.0031_.003aa___->bell\u{fffd}</_.0031_.003aa___-><_.0040class>x</_.0040class></metadata>";
        assert!(write(&instance, Format::Json).contains(json));
        assert!(write(&instance, Format::Xml).contains(xml));
    });
}

/// Any text that XML can carry, rich in what needs escaping.
fn text() -> impl Strategy<Value = String> {
    "([<>&\"'_$.:/\\\\ \t\r\n-]|[a-f0-9]|\\PC){0,12}"
        .prop_map(|text| text.replace(['\u{fffe}', '\u{ffff}'], ""))
}

fn name() -> impl Strategy<Value = Cow<'static, str>> {
    (text(), "[a-z0-9]").prop_map(|(text, letter)| (text + &letter).into())
}

fn port() -> impl Strategy<Value = Port> {
    any::<(u16, bool)>().prop_map(|(number, enabled)| Port { number, enabled })
}

prop_compose! {
    fn details()(
        last_dirty in 0..i64::MAX.cast_unsigned(),
        seconds in (1..100_000_u32, 1..100_000_u32),
        texts in proptest::array::uniform4(option::of(text())),
        amazon in option::of(btree_map(name().prop_map(Cow::into_owned), text(), 0..3)),
    ) -> Details {
        let [vip, secure_vip, home_page_url, asg_name] = texts;
        let mut details = Details {
            last_dirty: Some(last_dirty),
            renewal_seconds: Some(seconds.0),
            lease_seconds: Some(seconds.1),
            vip, secure_vip, home_page_url, asg_name,
            ..Details::default()
        };
        if let Some(metadata) = amazon {
            details.set_data_center(DataCenter::Amazon);
            details.amazon_metadata = metadata;
            details.amazon_metadata.insert("instance-id".into(), "i-1".into());
        }
        details
    }
}

prop_compose! {
    fn instance()(
        (id, host, ip) in (name(), name(), name()),
        app in "[A-Z<&\"-]{1,8}",
        (status, overridden) in (select(&Status::EUREKA[..]), select(&Status::EUREKA[..])),
        (port, secure_port) in (port(), port()),
        metadata in btree_map(name(), text().prop_map(Cow::Owned), 0..5),
        details in details(),
    ) -> InstanceInfo<'static> {
        let (app, overridden) = (app.into(), overridden.as_override());
        InstanceInfo { id, host, app, ip, status, overridden, port, secure_port, metadata, details, ..InstanceInfo::default() }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8761), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn reads_back_what_it_writes(instance in instance()) {
        for format in FORMATS {
            let text = write(&instance, format);
            prop_assert_eq!(InstanceInfo::read(&text, format), Ok(instance.clone()), "{}", text);
        }
    }

    #[test]
    fn no_metadata_breaks_a_document(instance in instance(), metadata in any::<BTreeMap<String, String>>(), control in 0..32_u8) {
        let mut instance = instance;
        instance.metadata = metadata.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        instance.metadata.insert(char::from(control).to_string().into(), char::from(control).to_string().into());
        prop_assert!(serde_json::from_str::<Value>(&write(&instance, Format::Json)).is_ok());
        let xml = write(&instance, Format::Xml);
        prop_assert!(!xml.contains(|character| character < ' ' && !matches!(character, '\t' | '\n')));
        prop_assert_eq!(InstanceInfo::read(&xml, Format::Xml).map(|read| read.details), Ok(instance.details));
    }

    #[test]
    fn a_truncated_document_is_refused(instance in instance(), cut in any::<Index>()) {
        for format in FORMATS {
            let text = write(&instance, format);
            let truncated = &text[..text.floor_char_boundary(cut.index(text.len()))];
            prop_assert!(InstanceInfo::read(truncated, format).is_err(), "{}", truncated);
        }
    }

    #[test]
    fn a_damaged_document_is_refused_or_can_be_served(instance in instance(), at in any::<Index>(), damage in text()) {
        for format in FORMATS {
            let mut text = write(&instance, format);
            text.insert_str(text.floor_char_boundary(at.index(text.len())), &damage);
            if let Ok(read) = InstanceInfo::read(&text, format) {
                let served = write(&read, Format::Json);
                prop_assert_eq!(InstanceInfo::read(&served, Format::Json).map(|again| again.id), Ok(read.id));
            }
        }
    }
}
