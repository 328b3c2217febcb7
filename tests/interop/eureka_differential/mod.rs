//! Sends the same requests to the real Eureka server and to Muster, and compares the replies.
//!
//! They must be the same, except for the differences that `docs/eureka.md` lists by name.

mod reply;
mod script;

use anyhow::{Result, ensure};
use muster_harness::spring::{Jvm, eureka_server};
use muster_harness::{Launch, Server};
use serde_json::Value;

const MANUAL: &str = include_str!("../../../docs/eureka.md");

/// One request, and how its replies should compare.
#[derive(Clone, Debug, Default)]
struct Step {
    /// Such as `PUT apps/CART/a`.
    line: String,
    headers: Vec<(&'static str, &'static str)>,
    body: String,
    with_error_text: bool,
    /// The name of a deliberate difference, and some text that only Muster's reply has.
    difference: Option<(&'static str, &'static str)>,
}

fn send(line: impl Into<String>) -> Step {
    Step { line: line.into(), ..Step::default() }
}

impl Step {
    fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    fn in_json(self) -> Self {
        self.header("accept", "application/json")
    }

    fn body(self, content_type: &'static str, body: impl Into<String>) -> Self {
        Self { body: body.into(), ..self }.header("content-type", content_type)
    }

    fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string()).in_json()
    }

    fn with_error_text(self) -> Self {
        Self { with_error_text: true, ..self }
    }

    fn differs(self, name: &'static str, only_in_ours: &'static str) -> Self {
        Self { difference: Some((name, only_in_ours)), ..self }
    }

    async fn reply_of(&self, server: &Server) -> Result<String> {
        let (method, path) = self.line.split_once(' ').expect("a method and a path");
        let request =
            server.request(method.parse()?, &format!("/eureka/{path}")).body(self.body.clone());
        let request = self
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value));
        reply::describe(request.send().await?, self.with_error_text).await
    }

    fn fault(&self, theirs: &str, ours: &str) -> Option<String> {
        let fault = match self.difference {
            None if theirs == ours => return None,
            None => "the replies differ".into(),
            Some((name, _)) if !MANUAL.contains(&format!("| {name} |")) => {
                format!("the manual does not list {name:?}")
            }
            Some((_, text)) if ours.contains(text) && !theirs.contains(text) => return None,
            Some((_, text)) => format!("only Muster's reply should have {text:?}"),
        };
        let shared = theirs.lines().zip(ours.lines()).take_while(|(a, b)| a == b).count();
        let excerpt = |reply: &str| {
            reply.lines().skip(shared.saturating_sub(1)).take(5).collect::<Vec<_>>().join("\n")
        };
        Some(format!(
            "{} {:?}: {fault}\n-- Eureka\n{}\n-- Muster\n{}\n",
            self.line,
            self.headers,
            excerpt(theirs),
            excerpt(ours)
        ))
    }
}

#[tokio::test]
async fn muster_answers_as_eureka_does() -> Result<()> {
    // Without its 30 s cache, so that its reads can be compared at all.
    let real =
        eureka_server(Jvm::QuickStart)?.arg("--eureka.server.use-read-only-response-cache=false");
    let (real, muster) =
        tokio::try_join!(real.start(), Launch::muster("muster-registry")?.start())?;
    real.logged("Started Eureka Server").await?;

    let mut faults = Vec::new();
    let steps = script::steps();
    for step in &steps {
        let (theirs, ours) = tokio::try_join!(step.reply_of(&real), step.reply_of(&muster))?;
        faults.extend(step.fault(&theirs, &ours));
    }
    ensure!(
        faults.is_empty(),
        "{} of {} steps failed:\n{}",
        faults.len(),
        steps.len(),
        faults.join("\n")
    );
    Ok(())
}
