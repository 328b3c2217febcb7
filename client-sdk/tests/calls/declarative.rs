//! `#[http_client]`. Its compile errors are in `macros/tests/ui/http_client`.

use axum::{Json, Router, routing::any};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use muster_sdk::{CallError, http::Response, http_client};
use serde::{Deserialize, Serialize};

use crate::world::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    line: String,
    headers: Vec<String>,
    body: String,
}

#[derive(Serialize)]
struct Page {
    offset: u32,
    limit: Option<u32>,
}

#[http_client(path = "/shops/{shop}/")]
trait Catalog {
    #[get("/items/{id}")]
    async fn item(
        &self,
        #[hash_key] shop: &str,
        #[path("id")] request: u64,
    ) -> Result<Seen, CallError>;

    #[get("/items?v=2")]
    async fn search(
        &self,
        shop: u8,
        #[query] r#type: Option<&str>,
        #[query("tag")] tags: &[&str],
        #[query(flatten)] page: &Page,
        #[header] x_tenant: u32,
        #[header("x-trial")] trial: Option<bool>,
    ) -> anyhow::Result<Seen>;

    #[post("/items", idempotent)]
    #[header("x-fixed", "yes")]
    async fn add<T: Serialize>(&self, shop: u8, #[body] item: &T) -> Result<Seen, tonic::Status>;

    #[put("/page")]
    async fn submit(&self, shop: u8, #[body(form)] page: Page) -> Result<Seen, CallError>;

    #[patch("/image")]
    async fn upload(
        &self,
        shop: u8,
        #[body(bytes)] image: Vec<u8>,
        #[header] content_type: &str,
    ) -> Result<Seen, CallError>;

    async fn first_item(&self, shop: &str) -> Result<Seen, CallError> {
        self.item(shop, 1).await
    }
}

#[http_client]
trait Readers {
    #[get("/{status}")]
    async fn nothing(&self, status: u16) -> Result<(), CallError>;
    #[get("/{status}")]
    async fn text(&self, status: u16) -> Result<String, CallError>;
    #[get("/{status}")]
    async fn bytes(&self, status: u16) -> Result<Option<Bytes>, CallError>;
    #[get("/{status}")]
    async fn number(&self, status: u16) -> Result<Option<u32>, CallError>;
    #[delete("/{status}", streaming)]
    async fn raw(&self, status: u16) -> Result<Response, CallError>;
}

fn seen(line: &str, headers: &[&str], body: &str) -> Seen {
    Seen {
        line: line.into(),
        headers: headers.iter().map(|&it| it.into()).collect(),
        body: body.into(),
    }
}

#[tokio::test(start_paused = true)]
async fn each_argument_reaches_its_place() {
    let world = World::new().await;
    let report = any(async |method: Method, uri: Uri, headers: HeaderMap, body: String| {
        assert_eq!(headers["accept"], "application/json");
        let chosen = headers
            .iter()
            .filter(|(name, _)| name.as_str().starts_with("x-") || *name == "content-type");
        let headers =
            chosen.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
        Json(Seen { line: format!("{method} {uri}"), headers, body })
    });
    let _backend = world.serve(Router::new().fallback(report));
    let catalog = CatalogClient::new(world.http().client());
    let page = Page { offset: 5, limit: None };

    assert_eq!(catalog.first_item("a/b").await.unwrap(), seen("GET /shops/a%2Fb/items/1", &[], ""));
    assert_eq!(
        catalog.search(1, Some("a b"), &["x", "y"], &page, 7, None).await.unwrap(),
        seen("GET /shops/1/items?v=2&type=a+b&tag=x&tag=y&offset=5", &["x-tenant: 7"], "")
    );
    assert_eq!(
        catalog.add(1, &[1, 2]).await.unwrap(),
        seen("POST /shops/1/items", &["x-fixed: yes", "content-type: application/json"], "[1,2]")
    );
    assert_eq!(
        catalog.submit(1, page).await.unwrap(),
        seen("PUT /shops/1/page", &["content-type: application/x-www-form-urlencoded"], "offset=5")
    );
    assert_eq!(
        catalog.upload(1, b"GIF".into(), "image/gif").await.unwrap(),
        seen("PATCH /shops/1/image", &["content-type: image/gif"], "GIF")
    );
}

#[tokio::test(start_paused = true)]
async fn the_return_type_decides_how_the_response_is_read() {
    let world = World::new().await;
    let answer = any(async |uri: Uri| (uri.path()[1..].parse::<StatusCode>().unwrap(), "42"));
    let _backend = world.serve(Router::new().fallback(answer));
    // Code that knows only the trait can still be spawned.
    async fn check(readers: impl Readers) {
        readers.nothing(200).await.unwrap();
        assert_eq!(readers.nothing(404).await.unwrap_err().status(), Some(StatusCode::NOT_FOUND));
        assert_eq!(readers.text(200).await.unwrap(), "42");
        assert_eq!(readers.bytes(200).await.unwrap().unwrap(), "42");
        assert_eq!(readers.bytes(404).await.unwrap(), None);
        assert_eq!(readers.number(200).await.unwrap(), Some(42));
        assert_eq!(readers.number(204).await.unwrap(), None);
        assert_eq!(readers.number(404).await.unwrap(), None);
        assert_eq!(readers.number(409).await.unwrap_err().status(), Some(StatusCode::CONFLICT));
        assert_eq!(readers.raw(500).await.unwrap().status(), 500);
    }
    fn spawn(readers: impl Readers + Send + Sync + 'static) -> tokio::task::JoinHandle<()> {
        tokio::spawn(check(readers))
    }
    spawn(ReadersClient::new(world.http().client())).await.unwrap();
}
