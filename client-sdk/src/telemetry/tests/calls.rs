//! The spans of a real call.

use muster_net::{Address, Dialer, MemoryNetwork};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::{Muster, balance::Rule, discovery::Roster, telemetry::Value};

#[tokio::test(start_paused = true)]
async fn each_attempt_has_a_span_which_its_request_names_and_which_lasts_as_long_as_the_body() {
    let [dead, live] = [1, 2].map(|port| Address::new("127.0.0.1", port, false));
    let network = MemoryNetwork::default();
    let mut connections = network.listen(live.clone());
    let roster = Roster::fixed([dead, live]);
    let muster = Muster::builder("orders").discovery(move |_: &str| roster.clone());
    let muster = muster.dialer(Dialer::in_memory(network)).without_config_server().connect();
    let client = muster.await.unwrap().http("stock").balance(|b| b.rule(Rule::custom(|_, _| 0)));

    let installed = Installed::new(&[]);
    let inbound = receive(&header_map(&[("traceparent", &format!("00-{TRACE}-{SPAN}-01"))]));
    installed.spans();
    let server = async {
        let (mut pipe, mut request) = (connections.recv().await.unwrap(), Vec::with_capacity(1000));
        pipe.read_buf(&mut request).await.unwrap();
        pipe.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").await.unwrap();
        String::from_utf8(request).unwrap()
    };
    let (response, request) = tokio::join!(inbound.scope(client.client().post("/").send()), server);
    let [refused] = &installed.spans()[..] else { panic!("only the first attempt is over") };
    response.unwrap().text().await.unwrap();
    let [served, call] = &installed.spans()[..] else { panic!("the call is over") };

    assert_eq!((&*call.name, &call.error), ("POST stock", &None));
    assert_eq!([refused.parent, served.parent], [Some(call.trace.span); 2]);
    assert_eq!(refused.error.as_deref(), Some("cannot connect: connection refused"));
    assert!(served.attributes.contains(&("server.port", Value::Integer(2))));
    assert!(
        request.contains(&format!("traceparent: 00-{TRACE}-{}-01", served.trace.span)),
        "{request}"
    );
}
