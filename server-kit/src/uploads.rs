//! Limits the memory that one client's unfinished requests may take. Each request has its own limits on size and time,
//! but one connection can carry thousands of requests at once.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
};

use muster_net::client_of;
use tonic::Status;

const SHARE_BYTES: usize = 128 * 1024 * 1024;
/// A request that is smaller is not counted, so it takes no lock, and is served even to a client that is past its share.
const FREE_BYTES: usize = 16 * 1024;

/// The bytes of unfinished requests, by client.
#[derive(Clone, Debug, Default)]
pub(crate) struct Uploads(Arc<Mutex<HashMap<IpAddr, usize>>>);

/// The part of a body, or of a gRPC message, that has arrived so far.
#[derive(Debug)]
pub(crate) struct Upload {
    uploads: Uploads,
    client: IpAddr,
    received: usize,
}

impl Uploads {
    pub(crate) fn begin(&self, address: IpAddr) -> Upload {
        Upload { uploads: self.clone(), client: client_of(address), received: 0 }
    }
}

impl Upload {
    pub(crate) fn grow(&mut self, bytes: usize) -> Result<(), Status> {
        if self.resize(self.received + bytes) > SHARE_BYTES {
            return Err(Status::resource_exhausted(
                "over 128 MiB of requests from your address are arriving at once; try again",
            ));
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self) {
        self.resize(0);
    }

    /// Returns the client's total, or 0 if this upload does not count.
    fn resize(&mut self, received: usize) -> usize {
        let before = std::mem::replace(&mut self.received, received).saturating_sub(FREE_BYTES);
        let after = received.saturating_sub(FREE_BYTES);
        if before == after {
            return 0;
        }
        let mut totals = self.uploads.0.lock().unwrap_or_else(PoisonError::into_inner);
        let total = totals.remove(&self.client).unwrap_or_default() + after - before;
        if total > 0 {
            totals.insert(self.client, total);
        }
        total
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.finish();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_past_its_share_may_send_only_small_requests_and_others_any() {
        let uploads = Uploads::default();
        let [greedy, other] = [1, 2].map(|host| IpAddr::from([127, 0, 0, host]));
        let mut large = uploads.begin(greedy);
        assert!(large.grow(FREE_BYTES + SHARE_BYTES).is_ok());
        assert!(uploads.begin(greedy).grow(FREE_BYTES + 1).is_err());
        assert!(uploads.begin(greedy).grow(FREE_BYTES).is_ok());
        assert!(uploads.begin(other).grow(SHARE_BYTES).is_ok());
        large.finish();
        assert!(uploads.0.lock().unwrap().is_empty());
    }
}
