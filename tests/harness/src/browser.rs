//! Headless Chromium, driven through Playwright.

use std::{env, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout, Command},
};

use crate::{PATIENCE, installed};

/// One page in a browser of its own, which closes when this is dropped. Selectors are Playwright's.
#[derive(Debug)]
pub struct Browser {
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Browser {
    /// Starts the `chromium` on the `PATH`.
    pub fn start() -> Result<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let chromium =
            env::split_paths(&path).map(|folder| folder.join("chromium")).find(|it| it.is_file());
        let mut driver = Command::new("node")
            .arg(installed("browser/driver.js")?)
            .arg(chromium.context("`chromium` is not on the PATH: run `tests/interop/install`")?)
            .arg(PATIENCE.as_millis().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run `node`")?;
        let (input, output) = driver.stdin.take().zip(driver.stdout.take()).context("no pipes")?;
        Ok(Self { input, output: BufReader::new(output).lines() })
    }

    /// Calls a method of Playwright's `Page`, given as a list of its name and arguments. An error quotes the page.
    pub async fn call(&mut self, call: Value) -> Result<Value> {
        self.input.write_all(format!("{call}\n").as_bytes()).await?;
        let line = self.output.next_line().await?.context("the browser has ended")?;
        let mut answer: Value = serde_json::from_str(&line)?;
        if let Some(error) = answer["error"].as_str() {
            bail!("{call} failed: {error}");
        }
        Ok(answer["value"].take())
    }

    /// Loads a page.
    pub async fn open(&mut self, url: impl AsRef<str>) -> Result<()> {
        self.call(json!(["goto", url.as_ref()])).await.map(drop)
    }

    /// Clicks the first match, and waits for any page that this loads.
    pub async fn click(&mut self, selector: &str) -> Result<()> {
        self.call(json!(["click", selector])).await?;
        self.call(json!(["waitForLoadState"])).await.map(drop)
    }

    /// Replaces a field's text.
    pub async fn fill(&mut self, selector: &str, text: &str) -> Result<()> {
        self.call(json!(["fill", selector, text])).await.map(drop)
    }

    /// Waits until a visible match holds `text`.
    pub async fn sees(&mut self, selector: &str, text: &str) -> Result<()> {
        let selector = format!("{selector}:visible:has-text({})", json!(text));
        self.call(json!(["waitForSelector", selector])).await.map(drop)
    }

    /// Waits until nothing visible matches.
    pub async fn misses(&mut self, selector: &str) -> Result<()> {
        self.call(json!(["waitForSelector", selector, { "state": "hidden" }])).await.map(drop)
    }

    /// The value of a JavaScript expression in the page.
    pub async fn evaluate(&mut self, expression: &str) -> Result<Value> {
        self.call(json!(["evaluate", expression])).await
    }

    /// Fails if the console has shown an error since the last check, other than one that contains any of `expected`.
    pub async fn check_console(&mut self, expected: &[&str]) -> Result<()> {
        let mut errors: Vec<String> =
            serde_json::from_value(self.call(json!(["takeErrors"])).await?)?;
        errors.retain(|error| !expected.iter().any(|text| error.contains(text)));
        ensure!(errors.is_empty(), "the console shows errors: {errors:#?}");
        Ok(())
    }
}
