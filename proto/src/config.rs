//! Configuration: `muster.config.v1`.

include!("../generated/muster.config.v1.rs");

/// The metadata key that marks an `UNAVAILABLE` status as a source's outage. The server itself is up.
pub const SOURCE_OUTAGE: &str = "muster-source-outage";

/// Whether a call failed because the server, which is up, cannot reach or read a source.
pub fn is_source_outage(status: &tonic::Status) -> bool {
    status.metadata().contains_key(SOURCE_OUTAGE)
}

/// What a watcher has made of its configuration. The states that most need an operator sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatcherState {
    /// It keeps its earlier values.
    Rejected,
    /// The newest values are broken, so it is not sent them.
    HeldBack,
    /// Some keys take effect only when it restarts.
    NeedsRestart,
    /// It has not answered the last version that it was sent.
    Applying,
    /// It runs on all of the last version that it was sent.
    Applied,
}

impl Watcher {
    /// The first of the states that holds for it.
    pub fn state(&self) -> WatcherState {
        if self.rejection.is_some() {
            WatcherState::Rejected
        } else if self.fault.is_some() {
            WatcherState::HeldBack
        } else if !self.restart_keys.is_empty() {
            WatcherState::NeedsRestart
        } else if self.applied_version.as_ref() == Some(&self.offered_version) {
            WatcherState::Applied
        } else {
            WatcherState::Applying
        }
    }

    /// Whether it is sent the values that `described` lists for `selector`. Only then does its state say anything about
    /// them.
    pub fn follows(&self, selector: &Selector, described: &DescribeResponse) -> bool {
        let Some(own) = &self.selector else { return false };
        let is_default = |label: &str| {
            label.is_empty() || described.repositories.iter().any(|it| it.branch == label)
        };
        let has_label = own.label == selector.label
            || (is_default(&own.label) && is_default(&selector.label))
            || (!described.version.is_empty() && self.offered_version == described.version);
        has_label
            && own.application == selector.application
            && own.named_profiles() == selector.named_profiles()
    }
}

impl Selector {
    /// Its profiles, or none if it has only Spring's `default`.
    pub fn named_profiles(&self) -> &[String] {
        if self.profiles == ["default"] { &[] } else { &self.profiles }
    }
}

impl GetStatusResponse {
    /// Each distinct fault once, with the requests that it holds back. A broken shared file is one entry.
    pub fn faults_by_cause(&self) -> Vec<(&Fault, Vec<&ApplicationFault>)> {
        let mut causes: Vec<(&Fault, Vec<_>)> = Vec::new();
        for report in &self.faults {
            let Some(fault) = &report.fault else { continue };
            match causes.iter_mut().find(|(known, _)| *known == fault) {
                Some((_, reports)) => reports.push(report),
                None => causes.push((fault, vec![report])),
            }
        }
        causes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shop(profiles: &[&str], label: &str) -> Selector {
        let profiles = profiles.iter().map(|&it| it.into()).collect();
        Selector { application: "shop".into(), profiles, label: label.into() }
    }

    #[test]
    fn a_watcher_follows_only_its_own_profiles_and_label() {
        let watcher = Watcher {
            selector: Some(shop(&["default"], "")),
            offered_version: "b".into(),
            ..Watcher::default()
        };
        let follows = |profiles, label, version: &str| {
            let repositories = vec![Repository { branch: "main".into(), ..Repository::default() }];
            let described =
                DescribeResponse { version: version.into(), repositories, ..Default::default() };
            watcher.follows(&shop(profiles, label), &described)
        };
        assert!(follows(&[], "", "c") && follows(&[], "main", "c") && follows(&[], "b", "b"));
        assert!(!follows(&["eu"], "", "b") && !follows(&[], "v1", "a"));
    }
}
