//! What two replies must share to count as the same.
//!
//! That is the status and, for a success, the media type and every byte of the body, except for the
//! layout of JSON, the part of a source's name where Spring shows the path of its clone, and the
//! origin of an empty `.properties` value, which Spring puts on the next line. The order of
//! the keys in a secret from Vault does not count either.

use anyhow::Result;
use reqwest::{Response, StatusCode, header::CONTENT_TYPE};
use serde_json::Value;

const CONTEXT_LINES: usize = 3;

#[derive(Debug)]
pub(super) struct Reply {
    pub(super) status: StatusCode,
    media_type: String,
    /// Bytes that are not ASCII are escaped, unless the body is JSON.
    pub(super) body: String,
}

impl Reply {
    pub(super) async fn read(response: Response) -> Result<Self> {
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE).map_or(Ok(""), |it| it.to_str())?;
        let media_type = content_type.split(';').next().unwrap_or_default().to_owned();
        let bytes = response.bytes().await?;
        let body = if media_type.ends_with("json") {
            format!("{:#}", without_listed_differences(serde_json::from_slice(&bytes)?))
        } else {
            let lines = bytes.split(|byte| *byte == b'\n').map(|it| it.escape_ascii().to_string());
            lines.collect::<Vec<_>>().join("\n")
        };
        Ok(Self { status, media_type, body })
    }

    pub(super) fn sorted(self) -> Self {
        let mut lines = Vec::from_iter(self.body.lines().map(|line| line.trim_end_matches(',')));
        lines.sort_unstable();
        Self { body: lines.join("\n"), ..self }
    }

    /// How `muster` differs from this reply of Spring's, from the first line that does.
    pub(super) fn difference_from(&self, muster: &Self) -> Option<String> {
        let same_content = (&self.media_type, &self.body) == (&muster.media_type, &muster.body);
        if self.status == muster.status && (same_content || !self.status.is_success()) {
            return None;
        }
        let shared = self.body.lines().zip(muster.body.lines()).take_while(|(a, b)| a == b).count();
        let excerpt = |reply: &Self| {
            let lines = reply.body.lines().skip(shared.saturating_sub(CONTEXT_LINES));
            let lines: Vec<_> = lines.take(CONTEXT_LINES * 2 + 1).collect();
            format!("{} {}\n    {}", reply.status, reply.media_type, lines.join("\n    "))
        };
        Some(format!("  Spring: {}\n  Muster: {}", excerpt(self), excerpt(muster)))
    }
}

fn without_listed_differences(mut reply: Value) -> Value {
    let sources = reply.get_mut("propertySources").and_then(Value::as_array_mut);
    for source in sources.into_iter().flatten() {
        let name = without_clone_path(source["name"].as_str().unwrap_or_default());
        if name.contains(".properties") {
            let values = source["source"].as_object_mut().into_iter().flatten();
            for (_, empty) in values.filter(|(_, value)| value["value"] == "") {
                empty["origin"] = Value::Null;
            }
        }
        if name.starts_with("vault:") {
            source["source"].sort_all_objects();
        }
        source["name"] = name.into();
    }
    reply
}

/// Cuts the name of one document among several down to its file's name and its number.
fn without_clone_path(name: &str) -> String {
    let Some((place, number)) = name.split_once(" (document #") else { return name.into() };
    let path = place.split("' via location").next().unwrap_or(place);
    let file = path.trim_end_matches(']').rsplit('/').next().unwrap_or(path);
    format!("{file} (document #{number}")
}
