//! Finds the branch or tag that a request's label stands for, and the default when it names none.

use git2::Oid;

use crate::settings::GitSettings;

const BRANCHES: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";

/// A branch or tag, and the object that it points at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Named {
    pub(crate) reference: String,
    pub(crate) target: Oid,
}

impl Named {
    /// Looks `label` up as a branch, then as a tag. `lookup` takes a reference's full name.
    fn find(label: &str, mut lookup: impl FnMut(&str) -> Option<Oid>) -> Option<Self> {
        let mut find = |prefix: &str, name: &str| {
            let reference = [prefix, name].concat();
            lookup(&reference).map(|target| Self { reference, target })
        };
        if is_served(label) {
            return find("", label);
        }
        find(BRANCHES, label)
            .or_else(|| find(TAGS, label))
            .or_else(|| find(BRANCHES, label.strip_prefix("origin/")?))
    }

    pub(crate) fn is_branch(&self) -> bool {
        is_branch(&self.reference)
    }

    pub(crate) fn short_name(&self) -> &str {
        self.reference.splitn(3, '/').last().unwrap_or_default()
    }
}

pub(super) fn is_branch(reference: &str) -> bool {
    reference.starts_with(BRANCHES)
}

/// Whether a reference is a branch or a tag. Hosts advertise others too, such as pull requests.
pub(super) fn is_served(reference: &str) -> bool {
    (is_branch(reference) || reference.starts_with(TAGS)) && !reference.ends_with("^{}")
}

/// What a request without a label gets.
#[derive(Clone, Debug)]
pub(crate) enum DefaultLabel {
    Fixed(String),
    /// The branch that `HEAD` names, else `main`, else `master`.
    HeadFirst,
    /// `main`, else `master`, else the branch that `HEAD` names.
    MainFirst,
}

impl DefaultLabel {
    /// In a work tree, `HEAD` says only what someone happens to have checked out.
    pub(crate) fn new(settings: &GitSettings, has_work_tree: bool) -> Self {
        match &settings.default_label {
            Some(label) => Self::Fixed(label.clone()),
            None if settings.prefer_main || has_work_tree => Self::MainFirst,
            None => Self::HeadFirst,
        }
    }

    /// The label that the request or the settings name, if either does.
    pub(crate) fn or<'a>(&'a self, asked: Option<&'a str>) -> Option<&'a str> {
        match self {
            Self::Fixed(label) => asked.or(Some(label)),
            Self::HeadFirst | Self::MainFirst => asked,
        }
    }

    /// Finds the branch or tag for a request. `head` is the full name of the branch that `HEAD` names.
    pub(crate) fn find(
        &self,
        asked: Option<&str>,
        head: Option<&str>,
        mut lookup: impl FnMut(&str) -> Option<Oid>,
    ) -> Option<Named> {
        let (main, master) = (Some("refs/heads/main"), Some("refs/heads/master"));
        let candidates = match (self.or(asked), self) {
            (Some("HEAD"), _) => [head, None, None],
            (Some(label), _) => [Some(label), None, None],
            (None, Self::HeadFirst) => [head, main, master],
            (None, _) => [main, master, head],
        };
        candidates.into_iter().flatten().find_map(|label| Named::find(label, &mut lookup))
    }
}
