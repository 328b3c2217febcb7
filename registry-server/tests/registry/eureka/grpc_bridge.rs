//! An instance that registered on one edge can be called from the other.

use anyhow::Result;
use muster_proto::registry::registry_client::RegistryClient;
use muster_proto::registry::{
    EditRequest, GetServiceRequest, Instance, InstanceKey, RegisterRequest, Status,
};
use serde_json::json;

use super::client::{instances, start};

#[tokio::test]
async fn a_grpc_instance_is_listed_as_spring_expects() -> Result<()> {
    let (server, eureka) = start().await?;
    let mut grpc =
        RegistryClient::new(tonic::transport::Endpoint::new(server.url())?.connect().await?);
    let instance = Instance {
        service: "Orders".into(),
        id: "o1".into(),
        host: "localhost".into(),
        secure_port: 8443,
        zone: "z1".into(),
        weight: Some(3),
        version: "1.10".into(),
        ..Instance::default()
    };
    grpc.register(RegisterRequest { instance: Some(instance), ..RegisterRequest::default() })
        .await?;

    let listed = eureka.get("svips/orders").await?;
    let listed = instances(&listed)[0];
    assert_eq!(
        json!([listed["app"], listed["vipAddress"], listed["ipAddr"]]),
        json!(["ORDERS", "orders", "localhost"])
    );
    assert_eq!(listed["port"]["@enabled"], "false");
    assert_eq!(listed["securePort"], json!({"$": 8443, "@enabled": "true"}));
    assert_eq!(listed["metadata"], json!({"zone": "z1", "weight": "3", "version": "1.10"}));

    let key = Some(InstanceKey { service: "orders".into(), id: "o1".into() });
    grpc.edit(EditRequest { key, status: Some(Status::Draining.into()), ..EditRequest::default() })
        .await?;
    assert_eq!(eureka.summary("apps").await?, "o1 #OUT_OF_SERVICE_1_");
    assert_eq!(eureka.instance("ORDERS/o1").await?["status"], "OUT_OF_SERVICE");
    Ok(())
}

#[tokio::test]
async fn a_spring_instance_is_listed_as_the_sdk_expects() -> Result<()> {
    let (server, eureka) = start().await?;
    let mut grpc =
        RegistryClient::new(tonic::transport::Endpoint::new(server.url())?.connect().await?);
    let mut listed = async || {
        let mut reply = grpc
            .get_service(GetServiceRequest { service: "cart".into(), polling: false })
            .await?
            .into_inner();
        anyhow::Ok(reply.listings.remove(0).instance.unwrap_or_default())
    };
    eureka
        .register("cart", "a", json!({"metadata": {"zone": "z1", "weight": "5", "version": "2"}}))
        .await?;
    let instance = listed().await?;
    assert_eq!((&*instance.host, instance.port, instance.secure_port), ("localhost", 8080, 0));
    assert_eq!((&*instance.zone, instance.weight, &*instance.version), ("z1", Some(5), "2"));

    let on_amazon = json!({"name": "Amazon", "metadata": {"availability-zone": "eu-1a"}});
    eureka
        .register(
            "cart",
            "a",
            json!({"securePort": {"$": 8443, "@enabled": true}, "dataCenterInfo": on_amazon}),
        )
        .await?;
    eureka.ok("PUT apps/CART/a/metadata?weight=9").await?;
    let instance = listed().await?;
    assert_eq!((instance.secure_port, &*instance.zone, instance.weight), (8443, "eu-1a", Some(9)));
    assert_eq!(eureka.instance("CART/a").await?["metadata"], json!({"weight": "9"}));
    Ok(())
}
