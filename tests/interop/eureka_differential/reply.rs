//! A reply in a form in which two servers' can be compared.

use anyhow::{Context, Result};
use quick_xml::events::Event;
use serde_json::Value;

/// Each server sets these from its own clock. Whether they are set, and their type, still count.
const CLOCK_FIELDS: [&str; 4] =
    ["registrationTimestamp", "lastRenewalTimestamp", "serviceUpTimestamp", "lastUpdatedTimestamp"];

/// Eureka keeps the children of these in hash maps. The order of all others counts.
const UNORDERED: [&str; 4] = ["applications", "application", "instance[]", "metadata"];

/// Describes a reply by its status, and a document by its type and one line for each value.
pub(super) async fn describe(response: reqwest::Response, with_error_text: bool) -> Result<String> {
    let status = response.status();
    let content_type =
        response.headers().get("content-type").map(|value| value.to_str()).transpose()?;
    let content_type = content_type.unwrap_or_default().to_owned();
    let body = response.text().await?;
    if body.is_empty() || !(status.is_success() || status == 409) {
        let text = if body.is_empty() { "(no body)" } else { &body };
        return Ok(format!(
            "{status} {}",
            if with_error_text || status.is_success() { text } else { "" }
        ));
    }
    let root = if body.starts_with('<') {
        from_xml(&body)?
    } else {
        from_json("", &serde_json::from_str(&body)?)
    };
    Ok(format!("{status} {content_type}\n{}", root.lines()))
}

#[derive(Default)]
struct Node {
    name: String,
    text: String,
    children: Vec<Node>,
}

impl Node {
    fn lines(&self) -> String {
        let name = self.name.trim_end_matches("[]");
        let mut children: Vec<_> = self.children.iter().map(Self::lines).collect();
        if UNORDERED.contains(&name) || UNORDERED.contains(&&*self.name) {
            children.sort();
        }
        let mut text = self.text.trim().to_owned();
        let is_counter = name == "versions__delta" && !text.contains('-');
        // A listed difference that every delta with a removal would show.
        let is_eviction = name == "evictionTimestamp";
        if is_counter || is_eviction || (CLOCK_FIELDS.contains(&name) && text != "0") {
            text = text.replace(char::is_numeric, "") + "(a number)";
        }
        let children: String = children
            .iter()
            .flat_map(|child| child.lines())
            .map(|line| format!("  {line}\n"))
            .collect();
        format!("{}: {text}\n{children}", self.name)
    }
}

fn from_json(name: &str, value: &Value) -> Node {
    let (name, text, children) = match value {
        Value::Object(fields) => {
            (name.into(), String::new(), fields.iter().map(|(k, v)| from_json(k, v)).collect())
        }
        Value::Array(items) => (
            format!("{name}[]"),
            String::new(),
            items.iter().map(|it| from_json("-", it)).collect(),
        ),
        scalar => (name.into(), scalar.to_string(), Vec::new()),
    };
    Node { name, text, children }
}

fn from_xml(text: &str) -> Result<Node> {
    let mut reader = quick_xml::Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut parents, mut current) = (Vec::new(), Node::default());
    loop {
        match reader.read_event()? {
            Event::Start(start) => {
                let child = Node {
                    name: start.name().0.into(),
                    text: start.attributes_raw().into(),
                    children: Vec::new(),
                };
                parents.push(std::mem::replace(&mut current, child));
            }
            Event::End(_) => {
                let child =
                    std::mem::replace(&mut current, parents.pop().context("an end tag too many")?);
                current.children.push(child);
            }
            Event::Text(text) => current.text += &text,
            Event::GeneralRef(name) => current.text += &format!("&{};", &*name),
            Event::Eof => return Ok(current),
            _ => {}
        }
    }
}
