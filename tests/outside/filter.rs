//! Filters and a predicate that the gateway does not have, named in a route file beside its own.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Result;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use muster_gateway::{
    Cached, Exchange, Factories, Filter, Flow, Next, Refusal, RequestHead, Settings, on_request,
};
use muster_harness::mirror::{self, Backend};
use muster_server_kit::Running;
use serde::Deserialize;
use tempfile::TempDir;

#[derive(Clone)]
struct User(String);

/// Finds the user of a key, after a wait that stands for asking another service.
#[derive(Deserialize)]
struct ApiKey {
    header: String,
}

impl Filter for ApiKey {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        let Some(key) = exchange.headers.remove(&self.header) else {
            return Ok(Flow::Respond((StatusCode::UNAUTHORIZED, "no key").into_response()));
        };
        Ok(Flow::Await(Box::pin(async move {
            tokio::task::yield_now().await;
            let name = key.to_str().ok().and_then(|key| key.strip_prefix("key-of-"));
            let name = name.ok_or(Refusal::Status(StatusCode::FORBIDDEN))?;
            exchange.extensions.insert(User(name.to_owned()));
            next.run(exchange).await
        })))
    }
}

/// Numbers the responses of all the routes that give it one name.
struct Count(Cached<String, AtomicU32>);

impl Filter for Count {
    fn request(&self, exchange: &mut Exchange, next: Next<'_>) -> Result<Flow<'_>, Refusal> {
        let count = self.0.get(next.resources(), |_| AtomicU32::new(1));
        exchange.extensions.insert(count.fetch_add(1, Relaxed));
        Ok(Flow::Continue)
    }

    fn response(&self, exchange: &Exchange, response: &mut Response) -> Result<(), Refusal> {
        let number: u32 = *exchange.extensions.get().unwrap();
        response.headers_mut().insert("x-number", number.into());
        Ok(())
    }
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn start(folder: &TempDir, routes: &str) -> Result<Running> {
    let factories = Factories::default()
        .filter("ApiKey", |arguments| arguments.bind::<ApiKey>(&["header"]))
        .filter("Count", |arguments| {
            Ok(Count(Cached::new(arguments.bind::<Named>(&["name"])?.name)))
        })
        .filter("UserPath", |_| {
            Ok(on_request(|exchange| {
                let User(name) = exchange.extensions.get().ok_or(Refusal::NoRoute)?;
                let path = format!("/users/{name}/{}", exchange.variable("page").unwrap());
                exchange.set_path(&path)
            }))
        })
        .predicate("User", |arguments| {
            let Named { name } = arguments.bind(&["name"])?;
            Ok(move |request: &RequestHead<'_>| {
                request.extensions.get().is_some_and(|User(user)| *user == name)
            })
        });
    let file = folder.path().join("routes.yml");
    std::fs::write(&file, routes)?;
    let mut settings = Settings::default();
    settings.server.listen = Some("127.0.0.1:0".to_owned());
    settings.own.routes = Some(file);
    muster_gateway::start_with(settings, factories).await
}

#[tokio::test]
async fn a_route_file_uses_a_programs_own_filters_and_predicate() -> Result<()> {
    let (folder, backend) = (TempDir::new()?, Backend::mirror().await?);
    let routes = "
spring.cloud.gateway.routes:
- uri: BACKEND
  predicates: ['Path=/me/{page}']
  filters: [Count=all, ApiKey=X-Key, UserPath, PrefixPath=/v1]
- uri: forward:/inner
  predicates: [Path=/admin]
  filters: [{name: ApiKey, args: {header: X-Admin-Key}}]
- uri: no://op
  predicates: [Path=/inner, User=root]
  filters: [Count=all, 'FixedReply=200, welcome']";
    let gateway = start(&folder, &routes.replace("BACKEND", &backend.url())).await?;
    let script = "
        GET /me/orders?a=1 | x-key: key-of-ann => sent GET /v1/users/ann/orders?a=1 | !> x-key | < x-number: 1
        GET /me/orders => status 401 | no key | < x-number: 2
        GET /admin | x-admin-key: key-of-root => status 200 | welcome | < x-number: 3
        GET /admin | x-admin-key: key-of-ann => status 404
        GET /inner => status 404
        GET /me/orders | x-key: wrong => status 403 | !sent | !< x-number
        GET /me/orders | x-key: key-of-.. => status 400 | !sent";
    mirror::check(gateway.local_addr(), script).await?;
    gateway.stop().await
}

#[tokio::test]
async fn a_mistake_in_their_use_names_the_route_and_the_cause() -> Result<()> {
    let folder = TempDir::new()?;
    for (filter, expected) in [
        (
            "ApiKeys=X-Key",
            "route `shop`: filter `ApiKeys`: there is none of that name (did you mean ApiKey?)",
        ),
        (
            "{name: Count, args: {name: a, by: 2}}",
            "route `shop`: filter `Count`: there is no argument `by`",
        ),
    ] {
        let route =
            format!("{{id: shop, uri: 'no://op', predicates: [Path=/**], filters: [{filter}]}}");
        let error = start(&folder, &format!("spring.cloud.gateway.routes: [{route}]")).await.err();
        let message = format!("{:#}", error.expect("the routes are refused"));
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}
