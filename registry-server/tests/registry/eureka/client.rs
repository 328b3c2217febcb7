//! A plain client for the Eureka API.

use anyhow::{Result, ensure};
use muster_harness::{Launch, Server, http, json_of};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

pub(super) async fn start() -> Result<(Server, Eureka)> {
    start_with(Launch::muster("muster-registry")?).await
}

pub(super) async fn start_with(launch: Launch) -> Result<(Server, Eureka)> {
    let server = launch.start().await?;
    let eureka = Eureka::at(&server.url());
    Ok((server, eureka))
}

/// An instance as Spring registers it, with some fields replaced.
pub(super) fn instance(app: &str, id: &str, fields: Value) -> Value {
    let mut instance = json!({
        "instanceId": id, "app": app.to_uppercase(), "hostName": "localhost", "ipAddr": "127.0.0.1", "status": "UP",
        "port": {"$": 8080, "@enabled": "true"}, "securePort": {"$": 443, "@enabled": "false"},
        "dataCenterInfo": {"@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo", "name": "MyOwn"},
        "vipAddress": app, "secureVipAddress": app, "lastDirtyTimestamp": 1000,
    });
    for (name, value) in fields.as_object().into_iter().flatten() {
        instance[name] = value.clone();
    }
    instance
}

/// The instances of an `applications` document, in order.
pub(super) fn instances(document: &Value) -> Vec<&Value> {
    let applications = document["applications"]["application"].as_array().expect("always an array");
    applications
        .iter()
        .flat_map(|application| application["instance"].as_array().expect("always an array"))
        .collect()
}

/// The ids of an `applications` document, and its hash.
pub(super) fn summary(document: &Value) -> String {
    let ids: Vec<_> =
        instances(document).iter().filter_map(|instance| instance["instanceId"].as_str()).collect();
    format!(
        "{} #{}",
        ids.join(" "),
        document["applications"]["apps__hashcode"].as_str().unwrap_or("?")
    )
}

#[derive(Clone)]
pub(super) struct Eureka {
    url: String,
    http: Client,
    user: Option<&'static str>,
}

impl Eureka {
    pub(super) fn at(server_url: &str) -> Self {
        Self { url: format!("{server_url}/eureka/"), http: http(), user: None }
    }

    /// Calls as a user whose password is `secret`.
    pub(super) fn as_user(&self, user: &'static str) -> Self {
        Self { user: Some(user), ..self.clone() }
    }

    /// Begins a request such as `PUT apps/CART/a`.
    pub(super) fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        let request = self.http.request(
            Method::from_bytes(method.as_bytes()).expect("a method"),
            self.url.clone() + path,
        );
        match self.user {
            Some(user) => request.basic_auth(user, Some("secret")),
            None => request,
        }
    }

    pub(super) async fn status(&self, line: &str) -> Result<u16> {
        Ok(answer(self.request(line)).await?.0)
    }

    pub(super) async fn ok(&self, line: &str) -> Result<()> {
        let answer = answer(self.request(line)).await?;
        ensure!(answer == (200, String::new()), "{line} was answered {answer:?}");
        Ok(())
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        json_of(self.request(&format!("GET {path}"))).await
    }

    pub(super) async fn summary(&self, path: &str) -> Result<String> {
        Ok(summary(&self.get(path).await?))
    }

    /// One instance, by `APP/id`.
    pub(super) async fn instance(&self, key: &str) -> Result<Value> {
        Ok(self.get(&format!("apps/{key}")).await?["instance"].take())
    }

    pub(super) async fn try_register(
        &self,
        app: &str,
        id: &str,
        fields: Value,
    ) -> Result<(u16, String)> {
        answer(
            self.request(&format!("POST apps/{app}"))
                .json(&json!({"instance": instance(app, id, fields)})),
        )
        .await
    }

    pub(super) async fn register(&self, app: &str, id: &str, fields: Value) -> Result<()> {
        let answer = self.try_register(app, id, fields).await?;
        ensure!(answer == (204, String::new()), "registering {app}/{id} was answered {answer:?}");
        Ok(())
    }
}

/// Sends a request, and returns the reply's status and body.
pub(super) async fn answer(request: RequestBuilder) -> Result<(u16, String)> {
    let response = request.send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}
