use std::collections::BTreeSet;

use muster_sdk::balance::Rule;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::world::*;

#[tokio::test(start_paused = true)]
async fn a_connection_goes_to_the_first_instance_that_accepts() {
    let world = World::new().await;
    let client = world.muster.tcp("stock").balance(|b| b.rule(Rule::custom(|_, _| 0))).client();
    let _dead = [world.list(), world.list()];
    assert_eq!(client.connect().await.unwrap_err().attempts().len(), 2);

    let mut accepted = world.listen();
    let mut connection = client.connect().await.unwrap();
    connection.write_u32(7).await.unwrap();
    let mut served = accepted.recv().await.unwrap();
    let doubled = served.read_u32().await.unwrap() * 2;
    served.write_u32(doubled).await.unwrap();
    assert_eq!(
        (connection.read_u32().await.unwrap(), connection.instance().address.port()),
        (14, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn open_connections_are_an_instances_load() {
    let world = World::new().await;
    let _listeners = [world.listen(), world.listen()];
    let least_busy = Rule::custom(|all, _| usize::from(all[1].in_flight() < all[0].in_flight()));
    let client = world.muster.tcp("stock").balance(|b| b.rule(least_busy)).client();
    let (first, second) = (client.connect().await.unwrap(), client.connect().await.unwrap());
    assert_ne!(first.instance(), second.instance());
    let freed = second.instance().clone();
    drop(second);
    assert_eq!(*client.connect().await.unwrap().instance(), freed);
}

#[tokio::test(start_paused = true)]
async fn a_key_always_connects_to_the_same_instance() {
    let world = World::new().await;
    let _listeners = [world.listen(), world.listen(), world.listen()];
    let client = world.muster.tcp("stock").balance(|b| b.rule(Rule::ConsistentHash)).client();
    let port_of = async |key: u8| client.connect_by([key]).await.unwrap().instance().address.port();
    let mut ports = BTreeSet::new();
    for key in 0..50 {
        let port = port_of(key).await;
        assert_eq!(port_of(key).await, port);
        ports.insert(port);
    }
    assert_eq!(ports.len(), 3);
}
