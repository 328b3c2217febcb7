use anyhow::Result;
use axum::{
    Router,
    body::Body,
    extract::Path,
    routing::{get, post},
};
use muster_harness::echo::{EchoClient, EchoRequest, Echoer};
use muster_net::{ClientTls, Dialer, Link};
use muster_server_kit::{
    Caller, Grant, HttpError, Overrides, OwnSettings, Running, Server, Settings, read_body,
};
use serde_json::{Value, json};

#[derive(Default, serde::Deserialize, serde::Serialize)]
pub(crate) struct Sample {}

#[derive(clap::Args, serde::Serialize)]
pub(crate) struct Flags {}

impl OwnSettings for Sample {
    const NAME: &str = "muster-sample";
    const PORT: u16 = 0;
    type Flags = Flags;
}

pub(crate) async fn bind(settings: Value) -> Result<Server> {
    let mut overrides = Overrides::default();
    overrides.add_flags(&settings);
    bind_with(&Settings::from_overrides(overrides)?).await
}

pub(crate) async fn bind_with(settings: &Settings<Sample>) -> Result<Server> {
    let mut server = Server::bind(settings).await?;
    let discover = async |caller: Caller, Path(name): Path<String>| {
        caller.require(Grant::Discover, &name).map(|()| caller.name().to_owned())
    };
    let upload =
        async |body: Body| Ok::<_, HttpError>(read_body(body, 16).await?.len().to_string());

    server.http(
        Router::new().route("/services/{name}", get(discover)).route("/upload", post(upload)),
    );
    server.grpc(Echoer::new("sample").server());
    server.health_details("store", || json!({ "commit": "abc" }));
    server.status_page(|caller| maud::html! { p { "Hello, " (caller.name()) } });
    Ok(server)
}

pub(crate) async fn start(settings: Value) -> Result<Running> {
    bind(settings).await?.run()
}

pub(crate) fn link(url: impl ToString, tls: ClientTls) -> Link {
    Link::new(url.to_string().parse().unwrap(), Dialer::new(tls))
}

pub(crate) async fn say(url: impl ToString, tls: ClientTls) -> Result<(), tonic::Code> {
    let reply = EchoClient::new(link(url, tls)).say(EchoRequest::new("hi")).await;
    reply.map(drop).map_err(|status| status.code())
}

pub(crate) fn fetch(server: &Running, path: &str) -> reqwest::RequestBuilder {
    muster_harness::http().get(format!("{}{path}", server.url()))
}

pub(crate) async fn answer(request: reqwest::RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}
