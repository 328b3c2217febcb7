//! The demo's story: a commit makes payments fail, and a later one mends them.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Context;
use muster_sdk::Muster;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

const FILE: &str = "payments.yml";
/// Each act's line in the file, and the subject of the commit that puts it there.
const HEALTHY: (&str, &str) = ("timeout: 500ms", "Give the bank its time back");
const BROKEN: (&str, &str) = ("timeout: 5ms", "Wait less for the bank");

/// How long each act lasts. One that is not set lasts for ever.
#[derive(Deserialize)]
struct Pace {
    begins: Option<Duration>,
    broken: Option<Duration>,
    healthy: Option<Duration>,
}

/// Tells it over and over in the sample's repository, which is in `folder`.
pub(super) fn tell(
    muster: &Muster,
    folder: PathBuf,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let pace = muster.config().bind::<Pace>("story")?;
    Ok(async move {
        let (mut since, mut is_first) = (Instant::now(), true);
        loop {
            sleep(Duration::from_millis(250)).await;
            // A user who has given the timeout another value has taken over.
            let text = fs::read_to_string(folder.join(FILE)).unwrap_or_default();
            let Pace { begins, broken, healthy } = *pace.get();
            let ((from, _), (to, subject), length) = match text.contains(BROKEN.0) {
                true => (BROKEN, HEALTHY, broken),
                false => (HEALTHY, BROKEN, if is_first { begins } else { healthy }),
            };
            if !text.contains(from) || length.is_none_or(|length| since.elapsed() < length) {
                continue;
            }
            let committed =
                muster_config::commit_file(&folder, FILE, &text.replace(from, to), subject);
            if let Err(error) = committed.context("the demo cannot commit, so its story ends here")
            {
                return tracing::warn!("{error:#}");
            }
            (since, is_first) = (Instant::now(), false);
        }
    })
}
