use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;

fn member(address: &str, port: u16) -> Member {
    let host = match address.parse() {
        Ok(address) => Host::Address(address),
        Err(_) => Host::Name(Name::from_ascii(address).unwrap().into()),
    };
    Member { host, port, weight: 1 }
}

fn look_up(service: &ServiceName) -> Result<Option<Arc<Members>>, Rejection> {
    let many = |count: u32| {
        let address = |index| std::net::Ipv4Addr::from(0x7f00_0001 + index).to_string();
        (0..count).map(|index| member(&address(index), 80)).collect()
    };
    let members = match service.as_str() {
        "stock" | "shop.eu" => vec![
            member("127.0.0.1", 1),
            member("127.0.0.1", 2),
            member("::1", 3),
            member("localhost.", 4),
        ],
        "down" => Vec::new(),
        "starting" => return Err(Rejection::Starting),
        other => match other.parse() {
            Ok(count) => many(count),
            Err(_) => return Ok(None),
        },
    };
    Ok(Some(Arc::new(Members::new(members))))
}

fn query(name: &str, kind: RecordType) -> Message {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    query
}

fn send(query: &Message, transport: Transport) -> (Message, usize) {
    let mut written = Vec::new();
    assert!(respond(&query.to_vec().unwrap(), transport, look_up, &mut written));
    let response = Message::from_vec(&written).unwrap();
    assert_eq!(response.metadata.id, query.metadata.id);
    assert_eq!(response.to_vec().unwrap().len(), written.len(), "bytes follow the last record");
    (response, written.len())
}

fn ask(name: &str, kind: RecordType) -> Message {
    send(&query(name, kind), Transport::Udp).0
}

fn data(records: &[Record]) -> BTreeSet<String> {
    records.iter().map(|record| record.data.to_string()).collect()
}

#[test]
fn addresses_are_given_once_each_under_the_name_as_it_was_written() {
    let response = ask("sToCk.Service.MUSTER.", RecordType::A);
    assert!(response.metadata.authoritative && !response.metadata.recursion_available);
    assert_eq!(response.answers.len(), 1);
    assert_eq!(response.answers[0].to_string(), "sToCk.Service.MUSTER. 5 IN A 127.0.0.1");
    assert_eq!(
        data(&ask("shop.eu.service.muster.", RecordType::AAAA).answers),
        ["::1".into()].into()
    );
}

#[test]
fn srv_targets_resolve() {
    for name in ["stock", "_stock._tcp", "_http._tcp.stock"] {
        let response = ask(&format!("{name}.service.muster."), RecordType::SRV);
        assert_eq!(response.answers.len(), 4);
        assert!(data(&response.answers).contains("0 1 2 7f000001.addr.muster."));
        assert!(data(&response.answers).contains("0 1 4 localhost."));
        assert_eq!(response.additionals.len(), 2);
        assert_eq!(data(&response.additionals), ["127.0.0.1".into(), "::1".into()].into());
        for record in response.additionals {
            let target = ask(&record.name.to_ascii(), record.record_type());
            assert_eq!(target.answers, [record]);
        }
    }
}

#[test]
fn a_negative_answer_says_whether_the_name_exists_and_how_long_it_holds() {
    for (name, kind, code) in [
        ("unknown.service.muster.", RecordType::A, ResponseCode::NXDomain),
        ("stock.muster.", RecordType::A, ResponseCode::NXDomain),
        ("xyz.addr.muster.", RecordType::A, ResponseCode::NXDomain),
        ("down.service.muster.", RecordType::A, ResponseCode::NoError),
        ("3.service.muster.", RecordType::AAAA, ResponseCode::NoError),
        ("stock.service.muster.", RecordType::MX, ResponseCode::NoError),
        ("service.muster.", RecordType::A, ResponseCode::NoError),
        ("_tcp.service.muster.", RecordType::A, ResponseCode::NoError),
        ("_tcp.stock.service.muster.", RecordType::A, ResponseCode::NoError),
    ] {
        let response = ask(name, kind);
        assert_eq!((response.metadata.response_code, response.answers.len()), (code, 0), "{name}");
        assert!(matches!(&response.authorities[0].data, RData::SOA(soa) if soa.minimum == TTL));
    }
}

#[test]
fn what_is_not_known_is_never_denied() {
    for (name, kind, code) in [
        ("starting.service.muster.", RecordType::A, ResponseCode::ServFail),
        ("example.test.", RecordType::A, ResponseCode::Refused),
        ("muster.", RecordType::AXFR, ResponseCode::Refused),
    ] {
        let response = ask(name, kind);
        assert_eq!(response.metadata.response_code, code);
        assert!(!response.metadata.authoritative && response.authorities.is_empty());
    }
}

#[test]
fn what_does_not_fit_a_datagram_is_marked_and_is_whole_over_tcp() {
    let mut query = query("60.service.muster.", RecordType::A);
    let (response, bytes) = send(&query, Transport::Udp);
    assert!(response.metadata.truncation && bytes <= 512 && response.edns.is_none());
    assert_eq!(data(&send(&query, Transport::Tcp).0.answers).len(), 60);
    query.edns.insert(Edns::new()).set_max_payload(4096);
    let (response, _) = send(&query, Transport::Udp);
    assert!(!response.metadata.truncation && response.edns.is_some());
    assert_eq!(response.answers.len(), 60);
    query.edns.as_mut().unwrap().set_version(1);
    assert_eq!(u16::from(send(&query, Transport::Udp).0.metadata.response_code), 16);
}

#[test]
fn additional_records_are_dropped_without_a_mark_and_tcp_is_never_marked() {
    let response = ask("10.service.muster.", RecordType::SRV);
    assert_eq!((response.answers.len(), response.metadata.truncation), (10, false));
    let (response, _) = send(&query("5000.service.muster.", RecordType::A), Transport::Tcp);
    assert!(response.answers.len() > 1000 && !response.metadata.truncation);
}

#[test]
fn every_instance_comes_first_sometimes() {
    fastrand::seed(1);
    let first = |_| ask("40.service.muster.", RecordType::A).answers[0].data.to_string();
    assert_eq!(BTreeSet::from_iter((0..500).map(first)).len(), 40);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_query_gets_a_valid_response_or_none(
        damage in prop::collection::vec((0..38_usize, any::<u8>()), 1..4),
        length in 0..60_usize,
    ) {
        let mut bytes = query("stock.service.muster.", RecordType::SRV).to_vec().unwrap();
        damage.into_iter().for_each(|(index, byte)| bytes[index] = byte);
        bytes.truncate(length);
        let mut written = Vec::new();
        if respond(&bytes, Transport::Udp, look_up, &mut written) {
            prop_assert!(written.len() <= 512 && Message::from_vec(&written).is_ok());
        }
    }
}

#[test]
fn a_truncated_answer_keeps_its_edns_record() {
    for kind in [RecordType::A, RecordType::SRV] {
        let mut query = query("500.service.muster.", kind);
        query.edns.insert(Edns::new()).set_max_payload(1232);
        let (response, bytes) = send(&query, Transport::Udp);
        assert!(response.metadata.truncation && response.edns.is_some() && bytes <= 1232, "{kind}");
    }
}
