//! `muster config encrypt`: has the server encrypt a value. It is never an argument, so no shell history records it.

use muster_sdk::http::Method;
use serde_json::json;

use crate::operate::{
    failure::{Exit, Outcome},
    input,
    output::Output,
    remote::ConfigFlags,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Use this key of the server's key store
    #[arg(long, value_name = "NAME", value_parser = alias)]
    alias: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ConfigFlags,
}

fn alias(text: &str) -> Result<String, &'static str> {
    if text.contains(['{', '}']) { Err("it must hold no braces") } else { Ok(text.into()) }
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let server = self.server.open()?;
        let key = self.alias.map(|alias| format!("{{key:{alias}}}")).unwrap_or_default();
        // `{plain}` keeps a value that starts with braces from being read as a choice of key.
        let body = format!("{key}{{plain}}{}", input::new_secret("value")?);
        let sent = server.fetch(Method::POST, "/encrypt", |request| {
            request.header("content-type", "text/plain").body(body.clone())
        });
        let answer = sent.await?;
        let value = match answer.status {
            200 => format!("{{cipher}}{}", String::from_utf8_lossy(&answer.body)),
            404 | 405 => {
                return Err(Exit::NotFound.because(answer.error_message()).hint(
                    "The server needs a key, and the URL must include any prefix that it has.",
                ));
            }
            400 | 413 => return Err(Exit::Usage.because(answer.error_message())),
            _ => return Err(Exit::Other.because(answer.error_message())),
        };
        self.output.show(&json!({ "value": value }), |screen| screen.line(&value))?;
        Ok(Exit::Done)
    }
}
