//! Whose configuration a request asks for.
//!
//! These names end up in paths and repository URIs, so they are checked here, once, after all decoding.

use std::fmt;

use http::HeaderValue;
use muster_properties::is_profile_name;
use muster_proto::config as proto;

use crate::error::ReadError;

/// The name of the files that every application loads.
pub(crate) const SHARED: &str = "application";

const MAX_BYTES: usize = 1024;
const MAX_ITEMS: usize = 32;
const MAX_TOKEN_BYTES: usize = 4096;

/// Applications, profiles and labels, each as the comma list that the caller sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Selector {
    application: String,
    profiles: String,
    label: Option<String>,
    /// The client's own token for Vault. Here it is a part of every cache's key, so that no client gets what another read.
    token: Option<HeaderValue>,
}

impl Selector {
    pub(crate) fn new(
        application: String,
        profiles: String,
        label: Option<String>,
    ) -> Result<Self, ReadError> {
        let label = label.filter(|label| !label.is_empty());
        check_list("application", &application, check_name)?;
        check_list("profile", &profiles, check_profile)?;
        if let Some(label) = &label {
            check_list("label", label, check_name)?;
        }
        Ok(Self { application, profiles, label, token: None })
    }

    pub(crate) fn with_token(self, header: Option<&HeaderValue>) -> Result<Self, ReadError> {
        // It is copied, or a cache would keep the whole buffer of its request alive.
        let token = header.filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()));
        let Some(mut token) = token.and_then(|it| HeaderValue::from_bytes(it.as_bytes()).ok())
        else {
            return Err(ReadError::Invalid(format!(
                "this server reads Vault with each client's own token: send one of up to {MAX_TOKEN_BYTES} bytes in \
                 X-Config-Token, as spring.cloud.config.token does"
            )));
        };
        token.set_sensitive(true);
        Ok(Self { token: Some(token), ..self })
    }

    pub(crate) fn without_token(&self) -> Self {
        Self { token: None, ..self.clone() }
    }

    pub(crate) fn token(&self) -> Option<&HeaderValue> {
        self.token.as_ref()
    }

    /// The same applications and profiles at another label.
    pub(crate) fn at(&self, label: &str) -> Result<Self, ReadError> {
        let moved = Self::new(self.application.clone(), self.profiles.clone(), Some(label.into()))?;
        Ok(Self { token: self.token.clone(), ..moved })
    }

    /// The applications, as the caller wrote them.
    pub fn application(&self) -> &str {
        &self.application
    }

    pub(crate) fn profile_list(&self) -> &str {
        &self.profiles
    }

    /// The labels, as the caller wrote them.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// Each application, lowest precedence first.
    pub fn applications(&self) -> impl Iterator<Item = &str> {
        items(&self.application)
    }

    /// Each profile, lowest precedence first.
    pub fn profiles(&self) -> impl DoubleEndedIterator<Item = &str> {
        items(&self.profiles)
    }

    /// Each label, lowest precedence first. There is at least one, and `None` stands for the default.
    pub fn labels(&self) -> impl Iterator<Item = Option<&str>> {
        let named = self.label().into_iter().flat_map(items).map(Some);
        named.chain(self.label.is_none().then_some(None))
    }
}

impl TryFrom<proto::Selector> for Selector {
    type Error = ReadError;

    fn try_from(sent: proto::Selector) -> Result<Self, ReadError> {
        let proto::Selector { application, profiles, label } = sent;
        let profiles = if profiles.is_empty() { "default".into() } else { profiles.join(",") };
        Self::new(application, profiles, Some(label))
    }
}

impl From<&Selector> for proto::Selector {
    fn from(selector: &Selector) -> Self {
        Self {
            application: selector.application().to_owned(),
            profiles: selector.profiles().map(str::to_owned).collect(),
            label: selector.label().unwrap_or_default().to_owned(),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.application, self.profiles)?;
        self.label().map_or(Ok(()), |label| write!(f, "/{label}"))
    }
}

/// Puts values in the place of `{application}`, `{profile}` and `{label}`.
pub(crate) fn fill(template: &str, application: &str, profile: &str, label: &str) -> String {
    template
        .replace("{application}", application)
        .replace("{profile}", profile)
        .replace("{label}", label)
}

/// Checks the path of a file that is asked for by name.
pub(crate) fn check_file(path: &str) -> Result<(), ReadError> {
    check_length("path", path)?;
    check_path(path).map_err(|rule| ReadError::Invalid(format!("the path {path:?} {rule}")))
}

fn items(list: &str) -> impl DoubleEndedIterator<Item = &str> {
    list.split(',').map(str::trim)
}

type Rule = Result<(), &'static str>;

fn check_list(what: &str, list: &str, check: fn(&str) -> Rule) -> Result<(), ReadError> {
    check_length(what, list)?;
    items(list).enumerate().try_for_each(|(index, item)| {
        if index == MAX_ITEMS {
            return Err(ReadError::Invalid(format!("more than {MAX_ITEMS} {what}s")));
        }
        check(item).map_err(|rule| ReadError::Invalid(format!("the {what} {item:?} {rule}")))
    })?;
    // Trimming would hide these from the checks, and the list is logged as it came.
    if list.contains(char::is_control) {
        return Err(ReadError::Invalid(format!("the {what} holds a control character")));
    }
    Ok(())
}

fn check_length(what: &str, text: &str) -> Result<(), ReadError> {
    if text.len() > MAX_BYTES {
        return Err(ReadError::Invalid(format!("the {what} is longer than {MAX_BYTES} bytes")));
    }
    Ok(())
}

fn check_path(path: &str) -> Rule {
    if path.contains("..") || path.split('/').any(|part| matches!(part, "" | ".")) {
        Err("must not be empty, absolute or relative to another folder")
    } else if path.contains(|c: char| c.is_control() || matches!(c, '\\' | '#' | '%')) {
        Err("must not hold a control character, \\, # or %")
    } else {
        Ok(())
    }
}

fn check_name(name: &str) -> Rule {
    if name.contains(['*', '?', '{', '}']) {
        return Err("must not hold *, ?, { or }");
    }
    check_path(name)
}

fn check_profile(profile: &str) -> Rule {
    if is_profile_name(profile) {
        Ok(())
    } else {
        Err("must start and end with a letter or digit, and hold only those and -_.+@")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(application: &str, profiles: &str, label: &str) -> Result<Selector, ReadError> {
        Selector::new(application.into(), profiles.into(), Some(label.into()))
    }

    #[test]
    fn lists_are_split_and_trimmed() {
        let selector = select("a, team/b", "dev,eu", "main,feature/x").unwrap();
        assert_eq!(selector.applications().collect::<Vec<_>>(), ["a", "team/b"]);
        assert_eq!(selector.labels().collect::<Vec<_>>(), [Some("main"), Some("feature/x")]);
        assert_eq!(select("a", "dev", "").unwrap().labels().collect::<Vec<_>>(), [None]);
    }

    #[test]
    fn names_that_could_leave_their_folder_are_refused() {
        for name in
            ["..", "a/../b", "/etc", "a,/etc", "./b", "a\\b", "%2e", "a#", "*", "a\n", "{label}"]
        {
            assert!(select(name, "dev", "").is_err(), "application {name:?}");
            assert!(select("a", name, "").is_err(), "profile {name:?}");
            assert!(select("a", "dev", name).is_err(), "label {name:?}");
        }
    }

    #[test]
    fn lists_have_a_limit() {
        let list = |length| vec!["a"; length].join(",");
        assert!(select(&list(MAX_ITEMS), "dev", "").is_ok());
        assert!(select(&list(MAX_ITEMS + 1), "dev", "").is_err());
    }
}
