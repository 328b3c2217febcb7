//! Reads a server's list of applications, and computes the hash by which a client checks its copy.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Status;

/// The JSON answer to `GET apps` or `GET apps/delta`. Its instances are read one by one, with
/// [`InstanceInfo::read_listed`](super::InstanceInfo::read_listed), so that a strange one spoils no other.
#[derive(Debug)]
pub struct Applications<'a> {
    /// The [`hash`] of the whole registry, also in a delta.
    pub hash: String,
    pub instances: Vec<&'a RawValue>,
}

impl<'a> Applications<'a> {
    pub fn read(json: &'a [u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Document<'a> {
            #[serde(borrow)]
            applications: List<'a>,
        }
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(rename = "apps__hashcode")]
            hash: Option<String>,
            #[serde(borrow)]
            application: Vec<Application<'a>>,
        }
        #[derive(Deserialize)]
        struct Application<'a> {
            #[serde(borrow)]
            instance: Vec<&'a RawValue>,
        }
        let List { hash, application } = serde_json::from_slice::<Document>(json)?.applications;
        let instances = application.into_iter().flat_map(|it| it.instance).collect();
        Ok(Self { hash: hash.unwrap_or_default(), instances })
    }
}

/// Joins counts of instances as Eureka's clients do to check their copy: `DOWN_1_UP_7_`.
pub fn hash(counts: impl Iterator<Item = (Status, usize)>) -> String {
    let mut totals = [0; Status::ALL.len()];
    counts.for_each(|(status, count)| totals[status.for_eureka() as usize] += count);
    let present = Status::EUREKA
        .into_iter()
        .map(|it| (it, totals[it as usize]))
        .filter(|&(_, total)| total > 0);
    present.map(|(status, total)| format!("{}_{total}_", status.name())).collect()
}
