//! A typed HTTP client from a trait. The example serves the catalog itself, and also lists an instance that is down.
//!
//! ```text
//! cargo run -p muster-sdk --example declarative_client
//! ```

use axum::{
    Json, Router,
    routing::{get, post},
};
use muster_sdk::{CallError, discovery::Roster, http::HttpClient, http_client, net::Address};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Item {
    name: String,
    cents: u32,
}

#[http_client]
trait Catalog {
    #[get("/items/{id}")]
    async fn item(&self, id: u64) -> Result<Option<Item>, CallError>;

    #[post("/quotes", idempotent)]
    async fn quote(
        &self,
        #[body] items: &[Item],
        #[header] x_tenant: &str,
    ) -> Result<u32, CallError>;
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let instances = Roster::fixed([serve_catalog().await?, Address::new("127.0.0.1", 0, false)]);
    // With a registry, this is `muster.http("catalog").client()`.
    let catalog = CatalogClient::new(HttpClient::builder("catalog", instances).client());

    let found = [catalog.item(1).await?, catalog.item(2).await?];
    println!("{found:?}");
    let basket: Vec<_> = found.into_iter().flatten().collect();
    println!("the basket costs {} cents", catalog.quote(&basket, "acme").await?);
    Ok(())
}

async fn serve_catalog() -> anyhow::Result<Address> {
    let total =
        async |Json(items): Json<Vec<Item>>| Json(items.iter().map(|item| item.cents).sum::<u32>());
    let routes = Router::new()
        .route("/items/1", get(Json(Item { name: "tea".into(), cents: 350 })))
        .route("/quotes", post(total));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.into();
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(address)
}
