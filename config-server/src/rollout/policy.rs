//! An application's `muster.rollout`: the steps that a commit takes, and how long it stays at each.

use std::time::Duration;

use muster_properties::{Environment, Layer, canonical_key};
use muster_proto::rollout::Step;
use serde::Deserialize;

const KEY: &str = "muster.rollout";
const MAX_STEPS: usize = 20;
/// A bare number is milliseconds, so `wait: 120` would otherwise pass for a trial.
const MIN_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    /// The last is [`Step::ALL`], and no other is.
    pub(crate) steps: Vec<Step>,
    pub(crate) wait: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct InvalidPolicy(String);

impl Default for Policy {
    fn default() -> Self {
        let steps = vec![Step { size: 1, percent: false }, Step { size: 25, percent: true }];
        Self { steps: [steps, vec![Step::ALL]].concat(), wait: Duration::from_secs(120) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    steps: Option<Vec<String>>,
    wait: Option<Duration>,
}

impl Policy {
    /// Whether `key` may be part of a policy. It is quick to say no.
    pub(crate) fn has_key(key: &str) -> bool {
        key.starts_with(['m', 'M']) && canonical_key(key).starts_with(KEY)
    }

    /// The policy in `layers`, which have the highest precedence first, if they have one.
    pub(crate) fn read(
        layers: impl IntoIterator<Item = Layer>,
    ) -> Option<Result<Self, InvalidPolicy>> {
        let written = Environment::new(layers).get::<Written>(KEY).transpose()?;
        Some(written.map_err(|error| error.to_string()).and_then(Self::new).map_err(InvalidPolicy))
    }

    fn new(Written { steps, wait }: Written) -> Result<Self, String> {
        let default = Self::default();
        let wait = wait.unwrap_or(default.wait);
        if !(MIN_WAIT..=MAX_WAIT).contains(&wait) {
            return Err(format!("`{KEY}.wait` must be from 1s to 7d, with its unit"));
        }
        let Some(written) = steps else { return Ok(Self { wait, ..default }) };
        if !(1..=MAX_STEPS).contains(&written.len()) {
            return Err(format!("`{KEY}.steps` must have from 1 to {MAX_STEPS} steps"));
        }
        let mut steps: Vec<Step> = Vec::new();
        for (index, text) in written.iter().enumerate() {
            let fault = |rule| format!("`{KEY}.steps[{index}]` must be {rule}");
            let step = parse(text)
                .ok_or_else(|| fault("a number of instances, or a whole share from 1% to 100%"))?;
            let covers = |it: &Step| it.percent == step.percent && it.size >= step.size;
            if steps.iter().any(|earlier| covers(earlier) || *earlier == Step::ALL) {
                return Err(fault("larger than the steps before it"));
            }
            steps.push(step);
        }
        if steps.last() != Some(&Step::ALL) {
            steps.push(Step::ALL);
        }
        Ok(Self { steps, wait })
    }
}

fn parse(text: &str) -> Option<Step> {
    let share = text.trim().strip_suffix('%');
    let size = share.unwrap_or(text).trim().parse().ok()?;
    let percent = share.is_some();
    (size > 0 && (!percent || size <= 100)).then_some(Step { size, percent })
}

#[cfg(test)]
mod tests {
    use muster_properties::{Charset, File, Format};

    use super::*;

    fn read(format: Format, text: &str) -> Option<String> {
        let file = File::parse(text.as_bytes(), format, Charset::Utf8).unwrap();
        let read = Policy::read(file.documents().map(|it| Layer::new("shop", it.clone())))?;
        Some(read.map_or_else(
            |error| error.to_string(),
            |Policy { steps, wait }| {
                format!("{} {wait:?}", Vec::from_iter(steps.iter().map(Step::to_string)).join(","))
            },
        ))
    }

    #[test]
    fn a_policy_is_read_however_it_is_written() {
        for (format, text) in [
            (Format::Yaml, "muster.rollout: { steps: [1, 25%, 100%], wait: 2m }"),
            (
                Format::Yaml,
                "\u{feff}muster:\r\n  Rollout:\r\n    steps:\r\n    - '1'\r\n    - 25 %\r\n",
            ),
            (Format::Yaml, "muster.rollout.wait: ${pause:PT2M}"),
            (Format::Properties, "muster.rollout.steps = 1, 25% \nmuster.rollout.wait=120s\n"),
        ] {
            assert_eq!(read(format, text).as_deref(), Some("1,25%,100% 120s"), "{text}");
        }
        assert_eq!(read(Format::Yaml, "muster.client.stock.timeout: 1s"), None);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [
            ("{ steps: [0] }", "steps[0]` must be a number of instances"),
            ("{ steps: [1, 101%] }", "steps[1]` must be a number of instances"),
            ("{ steps: [0.5%] }", "whole share"),
            ("{ steps: [50%, 25%] }", "steps[1]` must be larger"),
            ("{ steps: [100%, 3] }", "steps[1]` must be larger"),
            ("{ steps: [] }", "from 1 to 20 steps"),
            ("{ wait: 120 }", "with its unit"),
            ("{ wait: soon }", "muster.rollout.wait"),
            ("{ step: [1] }", "step"),
            ("true", "muster.rollout"),
        ] {
            let said = read(Format::Yaml, &format!("muster.rollout: {text}"));
            assert!(said.as_ref().is_some_and(|said| said.contains(named)), "{text}: {said:?}");
        }
    }
}
