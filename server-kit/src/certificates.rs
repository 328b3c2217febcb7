//! Raises a problem while one of the server's own certificates is near its end.

use std::{ops::Range, time::Duration};

use jiff::{SignedDuration, Timestamp};
use muster_net::PemSource;
use muster_proto::journal::{Problem, Severity};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{Journal, key_store::validity::validity};

const CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Checks each chain, given with its setting's name, for ever. The files are read each time, so a renewal ends the problem.
pub(crate) async fn watch(
    chains: Vec<(&'static str, PemSource)>,
    server: &'static str,
    url: String,
    journal: Journal,
) {
    while !chains.is_empty() {
        for (setting, chain) in chains.clone() {
            // A file that cannot be read is not in use either, so what was last raised still holds.
            let Ok(Ok(chain)) = spawn_blocking(move || chain.certificates()).await else {
                continue;
            };
            let ending = chain.iter().filter_map(|certificate| validity(certificate));
            let problem = ending.min_by_key(|valid| valid.end).and_then(|valid| {
                let (now, end) = (Timestamp::now(), valid.end);
                let ends = if end <= now { "ended" } else { "ends" };
                let cause =
                    format!("The certificate in {setting} of {server} at {url} {ends} at {end}");
                let subject = format!("{url}/{setting}");
                let problem =
                    Problem::new(urgency(&valid, now)?, "certificate_ending", subject, cause);
                Some(problem.at_instance(&url).with("ends_at", end))
            });
            journal.raise(setting, Vec::from_iter(problem));
        }
        sleep(CHECK_INTERVAL).await;
    }
}

/// Short-lived certificates are renewed with a third or half of their life left, and must raise nothing before that.
fn urgency(valid: &Range<Timestamp>, now: Timestamp) -> Option<Severity> {
    let (life, left) = (valid.end.duration_since(valid.start), valid.end.duration_since(now));
    let within =
        |days: i64, share: i32| left < SignedDuration::from_hours(24 * days).min(life / share);
    if within(2, 20) {
        Some(Severity::Critical)
    } else {
        within(14, 5).then_some(Severity::Warning)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_near_its_end_by_the_days_left_and_by_its_share_of_life() {
        let hour = |hours: i64| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
        for (life, left, expected) in [
            (365 * 24, 15 * 24, None),
            (365 * 24, 13 * 24, Some(Severity::Warning)),
            (365 * 24, 47, Some(Severity::Critical)),
            (365 * 24, -1, Some(Severity::Critical)),
            (24, 8, None),
            (24, 4, Some(Severity::Warning)),
            (24, 1, Some(Severity::Critical)),
        ] {
            assert_eq!(
                urgency(&(hour(0)..hour(life)), hour(life - left)),
                expected,
                "{life} {left}"
            );
        }
    }

    #[test]
    fn reads_the_dates_that_openssl_shows() {
        let sample = include_bytes!("key_store/samples/server.pem").to_vec();
        let chain = PemSource::fixed("sample", sample).certificates().unwrap();
        let valid = validity(&chain[0]).unwrap();
        assert_eq!(
            format!("{} {}", valid.start, valid.end),
            "2027-01-02T14:22:56Z 2126-12-09T14:22:56Z"
        );
        assert_eq!(validity(&chain[0][..100]), None);
    }
}
